"""The figures of the host as a whole, through psutil."""

import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import psutil

from koordlet.host.files import read_text
from koordlet.host.meters import mglru
from koordlet.model.sample import Counters, DiskIo, NumaMemory, Traffic
from koordlet.model.topology import Topology

T = TypeVar("T")
_INACTIVE_CACHE = re.compile(r"Inactive\(file\): *(\d+) kB")
_AMOUNT = re.compile(r"(\S+): *(\d+) kB")


def _or_none(read: Callable[[], T]) -> T | None:
    """Call psutil, or return None if it fails.

    It raises many kinds of exception for a missing or malformed file.
    """
    try:
        return read()
    except (OSError, LookupError, ValueError, TypeError, NotImplementedError, AssertionError):
        return None


def _busy_s(times: Any) -> float:
    """Sum the busy CPU times. I/O wait is idle time, and steal time was never this machine's."""
    return float(times.user + times.nice + times.system + times.irq + times.softirq)


class NodeMeter:
    def __init__(self, proc_root: Path, sys_root: Path) -> None:
        psutil.PROCFS_PATH = str(proc_root)
        self._proc_root = proc_root
        self._sys_root = sys_root

    def cpu_s(self) -> float | None:
        return _or_none(lambda: _busy_s(psutil.cpu_times()))

    def anonymous_bytes(self) -> int | None:
        """Return the memory that is not page cache, or cannot be evicted."""
        memory = _or_none(psutil.virtual_memory)
        return memory.total - memory.available if memory else None

    def marks_cache_active(self) -> bool:
        """Return whether page cache that is read often becomes active.

        Under MGLRU it stays inactive, unless it is mapped.
        """
        return not mglru.is_enabled(self._sys_root)

    def counters(self) -> Counters:
        at_s = time.monotonic()
        cpu_s = self.cpu_s()
        if not (memory := _or_none(psutil.virtual_memory)):
            return Counters(at_s, cpu_s)
        inactive = _INACTIVE_CACHE.search(read_text(self._proc_root / "meminfo") or "")
        return Counters(
            at_s,
            cpu_s,
            anonymous_bytes=memory.total - memory.available,
            cache_bytes=memory.available - memory.free,
            inactive_cache_bytes=int(inactive[1]) * 1024 if inactive else None,
        )

    def numa_cpu_s(self, topology: Topology) -> dict[int, float]:
        times = _or_none(lambda: psutil.cpu_times(percpu=True)) or []
        totals: dict[int, float] = {}
        if len(times) == len(topology.cpus):  # psutil gives no ids, only the online CPUs in order
            for cpu, cpu_times in zip(topology.cpus, times, strict=True):
                totals[cpu.node] = totals.get(cpu.node, 0) + _busy_s(cpu_times)
        return totals

    def numa_memory(self, nodes: Iterable[int]) -> dict[int, NumaMemory]:
        """Return each NUMA node's memory.

        A NUMA node has no MemAvailable, so its cache is summed from that figure's parts.
        """
        found = {}
        for node in nodes:
            text = read_text(self._sys_root / f"devices/system/node/node{node}/meminfo") or ""
            sizes = {name: int(kib) * 1024 for name, kib in _AMOUNT.findall(text)}
            if sizes.keys() >= {"MemTotal", "MemFree", "Active(file)", "Inactive(file)"}:
                cache = sizes["Active(file)"] + sizes["Inactive(file)"]
                cache += sizes.get("SReclaimable", 0)
                used = sizes["MemTotal"] - sizes["MemFree"]
                found[node] = NumaMemory(max(used - cache, 0), cache)
        return found

    def stacked_disks(self) -> dict[str, str]:
        """Return "major:minor", by name, of the devices whose I/O is counted again on another."""
        blocks = self._sys_root / "block"
        return {
            name: read_text(blocks / name / "dev") or ""
            for name in _entries(blocks)
            if name.startswith("loop") or _entries(blocks / name / "slaves")
        }

    def disk_io(self, stacked: Iterable[str]) -> DiskIo | None:
        """Sum I/O over whole disks, which includes their partitions'."""
        counted = {name.replace("!", "/") for name in _entries(self._sys_root / "block")}
        counted -= set(stacked)
        disks = _or_none(lambda: psutil.disk_io_counters(perdisk=True, nowrap=False)) or {}
        rows = [
            (disk.read_bytes, disk.write_bytes, disk.read_count, disk.write_count)
            for name, disk in disks.items()
            if name in counted
        ]
        return DiskIo(*map(sum, zip(*rows, strict=True))) if rows else None

    def traffic(self) -> Traffic | None:
        """Sum traffic over hardware NICs. Bridges, bonds and tunnels carry the same bytes again."""
        links = _or_none(lambda: psutil.net_io_counters(pernic=True, nowrap=False)) or {}
        directory = self._sys_root / "class/net"
        nics = [
            link for name, link in links.items() if os.path.exists(f"{directory}/{name}/device")
        ]
        if not nics:
            return None
        return Traffic(sum(nic.bytes_recv for nic in nics), sum(nic.bytes_sent for nic in nics))


def _entries(directory: Path) -> list[str]:
    return _or_none(lambda: os.listdir(directory)) or []
