"""The spec of a NodeSLO. None means "not set", so that layers can be merged."""

import re
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta

from koordlet.api.bandwidth import Bits, ClassRates, Direction, NetClass, Rate
from koordlet.api.classes import Priority, Qos
from koordlet.api.errors import InputError, quote
from koordlet.api.parsing.decode import Shape
from koordlet.api.quantity import Millicores, Quantity, WholeQuantity

Percent = Annotated[int, Meta(ge=0, le=100)]
Switch = Annotated[int, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Share = Annotated[int, Meta(ge=1, le=100)]  # a percentage that cannot be zero
OomScore = Annotated[int, Meta(ge=-1000, le=1000)]
_MOST_ENTRIES = 128  # each costs a write, and a tenant's annotation may list them


class SuppressPolicy(StrEnum):
    CPUSET = "cpuset"
    CFS_QUOTA = "cfsQuota"


class CpuEvictPolicy(StrEnum):
    REAL_LIMIT = "evictByRealLimit"
    ALLOCATABLE = "evictByAllocatable"


class ThresholdStrategy(Shape, frozen=True):
    enable: bool | None = None
    cpu_suppress_threshold_percent: Percent | None = None
    cpu_suppress_min_percent: Percent | None = None
    cpu_suppress_policy: SuppressPolicy | None = None
    cpu_suppress_wait_percent: Share | None = None  # ours, as are the pressures below
    memory_evict_threshold_percent: Percent | None = None
    memory_evict_lower_percent: Percent | None = None
    memory_allocatable_evict_threshold_percent: Count | None = None
    memory_allocatable_evict_lower_percent: Count | None = None
    cpu_evict_be_satisfaction_upper_percent: Percent | None = None
    cpu_evict_be_satisfaction_lower_percent: Annotated[int, Meta(ge=1, le=60)] | None = None
    cpu_evict_be_usage_threshold_percent: Percent | None = None
    cpu_evict_time_window_seconds: Count | None = None
    cpu_evict_threshold_percent: Percent | None = None
    cpu_evict_lower_percent: Percent | None = None
    cpu_allocatable_evict_threshold_percent: Count | None = None
    cpu_allocatable_evict_lower_percent: Count | None = None
    cpu_evict_policy: CpuEvictPolicy | None = None
    evict_enabled_priority_threshold: int | None = None
    allocatable_evict_priority_threshold: Annotated[int, Meta(ge=0, le=7999)] | None = None
    cpu_pressure_evict_percent: Share | None = None
    memory_pressure_evict_percent: Share | None = None
    io_pressure_evict_percent: Share | None = None
    pressure_evict_window_seconds: Annotated[int, Meta(ge=1, le=3600)] | None = None


class CpuQos(Shape, frozen=True):
    enable: bool | None = None
    group_identity: Annotated[int, Meta(ge=-1, le=2)] | None = None
    sched_idle: Switch | None = None
    core_expeller: bool | None = None


class MemoryQos(Shape, frozen=True):
    enable: bool | None = None
    min_limit_percent: Percent | None = None
    low_limit_percent: Percent | None = None
    throttling_percent: Percent | None = None
    wmark_ratio: Percent | None = None
    wmark_scale_permill: Annotated[int, Meta(ge=1, le=1000)] | None = None
    wmark_min_adj: Annotated[int, Meta(ge=-25, le=50)] | None = None
    priority_enable: Switch | None = None
    priority: Annotated[int, Meta(ge=0, le=12)] | None = None
    oom_kill_group: Switch | None = None
    page_cache_enable: bool | None = None
    page_cache_limit_percent: Percent | None = None
    page_cache_limit_size: WholeQuantity | None = None
    page_cache_reclaim_sync: bool | None = None
    cold_reclaim_enable: bool | None = None  # ours


class MemoryMode(StrEnum):
    DEFAULT = "default"  # as its class
    NONE = "none"
    AUTO = "auto"  # on, even if its class is not


class MemoryQosOverride(MemoryQos, frozen=True):
    policy: MemoryMode | None = None


class IoConfig(Shape, frozen=True):
    read_iops: WholeQuantity | None = None
    write_iops: WholeQuantity | None = None
    read_bps: WholeQuantity | None = None
    write_bps: WholeQuantity | None = None
    io_weight_percent: Share | None = None
    read_latency: Count | None = None
    write_latency: Count | None = None
    read_latency_percent: Percent | None = None
    write_latency_percent: Percent | None = None
    enable_user_model: bool | None = None
    model_read_bps: WholeQuantity | None = None
    model_write_bps: WholeQuantity | None = None
    model_read_seq_iops: WholeQuantity | None = None
    model_write_seq_iops: WholeQuantity | None = None
    model_read_rand_iops: WholeQuantity | None = None
    model_write_rand_iops: WholeQuantity | None = None


class BlockType(StrEnum):
    DEVICE = "device"
    VOLUME_GROUP = "volumegroup"
    POD_VOLUME = "podvolume"


EVERY_DISK = "*"  # as a block's name


class Block(Shape, frozen=True):
    name: str = ""
    type: BlockType | None = None
    io_cfg: IoConfig = IoConfig()


class BlkioQos(Shape, frozen=True):
    enable: bool | None = None
    blocks: tuple[Block, ...] | None = None

    def __post_init__(self) -> None:
        if len(self.blocks or ()) > _MOST_ENTRIES:
            raise InputError(f"blocks: expected at most {_MOST_ENTRIES}")


class ResctrlQos(Shape, frozen=True):
    enable: bool | None = None
    cat_range_start_percent: Percent | None = None
    cat_range_end_percent: Percent | None = None
    mba_percent: Share | None = None


class Slice(Shape, frozen=True):
    """A part of a cache, given by `range`, or of memory bandwidth, given by `percent`."""

    range: tuple[Percent, ...] | None = None
    percent: Share | None = None
    cache_id: Count = 0

    def __post_init__(self) -> None:
        if self.range is not None and (len(self.range) != 2 or self.range[0] >= self.range[1]):
            expected = "[start, end] with 0 <= start < end <= 100"
            raise InputError(f"range: expected {expected}, got {list(self.range[:5])}")


class Slices(Shape, frozen=True):
    schemata: Slice = Slice()
    schemata_per_cache: tuple[Slice, ...] = ()


class ResctrlOverride(Shape, frozen=True):
    llc: Slices = Slices()
    mb: Slices = Slices()


class NetworkQos(Shape, frozen=True):
    enable: bool | None = None
    ingress_request: Rate | None = None
    ingress_limit: Rate | None = None
    egress_request: Rate | None = None
    egress_limit: Rate | None = None


class NetworkQosOverride(Shape, frozen=True):
    ingress_limit: Bits | None = None
    egress_limit: Bits | None = None


class ClassQos(Shape, frozen=True):
    cpu_qos: CpuQos = CpuQos()
    memory_qos: MemoryQos = MemoryQos()
    blkio_qos: BlkioQos = BlkioQos()
    resctrl_qos: ResctrlQos = ResctrlQos()
    network_qos: NetworkQos = NetworkQos()


class CpuPolicy(StrEnum):
    GROUP_IDENTITY = "groupIdentity"
    CORE_SCHED = "coreSched"


class NetPolicy(StrEnum):
    TC = "tc"
    TERWAY = "terway-qos"


class QosPolicies(Shape, frozen=True):
    cpu_policy: CpuPolicy | None = None
    net_qos_policy: NetPolicy | None = None


class QosStrategy(Shape, frozen=True):
    policies: QosPolicies = QosPolicies()
    lsr_class: ClassQos = ClassQos()
    ls_class: ClassQos = ClassQos()
    be_class: ClassQos = ClassQos()
    system_class: ClassQos = ClassQos()
    cgroup_root: ClassQos = ClassQos()

    @property
    def classes(self) -> tuple[ClassQos, ...]:
        return self.lsr_class, self.ls_class, self.be_class, self.system_class, self.cgroup_root

    @property
    def shapes_network(self) -> bool:
        return any(qos.network_qos.enable for qos in self.classes[:4])

    def network_classes(self, direction: Direction) -> dict[NetClass, ClassRates]:
        """Return each traffic class's rates.

        All services share L1, which has lsClass's rates, or failing that lsrClass's.
        """
        services = "ls" if self.ls_class.network_qos.enable else "lsr"
        classes = {}
        for net_class, name in zip(NetClass, ("system", services, "be"), strict=True):
            qos: NetworkQos = getattr(self, f"{name}_class").network_qos
            keys = ("request", "limit") if qos.enable else ()
            rates = (getattr(qos, f"{direction}_{key}") for key in keys)
            classes[net_class] = ClassRates(f"{name}Class.networkQOS.{direction}", *rates)
        return classes

    def of(self, qos: Qos) -> ClassQos:
        if qos is Qos.BE:
            return self.be_class
        if qos is Qos.LS:
            return self.ls_class
        return self.system_class if qos is Qos.SYSTEM else self.lsr_class


class BurstPolicy(StrEnum):
    NONE = "none"
    CPU_BURST_ONLY = "cpuBurstOnly"
    CFS_QUOTA_BURST_ONLY = "cfsQuotaBurstOnly"
    AUTO = "auto"


class BurstStrategy(Shape, frozen=True):
    policy: BurstPolicy | None = None
    cpu_burst_percent: Annotated[int, Meta(ge=0, le=10000)] | None = None
    cfs_quota_burst_percent: Annotated[int, Meta(ge=100, le=1_000_000)] | None = None
    cfs_quota_burst_period_seconds: Annotated[int, Meta(ge=-1, le=2**31)] | None = None
    share_pool_threshold_percent: Percent | None = None


class SystemStrategy(Shape, frozen=True):
    min_free_kbytes_factor: Annotated[int, Meta(ge=1, le=1000)] | None = None  # in 10,000
    watermark_scale_factor: Annotated[int, Meta(ge=10, le=400)] | None = None
    memcg_reap_back_ground: Switch | None = None
    sched_group_identity_enabled: Switch | None = None
    sched_idle_saver_wmark: Count | None = None
    sched_features: dict[str, bool] | None = None
    page_cache_limit_enabled: Switch | None = None
    total_network_bandwidth: Bits | None = None


class CgroupBase(StrEnum):
    ROOT = "CgroupRoot"
    KUBEPODS = "Kubepods"
    BURSTABLE = "KubepodsBurstable"
    BEST_EFFORT = "KubepodsBesteffort"


class CgroupPath(Shape, frozen=True):
    base: CgroupBase | None = None
    parent_dir: str = ""
    relative_path: str = ""


class CorePolicy(StrEnum):
    NONE = "none"
    EXCLUSIVE = "exclusive"


class ApplicationStrategy(Shape, frozen=True):
    """Ours: for a host application, what a pod would set in labels, annotations and requests."""

    cpu_qos: CpuQos | None = None
    core_sched_group_id: str | None = None
    core_sched_policy: CorePolicy | None = None
    memory_qos: MemoryQosOverride | None = None
    cpu_limit: Millicores | None = None
    memory_request: Quantity | None = None
    memory_limit: WholeQuantity | None = None
    oom_score_adj: OomScore | None = None
    resctrl: ResctrlOverride | None = None
    blkio_qos: BlkioQos | None = None


class UnitName(str):
    """The name of a systemd unit. As with systemctl, a service needs no suffix."""

    @classmethod
    def parse(cls, value: object) -> str:
        if not re.fullmatch(r"\w[\w:.@\\-]{0,240}", name := str(value).strip(), re.ASCII):
            raise InputError(f'expected a unit such as "nginx.service", got {quote(value)}')
        return name if name.endswith((".service", ".slice", ".scope")) else f"{name}.service"


class HostApplication(Shape, frozen=True):
    name: str = ""
    priority: Priority | None = None
    qos: Qos | None = None
    cgroup_path: CgroupPath | None = None
    unit: UnitName | None = None  # ours
    strategy: ApplicationStrategy = ApplicationStrategy()

    def __post_init__(self) -> None:
        if self.unit and self.cgroup_path:
            raise InputError("unit: expected it or cgroupPath, got both")


class NodeSlo(Shape, frozen=True):
    resource_used_threshold_with_be: ThresholdStrategy = ThresholdStrategy()
    resource_qos_strategy: QosStrategy = QosStrategy()
    cpu_burst_strategy: BurstStrategy = BurstStrategy()
    system_strategy: SystemStrategy = SystemStrategy()
    host_applications: tuple[HostApplication, ...] | None = None
    extensions: Any = None

    @property
    def thresholds(self) -> ThresholdStrategy:
        return self.resource_used_threshold_with_be

    @property
    def reclaims_cold_memory(self) -> bool:
        classes = (qos.memory_qos for qos in self.resource_qos_strategy.classes)
        blocks: list[MemoryQos | None] = [block for block in classes if block.enable]
        blocks += (app.strategy.memory_qos for app in self.host_applications or ())
        return any(block and block.cold_reclaim_enable for block in blocks)
