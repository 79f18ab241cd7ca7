"""What is free on a GPU node, and the ways in which a pod could take some of it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import WHOLE
from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.node_properties import NodeProperties
from koordlet.cluster.packing.demand import Demand
from koordlet.model.device import Device

CardSet = int  # a bit for each of a node's cards
_MOST_PLUGIN_CARDS = 64  # a plugin that slices cards may advertise thousands


class Wiring(NamedTuple):
    """Which of a node's cards work well together."""

    numa_nodes: tuple[CardSet, ...]
    partitions: tuple[CardSet, ...] = ()

    def groups_for(self, count: int) -> list[CardSet]:
        """Return the sets within which so many cards are well connected."""
        partitions = [cards for cards in self.partitions if cards.bit_count() == count]
        near = [cards for cards in self.numa_nodes if cards.bit_count() >= count]
        return partitions or near or [sum(self.numa_nodes)]


class NodeSize(NamedTuple):
    cards: int
    cpu_millis: int
    memory_bytes: int

    def holds(self, demand: Demand) -> bool:
        return (
            demand.cards <= self.cards
            and demand.cpu_millis <= self.cpu_millis
            and demand.memory_bytes <= self.memory_bytes
        )


class Room(NamedTuple):
    cpu_millis: int
    memory_bytes: int
    unused: CardSet
    slices: tuple[int, ...]  # the percent that is left of each card in use, if any is
    wiring: Wiring
    card_bytes: int = 0  # 0 if it is not known

    @property
    def percent(self) -> int:
        return WHOLE * self.unused.bit_count() + sum(self.slices)


class Outcome(NamedTuple):
    """The cards that are left after one way of placing a pod."""

    unused: CardSet
    slices: tuple[int, ...]
    taken_from: int = 0  # for a share of one card: the percent that the card had left


def usable_cards(properties: NodeProperties) -> list[Device]:
    cards = properties.hardware.state.inventory.by_type[DeviceType.GPU]
    return [card for card in cards if not card.obstacle]


def size_of(properties: NodeProperties) -> NodeSize:
    allocatable = properties.allocatable
    cards = len(usable_cards(properties)) or _whole_cards(allocatable)
    return NodeSize(cards, allocatable.get(keys.CPU, 0), allocatable.get(keys.MEMORY, 0))


def has_gpus(properties: NodeProperties) -> bool:
    return any(map(properties.allocatable.get, keys.ANY_GPU))


def left_on_cards(node: NodeInfo) -> dict[str, int]:
    """Return the percent that is left of each card, by its id."""
    allocations = [placed_pod.allocation for placed_pod in node.pods.values()]
    allocations += (reservation_info.allocation for reservation_info in node.active_reservations)
    used: dict[str, Counter[str]] = {}
    for allocation in filter(None, allocations):
        for grant in allocation.devices:
            if grant.type is DeviceType.GPU:
                used.setdefault(grant.id, Counter()).update(grant.resources)
    left = dict.fromkeys((card.id for card in usable_cards(node.properties)), WHOLE)
    for card in left.keys() & used.keys():
        taken = max(used[card][keys.GPU_RATIO], used[card][keys.GPU_CORE], 1)
        left[card] = max(WHOLE - taken, 0)
    return left


def room_of(node: NodeInfo) -> Room:
    free = node.free
    cpu_millis = max(free.get(keys.CPU, 0), 0)
    memory_bytes = max(free.get(keys.MEMORY, 0), 0)
    if not (cards := usable_cards(node.properties)):  # a device plugin serves them
        everyone = _first(_whole_cards(node.properties.allocatable))
        return Room(cpu_millis, memory_bytes, _first(_whole_cards(free)), (), Wiring((everyone,)))

    left = left_on_cards(node)
    bits = {card.minor: 1 << place for place, card in enumerate(cards)}
    numa_nodes = Counter[int]()
    for card in cards:
        numa_nodes[card.node] |= bits[card.minor]
    partitions = tuple(
        sum(map(bits.__getitem__, set(partition.minors)))
        for partition in node.properties.hardware.state.inventory.partitions
        if bits.keys() >= set(partition.minors)
    )
    return Room(
        cpu_millis,
        memory_bytes,
        sum(bits[card.minor] for card in cards if left[card.id] == WHOLE),
        tuple(percent for percent in left.values() if 0 < percent < WHOLE),
        Wiring(tuple(numa_nodes.values()), partitions),
        max(card.resources.get(keys.GPU_MEMORY, 0) for card in cards),
    )


def _whole_cards(amounts: Mapping[str, int]) -> int:
    count = sum(amounts.get(name, 0) for name in keys.WHOLE_GPUS)
    return min(max(count, 0), _MOST_PLUGIN_CARDS)


def _first(count: int) -> CardSet:
    return (1 << count) - 1


def outcomes(room: Room, demand: Demand) -> Iterator[Outcome]:
    """Yield the ways to give a pod its cards. The allocator has the last word on whether it can."""
    share = demand.share
    if not demand.cards:
        yield Outcome(room.unused, room.slices)
        return
    if share > WHOLE:
        return
    roomy = sorted(left for left in room.slices if left >= share)
    if demand.cards == 1:
        for left in dict.fromkeys(roomy):
            yield Outcome(room.unused, _after_taking(room.slices, [left], share), left)
        roomy = []
    roomy = roomy[: demand.cards]
    fresh = demand.cards - len(roomy)
    slices = (*_after_taking(room.slices, roomy, share), *[WHOLE - share] * min(fresh, WHOLE))
    for unused in _after_opening(room.unused, fresh, room.wiring):
        yield Outcome(unused, slices, WHOLE)


def _after_taking(slices: tuple[int, ...], chosen: list[int], share: int) -> tuple[int, ...]:
    rest = list(slices)
    for left in chosen:
        rest.remove(left)
    return (*rest, *(left - share for left in chosen))


@lru_cache(maxsize=1 << 14)
def _after_opening(unused: CardSet, count: int, wiring: Wiring) -> tuple[CardSet, ...]:
    """Return what is left unused after taking so many cards, from each group that has them."""
    if count > unused.bit_count():
        return ()
    pools = [unused & group for group in wiring.groups_for(count)]
    roomy = [pool for pool in pools if pool.bit_count() >= count] or [unused]
    return tuple(unused & ~lowest(pool, count) for pool in roomy)


def lowest(cards: CardSet, count: int) -> CardSet:
    """Return the first so many of these cards."""
    rest = cards
    for _ in range(count):
        rest &= rest - 1
    return cards ^ rest
