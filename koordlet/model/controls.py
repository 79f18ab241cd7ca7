"""The kernel controls that koordlet can set: cgroup files, sysctls and attributes of tasks.

One declaration says all that is particular to a control. The writer, the journal, systemd's
properties, `doctor` and `reset` follow from it. A feature may declare a control in its own file.

Values do not depend on the cgroup version. host/cgroup_encoding.py turns them into a file's text.
"""

from collections.abc import Mapping
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, Self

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
# Our qdiscs' handle ("kl" in ASCII) and our class ids. A class id is also its packets' priority.
# Other qdiscs read the last four bits of the priority, so those stay 0.
HANDLE = 0x6B6C_0000
CLASS_IDS = {net_class: HANDLE | 0x10 * n for n, net_class in enumerate(NetClass, 1)}

Value = int | CpuSet | str | CacheShare


class ControlScope(Enum):
    """What a control is set on."""

    CGROUP = auto()
    DISK = auto()  # a cgroup file with a value for each disk
    HOST = auto()  # a file outside the cgroups, with a value for each name
    TASKS = auto()  # each task of a cgroup, and of the cgroups below it
    NETWORK = auto()  # qdiscs and nftables, which have a writer of their own


class ValueType(Enum):
    NUMBER = auto()  # a negative one means no limit
    SIGNED = auto()
    BYTES = auto()  # the kernel rounds these down to whole pages
    CPUSET = auto()


class Availability(Enum):
    MAINLINE = auto()
    CGROUP_V2 = auto()
    ANOLIS = auto()


class UnitProperty(NamedTuple):
    """The systemd property from which systemd writes a control's file."""

    name: str
    unset_text: str  # what the file holds while the property is not set


CONTROLS: dict[str, "Control"] = {}  # by name, in the order in which they are written


class Control(str):
    """A kernel control. As a string it is its name, which the journal stores."""

    files: tuple[str, str]  # on cgroup v1 and on v2
    properties: tuple[UnitProperty | None, UnitProperty | None]  # on cgroup v1 and on v2
    scope: ControlScope
    value_type: ValueType
    availability: Availability
    base: "Control"  # itself, unless it has a key
    key: str = ""  # a disk or a sysctl, for a control that has a value for each

    def __new__(
        cls,
        name: str,
        *,
        v1_file: str = "",
        v2_file: str = "",
        v1_property: UnitProperty | None = None,
        v2_property: UnitProperty | None = None,
        scope: ControlScope = ControlScope.CGROUP,
        value_type: ValueType = ValueType.NUMBER,
        availability: Availability = Availability.MAINLINE,
    ) -> Self:
        """Declare a control. By default its file has the same name in both cgroup versions."""
        if name in CONTROLS:
            raise ValueError(f"the control {name} is declared twice")
        control = super().__new__(cls, name)
        control.files = v1_file or v2_file or name, v2_file or name
        control.properties = v1_property, v2_property
        control.scope = scope
        control.value_type = value_type
        control.availability = availability
        control.base = control
        CONTROLS[name] = control
        return control

    def with_key(self, key: str) -> "Control":
        """Return the control for one disk or one sysctl, such as "io.rbps 8:0"."""
        keyed = str.__new__(Control, f"{self} {key}")
        vars(keyed).update(vars(self), key=key)
        return keyed

    def __reduce__(self) -> tuple[object, tuple[str]]:
        """Keep a copy from declaring the control again."""
        return parse_control, (str(self),)

    @property
    def is_cpuset(self) -> bool:
        return self.value_type is ValueType.CPUSET

    @property
    def is_file(self) -> bool:
        return self.scope is not ControlScope.TASKS and self.scope is not ControlScope.NETWORK

    def parse(self, text: str) -> Value:
        """Reverse `str(value)`, for the controls that a runtime keeps in a container's spec."""
        return CpuSet.parse(text) if self.is_cpuset else int(text)


Values = Mapping[Control, Value]


def parse_control(text: str) -> Control:
    """Reverse `str(control)`. Raises ValueError."""
    name, _, key = text.partition(" ")
    if name not in CONTROLS:
        raise ValueError(f"no control is named {name!r}")
    return CONTROLS[name].with_key(key) if key else CONTROLS[name]


# --- CPU ---

CPU_SHARES = Control(  # 1024 for each CPU
    "cpu.shares",
    v1_file="cpu.shares",
    v2_file="cpu.weight",
    v1_property=UnitProperty("CPUShares", "1024"),
    v2_property=UnitProperty("CPUWeight", "100"),
)
CPU_QUOTA = Control(  # microseconds in each PERIOD_US
    "cpu.quota",
    v1_file="cpu.cfs_quota_us",
    v2_file="cpu.max",
    v1_property=UnitProperty("CPUQuotaPerSecUSec", "-1"),
    v2_property=UnitProperty("CPUQuotaPerSecUSec", "max 100000"),
)
CPU_BURST = Control("cpu.burst", v1_file="cpu.cfs_burst_us", v2_file="cpu.max.burst")
CPU_IDLE = Control("cpu.idle")  # 0 or 1
# An empty cpuset means the parent's.
CPUSET_CPUS = Control(
    "cpuset.cpus", value_type=ValueType.CPUSET, v2_property=UnitProperty("AllowedCPUs", "")
)
CPUSET_MEMS = Control(
    "cpuset.mems", value_type=ValueType.CPUSET, v2_property=UnitProperty("AllowedMemoryNodes", "")
)

# --- Memory ---

MEMORY_LIMIT = Control(
    "memory.limit",
    v1_file="memory.limit_in_bytes",
    v2_file="memory.max",
    v1_property=UnitProperty("MemoryLimit", "-1"),
    v2_property=UnitProperty("MemoryMax", "max"),
    value_type=ValueType.BYTES,
)
_v2_bytes = partial(Control, value_type=ValueType.BYTES, availability=Availability.CGROUP_V2)
MEMORY_MIN = _v2_bytes("memory.min", v2_property=UnitProperty("MemoryMin", "0"))
MEMORY_LOW = _v2_bytes("memory.low", v2_property=UnitProperty("MemoryLow", "0"))
MEMORY_HIGH = _v2_bytes("memory.high", v2_property=UnitProperty("MemoryHigh", "max"))
OOM_GROUP = Control("memory.oom.group", availability=Availability.CGROUP_V2)
RECLAIM = Control("memory.reclaim", availability=Availability.CGROUP_V2)  # never in a plan

NET_CLASS_ID = Control("net_cls.classid")  # cgroup v1 only

# --- The Anolis kernel ---

_anolis = partial(Control, availability=Availability.ANOLIS)
CPU_IDENTITY = _anolis("cpu.bvt_warp_ns", value_type=ValueType.SIGNED)
WMARK_RATIO = _anolis("memory.wmark_ratio")
WMARK_SCALE = _anolis("memory.wmark_scale_factor")
WMARK_MIN_ADJ = _anolis("memory.wmark_min_adj", value_type=ValueType.SIGNED)
MEMORY_PRIORITY = _anolis("memory.priority")
PRIORITY_OOM = _anolis("memory.use_priority_oom")
PAGE_CACHE_ENABLE = _anolis("memory.pagecache_limit.enable")
PAGE_CACHE_SIZE = _anolis("memory.pagecache_limit.size", value_type=ValueType.BYTES)
PAGE_CACHE_SYNC = _anolis("memory.pagecache_limit.sync")

# --- Disks ---

_per_disk = partial(Control, scope=ControlScope.DISK)


def _io_limit(name: str, v1_file: str, unit_property: str) -> Control:
    return _per_disk(
        name,
        v1_file=f"blkio.throttle.{v1_file}",
        v2_file="io.max",
        v2_property=UnitProperty(unit_property, "max"),
    )


IO_COST_MODEL = _per_disk(
    "io.cost.model", v1_file="blkio.cost.model", availability=Availability.CGROUP_V2
)
IO_COST_QOS = _per_disk(
    "io.cost.qos", v1_file="blkio.cost.qos", availability=Availability.CGROUP_V2
)
READ_BPS = _io_limit("io.rbps", "read_bps_device", "IOReadBandwidthMax")
WRITE_BPS = _io_limit("io.wbps", "write_bps_device", "IOWriteBandwidthMax")
READ_IOPS = _io_limit("io.riops", "read_iops_device", "IOReadIOPSMax")
WRITE_IOPS = _io_limit("io.wiops", "write_iops_device", "IOWriteIOPSMax")
IO_LIMITS = READ_BPS, WRITE_BPS, READ_IOPS, WRITE_IOPS  # in the order of DiskIo's fields
IO_WEIGHT = _per_disk("io.weight", v1_file="blkio.cost.weight")
BFQ_WEIGHT = _per_disk("io.bfq.weight", v1_file="blkio.bfq.weight_device")

# --- The host ---

TUNABLE = Control("host.tunable", scope=ControlScope.HOST)  # keyed by sysctl, or path below /sys
SCHED_FEATURE = Control("host.sched_feature", v2_file="sched/features", scope=ControlScope.HOST)
MIN_FREE = TUNABLE.with_key("vm.min_free_kbytes")
WATERMARK_SCALE = TUNABLE.with_key("vm.watermark_scale_factor")
ANOLIS_TUNABLES = (
    CORE_SWITCH := TUNABLE.with_key("kernel.sched_core"),
    IDENTITY_SWITCH := TUNABLE.with_key("kernel.sched_group_identity_enabled"),
    IDLE_SAVER := TUNABLE.with_key("kernel.sched_idle_saver_wmark"),
    MEMCG_REAPER := TUNABLE.with_key("kernel/mm/memcg_reaper/reap_background"),
    PAGE_CACHE_SWITCH := TUNABLE.with_key("kernel/mm/pagecache_limit/enabled"),
)
TUNABLES = MIN_FREE, WATERMARK_SCALE, *ANOLIS_TUNABLES

# --- Tasks ---

_per_task = partial(Control, scope=ControlScope.TASKS)
CORE_GROUP = _per_task("tasks.core_sched", v2_file="core-sched")  # a name, or empty for no cookie
CACHE_SHARE = _per_task("tasks.resctrl", v2_file="resctrl")
OOM_SCORE = _per_task("tasks.oom_score_adj", v2_file="oom_score_adj", value_type=ValueType.SIGNED)

# --- The network ---

NET_CLASS = Control("net.class", scope=ControlScope.NETWORK)
NET_INGRESS = Control("net.ingress", scope=ControlScope.NETWORK)
NET_EGRESS = Control("net.egress", scope=ControlScope.NETWORK)

# The controls that a runtime keeps in a container's spec, and what each is when nobody sets it.
UNSET: Values = {
    CPU_SHARES: 1024,
    CPU_QUOTA: UNLIMITED,
    CPUSET_CPUS: NO_CPUS,
    CPUSET_MEMS: NO_CPUS,
    MEMORY_LIMIT: UNLIMITED,
}


def lacking_in_mainline(cgroup_version: int) -> dict[str, str]:
    """Return the controls that a mainline kernel lacks, each with the reason."""
    lacking: dict[str, str] = {}
    for control in CONTROLS.values():
        if control.availability is Availability.ANOLIS:
            lacking[control] = f"only the Anolis kernel has {control}"
        elif control.availability is Availability.CGROUP_V2 and cgroup_version == 1:
            lacking[control] = f"cgroup v1 has no {control}"
    for tunable in ANOLIS_TUNABLES:
        lacking[tunable] = f"only the Anolis kernel has {tunable.key}"
    return lacking


def shares_for(millicores: int) -> int:
    return min(max(millicores * 1024 // 1000, MIN_SHARES), MAX_SHARES)


def quota_for(millicores: int) -> int:
    return min(max(millicores * PERIOD_US // 1000, MIN_QUOTA_US), MAX_QUOTA_US)


def quota_in_period(quota: int, period_us: int) -> int:
    """Scale a CPU_QUOTA value for a cgroup that has another period."""
    return UNLIMITED if quota < 0 else max(quota * period_us // PERIOD_US, MIN_QUOTA_US)


def quota_from_period(quota_us: int, period_us: int) -> int:
    return UNLIMITED if quota_us <= 0 else quota_us * PERIOD_US // period_us


def amount(values: Values, control: Control) -> int:
    """Return a numeric control's value, or 0 if it is absent or unlimited."""
    value = values.get(control)
    return max(value, 0) if isinstance(value, int) else 0
