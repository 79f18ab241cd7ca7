"""Summarise the history into one report of recent usage."""

from collections.abc import Iterable, Sequence

from koordlet.collectors.history import CPU, MEMORY, History, Summary
from koordlet.collectors.metric_store import Snapshot
from koordlet.collectors.sampler import gpu_key, numa_key
from koordlet.collectors.targets import ScrapeTargets, TargetKind
from koordlet.control.pacing import sliced
from koordlet.model.cluster import Aggregates, UsageReport, Use
from koordlet.model.sample import NODE, SYSTEM, Amount, GpuUse


class Summariser:
    def __init__(self, history: History, snapshot: Snapshot, window_s: float, now_s: float) -> None:
        self._history = history
        self._snapshot = snapshot
        self._window_s = window_s
        self._now_s = now_s

    async def report(
        self, targets: ScrapeTargets, numa_nodes: Iterable[int], windows_s: Sequence[float]
    ) -> UsageReport | None:
        """Build the report, or return None if the node is not being measured now."""
        node = self._use(NODE)
        system = self._use(SYSTEM)
        if not (node and system and self._snapshot.tick.memory_bytes(SYSTEM) is not None):
            return None
        pods = []
        applications = []
        numa = {}
        async for target in sliced(targets.of(TargetKind.POD, TargetKind.APPLICATION)):
            if (use := self._use(target.key)) and target.pod:
                pods.append((target.pod, use))
            elif use and target.application:
                applications.append((target.application, use))
        async for zone in sliced(numa_nodes):
            by_node, by_system = (self._amount(numa_key(key, zone)) for key in (NODE, SYSTEM))
            if by_node and by_system:
                numa[zone] = by_node, by_system
        outlook = self._snapshot.forecast.cautious if self._snapshot.forecast else None
        return UsageReport(
            node,
            system,
            pods,
            applications,
            await self._aggregates(NODE, windows_s),
            await self._aggregates(SYSTEM, windows_s),
            numa,
            *(outlook or ()),
        )

    def _means(self, key: str) -> tuple[float | None, float | None]:
        mean = self._history.mean
        window_s = self._window_s
        now_s = self._now_s
        return mean(key, CPU, window_s, now_s), mean(key, MEMORY, window_s, now_s)

    def _amount(self, key: str) -> Amount | None:
        cores, memory = self._means(key)
        return None if cores is None or memory is None else Amount(cores, memory)

    def _use(self, key: str) -> Use | None:
        cards = self._snapshot.gpus.get(key, {})
        gpus = {card: GpuUse(*self._means(gpu_key(key, card))) for card in cards}
        return Use(amount, gpus) if (amount := self._amount(key)) else None

    async def _aggregates(self, key: str, windows_s: Sequence[float]) -> Aggregates:
        found = {}
        async for window_s in sliced(windows_s):
            cores = self._history.summary(key, CPU, window_s, self._now_s)
            memory = self._history.summary(key, MEMORY, window_s, self._now_s)
            if cores and memory:
                found[window_s] = dict(
                    zip(Summary._fields, map(Amount, cores, memory), strict=True)
                )
        return found
