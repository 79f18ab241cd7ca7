"""LoadAwareScheduling: what a node was measured to use, plus what is yet to show."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from koordlet.api import keys
from koordlet.api.classes import Priority
from koordlet.api.duration import Delay, Instant, format_duration
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.placement import Scoring
from koordlet.api.quantity import Amounts
from koordlet.cluster.placing.config import Aggregated, LoadArgs, Thresholds
from koordlet.cluster.placing.occupancy import Occupancy
from koordlet.cluster.placing.pods import Demand, Listed
from koordlet.model.objects import Json
from koordlet.overcommit.offer import TIERS
from koordlet.sched.scoring import score

Use = Mapping[str, int]
_Terms = list[tuple[str, int, int, int]]  # a resource, its threshold or weight, use and capacity

_UNSAID_USE = {keys.CPU: 250, keys.MEMORY: 200 << 20}
_FACTORS = {keys.CPU: 85, keys.MEMORY: 70}
_THRESHOLDS = {keys.CPU: 65, keys.MEMORY: 95}
_USUAL_INTERVAL_S = 60
_USUAL_SPAN_S = 300


class _Usage(Shape, frozen=True):
    resources: Amounts = msgspec.field(default_factory=Amounts)


class _Window(Shape, frozen=True):
    duration: Delay
    usage: dict[str, _Usage] = msgspec.field(default_factory=dict)


class _OfNode(Shape, frozen=True):
    node_usage: _Usage = msgspec.field(default_factory=_Usage)
    system_usage: _Usage = msgspec.field(default_factory=_Usage)
    aggregated_node_usages: tuple[_Window, ...] = ()


class _OfPod(Shape, frozen=True):
    namespace: str = ""
    name: str = ""
    pod_usage: _Usage = msgspec.field(default_factory=_Usage)


class _Status(Shape, frozen=True):
    update_time: Instant | None = None
    node_metric: _OfNode | None = None
    pods_metric: tuple[_OfPod, ...] = ()


@dataclass(frozen=True, slots=True)
class Metric:
    updated_s: float
    interval_s: int
    node: Use
    system: Use = field(default_factory=dict)
    windows: Mapping[tuple[str, float], Use] = field(default_factory=dict)  # by "p95" and length
    pods: Mapping[tuple[str, str], Use] = field(default_factory=dict)
    span_s: int = _USUAL_SPAN_S  # what `node` is a mean over


def read_metric(whole: Json) -> Metric | None:
    """None until the node's first report."""
    status = decode(whole.get("status") or {}, _Status, path="status")
    if not (status.update_time and (node := status.node_metric)):
        return None
    policy = (whole.get("spec") or {}).get("metricCollectPolicy") or {}
    interval = policy.get("reportIntervalSeconds")
    span = policy.get("aggregateDurationSeconds")
    return Metric(
        status.update_time,
        decode(interval or _USUAL_INTERVAL_S, int, path="reportIntervalSeconds"),
        node.node_usage.resources,
        node.system_usage.resources,
        {
            (kind.lower(), window.duration): use.resources
            for window in node.aggregated_node_usages
            for kind, use in window.usage.items()
        },
        {(one.namespace, one.name): one.pod_usage.resources for one in status.pods_metric},
        decode(span or _USUAL_SPAN_S, int, path="aggregateDurationSeconds"),
    )


def estimate(demand: Demand, args: LoadArgs) -> dict[str, int]:
    own = demand.estimation.factors if args.allow_customize_estimation else {}
    factors = {**_FACTORS, **args.estimated_scaling_factors, **own}
    names = TIERS.get(demand.pod.priority, {})
    use = {}
    for resource, unsaid in _UNSAID_USE.items():
        name = names.get(resource, resource)
        limit = demand.limits.get(name, 0)
        most = max(demand.requests.get(name, 0), limit)
        scaled = (most * factors[resource] + 50) // 100
        use[resource] = min(scaled, limit or scaled) if most else unsaid
    return use


class Load:
    """One node's, at one time."""

    def __init__(self, node: Occupancy, metric: Metric, args: LoadArgs, now_s: float) -> None:
        self._site = node.site
        self._metric = metric
        self._args = args
        expires_s = metric.updated_s + (args.node_metric_expiration_seconds or math.inf)
        self.is_stale = now_s >= expires_s
        ends = [expires_s]
        self._estimated = _zero()
        self._unseen = _zero()
        self._prod = _zero() | dict(metric.system if args.prod_usage_include_sys else {})
        for pod in (tenant.pod for tenant in node.tenants.values()):
            guess = estimate(pod.demand, args)
            seen = metric.pods.get((pod.namespace, pod.name))
            ends.append(end_s := self._estimated_until_s(pod))
            is_new = not seen or pod.scheduled_s > metric.updated_s - metric.interval_s
            for name, amount in guess.items():
                measured = (seen or {}).get(name, 0)
                unseen = max(amount - measured, 0) if is_new or now_s < end_s else 0
                self._estimated[name] += amount
                self._unseen[name] += unseen
                self._prod[name] += (measured + unseen) * (pod.demand.pod.priority is Priority.PROD)
        self.holds_until_s = min((end_s for end_s in ends if end_s > now_s), default=math.inf)

    def _estimated_until_s(self, pod: Listed) -> float:
        args = self._args
        own = pod.demand.estimation
        scheduled_s = args.estimated_seconds_after_pod_scheduled
        initialized_s = args.estimated_seconds_after_initialized
        if args.allow_customize_estimation:
            scheduled_s = _first(own.after_scheduled_s, scheduled_s)
            initialized_s = _first(own.after_initialized_s, initialized_s)
        if initialized_s > 0 and pod.initialized_s:
            return pod.initialized_s + initialized_s
        return pod.scheduled_s + scheduled_s if scheduled_s > 0 else 0

    def _whole(self, kind: str = "", duration_s: float | None = None) -> Use:
        """Measured as `kind`, such as "p95", over that time or else the longest that there is."""
        lengths = [length for own, length in self._metric.windows if own == kind.lower()]
        if kind and duration_s and duration_s not in lengths:
            return self._estimated
        key = kind.lower(), duration_s or max(lengths, default=0)
        measured = self._metric.windows.get(key, self._metric.node)
        return {name: measured.get(name, 0) + amount for name, amount in self._unseen.items()}

    def objection(self, demand: Demand, expected: Use) -> tuple[str, str] | None:
        """A cause, and the details. `expected` is the pod's estimate."""
        args = self._args
        is_prod = demand.pod.priority is Priority.PROD
        setting, limits = (is_prod and self._prod_rule) or self._rule
        if demand.is_daemon or not limits:
            return None
        if self.is_stale and args.filter_expired_node_metrics:
            age = format_duration(args.node_metric_expiration_seconds)
            detail = f"its NodeMetric is over {age} old; is its koordlet up?"
            is_let_off = args.enable_schedule_when_node_metrics_expired
            return None if is_let_off else ("its load is unknown", detail)
        for name, most, used, capacity in limits:
            if (percent := _percent(used + expected[name], capacity)) > most:
                detail = f"with this pod it would be {percent}%, and {setting} allows {most}%"
                return f"its {name} use is too high", detail
        return None

    def score(self, demand: Demand, expected: Use) -> int:
        if self.is_stale:
            return 0
        is_prod = self._args.score_according_prod_usage and demand.pod.priority is Priority.PROD
        weighed = self._weighed(self._prod) if is_prod else self._whole_weighed
        terms = [(n, used + expected[name], capacity) for name, n, used, capacity in weighed]
        worst = self._args.dominant_resource_weight
        return score(Scoring.LEAST_ALLOCATED, _with_worst(terms, worst) if worst else terms)

    # Each of these is worked out once for all the pods that are tried here.

    @cached_property
    def _prod_rule(self) -> tuple[str, _Terms] | None:
        own = self._site.thresholds or Thresholds()
        most = own.prod_usage_thresholds or self._args.prod_usage_thresholds
        return ("prodUsageThresholds", self._limits(most, self._prod)) if most else None

    @cached_property
    def _rule(self) -> tuple[str, _Terms]:
        args = self._args
        own = self._site.thresholds or Thresholds()
        for over in (own.aggregated_usage or Aggregated(), args.aggregated):
            if over.usage_thresholds and over.usage_aggregation_type:
                use = self._whole(over.usage_aggregation_type, over.usage_aggregated_duration)
                return "aggregated.usageThresholds", self._limits(over.usage_thresholds, use)
        most = own.usage_thresholds or args.usage_thresholds or _THRESHOLDS
        return "usageThresholds", self._limits(most, self._whole())

    @cached_property
    def _whole_weighed(self) -> _Terms:
        over = self._args.aggregated
        return self._weighed(
            self._whole(over.score_aggregation_type, over.score_aggregated_duration)
        )

    def _limits(self, thresholds: Mapping[str, int], use: Use) -> _Terms:
        return self._terms({name: most for name, most in thresholds.items() if most}, use)

    def _weighed(self, use: Use) -> _Terms:
        usual = dict.fromkeys(_FACTORS, int(not self._args.dominant_resource_weight))
        return self._terms(self._args.resource_weights or usual, use)

    def _terms(self, figures: Mapping[str, int], use: Use) -> _Terms:
        raw = self._site.raw
        return [(n, figures[n], use[n], raw[n]) for n in _FACTORS if n in figures and raw.get(n)]


def _with_worst(terms: list[tuple[int, int, int]], weight: int) -> Iterable[tuple[int, int, int]]:
    if not terms:
        return terms
    _, used, capacity = max(terms, key=lambda term: term[1] / term[2])
    return [*terms, (weight, used, capacity)]


def _zero() -> dict[str, int]:
    return dict.fromkeys(_FACTORS, 0)


def _first(own: int | None, usual: int) -> int:
    return usual if own is None else own


def _percent(amount: int, whole: int) -> int:
    return (200 * amount + whole) // (2 * whole)
