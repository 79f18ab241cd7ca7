"""Find devices and control files from nothing but their type's definition."""

import posixpath
import re
from pathlib import Path

from koordlet.api.device_types import DeviceType
from koordlet.host.devices import numbers, pci
from koordlet.host.files import read_text
from koordlet.model.device import WHOLE_DEVICE, Device, DeviceFile


def find_devices(kind: DeviceType, sys_root: Path) -> list[Device]:
    """Return a device for each character device that matches the type's `sysfs_glob`."""
    devices = []
    for directory in sys_root.glob(kind.definition.sysfs_glob):
        minor = re.search(r"\d+$", directory.name)
        name = re.search(r"(?m)^DEVNAME=(.+)$", read_text(directory / "uevent") or "")
        file = numbers.from_sysfs(directory, f"/dev/{name[1] if name else directory.name}")
        if not (minor and file):
            continue
        function = (directory / "device").resolve()
        address = pci.address_of(function.name)
        location = pci.place_of(function) if address else pci.PciLocation()
        devices.append(
            Device(
                kind,
                address or directory.name,
                int(minor[0]),
                WHOLE_DEVICE[kind],
                location.node,
                location.switch,
                address,
                files=(file,),
            )
        )
    return sorted(devices, key=lambda device: device.minor)


def control_files(kind: DeviceType, sys_root: Path, dev_root: Path) -> tuple[DeviceFile, ...]:
    """Return the type's control files that exist, in /dev or else as misc devices in sysfs."""
    files = (
        numbers.from_dev([dev_root], path)
        or numbers.from_sysfs(sys_root / "class/misc" / posixpath.basename(path), path)
        for path in kind.definition.control_files
    )
    return tuple(filter(None, files))
