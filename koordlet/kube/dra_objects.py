"""What we read of DRA's objects: ResourceSlices, ResourceClaims, and pods' claims. Pure."""

from collections.abc import Iterator

from koordlet.api.dra import Driver
from koordlet.kube.client import Json
from koordlet.model.dra.devices import DeviceKey, DraDevice

# Drivers name their attributes as they like, with or without a domain in front.
_UUIDS = ("uuid", "parentuuid")
_PCI_ADDRESSES = ("pcibusid", "pciaddress", "pciaddr")
_NUMA_NODES = ("numanode", "numanodeid", "numa")


def devices_in(resource_slice: Json) -> Iterator[DraDevice]:
    """Yield the devices that have an id or a NUMA node. We have no use for the others."""
    spec = resource_slice["spec"]
    if spec["driver"] == Driver.CPU:  # our own cores, of which the ledger knows all that matters
        return
    for device in spec.get("devices") or ():
        attributes = device.get("basic", device).get("attributes") or {}  # v1beta1 has `basic`
        named = {key.rpartition("/")[2].lower(): value for key, value in attributes.items()}
        uuids = (named.get(name, {}).get("string", "") for name in _UUIDS)
        addresses = (named.get(name, {}).get("string", "").lower() for name in _PCI_ADDRESSES)
        ids = tuple(filter(None, (*uuids, *addresses)))
        numa_nodes = (named.get(name, {}).get("int", -1) for name in _NUMA_NODES)
        numa_node = next((node for node in numa_nodes if node >= 0), None)
        if ids or numa_node is not None:
            yield DraDevice(spec["driver"], spec["pool"]["name"], device["name"], ids, numa_node)


def allocated_to(claim: Json) -> list[DeviceKey]:
    """Return a claim's devices. Admin access only monitors a device, so it does not count."""
    allocation = (claim.get("status") or {}).get("allocation") or {}
    results = (allocation.get("devices") or {}).get("results") or ()
    return [(r["driver"], r["pool"], r["device"]) for r in results if not r.get("adminAccess")]


def resources_by_claim(pod: Json) -> frozenset[str]:
    """Return the extended resources, such as nvidia.com/gpu, that a claim provides."""
    mappings = pod["status"].get("extendedResourceClaimStatus", {}).get("requestMappings", ())
    return frozenset(mapping["resourceName"] for mapping in mappings)
