"""Choose the pods to evict from a quota: to reclaim what it borrowed, or for a more important pod.

A gang is evicted whole or not at all.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.gang.spec import gang_of
from koordlet.cluster.quota.forest import add_to
from koordlet.cluster.quota.manager import QuotaManager
from koordlet.cluster.quota.quota import DEFAULT, SYSTEM
from koordlet.model.pod import CRITICAL_PRIORITY

VictimGroup = Sequence[PodRecord]  # a lone pod, or all of a gang's that run
GroupMembers = Callable[[PodRecord], Iterable[PodRecord]]


class VictimSelector:
    """`evicting` are pods that have been evicted, and `spared` those that cannot be now."""

    def __init__(
        self,
        quota_manager: QuotaManager,
        records: Mapping[str, PodRecord],
        group_members: GroupMembers,
        evicting: Collection[str] = (),
        spared: Collection[str] = (),
    ) -> None:
        self._quota_manager = quota_manager
        self._records = records
        self._group_members = group_members
        self._evicting = evicting
        self._spared = spared

    def overuse(self, name: str) -> dict[str, int]:
        """Return by how much a quota uses more than it may, not counting pods that are leaving."""
        quota_manager = self._quota_manager
        if name in (SYSTEM, DEFAULT) or quota_manager.forest.problem(name):
            return {}
        used = quota_manager.forest.sums(name).used
        over = Counter({r: used[r] - most for r, most in quota_manager.limit(name).items()})
        if any(amount > 0 for amount in over.values()):
            for uid in self._leaving(name):
                add_to(over, quota_manager.charges[uid].amounts, -1)
        return dict(+over)

    def to_reclaim(self, name: str) -> list[VictimGroup]:
        """Return the victims that end a quota's overuse, or as much of it as they can."""
        return self._fewest(self._groups(name, CRITICAL_PRIORITY), name, self.overuse(name))

    def to_admit(self, newcomers: VictimGroup) -> list[VictimGroup] | None:
        """Return the victims that let all these pods in at once.

        Return None if no victims would do, and an empty list if enough pods are leaving already.
        """
        group_members = {mate.uid for mate in self._group_members(newcomers[0])}
        below = min(CRITICAL_PRIORITY, *(newcomer.pod.priority for newcomer in newcomers))
        by_quota: dict[str, list[PodRecord]] = {}
        for record in newcomers:
            by_quota.setdefault(self._quota_manager.charge_for(record).quota, []).append(record)
        victims: dict[str, VictimGroup] = {}
        for name, records in by_quota.items():
            groups = [
                group for group in self._groups(name, below) if group[0].uid not in group_members
            ]
            if (chosen := self._to_admit_in(name, records, groups)) is None:
                return None
            victims |= {min(record.uid for record in group): group for group in chosen}
        # Their quotas may each have room, and a common ancestor not.
        freed = [record.uid for group in victims.values() for record in group]
        freed += (uid for name in by_quota for uid in self._leaving(name))
        return None if self._quota_manager.objection(newcomers, freed) else list(victims.values())

    def _to_admit_in(
        self, name: str, records: VictimGroup, groups: list[VictimGroup]
    ) -> list[VictimGroup] | None:
        quota_manager = self._quota_manager
        leaving = self._leaving(name)
        if name == DEFAULT and quota_manager.args.disable_default_quota_preemption:
            groups = []
        if quota_manager.objection(
            records, [*leaving, *(record.uid for group in groups for record in group)]
        ):
            return None
        short: dict[str, int] = {}
        for excess in quota_manager.excesses(map(quota_manager.charge_for, records), leaving):
            amount = excess.used + excess.wanted - excess.limit
            short[excess.resource] = max(short.get(excess.resource, 0), amount)
        return self._fewest(groups, name, short)

    def _placed(self, name: str) -> list[PodRecord]:
        records = map(self._records.__getitem__, self._quota_manager.members(name))
        return [record for record in records if record.pod.node]

    def _is_leaving(self, record: PodRecord) -> bool:
        return record.pod.is_leaving or record.uid in self._evicting

    def _leaving(self, name: str) -> list[str]:
        return [record.uid for record in self._placed(name) if self._is_leaving(record)]

    def _groups(self, name: str, below: int) -> list[VictimGroup]:
        """Return the evictable pods and gangs, the least important first and then the newest."""
        groups: dict[str, VictimGroup] = {}
        for record in self._placed(name):
            key = gang_of(record) or record.uid
            if key not in groups and not self._is_leaving(record):
                group_members = self._group_members(record)
                groups[key] = [
                    mate for mate in group_members if mate.is_staying and not self._is_leaving(mate)
                ]
        distinct = {
            min(member.uid for member in group): group for group in groups.values() if group
        }
        allowed = (
            group
            for group in distinct.values()
            if all(self._may_go(member, below) for member in group)
        )
        return sorted(allowed, key=lambda group: max(map(_rank, group)))

    def _may_go(self, record: PodRecord, below: int) -> bool:
        pod = record.pod
        must_stay = record.belongs_to_node or pod.uid in self._spared
        return pod.priority < below and pod.is_preemptible and not must_stay

    def _fewest(
        self, groups: list[VictimGroup], name: str, short: Mapping[str, int]
    ) -> list[VictimGroup]:
        """Take victims until they are enough.

        Then spare each that can be, the most important first.
        """
        left = Counter(short)
        taken = list[tuple[VictimGroup, Counter[str]]]()
        for group in groups:
            gives = self._gives(group, name)
            if any(left[resource] > 0 and gives[resource] for resource in short):
                taken.append((group, gives))
                add_to(left, gives, -1)
        victims = []
        for group, gives in reversed(taken):
            if all(left[resource] + gives[resource] <= 0 for resource in short if gives[resource]):
                add_to(left, gives, 1)
            else:
                victims.append(group)
        return victims[::-1]

    def _gives(self, group: VictimGroup, name: str) -> Counter[str]:
        gives: Counter[str] = Counter()
        for charge in (self._quota_manager.charges[record.uid] for record in group):
            if charge.quota == name:
                add_to(gives, charge.amounts, 1)
        return gives


def _rank(record: PodRecord) -> tuple[int, tuple[int, ...], float, str]:
    pod = record.pod
    return pod.priority, record.importance, -(pod.scheduled_s or record.created_s), pod.name
