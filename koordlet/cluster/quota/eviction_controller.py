"""Evict pods from quotas that are over their runtime, and to preempt within a quota.

Both are off by default. What a quota needs for its min is reclaimed by the waiting line.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.context import skip_on_fault
from koordlet.cluster.quota.gpus import format_figure
from koordlet.cluster.quota.manager import Earmark
from koordlet.cluster.quota.victims import VictimGroup, VictimSelector
from koordlet.cluster.scheduler.controller import PodRetryController, UnschedulablePod
from koordlet.cluster.scheduler.scores import NodeScore
from koordlet.cluster.state import ClusterState
from koordlet.cluster.victim_evictor import VictimEvictor, are_among
from koordlet.control.supervisor import Supervisor

_PREEMPT_INTERVAL_S = 1
_KEPT_S = 60  # for a gang to make its attempt, once its victims have left
_REST_S = 600  # after it failed even so, or it would evict their replacements for ever


@dataclass(slots=True)
class _GangPreemption:
    """A gang that pods have been evicted for."""

    pods: list[PodRecord]
    victims: list[str]
    until_s: float


class QuotaEvictionController:
    def __init__(
        self, state: ClusterState, retries: PodRetryController, evictor: VictimEvictor
    ) -> None:
        self._state = state
        self._retries = retries
        self._args = state.quota_manager.args
        self._evictor = evictor
        self._over_since_s: dict[str, float] = {}
        self._inputs: object = None
        self._gang_preemptions: dict[str, _GangPreemption] = {}  # by gang

    def start(self, supervisor: Supervisor) -> None:
        args = self._args
        if args.enable_preemption:
            supervisor.periodic("preempt-in-quotas", _PREEMPT_INTERVAL_S, self.preempt)
        if args.monitor_all_quotas:
            supervisor.periodic("reclaim-quotas", args.revoke_pod_interval, self.reclaim)

    def _selector(self) -> VictimSelector:
        state = self._state
        evictor = self._evictor
        return VictimSelector(
            state.quota_manager,
            state.records,
            state.gang_cache.group_members,
            evictor.evicting,
            evictor.spared,
        )

    async def reclaim(self) -> None:
        """Evict from each quota that has used more than its runtime for delayEvictTime."""
        quota_manager = self._state.quota_manager
        now_s = self._state.cache.now_s
        over = {}
        for name in list(quota_manager.directory.quotas):
            with skip_on_fault(f"reclaiming from the quota {name}"):
                if quota_manager.members(name) and (overuse := self._selector().overuse(name)):
                    over[name] = since_s = self._over_since_s.get(name, now_s)
                    if now_s >= since_s + self._args.overuse_delay_s:
                        await self._reclaim_from(name, overuse)
                    await asyncio.sleep(0)
        self._over_since_s = over

    async def _reclaim_from(self, name: str, overuse: Mapping[str, int]) -> None:
        amounts = ", ".join(f"{r} {format_figure(r, n)}" for r, n in overuse.items())
        why = f"as the quota {name} is {amounts} over its runtime"
        for group in self._selector().to_reclaim(name):
            if await self._may_evict([group], "LoanTakenBack", why):
                # Meanwhile the waiting line may have evicted others from this quota.
                still_needed = _pods(self._selector().to_reclaim(name))
                if are_among(_pods([group]), still_needed):
                    await self._evictor.evict(_pods([group]), "LoanTakenBack", why)

    async def preempt(self) -> None:
        self._update_earmarks()
        for key in self._held_back():
            with skip_on_fault(f"preempting for gang {key}"):
                await self._make_room_for_gang(key)
            await asyncio.sleep(0)
        await self._preempt_for_lone_pods()

    def _held_back(self) -> dict[str, list[PodRecord]]:
        """Return the pods of each gang group that its quota holds back."""
        waiters = self._state.line.waiters
        return {waiter.key: waiter.pods for waiter in waiters if waiter.group and waiter.obstacle}

    async def _make_room_for_gang(self, key: str) -> None:
        state = self._state
        if (
            key in self._gang_preemptions
            and state.cache.now_s > self._gang_preemptions[key].until_s
        ):
            return
        groups = self._to_admit_gang(key)
        why = f"to make room in its quota for gang {key}"
        if not (groups and await self._may_evict(groups, "Preempted", why)):
            return
        if victims := _among(self._to_admit_gang(key), groups):
            pods = self._held_back()[key]
            uids = [victim.uid for victim in victims]
            self._gang_preemptions[key] = _GangPreemption(pods, uids, state.cache.now_s + _KEPT_S)
            self._update_earmarks()
            if not await self._evictor.evict(victims, "Preempted", why):
                self._gang_preemptions.pop(key, None)

    def _to_admit_gang(self, key: str) -> list[VictimGroup] | None:
        state = self._state
        pods = self._held_back().get(key)
        if not pods or not all(record.pod.may_preempt and self._waits(record) for record in pods):
            return None
        uids = [record.uid for record in pods]
        was_parked = state.quota_manager.charge_for(pods[0]).is_parked
        state.quota_manager.park(uids, False)  # its quota's runtime grows with what it asks for
        groups = self._selector().to_admit(pods)
        state.quota_manager.park(uids, was_parked)
        least = min(pods, key=lambda record: record.pod.priority)
        return groups if groups and state.gang_attempts.may_preempt(least) else None

    def _waits(self, record: PodRecord) -> bool:
        now = self._state.records.get(record.uid)
        return bool(now and now.is_waiting)

    def _update_earmarks(self) -> None:
        """Keep lower priorities from taking the quota that was freed for a gang."""
        cache = self._state.cache
        quota_manager = self._state.quota_manager
        earmarks: dict[str, Earmark] = {}
        for key, preemption in list(self._gang_preemptions.items()):
            if any(uid in self._evictor.evicting for uid in preemption.victims):
                preemption.until_s = cache.now_s + _KEPT_S
            if cache.now_s > preemption.until_s + _REST_S or not all(
                map(self._waits, preemption.pods)
            ):
                del self._gang_preemptions[key]
            elif cache.now_s <= preemption.until_s:
                mark = Earmark(min(record.pod.priority for record in preemption.pods), key)
                for name in {quota_manager.charge_for(record).quota for record in preemption.pods}:
                    earmarks[name] = max(earmarks.get(name, mark), mark)
        quota_manager.set_earmarks(earmarks)

    async def _preempt_for_lone_pods(self) -> None:
        state = self._state
        blocked = [entry for entry in self._retries.unschedulable.values() if entry.is_blocked]
        inputs = state.quota_manager.revision, self._evictor.unspared_count, self._retries.additions
        if inputs == self._inputs:
            return
        self._inputs = inputs
        failed_kinds = set()
        for unschedulable in sorted(blocked, key=lambda entry: -entry.pod.priority):
            record = state.records.get(unschedulable.pod.uid)
            if not (record and self._may_preempt(record)):
                continue
            kind = state.quota_manager.charge_for(record).quota, record.pod.requirements
            with skip_on_fault(f"preempting for {record.pod.title}"):
                if kind not in failed_kinds and not await self._make_room(unschedulable, record):
                    failed_kinds.add(kind)
            await asyncio.sleep(0)

    def _may_preempt(self, record: PodRecord) -> bool:
        state = self._state
        is_unplaced = record.is_waiting and not state.cache.node_of(record.uid)
        return is_unplaced and record.pod.may_preempt and state.gang_attempts.is_free(record)

    async def _make_room(self, unschedulable: UnschedulablePod, record: PodRecord) -> bool:
        """Evict for a pod, if a node has room for it. Return False if pods like it need not try.

        If no node has room, kube-scheduler's own preemption acts.
        """
        pod = record.pod
        names = sorted(unschedulable.offered)
        if not (groups := self._selector().to_admit([record])):
            return False
        verdicts = zip(names, self._state.evaluator.verdicts(pod, names), strict=True)
        if not (
            node := next((name for name, verdict in verdicts if isinstance(verdict, NodeScore)), "")
        ):
            return False
        why = f"to make room in its quota for {pod.title}"
        if not await self._may_evict(groups, "Preempted", why):
            return False
        still = self._state.records.get(pod.uid)
        if not (still and self._may_preempt(still)):
            return True
        victims = _among(self._selector().to_admit([still]), groups)
        if not (
            victims
            and isinstance(verdict := self._state.evaluator.verdicts(pod, [node])[0], NodeScore)
        ):
            return False
        return bool(await self._evictor.evict_for(pod, node, verdict.fit, victims, why))

    async def _may_evict(self, groups: list[VictimGroup], reason: str, why: str) -> bool:
        if self._args.dry_run:
            self._evictor.log_dry_run(_pods(groups), reason, why)
            return False
        return await self._evictor.are_allowed(_pods(groups), why)


def _pods(groups: list[VictimGroup]) -> list[PodInfo]:
    return [record.pod for group in groups for record in group]


def _among(needed: list[VictimGroup] | None, allowed: list[VictimGroup]) -> list[PodInfo]:
    """Return the pods to evict after the dry runs, or none if some of them had no dry run."""
    victims = _pods(needed or [])
    return victims if are_among(victims, _pods(allowed)) else []
