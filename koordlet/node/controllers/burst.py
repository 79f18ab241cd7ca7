"""Raise the quotas of throttled services while the shared pool has room, and lower them again."""

from collections import deque
from dataclasses import dataclass
from statistics import fmean

from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.metric_store import Tick
from koordlet.control.pacing import sliced
from koordlet.control.supervisor import Supervisor
from koordlet.model import controls
from koordlet.model.controls import amount
from koordlet.model.pod import Container, Pod
from koordlet.model.sample import NODE
from koordlet.node.plan import planner
from koordlet.node.state.events import BoostsChanged
from koordlet.node.state.store import NodeStore
from koordlet.qos.cpu import bursting
from koordlet.qos.cpu.bursting import Boost, Observed

_STRAIN_TICKS = 5


@dataclass(frozen=True, slots=True)
class _Followed:
    base: int
    tokens: float | None
    inputs: object  # what the base was worked out from


class BurstController:
    def __init__(self, store: NodeStore, context: CollectorContext) -> None:
        self._store = store
        self._context = context
        self._followed: dict[str, _Followed] = {}  # by cgroup: those throttled, raised or in debt
        self._strains: deque[float] = deque(maxlen=_STRAIN_TICKS)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("burst", None, self._step, trigger=self._context.samples.tick_trigger())

    async def _step(self) -> None:
        tick = self._context.snapshot().tick
        elapsed_s = self._context.options.sample_interval_s
        store = self._store
        node = self._store.node
        if not store.knows_pods:
            return  # those from before a restart stay
        everyone = list(store.running_pods()) if bursting.FEATURE.is_allowed(node) else []
        is_for_all = node.policy.slo.cpu_burst_strategy.policy in bursting.BY_QUOTA
        asking = (pod for pod in everyone if is_for_all or pod.overrides.burst)
        strategies = ((pod, bursting.strategy_for(pod, node)) for pod in asking)
        pods = [
            (pod, burst_strategy)
            for pod, burst_strategy in strategies
            if burst_strategy and burst_strategy.policy in bursting.BY_QUOTA
        ]
        strain = self._strain(tick, everyone) if pods else None
        followed = {}
        steps = {}
        old = node.controller_output.boosts
        async for pod, strategy in sliced(pods):
            for container in pod.containers.values():
                cgroup = container.cgroup or ""
                use = tick.usage(container.cgroup or "")
                seen = Observed(
                    elapsed_s, (use and use.cores) or 0, tick.was_throttled(pod, [container])
                )
                last = self._followed.get(cgroup)
                if not (seen.was_throttled or last or cgroup in old):
                    continue
                inputs = container, node.policy, node.options
                base = last.base if last and last.inputs == inputs else self._base(pod, container)
                if base > 0:
                    was = Boost(old.get(cgroup, base), last.tokens if last else None)
                    boost = bursting.step(was, base, strategy, seen, strain)
                    steps[cgroup] = boost.quota if boost.quota > base else 0
                    if steps[cgroup] or boost.tokens is not None:
                        followed[cgroup] = _Followed(base, boost.tokens, inputs)
        self._followed = followed
        if store.node.controller_output.boosts is old:  # else a resize has come meanwhile
            store.apply(BoostsChanged({cgroup: quota for cgroup, quota in steps.items() if quota}))

    def _strain(self, tick: Tick, pods: list[Pod]) -> float | None:
        if not ((whole := tick.usage(NODE)) and whole.cores is not None):
            return None
        uses = ((pod, tick.usage(pod.cgroup or "")) for pod in pods)
        cores = [(pod, (use and use.cores) or 0) for pod, use in uses]
        self._strains.append(bursting.pool_strain(self._store.node, whole.cores, cores))
        return fmean(self._strains)

    def _base(self, pod: Pod, container: Container) -> int:
        group = planner.plan_pod(pod, self._store.node).group(container.cgroup)
        for setting in group.applied if group else ():
            if setting.control is controls.CPU_QUOTA:
                return amount(
                    {controls.CPU_QUOTA: setting.lasting or setting.value}, controls.CPU_QUOTA
                )
        return amount(container.requested, controls.CPU_QUOTA)
