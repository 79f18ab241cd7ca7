"""How much input is taken. Past a limit comes a refusal that names it, before the work is done."""

from typing import BinaryIO

from koordlet.api.errors import InputError

FILE_BYTES = 16 << 20
ANNOTATION_CHARACTERS = 256 << 10  # what Kubernetes allows all of an object's together
NESTING = 64  # a pod's managedFields reach about 20
TOO_DEEP = f"nested over {NESTING} deep"
ALIASED_CHARACTERS = 1 << 20  # that a YAML file's aliases repeat, in all
REPLICAS = 10_000  # that `plan` makes from templates, in all


def read_bounded(file: BinaryIO) -> bytes:
    """A pipe or a device has no size to ask for, and may have no end."""
    pieces, size = [], 0
    while piece := file.read(1 << 16):
        if (size := size + len(piece)) > FILE_BYTES:
            raise InputError(f"it is larger than {FILE_BYTES >> 20} MiB")
        pieces.append(piece)
    return b"".join(pieces)
