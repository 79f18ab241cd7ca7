"""A real service's p99 beside batch work: alone, under the kubelet's defaults, the peer, and us."""

import argparse
import json
import os
import random
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench import antagonists, figures
from bench.antagonists import CASES, Case, Place
from bench.rounds import Rounds
from lab import web
from lab.containerd import Containerd, Resources
from lab.koordlet import Koordlet
from lab.kube_api import KubeApi
from lab.kubelet import Kubelet, Workload
from lab.network import Outside
from lab.peer import Peer
from lab.process import run

ALONE, DEFAULTS, PEER, OURS = "alone", "kubelet", "peer", "ours"
_RATE = 150  # requests a second
_BURST, _BURST_EVERY_S = 40, 0.4
_PEERS_FLAGS = (
    "--feature-gates=BlkIOReconcile=true",
    # So that it has caught up with new pods before they are measured.
    "--kubelet-sync-interval=1s",
    "--runtime-hooks-reconcile-interval=1s",
)
_CLIENTS_NICE = -20  # it stands for another machine, and must not wait for this one's CPUs


def schedule(case: Case, seconds: float) -> list[float]:
    chance = random.Random(0)
    if case.in_bursts:
        starts = (n * _BURST_EVERY_S for n in range(int(seconds / _BURST_EVERY_S)))
        return [start + n / 2000 for start in starts for n in range(_BURST)]
    return sorted(chance.uniform(0, seconds) for _ in range(int(_RATE * seconds)))


class Stage:
    def __init__(self, kubelet: Kubelet, outside: Outside, home: Path, settle_s: float) -> None:
        self._kubelet, self._outside, self._home = kubelet, outside, home
        self._settle_s = settle_s
        web.write_site(home)
        outside.limit_wire(antagonists.WIRE_MBIT)

    def measure(self, case: Case, seconds: float, *, alone: bool) -> tuple[float, float]:
        """The p99 in milliseconds, and the percentage of the CPUs' time that was used."""
        kubelet, outside = self._kubelet, self._outside
        kubelet.set_tiers(antagonists.PODS_MEMORY)
        own = Resources(250, 0 if alone else case.service_limit)
        batch = {} if case.job_requests.cpu_request else antagonists.BATCH
        with ExitStack() as stack:
            (service,) = kubelet.run(Workload("web", "LS", own, host_network=False))
            stack.callback(kubelet.remove, service)
            (job,) = kubelet.run(
                Workload("job", "BE", case.job_requests, batch, host_network=False)
            )
            stack.callback(kubelet.remove, job)
            stack.enter_context(web.serving(kubelet.node, service, self._home))
            self._read_site_anew(service.pod.ip)
            if not alone:
                stack.enter_context(case.load(Place(kubelet.node, outside, self._home, job)))
            ask = outside.network, service.pod.ip, case.route
            with _favoured():
                web.latencies_ms(*ask, schedule(case, self._settle_s * (1 + case.in_bursts)))
                ticks = figures.cpu_ticks()
                took_ms = web.latencies_ms(*ask, schedule(case, seconds))
            return figures.percentile(took_ms, 99), figures.busy_percent(ticks)

    def _read_site_anew(self, address: str) -> None:
        """So that its pages are the service's own, and count against the pods' memory."""
        for path in (self._home / "files").iterdir():
            with path.open("rb") as file:
                os.fdatasync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        web.warm_up(self._outside.network, address)


@contextmanager
def _favoured() -> Iterator[None]:
    """Threads that start meanwhile inherit it."""
    before = os.getpriority(os.PRIO_PROCESS, 0)
    os.setpriority(os.PRIO_PROCESS, 0, _CLIENTS_NICE)
    try:
        yield
    finally:
        os.setpriority(os.PRIO_PROCESS, 0, before)


@contextmanager
def governed_by(daemon: Koordlet | Peer | None) -> Iterator[None]:
    if daemon:
        daemon.start()
    yield
    if daemon:
        daemon.stop()
    if isinstance(daemon, Koordlet):
        daemon.report("reset")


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
        policy = antagonists.policy(run("findmnt", "-nvo", "SOURCE", "-T", home).strip())
        kubelet.set_policy(policy)
        # In the node's network it cannot reach the API server, so it has the policy as a file.
        ours.slo_file.write_text(json.dumps({"kind": "NodeSLO", "spec": policy}))
        ours.network = node.network
        arms: dict[str, Koordlet | Peer | None] = {ALONE: None, DEFAULTS: None, OURS: ours}
        if options.peer:
            arms[PEER] = stack.enter_context(
                Peer(options.peer, kubelet, node.nri_socket, *_PEERS_FLAGS)
            )
        # The peer takes a kubelet with no pods for a broken one.
        kubelet.run(Workload("idle", "LS", Resources(10)))
        stage = Stage(kubelet, outside, Path(home), options.settle)
        tails, busy, ticks = Rounds(), Rounds(), figures.cpu_ticks()
        for arm, daemon in [*arms.items()] * options.rounds:
            with governed_by(daemon):
                for case in map(CASES.__getitem__, options.cases):
                    p99_ms, percent = stage.measure(case, options.seconds, alone=arm == ALONE)
                    tails.add(case.title, arm, p99_ms)
                    busy.add(case.title, arm, percent)
        print(f"{figures.machine()}; the hypervisor took {figures.stolen_percent(ticks):.0f}%")
        tails.show("P99 MS: MEDIAN (LEAST-MOST)", (OURS, ALONE), (OURS, DEFAULTS), (OURS, PEER))
        busy.show("THE NODE'S CPU IN USE, %")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, metavar="PATH", help="Koordinator's koordlet")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="to measure each for")
    parser.add_argument("--settle", type=float, default=3, help="seconds of load before that")
    parser.add_argument("--directory", default="/var/tmp", help="on a disk, for the files")
    figures.run(measure, parser.parse_args())
