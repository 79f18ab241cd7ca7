"""Limit batch work's I/O on each disk where services stall behind it."""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

from koordlet.api.quantity import round_bytes
from koordlet.collectors.usage import growth, io_growth
from koordlet.host.kernel import Kernel
from koordlet.host.meters import cgroup_stats, delays
from koordlet.host.meters.delays import DiskTotals
from koordlet.model import layout
from koordlet.model.controller_output import BatchLimits, Limit
from koordlet.model.sample import NO_IO, DiskIo
from koordlet.node.controllers.protection.loop import (
    Decision,
    FeedbackLoop,
    ProtectionInputs,
    ReadingSchedule,
)
from koordlet.node.controllers.workloads import Workload
from koordlet.qos.protection import disks
from koordlet.qos.protection.feedback import Reading, ServiceDelay

_LIST_DISKS_S = 10
_MOST_SERVICES = 8
_KEEP_WATCHING_S = 25
_LEAST_BYTES = 512 << 10  # batch work that does less between two surveys is not worth limiting

_ByDisk = Mapping[str, DiskIo]


class _Sample(NamedTuple):
    at_s: float
    totals: Mapping[str, DiskTotals]  # by disk
    io: dict[str, _ByDisk]  # by cgroup
    stalled_s: Mapping[str, float | None]  # by cgroup


def _count(io: DiskIo) -> float:
    return (io.reads or 0) + (io.writes or 0)


class DiskController:
    feature = disks.FEATURE

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._cgroups = kernel.cgroups
        self._sums = cgroup_stats.disk_io(kernel.cgroups)
        self._stalls = delays.io_stalls(kernel.cgroups)
        self.reset()

    def reset(self) -> Decision:
        self._names: Mapping[str, str] = {}  # of the disks, by number
        self._listed_s = -float("inf")
        self._pace = ReadingSchedule(disks.TUNING.floor)
        self._surveyed: Mapping[str, DiskIo] = {}
        self._active_s: dict[str, float] = {}  # when each cgroup was last seen doing I/O
        self._services: list[Workload] = []
        self._batch: list[Workload] = []
        self._last: _Sample | None = None
        self._totals: tuple[float, Mapping[str, DiskTotals]] = -float("inf"), {}
        self._loops: dict[str, FeedbackLoop] = {}
        self._used: dict[str, dict[str, float]] = {}  # batch work's rates, by disk and cgroup
        self._queued: dict[str, float] = {}  # batch work's bytes, by disk
        self._disks_of: dict[str, list[str]] = {}  # those that each service used last
        self._nominal: dict[str, list[str]] = {}  # the disks that get that limit, by cgroup
        self._totals_at_survey: Mapping[str, DiskTotals] = {}
        return Decision(BatchLimits())

    def step(self, inputs: ProtectionInputs) -> Decision:
        now_s = inputs.now_s
        last = self._last
        if now_s - self._listed_s > _LIST_DISKS_S:
            self._names = self._kernel.disks.bottom_names()
            self._listed_s = now_s
        totals = delays.disk_totals(self._kernel.roots.proc, self._names)
        rate = self._rate_of_all(totals, now_s)
        self._totals = (now_s, totals)
        watching = {"has_services": bool(self._services), "has_batch": bool(self._batch)}
        loops = self._loops.values()
        if self._pace.is_survey_due(rate, loops, now_s, **watching):
            known = {workload.cgroup for workload in self._batch}
            self._survey(inputs)
            self._find_uncounted(inputs, totals)
            if any(workload.cgroup not in known for workload in self._batch):
                for loop in loops:
                    loop.postpone_verdict(now_s)
        has_batch = bool(self._batch)
        if last and not self._pace.is_reading_due(loops, last.at_s, now_s, has_batch=has_batch):
            return self._decision(inputs)

        watched = [workload.cgroup for workload in (*self._services, *self._batch)]
        io: dict[str, _ByDisk] = {key: delays.io_by_disk(self._cgroups, key) for key in watched}
        stalls = self._stalls.read(tuple(workload.cgroup for workload in self._services))
        self._last = now = _Sample(now_s, totals, io, stalls)
        # Batch work that has only just been found would be missing from this reading.
        if last and all(workload.cgroup in last.io for workload in self._batch):
            self._feed_loops(now, last, inputs)
        return self._decision(inputs)

    def stop(self, inputs: ProtectionInputs) -> Decision:
        for loop in self._loops.values():
            loop.stop()
        return self._decision(inputs)

    # --- Whom to watch ---

    def _rate_of_all(self, totals: Mapping[str, DiskTotals], now_s: float) -> float:
        then_s, before = self._totals
        grown = (
            io_growth(disk_totals.io, before[disk].io)
            for disk, disk_totals in totals.items()
            if disk in before
        )
        return sum(map(disks.cost, grown)) / (now_s - then_s)

    def _survey(self, inputs: ProtectionInputs) -> None:
        workloads = inputs.workloads
        now_s = inputs.now_s
        everyone = [workload.cgroup for workload in (*workloads.services, *workloads.batch)]
        before = self._surveyed
        self._surveyed = self._sums.read(everyone)
        grown = {
            cgroup: io_growth(io, before.get(cgroup))
            for cgroup, io in self._surveyed.items()
            if io != before.get(cgroup)
        }
        active_s = {key: self._active_s[key] for key in self._active_s.keys() & everyone}
        for workload in workloads.services:
            if _count(grown.get(workload.cgroup, NO_IO)):
                active_s[workload.cgroup] = now_s
        held = {cgroup for disk in self._held_disks() for cgroup in self._used.get(disk, ())}
        for workload in workloads.batch:
            cost = disks.cost(grown[workload.cgroup]) if workload.cgroup in grown else 0
            if workload.cgroup in held or cost > _LEAST_BYTES:
                active_s[workload.cgroup] = now_s
        self._active_s = {
            key: at_s for key, at_s in active_s.items() if now_s - at_s < _KEEP_WATCHING_S
        }
        active = (workload for workload in workloads.services if workload.cgroup in self._active_s)
        self._services = heapq.nlargest(
            _MOST_SERVICES,
            active,
            key=lambda workload: _count(grown.get(workload.cgroup, NO_IO)),
        )
        self._batch = [
            workload for workload in workloads.batch if workload.cgroup in self._active_s
        ]

    def _held_disks(self) -> list[str]:
        return [disk for disk, loop in self._loops.items() if loop.share is not None]

    def _find_uncounted(self, inputs: ProtectionInputs, totals: Mapping[str, DiskTotals]) -> None:
        """Find where a nominal limit is needed, to have I/O counted at all.

        cgroup v1 counts a disk's only once some cgroup has had a limit on it. On cgroup v2, systemd
        gives a service and its neighbours the io controller only while a property needs that.
        """
        batch = inputs.workloads.batch
        before = self._totals_at_survey
        self._totals_at_survey = totals
        in_use = [
            disk
            for disk, disk_totals in totals.items()
            if before.get(disk, disk_totals).io != disk_totals.io
        ]
        if self._cgroups.version == 2:
            units = [
                workload.cgroup
                for workload in batch
                if workload.application and layout.unit_of(workload.cgroup)
            ]
            disks_used = next(iter(self._nominal.values()), None) or in_use[:1]
            self._nominal = dict.fromkeys(units, disks_used) if disks_used else {}
            return
        self._nominal = {}
        counted = delays.io_by_disk(self._cgroups, "/")
        holder = next((workload for workload in batch if workload.leaves), None)
        if holder and (uncounted := [disk for disk in in_use if disk not in counted]):
            stalls = self._stalls.read([workload.cgroup for workload in inputs.workloads.services])
            if any(stall is None or stall > 0.01 for stall in stalls.values()):
                self._nominal = {holder.cgroup: uncounted}

    # --- Measuring ---

    def _feed_loops(self, now: _Sample, last: _Sample, inputs: ProtectionInputs) -> None:
        elapsed_s = now.at_s - last.at_s
        grown = {
            cgroup: {
                disk: io_growth(io, last.io[cgroup].get(disk))
                for disk, io in by_disk.items()
                if disk in self._names
            }
            for cgroup, by_disk in now.io.items()
            if cgroup in last.io
        }
        found: dict[str, dict[str, ServiceDelay]] = {disk: {} for disk in self._loops}
        disks_of = self._disks_of
        self._disks_of = {}
        for workload in (workload for workload in self._services if workload.cgroup in grown):
            by_disk = {disk: io for disk, io in grown[workload.cgroup].items() if _count(io)}
            self._disks_of[workload.cgroup] = used = list(by_disk) or disks_of.get(
                workload.cgroup, []
            )
            delay = self._delay(workload, by_disk, now, last)
            members = workload.cgroups
            if delay and not delays.is_at_io_limit(self._cgroups, members, by_disk, elapsed_s):
                for disk in used:  # The kernel does not say for which one it waited.
                    found.setdefault(disk, {})[workload.title] = delay

        for disk, own_delays in found.items():
            on_disk = {
                cgroup: by_disk[disk] for cgroup, by_disk in grown.items() if disk in by_disk
            }
            self._feed_loop(disk, on_disk, own_delays, (last, now), inputs)

    def _feed_loop(
        self,
        disk: str,
        io: Mapping[str, DiskIo],
        found: Mapping[str, ServiceDelay],
        samples: tuple[_Sample, _Sample],
        inputs: ProtectionInputs,
    ) -> None:
        """Give one disk's loop a reading. `io` is each cgroup's I/O on it between the samples."""
        last, now = samples
        if disk not in now.totals or disk not in last.totals:
            return
        elapsed_s = now.at_s - last.at_s
        batch = {
            workload.cgroup: io[workload.cgroup]
            for workload in self._batch
            if workload.cgroup in io
        }
        finished = io_growth(now.totals[disk].io, last.totals[disk].io)
        for_services = sum(
            disks.size(by_disk) for cgroup, by_disk in io.items() if cgroup not in batch
        )
        done = disks.size(finished) - for_services
        served = disks.served(list(batch.values()), self._queued.get(disk, 0), done)
        self._queued[disk] = served.queued

        before = self._used.get(disk, {})
        rates = {cgroup: disks.cost(io) / elapsed_s for cgroup, io in batch.items()}
        self._used[disk] = {
            cgroup: 0.8 * before.get(cgroup, rate) + 0.2 * rate
            for cgroup, rate in rates.items()
            if rate or cgroup in before
        }
        if disk not in self._loops:
            subject = f"disk {self._names.get(disk, disk)}"
            self._loops[disk] = FeedbackLoop(subject, disks.TUNING, _format_delay, _format_rate)
        loop = self._loops[disk]
        reading = Reading(now.at_s, elapsed_s, served.cost / elapsed_s, found)
        is_behind = now.totals[disk].in_flight > _count(finished)
        reading = disks.with_backlog(reading, served, loop.decided, is_behind=is_behind)
        loop.take(reading, rates, is_observing=inputs.is_observing)

    def _delay(
        self, workload: Workload, by_disk: _ByDisk, now: _Sample, last: _Sample
    ) -> ServiceDelay | None:
        count = sum(map(_count, by_disk.values()))
        stalled_s = growth(now.stalled_s.get(workload.cgroup), last.stalled_s.get(workload.cgroup))
        if stalled_s is not None:
            # One that is stuck behind a long queue starts no new I/O.
            is_stuck = stalled_s > (now.at_s - last.at_s) / 2
            return ServiceDelay(stalled_s, max(count, 1)) if count or is_stuck else None
        # With no pressure to go by, its I/Os are taken to be as slow as the disk's mean.
        waited_s = 0.0
        for disk in by_disk.keys() & now.totals.keys() & last.totals.keys():
            new = now.totals[disk]
            old = last.totals[disk]
            whole = io_growth(new.io, old.io)
            waited_s += (new.reading_s - old.reading_s) * _part(by_disk[disk].reads, whole.reads)
            waited_s += (new.writing_s - old.writing_s) * _part(by_disk[disk].writes, whole.writes)
        return ServiceDelay(waited_s, count) if count else None

    # --- Deciding ---

    def _decision(self, inputs: ProtectionInputs) -> Decision:
        limits: dict[str, dict[str, Limit[int]]] = {}
        actions = []
        starved = set[str]()
        for disk, loop in self._loops.items():
            if shares := loop.shares(self._used.get(disk, {}), disks.LEAST_SHARE):
                actions.append(reason := loop.reason)
                for cgroup, share in shares.items():
                    limits.setdefault(cgroup, {})[disk] = Limit(share, reason)
                if loop.is_starved:
                    starved.update(
                        workload.owner for workload in self._batch if workload.cgroup in shares
                    )
        nominal = Limit(disks.NOMINAL_LIMIT, "no real limit: it makes the kernel count I/O")
        for cgroup, numbers in self._nominal.items():
            limits[cgroup] = dict.fromkeys(numbers, nominal) | limits.get(cgroup, {})
        return Decision(BatchLimits(disks=limits), actions, starved)


def _part(part: float | None, whole: float | None) -> float:
    return min((part or 0) / whole, 1) if whole else 0


def _format_delay(seconds: float) -> str:
    return f"{1000 * seconds:.2f} ms for each I/O"


def _format_rate(bytes_a_second: float) -> str:
    ios = bytes_a_second / disks.BYTES_AN_IO
    return f"{round_bytes(bytes_a_second)} or {ios:.0f} I/Os a second"
