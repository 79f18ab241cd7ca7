"""Each daemon's CPU on a full node, while batch work floods the CPUs, memory, a disk and a link."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench import figures, footprint, versus
from bench.isolation import OURS, PEER, governed_by
from bench.rounds import Rounds
from lab.cluster.kube_api import KubeApi
from lab.cluster.kubelet import NODE, Kubelet
from lab.containerd import Containerd
from lab.koordlet import Koordlet
from lab.namespaces import forwarded
from lab.network import Outside
from lab.peer import Peer
from lab.workloads import loads, services
from lab.workloads.colocation import CASES, PODS_MIB, Stage, keep_files_in_memory

_CASE = CASES["all"]
_PODS_OF_THE_CASE = 9
_RATE = 300  # requests a second, to each service


def measure(options: argparse.Namespace) -> None:
    with (
        tempfile.TemporaryDirectory(dir=options.directory) as home,
        KubeApi() as api,
        Containerd("2", bridge=True) as node,
        Outside(node) as outside,
        Kubelet(api, node) as kubelet,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as ours,
        ExitStack() as stack,
    ):
        stage = Stage(kubelet, outside, services.Site(Path(home), 4096))
        cgroups = node.cgroups
        kubelet.set_tiers()
        for number in range(options.pods - _PODS_OF_THE_CASE):
            kubelet.run(versus.workload(number))
        usage = cgroups.pick("memory.usage_in_bytes", "memory.current")
        kubelet.set_tiers(int(cgroups.read(f"{cgroups.root}/kubepods", usage)) + (PODS_MIB << 20))

        ours.network = node.network
        stack.enter_context(forwarded(node.network, api.port))
        flags = (
            f"--kubeconfig={api.kubeconfig}",
            f"--node-name={NODE}",
            f"--runtime-socket={node.cri_socket}",
        )
        daemons: dict[str, Koordlet | Peer] = {OURS: ours}
        if options.peer:
            daemons[PEER] = stack.enter_context(Peer(options.peer, kubelet, node.nri_socket))

        rounds = Rounds()
        ticks = figures.cpu_ticks()
        for arm, daemon in [*daemons.items()] * options.rounds:
            with governed_by(daemon, stage, *flags), ExitStack() as work:
                for asked in work.enter_context(stage.serving(_CASE, ["nginx", "valkey"])).values():
                    argv = services.loadgen_command(asked, _RATE, 600)
                    work.enter_context(loads.program(argv, cgroups, None, outside.network))
                work.enter_context(stage.working(_CASE))
                cost = footprint.measure(daemon, options.seconds)
                rounds.add("CPU, millicores", arm, cost.millicores)
                rounds.add("Peak RSS, MiB", arm, cost.peak_rss_mib)
                if daemon is ours:
                    acting = ours.scrape().by("feature", "koordlet_feature_acting")
                    print("Acting:", *(n for n, is_so in acting.items() if is_so and "Prot" in n))
        print(f"{options.pods} pods, on containerd {node.version}")
        print(f"{figures.machine()}; the hypervisor took {figures.stolen_percent(ticks):.0f}%")
        rounds.show("MEDIAN (LEAST-MOST)", (OURS, PEER))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, metavar="PATH", help="Koordinator's koordlet")
    parser.add_argument("--pods", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=30, help="to measure CPU for, a round")
    parser.add_argument("--directory", default="/var/tmp", help="on a disk, for the files")
    keep_files_in_memory()
    figures.run(measure, parser.parse_args())
