"""Compute what a NodeManager may offer, and the Node's annotation of what YARN uses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation
from koordlet.api.classes import Priority
from koordlet.api.colocation import Origin, ThirdParties
from koordlet.api.parsing.decode import decode
from koordlet.api.parsing.text import parse_json
from koordlet.api.quantity import Amounts, format_amounts
from koordlet.cluster.cache.node_info import add_up
from koordlet.model.manifests.objects import Json

NAME = "hadoop-yarn"
_MIB = 1 << 20  # YARN's "MB"


class YarnResources(NamedTuple):
    vcores: int = 0
    mib: int = 0

    def within(self, other: "YarnResources") -> bool:
        return self.vcores <= other.vcores and self.mib <= other.mib


class NodeManagerId(NamedTuple):
    """Identifies a NodeManager: its YARN cluster, and its node id there."""

    cluster: str
    node_id: str

    def __str__(self) -> str:
        return f"{self.cluster}/{self.node_id}"


def address_in(annotations: Mapping[str, str]) -> NodeManagerId | None:
    node_id = annotations.get(keys.YARN_NODE, "").strip()
    return (
        NodeManagerId(annotations.get(keys.YARN_CLUSTER, "").strip(), node_id) if node_id else None
    )


@dataclass(frozen=True, slots=True)
class YarnNode:
    """The parts of a Node that concern YARN."""

    version: str
    batch: Mapping[str, int]  # for pods and YARN together
    taken: YarnResources | None  # what its annotation says that YARN uses
    taken_by: NodeManagerId | None
    others: tuple[Json, ...]  # other third parties' entries, as they are
    address: NodeManagerId | None  # of a NodeManager that runs on the host


def read_yarn_node(obj: Json) -> YarnNode:
    metadata = obj["metadata"]
    annotations = obj["metadata"].get("annotations") or {}
    parties = (
        parse_annotation(annotations, keys.THIRD_PARTY_ALLOCATIONS, ThirdParties, [])
        or ThirdParties()
    )
    ours = next((party for party in parties.allocations if party.name == NAME), None)
    entries = parse_json(annotations[keys.THIRD_PARTY_ALLOCATIONS]) if parties.allocations else {}
    listed: list[Json] = next((v for k, v in entries.items() if k.lower() == "allocations"), [])
    if origin := parse_annotation(annotations, keys.ORIGIN_ALLOCATABLE, Origin, []):
        theirs = add_up(
            party.resources
            for party in parties.allocations
            if party.priority is Priority.BATCH and party is not ours
        )
        batch = {name: n - theirs.get(name, 0) for name, n in origin.resources.items()}
    else:  # this publisher of Batch subtracts no third party's share
        batch = decode((obj.get("status") or {}).get("allocatable") or {}, Amounts)
    cluster, _, node_id = (ours.source if ours else "").partition("/")
    return YarnNode(
        metadata["resourceVersion"],
        {name: batch.get(name, 0) for name in (keys.BATCH_CPU, keys.BATCH_MEMORY)},
        _size_of(ours.resources) if ours else None,
        NodeManagerId(cluster, node_id) if node_id else None,
        tuple(
            raw
            for raw, party in zip(listed, parties.allocations, strict=True)
            if party.name != NAME
        ),
        address_in(annotations),
    )


def capacity(node: YarnNode, requests: Iterable[Mapping[str, int]]) -> YarnResources:
    """Return the Batch resources that pods with these requests leave, rounded down."""
    held = add_up(requests)
    left = {name: max(amount - held.get(name, 0), 0) for name, amount in node.batch.items()}
    return _size_of(left)


def _size_of(amounts: Mapping[str, int]) -> YarnResources:
    return YarnResources(
        amounts.get(keys.BATCH_CPU, 0) // 1000, amounts.get(keys.BATCH_MEMORY, 0) // _MIB
    )


def annotation_for(
    node: YarnNode, address: NodeManagerId, used: YarnResources | None
) -> str | None:
    """Return the Node's third-party annotation. With no `used`, it has no entry for YARN."""
    entries = list(node.others)
    if used is not None:
        amounts = {keys.BATCH_CPU: used.vcores * 1000, keys.BATCH_MEMORY: used.mib * _MIB}
        about = {"name": NAME, "priority": Priority.BATCH.value, "source": str(address)}
        entries.append(about | {"resources": format_amounts(amounts)})
    return msgspec.json.encode({"allocations": entries}).decode() if entries else None
