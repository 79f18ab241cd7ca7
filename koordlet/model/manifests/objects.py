"""Read and write the NodeResourceTopology and Device objects that describe a node."""

import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, field

from koordlet.api import keys
from koordlet.api.annotations import NodeReservation, SystemQosResource, parse_annotation
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import DeviceInfo
from koordlet.api.errors import InputError, quote
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.manifest import Manifest
from koordlet.api.partitions import PartitionPolicy, partitions_json
from koordlet.api.placement import NumaPolicy
from koordlet.api.quantity import Amounts, format_amount, format_amounts
from koordlet.model.device import (
    NVIDIA,
    NVIDIA_CONTROL,
    NVIDIA_VARIABLE,
    WHOLE_DEVICE,
    Device,
    DeviceFile,
    Inventory,
    Vf,
)
from koordlet.model.kubelet import KubeletConfig, KubeletCpus
from koordlet.model.node import NodeState
from koordlet.model.topology import Cpu, Topology

Json = dict[str, Any]
TOPOLOGY_KIND = "NodeResourceTopology"
_Id = Annotated[int, Meta(ge=0, le=16383)]


class _CpuDetail(Shape, frozen=True):
    id: _Id = 0
    core: int = 0
    socket: int = 0
    node: _Id = 0


class _CpuTopology(Shape, frozen=True):
    detail: tuple[_CpuDetail, ...] = ()


class _CpuManager(Shape, frozen=True):
    policy: str = ""
    options: dict[str, str] = field(default_factory=dict)
    reserved_cpus: CpuSet = NO_CPUS


class _PodCpus(Shape, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""
    cpuset: CpuSet = NO_CPUS
    managed_by_kubelet: bool = False


class _ZoneResource(Shape, frozen=True):
    name: str
    capacity: str = ""
    allocatable: str = ""


class _Zone(Shape, frozen=True):
    name: str
    type: str = "Node"
    resources: tuple[_ZoneResource, ...] = ()


# --- Reading ---


@lru_cache(maxsize=64)  # a cluster has few kinds of machine
def _read_cpus(topology: str, l3_caches: str) -> tuple[Cpu, ...]:
    annotations = {keys.CPU_TOPOLOGY: topology, keys.L3_CACHES: l3_caches}
    listed = parse_annotation(annotations, keys.CPU_TOPOLOGY, _CpuTopology, [])
    if not listed or not listed.detail:
        raise InputError(f"annotation {keys.CPU_TOPOLOGY}: missing; `koordlet topology` writes it")
    details = sorted(listed.detail, key=lambda detail: detail.id)
    if len({detail.id for detail in details}) < len(details):
        raise InputError(f"annotation {keys.CPU_TOPOLOGY}: a CPU id is listed twice")
    caches = parse_annotation(annotations, keys.L3_CACHES, tuple[CpuSet, ...], []) or ()
    l3_of = {cpu: number for number, cache in enumerate(caches) for cpu in cache}
    cores: dict[tuple[int, int, int], int] = {}
    return tuple(
        Cpu(
            detail.id,
            cores.setdefault((detail.socket, detail.node, detail.core), len(cores)),
            detail.socket,
            detail.node,
            l3_of.get(detail.id, len(caches) + detail.socket),
        )
        for detail in details
    )


def read_topology(manifest: Manifest) -> Topology:
    annotations = manifest.annotations
    cpus = _read_cpus(annotations.get(keys.CPU_TOPOLOGY, ""), annotations.get(keys.L3_CACHES, ""))
    resources = {}
    for zone in decode(manifest.body.get("zones") or [], tuple[_Zone, ...], path="zones"):
        if zone.type.lower() == "node" or zone.name.startswith("node-"):
            if not (number := zone.name.removeprefix("node-")).isdecimal():
                raise InputError(f'zones: expected a name such as "node-0", got {quote(zone.name)}')
            amounts = {
                entry.name: entry.allocatable or entry.capacity or 0 for entry in zone.resources
            }
            amounts.pop(keys.CPU, None)  # the list of CPUs is more exact
            resources[int(number)] = dict(decode(amounts, Amounts, path=f"zones.{zone.name}"))
    isolated = parse_annotation(annotations, keys.ISOLATED_CPUS, CpuSet, []) or NO_CPUS
    return Topology(cpus, resources, isolated)


def with_reported_settings(node: NodeState, manifest: Manifest) -> NodeState:
    """Add what a NodeResourceTopology says of the kubelet and of CPUs that are set aside."""
    annotations = manifest.annotations
    path = "topologyPolicies"
    policies = decode(manifest.body.get(path) or [], tuple[str, ...], path=path)
    manager = (
        parse_annotation(annotations, keys.CPU_MANAGER_POLICY, _CpuManager, []) or _CpuManager()
    )
    config = KubeletConfig(
        decode(policies[0], NumaPolicy, path=path) if policies else NumaPolicy.NONE,
        any(policy.endswith("PodLevel") for policy in policies),
        manager.policy == "static",
        manager.options.get("full-pcpus-only") == "true",
        manager.reserved_cpus - node.host.isolated,
    )
    pods = parse_annotation(annotations, keys.POD_CPU_ALLOCS, tuple[_PodCpus, ...], []) or ()
    pinned = {pod.uid or pod.name: {"": pod.cpuset} for pod in pods}
    policy = node.policy
    if policy.reservation == NodeReservation():
        reservation = parse_annotation(annotations, keys.NODE_RESERVATION, NodeReservation, [])
        policy = replace(policy, reservation=reservation or policy.reservation)
    if policy.system == SystemQosResource():
        system = parse_annotation(annotations, keys.SYSTEM_QOS_RESOURCE, SystemQosResource, [])
        policy = replace(policy, system=system or policy.system)
    return replace(node, policy=policy, kubelet=KubeletCpus(pinned=pinned), kubelet_config=config)


def read_devices(infos: tuple[DeviceInfo, ...], labels: Mapping[str, str]) -> Inventory:
    """Build an inventory from a Device object.

    It names no device files, so the usual ones are assumed.
    """
    is_nvidia = labels.get(keys.GPU_VENDOR, NVIDIA) == NVIDIA
    devices: dict[tuple[int, int], Device] = {}
    for info in infos:
        key = list(DeviceType).index(info.type), info.minor
        if key in devices or (info.id and any(info.id == other.id for other in devices.values())):
            raise InputError(f"spec.devices: {info.type} {info.minor} repeats a minor or an id")
        is_card = info.type is DeviceType.GPU and is_nvidia
        messages = (condition.message or condition.reason for condition in info.conditions)
        devices[key] = Device(
            info.type,
            info.id or f"{info.type}-{info.minor}",
            info.minor,
            {**WHOLE_DEVICE[info.type], **info.resources},
            bus_id=info.topology.bus_id if info.topology else "",
            name=labels.get(keys.GPU_MODEL, "") if info.type is DeviceType.GPU else "",
            vfs=tuple(Vf(vf.bus_id, vf.minor) for group in info.vf_groups for vf in group.vfs),
            files=(DeviceFile(f"/dev/nvidia{info.minor}"),) if is_card else (),
            fault="" if info.health else next(filter(None, messages), "its `health` is not true"),
        )
    control = {kind: tuple(map(DeviceFile, kind.definition.control_files)) for kind in DeviceType}
    if is_nvidia:
        control[DeviceType.GPU] = tuple(map(DeviceFile, NVIDIA_CONTROL))
    return Inventory(
        tuple(devices[key] for key in sorted(devices)),
        control_files=control,
        gpu_variable=NVIDIA_VARIABLE if is_nvidia else "",
    )


# --- Writing ---


def timestamp(now: datetime) -> str:
    return f"{now:%Y-%m-%dT%H:%M:%SZ}"


def timestamp_at(time_s: float) -> str:
    """Format seconds since 1970 as Kubernetes writes a time."""
    return timestamp(datetime.fromtimestamp(time_s, UTC))


def topology_object(node: NodeState, name: str) -> Json:
    topology = node.host.topology
    pools = node.pools
    config = node.kubelet_config
    manager: Json = {"policy": "static" if config.static_cpus else "none"}
    if config.full_cores_only:
        manager["options"] = {"full-pcpus-only": "true"}
    # koord-scheduler does not know of isolated CPUs, but it hands out no reserved ones.
    if reserved := pools.kubelet_reserved | node.host.isolated:
        manager["reservedCPUs"] = str(reserved)
    annotations: Json = {
        keys.L3_CACHES: list(map(str, topology.l3s.values())),
        keys.ISOLATED_CPUS: str(node.host.isolated),
        keys.CPU_MANAGER_POLICY: manager,
        keys.SHARED_POOLS: _by_zone(pools.shared, topology),
        keys.BE_SHARED_POOLS: _by_zone(pools.best_effort, topology),
        keys.POD_CPU_ALLOCS: [
            {"uid": uid, "cpuset": str(cpus), "managedByKubelet": True}
            for uid, cpus in _pinned_unseen(node).items()
        ],
    }
    if (cpu := node.host.cpu_info).model:
        annotations[keys.CPU_BASIC_INFO] = {
            "cpuModel": cpu.model,
            "hyperThreadEnabled": topology.threads_per_core > 1,
            "turboEnabled": cpu.turbo,
            "catL3CbmMask": cpu.l3_mask,
            "vendorID": cpu.vendor,
        }
    if pools.reserved:
        annotations[keys.NODE_RESERVATION] = {"reservedCPUs": str(pools.reserved)}
    if pools.system:
        exclusive = node.policy.system.cpuset_exclusive
        annotations[keys.SYSTEM_QOS_RESOURCE] = {
            "cpuset": str(pools.system),
            "cpusetExclusive": exclusive,
        }
    metadata = _metadata(name, {"app.kubernetes.io/managed-by": "Koordinator"}, annotations)
    metadata["annotations"] = {keys.CPU_TOPOLOGY: _cpus_text(topology.cpus)} | metadata[
        "annotations"
    ]
    scope = "PodLevel" if config.numa_per_pod else "ContainerLevel"
    if config.numa_policy is NumaPolicy.NONE:
        scope = ""
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha1",
        "kind": TOPOLOGY_KIND,
        "metadata": metadata,
        "topologyPolicies": [config.numa_policy + scope],
        "zones": [_zone(n, topology) for n in sorted({*topology.nodes, *topology.resources})],
    }


@lru_cache(maxsize=1)  # the object is made again whenever a pod is pinned
def _cpus_text(cpus: tuple[Cpu, ...]) -> str:
    detail = [{"id": c.id, "core": c.core, "socket": c.socket, "node": c.node} for c in cpus]
    return json.dumps({"detail": detail}, separators=(",", ":"))


def _pinned_unseen(node: NodeState) -> dict[str, CpuSet]:
    """Return the pinned CPUs that no pod's annotation tells a scheduler of, by their holder."""
    claimed = {
        held.claim.uid: held.cpus for held in node.ledger.values() if held.claim and held.cpus
    }
    return {uid: node.kubelet.of_pod(uid) for uid in node.kubelet.pinned} | claimed


def _by_zone(pool: CpuSet, topology: Topology) -> list[Json]:
    return [
        {"socket": socket, "node": node, "cpuset": str(cpus)}
        for socket, on_socket in topology.sockets.items()
        for node, on_node in topology.nodes.items()
        if (cpus := pool & on_socket & on_node)
    ]


def _zone(node: int, topology: Topology) -> Json:
    amounts = {keys.CPU: 1000 * len(topology.nodes.get(node, NO_CPUS))}
    amounts |= topology.resources.get(node, {})
    resources = [
        {"name": name}
        | dict.fromkeys(("capacity", "allocatable", "available"), format_amount(name, amount))
        for name, amount in amounts.items()
    ]
    return {"name": f"node-{node}", "type": "Node", "resources": resources}


def device_object(node: NodeState, name: str, now: datetime) -> Json:
    """Build the Device object.

    Devices of device plugins and DRA drivers are left out, so that they are not allocated twice.
    """
    inventory = node.inventory
    labels = dict(inventory.labels)
    annotations = {}
    if inventory.partitions:
        policy = PartitionPolicy.HONOR if inventory.honor_partitions else PartitionPolicy.PREFER
        labels[keys.GPU_PARTITION_POLICY] = policy.value
        annotations[keys.GPU_PARTITIONS] = partitions_json(inventory.partitions)
    entries = [_entry(d, node.host.topology, now) for d in inventory.devices if not d.is_foreign]
    return {
        "apiVersion": "scheduling.koordinator.sh/v1alpha1",
        "kind": "Device",
        "metadata": _metadata(name, labels, annotations),
        "spec": {"devices": entries},
    }


def _entry(device: Device, topology: Topology, now: datetime) -> Json:
    entry: Json = {"type": device.type.value, "id": device.id, "minor": device.minor}
    entry["health"] = not device.obstacle
    if device.obstacle:
        reason = "Unhealthy" if device.fault else "Withheld"
        entry["conditions"] = [
            {
                "type": "Healthy",
                "status": "False",
                "lastTransitionTime": timestamp(now),
                "reason": reason,
                "message": device.fault or f"it {device.withheld}",
            }
        ]
    if device.labels:
        entry["labels"] = dict(device.labels)
    entry["resources"] = format_amounts(device.resources)
    entry["topology"] = {
        "socketID": topology.socket_of_node.get(device.node, -1),
        "nodeID": device.node,
        "pcieID": device.switch,
        "busID": device.bus_id,
    }
    groups: dict[str, Json] = {}
    for vf in device.vfs:
        blank = {"labels": dict(vf.labels)} if vf.labels else {}
        group = groups.setdefault(json.dumps(vf.labels, sort_keys=True), {**blank, "vfs": []})
        group["vfs"].append({"minor": vf.minor, "busID": vf.bus_id})
    return entry | ({"vfGroups": list(groups.values())} if groups else {})


def _metadata(name: str, labels: Mapping[str, str], values: Json) -> Json:
    texts = {
        key: json.dumps(value, separators=(",", ":")) for key, value in values.items() if value
    }
    return {"name": name, "labels": dict(labels), "annotations": texts}
