"""What our proxy and the hook server share: turning a CRI call into the node's hooks."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from koordlet.api.errors import RefusedError
from koordlet.model.controls import Values
from koordlet.model.pod import Container, CreationSpec, Pod
from koordlet.node.hooks.hooks import Creation, RuntimeHooks
from koordlet.node.state.events import ContainerStopped
from koordlet.runtimeproxy import convert
from koordlet.runtimeproxy.expected_pods import ExpectedPods
from koordlet.runtimeproxy.poller import CriPoller
from koordlet.runtimeproxy.protocols import cri_pb2 as cri

_LONGEST_SANDBOX_START_S = 240  # the kubelet's own limit


class Adjuster:
    def __init__(
        self,
        hooks: RuntimeHooks,
        poller: CriPoller,
        expected_pods: ExpectedPods,
        *,
        fails_closed: bool,
    ) -> None:
        self.hooks = hooks
        self.poller = poller
        self.expected_pods = expected_pods
        self._fails_closed = fails_closed

    def on_fault(self, event: str) -> None:
        self.hooks.record_fault(event)
        if self._fails_closed:
            raise RefusedError("internal fault, and --runtime-hooks-failure-policy is Fail")

    async def expect(self, config: cri.PodConfig) -> None:
        """Allocate for a pod before CNI runs. NRI would tell of its sandbox only afterwards."""
        await self.poller.take_over()
        if config.metadata.uid and self.hooks.state.runtime.channel:
            with self._timed("RunPodSandbox"):
                await self.hooks.fetch_api_pod(pod := convert.to_pod("", config))
                end_s = time.monotonic() + _LONGEST_SANDBOX_START_S
                self.expected_pods.expect(pod, lambda: time.monotonic() < end_s)

    @asynccontextmanager
    async def creating(
        self,
        pod: Pod,
        sandbox_id: str,
        name: str,
        resources: cri.Resources,
        creation_spec: CreationSpec,
    ) -> AsyncIterator[tuple[Container, Creation]]:
        """Put a new container's values into `resources`, and hold its place during the block."""
        new = convert.new_container(
            pod, self.hooks.state.runtime.name, name, resources, creation_spec
        )
        try:
            with self._timed("CreateContainer"):
                creation = await self.hooks.create_container(pod, sandbox_id, new)
                convert.put_values(resources, creation.values, new.period_us)
            yield new, creation
        finally:
            if now := self.hooks.state.pods.get(pod.uid):
                self.hooks.notify(ContainerStopped(now.uid, new.id))

    async def update(
        self, pod: Pod, old: Container, asked: Values, resources: cri.Resources
    ) -> bool:
        """Put our values for an update into `resources`. Return whether there were any."""
        with self._timed("UpdateContainer"):
            values = await self.hooks.update_container(pod, old, asked)
            convert.put_values(resources, values, convert.period_of(resources, old.period_us))
        return bool(values)

    async def settle(self, container_id: str) -> None:
        """Apply a container's plan.

        Before its start this makes room. After it, this sets what no spec can say.
        """
        if await self.poller.take_over():
            await self.poller.look_at_container(container_id, waits=True)

    @contextmanager
    def _timed(self, event: str) -> Iterator[None]:
        started = time.perf_counter()
        succeeded = False
        try:
            yield
            succeeded = True
        finally:
            self.hooks.record_call(event, time.perf_counter() - started, succeeded)
