"""Adjust best-effort work's CPU budget.

A few counters are read twenty times a second: kubepods, its besteffort directory, and whatever is
outside those. The rest of the host is worked out once a second.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.api.classes import Qos
from koordlet.api.slo import SuppressPolicy
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.usage import growth
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters import cgroup_stats
from koordlet.model.applications import managed_applications
from koordlet.model.capacity import capacity, reserved
from koordlet.model.controller_output import Suppression
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.node import NodeState
from koordlet.node.state.events import SuppressionChanged
from koordlet.node.state.store import NodeStore
from koordlet.qos.cpu import budget, suppression
from koordlet.qos.cpu.budget import BudgetBounds, CpuBudget

log = logging.getLogger(__name__)

TICK_S = 0.05
_TICKS_A_SECOND = round(1 / TICK_S)
_FIRST_TICKS = _TICKS_A_WAIT = 5
_IDLE_S = 0.2  # between looks at a policy that does not ask for it
_WAIT_FEATURE = "BEWaitSteering"


@dataclass(frozen=True, slots=True)
class _Span:
    """CPU seconds between two readings."""

    elapsed_s: float
    tenants_s: float
    best_effort_s: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class SuppressionUsage:
    """The budget, and what is used, in millicores over the last second."""

    budget: int
    others_used: float
    best_effort_used: float


def wait_status(cgroups: Cgroups, node: NodeState, *, has_failed: bool = False) -> FeatureStatus:
    if cgroup_stats.pressure_hierarchy(cgroups) and not has_failed:
        if suppression.policy_on(node) and node.policy.slo.thresholds.cpu_suppress_wait_percent:
            action = "steering" if node.controller_output.suppression else ""
            return FeatureStatus(_WAIT_FEATURE, "cpu.pressure", action=action)
        return FeatureStatus.off(_WAIT_FEATURE, "cpu.pressure", "no policy asks for it")
    reason = "cgroups' pressure cannot be read, so the threshold steers"
    return FeatureStatus(_WAIT_FEATURE, "cpu.pressure", reason, "use cgroup v2, with psi=1")


class SuppressionController:
    def __init__(self, store: NodeStore, context: CollectorContext) -> None:
        self._store = store
        self._context = context
        self._worker = Worker()
        self._times = cgroup_stats.cpu_times(context.cgroups)
        self._waits = cgroup_stats.cpu_waits(context.cgroups)
        self.has_decided = asyncio.Event()  # until then, a plan would let best-effort work loose
        self.usage: SuppressionUsage | None = None
        self._lacks_waits = False
        self._reset()

    def _reset(self) -> None:
        self._roots = suppression.UsageRoots((), ())
        self._keys: tuple[str, ...] = ()
        self._aimed_at: object = None
        self._published_for: object = None
        self._last: tuple[float, Mapping[str, float | None]] | None = None
        self._last_waits: tuple[float, Mapping[str, float | None]] | None = None
        self._last_node_s: float | None = None
        self._spans: deque[_Span] = deque(maxlen=_TICKS_A_SECOND)
        self._unaccounted: list[_Span] = []
        self._system_millis = 0.0
        self._ticks = 0
        self._budget: CpuBudget | None = None
        self._reason = ""
        self.usage = None

    def status(self) -> FeatureStatus:
        return wait_status(self._context.cgroups, self._store.node, has_failed=self._lacks_waits)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("suppress", TICK_S, self._step)

    async def _step(self) -> float | None:
        has_counters = self._context.cgroups.hierarchy("cpuacct")
        if not (suppression.policy_on(self._store.node) and has_counters):
            if self._last:
                self._reset()
                self._store.apply(SuppressionChanged(None))
            self.has_decided.set()
            return _IDLE_S
        await self._measure()
        if self._ticks > _FIRST_TICKS:
            await self._decide()
            self._publish()
            self.has_decided.set()
        return None

    # --- Measuring ---

    async def _measure(self) -> None:
        store = self._store
        node = self._store.node
        aim = store.revision, node.host.kubepods, node.units, node.policy.slo, node.options
        if aim != self._aimed_at:
            self._aimed_at = aim
            self._roots = suppression.roots_of(node, store.running_pods())
            self._keys = (*self._roots.tenants, *self._roots.best_effort)
        is_second = self._ticks in (0, _FIRST_TICKS) or len(self._unaccounted) >= _TICKS_A_SECOND
        now_s, times, node_s = await self._worker.run(self._read, self._keys, is_second)
        if self._last:
            then_s, before = self._last
            used = {key: growth(times[key], before.get(key)) or 0 for key in times}
            best_effort = {key: used[key] for key in self._roots.best_effort}
            span = _Span(now_s - then_s, sum(used[key] for key in self._roots.tenants), best_effort)
            self._spans.append(span)
            self._unaccounted.append(span)
        if is_second:
            spans = self._unaccounted
            busy_s = growth(node_s, self._last_node_s)
            if spans and busy_s is not None:
                system_s = max(busy_s - sum(span.tenants_s for span in spans), 0)
                self._system_millis = 1000 * system_s / sum(span.elapsed_s for span in spans)
            self._last_node_s = node_s
            self._unaccounted = []
        self._last = (now_s, times)
        self._ticks = self._ticks + 1

    def _read(
        self, cgroups: tuple[str, ...], with_node: bool
    ) -> tuple[float, Mapping[str, float | None], float | None]:
        times = dict(self._times.read(cgroups))
        now_s = self._context.clock.now_s()
        return now_s, times, self._context.machine.cpu_s() if with_node else None

    async def _worst_wait(self) -> tuple[float, str] | None:
        """Return the largest share of time that any service waited for a CPU, and its name."""
        node = self._store.node
        tick = self._context.snapshot().tick
        services = {a.cgroup: a.title for a in managed_applications(node) if a.qos is not Qos.BE}
        for pod in self._store.running_pods():
            parts = [container.cgroup for container in pod.containers.values() if container.cgroup]
            # Waiting for its own quota counts as pressure too, and is not best-effort work's doing.
            if not (pod.is_best_effort or tick.was_throttled(pod, pod.containers.values())):
                services |= dict.fromkeys([pod.cgroup] if pod.cgroup else parts, pod.title)
        waits = await self._worker.run(lambda: dict(self._waits.read(tuple(services))))
        last = self._last_waits
        now_s = self._context.clock.now_s()
        self._last_waits = now_s, waits
        if waits and all(wait is None for wait in waits.values()):
            return None
        grown = [
            (growth(waits[key], last[1].get(key)) or 0, services[key]) for key in waits if last
        ]
        waited_s, title = max(grown, default=(0, ""))
        return waited_s / (now_s - last[0]) if last else 0, title

    # --- Deciding ---

    def _millis(self, seconds: float) -> float:
        """Turn CPU seconds in the last second or so into millicores."""
        return 1000 * seconds / sum(span.elapsed_s for span in self._spans)

    async def _decide(self) -> None:
        node = self._store.node
        now_s = self._context.clock.now_s()
        spans = self._spans
        thresholds = node.policy.slo.thresholds
        whole = capacity(keys.CPU, node)
        terms = BudgetBounds(whole, whole * (thresholds.cpu_suppress_min_percent or 0) // 100)
        protected_s = [max(span.tenants_s - sum(span.best_effort_s.values()), 0) for span in spans]
        system = max(self._system_millis, reserved(keys.CPU, node))
        others = self._millis(sum(protected_s)) + system
        used = self._millis(sum(sum(span.best_effort_s.values()) for span in spans))
        last = self._budget
        target = thresholds.cpu_suppress_wait_percent

        if last and target and self._ticks % _TICKS_A_WAIT == 0:
            worst = await self._worst_wait()
            if not (worst or self._lacks_waits):
                log.warning("%s is not enforced: cgroups' pressure cannot be read", _WAIT_FEATURE)
            self._lacks_waits = not worst
            if worst:
                self._budget = budget.by_wait(last, terms, 100 * worst[0] / target, used, now_s)
                why = f"services wait for a CPU {worst[0]:.0%} of the time, and may {target}%"
                self._reason = why + (f"; {worst[1]} waits most" if worst[0] >= 0.005 else "")
        elif not (last and target) or self._lacks_waits:
            allowed = whole * (thresholds.cpu_suppress_threshold_percent or 0) / 100
            others_now = 1000 * protected_s[-1] / spans[-1].elapsed_s + system
            self._budget = budget.by_use(last, terms, allowed - others_now, allowed - others, now_s)
            most = max(others, others_now)
            self._reason = f"the threshold is {allowed:.0f}m, and other work uses {most:.0f}m"
        assert self._budget
        self.usage = SuppressionUsage(self._budget.millis, others, used)

    def _publish(self) -> None:
        assert self._budget
        node = self._store.node
        millis = self._budget.millis
        inputs = millis, self._aimed_at, node.pools, self._ticks // _TICKS_A_SECOND
        if inputs == self._published_for:
            return
        self._published_for = inputs
        published = node.controller_output.suppression or Suppression()
        reason = f"best-effort work may use {millis}m: {self._reason}"
        if suppression.policy_on(node) is SuppressPolicy.CPUSET:
            new = Suppression(suppression.cpus_for(millis, node), {}, reason)
        else:
            used = {
                key: self._millis(sum(span.best_effort_s.get(key, 0) for span in self._spans))
                for key in self._roots.best_effort
            }
            shares = budget.share_out(millis, used)
            slack = capacity(keys.CPU, node) / 100 if len(shares) > 1 else 1
            is_near = shares.keys() == published.millis.keys() and all(
                abs(share - published.millis[key]) < slack for key, share in shares.items()
            )
            new = Suppression(millis=published.millis if is_near else shares, reason=reason)
        self._store.apply(SuppressionChanged(new))
