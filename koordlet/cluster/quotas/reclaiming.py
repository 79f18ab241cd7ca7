"""Who must leave a quota: to give a loan back, or for a more important pod. A gang goes whole."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from koordlet.cluster.gangs.gang import gang_of
from koordlet.cluster.placing.records import Record
from koordlet.cluster.quotas.accounts import Accounts
from koordlet.cluster.quotas.forest import add_to
from koordlet.cluster.quotas.quota import DEFAULT, SYSTEM
from koordlet.model.pod import CRITICAL_PRIORITY

Job = Sequence[Record]  # a lone pod, or all of a gang's that run
Mates = Callable[[Record], Iterable[Record]]


class Reclaimer:
    """`going` are pods that have been evicted, and `spared` those that cannot be just now."""

    def __init__(
        self,
        accounts: Accounts,
        records: Mapping[str, Record],
        mates: Mates,
        going: Collection[str] = (),
        spared: Collection[str] = (),
    ) -> None:
        self._accounts = accounts
        self._records = records
        self._mates = mates
        self._going = going
        self._spared = spared

    def overdraft(self, name: str) -> dict[str, int]:
        """By how much it uses more than it may, not counting pods that are on their way out."""
        accounts = self._accounts
        if name in (SYSTEM, DEFAULT) or accounts.forest.problem(name):
            return {}
        used = accounts.forest.sums(name).used
        over = Counter({r: used[r] - most for r, most in accounts.limit(name).items()})
        if any(amount > 0 for amount in over.values()):
            for uid in self._leaving(name):
                add_to(over, accounts.charges[uid].amounts, -1)
        return dict(+over)

    def to_repay(self, name: str) -> list[Job]:
        """As much of the overdraft as can be had."""
        return self._fewest(self._jobs(name, CRITICAL_PRIORITY), name, self.overdraft(name))

    def to_admit(self, newcomers: Job) -> list[Job] | None:
        """All of them at once. None if no victims would do; empty if enough are leaving already."""
        own = {mate.uid for mate in self._mates(newcomers[0])}
        below = min(CRITICAL_PRIORITY, *(one.pod.priority for one in newcomers))
        by_quota: dict[str, list[Record]] = {}
        for record in newcomers:
            by_quota.setdefault(self._accounts.charge_for(record).quota, []).append(record)
        victims: dict[str, Job] = {}
        for name, records in by_quota.items():
            jobs = [job for job in self._jobs(name, below) if job[0].uid not in own]
            if (chosen := self._to_admit_in(name, records, jobs)) is None:
                return None
            victims |= {min(one.uid for one in job): job for job in chosen}
        # Their quotas may each have room, and a common ancestor not.
        freed = [one.uid for job in victims.values() for one in job]
        freed += (uid for name in by_quota for uid in self._leaving(name))
        return None if self._accounts.objection(newcomers, freed) else list(victims.values())

    def _to_admit_in(self, name: str, records: Job, jobs: list[Job]) -> list[Job] | None:
        accounts = self._accounts
        leaving = self._leaving(name)
        if name == DEFAULT and accounts.args.disable_default_quota_preemption:
            jobs = []
        if accounts.objection(records, [*leaving, *(one.uid for job in jobs for one in job)]):
            return None
        short: dict[str, int] = {}
        for excess in accounts.excesses(map(accounts.charge_for, records), leaving):
            amount = excess.used + excess.wanted - excess.limit
            short[excess.resource] = max(short.get(excess.resource, 0), amount)
        return self._fewest(jobs, name, short)

    def _placed(self, name: str) -> list[Record]:
        records = map(self._records.__getitem__, self._accounts.members(name))
        return [record for record in records if record.pod.node]

    def _is_leaving(self, record: Record) -> bool:
        return record.pod.is_leaving or record.uid in self._going

    def _leaving(self, name: str) -> list[str]:
        return [record.uid for record in self._placed(name) if self._is_leaving(record)]

    def _jobs(self, name: str, below: int) -> list[Job]:
        """Those that may go, the least important first, and then the newest."""
        jobs: dict[str, Job] = {}
        for record in self._placed(name):
            key = gang_of(record) or record.uid
            if key not in jobs and not self._is_leaving(record):
                mates = self._mates(record)
                jobs[key] = [one for one in mates if one.is_staying and not self._is_leaving(one)]
        distinct = {min(one.uid for one in job): job for job in jobs.values() if job}
        allowed = (job for job in distinct.values() if all(self._may_go(one, below) for one in job))
        return sorted(allowed, key=lambda job: max(map(_rank, job)))

    def _may_go(self, record: Record, below: int) -> bool:
        pod = record.pod
        is_tied = pod.demand.is_daemon or record.controller.get("kind") == "Node"
        return (
            pod.priority < below and pod.is_preemptible and not (is_tied or pod.uid in self._spared)
        )

    def _fewest(self, jobs: list[Job], name: str, short: Mapping[str, int]) -> list[Job]:
        """Take jobs until it is enough. Then spare each, the most important first, that can be."""
        left = Counter(short)
        taken = list[tuple[Job, Counter[str]]]()
        for job in jobs:
            gives = self._gives(job, name)
            if any(left[resource] > 0 and gives[resource] for resource in short):
                taken.append((job, gives))
                add_to(left, gives, -1)
        victims = []
        for job, gives in reversed(taken):
            if all(left[resource] + gives[resource] <= 0 for resource in short if gives[resource]):
                add_to(left, gives, 1)
            else:
                victims.append(job)
        return victims[::-1]

    def _gives(self, job: Job, name: str) -> Counter[str]:
        gives: Counter[str] = Counter()
        for charge in (self._accounts.charges[one.uid] for one in job):
            add_to(gives, charge.amounts, charge.quota == name)
        return gives


def _rank(record: Record) -> tuple[int, tuple[int, ...], float, str]:
    pod = record.pod
    return pod.priority, record.importance, -(pod.scheduled_s or record.created_s), pod.name
