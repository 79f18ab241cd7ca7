"""Which files hold a cgroup's figures, in each cgroup version."""

import os
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path

from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_text
from koordlet.host.meters.sweep import FieldRule, Files, Format, Row, Sweeper
from koordlet.model.sample import (
    NODE,
    PRESSURE_KINDS,
    Counters,
    DiskIo,
    NumaMemory,
    Pressure,
    Stall,
)

_NS = 1e-9
_US = 1e-6
_FEW_OPEN = 64
# A cgroup's total is always current, but memory.stat may wait for a flush that comes every 2 s.
_STAT_LAG_S = 2.5
# Shared memory is on the anonymous lists: without swap it cannot be dropped either.
_ANONYMOUS = ("active_anon", "inactive_anon", "unevictable")
_CACHE = ("active_file", "inactive_file")

Layout = Sequence[tuple[str, str, Format]]  # a controller, one of its files, and how to read it


def _flat(field: str, *names: str, scale: float = 1) -> list[FieldRule]:
    """Make rules for lines that have a name and a number."""
    return [FieldRule(Counters._fields.index(field), name, name, scale) for name in names]


def _memory_rules(prefix: str) -> list[FieldRule]:
    return [
        *_flat("anonymous_bytes", *(prefix + name for name in _ANONYMOUS)),
        *_flat("cache_bytes", *(prefix + name for name in _CACHE)),
        *_flat("inactive_cache_bytes", f"{prefix}inactive_file"),
        *_flat("refaulted_pages", f"{prefix}workingset_refault_file"),
    ]


def _files(cgroups: Cgroups, layout: Layout, cgroup: str) -> Files:
    for controller, name, kind in layout:
        if root := cgroups.hierarchy(controller):
            yield f"{root}{cgroup}/{name}", kind


def counters(cgroups: Cgroups, most_open: int, trust_s: float = 0) -> Sweeper[Counters]:
    """Make a sweeper for CPU and memory counters.

    memory.stat costs more than all the rest, so it is read only if the total has moved, or after
    `trust_s`.
    """
    total = Format(_flat("charged_bytes", ""))
    guard = Counters._fields.index("charged_bytes")
    cpu = _flat("periods", "nr_periods")
    throttling = _flat("throttled_periods", "nr_throttled")
    if cgroups.version == 2:
        cpu += _flat("cpu_s", "usage_usec", scale=_US)
        throttling += _flat("throttled_s", "throttled_usec", scale=_US)
        layout = [
            ("memory", "memory.current", total),
            ("memory", "memory.stat", Format(_memory_rules(""), guard)),
        ]
    else:
        throttling += _flat("throttled_s", "throttled_time", scale=_NS)
        cpu += _flat("run_queue_s", "wait_sum", scale=_NS)
        layout = [
            ("cpuacct", "cpuacct.usage", Format(_flat("cpu_s", "", scale=_NS))),
            ("memory", "memory.usage_in_bytes", total),
            ("memory", "memory.stat", Format(_memory_rules("total_"), guard)),
        ]
    layout.insert(0, ("cpu", "cpu.stat", Format(cpu + throttling)))
    inner_layout = [("cpu", "cpu.stat", Format(throttling))]

    def files_of(cgroup: str) -> Files:
        yield from _files(cgroups, layout, cgroup)
        # Of two cgroups with one quota, only the first to run out counts it. So they are added up.
        if inner := cgroups.inner_of(cgroup):
            yield from _files(cgroups, inner_layout, inner)

    return Sweeper(len(Counters._fields), files_of, Counters._make, most_open, trust_s, _STAT_LAG_S)


def cpu_times(cgroups: Cgroups) -> Sweeper[float | None]:
    """Make a sweeper for CPU seconds alone, which is cheap enough to read many times a second."""
    layout = [("cpuacct", "cpuacct.usage", Format([FieldRule(1, scale=_NS)]))]
    if cgroups.version == 2:
        layout = [("cpu", "cpu.stat", Format([FieldRule(1, "usage_usec", "usage_usec", _US)]))]
    return Sweeper(2, partial(_files, cgroups, layout), itemgetter(1), _FEW_OPEN)


def cpu_waits(cgroups: Cgroups) -> Sweeper[float | None]:
    return stall_times(cgroups, "cpu")


def stall_times(cgroups: Cgroups, resource: str) -> Sweeper[float | None]:
    """Make a sweeper for the seconds in which some task waited for "cpu" or for "io"."""
    root = pressure_hierarchy(cgroups)
    kind = Format([FieldRule(1, "some", "total", _US)])
    return Sweeper(
        2,
        lambda key: [(f"{root}{key}/{resource}.pressure", kind)] if root else [],
        itemgetter(1),
        _FEW_OPEN,
    )


def all_stall_times(cgroups: Cgroups, most_open: int) -> Sweeper[Row]:
    """Make a sweeper for the seconds in which some task waited for the CPU, memory and I/O."""
    root = pressure_hierarchy(cgroups)
    formats = {
        resource: Format([FieldRule(column, "some", "total", _US)])
        for column, resource in enumerate(("cpu", "memory", "io"), 1)
    }

    def files_of(key: str) -> Files:
        for resource, kind in formats.items() if root else ():
            yield f"{root}{key}/{resource}.pressure", kind

    return Sweeper(4, files_of, lambda row: row[1:], most_open)


def disk_io(cgroups: Cgroups) -> Sweeper[DiskIo]:
    """Make a sweeper for disk I/O, summed over the devices that a read is not told to ignore."""

    def sums(first_column: int, *keys: str) -> Format:
        return Format(FieldRule(column, key=key) for column, key in enumerate(keys, first_column))

    layout = [("io", "io.stat", sums(1, "rbytes", "wbytes", "rios", "wios"))]
    if cgroups.version == 1:
        layout = [
            ("blkio", "blkio.throttle.io_service_bytes_recursive", sums(1, "Read", "Write")),
            ("blkio", "blkio.throttle.io_serviced_recursive", sums(3, "Read", "Write")),
        ]
    return Sweeper(5, partial(_files, cgroups, layout), lambda row: DiskIo._make(row[1:]))


def disk_io_obstacle(cgroups: Cgroups) -> tuple[str, str] | None:
    """Return why cgroups' I/O is not counted, and the remedy."""
    if cgroups.version == 2:
        if "io" not in (read_text(cgroups.mount / "cgroup.controllers") or "").split():
            return "the io cgroup controller is not available", "boot a kernel that has it"
    elif not (root := cgroups.hierarchy("blkio")):
        return "the blkio cgroup controller is not mounted", "mount it"
    elif "Read" not in (read_text(f"{root}/blkio.throttle.io_serviced_recursive") or ""):
        return "with cgroup v1, this kernel counts only disks that have a limit", "use cgroup v2"
    return None


def numa_memory(cgroups: Cgroups, nodes: Sequence[int]) -> Sweeper[dict[int, NumaMemory]]:
    lists: Sequence[Sequence[str]] = _ANONYMOUS, _CACHE
    scale = 1
    if cgroups.version == 1:
        lists = ("hierarchical_anon", "hierarchical_unevictable"), ("hierarchical_file",)
        scale = os.sysconf("SC_PAGE_SIZE")
    kind = Format(
        FieldRule(1 + 2 * place + part, line, f"N{node}", scale)
        for place, node in enumerate(nodes)
        for part, lines in enumerate(lists)
        for line in lines
    )

    def decode(row: Row) -> dict[int, NumaMemory]:
        pairs = zip(nodes, map(NumaMemory, row[1::2], row[2::2]), strict=True)
        return {node: pair for node, pair in pairs if None not in pair}

    layout = [("memory", "memory.numa_stat", kind)]
    return Sweeper(1 + 2 * len(nodes), partial(_files, cgroups, layout), decode)


def pressure_hierarchy(cgroups: Cgroups) -> str | None:
    """Return the hierarchy with pressure files: the unified one, or on Anolis also cpuacct."""
    anolis = cgroups.hierarchy("cpuacct") if cgroups.version == 1 else None
    if anolis and any(Path(anolis).glob("*/cpu.pressure")):
        return anolis
    return cgroups.hierarchy("unified")


def has_cgroup_pressure(cgroups: Cgroups) -> bool:
    root = pressure_hierarchy(cgroups)
    return bool(root and read_text(f"{root}/cpu.pressure"))


def pressure(cgroups: Cgroups, proc_root: Path, most_open: int = 0) -> Sweeper[Pressure]:
    """Make a sweeper for pressure stall information. It takes the key NODE as well as cgroups."""
    width = len(Stall._fields)
    root = pressure_hierarchy(cgroups)
    starts = {kind: 1 + n * width for n, kind in enumerate(PRESSURE_KINDS)}
    rules: dict[str, list[FieldRule]] = {}
    for (resource, degree), start in starts.items():
        averages = (FieldRule(start + n, degree, key) for n, key in enumerate(Stall._fields[:-1]))
        total = FieldRule(start + width - 1, degree, "total", _US)
        rules.setdefault(resource, []).extend((*averages, total))
    formats = {resource: Format(field_rules) for resource, field_rules in rules.items()}

    def files_of(key: str) -> Files:
        for resource, kind in formats.items():
            if key == NODE:
                yield f"{proc_root}/pressure/{resource}", kind
            elif root:
                yield f"{root}{key}/{resource}.pressure", kind

    def decode(row: Row) -> Pressure:
        stalls = ((kind, row[start : start + width]) for kind, start in starts.items())
        return {kind: Stall._make(numbers) for kind, numbers in stalls if None not in numbers}

    return Sweeper(1 + len(starts) * width, files_of, decode, most_open)
