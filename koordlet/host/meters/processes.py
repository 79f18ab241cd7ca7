"""Figures that are read through a process: its network's traffic, its I/O and its cgroup."""

from collections.abc import Iterable
from pathlib import Path

from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_text
from koordlet.host.net.links import POD_IFB
from koordlet.model.sample import DiskIo, Traffic

_SENT_BYTES_COLUMN = 8
_MOST_PROCESSES = 32


def traffic(cgroups: Cgroups, proc_root: Path, members: Iterable[str]) -> Traffic | None:
    """Read the traffic, without loopback, of the network namespace of these cgroups' first process.

    The process is looked for each time, because pids are reused. Nor is the file kept open: that
    would keep the namespace, and its interfaces, alive.
    """
    for cgroup in members:
        pid = first_process(cgroups, [cgroup])
        if pid and (text := read_text(f"{proc_root}/{pid}/net/dev")):
            return parse_traffic(text)
    return None


def disk_io(cgroups: Cgroups, proc_root: Path, members: Iterable[str]) -> dict[int, DiskIo]:
    """Return the bytes that these cgroups' first processes have read from disks, or made dirty."""
    root = cgroups.hierarchy("cpu")
    lists = (read_text(f"{root}{cgroup}/cgroup.procs") or "" for cgroup in members)
    found = {}
    for pid in " ".join(lists).split()[:_MOST_PROCESSES]:
        if words := (read_text(f"{proc_root}/{pid}/io") or "").split():
            figures = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            found[int(pid)] = DiskIo(figures["read_bytes:"], figures["write_bytes:"], 0, 0)
    return found


def first_process(cgroups: Cgroups, members: Iterable[str]) -> int | None:
    root = cgroups.hierarchy("cpu")
    for cgroup in members:
        text = read_text(f"{root}{cgroup}/cgroup.procs")
        if not text and (inner := cgroups.inner_of(cgroup)):
            text = read_text(f"{root}{inner}/cgroup.procs")
        if text:
            return int(text.partition("\n")[0])
    return None


def parse_traffic(text: str) -> Traffic | None:
    received = []
    sent = []
    for line in text.splitlines():
        name, _, rest = line.rpartition(":")
        numbers = rest.split()[: _SENT_BYTES_COLUMN + 1 : _SENT_BYTES_COLUMN]
        if (
            name.strip() not in ("", "lo", POD_IFB)
            and len(numbers) == 2
            and "".join(numbers).isdecimal()
        ):
            received.append(int(numbers[0]))
            sent.append(int(numbers[1]))
    return Traffic(sum(received), sum(sent)) if received else None


def cgroup_of(proc_root: Path, pid: int) -> str | None:
    """Return a process's cgroup.

    From inside a cgroup namespace, ".." replaces the first parts of the path.
    """
    paths = {}
    for line in (read_text(f"{proc_root}/{pid}/cgroup") or "").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        paths.update(dict.fromkeys(controllers.split(","), path))
    return paths.get("memory") or paths.get("")
