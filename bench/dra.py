"""How long the kubelet waits for a claim to be prepared. The API server and scheduler are real.

The machine is made of files: 768 CPUs, 16 GPUs, a NIC, and the cgroups of its other pods.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from bench import figures, footprint
from koordlet.api.dra import Driver
from lab.koordlet import Koordlet
from lab.process import LabError
from tests.support.dra.claims import example
from tests.support.dra.node import DraNode, control_plane
from tests.support.fakes.fake_cgroups import FakeCgroups
from tests.support.fakes.fake_runtime import FakeRuntime
from tests.support.sysfs import put

_PAUSE_S = 0.5  # less than a pod takes to start or to stop


def large_node(stack: ExitStack) -> DraNode:
    api = stack.enter_context(control_plane())
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    put(home / "proc/sys/kernel/random/boot_id", "boot")
    flags = [f"--{name}-root-dir={home}/{name}" for name in ("cgroup", "sys", "proc", "dev")]
    cgroups = FakeCgroups(home / "cgroup")
    runtime = stack.enter_context(FakeRuntime(home / "nri.sock"))
    daemon = stack.enter_context(Koordlet(home, home / "nri.sock", "/", *flags))
    node = DraNode(api, "n", daemon, runtime, cgroups)
    node.enlarge()
    # Its tests' intervals are shorter.
    daemon.flags += ["--sample-interval=1s", "--detail-interval=10s", "--reconcile-interval=10s"]
    api.request("PATCH", "/api/v1/nodes/n/status", {"status": {"allocatable": {"pods": "999"}}})
    return node


def measure(pods: int, rounds: int) -> None:
    with ExitStack() as stack:
        node = large_node(stack)
        node.start_with_dra(cards=16)
        for number in range(pods):
            node.run(node.add_pod(f"web{number}", {"cpu": "10m"}), tier="burstable")
        plugins = {driver: stack.enter_context(node.plugin(driver)) for driver in Driver}
        times = defaultdict(list)
        for _ in range(rounds):
            claim = node.schedule(*example("aligned"))
            # The kubelet calls the drivers in any order. Cores first is the worst, because the
            # daemon is then moving every other pod while the other two calls come.
            total_ms = 0.0
            for driver in reversed(Driver):
                started = time.perf_counter()
                (outcome,) = plugins[driver].prepare(claim)
                times[f"prepare, {driver}"].append(
                    took_ms := (time.perf_counter() - started) * 1000
                )
                times["prepare, any driver"].append(took_ms)
                total_ms += took_ms
                if outcome.error:
                    raise LabError(outcome.error)
            times["all three, for one claim"].append(total_ms)
            time.sleep(_PAUSE_S)
            for driver in Driver:
                started = time.perf_counter()
                plugins[driver].unprepare(claim)
                times["unprepare, any driver"].append((time.perf_counter() - started) * 1000)
            node.delete("aligned")
            time.sleep(_PAUSE_S)
        print(f"{pods} other pods; {figures.machine()}")
        figures.show("CALL", dict(sorted(times.items())))
        print(f"Peak memory {footprint.peak_rss_mib(node.daemon.process.pid):.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=100, help="running throughout")
    parser.add_argument("--rounds", type=int, default=200, help="claims to prepare")
    arguments = parser.parse_args()
    figures.run(measure, arguments.pods, arguments.rounds)
