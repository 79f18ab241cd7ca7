"""What attribution costs: the daemon's CPU and memory on a full node, and each context switch."""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from bench import figures, footprint, versus
from bench.rounds import Rounds
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters.cpu_waits import CpuWaitTracer
from lab import programs
from lab.cgroups import MOUNT, PrivateCgroups
from lab.cluster.kubelet import StandaloneKubelet
from lab.containerd import Containerd
from lab.koordlet import Koordlet
from lab.network import Outside
from lab.workloads import loads
from lab.workloads.colocation import keep_files_in_memory

ON = "on"
OFF = "off"
_ROUND_TRIPS = 50_000
# Enough to count as active, which a pod that only wakes once a second does not.
_BUSY = loads.bursts(0.0015, 0.5)


@contextmanager
def tracing(arm: str, watched: list[str]) -> Iterator[None]:
    with ExitStack() as stack:
        if arm == ON:
            tracer = CpuWaitTracer(Cgroups(MOUNT).hierarchy("cpu") or "")
            stack.enter_context(closing(tracer)).watch(watched)
        time.sleep(0.05)  # for the kernel to finish attaching or detaching
        yield


def switch_ns(cgroups: PrivateCgroups, ends: list[str], cpus: tuple[int, int]) -> float:
    """Two processes, in two cgroups, pass a byte back and forth. Each pass is a switch."""
    procs = [cgroups.file(end, "cpu.stat").with_name("cgroup.procs") for end in ends]
    argv = programs.find_switches(), _ROUND_TRIPS, procs[0], cpus[0], procs[1], cpus[1]
    return float(subprocess.check_output(list(map(str, argv))))


def measure_switches(pairs: int) -> None:
    first, *_, last = sorted(os.sched_getaffinity(0))
    with PrivateCgroups() as cgroups:
        watched = [f"{cgroups.root}/{name}" for name in ("ping", "pong")]
        ends = [f"{cgroup}/main" for cgroup in watched]
        for end in ends:
            cgroups.create(end)
        for title, cpus in (("One CPU", (first, first)), ("Two CPUs", (first, last))):
            times_ns: dict[str, list[float]] = {OFF: [], ON: []}
            for number in range(pairs):
                for arm in (OFF, ON) if number % 2 else (ON, OFF):
                    with tracing(arm, watched):
                        times_ns[arm].append(switch_ns(cgroups, ends, cpus))
            ratios = [on / off for on, off in zip(times_ns[ON], times_ns[OFF], strict=True)]
            low, middle, high = (100 * (ratio - 1) for ratio in statistics.quantiles(ratios))
            print(
                f"{title}: {statistics.median(times_ns[OFF]):.0f} ns a switch without the program."
                f" It adds {middle:.1f}% (quartiles {low:.1f} and {high:.1f}, of {pairs} pairs)"
            )


def measure_daemon(options: argparse.Namespace) -> None:
    with (
        Containerd("2", bridge=True) as node,
        Outside(node),
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as daemon,
        ExitStack() as busy,
    ):
        kubelet = StandaloneKubelet(node)
        pods = [kubelet.run(versus.workload(number)) for number in range(options.pods)]
        daemon.network = node.network
        rounds = Rounds()
        started = 0
        for count in options.busy:
            for containers in pods[started:count]:
                busy.enter_context(loads.running(_BUSY, node.cgroups, containers[0].cgroup))
            started = count
            for arm in (OFF, ON) * options.rounds:
                daemon.start(f"--feature-gates=Attribution={arm == ON}")
                cost = footprint.measure(daemon, options.seconds)
                rounds.add(f"{count} busy: CPU, millicores", arm, cost.millicores)
                rounds.add(f"{count} busy: peak RSS, MiB", arm, cost.peak_rss_mib)
                daemon.stop()
        print(f"{options.pods} pods; {figures.machine()}")
        rounds.show("MEDIAN (LEAST-MOST)")


def measure(options: argparse.Namespace) -> None:
    if options.pairs:
        measure_switches(options.pairs)
    if options.pods:
        measure_daemon(options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=40, help="of runs of the switching benchmark")
    parser.add_argument("--pods", type=int, default=250)
    parser.add_argument("--busy", type=int, nargs="+", default=[0, 250], help="of those pods")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=int, default=30, help="to measure CPU for, a round")
    keep_files_in_memory()
    figures.run(measure, parser.parse_args())
