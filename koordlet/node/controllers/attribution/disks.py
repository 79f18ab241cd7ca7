"""Who kept workloads waiting for a disk: their own limits, or neighbours that flooded it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from koordlet.attribution.inference import Contention, InferenceTuning, Window
from koordlet.attribution.usage import disk_cost, on_the_disk
from koordlet.collectors.usage import io_growth
from koordlet.host.kernel import Kernel
from koordlet.host.meters import delays, processes
from koordlet.host.meters.delays import DiskTotals
from koordlet.model.blame import NOBODY_KNOWN, THE_SYSTEM, Blame, Cause, Contended
from koordlet.model.sample import NO_IO, DiskIo
from koordlet.node.controllers.attribution import memory
from koordlet.node.controllers.attribution.readings import Readings
from koordlet.node.controllers.workloads import Workload
from koordlet.qos.protection.feedback import ServiceDelay

# Use is disk_cost() a second, and the delay is the wait for each byte of that.
_TUNING = InferenceTuning(Contended.IO, least_rise=2 << 20)
_LIST_DISKS_S = 30
_ONE_SMALL_READ = disk_cost(DiskIo(4096, 0, 1, 0))
_LEAST_QUEUE = 0.3  # others' requests in flight, on average. With fewer, nobody waits behind them.
_FLOOD_QUEUE = 2
_ENOUGH_TO_TIME = 50  # requests
_ROOM_FOR_NEWCOMERS = 4  # times the quickest that a disk has been

_ByDisk = Mapping[str, DiskIo]


class DiskBlames(NamedTuple):
    blames: list[Blame]
    refault_waits_s: dict[str, float]  # by cgroup. Such waits are for want of memory.


class _DiskWindow(NamedTuple):
    io: DiskIo
    waited_s: float  # added up over its requests


class DiskAttributor:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._names: Mapping[str, str] = {}  # of the disks, by number
        self._listed_s = -math.inf
        self._totals: Mapping[str, DiskTotals] = {}
        self._counted: dict[str, _ByDisk] = {}  # by cgroup
        self._by_process: dict[str, Mapping[int, DiskIo]] = {}  # by cgroup
        self._home_disks: dict[str, str] = {}  # where each cgroup last did most of its I/O
        self._quickest: dict[str, float] = {}  # each disk's least delay
        self._backlogs: dict[str, Mapping[str, float]] = {}  # by disk, and then by title
        self._contentions: dict[str, Contention] = {}

    def blame(self, readings: Readings) -> DiskBlames:
        disks = self._read_disks(readings.at_s)
        io = self._read_workloads(readings, disks)
        result = DiskBlames([], {})
        by_disk: dict[str, dict[str, ServiceDelay]] = {}
        last_homes = self._home_disks
        self._home_disks = {}
        for workload, own_io in io.items():
            costs = {disk: disk_cost(amount) for disk, amount in own_io.items()}
            home = max(costs, key=costs.__getitem__, default=last_homes.get(workload.cgroup))
            waits = readings.waits.get(workload.cgroup)
            if not (home and waits and waits.io_s is not None):
                continue
            self._home_disks[workload.cgroup] = home
            is_stalled = waits.io_s >= _TUNING.least_stall * readings.elapsed_s
            if is_stalled and self._is_at_own_limit(workload, own_io, readings.elapsed_s):
                cause = Cause(Contended.IO, workload.title, limit="its disk limit")
                result.blames.append(Blame(workload.title, cause, waits.io_s))
            elif _is_mostly_refaults(workload, own_io, readings):
                result.refault_waits_s[workload.cgroup] = waits.io_s
            elif costs or waits.io_s > readings.elapsed_s / 2:  # A long queue lets it start no I/O.
                # The kernel does not say for which disk it waited.
                delay = ServiceDelay(waits.io_s, max(sum(costs.values()), _ONE_SMALL_READ))
                by_disk.setdefault(home, {})[workload.title] = delay
        for disk, window in disks.items():
            use = {
                workload.title: disk_cost(own_io[disk])
                for workload, own_io in io.items()
                if disk in own_io
            }
            result.blames.extend(self._on_disk(disk, window, use, by_disk.get(disk, {}), readings))
        return result

    def _on_disk(
        self,
        disk: str,
        window: _DiskWindow,
        costs: Mapping[str, float],
        waits: Mapping[str, ServiceDelay],
        readings: Readings,
    ) -> list[Blame]:
        elapsed_s = readings.elapsed_s
        if (window.io.reads or 0) + (window.io.writes or 0) >= _ENOUGH_TO_TIME and window.waited_s:
            delay = window.waited_s / disk_cost(window.io)
            self._quickest[disk] = min(delay, self._quickest.get(disk, delay))
        shares = on_the_disk(costs, self._backlogs.get(disk, {}), disk_cost(window.io))
        self._backlogs[disk] = shares.backlog
        use = {title: cost / elapsed_s for title, cost in shares.costs.items()}
        if not readings.has_one_ended:
            # cgroup v1 charges all writeback to the root, whoever made the pages dirty.
            rest = THE_SYSTEM if self._kernel.cgroups.version == 2 else NOBODY_KNOWN
            use[rest] = shares.unexplained / elapsed_s
        ceiling = math.inf
        if window.waited_s > _FLOOD_QUEUE * elapsed_s:
            ceiling = _ROOM_FOR_NEWCOMERS * self._quickest.get(disk, math.inf)

        def is_in_the_way(suspect: str, victim: str) -> bool:
            return window.waited_s - waits[victim].waited_s > _LEAST_QUEUE * elapsed_s

        contention = self._contentions.setdefault(disk, Contention(_TUNING))
        return contention.blame(
            Window(readings.at_s, elapsed_s, waits, use, ceiling), is_in_the_way
        )

    def _is_at_own_limit(self, workload: Workload, io: _ByDisk, elapsed_s: float) -> bool:
        return delays.is_at_io_limit(self._kernel.cgroups, workload.cgroups, io, elapsed_s)

    # --- Measuring ---

    def _read_disks(self, now_s: float) -> dict[str, _DiskWindow]:
        """Return what each disk that is in use has done in the window."""
        if now_s - self._listed_s > _LIST_DISKS_S:
            self._listed_s = now_s
            self._names = self._kernel.disks.bottom_names()
        before = self._totals
        self._totals = delays.disk_totals(self._kernel.roots.proc, self._names)
        return {
            disk: _DiskWindow(
                io_growth(now.io, then.io),
                now.reading_s + now.writing_s - then.reading_s - then.writing_s,
            )
            for disk, now in self._totals.items()
            if (then := before.get(disk)) and (now.io != then.io or now.in_flight)
        }

    def _read_workloads(
        self, readings: Readings, disks: Mapping[str, _DiskWindow]
    ) -> dict[Workload, _ByDisk]:
        """Return what each active workload has asked of each disk in the window."""
        if not disks:
            return {}
        cgroups = self._kernel.cgroups
        current = {workload.cgroup for workload in readings.workloads}
        self._counted = {key: io for key, io in self._counted.items() if key in current}
        self._by_process = {key: io for key, io in self._by_process.items() if key in current}
        busiest = max(disks, key=lambda disk: disk_cost(disks[disk].io))
        found: dict[Workload, _ByDisk] = {}
        for workload in (*readings.active, *readings.resting):
            now = delays.io_by_disk(cgroups, workload.cgroup)
            before = self._counted.get(workload.cgroup, {})
            self._counted[workload.cgroup] = now
            io = {disk: io_growth(now[disk], before.get(disk)) for disk in now if disk in disks}
            if cgroups.version == 1:
                io[busiest] = self._with_uncounted(workload, io, busiest)
            found[workload] = {disk: amount for disk, amount in io.items() if any(amount)}
        return {workload: found[workload] for workload in readings.active}

    def _with_uncounted(self, workload: Workload, io: _ByDisk, disk: str) -> DiskIo:
        """Add the bytes that cgroup v1 leaves out to a workload's I/O on one disk.

        It counts no buffered writes, and nothing on a disk that has never had a limit.
        Processes' own counters have both, but do not say for which disk.
        """
        kernel = self._kernel
        now = processes.disk_io(kernel.cgroups, kernel.roots.proc, workload.leaves)
        before = self._by_process.get(workload.cgroup, {})
        self._by_process[workload.cgroup] = now
        grown = [io_growth(totals, before.get(pid)) for pid, totals in now.items()]
        elsewhere = [amount for other, amount in io.items() if other != disk]
        own = io.get(disk, NO_IO)

        def on_this_disk(field: str) -> float:
            everywhere = sum(getattr(amount, field) for amount in grown)
            on_others = sum(getattr(amount, field) for amount in elsewhere)
            return float(max(getattr(own, field), everywhere - on_others))

        return own._replace(
            read_bytes=on_this_disk("read_bytes"), written_bytes=on_this_disk("written_bytes")
        )


def _is_mostly_refaults(workload: Workload, io: _ByDisk, readings: Readings) -> bool:
    moved = sum((amount.read_bytes or 0) + (amount.written_bytes or 0) for amount in io.values())
    return memory.refaulted_bytes(workload, readings) > moved / 2
