"""The room that is kept for waiters, and whether a pod would be in its way."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from koordlet.cluster.cache.node_info import NodeInfo, add_up
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.gang.attempts import GangAttempt
from koordlet.cluster.queue.waiters import Waiter
from koordlet.cluster.quota.manager import QuotaManager
from koordlet.cluster.scheduler.evaluator import NodeEvaluator
from koordlet.cluster.scheduler.filters import Fit
from koordlet.model.pod import CRITICAL_PRIORITY

KEPT = "its free room is kept for one that is ahead in line"

Places = Mapping[str, str]  # the node of each pod, by its UID


class HoldKind(Enum):
    PROMISED = auto()
    GATHERING = auto()
    CLEARING = auto()


@dataclass(eq=False)
class Hold:
    waiter: Waiter
    kind: HoldKind
    places: Places
    since_s: float
    until_s: float = math.inf
    is_firm: bool = False  # pods have left for it, so it holds against higher priorities too
    victims: Sequence[str] = ()  # the UIDs of those pods
    attempt: GangAttempt | None = field(default=None, repr=False)

    @cached_property
    def pods_by_node(self) -> dict[str, list[PodRecord]]:
        by_node: dict[str, list[PodRecord]] = {}
        for record in self.waiter.pods:
            by_node.setdefault(self.places[record.uid], []).append(record)
        return by_node

    @cached_property
    def priority(self) -> int:
        return self.waiter.priority


class Holds:
    def __init__(
        self,
        evaluator: NodeEvaluator,
        gives_way: Callable[[PodRecord, Waiter], bool],
        holds: Iterable[Hold] = (),
    ) -> None:
        """`gives_way` tells whether a pod could be evicted once a waiter is ready to start."""
        self._evaluator = evaluator
        self._gives_way = gives_way
        self._holds: dict[str, Hold] = {}  # by the waiter's key
        self.by_node: dict[str, list[Hold]] = {}
        for hold in holds:
            self.add(hold)

    def __iter__(self) -> Iterator[Hold]:
        return iter(list(self._holds.values()))

    def __len__(self) -> int:
        return len(self._holds)

    def get(self, key: str) -> Hold | None:
        return self._holds.get(key)

    def assured_pods(self, beside: Waiter, quota_manager: QuotaManager) -> list[PodRecord]:
        """Return the other pods of a waiter's quota that have room promised, or being cleared."""
        quota = quota_manager.charge_for(beside.pods[0]).quota
        return [
            record
            for hold in self
            if hold.kind is not HoldKind.GATHERING and hold.waiter.key != beside.key
            for record in hold.waiter.pods
            if quota_manager.charge_for(record).quota == quota
        ]

    def only(self, is_kept: Callable[[Hold], bool]) -> "Holds":
        return Holds(self._evaluator, self._gives_way, filter(is_kept, self))

    def add(self, hold: Hold) -> None:
        self.remove(hold.waiter.key)
        self._holds[hold.waiter.key] = hold
        for name in hold.pods_by_node:
            self.by_node.setdefault(name, []).append(hold)

    def remove(self, key: str) -> Hold | None:
        if hold := self._holds.pop(key, None):
            for name in hold.pods_by_node:
                self.by_node[name].remove(hold)
                if not self.by_node[name]:
                    del self.by_node[name]
        return hold

    def in_the_way_of(
        self, record: PodRecord, node: NodeInfo, fit: Fit, own_key: str = ""
    ) -> Waiter | None:
        """Return a waiter whose room the pod would take on this node, if there is one."""
        name = node.properties.name
        holds = self.by_node.get(name)
        if not holds or fit.reservation_info or record.uid in node.pods:
            return None
        if any(h.waiter.key == own_key and h.kind is HoldKind.PROMISED for h in holds):
            return None
        binding = [h for h in holds if h.waiter.key != own_key and self._binds(h, record, name)]
        awaited = [pod for hold in binding for pod in self._awaited(hold, node)]
        if awaited and not self._leaves_room(record.pod, fit, node, awaited):
            return binding[0].waiter
        return None

    def _binds(self, hold: Hold, record: PodRecord, name: str) -> bool:
        if record.belongs_to_node or record.pod.priority >= CRITICAL_PRIORITY:
            return False
        if hold.is_firm:
            return True
        if record.pod.priority > hold.priority or record.nominated == name:
            return False
        return not (hold.kind is HoldKind.GATHERING and self._gives_way(record, hold.waiter))

    def _awaited(self, hold: Hold, node: NodeInfo) -> list[PodRecord]:
        """Return the waiter's pods that are yet to arrive. They may take each other's places."""
        if all(map(self._evaluator.cache.node_of, hold.places)):
            return []
        arrived = sum(uid in hold.places for uid in node.pods)
        return hold.pods_by_node[node.properties.name][arrived:]

    def _leaves_room(
        self, pod: PodInfo, fit: Fit, node: NodeInfo, awaited: list[PodRecord]
    ) -> bool:
        wanted = add_up(record.pod.requirements.requests for record in awaited)
        for resource, amount in pod.requirements.requests.items():
            is_contested = resource in wanted and resource in node.free
            if is_contested and amount + wanted[resource] > node.free[resource]:
                return False
        # Amounts do not show whether particular cards or CPUs are left.
        if not (_is_particular(pod) and any(_is_particular(record.pod) for record in awaited)):
            return True
        node = node.with_pod(fit.placed(pod, 0))
        for record in awaited:
            if not isinstance(theirs := self._evaluator.try_node(record.pod, node), Fit):
                return False
            node = node.with_pod(theirs.placed(record.pod, 0))
        return True


def _is_particular(pod: PodInfo) -> bool:
    return pod.requirements.needs_devices or pod.requirements.needs_topology
