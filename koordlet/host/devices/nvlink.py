"""Derive a GPU partition table from the NVLinks between cards."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from koordlet.api.partitions import Partition
from koordlet.model.device import Device

_LINK = "NVLink"
_LARGEST_MESH = 8  # more cards than this are joined by switches


def partitions_of(
    cards: Sequence[Device], links: Mapping[str, Sequence[str]]
) -> tuple[Partition, ...]:
    """Return the partitions.

    `links` has, by card id, the PCI address at the far end of each active link.
    """
    by_address = {card.bus_id: card for card in cards if card.bus_id}
    direct: Counter[tuple[int, int]] = Counter()
    switched = []
    in_order = sorted(cards, key=lambda card: (card.node, card.bus_id, card.minor))
    for card in in_order:
        peers = [by_address.get(address) for address in links.get(card.id, ())]
        direct.update((card.minor, peer.minor) for peer in peers if peer)
        if peers and not any(peers):
            switched.append(card)
    if switched:  # a card that is down has no links, and must not shift the others' blocks
        switched = [card for card in in_order if card in switched or card.fault]
    groups = [*_blocks([card.minor for card in switched]), *_meshes(direct)]
    singles = (Partition((card.minor,), _LINK, allocation_score=1) for card in cards)
    return (*singles, *groups) if groups else ()


def _blocks(minors: list[int]) -> Iterator[Partition]:
    """Yield aligned blocks of 2, 4, 8...

    cards in PCI order. Through NVSwitches all cards are equally near.
    """
    size = 2
    while size <= len(minors):
        for first in range(0, len(minors) - size + 1, size):
            yield Partition(tuple(sorted(minors[first : first + size])), _LINK, allocation_score=1)
        size *= 2


def _meshes(direct: Counter[tuple[int, int]]) -> Iterator[Partition]:
    """Yield fully connected groups, scored by the fewest links between any two of their cards."""
    islands: list[set[int]] = []
    for pair in direct:
        touching = [island for island in islands if island & set(pair)]
        islands = [other for other in islands if other not in touching] + [
            set(pair).union(*touching)
        ]
    for island in sorted(map(sorted, islands)):
        sizes = (2, 4) if len(island) <= _LARGEST_MESH else (2,)
        for size in (size for size in sizes if size < len(island)):
            for group in combinations(island, size):
                if fewest := min(direct[pair] for pair in combinations(group, 2)):
                    yield Partition(group, _LINK, allocation_score=fewest)
        fewest = min(direct[pair] for pair in combinations(island, 2))
        yield Partition(tuple(island), _LINK, allocation_score=max(fewest, 1))
