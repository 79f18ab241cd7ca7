"""A clock that only the test moves."""

import asyncio
import functools
from dataclasses import dataclass

from koordlet.control.clock import Clock
from koordlet.control.health import Health
from koordlet.control.supervisor import Supervisor


@dataclass
class _Timer:
    due_s: float
    callback: object
    is_cancelled: bool = False

    def cancel(self):
        self.is_cancelled = True


class FakeClock(Clock):
    def __init__(self):
        self.time_s = 0
        self._timers = []

    def now_s(self):
        return self.time_s

    def call_later(self, delay_s, callback):
        self._timers.append(timer := _Timer(self.time_s + delay_s, callback))
        return timer

    async def advance(self, seconds=0):
        """Fire each timer at its own time, and let every task run in between."""
        end_s = self.time_s + seconds
        while True:
            for _ in range(50):
                await asyncio.sleep(0)
            self._timers = [timer for timer in self._timers if not timer.is_cancelled]
            timer = min(self._timers, key=lambda timer: timer.due_s, default=None)
            if timer is None or timer.due_s > end_s:
                self.time_s = end_s
                return
            timer.cancel()
            self.time_s = max(self.time_s, timer.due_s)
            timer.callback()


def on_a_loop(test):
    """Make an async test function into one that pytest can run."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def supervising(clock):
    return Supervisor(clock, Health(clock))
