"""Take cold memory from those whose policy allows it, best-effort work first."""

import logging
import time
from collections.abc import Mapping
from contextlib import closing

from koordlet.api.classes import Qos
from koordlet.collectors.collector import Context
from koordlet.collectors.pacing import every
from koordlet.engine.engine import Engine
from koordlet.host.reclaim import Reclaim
from koordlet.host.worker import Worker
from koordlet.model.applications import governed_applications
from koordlet.model.feature import Feature
from koordlet.model.knob import RECLAIM
from koordlet.model.sample import Cold
from koordlet.qos import cold_reclaim
from koordlet.qos.cold_reclaim import Reclaiming
from koordlet.qos.tenant import Tenant

log = logging.getLogger(__name__)

_INTERVAL_S = 2
_ROUND_BYTES = 4 * cold_reclaim.STEP_BYTES  # the kernel's work is done on our CPU time


class Reclaimer:
    def __init__(self, engine: Engine, context: Context) -> None:
        self._engine = engine
        self._context = context
        self._reclaim = Reclaim(context.cgroups, context.options.proc_root)
        self._states: Mapping[str, Reclaiming] = {}  # by cgroup
        self._finding: object = None

    def report(self, whose: str) -> list[dict[str, object]]:
        """For a pod's UID, or a host application's cgroup."""
        pod = self._engine.pods.get(whose)
        cgroups = [one.cgroup for one in pod.containers.values()] if pod else [whose]
        return [
            {"cgroup": cgroup, "reclaimedBytes": own.taken_bytes, "pausedBecause": own.note}
            for cgroup, own in self._states.items()
            if cgroup in cgroups
        ]

    async def run(self) -> None:
        with closing(Worker("reclaimer")) as self._worker:
            await every(_INTERVAL_S, self._step)

    async def _step(self) -> None:
        targets = self._targets()
        tick = self._context.snapshot().tick
        # With no scan, the estimate is taken afresh as often as a scan would be made.
        finding = tick.scan or time.monotonic() // self._context.options.cold_age_s
        is_new = finding is not self._finding and finding != self._finding
        uses = ((cgroup, tick.usage(cgroup)) for cgroup in targets if is_new)
        found = {cgroup: use.cold for cgroup, use in uses if use and use.cold}
        self._finding = finding if found else self._finding
        self._states = await self._worker.run(self._round, targets, found) if targets else {}

    def _targets(self) -> dict[str, Tenant]:
        node = self._engine.node
        is_possible = RECLAIM not in node.host.missing and not node.is_passive
        if not (is_possible and node.options.gates.allow(Feature.COLD_RECLAIM)):
            return {}
        tenants: list[tuple[str, Tenant]] = [
            (one.cgroup, pod)
            for pod in self._engine.running_pods()
            if cold_reclaim.is_wanted(pod, node)
            for one in pod.containers.values()
            if one.cgroup
        ]
        hosted = governed_applications(node)
        tenants += ((one.cgroup, one) for one in hosted if cold_reclaim.is_wanted(one, node))
        return dict(sorted(tenants, key=lambda pair: pair[1].qos is not Qos.BE))

    def _round(
        self, targets: Mapping[str, Tenant], found: Mapping[str, Cold]
    ) -> dict[str, Reclaiming]:
        states = {}
        allowance = _ROUND_BYTES
        for cgroup, tenant in targets.items():
            last = self._states.get(cgroup)
            if last and not (last.left_bytes or cgroup in found):
                states[cgroup] = last
            elif seen := self._reclaim.look(cgroup):
                state = cold_reclaim.observe(last or Reclaiming(seen), seen, found.get(cgroup))
                if state.note and last and last.is_on_trial:
                    log.info("%s: no reclaim for %ds: %s", tenant.title, state.rest_s, state.note)
                if size := cold_reclaim.to_take(state, allowance):
                    freed = self._reclaim.take(cgroup, size)
                    state = cold_reclaim.after_taking(state, size, freed)
                    allowance = allowance - size
                    self._engine.metrics.reclaimed.labels(tenant.qos).inc(freed)
                states[cgroup] = state
        return states
