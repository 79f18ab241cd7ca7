"""Best fit and FGD, as "Beware of Fragmentation" (Weng et al., USENIX ATC 2023) defines them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from bench.packing.trace import Machine, Task

_POPULAR = 0.95  # FGD's target workload is the commonest tasks that make up this share
_MOST_CPU_MILLIS = 128_000  # of any node, by which best fit normalizes
_MOST_PERCENT = 800


class _Free(NamedTuple):
    cpu_millis: int
    memory_mib: int
    cards: tuple[int, ...]  # the percent that is left of each

    def after(self, task: Task, cards: Sequence[int], sign: int = 1) -> "_Free":
        return _Free(
            self.cpu_millis - sign * task.cpu_millis,
            self.memory_mib - sign * task.memory_mib,
            tuple(n - sign * task.share * (card in cards) for card, n in enumerate(self.cards)),
        )

    def ways(self, task: Task) -> Iterator[list[int]]:
        """Yield each set of cards that the task could have, the fullest first."""
        if task.cpu_millis > self.cpu_millis or task.memory_mib > self.memory_mib:
            return
        roomy = [card for card, left in enumerate(self.cards) if left >= task.share]
        if task.cards == 1:
            by_left = {self.cards[card]: card for card in roomy}
            yield from ([by_left[left]] for left in sorted(by_left))
        elif len(roomy) >= task.cards:
            yield roomy[: task.cards]


class Place(NamedTuple):
    node: int
    cards: list[int]


class BestFit:
    """Choose the node with the least CPU and GPU left, and its fullest card that has room."""

    def __init__(self, nodes: Sequence[Machine], mix: Sequence[Task]) -> None:
        self._free = [_Free(n.cpu_millis, n.memory_mib, (100,) * n.gpus) for n in nodes]
        self._best_way = cache(self._find_best_way)

    def place(self, task: Task) -> Place | None:
        options = (
            (way[0], node, way[1])
            for node, free in enumerate(self._free)
            if (way := self._best_way(free, task))
        )
        if not (best := min(options, default=None)):
            return None
        _, node, cards = best
        self._free[node] = self._free[node].after(task, cards)
        return Place(node, cards)

    def release(self, task: Task, place: Place) -> None:
        self._free[place.node] = self._free[place.node].after(task, place.cards, -1)

    def _find_best_way(self, free: _Free, task: Task) -> tuple[object, list[int]] | None:
        ways = [(self._cost(free, free.after(task, cards)), cards) for cards in free.ways(task)]
        return min(ways, key=lambda way: way[0], default=None)

    def _cost(self, before: _Free, after: _Free) -> tuple[float, ...]:
        return (after.cpu_millis / _MOST_CPU_MILLIS + sum(after.cards) / _MOST_PERCENT,)


class Fgd(BestFit):
    """Choose the node and card where expected fragmentation grows least. Best fit breaks ties.

    It is told the mix beforehand.
    """

    def __init__(self, nodes: Sequence[Machine], mix: Sequence[Task]) -> None:
        super().__init__(nodes, mix)
        self._target: dict[Task, int] = {}
        for task, count in Counter(mix).most_common():
            if sum(self._target.values()) < _POPULAR * len(mix):
                self._target[task] = count
        self._fragments = cache(self._count_fragments)

    def _cost(self, before: _Free, after: _Free) -> tuple[float, ...]:
        was, will_be = (
            self._fragments(free.cpu_millis, tuple(sorted(free.cards))) for free in (before, after)
        )
        return will_be - was, *super()._cost(before, after)

    def _count_fragments(self, cpu_millis: int, cards: tuple[int, ...]) -> int:
        """Add up, over the target workload, the free capacity that each task could not use."""
        idle = sum(cards)
        total = 0
        for task, count in self._target.items():
            roomy = [left for left in cards if left >= task.share]
            runs_here = 0 < task.cards <= len(roomy) and task.cpu_millis <= cpu_millis
            total += count * (idle - sum(roomy) if runs_here else idle)
        return total
