"""What a NodeManager may offer, and what its Node must say that YARN has taken. No I/O."""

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
from koordlet.cluster.placing.occupancy import add_up
from koordlet.model.objects import Json

NAME = "hadoop-yarn"
_MIB = 1 << 20  # YARN's "MB"


class Size(NamedTuple):
    vcores: int = 0
    mib: int = 0

    def within(self, other: "Size") -> bool:
        return self.vcores <= other.vcores and self.mib <= other.mib


class Address(NamedTuple):
    """A NodeManager's."""

    cluster: str
    node_id: str

    def __str__(self) -> str:
        return f"{self.cluster}/{self.node_id}"


def address_in(notes: Mapping[str, str]) -> Address | None:
    node_id = notes.get(keys.YARN_NODE, "").strip()
    return Address(notes.get(keys.YARN_CLUSTER, "").strip(), node_id) if node_id else None


@dataclass(frozen=True, slots=True)
class Host:
    """A Node, as far as YARN goes."""

    version: str
    batch: Mapping[str, int]  # for pods and YARN together
    taken: Size | None  # as it says now
    taken_by: Address | None
    others: tuple[Json, ...]  # other third parties' entries, as they are
    address: Address | None  # of a NodeManager that runs on the host


def read_host(whole: Json) -> Host:
    meta = whole["metadata"]
    notes = whole["metadata"].get("annotations") or {}
    said = parse_annotation(notes, keys.THIRD_PARTY_ALLOCATIONS, ThirdParties, []) or ThirdParties()
    ours = next((one for one in said.allocations if one.name == NAME), None)
    entries = parse_json(notes[keys.THIRD_PARTY_ALLOCATIONS]) if said.allocations else {}
    listed: list[Json] = next((v for k, v in entries.items() if k.lower() == "allocations"), [])
    if origin := parse_annotation(notes, keys.ORIGIN_ALLOCATABLE, Origin, []):
        theirs = add_up(
            one.resources
            for one in said.allocations
            if one.priority is Priority.BATCH and one is not ours
        )
        batch = {name: n - theirs.get(name, 0) for name, n in origin.resources.items()}
    else:  # whoever publishes it takes nobody's share off
        batch = decode((whole.get("status") or {}).get("allocatable") or {}, Amounts)
    cluster, _, node_id = ours.source.partition("/") if ours else ("", "", "")
    return Host(
        meta["resourceVersion"],
        {name: batch.get(name, 0) for name in (keys.BATCH_CPU, keys.BATCH_MEMORY)},
        _size_of(ours.resources) if ours else None,
        Address(cluster, node_id) if node_id else None,
        tuple(raw for raw, one in zip(listed, said.allocations, strict=True) if one.name != NAME),
        address_in(notes),
    )


def capacity(host: Host, requests: Iterable[Mapping[str, int]]) -> Size:
    """What the pods with these requests leave, rounded down."""
    held = add_up(requests)
    left = {name: max(amount - held.get(name, 0), 0) for name, amount in host.batch.items()}
    return _size_of(left)


def _size_of(amounts: Mapping[str, int]) -> Size:
    return Size(amounts.get(keys.BATCH_CPU, 0) // 1000, amounts.get(keys.BATCH_MEMORY, 0) // _MIB)


def note_for(host: Host, address: Address, used: Size | None) -> str | None:
    """The Node's annotation. With no `used`, YARN has left it."""
    entries = list(host.others)
    if used is not None:
        amounts = {keys.BATCH_CPU: used.vcores * 1000, keys.BATCH_MEMORY: used.mib * _MIB}
        about = {"name": NAME, "priority": Priority.BATCH.value, "source": str(address)}
        entries.append(about | {"resources": format_amounts(amounts)})
    return msgspec.json.encode({"allocations": entries}).decode() if entries else None
