"""A pod's request to this node: its resources, combined with its own and the node's policies."""

from collections.abc import Mapping
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.api.classes import Priority, Qos
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import JointScope, PartitionSpec
from koordlet.api.errors import RefusedError
from koordlet.api.placement import (
    BindPolicy,
    ExclusivePolicy,
    NodeBindPolicy,
    NumaPolicy,
    Strictness,
)
from koordlet.model import controls
from koordlet.model.dra import holdings
from koordlet.model.node import Mode, NodeState
from koordlet.model.pod import ContainerRole, Pod
from koordlet.qos.cpu import cpusets
from koordlet.qos.devices import injection
from koordlet.sched.device_requests import (
    DeviceRequest,
    InvalidRequestError,
    describe,
    device_request_of,
)
from koordlet.sched.inventory import nodes_of_foreign_devices

_NODE_BINDS = {
    NodeBindPolicy.FULL_CORES: BindPolicy.FULL_CORES,
    NodeBindPolicy.SPREAD: BindPolicy.SPREAD,
}


@dataclass(frozen=True, slots=True)
class CpuRequest:
    """A request for pinned CPUs."""

    count: int
    bind: BindPolicy = BindPolicy.FULL_CORES
    required: bool = False
    repels: ExclusivePolicy = ExclusivePolicy.NONE

    @property
    def manner(self) -> str:
        return f"{'required' if self.required else 'preferred'} {self.bind}"


@dataclass(frozen=True, slots=True)
class PodRequest:
    """Everything that the allocator must find for one pod."""

    cpus: CpuRequest | None
    amounts: Mapping[str, int]  # other resources to align; empty without a NUMA policy
    policy: NumaPolicy
    keeps_apart: bool  # pods on one NUMA node and pods on several do not mix
    devices: tuple[DeviceRequest, ...]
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


def request_of(pod: Pod, node: NodeState) -> PodRequest:
    """Build a pod's request. Raises RefusedError if it breaks a rule."""
    cpus = cpu_request_of(pod, node)
    devices = device_requests_of(pod, node)
    policy = _numa_policy(pod, node, is_allocated_here=bool(cpus or devices))
    numa = pod.placement.numa
    # The kubelet's policy alone aligns only what is handed out: not shared CPUs, nor their memory.
    has_explicit_policy = {numa.numa_topology_policy, node.policy.numa_policy} != {NumaPolicy.NONE}
    amounts = {}
    if policy is not NumaPolicy.NONE and (cpus or has_explicit_policy):
        amounts = zone_amounts(pod)
    if cpus or pod.uid in node.kubelet.pinned:
        amounts.pop(keys.CPU, None)
    if pod.uid in node.kubelet_memory.pods:  # they are counted already
        amounts = {name: amount for name, amount in amounts.items() if name in keys.ANY_CPU}
    anchors = _anchors(pod, node)
    by_default = numa.numa_topology_policy is not NumaPolicy.NONE
    apart = numa.single_numa_node_exclusive
    joint = joint_types(pod, devices)
    return PodRequest(
        cpus,
        amounts,
        policy,
        apart is Strictness.REQUIRED if apart else by_default,
        devices,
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
    """Return the NUMA policy that applies to the pod.

    The node's label applies to every pod. The kubelet's policy applies to the pods that we allocate
    for, since the kubelet has already applied it to the others.
    """
    node_policy = node.kubelet_config.numa_policy
    pod_policy = pod.placement.numa.numa_topology_policy
    if node_policy is NumaPolicy.NONE or not (
        is_allocated_here or pod_policy is not NumaPolicy.NONE
    ):
        node_policy = node.policy.numa_policy
    if NumaPolicy.NONE not in (node_policy, pod_policy) and node_policy is not pod_policy:
        raise RefusedError(
            f"the pod's NUMA policy {pod_policy} differs from this node's {node_policy}"
        )
    policy = node_policy if pod_policy is NumaPolicy.NONE else pod_policy
    is_always_met = policy is NumaPolicy.SINGLE_NODE and len(node.host.topology.nodes) == 1
    return NumaPolicy.NONE if is_always_met else policy


def _may_widen(pod: Pod, node: NodeState, anchors: CpuSet) -> bool:
    """Return whether a pod that fails a strict NUMA policy gets BestEffort instead of a refusal."""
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
    """Return whether the node's label pins every pod. The kubelet's `full-pcpus-only` does not."""
    return node.policy.bind_policy in _NODE_BINDS


def _node_bind_policy(node: NodeState) -> BindPolicy | None:
    if node.kubelet_config.static_cpus and node.kubelet_config.full_cores_only:
        return BindPolicy.FULL_CORES
    return _NODE_BINDS.get(node.policy.bind_policy)


def pins_cpus(pod: Pod, node: NodeState) -> bool:
    """Return whether koordlet is the one to pin this pod's CPUs, if it requests any."""
    ceded = controls.CPUSET_CPUS in node.options.ceded
    allowed = node.options.gates.allow
    return allowed(cpusets.FEATURE.name) and not ceded and pod.uid not in node.kubelet.pinned


def cpu_request_of(pod: Pod, node: NodeState) -> CpuRequest | None:
    millis = pod.containers_millis
    spec = pod.placement.cpus
    node_policy = _node_bind_policy(node)
    by_class = pod.qos_label in (Qos.LSE, Qos.LSR) and pod.priority is Priority.PROD
    if not (millis and (by_class or binds_every_pod(node)) and pins_cpus(pod, node)):
        return None
    if holdings.claimed_cpus(pod, node.ledger):  # those are its pinned CPUs
        return None
    required, preferred = (
        BindPolicy.FULL_CORES if policy is BindPolicy.DEFAULT else policy
        for policy in (spec.required_cpu_bind_policy, spec.preferred_cpu_bind_policy)
    )
    if required and node_policy and required is not node_policy:
        raise RefusedError(f"the pod requires {required}, and this node binds by {node_policy}")
    bind = required or node_policy or preferred or BindPolicy.FULL_CORES
    if bind is BindPolicy.CONSTRAINED_BURST:
        return None
    if millis % 1000:
        raise InvalidRequestError(f"a pod with pinned CPUs must request whole ones, not {millis}m")
    request = CpuRequest(
        millis // 1000, bind, bool(required or node_policy), spec.preferred_cpu_exclusive_policy
    )
    threads = node.host.topology.threads_per_core
    if request.required and bind is BindPolicy.FULL_CORES and request.count % threads:
        rule = f"needs a multiple of this node's {threads} threads a core, not {request.count} CPUs"
        raise InvalidRequestError(f"required {bind} {rule}")
    return request


def device_requests_of(pod: Pod, node: NodeState) -> tuple[DeviceRequest, ...]:
    """Return the pod's device requests, except those that a device plugin or DRA driver meets."""
    if node.options.own_devices is Mode.OFF:
        return ()
    foreign = node.plugins.given.get(pod.uid, {}).keys() | pod.resources_by_claim
    served = node.plugins.served if node.options.own_devices is Mode.AUTO else {}
    requests = {n: a for n, a in pod.requests.items() if n not in foreign and n not in served}
    devices = (
        device_request_of(kind, requests, pod.specs, pod.placement.hints.of(kind))
        for kind in DeviceType
        if injection.is_allowed(kind, node)
    )
    return tuple(filter(None, devices))


def joint_types(pod: Pod, devices: tuple[DeviceRequest, ...]) -> tuple[DeviceType, ...]:
    eligible = {request.type for request in devices if not request.every_one}
    listed = dict.fromkeys(kind for kind in pod.placement.joint.device_types if kind in eligible)
    # A follower may get more devices than it asked for, which must never happen to GPUs.
    ordered = sorted(listed, key=lambda kind: kind is not DeviceType.GPU)
    return tuple(ordered) if len(ordered) > 1 else ()


def _anchors(pod: Pod, node: NodeState) -> CpuSet:
    """Return the NUMA nodes of what the kubelet, device plugins and DRA drivers gave the pod."""
    given = (node.plugins.given, node.dra.claimed, node.kubelet.pinned, node.kubelet_memory.pods)
    if not (pod.claims or any(pod.uid in by_uid for by_uid in given)):
        return NO_CPUS
    topology = node.host.topology
    nodes = nodes_of_foreign_devices(pod, node) | node.kubelet_memory.nodes_of(pod.uid)
    cpus = node.kubelet.of_pod(pod.uid) | holdings.claimed_cpus(pod, node.ledger)
    return nodes & CpuSet.of(topology.nodes) | topology.nodes_of(cpus)
