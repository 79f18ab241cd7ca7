"""Tasks arrive at random, wait if they must, run for as long as the trace's did, and leave."""

import heapq
import random
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import NamedTuple

from bench.packing import ours
from bench.packing.rules import BestFit, Place
from bench.packing.trace import Machine, Task, capacity_percent
from koordlet.cluster.config import SchedulerConfig
from koordlet.cluster.descheduler.config import DefragmentationArgs, DeschedulerConfig
from koordlet.cluster.descheduler.defragmentation import Defragmenter
from koordlet.cluster.descheduler.jobs import Move
from koordlet.cluster.scheduler.filters import Fit
from koordlet.cluster.scheduler.simulation import Simulation

_MOVE_S = 60  # a moved task holds both places for this long, and then goes on where it was
_TICK_S = 10


class Arrival(NamedTuple):
    at_s: float
    task: Task
    runs_s: float


@dataclass(slots=True)
class Waits:
    large_s: float  # the mean for tasks of 8 GPUs
    others_s: float
    moves: int


def arrivals(
    mix: Sequence[Task],
    durations_s: Sequence[float],
    nodes: Sequence[Machine],
    load: float,
    seed: int,
) -> list[Arrival]:
    """Six times as many tasks as run at once. Unhindered, they would use `load` of the GPUs."""
    chance = random.Random(seed)
    at_once = load * capacity_percent(nodes) / statistics.mean(task.percent for task in mix)
    rate = at_once / statistics.mean(durations_s)
    at_s = ours.START_S
    drawn = []
    for _ in range(round(6 * at_once)):
        at_s += chance.expovariate(rate)
        drawn.append(Arrival(at_s, chance.choice(mix), chance.choice(durations_s)))
    return drawn


class _Run(ABC):
    """Waiting tasks are tried again, the oldest first, whenever anything happens."""

    def __init__(self, schedule: Sequence[Arrival]) -> None:
        self.schedule = schedule
        self.now_s = ours.START_S
        self.waiting: list[int] = []  # tasks, by their number
        self.moves = 0
        self._started_s: dict[int, float] = {}
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    def at(self, at_s: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (at_s, next(self._order), action))

    def run(self) -> Waits:
        for number, arrival in enumerate(self.schedule):
            self.at(arrival.at_s, partial(self.arrive, number))
        while self._events:
            self.now_s, _, action = heapq.heappop(self._events)
            action()
            self.prepare()
            for number in list(self.waiting):
                if self.try_to_place(number):
                    self.waiting.remove(number)
                    self._started_s[number] = self.now_s
                    ends_s = self.now_s + self.schedule[number].runs_s
                    self.at(ends_s, partial(self.leave, number))
        waits: dict[bool, list[float]] = {True: [], False: []}
        for number, arrival in enumerate(self.schedule):
            waited_s = self._started_s.get(number, self.now_s) - arrival.at_s
            waits[arrival.task.cards == 8].append(waited_s)
        return Waits(statistics.mean(waits[True]), statistics.mean(waits[False]), self.moves)

    def arrive(self, number: int) -> None:
        self.waiting.append(number)

    @abstractmethod
    def prepare(self) -> None:
        """Called before the waiting tasks are tried."""

    @abstractmethod
    def try_to_place(self, number: int) -> bool:
        """Start a task if a node has room for it. Return whether one had."""

    @abstractmethod
    def leave(self, number: int) -> None:
        """Free a finished task's room."""


class RuleRun(_Run):
    def __init__(self, schedule: Sequence[Arrival], rule: BestFit) -> None:
        super().__init__(schedule)
        self._rule = rule
        self._places: dict[int, Place] = {}
        self._unfit: set[Task] = set()

    def prepare(self) -> None:
        """A plain rule keeps no room for waiting tasks, so it has nothing to prepare."""

    def try_to_place(self, number: int) -> bool:
        task = self.schedule[number].task
        if task in self._unfit or not (place := self._rule.place(task)):
            self._unfit.add(task)
            return False
        self._places[number] = place
        return True

    def leave(self, number: int) -> None:
        self._rule.release(self.schedule[number].task, self._places.pop(number))
        self._unfit.clear()


class OurRun(_Run):
    """The cluster role's packing and waiting line, and its defragmenting if asked, by default."""

    def __init__(self, schedule: Sequence[Arrival], nodes: Sequence[Machine], *, defragments: bool):
        super().__init__(schedule)
        self._state = ours.state_with(nodes, SchedulerConfig())
        self._simulation = Simulation(self._state, explains=False)
        self._uids: dict[int, str] = {}  # a moved task has a new pod
        self._delays_s: dict[int, float] = {}
        self._unfit: set[Task] = set()
        self._descheduler = DeschedulerConfig(defragmentation=DefragmentationArgs())
        self._repeat(_TICK_S, lambda: None)
        if defragments:
            self._repeat(self._descheduler.overall.descheduling_interval, self._defragment)

    def _repeat(self, interval_s: float, action: Callable[[], None]) -> None:
        def tick() -> None:
            action()
            if self._state.records or self.now_s < self.schedule[-1].at_s:
                self.at(self.now_s + interval_s, tick)

        self.at(self.now_s + interval_s, tick)

    def arrive(self, number: int) -> None:
        super().arrive(number)
        self._uids[number] = uid = str(number)
        self._state.set_pod(uid, ours.record_of(self.schedule[number].task, uid, self.now_s))

    def prepare(self) -> None:
        self._state.advance(self.now_s)
        self._state.line.advance()
        self._state.line.due.clear()
        self._unfit.clear()

    def try_to_place(self, number: int) -> bool:
        state = self._state
        task = self.schedule[number].task
        record = state.records[self._uids[number]]
        is_hopeless = task in self._unfit and not state.line.holds.get(record.uid)
        if not is_hopeless and self._simulation.place_pod(record).node:
            return True
        self._unfit.add(task)
        if not record.refusal:
            state.set_pod(record.uid, replace(record, refusal="no node"))
        return False

    def leave(self, number: int) -> None:
        if delay_s := self._delays_s.pop(number, 0):
            self.at(self.now_s + delay_s, lambda: self.leave(number))
        else:
            self._state.set_pod(self._uids.pop(number), None)

    def _defragment(self) -> None:
        state = self._state
        state.advance(self.now_s)
        moving = set(state.records) - set(self._uids.values())
        for waiter in state.line.waiters:
            defragmenter = Defragmenter(state, self._descheduler, lambda r: r.uid not in moving)
            if defragmenter.is_for(waiter) and (plan := defragmenter.plan(waiter)):
                ttl_s = self._descheduler.migration.default_job_ttl
                state.line.clear_for(waiter, plan.clearing, ttl_s)
                state.line.clearing_rests.begin(waiter.uid, self.now_s)
                for move in plan.moves:
                    self._move(move)
                    moving.add(move.record.uid)

    def _move(self, move: Move) -> None:
        state = self._state
        old = move.record.uid
        number = int(old.rstrip("+"))
        self._uids[number] = uid = f"{old}+"
        record = ours.record_of(self.schedule[number].task, uid, self.now_s)
        node = state.cache.node_info(move.route.target)
        assert node
        fit = state.evaluator.try_node(record.pod, node)
        assert isinstance(fit, Fit)
        bound = replace(record, pod=replace(record.pod, node=move.route.target))
        state.set_pod(uid, bound, fit.allocation)
        self.at(self.now_s + _MOVE_S, lambda: state.set_pod(old, None))
        self._delays_s[number] = self._delays_s.get(number, 0) + _MOVE_S
        self.moves += 1
