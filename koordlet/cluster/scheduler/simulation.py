"""Place pods and reservations one after another with no cluster, for `koordlet plan`.

Of kube-scheduler's own filters, it imitates selectors, node affinity, taints and amounts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from koordlet.api import keys
from koordlet.cluster.cache.constraints import Constraints
from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.reservations import Reservation, ReservationPhase
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.config import RESERVATION
from koordlet.cluster.scheduler import scores
from koordlet.cluster.scheduler.evaluator import NodeEvaluator, Schedulable, pod_of
from koordlet.cluster.scheduler.filters import Fit, Refusal, is_vacated, unadvertised
from koordlet.cluster.scheduler.scores import NodeScore


@dataclass(frozen=True, slots=True)
class PlacementResult:
    node: str  # empty if none would have it
    fit: Fit
    totals: Mapping[str, float]  # of the nodes that suit, the best first
    scores: Mapping[str, Mapping[str, int]]  # of the same nodes, by plugin
    refusals: Mapping[str, Refusal]


def place(
    evaluator: NodeEvaluator, schedulable: Schedulable, constraints: Constraints
) -> PlacementResult:
    cache = evaluator.cache
    names = sorted(cache.names())
    requirements = pod_of(schedulable).requirements
    node_scores: dict[str, NodeScore] = {}
    refusals: dict[str, Refusal] = {}
    for name, verdict in zip(names, evaluator.verdicts(schedulable, names), strict=True):
        node = cache.node_info(name)
        verdict = (node and _kube_scheduler_refusal(node, schedulable, constraints)) or verdict
        if isinstance(verdict, NodeScore):
            node_scores[name] = verdict
        else:
            refusals[name] = verdict
    if not node_scores:
        return PlacementResult("", Fit(), {}, {}, refusals)
    means = zip(
        node_scores, scores.totals([*node_scores.values()], requirements, cache.config), strict=True
    )
    totals = dict(sorted(means, key=lambda pair: -pair[1]))
    parts = {name: dict(node_score.scores) for name, node_score in node_scores.items()}
    if any(reserved := scores.reservation_scores([*node_scores.values()], requirements)):
        for by_plugin, points in zip(parts.values(), reserved, strict=True):
            by_plugin[RESERVATION] = points
    best = next(iter(totals))
    _commit(cache, schedulable, best, node_scores[best].fit)
    return PlacementResult(best, node_scores[best].fit, totals, parts, refusals)


def _kube_scheduler_refusal(
    node: NodeInfo, schedulable: Schedulable, constraints: Constraints
) -> Refusal | None:
    properties = node.properties
    if objection := constraints.objection(properties.name, properties.labels, properties.taints):
        return Refusal(objection)
    if isinstance(schedulable, Reservation):
        return None
    if len(node.pods) >= properties.allocatable.get(keys.PODS, len(node.pods) + 1):
        return Refusal("it has as many pods as it allows")
    return unadvertised(schedulable.requirements.requests, node)


def _commit(cache: SchedulerCache, schedulable: Schedulable, name: str, fit: Fit) -> None:
    if not isinstance(schedulable, Reservation):
        cache.assume(replace(schedulable, node=name), name, fit)
        return
    cache.reserve(schedulable, name, fit)
    node = cache.node_info(name)
    if not schedulable.is_pre_allocation or (
        node and is_vacated(node, node.reservations[schedulable.uid])
    ):
        cache.reserve(schedulable, name, fit, ReservationPhase.AVAILABLE)
