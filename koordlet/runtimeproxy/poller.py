"""Keep the node's pods the same as CRI's, whenever NRI is not there to do it.

Lists only say where to look. What the node is told always comes from a fresh look at one
sandbox or container, so it does not matter whether a poll or a proxied call gets there first.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from koordlet.control.faults import contained
from koordlet.model import layout
from koordlet.model.pod import Container, Pod
from koordlet.node.hooks import intake
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.state.events import (
    ContainerStopped,
    CriNotServed,
    RuntimeDisconnected,
    SandboxRemoved,
    SandboxStarted,
    SandboxStopped,
)
from koordlet.node.state.runtime import RuntimeChannel
from koordlet.runtimeproxy import convert, oci
from koordlet.runtimeproxy.cri_client import RUNTIME, CriClient
from koordlet.runtimeproxy.protocols import cri_pb2 as cri
from koordlet.runtimeproxy.runtime_socket import NotServedError, UnreachableError

log = logging.getLogger(__name__)
T = TypeVar("T")

_RUNTIMES_ERRORS = (NotServedError, UnreachableError)
_AT_ONCE = 8
_TRIES = 3  # for a full list with nothing missing; a pod that is left out loses its allocation
_REVISITS = 10  # a poll; with no hooks, nothing else would tell of a resize


class CriPoller:
    def __init__(self, hooks: RuntimeHooks, calls: CriClient, channel: RuntimeChannel) -> None:
        self._hooks = hooks
        self.calls = calls
        self._channel = channel
        self._lock = asyncio.Lock()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._sandboxes: dict[str, int] = {}  # their states when last looked at, by id
        self._containers: dict[str, int] = {}  # of those that are alive
        self._notes: dict[str, Mapping[str, str]] = {}  # pods' annotations, by sandbox
        self._to_revisit: deque[str] = deque()
        self._homes: dict[str, str] = {}  # containers' sandboxes, as last listed
        self._socket_times: list[int] = []  # as of the last full list
        self._tries = 0
        self._has_missed = False
        self.serves_cri = True

    @property
    def is_in_charge(self) -> bool:
        return self._hooks.state.runtime.channel is self._channel

    async def take_over(self) -> bool:
        """Become the node's channel, unless NRI is or the runtime is down. Return whether it is."""
        self._notice_restart()
        if self._hooks.state.runtime.channel is None:
            await self.poll()
        return self.is_in_charge

    async def poll(self) -> None:
        runtime = self._hooks.state.runtime
        async with self._lock:
            self._notice_restart()
            try:
                if self.is_in_charge:
                    await self._follow()
                elif runtime.channel is not RuntimeChannel.NRI:
                    await self._synchronize()
            except NotServedError as error:
                self.serves_cri = False
                self._hooks.notify(CriNotServed(self._channel, str(error)))
            except UnreachableError as error:
                if runtime.problems.get(self._channel) != str(error):
                    log.warning("%s; will keep trying", error)
                self._hooks.notify(RuntimeDisconnected(self._channel, str(error)))

    def _notice_restart(self) -> None:
        """Disconnect if the runtime has restarted.

        It may be another version, and CRI-O has then forgotten containers' updates.
        """
        if self.is_in_charge and self.calls.socket_times() != self._socket_times:
            self._hooks.notify(RuntimeDisconnected(self._channel, "the runtime has restarted"))

    def holder_of(self, container_id: str) -> Pod | None:
        return next((pod for pod in self._hooks.state.pods if container_id in pod.containers), None)

    # --- One at a time ---

    async def look_at_sandbox(self, own_id: str) -> Pod | None:
        pod = await self._sandbox(own_id)
        if pod and pod.running and not self._hooks.state.pods.by_sandbox(own_id):
            await self._hooks.fetch_api_pod(pod)
        if not self.is_in_charge:
            return None
        known = self._hooks.state.pods.by_sandbox(own_id)
        if pod and not known:
            self._hooks.notify(SandboxStarted(pod))
        elif known and own_id not in self._sandboxes:
            self._hooks.notify(SandboxRemoved(known.uid, own_id))
        elif pod and known and known.sandboxes[own_id].running and not pod.running:
            for container_id in known.containers.keys() & self._containers.keys():
                await self.look_at_container(container_id)  # they stop with it
            if known := self._hooks.state.pods.by_sandbox(own_id):
                self._hooks.notify(SandboxStopped(known.uid, own_id))
        return self._hooks.state.pods.by_sandbox(own_id)

    async def look_at_container(self, own_id: str, *, waits: bool = False) -> None:
        """Inspect a container and report it. With `waits`, return only once its plan is applied."""
        found = await self._container(own_id)
        if found and not self._hooks.state.pods.by_sandbox(found[0]):
            await self.look_at_sandbox(found[0])
        if not self.is_in_charge:
            return
        if found and (pod := self._hooks.state.pods.by_sandbox(found[0])):
            seen = _placed(found[1], pod, self._hooks.state.runtime.name)
            if waits:
                await self._hooks.start_container(pod, seen)
            else:
                self._hooks.container_updated(pod, seen)
        elif own_id not in self._containers and (pod := self.holder_of(own_id)):
            self._hooks.notify(ContainerStopped(pod.uid, own_id))

    async def _sandbox(self, own_id: str) -> Pod | None:
        try:
            found = await self.calls.sandbox(own_id)
        except LookupError:
            self._sandboxes.pop(own_id, None)
            self._notes.pop(own_id, None)
            return None
        except UnreachableError as error:  # one that is stuck or odd must not hide the others
            log.debug("sandbox %s: %s", own_id, error)
            self._has_missed = True
            return None
        self._sandboxes[own_id] = found.status.state
        self._notes[own_id] = intake.kept_of(found.status.annotations)
        return convert.found_pod(own_id, found)

    async def _container(self, own_id: str) -> tuple[str, Container] | None:
        """Inspect a container.

        Return its sandbox's id and the container, or None if it has gone.
        """
        try:
            found = await self.calls.container(own_id)
        except LookupError:
            found = None
        except UnreachableError as error:
            log.debug("container %s: %s", own_id, error)
            return None
        if not found or found.status.state not in convert.ALIVE:
            self._containers.pop(own_id, None)
            return None
        info = oci.info_of(found.info)
        self._containers[own_id] = found.status.state
        if not (home := info.sandbox_id or self._homes.get(own_id)):
            return None
        if home not in self._notes:
            await self.look_at_sandbox(home)
        spec = info.runtime_spec or oci.OciSpec()
        notes = self._notes.get(home, {})
        return home, convert.found_container(own_id, found, spec, notes)

    # --- All of them ---

    async def _list(self) -> tuple[dict[str, int], dict[str, int]]:
        sandboxes = await self.calls.ask(f"{RUNTIME}ListPodSandbox", cri.Sandboxes)
        containers = await self.calls.ask(f"{RUNTIME}ListContainers", cri.Containers)
        alive = {item.id: item.state for item in containers.items if item.state in convert.ALIVE}
        self._homes = {item.id: item.sandbox_id for item in containers.items}
        return {item.id: item.state for item in sandboxes.items}, alive

    async def _follow(self) -> None:
        sandboxes, containers = await self._list()
        gone = self._containers.keys() - containers.keys()
        due = {own_id for own_id, _ in containers.items() - self._containers.items()}
        if self._channel is RuntimeChannel.POLLING:
            queue = self._to_revisit = self._to_revisit or deque(containers)
            due.update(queue.popleft() for _ in range(min(len(queue), _REVISITS)))
        await self._all(map(self.look_at_container, gone))
        changed = {own_id for own_id, _ in sandboxes.items() ^ self._sandboxes.items()}
        await self._all(map(self.look_at_sandbox, changed))
        await self._all(map(self.look_at_container, due))

    async def _synchronize(self) -> None:
        runtime = await self.calls.ask(f"{RUNTIME}Version", cri.Version)
        self._socket_times = self.calls.socket_times()
        self.serves_cri = True
        self._sandboxes = {}
        self._containers = {}
        self._notes = {}
        sandboxes, containers = await self._list()
        self._has_missed = False
        self._tries = self._tries + 1
        found = zip(sandboxes, await self._all(map(self._sandbox, sandboxes)), strict=True)
        pods = {own_id: pod for own_id, pod in found if pod}
        for sandbox_id, container in filter(
            None, await self._all(map(self._container, containers))
        ):
            if pod := pods.get(sandbox_id):
                with_new = {**pod.containers, container.id: _placed(container, pod, runtime.name)}
                pods[sandbox_id] = replace(pod, containers=with_new)
        # Had it gone down meanwhile, its pods would seem to have ended, and lose their CPUs.
        await self.calls.ask(f"{RUNTIME}Version", cri.Version)
        if self._has_missed and self._tries < _TRIES:
            return
        self._tries = 0
        listed = list(pods.values())
        if await self._hooks.synchronize(self._channel, runtime.name, runtime.version, listed):
            title = self._hooks.state.runtime.runtime
            log.info("in step with %s, %s: %d pods", title, self._channel, len(pods))

    async def _all(self, looks: Iterable[Awaitable[T]]) -> list[T | None]:
        async def in_turn(look: Awaitable[T]) -> T | None:
            async with self._turns:
                with contained("following the runtime", passing=_RUNTIMES_ERRORS):
                    return await look
                return None

        return await asyncio.gather(*map(in_turn, looks))


def _placed(container: Container, pod: Pod, runtime: str) -> Container:
    if container.cgroup or not pod.cgroup:
        return container
    return replace(container, cgroup=layout.conventional_child(pod.cgroup, runtime, container.id))
