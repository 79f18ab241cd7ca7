"""Time inside the hooks, on a real containerd that runs a full node of pods."""

import argparse
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from bench import figures, footprint
from koordlet.api import keys
from koordlet.api.cpuset import CpuSet
from lab.containerd import IDLE, Container, Containerd, Resources
from lab.koordlet import Koordlet
from lab.process import LabError
from lab.relay import Relay

UNITS_NICE = -10
_BATCH = {keys.BATCH_CPU: "500", keys.BATCH_MEMORY: "128Mi"}
_PINNED = Resources(cpu_request=1000, cpu_limit=1000, memory_limit=128 << 20)
_SERVICE = Resources(cpu_request=100, cpu_limit=500, memory_limit=128 << 20)


def start_pod(
    node: Containerd,
    number: int,
    *,
    pinned: bool = False,
    command: Sequence[str] = IDLE,
    host_network: bool = True,
) -> Container:
    """Services and batch jobs by turns, each with 2 KiB of other people's annotations."""
    notes = {"example.com/applied": "x" * 2048}
    run_pod = partial(node.run_pod, host_network=host_network)
    if pinned:
        notes[keys.NUMA_TOPOLOGY_SPEC] = '{"numaTopologyPolicy": "Restricted"}'
        resources = _PINNED
        labels = {keys.QOS_CLASS: "LSR"}
        pod = run_pod(f"db{number}", labels, notes, "Guaranteed", resources=resources)
    elif number % 2:
        spec = {"containers": {"main": {"requests": _BATCH, "limits": _BATCH}}}
        notes[keys.EXTENDED_RESOURCE_SPEC] = json.dumps(spec)
        resources = Resources()
        pod = run_pod(f"job{number}", {keys.QOS_CLASS: "BE"}, notes, "BestEffort")
    else:
        resources = _SERVICE
        pod = run_pod(f"web{number}", {keys.QOS_CLASS: "LS"}, notes, resources=resources)
    return node.run_container(pod, "main", command, resources)


def wait_for_pools(node: Containerd, pinned: Container, others: Sequence[Container]) -> float:
    """Milliseconds until no service is left on a pinned container's CPUs."""
    started = time.perf_counter()
    own = CpuSet.parse(node.cgroups.cpus(pinned.cgroup))
    for other in others:
        while own & CpuSet.parse(node.cgroups.cpus(other.cgroup)):
            if time.perf_counter() > started + 30:
                raise LabError(f"{other.pod.name} is still on CPUs {own}")
            time.sleep(0.005)
    return (time.perf_counter() - started) * 1000


def churn(
    title: str,
    node: Containerd,
    daemon: Koordlet,
    relay: Relay,
    rounds: int,
    to_move: Sequence[Container] = (),
) -> None:
    """With containers `to_move` out of their way, the pods are pinned ones."""
    pinned = bool(to_move)
    moves = []
    start = len(daemon.log())
    relay.round_trips_s = []
    ticks = figures.cpu_ticks()
    for number in range(rounds):
        container = start_pod(node, number, pinned=pinned)
        if pinned:
            moves.append(wait_for_pools(node, container, to_move))
        node.update(container, Resources(cpu_request=2 + number))
        node.remove(container.pod)

    times = defaultdict(list)
    for event, took in re.findall(r"(\w+) answered in ([\d.]+) ms", daemon.log()[start:]):
        times[event].append(float(took))
    times["all, inside the hook"] = [took for each in times.values() for took in each]
    times["all, seen from the socket"] = [took * 1000 for took in relay.round_trips_s]
    if moves:
        times["services moved, after the start"] = moves
    print(f"\n{title}; {figures.machine()}")
    print(f"The hypervisor took {figures.stolen_percent(ticks):.0f}% of the CPUs' time")
    figures.show("EVENT", times)


def renice(daemon: Koordlet, nice: int) -> None:
    for thread in os.listdir(f"/proc/{daemon.process.pid}/task"):
        os.setpriority(os.PRIO_PROCESS, int(thread), nice)


def measure(version: str, known: int, rounds: int, nice: int) -> None:
    with (
        Containerd(version) as node,
        Relay(node.root / "relay.sock", node.nri_socket) as relay,
        Koordlet(node.root / "koordlet", relay.path, node.cgroups.root) as daemon,
    ):
        running = [start_pod(node, number) for number in range(known)]
        daemon.start("--log-level=debug")  # which logs each hook's time
        renice(daemon, nice)
        joined = max(map(float, re.findall(r"Synchronize answered in ([\d.]+) ms", daemon.log())))
        print(f"containerd {node.version}, cgroup v{node.cgroups.version}")
        print(
            f"{daemon.metric('koordlet_pods'):.0f} pods, taken in at connection in {joined:.0f} ms"
        )
        churn("Services and batch jobs", node, daemon, relay, rounds)
        churn("Pinned pods", node, daemon, relay, rounds // 2, to_move=running[::2])
        print(f"\nPeak memory {footprint.peak_rss_mib(daemon.process.pid):.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containerd", default="2", metavar="VERSION")
    parser.add_argument("--pods", type=int, default=250, help="running throughout")
    parser.add_argument("--rounds", type=int, default=200, help="pods to start and remove")
    parser.add_argument("--nice", type=int, default=UNITS_NICE, help="the daemon's; as in its unit")
    arguments = parser.parse_args()
    figures.run(measure, arguments.containerd, arguments.pods, arguments.rounds, arguments.nice)
