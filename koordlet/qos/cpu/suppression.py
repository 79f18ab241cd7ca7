"""Hold best-effort work to its budget, by a cpuset or by quotas."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

from koordlet.api.classes import Qos
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.slo import SuppressPolicy
from koordlet.model import controls, layout
from koordlet.model.applications import Application
from koordlet.model.controls import quota_for
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.model.topology import Topology
from koordlet.qos import applications
from koordlet.qos.feature import Feature, Obstacle
from koordlet.qos.tenant import besteffort_cgroup, is_in_besteffort

_FEWEST_CPUS = 2


def policy_on(node: NodeState) -> SuppressPolicy | None:
    thresholds = node.policy.slo.thresholds
    gates = node.options.gates
    is_on = thresholds.enable and FEATURE.is_allowed(node)
    return (
        thresholds.cpu_suppress_policy
        if is_on and not gates.is_switched_on("BECPUManager")
        else None
    )


def suppressed_one_by_one(pods: Iterable[Pod], node: NodeState) -> list[Pod]:
    """Return the pods whose containers are suppressed one by one.

    That is each outside the besteffort directory, or all where cgroup v1 gives only leaves a
    cpuset.
    """
    by_leaves = _is_by_leaves(node)
    return [p for p in pods if p.is_best_effort and (by_leaves or not is_in_besteffort(p, node))]


def _is_by_leaves(node: NodeState) -> bool:
    return node.host.cgroup_version == 1 and policy_on(node) is SuppressPolicy.CPUSET


@dataclass(frozen=True, slots=True)
class UsageRoots:
    """The few cgroups whose counters tell who uses the CPU. None is inside another of its kind."""

    tenants: tuple[str, ...]
    best_effort: tuple[str, ...]


def roots_of(node: NodeState, pods: Iterable[Pod]) -> UsageRoots:
    kubepods = node.host.kubepods
    besteffort = besteffort_cgroup(node)
    tenants, best_effort = ([kubepods.path], [besteffort]) if kubepods and besteffort else ([], [])
    for pod in pods:
        is_alone = pod.is_best_effort and not is_in_besteffort(pod, node)
        if is_alone or not kubepods or pod.kubepods != kubepods:
            leaves = [container.cgroup for container in pod.containers.values() if container.cgroup]
            tenants += leaves
            best_effort += leaves if is_alone else ()
    for application in applications.managed(node):
        tenants.append(application.cgroup)
        if application.qos is Qos.BE:
            best_effort.append(application.cgroup)
    return UsageRoots(tuple(layout.outermost(tenants)), tuple(layout.outermost(best_effort)))


def cpus_for(millis: int, node: NodeState) -> CpuSet:
    """Choose the CPUs for a budget, from LSR pods' CPUs and the shared ones in proportion."""
    isolated = node.host.isolated
    topology = node.host.topology
    pool = node.pools.best_effort - isolated or node.pools.last_resort - isolated
    count = min(max(-(-millis // 1000), _FEWEST_CPUS), len(pool))
    pinned = pool - node.pools.shared
    from_pinned = count * len(pinned) // max(len(pool), 1)
    parts = (pinned, from_pinned), (pool - pinned, count - from_pinned)
    return CpuSet.of(cpu for cpus, n in parts for cpu in islice(_in_turn(cpus, topology), n))


def _in_turn(cpus: CpuSet, topology: Topology) -> Iterator[int]:
    """Order CPUs by whole cores, from each NUMA node in turn, so that smaller sets nest."""
    nodes = sorted(
        (cpus_of_node & cpus for cpus_of_node in topology.nodes.values()), key=len, reverse=True
    )
    cores = [[part for core in topology.cores.values() if (part := core & cpus)] for cpus in nodes]
    dealt = (core for row in zip_longest(*cores, fillvalue=NO_CPUS) for core in row)
    return chain.from_iterable(sorted(dealt, key=lambda core: len(core) < 2))


def share_of(cgroup: str | None, node: NodeState) -> tuple[int, str] | None:
    """Return a cgroup's millicores and the reason, if a quota of its own suppresses it."""
    now = node.controller_output.suppression
    return (now.millis[cgroup], now.reason) if now and cgroup and cgroup in now.millis else None


def narrowed(settings: Iterable[Setting], node: NodeState) -> list[Setting]:
    """Return the cpuset for best-effort work that would otherwise get the settings `own`."""
    now = node.controller_output.suppression
    if not (now and now.cpus and policy_on(node) is SuppressPolicy.CPUSET):
        return []
    given = (
        setting.value
        for setting in settings
        if setting.control is controls.CPUSET_CPUS and not setting.withheld
    )
    usual = next((cpus for cpus in given if isinstance(cpus, CpuSet)), NO_CPUS)
    cpus = now.cpus & usual or now.cpus
    return [Setting(controls.CPUSET_CPUS, cpus, FEATURE.name, now.reason, "", True, usual)]


def settings_for(cgroup: str, settings: Iterable[Setting], node: NodeState) -> list[Setting]:
    """Return the setting that suppresses the besteffort directory or a host application."""
    if policy_on(node) is SuppressPolicy.CFS_QUOTA and (share := share_of(cgroup, node)):
        quota = quota_for(share[0])
        cut = Setting(controls.CPU_QUOTA, quota, FEATURE.name, share[1], is_routine=True)
        return [replace(cut, only_lowers=True)]  # an application may have a lower limit of its own
    return narrowed(settings, node)


def for_besteffort_cgroup(node: NodeState) -> list[Setting]:
    return [] if _is_by_leaves(node) else settings_for(besteffort_cgroup(node) or "", (), node)


def refine(pod: Pod, node: NodeState, so_far: DesiredSettings) -> DesiredSettings:
    """Narrow a best-effort pod's cpusets. Suppression by quota is in quota.py."""
    desired = DesiredSettings()
    if not (pod.is_best_effort and policy_on(node) is SuppressPolicy.CPUSET):
        return desired
    if suppressed_one_by_one([pod], node):
        by_kubelet = node.kubelet.pinned.get(pod.uid, {})
        for container in pod.containers.values():
            if container.name not in by_kubelet:
                desired.containers[container.id] = narrowed(
                    so_far.containers.get(container.id, ()), node
                )
    elif node.options.gates.cautious:
        reason = "the besteffort directory holds it, and not a set that the Go koordlet left"
        whole = Setting(controls.CPUSET_CPUS, node.host.cpus, FEATURE.name, reason, "", True)
        desired.pod = [whole] if pod.cgroup else []
        for id_ in pod.containers:
            if all(
                setting.control is not controls.CPUSET_CPUS
                for setting in so_far.containers.get(id_, ())
            ):
                desired.add(id_, replace(whole, lasting=NO_CPUS))
    return desired


def refine_application(
    application: Application, node: NodeState, so_far: list[Setting]
) -> list[Setting]:
    return settings_for(application.cgroup, so_far, node) if application.qos is Qos.BE else []


def _mechanisms(node: NodeState) -> tuple[str, ...]:
    by_quota = node.policy.slo.thresholds.cpu_suppress_policy is SuppressPolicy.CFS_QUOTA
    return (controls.CPU_QUOTA if by_quota else controls.CPUSET_CPUS,)


def _switched_off(node: NodeState) -> Obstacle | None:
    if node.options.gates.is_switched_on("BECPUManager"):
        return Obstacle("the BECPUManager gate is on", "--feature-gates=BECPUManager=false")
    return None


FEATURE = Feature(
    name="BECPUSuppress",
    mechanisms=_mechanisms,
    precedence=43,
    refine_pod=refine,
    refine_application=refine_application,
    is_requested=lambda node: node.policy.slo.thresholds.enable,
    switched_off=_switched_off,
)
