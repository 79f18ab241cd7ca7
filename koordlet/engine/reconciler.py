"""Feeds plans to the writer's thread, one owner at a time, so that hooks can go between them."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import ParamSpec, TypeVar

from koordlet.collectors.metrics import Metrics
from koordlet.control.faults import report_fault
from koordlet.control.threads import call_on_loop
from koordlet.host.worker import Worker
from koordlet.model.plan import ABOVE_PODS

P = ParamSpec("P")
T = TypeVar("T")

HOOK_DEADLINE_S = 0.25  # runtimes drop a plugin after 2 s


class Reconciler:
    def __init__(self, job_for: Callable[[str], Callable[[], None] | None], metrics: Metrics):
        """`job_for` plans for an owner, on the loop, and returns what the thread should do."""
        self.worker = Worker("writer")
        self._job_for = job_for
        self._metrics = metrics
        self._dirty: OrderedDict[str, None] = OrderedDict()  # a queue with no repeats
        self._wake = asyncio.Event()
        self._idle = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._timers: dict[str, asyncio.TimerHandle] = {}  # by owner

    def mark(self, owners: Iterable[str]) -> None:
        self._dirty.update(dict.fromkeys(owners))
        if self._dirty:
            self._idle.clear()
            self._wake.set()

    def mark_first(self, *owners: str) -> None:
        """For what is urgent, such as a pod whose hooks are about to come."""
        self.mark(owners)
        for owner in reversed(owners):
            self._dirty.move_to_end(owner, last=False)

    def mark_after(self, owner: str, delay_s: float) -> None:
        """Requeue after a delay, replacing any earlier delay. Safe to call from any thread."""
        call_on_loop(self._loop, self._set_timer, owner, delay_s)

    def _set_timer(self, owner: str, delay_s: float) -> None:
        if earlier := self._timers.get(owner):
            earlier.cancel()
        self._timers[owner] = self._loop.call_later(delay_s, self._timer_ended, owner)

    def _timer_ended(self, owner: str) -> None:
        del self._timers[owner]
        self.mark([owner])

    async def settled(self) -> None:
        """Return once all that was marked has been dealt with."""
        await self._idle.wait()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            while self._dirty:
                owner, _ = self._dirty.popitem(last=False)
                started = time.perf_counter()
                succeeded = await self._reconcile(owner)
                level = "kubeqos" if owner in ABOVE_PODS else "pod"
                self._metrics.note_reconciled(level, time.perf_counter() - started, succeeded)
            self._idle.set()
            await self._wake.wait()

    async def _reconcile(self, owner: str) -> bool:
        try:
            job = self._job_for(owner)
            await (self.worker.run(job) if job else asyncio.sleep(0))
        except Exception as error:  # one pod's fault must not stop the others
            report_fault(f"reconciling {owner}", error)
            return False
        return True

    def after_reply(self, call: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Run a call for a hook that does not wait for it. Not now: it would take the GIL."""
        asyncio.get_running_loop().call_soon(partial(self.worker.submit, call, *args, **kwargs))

    async def hurry(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Run a call for a hook. None if the writer is stuck; the call still runs later."""
        return await self.within_deadline(self.worker.run(call, *args, **kwargs))

    async def within_deadline(self, work: Awaitable[T]) -> T | None:
        try:
            async with asyncio.timeout(HOOK_DEADLINE_S):
                return await work
        except TimeoutError:
            self._metrics.late_hooks.inc()
            return None
