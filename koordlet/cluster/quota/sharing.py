"""Share one resource among sibling quotas.

Each gets what it requests up to its min, and the rest is lent by weight. There may be thousands of
siblings, so they are kept sorted in the order in which lending would satisfy them.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, compress, groupby
from typing import NamedTuple


class Bid(NamedTuple):
    floor: int  # its min
    request: int
    weight: int

    @property
    def start(self) -> int:
        return min(self.floor, self.request)


class SharePool:
    def __init__(
        self, bids: Mapping[str, Bid] | None = None, *, scales_floors: bool = True
    ) -> None:
        self.bids: dict[str, Bid] = {}
        self._scales_floors = scales_floors
        self._started = 0
        # Those that would borrow, by what they want for their weight. The lists run in step.
        self._order: list[tuple[float, str]] = []
        self._wants: list[int] = []
        self._weights: list[int] = []
        self._solved: tuple[int, Callable[[str], int]] | None = None  # for that total
        for name, bid in (bids or {}).items():
            self.put(name, bid)

    def put(self, name: str, bid: Bid | None) -> None:
        self._solved = None
        if old := self.bids.pop(name, None):
            self._started -= old.start
            if key := _key(name, old):
                place = bisect_left(self._order, key)
                del self._order[place], self._wants[place], self._weights[place]
        if bid:
            self.bids[name] = bid
            self._started += bid.start
            if key := _key(name, bid):
                place = bisect_left(self._order, key)
                self._order.insert(place, key)
                self._wants.insert(place, bid.request - bid.start)
                self._weights.insert(place, bid.weight)

    def share(self, name: str, total: int) -> int:
        if not self._solved or self._solved[0] != total:
            is_short = self._scales_floors and self._started > total
            self._solved = total, self._shrink(total) if is_short else self._lend(total)
        return self._solved[1](name)

    def _shrink(self, total: int) -> Callable[[str], int]:
        """Share a total that is less than the mins, which shrink in proportion."""
        names = list(self.bids)
        part = _apportion(total, [bid.floor for bid in self.bids.values()], names.__getitem__)
        shrunk = {
            name: bid._replace(floor=part(name, bid.floor)) for name, bid in self.bids.items()
        }
        return SharePool(shrunk)._lend(total)

    def _lend(self, total: int) -> Callable[[str], int]:
        order = self._order
        wants = self._wants
        weights = self._weights
        spare = max(total - self._started, 0)
        total_weight = sum(weights)
        wanted = [0, *accumulate(wants)]
        weighed = [0, *accumulate(weights)]

        def stays_short(n: int) -> bool:
            """Return whether borrower n wants more than its share of what earlier ones leave."""
            return wants[n] * (total_weight - weighed[n]) > (spare - wanted[n]) * weights[n]

        filled = bisect_left(range(len(order)), True, key=stays_short)
        borrowed = _apportion(
            spare - wanted[filled], weights[filled:], lambda n: order[filled + n][1]
        )

        def share(name: str) -> int:
            bid = self.bids[name]
            if not (key := _key(name, bid)):
                return bid.start
            if filled == len(order) or key < order[filled]:
                return bid.request
            return min(bid.start + borrowed(name, bid.weight), bid.request)

        return share


def _key(name: str, bid: Bid) -> tuple[float, str] | None:
    wanted = bid.request - bid.start
    return (wanted / bid.weight, name) if wanted and bid.weight else None


def _apportion(
    total: int, weights: Sequence[int], name_at: Callable[[int], str]
) -> Callable[[str, int], int]:
    """Return a function that gives each name its whole-number share of a total, by weight.

    The largest remainders get the odd units, and ties go by name.
    """
    total_weight = sum(weights) or 1
    counts = Counter(weights)  # many have the same weight
    remainders = {weight: total * weight % total_weight for weight in counts}
    odd = sum(remainders[weight] * count for weight, count in counts.items()) // total_weight
    least = total_weight
    last = ""  # the last to get one
    ranked = sorted(counts, key=remainders.__getitem__, reverse=True)
    for remainder, group in groupby(ranked, remainders.__getitem__):
        tied = set(group)
        count = sum(map(counts.__getitem__, tied))
        if 0 < odd <= count:
            places = compress(range(len(weights)), map(tied.__contains__, weights))
            least = remainder
            last = sorted(map(name_at, places))[odd - 1]
        if (odd := odd - count) <= 0:
            break

    def part(name: str, weight: int) -> int:
        amount, remainder = divmod(total * weight, total_weight)
        gets_odd_unit = remainder > least or (remainder == least and name <= last)
        return amount + 1 if gets_odd_unit else amount

    return part
