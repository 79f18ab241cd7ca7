"""Answer `Synchronize` in time, however much the node's pods have in their annotations.

A runtime drops a plugin that is late, and would send the same list again after each reconnection.
So pods are read smallest first for a part of the deadline, and the rest after the reply.
"""

from collections.abc import Iterable, Iterator

from koordlet.control.clock import Clock
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.model.pod import Pod
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.state.events import PodAnnotationsRead
from koordlet.nri import api_pb2 as nri
from koordlet.nri import convert

_BUDGET_S = 0.1  # runtimes drop a plugin after 2 s
# Several controllers go through all pods after any change, so pods are not read one at a time.
_BATCH_S = 0.02


class Backlog:
    def __init__(self, hooks: RuntimeHooks, clock: Clock) -> None:
        self._hooks = hooks
        self._clock = clock
        self._unread: dict[str, nri.Sandbox] = {}  # by id, the smallest first
        self._queue = WorkQueue[str](clock)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.controller("nri-backlog", self._queue, self._read_next)

    def read_some(self, sandboxes: Iterable[nri.Sandbox]) -> Iterator[tuple[nri.Sandbox, Pod]]:
        """Yield every sandbox with its pod. Those that there was no time for are marked unread."""
        self._unread = {}
        deadline_s = self._clock.now_s() + _BUDGET_S
        for sandbox in sorted(sandboxes, key=_size):
            if is_unread := bool(sandbox.annotations) and self._clock.now_s() > deadline_s:
                self._unread[sandbox.id] = sandbox
            yield sandbox, convert.to_pod(sandbox, is_unread=is_unread)

    def read_the_rest(self, after_s: float = _BUDGET_S) -> None:
        """Call this once the node has taken the list."""
        if self._unread:
            self._queue.add_after(next(iter(self._unread)), after_s)

    def read_now(self, sandbox_id: str) -> None:
        sandbox = self._unread.pop(sandbox_id, None)
        known = self._hooks.state.pods.by_sandbox(sandbox_id)
        if sandbox and known and known.is_unread:
            self._hooks.notify(PodAnnotationsRead(convert.to_pod(sandbox)))

    async def _read_next(self, sandbox_id: str) -> None:
        started_s = self._clock.now_s()
        try:
            self.read_now(sandbox_id)
            while self._unread and self._clock.now_s() < started_s + _BATCH_S:
                self.read_now(next(iter(self._unread)))
        finally:  # half of the time is left to hooks and the writer
            self.read_the_rest(after_s=self._clock.now_s() - started_s)


def _size(sandbox: nri.Sandbox) -> int:
    return sum(map(len, sandbox.annotations.values()))
