"""A thread for calls that may block, so that the event loop never does."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

from koordlet.control.threads import call_on_loop

P = ParamSpec("P")
T = TypeVar("T")
_Settle = Callable[[Any], None]


class Worker:
    """Runs calls one at a time, in order.

    Unlike an executor's, its thread is not joined at exit: one stuck on a dead disk must not
    keep the daemon from stopping.
    """

    def __init__(self, name: str) -> None:
        self._jobs = queue.SimpleQueue[tuple[Callable[[], Any], _Settle, _Settle] | None]()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def submit(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # it runs even if its caller stops waiting
        self._jobs.put((partial(call, *args, **kwargs), future.set_result, future.set_exception))
        return future

    def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """The same for the event loop, at half the cost of wrapping what `submit` returns."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def unless_cancelled(settle: _Settle, outcome: object) -> None:
            if not future.done():
                settle(outcome)

        def on_loop(settle: _Settle, outcome: object) -> None:
            call_on_loop(loop, unless_cancelled, settle, outcome)

        ends = partial(on_loop, future.set_result), partial(on_loop, future.set_exception)
        self._jobs.put((partial(call, *args, **kwargs), *ends))
        return future

    def close(self, timeout_s: float = 0) -> None:
        """Let queued calls finish, waiting for them for at most `timeout_s`."""
        self._jobs.put(None)
        self._thread.join(timeout_s)

    def _serve(self) -> None:
        while job := self._jobs.get():
            call, on_result, on_error = job
            try:
                on_result(call())
            except Exception as error:
                on_error(error)
