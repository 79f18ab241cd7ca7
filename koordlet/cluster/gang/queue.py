"""The queue of gang groups, which decides whose pods may be assumed now.

There are two lanes, each with one attempt at a time. The quick lane is for a group that seems to
fit: it succeeds, or its pods are forgotten at once. In the gathering lane, a NonStrict group keeps
its pods assumed until it times out. The quick lane always gives back what it holds, so the two
cannot deadlock.

The lanes are shared, and a tenant chooses its gangs' priority labels and timeouts. So a gang whose
attempt times out goes behind the others, and so does its namespace. While another namespace waits,
no attempt lasts longer than the operator's default timeout.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from koordlet.cluster.cache.node_info import add_up
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.gang.cache import Gang, GangCache, place_in_queue
from koordlet.cluster.gang.feasibility import Feasibility, Need
from koordlet.cluster.gang.spec import GangMode
from koordlet.cluster.quota.manager import QuotaManager
from koordlet.control.backoff import Backoff

WAITS = "its gang must wait"
_STALLED_S = 20  # twice kube-scheduler's longest backoff
_ADMITTED_S = 60  # for a pod to be tried again, if its bind had stopped waiting
_BACKOFF = Backoff(first_s=2, longest_s=30, jitter=0)  # after a failed attempt
_CHECKS_A_SECOND = 50_000  # reviews are spaced out to this; a check is one group on one node
_CHECKS_A_GANG = 10  # what each further gang of a group costs
_PENALTY_S = 300  # for how long a timeout puts others first


class Lane(Enum):
    QUICK = auto()
    GATHERING = auto()


@dataclass(slots=True, eq=False)
class GangAttempt:
    group: list[Gang]
    lane: Lane
    deadline_s: float
    progress_s: float
    held: set[str] = field(default_factory=set)
    refused: dict[str, str] = field(default_factory=dict)  # why, by UID
    activated: set[str] = field(default_factory=set)  # the scheduler has been told to try them
    is_over: bool = False


class GangQueue:
    def __init__(
        self, gang_cache: GangCache, cache: SchedulerCache, quota_manager: QuotaManager
    ) -> None:
        self.gang_cache = gang_cache
        self._cache = cache
        self._quota_manager = quota_manager
        self.lanes: dict[Lane, GangAttempt] = {}
        self.ended: list[tuple[GangAttempt, str]] = []  # with why each failed, if it did
        self.held_back: dict[str, list[PodRecord]] = {}  # the pods that a quota holds back, by gang
        self._review_at_s = 0.0
        self._stalled_s: dict[str, float] = {}  # when each namespace last had a timeout

    # --- For the extender ---

    def attempt_of(self, gang: Gang | None) -> GangAttempt | None:
        return next((attempt for attempt in self.lanes.values() if gang in attempt.group), None)

    def is_free(self, record: PodRecord) -> bool:
        """Return whether a pod may be scheduled without waiting for its gang."""
        gang = self.gang_cache.of(record)
        return not gang or record.uid in self.gang_cache.admitted or self.gang_cache.is_free(gang)

    def objection(self, record: PodRecord) -> str:
        """Return why a pod's gang keeps it off every node, or ""."""
        gang = self.gang_cache.of(record)
        if not gang or self.attempt_of(gang) or self.is_free(record):
            return ""
        return f"{WAITS}: {gang.wait_reason}"

    def hold(self, record: PodRecord) -> GangAttempt | None:
        """Count a pod that has just been assumed.

        Return the attempt that its bind must wait for.
        """
        if self.is_free(record) or not (attempt := self.attempt_of(self.gang_cache.of(record))):
            return None
        self._cache.assumptions[record.uid].is_binding = False
        attempt.refused.pop(record.uid, None)
        if record.uid not in attempt.held:
            attempt.held.add(record.uid)
            attempt.progress_s = self._cache.now_s
        self._update(attempt)
        return attempt

    def refuse(self, record: PodRecord, why: str) -> None:
        """Record that a pod was tried, and that no node would have it."""
        if (attempt := self.attempt_of(self.gang_cache.of(record))) and not self.is_free(record):
            self._forget_pods(attempt, {record.uid} & attempt.held)
            attempt.refused[record.uid] = f"{record.pod.name} fits nowhere: {why}"
            self._update(attempt)

    def may_preempt(self, record: PodRecord) -> bool:
        """Return whether a pod may preempt.

        A gang's may only if its whole group could then start.
        """
        if not (gang := self.gang_cache.of(record)) or self.is_free(record):
            return True
        group = self.gang_cache.group(gang)
        return not (
            any(map(self.gang_cache.lack, group))
            or self._shortfall(group, Feasibility(self._cache, record.pod.priority))
        )

    # --- Updates ---

    def set_pod(self, uid: str, old: PodRecord | None, new: PodRecord | None) -> None:
        if not self.gang_cache.set_pod(uid, new):
            return
        if new and not self.gang_cache.of(new):  # it has left its gang
            self._quota_manager.park([uid], False)
        if not (old and new and old.is_waiting == new.is_waiting):
            self._review_at_s = min(self._review_at_s, self._cache.now_s + 0.2)
        # The scheduler does not ask us about a pod that its own filters refuse.
        if old and new and new.refusal not in ("", old.refusal) and WAITS not in new.refusal:
            self.refuse(new, new.refusal.partition(" preemption: ")[0])

    def advance(self) -> None:
        cache = self._cache
        self.gang_cache.admitted = set(filter(cache.node_of, self.gang_cache.admitted))
        for attempt in list(self.lanes.values()):
            try:
                self._update(attempt)
            except Exception as error:
                cache.on_fault(f"the attempt of gang {attempt.group[0].key}", error)
                self._end_stalled(attempt, f"internal fault: {error!r}")
        if cache.now_s >= self._review_at_s:
            self._review()

    # --- One attempt ---

    def _update(self, attempt: GangAttempt) -> None:
        """End an attempt if it has succeeded, cannot succeed or has timed out."""
        now_s = self._cache.now_s
        gang_cache = self.gang_cache
        attempt.held &= self._cache.assumptions.keys()
        missing = 0
        hopeless = ""
        for gang in attempt.group:
            need = gang_cache.need(gang)
            uids = {record.uid for record in gang_cache.candidates(gang)}
            missing += max(need - len(uids & attempt.held), 0)
            if attempt.lane is Lane.QUICK and len(uids - attempt.refused.keys()) < need:
                hopeless = next(iter(attempt.refused.values()), "")
            hopeless = gang_cache.lack(gang) or hopeless
        if not missing:
            self._end(attempt, "")
        elif hopeless:
            self._end(attempt, hopeless)
        elif now_s >= attempt.deadline_s:
            self._end_stalled(attempt, f"it timed out with {missing} more to place")
        elif attempt.lane is Lane.QUICK and now_s >= attempt.progress_s + _STALLED_S:
            self._end_stalled(attempt, f"the scheduler found no node for {missing} of its pods")

    def _end_stalled(self, attempt: GangAttempt, failure: str) -> None:
        for gang in attempt.group:
            gang.stalled_s = self._stalled_s[gang.namespace] = self._cache.now_s
        self._end(attempt, failure)

    def _end(self, attempt: GangAttempt, failure: str) -> None:
        now_s = self._cache.now_s
        del self.lanes[attempt.lane]
        attempt.is_over = True
        self._review_at_s = now_s
        self.ended.append((attempt, failure))
        for gang in attempt.group:
            if failure:
                gang.failures += 1
                gang.wait_reason = failure
                gang.backs_off_until_s = now_s + _BACKOFF.delay_s(gang.failures)
            else:
                gang.failures = 0
                gang.backs_off_until_s = now_s
        if failure:
            self._forget_pods(attempt, set(attempt.held))
        for uid in attempt.held:
            self.gang_cache.admitted.add(uid)
            self._cache.assumptions[uid].until_s = now_s + _ADMITTED_S

    def _forget_pods(self, attempt: GangAttempt, uids: set[str]) -> None:
        attempt.held -= uids
        for uid in uids & self._cache.assumptions.keys():
            self._cache.forget(uid, self._cache.assumptions[uid])

    # --- The queue ---

    def _waiting_groups(self) -> Iterator[list[Gang]]:
        seen = set()
        for gang in self.gang_cache.gangs.values():
            if not self.attempt_of(gang) and self.gang_cache.candidates(gang):
                group = self.gang_cache.group(gang)
                if self.gang_cache.is_free(gang):
                    self._quota_manager.park(gang.members, False)
                elif (key := tuple(member.key for member in group)) not in seen:
                    seen.add(key)
                    yield group

    def _place(self, group: list[Gang]) -> tuple[float, float, tuple[int, int, float, str]]:
        """Return a group's sort key. A recent timeout puts it behind, the latest the furthest."""
        forgiven_s = self._cache.now_s - _PENALTY_S
        by_namespace = (self._stalled_s.get(gang.namespace, 0) for gang in group)
        by_gang = (gang.stalled_s for gang in group)
        return max(forgiven_s, *by_namespace), max(forgiven_s, *by_gang), place_in_queue(group)

    def _review(self) -> None:
        """Go through the waiting groups in order, and start attempts in the free lanes."""
        cache = self._cache
        groups = sorted(self._waiting_groups(), key=self._place)
        forgiven_s = cache.now_s - _PENALTY_S
        self._stalled_s = {name: s for name, s in self._stalled_s.items() if s > forgiven_s}
        feasibility = functools.cache(lambda: Feasibility(cache))
        checks = len(groups) * len(cache.names()) if groups else 0
        checks += _CHECKS_A_GANG * sum(len(group) - 1 for group in groups)
        self._review_at_s = cache.now_s + 1 + checks / _CHECKS_A_SECOND
        self.held_back = {}
        for group in groups:
            try:
                if not any(map(self.attempt_of, group)):
                    self._consider(group, feasibility)
            except Exception as error:
                cache.on_fault(f"gang {group[0].key}", error)
                _set_wait_reason(group, f"internal fault: {error!r}", is_gated=True)

    def _consider(self, group: list[Gang], feasibility: Callable[[], Feasibility]) -> None:
        uids = [uid for gang in group for uid in gang.members]
        lack = next(filter(None, map(self.gang_cache.lack, group)), "")
        self._quota_manager.park(uids, bool(lack))
        if lack:
            _set_wait_reason(group, lack, is_gated=True)
        elif cause := self._quota_manager.cause_of_waiting(least := self._least(group)):
            # Else two groups could split the cluster between their quotas, and neither start.
            self._quota_manager.park(uids, True)
            self.held_back[group[0].key] = least
            _set_wait_reason(group, cause, is_gated=False)
        elif self._cache.now_s >= max(gang.backs_off_until_s for gang in group):
            self._offer(group, self._shortfall(group, feasibility()))

    def _offer(self, group: list[Gang], shortfall: str) -> None:
        """Start an attempt if a lane that suits the group is free."""
        specs = [gang.spec for gang in group if gang.spec]
        lanes = [Lane.GATHERING] if all(spec.mode is GangMode.NON_STRICT for spec in specs) else []
        if not shortfall:
            lanes.append(Lane.QUICK)
        if not (lane := next((lane for lane in lanes if lane not in self.lanes), None)):
            _set_wait_reason(group, shortfall or "it is not its turn yet", is_gated=not shortfall)
            for taken in lanes:
                self._shorten(self.lanes[taken], group[0].namespace)
            return
        now_s = self._cache.now_s
        wait_s = min((spec.wait_s or math.inf for spec in specs), default=math.inf)
        wait_s = self.gang_cache.args.default_timeout if wait_s == math.inf else wait_s
        self.lanes[lane] = GangAttempt(group, lane, now_s + wait_s, now_s)
        for gang in group:
            gang.tried_s = now_s
            gang.is_gated = False

    def _shorten(self, attempt: GangAttempt, waiting_namespace: str) -> None:
        """Cut an attempt down to the default timeout, if another namespace waits for its lane."""
        if all(gang.namespace != waiting_namespace for gang in attempt.group):
            fair_s = attempt.group[0].tried_s + self.gang_cache.args.default_timeout
            attempt.deadline_s = min(attempt.deadline_s, fair_s)

    def _needs(self, group: list[Gang]) -> list[Need]:
        needs = []
        for gang in group:
            pods = self.gang_cache.candidates(gang)
            unheld = [record for record in pods if not self._cache.node_of(record.uid)]
            needs.append((unheld, self.gang_cache.need(gang) - (len(pods) - len(unheld))))
        return [(pods, count) for pods, count in needs if count > 0]

    def _shortfall(self, group: list[Gang], feasibility: Feasibility) -> str:
        fresh = (
            gang for gang in group if gang.spec and self.gang_cache.need(gang) == gang.spec.minimum
        )
        least = add_up(gang.spec.resources for gang in fresh if gang.spec)
        return feasibility.shortfall(self._needs(group), least)

    def _least(self, group: list[Gang]) -> list[PodRecord]:
        """Return the smallest pods that would be enough for the group to start."""

        def size(record: PodRecord) -> int:
            return sum(record.pod.requirements.requests.values())

        return [record for pods, n in self._needs(group) for record in sorted(pods, key=size)[:n]]


def _set_wait_reason(group: list[Gang], wait_reason: str, *, is_gated: bool) -> None:
    for gang in group:
        gang.wait_reason = wait_reason
        gang.is_gated = is_gated
