"""The only code that loads NVML. It is a process of its own:

    python -m koordlet.host.devices.nvml_helper LIBRARY INTERVAL_S RECOVERY_S

A driver that hangs or crashes then costs the daemon nothing. And a driver can be upgraded, which
needs every process that loaded the old library to have gone. It prints a report at each interval
and after each Xid, and ends when its standard input closes.
"""

import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import pynvml

from koordlet.host.devices.nvml_report import Card, Report
from koordlet.host.devices.nvml_use import read_use

T = TypeVar("T")

_APPLICATION_XIDS = {13, 31, 43, 45, 68, 109}  # a program's fault, not the card's
_UNCORRECTABLE_XIDS = {48, 64, 95, 140}  # memory errors, which only a reset of the card clears
_ABSENT = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NO_PERMISSION,
)


def _optional(default: T, query: Callable[..., T], *arguments: Any) -> T:
    """Run a query, or return `default` if an older card or driver lacks it.

    Any other error is raised, as a fault of the card.
    """
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _ABSENT:
            return default
        raise


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _memory_fault(handle: Any) -> str:
    """Describe the card's memory errors, if any.

    The driver keeps them until the card is reset, so they outlast this process.
    """
    kind = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    if count := _optional(0, pynvml.nvmlDeviceGetTotalEccErrors, handle, *kind):
        return f"uncorrectable ECC errors since its last reset: {count}"
    *_, has_failed = _optional((0, 0, 0, 0), pynvml.nvmlDeviceGetRemappedRows, handle)
    return "a faulty row of its memory could not be remapped" if has_failed else ""


def _read_card(index: int) -> Card:
    """Query one card. After an error, the fields that were already read are kept."""
    card = Card(index)
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        card.uuid = _text(pynvml.nvmlDeviceGetUUID(handle))
        card.minor = _optional(None, pynvml.nvmlDeviceGetMinorNumber, handle)
        if pci := _optional(None, pynvml.nvmlDeviceGetPciInfo, handle):
            card.bus_id = _text(pci.busId)
        card.name = _text(_optional("", pynvml.nvmlDeviceGetName, handle))
        card.mig = bool(_optional([0], pynvml.nvmlDeviceGetMigMode, handle)[0])
        if not card.mig and (memory := _optional(None, pynvml.nvmlDeviceGetMemoryInfo, handle)):
            card.memory = memory.total
        for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
            if _optional(0, pynvml.nvmlDeviceGetNvLinkState, handle, link):
                far = _optional(None, pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link)
                card.links.append(_text(far.busId) if far else "")
        card.fault = _memory_fault(handle)
    except pynvml.NVMLError as error:
        card.fault = f"NVML: {error}"
    return card


class _Xids:
    """The cards' Xid errors.

    A card is unhealthy from a critical Xid until it has been quiet for a while.

    After a memory error it stays so. It cannot be reset until this process has let go of it.
    """

    def __init__(self, recovery_s: float) -> None:
        self._recovery_s = recovery_s
        self._events = _optional(None, pynvml.nvmlEventSetCreate)
        self._watched: set[int] = set()
        # An Xid and when it stops counting. By UUID; "" if the card is not known.
        self._faults: dict[str, tuple[int, float]] = {}

    def watch(self, card: Card) -> None:
        if self._events and card.index not in self._watched:
            with suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByIndex(card.index)
                pynvml.nvmlDeviceRegisterEvents(
                    handle, pynvml.nvmlEventTypeXidCriticalError, self._events
                )
                self._watched.add(card.index)

    def fault(self, card: Card) -> str:
        for xid, until in filter(None, map(self._faults.get, (card.uuid, ""))):
            if time.monotonic() < until:
                return f"Xid {xid}"
        return ""

    def _note(self, uuid: str, xid: int) -> None:
        is_lasting = uuid and xid in _UNCORRECTABLE_XIDS
        until = math.inf if is_lasting else time.monotonic() + self._recovery_s
        if until >= self._faults.get(uuid, (0, 0))[1]:
            self._faults[uuid] = xid, until

    def wait(self, seconds: float) -> None:
        """Return at a critical Xid, or when the time is up."""
        deadline = time.monotonic() + seconds
        while (left_s := deadline - time.monotonic()) > 0:
            if not self._watched:
                time.sleep(left_s)
                return
            try:
                event = pynvml.nvmlEventSetWait(self._events, int(left_s * 1000) + 1)
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_TIMEOUT:  # the next query will tell more
                    time.sleep(min(left_s, 1))
                    return
                continue
            if event.eventData not in _APPLICATION_XIDS:
                uuid = ""
                with suppress(pynvml.NVMLError):
                    uuid = _text(pynvml.nvmlDeviceGetUUID(event.device))
                # A card that cannot even be named fails its queries, and so is found out anyway.
                if uuid or not event.device:
                    self._note(uuid, event.eventData)
                return


def _send(report: Report) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")
    sys.stdout.flush()


def _exit_with_the_daemon() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(library: str, interval_s: float, recovery_s: float) -> None:
    threading.Thread(target=_exit_with_the_daemon, daemon=True).start()
    try:
        pynvml.nvmlLib = ctypes.CDLL(library)  # else it would look only where the loader does
        pynvml.nvmlInit()
        version = _text(_optional("", pynvml.nvmlSystemGetDriverVersion))
        xids = _Xids(recovery_s)
        since_s = time.time() - interval_s
        while True:
            cards = [_read_card(index) for index in range(pynvml.nvmlDeviceGetCount())]
            for card in cards:
                xids.watch(card)
                card.fault = card.fault or xids.fault(card)
            use = {card.uuid: read_use(card.index, since_s) for card in cards if card.uuid}
            since_s = time.time()
            _send(Report(version, cards, use=use))
            xids.wait(interval_s)
    except (OSError, pynvml.NVMLError) as error:
        _send(Report(problem=f"{library}: {error}"))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), float(sys.argv[3]))
