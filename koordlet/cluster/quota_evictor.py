"""Take loans back, and preempt within a quota. Both are off unless the operator turns them on."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from koordlet.cluster.census import Census
from koordlet.cluster.context import skip_on_fault
from koordlet.cluster.evictions import VictimEvictor, are_among
from koordlet.cluster.placing.pods import Listed
from koordlet.cluster.placing.records import Record
from koordlet.cluster.placing.scores import Rating
from koordlet.cluster.quotas.accounts import Earmark
from koordlet.cluster.quotas.gpus import format_figure
from koordlet.cluster.quotas.reclaiming import Job, Reclaimer
from koordlet.cluster.waiting import PodRetryController, UnschedulablePod
from koordlet.control.supervisor import Supervisor

_PREEMPT_INTERVAL_S = 1
_KEPT_S = 60  # for a gang to have its turn, once its victims have left
_REST_S = 600  # if it did not start even so, lest it evict their replacements without end


@dataclass(slots=True)
class _Claim:
    """A gang that pods have been evicted for."""

    pods: list[Record]
    victims: list[str]
    until_s: float


class QuotaEvictionController:
    def __init__(self, census: Census, retries: PodRetryController, evictor: VictimEvictor) -> None:
        self._census = census
        self._retries = retries
        self._args = census.accounts.args
        self._evictor = evictor
        self._over_since_s: dict[str, float] = {}
        self._inputs: object = None
        self._claims: dict[str, _Claim] = {}  # by gang

    def start(self, supervisor: Supervisor) -> None:
        args = self._args
        if args.enable_preemption:
            supervisor.periodic("preempt-in-quotas", _PREEMPT_INTERVAL_S, self.preempt)
        if args.monitor_all_quotas:
            supervisor.periodic("reclaim-quotas", args.revoke_pod_interval, self.take_loans_back)

    def _reclaimer(self) -> Reclaimer:
        census = self._census
        evictor = self._evictor
        return Reclaimer(
            census.accounts, census.records, census.roll.mates, evictor.going, evictor.spared
        )

    async def take_loans_back(self) -> None:
        accounts = self._census.accounts
        now_s = self._census.books.now_s
        over = {}
        for name in list(accounts.directory.quotas):
            with skip_on_fault(f"taking back the loans of {name}"):
                if accounts.members(name) and (overdraft := self._reclaimer().overdraft(name)):
                    over[name] = since_s = self._over_since_s.get(name, now_s)
                    if now_s >= since_s + self._args.delay_evict_time:
                        await self._repay(name, overdraft)
                    await asyncio.sleep(0)
        self._over_since_s = over

    async def _repay(self, name: str, overdraft: Mapping[str, int]) -> None:
        amounts = ", ".join(f"{r} {format_figure(r, n)}" for r, n in overdraft.items())
        why = f"as the quota {name} is {amounts} over its runtime"
        for job in self._reclaimer().to_repay(name):
            if await self._may_evict([job], "LoanTakenBack", why):
                await self._evictor.evict(_pods([job]), "LoanTakenBack", why)

    async def preempt(self) -> None:
        self._keep_claims()
        for key in list(self._census.turns.held_back):
            with skip_on_fault(f"preempting for gang {key}"):
                await self._make_room_for_gang(key)
            await asyncio.sleep(0)
        await self._preempt_for_lone_pods()

    async def _make_room_for_gang(self, key: str) -> None:
        census = self._census
        if key in self._claims and census.books.now_s > self._claims[key].until_s:
            return
        jobs = self._to_admit_gang(key)
        why = f"to make room in its quota for gang {key}"
        if not (jobs and await self._may_evict(jobs, "Preempted", why)):
            return
        if victims := _among(self._to_admit_gang(key), jobs):
            pods = census.turns.held_back[key]
            uids = [one.uid for one in victims]
            self._claims[key] = _Claim(pods, uids, census.books.now_s + _KEPT_S)
            self._keep_claims()
            if not await self._evictor.evict(victims, "Preempted", why):
                self._claims.pop(key, None)

    def _to_admit_gang(self, key: str) -> list[Job] | None:
        census = self._census
        pods = census.turns.held_back.get(key)
        if not pods or not all(one.pod.may_preempt and self._waits(one) for one in pods):
            return None
        uids = [one.uid for one in pods]
        census.accounts.park(uids, False)  # its quota's runtime grows with what it asks for
        jobs = self._reclaimer().to_admit(pods)
        census.accounts.park(uids, True)
        least = min(pods, key=lambda one: one.pod.priority)
        return jobs if jobs and census.turns.may_preempt(least) else None

    def _waits(self, record: Record) -> bool:
        now = self._census.records.get(record.uid)
        return bool(now and now.is_waiting)

    def _keep_claims(self) -> None:
        books = self._census.books
        accounts = self._census.accounts
        earmarks: dict[str, Earmark] = {}
        for key, claim in list(self._claims.items()):
            if any(uid in self._evictor.going for uid in claim.victims):
                claim.until_s = books.now_s + _KEPT_S
            if books.now_s > claim.until_s + _REST_S or not all(map(self._waits, claim.pods)):
                del self._claims[key]
            elif books.now_s <= claim.until_s:
                mark = Earmark(min(one.pod.priority for one in claim.pods), key)
                for name in {accounts.charge_for(one).quota for one in claim.pods}:
                    earmarks[name] = max(earmarks.get(name, mark), mark)
        accounts.set_earmarks(earmarks)

    async def _preempt_for_lone_pods(self) -> None:
        census = self._census
        blocked = [one for one in self._retries.unschedulable.values() if one.is_blocked]
        inputs = census.accounts.revision, self._evictor.pardons, self._retries.additions
        if inputs == self._inputs:
            return
        self._inputs = inputs
        hopeless = set()
        for unschedulable in sorted(blocked, key=lambda one: -one.pod.priority):
            record = census.records.get(unschedulable.pod.uid)
            if not (record and self._may_preempt(record)):
                continue
            kind = census.accounts.charge_for(record).quota, record.pod.demand
            with skip_on_fault(f"preempting for {record.pod.title}"):
                if kind not in hopeless and not await self._make_room(unschedulable, record):
                    hopeless.add(kind)
            await asyncio.sleep(0)

    def _may_preempt(self, record: Record) -> bool:
        census = self._census
        is_unplaced = record.is_waiting and not census.books.home_of(record.uid)
        return is_unplaced and record.pod.may_preempt and census.turns.is_free(record)

    async def _make_room(self, unschedulable: UnschedulablePod, record: Record) -> bool:
        """Only if a node would then have it. Where none would, the scheduler's preemption acts."""
        books = self._census.books
        pod = record.pod
        names = sorted(unschedulable.offered)
        if not (jobs := self._reclaimer().to_admit([record])):
            return False
        verdicts = zip(names, books.verdicts(pod, names), strict=True)
        if not (node := next((name for name, one in verdicts if isinstance(one, Rating)), "")):
            return False
        why = f"to make room in its quota for {pod.title}"
        if not await self._may_evict(jobs, "Preempted", why):
            return False
        still = self._census.records.get(pod.uid)
        if not (still and self._may_preempt(still)):
            return True
        victims = _among(self._reclaimer().to_admit([still]), jobs)
        if not (victims and isinstance(verdict := books.verdicts(pod, [node])[0], Rating)):
            return False
        return bool(await self._evictor.evict_for(pod, node, verdict.fit, victims, why))

    async def _may_evict(self, jobs: list[Job], reason: str, why: str) -> bool:
        if self._args.dry_run:
            self._evictor.rehearse(_pods(jobs), reason, why)
            return False
        return await self._evictor.are_allowed(_pods(jobs), why)


def _pods(jobs: list[Job]) -> list[Listed]:
    return [one.pod for job in jobs for one in job]


def _among(needed: list[Job] | None, allowed: list[Job]) -> list[Listed]:
    """Those who must go now that the trials are over; nobody if some have had no trial."""
    victims = _pods(needed or [])
    return victims if are_among(victims, _pods(allowed)) else []
