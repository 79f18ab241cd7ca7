"""The time and timers, behind one object that a test can replace."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

_TOLERATED_STEP_S = 5


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """Monotonic time. Its timers run on the event loop."""

    def now_s(self) -> float:
        return time.monotonic()

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(delay_s, callback)

    async def sleep(self, delay_s: float, *, until: asyncio.Event | None = None) -> None:
        """Wait for the delay, or until the event is set. Either way the event ends up set."""
        wake = until or asyncio.Event()
        timer = self.call_later(delay_s, wake.set)
        try:
            await wake.wait()
        finally:
            timer.cancel()


class SteadyClock(Clock):
    """Monotonic time that starts at the system's, and so compares with Kubernetes' timestamps."""

    def __init__(self, system_time: Callable[[], float] = time.time) -> None:
        self._system_time = system_time
        self._offset_s = system_time() - time.monotonic()

    def now_s(self) -> float:
        return time.monotonic() + self._offset_s

    @property
    def is_out_of_step(self) -> bool:
        """Whether the system's time has been set, so that this no longer matches timestamps."""
        return abs(self._system_time() - self.now_s()) > _TOLERATED_STEP_S
