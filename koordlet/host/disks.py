"""Find the whole disks under a device, a volume group or a path."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from koordlet.api.slo import EVERY_DISK
from koordlet.host.files import read_text, read_whole
from koordlet.model import layout

_LVM_GROUP = re.compile(r"(?:[^-]|--)+")  # device-mapper doubles the dashes within a name


class Disk(NamedTuple):
    number: str  # major:minor
    uses_bfq: bool


class Disks:
    """The host's block devices. Each method returns nothing for a name that it cannot find."""

    def __init__(self, sys_root: Path, proc_root: Path, dev_root: Path) -> None:
        self._sys_root = sys_root
        self._proc_root = proc_root
        self._dev_root = dev_root

    def of_device(self, name: str) -> list[Disk]:
        """Resolve "/dev/sda1", "sda", "8:0", a link such as those in /dev/disk/by-id, or "*"."""
        if name == EVERY_DISK:  # Loop and RAM devices have no hardware behind them.
            devices = sorted((self._sys_root / "block").glob("*/device"))
            return [disk for device in devices for disk in self._under(device.parent)]
        if re.fullmatch(r"\d+:\d+", name):
            return self._under(self._sys_root / "dev/block" / name)
        relative = name.removeprefix("/dev/")
        if (
            not re.fullmatch(r"\w[\w:.+@=/-]*", relative) or ".." in relative
        ):  # it may come from a tenant
            return []
        kernel_name = posixpath.basename(os.path.realpath(self._dev_root / relative))
        return self._under(self._sys_root / "class/block" / kernel_name)

    def bottom_names(self) -> dict[str, str]:
        """Return the names of the whole devices that lie on no other, by number.

        Limits are set on those.
        """
        return {
            number: device.name
            for device in (self._sys_root / "block").glob("*")
            if not any(device.glob("slaves/*")) and (number := read_text(device / "dev"))
        }

    def of_volume_group(self, name: str) -> list[Disk]:
        found: list[Disk] = []
        for device in sorted((self._sys_root / "class/block").glob("dm-*")):
            group = _LVM_GROUP.match(read_text(device / "dm/name") or "")
            is_lvm = (read_text(device / "dm/uuid") or "").startswith("LVM-")
            if is_lvm and group and group[0].replace("--", "-") == name:
                found += self._under(device)
        return list(dict.fromkeys(found))

    def of_path(self, path: str) -> list[Disk]:
        """Return the disks under a host path, going by the mounts of the host's first process."""
        holders = [mount for mount in self._mounts() if layout.is_within(path, mount[0])]
        if not holders:
            return []
        _, number, source = max(reversed(holders), key=lambda mount: len(mount[0]))
        # btrfs makes up a number, but names its device.
        return self.of_device(number) or (self.of_device(source) if source[:5] == "/dev/" else [])

    def _mounts(self) -> Iterator[tuple[str, str, str]]:
        for line in (read_whole(self._proc_root / "1/mountinfo") or "").splitlines():
            fields, _, rest = (part.split() for part in line.partition(" - "))
            if len(fields) > 4 and len(rest) > 1:
                yield (
                    re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), fields[4]),
                    fields[2],
                    rest[1],
                )

    def _under(self, device: Path) -> list[Disk]:
        if not os.path.isdir(device):  # pathlib would raise for a name that is too long
            return []
        device = device.resolve()
        if os.path.exists(device / "partition"):
            device = device.parent
        if below := sorted(device.glob("slaves/*")):
            return list(dict.fromkeys(disk for lower in below for disk in self._under(lower)))
        uses_bfq = "[bfq]" in (read_text(device / "queue/scheduler") or "")
        return [Disk(number, uses_bfq)] if (number := read_text(device / "dev")) else []
