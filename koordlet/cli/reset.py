"""`koordlet reset`."""

import asyncio
import logging
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from koordlet.api.errors import InputError
from koordlet.cli.output import printing
from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.control.clock import Clock
from koordlet.host.cgroups import Cgroups
from koordlet.host.kernel import Kernel
from koordlet.host.systemd import Systemd
from koordlet.kube.client import ApiError, KubeClient
from koordlet.model.cluster import KoordinatorComponents
from koordlet.node.apply.journal import Header, Journal, is_on_disk, read_header
from koordlet.node.apply.network.writer import NetworkWriter
from koordlet.node.apply.undo import UndoneValue, UndoReport, undo_all, undo_network
from koordlet.node.apply.writer import Writer
from koordlet.node.cluster import checkpoint
from koordlet.node.controllers.reporting.withdraw import withdraw
from koordlet.node.daemon.host import journal_header
from koordlet.node.state import ledger, state_dir
from koordlet.runtimeproxy.hook_servers import registry
from koordlet.settings.settings import Settings

_SYSTEMD_WAIT_S = 60
_GAP = "{} is incomplete, because it was damaged or its disk was full. {} A reboot clears them."
_ON_CGROUPS = "Settings of cgroups, tasks, resctrl and sysctls may remain."
_ON_THE_NETWORK = "Queues on NICs and in pods, and nftables rules, may remain."
_SECTIONS = {
    "restored": "Restored",
    "changedByOthers": "Left alone, because something else has changed them since",
    "kept": "Kept, because they are running pods' own limits; they end with the pod",
    "untilRestart": "Left in the runtime's spec until the container restarts; an update of the"
    " container would apply them again",
    "failed": "Could not be restored",
}


def undo(settings: Settings) -> dict[str, Any]:
    if settings.dry_run:
        raise InputError("reset has no dry run; `koordlet explain` shows what is set")
    logging.getLogger("koordlet.node").setLevel(logging.CRITICAL)  # the report has it all
    logging.getLogger(Journal.__module__).setLevel(logging.WARNING)
    path = settings.state_dir / state_dir.JOURNAL
    undone = UndoReport()
    api = KubeClient(settings.kubeconfig) if settings.has_cluster else None
    withdrawn: list[str] = []
    if "state-dir" in settings.given or settings.state_dir.exists():
        if not settings.state_dir.exists():
            raise InputError(f"--state-dir {settings.state_dir} does not exist")
        with state_dir.locked(settings.state_dir):
            if is_on_disk(path):
                undone = _undo(path, _as_the_daemon_had(settings, read_header(path)))
            if is_on_disk(network := settings.state_dir / state_dir.NETWORK_JOURNAL):
                _undo_network(network, _as_the_daemon_had(settings, read_header(network)), undone)
            undone.until_restart += _injected(settings.state_dir / state_dir.LEDGER)
            (settings.state_dir / state_dir.PREEXISTING).unlink(missing_ok=True)
            withdrawn = _unregister(settings, undone) + _leave_cluster(settings, api, undone)
    elif api:
        withdrawn = _leave_cluster(settings, api, undone)
    left = undone.changed_by_others, undone.kept, undone.until_restart
    sections = (undone.restored, *left, undone.failed)
    report = {key: list(map(asdict, rows)) for key, rows in zip(_SECTIONS, sections, strict=True)}
    return {**report, "withdrawn": withdrawn, "mayRemain": undone.incomplete}


def _unregister(settings: Settings, undone: UndoReport) -> list[str]:
    try:
        path = registry.withdraw(settings.state_dir / state_dir.HOOK_REGISTRATION)
    except OSError as error:
        undone.failed.append(
            UndoneValue("node", "", "", "the hook server's registration", str(error))
        )
        return []
    return [path] if path else []


def _leave_cluster(settings: Settings, api: KubeClient | None, undone: UndoReport) -> list[str]:
    """Withdraw what the daemon published, and forget which of Koordinator's parts it has seen."""
    path = settings.state_dir / state_dir.CLUSTER
    withdrawn = list[str]()
    if api is None:
        if path.exists():
            note = "stays in the API server; run this again with --kubeconfig"
            click.echo(f"koordlet: what the daemon published {note}", err=True)
        return []
    seen = checkpoint.load(path).neighbours or KoordinatorComponents()
    try:
        withdrawn += asyncio.run(
            withdraw(api, settings.name_of_node, has_successor=seen != KoordinatorComponents())
        )
        path.unlink(missing_ok=True)
    except ApiError as error:
        undone.failed.append(UndoneValue("node", "", "", "what it published", str(error)))
    return withdrawn


def _injected(path: Path) -> list[UndoneValue]:
    """List the devices that running pods keep. The ledger stays, so that none is given twice."""
    held = ledger.load(path).values()
    devices = [
        UndoneValue(allocation.title, "", "", f"{grant.type.upper()} {grant.minor}", grant.id)
        for allocation in held
        for grant in allocation.devices
    ]
    note = "the kubelet cannot delete the pod until a daemon runs here again"
    claims = {(allocation.title, allocation.claim.name) for allocation in held if allocation.claim}
    return devices + [UndoneValue(t, "", "", f"ResourceClaim {n}", note) for t, n in sorted(claims)]


def _as_the_daemon_had(settings: Settings, header: Header | None) -> Settings:
    """Use the daemon's root directories where they exist here. One in a pod may have had others."""
    changes: dict[str, Any] = {}
    for name in (name for name in Header.__struct_fields__ if name.endswith("_root_dir")):
        stored = getattr(header, name, "")
        if stored and name.replace("_", "-") not in settings.given and Path(stored).exists():
            changes[name] = Path(stored)
    return replace(settings, **changes)


def _undo(path: Path, settings: Settings) -> UndoReport:
    cgroups = Cgroups(settings.cgroup_root_dir)
    journal = Journal(path, journal_header(settings))
    systemd = Systemd(settings.run_root_dir)
    try:
        undone = undo_all(
            Writer(Kernel(cgroups, settings.roots, systemd), journal, DaemonMetrics(), Clock())
        )
        if journal.has_gap:
            undone.incomplete.append(_GAP.format(path, _ON_CGROUPS))
        return undone
    finally:
        systemd.close(_SYSTEMD_WAIT_S)
        journal.close()


def _undo_network(path: Path, settings: Settings, undone: UndoReport) -> None:
    kernel = Kernel(
        Cgroups(settings.cgroup_root_dir), settings.roots, Systemd(settings.run_root_dir)
    )
    with closing(Journal(path, journal_header(settings))) as journal:
        undo_network(NetworkWriter(kernel, journal), undone)
        if journal.has_gap:
            undone.incomplete.append(_GAP.format(path, _ON_THE_NETWORK))


def show(report: dict[str, Any]) -> None:
    if not any(report.values()):
        printing.say("Nothing to undo.")
    for key, heading in _SECTIONS.items():
        if rows := report[key]:
            printing.say(f"{heading}:", "bold")
            printing.table(("POD", "CGROUP", "FILE", "NOW", "NOTE"), map(_row, rows))
            printing.say()
    for published in report["withdrawn"]:
        printing.say(f"Withdrawn: {published}")


def _row(outcome: dict[str, str]) -> tuple[str, ...]:
    name = outcome["cgroup"].rpartition("/")[2]
    short = name if len(name) <= 30 else f"{name[:27]}..."
    return outcome["pod"], short, outcome["file"], outcome["value"], outcome["note"]
