"""What it costs to have a pod leave its node, for each reason that there may be."""

import math
from collections.abc import Callable, Collection, Mapping

from koordlet.api.devices import WHOLE
from koordlet.cluster.cache.budgets import BudgetIndex
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.gang.cache import GangCache
from koordlet.cluster.packing.demand import demand_of
from koordlet.cluster.queue.clearing import Cost, Price, Victim

_MILLIS_A_GPU = 32_000  # how much CPU is worth as much as a GPU
_ANY_POD = 0.01
_ALREADY_LEAVING = Cost(size=0.001)
_ABOVE_ANY_PRIORITY = 2**33  # for a pod whose disruption budget is spent
_FEWEST_FIRST = 1000


def worth(pod: PodInfo) -> float:
    """Return the work that is lost with a pod, in GPUs."""
    demand = demand_of(pod.requirements.requests)
    return _ANY_POD + demand.percent / WHOLE + demand.cpu_millis / _MILLIS_A_GPU


def leaving(pod: PodInfo) -> Victim:
    return Victim((pod,), _ALREADY_LEAVING, is_leaving=True)


def one_by_one(
    records: Mapping[str, PodRecord], effort_of: Callable[[PodRecord], float | None]
) -> Price:
    """Price pods singly, so that the fewest are taken, and then the smallest.

    `effort_of` gives 1 for an ordinary pod, and None for one that must stay.
    """
    prices: dict[str, Victim | None] = {}

    def price(pod: PodInfo) -> Victim | None:
        if pod.uid not in prices:
            record = records.get(pod.uid)
            if pod.is_leaving:
                prices[pod.uid] = leaving(pod)
            elif not record or record.belongs_to_node or (effort := effort_of(record)) is None:
                prices[pod.uid] = None
            else:
                prices[pod.uid] = Victim(
                    (pod,), Cost(-math.inf, _FEWEST_FIRST * effort + worth(pod))
                )
        return prices[pod.uid]

    return price


class EvictionPrices:
    """Prices pods for eviction. A gang group goes whole, and costs as much as all of its pods."""

    def __init__(
        self,
        records: Mapping[str, PodRecord],
        gang_cache: GangCache,
        budgets: BudgetIndex,
        may_go: Callable[[list[PodRecord]], bool],
        evicting: Collection[str] = (),
    ) -> None:
        """`may_go` is asked about a lone pod, or about all of a group's running pods."""
        self._records = records
        self._gang_cache = gang_cache
        self._budgets = budgets
        self._may_go = may_go
        self._evicting = evicting
        self._prices: dict[str, Victim | None] = {}

    def __call__(self, pod: PodInfo) -> Victim | None:
        if pod.uid not in self._prices:
            self._prices[pod.uid] = None
            if pod.is_leaving or pod.uid in self._evicting:
                self._prices[pod.uid] = leaving(pod)
            elif (record := self._records.get(pod.uid)) and record.is_staying:
                members = [
                    member
                    for member in self._gang_cache.group_members(record)
                    if member.is_staying and member.uid not in self._evicting
                ]
                victim = self._victim(members)
                self._prices |= {member.uid: victim for member in members}
        return self._prices[pod.uid]

    def _victim(self, members: list[PodRecord]) -> Victim | None:
        must_stay = any(m.belongs_to_node or not m.pod.is_preemptible for m in members)
        if must_stay or not self._may_go(members):
            return None
        pods = tuple(member.pod for member in members)
        priority = max(pod.priority for pod in pods)
        if any(map(self._budgets.forbids, pods)):
            priority += _ABOVE_ANY_PRIORITY
        return Victim(pods, Cost(priority, sum(map(worth, pods))), is_gang=len(pods) > 1)
