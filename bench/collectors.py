"""What collecting costs on a full node of real pods, and what a scrape does to hooks."""

import argparse
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bench import figures, footprint, hooks
from koordlet.cli.output import printing
from lab.containerd import Containerd
from lab.koordlet import Koordlet
from lab.process import LabError
from lab.relay import Relay
from lab.workloads import loads

EVERYTHING = ("--feature-gates=AllAlpha=true", "--perf-events=cpu-clock+context-switches")


def _scrape_for_ever(port: int) -> None:
    while True:
        footprint.scrape(port)


@contextmanager
def scraped_without_pause(daemon: Koordlet) -> Iterator[None]:
    """So that every hook comes during a scrape."""
    scraper = multiprocessing.get_context("spawn").Process(
        target=_scrape_for_ever, args=[daemon.port]
    )
    scraper.start()
    try:
        time.sleep(2)
        yield
        if not scraper.is_alive():
            raise LabError("a scrape failed")
    finally:
        scraper.kill()
        scraper.join()


def lean_series(daemon: Koordlet) -> int:
    return footprint.count_series(daemon.get("/lean-metrics")[1])


def measure(pods: int, seconds: int, rounds: int) -> None:
    with (
        Containerd("2", bridge=True) as node,
        Relay(node.root / "relay.sock", node.nri_socket) as relay,
        Koordlet(node.root / "koordlet", relay.path, node.cgroups.root) as daemon,
    ):
        for number in range(pods):
            first = hooks.start_pod(node, number, command=loads.WAKING, host_network=False)
            node.run_container(first.pod, "side", loads.WAKING if number % 2 else loads.GROWING)
        print(f"{pods} pods of two containers on containerd {node.version}; {figures.machine()}")
        rows = []
        for name, flags in (("default", ()), ("all, with perf events", EVERYTHING)):
            daemon.start(*flags)
            cost = footprint.measure(daemon, seconds)
            rows.append((name, *cost.cells(), str(lean_series(daemon))))
            daemon.stop()
        printing.table(("COLLECTORS", *footprint.HEADINGS, "LEAN SERIES"), rows)

        daemon.start("--log-level=debug")  # which logs each hook's time
        hooks.renice(daemon, hooks.UNITS_NICE)
        time.sleep(footprint.WARM_UP_S)
        hooks.churn("With no scrape", node, daemon, relay, rounds)
        with scraped_without_pause(daemon):
            hooks.churn("During a scrape", node, daemon, relay, rounds)
        # A hook's histogram has no series until that hook has been called.
        print(f"After those hooks, the lean scrape has {lean_series(daemon)} series")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=250, help="each with two containers")
    parser.add_argument("--seconds", type=int, default=60, help="to measure each cost for")
    parser.add_argument("--rounds", type=int, default=100, help="pods to start and remove")
    arguments = parser.parse_args()
    figures.run(measure, arguments.pods, arguments.seconds, arguments.rounds)
