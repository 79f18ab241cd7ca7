"""One thing that a pending pod waits for."""

from enum import StrEnum
from typing import NamedTuple


class WaitKind(StrEnum):
    QUOTA = "quota"
    GANG = "gang"
    QUEUE = "queue"
    SCHEDULING_GATE = "scheduling-gate"
    INVALID = "invalid"
    GPU_SIZE = "gpu-size"  # no node could ever have room
    GPU_CAPACITY = "gpu-capacity"
    FRAGMENTED_GPUS = "fragmented-gpus"
    TOPOLOGY = "topology"
    LOAD = "load"
    BATCH_CAPACITY = "batch-capacity"
    CAPACITY = "capacity"
    RESOURCE_CLAIM = "resource-claim"
    RESERVATION = "reservation"
    NODE_SELECTION = "node-selection"
    SCHEDULER = "scheduler"  # nothing that koordlet knows of


class Wait(NamedTuple):
    kind: WaitKind
    reason: str
    remedy: str


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
