"""What the node's controllers have decided from measurements. It changes as they run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from koordlet.api.bandwidth import Direction
from koordlet.api.cpuset import NO_CPUS, CpuSet

T = TypeVar("T")

NEW_POD = ""  # in place of a cgroup: for a batch pod that has not been measured yet


@dataclass(frozen=True, slots=True)
class Suppression:
    """How much CPU best-effort work may have just now: as CPUs, or as quotas."""

    cpus: CpuSet = NO_CPUS
    millis: Mapping[str, int] = field(default_factory=dict)  # by cgroup
    reason: str = field(default="", compare=False)

    @property
    def total_millis(self) -> int:
        return 1000 * len(self.cpus) or sum(self.millis.values())


@dataclass(frozen=True, slots=True)
class Limit(Generic[T]):
    value: T
    reason: str = field(default="", compare=False)  # with the reading behind it


@dataclass(frozen=True, slots=True)
class BatchLimits:
    """The limits that protection currently puts on batch work."""

    has_batch: bool = False
    batch_parents: tuple[str, ...] = ()  # cgroups that hold batch host applications, and no others
    # If the burstable cgroup holds batch pods, the CPU that its other pods request.
    burstable_millis: int | None = None
    cpus: Limit[CpuSet] | None = None
    # Batch work that did not cause that cut, by owner, and the limit that it has instead.
    spared_on_cpus: frozenset[str] = frozenset()
    spared_cpus: Limit[CpuSet] | None = None
    memory: Mapping[str, Limit[int]] = field(default_factory=dict)  # bytes, by cgroup
    # Bytes a second, by cgroup and then by disk.
    disks: Mapping[str, Mapping[str, Limit[int]]] = field(default_factory=dict)
    # Bits a second for each pod, by UID.
    pod_rates: Mapping[str, Mapping[Direction, Limit[int]]] = field(default_factory=dict)
    # Bits a second by NIC. Batch work gets what other traffic leaves of that.
    link_rates: Mapping[str, Mapping[Direction, Limit[int]]] = field(default_factory=dict)
    starved: Mapping[str, str] = field(default_factory=dict)  # the resource, by pod or application

    def cpus_of(self, owner: str) -> Limit[CpuSet] | None:
        return self.spared_cpus if owner in self.spared_on_cpus else self.cpus


@dataclass(frozen=True, slots=True)
class ControllerOutput:
    suppression: Suppression | None = None
    boosts: Mapping[str, int] = field(default_factory=dict)  # raised quotas, by container cgroup
    batch: BatchLimits = BatchLimits()
