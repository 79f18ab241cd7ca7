"""What a pod wants of this node, once its own words and the node's are put together."""

from collections.abc import Mapping
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.api.classes import Priority, Qos
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.devices import DeviceType, JointScope, PartitionSpec
from koordlet.api.errors import RefusedError
from koordlet.api.placement import (
    BindPolicy,
    ExclusivePolicy,
    NodeBindPolicy,
    NumaPolicy,
    Strictness,
)
from koordlet.model import controls
from koordlet.model.node import Mode, NodeState
from koordlet.model.pod import ContainerRole, Pod
from koordlet.qos.cpu import cpusets
from koordlet.qos.devices import injection
from koordlet.sched.inventory import nodes_of_foreign_devices
from koordlet.sched.wants import InvalidRequestError, Want, describe, want_of

_NODE_BINDS = {
    NodeBindPolicy.FULL_CORES: BindPolicy.FULL_CORES,
    NodeBindPolicy.SPREAD: BindPolicy.SPREAD,
}
_FEATURES = {DeviceType.GPU: injection.GPU, DeviceType.RDMA: injection.RDMA}


@dataclass(frozen=True, slots=True)
class CpuWant:
    """CPUs of the pod's own."""

    count: int
    bind: BindPolicy = BindPolicy.FULL_CORES
    required: bool = False
    repels: ExclusivePolicy = ExclusivePolicy.NONE

    @property
    def manner(self) -> str:
        return f"{'required' if self.required else 'preferred'} {self.bind}"


@dataclass(frozen=True, slots=True)
class Request:
    cpus: CpuWant | None
    amounts: Mapping[str, int]  # the rest of what NUMA nodes have; empty without a policy
    policy: NumaPolicy
    keeps_apart: bool  # pods on one NUMA node and pods on several do not mix
    devices: tuple[Want, ...]
    joint: tuple[DeviceType, ...]  # the first leads, and the others follow it to its switches
    same_switch: bool
    partition: PartitionSpec | None
    anchors: CpuSet  # the NUMA nodes of what the kubelet, a plugin or a DRA driver gave it
    may_widen: bool = False  # a strict policy that cannot be met gives way to BestEffort

    @property
    def is_empty(self) -> bool:
        return not (self.cpus or self.amounts or self.devices)

    def __str__(self) -> str:
        parts = [f"{self.cpus.count} CPUs ({self.cpus.manner})"] if self.cpus else []
        parts += filter(None, (describe(self.amounts), *map(str, self.devices)))
        if self.same_switch:
            parts.append(f"{' and '.join(map(str.upper, self.joint))} on the same PCIe switches")
        if self.policy is not NumaPolicy.NONE:
            parts.append(f"NUMA policy {self.policy}")
        if self.policy.is_strict and self.anchors:
            parts.append(f"including NUMA nodes {self.anchors}, which the kubelet chose")
        return ", ".join(parts)


def request_of(pod: Pod, node: NodeState) -> Request:
    """Raises RefusedError if the request breaks a rule."""
    cpus = cpu_want(pod, node)
    wants = device_wants(pod, node)
    policy = _numa_policy(pod, node, is_allocated_here=bool(cpus or wants))
    numa = pod.placement.numa
    # The kubelet's policy alone aligns only what is handed out: not shared CPUs, nor their memory.
    is_asked_for = {numa.numa_topology_policy, node.policy.numa_policy} != {NumaPolicy.NONE}
    amounts = {}
    if policy is not NumaPolicy.NONE and (cpus or is_asked_for):
        amounts = zone_amounts(pod)
    if cpus or pod.uid in node.kubelet.pinned:
        amounts.pop(keys.CPU, None)
    if pod.uid in node.kubelet_memory.pods:  # they are counted already
        amounts = {name: amount for name, amount in amounts.items() if name in keys.ANY_CPU}
    anchors = _anchors(pod, node)
    by_default = numa.numa_topology_policy is not NumaPolicy.NONE
    apart = numa.single_numa_node_exclusive
    joint = joint_types(pod, wants)
    return Request(
        cpus,
        amounts,
        policy,
        apart is Strictness.REQUIRED if apart else by_default,
        wants,
        joint,
        bool(joint) and pod.placement.joint.required_scope is JointScope.SAME_SWITCH,
        pod.placement.partition,
        anchors,
        _may_widen(pod, node, anchors),
    )


def zone_amounts(pod: Pod) -> dict[str, int]:
    return {
        name: amount
        for name, amount in pod.requests.items()
        if amount and (name in keys.ANY_CPU or name in keys.ANY_MEMORY or keys.HUGEPAGES in name)
    }


def _numa_policy(pod: Pod, node: NodeState, *, is_allocated_here: bool) -> NumaPolicy:
    """The node's label is for every pod. The kubelet's policy is for those that we allocate for.

    The kubelet has already applied its policy to the others.
    """
    nodes = node.kubelet_config.numa_policy
    pods = pod.placement.numa.numa_topology_policy
    if nodes is NumaPolicy.NONE or not (is_allocated_here or pods is not NumaPolicy.NONE):
        nodes = node.policy.numa_policy
    if NumaPolicy.NONE not in (nodes, pods) and nodes is not pods:
        raise RefusedError(f"the pod's NUMA policy {pods} differs from this node's {nodes}")
    policy = nodes if pods is NumaPolicy.NONE else pods
    is_given = policy is NumaPolicy.SINGLE_NODE and len(node.host.topology.nodes) == 1
    return NumaPolicy.NONE if is_given else policy


def _may_widen(pod: Pod, node: NodeState, anchors: CpuSet) -> bool:
    """Whether a pod that fails a strict NUMA policy gets BestEffort instead of a refusal."""
    if pod.placement.numa.numa_topology_policy is not NumaPolicy.NONE:
        return False
    if anchors:  # the kubelet has admitted and placed it
        return True
    if node.policy.numa_policy.is_strict or node.kubelet_config.numa_per_pod:
        return False
    # The kubelet's default scope is the container, and we allocate for the pod as a whole.
    # Without the API server, `specs` may be empty.
    return sum(spec.role is not ContainerRole.INIT for spec in pod.specs) != 1


def binds_every_pod(node: NodeState) -> bool:
    """Whether the node's label pins every pod. The kubelet's `full-pcpus-only` does not."""
    return node.policy.bind_policy in _NODE_BINDS


def _node_bind_policy(node: NodeState) -> BindPolicy | None:
    if node.kubelet_config.static_cpus and node.kubelet_config.full_cores_only:
        return BindPolicy.FULL_CORES
    return _NODE_BINDS.get(node.policy.bind_policy)


def pins_cpus(pod: Pod, node: NodeState) -> bool:
    """Whether the pod's CPUs are ours to pin, if it wants any."""
    ceded = controls.CPUSET_CPUS in node.options.ceded
    allowed = node.options.gates.allow
    return allowed(cpusets.FEATURE.name) and not ceded and pod.uid not in node.kubelet.pinned


def cpu_want(pod: Pod, node: NodeState) -> CpuWant | None:
    millis = pod.containers_millis
    spec = pod.placement.cpus
    nodes = _node_bind_policy(node)
    by_class = pod.qos_label in (Qos.LSE, Qos.LSR) and pod.priority is Priority.PROD
    if not (millis and (by_class or binds_every_pod(node)) and pins_cpus(pod, node)):
        return None
    required, preferred = (
        BindPolicy.FULL_CORES if said is BindPolicy.DEFAULT else said
        for said in (spec.required_cpu_bind_policy, spec.preferred_cpu_bind_policy)
    )
    if required and nodes and required is not nodes:
        raise RefusedError(f"the pod requires {required}, and this node binds by {nodes}")
    bind = required or nodes or preferred or BindPolicy.FULL_CORES
    if bind is BindPolicy.CONSTRAINED_BURST:
        return None
    if millis % 1000:
        raise InvalidRequestError(f"a pod with pinned CPUs must request whole ones, not {millis}m")
    want = CpuWant(
        millis // 1000, bind, bool(required or nodes), spec.preferred_cpu_exclusive_policy
    )
    threads = node.host.topology.threads_per_core
    if want.required and bind is BindPolicy.FULL_CORES and want.count % threads:
        rule = f"needs a multiple of this node's {threads} threads a core, not {want.count} CPUs"
        raise InvalidRequestError(f"required {bind} {rule}")
    return want


def device_wants(pod: Pod, node: NodeState) -> tuple[Want, ...]:
    """Those that are ours to meet: not what it gets from a device plugin or a DRA driver."""
    if node.options.own_devices is Mode.OFF:
        return ()
    theirs = node.plugins.given.get(pod.uid, {}).keys() | pod.resources_by_claim
    served = node.plugins.served if node.options.own_devices is Mode.AUTO else {}
    requests = {n: a for n, a in pod.requests.items() if n not in theirs and n not in served}
    wants = (
        want_of(kind, requests, pod.specs, getattr(pod.placement.hints, kind))
        for kind in DeviceType
        if kind not in _FEATURES or _FEATURES[kind].is_allowed(node)
    )
    return tuple(want for want in wants if want)


def joint_types(pod: Pod, wants: tuple[Want, ...]) -> tuple[DeviceType, ...]:
    eligible = {want.type for want in wants if not want.every_one}
    listed = dict.fromkeys(kind for kind in pod.placement.joint.device_types if kind in eligible)
    # A follower may get more devices than it asked for, which must never happen to GPUs.
    ordered = sorted(listed, key=lambda kind: kind is not DeviceType.GPU)
    return tuple(ordered) if len(ordered) > 1 else ()


def _anchors(pod: Pod, node: NodeState) -> CpuSet:
    given = (node.plugins.given, node.dra.claimed, node.kubelet.pinned, node.kubelet_memory.pods)
    if not any(pod.uid in by_uid for by_uid in given):
        return NO_CPUS
    topology = node.host.topology
    nodes = nodes_of_foreign_devices(pod.uid, node) | node.kubelet_memory.nodes_of(pod.uid)
    return nodes & CpuSet.of(topology.nodes) | topology.nodes_of(node.kubelet.of_pod(pod.uid))
