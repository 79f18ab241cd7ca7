"""Tell systemd about values that we write to its cgroups.

systemd rewrites a unit's cgroup files from the unit's properties whenever a neighbour starts or
it reloads. With the properties set too, our values hold even while we are not running.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from koordlet.api.cpuset import CpuSet
from koordlet.control.worker import Worker
from koordlet.host.cgroup_encoding import whole_percent
from koordlet.model import controls
from koordlet.model.controls import Control

log = logging.getLogger(__name__)

Variant = tuple[str, Any]  # a D-Bus type signature and a value

_INFINITY = 2**64 - 1  # which also stands for "not set"
_IDLE_WEIGHT = 0
_TIMEOUT_S = 20  # systemd answers nobody during a daemon-reload
_MANAGER = "org.freedesktop.systemd1.Manager"


def unset_text(control: Control, cgroup_version: int) -> str | None:
    """Return what a unit's file holds while its property is not set. None if it has no property."""
    known = control.properties[cgroup_version - 1]
    return known.unset_text if known else None


def unit_property(
    control: Control, text: str, cgroup_version: int, period_us: int, *, is_undoing: bool = False
) -> tuple[str, Variant] | None:
    """Return the property that makes systemd write `text` to the control's file, if any does."""
    if control is controls.CPU_IDLE and cgroup_version == 2:
        return "CPUWeight", ("t", _IDLE_WEIGHT if int(text) else 1)
    known = control.properties[cgroup_version - 1]
    if known is None:
        return None
    if control.is_cpuset:
        mask = CpuSet.parse(text).mask
        return known.name, ("ay", mask.to_bytes(-(-mask.bit_length() // 8), "little"))
    word = text.split()[0]
    number = _INFINITY if word in ("max", "-1") else int(word)
    if control.key:
        return known.name, ("a(st)", [(f"/dev/block/{control.key}", number)])
    if control is controls.CPU_QUOTA and number != _INFINITY:
        number = whole_percent(number, period_us) * 10_000
    if control is controls.CPU_SHARES and is_undoing and text == known.unset_text:
        number = _INFINITY  # any weight at all keeps the controller on for the unit's neighbours
    return known.name, ("t", number)


class Systemd:
    """A client on the system bus. It connects on first use, and calls from its own thread."""

    def __init__(self, run_root: Path) -> None:
        self._bus = run_root / "dbus/system_bus_socket"
        self._worker = Worker()
        self._connection: Any = None
        self._lock = threading.Lock()
        self._pending: dict[str, dict[str, tuple[str, Variant]]] = {}
        self._gathered: dict[str, dict[str, tuple[str, Variant]]] | None = None
        self._last_problem = ""

    def version(self) -> int | None:
        """Return systemd's version, or None if it cannot be reached. It blocks until the reply."""
        query = ("org.freedesktop.DBus.Properties", "Get", "ss", (_MANAGER, "Version"))
        reply = self._worker.submit(self._call, *query).result()
        digits = reply and reply[0][1].lstrip("v")[:3]
        return int(digits) if digits and digits.isdigit() else None

    def set_property(self, unit: str, name: str, value: Variant, key: str = "") -> None:
        """Queue a property to be sent, without waiting.

        It replaces a queued one with the same key.
        """
        if self._gathered is None:
            self._enqueue(unit, {name + key: (name, value)})
        else:
            self._gathered.setdefault(unit, {})[name + key] = name, value

    @contextmanager
    def together(self) -> Iterator[None]:
        """Hold properties back until the block ends. Only the writer's thread may use this.

        When one property is set, systemd rewrites all of the unit's cgroup files. Sent at once,
        the first would undo our later writes to the same unit.
        """
        gathered: dict[str, dict[str, tuple[str, Variant]]] = {}
        self._gathered = gathered
        try:
            yield
        finally:
            self._gathered = None
            for unit, properties in gathered.items():
                self._enqueue(unit, properties)

    def mount(self, kind: str, path: str) -> None:
        """Have a file system that needs no device mounted on the host. It shows a little later."""
        properties = [("What", ("s", kind)), ("Type", ("s", kind))]
        body: tuple[Any, ...] = f"{path.strip('/').replace('/', '-')}.mount", "fail", properties, []
        self._worker.submit(self._call, _MANAGER, "StartTransientUnit", "ssa(sv)a(sa(sv))", body)

    def close(self, timeout_s: float) -> None:
        self._worker.submit(self._disconnect)
        self._worker.drain(timeout_s)

    def _enqueue(self, unit: str, properties: dict[str, tuple[str, Variant]]) -> None:
        with self._lock:
            if unit not in self._pending:
                self._worker.submit(self._send, unit)
            self._pending.setdefault(unit, {}).update(properties)

    def _send(self, unit: str) -> None:
        with self._lock:
            properties = list(self._pending.pop(unit).values())
        until_reboot = True
        self._call(_MANAGER, "SetUnitProperties", "sba(sv)", (unit, until_reboot, properties))

    def _call(self, interface: str, method: str, signature: str, body: tuple[Any, ...]) -> Any:
        from jeepney import AuthenticationError, DBusAddress, DBusErrorResponse, new_method_call
        from jeepney.io.blocking import open_dbus_connection
        from jeepney.wrappers import unwrap_msg

        address = DBusAddress("/org/freedesktop/systemd1", "org.freedesktop.systemd1", interface)
        message = new_method_call(address, method, signature, body)
        problem = ""
        for _ in range(2):  # the second time is for a bus that has restarted
            try:
                if self._connection is None:
                    self._connection = open_dbus_connection(f"unix:path={self._bus}", False, 5)
                return unwrap_msg(self._connection.send_and_get_reply(message, timeout=_TIMEOUT_S))
            except DBusErrorResponse as error:
                problem = "" if error.name.endswith(".NoSuchUnit") else f"{error.name} {error.data}"
                break
            except (OSError, AuthenticationError) as error:
                self._disconnect()
                problem = f"{self._bus}: {error}"
        if problem and problem != self._last_problem:
            self._last_problem = problem
            log.warning("cannot call systemd, so values it resets are repaired later: %s", problem)
        return None

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
