"""The CDI names of accelerators. A name brings the driver's libraries into a container too."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import field

from koordlet.api.decode import Shape, decode
from koordlet.api.errors import InputError
from koordlet.api.text import parse_documents
from koordlet.host.files import read_input
from koordlet.model.device import Device

log = logging.getLogger(__name__)


class _Node(Shape, frozen=True):
    path: str


class _Edits(Shape, frozen=True):
    device_nodes: tuple[_Node, ...] = ()


class _Device(Shape, frozen=True):
    name: str
    container_edits: _Edits = field(default_factory=_Edits)


class _Spec(Shape, frozen=True):
    kind: str
    devices: tuple[_Device, ...] = ()


class CdiSpecs:
    def __init__(self, directories: Iterable[Path]) -> None:
        self._directories = tuple(directories)
        self._cache: dict[tuple[Path, int, int], dict[str, set[str]]] = {}

    def names(self, cards: Sequence[Device]) -> dict[str, str]:
        """By card id. A spec can be stale, so a name must have that card's file and no other's."""
        files_by_name = self._read() if cards else {}
        paths = {card.id: {file.path for file in card.files} for card in cards}
        names = {}
        for card in cards:
            others = set[str]().union(*(p for id_, p in paths.items() if id_ != card.id))
            own, others = paths[card.id] - others, others - paths[card.id]
            fitting = [
                name
                for name, files in files_by_name.items()
                if (own <= files if own else name.endswith(f"={card.id}")) and not files & others
            ]
            if fitting:
                names[card.id] = min(fitting, key=lambda name: not name.endswith(f"={card.id}"))
        return names

    def _read(self) -> dict[str, set[str]]:
        cache = {}
        for path in (p for d in self._directories for p in sorted(d.glob("*"))):
            if path.suffix in (".json", ".yaml") and path.is_file():
                key = path, (status := path.stat()).st_mtime_ns, status.st_size
                cache[key] = self._cache[key] if key in self._cache else _parse(path)
        self._cache = cache
        return {name: files for spec in cache.values() for name, files in spec.items()}


def _parse(path: Path) -> dict[str, set[str]]:
    try:
        spec = decode(next(iter(parse_documents(read_input(path))), {}), _Spec)
    except (OSError, InputError) as error:
        log.warning("%s is not used: %s", path, error)
        return {}
    # These belong to one pod's claim, or to the vendor's own agents.
    if spec.kind.startswith(("k8s.", "management.", "runtime.")):
        return {}
    return {
        f"{spec.kind}={device.name}": {node.path for node in device.container_edits.device_nodes}
        for device in spec.devices
    }
