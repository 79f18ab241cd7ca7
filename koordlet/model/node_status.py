"""One node as `koordlet status` shows it. The keys are public."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from koordlet.api.devices import WHOLE

SUMMARY_KEY = "koordlet"  # in a NodeMetric's status
# With less than either left on its node, a free GPU is of no use to a pod.
_LEAST_CPU_MILLIS = 1000
_LEAST_MEMORY_BYTES = 1 << 30


class Sufferer(msgspec.Struct, frozen=True, rename="camel"):
    """A service that has stalled lately, with its worst cause."""

    name: str
    resource: str
    kind: str
    owner: str
    stalled_seconds: float  # from that cause, in the last minute


class NodeSummary(msgspec.Struct, frozen=True, rename="camel"):
    """What only the node's daemon knows. It goes into the NodeMetric's status."""

    batch_cpu_cores: float = 0  # in use now
    batch_memory_bytes: int = 0
    gained_since: str = ""
    gained_core_hours: float = 0
    gained_memory_gib_hours: float = 0
    suffering_count: int = 0
    suffering: tuple[Sufferer, ...] = ()  # the worst few
    problems: tuple[str, ...] = ()  # of the daemon itself
    report_interval_seconds: int = 60


class GpuHolder(msgspec.Struct, frozen=True):
    pod: str
    percent: int


class GpuStatus(msgspec.Struct, frozen=True, rename="camel"):
    minor: int
    holders: tuple[GpuHolder, ...]
    free_percent: int
    stranded_percent: int  # the part of that which a pod for whole GPUs cannot use
    problem: str  # why it is not handed out


class NodeOverview(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    summary: NodeSummary
    # None on a node that offers no Batch resources.
    offered_batch_cpu_cores: float | None = None
    offered_batch_memory_bytes: int | None = None
    gpus: tuple[GpuStatus, ...] = ()


class Unrequested(NamedTuple):
    """What a node's pods leave of its allocatable resources."""

    cpu_millis: float
    memory_bytes: float


def gpu_status(
    minor: int, holders: Iterable[GpuHolder], problem: str, left: Unrequested
) -> GpuStatus:
    in_order: Sequence[GpuHolder] = sorted(
        holders, key=lambda holder: (-holder.percent, holder.pod)
    )
    free = 0 if problem else max(WHOLE - sum(holder.percent for holder in in_order), 0)
    is_node_full = left.cpu_millis < _LEAST_CPU_MILLIS or left.memory_bytes < _LEAST_MEMORY_BYTES
    return GpuStatus(minor, tuple(in_order), free, free if in_order or is_node_full else 0, problem)
