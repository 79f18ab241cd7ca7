"""Batch work on the CPU: last in line wherever its cgroup is, and off busy services' cores.

The kernel compares two tasks by the weights of the cgroups where their paths part. So the least
weight on a batch pod is not enough: the cgroups above it must not weigh in for it either.
Neither cpu.idle nor SCHED_IDLE adds anything measurable to that, and a quota does harm.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from koordlet.api import keys
from koordlet.api.classes import KubeQos
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.model.applications import Application
from koordlet.model.feature import Feature
from koordlet.model.knob import MIN_SHARES, Knob, shares_for
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting, Wishes
from koordlet.model.pod import Pod
from koordlet.qos.protection import scope
from koordlet.qos.protection.feedback import Tuning
from koordlet.qos.tenant import Tenant, for_whole

FEATURE = Feature.CPU_PROTECTION
BUSY_CPUS = 0.25  # a service that uses as much is worth a core to itself
_COOKIE_GROUP = "(batch)"  # no label can spell it
_KEEP_CORES_S = 10


def tuning(node: NodeState) -> Tuning:
    """The delay is the wait for each second of CPU time, and the floor is one core."""
    return Tuning(floor=node.host.topology.threads_per_core, slack=0.25, least_stall=0.05)


# --- Priority ---


def burstable_millis(pods: Iterable[Pod], node: NodeState) -> int | None:
    """The kubelet weighs the burstable directory by all requests in it, batch pods' too."""
    burstable = [
        pod
        for pod in pods
        if pod.kube_qos is KubeQos.BURSTABLE and pod.kubepods == node.host.kubepods is not None
    ]
    if not any(scope.is_batch(pod) and pod.requests.get(keys.CPU) for pod in burstable):
        return None
    return sum(pod.requests.get(keys.CPU, 0) for pod in burstable if not scope.is_batch(pod))


def decide_burstable(node: NodeState) -> list[Setting]:
    millis = node.steering.batch.burstable_millis
    if millis is None or not scope.is_on(FEATURE, node):
        return []
    reason = f"its pods request {millis}m, leaving out the batch ones"
    return [scope.setting(Knob.CPU_SHARES, shares_for(millis), FEATURE, reason, node)]


def decide_parents(node: NodeState) -> Iterator[tuple[str, Setting]]:
    for cgroup in node.steering.batch.batch_parents if scope.is_on(FEATURE, node) else ():
        reason = "it holds only batch work"
        yield cgroup, scope.setting(Knob.CPU_SHARES, MIN_SHARES, FEATURE, reason, node)


# --- Cookies ---


def uses_cookies(node: NodeState) -> bool:
    is_offered = not scope.is_switched_off(Feature.CORE_SCHED.gate, node)
    has_smt = node.host.topology.threads_per_core > 1
    return has_smt and is_offered and Knob.CORE_GROUP not in node.host.missing


def cookie_for(tenant: Tenant, node: NodeState) -> list[Setting]:
    """Services need none: a task with a cookie shares no core with one that has none."""
    if not (scope.is_batch(tenant) and scope.is_on(FEATURE, node) and uses_cookies(node)):
        return []
    reason = "batch work shares a core only with batch work"
    return [scope.setting(Knob.CORE_GROUP, _COOKIE_GROUP, FEATURE, reason, node)]


def decide(pod: Pod, node: NodeState) -> Wishes:
    return for_whole(pod, cookie_for(pod, node))


# --- Whole cores ---


@dataclass(frozen=True, slots=True)
class ServiceCores:
    """The cores that batch work leaves to busy services, on SMT without cookies."""

    pinned: CpuSet = NO_CPUS
    shared: int = 0  # how many of the shared pool's
    until_s: float = 0  # before which none is given back


def service_cores(
    last: ServiceCores, pinned: CpuSet, shared_use: float, now_s: float
) -> ServiceCores:
    """`pinned` is busy services' own CPUs, and `shared_use` what the other busy ones use."""
    shared = max(math.ceil(shared_use - 0.1), 0)
    if now_s >= last.until_s or (pinned >= last.pinned and shared >= last.shared):
        return ServiceCores(pinned, shared, now_s + _KEEP_CORES_S)
    return replace(last, pinned=pinned | last.pinned, shared=max(shared, last.shared))


def pool_of(node: NodeState) -> CpuSet:
    isolated = node.host.isolated
    return node.pools.best_effort - isolated or node.pools.last_resort - isolated


def cpus_for(limit: float | None, taken: ServiceCores, node: NodeState) -> CpuSet:
    """Whole cores, from each NUMA node in turn, and at least one."""
    pool = pool_of(node)
    topology = node.host.topology
    by_numa_node = (
        [core for core in topology.cores.values() if core & own & pool]
        for own in topology.nodes.values()
    )
    ranked = ((rank, core) for own in by_numa_node for rank, core in enumerate(own))
    cores = [core for _, core in sorted(ranked, key=lambda pair: pair[0])]
    free = [core for core in cores if not core & taken.pinned]
    shared = (core for core in reversed(free) if core & node.pools.shared)
    left = list(islice(shared, taken.shared))
    free = [core for core in free if core not in left] or cores[:1]
    if limit is not None:
        free = free[: max(int(limit // topology.threads_per_core), 1)]
    return CpuSet.union(free) & pool


def narrowed(tenant: Tenant, own: Iterable[Setting], node: NodeState) -> list[Setting]:
    """The cpuset for a container or an application that would otherwise get the settings `own`."""
    limit = node.steering.batch.cpus
    if not (limit and scope.is_batch(tenant) and scope.is_on(FEATURE, node)):
        return []
    given = (one.value for one in own if one.knob is Knob.CPUSET_CPUS and not one.withheld)
    usual = next((cpus for cpus in given if isinstance(cpus, CpuSet)), NO_CPUS)
    cpus = limit.value & usual or usual or limit.value
    setting = scope.setting(Knob.CPUSET_CPUS, cpus, FEATURE, limit.reason, node)
    return [replace(setting, lasting=usual)]


def refine(pod: Pod, node: NodeState, so_far: Wishes) -> Wishes:
    wishes = Wishes()
    by_kubelet = node.kubelet.pinned.get(pod.uid, {})
    held = node.ledger.get(pod.uid)
    if not node.steering.batch.cpus or (held and held.cpus):
        return wishes
    if any(one.knob is Knob.CPUSET_CPUS for one in so_far.pod):  # it is confined as a whole
        wishes.pod = narrowed(pod, so_far.pod, node)
        return wishes
    for one in pod.containers.values():
        if one.name not in by_kubelet:
            wishes.containers[one.id] = narrowed(pod, so_far.containers.get(one.id, ()), node)
    return wishes


def settings_for(application: Application, own: list[Setting], node: NodeState) -> list[Setting]:
    return [*narrowed(application, own, node), *cookie_for(application, node)]
