"""RDMA NICs of any vendor, with their virtual functions."""

import os
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from koordlet.api.device_types import DeviceType
from koordlet.host.devices import numbers, pci
from koordlet.host.files import read_text
from koordlet.model.device import WHOLE_DEVICE, Device, DeviceFile, Vf

_NO_VERBS = "has no uverbs device; load ib_uverbs"


def find_nics(sys_root: Path, dev_root: Path) -> list[Device]:
    verbs: dict[str, DeviceFile] = {}  # by the name of the RDMA device
    for directory in sorted(sys_root.glob("class/infiniband_verbs/*")):
        if file := _verbs_file(directory, dev_root):
            verbs[read_text(directory / "ibdev") or ""] = file

    functions: dict[Path, list[Path]] = {}  # RDMA devices by the PCI function that has them
    for directory in sorted(sys_root.glob("class/infiniband/*")):
        if function := _function_of(directory, sys_root):
            functions.setdefault(function, []).append(directory)

    def files(function: Path) -> tuple[DeviceFile, ...]:
        # A VF that was moved into a pod's network namespace may be only in its PCI directory.
        in_function = (
            _verbs_file(path, dev_root) for path in sorted(function.glob("infiniband_verbs/*"))
        )
        named = (verbs.get(device.name) for device in functions.get(function, ()))
        return tuple(dict.fromkeys(filter(None, (*in_function, *named))))

    nics = sorted((f for f in functions if not (f / "physfn").exists()), key=lambda f: f.name)
    minors = _minors([functions[nic][0].name for nic in nics])
    devices = []
    for nic, minor in zip(nics, minors, strict=True):
        place = pci.place_of(nic) if pci.address_of(nic.name) else pci.PciLocation()
        vfs = sorted(Path(os.path.realpath(link)) for link in nic.glob("virtfn*"))
        devices.append(
            Device(
                DeviceType.RDMA,
                nic.name,
                minor,
                WHOLE_DEVICE[DeviceType.RDMA],
                place.node,
                place.switch,
                bus_id=pci.address_of(nic.name),
                name=" ".join(path.name for path in functions[nic]),
                vfs=tuple(Vf(vf.name, files=files(vf)) for vf in vfs),
                files=(nic_files := files(nic)),
                fault=next(filter(None, map(_link_fault, functions[nic])), ""),
                withheld="" if nic_files else _NO_VERBS,
                pcie_root=place.root,
            )
        )
    return sorted(devices, key=lambda device: device.minor)


def _function_of(device: Path, sys_root: Path) -> Path | None:
    """Return an RDMA device's PCI function.

    A software device has that of the interface under it, or else stands for itself.
    """
    real = Path(os.path.realpath(device))
    candidates = [device / "device", real.parent.parent]
    if interface := read_text(device / "parent"):
        candidates.append(sys_root / "class/net" / interface / "device")
    for candidate in (Path(os.path.realpath(path)) for path in candidates):
        if function := next(
            (p for p in (candidate, candidate.parent) if pci.address_of(p.name)), None
        ):
            return function
    return real if interface else None  # what has neither, such as a coprocessor, is no NIC


def _verbs_file(directory: Path, dev_root: Path) -> DeviceFile | None:
    if not directory.name.startswith("uverbs"):
        return None
    path = f"/dev/infiniband/{directory.name}"
    return numbers.from_dev([dev_root], path) or numbers.from_sysfs(directory, path)


def _link_fault(device: Path) -> str:
    ports = sorted(device.glob("ports/*"))
    for port in ports:
        state = (read_text(port / "state") or "unreadable").rpartition(" ")[2]  # "4: ACTIVE"
        if state != "ACTIVE":
            return f"port {port.name} of {device.name} is {state}"
    return "" if ports else f"the ports of {device.name} cannot be read"


def _minors(names: list[str]) -> Iterable[int]:
    """Number the NICs like Koordinator for Mellanox's names, else from the lowest unused minor."""
    named = [int(m[1]) if (m := re.fullmatch(r"mlx\d_(\d{1,3})", name)) else None for name in names]
    spare = (minor for minor in count() if minor not in named)
    return [
        n if n is not None and n not in named[:at] else next(spare) for at, n in enumerate(named)
    ]
