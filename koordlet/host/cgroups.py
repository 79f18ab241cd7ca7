"""The cgroup file system. Cgroups vanish at any moment, so every read may come back empty."""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.errors import RefusedError
from koordlet.host.cgroup_encoding import CgroupEncoding, disk_line, disk_value
from koordlet.host.files import read_text, write_text
from koordlet.model import controls, layout
from koordlet.model.controls import CONTROLS, PERIOD_US, Control, ControlScope, lacking_in_mainline

_SWAP_LIMIT = "memory.memsw.limit_in_bytes"
_V1_UNLIMITED = 2**62  # "no limit" reads back as the largest multiple of the page size
_SEARCH_DEPTH = 4
_LINKS_OF_A_LEAF = 2


class Cgroups:
    def __init__(self, mount: Path) -> None:
        self.mount = mount
        if (mount / "cgroup.controllers").exists():
            version = 2
            self._roots = dict.fromkeys(("cpu", "cpuset", "memory", "io"), str(mount))
        else:
            version = 1  # hybrid hosts too: their unified hierarchy has none of our controllers
            self._roots = {
                controller: str(mount / name)
                for name in _subdirectories(str(mount))
                if (mount / name / "cgroup.procs").exists()
                for controller in name.split(",")  # co-mounted, as "cpu,cpuacct"
            }
            if not self._roots.keys() & {"cpu", "cpuset", "memory"}:
                raise RefusedError(
                    f"no cgroups at {mount}: looked for cgroup.controllers (v2) and for cpu/,"
                    " cpuset/ and memory/ (v1); set --cgroup-root-dir"
                )
        self.encoding = CgroupEncoding(version, os.sysconf("SC_PAGE_SIZE"))
        self.version = version
        self._recording = threading.local()

    def hierarchy(self, controller: str) -> str | None:
        """Return where a controller is mounted, if it is. A hybrid host's v2 mount is "unified"."""
        return str(self.mount) if self.version == 2 else self._roots.get(controller)

    def directory(self, cgroup: str, control: Control) -> str:
        controller = self._controller(control)
        return (self._roots.get(controller) or f"{self.mount}/{controller}") + cgroup.rstrip("/")

    def _controller(self, control: str) -> str:
        controller = control.partition(".")[0]
        return "blkio" if controller == "io" and self.version == 1 else controller

    def exists(self, cgroup: str, control: Control) -> bool:
        return os.path.isdir(self.directory(cgroup, control))

    def inner_of(self, cgroup: str) -> str | None:
        """Return the cgroup that crun makes below a container's scope under the systemd driver."""
        inner = f"{cgroup}/container"
        return (
            inner if cgroup.endswith(".scope") and self.exists(inner, controls.CPU_QUOTA) else None
        )

    def children(self, cgroup: str, control: Control) -> list[str]:
        names = _subdirectories(self.directory(cgroup, control))
        return [f"{cgroup.rstrip('/')}/{name}" for name in names]

    def descendants(self, cgroup: str, control: Control) -> Iterator[str]:
        pending = [cgroup]
        while pending:
            found = self.children(pending.pop(), control)
            yield from found
            pending += found

    def unified_ids(self, cgroup: str) -> set[int]:
        """Return the ids of a cgroup and its descendants, with which the kernel tags sockets."""
        ids = set[int]()
        if unified := self.hierarchy("unified"):
            for key in (cgroup, *self.descendants(cgroup, controls.MEMORY_LIMIT)):
                with suppress(OSError):
                    ids.add(os.stat(unified + key).st_ino)
        return ids

    def charged_bytes(self, cgroup: str) -> int:
        name = "memory.current" if self.version == 2 else "memory.usage_in_bytes"
        return int(read_text(f"{self.directory(cgroup, controls.MEMORY_LIMIT)}/{name}") or 0)

    @contextmanager
    def recording(self) -> Iterator[dict[str, str | None]]:
        """Record the text of each control file that this thread reads in the block, by path."""
        self._recording.texts = texts = dict[str, str | None]()
        try:
            yield texts
        finally:
            self._recording.texts = None

    def _read(self, path: str) -> str | None:
        text = read_text(path)
        if (texts := getattr(self._recording, "texts", None)) is not None:
            texts.setdefault(path, text)
        return text

    def read(self, cgroup: str, control: Control) -> str | None:
        text = self._read(f"{self.directory(cgroup, control)}/{self.encoding.file(control)}")
        if control.key and text is not None:
            return disk_value(text, control)
        if (
            control is controls.MEMORY_LIMIT
            and text
            and text.isdigit()
            and int(text) > _V1_UNLIMITED
        ):
            return "-1"
        return text

    def period_us(self, cgroup: str, control: Control, text: str) -> int:
        """Return the period that goes with `text`, if that was read from a quota or burst file."""
        if control is controls.CPU_BURST:
            return self.period_us(
                cgroup, controls.CPU_QUOTA, self.read(cgroup, controls.CPU_QUOTA) or ""
            )
        if control is not controls.CPU_QUOTA:
            return PERIOD_US
        if self.version == 2:
            return int(text.partition(" ")[2] or PERIOD_US)
        path = f"{self.directory(cgroup, control)}/cpu.cfs_period_us"
        # We never write it, so one reading serves for a whole plan.
        recorded = getattr(self._recording, "texts", None) or {}
        return int(recorded.get(path) or self._read(path) or PERIOD_US)

    def effective(self, cgroup: str, control: Control) -> CpuSet:
        """Return the CPUs or NUMA nodes that a cgroup can really use. Empty if unknown."""
        name = str(control) if self.version == 1 else f"{control}.effective"
        text = read_text(f"{self.directory(cgroup, control)}/{name}")
        return CpuSet.parse(text) if text else NO_CPUS

    def write(self, cgroup: str, control: Control, text: str) -> None:
        directory = self.directory(cgroup, control)
        if control.key:
            text = disk_line(control, text, self.version)
        if control is controls.MEMORY_LIMIT and self.version == 1:
            _write_v1_memory(directory, int(text))
            return
        write_text(f"{directory}/{self.encoding.file(control)}", text)
        if control is controls.CPU_IDLE and text == "0":
            # Leaving idle resets the weight to the default; the besteffort directory had the least.
            self.write(cgroup, controls.CPU_SHARES, "1" if self.version == 2 else "2")

    def limits_swap(self) -> bool:
        """Return whether a runtime can set a swap limit, as NRI does beside any memory limit."""
        root = self.directory("/", controls.MEMORY_LIMIT)
        return self.version == 2 or os.path.exists(f"{root}/{_SWAP_LIMIT}")

    def missing_controls(self) -> dict[str, str]:
        """Return the controls that this kernel lacks, each with the reason."""
        missing: dict[str, str] = {}
        usually = lacking_in_mainline(self.version)
        available = self._roots.keys() if self.version == 1 else self._v2_controllers()
        samples = {
            "cpu": self._sample(controls.CPU_SHARES),
            "memory": self._sample(controls.MEMORY_LIMIT),
        }
        for control in CONTROLS.values():
            if control.scope not in (ControlScope.CGROUP, ControlScope.DISK):
                continue
            controller = self._controller(control)
            file = self.encoding.file(control)
            if controller not in available:
                missing[control] = f"the {controller} cgroup controller is not available"
            elif control in (controls.IO_COST_QOS, controls.IO_COST_MODEL):
                if not os.path.exists(f"{self._roots[controller]}/{file}"):
                    missing[control] = f"the kernel has no {file}"
            elif control.scope is not ControlScope.DISK and (files := samples.get(controller)):
                if file not in files:
                    missing[control] = usually.get(control) or f"the kernel has no {file}"
            elif control in usually:
                missing[control] = usually[control]
        return missing

    def _sample(self, usual: Control) -> set[str]:
        """List the files of some cgroup that has a controller on.

        The v2 root lacks many files, and other cgroups can vanish.
        """
        candidates = self.children("/", usual)
        if self.version == 1:
            candidates.append("/")
        for cgroup in candidates:
            with suppress(OSError):
                files = set(os.listdir(self.directory(cgroup, usual)))
                if self.encoding.file(usual) in files and self.read(cgroup, usual) is not None:
                    return files
        return set()

    def _v2_controllers(self) -> list[str]:
        return (read_text(f"{self.mount}/cgroup.controllers") or "").split()

    def find_kubepods(self, below: str) -> list[layout.Kubepods]:
        """Find the kubepods cgroups that are nearest to the cgroup `below`."""
        level = [below]
        for _ in range(_SEARCH_DEPTH):
            # Containers and services may hold another kubelet's tree, as kind's nodes do.
            level = [path for path in level if path == below or not path.endswith(".scope")]
            if found := [path for path in level if layout.is_kubepods(os.path.basename(path))]:
                return [layout.Kubepods(path) for path in sorted(found)]
            level = [child for path in level for child in self.children(path, controls.CPU_SHARES)]
        return []

    def find_units(self, names: Collection[str]) -> dict[str, str]:
        """Return the cgroup of each of these systemd units that is running."""
        found = dict[str, str]()
        slices = ["/"]
        while slices and len(found) < len(names):
            for cgroup in self.children(slices.pop(0), controls.MEMORY_LIMIT):
                if (name := os.path.basename(cgroup)) in names and not self._is_left_over(cgroup):
                    found[name] = cgroup
                if name.endswith(".slice") and not layout.is_kubepods(name):
                    slices.append(cgroup)
        return found

    def _is_left_over(self, cgroup: str) -> bool:
        """Return whether this is a stopped service's cgroup.

        systemd can leave one behind, and start the service in another slice.
        """
        events = read_text(f"{self.directory(cgroup, controls.MEMORY_LIMIT)}/cgroup.events") or ""
        return not cgroup.endswith(".slice") and "populated 0" in events


def _write_v1_memory(directory: str, limit: int) -> None:
    """Write a v1 memory limit, which must stay at or under the memory-and-swap limit."""
    limit_file = f"{directory}/memory.limit_in_bytes"
    swap_file = f"{directory}/{_SWAP_LIMIT}"
    paths = [limit_file]
    if (swap := read_text(swap_file)) is not None:
        if limit < 0 or limit > int(swap):
            paths = [swap_file, limit_file]
        elif swap == read_text(limit_file):  # no swap was allowed; keep it so
            paths = [limit_file, swap_file]
    for path in paths:
        write_text(path, str(limit))


def _subdirectories(path: str) -> list[str]:
    try:
        if os.stat(path).st_nlink == _LINKS_OF_A_LEAF:  # far cheaper than listing its files
            return []
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []
