"""The calls that a runtime makes to a plugin, mapped onto the node's hooks.

We never call `UpdateContainers`, which can deadlock containerd, and a reply changes only the
container that it is about, because each update costs the runtime tens of milliseconds.

A call that only reports something is answered first, and taken in before the next call is read.
"""

import logging
from collections.abc import Awaitable, Callable
from enum import IntEnum
from functools import partial

from koordlet.api.errors import RefusedError
from koordlet.control.faults import report_fault
from koordlet.model.pod import Container, Pod
from koordlet.node.hooks import container_annotations
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.node.state.events import (
    ContainerStopped,
    SandboxRemoved,
    SandboxResized,
    SandboxStarted,
    SandboxStopped,
)
from koordlet.node.state.runtime import RuntimeChannel
from koordlet.nri import api_pb2 as nri
from koordlet.nri import convert
from koordlet.nri.backlog import Backlog

log = logging.getLogger(__name__)

# gRPC's status codes.
OK = 0
FAILED_PRECONDITION = 9
UNIMPLEMENTED = 12


class Event(IntEnum):
    """The events that we subscribe to. Each is also the name of a call."""

    RunPodSandbox = 1
    StopPodSandbox = 2
    RemovePodSandbox = 3
    CreateContainer = 4
    StartContainer = 6
    UpdateContainer = 8
    PostUpdateContainer = 9
    StopContainer = 10
    RemoveContainer = 11
    UpdatePodSandbox = 12  # PostUpdatePodSandbox would not tell the new resources


_EVENT_NAMES = {event.value: event.name for event in Event}
# A runtime has no reason to send these, and an error for one could fail a container.
_UNSUBSCRIBED = {
    "PostCreateContainer",
    "PostStartContainer",
    "PostUpdatePodSandbox",
    "Shutdown",
    "ValidateContainerAdjustment",
}


class Plugin:
    """The state of one registration."""

    def __init__(self, hooks: RuntimeHooks, backlog: Backlog) -> None:
        self._hooks = hooks
        self._runtime_name = self._version = ""
        self._parts: list[nri.Synchronize] = []
        self._backlog = backlog
        self._after_reply: Callable[[], Awaitable[None]] | None = None
        self.synchronized = False

    async def answer(self, call: nri.Call) -> tuple[str, nri.Answer]:
        """Answer one call.

        Also return the event's name, for metrics. A fault of ours fails open.
        """
        name = call.method
        try:
            if name == "StateChange":
                change = nri.StateChange.FromString(call.payload)
                name = _EVENT_NAMES.get(change.event, name)
                await self._notice(name, change.sandbox, change.container)
                return name, nri.Answer()
            payload = await self._handle(name, call.payload)
        except RefusedError as error:  # the one answer that fails a container
            status = nri.Status(code=FAILED_PRECONDITION, message=f"koordlet: {error}")
            return name, nri.Answer(status=status)
        except Exception as error:
            if not self.synchronized:
                raise  # without the list of pods there is no going on; connect again
            self._report_fault(name, error)
            payload = b""
        if payload is None:
            status = nri.Status(code=UNIMPLEMENTED, message=f"koordlet does not serve {name}")
            return "unknown", nri.Answer(status=status)
        return name, nri.Answer(payload=payload)

    async def finish(self, name: str) -> None:
        """Do what the last call left until its answer had been sent."""
        work = self._after_reply
        self._after_reply = None
        try:
            if work:
                await work()
        except Exception as error:
            self._report_fault(name, error)

    def _report_fault(self, name: str, error: Exception) -> None:
        report_fault(f"{name}; the container is not held up", error)
        self._hooks.record_fault(name)

    async def _handle(self, method: str, payload: bytes) -> bytes | None:
        match method:
            case "Configure":
                return self._configure(nri.Configure.FromString(payload)).SerializeToString()
            case "Synchronize":
                reply = await self._synchronize(nri.Synchronize.FromString(payload))
                return reply.SerializeToString()
            case "CreateContainer":
                return (await self._create(nri.Event.FromString(payload))).SerializeToString()
            case "UpdateContainer":
                return (await self._update(nri.UpdateEvent.FromString(payload))).SerializeToString()
            case "UpdatePodSandbox":
                self._update_sandbox(nri.SandboxUpdateEvent.FromString(payload))
                return b""
            case _ if method in Event.__members__:
                event = nri.Event.FromString(payload)
                await self._notice(method, event.sandbox, event.container)
                return b""
        return b"" if method in _UNSUBSCRIBED else None

    def _configure(self, request: nri.Configure) -> nri.Subscription:
        self._runtime_name = request.runtime_name
        self._version = request.runtime_version
        # A runtime hangs up on an event that it does not know. Asking for "all" is no way out:
        # that would make us a validator, whose silence fails containers.
        newest = Event.UpdatePodSandbox if request.nri_version else Event.RemoveContainer
        return nri.Subscription(event_mask=sum(1 << e - 1 for e in Event if e <= newest))

    async def _synchronize(self, part: nri.Synchronize) -> nri.SynchronizeReply:
        sandboxes = map(convert.trimmed, part.sandboxes)
        self._parts.append(nri.Synchronize(sandboxes=sandboxes, containers=part.containers))
        if not part.more:
            parts = self._parts
            self._parts = []
            pods = convert.with_containers(
                self._backlog.read_some(
                    sandbox for synchronize in parts for sandbox in synchronize.sandboxes
                ),
                (container for synchronize in parts for container in synchronize.containers),
                self._runtime_name,
            )
            await self._hooks.synchronize(
                RuntimeChannel.NRI, self._runtime_name, self._version, pods
            )
            self._backlog.read_the_rest()
            self.synchronized = True
            runtime = self._hooks.state.runtime.runtime
            log.info("in step with %s: %d pods, %d parts", runtime, len(pods), len(parts))
        return nri.SynchronizeReply(more=part.more)

    async def _create(self, event: nri.Event) -> nri.CreateReply:
        pod, container = self._pod_and_container(event.sandbox, event.container)
        if container_annotations.is_by_proxy(
            event.container.annotations, event.sandbox.annotations
        ):
            self._hooks.container_updated(pod, container)  # we registered while it was on its way
            return nri.CreateReply()
        creation = await self._hooks.create_container(pod, event.sandbox.id, container)
        return convert.from_creation(creation, container)

    async def _update(self, event: nri.UpdateEvent) -> nri.UpdateReply:
        pod, container = self._pod_and_container(event.sandbox, event.container)
        period_us = convert.period_of(event.resources, container.period_us)
        request = convert.to_values(event.resources, period_us)
        reply = nri.UpdateReply()
        if values := await self._hooks.update_container(pod, container, request):
            linux = nri.LinuxUpdate(resources=convert.from_values(values, period_us))
            reply.updates.add(container_id=container.id, linux=linux)
        return reply

    def _update_sandbox(self, event: nri.SandboxUpdateEvent) -> None:
        if pod := self._hooks.state.pods.by_sandbox(event.sandbox.id):
            self._hooks.notify(SandboxResized(pod.uid, convert.to_values(event.resources)))

    async def _notice(self, event: str, sandbox: nri.Sandbox, container: nri.Container) -> None:
        if event == "RunPodSandbox":
            self._after_reply = partial(self._note_start, sandbox)
        elif event == "StartContainer":
            await self._hooks.start_container(*self._pod_and_container(sandbox, container))
        elif event == "PostUpdateContainer":
            self._after_reply = partial(self._note_update, sandbox, container)
        else:
            self._after_reply = partial(self._note_end, event, sandbox, container)

    async def _note_start(self, sandbox: nri.Sandbox) -> None:
        pod = convert.to_pod(sandbox)
        await self._hooks.fetch_api_pod(pod)
        self._hooks.notify(SandboxStarted(pod))

    async def _note_update(self, sandbox: nri.Sandbox, container: nri.Container) -> None:
        self._hooks.container_updated(*self._pod_and_container(sandbox, container))

    async def _note_end(self, event: str, sandbox: nri.Sandbox, container: nri.Container) -> None:
        if known := self._hooks.state.pods.by_sandbox(sandbox.id or container.sandbox_id):
            if event in ("StopContainer", "RemoveContainer"):
                self._hooks.notify(ContainerStopped(known.uid, container.id))
            elif event == "StopPodSandbox":
                self._hooks.notify(SandboxStopped(known.uid, sandbox.id))
            elif event == "RemovePodSandbox":
                self._hooks.notify(SandboxRemoved(known.uid, sandbox.id))

    def _pod_and_container(
        self, sandbox: nri.Sandbox, container: nri.Container
    ) -> tuple[Pod, Container]:
        pod = self._pod(sandbox)
        return pod, convert.to_container(container, sandbox, pod, self._runtime_name)

    def _pod(self, sandbox: nri.Sandbox) -> Pod:
        """Return a sandbox's pod. One that started while we were registering is added here."""
        self._backlog.read_now(sandbox.id)
        if not self._hooks.state.pods.by_sandbox(sandbox.id):
            self._hooks.notify(SandboxStarted(convert.to_pod(sandbox)))
        pod = self._hooks.state.pods.by_sandbox(sandbox.id)
        assert pod
        return pod
