"""The devices that the allocator sees.

These are the discovered devices, with the operator's edits applied, and with those of device
plugins and DRA drivers marked.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import DeviceInfo
from koordlet.api.dra import DRIVER_OF, OWN_DRIVERS
from koordlet.api.partitions import Partition, PartitionPolicy
from koordlet.model.device import ANYWHERE, NVIDIA, Device, Inventory
from koordlet.model.dra import holdings
from koordlet.model.dra.devices import DraDevice
from koordlet.model.node import Mode, NodeState
from koordlet.model.pod import Pod

_HOPPER_MODELS = ("H100", "H800", "H20")
_HOPPER_TABLE = tuple(
    Partition(tuple(range(first, first + size)), "NVLink", allocation_score=1)
    for size in (1, 2, 4, 8)
    for first in range(0, 8, size)
)


def effective_inventory(node: NodeState) -> Inventory:
    found = node.discovered
    policy = node.policy
    labels = {**found.labels, **policy.device_labels}
    is_hopper = labels.get(keys.GPU_MODEL) in _HOPPER_MODELS
    built_in = _HOPPER_TABLE if is_hopper and labels.get(keys.GPU_VENDOR, NVIDIA) == NVIDIA else ()
    honor = policy.partition_policy and policy.partition_policy is PartitionPolicy.HONOR

    edits = {(info.type, info.id or info.minor): info for info in policy.devices}
    served = dict(node.plugins.served) if node.options.own_devices is Mode.AUTO else {}
    for given in node.plugins.given.values():  # a plugin that has left may have left pods behind
        served.update({name: ids | served.get(name, frozenset()) for name, ids in given.items()})
    by_dra = _owned_by_dra(node)
    devices = []
    for device in found.devices:
        if info := edits.get((device.type, device.id)) or edits.get((device.type, device.minor)):
            device = _with_operator_edits(device, info)
        if device.node not in (zones := node.host.topology.nodes):
            device = replace(device, node=min(zones) if len(zones) == 1 else ANYWHERE)
        if node.options.own_devices is Mode.OFF:
            device = replace(device, withheld="is left to others by --own-devices=off")
        device = _without_dra(device, by_dra)
        if served:
            device = _without_plugins(device, served, found)
        if node.options.dra and not device.is_foreign:
            device = replace(device, dra_driver=DRIVER_OF.get(device.type, ""))
        devices.append(device)
    return replace(
        found,
        devices=tuple(devices),
        labels=labels,
        partitions=policy.partitions or found.partitions or built_in,
        honor_partitions=found.honor_partitions if honor is None else bool(honor),
    )


def _owned_by_dra(node: NodeState) -> list[DraDevice]:
    """Return the devices that DRA drivers publish or have given out.

    With DRA off, that includes what our own drivers have not yet let go of.
    """
    published = (
        device
        for device in node.dra.published
        if node.options.own_devices is Mode.AUTO or device.driver in OWN_DRIVERS
    )
    devices = set(published).union(*node.dra.claimed.values())
    others = [device for device in devices if device.driver not in OWN_DRIVERS]
    if node.options.dra:
        return others
    claims = [allocation.claim for allocation in node.ledger.values() if allocation.claim]
    prepared = (
        DraDevice(claim.driver, "", "", tuple(grant.vfs) or (grant.id,))
        for claim in claims
        for grant in claim.grants
    )
    return [*others, *devices.difference(others), *prepared]


def _with_operator_edits(device: Device, info: DeviceInfo) -> Device:
    """Apply a Device entry.

    Only the operator knows labels, and a virtual machine may hide its real topology.
    """
    labels = {vf.bus_id: group.labels for group in info.vf_groups for vf in group.vfs}
    vfs = tuple(replace(vf, labels=labels.get(vf.bus_id, vf.labels)) for vf in device.vfs)
    device = replace(device, labels={**device.labels, **info.labels}, vfs=vfs)
    if place := info.topology:
        node = device.node if place.node_id == ANYWHERE else place.node_id
        device = replace(device, node=node, switch=place.pcie_id or device.switch)
    return device


def _without_plugins(
    device: Device, served: Mapping[str, frozenset[str]], found: Inventory
) -> Device:
    for resource, ids in served.items():
        # A GPU plugin that names no cards is restarting. Then, or if we cannot tell which cards
        # it means, all of them may be in use.
        vague = device.type is DeviceType.GPU and _is_for_gpus(resource, found)
        vague = vague and not (
            ids and all(_names_any(plugin_id, found.devices) for plugin_id in ids)
        )
        if vague or any(_names(plugin_id, device) for plugin_id in ids):
            return replace(device, plugin=resource)
        if device.vfs:
            device = replace(device, vfs=tuple(vf for vf in device.vfs if vf.bus_id not in ids))
    return device


def _without_dra(device: Device, by_dra: Iterable[DraDevice]) -> Device:
    for dra_device in by_dra:
        if any(_names(dra_id, device) for dra_id in dra_device.ids):
            return replace(device, dra_driver=dra_device.driver)
        if any(vf.bus_id in dra_device.ids for vf in device.vfs):
            device = replace(
                device, vfs=tuple(v for v in device.vfs if v.bus_id not in dra_device.ids)
            )
    return device


def _is_for_gpus(resource: str, found: Inventory) -> bool:
    domain, _, name = resource.partition("/")
    is_mig = name.startswith("mig-")  # those cards are withheld already
    vendor = found.labels.get(keys.GPU_VENDOR, NVIDIA).lower()
    return (resource in keys.WHOLE_GPUS or domain == f"{vendor}.com") and not is_mig


def _names(plugin_id: str, device: Device) -> bool:
    """Return whether another's id means this device.

    Plugins that share a card add a suffix to its UUID, such as "::3".
    """
    return plugin_id == device.bus_id or (
        plugin_id.startswith(device.id) and not plugin_id[len(device.id) :][:1].isalnum()
    )


def _names_any(plugin_id: str, devices: Iterable[Device]) -> bool:
    return any(_names(plugin_id, device) for device in devices)


def nodes_of_foreign_devices(pod: Pod, node: NodeState) -> CpuSet:
    """Return the NUMA nodes of the devices that a pod got from device plugins and DRA drivers."""
    uid = pod.uid
    claimed = node.dra.claimed.get(uid, ())
    ids = {device_id for given in node.plugins.given.get(uid, {}).values() for device_id in given}
    ids.update(device_id for device in claimed for device_id in device.ids)
    for _, claim in holdings.prepared_claims(pod, node.ledger):
        ids.update(grant.id for grant in claim.grants)
    numa_nodes = {device.numa_node for device in claimed}
    for device in node.inventory.devices:
        found = node.discovered.find(device.type, device.id, device.minor) or device
        has_a_vf = any(vf.bus_id in ids for vf in found.vfs)  # `device` has lost that one
        if has_a_vf or any(_names(device_id, device) for device_id in ids):
            numa_nodes.add(device.node)
    zones = CpuSet.of(zone for zone in node.host.topology.nodes if zone in numa_nodes)
    return zones | node.plugins.nodes.get(uid, NO_CPUS)
