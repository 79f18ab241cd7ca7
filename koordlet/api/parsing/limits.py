"""Limits on the size of input. Input past a limit is refused before it is parsed."""

from collections.abc import Mapping
from typing import BinaryIO

from koordlet.api import keys
from koordlet.api.errors import InputError

FILE_BYTES = 16 << 20
NESTING = 64  # a pod's managedFields reach about 20
TOO_DEEP = f"nested over {NESTING} deep"
ALIASED_CHARACTERS = 1 << 20  # that a YAML file's aliases repeat, in all
REPLICAS = 10_000  # that `plan` makes from templates, in all
GANGS_IN_A_GROUP = 64

# Other pods' hooks wait while an annotation is read, and what it holds stays in our memory.
POD_ANNOTATIONS_KIB = 64  # all of ours on one pod
_CHARACTERS_A_VALUE = 32  # each 32 characters of a limit allow one value
_USUAL_KIB = 4
_OPERATORS_KIB = 256
_ANNOTATION_KIB = {
    # Pod annotations with an entry for each container, device, CPU, disk, cache or gang.
    **dict.fromkeys((keys.EXTENDED_RESOURCE_SPEC, *keys.RESULTS), 32),
    **dict.fromkeys((keys.BLKIO_QOS, keys.RESCTRL, keys.OOM_SCORES), 16),
    **dict.fromkeys((keys.RESERVATION_AFFINITY, keys.GANG_GROUPS), 16),
    # Node and quota annotations with an entry for each CPU, pod, resource or namespace.
    **dict.fromkeys(
        (
            *(keys.CPU_TOPOLOGY, keys.L3_CACHES, keys.POD_CPU_ALLOCS, keys.ISOLATED_CPUS),
            *(keys.CPU_MANAGER_POLICY, keys.NODE_RESERVATION, keys.SYSTEM_QOS_RESOURCE),
            *(keys.COLOCATION_STRATEGY, keys.THIRD_PARTY_ALLOCATIONS, keys.RAW_ALLOCATABLE),
            *(keys.QUOTA_NAMESPACES, keys.QUOTA_ALLOWED_NAMESPACES, keys.QUOTA_TOTAL),
        ),
        _OPERATORS_KIB,
    ),
}
# Placeholders for a text that was discarded.
_TOO_LARGE = "\0too large"
_CROWDED_OUT = "\0crowded out"


def annotation_characters(key: str) -> int:
    return _ANNOTATION_KIB.get(key, _USUAL_KIB) << 10


def annotation_values(key: str) -> int:
    """Return the limit on an annotation's values.

    They are counted as commas and opening brackets, which needs no parsing.
    """
    most = annotation_characters(key)
    return most if most == _OPERATORS_KIB << 10 else most // _CHARACTERS_A_VALUE


def bounded_text(entries: Mapping[str, str], key: str) -> str:
    """Return a label or annotation, or "" if it is absent. Raises InputError if it is too large."""
    text = entries.get(key, "")
    most = annotation_characters(key)
    if len(text) > most or text == _TOO_LARGE:
        raise InputError(f"it is larger than {most >> 10} KiB")
    if text == _CROWDED_OUT:
        raise InputError(
            f"the pod's annotations are larger than {POD_ANNOTATIONS_KIB} KiB together"
        )
    if sum(map(text.count, ",[{")) > annotation_values(key):
        raise InputError(f"it has over {annotation_values(key)} commas and brackets")
    return text.strip()


def within_limits(annotations: Mapping[str, str]) -> dict[str, str]:
    """Return a pod's annotations, with placeholders for the largest if they exceed a limit.

    `bounded_text` turns a placeholder into an error that names the limit.
    """
    kept = {}
    room = POD_ANNOTATIONS_KIB << 10
    for key, text in sorted(annotations.items(), key=lambda entry: len(entry[1])):
        if len(text) > annotation_characters(key):
            kept[key] = _TOO_LARGE
        else:
            room -= len(text)
            kept[key] = text if room >= 0 else _CROWDED_OUT
    return {key: kept[key] for key in annotations}


def read_bounded(file: BinaryIO) -> bytes:
    """Read a file of at most FILE_BYTES, in pieces, since a pipe or a device may have no end."""
    pieces = []
    size = 0
    while piece := file.read(1 << 16):
        if (size := size + len(piece)) > FILE_BYTES:
            raise InputError(f"it is larger than {FILE_BYTES >> 20} MiB")
        pieces.append(piece)
    return b"".join(pieces)
