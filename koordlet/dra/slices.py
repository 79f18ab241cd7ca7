"""A node's devices as ResourceSlices. Pure."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from koordlet.api import dra, keys
from koordlet.api.devices import WHOLE
from koordlet.api.dra import Driver
from koordlet.api.quantity import divide_up, format_bytes
from koordlet.api.resource_claims import MOST_DEVICES_IN_SLICE
from koordlet.dra.offers import DeviceOffer, offers_of, sharing_obstacle
from koordlet.model.device import Device, Inventory
from koordlet.model.node import NodeState

Json = dict[str, Any]
Attributes = dict[str, str | int | bool]

_LONGEST_TEXT = 64  # bytes
_LONGEST_NAME = 253
# With the fixed ones, these stay within the 32 attributes and capacities that a device may have.
_MOST_PARTITION_SIZES = 8
_MOST_LABELS = 8
_LABEL_DOMAIN = "label.koordinator.sh"
_IDENTIFIER = re.compile(r"[A-Za-z_]\w{0,31}", re.ASCII)
_LEAST_MEMORY = "1Mi"  # to HAMi-core, a limit of 0 means none


class Sharing(Enum):
    """Whether the cluster has consumable capacity, which lets claims share a device."""

    OFF = auto()
    ON = auto()
    # The scheduler of Kubernetes 1.34 checks a request's Nth device against the capacity of the
    # slice's Nth. A card in use at the front would keep every claim off the free ones behind it.
    # Under a constraint, it also cannot backtrack from the slice's first cards.
    FREE_CARDS_FIRST = auto()


def published_offers(driver: Driver, node: NodeState, sharing: Sharing) -> dict[str, DeviceOffer]:
    """Return the devices that go into a driver's slices, in their order."""
    offers = {name: offer for name, offer in offers_of(driver, node).items() if not offer.obstacle}
    if driver is Driver.GPU and sharing is Sharing.FREE_CARDS_FIRST and not sharing_obstacle(node):
        return {name: offers[name] for name in _least_used_first(list(offers), node)}
    return offers


def slice_specs(driver: Driver, node: NodeState, node_name: str, sharing: Sharing) -> list[Json]:
    """Return the specs of a driver's slices, which are one pool. Its generation is left out."""
    shares = sharing is not Sharing.OFF and not sharing_obstacle(node)
    offers = published_offers(driver, node, sharing).items()
    devices = [_device(name, offer, driver, node, shares=shares) for name, offer in offers]
    # Slices are even in size, since kube-scheduler 1.34 reads past the end of a short one.
    count = divide_up(len(devices), MOST_DEVICES_IN_SLICE)
    return [
        {
            "driver": driver.value,
            "nodeName": node_name,
            "pool": {"name": node_name, "resourceSliceCount": count},
            "devices": devices[n * len(devices) // count : (n + 1) * len(devices) // count],
        }
        for n in range(count)
    ]


def _least_used_first(names: list[str], node: NodeState) -> list[str]:
    """A claim that is yet to be prepared counts too, but by how much is not known."""
    percent = Counter[str]()
    for claim in (held.claim for held in node.ledger.values() if held.claim):
        for device in claim.devices:
            if device.grant and not device.is_admin:
                amounts = device.grant.resources
                percent[device.name] += max(
                    amounts.get(n, 0) for n in (keys.GPU_CORE, keys.GPU_RATIO)
                )
    allocated = (device for devices in node.dra.claimed.values() for device in devices)
    taken = {device.name for device in allocated if device.driver == Driver.GPU}
    return sorted(names, key=lambda name: (percent[name], name in taken))


def slice_name(node_name: str, driver: Driver, number: int) -> str:
    suffix = f"-{driver}-{number}"
    if len(node_name) + len(suffix) > _LONGEST_NAME:
        suffix = f"-{hashlib.sha256(node_name.encode()).hexdigest()[:16]}{suffix}"
    return node_name[: _LONGEST_NAME - len(suffix)].rstrip(".-") + suffix


def _device(
    name: str, offer: DeviceOffer, driver: Driver, node: NodeState, *, shares: bool
) -> Json:
    if offer.device is None:
        return {"name": name, "attributes": _typed(_of_core(offer, node))}
    if driver is Driver.RDMA:
        return {"name": name, "attributes": _typed(_of_nic(offer.device, offer))}
    card = offer.device
    attributes = _typed(_of_card(card, node.inventory))
    return {"name": name, "attributes": attributes, **_capacity(card, shares=shares)}


def _typed(attributes: Attributes) -> Json:
    def typed(value: str | int | bool) -> Json:
        if isinstance(value, str):
            return {"string": value.encode()[:_LONGEST_TEXT].decode(errors="ignore")}
        return {"bool" if isinstance(value, bool) else "int": value}

    return {name: typed(value) for name, value in attributes.items() if value != ""}


def _of_core(offer: DeviceOffer, node: NodeState) -> Attributes:
    cpu = node.host.topology.by_id[min(offer.cpus)]
    return {
        dra.NUMA_NODE: cpu.node,
        "socket": cpu.socket,
        "l3": cpu.l3,
        "cpus": str(offer.cpus),
        "threads": len(offer.cpus),
        "model": node.host.cpu_info.model,
    }


def _of_pci_device(device: Device, bus_id: str, labels: Mapping[str, str]) -> Attributes:
    usable = sorted(filter(_IDENTIFIER.fullmatch, labels))[:_MOST_LABELS]
    return {
        dra.NUMA_NODE: device.node,
        # A Device object names only a switch. Devices under one switch are under one root too.
        dra.PCIE_ROOT: device.pcie_root or device.switch,
        dra.PCIE_SWITCH: device.switch,
        dra.PCI_BUS_ID: bus_id,
        **{f"{_LABEL_DOMAIN}/{key}": labels[key] for key in usable},
    }


def _of_nic(nic: Device, offer: DeviceOffer) -> Attributes:
    if vf := offer.vf:
        own = _of_pci_device(nic, vf.bus_id, {**nic.labels, **vf.labels})
        return own | {"type": "vf", "nic": nic.id, "hasVerbs": bool(vf.files)}
    own = _of_pci_device(nic, nic.bus_id, nic.labels)
    return own | {"type": "nic", "nic": nic.id, "hasVerbs": True, "rdmaDevice": nic.name}


def _of_card(card: Device, inventory: Inventory) -> Attributes:
    return {
        **_of_pci_device(card, card.bus_id, card.labels),
        "uuid": card.id,
        "minor": card.minor,
        "vendor": inventory.labels.get(keys.GPU_VENDOR, ""),
        "model": inventory.labels.get(keys.GPU_MODEL, ""),
        "productName": card.name,
        "driverVersion": inventory.labels.get(keys.GPU_DRIVER_VERSION, ""),
        **_partitions(card, inventory),
    }


def _partitions(card: Device, inventory: Inventory) -> Attributes:
    """Name the card's partition of each size, by the lowest minor in it.

    An attribute has one value, so of partitions that overlap only the best is named.
    """
    taken: dict[int, set[int]] = {}  # minors, by the partitions' size
    named: Attributes = {}
    best_first = sorted(inventory.partitions, key=lambda p: (len(p.minors), -p.allocation_score))
    for minors in (partition.minors for partition in best_first if len(partition.minors) > 1):
        if taken.setdefault(len(minors), set()).isdisjoint(minors):
            taken[len(minors)].update(minors)
            if card.minor in minors and len(named) < _MOST_PARTITION_SIZES:
                named[f"nvlinkPartition{len(minors)}"] = min(minors)
    return named


def _capacity(card: Device, *, shares: bool) -> Json:
    if not (memory_bytes := card.resources.get(keys.GPU_MEMORY)):
        return {}
    whole = {dra.MEMORY: format_bytes(memory_bytes), dra.CORES: str(WHOLE)}
    capacity: Json = {name: {"value": amount} for name, amount in whole.items()}
    if not shares:
        return {"capacity": capacity}
    for name, least in ((dra.MEMORY, _LEAST_MEMORY), (dra.CORES, "1")):
        capacity[name]["requestPolicy"] = {"default": whole[name], "validRange": {"min": least}}
    return {"capacity": capacity, "allowMultipleAllocations": True}
