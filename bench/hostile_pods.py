"""How soon `Synchronize` is answered when a node's pods have every annotation at its limit."""

import argparse
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from bench import figures, footprint
from koordlet.api import keys
from koordlet.cli.output import printing
from koordlet.nri import api_pb2 as nri
from lab.cgroups import PrivateCgroups
from lab.koordlet import Koordlet
from lab.process import eventually
from tests.support import hostile
from tests.support.fakes.fake_runtime import FakeRuntime, container, sandbox
from tests.support.pods import BE, batch

_PODS_A_MESSAGE = 8  # a runtime splits its list to stay below 4 MiB


def once(count: int, dearest: Mapping[str, str]) -> tuple[float, ...]:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cgroups = stack.enter_context(PrivateCgroups())
        runtime = stack.enter_context(FakeRuntime(home / "nri.sock"))
        daemon = stack.enter_context(Koordlet(home, home / "nri.sock", cgroups.root))
        tier = f"{cgroups.root}/kubepods/besteffort"
        pods = [sandbox(f"p{n}", BE, dearest, f"{tier}/podp{n}") for n in range(count)]
        pods.append(honest := sandbox("honest", BE, batch(), f"{tier}/podhonest"))
        for pod in pods:
            cgroups.create(container(pod).linux.cgroups_path)
        messages = []
        for first in range(0, len(pods), _PODS_A_MESSAGE):
            part = pods[first : first + _PODS_A_MESSAGE]
            more = first + _PODS_A_MESSAGE < len(pods)
            listed = nri.Synchronize(sandboxes=part, containers=map(container, part), more=more)
            messages.append(listed.SerializeToString())
        daemon.start(ready=False)
        runtime.accept()

        started_s = time.perf_counter()
        for message in messages:
            runtime.call("Synchronize", message)
        answered_s = time.perf_counter() - started_s
        eventually(lambda: cgroups.quota_us(honest.linux.cgroup_parent), 60)
        limited_s = time.perf_counter() - started_s

        hooks_s = []
        while daemon.log().count("cpuQOS: x: unknown key") < count:  # until all have been read
            asked_s = time.perf_counter()
            runtime.create(honest, container(honest, "side"))
            hooks_s.append(time.perf_counter() - asked_s)
            time.sleep(0.2)
        all_s = time.perf_counter() - started_s
        peak_mib = footprint.peak_rss_mib(daemon.process.pid)
        return 1000 * answered_s, 1000 * limited_s, 1000 * max(hooks_s, default=0), all_s, peak_mib


def measure(count: int, rounds: int) -> None:
    whole = hostile.at_the_limits()
    ours = {key: text for key, text in whole.items() if keys.DOMAIN in key}
    kinds = {"none": ours, "190 KiB in one": whole}
    kinds["190 KiB in 39,000"] = ours | {f"{n:05}": "" for n in range(39_000)}
    rows = [
        (others, *(f"{figure:.0f}" for figure in once(count, notes)))
        for others, notes in kinds.items()
        for _ in range(rounds)
    ]
    print(f"{count} such pods and one honest one; {figures.machine()}")
    headings = "ANSWERED IN MS", "HONEST POD LIMITED IN MS", "SLOWEST HOOK MS", "ALL READ IN S"
    printing.table(("OTHER ANNOTATIONS", *headings, "PEAK MIB"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    figures.run(measure, arguments.pods, arguments.rounds)
