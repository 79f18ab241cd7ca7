"""Take cores from batch work while services wait for a CPU, or are busy on SMT."""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.collectors.usage import growth
from koordlet.host.kernel import Kernel
from koordlet.host.meters import cgroup_stats, delays
from koordlet.model import layout
from koordlet.model.controller_output import BatchLimits, Limit
from koordlet.model.sample import NODE
from koordlet.node.controllers.protection.loop import (
    CALM_READING_S,
    Decision,
    FeedbackLoop,
    ProtectionInputs,
    SustainedCondition,
)
from koordlet.node.controllers.protection.workloads import Workload
from koordlet.qos.protection import cpu
from koordlet.qos.protection.cpu import ServiceCores
from koordlet.qos.protection.feedback import Reading, ServiceDelay
from koordlet.qos.tenant import besteffort_cgroup

_SURVEY_S = 0.9
# How many services of each kind are watched.
_BUSIEST = 6
_MOST_WAITING = 4
_IDLE_CPUS = 0.005
# Shares of the node's CPUs.
_FULL = 0.95
_CRUMBS = 0.05


class _Sample(NamedTuple):
    at_s: float
    used_s: Mapping[str, float | None]
    waited_s: Mapping[str, float | None]
    throttled: Mapping[str, float | None]
    thread_waits_s: Mapping[str, Mapping[int, float]]


class CpuController:
    feature = cpu.FEATURE

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._times = cgroup_stats.cpu_times(kernel.cgroups)
        self._waits = cgroup_stats.cpu_waits(kernel.cgroups)
        self._throttling = delays.throttled_periods(kernel.cgroups)
        self.reset()

    def reset(self) -> Decision:
        self._loop: FeedbackLoop | None = None
        self._last: _Sample | None = None
        self._survey_at_s = 0.0
        self._watched: list[Workload] = []
        self._batch_roots: tuple[str, ...] = ()
        self._aims: tuple[tuple[str, ...], ...] = (), (), ()  # of the three sweepers
        self._bystanders_cpus = 0.0
        self._used_cpus: dict[str, float] = {}  # by the watched, at the last reading
        self._service_cores = ServiceCores()
        self._most_waiting: tuple[object, list[Workload]] = None, []
        self._crowded_out = SustainedCondition()
        self._is_crowded_out = False
        self._cpus: tuple[object, CpuSet] = None, NO_CPUS
        return Decision(BatchLimits())

    def step(self, inputs: ProtectionInputs) -> Decision:
        if self._loop is None:
            self._loop = FeedbackLoop("the CPU", cpu.tuning(inputs.node), _say_wait, _say_cpus)
        if self._last and self._loop.is_calm and inputs.now_s - self._last.at_s < CALM_READING_S:
            return self._decision(inputs, self._loop)
        if inputs.now_s >= self._survey_at_s:
            self._survey_at_s = inputs.now_s + _SURVEY_S
            self._survey(inputs)
        last = self._last
        self._last = self._read(inputs.now_s)
        if last:
            reading = self._reading(self._last, last)
            self._loop.take(reading, is_observing=inputs.is_observing)
            self._note_crowding(inputs, reading.batch)
        return self._decision(inputs, self._loop)

    def stop(self, inputs: ProtectionInputs) -> Decision:
        """Nothing would give the cores back, and the least weight goes on protecting services."""
        return self.reset()

    # --- Measuring ---

    def _survey(self, inputs: ProtectionInputs) -> None:
        """From what the collectors have read anyway."""
        seen = inputs.seen
        workloads = inputs.workloads
        tier = besteffort_cgroup(inputs.node)

        def cpus_of(one: Workload) -> float:
            if not one.owner:
                return self._used_cpus.get(one.cgroup, 0)
            usage = seen.tick.usage(one.cgroup)
            return (usage and usage.cores) or 0

        def pressure_of(one: Workload) -> float:
            stall = seen.pressure.get(one.cgroup, {}).get(("cpu", "some"))
            return stall.avg10 if stall else 0

        used = {one: cpus_of(one) for one in workloads.services}
        if self._most_waiting[0] is not seen.pressure:
            waiting = heapq.nlargest(_MOST_WAITING, used, key=pressure_of)
            self._most_waiting = seen.pressure, [one for one in waiting if pressure_of(one) >= 1]
        busiest = heapq.nlargest(_BUSIEST, used, key=used.__getitem__)
        # The collectors do not read services that the policy does not name.
        unnamed = [one for one in used if not one.owner]
        chosen = [one for one in busiest if used[one] > _IDLE_CPUS] + self._most_waiting[1]
        self._watched = list({one.cgroup: one for one in (*chosen, *unnamed)}.values())

        # One counter for the besteffort directory is cheaper than one for each of its pods.
        in_tier = f"{tier}/"
        roots = (
            tier if tier and one.cgroup.startswith(in_tier) else one.cgroup
            for one in workloads.batch
        )
        self._batch_roots = tuple(layout.outermost(roots))
        has_tier = tier in self._batch_roots
        others = (one for one in (*workloads.bystanders, *used) if one.cgroup.startswith(in_tier))
        self._bystanders_cpus = sum(map(cpus_of, others)) if has_tier else 0

        services = tuple(one.cgroup for one in self._watched)
        leaves = tuple(leaf for one in self._watched for leaf in one.leaves)
        self._aims = (*services, *self._batch_roots), services, (*services, *leaves)
        self._set_cores_aside(inputs, used)

    def _set_cores_aside(self, inputs: ProtectionInputs, used: Mapping[Workload, float]) -> None:
        node = inputs.node
        if node.host.topology.threads_per_core == 1 or cpu.uses_cookies(node):
            self._service_cores = ServiceCores()
            return
        pinned = NO_CPUS
        shared_use = 0.0
        for one, cpus in used.items():
            if cpus >= cpu.BUSY_CPUS:
                held = node.ledger.get(one.owner)
                own = node.kubelet.of_pod(one.owner) or (held.cpus if held else NO_CPUS)
                pinned |= own
                shared_use += 0 if own else cpus
        last = self._service_cores
        self._service_cores = cpu.service_cores(last, pinned, shared_use, inputs.now_s)

    def _read(self, now_s: float) -> _Sample:
        timed, services, limited = self._aims
        waits = self._waits.read(services)
        kernel = self._kernel
        by_thread = {
            cgroup: delays.thread_waits_s(kernel.tasks, kernel.roots.proc, cgroup)
            for cgroup in services[: _BUSIEST + _MOST_WAITING]
            if waits[cgroup] is None
        }
        used = self._times.read(timed)
        throttled = self._throttling.read(limited)
        return _Sample(now_s, used, waits, throttled, by_thread)

    def _reading(self, now: _Sample, before: _Sample) -> Reading:
        def grown(field: str, cgroup: str) -> float | None:
            return growth(getattr(now, field).get(cgroup), getattr(before, field).get(cgroup))

        elapsed_s = now.at_s - before.at_s
        found = {}
        self._used_cpus = {}
        for one in self._watched:
            used_s = grown("used_s", one.cgroup)
            waited_s = grown("waited_s", one.cgroup)
            self._used_cpus[one.cgroup] = (used_s or 0) / elapsed_s
            if waited_s is None and (earlier := before.thread_waits_s.get(one.cgroup)):
                threads = now.thread_waits_s.get(one.cgroup, {}).items()
                waited_s = sum(max(wait - earlier.get(tid, wait), 0) for tid, wait in threads)
            # Waiting for its own quota counts as pressure too, and is not batch work's doing.
            is_throttled = any(grown("throttled", key) for key in (one.cgroup, *one.leaves))
            if waited_s is None or used_s is None or is_throttled:
                continue
            if used_s > _IDLE_CPUS * elapsed_s:
                found[one.title] = ServiceDelay(waited_s, used_s)
        batch = sum(grown("used_s", root) or 0 for root in self._batch_roots) / elapsed_s
        return Reading(now.at_s, elapsed_s, max(batch - self._bystanders_cpus, 0), found)

    def _note_crowding(self, inputs: ProtectionInputs, batch_cpus: float) -> None:
        """Priority alone starves batch work, where services use the whole node."""
        whole = inputs.seen.tick.usage(NODE)
        cpus = len(inputs.node.host.cpus)
        is_full = bool(whole and whole.cores and whole.cores > _FULL * cpus)
        is_so = is_full and batch_cpus < _CRUMBS * cpus
        self._is_crowded_out = self._crowded_out.note(is_so, inputs.now_s)

    # --- Deciding ---

    def _decision(self, inputs: ProtectionInputs, loop: FeedbackLoop) -> Decision:
        node = inputs.node
        taken = self._service_cores
        terms = loop.share, taken.pinned, taken.shared, node.pools
        if terms != self._cpus[0]:
            self._cpus = terms, cpu.cpus_for(loop.share, taken, node)
        cpus = self._cpus[1]
        limit = None
        if cpus and cpus != cpu.pool_of(node):
            limit = Limit(cpus, loop.reason if loop.share is not None else _say_cores(taken))
        starved = []
        if loop.is_starved or self._is_crowded_out:
            stalls = (
                (one, inputs.seen.pressure.get(one.cgroup, {})) for one in inputs.workloads.batch
            )
            waits = ((one, own.get(("cpu", "some"))) for one, own in stalls)
            starved = [
                one.owner for one, wait in waits if (wait.avg10 > 50 if wait else loop.is_starved)
            ]
        return Decision(BatchLimits(cpus=limit), [limit.reason] if limit else [], starved)


def _say_wait(share: float) -> str:
    return f"{share:.0%} as long as it ran"


def _say_cpus(cpus: float) -> str:
    return f"{1000 * cpus:.0f}m"


def _say_cores(taken: ServiceCores) -> str:
    parts = [f"the cores of CPUs {taken.pinned}"] if taken.pinned else []
    parts += [f"{taken.shared} of the shared pool's cores"] if taken.shared else []
    return f"batch work leaves {' and '.join(parts)} to busy services, since cookies are not used"
