"""The resctrl file system: what it can divide, and its groups. Refusals are OSErrors."""

import errno
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from koordlet.host._native import lib
from koordlet.host.files import read_number, read_text, read_whole, write_text
from koordlet.host.systemd import Systemd
from koordlet.model.resctrl import Bandwidth, Cache, Resources, Schemata, Unit, parse_schemata

DEFAULT_GROUP = "."
_ON_THE_HOST = "/sys/fs/resctrl"
_NOT_GROUPS = ("info", "mon_data", "mon_groups")
_UNLIMITED_MEGABYTES = 2**32 - 1
_AMD_UNLIMITED = 2048
_MOUNT_WAIT_S = 2


class Resctrl:
    def __init__(self, mount: Path, proc_root: Path, systemd: Systemd) -> None:
        self.mount = mount
        self._proc_root = proc_root
        self._systemd = systemd

    def is_mounted(self) -> bool:
        return os.path.isdir(self.mount / "info")

    def obstacle(self) -> str:
        if not os.path.isdir(self.mount):
            return f"the CPU or the kernel has no resctrl: there is no {self.mount}"
        if self.is_mounted() and not self.schemata(DEFAULT_GROUP):
            return "this CPU can divide neither its last-level cache nor memory bandwidth"
        return ""

    def ensure_mounted(self) -> None:
        """Mount resctrl in the host's mount namespace, so that its groups outlast the daemon."""
        if self.is_mounted():
            return
        host_mount = f"{self._proc_root}/1/root{_ON_THE_HOST}"
        if not (os.path.exists(host_mount) and os.path.samefile(self.mount, host_mount)):
            raise OSError(errno.ENOENT, f"cannot mount resctrl: {self.mount} is not the host's")
        error = mount_in(self._proc_root / "1/ns/mnt", "resctrl", _ON_THE_HOST)
        deadline_s = time.monotonic()
        if error == errno.EPERM:  # as under the unit, which may not mount anything
            self._systemd.mount("resctrl", _ON_THE_HOST)
            deadline_s += _MOUNT_WAIT_S
        while not self.is_mounted():
            if time.monotonic() > deadline_s:
                cause = os.strerror(error) if error else "the host's mount does not show here"
                raise OSError(error, f"cannot mount resctrl: {cause}")
            time.sleep(0.02)

    def resources(self) -> Resources:
        info = self.mount / "info"
        lines = self.schemata(DEFAULT_GROUP)
        exclusive = [
            self.schemata(group)
            for group in self.groups()
            if read_text(self.mount / group / "mode") in ("exclusive", "pseudo-locked")
        ]
        caches = []
        for name, masks in lines.items():
            if name != "MB":
                full_mask = int(read_text(info / name / "cbm_mask") or "0", 16) or max(
                    masks.values()
                )
                least = read_number(info / name / "min_cbm_bits")
                taken = {n: _bits_held(exclusive, n) for n in masks}
                caches.append(Cache(name, tuple(masks), full_mask.bit_length(), least or 1, taken))
        limits = (read_number(path) for path in info.glob("*/num_closids"))
        most = min(filter(None, limits), default=0)
        return Resources(tuple(caches), self._bandwidth(lines) if "MB" in lines else None, most)

    def _bandwidth(self, lines: Schemata) -> Bandwidth:
        """Infer the unit of bandwidth, which no file names.

        The default group is nearly always unlimited, so its value tells.
        """
        info = self.mount / "info/MB"
        largest = max(lines["MB"].values())
        unit = Unit.PERCENT
        unlimited = 100
        if largest > 2**20:
            unit = Unit.MEGABYTES
            unlimited = _UNLIMITED_MEGABYTES
        elif largest > 100 or read_number(info / "delay_linear") == 0:  # only AMD's is not linear
            unit = Unit.EIGHTHS
            unlimited = max(largest, _AMD_UNLIMITED)
        least, step = (
            read_number(info / name) or 1 for name in ("min_bandwidth", "bandwidth_gran")
        )
        return Bandwidth(tuple(lines["MB"]), unit, unlimited, least, step)

    def groups(self) -> list[str]:
        with suppress(OSError), os.scandir(self.mount) as entries:
            return sorted(e.name for e in entries if e.is_dir() and e.name not in _NOT_GROUPS)
        return []

    def schemata(self, group: str) -> Schemata:
        return parse_schemata(read_text(self.mount / group / "schemata") or "")

    def members(self, group: str) -> list[int]:
        """Return a group's threads.

        The kernel goes through every thread on the machine to answer.
        """
        return [int(word) for word in (read_whole(self.mount / group / "tasks") or "").split()]

    def make(self, group: str) -> None:
        with self._explained():
            os.mkdir(self.mount / group)

    def remove(self, group: str) -> None:
        """Remove a group. Its tasks go back to the default group."""
        with suppress(FileNotFoundError):
            os.rmdir(self.mount / group)

    def set_schemata(self, group: str, text: str) -> None:
        """Write a group's schemata. Lines that are left out keep their values."""
        with self._explained():
            write_text(f"{self.mount / group}/schemata", text)

    def move(self, tids: Sequence[int], group: str) -> None:
        with self._explained():
            if error := lib.kl_move_tasks(bytes(self.mount / group / "tasks"), tids, len(tids)):
                raise OSError(error, os.strerror(error))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Replace an OSError's message with the kernel's own, from last_cmd_status."""
        try:
            yield
        except OSError as error:
            status = read_text(self.mount / "info/last_cmd_status")
            raise OSError(
                error.errno, status if status not in (None, "ok") else error.strerror
            ) from None


def mount_in(namespace: Path, kind: str, target: str) -> int:
    """Mount a file system in another mount namespace. Return 0 or an errno."""
    return int(lib.kl_mount_in(bytes(namespace), kind.encode(), target.encode()))


def _bits_held(groups: Sequence[Schemata], domain: int) -> int:
    """Return the cache ways that these groups hold. With CDP, code and data share the same ways."""
    held = 0
    for name, masks in (line for lines in groups for line in lines.items()):
        held |= masks.get(domain, 0) if name != "MB" else 0
    return held
