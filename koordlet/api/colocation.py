"""The ConfigMap's keys that decide what a node offers the scheduler. None means "not set"."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, field

from koordlet.api.classes import Priority
from koordlet.api.duration import Seconds
from koordlet.api.parsing.decode import Shape
from koordlet.api.quantity import Amounts
from koordlet.api.slo import Count, Percent

Positive = Annotated[int, Meta(ge=1)]
Ratio = Annotated[float, Meta(ge=0.01, le=5)]


class MemoryPolicy(StrEnum):
    """What counts as memory in use."""

    WITHOUT_CACHE = "usageWithoutPageCache"
    WITH_CACHE = "usageWithPageCache"
    WITH_HOT_CACHE = "usageWithHotPageCache"


class CalculatePolicy(StrEnum):
    """What high-priority pods are taken to need, when working out what is left for Batch."""

    USAGE = "usage"
    REQUEST = "request"
    MAX_USAGE_REQUEST = "maxUsageRequest"


class MidMode(StrEnum):
    DYNAMIC = "dynamic"
    STATIC = "static"


class AggregatePolicy(Shape, frozen=True):
    durations: tuple[Seconds, ...] | None = None


class Colocation(Shape, frozen=True):
    enable: bool | None = None
    metric_aggregate_duration_seconds: Positive | None = None
    metric_report_interval_seconds: Positive | None = None
    metric_aggregate_policy: AggregatePolicy = AggregatePolicy()
    metric_memory_collect_policy: MemoryPolicy | None = None
    cpu_reclaim_threshold_percent: Count | None = None
    # Ours. If the key above is not set, this applies on nodes that protect their services' CPU.
    protected_cpu_reclaim_threshold_percent: Count | None = None
    cpu_calculate_policy: CalculatePolicy | None = None
    memory_reclaim_threshold_percent: Count | None = None
    memory_calculate_policy: CalculatePolicy | None = None
    degrade_time_minutes: Positive | None = None
    update_time_threshold_seconds: Positive | None = None
    resource_diff_threshold: Annotated[float, Meta(ge=0)] | None = None
    mid_reclaim_mode: MidMode | None = None
    mid_cpu_threshold_percent: Percent | None = None
    mid_memory_threshold_percent: Percent | None = None
    mid_unallocated_percent: Percent | None = None
    mid_static_cpu_reserved_percent: Percent | None = None
    mid_static_memory_reserved_percent: Percent | None = None
    batch_cpu_threshold_percent: Count | None = None
    batch_memory_threshold_percent: Count | None = None


DEFAULTS = Colocation(
    enable=False,
    metric_aggregate_duration_seconds=300,
    metric_report_interval_seconds=60,
    metric_aggregate_policy=AggregatePolicy((Seconds(300), Seconds(600), Seconds(1800))),
    metric_memory_collect_policy=MemoryPolicy.WITHOUT_CACHE,
    cpu_reclaim_threshold_percent=60,
    cpu_calculate_policy=CalculatePolicy.USAGE,
    memory_reclaim_threshold_percent=65,
    memory_calculate_policy=CalculatePolicy.USAGE,
    degrade_time_minutes=15,
    update_time_threshold_seconds=300,
    resource_diff_threshold=0.1,
    mid_cpu_threshold_percent=100,
    mid_memory_threshold_percent=100,
    mid_unallocated_percent=0,
    mid_static_cpu_reserved_percent=0,
    mid_static_memory_reserved_percent=0,
)


class CollectPolicy(Shape, frozen=True):
    """The part of a NodeMetric's spec into which koord-manager copies the `metric*` keys."""

    aggregate_duration_seconds: Positive | None = None
    report_interval_seconds: Positive | None = None
    node_aggregate_policy: AggregatePolicy = AggregatePolicy()
    node_memory_collect_policy: MemoryPolicy | None = None

    def as_colocation(self) -> Colocation:
        return Colocation(
            metric_aggregate_duration_seconds=self.aggregate_duration_seconds,
            metric_report_interval_seconds=self.report_interval_seconds,
            metric_aggregate_policy=self.node_aggregate_policy,
            metric_memory_collect_policy=self.node_memory_collect_policy,
        )


class NodeMetricSpec(Shape, frozen=True):
    metric_collect_policy: CollectPolicy = CollectPolicy()


class ModelRatios(Shape, frozen=True):
    base_ratio: Ratio | None = None
    hyper_thread_enabled_ratio: Ratio | None = None
    turbo_enabled_ratio: Ratio | None = None
    hyper_thread_turbo_enabled_ratio: Ratio | None = None

    def when(self, hyper_threads: bool, turbo: bool) -> float | None:
        if hyper_threads:
            return (
                self.hyper_thread_turbo_enabled_ratio if turbo else self.hyper_thread_enabled_ratio
            )
        return self.turbo_enabled_ratio if turbo else self.base_ratio


class Normalization(Shape, frozen=True):
    enable: bool | None = None
    default_ratio: Ratio | None = None
    ratio_model: dict[str, ModelRatios] | None = None  # by the CPU's model name


class Amplification(Shape, frozen=True):
    enable: bool | None = None
    resource_amplification_ratio: dict[str, float] | None = None


class ThirdPartyAllocation(Shape, frozen=True):
    name: str = ""
    priority: Priority | None = None
    resources: Amounts = field(default_factory=Amounts)
    source: str = ""  # ours: which NodeManager it is


class Origin(Shape, frozen=True):
    """A Node's annotation: its Batch resources before third parties' shares."""

    resources: Amounts = field(default_factory=Amounts)


class ThirdParties(Shape, frozen=True):
    """A Node's annotation: the resources that other schedulers, such as YARN, have taken."""

    allocations: tuple[ThirdPartyAllocation, ...] = ()
