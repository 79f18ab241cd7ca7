"""Runs every loop, in one of three shapes.

    controller   reconcile(key), for each key that is put on a work queue
    periodic     step(), at an interval or when it is triggered
    connection   run(), which lasts as long as a connection does, and is then called again

An exception never ends a loop. A RetryableError is logged once for each cause. Anything else is a
bug, and is reported as a fault. Either way the loop backs off, and its health check fails.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from functools import partial
from typing import Any, Self, TypeVar

from koordlet.control.backoff import Backoff, RetryableError
from koordlet.control.clock import Clock
from koordlet.control.faults import report_fault
from koordlet.control.health import Health, LoopStatus
from koordlet.control.workqueue import WorkQueue

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

# It may return the seconds after which it wants to run again.
Step = Callable[[], Awaitable[float | None]]

_STALLED_AFTER_S = 60
_STEADY_S = 5  # a connection that ends sooner has failed, whatever it says
_DEFAULT_BACKOFF = Backoff()


class Supervisor:
    """An async context manager. Leaving it stops its loops and removes their health checks."""

    def __init__(self, clock: Clock, health: Health) -> None:
        self.clock = clock
        self.health = health
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        for name, task in self._tasks.items():
            task.cancel()
            del self.health.loops[name]
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    def controller(
        self,
        name: str,
        queue: WorkQueue[K],
        reconcile: Callable[[K], Awaitable[float | None]],
        describe: Callable[[K], str] = str,
    ) -> LoopStatus:
        """Reconcile each key on the queue. `reconcile` may return when to requeue its key.

        `describe` names a key's object in the log.
        """
        status = LoopStatus(name, _STALLED_AFTER_S, queue)
        return self._start(
            status, partial(self._run_controller, status, queue, reconcile, describe)
        )

    def periodic(
        self,
        name: str,
        interval_s: float | None,
        step: Step,
        *,
        trigger: asyncio.Event | None = None,
        start_after_s: float = 0,
        backoff: Backoff = _DEFAULT_BACKOFF,
        stalled_after_s: float = _STALLED_AFTER_S,
    ) -> LoopStatus:
        """Run a step at an interval. Setting `trigger` runs it early.

        With no interval, only the trigger runs it.
        """
        status = LoopStatus(name, stalled_after_s)
        wake = trigger or asyncio.Event()

        async def run() -> None:
            failures = 0
            delay_s = None if interval_s is None else start_after_s
            while True:
                if delay_s is None:
                    await wake.wait()
                elif delay_s > 0:
                    await self.clock.sleep(delay_s, until=wake)
                wake.clear()
                started_s = self.clock.now_s()
                delay_s, error = await self._attempt(status, step())
                self._note(status, error)
                failures = failures + 1 if error else 0
                if error:
                    await self._back_off(backoff, failures, error)
                    delay_s = 0
                elif delay_s is None and interval_s is not None:
                    # A step that is slower than its interval must not run back to back.
                    delay_s = max(started_s + interval_s - self.clock.now_s(), interval_s / 2)

        return self._start(status, run)

    def connection(self, name: str, run: Step, backoff: Backoff = _DEFAULT_BACKOFF) -> LoopStatus:
        """Call `run` again whenever it ends. Once connected, it should clear its own error."""
        status = LoopStatus(name, math.inf)

        async def reconnect() -> None:
            failures = 0
            while True:
                started_s = self.clock.now_s()
                _, error = await self._attempt(status, run())
                self._note(status, error)
                was_steady = self.clock.now_s() - started_s > _STEADY_S
                failures = 1 if was_steady else failures + 1
                await self._back_off(backoff, failures, error)

        return self._start(status, reconnect)

    def _start(
        self, status: LoopStatus, run: Callable[[], Coroutine[None, None, None]]
    ) -> LoopStatus:
        if status.name in self.health.loops:
            raise ValueError(f"two loops are named {status.name}")
        self.health.loops[status.name] = status
        self._tasks[status.name] = asyncio.create_task(run(), name=status.name)
        return status

    async def _run_controller(
        self,
        status: LoopStatus,
        queue: WorkQueue[K],
        reconcile: Callable[[K], Awaitable[float | None]],
        describe: Callable[[K], str],
    ) -> None:
        failures = 0
        blocked: set[K] = set()  # the keys whose last run met an error that would stop every write
        try:
            while True:
                key = await queue.get()
                subject = describe(key)
                requeue_after_s, error = await self._attempt(status, reconcile(key), subject)
                if isinstance(error, RetryableError) and not error.is_particular:
                    # The other keys would fail too, so the whole controller waits.
                    failures += 1
                    blocked.add(key)
                    self._note(status, error)
                    queue.add(key)
                    await self._back_off(_DEFAULT_BACKOFF, failures, error)
                    continue
                failures = 0
                blocked.discard(key)
                # A key that had nothing to write does not show that the error is over.
                if not blocked:
                    self._note(status, None if isinstance(error, RetryableError) else error)
                if error is None:
                    queue.retries.forget(key)
                else:
                    if queue.retries.failed(key, str(error)) and isinstance(error, RetryableError):
                        log.log(error.log_level, "%s: %s", subject, error)
                    requeue_after_s = queue.retries.wait_s(key)
                if requeue_after_s is not None:
                    queue.add_after(key, requeue_after_s)
                await asyncio.sleep(0)  # a long queue must not hold up hooks or the scheduler
        finally:
            queue.cancel_timers()

    async def _attempt(
        self, status: LoopStatus, work: Awaitable[float | None], subject: str = ""
    ) -> tuple[float | None, Exception | None]:
        """Return what one run returned, or else what it raised."""
        status.busy_since_s = self.clock.now_s()
        try:
            return await work, None
        except Exception as error:
            status.failures += 1
            if not isinstance(error, RetryableError):
                report_fault(f"{status.name}, for {subject}" if subject else status.name, error)
            return None, error
        finally:
            status.runs += 1
            status.busy_since_s = None
            status.has_run.set()

    def _note(self, status: LoopStatus, error: Exception | None) -> None:
        is_routine = isinstance(error, RetryableError) and error.log_level == logging.DEBUG
        if not is_routine:
            self.health.note(status.name, error)

    async def _back_off(self, backoff: Backoff, failures: int, error: Exception | None) -> None:
        asked_s = error.wait_s if isinstance(error, RetryableError) else 0
        await self.clock.sleep(asked_s + backoff.delay_s(failures))


async def until_first(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run jobs until the first one ends, and cancel the others. Raise what that one raises."""
    tasks = list(map(asyncio.create_task, jobs))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
