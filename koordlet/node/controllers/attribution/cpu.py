"""Who kept workloads from the CPU: measured with eBPF, or else inferred."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from koordlet.api.cpuset import CpuSet
from koordlet.attribution import cpu
from koordlet.attribution.cpu import CpuWindow
from koordlet.attribution.inference import Contention, Window
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters.cpu_waits import UNWATCHED, CpuWaitTracer
from koordlet.model import controls
from koordlet.model.blame import THE_SYSTEM, Blame, Cause, Contended
from koordlet.model.sample import SYSTEM
from koordlet.node.controllers.attribution.readings import Readings
from koordlet.node.controllers.workloads import Workload
from koordlet.qos.protection.feedback import ServiceDelay

_LEAST_USED_S = 0.001  # so that a workload that never got the CPU has a finite delay


class CpuAttributor:
    def __init__(self, cgroups: Cgroups, tracer: CpuWaitTracer | None) -> None:
        self._cgroups = cgroups
        self._tracer = tracer
        self._titles = {UNWATCHED: THE_SYSTEM}  # by cgroup
        self._contention = Contention(cpu.TUNING)

    def watch(self, workloads: Sequence[Workload]) -> None:
        """Have the tracer tell these workloads apart. It blocks."""
        self._titles |= {workload.cgroup: workload.title for workload in workloads}
        if self._tracer:
            self._tracer.watch(workload.cgroup for workload in workloads)

    def blame(self, readings: Readings) -> list[Blame]:
        traced = self._traced(readings)
        windows = {
            workload: self._window(workload, readings, traced.get(workload.cgroup, {}))
            for workload in readings.active
            if workload.owner
        }
        blames = list(self._own_limits(windows))
        if not self._tracer:
            return blames + self._infer(windows, readings)
        for workload, window in windows.items():
            blames += cpu.blame_holders(workload.title, window, traced.get(workload.cgroup, {}))
        return blames

    def _traced(self, readings: Readings) -> dict[str, dict[str, float]]:
        """Return the seconds waited, by the waiter's cgroup and then by the holder's title."""
        traced: dict[str, dict[str, float]] = {}
        for waiter, holders in self._tracer.take().items() if self._tracer else ():
            by_title = traced[waiter] = {}
            for cgroup, waited_s in holders.items():
                if title := self._titles.get(cgroup):
                    by_title[title] = by_title.get(title, 0) + waited_s
        # Only now, since a workload that ended during the window may have held the CPU.
        if len(self._titles) > len(readings.workloads) + 1:
            current = {workload.cgroup: workload.title for workload in readings.workloads}
            self._titles = {UNWATCHED: THE_SYSTEM, **current}
        return traced

    def _window(
        self, workload: Workload, readings: Readings, holders: Mapping[str, float]
    ) -> CpuWindow:
        # A cgroup counts only the throttling by its own quota.
        throttled_s = sum(readings.grown(key, "throttled_s") for key in workload.cgroups)
        waits = readings.waits.get(workload.cgroup)
        waited_s = waits.cpu_s if waits else None
        if waited_s is None:
            queued_s = sum(holders.values()) or readings.grown(workload.cgroup, "run_queue_s")
            waited_s = min(max(queued_s, throttled_s), readings.elapsed_s)
        used_s = readings.grown(workload.cgroup, "cpu_s")
        return CpuWindow(readings.elapsed_s, used_s, waited_s, throttled_s)

    def _own_limits(self, windows: Mapping[Workload, CpuWindow]) -> Iterator[Blame]:
        for workload, window in windows.items():
            if stalled_s := window.at_own_limit_s:
                cause = Cause(Contended.CPU, workload.title, True, "its CPU limit")
                yield Blame(workload.title, cause, stalled_s)

    def _infer(self, windows: Mapping[Workload, CpuWindow], readings: Readings) -> list[Blame]:
        use = {
            workload.title: readings.grown(workload.cgroup, "cpu_s") / readings.elapsed_s
            for workload in readings.active
        }
        if (system := readings.seen.tick.usage(SYSTEM)) and system.cores is not None:
            units = sum(use[workload.title] for workload in readings.active if not workload.owner)
            use[THE_SYSTEM] = max(system.cores - units, 0)
        delays = {
            workload.title: ServiceDelay(window.behind_others_s, max(window.used_s, _LEAST_USED_S))
            for workload, window in windows.items()
        }
        by_title = {workload.title: workload for workload in readings.active}

        @cache
        def cpus_of(title: str) -> CpuSet:
            leaves = by_title[title].leaves if title in by_title else ()
            cpus = CpuSet.union(
                self._cgroups.effective(key, controls.CPUSET_CPUS) for key in leaves
            )
            return cpus or readings.node.host.topology.online

        return self._contention.blame(
            Window(readings.at_s, readings.elapsed_s, delays, use),
            lambda suspect, victim: bool(cpus_of(suspect) & cpus_of(victim)),
        )
