"""The last half hour of CPU and memory use, in a fixed amount of memory. No I/O."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Collection, Sequence
from itertools import filterfalse
from typing import NamedTuple

# The two series that each key has.
CPU = 0
MEMORY = 1
WINDOWS_S = (300, 600, 1800)
_MOST_SLOTS = 1800


class Summary(NamedTuple):
    avg: float
    p50: float
    p90: float
    p95: float
    p99: float


class History:
    """Ring buffers that share one time axis. `put` every key's figures, and then `advance`."""

    def __init__(self, span_s: float, interval_s: float) -> None:
        self._step_s = max(interval_s, span_s / _MOST_SLOTS)
        self._span_s = span_s
        self._slots = math.ceil(span_s / self._step_s) + 1  # one is being filled
        self._times = array("d", [-math.inf]) * self._slots
        self._cursor = 0
        self._rings: dict[str, tuple[array[float], array[float]]] = {}

    def put(self, key: str, cores: float | None, memory_bytes: float | None) -> None:
        if not (rings := self._rings.get(key)):
            rings = self._rings[key] = self._empty(), self._empty()
        rings[CPU][self._cursor] = math.nan if cores is None else cores
        rings[MEMORY][self._cursor] = math.nan if memory_bytes is None else memory_bytes

    def advance(self, at_s: float, keys: Collection[str]) -> None:
        """Keep what was put, unless the last slot is too recent. Forget all but `keys`."""
        for key in self._rings.keys() - keys:
            del self._rings[key]
        if at_s - self._times[self._cursor - 1] >= self._step_s * 0.9:  # timers are not exact
            self._times[self._cursor] = at_s
            self._cursor = (self._cursor + 1) % self._slots
            self._times[self._cursor] = -math.inf

    def forget_memory(self) -> None:
        """Drop the memory series, because the definition of memory in use has changed."""
        self._rings = {key: (rings[CPU], self._empty()) for key, rings in self._rings.items()}

    def mean(self, key: str, series: int, window_s: float, now_s: float) -> float | None:
        if key not in self._rings:
            return None
        values: Sequence[float] = self._window(self._rings[key][series], window_s, now_s)
        if math.isnan(sum(values)):
            values = list(filterfalse(math.isnan, values))
        return math.fsum(values) / len(values) if values else None

    def summary(self, key: str, series: int, window_s: float, now_s: float) -> Summary | None:
        """Return the mean and percentiles, or None until the samples span half of the window."""
        samples = self._samples(key, series, window_s, now_s)
        if not samples or max(samples)[0] - min(samples)[0] < window_s / 2:
            return None
        values = sorted(value for _, value in samples)
        ranks = (max(len(values) * percent // 100 - 1, 0) for percent in (50, 90, 95, 99))
        return Summary(math.fsum(values) / len(values), *(values[rank] for rank in ranks))

    def _samples(
        self, key: str, series: int, window_s: float, now_s: float
    ) -> list[tuple[float, float]]:
        if not (rings := self._rings.get(key)):
            return []
        times, values = (
            self._window(ring, window_s, now_s) for ring in (self._times, rings[series])
        )
        return [pair for pair in zip(times, values, strict=True) if not math.isnan(pair[1])]

    def _window(self, ring: "array[float]", window_s: float, now_s: float) -> "array[float]":
        """Return a ring's slots within the window, oldest first."""
        cursor = self._cursor
        since_s = now_s - min(window_s, self._span_s)
        oldest_first = range(cursor - self._slots, cursor)
        too_old = bisect_right(oldest_first, since_s, key=self._times.__getitem__)
        return (ring[cursor:] + ring[:cursor])[too_old:]

    def _empty(self) -> "array[float]":
        return array("f", [math.nan]) * self._slots
