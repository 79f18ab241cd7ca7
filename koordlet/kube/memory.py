"""What was last heard from the API server, on disk.

A daemon that starts during an outage would otherwise take its pods to ask for nothing and its
policy to be empty, and would undo their settings.
"""

from contextlib import suppress
from typing import Any

import msgspec

from koordlet.model.cluster import Neighbours
from koordlet.model.dra import DeviceKey, DraDevice

FORMAT = 1


class Memory(msgspec.Struct):
    format: int = FORMAT
    neighbours: Neighbours | None = None  # None until the cluster has been asked
    objects: dict[str, dict[str, Any]] = {}  # by kind; cut down, and with only good values
    pods: list[msgspec.Raw] = []  # cut down too
    dra_devices: list[DraDevice] = []
    dra_claims: dict[str, list[DeviceKey]] = {}  # by pod UID

    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    @classmethod
    def decode(cls, data: bytes) -> "Memory":
        return msgspec.json.decode(data, type=cls)

    @classmethod
    def salvage(cls, data: bytes) -> "Memory":
        """From a file with wrong values: each field that is still sound."""
        fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        memory = cls()
        for one in msgspec.structs.fields(cls):
            with suppress(KeyError, msgspec.DecodeError, UnicodeDecodeError):
                setattr(memory, one.name, msgspec.json.decode(fields[one.name], type=one.type))
        return memory
