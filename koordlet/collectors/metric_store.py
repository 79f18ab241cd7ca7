"""The latest samples. Collectors post them, and readers take snapshots that never change."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from koordlet.api.colocation import MemoryPolicy
from koordlet.collectors import usage
from koordlet.collectors.prediction.peaks import Forecast
from koordlet.model.pod import Container, Pod
from koordlet.model.sample import (
    NODE,
    Cold,
    Counters,
    DiskIo,
    GpuUse,
    NumaMemory,
    Pressure,
    Traffic,
    Usage,
)


@dataclass(frozen=True, slots=True)
class ColdScan:
    mechanism: str
    found: Mapping[str, Cold]  # by cgroup


@dataclass(frozen=True, slots=True)
class Tick:
    """One sampling of CPU and memory."""

    policy: MemoryPolicy = MemoryPolicy.WITHOUT_CACHE
    counters: Mapping[str, Counters] = field(default_factory=dict)
    earlier: Mapping[str, Counters] = field(default_factory=dict)
    scan: ColdScan | None = None  # without one, cold memory is estimated
    computed: dict[str, Usage] = field(default_factory=dict)  # for all but containers
    _on_demand: dict[str, Usage] = field(default_factory=dict)

    @property
    def cold_mechanism(self) -> str:
        return self.scan.mechanism if self.scan else usage.ESTIMATE

    def usage(self, key: str) -> Usage | None:
        known = self.computed.get(key) or self._on_demand.get(key)
        if not known and (now := self.counters.get(key)):
            known = self._on_demand[key] = self.usage_from(key, now, self.earlier.get(key))
        return known

    def usage_from(self, key: str, now: Counters, before: Counters | None) -> Usage:
        if not self.scan:
            return usage.usage_of(now, before, usage.estimate_cold(now))
        return usage.usage_of(now, before, self.scan.found.get("/" if key == NODE else key))

    def was_throttled(self, pod: Pod, containers: Iterable[Container]) -> bool:
        """Return whether the pod's cgroup or any of these containers' was throttled.

        A pod's quota is the sum of its containers', and either may be the first to run out. Only
        that one counts it, and which it is depends on when their periods happened to begin.
        """
        uses = (
            self.usage(key or "")
            for key in (pod.cgroup, *(container.cgroup for container in containers))
        )
        return any(use and use.throttled_share for use in uses)

    def memory_bytes(self, key: str) -> float | None:
        used = self.usage(key)
        return used.memory.under(self.policy) if used and used.memory else None


@dataclass(frozen=True, slots=True)
class CounterRates:
    """The last two readings of some counters. Few rates are asked for, so none is kept."""

    at_s: float = 0
    elapsed_s: float = 0
    now: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    before: Mapping[str, Sequence[float | None]] = field(default_factory=dict)

    def after(self, reading: Mapping[str, Sequence[float | None]], at_s: float) -> "CounterRates":
        return CounterRates(at_s, at_s - self.at_s, reading, self.now)

    def of(self, key: str, column: int) -> float | None:
        now = self.now.get(key)
        before = self.before.get(key)
        return usage.rate(now[column], before[column], self.elapsed_s) if now and before else None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The samples at one moment, mostly by target key. Expired samples are missing."""

    tick: Tick = field(default_factory=Tick)
    scan: ColdScan | None = None
    pressure: Mapping[str, Pressure] = field(default_factory=dict)
    disks: Mapping[str, DiskIo] = field(default_factory=dict)
    node_disks: DiskIo | None = None
    traffic: Mapping[str, Traffic] = field(default_factory=dict)
    disk_rates: CounterRates = field(default_factory=CounterRates)
    traffic_rates: CounterRates = field(default_factory=CounterRates)
    numa_spread: Mapping[str, Mapping[int, NumaMemory]] = field(default_factory=dict)
    numa_bytes: Mapping[str, Mapping[int, float]] = field(default_factory=dict)  # node and system
    numa_cores: Mapping[str, Mapping[int, float]] = field(default_factory=dict)  # node and system
    events: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # a second, by name
    gpus: Mapping[str, Mapping[str, GpuUse]] = field(default_factory=dict)  # by the card's id
    # By resctrl group, then event and cache id: bytes, or bytes a second.
    caches: Mapping[str, Mapping[tuple[str, int], float]] = field(default_factory=dict)
    forecast: Forecast | None = None

    def wait_s(self, key: str) -> float | None:
        """Return the total time in which some of a target's tasks were runnable but had no CPU."""
        if stall := self.pressure.get(key, {}).get(("cpu", "some")):
            return stall.total_s
        counters = self.tick.counters.get(key)
        return counters.run_queue_s if counters else None

    def memory_by_numa_node(self, key: str) -> Mapping[int, float]:
        if known := self.numa_bytes.get(key):
            return known
        hot = self.tick.policy is MemoryPolicy.WITH_HOT_CACHE
        used = self.tick.usage(key) if hot else None
        spread = self.numa_spread.get(key, {})
        return usage.by_numa_node(spread, used and used.memory, self.tick.policy)

    def cpi(self, key: str) -> float | None:
        rates = self.events.get(key, {})
        return rates["cycles"] / rates["instructions"] if rates.get("instructions") else None


class MetricStore:
    def __init__(self, expiry_s: float) -> None:
        self._expiry_s = expiry_s
        self._posted: dict[str, tuple[Any, float]] = {}
        self._tick_triggers: list[asyncio.Event] = []

    def post(self, next_due_s: float, **fields: Any) -> None:
        """Store some of Snapshot's fields, with the time when their next values are due."""
        for name, value in fields.items():
            self._posted[name] = value, next_due_s + self._expiry_s
        if "tick" in fields:
            for trigger in self._tick_triggers:
                trigger.set()

    def tick_trigger(self) -> asyncio.Event:
        """Make a trigger that is set after each sampling of CPU and memory."""
        self._tick_triggers.append(trigger := asyncio.Event())
        return trigger

    def snapshot(self, now_s: float) -> Snapshot:
        return Snapshot(**{k: value for k, (value, end_s) in self._posted.items() if now_s < end_s})
