"""Scoring and filtering, from a KubeSchedulerConfiguration as koord-scheduler would take it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any

import msgspec

from koordlet.api import keys
from koordlet.api.duration import Delay, Seconds
from koordlet.api.errors import InputError, suggest
from koordlet.api.parsing.decode import Count, Shape, decode
from koordlet.api.parsing.manifest import Manifest, parse_manifests
from koordlet.api.placement import BindPolicy, Scoring
from koordlet.api.quantity import Amounts
from koordlet.model.node import EQUAL_WEIGHTS, Options

KIND = "KubeSchedulerConfiguration"
FIT = "NodeResourcesFit"
FIT_PLUS = "NodeResourcesFitPlus"
SCARCE = "ScarceResourceAvoidance"
LOAD = "LoadAwareScheduling"
NUMA = "NodeNUMAResource"
DEVICES = "DeviceShare"
PACKING = "GPUPacking"
RESERVATION = "Reservation"
QUOTA = "ElasticQuota"
GANGS = "Coscheduling"

_USUAL_NAME = "koord-scheduler"
_USUAL_WEIGHTS = {PACKING: 1, LOAD: 1, NUMA: 1, DEVICES: 1, RESERVATION: 5000}


class _Weighted(Shape, frozen=True):
    name: str = ""
    weight: Count = 1


class ScoringStrategy(Shape, frozen=True):
    type: Scoring = Scoring.LEAST_ALLOCATED
    resources: tuple[_Weighted, ...] = ()

    def weights(self, usual: Mapping[str, int]) -> Mapping[str, int]:
        return {_counted_as(resource.name): resource.weight for resource in self.resources} or usual


class _Args(Shape, frozen=True):
    api_version: str = ""
    kind: str = ""


class StrategyArgs(_Args, frozen=True):
    scoring_strategy: ScoringStrategy | None = None


class NumaArgs(StrategyArgs, frozen=True):
    numa_scoring_strategy: ScoringStrategy = msgspec.field(default_factory=ScoringStrategy)
    default_cpu_bind_policy: BindPolicy | None = None


class _Treatment(Shape, frozen=True):
    type: Scoring = Scoring.LEAST_ALLOCATED
    weight: Count = 1


class FitPlusArgs(_Args, frozen=True):
    resources: dict[str, _Treatment] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in list(self.resources):
            self.resources[_counted_as(name)] = self.resources.pop(name)


class ScarceArgs(_Args, frozen=True):
    resources: tuple[str, ...] = ()


class AggregatedUsage(Shape, frozen=True):
    usage_thresholds: dict[str, Count] = msgspec.field(default_factory=dict)
    usage_aggregation_type: str = ""
    usage_aggregated_duration: Delay | None = None
    score_aggregation_type: str = ""
    score_aggregated_duration: Delay | None = None


class LoadThresholds(Shape, frozen=True):
    """Usage thresholds, in percent of a node, as its annotation gives them."""

    usage_thresholds: dict[str, Count] = msgspec.field(default_factory=dict)
    prod_usage_thresholds: dict[str, Count] = msgspec.field(default_factory=dict)
    aggregated_usage: AggregatedUsage | None = None


class LoadArgs(_Args, frozen=True):
    filter_expired_node_metrics: bool = True
    node_metric_expiration_seconds: Count = 180
    enable_schedule_when_node_metrics_expired: bool = False
    resource_weights: dict[str, Count] = msgspec.field(default_factory=dict)
    dominant_resource_weight: Count = 0
    usage_thresholds: dict[str, Count] = msgspec.field(default_factory=dict)
    prod_usage_thresholds: dict[str, Count] = msgspec.field(default_factory=dict)
    prod_usage_include_sys: bool = False
    score_according_prod_usage: bool = False
    estimated_scaling_factors: dict[str, Count] = msgspec.field(default_factory=dict)
    estimated_seconds_after_pod_scheduled: Count = 0
    estimated_seconds_after_initialized: Count = 0
    allow_customize_estimation: bool = False
    aggregated: AggregatedUsage = msgspec.field(default_factory=AggregatedUsage)


class ReservationArgs(_Args, frozen=True):
    enable_preemption: bool = False
    gc_duration_seconds: Count = 24 * 3600
    disable_garbage_collection: bool = False
    dry_run: bool = False  # koordlet's own: preemption only logs its victims


class QuotaArgs(_Args, frozen=True):
    enable_runtime_quota: bool = True
    enable_min_quota_scale: bool = True
    enable_check_parent_quota: bool = False
    default_quota_group_max: Amounts = msgspec.field(default_factory=Amounts)
    system_quota_group_max: Amounts = msgspec.field(default_factory=Amounts)
    quota_group_namespace: str = ""
    # True reclaims all that is used beyond a runtime, and false nothing. Unset, only what a quota
    # needs for its min is reclaimed.
    monitor_all_quotas: bool | None = None
    delay_evict_time: Delay | None = None
    revoke_pod_interval: Seconds = Seconds(1)
    disable_default_quota_preemption: bool = True
    enable_preemption: bool = False  # this and the fields below are koordlet's own
    ignore_pod_overhead: bool = False
    dry_run: bool = False

    @property
    def guarantees_min(self) -> bool:
        return self.monitor_all_quotas is not False

    @property
    def overuse_delay_s(self) -> float:
        """How long a quota may stay over its runtime, with monitorAllQuotas."""
        return 120 if self.delay_evict_time is None else self.delay_evict_time

    @property
    def guarantee_delay_s(self) -> float:
        """How long a pod within its quota's min waits before borrowers are evicted for it."""
        if self.monitor_all_quotas or self.delay_evict_time is not None:
            return self.overuse_delay_s
        return 5


class MatchPolicy(StrEnum):
    """Which members count towards a gang's minimum."""

    ONLY_WAITING = "only-waiting"
    WAITING_AND_RUNNING = "waiting-and-running"
    ONCE_SATISFIED = "once-satisfied"


class GangArgs(_Args, frozen=True):
    default_timeout: Seconds = Seconds(600)
    default_match_policy: MatchPolicy = MatchPolicy.ONCE_SATISFIED
    enable_preemption: bool = True  # by the waiting line: for whole gangs, and of whole gangs
    gather_timeout: Delay = Delay(600)  # koordlet's own: 0 lets nobody gather room


@dataclass(frozen=True, slots=True)
class SchedulerConfig:
    scheduler_name: str = _USUAL_NAME
    weights: Mapping[str, int] = field(default_factory=lambda: _USUAL_WEIGHTS)  # by plugin
    filters_load: bool = True
    shortlist_percent: int = 0  # percentageOfNodesToScore, or 0 if no profile gives it
    fit: StrategyArgs = field(default_factory=StrategyArgs)
    fit_plus: FitPlusArgs = field(default_factory=FitPlusArgs)
    scarce: ScarceArgs = field(default_factory=ScarceArgs)
    load: LoadArgs = field(default_factory=LoadArgs)
    numa: NumaArgs = field(default_factory=NumaArgs)
    devices: StrategyArgs = field(default_factory=StrategyArgs)
    reservation: ReservationArgs = field(default_factory=ReservationArgs)
    quota: QuotaArgs = field(default_factory=QuotaArgs)
    gangs: GangArgs = field(default_factory=GangArgs)
    min_shared_cpus: int = Options().min_shared_cpus
    trusted_namespaces: frozenset[str] = Options().trusted_namespaces
    warnings: tuple[str, ...] = ()

    @property
    def options(self) -> Options:
        """The allocator's options."""
        within = self.numa.numa_scoring_strategy
        devices = self.devices.scoring_strategy
        return Options(
            min_shared_cpus=self.min_shared_cpus,
            numa_scoring=within.type,
            numa_weights=within.weights(EQUAL_WEIGHTS),
            device_scoring=devices.type if devices else None,
        )


_PLUGINS: Mapping[str, tuple[str, type[_Args]]] = {  # the field of Config, and its type
    FIT: ("fit", StrategyArgs),
    FIT_PLUS: ("fit_plus", FitPlusArgs),
    SCARCE: ("scarce", ScarceArgs),
    LOAD: ("load", LoadArgs),
    NUMA: ("numa", NumaArgs),
    DEVICES: ("devices", StrategyArgs),
    RESERVATION: ("reservation", ReservationArgs),
    QUOTA: ("quota", QuotaArgs),
    GANGS: ("gangs", GangArgs),
}
_SCORERS = _PLUGINS.keys() - {QUOTA, GANGS} | {PACKING}
_NAMES = (*_PLUGINS, PACKING)
_SPELLINGS = {name.lower(): name for name in _NAMES} | {"noderesourcefitplus": FIT_PLUS}


class _Entry(Shape, frozen=True):
    name: str
    weight: Count = 0
    args: dict[str, Any] = msgspec.field(default_factory=dict)

    @property
    def plugin(self) -> str:
        return _SPELLINGS.get(self.name.lower(), self.name)


class _Switches(Shape, frozen=True):
    enabled: tuple[_Entry, ...] = ()
    disabled: tuple[_Entry, ...] = ()


class _Profile(Shape, frozen=True):
    scheduler_name: str = ""
    plugins: dict[str, Any] = msgspec.field(default_factory=dict)
    plugin_config: tuple[_Entry, ...] = ()
    plugin_configs: tuple[_Entry, ...] = ()  # a spelling in Koordinator's release notes
    percentage_of_nodes_to_score: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0


def _counted_as(resource: str) -> str:
    name = keys.RESOURCE_ALIASES.get(resource, resource)
    return keys.GPU_RATIO if name == keys.GPU else name


def parse_config(data: bytes) -> SchedulerConfig:
    warnings: list[str] = []
    manifests = parse_manifests(data, [KIND], warnings)
    if other := next((manifest for manifest in manifests if manifest.kind != KIND), None):
        raise InputError(f"kind: expected {KIND}, got {other.kind}{suggest(other.kind, [KIND])}")
    config = config_of(manifests)
    return replace(config, warnings=(*warnings, *config.warnings))


def config_of(manifests: Iterable[Manifest]) -> SchedulerConfig:
    """Merge several documents into one configuration, so that examples can be concatenated."""
    warnings: list[str] = []
    profiles = [
        profile
        for manifest in manifests
        for profile in decode(
            manifest.body.get("profiles") or [], tuple[_Profile, ...], warnings, "profiles"
        )
    ]
    names = [profile.scheduler_name for profile in profiles if profile.scheduler_name]
    name = names[0] if names and _USUAL_NAME not in names else _USUAL_NAME
    warnings += (
        f"profile {other} is ignored: only {name} is read" for other in names if other != name
    )
    profiles = [profile for profile in profiles if profile.scheduler_name in ("", name)]

    arguments: dict[str, Any] = {}
    for entry in (
        entry for profile in profiles for entry in (*profile.plugin_config, *profile.plugin_configs)
    ):
        if entry.plugin in _PLUGINS:
            arguments[entry.plugin] = decode(
                entry.args, _PLUGINS[entry.plugin][1], warnings, f"{entry.name}.args"
            )
        elif entry.plugin == PACKING:
            warnings.append(f"plugin {entry.name} has no arguments")
        else:
            hint = suggest(entry.name, _PLUGINS, cutoff=0.8)
            warnings.append(f"plugin {entry.name} is not the cluster role's, ignored{hint}")
    filters = list(_switches(profiles, "filter", warnings))
    config = SchedulerConfig(
        name,
        _weights(list(_switches(profiles, "score", warnings)), arguments),
        all(entry.plugin != LOAD for switches in filters for entry in switches.disabled),
        max((profile.percentage_of_nodes_to_score for profile in profiles), default=0),
        **{_PLUGINS[plugin][0]: args for plugin, args in arguments.items()},
    )
    return replace(config, warnings=tuple(dict.fromkeys(warnings)))


def _switches(profiles: list[_Profile], point: str, warnings: list[str]) -> Iterator[_Switches]:
    for key, value in (item for profile in profiles for item in profile.plugins.items()):
        if key.lower() in (point, "multipoint"):
            for part in value if isinstance(value, list) else [value]:  # Koordinator has shown both
                switches = decode(part, _Switches, warnings, f"plugins.{key}")
                for entry in switches.enabled:
                    if entry.plugin not in _NAMES and (hint := suggest(entry.name, _NAMES, 0.8)):
                        warnings.append(f"plugins.{key}: {entry.name} is unknown, ignored{hint}")
                yield switches


def _weights(switches: list[_Switches], arguments: Mapping[str, _Args]) -> dict[str, int]:
    """Return the weight of each scoring plugin.

    If none is enabled by name, the usual ones score, and so do those that were given arguments.
    """
    enabled = {
        entry.plugin: entry.weight or 1
        for point in switches
        for entry in point.enabled
        if entry.plugin in _SCORERS
    }
    disabled = {entry.plugin for point in switches for entry in point.disabled}
    implied = {name: 1 for name in arguments if name in _SCORERS} | _USUAL_WEIGHTS
    if any(map(_says_how_to_score, arguments.values())):  # packing would overrule that
        del implied[PACKING]
    if enabled or "*" in disabled:  # an owner still prefers its reservation
        implied = {RESERVATION: _USUAL_WEIGHTS[RESERVATION]}
    return {name: weight for name, weight in implied.items() if name not in disabled} | enabled


def _says_how_to_score(args: _Args) -> bool:
    if isinstance(args, LoadArgs):
        weighs = args.resource_weights or args.dominant_resource_weight
        measures = args.score_according_prod_usage or args.aggregated.score_aggregation_type
        return bool(weighs or measures)
    if isinstance(args, StrategyArgs):
        return args.scoring_strategy is not None
    return isinstance(args, FitPlusArgs | ScarceArgs)
