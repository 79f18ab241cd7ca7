"""The engine's side of a hooked call, for our proxy and for koord-runtime-proxy alike."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from koordlet.api.errors import RefusedError
from koordlet.engine.arrivals import Arrivals
from koordlet.engine.engine import Creation, Engine
from koordlet.model.knob import Values
from koordlet.model.pod import Container, Outfit, Pod
from koordlet.runtimeproxy import convert
from koordlet.runtimeproxy import cri_pb2 as cri
from koordlet.runtimeproxy.follower import Follower

_LONGEST_SANDBOX_START_S = 240  # the kubelet's own limit


class Adjuster:
    def __init__(
        self, engine: Engine, follower: Follower, arrivals: Arrivals, *, fails_closed: bool
    ) -> None:
        self.engine = engine
        self.follower = follower
        self.arrivals = arrivals
        self._fails_closed = fails_closed

    def on_fault(self, event: str) -> None:
        self.engine.metrics.hook_faults.labels(event).inc()
        if self._fails_closed:
            raise RefusedError("internal fault, and --runtime-hooks-failure-policy is Fail")

    async def expect(self, config: cri.PodConfig) -> None:
        """Also beside NRI, which hears of a sandbox only after CNI has run."""
        await self.follower.take_charge()
        if config.metadata.uid and self.engine.link.channel:
            with self._timed("RunPodSandbox"):
                await self.engine.ask_about(pod := convert.to_pod("", config))
                end_s = time.monotonic() + _LONGEST_SANDBOX_START_S
                self.arrivals.expect(pod, lambda: time.monotonic() < end_s)

    @asynccontextmanager
    async def creating(
        self, pod: Pod, sandbox_id: str, name: str, resources: cri.Resources, outfit: Outfit
    ) -> AsyncIterator[tuple[Container, Creation]]:
        """Its values go into `resources`. Meanwhile a stand-in keeps room for it in its pod."""
        engine = self.engine
        new = convert.new_container(pod, engine.link.name, name, resources, outfit)
        try:
            with self._timed("CreateContainer"):
                creation = await engine.create_container(pod, sandbox_id, new)
                convert.put_values(resources, creation.values, new.period_us)
            yield new, creation
        finally:
            if now := engine.pods.get(pod.uid):
                engine.container_stopped(now, new.id)

    async def update(
        self, pod: Pod, old: Container, asked: Values, resources: cri.Resources
    ) -> bool:
        """Our values go into `resources`. Returns whether there were any."""
        with self._timed("UpdateContainer"):
            values = await self.engine.update_container(pod, old, asked)
            convert.put_values(resources, values, convert.period_of(resources, old.period_us))
        return bool(values)

    async def settle(self, container_id: str) -> None:
        """Before its start, to make room in its pod; after, for what no spec can say."""
        if await self.follower.take_charge():
            await self.follower.look_at_container(container_id, waits=True)

    @contextmanager
    def _timed(self, event: str) -> Iterator[None]:
        started = time.perf_counter()
        succeeded = False
        try:
            yield
            succeeded = True
        finally:
            self.engine.metrics.note_hook(event, time.perf_counter() - started, succeeded)
