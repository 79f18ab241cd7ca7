"""What the daemon has decided from measurements, and goes on revising."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from koordlet.api.cpuset import NO_CPUS, CpuSet


@dataclass(frozen=True, slots=True)
class Suppression:
    """How much CPU best-effort work may have just now: as CPUs, or as quotas."""

    cpus: CpuSet = NO_CPUS
    millis: Mapping[str, int] = field(default_factory=dict)  # by cgroup
    reason: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Steering:
    suppression: Suppression | None = None
    boosts: Mapping[str, int] = field(default_factory=dict)  # raised quotas, by container cgroup
