"""Which group may hold places now.

There are two lanes. The quick one is for a group that seems to fit: it succeeds, or lets go at
once. In the other, one NonStrict group keeps what it holds until its time is up. Whatever the quick
one holds comes back, so the two cannot block each other for good.

A turn is a shared thing, and a tenant chooses its gangs' priority labels and waiting times. So one
that lets a turn run out goes behind the others, and so does its namespace. While another namespace
waits, no turn lasts longer than the operator's default timeout.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache

from koordlet.cluster.gangs.gang import Mode
from koordlet.cluster.gangs.prospects import Need, Prospects
from koordlet.cluster.gangs.roll import Gang, Roll, place_in_queue
from koordlet.cluster.placing.books import Books
from koordlet.cluster.placing.occupancy import add_up
from koordlet.cluster.placing.records import Record
from koordlet.cluster.quotas.accounts import Accounts

WAITS = "its gang must wait"
_STALLED_S = 20  # twice kube-scheduler's longest backoff
_ADMITTED_S = 60  # for a pod to be tried again, if its bind had stopped waiting
_LONGEST_REST_S = 30
_LOOKS_A_SECOND = 50_000  # at one node for one group
_LOOKS_A_GANG = 10  # what each gang of a group costs, in those
_DISGRACE_S = 300  # for how long a stall puts others first


class Lane(Enum):
    QUICK = auto()
    GATHERING = auto()


@dataclass(slots=True, eq=False)
class Turn:
    group: list[Gang]
    lane: Lane
    deadline_s: float
    progress_s: float
    held: set[str] = field(default_factory=set)
    refused: dict[str, str] = field(default_factory=dict)  # why, by UID
    called: set[str] = field(default_factory=set)  # the scheduler has been told to try them
    is_over: bool = False


class Turns:
    def __init__(self, roll: Roll, books: Books, accounts: Accounts) -> None:
        self.roll = roll
        self._books = books
        self._accounts = accounts
        self.lanes: dict[Lane, Turn] = {}
        self.ended: list[tuple[Turn, str]] = []  # with the reason of a failure, until taken
        self.held_back: dict[str, list[Record]] = {}  # by their quotas: the least that each needs
        self._review_at_s = 0.0
        self._stalled_s: dict[str, float] = {}  # when each namespace last let a turn run out

    # --- For the extender ---

    def turn_of(self, gang: Gang | None) -> Turn | None:
        return next((turn for turn in self.lanes.values() if gang in turn.group), None)

    def is_free(self, record: Record) -> bool:
        gang = self.roll.of(record)
        return not gang or record.uid in self.roll.admitted or self.roll.is_free(gang)

    def objection(self, record: Record) -> str:
        gang = self.roll.of(record)
        if not gang or self.turn_of(gang) or self.is_free(record):
            return ""
        return f"{WAITS}: {gang.news}"

    def hold(self, record: Record) -> Turn | None:
        """The books have just promised it a place. Returns the turn that it must wait out."""
        if self.is_free(record) or not (turn := self.turn_of(self.roll.of(record))):
            return None
        self._books.promises[record.uid].is_bind = False
        turn.refused.pop(record.uid, None)
        if record.uid not in turn.held:
            turn.held.add(record.uid)
            turn.progress_s = self._books.now_s
        self._judge(turn)
        return turn

    def refuse(self, record: Record, why: str) -> None:
        """It was tried, and no node would have it."""
        if (turn := self.turn_of(self.roll.of(record))) and not self.is_free(record):
            self._let_go(turn, {record.uid} & turn.held)
            turn.refused[record.uid] = f"{record.pod.name} fits nowhere: {why}"
            self._judge(turn)

    def may_preempt(self, record: Record) -> bool:
        """Only if the whole group could then start."""
        if not (gang := self.roll.of(record)) or self.is_free(record):
            return True
        group = self.roll.group(gang)
        return not (
            any(map(self.roll.lack, group))
            or self._shortfall(group, Prospects(self._books, record.pod.priority))
        )

    # --- Learning ---

    def set_pod(self, uid: str, old: Record | None, new: Record | None) -> None:
        if not self.roll.set_pod(uid, new):
            return
        if new and not self.roll.of(new):  # it has left its gang
            self._accounts.park([uid], False)
        if not (old and new and old.is_waiting == new.is_waiting):
            self._review_at_s = min(self._review_at_s, self._books.now_s + 0.2)
        # The scheduler does not ask us about a pod that its own filters refuse.
        if old and new and new.refusal not in ("", old.refusal) and WAITS not in new.refusal:
            self.refuse(new, new.refusal.partition(" preemption: ")[0])

    def advance(self) -> None:
        books = self._books
        self.roll.admitted = set(filter(books.home_of, self.roll.admitted))
        for turn in list(self.lanes.values()):
            try:
                self._judge(turn)
            except Exception as error:
                books.on_fault(f"the turn of gang {turn.group[0].key}", error)
                self._end_stalled(turn, f"internal fault: {error!r}")
        if books.now_s >= self._review_at_s:
            self._review()

    # --- A turn ---

    def _judge(self, turn: Turn) -> None:
        now_s = self._books.now_s
        roll = self.roll
        turn.held &= self._books.promises.keys()
        missing = 0
        hopeless = ""
        for gang in turn.group:
            need = roll.need(gang)
            uids = {one.uid for one in roll.candidates(gang)}
            missing += max(need - len(uids & turn.held), 0)
            if turn.lane is Lane.QUICK and len(uids - turn.refused.keys()) < need:
                hopeless = next(iter(turn.refused.values()), "")
            hopeless = roll.lack(gang) or hopeless
        if not missing:
            self._end(turn, "")
        elif hopeless:
            self._end(turn, hopeless)
        elif now_s >= turn.deadline_s:
            self._end_stalled(turn, f"it timed out with {missing} more to place")
        elif turn.lane is Lane.QUICK and now_s >= turn.progress_s + _STALLED_S:
            self._end_stalled(turn, f"the scheduler found no node for {missing} of its pods")

    def _end_stalled(self, turn: Turn, failure: str) -> None:
        for gang in turn.group:
            gang.stalled_s = self._stalled_s[gang.namespace] = self._books.now_s
        self._end(turn, failure)

    def _end(self, turn: Turn, failure: str) -> None:
        now_s = self._books.now_s
        del self.lanes[turn.lane]
        turn.is_over = True
        self._review_at_s = now_s
        self.ended.append((turn, failure))
        for gang in turn.group:
            gang.failures, gang.news = (gang.failures + 1, failure) if failure else (0, gang.news)
            gang.rests_until_s = now_s + min(2**gang.failures, _LONGEST_REST_S) * bool(failure)
        if failure:
            self._let_go(turn, set(turn.held))
        for uid in turn.held:
            self.roll.admitted.add(uid)
            self._books.promises[uid].until_s = now_s + _ADMITTED_S

    def _let_go(self, turn: Turn, uids: set[str]) -> None:
        turn.held -= uids
        for uid in uids & self._books.promises.keys():
            self._books.withdraw(uid, self._books.promises[uid])

    # --- The queue ---

    def _waiting_groups(self) -> Iterator[list[Gang]]:
        seen = set()
        for gang in self.roll.gangs.values():
            if not self.turn_of(gang) and self.roll.candidates(gang):
                group = self.roll.group(gang)
                if self.roll.is_free(gang):
                    self._accounts.park(gang.members, False)
                elif (key := tuple(one.key for one in group)) not in seen:
                    seen.add(key)
                    yield group

    def _place(self, group: list[Gang]) -> tuple[float, float, tuple[int, int, float, str]]:
        """Stalls count for a while, the latest the most."""
        forgiven_s = self._books.now_s - _DISGRACE_S
        by_namespace = (self._stalled_s.get(gang.namespace, 0) for gang in group)
        by_gang = (gang.stalled_s for gang in group)
        return max(forgiven_s, *by_namespace), max(forgiven_s, *by_gang), place_in_queue(group)

    def _review(self) -> None:
        books = self._books
        groups = sorted(self._waiting_groups(), key=self._place)
        forgiven_s = books.now_s - _DISGRACE_S
        self._stalled_s = {name: s for name, s in self._stalled_s.items() if s > forgiven_s}
        prospects = cache(lambda: Prospects(books))
        looks = len(groups) * len(books.names()) if groups else 0
        looks += _LOOKS_A_GANG * sum(len(group) - 1 for group in groups)
        self._review_at_s = books.now_s + 1 + looks / _LOOKS_A_SECOND
        self.held_back = {}
        for group in groups:
            try:
                if not any(map(self.turn_of, group)):
                    self._consider(group, prospects)
            except Exception as error:
                books.on_fault(f"gang {group[0].key}", error)
                _tell(group, f"internal fault: {error!r}", is_gated=True)

    def _consider(self, group: list[Gang], prospects: Callable[[], Prospects]) -> None:
        uids = [uid for gang in group for uid in gang.members]
        lack = next(filter(None, map(self.roll.lack, group)), "")
        self._accounts.park(uids, bool(lack))
        if lack:
            _tell(group, lack, is_gated=True)
        elif cause := self._accounts.cause_of_waiting(least := self._least(group)):
            # Else two groups could split the cluster between their quotas, and neither start.
            self._accounts.park(uids, True)
            self.held_back[group[0].key] = least
            _tell(group, cause, is_gated=False)
        elif self._books.now_s >= max(gang.rests_until_s for gang in group):
            self._offer(group, self._shortfall(group, prospects()))

    def _offer(self, group: list[Gang], shortfall: str) -> None:
        terms = [gang.terms for gang in group if gang.terms]
        lanes = [Lane.GATHERING] if all(one.mode is Mode.NON_STRICT for one in terms) else []
        lanes += [] if shortfall else [Lane.QUICK]
        if not (lane := next((lane for lane in lanes if lane not in self.lanes), None)):
            _tell(group, shortfall or "it is not its turn yet", is_gated=not shortfall)
            for taken in lanes:
                self._hurry(self.lanes[taken], group[0].namespace)
            return
        now_s = self._books.now_s
        wait_s = min((one.wait_s or math.inf for one in terms), default=math.inf)
        wait_s = self.roll.args.default_timeout if wait_s == math.inf else wait_s
        self.lanes[lane] = Turn(group, lane, now_s + wait_s, now_s)
        for gang in group:
            gang.tried_s = now_s
            gang.is_gated = False

    def _hurry(self, turn: Turn, waiting_namespace: str) -> None:
        if all(gang.namespace != waiting_namespace for gang in turn.group):
            fair_s = turn.group[0].tried_s + self.roll.args.default_timeout
            turn.deadline_s = min(turn.deadline_s, fair_s)

    def _needs(self, group: list[Gang]) -> list[Need]:
        needs = []
        for gang in group:
            pods = self.roll.candidates(gang)
            unheld = [one for one in pods if not self._books.home_of(one.uid)]
            needs.append((unheld, self.roll.need(gang) - (len(pods) - len(unheld))))
        return [(pods, count) for pods, count in needs if count > 0]

    def _shortfall(self, group: list[Gang], prospects: Prospects) -> str:
        fresh = (one for one in group if one.terms and self.roll.need(one) == one.terms.minimum)
        least = add_up(gang.terms.resources for gang in fresh if gang.terms)
        return prospects.shortfall(self._needs(group), least)

    def _least(self, group: list[Gang]) -> list[Record]:
        def size(record: Record) -> int:
            return sum(record.pod.demand.requests.values())

        return [one for pods, n in self._needs(group) for one in sorted(pods, key=size)[:n]]


def _tell(group: list[Gang], news: str, *, is_gated: bool) -> None:
    for gang in group:
        gang.news = news
        gang.is_gated = is_gated
