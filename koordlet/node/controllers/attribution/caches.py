"""Who made workloads' instructions slower, by flooding the processor's cache.

It needs hardware counters: --feature-gates=CPICollector=true, and --perf-events=cache-misses.
"""

from koordlet.attribution.inference import Contention, InferenceTuning, Window
from koordlet.model.blame import Blame, CauseKind, Contended
from koordlet.node.controllers.attribution.readings import Readings
from koordlet.qos.protection.feedback import ServiceDelay

# Use is misses a second. The delay is the cycles for each instruction, counted as CPU time.
_TUNING = InferenceTuning(Contended.CACHE, least_rise=1e6, stall_factor=1.25)
_MISSES = "cache-misses"


class CacheAttributor:
    def __init__(self) -> None:
        self._contention = Contention(_TUNING)
        self._last: tuple[object, float | None] = (
            None,
            None,
        )  # a round of counts, and when it came

    def blame(self, readings: Readings) -> list[Blame]:
        events = readings.seen.events
        last_events, then_s = self._last
        if not events or events is last_events:
            return []
        self._last = (events, readings.at_s)
        elapsed_s = readings.at_s - then_s if then_s else readings.elapsed_s
        delays = {}
        use = {}
        for workload in readings.active:
            use[workload.title] = events.get(workload.cgroup, {}).get(_MISSES, 0)
            cores = readings.grown(workload.cgroup, "cpu_s") / readings.elapsed_s
            if cores and (cpi := readings.seen.cpi(workload.cgroup)):
                busy_s = min(cores, 1) * elapsed_s
                delays[workload.title] = ServiceDelay(busy_s, busy_s / cpi)
        blames = self._contention.blame(Window(readings.at_s, elapsed_s, delays, use))
        # A program's own phases change its speed too, so with no suspect there may be no stall.
        return [blame for blame in blames if blame.kind is not CauseKind.UNKNOWN]
