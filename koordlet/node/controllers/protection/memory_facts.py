"""What memory protection knows of the workloads. It changes only with the pods or the policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from koordlet.host.cgroups import Cgroups
from koordlet.model import controls, layout
from koordlet.model.controls import amount
from koordlet.model.node import NodeState
from koordlet.node.controllers.workloads import Workload, Workloads
from koordlet.qos import eviction
from koordlet.qos.memory import memory_qos
from koordlet.qos.protection import memory
from koordlet.qos.tenant import besteffort_cgroup


@dataclass(frozen=True, slots=True)
class MemoryFacts:
    requests: Mapping[str, int | None]  # services', by cgroup
    own_limits: Mapping[str, int]  # batch work's
    evictable: frozenset[str]
    above: tuple[str, ...]  # the cgroups that hold batch work, or would hold a new pod
    unsampled: tuple[str, ...]  # services that the collectors do not read
    besteffort: str | None  # the besteffort directory, if all that runs in it is batch work


class _BatchFacts(NamedTuple):
    own_limit: int
    is_evictable: bool
    ancestors: tuple[str, ...]


class FactFinder:
    """When one pod comes or goes, the facts of the others are kept."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._latest: tuple[Workloads, MemoryFacts] | None = None
        self._made_for: object = None
        self._batch: dict[Workload, _BatchFacts] = {}
        self._requests: dict[Workload, int | None] = {}

    def is_behind(self, workloads: Workloads) -> bool:
        return not self._latest or self._latest[0] is not workloads

    def facts_of(self, node: NodeState, workloads: Workloads) -> MemoryFacts:
        if self._latest and not self.is_behind(workloads):
            return self._latest[1]
        self._follow(node, workloads)
        batch = {workload.cgroup: facts for workload, facts in self._batch.items()}
        above = {cgroup for facts in batch.values() for cgroup in facts.ancestors}
        if kubepods := node.host.kubepods:
            above.update(layout.ancestors(f"{kubepods.path}/new"))
        found = MemoryFacts(
            {workload.cgroup: request for workload, request in self._requests.items()},
            {cgroup: facts.own_limit for cgroup, facts in batch.items()},
            frozenset(cgroup for cgroup, facts in batch.items() if facts.is_evictable),
            tuple(sorted(above - {"/", *batch})),
            tuple(workload.cgroup for workload in workloads.services if not workload.owner),
            self._batch_only_besteffort(node, workloads),
        )
        self._latest = workloads, found
        return found

    def _follow(self, node: NodeState, workloads: Workloads) -> None:
        made_for = node.policy, node.options
        batch = self._batch if made_for == self._made_for else {}
        requests = self._requests
        self._made_for = made_for
        self._batch = {
            workload: batch.get(workload) or _batch_facts(workload, node)
            for workload in workloads.batch
        }
        self._requests = {
            workload: requests[workload] if workload in requests else _request(workload)
            for workload in workloads.services
        }

    def _batch_only_besteffort(self, node: NodeState, workloads: Workloads) -> str | None:
        if not ((besteffort := besteffort_cgroup(node)) and (kubepods := node.host.kubepods)):
            return None
        batch = {
            workload.cgroup
            for workload in workloads.batch
            if layout.is_within(workload.cgroup, besteffort)
        }
        others = (*workloads.services, *workloads.bystanders)
        if len(batch) < 2 or any(
            layout.is_within(workload.cgroup, besteffort) for workload in others
        ):
            return None  # One alone is held as well by its own limit.
        strangers = set(self._cgroups.children(besteffort, controls.MEMORY_LIMIT)) - batch
        return (
            besteffort
            if all(layout.belongs_to_kubelet(stranger, kubepods) for stranger in strangers)
            else None
        )


def _batch_facts(batch: Workload, node: NodeState) -> _BatchFacts:
    gates = eviction.gates_for(batch.pod, node) if batch.pod else ()
    ancestors = tuple(layout.ancestors(batch.cgroup))
    return _BatchFacts(_own_limit(batch, node), eviction.PROTECTION in gates, ancestors)


def _request(service: Workload) -> int | None:
    if service.application:
        return service.application.spec.strategy.memory_request
    if not (pod := service.pod):
        return None
    request = memory_qos.pod_request(pod)
    return (
        request
        if pod.is_listed
        else request or amount(pod.requested, controls.MEMORY_LIMIT) or None
    )


def _own_limit(batch: Workload, node: NodeState) -> int:
    """Return a batch workload's own memory limit, or 0. Ours would change nothing above it."""
    if batch.application:
        return batch.application.spec.strategy.memory_limit or 0
    assert batch.pod
    return memory.own_limit(batch.pod, node)
