"""koordlet beside the Go koordlet, on a full node of real pods and a real API server.

Each has the node to itself in turn, under the same NodeSLO. Without --peer, only we are measured.
A plugin that does nothing takes a turn too, to show the least that Python can cost.
"""

import argparse
import math
import os
import random
import signal
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench import figures, footprint, plot
from bench.floor.launcher import Floor
from bench.rounds import Rounds
from koordlet.api import keys
from lab.cluster.kube_api import KubeApi
from lab.cluster.kubelet import NODE, Kubelet, Workload
from lab.containerd import Container, Containerd, Resources
from lab.koordlet import Koordlet
from lab.peer import Peer
from lab.process import eventually
from lab.relay import Relay
from lab.workloads import loads

OURS = "ours"
PEER = "peer"
FLOOR = "floor"
NEITHER = "no plugin"
_NAMES = {OURS: "koordlet", PEER: "Go koordlet"}
_BATCH = {keys.BATCH_CPU: "500", keys.BATCH_MEMORY: "128Mi"}
_SERVICE = Resources(cpu_request=100, cpu_limit=500, memory_limit=128 << 20)
_OTHERS_NOTES = {"example.com/applied": "x" * 2048}
_SUPPRESSION = {"enable": True, "cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": 100}
_CORE_US = 100_000
# Both daemons give back a tenth of the node a second.
_REST_S = 7
_STEP_S = 6


def workload(number: int, *, host_network: bool = False) -> Workload:
    """Services and batch jobs by turns. Every container wakes each second; a quarter grow too."""
    commands = {"main": loads.WAKING, "side": loads.WAKING if number % 2 else loads.GROWING}
    if number % 2:
        name = f"job{number}"
        kind = ("BE", Resources(), _BATCH)
    else:
        name = f"web{number}"
        kind = ("LS", _SERVICE, {})
    return Workload(name, *kind, commands, _OTHERS_NOTES, host_network)


class Stage:
    def __init__(self, kubelet: Kubelet, relay: Relay, pods: int) -> None:
        self._kubelet = kubelet
        self._relay = relay
        self._cgroups = kubelet.node.cgroups
        self.rounds = Rounds()
        self._chance = random.Random(0)
        self.cuts: dict[str, list[plot.Trace]] = defaultdict(list)
        for number in range(pods - 2):
            kubelet.run(workload(number))
        idle = {"main": loads.WAKING, "side": loads.WAKING}
        self._service = kubelet.run(Workload("web", "LS", Resources(500), commands=idle))[0]
        self._job = kubelet.run(Workload("job", "BE", commands=idle))[0]
        self._numbers = iter(range(pods, 10**6))

    @contextmanager
    def turn_of(self, arm: str, daemon: footprint.Measured) -> Iterator[None]:
        self._kubelet.set_policy({})
        started = time.monotonic()
        daemon.start()
        self.rounds.add("Start to ready, s", arm, time.monotonic() - started)
        eventually(lambda: self._relay.synchronized_at_s > started, 60, "the plugin's first answer")
        self.rounds.add("Start to taking hooks, s", arm, self._relay.synchronized_at_s - started)
        yield
        daemon.stop()
        self._kubelet.set_tiers()

    def weigh(self, arm: str, daemon: footprint.Measured, seconds: int, case: str = "") -> None:
        cost = footprint.measure(daemon, seconds)
        self.rounds.add(f"CPU{case}, millicores", arm, cost.millicores)
        self.rounds.add(f"Peak RSS{case}, MiB", arm, cost.peak_rss_mib)

    def start_pods(self, arm: str, count: int) -> None:
        took = self._kubelet.node.cri.seconds
        starts_ms = []
        self._relay.round_trips_s = []
        for _ in range(count):
            new = self._kubelet.run(workload(next(self._numbers), host_network=True))
            starts_ms.append(1000 * (took["CreateContainer"] + took["StartContainer"]))
            self._kubelet.remove(new[0])
        self.rounds.add("Container start, ms", arm, statistics.median(starts_ms))
        for percent in (50, 99) if self._relay.round_trips_s else ():
            trip_s = figures.percentile(self._relay.round_trips_s, percent)
            self.rounds.add(f"Hook round trip, p{percent} ms", arm, 1000 * trip_s)
        if trips_s := self._relay.round_trips_s:  # the daemons take different hooks
            self.rounds.add("Hooks for a pod", arm, len(trips_s) / count)
            self.rounds.add("All of a pod's hooks, mean ms", arm, 1000 * sum(trips_s) / count)

    @contextmanager
    def suppressing(self) -> Iterator[None]:
        """With batch work spinning on every CPU."""
        self._kubelet.set_policy({"resourceUsedThresholdWithBE": _SUPPRESSION})
        with ExitStack() as stack:
            for _ in range(os.cpu_count() or 1):
                stack.enter_context(loads.running(loads.SPIN, self._cgroups, self._job.cgroup))
            yield

    def step_load(self, arm: str, steps: int) -> None:
        """A service goes from nothing to one whole CPU, at any time between two samples."""
        for _ in range(steps):
            with loads.running(loads.SPIN, self._cgroups, self._service.cgroup) as load:
                load.send_signal(signal.SIGSTOP)
                time.sleep(_REST_S + self._chance.random())
                trace = [(0.0, self._batch_quota(self._job))]
                load.send_signal(signal.SIGCONT)
                started = time.perf_counter()
                while trace[-1][0] < _STEP_S:
                    time.sleep(0.002)
                    trace.append((time.perf_counter() - started, self._batch_quota(self._job)))
            self.rounds.add("Load step to 70% of the cut, ms", arm, 1000 * time_to_cut(trace))
            self.cuts[arm].append([(at_s, quota / _CORE_US) for at_s, quota in trace])

    def _batch_quota(self, job: Container) -> int:
        whole = (os.cpu_count() or 1) * _CORE_US
        return self._cgroups.quota_us(os.path.dirname(job.pod.cgroup)) or whole


def time_to_cut(trace: list[tuple[float, int]]) -> float:
    """`trace` has the quota by the seconds since the step. Its last second has the full cut."""
    before = trace[0][1]
    after = statistics.median(quota for at_s, quota in trace if at_s > trace[-1][0] - 1)
    if before - after < 0.3 * _CORE_US:
        return math.inf  # it did not react
    return next(at_s for at_s, quota in trace if quota <= before - 0.7 * (before - after))


def measure(options: argparse.Namespace) -> None:
    with (
        KubeApi() as api,
        Containerd("2", bridge=True) as node,
        Kubelet(api, node) as kubelet,
        Relay(node.root / "relay.sock", node.nri_socket) as relay,
        ExitStack() as stack,
    ):
        cluster = f"--kubeconfig={api.kubeconfig}", f"--node-name={NODE}"
        ours = Koordlet(node.root / "koordlet", relay.path, node.cgroups.root, *cluster)
        arms: dict[str, Koordlet | Peer] = {OURS: stack.enter_context(ours)}
        if options.peer:
            arms[PEER] = stack.enter_context(Peer(options.peer, kubelet, relay.path))
        floor = stack.enter_context(Floor(node.root / "floor.log", relay.path))
        stage = Stage(kubelet, relay, options.pods)
        ticks = figures.cpu_ticks()
        for _ in range(options.rounds):
            for arm, daemon in arms.items():
                with stage.turn_of(arm, daemon):
                    stage.weigh(arm, daemon, options.seconds)
                    stage.start_pods(arm, options.starts)
                    with stage.suppressing():
                        stage.weigh(arm, daemon, options.seconds // 2, " while suppressing")
                        stage.step_load(arm, options.steps)
            with stage.turn_of(FLOOR, floor):
                stage.weigh(FLOOR, floor, options.seconds)
                stage.start_pods(FLOOR, options.starts)
            stage.start_pods(NEITHER, options.starts)
        print(f"{options.pods} pods of two containers, on containerd {node.version}")
        print(f"{figures.machine()}; the hypervisor took {figures.stolen_percent(ticks):.0f}%")
        stage.rounds.show("MEDIAN (LEAST-MOST)", (OURS, PEER), (FLOOR, PEER), (OURS, NEITHER))
        if options.plot:
            lines = {_NAMES[arm]: traces for arm, traces in stage.cuts.items()}
            across = "Seconds since a service took one whole CPU"
            plot.draw(options.plot, lines, across, "CPUs that batch work may use")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, metavar="PATH", help="Koordinator's koordlet")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the median load step")
    parser.add_argument("--pods", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=30, help="to measure CPU for, a round")
    parser.add_argument("--starts", type=int, default=15, help="pods to start, a round")
    parser.add_argument("--steps", type=int, default=2, help="in the load, a round")
    figures.run(measure, parser.parse_args())
