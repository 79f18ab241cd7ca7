"""A copy of the cluster on which pods can be placed and removed, to see what would fit."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.packing.packer import Packer
from koordlet.cluster.queue.holds import Holds
from koordlet.cluster.scheduler.evaluator import NodeEvaluator
from koordlet.cluster.scheduler.filters import Fit
from koordlet.cluster.scheduler.stock_filters import stock_refusal

_ALLOCATION_CHECKS = 100  # running the allocator takes about as long as this many checks


@dataclass(slots=True)
class Effort:
    """How much work trials have done. A check compares a pod's requests with one node's amounts."""

    checks: int = 0


class ClusterTrial:
    def __init__(
        self,
        evaluator: NodeEvaluator,
        packer: Packer,
        holds: Holds,
        capacity: Mapping[str, int],
        effort: Effort,
    ) -> None:
        """Pods keep out of the way of `holds`. `capacity` is that of all nodes together."""
        self._evaluator = evaluator
        self._cache = evaluator.cache
        self.packer = packer
        self._holds = holds
        self._capacity = capacity
        self.effort = effort
        self._changed: dict[str, NodeInfo] = {}
        self.places: dict[str, str] = {}  # of the pods that were added, by UID

    def fork(self) -> "ClusterTrial":
        fork = copy.copy(self)
        fork._changed = dict(self._changed)
        fork.places = dict(self.places)
        return fork

    def node(self, name: str) -> NodeInfo:
        node = self._changed.get(name) or self._cache.node_info(name)
        assert node
        return node

    def slots(self, record: PodRecord, node: NodeInfo, enough: int) -> int:
        """Return how many such pods the node's amounts could hold, up to `enough`."""
        self.effort.checks += 1
        # The pod may own a reservation, so what is reserved is left for the filters to judge.
        free = node.free if not node.reservations else _unrequested(node)
        requests = record.pod.requirements.requests.items()
        return max(min([enough, *(free[name] // n for name, n in requests if name in free)]), 0)

    def is_allowed(self, record: PodRecord, node: NodeInfo) -> bool:
        """Return whether kube-scheduler's own rules let the pod on a node."""
        # It may have been told to ignore a resource that no node advertises.
        requests = record.pod.requirements.requests.items()
        counted = {name: n for name, n in requests if self._capacity.get(name)}
        return not stock_refusal(node, record.constraints, counted)

    def fit(self, record: PodRecord, node: NodeInfo) -> Fit | None:
        if not (self.slots(record, node, 1) and self.is_allowed(record, node)):
            return None
        self.effort.checks += _ALLOCATION_CHECKS
        fit = self._evaluator.try_node(record.pod, node)
        if not isinstance(fit, Fit) or self._holds.in_the_way_of(record, node, fit):
            return None
        return fit

    def add(self, record: PodRecord, name: str) -> bool:
        """Place a pod on a node, if it fits there."""
        node = self.node(name)
        if not (fit := self.fit(record, node)):
            return False
        self._changed[name] = node.with_pod(fit.placed(record.pod, self._cache.now_s))
        self.places[record.uid] = name
        return True

    def remove(self, uids: Iterable[str]) -> set[str]:
        """Take pods off their nodes, and return the names of those."""
        by_node: dict[str, set[str]] = {}
        for uid in uids:
            if self._cache.properties(name := self._cache.node_of(uid)):
                by_node.setdefault(name, set()).add(uid)
        for name, gone in by_node.items():
            self._changed[name] = self.node(name).without(gone)
        return set(by_node)


def _unrequested(node: NodeInfo) -> dict[str, int]:
    allocatable = node.properties.allocatable
    return {name: amount - node.requested.get(name, 0) for name, amount in allocatable.items()}
