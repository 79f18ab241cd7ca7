"""Take cores from batch work while services wait for a CPU, or are busy on SMT."""

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.collectors.usage import growth
from koordlet.host.kernel import Kernel
from koordlet.host.meters import cgroup_stats, delays
from koordlet.model import layout
from koordlet.model.controller_output import BatchLimits, Limit
from koordlet.model.dra import holdings
from koordlet.model.sample import NODE
from koordlet.node.controllers.protection.loop import (
    CALM_READING_S,
    Decision,
    FeedbackLoop,
    ProtectionInputs,
    SustainedCondition,
)
from koordlet.node.controllers.workloads import Workload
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
_NEXT_TO_NOTHING = 0.05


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
        self._batch: Sequence[Workload] = ()
        self._batch_roots: tuple[str, ...] = ()
        self._aims: tuple[tuple[str, ...], ...] = (), (), ()  # of the three sweepers
        self._bystanders_cpus = 0.0
        self._used_cpus: dict[str, float] = {}  # by the watched, at the last reading
        self._service_cores = ServiceCores()
        self._most_waiting: tuple[object, list[Workload]] = None, []
        self._crowded_out = SustainedCondition()
        self._is_crowded_out = False
        self._cpus: tuple[object, CpuSet, CpuSet] = None, NO_CPUS, NO_CPUS  # cut, and not
        return Decision(BatchLimits())

    def step(self, inputs: ProtectionInputs) -> Decision:
        if self._loop is None:
            self._loop = FeedbackLoop(
                "the CPU", cpu.tuning(inputs.node), _format_wait, _format_cpus
            )
        if self._last and self._loop.is_calm and inputs.now_s - self._last.at_s < CALM_READING_S:
            return self._decision(inputs, self._loop)
        if inputs.now_s >= self._survey_at_s:
            self._survey_at_s = inputs.now_s + _SURVEY_S
            self._survey(inputs)
        last = self._last
        self._last = self._read(inputs.now_s)
        if last:
            reading = self._reading(self._last, last)
            use = self._batch_use(self._last, last)
            self._loop.take(reading, use, is_observing=inputs.is_observing)
            self._note_crowding(inputs, reading.batch)
        return self._decision(inputs, self._loop)

    def stop(self, inputs: ProtectionInputs) -> Decision:
        """Give the cores back, since nothing would later.

        The least weight still protects services.
        """
        return self.reset()

    # --- Measuring ---

    def _survey(self, inputs: ProtectionInputs) -> None:
        """Choose the workloads to watch, from what the collectors have read anyway."""
        seen = inputs.seen
        workloads = inputs.workloads
        besteffort = besteffort_cgroup(inputs.node)

        def cpus_of(workload: Workload) -> float:
            if not workload.owner:
                return self._used_cpus.get(workload.cgroup, 0)
            usage = seen.tick.usage(workload.cgroup)
            return (usage and usage.cores) or 0

        def pressure_of(workload: Workload) -> float:
            stall = seen.pressure.get(workload.cgroup, {}).get(("cpu", "some"))
            return stall.avg10 if stall else 0

        used = {workload: cpus_of(workload) for workload in workloads.services}
        if self._most_waiting[0] is not seen.pressure:
            waiting = heapq.nlargest(_MOST_WAITING, used, key=pressure_of)
            self._most_waiting = (
                seen.pressure,
                [workload for workload in waiting if pressure_of(workload) >= 1],
            )
        busiest = heapq.nlargest(_BUSIEST, used, key=used.__getitem__)
        # The collectors do not read services that the policy does not name.
        unnamed = [workload for workload in used if not workload.owner]
        chosen = [
            workload for workload in busiest if used[workload] > _IDLE_CPUS
        ] + self._most_waiting[1]
        self._watched = list(
            {workload.cgroup: workload for workload in (*chosen, *unnamed)}.values()
        )

        # One counter for the besteffort directory is cheaper than one for each of its pods.
        inside_besteffort = f"{besteffort}/"
        roots = (
            besteffort
            if besteffort and workload.cgroup.startswith(inside_besteffort)
            else workload.cgroup
            for workload in workloads.batch
        )
        self._batch_roots = tuple(layout.outermost(roots))
        counts_besteffort = besteffort in self._batch_roots
        others = (
            workload
            for workload in (*workloads.bystanders, *used)
            if workload.cgroup.startswith(inside_besteffort)
        )
        self._bystanders_cpus = sum(map(cpus_of, others)) if counts_besteffort else 0

        services = tuple(workload.cgroup for workload in self._watched)
        leaves = tuple(leaf for workload in self._watched for leaf in workload.leaves)
        # A cut can spare some batch work only if there is more than one workload.
        self._batch = workloads.batch if services and len(workloads.batch) > 1 else ()
        timed = (*services, *self._batch_roots, *(workload.cgroup for workload in self._batch))
        self._aims = timed, services, (*services, *leaves)
        self._set_cores_aside(inputs, used)

    def _set_cores_aside(self, inputs: ProtectionInputs, used: Mapping[Workload, float]) -> None:
        node = inputs.node
        if node.host.topology.threads_per_core == 1 or cpu.uses_cookies(node):
            self._service_cores = ServiceCores()
            return
        pinned = NO_CPUS
        shared_use = 0.0
        for workload, cpus in used.items():
            if cpus >= cpu.BUSY_CPUS:
                held = workload.pod and holdings.held_by(workload.pod, node.ledger)
                exclusive = node.kubelet.of_pod(workload.owner) or (held.cpus if held else NO_CPUS)
                pinned |= exclusive
                shared_use += 0 if exclusive else cpus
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
        for workload in self._watched:
            used_s = grown("used_s", workload.cgroup)
            waited_s = grown("waited_s", workload.cgroup)
            self._used_cpus[workload.cgroup] = (used_s or 0) / elapsed_s
            if waited_s is None and (earlier := before.thread_waits_s.get(workload.cgroup)):
                threads = now.thread_waits_s.get(workload.cgroup, {}).items()
                waited_s = sum(max(wait - earlier.get(tid, wait), 0) for tid, wait in threads)
            # Waiting for its own quota counts as pressure too, and is not batch work's doing.
            is_throttled = any(grown("throttled", key) for key in workload.cgroups)
            if waited_s is None or used_s is None or is_throttled:
                continue
            if used_s > _IDLE_CPUS * elapsed_s:
                found[workload.title] = ServiceDelay(waited_s, used_s)
        batch = sum(grown("used_s", root) or 0 for root in self._batch_roots) / elapsed_s
        return Reading(now.at_s, elapsed_s, max(batch - self._bystanders_cpus, 0), found)

    def _batch_use(self, now: _Sample, before: _Sample) -> dict[str, float]:
        """Return the CPUs that each batch workload has used, by its plan's owner."""
        use: dict[str, float] = {}
        for workload in self._batch:
            used_s = growth(now.used_s.get(workload.cgroup), before.used_s.get(workload.cgroup))
            if used_s is not None:
                use[workload.owner] = use.get(workload.owner, 0) + used_s / (now.at_s - before.at_s)
        return use

    def _note_crowding(self, inputs: ProtectionInputs, batch_cpus: float) -> None:
        """Notice when services fill the node, so that priority alone starves batch work."""
        whole = inputs.seen.tick.usage(NODE)
        cpus = len(inputs.node.host.cpus)
        is_full = bool(whole and whole.cores and whole.cores > _FULL * cpus)
        is_so = is_full and batch_cpus < _NEXT_TO_NOTHING * cpus
        self._is_crowded_out = self._crowded_out.note(is_so, inputs.now_s)

    # --- Deciding ---

    def _decision(self, inputs: ProtectionInputs, loop: FeedbackLoop) -> Decision:
        node = inputs.node
        taken = self._service_cores
        terms = loop.share, taken.pinned, taken.shared, node.pools
        if terms != self._cpus[0]:
            uncut = cpu.cpus_for(None, taken, node)
            self._cpus = terms, cpu.cpus_for(loop.share, taken, node), uncut
        _, cpus, uncut = self._cpus
        limit = None
        for_spared = None
        if loop.spared and uncut != cpu.pool_of(node):
            for_spared = Limit(uncut, _format_cores(taken))
        if cpus and cpus != cpu.pool_of(node):
            limit = Limit(cpus, loop.reason if loop.share is not None else _format_cores(taken))
        starved = []
        if loop.is_starved or self._is_crowded_out:
            stalls = (
                (workload, inputs.seen.pressure.get(workload.cgroup, {}))
                for workload in inputs.workloads.batch
            )
            waits = ((workload, stall.get(("cpu", "some"))) for workload, stall in stalls)
            starved = [
                workload.owner
                for workload, wait in waits
                if (wait.avg10 > 50 if wait else loop.is_starved)
            ]
        limits = BatchLimits(
            cpus=limit, spared_on_cpus=frozenset(loop.spared), spared_cpus=for_spared
        )
        return Decision(limits, [limit.reason] if limit else [], starved)


def _format_wait(share: float) -> str:
    return f"{share:.0%} as long as it ran"


def _format_cpus(cpus: float) -> str:
    return f"{1000 * cpus:.0f}m"


def _format_cores(taken: ServiceCores) -> str:
    parts = [f"the cores of CPUs {taken.pinned}"] if taken.pinned else []
    parts += [f"{taken.shared} of the shared pool's cores"] if taken.shared else []
    return f"batch work leaves {' and '.join(parts)} to busy services, since cookies are not used"
