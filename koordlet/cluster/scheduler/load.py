"""LoadAwareScheduling: a node's measured use, plus estimates for pods that it does not show yet."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

from koordlet.api import keys
from koordlet.api.classes import Priority
from koordlet.api.duration import format_duration
from koordlet.api.placement import Scoring
from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.node_metric import NodeMetric, ResourceUse
from koordlet.cluster.cache.pods import PodInfo, PodRequirements
from koordlet.cluster.config import AggregatedUsage, LoadArgs, LoadThresholds
from koordlet.cluster.packing.room import has_gpus
from koordlet.overcommit.offer import RESOURCES_BY_PRIORITY
from koordlet.sched.scoring import score

_Terms = list[tuple[str, int, int, int]]  # a resource, its threshold or weight, use and capacity

_UNSET_USE = {keys.CPU: 250, keys.MEMORY: 200 << 20}
_FACTORS = {keys.CPU: 85, keys.MEMORY: 70}
_THRESHOLDS = {keys.CPU: 65, keys.MEMORY: 95}
# A pod counts for at most this share of a threshold, so that any pod can have a node that is idle.
_LARGEST_SHARE = 0.75


def estimate(requirements: PodRequirements, args: LoadArgs) -> dict[str, int]:
    """Return what a pod is expected to use, from its requests and limits."""
    overrides = requirements.estimation.factors if args.allow_customize_estimation else {}
    factors = {**_FACTORS, **args.estimated_scaling_factors, **overrides}
    names = RESOURCES_BY_PRIORITY.get(requirements.pod.priority, {})
    use = {}
    for resource, unset in _UNSET_USE.items():
        name = names.get(resource, resource)
        limit = requirements.limits.get(name, 0)
        most = max(requirements.requests.get(name, 0), limit)
        scaled = (most * factors[resource] + 50) // 100
        use[resource] = min(scaled, limit or scaled) if most else unset
    return use


class NodeLoad:
    """One node's load. It is valid until `holds_until_s`, or until the node changes."""

    def __init__(self, node: NodeInfo, metric: NodeMetric, args: LoadArgs, now_s: float) -> None:
        self._properties = node.properties
        self._metric = metric
        self._args = args
        self._has_gpus = has_gpus(node.properties)
        expires_s = metric.updated_s + (args.node_metric_expiration_seconds or math.inf)
        self.is_stale = now_s >= expires_s
        ends = [expires_s]
        self._estimated = _zero()
        self._unseen = _zero()
        self._prod = _zero() | dict(metric.system if args.prod_usage_include_sys else {})
        for pod in (placed_pod.pod for placed_pod in node.pods.values()):
            guess = estimate(pod.requirements, args)
            seen = metric.pods.get((pod.namespace, pod.name))
            ends.append(end_s := self._estimated_until_s(pod))
            is_new = not seen or pod.scheduled_s > metric.updated_s - metric.interval_s
            for name, amount in guess.items():
                measured = (seen or {}).get(name, 0)
                unseen = max(amount - measured, 0) if is_new or now_s < end_s else 0
                self._estimated[name] += amount
                self._unseen[name] += unseen
                if pod.requirements.pod.priority is Priority.PROD:
                    self._prod[name] += measured + unseen
        self.holds_until_s = min((end_s for end_s in ends if end_s > now_s), default=math.inf)

    def _estimated_until_s(self, pod: PodInfo) -> float:
        args = self._args
        overrides = pod.requirements.estimation
        scheduled_s = args.estimated_seconds_after_pod_scheduled
        initialized_s = args.estimated_seconds_after_initialized
        if args.allow_customize_estimation:
            scheduled_s = _first(overrides.after_scheduled_s, scheduled_s)
            initialized_s = _first(overrides.after_initialized_s, initialized_s)
        if initialized_s > 0 and pod.initialized_s:
            return pod.initialized_s + initialized_s
        return pod.scheduled_s + scheduled_s if scheduled_s > 0 else 0

    def _node_use(self, kind: str = "", duration_s: float | None = None) -> ResourceUse:
        """Return the use by an aggregation such as "p95", over that time or else the longest."""
        lengths = [
            length for window_kind, length in self._metric.windows if window_kind == kind.lower()
        ]
        if kind and duration_s and duration_s not in lengths:
            return self._estimated
        key = kind.lower(), duration_s or max(lengths, default=0)
        measured = self._metric.windows.get(key, self._metric.node)
        return {name: measured.get(name, 0) + amount for name, amount in self._unseen.items()}

    def objection(
        self, requirements: PodRequirements, expected: ResourceUse
    ) -> tuple[str, str] | None:
        """Return a cause and its details if the node is too busy.

        `expected` is the pod's estimate.
        """
        args = self._args
        is_prod = requirements.pod.priority is Priority.PROD
        setting, limits = (is_prod and self._prod_rule) or self._rule
        if requirements.is_daemon or not limits:
            return None
        if self.is_stale and args.filter_expired_node_metrics:
            age = format_duration(args.node_metric_expiration_seconds)
            detail = f"its NodeMetric is over {age} old; is its koordlet up?"
            is_let_off = args.enable_schedule_when_node_metrics_expired
            return None if is_let_off else ("its load is unknown", detail)
        for name, most, used, capacity in limits:
            counted = min(expected[name], int(_LARGEST_SHARE * capacity * most / 100))
            if name == keys.CPU and self._favours_gpus and setting == "usageThresholds":
                if requirements.needs_devices:
                    continue
                if (percent := _percent(self._metric.node.get(name, 0), capacity)) > most:
                    return _too_high(name, f"it is {percent}%", setting, most)
            elif _percent(used + counted, capacity) > most:
                percent = _percent(used + expected[name], capacity)
                return _too_high(name, f"with this pod it would be {percent}%", setting, most)
        return None

    def score(self, requirements: PodRequirements, expected: ResourceUse) -> int:
        if self.is_stale:
            return 0
        is_prod = (
            self._args.score_according_prod_usage and requirements.pod.priority is Priority.PROD
        )
        weighed = self._weighed(self._prod) if is_prod else self._node_weighed
        terms = [(n, used + expected[name], capacity) for name, n, used, capacity in weighed]
        worst = self._args.dominant_resource_weight
        return score(Scoring.LEAST_ALLOCATED, _with_worst(terms, worst) if worst else terms)

    # These are computed once, for all the pods that are tried on the node.

    @cached_property
    def _favours_gpus(self) -> bool:
        """Whether the default CPU threshold gives way here. It would leave a GPU node's cards idle.

        Pods that want devices are then exempt, and others are judged by measured use alone.
        """
        overrides = self._properties.thresholds or LoadThresholds()
        return self._has_gpus and not (overrides.usage_thresholds or self._args.usage_thresholds)

    @cached_property
    def _prod_rule(self) -> tuple[str, _Terms] | None:
        overrides = self._properties.thresholds or LoadThresholds()
        most = overrides.prod_usage_thresholds or self._args.prod_usage_thresholds
        return ("prodUsageThresholds", self._limits(most, self._prod)) if most else None

    @cached_property
    def _rule(self) -> tuple[str, _Terms]:
        args = self._args
        overrides = self._properties.thresholds or LoadThresholds()
        for over in (overrides.aggregated_usage or AggregatedUsage(), args.aggregated):
            if over.usage_thresholds and over.usage_aggregation_type:
                use = self._node_use(over.usage_aggregation_type, over.usage_aggregated_duration)
                return "aggregated.usageThresholds", self._limits(over.usage_thresholds, use)
        most = overrides.usage_thresholds or args.usage_thresholds or _THRESHOLDS
        return "usageThresholds", self._limits(most, self._node_use())

    @cached_property
    def _node_weighed(self) -> _Terms:
        over = self._args.aggregated
        return self._weighed(
            self._node_use(over.score_aggregation_type, over.score_aggregated_duration)
        )

    def _limits(self, thresholds: Mapping[str, int], use: ResourceUse) -> _Terms:
        return self._terms({name: most for name, most in thresholds.items() if most}, use)

    def _weighed(self, use: ResourceUse) -> _Terms:
        usual = dict.fromkeys(_FACTORS, 0 if self._args.dominant_resource_weight else 1)
        return self._terms(self._args.resource_weights or usual, use)

    def _terms(self, figures: Mapping[str, int], use: ResourceUse) -> _Terms:
        raw = self._properties.raw
        return [(n, figures[n], use[n], raw[n]) for n in _FACTORS if n in figures and raw.get(n)]


def _too_high(resource: str, use: str, setting: str, most: int) -> tuple[str, str]:
    return f"its {resource} use is too high", f"{use}, and {setting} allows {most}%"


def _with_worst(terms: list[tuple[int, int, int]], weight: int) -> Iterable[tuple[int, int, int]]:
    if not terms:
        return terms
    _, used, capacity = max(terms, key=lambda term: term[1] / term[2])
    return [*terms, (weight, used, capacity)]


def _zero() -> dict[str, int]:
    return dict.fromkeys(_FACTORS, 0)


def _first(override: int | None, usual: int) -> int:
    return usual if override is None else override


def _percent(amount: int, total: int) -> int:
    return (200 * amount + total) // (2 * total)
