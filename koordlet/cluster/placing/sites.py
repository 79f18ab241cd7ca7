"""A node, from its Node, NodeResourceTopology and Device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from msgspec import field

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation
from koordlet.api.devices import DeviceType
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.manifest import to_manifest
from koordlet.api.placement import NumaPolicy
from koordlet.api.policy import policy_of
from koordlet.api.quantity import Amounts
from koordlet.cluster.placing.config import Thresholds
from koordlet.cluster.placing.constraints import UNSCHEDULABLE, Taint
from koordlet.cluster.placing.pods import only
from koordlet.model import objects
from koordlet.model.device import NVIDIA
from koordlet.model.kubelet import PluginDevices
from koordlet.model.node import Host, NodeState, Options
from koordlet.model.objects import Json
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


def essence(whole: Json) -> Json:
    """Of any of the three. Cut down, most of their changes are no change at all."""
    meta = whole["metadata"]
    notes = only(meta.get("annotations") or {}, *_ANNOTATIONS)
    return {
        "metadata": {"labels": meta.get("labels") or {}, "annotations": notes},
        "status": only(whole.get("status") or {}, "allocatable"),
        **only(whole, "spec", "zones", "topologyPolicies"),
    }


class _NodeSpec(Shape, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _NodeStatus(Shape, frozen=True):
    allocatable: Amounts = field(default_factory=Amounts)


@dataclass(frozen=True, slots=True)
class Machine:
    """What the allocator needs."""

    state: NodeState  # with an empty ledger
    problem: str = ""  # why no CPUs or devices can be given here
    aligns_all: bool = False  # it has a policy that concerns even pods that ask for nothing special


@dataclass(frozen=True, slots=True)
class Site:
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]
    raw: Mapping[str, int]  # before amplification
    thresholds: Thresholds | None
    machine: Machine
    problem: str = ""  # why no pod can be placed here


def machine_of(meta: Json, topology: Json | None, device: Json | None, options: Options) -> Machine:
    """`meta` is the Node's."""
    state = NodeState(Host(_NO_TOPOLOGY), options)
    kind = "Node"
    try:
        manifests = [to_manifest(kind, {"metadata": meta})]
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
    if not state.discovered.by_type[DeviceType.GPU]:  # any that it has are a device plugin's
        served = dict.fromkeys(keys.WHOLE_GPUS, frozenset[str]())
        state = replace(state, plugins=PluginDevices(served=served))
    state = replace(state, pools=pools.divide(state), inventory=effective_inventory(state))
    aligns_all = state.policy.numa_policy is not NumaPolicy.NONE or binds_every_pod(state)
    return Machine(state, problem, aligns_all)


def site_of(name: str, node: Json, machine: Machine) -> Site:
    labels = node["metadata"]["labels"]
    notes = node["metadata"]["annotations"]
    try:
        spec = decode(node.get("spec") or {}, _NodeSpec, path="spec")
        advertised = decode(node["status"], _NodeStatus, path="status").allocatable
        raw = parse_annotation(notes, keys.RAW_ALLOCATABLE, Amounts, []) or Amounts()
        thresholds = parse_annotation(notes, keys.USAGE_THRESHOLDS, Thresholds, [])
    except InputError as error:
        return Site(name, labels, (), {}, {}, None, machine, f"its Node is malformed: {error}")
    allocatable = _whole_cards(machine.state) | advertised
    for resource, amount in _set_aside(machine.state).items():
        if resource in allocatable:
            allocatable[resource] = max(allocatable[resource] - amount, 0)
    taints = spec.taints + (UNSCHEDULABLE,) * spec.unschedulable
    return Site(name, labels, taints, allocatable, {**advertised, **raw}, thresholds, machine)


def _whole_cards(state: NodeState) -> dict[str, int]:
    """With no device plugin a node does not advertise them, but policies still name them."""
    cards = sum(not card.obstacle for card in state.inventory.by_type[DeviceType.GPU])
    name = f"{state.inventory.labels.get(keys.GPU_VENDOR, NVIDIA).lower()}.com/gpu"
    return {name: cards} if cards and name in keys.WHOLE_GPUS else {}


def _set_aside(state: NodeState) -> Mapping[str, int]:
    reservation = state.policy.reservation
    if reservation.apply_policy == "ReservedCPUsOnly":
        return {}
    cpus = {keys.CPU: 1000 * len(reservation.reserved_cpus)} if reservation.reserved_cpus else {}
    return {**reservation.resources, **cpus}
