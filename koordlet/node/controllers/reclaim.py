"""Take cold memory from those whose policy allows it, best-effort work first."""

import logging
from collections.abc import Mapping

from koordlet.api.classes import Qos
from koordlet.collectors.collector import CollectorContext
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.reclaim import Reclaim
from koordlet.model.applications import managed_applications
from koordlet.model.controls import RECLAIM
from koordlet.model.sample import Cold
from koordlet.node.state.store import NodeStore
from koordlet.qos.memory import cold_reclaim
from koordlet.qos.memory.cold_reclaim import Reclaiming
from koordlet.qos.tenant import Tenant

log = logging.getLogger(__name__)

_INTERVAL_S = 2
_ROUND_BYTES = 4 * cold_reclaim.STEP_BYTES  # the kernel's work is done on our CPU time


class ReclaimController:
    def __init__(self, store: NodeStore, context: CollectorContext) -> None:
        self._store = store
        self._context = context
        self._worker = Worker()
        self._reclaim = Reclaim(context.cgroups, context.options.proc_root)
        self._states: Mapping[str, Reclaiming] = {}  # by cgroup
        self._finding: object = None

    def report(self, whose: str) -> list[dict[str, object]]:
        """Report what was reclaimed from a pod, by UID, or a host application, by cgroup."""
        pod = self._store.pods.get(whose)
        cgroups = [container.cgroup for container in pod.containers.values()] if pod else [whose]
        return [
            {
                "cgroup": cgroup,
                "reclaimedBytes": reclaiming.taken_bytes,
                "pausedBecause": reclaiming.note,
            }
            for cgroup, reclaiming in self._states.items()
            if cgroup in cgroups
        ]

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("reclaim-cold-memory", _INTERVAL_S, self._step)

    async def _step(self) -> None:
        targets = self._targets()
        tick = self._context.snapshot().tick
        # With no scan, the estimate is taken afresh as often as a scan would be made.
        finding = tick.scan or self._context.clock.now_s() // self._context.options.cold_age_s
        is_new = finding is not self._finding and finding != self._finding
        uses = ((cgroup, tick.usage(cgroup)) for cgroup in targets if is_new)
        found = {cgroup: use.cold for cgroup, use in uses if use and use.cold}
        self._finding = finding if found else self._finding
        self._states = await self._worker.run(self._round, targets, found) if targets else {}

    def _targets(self) -> dict[str, Tenant]:
        node = self._store.node
        is_possible = RECLAIM not in node.host.missing and not node.is_passive
        if not (is_possible and cold_reclaim.FEATURE.is_allowed(node)):
            return {}
        tenants: list[tuple[str, Tenant]] = [
            (container.cgroup, pod)
            for pod in self._store.running_pods()
            if cold_reclaim.is_wanted(pod, node)
            for container in pod.containers.values()
            if container.cgroup
        ]
        hosted = managed_applications(node)
        tenants += (
            (application.cgroup, application)
            for application in hosted
            if cold_reclaim.is_wanted(application, node)
        )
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
                    self._context.metrics.reclaimed.labels(tenant.qos).inc(freed)
                states[cgroup] = state
        return states
