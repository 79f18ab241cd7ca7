"""Alibaba's `openb` trace, as hkust-adsl/kubernetes-scheduler-simulator publishes it."""

import csv
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from koordlet.api import keys
from lab.cluster import fleet
from lab.cluster.fleet import Json
from lab.process import LabError

_NODE_LIST = "openb_node_list_gpu_node.csv"
_POD_LIST = "openb_pod_list_"
_OVERSUBSCRIBED = 1.3  # the paper's measure


class Machine(NamedTuple):
    name: str
    cpu_millis: int
    memory_mib: int
    gpus: int

    def objects(self) -> list[Json]:
        return fleet.gpu_node(*self)

    def holds(self, task: "Task") -> bool:
        has_room = task.cpu_millis <= self.cpu_millis and task.memory_mib <= self.memory_mib
        return has_room and task.cards <= self.gpus


class Task(NamedTuple):
    cpu_millis: int
    memory_mib: int
    cards: int
    share: int  # of each card, in percent

    @property
    def percent(self) -> int:
        return self.cards * self.share

    def pod(self, name: str) -> Json:
        requests = {"cpu": f"{self.cpu_millis}m", "memory": f"{self.memory_mib}Mi"}
        return fleet.pod(name, requests | ({keys.GPU: self.percent} if self.cards else {}))


def _rows(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        raise LabError(f"there is no {path}; --trace names the folder of the trace's CSV files")
    with path.open() as file:
        return list(csv.DictReader(file))


def machines(folder: Path, count: int, seed: int) -> list[Machine]:
    """A sample of the trace's nodes, or all of them."""
    found = [
        Machine(row["sn"], int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]))
        for row in _rows(folder / _NODE_LIST)
    ]
    return sorted(random.Random(seed).sample(found, min(count, len(found))))


def _task(row: dict[str, str]) -> Task:
    share = int(row["gpu_milli"]) // 10
    return Task(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"]), share)


def mixes(folder: Path) -> dict[str, list[Task]]:
    """The folder's lists of tasks, and two more that are weighted from the default one."""
    lists = {
        path.stem.removeprefix(_POD_LIST): list(map(_task, _rows(path)))
        for path in [folder / f"{_POD_LIST}default.csv", *sorted(folder.glob(f"{_POD_LIST}*.csv"))]
    }
    usual = lists["default"]
    return lists | {
        "half multi-GPU*": usual + 12 * [task for task in usual if task.cards > 1],
        "30% CPU-only*": usual + 2 * [task for task in usual if not task.cards],
    }


def durations_s(folder: Path, longest_s: float) -> list[float]:
    """How long the default list's tasks ran."""
    rows = _rows(folder / f"{_POD_LIST}default.csv")
    ran = (row for row in rows if row["scheduled_time"])
    spans = (float(row["deletion_time"]) - float(row["scheduled_time"]) for row in ran)
    return [min(max(span, 1), longest_s) for span in spans]


def capacity_percent(nodes: Sequence[Machine]) -> int:
    return 100 * sum(node.gpus for node in nodes)


def drawn(mix: Sequence[Task], nodes: Sequence[Machine], seed: int) -> list[Task]:
    """Draw tasks until they want 130% of the GPUs."""
    chance = random.Random(seed)
    tasks = []
    left = _OVERSUBSCRIBED * capacity_percent(nodes)
    while left > 0:
        tasks.append(chance.choice(mix))
        left -= tasks[-1].percent
    return tasks
