"""What was last heard from the API server, on disk.

A daemon that starts during an outage would otherwise take its pods to ask for nothing and its
policy to be empty, and would undo their settings.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from koordlet.host import stored
from koordlet.model.cluster import KoordinatorComponents
from koordlet.model.dra.devices import DeviceKey, DraDevice
from koordlet.node.state.api_pods import to_api_pod
from koordlet.node.state.events import ApiPodChanged
from koordlet.node.state.store import NodeStore

FORMAT = 1


class ClusterCheckpoint(msgspec.Struct):
    format: int = FORMAT
    neighbours: KoordinatorComponents | None = None  # None until the cluster has been asked
    objects: dict[str, dict[str, Any]] = {}  # by kind; cut down, and with only good values
    pods: list[msgspec.Raw] = []  # cut down too
    dra_devices: list[DraDevice] = []
    dra_claims: dict[str, list[DeviceKey]] = {}  # by pod UID

    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    @classmethod
    def decode(cls, data: bytes) -> "ClusterCheckpoint":
        return msgspec.json.decode(data, type=cls)

    @classmethod
    def salvage(cls, data: bytes) -> "ClusterCheckpoint":
        """Read a file that has wrong values, and keep each field that is still sound."""
        fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        memory = cls()
        for field_info in msgspec.structs.fields(cls):
            with suppress(KeyError, msgspec.DecodeError, UnicodeDecodeError):
                setattr(
                    memory,
                    field_info.name,
                    msgspec.json.decode(fields[field_info.name], type=field_info.type),
                )
        return memory


def load(path: Path) -> ClusterCheckpoint:
    found = stored.load(path, FORMAT, ClusterCheckpoint.decode, ClusterCheckpoint.salvage)
    return found or ClusterCheckpoint()


def restore_pods(checkpoint: ClusterCheckpoint, store: NodeStore) -> None:
    for text in checkpoint.pods:
        # The next list brings back a pod that cannot be read.
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            store.apply(ApiPodChanged(to_api_pod(msgspec.json.decode(text))))
