"""What we read of DRA's objects: ResourceSlices, ResourceClaims, and pods' claims. Pure."""

from collections.abc import Iterator

from koordlet.kube.client import Json
from koordlet.model.dra import DeviceKey, DraDevice

# Drivers name their attributes as they like, with or without a domain in front.
_UUIDS = ("uuid", "parentuuid")
_PCI_ADDRESSES = ("pcibusid", "pciaddress", "pciaddr")
_NUMA_NODES = ("numanode", "numanodeid", "numa")


def devices_in(resource_slice: Json) -> Iterator[DraDevice]:
    """Those that can be told apart or placed. The others are of no concern to us."""
    spec = resource_slice["spec"]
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
    """Admin access is for monitoring devices that others hold, so it does not count."""
    allocation = (claim.get("status") or {}).get("allocation") or {}
    results = (allocation.get("devices") or {}).get("results") or ()
    return [(r["driver"], r["pool"], r["device"]) for r in results if not r.get("adminAccess")]


def claims_of(pod: Json) -> tuple[str, ...]:
    """Their names. The status has those that were made from templates, or by the scheduler."""
    status = pod["status"]
    entries = (
        *pod["spec"].get("resourceClaims", ()),
        *status.get("resourceClaimStatuses", ()),
        status.get("extendedResourceClaimStatus", {}),
    )
    return tuple(dict.fromkeys(filter(None, (one.get("resourceClaimName") for one in entries))))


def resources_by_claim(pod: Json) -> frozenset[str]:
    """The extended resources, such as nvidia.com/gpu, that the scheduler met with a claim."""
    mappings = pod["status"].get("extendedResourceClaimStatus", {}).get("requestMappings", ())
    return frozenset(mapping["resourceName"] for mapping in mappings)
