"""Find sets of rows whose sums cover a need, without trying every set.

A row is what one NUMA node has left of each resource. The search goes depth first, in the order
given, and drops a branch as soon as even its best rows could not cover some resource.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import ge, sub

Row = Sequence[int]
_SCALE = 1 << 20


class GaveUpError(Exception):
    """The budget ran out."""


class SearchBudget:
    """A limit on a search's steps. Covering is NP-hard, and a hook must answer on any machine."""

    def __init__(self, steps: int = 20_000) -> None:
        self._steps = steps

    def spend(self, steps: int = 1) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise GaveUpError


def fewest(amounts: Sequence[int], need: int) -> int | None:
    """Return how few of the amounts add up to the need, or None if all of them fall short."""
    sums = accumulate(sorted(amounts, reverse=True), initial=0)
    return next((count for count, total in enumerate(sums) if total >= need), None)


def covers(
    rows: Sequence[Row], need: Row, size: int, budget: SearchBudget
) -> Iterator[tuple[int, ...]]:
    """Yield every set of `size` rows that covers the need, as indices, in lexical order."""
    short = [column for column, amount in enumerate(need) if amount > 0]
    rows = [_with_total([min(row[c], need[c]) for c in short], need, short) for row in rows]
    need = _with_total([need[column] for column in short], need, short)
    ceilings: dict[int, list[Row]] = {}

    def ceiling(start: int, count: int) -> Row:
        """Return the most that `count` of the rows from `start` on could give in each column."""
        if start not in ceilings:
            columns = (sorted(column, reverse=True) for column in zip(*rows[start:], strict=True))
            ceilings[start] = list(zip(*map(accumulate, columns), strict=True))
        return ceilings[start][count - 1]

    def walk(start: int, count: int, lacking: Row) -> Iterator[tuple[int, ...]]:
        if not count:
            if max(lacking) <= 0:
                yield ()
            return
        failed: list[Row] = []
        for index in range(start, len(rows) - count + 1):
            budget.spend()
            if not all(map(ge, ceiling(index, count), lacking)):
                return
            row = rows[index]
            found = False
            if any(all(map(ge, better, row)) for better in failed):
                continue
            for rest in walk(index + 1, count - 1, tuple(map(sub, lacking, row))):
                found = True
                yield index, *rest
            if not found:
                failed.append(row)

    return walk(0, size, need)


def _with_total(row: list[int], need: Row, short: list[int]) -> Row:
    """Add a column that sums the row's fractions of the need, rounded up.

    It exposes the hard case, where the rows rich in one resource are poor in another.
    """
    fractions = (-(-have * _SCALE // need[c]) for have, c in zip(row, short, strict=True))
    return *row, sum(fractions)
