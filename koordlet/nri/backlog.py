"""Answer `Synchronize` in time, however much the node's pods have in their annotations.

A runtime drops a plugin that is late, and would send the same list again after each reconnection.
So pods are read smallest first for a part of the deadline, and the rest after the reply.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator

from koordlet.control.faults import contained
from koordlet.engine.engine import Engine
from koordlet.model.pod import Pod
from koordlet.nri import api_pb2 as nri
from koordlet.nri import convert

_BUDGET_S = 0.1  # runtimes drop a plugin after 2 s


class Backlog:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._unread: dict[str, nri.Sandbox] = {}  # by id, the smallest first
        self._task: asyncio.Task[None] | None = None

    def read_some(self, sandboxes: Iterable[nri.Sandbox]) -> Iterator[tuple[nri.Sandbox, Pod]]:
        """Every sandbox with its pod. Those that there was no time for are marked as unread."""
        deadline_s = time.monotonic() + _BUDGET_S
        for sandbox in sorted(sandboxes, key=_size):
            if is_unread := bool(sandbox.annotations) and time.monotonic() > deadline_s:
                self._unread[sandbox.id] = sandbox
            yield sandbox, convert.to_pod(sandbox, is_unread=is_unread)

    def start(self) -> None:
        """Call it once the engine has the pods."""
        self._task = asyncio.create_task(self._read_the_rest())

    def read_now(self, sandbox_id: str) -> None:
        sandbox = self._unread.pop(sandbox_id, None)
        known = self._engine.pods.by_sandbox(sandbox_id)
        if sandbox and known and known.is_unread:
            self._engine.annotations_read(convert.to_pod(sandbox))

    async def _read_the_rest(self) -> None:
        took_s = _BUDGET_S
        for sandbox_id in list(self._unread):
            await asyncio.sleep(took_s)  # half of the time is left to hooks and the writer
            started_s = time.monotonic()
            with contained(f"reading sandbox {sandbox_id}"):
                self.read_now(sandbox_id)
            took_s = time.monotonic() - started_s


def _size(sandbox: nri.Sandbox) -> int:
    return sum(map(len, sandbox.annotations.values()))
