"""What the writers share."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, TypeVar

from koordlet.api.colocation import DEFAULTS, Colocation
from koordlet.api.decode import overlay
from koordlet.kube.client import Api, Json, Resource
from koordlet.kube.view import Local, View
from koordlet.model.cluster import Neighbours, UsageReport
from koordlet.model.node import Mode

P = ParamSpec("P")
T = TypeVar("T")

TICK_S = 0.5  # how often a writer looks whether anything has changed


@dataclass(frozen=True, slots=True)
class ClusterOptions:
    """The operator's flags."""

    node_name: str
    namespace: str
    config_map: str
    local_manager: Mode
    mid_caps_sum: bool
    ends_refused: bool
    evicts_refused: bool
    reports_metrics: bool
    resync_s: float


class Thread(Protocol):
    """Runs calls that block, one at a time."""

    def submit(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...


Measure = Callable[[float, Sequence[float]], Awaitable[UsageReport | None]]


@dataclass(slots=True)
class Context:
    options: ClusterOptions
    api: Api
    thread: Thread
    local: Local
    view: View
    neighbours: Neighbours | None  # None until the cluster has been asked

    @property
    def colocation(self) -> Colocation:
        return overlay(DEFAULTS, self.local.node.policy.colocation)

    @property
    def is_manager(self) -> bool:
        """Whether this daemon does koord-manager's work for its own node."""
        if self.options.local_manager is not Mode.AUTO:
            return self.options.local_manager is Mode.ON
        return bool(self.neighbours and not (self.neighbours.manager or self.view.has_seen_manager))

    @property
    def may_write(self) -> bool:
        is_informed = self.view.node is not None and self.neighbours is not None
        return is_informed and self.view.has_heard_of_dra and not self.local.node.is_passive

    async def aside(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Off the loop: it blocks, or it goes through every pod, and a hook may be on its way."""
        return await asyncio.wrap_future(self.thread.submit(call, *args, **kwargs))

    async def call(self, *args: Any, **kwargs: Any) -> Json:
        return await self.aside(self.api.call, *args, **kwargs)

    async def find(self, resource: Resource, name: str, **more: Any) -> Json | None:
        return await self.aside(self.api.find, resource, name, **more)

    async def keep(
        self, task: str, step: Callable[[], Awaitable[None]], every_s: float = TICK_S
    ) -> None:
        await self.view.troubles.keep(task, step, every_s)
