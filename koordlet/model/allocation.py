"""The CPUs, NUMA nodes and devices that a pod holds.

The ledger stores these classes as they are, so their field names are a format.
"""

import json
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import field

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import VfName
from koordlet.api.placement import ExclusivePolicy, NumaPolicy
from koordlet.api.quantity import format_amounts


class _Stored(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


class Grant(_Stored, frozen=True):
    """A device, or a share of one."""

    type: DeviceType
    id: str
    minor: int
    resources: dict[str, int]
    vfs: dict[str, int] = field(default_factory=dict)  # the VFs' minors, by PCI address
    whole_switch: bool = False  # other devices of its type on its switch are kept from others
    containers: tuple[str, ...] = ()  # its users, if containers were placed one by one


class ClaimedDevice(_Stored, frozen=True):
    """One result of a ResourceClaim's allocation."""

    request: str
    pool: str
    name: str  # as in its ResourceSlice
    cpus: CpuSet = NO_CPUS  # if it is a core
    grant: Grant | None = None  # if it is not
    is_share: bool = False
    is_admin: bool = False  # it may be opened, as by a monitor, and is not held


class PreparedClaim(_Stored, frozen=True):
    """The part of a ResourceClaim that one of our drivers has prepared."""

    driver: str
    namespace: str
    name: str
    uid: str
    pods: tuple[str, ...]  # the UIDs of those that it was reserved for at the time
    devices: tuple[ClaimedDevice, ...]

    @property
    def grants(self) -> tuple[Grant, ...]:
        """Return what it holds of GPUs and NICs."""
        return tuple(
            device.grant for device in self.devices if device.grant and not device.is_admin
        )


class Allocation(_Stored, frozen=True):
    title: str
    local: bool = True  # else a scheduler's annotations named it
    cpus: CpuSet = NO_CPUS
    exclusive: bool = False  # not even best-effort work runs on its CPUs
    repels: ExclusivePolicy = ExclusivePolicy.NONE  # its preferredCPUExclusivePolicy
    policy: NumaPolicy = NumaPolicy.NONE
    numa: dict[int, dict[str, int]] = field(default_factory=dict)  # its share of each node
    devices: tuple[Grant, ...] = ()
    is_isolated: bool = False  # HAMi-core holds it to its shares of GPUs
    reason: str = ""  # how its CPUs were chosen
    warnings: tuple[str, ...] = ()
    claim: PreparedClaim | None = None  # the holder, if that is not a pod

    @property
    def is_empty(self) -> bool:
        return not (self.cpus or self.numa or self.devices or self.claim)

    def nodes_with(self, resources: tuple[str, ...]) -> CpuSet:
        return CpuSet.of(n for n, share in self.numa.items() if any(map(share.get, resources)))

    @property
    def memory_nodes(self) -> CpuSet:
        """Return the NUMA nodes of its memory and huge pages. Empty if no memory was allocated."""
        if not (nodes := self.nodes_with(keys.ANY_MEMORY)):
            return NO_CPUS
        pages = {name for share in self.numa.values() for name in share if keys.HUGEPAGES in name}
        return nodes | self.nodes_with(tuple(pages))


Ledger = Mapping[str, Allocation]  # by pod UID, or by `holdings.claim_key`


def results_json(allocation: Allocation | None) -> dict[str, Any]:
    """Return the values of the two result annotations, as koord-scheduler would write them."""
    status: dict[str, Any] = {}
    devices: dict[str, list[dict[str, Any]]] = {}
    if allocation and allocation.cpus:
        status["cpuset"] = str(allocation.cpus)
    if allocation and allocation.numa:
        status["numaNodeResources"] = [
            {"node": node, "resources": format_amounts(share)}
            for node, share in sorted(allocation.numa.items())
        ]
    for grant in allocation.devices if allocation else ():
        entry: dict[str, Any] = {"minor": grant.minor, "id": grant.id}
        entry["resources"] = format_amounts(grant.resources)
        if grant.vfs:
            names = [VfName(bus_id, minor) for bus_id, minor in grant.vfs.items()]
            entry["extension"] = {"vfs": msgspec.to_builtins(names)}
        devices.setdefault(grant.type, []).append(entry)
    return {"resourceStatus": status, "deviceAllocated": devices}


def result_annotations(allocation: Allocation | None) -> dict[str, str | None]:
    """Return the two result annotations as text. An empty one is None."""
    values = zip(keys.RESULTS, results_json(allocation).values(), strict=True)
    return {
        key: json.dumps(value, separators=(",", ":")) if value else None for key, value in values
    }
