"""How the cost of collecting grows with the number of pods.

The cgroups and their processes are real. The runtime is the tests' stand-in, because 2,500 of
containerd's shims would not fit in the machine.
"""

import argparse
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench import figures, footprint
from koordlet.cli.output import printing
from lab import programs
from lab.cgroups import PrivateCgroups
from lab.koordlet import Koordlet
from lab.process import eventually
from tests.support.fakes.fake_runtime import FakeRuntime, container, sandbox
from tests.support.pods import BE, LS, asks, listed

_PODS_A_MESSAGE = 500


def make_pod(cgroups: PrivateCgroups, number: int, stack: ExitStack) -> tuple[Any, list[Any]]:
    """Services and batch jobs by turns, with names as long as real ones."""
    uid = f"{number:036x}"
    tier = ("burstable", "besteffort")[number % 2]
    names = [f"{name:_<27}" for name in ("main", "side")]
    about = (BE, listed(**dict.fromkeys(names, asks(500, "128Mi")))) if number % 2 else (LS, None)
    pod = sandbox(uid, *about, parent=f"{cgroups.root}/kubepods/{tier}/pod{uid}")
    containers = [container(pod, name) for name in names]
    for one in containers:
        sleeper = stack.enter_context(subprocess.Popen([programs.find_busybox(), "sleep", "9999"]))
        stack.callback(sleeper.kill)
        cgroups.create(one.linux.cgroups_path, accounting=True)
        cgroups.put_process(one.linux.cgroups_path, sleeper.pid)
    return pod, containers


def measure(sizes: list[int], seconds: int) -> None:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cgroups = stack.enter_context(PrivateCgroups())
        runtime = stack.enter_context(FakeRuntime(home / "nri.sock"))
        daemon = stack.enter_context(Koordlet(home, home / "nri.sock", cgroups.root))
        pods: list[tuple[Any, list[Any]]] = []
        rows = []
        for size in sorted(sizes):
            pods += [make_pod(cgroups, number, stack) for number in range(len(pods), size)]
            started = time.monotonic()
            daemon.start(ready=False)
            runtime.accept()
            for first in range(0, size, _PODS_A_MESSAGE):
                part = pods[first : first + _PODS_A_MESSAGE]
                containers = [one for _, own in part for one in own]
                runtime.synchronize([pod for pod, _ in part], containers, first + len(part) < size)
            eventually(daemon.is_ready, 300)
            ready_s = time.monotonic() - started
            before = daemon.metric("koordlet_writes_total")
            cost = footprint.measure(daemon, seconds)
            writes = daemon.metric("koordlet_writes_total") - before
            rows.append((str(size), f"{ready_s:.1f}", f"{writes:.0f}", *cost.cells()))
            daemon.stop()
        print(f"Two containers a pod, on cgroup v{cgroups.version}; {figures.machine()}")
        printing.table(("PODS", "READY IN S", "WRITES SINCE", *footprint.HEADINGS), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, nargs="+", default=[50, 250, 2500])
    parser.add_argument("--seconds", type=int, default=30, help="to measure each size for")
    arguments = parser.parse_args()
    figures.run(measure, arguments.pods, arguments.seconds)
