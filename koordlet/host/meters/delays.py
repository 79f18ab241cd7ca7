"""The stalls and I/O of a few chosen cgroups, read several times a second."""

from collections.abc import Collection, Mapping
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_text, read_whole
from koordlet.host.meters.cgroup_stats import stall_times
from koordlet.host.meters.sweep import FieldRule, Files, Format, Sweeper
from koordlet.host.tasks import TaskFiles
from koordlet.model.controls import IO_LIMITS
from koordlet.model.sample import DiskIo

_MOST_OPEN = 64
_MOST_THREADS = 32
_AT_THE_LIMIT = 0.7
_SECTOR_BYTES = 512
_V2_IO_KEYS = "rbytes", "wbytes", "rios", "wios"


def io_stalls(cgroups: Cgroups) -> Sweeper[float | None]:
    return stall_times(cgroups, "io")


def throttled_periods(cgroups: Cgroups) -> Sweeper[float | None]:
    """Make a sweeper for the number of periods in which a cgroup ran out of its own quota."""
    root = cgroups.hierarchy("cpu")
    kind = Format([FieldRule(1, "nr_throttled", "nr_throttled")])

    def files_of(cgroup: str) -> Files:
        return [(f"{root}{cgroup}/cpu.stat", kind)]

    return Sweeper(2, files_of, itemgetter(1), _MOST_OPEN)


def thread_waits_s(tasks: TaskFiles, proc_root: Path, cgroup: str) -> dict[int, float]:
    """Return how long some of a cgroup's threads have waited for a CPU, where there is no PSI."""
    found = tasks.of(cgroup)
    waits = {}
    for tid in found.tids[:_MOST_THREADS] if found else ():
        if words := (read_text(f"{proc_root}/{tid}/schedstat") or "").split():
            waits[tid] = int(words[1]) / 1e9
    return waits


def io_by_disk(cgroups: Cgroups, cgroup: str) -> dict[str, DiskIo]:
    """Return a cgroup's I/O totals, by "major:minor"."""
    if cgroups.version == 2:
        found = {}
        for line in (read_text(f"{cgroups.mount}{cgroup}/io.stat") or "").splitlines():
            disk, *pairs = line.split()
            figures = dict(pair.partition("=")[::2] for pair in pairs)
            found[disk] = DiskIo(*(int(figures.get(key, 0)) for key in _V2_IO_KEYS))
        return found
    prefix = f"{cgroups.hierarchy('blkio')}{cgroup}/blkio.throttle"
    sizes = _v1_totals(f"{prefix}.io_service_bytes_recursive")
    counts = _v1_totals(f"{prefix}.io_serviced_recursive")
    return {disk: DiskIo(*sizes[disk], *counts[disk]) for disk in sizes.keys() & counts.keys()}


def is_at_io_limit(
    cgroups: Cgroups, members: Collection[str], by_disk: Mapping[str, DiskIo], elapsed_s: float
) -> bool:
    """Return whether some I/O is about as much as a limit on one of these cgroups allows."""
    for disk, io in by_disk.items():
        for control, amount in zip(IO_LIMITS, io, strict=True):
            for cgroup in members if amount else ():
                limit = cgroups.read(cgroup, control.with_key(disk)) or ""
                if limit.isdecimal() and (amount or 0) > _AT_THE_LIMIT * int(limit) * elapsed_s:
                    return True
    return False


def _v1_totals(path: str) -> dict[str, tuple[int, int]]:
    rows = (line.split() for line in (read_text(path) or "").splitlines())
    figures = {(row[0], row[1]): int(row[2]) for row in rows if len(row) == 3}
    return {disk: (figures[disk, "Read"], figures[disk, "Write"]) for disk, _ in figures}


class DiskTotals(NamedTuple):
    io: DiskIo
    reading_s: float  # added up over its reads
    writing_s: float
    in_flight: int  # I/Os, just now


def disk_totals(proc_root: Path, disks: Collection[str]) -> dict[str, DiskTotals]:
    found = {}
    for line in (read_whole(proc_root / "diskstats") or "").splitlines():
        major, minor, _, *words = line.split(None, 12)
        if (disk := f"{major}:{minor}") in disks and words[0] != "0":
            reads, _, read, reading_ms, writes, _, written, writing_ms = map(int, words[:8])
            io = DiskIo(read * _SECTOR_BYTES, written * _SECTOR_BYTES, reads, writes)
            found[disk] = DiskTotals(io, reading_ms / 1e3, writing_ms / 1e3, int(words[8]))
    return found
