"""The ledger on disk: what each pod holds."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from koordlet.api.cpuset import CpuSet
from koordlet.host import stored
from koordlet.host.worker import Worker
from koordlet.model.allocation import Allocation, Ledger

FORMAT = 1


class _Version(msgspec.Struct):
    format: int


class _Content(_Version):
    pods: dict[str, Allocation]


class _Entries(msgspec.Struct):
    pods: dict[str, msgspec.Raw]


class _Stamp(_Version):
    allocation: Allocation


def _parse_cpuset(kind: type, text: Any) -> CpuSet:
    return CpuSet.parse(text)


def encode(ledger: Ledger) -> bytes:
    return msgspec.json.encode(_Content(FORMAT, dict(ledger)), enc_hook=str)


def decode(data: bytes) -> dict[str, Allocation]:
    return msgspec.json.decode(data, type=_Content, dec_hook=_parse_cpuset).pods


def _salvage(data: bytes) -> dict[str, Allocation]:
    """The entries that are still sound."""
    sound = {}
    for uid, entry in msgspec.json.decode(data, type=_Entries).pods.items():
        with suppress(*stored.DAMAGE):
            sound[uid] = msgspec.json.decode(entry, type=Allocation, dec_hook=_parse_cpuset)
    return sound


def to_stamp(allocation: Allocation) -> str:
    return msgspec.json.encode(_Stamp(FORMAT, allocation), enc_hook=str).decode()


def from_stamp(text: str) -> Allocation | None:
    try:
        stamp = msgspec.json.decode(text, type=_Stamp, dec_hook=_parse_cpuset)
    except msgspec.DecodeError:
        return None
    return stamp.allocation if stamp.format <= FORMAT else None


def load(path: Path) -> dict[str, Allocation]:
    """A damaged file is set aside. The runtime's list of containers then rebuilds what is lost."""
    return stored.load(path, FORMAT, decode, _salvage) or {}


class LedgerFile:
    """Saves from its own thread. No hook waits: a container's stamp covers the gap."""

    def __init__(self, path: Path | None) -> None:
        self._saver = stored.Saver(path) if path else None
        self._latest: Ledger = {}
        self._saved: Ledger | None = None
        self.worker = Worker("ledger")

    @property
    def problem(self) -> str:
        return self._saver.problem if self._saver else ""

    def save(self, ledger: Ledger) -> None:
        self._latest = ledger
        self.worker.submit(self._write)

    def _write(self) -> None:
        ledger = self._latest
        if self._saver and ledger is not self._saved and self._saver.save(encode(ledger) + b"\n"):
            self._saved = ledger
