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
from koordlet.model import controls
from koordlet.model.controls import MIN_SHARES, shares_for
from koordlet.model.dra import holdings
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.qos.cpu import core_sched, suppression
from koordlet.qos.protection import scope
from koordlet.qos.protection.feedback import FeedbackTuning
from koordlet.qos.protection.scope import ProtectionFeature
from koordlet.qos.tenant import Tenant, for_whole

BUSY_CPUS = 0.25  # a service that uses as much is worth a core to itself
_COOKIE_GROUP = "(batch)"  # no label can spell it
_KEEP_CORES_S = 10


def tuning(node: NodeState) -> FeedbackTuning:
    """Tune the loop: the delay is the wait for each second of CPU time, and the floor is a core."""
    return FeedbackTuning(floor=node.host.topology.threads_per_core, slack=0.25, least_stall=0.05)


# --- Priority ---


def burstable_millis(pods: Iterable[Pod], node: NodeState) -> int | None:
    """Return what the burstable directory's pods request without the batch ones, if it has any.

    The kubelet weighs that directory by all requests in it, batch pods' too.
    """
    burstable = [
        pod
        for pod in pods
        if pod.kube_qos is KubeQos.BURSTABLE and pod.kubepods == node.host.kubepods is not None
    ]
    if not any(scope.is_batch(pod) and pod.requests.get(keys.CPU) for pod in burstable):
        return None
    return sum(pod.requests.get(keys.CPU, 0) for pod in burstable if not scope.is_batch(pod))


def for_qos_cgroup(qos: KubeQos, node: NodeState) -> list[Setting]:
    millis = node.controller_output.batch.burstable_millis
    if qos is not KubeQos.BURSTABLE or millis is None or not scope.is_on(FEATURE, node):
        return []
    reason = f"its pods request {millis}m, leaving out the batch ones"
    return [scope.setting(controls.CPU_SHARES, shares_for(millis), FEATURE, reason, node)]


def decide_parents(node: NodeState) -> Iterator[tuple[str, Setting]]:
    for cgroup in node.controller_output.batch.batch_parents if scope.is_on(FEATURE, node) else ():
        reason = "it holds only batch work"
        yield cgroup, scope.setting(controls.CPU_SHARES, MIN_SHARES, FEATURE, reason, node)


# --- Cookies ---


def uses_cookies(node: NodeState) -> bool:
    is_offered = not scope.is_switched_off(core_sched.FEATURE.name, node)
    has_smt = node.host.topology.threads_per_core > 1
    return has_smt and is_offered and controls.CORE_GROUP not in node.host.missing


def cookie_for(tenant: Tenant, node: NodeState) -> list[Setting]:
    """Give batch work a cookie. Services need none, as a cookie shares no core with its absence."""
    if not (scope.is_batch(tenant) and scope.is_on(FEATURE, node) and uses_cookies(node)):
        return []
    reason = "batch work shares a core only with batch work"
    return [scope.setting(controls.CORE_GROUP, _COOKIE_GROUP, FEATURE, reason, node)]


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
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
    """Decide which cores to leave to busy services.

    `pinned` is their own CPUs, and `shared_use` what those in the shared pool use.
    """
    shared = max(math.ceil(shared_use - 0.1), 0)
    if now_s >= last.until_s or (pinned >= last.pinned and shared >= last.shared):
        return ServiceCores(pinned, shared, now_s + _KEEP_CORES_S)
    return replace(last, pinned=pinned | last.pinned, shared=max(shared, last.shared))


def pool_of(node: NodeState) -> CpuSet:
    isolated = node.host.isolated
    return node.pools.best_effort - isolated or node.pools.last_resort - isolated


def cpus_for(limit: float | None, taken: ServiceCores, node: NodeState) -> CpuSet:
    """Return batch work's CPUs: whole cores, from each NUMA node in turn, and at least one."""
    pool = pool_of(node)
    topology = node.host.topology
    by_numa_node = (
        [core for core in topology.cores.values() if core & cpus & pool]
        for cpus in topology.nodes.values()
    )
    ranked = (
        (rank, core) for cores_of_node in by_numa_node for rank, core in enumerate(cores_of_node)
    )
    cores = [core for _, core in sorted(ranked, key=lambda pair: pair[0])]
    free = [core for core in cores if not core & taken.pinned]
    shared = (core for core in reversed(free) if core & node.pools.shared)
    left = list(islice(shared, taken.shared))
    free = [core for core in free if core not in left] or cores[:1]
    if limit is not None:
        free = free[: max(int(limit // topology.threads_per_core), 1)]
    return CpuSet.union(free) & pool


def narrowed(tenant: Tenant, settings: Iterable[Setting], node: NodeState) -> list[Setting]:
    """Return the cpuset for batch work that would otherwise get the settings `own`."""
    owner = tenant.uid if isinstance(tenant, Pod) else tenant.title
    limit = node.controller_output.batch.cpus_of(owner)
    if not (limit and scope.is_batch(tenant) and scope.is_on(FEATURE, node)):
        return []
    given = (
        setting.value
        for setting in settings
        if setting.control is controls.CPUSET_CPUS and not setting.withheld
    )
    usual = next((cpus for cpus in given if isinstance(cpus, CpuSet)), NO_CPUS)
    cpus = limit.value & usual or usual or limit.value
    setting = scope.setting(controls.CPUSET_CPUS, cpus, FEATURE, limit.reason, node)
    return [replace(setting, lasting=usual)]


def refine(pod: Pod, node: NodeState, so_far: DesiredSettings) -> DesiredSettings:
    desired = DesiredSettings()
    by_kubelet = node.kubelet.pinned.get(pod.uid, {})
    held = holdings.held_by(pod, node.ledger)
    if not node.controller_output.batch.cpus or (held and held.cpus):
        return desired
    if any(
        setting.control is controls.CPUSET_CPUS for setting in so_far.pod
    ):  # it is confined as a whole
        desired.pod = narrowed(pod, so_far.pod, node)
        return desired
    for container in pod.containers.values():
        if container.name not in by_kubelet:
            desired.containers[container.id] = narrowed(
                pod, so_far.containers.get(container.id, ()), node
            )
    return desired


def _mechanisms(node: NodeState) -> tuple[str, ...]:
    always = controls.CPU_SHARES, controls.CPUSET_CPUS
    return (*always, controls.CORE_GROUP) if uses_cookies(node) else always


def _policy_in_charge(node: NodeState) -> str:
    if suppression.policy_on(node):
        return "resourceUsedThresholdWithBE"
    return "cpuQOS" if node.policy.slo.resource_qos_strategy.be_class.cpu_qos.enable else ""


FEATURE = ProtectionFeature(
    name="CPUProtection",
    resource="CPU",
    related=suppression.FEATURE,
    policy_in_charge=_policy_in_charge,
    mechanisms=_mechanisms,
    precedence=50,
    for_pod=decide,
    for_application=cookie_for,
    for_qos_cgroup=for_qos_cgroup,
    refine_pod=refine,
    refine_application=lambda application, node, so_far: narrowed(application, so_far, node),
)
