"""Estimate how much of a node's free GPU capacity is stranded, given the cluster's mix of pods.

Fragmentation Gradient Descent (Weng et al., USENIX ATC 2023) asks whether one more typical pod
would fit. This looks further ahead, to how full each card and each node will end up. All amounts
are in percent of a card.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate

from koordlet.api.devices import WHOLE
from koordlet.cluster.packing.demand import Demand
from koordlet.cluster.packing.room import CardSet, Wiring, lowest

# How many pods are expected to pass by a card before it stops filling.
_OFFERS = 50
# Pods with average needs would just use a node's last GPUs and CPUs up together, but they come in
# no such order. So a shortfall counts for more than its size.
_SHORTFALL_WEIGHT = 1.5
_BADLY_CONNECTED_WEIGHT = 0.5  # such cards are slower together, but a pod would still take them
# Large pods are rare, so a small share of them is expected even before one has been seen. That is
# enough to break ties in favour of leaving cards and nodes whole.
_UNSEEN_GROUPS = {2: 0.0005, 4: 0.0005, 8: 0.001}
_UNSEEN_WHOLE_CARDS = 0.0025


class _Needs:
    """How much of a resource, such as CPU, the GPU pods need beside their cards."""

    def __init__(self, pods: Iterable[tuple[int, int, float]]) -> None:
        """Each of `pods` has a kind's amount, its percent of a card, and its share of the mix."""
        kinds = [kind for kind in pods if kind[0]]
        by_rate = sorted((amount / percent, share) for amount, percent, share in kinds)
        by_amount = sorted((amount, share) for amount, _, share in kinds)
        self._rates = [rate for rate, _ in by_rate]
        self._share_above_rate = _sums_from_each(share for _, share in by_rate)
        self._reach_above_rate = _sums_from_each(share / rate for rate, share in by_rate)
        self._amounts = [amount for amount, _ in by_amount]
        self._share_above_amount = _sums_from_each(share for _, share in by_amount)

    def shortfall(self, free: int, usable: float) -> float:
        """Return how much of the usable capacity a pod's kind could not reach, on average."""
        first = bisect_right(self._rates, free / usable)
        return usable * self._share_above_rate[first] - free * self._reach_above_rate[first]

    def share_above(self, free: int) -> float:
        """Return the share of pods that need more than is free."""
        return self._share_above_amount[bisect_right(self._amounts, free)]


def _sums_from_each(values: Iterable[float]) -> list[float]:
    return [*reversed([*accumulate(reversed([*values]))]), 0]


class Stranding:
    def __init__(self, mix: Mapping[Demand, int]) -> None:
        """`mix` counts the pods that want GPUs."""
        total = sum(mix.values())
        shares = {demand: count / total for demand, count in mix.items()}
        self._filled = _expected_fills(mix)
        self._cpu = _Needs((d.cpu_millis, d.percent, share) for d, share in shares.items())
        self._memory = _Needs((d.memory_bytes, d.percent, share) for d, share in shares.items())
        self._groups = dict(_UNSEEN_GROUPS)  # the share of pods that want so many whole cards
        for demand, share in shares.items():
            if demand.cards > 1 and demand.share == WHOLE:
                self._groups[demand.cards] = self._groups.get(demand.cards, 0) + share
        self._ungrouped = lru_cache(maxsize=1 << 12)(self._count_ungrouped)

    def of(
        self,
        cpu_millis: int,
        memory_bytes: int,
        unused: CardSet,
        slices: tuple[int, ...],
        wiring: Wiring,
    ) -> float:
        """Return what is stranded on a node that has this much free."""
        filled = self._filled
        cards = unused.bit_count()
        sliced = sum(slices)
        free = WHOLE * cards + sliced
        usable = filled[WHOLE] * cards + sum(map(filled.__getitem__, slices))
        if not usable:
            return free
        cpu = self._cpu
        memory = self._memory
        shortfall = max(cpu.shortfall(cpu_millis, usable), memory.shortfall(memory_bytes, usable))
        shut_out = max(cpu.share_above(cpu_millis), memory.share_above(memory_bytes))
        on_the_cards = (
            free - usable + _UNSEEN_WHOLE_CARDS * sliced + self._ungrouped(unused, wiring)
        )
        return on_the_cards + _SHORTFALL_WEIGHT * shortfall + shut_out * usable

    def _count_ungrouped(self, unused: CardSet, wiring: Wiring) -> float:
        """Return what is of no use to pods that want several cards, by their share of the mix."""
        stranded = 0.0
        for count, share in self._groups.items():
            left_over = unused.bit_count() % count
            apart = unused
            for group in wiring.groups_for(count):
                together = (apart & group).bit_count()
                apart &= ~lowest(apart & group, together - together % count)
            badly_connected = apart.bit_count() - left_over
            stranded += share * WHOLE * (left_over + _BADLY_CONNECTED_WEIGHT * badly_connected)
        return stranded


def _expected_fills(mix: Mapping[Demand, int]) -> list[float]:
    """Return, for each amount that may be left on a card, how much of it is likely to be used.

    The card sees pods go by, and takes one only if that leaves it fuller in the end than waiting.
    """
    cards_wanted = Counter[int]()
    for demand, count in mix.items():
        cards_wanted[demand.share] += count * demand.cards
    cards_wanted = cards_wanted or Counter({WHOLE: 1})
    total = cards_wanted.total()
    fills = [0.0]
    for left in range(1, WHOLE + 1):
        offers = [
            (share + fills[left - share], wanted / total)
            for share, wanted in cards_wanted.items()
            if share <= left
        ]
        best = gain = 0.0
        odds = 1 / _OFFERS  # that no further pod comes
        for fill, chance in sorted(offers, reverse=True):
            gain += fill * chance
            odds += chance
            best = max(best, gain / odds)
        # One large gap is at least as useful as two smaller ones.
        split = (fills[part] + fills[left - part] for part in range(1, left // 2 + 1))
        fills.append(max([best, *split]))
    return fills
