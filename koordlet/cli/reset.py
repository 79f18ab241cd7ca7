"""`koordlet reset`."""

import logging
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from koordlet.api.errors import InputError
from koordlet.cli import clustering, printing
from koordlet.cli.settings import Settings
from koordlet.cli.surroundings import journal_header
from koordlet.collectors.metrics import Metrics
from koordlet.engine import ledger, statedir
from koordlet.engine.journal import Header, Journal, is_on_disk, read_header
from koordlet.engine.network.writer import NetworkWriter
from koordlet.engine.undo import Outcome, Undone, undo_all, undo_network
from koordlet.engine.writer import Writer
from koordlet.host.cgroups import Cgroups
from koordlet.host.kernel import Kernel
from koordlet.host.systemd import Systemd
from koordlet.kube.client import Api, ApiError
from koordlet.kube.withdraw import withdraw
from koordlet.model.cluster import Neighbours
from koordlet.runtimeproxy import registry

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
    logging.getLogger("koordlet.engine").setLevel(logging.CRITICAL)  # the report has it all
    logging.getLogger(Journal.__module__).setLevel(logging.WARNING)
    path = settings.state_dir / statedir.JOURNAL
    undone = Undone()
    api = Api(settings.kubeconfig) if settings.has_cluster else None
    withdrawn: list[str] = []
    if "state-dir" in settings.given or settings.state_dir.exists():
        if not settings.state_dir.exists():
            raise InputError(f"--state-dir {settings.state_dir} does not exist")
        with statedir.locked(settings.state_dir):
            if is_on_disk(path):
                undone = _undo(path, _as_the_daemon_had(settings, read_header(path)))
            if is_on_disk(network := settings.state_dir / statedir.NETWORK_JOURNAL):
                _undo_network(network, _as_the_daemon_had(settings, read_header(network)), undone)
            undone.until_restart += _injected(settings.state_dir / statedir.LEDGER)
            (settings.state_dir / statedir.PREEXISTING).unlink(missing_ok=True)
            withdrawn = _unregister(settings, undone) + _leave_cluster(settings, api, undone)
    elif api:
        withdrawn = _leave_cluster(settings, api, undone)
    left = undone.changed_by_others, undone.kept, undone.until_restart
    sections = (undone.restored, *left, undone.failed)
    report = {key: list(map(asdict, rows)) for key, rows in zip(_SECTIONS, sections, strict=True)}
    return {**report, "withdrawn": withdrawn, "mayRemain": undone.incomplete}


def _unregister(settings: Settings, undone: Undone) -> list[str]:
    try:
        path = registry.withdraw(settings.state_dir / statedir.HOOK_REGISTRATION)
    except OSError as error:
        undone.failed.append(Outcome("node", "", "", "the hook server's registration", str(error)))
        return []
    return [path] if path else []


def _leave_cluster(settings: Settings, api: Api | None, undone: Undone) -> list[str]:
    """It also forgets which of Koordinator's parts it has seen."""
    path = settings.state_dir / statedir.CLUSTER
    withdrawn = list[str]()
    if api is None:
        if path.exists():
            note = "stays in the API server; run this again with --kubeconfig"
            click.echo(f"koordlet: what the daemon published {note}", err=True)
        return []
    seen = clustering.recall(path).neighbours or Neighbours()
    try:
        withdrawn += withdraw(api, settings.name_of_node, has_successor=seen != Neighbours())
        path.unlink(missing_ok=True)
    except ApiError as error:
        undone.failed.append(Outcome("node", "", "", "what it published", str(error)))
    return withdrawn


def _injected(path: Path) -> list[Outcome]:
    """The ledger stays: these devices are in use, and must not be handed out again."""
    return [
        Outcome(allocation.title, "", "", f"{grant.type.upper()} {grant.minor}", grant.id)
        for allocation in ledger.load(path).values()
        for grant in allocation.devices
    ]


def _as_the_daemon_had(settings: Settings, header: Header | None) -> Settings:
    """A daemon in a pod saw the host's trees at paths that the host may not have."""
    changes: dict[str, Any] = {}
    for name in (name for name in Header.__struct_fields__ if name.endswith("_root_dir")):
        stored = getattr(header, name, "")
        if stored and name.replace("_", "-") not in settings.given and Path(stored).exists():
            changes[name] = Path(stored)
    return replace(settings, **changes)


def _undo(path: Path, settings: Settings) -> Undone:
    cgroups = Cgroups(settings.cgroup_root_dir)
    journal = Journal(path, journal_header(settings))
    systemd = Systemd(settings.run_root_dir)
    try:
        undone = undo_all(Writer(Kernel(cgroups, settings.roots, systemd), journal, Metrics()))
        undone.incomplete += [_GAP.format(path, _ON_CGROUPS)] * journal.has_gap
        return undone
    finally:
        systemd.close(_SYSTEMD_WAIT_S)
        journal.close()


def _undo_network(path: Path, settings: Settings, undone: Undone) -> None:
    kernel = Kernel(
        Cgroups(settings.cgroup_root_dir), settings.roots, Systemd(settings.run_root_dir)
    )
    with closing(Journal(path, journal_header(settings))) as journal:
        undo_network(NetworkWriter(kernel, journal), undone)
        undone.incomplete += [_GAP.format(path, _ON_THE_NETWORK)] * journal.has_gap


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
