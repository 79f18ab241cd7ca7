"""Evict lower-priority pods for a waiting pod or reservation, if the operator has enabled it.

kube-scheduler's own preemption cannot see what only we refuse: pinned CPUs, cards, reserved room.
"""

import asyncio
from functools import partial

from koordlet.cluster.census import Census
from koordlet.cluster.context import TICK_S, LeaderContext, skip_on_fault
from koordlet.cluster.evictions import VictimEvictor, are_among
from koordlet.cluster.placing.books import Applicant, pod_of
from koordlet.cluster.placing.fitting import Refusal
from koordlet.cluster.placing.preemption import Clearance, clear
from koordlet.cluster.placing.reservations import KIND, Reservation
from koordlet.cluster.waiting import PodRetryController, UnschedulablePod
from koordlet.control.supervisor import Supervisor
from koordlet.kube.resources import POD

_MOST_COMPARED = 20  # nodes


class PreemptionController:
    def __init__(
        self,
        context: LeaderContext,
        census: Census,
        retries: PodRetryController,
        evictor: VictimEvictor,
    ) -> None:
        self._census = census
        self._books = census.books
        self._retries = retries
        self._evictor = evictor
        self._client = context.client
        self._pardons = 0

    def start(self, supervisor: Supervisor) -> None:
        if self._books.config.reservation.enable_preemption:
            supervisor.periodic("preempt", TICK_S, self.preempt)

    async def preempt(self) -> None:
        books = self._books
        candidates = filter(self._is_for_us, self._retries.unschedulable.values())
        is_freer = self._pardons != self._evictor.pardons
        self._pardons = self._evictor.pardons
        for unschedulable in sorted(candidates, key=lambda one: -pod_of(one.applicant).priority):
            applicant = unschedulable.applicant
            is_due = (unschedulable.may_preempt or is_freer) and pod_of(applicant).may_preempt
            if is_due and not books.home_of(applicant.uid):
                unschedulable.may_preempt = False
                with skip_on_fault(f"preempting for {unschedulable.pod.title}"):
                    if best := await self._least_harm(unschedulable):
                        await self._make_room(unschedulable, best)

    def _is_for_us(self, unschedulable: UnschedulablePod) -> bool:
        """No victim would help a pod that its quota or its gang holds back."""
        record = self._census.records.get(unschedulable.pod.uid)
        return not unschedulable.is_blocked and (not record or self._census.turns.is_free(record))

    async def _least_harm(self, unschedulable: UnschedulablePod) -> Clearance | None:
        names = sorted(unschedulable.offered)
        found = list[Clearance]()
        verdicts = self._books.verdicts(unschedulable.applicant, names)
        if not all(isinstance(verdict, Refusal) for verdict in verdicts):
            return None
        for name, verdict in zip(names, verdicts, strict=True):
            if (
                isinstance(verdict, Refusal)
                and not verdict.is_lasting
                and len(found) < _MOST_COMPARED
            ):
                found += filter(None, [self._clear(unschedulable.applicant, name)])
                await asyncio.sleep(0)
        return min(found, key=lambda one: one.harm, default=None)

    def _clear(self, applicant: Applicant, name: str) -> Clearance | None:
        attempt = partial(self._books.attempt, applicant)
        node = self._books.occupancy(name)
        priority = pod_of(applicant).priority
        going = self._evictor.going
        spared = self._evictor.spared
        return clear(node, priority, attempt, gone=going, spared=spared) if node else None

    async def _make_room(self, unschedulable: UnschedulablePod, clearance: Clearance) -> None:
        applicant = unschedulable.applicant
        books = self._books
        is_dry = books.config.reservation.dry_run
        unschedulable.may_preempt = not is_dry  # should this fail, there may be other victims
        if not await self._is_still_waiting(unschedulable):
            self._retries.remove(unschedulable.pod.uid)
            return
        whom = f"{KIND} {applicant.name}" if isinstance(applicant, Reservation) else applicant.title
        why = f"to make room for {whom}"
        if is_dry:
            self._evictor.rehearse(clearance.victims, "Preempted", why)
        elif await self._evictor.are_allowed(clearance.victims, why):
            await self._take_over(unschedulable, clearance, why)

    async def _take_over(
        self, unschedulable: UnschedulablePod, allowed: Clearance, why: str
    ) -> None:
        """Unless the node has changed meanwhile, and others would now have to go."""
        applicant = unschedulable.applicant
        books = self._books
        now = self._clear(applicant, allowed.node)
        if not now or books.home_of(applicant.uid) or not are_among(now.victims, allowed.victims):
            return
        promise = await self._evictor.evict_for(
            unschedulable.pod, now.node, now.fit, now.victims, why
        )
        if promise and isinstance(applicant, Reservation):  # it takes over from its stand-in
            books.withdraw(unschedulable.pod.uid, promise)
            freed = self._clear(applicant, now.node)
            is_wanted = applicant.uid in books.reservations and not books.home_of(applicant.uid)
            if is_wanted and freed and not freed.victims:
                books.reserve(applicant, freed.node, freed.fit)
                self._retries.remove(unschedulable.pod.uid)

    async def _is_still_waiting(self, unschedulable: UnschedulablePod) -> bool:
        pod = unschedulable.pod
        whole = await self._client.find(POD, pod.name, namespace=pod.namespace)
        if not whole or whole["metadata"]["uid"] != pod.uid:
            return False
        # With a nominated node, the scheduler's own preemption is making room already.
        return "nodeName" not in whole["spec"] and "nominatedNodeName" not in whole["status"]
