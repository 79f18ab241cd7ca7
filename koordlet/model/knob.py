"""What can be set, in units that do not depend on the cgroup version."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Self

from koordlet.api.bandwidth import NetClass
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.model.resctrl import CacheShare

UNLIMITED = -1
MIN_SHARES = 2
MAX_SHARES = 262_144
PERIOD_US = 100_000
# The kernel refuses a smaller quota, and takes one that is not much larger.
MIN_QUOTA_US = 1000
MAX_QUOTA_US = 2**40
MAX_BYTES = 2**62  # the kernel's parser wraps around not far above
# Our qdiscs' handle, which spells "kl", and our classes. A class is also its packets' priority, of
# which other qdiscs go by the last four bits, so those stay 0.
HANDLE = 0x6B6C_0000
CLASS_IDS = {own: HANDLE | 0x10 * n for n, own in enumerate(NetClass, 1)}


class Knob(StrEnum):
    """In the order in which they are written."""

    CPU_SHARES = "cpu.shares"  # 1024 a CPU
    CPU_QUOTA = "cpu.quota"  # microseconds in each PERIOD_US, or UNLIMITED
    CPU_BURST = "cpu.burst"  # likewise, and at most the quota
    CPU_IDLE = "cpu.idle"  # 0 or 1
    CPUSET_CPUS = "cpuset.cpus"  # empty: the parent's
    CPUSET_MEMS = "cpuset.mems"  # empty: the parent's
    MEMORY_LIMIT = "memory.limit"  # bytes, or UNLIMITED
    MEMORY_MIN = "memory.min"
    MEMORY_LOW = "memory.low"
    MEMORY_HIGH = "memory.high"
    OOM_GROUP = "memory.oom.group"
    NET_CLASS_ID = "net_cls.classid"  # cgroup v1 only
    # Only in the Anolis kernel.
    CPU_IDENTITY = "cpu.bvt_warp_ns"
    WMARK_RATIO = "memory.wmark_ratio"
    WMARK_SCALE = "memory.wmark_scale_factor"
    WMARK_MIN_ADJ = "memory.wmark_min_adj"
    MEMORY_PRIORITY = "memory.priority"
    PRIORITY_OOM = "memory.use_priority_oom"
    PAGE_CACHE_ENABLE = "memory.pagecache_limit.enable"
    PAGE_CACHE_SIZE = "memory.pagecache_limit.size"
    PAGE_CACHE_SYNC = "memory.pagecache_limit.sync"
    # These have a value for each disk.
    IO_COST_MODEL = "io.cost.model"
    IO_COST_QOS = "io.cost.qos"
    READ_BPS = "io.rbps"
    WRITE_BPS = "io.wbps"
    READ_IOPS = "io.riops"
    WRITE_IOPS = "io.wiops"
    IO_WEIGHT = "io.weight"
    BFQ_WEIGHT = "io.bfq.weight"
    # These belong to no cgroup, and have a value for each name.
    TUNABLE = "host.tunable"
    SCHED_FEATURE = "host.sched_feature"
    # These are set on each task of a cgroup and of those below it.
    CORE_GROUP = "tasks.core_sched"  # a group's name; empty for no cookie
    CACHE_SHARE = "tasks.resctrl"
    OOM_SCORE = "tasks.oom_score_adj"
    # These have a writer of their own.
    NET_CLASS = "net.class"
    NET_INGRESS = "net.ingress"
    NET_EGRESS = "net.egress"

    @property
    def is_set(self) -> bool:
        return self is Knob.CPUSET_CPUS or self is Knob.CPUSET_MEMS

    def parse(self, text: str) -> "Value":
        """The inverse of `str(value)`, for those that a runtime keeps in a spec."""
        return CpuSet.parse(text) if self.is_set else int(text)


def _from(first: Knob, last: Knob) -> frozenset[Knob]:
    knobs = list(Knob)
    return frozenset(knobs[knobs.index(first) : knobs.index(last) + 1])


ANOLIS_ONLY = _from(Knob.CPU_IDENTITY, Knob.PAGE_CACHE_SYNC)
V2_ONLY = _from(Knob.MEMORY_MIN, Knob.OOM_GROUP) | _from(Knob.IO_COST_MODEL, Knob.IO_COST_QOS)
ON_DISKS = _from(Knob.IO_COST_MODEL, Knob.BFQ_WEIGHT)
IO_LIMITS = _from(Knob.READ_BPS, Knob.WRITE_IOPS)
ON_HOST = _from(Knob.TUNABLE, Knob.SCHED_FEATURE)
ON_TASKS = _from(Knob.CORE_GROUP, Knob.OOM_SCORE)
ON_NETWORK = _from(Knob.NET_CLASS, Knob.NET_EGRESS)
NOT_IN_FILES = ON_TASKS | ON_NETWORK
RECLAIM = "memory.reclaim"  # which is an action, but can be missing like a knob


class Keyed(str):
    """One of the values of a knob that has several, such as "io.rbps 8:0"."""

    knob: Knob
    key: str

    def __new__(cls, knob: Knob, key: str) -> Self:
        made = super().__new__(cls, f"{knob} {key}")
        made.knob = knob
        made.key = key
        return made


# Sysctls, and paths below /sys. All but the first two are only in the Anolis kernel.
TUNABLES = (
    MIN_FREE := Keyed(Knob.TUNABLE, "vm.min_free_kbytes"),
    WATERMARK_SCALE := Keyed(Knob.TUNABLE, "vm.watermark_scale_factor"),
    CORE_SWITCH := Keyed(Knob.TUNABLE, "kernel.sched_core"),
    IDENTITY_SWITCH := Keyed(Knob.TUNABLE, "kernel.sched_group_identity_enabled"),
    IDLE_SAVER := Keyed(Knob.TUNABLE, "kernel.sched_idle_saver_wmark"),
    MEMCG_REAPER := Keyed(Knob.TUNABLE, "kernel/mm/memcg_reaper/reap_background"),
    PAGE_CACHE_SWITCH := Keyed(Knob.TUNABLE, "kernel/mm/pagecache_limit/enabled"),
)

Control = Knob | Keyed
Value = int | CpuSet | str | CacheShare
Values = Mapping[Knob, Value]


def knob_of(control: Control) -> Knob:
    return control.knob if isinstance(control, Keyed) else control


def lacking_in_mainline(cgroup_version: int) -> dict[str, str]:
    """For a node that is only described."""
    lacks: dict[str, str] = {}
    for one in (*ANOLIS_ONLY, *TUNABLES[2:]):
        lacks[one] = f"only the Anolis kernel has {one.key if isinstance(one, Keyed) else one}"
    for name in (*V2_ONLY, RECLAIM) if cgroup_version == 1 else ():
        lacks[name] = f"cgroup v1 has no {name}"
    return lacks


def parse_control(text: str) -> Control:
    """The inverse of `str(control)`. Raises ValueError."""
    name, _, key = text.partition(" ")
    return Keyed(Knob(name), key) if key else Knob(name)


# The knobs that a runtime keeps in a container's spec, and what each is when nobody sets it.
UNSET: Values = {
    Knob.CPU_SHARES: 1024,
    Knob.CPU_QUOTA: UNLIMITED,
    Knob.CPUSET_CPUS: NO_CPUS,
    Knob.CPUSET_MEMS: NO_CPUS,
    Knob.MEMORY_LIMIT: UNLIMITED,
}


def shares_for(millicores: int) -> int:
    return min(max(millicores * 1024 // 1000, MIN_SHARES), MAX_SHARES)


def quota_for(millicores: int) -> int:
    return min(max(millicores * PERIOD_US // 1000, MIN_QUOTA_US), MAX_QUOTA_US)


def quota_in_period(quota: int, period_us: int) -> int:
    """A CPU_QUOTA value as the kernel wants it for a cgroup with another period."""
    return UNLIMITED if quota < 0 else max(quota * period_us // PERIOD_US, MIN_QUOTA_US)


def quota_from_period(quota_us: int, period_us: int) -> int:
    return UNLIMITED if quota_us <= 0 else quota_us * PERIOD_US // period_us


def amount(values: Values, knob: Knob) -> int:
    """A numeric knob's value, or 0 if it is absent or unlimited."""
    value = values.get(knob)
    return max(value, 0) if isinstance(value, int) else 0
