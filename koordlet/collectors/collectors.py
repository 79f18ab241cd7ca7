"""Start all the collectors, and serve their samples as reports and metrics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from koordlet.collectors.caches import CacheCollector
from koordlet.collectors.cold import ColdCollector
from koordlet.collectors.collector import Collector, CollectorContext
from koordlet.collectors.events import EventCollector
from koordlet.collectors.export import exposition, node_series, series
from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.collectors.export.lean import LeanScrape
from koordlet.collectors.gpus import GpuCollector, GpuReading
from koordlet.collectors.history import History
from koordlet.collectors.metric_store import MetricStore, Snapshot
from koordlet.collectors.numa import NumaCollector
from koordlet.collectors.options import CollectorOptions
from koordlet.collectors.prediction.forecaster import Forecaster
from koordlet.collectors.pressure import PressureCollector
from koordlet.collectors.sampler import Sampler
from koordlet.collectors.summary import Summariser
from koordlet.collectors.targets import NodeReader, ScrapeTargets, TargetDiscovery
from koordlet.collectors.transfers import DiskCollector, NetworkCollector
from koordlet.control.clock import Clock, Timer
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters.machine import NodeMeter
from koordlet.host.meters.sweep import raise_descriptor_limit
from koordlet.model.cluster import UsageReport
from koordlet.model.feature_status import FeatureStatus

_SPARE_DESCRIPTORS = 512  # for sockets, the writer, and files that are opened for a moment
_RESERVED_FOR_SAMPLER = 8192  # it reads ten times as often, so gains more from open files
_MOST_FOR_PRESSURE = 4096
_HEAD_START_TICKS = 2.5  # for pods to be known, and to have been read twice
_LONGEST_HEAD_START_S = 5


class Collectors:
    def __init__(
        self,
        options: CollectorOptions,
        source: NodeReader,
        cgroups: Cgroups,
        metrics: DaemonMetrics,
        clock: Clock,
        gpu_use: Callable[[], GpuReading],
        checkpoint: Path | None,
    ) -> None:
        self.history = History(options.history_s, options.sample_interval_s)
        self.context = context = CollectorContext(
            options,
            source,
            cgroups,
            NodeMeter(options.proc_root, options.sys_root),
            TargetDiscovery(source, metrics.node_name),
            MetricStore(options.expiry_s),
            metrics,
            clock,
            Worker(),
        )
        most_open = raise_descriptor_limit() - _SPARE_DESCRIPTORS - options.perf_descriptors
        for_pressure = min(max(most_open - _RESERVED_FOR_SAMPLER, 0), _MOST_FOR_PRESSURE)
        self._sampler = Sampler(context, self.history, max(most_open - for_pressure, 0))
        self._head_start: Timer | None = None  # set once it is running
        self._lean = LeanScrape()
        self._events = EventCollector(context)
        self._forecaster = Forecaster(context, checkpoint)
        self._slower: list[Collector] = [
            PressureCollector(context, for_pressure),
            NumaCollector(context),
            DiskCollector(context),
            NetworkCollector(context),
            ColdCollector(context),
            CacheCollector(context),
            GpuCollector(context, gpu_use),
            self._forecaster,
            self._events,
        ]

    def statuses(self) -> list[FeatureStatus]:
        collectors = self._sampler, *self._slower
        found = [*(collector.status() for collector in collectors), self._events.further_status()]
        return [replace(status, action="measuring" if self._head_start else "") for status in found]

    def start(self, supervisor: Supervisor) -> None:
        """Start the sampler, and the other collectors once it has samples for them to use."""

        def start_slower() -> None:
            for collector in self._slower:
                collector.start(supervisor)

        self._sampler.start(supervisor)
        head_start_s = self.context.options.sample_interval_s * _HEAD_START_TICKS
        self._head_start = supervisor.clock.call_later(
            min(head_start_s, _LONGEST_HEAD_START_S), start_slower
        )

    def close(self) -> None:
        if self._head_start:
            self._head_start.cancel()
            self._forecaster.close()

    async def look(self) -> tuple[ScrapeTargets, Snapshot]:
        """Return the current scrape targets and samples. A pod that has gone is not a target."""
        return await self.context.targets.current(), self.context.snapshot()

    async def report(self, window_s: float, windows_s: Sequence[float]) -> UsageReport | None:
        """Summarise recent usage.

        Return None if the node is not being measured, or if its pods are not known yet, since their
        usage would then count as the system's.
        """
        targets, snapshot = await self.look()
        source = self.context.source
        if not source.knows_pods:
            return None
        summariser = Summariser(self.history, snapshot, window_s, self.context.clock.now_s())
        return await summariser.report(targets, source.node.host.topology.nodes, windows_s)

    async def render(self, *, external: bool) -> Iterator[str]:
        """Render Koordinator's internal or external metrics, in pieces that are quick to make."""
        targets, snapshot = await self.look()
        of_node = self._node_series(snapshot)

        def pieces() -> Iterator[str]:
            yield from exposition.through_library(
                of_node.external() if external else of_node.internal()
            )
            if not external:
                yield from of_node.aggregates()
            yield from series.render(snapshot, targets, external=external)

        return pieces()

    async def render_lean(self) -> Iterator[str]:
        targets, snapshot = await self.look()
        of_node = self._node_series(snapshot)
        return chain(
            exposition.through_library(of_node.internal(lists_cpus=False)),
            exposition.through_library(of_node.external()),
            await self._lean.render(snapshot, targets, self.context.clock.now_s()),
        )

    def _node_series(self, snapshot: Snapshot) -> node_series.NodeSeries:
        context = self.context
        name = context.metrics.node_name
        now_s = context.clock.now_s()
        return node_series.NodeSeries(name, context.source.node, snapshot, self.history, now_s)
