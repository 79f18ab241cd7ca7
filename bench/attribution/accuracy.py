"""How often `koordlet why` names the planted cause first, and how often it blames the harmless.

Each trial has new pods. `why` is asked after the neighbours have been removed. Protection only
observes, so that the harm stays as it was planted.
"""

import argparse
import json
import math
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from bench import figures, hooks
from koordlet.cli.output import printing
from lab.cluster.kubelet import StandaloneKubelet
from lab.containerd import Containerd
from lab.koordlet import Koordlet
from lab.network import Outside
from lab.workloads.colocation import keep_files_in_memory
from lab.workloads.plants import RESOURCES, Plant, Planter, Trial

Json = dict[str, Any]


def is_right(resource: str, plant: Plant, trial: Trial, causes: list[Json]) -> bool:
    if plant is Plant.NOTHING or not causes:
        return plant is Plant.NOTHING and not causes
    owners = trial.culprits or [trial.victim]
    return bool(causes[0]["resource"] == resource and causes[0]["owner"] in owners)


def slowdown(trial: Trial) -> str:
    """nginx's own view, which shows whether the plant did what it was meant to."""
    calm = [one.took_ms for one in trial.answers if one.due_s < trial.planted_s]
    planted = [one.took_ms for one in trial.answers if one.due_s >= trial.planted_s]
    return f"p90 {figures.percentile(calm, 90):.1f} -> {figures.percentile(planted, 90):.1f} ms"


def measure(options: argparse.Namespace) -> None:
    plants = [Plant[name.upper().replace("-", "_")] for name in options.plants]
    right: Counter[tuple[str, Plant]] = Counter()
    tally: Counter[str] = Counter()
    with (
        tempfile.TemporaryDirectory(dir=options.directory) as home,
        Containerd("2", bridge=True) as node,
        Outside(node) as outside,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as daemon,
    ):
        planter = Planter(StandaloneKubelet(node), outside, Path(home), options.seed)
        daemon.network = node.network
        flags = "--protection=observe", f"--feature-gates=CPUWaitTracing={options.ebpf}"
        hooks.renice(daemon.start(*flags), hooks.UNITS_NICE)
        ticks = figures.cpu_ticks()
        cases = [(resource, plant) for plant in plants for resource in options.resources]
        for resource, plant in cases * options.rounds:
            with planter.trial(resource, plant, options.calm, options.harm) as trial:
                since = f"--since={math.ceil(time.monotonic() - trial.planted_s)}s"
                report = daemon.report("why", trial.victim, since)
            causes = report["causes"]
            blamed = {cause["owner"] for cause in causes if cause["kind"] == "neighbour"}
            right[resource, plant] += (verdict := is_right(resource, plant, trial, causes))
            tally["harmless"] += not plant.culprits
            tally["harmless, blamed"] += bool(blamed) and not plant.culprits
            tally["decoys"] += plant is Plant.DECOY
            tally["decoys, blamed"] += plant is Plant.DECOY and bool(blamed - {*trial.culprits})
            tally["pairs"] += plant is Plant.TWO
            tally["pairs, both named"] += plant is Plant.TWO and blamed >= {*trial.culprits}
            said = [(one["resource"], one["owner"], one["stalledSeconds"]) for one in causes]
            outcome = "right" if verdict else "WRONG"
            print(f"{outcome}: {resource}, {plant}; {slowdown(trial)}:", end=" ")
            print(json.dumps(said), json.dumps(report["unknownSeconds"]), flush=True)
        if "internal fault" in daemon.log():
            print(daemon.log())

    print(f"{figures.machine()}; the hypervisor took {figures.stolen_percent(ticks):.0f}%")
    rows = [(plant, *(str(right[of, plant]) for of in options.resources)) for plant in plants]
    printing.table((f"RIGHT, OF {options.rounds}", *map(str.upper, options.resources)), rows)
    print(f"The first cause is right in {right.total()} of {len(cases) * options.rounds} trials")
    print("A neighbour is blamed in {harmless, blamed} of {harmless} harmless".format_map(tally))
    print("The decoy is named beside the culprit in {decoys, blamed} of {decoys}".format_map(tally))
    print("Both culprits are named in {pairs, both named} of {pairs}".format_map(tally))


if __name__ == "__main__":
    names = [plant.name.lower().replace("_", "-") for plant in Plant]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resources", nargs="+", choices=RESOURCES, default=RESOURCES)
    parser.add_argument("--plants", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calm", type=float, default=8, help="seconds before the plant")
    parser.add_argument("--harm", type=float, default=6, help="seconds of the plant")
    parser.add_argument("--ebpf", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--directory", default="/var/tmp", help="on a disk, for the files")
    keep_files_in_memory()
    figures.run(measure, parser.parse_args())
