"""The ledger on disk: what each pod holds."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from koordlet.api.cpuset import CpuSet
from koordlet.host import stored
from koordlet.model.allocation import Allocation, Ledger

FORMAT = 1


class _Version(msgspec.Struct):
    format: int


class _Content(_Version):
    pods: dict[str, Allocation]


class _Entries(msgspec.Struct):
    pods: dict[str, msgspec.Raw]


class _Annotation(_Version):
    allocation: Allocation


def _parse_cpuset(kind: type, text: Any) -> CpuSet:
    return CpuSet.parse(text)


def encode(ledger: Ledger) -> bytes:
    return msgspec.json.encode(_Content(FORMAT, dict(ledger)), enc_hook=str)


def decode(data: bytes) -> dict[str, Allocation]:
    return msgspec.json.decode(data, type=_Content, dec_hook=_parse_cpuset).pods


def _salvage(data: bytes) -> dict[str, Allocation]:
    """Return the entries of a damaged ledger that are still sound."""
    sound = {}
    for uid, entry in msgspec.json.decode(data, type=_Entries).pods.items():
        with suppress(*stored.DAMAGE):
            sound[uid] = msgspec.json.decode(entry, type=Allocation, dec_hook=_parse_cpuset)
    return sound


def to_annotation(allocation: Allocation) -> str:
    return msgspec.json.encode(_Annotation(FORMAT, allocation), enc_hook=str).decode()


def from_annotation(text: str) -> Allocation | None:
    try:
        content = msgspec.json.decode(text, type=_Annotation, dec_hook=_parse_cpuset)
    except msgspec.DecodeError:
        return None
    return content.allocation if content.format <= FORMAT else None


def load(path: Path) -> dict[str, Allocation]:
    """Read the ledger.

    A damaged file is set aside, and the runtime's list rebuilds what is lost.
    """
    return stored.load(path, FORMAT, decode, _salvage) or {}
