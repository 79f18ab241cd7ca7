"""Turn NVML's report into devices, whose ids stay the same when a card or the driver fails."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.host.devices import numbers, pci
from koordlet.host.devices.nvlink import partitions_of
from koordlet.host.devices.nvml_report import Card, Report
from koordlet.host.files import read_text
from koordlet.model.device import (
    IN_MIG_MODE,
    NVIDIA,
    NVIDIA_CONTROL,
    WHOLE_DEVICE,
    Device,
    DeviceFile,
    Inventory,
)

_MAJOR = 195
_CONTROL_MINOR = 255
_UNNAMED = "unidentified-"


@dataclass(frozen=True, slots=True)
class DriverPaths:
    sys: Path
    proc: Path
    dev: Sequence[Path]  # a driver in a container has a /dev of its own


def inventory_of(report: Report, before: Inventory, trees: DriverPaths) -> Inventory:
    """Build the inventory.

    Cards in `before`, the last result, stay as unhealthy if NVML has lost them.
    """
    cards = {card.uuid: card for card in report.cards if card.uuid}
    # A card that NVML cannot identify may still be in procfs, or in the last result.
    known = {d.id: d for d in before.devices if not d.id.startswith(_UNNAMED)}
    listed = {card.uuid: card for card in _cards_in_procfs(trees.proc)} if report.cards else {}
    nameless = [card for card in report.cards if not card.uuid]
    fault = nameless[0].fault if nameless else report.problem or "NVML no longer lists it"

    devices = {uuid: replace(device, fault=fault) for uuid, device in known.items()}
    for uuid, card in listed.items():
        if nameless and uuid not in devices:
            devices[uuid] = replace(_device(card, card, trees), fault=fault)
    for uuid, card in cards.items():
        keeps_details = card.fault and uuid in known
        fresh = known[uuid] if keeps_details else _device(card, listed.get(uuid, card), trees)
        devices[uuid] = replace(fresh, fault=card.fault)
    for uuid in known.keys() - cards.keys():  # one that was replaced has left for good
        if any(devices[other].minor == known[uuid].minor for other in cards):
            del devices[uuid]
    spare = (minor for minor in count() if all(minor != d.minor for d in devices.values()))
    for card in nameless[len(devices) - len(cards) :]:
        name = f"{_UNNAMED}{card.index}"
        devices[name] = Device(DeviceType.GPU, name, next(spare), {}, fault=card.fault)

    ordered = tuple(sorted(devices.values(), key=lambda device: device.minor))
    labels = dict(before.labels)
    if model := next((device.name for device in ordered if device.name), ""):
        labels[keys.GPU_MODEL] = re.sub(r"[^\w.-]+", "-", model.removeprefix("NVIDIA ")).strip("-")
    if ordered:
        labels[keys.GPU_VENDOR] = NVIDIA
    if report.driver_version:
        labels[keys.GPU_DRIVER_VERSION] = report.driver_version
    links = {uuid: list(map(pci.address_of, card.links)) for uuid, card in cards.items()}
    sound = report.cards and not any(device.fault for device in ordered)
    return Inventory(
        ordered,
        labels,
        partitions_of(ordered, links) if sound or not before.partitions else before.partitions,
        control_files={DeviceType.GPU: control_files(trees)},
        warnings=(f"GPUs cannot be listed: {report.problem}",) if report.problem else (),
    )


def _device(card: Card, listed: Card, trees: DriverPaths) -> Device:
    minor = next(n for n in (card.minor, listed.minor, card.index) if n is not None)
    address = pci.address_of(card.bus_id or listed.bus_id)
    place = pci.place_of(pci.directory_of(trees.sys, address)) if address else pci.PciLocation()
    memory = {keys.GPU_MEMORY: card.memory} if card.memory else {}
    return Device(
        DeviceType.GPU,
        card.uuid,
        minor,
        {**WHOLE_DEVICE[DeviceType.GPU], **memory},
        place.node,
        place.switch,
        address,
        card.name or listed.name,
        files=(card_file(minor, trees),),
        # NVIDIA's runtime reads a number as NVML's index, which need not be the minor.
        visible_as="" if card.index == minor else card.uuid,
        withheld=IN_MIG_MODE if card.mig else "",
        pcie_root=place.root,
    )


def _cards_in_procfs(proc_root: Path) -> Iterable[Card]:
    for path in sorted(proc_root.glob("driver/nvidia/gpus/*/information")):
        facts = dict(re.findall(r"^([^:\n]+):\s*(.*?)\s*$", read_text(path) or "", re.MULTILINE))
        uuid = facts.get("GPU UUID", "?")
        minor = facts.get("Device Minor", "")
        if "?" not in uuid and minor.isdecimal():
            yield Card(-1, uuid, int(minor), facts.get("Model", ""), bus_id=path.parent.name)


def card_file(minor: int, trees: DriverPaths) -> DeviceFile:
    """Return a card's device file, even if it does not exist yet.

    The driver makes its files on first use, but a container needs only their numbers.
    """
    path = f"/dev/nvidia{minor}"
    return numbers.from_dev(trees.dev, path) or DeviceFile(path, _MAJOR, minor)


def control_files(trees: DriverPaths) -> tuple[DeviceFile, ...]:
    uvm = numbers.major_of(trees.proc, "nvidia-uvm")
    usual = zip(NVIDIA_CONTROL, (_MAJOR, uvm, uvm), (_CONTROL_MINOR, 0, 1), strict=True)
    files = (
        numbers.from_dev(trees.dev, path) or (major and DeviceFile(path, major, minor))
        for path, major, minor in usual
    )
    return tuple(file for file in files if file)
