"""Who made the kernel take workloads' memory: their own limits, or neighbours that grew."""

import os
from collections.abc import Mapping
from functools import cache

from koordlet.api.quantity import round_bytes
from koordlet.attribution.inference import Contention, InferenceTuning, Window
from koordlet.host.cgroups import Cgroups
from koordlet.model import controls, layout
from koordlet.model.blame import THE_SYSTEM, Blame, Cause, Contended
from koordlet.model.sample import SYSTEM
from koordlet.node.controllers.attribution.readings import Readings
from koordlet.node.controllers.workloads import Workload
from koordlet.qos.protection.feedback import ServiceDelay

# Use is the bytes that a workload is charged for. A large one need not grow by much to do harm.
_TUNING = InferenceTuning(
    Contended.MEMORY,
    least_rise=16 << 20,
    least_relative_rise=0,
    least_stall=0.01,
    is_any_wait_a_stall=True,
)
_AT_ITS_LIMIT = 0.9
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def refaulted_bytes(workload: Workload, readings: Readings) -> float:
    """Return the page cache that the kernel took from a workload, and that it has read again."""
    return _PAGE_BYTES * readings.grown(workload.cgroup, "refaulted_pages")


class MemoryAttributor:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._contention = Contention(_TUNING)

    def blame(self, readings: Readings, refault_waits_s: Mapping[str, float]) -> list[Blame]:
        """`refault_waits_s` has the disk waits that are for want of memory, by cgroup."""
        blames = []
        delays = {}
        for workload in readings.active:
            waits = readings.waits.get(workload.cgroup)
            if not waits or waits.memory_s is None:
                continue
            waited_s = max(waits.memory_s, refault_waits_s.get(workload.cgroup, 0))
            is_stalled = waited_s >= _TUNING.least_stall * readings.elapsed_s
            if is_stalled and (limit := self._own_limit(workload, readings)):
                text = f"its memory limit of {round_bytes(limit)}"
                cause = Cause(Contended.MEMORY, workload.title, limit=text)
                blames.append(Blame(workload.title, cause, waited_s))
            else:
                delays[workload.title] = ServiceDelay(waited_s, 1)
        cgroup_of = {workload.title: workload.cgroup for workload in readings.workloads}

        @cache
        def full_parent(victim: str) -> str | None:
            """Return the nearest cgroup above a victim that is at its limit, such as kubepods."""
            above = sorted(layout.ancestors(cgroup_of[victim]), reverse=True)
            return next((key for key in above if self._limit_reached(key, readings)), None)

        def may_hurt(suspect: str, victim: str) -> bool:
            parent = full_parent(victim)
            return not parent or layout.is_within(cgroup_of.get(suspect, "/"), parent)

        window = Window(readings.at_s, readings.elapsed_s, delays, _use(readings))
        return blames + self._contention.blame(window, may_hurt)

    def _own_limit(self, workload: Workload, readings: Readings) -> int | None:
        limits = (self._limit_reached(cgroup, readings) for cgroup in workload.cgroups)
        return min(filter(None, limits), default=None)

    def _limit_reached(self, cgroup: str, readings: Readings) -> int | None:
        """Return the limit that a cgroup is at, if it is at one."""
        texts = (
            self._cgroups.read(cgroup, control)
            for control in (controls.MEMORY_LIMIT, controls.MEMORY_HIGH)
        )
        limit = min((int(text) for text in texts if text and text.isdecimal()), default=None)
        if limit is None:
            return None
        charged = _charged(cgroup, readings) or self._cgroups.charged_bytes(cgroup)
        return limit if charged >= _AT_ITS_LIMIT * limit else None


def _charged(cgroup: str, readings: Readings) -> float:
    """Return the larger of the window's last two samples, as a culprit may have been killed."""
    samples = readings.latest(cgroup), readings.seen.tick.earlier.get(cgroup)
    return max((sample and sample.charged_bytes) or 0 for sample in samples)


def _use(readings: Readings) -> dict[str, float]:
    use = {workload.title: _charged(workload.cgroup, readings) for workload in readings.workloads}
    if (system := readings.seen.tick.usage(SYSTEM)) and system.memory:
        units = sum(use[workload.title] for workload in readings.workloads if not workload.owner)
        use[THE_SYSTEM] = max(system.memory.with_cache - units, 0)
    return use
