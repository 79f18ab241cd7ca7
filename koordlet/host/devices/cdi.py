"""Read CDI specs, which list what a container needs beside a card, such as driver libraries."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import field

from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.text import first_mapping
from koordlet.host.devices import numbers
from koordlet.host.files import read_input
from koordlet.model.device import ContainerEdits, Device, DeviceFile, HookStage, Mount, OciHook

log = logging.getLogger(__name__)

# These belong to one pod's claim, or to the vendor's own agents.
_NOT_FOR_TENANTS = ("k8s.", "management.", "runtime.")
# From 25.10 on, the GPU operator writes no other spec unless its device plugin runs. Its one device
# has every card, but the edits beside that device are only the driver's files.
_GPU_OPERATOR_KIND = "management.nvidia.com/gpu"


class _Node(Shape, frozen=True):
    path: str
    major: int = 0
    minor: int = 0


class _Mount(Shape, frozen=True):
    host_path: str
    container_path: str
    options: tuple[str, ...] = ()


class _Hook(Shape, frozen=True):
    hook_name: HookStage
    path: str
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()


class _Edits(Shape, frozen=True):
    env: tuple[str, ...] = ()
    device_nodes: tuple[_Node, ...] = ()
    mounts: tuple[_Mount, ...] = ()
    hooks: tuple[_Hook, ...] = ()


class _Device(Shape, frozen=True):
    name: str
    container_edits: _Edits = field(default_factory=_Edits)


class _Spec(Shape, frozen=True):
    kind: str
    devices: tuple[_Device, ...] = ()
    container_edits: _Edits = field(default_factory=_Edits)


@dataclass(frozen=True, slots=True)
class _Entry:
    name: str
    paths: frozenset[str]  # of its own device files
    edits: tuple[_Edits, ...]  # its spec's, then its own


class CdiSpecs:
    def __init__(
        self,
        directories: Iterable[Path],
        on_host: Callable[[Path], Path],
        dev_roots: Sequence[Path],
    ) -> None:
        self._directories = tuple(directories)
        self._on_host = on_host
        self._dev_roots = dev_roots
        self._cache: dict[tuple[Path, int, int], _Spec | None] = {}

    def describe(self, cards: Sequence[Device]) -> tuple[list[Device], list[str]]:
        """Return the cards with their CDI names and edits, and a warning for each stale spec."""
        specs = []
        warnings = []
        for path, spec in (self._read() if cards else {}).items():
            if missing := self._missing_file(spec):
                warnings.append(f"CDI spec {path} is not used: {missing} does not exist")
            else:
                specs.append(spec)
        # As in a runtime, a later directory's entry replaces an earlier one's.
        entries = {entry.name: entry for spec in specs for entry in _entries(spec)}
        operators = [spec.container_edits for spec in specs if spec.kind == _GPU_OPERATOR_KIND]
        described = []
        for card in cards:
            if entry := _entry_for(card, cards, entries.values()):
                card = replace(card, cdi_name=entry.name, cdi_edits=self._edits(entry.edits))
            elif operators and card.id.startswith("GPU-"):
                card = replace(card, cdi_edits=self._edits(operators[-1:]))
            described.append(card)
        return described, warnings

    def _read(self) -> dict[Path, _Spec]:
        cache = {}
        specs = {}
        for directory in self._directories:
            for name in sorted(path.name for path in self._on_host(directory).glob("*")):
                path = self._on_host(directory / name)
                if name.endswith((".json", ".yaml")) and path.is_file():
                    key = path, (status := path.stat()).st_mtime_ns, status.st_size
                    cache[key] = self._cache[key] if key in self._cache else _parse(path)
                    if spec := cache[key]:
                        specs[directory / name] = spec
        self._cache = cache
        return specs

    def _missing_file(self, spec: _Spec) -> str:
        """Return a library or hook that the spec names and the host lacks.

        A spec can outlive its driver, and would then fail every container.
        """
        edits = spec.container_edits
        libraries = (mount.host_path for mount in edits.mounts if ".so." in mount.host_path)
        paths = (*libraries, *(hook.path for hook in edits.hooks))
        return next((path for path in paths if not self._on_host(Path(path)).exists()), "")

    def _edits(self, parts: Sequence[_Edits]) -> ContainerEdits:
        variables = (entry.partition("=") for part in parts for entry in part.env)
        files = (self._file(node) for part in parts for node in part.device_nodes)
        return ContainerEdits(
            {key: text for key, _, text in variables},
            tuple(filter(None, files)),
            tuple(
                Mount(mount.host_path, mount.container_path, read_only="ro" in mount.options)
                for part in parts
                for mount in part.mounts
            ),
            tuple(
                OciHook(hook.hook_name, hook.path, hook.args, hook.env)
                for part in parts
                for hook in part.hooks
            ),
        )

    def _file(self, node: _Node) -> DeviceFile | None:
        if node.major:
            return DeviceFile(node.path, node.major, node.minor)
        return numbers.from_dev(self._dev_roots, node.path)


def _parse(path: Path) -> _Spec | None:
    """Parse a spec. Return None if it is malformed, or is not meant for tenants."""
    try:
        spec = decode(first_mapping(read_input(path)), _Spec)
    except (OSError, InputError) as error:
        log.warning("%s is not used: %s", path, error)
        return None
    is_useful = spec.kind == _GPU_OPERATOR_KIND or not spec.kind.startswith(_NOT_FOR_TENANTS)
    return spec if is_useful else None


def _entries(spec: _Spec) -> Iterable[_Entry]:
    for device in spec.devices if spec.kind != _GPU_OPERATOR_KIND else ():
        paths = frozenset(node.path for node in device.container_edits.device_nodes)
        edits = spec.container_edits, device.container_edits
        yield _Entry(f"{spec.kind}={device.name}", paths, edits)


def _entry_for(card: Device, cards: Sequence[Device], entries: Iterable[_Entry]) -> _Entry | None:
    """Find a card's entry.

    Cards can be renumbered, so an entry must have this card's file and no other card's.
    """

    def has_its_id(entry: _Entry) -> bool:
        return entry.name.endswith(f"={card.id}")

    paths = {file.path for file in card.files}
    others = {file.path for other in cards if other.id != card.id for file in other.files}
    unique = paths - others
    others = others - paths
    fitting = (
        entry
        for entry in entries
        if (unique <= entry.paths if unique else has_its_id(entry))
        and others.isdisjoint(entry.paths)
    )
    return max(fitting, key=has_its_id, default=None)
