"""Measurements. A figure that could not be read is None or missing, never zero.

Readings are kept by key: a cgroup's path, or one of the names below for what has no cgroup.
"""

from collections.abc import Mapping
from typing import NamedTuple

from koordlet.api.colocation import MemoryPolicy

NODE = "node"
SYSTEM = "system"  # the node, less its pods and host applications


class Counters(NamedTuple):
    """The counters that are read each second. Times are totals since the cgroup was made."""

    at_s: float
    cpu_s: float | None = None
    periods: float | None = None
    throttled_periods: float | None = None
    throttled_s: float | None = None
    run_queue_s: float | None = None  # only on cgroup v1, with the kernel's schedstats on
    charged_bytes: float | None = None  # all of it, to within some pages for each CPU
    anonymous_bytes: float | None = None  # all that is not page cache, or cannot be evicted
    cache_bytes: float | None = None
    inactive_cache_bytes: float | None = None
    refaulted_pages: float | None = None  # of page cache that was reclaimed, and read again


class MemoryUsage(NamedTuple):
    """Bytes in use, by each of the three definitions."""

    without_cache: float
    with_cache: float
    with_hot_cache: float

    def under(self, policy: MemoryPolicy) -> float:
        if policy is MemoryPolicy.WITHOUT_CACHE:
            return self.without_cache
        return self.with_cache if policy is MemoryPolicy.WITH_CACHE else self.with_hot_cache


class Cold(NamedTuple):
    """Memory that nothing has touched for a while."""

    anonymous_bytes: float
    cache_bytes: float

    @property
    def total_bytes(self) -> float:
        return self.anonymous_bytes + self.cache_bytes


class Reclaimable(NamedTuple):
    """The figures that decide whether to reclaim from a cgroup. Refaults and stalls are totals."""

    at_s: float
    used_bytes: int
    protected_bytes: int
    refaulted_bytes: int
    stalled_s: float
    can_swap: bool


class Usage(NamedTuple):
    """The usage computed from two consecutive readings."""

    cpu_s: float | None
    cores: float | None
    throttled_share: float | None  # of the quota periods in which it ran
    memory: MemoryUsage | None
    cold: Cold | None


class Amount(NamedTuple):
    cores: float
    memory_bytes: float


class Stall(NamedTuple):
    """Pressure: the percentage of time in which tasks waited, and the total."""

    avg10: float
    avg60: float
    avg300: float
    total_s: float


# By resource and degree, such as ("cpu", "some").
Pressure = Mapping[tuple[str, str], Stall]
PRESSURE_KINDS = tuple(
    (of, degree) for of in ("cpu", "memory", "io") for degree in ("some", "full")
)


class DiskIo(NamedTuple):
    read_bytes: float | None
    written_bytes: float | None
    reads: float | None
    writes: float | None


NO_IO = DiskIo(0, 0, 0, 0)


class Traffic(NamedTuple):
    received_bytes: float
    sent_bytes: float


class Connection(NamedTuple):
    """An established TCP connection."""

    id: int
    peer: bytes  # its address
    round_trip_s: float
    is_sending: bool  # it has sent data a moment ago
    segments_sent: int  # with data
    traffic: Traffic
    cgroup_id: int | None  # in the unified hierarchy, since Linux 5.8


class NumaMemory(NamedTuple):
    anonymous_bytes: float
    cache_bytes: float


class GpuUse(NamedTuple):
    busy_share: float | None
    memory_bytes: float | None
