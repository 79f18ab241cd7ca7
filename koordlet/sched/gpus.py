"""Rank groups of GPUs by the partition table, or else by the PCIe and NUMA tree."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from koordlet.api.device_types import DeviceType
from koordlet.api.devices import PartitionChoice, PartitionSpec, Scope
from koordlet.api.partitions import Partition
from koordlet.model.device import ANYWHERE, Device
from koordlet.sched.device_requests import DeviceRequest
from koordlet.sched.free import FreeResources

Pool = list[Device]  # cards that can be used together, the best first
Rank = list[Pool]  # pools that are equally well connected, the best packing first


def is_bound_to_table(
    request: DeviceRequest, spec: PartitionSpec | None, free: FreeResources
) -> bool:
    return not request.is_share and (spec is not None or free.node.inventory.honor_partitions)


def ranks(
    request: DeviceRequest, spec: PartitionSpec | None, cards: Pool, free: FreeResources
) -> Iterator[Rank]:
    """Yield pools of cards, the best connected first.

    `cards` are those that could each take their part of the request, in order of score.
    """
    required = request.hint.required_topology_scope
    if request.is_share:
        yield [cards]
        return
    by_minor = {card.minor: card for card in cards}
    for partitions in _partitions_by_score(request.count, spec or PartitionSpec(), free):
        pools = [
            [by_minor[m] for m in p.minors] for p in partitions if by_minor.keys() >= set(p.minors)
        ]
        yield [pool for pool in pools if request.count == 1 or _is_one_scope(pool, required)]
    if is_bound_to_table(request, spec, free):
        return

    by_minor_order = sorted(cards, key=lambda card: card.minor)
    for scope in (Scope.SWITCH, Scope.NUMA_NODE, Scope.MACHINE):
        roomy = [pool for pool in in_scopes(by_minor_order, scope) if len(pool) >= request.count]
        yield sorted(roomy, key=lambda pool: _tree_order(pool[0], scope, free))
        if scope is required and request.count > 1:
            return


def in_scopes(cards: Pool, scope: Scope) -> list[Pool]:
    """Divide cards into pools that are each within one scope, keeping their order."""
    groups: dict[object, Pool] = {}
    for card in cards:
        if (name := _scope_name(card, scope)) is not None:
            groups.setdefault(name, []).append(card)
    return list(groups.values())


def _scope_name(card: Device, scope: Scope) -> object:
    """Return what identifies the card's switch, NUMA node or other scope.

    None if it is not known.
    """
    if scope is Scope.DEVICE:
        return card.id
    if scope is Scope.SWITCH:
        return (card.node, card.switch) if card.switch else None
    if scope is Scope.NUMA_NODE:
        return None if card.node == ANYWHERE else card.node
    return 0


def _is_one_scope(pool: Pool, scope: Scope) -> bool:
    names = {_scope_name(card, scope) for card in pool}
    return len(names) == 1 and None not in names


def _tree_order(card: Device, scope: Scope, free: FreeResources) -> tuple[int, int, str]:
    return -partly_used(card, free, scope), card.node, card.switch


def partly_used(card: Device, free: FreeResources, scope: Scope = Scope.SWITCH) -> int:
    """Count the scopes above a card that have a card in use.

    Filling those keeps other scopes entirely free.
    """
    on_switch = scope is Scope.SWITCH and (card.type, card.switch) in free.used_switches
    return on_switch + ((card.type, card.node) in free.used_nodes)


def _partitions_by_score(
    size: int, spec: PartitionSpec, free: FreeResources
) -> Iterator[list[Partition]]:
    """Yield the table's partitions of one size, a score at a time.

    Within a score, those that break up the fewest free partitions come first.
    """
    table = free.node.inventory.partitions
    entries = sorted((p for p in table if len(p.minors) == size), key=lambda p: -p.allocation_score)
    if not entries:
        return
    gpus = free.node.inventory.by_type[DeviceType.GPU]
    unused = {card.minor for card in gpus if free.is_unused(card) and not card.obstacle}
    best = [p for p in _best_of_each_size(table) if len(p.minors) >= max(size, 2)]
    intact = [(set(p.minors), _worth(p)) for p in best if unused.issuperset(p.minors)]

    def spoilt(partition: Partition) -> int:
        return sum(worth for minors, worth in intact if not minors.isdisjoint(partition.minors))

    least = spec.ring_bus_bandwidth or 0
    for _, partitions in groupby(entries, key=lambda p: p.allocation_score):
        yield sorted((p for p in partitions if (p.ring_bus_bandwidth or 0) >= least), key=spoilt)
        if spec.allocate_policy is PartitionChoice.RESTRICTED:
            return


def _best_of_each_size(table: Sequence[Partition]) -> list[Partition]:
    top: dict[int, int] = {}
    for partition in table:
        top[len(partition.minors)] = max(
            top.get(len(partition.minors), 0), partition.allocation_score
        )
    return [
        partition for partition in table if partition.allocation_score == top[len(partition.minors)]
    ]


def _worth(partition: Partition) -> int:
    """Weigh a free partition: 1 for a pair, and a hundred times as much at each doubling."""
    doublings = len(partition.minors).bit_length() - 2
    return int(100**doublings) * max(partition.allocation_score, 1)
