"""The major and minor numbers of character devices."""

import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from koordlet.host.files import read_text
from koordlet.model.device import DeviceFile


def from_dev(dev_roots: Iterable[Path], path: str) -> DeviceFile | None:
    """Find a device's numbers under any of `dev_roots`. `path` is its usual path, under /dev."""
    for root in dev_roots:
        try:
            status = (root / path.removeprefix("/dev/")).stat()
        except OSError:
            continue
        if stat.S_ISCHR(status.st_mode):
            return DeviceFile(path, os.major(status.st_rdev), os.minor(status.st_rdev))
    return None


def from_sysfs(directory: Path, path: str) -> DeviceFile | None:
    match = re.fullmatch(r"(\d+):(\d+)", read_text(directory / "dev") or "")
    return DeviceFile(path, int(match[1]), int(match[2])) if match else None


def major_of(proc_root: Path, driver: str) -> int | None:
    match = re.search(rf"^\s*(\d+) {driver}$", read_text(proc_root / "devices") or "", re.MULTILINE)
    return int(match[1]) if match else None
