"""The gang groups' attempts, which decide whose pods may be assumed now.

The waiting line starts an attempt for a group that it has found room for, so many can run side by
side. Such an attempt succeeds, or its pods are forgotten at once. Beside those, one NonStrict group
may make a *patient* attempt, and keep its pods assumed until it times out. The others always give
back what they hold, so they cannot deadlock.

A tenant chooses its gangs' timeouts. So a gang whose attempt times out goes behind the others, and
so does its namespace. While another namespace waits, no attempt lasts longer than the operator's
default timeout.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from koordlet.cluster.cache.node_info import add_up
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.gang.cache import Gang, GangCache
from koordlet.cluster.gang.feasibility import Feasibility, Need
from koordlet.control.backoff import Backoff

WAITS = "its gang must wait"
_STALLED_S = 20  # twice kube-scheduler's longest backoff
_ADMITTED_S = 60  # for a pod to be tried again, if its bind had stopped waiting
_BACKOFF = Backoff(first_s=2, longest_s=30, jitter=0)  # after a failed attempt
_PENALTY_S = 300  # for how long a timeout puts others first
_MOST_AT_ONCE = 16  # kube-scheduler places one pod at a time, and more attempts would only stall
_MOST_OF_A_NAMESPACE = 8


@dataclass(slots=True, eq=False)
class GangAttempt:
    group: list[Gang]
    is_patient: bool
    started_s: float
    deadline_s: float
    progress_s: float
    places: Mapping[str, str]  # the nodes that were planned, by UID
    held: set[str] = field(default_factory=set)
    refused: dict[str, str] = field(default_factory=dict)  # why, by UID
    activated: set[str] = field(default_factory=set)  # the scheduler has been told to try them
    is_over: bool = False


class GangAttempts:
    def __init__(self, gang_cache: GangCache, cache: SchedulerCache) -> None:
        self.gang_cache = gang_cache
        self._cache = cache
        self.running: list[GangAttempt] = []
        self.ended: list[tuple[GangAttempt, str]] = []  # with why each failed, if it did
        self.on_end: Callable[[], None] = lambda: None
        self._stalled_s: dict[str, float] = {}  # when each namespace last had a timeout

    # --- For the extender ---

    def attempt_of(self, gang: Gang | None) -> GangAttempt | None:
        return next((attempt for attempt in self.running if gang in attempt.group), None)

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
        """Return whether a pod may preempt in its quota.

        A gang's may only if its whole group could then start.
        """
        if not (gang := self.gang_cache.of(record)) or self.is_free(record):
            return True
        group = self.gang_cache.group(gang)
        return not (
            any(map(self.gang_cache.lack, group))
            or self.shortfall(group, Feasibility(self._cache, record.pod.priority))
        )

    # --- Updates ---

    def note_refusal(self, old: PodRecord | None, new: PodRecord | None) -> None:
        """Take in a pod's update. The scheduler does not ask us if its own filters refuse a pod."""
        if old and new and new.refusal not in ("", old.refusal) and WAITS not in new.refusal:
            self.refuse(new, new.refusal.partition(" preemption: ")[0])

    def advance(self) -> None:
        cache = self._cache
        self.gang_cache.admitted = set(filter(cache.node_of, self.gang_cache.admitted))
        for attempt in list(self.running):
            try:
                self._update(attempt)
            except Exception as error:
                cache.on_fault(f"the attempt of gang {attempt.group[0].key}", error)
                self._end_stalled(attempt, f"internal fault: {error!r}")
        forgiven_s = cache.now_s - _PENALTY_S
        self._stalled_s = {name: s for name, s in self._stalled_s.items() if s > forgiven_s}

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
            if not attempt.is_patient and len(uids - attempt.refused.keys()) < need:
                hopeless = next(iter(attempt.refused.values()), "")
            hopeless = gang_cache.lack(gang) or hopeless
        if not missing:
            self._end(attempt, "")
        elif hopeless:
            self._end(attempt, hopeless)
        elif now_s >= attempt.deadline_s:
            self._end_stalled(attempt, f"it timed out with {missing} more to place")
        elif not attempt.is_patient and now_s >= attempt.progress_s + _STALLED_S:
            self._end_stalled(attempt, f"the scheduler found no node for {missing} of its pods")

    def _end_stalled(self, attempt: GangAttempt, failure: str) -> None:
        for gang in attempt.group:
            gang.stalled_s = self._stalled_s[gang.namespace] = self._cache.now_s
        self._end(attempt, failure)

    def _end(self, attempt: GangAttempt, failure: str) -> None:
        now_s = self._cache.now_s
        self.running.remove(attempt)
        attempt.is_over = True
        self.on_end()
        self.ended.append((attempt, failure))
        for gang in attempt.group:
            if failure:
                gang.failures += 1
                gang.wait_reason = failure
                gang.avoided.update(filter(None, map(attempt.places.get, attempt.refused)))
                gang.backs_off_until_s = now_s + _BACKOFF.delay_s(gang.failures)
            else:
                gang.failures = 0
                gang.avoided.clear()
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

    # --- For the waiting line ---

    @property
    def patient(self) -> GangAttempt | None:
        return next((attempt for attempt in self.running if attempt.is_patient), None)

    def penalty(self, namespace: str, group: Sequence[Gang]) -> tuple[float, float]:
        """Return a sort key. A recent timeout puts a waiter behind, the latest the furthest."""
        forgiven_s = self._cache.now_s - _PENALTY_S
        namespaces = {namespace, *(gang.namespace for gang in group)}
        by_namespace = [self._stalled_s.get(name, 0) for name in namespaces]
        by_gang = [gang.stalled_s for gang in group]
        return max([forgiven_s, *by_namespace]), max([forgiven_s, *by_gang])

    def may_start(self, group: list[Gang]) -> bool:
        namespace = group[0].namespace
        own = sum(attempt.group[0].namespace == namespace for attempt in self.running)
        has_rested = self._cache.now_s >= max(gang.backs_off_until_s for gang in group)
        return has_rested and len(self.running) < _MOST_AT_ONCE and own < _MOST_OF_A_NAMESPACE

    def start(
        self, group: list[Gang], places: Mapping[str, str], *, is_patient: bool
    ) -> GangAttempt:
        now_s = self._cache.now_s
        timeouts = [gang.spec.wait_s for gang in group if gang.spec and gang.spec.wait_s]
        wait_s = min(timeouts, default=self.gang_cache.args.default_timeout)
        attempt = GangAttempt(group, is_patient, now_s, now_s + wait_s, now_s, places)
        self.running.append(attempt)
        for gang in group:
            gang.is_gated = False
        return attempt

    def shorten(self, attempt: GangAttempt, waiting_namespace: str) -> None:
        """Cut an attempt down to the default timeout, if another namespace waits behind it."""
        if all(gang.namespace != waiting_namespace for gang in attempt.group):
            fair_s = attempt.started_s + self.gang_cache.args.default_timeout
            attempt.deadline_s = min(attempt.deadline_s, fair_s)

    def give_up(self, attempt: GangAttempt) -> None:
        self._end(attempt, next(iter(attempt.refused.values()), "not all its pods have a place"))

    def give_way(self, attempt: GangAttempt, to_whom: str) -> None:
        self._end(attempt, f"{to_whom} is ahead of it in line")

    def _needs(self, group: list[Gang]) -> list[Need]:
        needs = []
        for gang in group:
            pods = self.gang_cache.candidates(gang)
            unheld = [record for record in pods if not self._cache.node_of(record.uid)]
            needs.append((unheld, self.gang_cache.need(gang) - (len(pods) - len(unheld))))
        return [(pods, count) for pods, count in needs if count > 0]

    def shortfall(self, group: list[Gang], feasibility: Feasibility) -> str:
        fresh = (
            gang for gang in group if gang.spec and self.gang_cache.need(gang) == gang.spec.minimum
        )
        least = add_up(gang.spec.resources for gang in fresh if gang.spec)
        return feasibility.shortfall(self._needs(group), least)

    def least(self, group: list[Gang]) -> list[PodRecord]:
        """Return the smallest pods that would be enough for the group to start."""

        def size(record: PodRecord) -> int:
            return sum(record.pod.requirements.requests.values())

        return [record for pods, n in self._needs(group) for record in sorted(pods, key=size)[:n]]
