"""A partition table: the groups of GPUs that work well together."""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any

from koordlet.api.devices import Minor
from koordlet.api.errors import InputError, quote
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.text import parse_json
from koordlet.api.quantity import Quantity, format_bytes

# The 1.6 release post's table has `"NVLINK": {{...}}` in a list, and lacks a comma. No parser
# takes that, so in a table of that shape the partitions are picked out one by one.
_COMMENT = re.compile(r"(?:#|//).*")
_BARE_WRAPPER = re.compile(r'\[\s*"\w+"\s*:')
_INNERMOST_OBJECT = re.compile(r"\{[^{}]*\}")
_MISSING_COMMA = re.compile(r'(?<=[\w"\]])(?=\s*\n\s*")')


class PartitionPolicy(StrEnum):
    HONOR = "Honor"
    PREFER = "Prefer"


class Partition(Shape, frozen=True):
    minors: tuple[Minor, ...]
    gpu_link_type: str = ""
    ring_bus_bandwidth: Quantity | None = None
    allocation_score: int = 0  # higher is better


def parse_partitions(text: str, warnings: list[str]) -> tuple[Partition, ...]:
    if _BARE_WRAPPER.search(text):
        plain = _COMMENT.sub("", text)
        entries = [_MISSING_COMMA.sub(",", entry) for entry in _INNERMOST_OBJECT.findall(plain)]
        return tuple(decode(parse_json(entry), Partition, warnings) for entry in entries)
    partitions = []
    for size, listed in decode(parse_json(text), dict[str, Any]).items():
        for entry in _unwrap(listed):
            partition = decode(entry, Partition, warnings, size)
            if str(len(set(partition.minors))) != size or len(partition.minors) != int(size):
                minors = list(partition.minors)
                raise InputError(
                    f"{quote(size)}: expected that many different minors, got {minors}"
                )
            partitions.append(partition)
    return tuple(partitions)


def _unwrap(value: Any) -> Iterator[Any]:
    """Yield the entries under one size, whether or not they are grouped by link type."""
    if isinstance(value, list):
        for item in value:
            yield from _unwrap(item)
    elif isinstance(value, dict) and value and all(map(_holds_objects, value.values())):
        yield from _unwrap(list(value.values()))
    else:
        yield value


def _holds_objects(value: Any) -> bool:
    return all(isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))


def partitions_json(partitions: Iterable[Partition]) -> dict[str, list[dict[str, Any]]]:
    table: dict[str, list[dict[str, Any]]] = {}
    for partition in sorted(partitions, key=lambda partition: len(partition.minors)):
        entry = {"minors": list(partition.minors), "gpuLinkType": partition.gpu_link_type}
        if partition.ring_bus_bandwidth:
            entry["ringBusBandwidth"] = format_bytes(partition.ring_bus_bandwidth)
        table.setdefault(str(len(partition.minors)), []).append(
            {**entry, "allocationScore": partition.allocation_score}
        )
    return table
