"""What a node is and offers, from its Node, NodeResourceTopology and Device objects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from msgspec import field

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation
from koordlet.api.device_types import DeviceType
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.manifest import to_manifest
from koordlet.api.placement import NumaPolicy
from koordlet.api.policy import policy_of
from koordlet.api.quantity import Amounts
from koordlet.cluster.cache.constraints import UNSCHEDULABLE, Taint
from koordlet.cluster.cache.pods import only
from koordlet.cluster.config import LoadThresholds
from koordlet.model.device import NVIDIA
from koordlet.model.kubelet import PluginDevices
from koordlet.model.manifests import objects
from koordlet.model.manifests.objects import Json
from koordlet.model.node import Host, NodeState, Options
from koordlet.model.topology import Topology
from koordlet.qos.cpu import pools
from koordlet.sched.inventory import effective_inventory
from koordlet.sched.request import binds_every_pod

# What the allocator looks at. The rest of these objects changes much more often.
_ANNOTATIONS = (
    keys.NODE_RESERVATION,
    keys.SYSTEM_QOS_RESOURCE,
    keys.AMPLIFICATION,
    keys.GPU_PARTITIONS,
    keys.CPU_TOPOLOGY,
    keys.L3_CACHES,
    keys.ISOLATED_CPUS,
    keys.CPU_MANAGER_POLICY,
    keys.POD_CPU_ALLOCS,
    keys.RAW_ALLOCATABLE,
    keys.USAGE_THRESHOLDS,
)
_NO_TOPOLOGY = Topology(())


def slim_object(obj: Json) -> Json:
    """Return the fields that we use of any of the three. Most updates change none of them."""
    metadata = obj["metadata"]
    annotations = only(metadata.get("annotations") or {}, *_ANNOTATIONS)
    return {
        "metadata": {"labels": metadata.get("labels") or {}, "annotations": annotations},
        "status": only(obj.get("status") or {}, "allocatable"),
        **only(obj, "spec", "zones", "topologyPolicies"),
    }


class _NodeSpec(Shape, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _NodeStatus(Shape, frozen=True):
    allocatable: Amounts = field(default_factory=Amounts)


@dataclass(frozen=True, slots=True)
class NodeHardware:
    """A node's CPUs and devices, as the allocator takes them."""

    state: NodeState  # with an empty ledger
    problem: str = ""  # why no CPUs or devices can be given here
    aligns_all: bool = False  # its policy aligns even pods that do not ask for it


@dataclass(frozen=True, slots=True)
class NodeProperties:
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]
    raw: Mapping[str, int]  # before amplification
    thresholds: LoadThresholds | None
    hardware: NodeHardware
    problem: str = ""  # why no pod can be placed here


def hardware_of(
    metadata: Json, topology: Json | None, device: Json | None, options: Options
) -> NodeHardware:
    """Parse a node's hardware. `metadata` is the Node's."""
    state = NodeState(Host(_NO_TOPOLOGY), options)
    kind = "Node"
    try:
        manifests = [to_manifest(kind, {"metadata": metadata})]
        if device:
            kind = "Node or Device"
            manifests.append(to_manifest("Device", device))
        policy = policy_of(manifests)
        found = objects.read_devices(policy.devices, policy.device_labels)
        state = replace(state, policy=policy, discovered=found)
        if topology:
            report = to_manifest(kind := objects.TOPOLOGY_KIND, topology)
            state = replace(state, host=Host(objects.read_topology(report)))
            state = objects.with_reported_settings(state, report)
        problem = ""
    except InputError as error:
        problem = f"its {kind} is malformed: {error}"
    if not state.discovered.by_type[DeviceType.GPU]:  # a device plugin serves its GPUs, if any
        served = dict.fromkeys(keys.WHOLE_GPUS, frozenset[str]())
        state = replace(state, plugins=PluginDevices(served=served))
    state = replace(state, pools=pools.divide(state), inventory=effective_inventory(state))
    aligns_all = state.policy.numa_policy is not NumaPolicy.NONE or binds_every_pod(state)
    return NodeHardware(state, problem, aligns_all)


def properties_of(name: str, node: Json, hardware: NodeHardware) -> NodeProperties:
    labels = node["metadata"]["labels"]
    annotations = node["metadata"]["annotations"]
    try:
        spec = decode(node.get("spec") or {}, _NodeSpec, path="spec")
        advertised = decode(node["status"], _NodeStatus, path="status").allocatable
        raw = parse_annotation(annotations, keys.RAW_ALLOCATABLE, Amounts, []) or Amounts()
        thresholds = parse_annotation(annotations, keys.USAGE_THRESHOLDS, LoadThresholds, [])
    except InputError as error:
        return NodeProperties(
            name, labels, (), {}, {}, None, hardware, f"its Node is malformed: {error}"
        )
    allocatable = _whole_cards(hardware.state) | advertised
    for resource, amount in _set_aside(hardware.state).items():
        if resource in allocatable:
            allocatable[resource] = max(allocatable[resource] - amount, 0)
    taints = (*spec.taints, UNSCHEDULABLE) if spec.unschedulable else spec.taints
    return NodeProperties(
        name, labels, taints, allocatable, {**advertised, **raw}, thresholds, hardware
    )


def _whole_cards(state: NodeState) -> dict[str, int]:
    """Count the whole GPUs. With no device plugin, the Node does not advertise them."""
    cards = sum(not card.obstacle for card in state.inventory.by_type[DeviceType.GPU])
    name = f"{state.inventory.labels.get(keys.GPU_VENDOR, NVIDIA).lower()}.com/gpu"
    return {name: cards} if cards and name in keys.WHOLE_GPUS else {}


def _set_aside(state: NodeState) -> Mapping[str, int]:
    """Return what the node's reservation annotation keeps from pods."""
    reservation = state.policy.reservation
    if reservation.apply_policy == "ReservedCPUsOnly":
        return {}
    cpus = {keys.CPU: 1000 * len(reservation.reserved_cpus)} if reservation.reserved_cpus else {}
    return {**reservation.resources, **cpus}
