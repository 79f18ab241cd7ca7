"""Where a device is in the PCIe tree."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from koordlet.host.files import read_number
from koordlet.model.device import ANYWHERE

_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_ROOT_COMPLEX = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}")


@dataclass(frozen=True, slots=True)
class PciLocation:
    node: int = ANYWHERE
    switch: str = ""
    root: str = ""


def address_of(text: str) -> str:
    """Return a PCI address in sysfs's form, or "" if it is none. NVML writes "00000000:3B:00.0"."""
    match = _ADDRESS.fullmatch(text.strip().lower())
    return f"{int(match[1], 16):04x}:{match[2]}" if match else ""


def directory_of(sys_root: Path, address: str) -> Path:
    return Path(os.path.realpath(sys_root / "bus/pci/devices" / address))


def place_of(directory: Path) -> PciLocation:
    """Return a device's NUMA node, the topmost switch above it, and its root complex.

    Traffic within that switch never reaches a CPU.
    """
    node = read_number(directory / "numa_node")
    root = next(filter(_ROOT_COMPLEX.fullmatch, directory.parts), "")
    bridges = [path for path in reversed(directory.parents) if address_of(path.name)]
    if len(bridges) > 1:  # a root port, then the switch's upstream port
        switch = bridges[1].name
    elif bridges and len({path.stem for path in bridges[0].iterdir() if address_of(path.name)}) > 1:
        switch = bridges[0].name  # a virtual machine shows a switch as one bridge
    else:
        switch = root
    return PciLocation(ANYWHERE if node is None or node < 0 else node, switch, root)
