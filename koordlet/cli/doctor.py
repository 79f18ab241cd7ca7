"""`koordlet doctor`: the running daemon's view of the host, or what a daemon would find."""

from contextlib import closing
from typing import Any

from koordlet.cli import collecting, control, feature_table, phrases, printing
from koordlet.cli.host_processes import HostProcesses
from koordlet.cli.runtimes import channel_of
from koordlet.cli.settings import Settings
from koordlet.cli.surroundings import Surroundings
from koordlet.engine import reports
from koordlet.engine.governors.suppressor import wait_status
from koordlet.engine.link import Channel, Link
from koordlet.kube.cluster import without_cluster
from koordlet.runtimeproxy.client import Runtime, socket_problem, sockets_beside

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
    Channel.NRI: "",
    Channel.PROXY: ", through the CRI proxy",
    Channel.HOOK_SERVER: ", through koord-runtime-proxy",
    Channel.POLLING: "; reconcile-only, so containers are set up to a second after they start",
}


def examine(settings: Settings) -> dict[str, Any]:
    try:
        report = control.ask(settings.state_dir, "/doctor")
        report["daemon"] = {"running": True, "problem": ""}
    except control.NotRunningError as error:
        around = Surroundings(settings)
        with closing(around.scanner):
            found = around.scanner.scan(around.first_policy.labels)
            node = around.node_state(
                discovered=found, **HostProcesses(settings, around.kubelet).look()
            )
            collectors = collecting.statuses(settings, around, node)
        waits = [wait_status(around.cgroups, node)]
        others = waits + collectors + without_cluster("only a running daemon talks to a cluster")
        link = _link(settings)
        report = reports.diagnose(node, link, others, link.out_of_reach)
        report["daemon"] = {"running": False, "problem": str(error)}
        report["evictions"] = []
        report["warnings"] += reports.missing_cgroups(node, around.cgroups)
    runtime = report["runtime"]
    lacks_hooks = runtime["problem"] or runtime.get("channel") == Channel.POLLING
    is_needed = runtime["isNeeded"] and not (settings.proxy_socket or runtime["name"] == "docker")
    runtime["remedy"] = _remedy(settings) if lacks_hooks and is_needed else ""
    return report


def _link(settings: Settings) -> Link:
    link = Link()
    if problem := socket_problem(settings.nri_socket):
        link.disconnected(Channel.NRI, problem)
        cri = Runtime(settings.runtime_socket, settings.nri_socket).find()
        if cri and not socket_problem(cri):
            link.connected(channel_of(settings), "", "")
    else:
        link.connected(Channel.NRI, "", "")
    return link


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
        or (runtime["name"] or "its socket answers") + _WAYS[runtime.get("channel") or Channel.NRI]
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
