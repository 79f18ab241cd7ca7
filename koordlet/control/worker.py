"""Run calls that may block on other threads, so that the event loop never blocks.

Workers share one pool of threads. It grows only while every thread is busy, so a call that is stuck
on a dead disk holds up just its own worker. Unlike an executor's threads, these are not joined at
exit, so such a call cannot keep the daemon from stopping either.
"""

import asyncio
import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, TypeVarTuple

P = ParamSpec("P")
T = TypeVar("T")
Args = TypeVarTuple("Args")
_Job = Callable[[], None]

_IDLE_THREAD_S = 15


class _ThreadPool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The thread that worked last is used first, so that spare ones time out.
        self._idle: list[queue.SimpleQueue[_Job]] = []

    def start(self, job: _Job) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
                return
        inbox = queue.SimpleQueue[_Job]()
        inbox.put(job)
        threading.Thread(target=self._serve, args=[inbox], name="worker", daemon=True).start()

    def _serve(self, inbox: queue.SimpleQueue[_Job]) -> None:
        while True:
            try:
                job = inbox.get(timeout=_IDLE_THREAD_S)
            except queue.Empty:
                with self._lock:
                    if inbox in self._idle:  # otherwise it has just been given a job
                        self._idle.remove(inbox)
                        return
                continue
            job()
            with self._lock:
                self._idle.append(inbox)


_POOL = _ThreadPool()


class Worker:
    """Runs calls in the order given, by default one at a time."""

    def __init__(self, at_once: int = 1) -> None:
        self._lock = threading.Lock()
        self._jobs: deque[_Job] = deque()
        self._free_slots = at_once

    def submit(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> futures.Future[T]:
        """Queue a call, from any thread."""
        future: futures.Future[T] = futures.Future()
        future.set_running_or_notify_cancel()  # it runs even if its caller stops waiting
        self._enqueue(partial(call, *args, **kwargs), future.set_result, future.set_exception)
        return future

    def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """Queue a call from the event loop, at half the cost of wrapping what `submit` returns."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def settle(setter: Callable[[Any], None], outcome: object) -> None:
            if not future.done():
                setter(outcome)

        self._enqueue(
            partial(call, *args, **kwargs),
            lambda result: call_on_loop(loop, settle, future.set_result, result),
            lambda error: call_on_loop(loop, settle, future.set_exception, error),
        )
        return future

    def drain(self, timeout_s: float) -> None:
        """Block until the queued calls have finished, for at most `timeout_s`."""
        futures.wait([self.submit(lambda: None)], timeout_s)

    def _enqueue(
        self,
        call: Callable[[], T],
        on_result: Callable[[T], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        def job() -> None:
            try:
                on_result(call())
            except Exception as error:
                on_error(error)

        with self._lock:
            self._jobs.append(job)
            if not self._free_slots:
                return
            self._free_slots -= 1
        _POOL.start(self._work)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._free_slots += 1
                    return
                job = self._jobs.popleft()
            job()


def call_on_loop(
    loop: asyncio.AbstractEventLoop, call: Callable[[*Args], object], *args: *Args
) -> None:
    """Schedule a call from any thread. At shutdown, once the loop has closed, it is dropped."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(call, *args)
