"""Find each window's blames, and hand them to the history, the metrics and the Events."""

import asyncio
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from koordlet.attribution.summary import RecentBlames
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.metric_store import Snapshot
from koordlet.control.faults import contained
from koordlet.control.pacing import CpuMeter
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.kernel import Kernel
from koordlet.model.blame import Blame, CauseKind, Episode
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.node import NodeState
from koordlet.model.sample import Amount
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.controllers import workloads
from koordlet.node.controllers.attribution.caches import CacheAttributor
from koordlet.node.controllers.attribution.cpu import CpuAttributor
from koordlet.node.controllers.attribution.disks import DiskAttributor, DiskBlames
from koordlet.node.controllers.attribution.harm_events import HarmEvents
from koordlet.node.controllers.attribution.memory import MemoryAttributor
from koordlet.node.controllers.attribution.network import NetworkAttributor
from koordlet.node.controllers.attribution.readings import WindowReader
from koordlet.node.controllers.attribution.tracing import Tracing, attribution_status
from koordlet.node.controllers.workloads import Workload, Workloads
from koordlet.node.history.recorder import HistoryRecorder
from koordlet.node.state.store import NodeStore
from koordlet.qos.registry import ATTRIBUTION

_WINDOW_S = 1.9  # It ends at a sample of the collectors', so it is usually two seconds.
# On a node with hundreds of busy pods, windows grow longer to keep within this.
_BUDGET_CPUS = 0.006
_LONGEST_WINDOW_S = 14
_CPU_FOR_A_BLAME_S = 50e-6  # to publish and store it
_SETTLE_S = 0.1  # after a pod has changed, so that its hooks come first
_LIST_UNITS_S = 5


class AttributionController:
    def __init__(
        self,
        store: NodeStore,
        context: CollectorContext,
        kernel: Kernel,
        tracing: Tracing,
        history: HistoryRecorder,
        cluster: ClusterContext | None,
        interfaces: Sequence[str],
    ) -> None:
        self._store = store
        self._context = context
        self._history = history
        self._metrics = context.metrics.attribution
        self._events = HarmEvents(cluster) if cluster else None
        self._worker = Worker()
        self._is_on = store.node.options.gates.allow(ATTRIBUTION)
        self.node_name = context.metrics.node_name
        self._status = attribution_status(kernel.cgroups, store.node.options.gates)
        self._tracer_status = tracing.status
        self._reader = WindowReader(kernel.cgroups)
        self._cpu = CpuAttributor(kernel.cgroups, tracing.tracer)
        self._memory = MemoryAttributor(kernel.cgroups)
        self._disks = DiskAttributor(kernel)
        self._network = NetworkAttributor(kernel, interfaces)
        self._caches = CacheAttributor()
        self._tenants = Workloads()
        self._workloads: Sequence[Workload] = ()  # with systemd's units. Only the worker uses it.
        self._listed_from: object = None
        self._pods_changed = asyncio.Event()
        self._window_began_s: float | None = None
        self._window_s = _WINDOW_S
        self.recent = RecentBlames()
        self.batch_use = Amount(0, 0)

    # --- For the operator ---

    def statuses(self) -> list[FeatureStatus]:
        return [
            replace(status, action="measuring") for status in (self._status, self._tracer_status)
        ]

    def suffering(self) -> list[Blame]:
        """Return the worst cause for each service that is suffering, the worst service first."""
        services = self._titles_of_services()
        return [blame for title, blame in self.recent.suffering().items() if title in services]

    def _titles_of_services(self) -> set[str]:
        return {workload.title for workload in self._tenants.services}

    # --- Running ---

    def start(self, supervisor: Supervisor) -> None:
        def on_event(*_: object) -> None:
            if self._sources_of_workloads() != self._listed_from:
                self._pods_changed.set()

        self._store.subscribe(on_event)
        supervisor.periodic("list-workloads", _LIST_UNITS_S, self._list, trigger=self._pods_changed)
        sampled = self._context.samples.tick_trigger()
        supervisor.periodic("attribute", None, self._step, trigger=sampled)

    def _sources_of_workloads(self) -> object:
        node = self._store.node
        return self._store.revision, node.policy, node.units

    async def _list(self) -> None:
        """Follow the workloads. Until the tracer knows a new pod, it counts as the system."""
        await self._context.clock.sleep(_SETTLE_S)
        store = self._store
        self._pods_changed.clear()
        self._listed_from = self._sources_of_workloads()
        tenants = workloads.workloads_of(store.node, store.running_pods(), (), self._tenants)
        self._tenants = tenants
        named = (*tenants.services, *tenants.batch, *tenants.bystanders)
        if self._is_on:
            await self._worker.run(self._watch, named, store.node)

    def _watch(self, named: Sequence[Workload], node: NodeState) -> None:
        taken = [workload.cgroup for workload in named]
        taken += [node.host.kubepods.path] if node.host.kubepods else []
        units = workloads.units_apart_from(taken, node, self._context.cgroups)
        self._workloads = (*named, *(Workload("", posixpath.basename(key), key) for key in units))
        self._cpu.watch(self._workloads)

    async def _step(self) -> None:
        now_s = self._context.clock.now_s()
        began_s = self._window_began_s
        if began_s is not None and now_s - began_s < self._window_s:
            return
        self._window_began_s = now_s
        elapsed_s = now_s - (began_s or now_s)
        seen = self._context.snapshot()
        self._count_gains(seen, elapsed_s)
        if self._is_on:
            blames = await self._worker.run(self._attribute, self._store.node, seen, now_s)
            self._publish(blames, elapsed_s)

    def _attribute(self, node: NodeState, seen: Snapshot, now_s: float) -> list[Blame]:
        meter = CpuMeter()
        blames = []
        if readings := self._reader.read(node, seen, self._workloads, now_s):
            on_disks = DiskBlames([], {})
            with contained("attributing waits for the CPU"):
                blames += self._cpu.blame(readings)
            with contained("attributing waits for disks"):
                on_disks = self._disks.blame(readings)
                blames += on_disks.blames
            with contained("attributing waits for memory"):
                blames += self._memory.blame(readings, on_disks.refault_waits_s)
            with contained("attributing waits for the network"):
                blames += self._network.blame(readings)
            with contained("attributing cache misses"):
                blames += self._caches.blame(readings)
        cost_s = meter.spent_s + _CPU_FOR_A_BLAME_S * len(blames)
        affordable_s = min(max(cost_s / _BUDGET_CPUS, _WINDOW_S), _LONGEST_WINDOW_S)
        self._window_s = min(affordable_s, 1.25 * self._window_s)  # One dear window is no trend.
        return blames

    # --- Reporting ---

    def _count_gains(self, seen: Snapshot, elapsed_s: float) -> None:
        uses = [seen.tick.usage(workload.cgroup) for workload in self._tenants.batch]
        cores = sum(use.cores or 0 for use in uses if use)
        memory_bytes = sum(use.memory.without_cache for use in uses if use and use.memory)
        self.batch_use = Amount(cores, memory_bytes)
        self._history.add_gains(cores * elapsed_s, memory_bytes * elapsed_s)
        self._metrics.batch_core_s.inc(cores * elapsed_s)
        self._metrics.batch_byte_s.inc(memory_bytes * elapsed_s)

    def _publish(self, blames: Sequence[Blame], elapsed_s: float) -> None:
        end_s = datetime.now(UTC).timestamp()
        episodes = [Episode(blame, end_s - elapsed_s, end_s) for blame in blames]
        self.recent.add(episodes, end_s)
        self._history.add_episodes(episodes)
        services = self._titles_of_services() if blames else set()
        between_services = set()
        for blame in blames:
            if blame.victim in services:
                self._metrics.note_stall(blame)
                if blame.kind is CauseKind.NEIGHBOUR and blame.cause.owner in services:
                    self._metrics.note_harm(blame)
                    between_services.add((blame.victim, blame.cause))
        if self._events and between_services:
            self._events.report(self.recent.total_of(*pair) for pair in between_services)
