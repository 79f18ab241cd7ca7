"""Cold memory: choose a way to find it, and scan within a CPU budget."""

import logging
import math
from typing import NamedTuple

from koordlet.api.colocation import MemoryPolicy
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.metric_store import ColdScan
from koordlet.collectors.options import ColdMode
from koordlet.collectors.targets import TargetKind
from koordlet.collectors.usage import ESTIMATE
from koordlet.control.pacing import CpuThrottle
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.meters.cold import ColdMeter
from koordlet.host.meters.idle_pages import IdlePages
from koordlet.host.meters.kidled import Kidled
from koordlet.host.meters.mglru import Mglru
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.sample import Cold

log = logging.getLogger(__name__)

_GATE = "ColdPageCollector"
_RECHECK_S = 1  # how soon a policy that starts to need scans is noticed
_ONLY_ESTIMATED = "only estimated, from the inactive page cache"


class _ScanSettings(NamedTuple):
    order: tuple[ColdMode, ...]
    may_scan: bool


class ColdCollector:
    def __init__(self, context: CollectorContext) -> None:
        self._context = context
        self._worker = Worker()
        options = context.options
        cgroups = context.cgroups
        self._meters: dict[str, ColdMeter] = {
            ColdMode.KIDLED: Kidled(cgroups, options.sys_root, options.cold_age_s),
            ColdMode.MGLRU: Mglru(options.sys_root, options.cold_age_s),
            ColdMode.PAGE_IDLE: IdlePages(cgroups, options.sys_root, options.proc_root),
        }
        self._failures: dict[str, str] = {}
        self._settings = self._current_settings()
        self._meter, self._status = self._choose(self._settings)
        self._choice_due_s = self._scan_due_s = 0.0

    def status(self) -> FeatureStatus:
        return self._status

    def _current_settings(self) -> _ScanSettings:
        options = self._context.options
        node = self._context.source.node
        if options.cold_mode is not ColdMode.AUTO:
            return _ScanSettings((options.cold_mode,), may_scan=True)
        is_needed = options.memory_policy_on(node) is MemoryPolicy.WITH_HOT_CACHE
        is_needed |= node.policy.slo.reclaims_cold_memory
        order = ColdMode.KIDLED, ColdMode.MGLRU, ColdMode.PAGE_IDLE
        return _ScanSettings(order, is_needed or node.options.gates.is_switched_on(_GATE))

    def _choose(self, settings: _ScanSettings) -> tuple[ColdMeter | None, FeatureStatus]:
        def estimated(why: str, remedy: str) -> tuple[None, FeatureStatus]:
            return None, FeatureStatus(_GATE, ESTIMATE, f"{_ONLY_ESTIMATED}: {why}", remedy)

        if off := self._context.gate_is_off(_GATE):
            return estimated(off.reason, off.remedy)
        obstacles = []
        for name in settings.order:
            if not (meter := self._meters.get(name)):
                return estimated("--cold-memory says so", "--cold-memory=auto")
            if meter.changes_kernel_state and not settings.may_scan:
                return estimated("no scan is asked for", f"--feature-gates={_GATE}=true")
            if meter.changes_kernel_state and self._context.source.node.is_passive:
                return estimated("this is a dry run, or a Go koordlet is running", "")
            if not (obstacle := self._failures.get(name) or meter.obstacle()):
                return meter, FeatureStatus(_GATE, name)
            obstacles.append(f"{name}: {obstacle}")
        return estimated("; ".join(obstacles), "boot a kernel with LRU_GEN or IDLE_PAGE_TRACKING")

    def start(self, supervisor: Supervisor) -> None:
        # A scan is held to a CPU budget, and so can take any time.
        supervisor.periodic(
            "collect-cold-memory", _RECHECK_S, self._collect, stalled_after_s=math.inf
        )

    async def _collect(self) -> None:
        context = self._context
        age_s = self._context.options.cold_age_s
        settings = self._current_settings()
        if settings != self._settings or self._context.clock.now_s() > self._choice_due_s:
            self._settings = settings
            self._choice_due_s = self._context.clock.now_s() + age_s
            self._meter, status = await self._worker.run(self._choose, settings)
            if status != self._status:
                log.info("cold memory is %s", status.reason or f"found by {status.mechanism}")
                context.post(0, scan=None)
            self._status = status
        if (meter := self._meter) and (started_s := self._context.clock.now_s()) > self._scan_due_s:
            applications = (await context.targets.current()).of(TargetKind.APPLICATION)
            roots = [
                context.source.node.options.cgroup_root or "/",
                *(target.key for target in applications),
            ]
            found = await self._worker.run(self._scan, meter, roots)
            took_s = self._context.clock.now_s() - started_s
            self._scan_due_s = self._context.clock.now_s() + age_s
            context.metrics.scan_seconds.labels("cold").set(took_s)
            # A scan takes longer as memory fills, so allow the next one twice as long.
            next_in_s = age_s + _RECHECK_S + 2 * took_s
            context.post(next_in_s, scan=ColdScan(meter.name, found) if found else None)

    def _scan(self, meter: ColdMeter, roots: list[str]) -> dict[str, Cold]:
        try:
            return meter.scan(roots, CpuThrottle(self._context.options.scan_cores).pace)
        except OSError as error:  # go on to the next mechanism
            self._failures[meter.name] = f"a scan failed: {error.strerror}"
            self._choice_due_s = 0
            return {}
