"""Hold best-effort work to its budget, by a cpuset or by quotas."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

from koordlet.api.classes import KubeQos, Qos
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.slo import SuppressPolicy
from koordlet.model import layout
from koordlet.model.applications import governed_applications
from koordlet.model.feature import Feature
from koordlet.model.knob import Knob, quota_for
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting, Wishes
from koordlet.model.pod import Pod
from koordlet.model.topology import Topology

_FEWEST_CPUS = 2


def policy_on(node: NodeState) -> SuppressPolicy | None:
    said = node.policy.slo.thresholds
    gates = node.options.gates
    is_on = said.enable and gates.allow(Feature.SUPPRESSION.gate)
    return said.cpu_suppress_policy if is_on and not gates.ask_for("BECPUManager") else None


def tier_of(node: NodeState) -> str | None:
    return node.host.kubepods.tier(KubeQos.BEST_EFFORT) if node.host.kubepods else None


def is_in_tier(pod: Pod, node: NodeState) -> bool:
    return pod.kube_qos is KubeQos.BEST_EFFORT and pod.kubepods == node.host.kubepods is not None


def cut_alone(pods: Iterable[Pod], node: NodeState) -> list[Pod]:
    """Those whose containers are set one by one. On cgroup v1, only leaves get a cpuset."""
    by_leaves = _is_by_leaves(node)
    return [p for p in pods if p.is_best_effort and (by_leaves or not is_in_tier(p, node))]


def _is_by_leaves(node: NodeState) -> bool:
    return node.host.cgroup_version == 1 and policy_on(node) is SuppressPolicy.CPUSET


@dataclass(frozen=True, slots=True)
class Roots:
    """The few cgroups whose counters tell who uses the CPU. None is inside another of its kind."""

    tenants: tuple[str, ...]
    best_effort: tuple[str, ...]


def roots_of(node: NodeState, pods: Iterable[Pod]) -> Roots:
    kubepods = node.host.kubepods
    tier = tier_of(node)
    tenants, best_effort = ([kubepods.path], [tier]) if kubepods and tier else ([], [])
    for pod in pods:
        is_alone = pod.is_best_effort and not is_in_tier(pod, node)
        if is_alone or not kubepods or pod.kubepods != kubepods:
            leaves = [one.cgroup for one in pod.containers.values() if one.cgroup]
            tenants += leaves
            best_effort += leaves if is_alone else ()
    for one in (
        governed_applications(node) if node.options.gates.allow(Feature.APPLICATIONS) else ()
    ):
        tenants.append(one.cgroup)
        best_effort += [one.cgroup] * (one.qos is Qos.BE)
    return Roots(tuple(layout.outermost(tenants)), tuple(layout.outermost(best_effort)))


def cpus_for(millis: int, node: NodeState) -> CpuSet:
    """LSR pods' CPUs and the shared ones give in proportion, so that neither takes all the harm."""
    isolated = node.host.isolated
    topology = node.host.topology
    pool = node.pools.best_effort - isolated or node.pools.last_resort - isolated
    count = min(max(-(-millis // 1000), _FEWEST_CPUS), len(pool))
    pinned = pool - node.pools.shared
    from_pinned = count * len(pinned) // max(len(pool), 1)
    parts = (pinned, from_pinned), (pool - pinned, count - from_pinned)
    return CpuSet.of(cpu for cpus, n in parts for cpu in islice(_in_turn(cpus, topology), n))


def _in_turn(cpus: CpuSet, topology: Topology) -> Iterator[int]:
    """Whole cores first, NUMA node by node in turn. A smaller set is then within a larger one."""
    nodes = sorted((own & cpus for own in topology.nodes.values()), key=len, reverse=True)
    cores = [[part for core in topology.cores.values() if (part := core & own)] for own in nodes]
    dealt = (core for row in zip_longest(*cores, fillvalue=NO_CPUS) for core in row)
    return chain.from_iterable(sorted(dealt, key=lambda core: len(core) < 2))


def share_of(cgroup: str | None, node: NodeState) -> tuple[int, str] | None:
    """A cgroup's millicores, and why, if it is held by a quota of its own."""
    now = node.steering.suppression
    return (now.millis[cgroup], now.reason) if now and cgroup and cgroup in now.millis else None


def narrowed(own: Iterable[Setting], node: NodeState) -> list[Setting]:
    """The cpuset for best-effort work that would otherwise get the settings `own`."""
    now = node.steering.suppression
    if not (now and now.cpus and policy_on(node) is SuppressPolicy.CPUSET):
        return []
    given = (one.value for one in own if one.knob is Knob.CPUSET_CPUS and not one.withheld)
    usual = next((cpus for cpus in given if isinstance(cpus, CpuSet)), NO_CPUS)
    cpus = now.cpus & usual or now.cpus
    return [Setting(Knob.CPUSET_CPUS, cpus, Feature.SUPPRESSION, now.reason, "", True, usual)]


def settings_for(cgroup: str, own: Iterable[Setting], node: NodeState) -> list[Setting]:
    """For the besteffort directory, or a host application."""
    if policy_on(node) is SuppressPolicy.CFS_QUOTA and (share := share_of(cgroup, node)):
        quota = quota_for(share[0])
        cut = Setting(Knob.CPU_QUOTA, quota, Feature.SUPPRESSION, share[1], is_routine=True)
        return [replace(cut, only_lowers=True)]  # an application may have a lower limit of its own
    return narrowed(own, node)


def decide_tier(node: NodeState) -> list[Setting]:
    return [] if _is_by_leaves(node) else settings_for(tier_of(node) or "", (), node)


def refine(pod: Pod, node: NodeState, so_far: Wishes) -> Wishes:
    """Cpusets only: quotas are composed with the pod's others."""
    wishes = Wishes()
    if not (pod.is_best_effort and policy_on(node) is SuppressPolicy.CPUSET):
        return wishes
    if cut_alone([pod], node):
        by_kubelet = node.kubelet.pinned.get(pod.uid, {})
        for one in pod.containers.values():
            if one.name not in by_kubelet:
                wishes.containers[one.id] = narrowed(so_far.containers.get(one.id, ()), node)
    elif node.options.gates.cautious:
        reason = "the besteffort directory holds it, and not a set that the Go koordlet left"
        whole = Setting(Knob.CPUSET_CPUS, node.host.cpus, Feature.SUPPRESSION, reason, "", True)
        wishes.pod = [whole] if pod.cgroup else []
        for id_ in pod.containers:
            if all(one.knob is not Knob.CPUSET_CPUS for one in so_far.containers.get(id_, ())):
                wishes.add(id_, replace(whole, lasting=NO_CPUS))
    return wishes
