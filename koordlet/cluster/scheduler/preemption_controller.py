"""Evict lower-priority pods for a waiting pod or reservation, if the operator has enabled that.

kube-scheduler's own preemption cannot see what only we refuse: pinned CPUs, devices and
reservations.
"""

import asyncio
from functools import partial

from koordlet.cluster.cache.reservations import KIND, Reservation
from koordlet.cluster.context import TICK_S, LeaderContext, skip_on_fault
from koordlet.cluster.scheduler.controller import PodRetryController, UnschedulablePod
from koordlet.cluster.scheduler.evaluator import Schedulable, pod_of
from koordlet.cluster.scheduler.filters import Refusal
from koordlet.cluster.scheduler.preemption import PreemptionCandidate, select_victims
from koordlet.cluster.state import ClusterState
from koordlet.cluster.victim_evictor import VictimEvictor, are_among
from koordlet.control.supervisor import Supervisor
from koordlet.kube.resources import POD

_MOST_COMPARED = 20  # nodes


class PreemptionController:
    def __init__(
        self,
        context: LeaderContext,
        state: ClusterState,
        retries: PodRetryController,
        evictor: VictimEvictor,
    ) -> None:
        self._state = state
        self._cache = state.cache
        self._retries = retries
        self._evictor = evictor
        self._client = context.client
        self._unspared_count = 0

    def start(self, supervisor: Supervisor) -> None:
        if self._cache.config.reservation.enable_preemption:
            supervisor.periodic("preempt", TICK_S, self.preempt)

    async def preempt(self) -> None:
        cache = self._cache
        is_dry_run = cache.config.reservation.dry_run
        candidates = filter(self._is_for_us, self._retries.unschedulable.values())
        has_unspared = self._unspared_count != self._evictor.unspared_count
        self._unspared_count = self._evictor.unspared_count
        for unschedulable in sorted(
            candidates, key=lambda entry: -pod_of(entry.schedulable).priority
        ):
            schedulable = unschedulable.schedulable
            is_due = (unschedulable.may_preempt or has_unspared) and pod_of(schedulable).may_preempt
            if is_due and not cache.node_of(schedulable.uid):
                unschedulable.may_preempt = False
                with skip_on_fault(f"preempting for {unschedulable.pod.title}"):
                    if best := await self._best_candidate(unschedulable):
                        await self._make_room(unschedulable, best)
                    elif schedulable.uid in self._state.records and not is_dry_run:
                        self._state.line.preemptors.add(schedulable.uid)  # a gang may have to go

    def _is_for_us(self, unschedulable: UnschedulablePod) -> bool:
        """Return whether victims could help.

        They cannot if a quota or a gang holds the pod back.
        """
        record = self._state.records.get(unschedulable.pod.uid)
        return not unschedulable.is_blocked and (
            not record or self._state.gang_attempts.is_free(record)
        )

    async def _best_candidate(self, unschedulable: UnschedulablePod) -> PreemptionCandidate | None:
        names = sorted(unschedulable.offered)
        found = list[PreemptionCandidate]()
        verdicts = self._state.evaluator.verdicts(unschedulable.schedulable, names)
        if not all(isinstance(verdict, Refusal) for verdict in verdicts):
            return None
        for name, verdict in zip(names, verdicts, strict=True):
            if (
                isinstance(verdict, Refusal)
                and not verdict.is_unresolvable
                and len(found) < _MOST_COMPARED
            ):
                found += filter(None, [self._select_victims(unschedulable.schedulable, name)])
                await asyncio.sleep(0)
        return min(found, key=lambda candidate: candidate.harm, default=None)

    def _select_victims(self, schedulable: Schedulable, name: str) -> PreemptionCandidate | None:
        if not (node := self._cache.node_info(name)):
            return None
        state = self._state
        try_node = partial(state.evaluator.try_node, schedulable)
        priority = pod_of(schedulable).priority
        records = filter(None, map(state.records.get, node.pods))
        # A gang goes only as a whole, which is for the waiting line to decide.
        spared = {*self._evictor.spared, *(r.uid for r in records if state.gang_cache.of(r))}
        return select_victims(node, priority, try_node, gone=self._evictor.evicting, spared=spared)

    async def _make_room(
        self, unschedulable: UnschedulablePod, candidate: PreemptionCandidate
    ) -> None:
        schedulable = unschedulable.schedulable
        cache = self._cache
        is_dry = cache.config.reservation.dry_run
        unschedulable.may_preempt = not is_dry  # should this fail, there may be other victims
        if not await self._is_still_waiting(unschedulable):
            self._retries.remove(unschedulable.pod.uid)
            return
        whom = (
            f"{KIND} {schedulable.name}"
            if isinstance(schedulable, Reservation)
            else schedulable.title
        )
        why = f"to make room for {whom}"
        if is_dry:
            self._evictor.log_dry_run(candidate.victims, "Preempted", why)
        elif await self._evictor.are_allowed(candidate.victims, why):
            await self._take_over(unschedulable, candidate, why)

    async def _take_over(
        self, unschedulable: UnschedulablePod, allowed: PreemptionCandidate, why: str
    ) -> None:
        """Evict the victims, unless the node has changed and others would now have to go."""
        schedulable = unschedulable.schedulable
        cache = self._cache
        now = self._select_victims(schedulable, allowed.node)
        if not now or cache.node_of(schedulable.uid) or not are_among(now.victims, allowed.victims):
            return
        assumption = await self._evictor.evict_for(
            unschedulable.pod, now.node, now.fit, now.victims, why
        )
        if assumption and isinstance(schedulable, Reservation):  # it replaces its reserve pod
            cache.forget(unschedulable.pod.uid, assumption)
            freed = self._select_victims(schedulable, now.node)
            is_wanted = schedulable.uid in cache.reservations and not cache.node_of(schedulable.uid)
            if is_wanted and freed and not freed.victims:
                cache.reserve(schedulable, freed.node, freed.fit)
                self._retries.remove(unschedulable.pod.uid)

    async def _is_still_waiting(self, unschedulable: UnschedulablePod) -> bool:
        pod = unschedulable.pod
        obj = await self._client.find(POD, pod.name, namespace=pod.namespace)
        if not obj or obj["metadata"]["uid"] != pod.uid:
            return False
        # With a nominated node, the scheduler's own preemption is making room already.
        return "nodeName" not in obj["spec"] and "nominatedNodeName" not in obj["status"]
