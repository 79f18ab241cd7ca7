"""Rank nodes by the GPU capacity that a pod would strand on them, or keep from large pods."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse, groupby
from typing import NamedTuple

from koordlet.api.devices import WHOLE
from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.pods import PodRequirements
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.config import PACKING
from koordlet.cluster.packing.demand import Demand, demand_of
from koordlet.cluster.packing.draining import Draining
from koordlet.cluster.packing.room import (
    NodeSize,
    Room,
    has_gpus,
    left_on_cards,
    outcomes,
    room_of,
    size_of,
)
from koordlet.cluster.packing.stranding import Stranding

_RELEARN_SHARE = 0.2  # the mix is learnt again once this share of its pods has come or gone
_MOST_COSTS = 256  # that are remembered for a node
_FULLER_FIRST = 1e-4  # breaks ties between nodes, for each percent of a card that is free


class PackingCost(NamedTuple):
    stranded: float  # how much more is stranded with the pod, in percent of a card
    taken_from: int = 0  # for a share of one card: how much the best card has left


_NO_FIT = PackingCost(math.inf)


@dataclass(slots=True)
class _RatedRoom:
    room: Room
    stranded: float
    ranks: dict[Demand, float] = field(default_factory=dict)


class Packer:
    def __init__(self, cache: SchedulerCache) -> None:
        self._cache = cache
        self.is_on = PACKING in cache.config.weights
        self._demands: dict[str, Demand] = {}  # of the pods that want GPUs, by UID
        self._changes = 0  # pods that have come or gone since the mix was learnt
        self._learnt_from = 0
        self._came = 0.0  # pods that have got a node; halved whenever the mix is learnt
        self._left = 0.0
        self._stranding = Stranding({})
        self._draining = Draining({}, {}, 0)
        self._gpu_nodes: dict[str, NodeSize] = {}
        self._unsorted: set[str] = set()  # nodes that may have gained or lost their GPUs
        self._rooms: dict[str, _RatedRoom] = {}
        cache.node_listeners.append(self._forget_node)

    @property
    def has_work(self) -> bool:
        return self.is_on and bool(self._sorted_gpu_nodes())

    def set_pod(self, uid: str, old: PodRecord | None, new: PodRecord | None) -> None:
        """Count a running or pending pod in the mix, or stop counting it."""
        was_counted = bool(self._demands.pop(uid, None))
        if new and not new.is_finished and new.pod.requirements.needs_devices:
            demand = demand_of(new.pod.requirements.requests)
            self._demands |= {uid: demand} if demand.cards else {}
        is_counted = uid in self._demands
        self._changes += was_counted != is_counted
        was_running = was_counted and bool(old and old.pod.node)
        is_running = is_counted and bool(new and new.pod.node)
        self._came += is_running and not was_running
        self._left += was_running and not is_running

    def tiers(self, requirements: PodRequirements, names: Collection[str]) -> Iterator[list[str]]:
        """Yield the nodes in groups that are equally good for a pod, the best first.

        A pod that wants no GPU goes first to the nodes that have none.
        """
        if not self.has_work:
            yield list(names)
            return
        gpu_nodes = self._gpu_nodes
        self._learn()
        demand = demand_of(requirements.requests)
        if not demand.cards:
            yield list(filterfalse(gpu_nodes.__contains__, names))
        ranks = {name: self._rank(name, demand) for name in filter(gpu_nodes.__contains__, names)}
        for _, tier in groupby(sorted(ranks, key=ranks.__getitem__), key=ranks.__getitem__):
            yield list(tier)
        if demand.cards:
            yield list(filterfalse(gpu_nodes.__contains__, names))

    def cost(self, requirements: PodRequirements, node: NodeInfo) -> PackingCost:
        """Return what a pod would strand on a node, which may be a hypothetical one."""
        if not (self.is_on and has_gpus(node.properties)):
            return PackingCost(0)
        self._learn()
        return self._cost(self._rated(node), demand_of(requirements.requests))

    def best_cards(self, requirements: PodRequirements, node: NodeInfo) -> set[str]:
        """Return the ids of the best cards for a share of one. Empty if there is no preference."""
        demand = demand_of(requirements.requests)
        if demand.cards != 1 or not (wanted := self.cost(requirements, node).taken_from):
            return set()
        return {card for card, left in left_on_cards(node).items() if left == wanted}

    def _forget_node(self, name: str) -> None:
        self._rooms.pop(name, None)
        self._unsorted.add(name)

    def _sorted_gpu_nodes(self) -> dict[str, NodeSize]:
        while self._unsorted:
            name = self._unsorted.pop()
            if (properties := self._cache.properties(name)) and has_gpus(properties):
                self._gpu_nodes[name] = size_of(properties)
            else:
                self._gpu_nodes.pop(name, None)
        return self._gpu_nodes

    def _learn(self) -> None:
        if self._changes <= _RELEARN_SHARE * self._learnt_from:
            return
        kinds = Counter(self._demands.values())
        card_bytes = self._usual_card_bytes() if any(kind.gpu_bytes for kind in kinds) else 0
        sizes = Counter(self._sorted_gpu_nodes().values())
        mix = Counter[Demand]()
        for kind, count in kinds.items():
            demand = kind.on_cards_of(card_bytes)
            # Else one pod with a mistyped request would outweigh all the others.
            if demand.share <= WHOLE and any(size.holds(demand) for size in sizes):
                mix[demand] += count
        self._stranding = Stranding(mix)
        turnover = self._left / max(self._came, 1)
        self._draining = Draining(mix, sizes, turnover)
        self._came /= 2
        self._left /= 2
        self._learnt_from = len(self._demands)
        self._changes = 0
        self._rooms = {name: self._rate(rated.room) for name, rated in self._rooms.items()}

    def _usual_card_bytes(self) -> int:
        nodes = filter(None, map(self._cache.node_info, self._sorted_gpu_nodes()))
        sizes = Counter(self._rated(node).room.card_bytes for node in nodes)
        return max(sorted(sizes), key=sizes.__getitem__, default=0)

    def _rate(self, room: Room) -> _RatedRoom:
        cards = room.unused, room.slices, room.wiring
        return _RatedRoom(room, self._stranding.of(room.cpu_millis, room.memory_bytes, *cards))

    def _rated(self, node: NodeInfo) -> _RatedRoom:
        name = node.properties.name
        if node is not self._cache.node_info(name):
            return self._rate(room_of(node))
        if name not in self._rooms:
            self._rooms[name] = self._rate(room_of(node))
        return self._rooms[name]

    def _rank(self, name: str, demand: Demand) -> float:
        if not (rated := self._rooms.get(name)):
            node = self._cache.node_info(name)
            assert node
            rated = self._rated(node)
        if (rank := rated.ranks.get(demand)) is not None:
            return rank
        rank = self._cost(rated, demand).stranded
        if demand.cards:
            worth = partial(self._draining.worth, self._gpu_nodes[name])
            free = rated.room.percent
            taken = demand.on_cards_of(rated.room.card_bytes).percent
            rank = round(rank + worth(free) - worth(free - taken) + _FULLER_FIRST * free, 6)
        elif rank < math.inf:
            # Less than a percent of a card is no reason to put a service's replicas together.
            rank = math.floor(max(rank, 0))
        if len(rated.ranks) >= _MOST_COSTS:
            rated.ranks.clear()
        rated.ranks[demand] = rank
        return rank

    def _cost(self, rated: _RatedRoom, demand: Demand) -> PackingCost:
        room = rated.room
        cpu_millis = room.cpu_millis - demand.cpu_millis
        memory_bytes = room.memory_bytes - demand.memory_bytes
        if cpu_millis < 0 or memory_bytes < 0:
            return _NO_FIT
        best = _NO_FIT
        for unused, slices, taken_from in outcomes(room, demand.on_cards_of(room.card_bytes)):
            after = self._stranding.of(cpu_millis, memory_bytes, unused, slices, room.wiring)
            if after - rated.stranded < best.stranded - 1e-9:  # in a tie, the fullest card
                best = PackingCost(after - rated.stranded, taken_from)
        return best
