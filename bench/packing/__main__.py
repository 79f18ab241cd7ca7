"""How much of a GPU cluster is allocated, and how long tasks wait, beside best fit and FGD."""

import argparse
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from bench import figures
from bench.packing import departures, live, ours, trace
from bench.packing.rules import BestFit, Fgd
from bench.packing.trace import Machine, Task
from koordlet.cli.output import printing

_FILLING_ARMS = ("BEST FIT", "FGD", "PLAN", "ONE BY ONE")
_WAITING_ARMS = ("best fit", "FGD", "koordlet", "koordlet, defragmenting")
_LONGEST_RUN_S = 3600  # a few of the trace's tasks run for months, and would never leave


def _fill(mix: Sequence[Task], nodes: Sequence[Machine], seed: int) -> list[float]:
    """Return the percent of the GPUs that each arm allocates."""
    tasks = trace.drawn(mix, nodes, seed)
    gpus = [
        sum(task.percent for task in tasks if rule.place(task)) / 100
        for rule in (BestFit(nodes, mix), Fgd(nodes, mix))
    ]
    gpus += ours.through_plan(nodes, tasks), ours.one_by_one(nodes, tasks)
    return [100 * 100 * allocated / trace.capacity_percent(nodes) for allocated in gpus]


def compare_filling(folder: Path, node_count: int, seeds: range) -> None:
    rows = {}
    with ProcessPoolExecutor() as pool:
        runs = {
            name: [pool.submit(_fill, mix, trace.machines(folder, node_count, s), s) for s in seeds]
            for name, mix in trace.mixes(folder).items()
        }
        for name, by_seed in runs.items():
            by_arm = zip(*(run.result() for run in by_seed), strict=True)
            rows[name] = list(map(statistics.mean, by_arm))
    rows["mean"] = list(map(statistics.mean, zip(*rows.values(), strict=True)))
    subject = f"% ALLOCATED, {node_count} NODES"
    cells = [(name, *(f"{percent:.2f}" for percent in row)) for name, row in rows.items()]
    printing.table((subject, *_FILLING_ARMS), cells)


def _wait(folder: Path, node_count: int, load: float, arm: str, seed: int) -> departures.Waits:
    nodes = trace.machines(folder, node_count, seed)
    # A task that is larger than every node of the sample would wait for ever.
    mix = [t for t in trace.mixes(folder)["multigpu30"] if any(node.holds(t) for node in nodes)]
    schedule = departures.arrivals(
        mix, trace.durations_s(folder, _LONGEST_RUN_S), nodes, load, seed
    )
    if rule := {"best fit": BestFit, "FGD": Fgd}.get(arm):
        return departures.RuleRun(schedule, rule(nodes, mix)).run()
    return departures.OurRun(schedule, nodes, defragments=arm.endswith("defragmenting")).run()


def compare_waits(folder: Path, node_count: int, seeds: range, loads: Sequence[float]) -> None:
    rows = []
    with ProcessPoolExecutor() as pool:
        runs = {
            (load, arm): [pool.submit(_wait, folder, node_count, load, arm, s) for s in seeds]
            for load, arm in product(loads, _WAITING_ARMS)
        }
        for (load, arm), by_seed in runs.items():
            waits = [run.result() for run in by_seed]
            large = statistics.mean(one.large_s for one in waits)
            others = statistics.mean(one.others_s for one in waits)
            moves = statistics.mean(one.moves for one in waits)
            each = ", ".join(f"{one.large_s:.0f}" for one in waits)
            rows.append((f"{load:.0%}", arm, f"{large:.0f}", each, f"{others:.1f}", f"{moves:.0f}"))
    printing.table(("LOAD", "MEAN WAIT, S", "8 GPUS", "BY SEED", "OTHERS", "MOVES"), rows)


def compare_live(folder: Path, node_count: int, seed: int) -> None:
    nodes = trace.machines(folder, node_count, seed)
    tasks = trace.drawn(trace.mixes(folder)["default"], nodes, seed)
    gpus = {
        "plan": ours.through_plan(nodes, tasks, list(map(live.idle_metric, nodes))),
        "kube-scheduler": live.allocated_gpus(nodes, tasks),
    }
    capacity = trace.capacity_percent(nodes) / 100
    rows = [(arm, f"{100 * allocated / capacity:.2f}") for arm, allocated in gpus.items()]
    printing.table(("WITH NODEMETRICS", "% ALLOCATED"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, required=True, help="the folder of its CSV files")
    parser.add_argument("--cases", nargs="+", default=["filling", "whole", "departures", "live"])
    parser.add_argument("--nodes", type=int, default=120)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--loads", type=float, nargs="+", default=[0.85, 0.9])
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    if "filling" in args.cases:
        compare_filling(args.trace, args.nodes, seeds)
    if "whole" in args.cases:
        compare_filling(args.trace, 1213, seeds[:1])
    if "departures" in args.cases:
        compare_waits(args.trace, args.nodes, seeds, args.loads)
    if "live" in args.cases:
        compare_live(args.trace, args.nodes, seeds[0])


if __name__ == "__main__":
    figures.run(main)
