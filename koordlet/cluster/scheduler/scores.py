"""Score a node for a pod that fits it: from 0 to 100 by each plugin, and then together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from operator import attrgetter, truediv

import msgspec

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.placement import Scoring
from koordlet.cluster import config as plugins
from koordlet.cluster.cache.node_info import NodeInfo, add_up
from koordlet.cluster.cache.pods import PodRequirements
from koordlet.cluster.config import SchedulerConfig, ScoringStrategy
from koordlet.cluster.scheduler.filters import Fit, fullness
from koordlet.cluster.scheduler.load import NodeLoad, estimate
from koordlet.model.node import EQUAL_WEIGHTS
from koordlet.sched.free import FreeResources
from koordlet.sched.scoring import score

BEST = 100
_EXTENDERS_BEST = 10
_DEVICE_WEIGHTS = dict.fromkeys((keys.GPU_RATIO, keys.GPU_MEMORY, *keys.GENERIC_DEVICES), 1)
_USUAL = ScoringStrategy()
_Scorer = Callable[[NodeInfo, NodeLoad | None, Fit], int]


class NodeScore(msgspec.Struct, frozen=True):
    """A fit with its scores. The Reservation score depends on other nodes, and is added later."""

    fit: Fit
    scores: Mapping[str, int]
    points: int  # their weighted sum


class NodeScorer:
    """Scores nodes for one kind of pod. What does not depend on the node is computed once."""

    def __init__(self, requirements: PodRequirements, config: SchedulerConfig) -> None:
        self.requirements = requirements
        self._config = config
        self.expected = estimate(requirements, config.load)
        scorers: Mapping[str, _Scorer] = {
            plugins.FIT: self._by_strategy(config.fit.scoring_strategy or _USUAL),
            plugins.FIT_PLUS: self._fit_plus,
            plugins.SCARCE: self._scarce,
            plugins.LOAD: self._load,
            plugins.NUMA: self._numa,
            plugins.DEVICES: self._devices,
        }
        self._scorers = [(k, n, scorers[k]) for k, n in config.weights.items() if k in scorers]
        self._whole_node = self._by_strategy(config.numa.scoring_strategy or _USUAL)

    def score_node(self, node: NodeInfo, load: NodeLoad | None, fit: Fit) -> NodeScore:
        scores = {}
        points = 0
        for name, weight, scorer in self._scorers:
            scores[name] = plugin_score = scorer(node, load, fit)
            points += weight * plugin_score
        return NodeScore(fit, scores, points)

    def _used(self, name: str, node: NodeInfo, fit: Fit) -> int:
        """Return the node's use with the pod.

        What it takes from a reservation is counted already.
        """
        asked = self.requirements.scored[name]
        reserved = min(asked, fit.reservation_info.left.get(name, 0)) if fit.reservation_info else 0
        return node.scored.get(name, 0) + asked - reserved

    def _by_strategy(self, strategy: ScoringStrategy) -> _Scorer:
        weights = strategy.weights(EQUAL_WEIGHTS)
        counted = [(name, n) for name, n in weights.items() if name in self.requirements.scored]

        def scorer(node: NodeInfo, load: NodeLoad | None, fit: Fit) -> int:
            has = node.properties.allocatable
            terms = [(n, self._used(name, node, fit), has.get(name, 0)) for name, n in counted]
            return score(strategy.type, terms)

        return scorer

    def _fit_plus(self, node: NodeInfo, load: NodeLoad | None, fit: Fit) -> int:
        total = weights = 0
        for name, treatment in self._config.fit_plus.resources.items():
            if name in self.requirements.requests:
                term = 1, self._used(name, node, fit), node.properties.allocatable.get(name, 0)
                total += treatment.weight * score(treatment.type, [term])
                weights += treatment.weight
        return total // weights if weights else BEST

    def _scarce(self, node: NodeInfo, load: NodeLoad | None, fit: Fit) -> int:
        has = node.properties.allocatable
        asked = self.requirements.requests
        unwanted = {name for name, n in has.items() if n and name not in asked} - {keys.PODS}
        wasted = len(unwanted.intersection(self._config.scarce.resources))
        return BEST * (len(unwanted) - wasted) // len(unwanted) if wasted else BEST

    def _load(self, node: NodeInfo, load: NodeLoad | None, fit: Fit) -> int:
        return load.score(self.requirements, self.expected) if load else 0

    def _numa(self, node: NodeInfo, load: NodeLoad | None, fit: Fit) -> int:
        """Score the NUMA nodes that the pod would get, or else the whole node."""
        if not (fit.allocation and fit.allocation.numa):
            return self._whole_node(node, load, fit)
        strategy = self._config.numa.scoring_strategy or _USUAL
        others = tuple(
            reservation_info
            for reservation_info in node.active_reservations
            if reservation_info is not fit.reservation_info
        )
        zones = FreeResources(
            node.allocator_cache_with(
                others if fit.reservation_info else node.active_reservations
            ).state
        ).zones
        shares = [(zones[zone], share) for zone, share in fit.allocation.numa.items()]
        terms = (
            (
                weight,
                sum(zone.used.get(name, 0) + share.get(name, 0) for zone, share in shares),
                sum(zone.capacity.get(name, 0) for zone, _ in shares),
            )
            for name, weight in strategy.weights(EQUAL_WEIGHTS).items()
            if name in self.requirements.requests
        )
        return score(strategy.type, terms)

    def _devices(self, node: NodeInfo, load: NodeLoad | None, fit: Fit) -> int:
        """Score all the node's devices of the types that the pod gets.

        By default GPUs are packed.
        """
        if not (fit.allocation and (grants := fit.allocation.devices)):
            return 0
        kinds = {grant.type for grant in grants}
        state = node.allocator_cache.state
        usual = ScoringStrategy(Scoring.MOST_ALLOCATED) if DeviceType.GPU in kinds else _USUAL
        strategy = self._config.devices.scoring_strategy or usual
        held = [
            grant
            for allocation in state.ledger.values()
            for grant in allocation.devices
            if grant.type in kinds
        ]
        if not fit.reservation_info:
            held += grants
        devices = [
            device
            for device in state.inventory.devices
            if device.type in kinds and not device.obstacle
        ]
        used = add_up(grant.resources for grant in held)
        capacity = add_up(device.resources for device in devices)
        weights = strategy.weights(_DEVICE_WEIGHTS).items()
        return score(strategy.type, [(n, used.get(k, 0), capacity.get(k, 0)) for k, n in weights])


def totals(
    node_scores: Sequence[NodeScore], requirements: PodRequirements, config: SchedulerConfig
) -> list[float]:
    """Return the weighted mean for each node, from 0 to 100."""
    weight = config.weights.get(plugins.RESERVATION, 0)
    # Packing chooses the nodes that are scored, and gives no points.
    other_weights = sum(config.weights.values()) - weight - config.weights.get(plugins.PACKING, 0)
    if not (weight and any(map(attrgetter("fit.reservation_info"), node_scores))):
        return list(
            map(truediv, map(attrgetter("points"), node_scores), repeat(other_weights or 1))
        )
    points = zip(node_scores, reservation_scores(node_scores, requirements), strict=True)
    return [
        (node_score.points + weight * reservation_score) / (other_weights + weight)
        for node_score, reservation_score in points
    ]


def reservation_scores(
    node_scores: Sequence[NodeScore], requirements: PodRequirements
) -> list[int]:
    """Score each node's reservation: the lowest order is best, and then the fullest.

    Any reservation is far better than none.
    """
    reservation_infos = [node_score.fit.reservation_info for node_score in node_scores]
    first = min(
        (r.reservation.order for r in reservation_infos if r and r.reservation.order), default=None
    )
    merits = [
        0
        if not reservation_info
        else 3 * BEST
        if reservation_info.reservation.order == first
        else BEST + fullness(reservation_info, requirements)
        for reservation_info in reservation_infos
    ]
    best = max(merits) or 1
    return [BEST * merit // best for merit in merits]


def for_extender(means: Iterable[float]) -> dict[float, int]:
    """Map each mean to the protocol's 0 to 10.

    Such coarse steps would hide most differences, so the best mean gets one more.
    """
    distinct = set(means)
    best = max(distinct, default=0)
    steps = (_EXTENDERS_BEST - 1) / BEST
    return {mean: int(mean * steps) + (1 if mean == best else 0) for mean in distinct}
