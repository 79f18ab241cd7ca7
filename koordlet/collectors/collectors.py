"""All the collectors, and what they can be asked."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from koordlet.collectors import exposition, node_series, series
from koordlet.collectors.board import Board, Snapshot
from koordlet.collectors.caches import CacheCollector
from koordlet.collectors.cold import ColdCollector
from koordlet.collectors.collector import Collector, Context
from koordlet.collectors.events import EventCollector
from koordlet.collectors.forecaster import Forecaster
from koordlet.collectors.gpus import GpuCollector, Heard
from koordlet.collectors.history import History
from koordlet.collectors.metrics import Metrics
from koordlet.collectors.numa import NumaCollector
from koordlet.collectors.options import Collecting
from koordlet.collectors.pressure import PressureCollector
from koordlet.collectors.roster import Roster, RosterKeeper, Source
from koordlet.collectors.sampler import Sampler
from koordlet.collectors.summary import Summariser
from koordlet.collectors.transfers import DiskCollector, NetworkCollector
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters.machine import Machine
from koordlet.host.meters.sweep import raise_descriptor_limit
from koordlet.host.worker import Worker
from koordlet.model.cluster import UsageReport
from koordlet.model.feature import FeatureStatus

_SPARE_DESCRIPTORS = 512  # for sockets, the writer, and files that are opened for a moment
_SAMPLERS_FIRST = 8192  # its files are read ten times as often, and so gain more by staying open
_MOST_FOR_PRESSURE = 4096
_HEAD_START_TICKS = 2.5  # for pods to be known, and to have been read twice
_LONGEST_HEAD_START_S = 5


class Collectors:
    def __init__(
        self,
        options: Collecting,
        source: Source,
        cgroups: Cgroups,
        metrics: Metrics,
        gpu_use: Callable[[], Heard],
        checkpoint: Path | None,
    ) -> None:
        self.history = History(options.history_s, options.sample_interval_s)
        self.context = context = Context(
            options,
            source,
            cgroups,
            Machine(options.proc_root, options.sys_root),
            RosterKeeper(source, metrics.node_name),
            Board(options.expiry_s),
            metrics,
            Worker("details"),
        )
        most_open = raise_descriptor_limit() - _SPARE_DESCRIPTORS - options.perf_descriptors
        for_pressure = min(max(most_open - _SAMPLERS_FIRST, 0), _MOST_FOR_PRESSURE)
        self._sampler = Sampler(context, self.history, max(most_open - for_pressure, 0))
        self._is_running = False
        self._events = EventCollector(context)
        self._slower: list[Collector] = [
            PressureCollector(context, for_pressure),
            NumaCollector(context),
            DiskCollector(context),
            NetworkCollector(context),
            ColdCollector(context),
            CacheCollector(context),
            GpuCollector(context, gpu_use),
            Forecaster(context, checkpoint),
            self._events,
        ]

    def statuses(self) -> list[FeatureStatus]:
        collectors = self._sampler, *self._slower
        found = [*(collector.status() for collector in collectors), self._events.further_status()]
        return [replace(one, action="measuring" * self._is_running) for one in found]

    async def run(self) -> None:
        head_start_s = self.context.options.sample_interval_s * _HEAD_START_TICKS
        self._is_running = True
        with closing(self.context.worker):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._sampler.run())
                await asyncio.sleep(min(head_start_s, _LONGEST_HEAD_START_S))
                for collector in self._slower:
                    tasks.create_task(collector.run())

    async def look(self) -> tuple[Roster, Snapshot]:
        """The roster is as of now, so a pod that has gone is in no answer."""
        return await self.context.roster.current(), self.context.snapshot()

    async def report(self, window_s: float, windows_s: Sequence[float]) -> UsageReport | None:
        """None if the node is not being measured, or its pods' use could be taken for its own."""
        roster, seen = await self.look()
        source = self.context.source
        if not source.knows_pods:
            return None
        summariser = Summariser(self.history, seen, window_s)
        return await summariser.report(roster, source.node.host.topology.nodes, windows_s)

    async def render(self, *, external: bool) -> Iterator[str]:
        """One of Koordinator's two halves of the metrics, in pieces that are quick to make."""
        roster, seen = await self.look()
        name = self.context.metrics.node_name
        node = self.context.source.node
        own = node_series.NodeSeries(name, node, seen, self.history, time.monotonic())

        def pieces() -> Iterator[str]:
            yield from exposition.through_library(own.external() if external else own.internal())
            yield from () if external else own.aggregates()
            yield from series.render(seen, roster, external=external)

        return pieces()
