"""Accelerators that a vendor's agent, or an operator, describes in files."""

import re
from pathlib import Path
from typing import Any

from msgspec import field

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import Minor
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.text import parse_documents
from koordlet.api.partitions import Partition
from koordlet.api.quantity import Amounts
from koordlet.host.devices import numbers, nvidia, pci
from koordlet.host.files import read_input
from koordlet.model.device import (
    ANYWHERE,
    NVIDIA,
    NVIDIA_VARIABLE,
    WHOLE_DEVICE,
    Device,
    Inventory,
)

_VARIABLES = {NVIDIA: NVIDIA_VARIABLE, "huawei": "ASCEND_VISIBLE_DEVICES"}
_LEFTOVERS = re.compile(r"^\.|~$|\.(bak|new|old|orig|swp|tmp)$")


class _Link(Shape, frozen=True):
    peer_minor: CpuSet = NO_CPUS
    type: str = ""


class _Place(Shape, frozen=True):
    p2p_links: tuple[_Link, ...] = ()
    must_honor_partition: bool = False
    socket_id: int = -1
    node_id: int = ANYWHERE
    pcie_id: str = ""
    bus_id: str = ""


class _Status(Shape, frozen=True):
    healthy: bool = False
    err_code: str = ""
    err_message: str = ""


class AcceleratorInfo(Shape, frozen=True):
    uuid: str
    minor: Minor
    vendor: str = ""
    model: str = ""
    resources: Amounts = field(default_factory=Amounts)
    topology: _Place = field(default_factory=_Place)
    status: _Status | None = None
    device_nodes: tuple[str, ...] = ()  # ours: the files under /dev that a container needs


class InfoFiles:
    """The directory of info files.

    A file that is malformed or half written keeps its last good content.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._last: dict[Path, tuple[bytes, tuple[AcceleratorInfo, ...], list[str]]] = {}

    def read(self) -> tuple[list[AcceleratorInfo], list[str]]:
        """Return the devices that the files describe, and warnings."""
        try:
            paths = sorted(p for p in self._directory.iterdir() if not _LEFTOVERS.search(p.name))
        except OSError:
            paths = []
        self._last = {path: self._read(path) for path in paths if path.is_file()}
        infos: dict[int, AcceleratorInfo] = {}
        warnings: list[str] = []
        for path, (_, listed, file_warnings) in self._last.items():
            warnings += (f"{path}: {warning}" for warning in file_warnings)
            for info in listed:
                if any(
                    info.minor == other.minor or info.uuid == other.uuid for other in infos.values()
                ):
                    warnings.append(
                        f"{path}: {info.uuid} repeats a minor or a uuid, and is ignored"
                    )
                else:
                    infos[info.minor] = info
        return [infos[minor] for minor in sorted(infos)], warnings

    def _read(self, path: Path) -> tuple[bytes, tuple[AcceleratorInfo, ...], list[str]]:
        last = self._last.get(path, (b"", (), []))
        data = b""
        try:
            if (data := read_input(path)) == last[0] or not data.strip():
                return last
            warnings: list[str] = []
            entries: list[Any] = []
            for document in parse_documents(data, warnings):
                entries += document if isinstance(document, list) else [document]
            return data, decode(entries, tuple[AcceleratorInfo, ...], warnings), warnings
        except OSError as error:
            return b"", last[1], [error.strerror or str(error)]
        except InputError as error:
            return data, last[1], [str(error)]


def inventory_of(infos: list[AcceleratorInfo], trees: nvidia.DriverPaths) -> Inventory:
    vendor = infos[0].vendor.lower()
    labels = {keys.GPU_VENDOR: infos[0].vendor, keys.GPU_MODEL: infos[0].model}
    groups = {
        link.peer_minor | CpuSet.of([info.minor]): link.type
        for info in infos
        for link in info.topology.p2p_links
    }
    return Inventory(
        tuple(_device(info, trees) for info in infos),
        {key: value for key, value in labels.items() if value},
        tuple(
            Partition(tuple(minors), kind, allocation_score=1) for minors, kind in groups.items()
        ),
        any(info.topology.must_honor_partition for info in infos),
        {DeviceType.GPU: nvidia.control_files(trees)} if vendor == NVIDIA else {},
        _VARIABLES.get(vendor, ""),
    )


def _device(info: AcceleratorInfo, trees: nvidia.DriverPaths) -> Device:
    described = info.topology
    address = pci.address_of(info.topology.bus_id)
    place = pci.place_of(pci.directory_of(trees.sys, address)) if address else pci.PciLocation()
    found = {path: numbers.from_dev(trees.dev, path) for path in info.device_nodes}
    files = [file for file in found.values() if file]
    if info.vendor.lower() == NVIDIA:
        files.append(nvidia.card_file(info.minor, trees))
    fault = next((f"{path} is not a character device" for path, f in found.items() if not f), "")
    if (status := info.status) and not status.healthy:
        fault = f"{status.err_code} {status.err_message}".strip() or "its info file says so"
    return Device(
        DeviceType.GPU,
        info.uuid,
        info.minor,
        {**WHOLE_DEVICE[DeviceType.GPU], **info.resources},
        place.node if described.node_id == ANYWHERE else described.node_id,
        described.pcie_id or place.switch,
        address or described.bus_id,
        info.model,
        files=tuple(files),
        fault=fault,
        pcie_root=place.root,
    )
