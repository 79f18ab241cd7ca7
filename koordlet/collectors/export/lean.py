"""The lean scrape: the series that the dashboards and the alerts need, and few others. No I/O.

Every pod has its classes, its CPU and its memory. For the rest, the dashboards show the top ten
and the alerts look for the worst, so only the pods that rank highest are given. Services and
best-effort pods are ranked apart, since throttled batch work would crowd out a service in trouble.
"""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from koordlet.api.classes import Qos
from koordlet.collectors.export import exposition, series
from koordlet.collectors.metric_store import Snapshot
from koordlet.collectors.targets import ScrapeTargets, Target, TargetKind
from koordlet.control.pacing import sliced

RANKED_PODS = 15  # of the services, and as many again of the best-effort pods
_HALF_LIFE_S = 60  # of a counter's growth, as it counts for the ranking

_OF_EVERY_POD = ("info", "cpu_usage_seconds_total", "memory_usage_bytes")
_THROTTLING = ("cpu_periods_total", "cpu_throttled_periods_total", "cpu_throttled_seconds_total")
_GPUS = ("gpu_utilization_ratio", "gpu_memory_used_bytes")
# What pods are ranked by, and the families that a high rank earns.
_FAMILIES_BY_RANKING = {
    "throttling": _THROTTLING,
    # Waiting includes being throttled, so the alert on the one has to rule out the other.
    "waiting": ("cpu_wait_seconds_total", *_THROTTLING),
    "disk": ("disk_bytes_total",),
    "network": ("network_bytes_total",),
    "cold memory": ("cold_memory_bytes",),
    "cpi": ("cycles_per_instruction",),
    "gpu time": _GPUS,
    "gpu memory": _GPUS,
    "io some avg10": ("psi",),
    "memory some avg10": ("psi",),
    "memory full avg60": ("psi",),
}
_STALLS = (("io", "some", "avg10"), ("memory", "some", "avg10"), ("memory", "full", "avg60"))
_read_stalls = series.chosen_pressure(_STALLS)


class _RecentGrowth:
    """How much counters have grown lately. Older growth fades."""

    def __init__(self) -> None:
        self._at_s = 0.0
        self._kept_share = 0.0
        self._before: dict[tuple[str, str], tuple[float, float]] = {}  # the total, and the growth
        self._now: dict[tuple[str, str], tuple[float, float]] = {}

    def advance(self, now_s: float) -> None:
        """Begin a scrape. Counters that the last one did not have are forgotten."""
        self._kept_share = 0.5 ** ((now_s - self._at_s) / _HALF_LIFE_S)
        self._at_s = now_s
        self._before = self._now
        self._now = {}

    def of(self, name: str, key: str, total: float | None) -> float:
        if not total:
            return 0
        # A total that is first seen may be years old, and would outrank what is happening now.
        earlier, growth = self._before.get((name, key), (total, 0))
        growth = growth * self._kept_share + max(total - earlier, 0)
        self._now[name, key] = total, growth
        return growth


class LeanScrape:
    def __init__(self) -> None:
        self._growth = _RecentGrowth()
        self._one_at_a_time = asyncio.Lock()  # each scrape goes on from the last one's counters

    async def render(
        self, snapshot: Snapshot, targets: ScrapeTargets, now_s: float
    ) -> Iterator[str]:
        pods = targets.of(TargetKind.POD)
        async with self._one_at_a_time:
            self._growth.advance(now_s)
            figures = {pod.key: self._figures(snapshot, pod) async for pod in sliced(pods)}
        chosen = {name: {pod.key for pod in pods} for name in _OF_EVERY_POD}
        async for ranking, names in sliced(_FAMILIES_BY_RANKING.items()):
            highest = _highest(pods, {key: of[ranking] for key, of in figures.items()})
            for name in names:
                chosen.setdefault(name, set()).update(highest)
        return _render(snapshot, targets, chosen)

    def _figures(self, snapshot: Snapshot, pod: Target) -> dict[str, float]:
        """Return what a pod is ranked by."""
        key = pod.key
        growth = self._growth.of
        usage = snapshot.tick.usage(key)
        disks = snapshot.disks.get(key)
        disk_bytes = (disks.read_bytes or 0) + (disks.written_bytes or 0) if disks else 0
        cards = snapshot.gpus.get(key, {}).values()
        figures = {
            "throttling": max(self._throttled_share(snapshot, part) for part in (key, *pod.parts)),
            "waiting": growth("waiting", key, snapshot.wait_s(key)),
            "disk": growth("disk", key, disk_bytes),
            "network": growth("network", key, sum(snapshot.traffic.get(key, ()))),
            "cold memory": usage.cold.total_bytes if usage and usage.cold else 0,
            "cpi": snapshot.cpi(key) or 0,
            "gpu time": sum(card.busy_share or 0 for card in cards),
            "gpu memory": sum(card.memory_bytes or 0 for card in cards),
        }
        stalls = snapshot.pressure.get(key, {})
        for resource, degree, precision in _STALLS:
            stall = stalls.get((resource, degree))
            figures[f"{resource} {degree} {precision}"] = getattr(stall, precision, 0)
        return figures

    def _throttled_share(self, snapshot: Snapshot, key: str) -> float:
        counters = snapshot.tick.counters.get(key)
        if not (counters and counters.throttled_periods):
            return 0
        throttled = self._growth.of("throttled", key, counters.throttled_periods)
        # One more period, so that the share of a cgroup that has gone idle fades too.
        return throttled / (self._growth.of("periods", key, counters.periods) + 1)


def _highest(pods: Iterable[Target], figures: Mapping[str, float]) -> list[str]:
    """Return the keys of the pods that rank highest. Ties keep their order, and so their series."""
    keys_by_class = defaultdict(list)
    for target in pods:
        is_best_effort = bool(target.pod and target.pod.qos is Qos.BE)
        keys_by_class[is_best_effort].append(target.key)
    return [
        key
        for keys in keys_by_class.values()
        for key in heapq.nlargest(RANKED_PODS, keys, key=figures.__getitem__)
    ]


def _render(
    snapshot: Snapshot, targets: ScrapeTargets, chosen: Mapping[str, set[str]]
) -> Iterator[str]:
    """`chosen` has the keys of the pods to give, by family."""
    pods = targets.of(TargetKind.POD)
    for family in (*series.INTERNAL, *series.EXTERNAL):
        keys = chosen.get(family.name, ())
        given = [pod for pod in pods if pod.key in keys]
        for level in family.levels:
            read = family.read
            members = targets.of(level)
            if level is TargetKind.POD:
                members = given
                read = _read_stalls if family.name == "psi" else read
            elif level is TargetKind.CONTAINER:
                parts = {part for pod in given for part in pod.parts if family.name in _THROTTLING}
                members = [container for container in members if container.key in parts]
            rows = ((target.labels, read(snapshot, target)) for target in members)
            yield from exposition.family(f"koordlet_{level}_{family.name}", family.meaning, rows)
