"""From a step in a service's load to the cut in best-effort work's CPU, on a real containerd."""

import argparse
import json
import os
import random
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack

from bench import figures, footprint, hooks
from koordlet.api import keys
from koordlet.cli.output import printing
from lab.containerd import Containerd, Resources
from lab.koordlet import Koordlet
from lab.process import LabError
from lab.workloads import loads

_POLL_S = 0.002
_CORE_US = 100_000


def policy(threshold_percent: int) -> str:
    said = {"cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": threshold_percent}
    spec = {"resourceUsedThresholdWithBE": {"enable": True, **said}}
    return json.dumps({"kind": "NodeSLO", "spec": spec})


def wait_until(read: Callable[[], int], wanted: range, poll_s: float) -> float:
    deadline_s = time.perf_counter() + 60
    while read() not in wanted:
        if time.perf_counter() > deadline_s:
            raise LabError("the quota did not get there in a minute; is the machine busy?")
        time.sleep(poll_s)
    return time.perf_counter()


def measure(version: str, known: int, steps: int) -> None:
    """Batch work spins on every CPU. The service goes from nothing to one whole CPU."""
    cpus = os.cpu_count() or 1
    chance = random.Random(0)
    with (
        Containerd(version) as node,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as daemon,
        ExitStack() as stack,
    ):
        cgroups = node.cgroups
        for number in range(known - 2):
            hooks.start_pod(node, number)
        web = node.run_pod("web", {keys.QOS_CLASS: "LS"}, resources=Resources(cpu_request=1000))
        service = node.run_container(web, "main", resources=Resources(cpu_request=1000))
        job = node.run_container(
            node.run_pod("job", {keys.QOS_CLASS: "BE"}, qos="BestEffort"), "main"
        )
        tier = os.path.dirname(job.pod.cgroup)
        cgroups.limit(tier, shares=2, quota_us=0, memory=0)  # as the kubelet does
        daemon.start()
        hooks.renice(daemon, hooks.UNITS_NICE)
        costs = [("without suppression", *footprint.measure(daemon, 30).cells())]
        daemon.slo_file.write_text(policy(90))
        for _ in range(cpus):
            stack.enter_context(loads.running(loads.SPIN, cgroups, job.cgroup))
        costs.append(("with it, and batch work spinning", *footprint.measure(daemon, 30).cells()))

        def quota() -> int:
            return cgroups.quota_us(tier) or cpus * _CORE_US

        load = stack.enter_context(loads.running(loads.SPIN, cgroups, service.cgroup))
        first = list[float]()
        whole = list[float]()
        ticks = figures.cpu_ticks()
        for _ in range(steps):
            load.send_signal(signal.SIGSTOP)
            wait_until(quota, range(round((0.9 * cpus - 0.35) * _CORE_US), 2**40), 0.1)
            time.sleep(chance.random())  # so that steps fall anywhere between samples
            before = quota()
            started = time.perf_counter()
            load.send_signal(signal.SIGCONT)
            for times, drop in ((first, 0.2), (whole, 0.7)):
                cut_at = wait_until(quota, range(round(before - drop * _CORE_US)), _POLL_S)
                times.append((cut_at - started) * 1000)
        print(f"containerd {node.version}, cgroup v{cgroups.version}, {known} pods")
        print(figures.machine())
        print(f"The hypervisor took {figures.stolen_percent(ticks):.0f}% of the CPUs' time")
        figures.show("FROM THE STEP", {"to the first cut": first, "to 70% of the step": whole})
        printing.table(("THE DAEMON", *footprint.HEADINGS), costs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containerd", default="2", metavar="VERSION")
    parser.add_argument("--pods", type=int, default=250)
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    figures.run(measure, arguments.containerd, arguments.pods, arguments.steps)
