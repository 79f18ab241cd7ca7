"""Evict lower-priority pods for a waiting pod or reservation, if the operator has enabled it.

kube-scheduler's own preemption cannot see what only we refuse: pinned CPUs, cards, reserved room.
"""

import asyncio
from functools import partial

from koordlet.cluster.census import Census
from koordlet.cluster.evictions import Evictions, are_among
from koordlet.cluster.link import Link, skip_on_fault
from koordlet.cluster.placing.books import Applicant, pod_of
from koordlet.cluster.placing.fitting import Refusal
from koordlet.cluster.placing.preemption import Clearance, clear
from koordlet.cluster.placing.reservations import KIND, Reservation
from koordlet.cluster.waiting import Waiter, WaitingRoom
from koordlet.kube.client import POD

_MOST_COMPARED = 20  # nodes


class Preemptor:
    def __init__(
        self, census: Census, waiting: WaitingRoom, evictions: Evictions, link: Link
    ) -> None:
        self._census = census
        self._books = census.books
        self._waiting = waiting
        self._evictions = evictions
        self._link = link
        self._pardons = 0

    async def step(self) -> None:
        books = self._books
        waiters = filter(self._is_for_us, self._waiting.waiters.values())
        is_freer = self._pardons != self._evictions.pardons
        self._pardons = self._evictions.pardons
        for waiter in sorted(waiters, key=lambda one: -pod_of(one.applicant).priority):
            applicant = waiter.applicant
            is_due = (waiter.may_preempt or is_freer) and pod_of(applicant).may_preempt
            if is_due and not books.home_of(applicant.uid):
                waiter.may_preempt = False
                with skip_on_fault(f"preempting for {waiter.pod.title}"):
                    if best := await self._least_harm(waiter):
                        await self._make_room(waiter, best)

    def _is_for_us(self, waiter: Waiter) -> bool:
        """No victim would help a pod that its quota or its gang holds back."""
        record = self._census.records.get(waiter.pod.uid)
        return not waiter.is_barred and (not record or self._census.turns.is_free(record))

    async def _least_harm(self, waiter: Waiter) -> Clearance | None:
        names = sorted(waiter.offered)
        found = list[Clearance]()
        verdicts = self._books.verdicts(waiter.applicant, names)
        if not all(isinstance(verdict, Refusal) for verdict in verdicts):
            return None
        for name, verdict in zip(names, verdicts, strict=True):
            if (
                isinstance(verdict, Refusal)
                and not verdict.is_lasting
                and len(found) < _MOST_COMPARED
            ):
                found += filter(None, [self._clear(waiter.applicant, name)])
                await asyncio.sleep(0)
        return min(found, key=lambda one: one.harm, default=None)

    def _clear(self, applicant: Applicant, name: str) -> Clearance | None:
        attempt = partial(self._books.attempt, applicant)
        node = self._books.occupancy(name)
        priority = pod_of(applicant).priority
        going = self._evictions.going
        spared = self._evictions.spared
        return clear(node, priority, attempt, gone=going, spared=spared) if node else None

    async def _make_room(self, waiter: Waiter, clearance: Clearance) -> None:
        applicant = waiter.applicant
        books = self._books
        is_dry = books.config.reservation.dry_run
        waiter.may_preempt = not is_dry  # should this fail, there may be other victims
        if not await self._is_still_waiting(waiter):
            self._waiting.leave(waiter.pod.uid)
            return
        whom = f"{KIND} {applicant.name}" if isinstance(applicant, Reservation) else applicant.title
        why = f"to make room for {whom}"
        if is_dry:
            self._evictions.rehearse(clearance.victims, "Preempted", why)
        elif await self._evictions.are_allowed(clearance.victims, why):
            await self._take_over(waiter, clearance, why)

    async def _take_over(self, waiter: Waiter, allowed: Clearance, why: str) -> None:
        """Unless the node has changed meanwhile, and others would now have to go."""
        applicant = waiter.applicant
        books = self._books
        now = self._clear(applicant, allowed.node)
        if not now or books.home_of(applicant.uid) or not are_among(now.victims, allowed.victims):
            return
        promise = await self._evictions.evict_for(waiter.pod, now.node, now.fit, now.victims, why)
        if promise and isinstance(applicant, Reservation):  # it takes over from its stand-in
            books.withdraw(waiter.pod.uid, promise)
            freed = self._clear(applicant, now.node)
            is_wanted = applicant.uid in books.reservations and not books.home_of(applicant.uid)
            if is_wanted and freed and not freed.victims:
                books.reserve(applicant, freed.node, freed.fit)
                self._waiting.leave(waiter.pod.uid)

    async def _is_still_waiting(self, waiter: Waiter) -> bool:
        pod = waiter.pod
        whole = await self._link.find(POD, pod.name, namespace=pod.namespace)
        if not whole or whole["metadata"]["uid"] != pod.uid:
            return False
        # With a nominated node, the scheduler's own preemption is making room already.
        return "nodeName" not in whole["spec"] and "nominatedNodeName" not in whole["status"]
