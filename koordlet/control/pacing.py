"""Keep long work out of the way of hooks, and of the node's workloads."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

SLICE_S = 0.0002  # the longest that a hook should wait for work on the event loop
_BURST_S = 0.002


async def sliced(items: Iterable[T]) -> AsyncIterator[T]:
    """Let the loop look at its sockets now and then. `items` must not change meanwhile.

    A thread would be worse: it would take the interpreter from a hook that had already begun.
    """
    due = time.perf_counter() + SLICE_S
    for item in items:
        yield item
        if time.perf_counter() > due:
            await asyncio.sleep(0)
            due = time.perf_counter() + SLICE_S


class CpuThrottle:
    """Holds the calling thread to a share of a CPU, its time in the kernel included."""

    def __init__(
        self,
        cores: float,
        cpu_clock: Callable[[], float] = time.thread_time,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._cores = cores
        self._cpu_clock = cpu_clock
        self._clock = clock
        self._sleep = sleep
        self._cpu_s = cpu_clock()
        self._at_s = clock()

    def pace(self) -> None:
        if (used_s := self._cpu_clock() - self._cpu_s) >= _BURST_S:
            self._sleep(max(self._at_s + used_s / self._cores - self._clock(), 0))
            self._cpu_s = self._cpu_s + used_s
            self._at_s = self._clock()


class CpuMeter:
    """Measures the CPU time that the calling thread takes from now on."""

    def __init__(self) -> None:
        self._started_s = time.thread_time()

    @property
    def spent_s(self) -> float:
        return time.thread_time() - self._started_s
