"""A DeschedulerConfiguration, as koord-descheduler takes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, Self

import msgspec

from koordlet.api import keys
from koordlet.api.duration import Delay, Seconds
from koordlet.api.errors import InputError, quote, suggest
from koordlet.api.parsing.decode import Count, Shape, decode
from koordlet.api.parsing.manifest import parse_manifests
from koordlet.api.selector import Selector

KIND = "DeschedulerConfiguration"
BALANCE = "LowNodeLoad"
DEFRAGMENTATION = "GPUDefragmentation"
MIGRATION = "MigrationController"
MEASURED = (keys.CPU, keys.MEMORY)

_Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]
_Rate = Annotated[float, msgspec.Meta(ge=0)]


class MigrationMode(StrEnum):
    RESERVATION_FIRST = "ReservationFirst"
    DIRECT = "EvictDirectly"


class EvictionPolicy(StrEnum):
    EVICTION = "Eviction"
    DELETE = "Delete"
    SOFT = "SoftEviction"  # the pod is only annotated, for a controller of its own


@dataclass(frozen=True, slots=True)
class Portion:
    """A number of a workload's replicas, or a percentage of them."""

    amount: int
    is_percent: bool = False

    @classmethod
    def parse(cls, value: object) -> Self:
        text = str(value).strip()
        digits = text.removesuffix("%").strip()
        if not (digits.isdecimal() and len(digits) < 10):
            raise InputError(
                f'expected a number, or a percentage such as "10%", got {quote(value)}'
            )
        return cls(int(digits), text.endswith("%"))


def portion_of(portion: Portion | None, replicas: int) -> int:
    """Return a portion as a count. It is never 0, or a small workload could never move."""
    if not portion:
        portion = Portion(10, True) if replicas > 10 else Portion(2 if replicas >= 4 else 1)
    amount = replicas * portion.amount // 100 if portion.is_percent else portion.amount
    return max(min(amount, replicas), 1)


class NamespaceFilter(Shape, frozen=True):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def allow(self, name: str) -> bool:
        return name not in self.exclude and (not self.include or name in self.include)


class Anomaly(Shape, frozen=True):
    consecutive_abnormalities: Count = 5
    consecutive_normalities: Count = 3


class NodePool(Shape, frozen=True):
    name: str = ""
    node_selector: Selector = msgspec.field(default_factory=Selector)
    use_deviation_thresholds: bool = False
    high_thresholds: dict[str, _Percent] = msgspec.field(default_factory=dict)
    low_thresholds: dict[str, _Percent] = msgspec.field(default_factory=dict)
    prod_high_thresholds: dict[str, _Percent] = msgspec.field(default_factory=dict)
    prod_low_thresholds: dict[str, _Percent] = msgspec.field(default_factory=dict)
    resource_weights: dict[str, Count] = msgspec.field(default_factory=dict)
    anomaly_condition: Anomaly | None = None

    def __post_init__(self) -> None:
        for low, high, lows, highs in (
            ("lowThresholds", "highThresholds", self.low_thresholds, self.high_thresholds),
            (
                "prodLowThresholds",
                "prodHighThresholds",
                self.prod_low_thresholds,
                self.prod_high_thresholds,
            ),
        ):
            for name in {**lows, **highs}:
                if name not in MEASURED:
                    key = low if name in lows else high
                    raise InputError(f"{key}: expected cpu or memory, got {quote(name)}")
                if name not in lows or name not in highs:
                    raise InputError(f"{low} and {high}: only one of them has {name}")
                if lows[name] > highs[name] and not self.use_deviation_thresholds:
                    raise InputError(f"{low}: {name} {lows[name]:g} is above its {high}")


class _PodSelector(Shape, frozen=True):
    name: str = ""
    selector: Selector = msgspec.field(default_factory=Selector)


class BalanceArgs(NodePool, frozen=True):
    api_version: str = ""
    kind: str = ""
    paused: bool = False
    dry_run: bool = False
    number_of_nodes: Count = 0
    node_metric_expiration_seconds: Annotated[int, msgspec.Meta(ge=1)] = 180
    evictable_namespaces: NamespaceFilter = NamespaceFilter()
    pod_selectors: tuple[_PodSelector, ...] = ()
    node_fit: bool = True
    node_pools: tuple[NodePool, ...] = ()

    @property
    def pools(self) -> list[NodePool]:
        """The node pools, ending with the top-level thresholds.

        A node is in the first that selects it.
        """
        return [
            pool
            for pool in (*self.node_pools, self)
            if pool.high_thresholds or pool.prod_high_thresholds
        ]


class DefragmentationArgs(Shape, frozen=True):
    api_version: str = ""
    kind: str = ""
    dry_run: bool = False
    min_wait: Delay = Delay(30)  # room often comes free by itself
    max_moves: Annotated[int, msgspec.Meta(ge=1)] = 16  # for one pod or gang
    evictable_namespaces: NamespaceFilter = NamespaceFilter()


class Limiter(Shape, frozen=True):
    duration: Delay = Delay(0)
    max_migrating: Portion | None = None
    burst: Count = 1


class _Limiters(Shape, frozen=True):
    workload: Limiter = Limiter(Delay(300))
    namespace: Limiter = Limiter()


class DeleteOptions(Shape, frozen=True):
    grace_period_seconds: Count | None = None
    propagation_policy: str = ""


class _Threshold(Shape, frozen=True):
    value: int


class _Arbitration(Shape, frozen=True):
    interval: Seconds = Seconds(0.5)


class MigrationArgs(Shape, frozen=True):
    api_version: str = ""
    kind: str = ""
    dry_run: bool = False
    evict_failed_bare_pods: bool = False
    evict_all_bare_pods: bool = False
    evict_local_storage_pods: bool = False
    evict_system_critical_pods: bool = False
    ignore_pvc_pods: bool = False
    priority_threshold: _Threshold | None = None
    label_selector: Selector = msgspec.field(default_factory=Selector)
    namespaces: NamespaceFilter = NamespaceFilter()
    max_migrating_globally: Count = 0  # 0 is no limit
    max_migrating_per_node: Count = 2
    max_migrating_per_namespace: Count = 0
    max_migrating_per_workload: Portion | None = None
    max_unavailable_per_workload: Portion | None = None
    skip_check_expected_replicas: bool = False
    object_limiters: _Limiters = _Limiters()
    default_job_mode: MigrationMode = MigrationMode.RESERVATION_FIRST
    default_job_ttl: Seconds = Seconds(300)
    scheduler_names: tuple[str, ...] = ("koord-scheduler",)
    evict_qps: _Rate = 10
    evict_burst: Count = 1
    eviction_policy: EvictionPolicy = EvictionPolicy.EVICTION
    default_delete_options: DeleteOptions = DeleteOptions()
    arbitration_args: _Arbitration = _Arbitration()

    def __post_init__(self) -> None:
        limiter = self.object_limiters.namespace
        if limiter.duration and not (limiter.max_migrating or self.max_migrating_per_namespace):
            raise InputError("objectLimiters.namespace: it has a duration, but no maxMigrating")
        if limiter.max_migrating and limiter.max_migrating.is_percent:
            raise InputError("objectLimiters.namespace.maxMigrating: expected a number")


class _Entry(Shape, frozen=True):
    name: str
    args: dict[str, Any] = msgspec.field(default_factory=dict)


class _Switches(Shape, frozen=True):
    enabled: tuple[_Entry, ...] = ()
    disabled: tuple[_Entry, ...] = ()


class _Profile(Shape, frozen=True):
    name: str = ""
    plugins: dict[str, _Switches] = msgspec.field(default_factory=dict)
    plugin_config: tuple[_Entry, ...] = ()


class GlobalArgs(Shape, frozen=True):
    descheduling_interval: Seconds = Seconds(120)
    dry_run: bool = False
    node_selector: Selector = msgspec.field(default_factory=Selector)
    max_no_of_pods_to_evict_per_node: Count | None = None  # in one pass, as are the next two
    max_no_of_pods_to_evict_per_namespace: Count | None = None
    max_no_of_pods_to_evict_total: Count | None = None
    profiles: tuple[_Profile, ...] = ()


@dataclass(frozen=True, slots=True)
class DeschedulerConfig:
    overall: GlobalArgs = field(default_factory=GlobalArgs)
    migration: MigrationArgs = field(default_factory=MigrationArgs)
    balance: BalanceArgs | None = None
    defragmentation: DefragmentationArgs | None = None
    warnings: tuple[str, ...] = ()


# These keys configure koord-descheduler's process. koordlet has flags for that.
_NOT_POLICY = {"apiversion", "kind", "metadata", "leaderelection", "clientconnection"}
_NOT_POLICY |= {"healthzbindaddress", "metricsbindaddress"}
_NOT_POLICY |= {"enableprofiling", "enablecontentionprofiling"}
_PLUGINS = {name.lower(): name for name in (BALANCE, DEFRAGMENTATION, MIGRATION)}


def parse_descheduling(data: bytes) -> DeschedulerConfig:
    warnings: list[str] = []
    manifests = parse_manifests(data, [KIND], warnings)
    if len(manifests) != 1 or manifests[0].kind != KIND:
        raise InputError(
            f"expected one {KIND}, got {', '.join(m.kind for m in manifests) or 'nothing'}"
        )
    policy = {k: v for k, v in manifests[0].body.items() if str(k).lower() not in _NOT_POLICY}
    overall = decode(policy, GlobalArgs, warnings)
    arguments: dict[str, Mapping[str, Any]] = {}
    enabled: set[str] = set()
    for profile in overall.profiles:
        switched = [entry for point in profile.plugins.values() for entry in point.enabled]
        for entry in (*switched, *profile.plugin_config):
            if entry.name.lower() not in _PLUGINS:
                hint = suggest(entry.name, _PLUGINS.values(), cutoff=0.8)
                warnings.append(f"plugin {entry.name} is not the cluster role's, ignored{hint}")
        enabled |= {entry.name.lower() for entry in switched}
        arguments |= {entry.name.lower(): entry.args for entry in profile.plugin_config}
    migration = decode(arguments.get(MIGRATION.lower(), {}), MigrationArgs, warnings, MIGRATION)
    balance = decode(arguments.get(BALANCE.lower(), {}), BalanceArgs, warnings, BALANCE)
    is_on = BALANCE.lower() in enabled
    if is_on and not balance.pools:
        raise InputError(f"{BALANCE}: it is enabled, but has no thresholds")
    if balance.pools and not is_on:
        warnings.append(f"{BALANCE} is off until it is named in plugins.balance.enabled")
    plugin = DEFRAGMENTATION.lower()
    defragmentation = decode(
        arguments.get(plugin, {}), DefragmentationArgs, warnings, DEFRAGMENTATION
    )
    if plugin in arguments and plugin not in enabled:
        warnings.append(f"{DEFRAGMENTATION} is off until it is named in plugins.balance.enabled")
    return DeschedulerConfig(
        overall,
        migration,
        balance if is_on else None,
        defragmentation if plugin in enabled else None,
        tuple(dict.fromkeys(warnings)),
    )
