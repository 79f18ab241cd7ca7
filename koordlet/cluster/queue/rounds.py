"""One round of the line: go through the waiters in order, and give each the hold that it is due."""

from collections.abc import Collection, Set
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.gang.feasibility import Feasibility
from koordlet.cluster.gang.spec import GangMode
from koordlet.cluster.queue import prices
from koordlet.cluster.queue.clearing import cheapest_clearing
from koordlet.cluster.queue.holds import Hold, HoldKind, Holds, Places
from koordlet.cluster.queue.placement import find_places
from koordlet.cluster.queue.waiters import Waiter

if TYPE_CHECKING:
    from koordlet.cluster.queue.line import WaitingLine

PROMISED_S = 20  # twice kube-scheduler's longest backoff
_MOST_HOLDS = 100
_MOST_SEARCHES = 4  # of the whole cluster, for a waiter that could gather
_GIVES_WAY = 0.01  # what waiting for such a pod costs, beside waiting for one that does not


class Round:
    """A full round looks at every node. A quick one only hands out the nodes that were freed."""

    def __init__(self, line: "WaitingLine", freed: Set[str], *, is_full: bool) -> None:
        self._line = line
        self._cache = line.cache
        self._attempts = line.attempts
        self._now_s = line.cache.now_s
        self._old = line.holds
        self._is_full = is_full
        self._freed = self._existing({*freed, *(self._old.by_node if is_full else ())})
        self.holds: Holds = self._old.only(self._is_settled)
        self._trial = line.trial(self.holds)
        self._gatherer: Waiter | None = None
        self._unfit: set[object] = set()  # shapes of lone pods
        self._searches = 0

    def _existing(self, names: Set[str]) -> list[str]:
        return sorted(filter(self._cache.properties, names))

    def _is_settled(self, hold: Hold) -> bool:
        """Return whether a hold stays as it is, whoever is ahead in line."""
        if hold.attempt:
            return not hold.attempt.is_over
        if hold.is_firm and not any(map(self._cache.node_of, hold.victims)):
            hold.until_s = min(hold.until_s, self._now_s + PROMISED_S)
        return hold.is_firm and self._now_s < hold.until_s and self._line.still_waits(hold.waiter)

    @cached_property
    def _feasibility(self) -> Feasibility:
        self._line.effort.checks += len(self._cache.names())
        return Feasibility(self._cache)

    def serve(self, waiter: Waiter) -> None:
        old = self._old.get(waiter.key)
        attempt = self._attempts.attempt_of(waiter.group[0]) if waiter.group else None
        if attempt and not attempt.is_patient:
            return
        if not self._line.still_waits(waiter):
            if old and attempt:  # some of its pods have a place now; the next review counts them
                self._keep(old)
            return
        if waiter.obstacle or self._is_resting(waiter, old):
            return
        if old and not old.attempt and not self._is_full and not self._gains(waiter):
            self._keep(old)
        elif not (self._is_full or self._gains(waiter)):
            return
        elif (places := self._room_now(waiter, old)) is not None:
            self._promise(waiter, places, old)
        elif not self.holds.get(waiter.key):
            self._wait(waiter, old)

    def _keep(self, hold: Hold) -> None:
        if hold.is_firm:  # it is among the settled ones, unless its time is up
            return
        self.holds.add(hold)
        if hold.kind is HoldKind.GATHERING:
            self._gatherer = hold.waiter

    def _is_resting(self, waiter: Waiter, old: Hold | None) -> bool:
        """Return whether a waiter has left promised room unused, and must let others have it."""
        rests = self._line.promise_rests
        if old and old.kind is HoldKind.PROMISED and not old.attempt and self._now_s >= old.until_s:
            rests.begin(waiter.uid, self._now_s)
        # A first failure may only be a race with kube-scheduler's cache, so the room is kept.
        return rests.is_resting(waiter.uid, self._now_s) or any(
            self._now_s < gang.backs_off_until_s and (gang.failures > 1 or gang.stalled_s)
            for gang in waiter.group
        )

    def _gains(self, waiter: Waiter) -> bool:
        """Return whether one of the waiter's pods fits on a freed node."""
        if waiter.shape in self._unfit:
            return False
        own = self.holds.remove(waiter.key)
        samples = {record.kind: record for record in waiter.pods}.values()
        nodes = list(map(self._trial.node, self._freed))
        gains = any(self._trial.fit(record, node) for record in samples for node in nodes)
        if own:
            self.holds.add(own)
        elif not gains:
            self._unfit.add(waiter.shape)
        return gains

    # --- Room that is there ---

    def _room_now(self, waiter: Waiter, old: Hold | None) -> Places | None:
        firm = self.holds.remove(waiter.key)
        own = self._existing(old.pods_by_node.keys()) if old else []
        if waiter.group:
            places = self._room_for_group(waiter, own if firm else [])
        else:
            places = self._room_for_pod(waiter, own)
        if firm:
            self.holds.add(firm)
        return places

    def _room_for_pod(self, waiter: Waiter, own: list[str]) -> Places | None:
        """Look only at room that is new. What was there, the scheduler has refused it."""
        if own and (places := find_places(self._trial, waiter, own)):
            return places
        if not self._freed or waiter.shape in self._unfit or len(self.holds) >= _MOST_HOLDS:
            return None
        if not (places := find_places(self._trial, waiter, self._freed)):
            self._unfit.add(waiter.shape)
        return places

    def _room_for_group(self, waiter: Waiter, cleared: list[str]) -> Places | None:
        if shortfall := self._attempts.shortfall(waiter.group, self._feasibility):
            waiter.tell(shortfall, is_gated=False)
            return None
        names = sorted(self._cache.names())
        choices: list[Collection[str]] = [cleared, names] if cleared else [names]
        if waiter.network and (avoided := waiter.group[0].avoided):
            choices.insert(0, [name for name in names if name not in avoided])
        for nodes in choices:
            if places := self._widest_places(waiter, nodes):
                return places
            waiter.group[0].avoided.clear()
        waiter.tell(self._why_not(waiter), is_gated=False)
        return None

    def _widest_places(self, waiter: Waiter, names: Collection[str]) -> Places | None:
        """Choose a gang's switches for all its pods if they fit, and not just for its minimum."""
        if waiter.network:
            candidates = self._line.gang_cache.candidates
            everyone = [record for gang in waiter.group for record in candidates(gang)]
            if len(everyone) > len(waiter.pods) and (
                places := find_places(self._trial, replace(waiter, pods=everyone), names)
            ):
                return places
        return find_places(self._trial, waiter, names)

    def _why_not(self, waiter: Waiter) -> str:
        network = waiter.network
        if self.holds:
            unhindered = self._line.trial(self.holds.only(lambda hold: False))
            if find_places(unhindered, waiter, self._cache.names()):
                return "the free room is kept for others that are ahead of it in line"
        if network and network.multiple > 1:
            return f"no switches have room for its pods in multiples of {network.multiple}"
        if network and network.required_layer:
            return f"no {network.required_layer} has room for all {len(waiter.pods)} of its pods"
        return "the free CPUs, NUMA nodes or devices do not suit all its pods at once"

    def _promise(self, waiter: Waiter, places: Places, old: Hold | None) -> None:
        others = self.holds.assured_pods(waiter, self._line.quota_manager)
        if objection := self._line.quota_manager.cause_of_waiting([*others, *waiter.pods]):
            waiter.tell(objection, is_gated=False)
            return
        now_s = self._now_s
        is_firm = bool(self.holds.get(waiter.key))
        hold = Hold(waiter, HoldKind.PROMISED, places, now_s, now_s + PROMISED_S, is_firm)
        is_renewal = old and old.kind is HoldKind.PROMISED and not old.attempt
        if waiter.group and not self._attempts.attempt_of(waiter.group[0]):
            if not self._start(hold):
                return
        elif old and is_renewal:
            hold.since_s = old.since_s
            hold.until_s = old.until_s
        else:
            self._line.due.extend(waiter.pods)
        self.holds.add(hold)

    def _start(self, hold: Hold) -> bool:
        """Start a group's attempt if it may have one. Return whether the room is kept for it."""
        waiter = hold.waiter
        attempts = self._attempts
        if attempts.may_start(waiter.group):
            is_patient = _is_non_strict(waiter) and not (attempts.patient or self._gatherer)
            attempt = attempts.start(waiter.group, hold.places, is_patient=is_patient)
            hold.attempt = None if is_patient else attempt
            return True
        if any(self._now_s < gang.backs_off_until_s for gang in waiter.group):
            return True
        waiter.tell("it is not its turn yet", is_gated=True)
        return False

    # --- Room that is yet to come ---

    def _wait(self, waiter: Waiter, old: Hold | None) -> None:
        attempts = self._attempts
        patient = attempts.patient
        is_own = bool(patient and waiter.group and waiter.group[0] in patient.group)
        if patient and not is_own:
            attempts.shorten(patient, waiter.namespace)
        if self._gatherer:
            return
        gathers = self._gather(waiter, old)
        if patient and not is_own and gathers:
            attempts.give_way(patient, waiter.title)
        if _is_non_strict(waiter) and not attempts.patient and attempts.may_start(waiter.group):
            attempts.start(waiter.group, {}, is_patient=True)
            is_own = True
        if gathers or is_own:
            self._gatherer = waiter

    def _gather(self, waiter: Waiter, old: Hold | None) -> bool:
        """Hold the nodes that are nearest to having room for a waiter. Return whether it does."""
        line = self._line
        was_gathering = old is not None and old.kind is HoldKind.GATHERING
        if self._is_full and (was_gathering or self._searches < _MOST_SEARCHES):
            names = self._cache.names()
        elif old:
            names = self._existing({*old.pods_by_node, *self._freed})
        else:
            return False
        if not line.may_gather(waiter):
            return False
        self._searches += 1

        def effort_of(record: PodRecord) -> float:
            return _GIVES_WAY if line.gives_way(record, waiter) else 1

        price = prices.one_by_one(line.records, effort_of)
        clearing = cheapest_clearing(self._trial, waiter, names, price)
        # With no victims, it waits for something that we cannot see, and room would not help.
        if not (clearing and clearing.victims):
            line.search_rests.begin(waiter.shape, self._now_s)
            return False
        since_s = old.since_s if old and was_gathering else self._now_s
        self.holds.add(Hold(waiter, HoldKind.GATHERING, clearing.places, since_s))
        return True


def _is_non_strict(waiter: Waiter) -> bool:
    """A gang that asks for switches is placed all at once, whatever its mode."""
    modes = {gang.spec.mode for gang in waiter.group if gang.spec}
    return modes == {GangMode.NON_STRICT} and not waiter.network
