"""`koordlet doctor`: the running daemon's view of the host, or what a daemon would find."""

from contextlib import closing
from typing import Any

from koordlet.cli.output import feature_table, phrases, printing
from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.control.clock import Clock
from koordlet.control.sockets import socket_problem
from koordlet.model.dra.devices import statuses_when_off
from koordlet.node.controllers.attribution import tracing
from koordlet.node.controllers.reporting.reporters import without_cluster
from koordlet.node.controllers.suppression import wait_status
from koordlet.node.daemon import collecting, control_socket
from koordlet.node.daemon.host import HostAccess
from koordlet.node.daemon.host_processes import HostProcesses
from koordlet.node.daemon.runtimes import channel_of
from koordlet.node.plan import feature_statuses
from koordlet.node.reports.doctor import diagnose, missing_cgroups
from koordlet.node.state.events import DevicesChanged
from koordlet.node.state.runtime import RuntimeChannel, RuntimeConnection
from koordlet.node.state.store import NodeStore
from koordlet.runtimeproxy.runtime_socket import RuntimeSocket, sockets_beside
from koordlet.settings.settings import Settings

_CONTAINERD = """\
To turn NRI on in containerd (1.7 or later), put this in /etc/containerd/config.toml:

    version = 2  # at the top, unless a version is already set
    [plugins."io.containerd.nri.v1.nri"]
      disable = false

Then run `systemctl restart containerd`. Containers keep running."""
_CRIO = """\
To turn NRI on in CRI-O (1.26 or later), put this in /etc/crio/crio.conf.d/10-nri.conf:

    [crio.nri]
    enable_nri = true

Then run `systemctl restart crio`. Containers keep running."""

_WAYS = {
    RuntimeChannel.NRI: "",
    RuntimeChannel.PROXY: ", through the CRI proxy",
    RuntimeChannel.HOOK_SERVER: ", through koord-runtime-proxy",
    RuntimeChannel.POLLING: (
        "; reconcile-only, so containers are set up to a second after they start"
    ),
}


def examine(settings: Settings) -> dict[str, Any]:
    try:
        report = control_socket.ask(settings.state_dir, "/doctor")
        report["daemon"] = {"running": True, "problem": ""}
    except control_socket.NotRunningError as error:
        report = _examine_without_daemon(settings)
        report["daemon"] = {"running": False, "problem": str(error)}
    runtime = report["runtime"]
    lacks_hooks = runtime["problem"] or runtime.get("channel") == RuntimeChannel.POLLING
    is_needed = runtime["isNeeded"] and not (settings.proxy_socket or runtime["name"] == "docker")
    runtime["remedy"] = _remedy(settings) if lacks_hooks and is_needed else ""
    return report


def _examine_without_daemon(settings: Settings) -> dict[str, Any]:
    """Return what a daemon would find, without starting or changing anything."""
    host = HostAccess(settings)
    with closing(host.scanner):
        devices = DevicesChanged(host.scanner.scan(host.first_policy.labels))
        node = host.node_state([devices, *HostProcesses(settings, host.kubelet).look()])
        collectors = collecting.make(
            settings, host, NodeStore(node), DaemonMetrics(), Clock(), None
        )
        collector_statuses = collectors.statuses()
    runtime = _probe_runtime(settings)
    statuses = [
        *feature_statuses.statuses(node, runtime.problem, runtime.out_of_reach),
        wait_status(host.cgroups, node),
        *collector_statuses,
        *tracing.statuses_without_daemon(host.cgroups, node.options.gates),
        *without_cluster("only a running daemon talks to a cluster"),
        *(
            statuses_when_off("the daemon is not running", "")
            if settings.dra
            else statuses_when_off()
        ),
    ]
    report = diagnose(node, runtime, statuses)
    report["evictions"] = []
    report["warnings"] += missing_cgroups(node, host.cgroups)
    return report


def _probe_runtime(settings: Settings) -> RuntimeConnection:
    runtime = RuntimeConnection()
    if problem := socket_problem(settings.nri_socket):
        runtime.disconnected(RuntimeChannel.NRI, problem)
        cri = RuntimeSocket(settings.runtime_socket, settings.nri_socket).find()
        if cri and not socket_problem(cri):
            runtime.connected(channel_of(settings), "", "")
    else:
        runtime.connected(RuntimeChannel.NRI, "", "")
    return runtime


def _remedy(settings: Settings) -> str:
    given = settings.runtime_socket
    sockets = [given] if given else sockets_beside(settings.nri_socket)
    advice = [_CRIO if "crio" in socket.name else _CONTAINERD for socket in sockets]
    return "\n\n".join(dict.fromkeys(advice or (_CONTAINERD, _CRIO)))


def show(report: dict[str, Any]) -> None:
    daemon, runtime, cgroups, cpus = (
        report[key] for key in ("daemon", "runtime", "cgroups", "cpus")
    )
    layout = f"{cgroups['driver']} driver, {cgroups['kubepods']}" if cgroups["kubepods"] else ""
    hypothetical = f"{daemon['problem']}; this is what one would do"
    link = (
        runtime["problem"]
        or (runtime["name"] or "its socket answers")
        + _WAYS[runtime.get("channel") or RuntimeChannel.NRI]
    )
    if runtime["problem"] and not runtime["isNeeded"]:
        link = "none, and host applications need none"
    for subject, fact in (
        ("Daemon", "running" if daemon["running"] else hypothetical),
        ("Runtime", link),
        ("Cgroups", f"v{cgroups['version']}, {layout or 'no kubepods'} ({cgroups['origin']})"),
        ("CPUs", f"{cpus['all']}; shared {cpus['shared']}, best-effort {cpus['bestEffort']}"),
    ):
        printing.say(f"{subject + ':':<9}{fact}")
    printing.say()
    feature_table.show(report["features"])
    for record in report["evictions"]:
        printing.say(phrases.eviction(record))
    printing.warnings(report["warnings"])
    if runtime["remedy"]:
        for line in ("", *runtime["remedy"].splitlines()):
            printing.say(line)
