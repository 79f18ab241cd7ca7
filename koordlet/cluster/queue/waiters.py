"""Pending pods and gangs, and their order: by priority, then fairly by quota, then by age."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from koordlet.api import keys
from koordlet.cluster.cache.pod_records import PodRecord, whole_number
from koordlet.cluster.gang.cache import Gang
from koordlet.cluster.network.gathering import GangNetwork
from koordlet.cluster.packing.demand import demand_of
from koordlet.cluster.quota.forest import add_to
from koordlet.cluster.quota.manager import QuotaManager

_AT_ITS_MIN = 1.0


@dataclass(slots=True, eq=False)
class Waiter:
    key: str  # a lone pod's UID, or the key of a group's first gang
    uid: str  # of one of its pods, which tells it from an earlier gang of the same name
    pods: list[PodRecord]  # those that must be placed at once
    group: list[Gang] = field(default_factory=list)
    network: GangNetwork | None = None
    anchors: Sequence[str] = ()  # the nodes of its gang's other pods, if it has a network
    obstacle: str = ""  # why its quota holds it back
    place: int = 0  # in line, from 1

    @property
    def title(self) -> str:
        return f"gang {self.key}" if self.group else self.pods[0].pod.title

    @property
    def namespace(self) -> str:
        return self.pods[0].pod.namespace

    @property
    def priority(self) -> int:
        """That of its least important pod, so that one member cannot lift the others."""
        return min(record.pod.priority for record in self.pods)

    @property
    def since_s(self) -> float:
        return min(record.created_s for record in self.pods)

    @property
    def may_preempt(self) -> bool:
        return all(record.pod.may_preempt for record in self.pods)

    @property
    def shape(self) -> object:
        """Waiters of one shape fit in the same places."""
        return self.uid if self.group or self.network else (self.pods[0].kind, self.priority)

    def tell(self, wait_reason: str, *, is_gated: bool) -> None:
        tell(self.group, wait_reason, is_gated=is_gated)


def tell(group: Iterable[Gang], wait_reason: str, *, is_gated: bool) -> None:
    for gang in group:
        gang.wait_reason = wait_reason
        gang.is_gated = is_gated


def in_order(
    waiters: Iterable[Waiter],
    quota_manager: QuotaManager,
    penalty: Callable[[str, Sequence[Gang]], tuple[float, float]],
) -> list[Waiter]:
    """Sort and number the waiters.

    A quota's use includes its own waiters further ahead, so that quotas take turns.
    """
    ranked = sorted(
        (
            (penalty(waiter.namespace, waiter.group), -waiter.priority, _seniority(waiter), waiter)
            for waiter in waiters
        ),
        key=lambda entry: entry[:-1],
    )
    ahead: dict[str, Counter[str]] = defaultdict(Counter)  # by quota
    sort_keys = {}
    for punishment, priority, seniority, waiter in ranked:
        name = quota_manager.charge_for(waiter.pods[0]).quota
        usage = _usage(quota_manager, name, ahead[name])
        sort_keys[waiter] = punishment, priority, usage, seniority
        for record in waiter.pods:
            add_to(ahead[name], quota_manager.charge_for(record).amounts, 1)
    line = sorted(sort_keys, key=sort_keys.__getitem__)
    for place, waiter in enumerate(line, 1):
        waiter.place = place
    return line


def _seniority(waiter: Waiter) -> tuple[int, float, bool, int, str]:
    """Creation times have whole seconds. Within one, what is harder to place goes first."""
    labels = (record.pod.labels.get(keys.SUB_PRIORITY, "") for record in waiter.pods)
    gpus = demand_of(waiter.pods[0].pod.requirements.requests).percent
    return -max(map(whole_number, labels)), waiter.since_s, not waiter.group, -gpus, waiter.title


def _usage(quota_manager: QuotaManager, name: str, more: Mapping[str, int]) -> float:
    """Return how well served a quota is, by its dominant resource.

    It is 0 with nothing, and 1 at its min. Beyond that, what it borrows counts against its weight.
    """
    quota = quota_manager.forest.quota(name)
    if not (quota and quota.max):
        return _AT_ITS_MIN
    used = quota_manager.forest.sums(name).used
    usages = []
    for resource in quota.max:
        amount = used[resource] + more.get(resource, 0)
        floor = quota.min.get(resource, 0)
        if amount < floor:
            usages.append(amount / floor)
        elif floor or not quota.min:
            usages.append(_AT_ITS_MIN + (amount - floor) / (quota.weights.get(resource) or 1))
    return max(usages, default=_AT_ITS_MIN)
