"""How good a node is for a pod that fits it, by each plugin from 0 to 100, and then together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from operator import attrgetter, truediv

import msgspec

from koordlet.api import keys
from koordlet.api.devices import DeviceType
from koordlet.api.placement import Scoring
from koordlet.cluster.placing import config as plugins
from koordlet.cluster.placing.config import Config, Strategy
from koordlet.cluster.placing.fitting import Fit, fullness
from koordlet.cluster.placing.load import Load, estimate
from koordlet.cluster.placing.occupancy import Occupancy, add_up
from koordlet.cluster.placing.pods import Demand
from koordlet.model.node import EQUAL_WEIGHTS
from koordlet.sched.free import Free
from koordlet.sched.scoring import score

BEST = 100
_EXTENDERS_BEST = 10
_DEVICE_WEIGHTS = dict.fromkeys((keys.GPU_RATIO, keys.GPU_MEMORY, keys.RDMA, keys.FPGA), 1)
_USUAL = Strategy()
_Scorer = Callable[[Occupancy, Load | None, Fit], int]


class Rating(msgspec.Struct, frozen=True):
    """A fit with its scores. The reservation's depends on the other nodes, and comes later."""

    fit: Fit
    scores: Mapping[str, int]
    points: int  # their weighted sum


class Rater:
    """For one kind of pod. What does not depend on the node is worked out once."""

    def __init__(self, demand: Demand, config: Config) -> None:
        self.demand = demand
        self._config = config
        self.expected = estimate(demand, config.load)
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

    def rate(self, node: Occupancy, load: Load | None, fit: Fit) -> Rating:
        scores = {}
        points = 0
        for name, weight, scorer in self._scorers:
            scores[name] = own = scorer(node, load, fit)
            points += weight * own
        return Rating(fit, scores, points)

    def _used(self, name: str, node: Occupancy, fit: Fit) -> int:
        """With the pod. What it takes out of a reservation was counted already."""
        asked = self.demand.scored[name]
        reserved = min(asked, fit.room.left.get(name, 0)) if fit.room else 0
        return node.scored.get(name, 0) + asked - reserved

    def _by_strategy(self, strategy: Strategy) -> _Scorer:
        weights = strategy.weights(EQUAL_WEIGHTS)
        counted = [(name, n) for name, n in weights.items() if name in self.demand.scored]

        def scorer(node: Occupancy, load: Load | None, fit: Fit) -> int:
            has = node.site.allocatable
            terms = [(n, self._used(name, node, fit), has.get(name, 0)) for name, n in counted]
            return score(strategy.type, terms)

        return scorer

    def _fit_plus(self, node: Occupancy, load: Load | None, fit: Fit) -> int:
        total = weights = 0
        for name, own in self._config.fit_plus.resources.items():
            if name in self.demand.requests:
                term = 1, self._used(name, node, fit), node.site.allocatable.get(name, 0)
                total += own.weight * score(own.type, [term])
                weights += own.weight
        return total // weights if weights else BEST

    def _scarce(self, node: Occupancy, load: Load | None, fit: Fit) -> int:
        has = node.site.allocatable
        asked = self.demand.requests
        unwanted = {name for name, n in has.items() if n and name not in asked} - {keys.PODS}
        wasted = len(unwanted.intersection(self._config.scarce.resources))
        return BEST * (len(unwanted) - wasted) // len(unwanted) if wasted else BEST

    def _load(self, node: Occupancy, load: Load | None, fit: Fit) -> int:
        return load.score(self.demand, self.expected) if load else 0

    def _numa(self, node: Occupancy, load: Load | None, fit: Fit) -> int:
        """Over the NUMA nodes that the pod would get, or else over the whole node."""
        if not (fit.allocation and fit.allocation.numa):
            return self._whole_node(node, load, fit)
        strategy = self._config.numa.scoring_strategy or _USUAL
        others = tuple(room for room in node.kept if room is not fit.room)
        zones = Free(node.stock_beside(others if fit.room else node.kept).state).zones
        own = [(zones[zone], share) for zone, share in fit.allocation.numa.items()]
        terms = (
            (
                weight,
                sum(zone.used.get(name, 0) + share.get(name, 0) for zone, share in own),
                sum(zone.capacity.get(name, 0) for zone, _ in own),
            )
            for name, weight in strategy.weights(EQUAL_WEIGHTS).items()
            if name in self.demand.requests
        )
        return score(strategy.type, terms)

    def _devices(self, node: Occupancy, load: Load | None, fit: Fit) -> int:
        """Over all the node's devices of the pod's kinds. GPUs are packed unless we are told."""
        if not (fit.allocation and (grants := fit.allocation.devices)):
            return 0
        kinds = {grant.type for grant in grants}
        state = node.stock.state
        usual = Strategy(Scoring.MOST_ALLOCATED) if DeviceType.GPU in kinds else _USUAL
        strategy = self._config.devices.scoring_strategy or usual
        held = [one for own in state.ledger.values() for one in own.devices if one.type in kinds]
        held += () if fit.room else grants
        devices = [one for one in state.inventory.devices if one.type in kinds and not one.obstacle]
        used, whole = (add_up(one.resources for one in side) for side in (held, devices))
        weights = strategy.weights(_DEVICE_WEIGHTS).items()
        return score(strategy.type, [(n, used.get(k, 0), whole.get(k, 0)) for k, n in weights])


def totals(ratings: Sequence[Rating], demand: Demand, config: Config) -> list[float]:
    """The weighted mean for each node, from 0 to 100."""
    weight = config.weights.get(plugins.RESERVATION, 0)
    whole = sum(config.weights.values()) - weight
    if not (weight and any(map(attrgetter("fit.room"), ratings))):
        return list(map(truediv, map(attrgetter("points"), ratings), repeat(whole or 1)))
    points = zip(ratings, reservation_scores(ratings, demand), strict=True)
    return [(one.points + weight * own) / (whole + weight) for one, own in points]


def reservation_scores(ratings: Sequence[Rating], demand: Demand) -> list[int]:
    """The lowest order is best, and else the fullest. Any reservation is far better than none."""
    rooms = [one.fit.room for one in ratings]
    first = min((r.reservation.order for r in rooms if r and r.reservation.order), default=None)
    merits = [
        0
        if not room
        else 3 * BEST
        if room.reservation.order == first
        else BEST + fullness(room, demand)
        for room in rooms
    ]
    best = max(merits) or 1
    return [BEST * merit // best for merit in merits]


def for_extender(means: Iterable[float]) -> dict[float, int]:
    """Each from 0 to 10. Such steps would hide most differences, so the best gets one more."""
    distinct = set(means)
    best = max(distinct, default=0)
    steps = (_EXTENDERS_BEST - 1) / BEST
    return {mean: int(mean * steps) + (mean == best) for mean in distinct}
