"""Raise the quotas of throttled services while the shared pool has room, and lower them again."""

from collections import deque
from dataclasses import dataclass
from statistics import fmean

from koordlet.collectors.board import Tick
from koordlet.collectors.pacing import sliced
from koordlet.engine import planner
from koordlet.engine.engine import Engine
from koordlet.model.feature import Feature
from koordlet.model.knob import Knob, amount
from koordlet.model.pod import Container, Pod
from koordlet.model.sample import NODE
from koordlet.qos import bursting
from koordlet.qos.bursting import Boost, Observed

_STRAIN_TICKS = 5


@dataclass(frozen=True, slots=True)
class _Followed:
    base: int
    tokens: float | None
    inputs: object  # what the base was worked out from


class Burster:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._followed: dict[str, _Followed] = {}  # by cgroup: those throttled, raised or in debt
        self._strains: deque[float] = deque(maxlen=_STRAIN_TICKS)

    async def step(self, tick: Tick, elapsed_s: float) -> None:
        engine = self._engine
        node = self._engine.node
        if not engine.knows_pods:
            return  # those from before a restart stay
        everyone = list(engine.running_pods()) if node.options.gates.allow(Feature.BURST) else []
        is_for_all = node.policy.slo.cpu_burst_strategy.policy in bursting.BY_QUOTA
        asking = (pod for pod in everyone if is_for_all or pod.asks.burst)
        strategies = ((pod, bursting.strategy_for(pod, node)) for pod in asking)
        pods = [(pod, own) for pod, own in strategies if own and own.policy in bursting.BY_QUOTA]
        strain = self._strain(tick, everyone) if pods else None
        followed = {}
        steps = {}
        old = node.steering.boosts
        async for pod, strategy in sliced(pods):
            for one in pod.containers.values():
                cgroup = one.cgroup or ""
                use = tick.usage(one.cgroup or "")
                seen = Observed(elapsed_s, (use and use.cores) or 0, tick.was_throttled(pod, [one]))
                last = self._followed.get(cgroup)
                if not (seen.was_throttled or last or cgroup in old):
                    continue
                inputs = one, node.policy, node.options
                base = last.base if last and last.inputs == inputs else self._base(pod, one)
                if base > 0:
                    was = Boost(old.get(cgroup, base), last.tokens if last else None)
                    boost = bursting.step(was, base, strategy, seen, strain)
                    steps[cgroup] = boost.quota if boost.quota > base else 0
                    if steps[cgroup] or boost.tokens is not None:
                        followed[cgroup] = _Followed(base, boost.tokens, inputs)
        self._followed = followed
        if engine.node.steering.boosts is old:  # else a resize has come meanwhile
            engine.boost({cgroup: quota for cgroup, quota in steps.items() if quota})

    def _strain(self, tick: Tick, pods: list[Pod]) -> float | None:
        if not ((whole := tick.usage(NODE)) and whole.cores is not None):
            return None
        uses = ((pod, tick.usage(pod.cgroup or "")) for pod in pods)
        cores = [(pod, (use and use.cores) or 0) for pod, use in uses]
        self._strains.append(bursting.pool_strain(self._engine.node, whole.cores, cores))
        return fmean(self._strains)

    def _base(self, pod: Pod, container: Container) -> int:
        group = planner.plan_pod(pod, self._engine.node).group(container.cgroup)
        for one in group.applied if group else ():
            if one.knob is Knob.CPU_QUOTA:
                return amount({Knob.CPU_QUOTA: one.lasting or one.value}, Knob.CPU_QUOTA)
        return amount(container.requested, Knob.CPU_QUOTA)
