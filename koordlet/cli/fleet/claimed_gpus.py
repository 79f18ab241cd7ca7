"""The GPUs that our DRA driver offers, and their holders, for `status`."""

from collections import defaultdict
from typing import Any, NamedTuple

import msgspec
from msgspec import field

from koordlet.api import dra
from koordlet.api.devices import WHOLE
from koordlet.api.dra import Driver
from koordlet.api.quantity import parse_quantity
from koordlet.cli.fleet.api import ClusterReader
from koordlet.kube.resources import RESOURCE_CLAIM, RESOURCE_SLICE
from koordlet.model.node_status import GpuHolder

Json = dict[str, Any]


class ClaimableGpu(NamedTuple):
    minor: int
    memory_bytes: int
    holders: list[GpuHolder]


class _Claim(msgspec.Struct, gc=False):
    metadata: Json
    status: Json = field(default_factory=dict)


def read_claimable_gpus(reader: ClusterReader) -> dict[str, list[ClaimableGpu]]:
    """Return each node's cards. Raises RefusedError."""
    cards: dict[tuple[str, str], ClaimableGpu] = {}  # by pool, which is the node, and name
    for obj in reader.list(RESOURCE_SLICE, Json, fieldSelector=f"spec.driver={Driver.GPU}"):
        for device in obj["spec"].get("devices") or ():
            minor = device.get("attributes", {}).get("minor", {}).get("int", 0)
            memory = parse_quantity(device.get("capacity", {}).get(dra.MEMORY, {}).get("value", 0))
            cards[obj["spec"]["pool"]["name"], device["name"]] = ClaimableGpu(minor, memory, [])
    for claim in reader.list(RESOURCE_CLAIM, _Claim) if cards else ():
        holder = (claim.status.get("reservedFor") or [claim.metadata])[0]["name"]
        for result in claim.status.get("allocation", {}).get("devices", {}).get("results", ()):
            card = cards.get((result["pool"], result["device"]))
            if card and result["driver"] == Driver.GPU and not result.get("adminAccess"):
                title = f"{claim.metadata['namespace']}/{holder}"
                card.holders.append(GpuHolder(title, _percent(result, card)))
    by_node = defaultdict(list)
    for (node, _), card in cards.items():
        by_node[node].append(card)
    return by_node


def _percent(result: Json, card: ClaimableGpu) -> int:
    """As for any other share, this is of the card's memory."""
    memory = result.get("consumedCapacity", {}).get(dra.MEMORY)
    if not (memory and card.memory_bytes):
        return WHOLE
    return max(WHOLE * parse_quantity(memory) // card.memory_bytes, 1)
