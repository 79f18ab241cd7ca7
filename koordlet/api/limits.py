"""How much input is taken. Past a limit comes a refusal that names it, before the work is done."""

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

# Reading an annotation costs up to a microsecond a character, and other pods' hooks wait meanwhile.
_USUAL_ANNOTATION_KIB = 4
_ANNOTATION_KIB = {
    # A pod's, with an entry for each container, device, disk, cache or gang.
    **dict.fromkeys((keys.EXTENDED_RESOURCE_SPEC, keys.DEVICE_ALLOCATED), 32),
    **dict.fromkeys((keys.RESOURCE_STATUS, keys.RESERVATION_AFFINITY, keys.GANG_GROUPS), 16),
    **dict.fromkeys((keys.BLKIO_QOS, keys.RESCTRL, keys.OOM_SCORES), 16),
    # A node's or a quota's, with an entry for each CPU, pod or namespace. No tenant writes these.
    **dict.fromkeys((keys.CPU_TOPOLOGY, keys.L3_CACHES, keys.POD_CPU_ALLOCS), 256),
    **dict.fromkeys((keys.ISOLATED_CPUS, keys.CPU_MANAGER_POLICY, keys.COLOCATION_STRATEGY), 256),
    **dict.fromkeys((keys.NODE_RESERVATION, keys.SYSTEM_QOS_RESOURCE), 256),
    **dict.fromkeys((keys.THIRD_PARTY_ALLOCATIONS, keys.RAW_ALLOCATABLE), 256),
    **dict.fromkeys((keys.QUOTA_NAMESPACES, keys.QUOTA_ALLOWED_NAMESPACES), 256),
}


def annotation_characters(key: str) -> int:
    return _ANNOTATION_KIB.get(key, _USUAL_ANNOTATION_KIB) << 10


def bounded_text(entries: Mapping[str, str], key: str) -> str:
    """A label or an annotation, or "" if it is absent. Raises InputError if it is too large."""
    text, most = entries.get(key, ""), annotation_characters(key)
    if len(text) > most:
        raise InputError(f"it is larger than {most >> 10} KiB")
    return text.strip()


def read_bounded(file: BinaryIO) -> bytes:
    """A pipe or a device has no size to ask for, and may have no end."""
    pieces, size = [], 0
    while piece := file.read(1 << 16):
        if (size := size + len(piece)) > FILE_BYTES:
            raise InputError(f"it is larger than {FILE_BYTES >> 20} MiB")
        pieces.append(piece)
    return b"".join(pieces)
