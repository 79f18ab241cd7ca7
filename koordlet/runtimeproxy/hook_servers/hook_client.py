"""Call the hook servers that others have registered: all of them, in name order.

Each sees what those before it have changed. A call about a running container is made from what
the runtime says of it, so there is nothing here for a restart to lose.
"""

import logging
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError

from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.control.grpc_sockets import channel_to
from koordlet.runtimeproxy import convert, oci
from koordlet.runtimeproxy.cri_client import CriClient
from koordlet.runtimeproxy.hook_servers.registry import FailurePolicy, HookPoint, HookServerRegistry
from koordlet.runtimeproxy.protocols import cri_pb2 as cri
from koordlet.runtimeproxy.protocols import hooks_pb2
from koordlet.runtimeproxy.runtime_socket import UnreachableError

log = logging.getLogger(__name__)
R = TypeVar("R", hooks_pb2.SandboxReply, hooks_pb2.ContainerReply)

_AFTERWARDS = HookPoint.POST_SANDBOX, HookPoint.POST_START, HookPoint.POST_STOP


class HookClient:
    """Calls other hook servers. A method changes its request, and returns whether it may have."""

    def __init__(self, registry: HookServerRegistry, calls: CriClient, timeout_s: float) -> None:
        self._registry = registry
        self._calls = calls
        self._timeout_s = timeout_s

    def _is_wanted(self, hook: HookPoint) -> bool:
        return any(hook in server.hooks for server in self._registry.servers.values())

    async def before_sandbox(self, request: cri.RunSandbox) -> bool:
        if not self._is_wanted(HookPoint.PRE_SANDBOX):
            return False
        config = request.config
        is_changed = False
        call = _sandbox_call(config, request.runtime_handler)
        async for reply in self._call_policy(HookPoint.PRE_SANDBOX, call, hooks_pb2.SandboxReply):
            config.labels.update(reply.labels)
            config.annotations.update(reply.annotations)
            config.linux.cgroup_parent = reply.cgroup_parent or config.linux.cgroup_parent
            if reply.HasField("resources"):
                _merge_resources(config.linux.resources, reply.resources)
            call.CopyFrom(_sandbox_call(config, request.runtime_handler))
            is_changed = True
        return is_changed

    async def after_sandbox(self, own_id: str) -> None:
        if self._is_wanted(HookPoint.POST_SANDBOX):
            try:
                found = await self._calls.sandbox(own_id)
            except (UnreachableError, LookupError):
                return
            config = convert.config_of(found, oci.info_of(found.info))
            call = _sandbox_call(config, found.status.runtime_handler)
            async for _ in self._call_policy(HookPoint.POST_SANDBOX, call, hooks_pb2.SandboxReply):
                pass

    async def before_creation(self, request: cri.CreateContainer) -> bool:
        if not self._is_wanted(HookPoint.PRE_CREATE):
            return False
        config = request.config
        call = _container_call(request.pod, request.config.metadata)
        call.annotations.update(config.annotations)
        call.resources.CopyFrom(config.linux.resources)
        call.env.update(convert.env_of(config))
        if is_changed := await self._revise(HookPoint.PRE_CREATE, call):
            config.annotations.update(call.annotations)
            config.linux.resources.CopyFrom(call.resources)
            convert.put_env(config, call.env)
            request.pod.linux.cgroup_parent = call.cgroup_parent
        return is_changed

    async def before_update(self, request: cri.UpdateContainer) -> bool:
        if not (call := await self._recall(HookPoint.PRE_UPDATE, request.id)):
            return False
        notes = dict(call.annotations)
        call.resources.CopyFrom(request.resources)  # what it leaves out is not to change
        if is_changed := await self._revise(HookPoint.PRE_UPDATE, call):
            request.annotations.update(dict(call.annotations.items() - notes.items()))
            request.resources.CopyFrom(call.resources)
        return is_changed

    async def about_container(self, hook: HookPoint, own_id: str) -> None:
        if call := await self._recall(hook, own_id):
            await self._revise(hook, call)

    async def _recall(self, hook: HookPoint, own_id: str) -> hooks_pb2.ContainerCall | None:
        if not self._is_wanted(hook):
            return None
        try:
            found = await self._calls.container(own_id)
            info = oci.info_of(found.info)
            sandbox = await self._calls.sandbox(info.sandbox_id)
        except (UnreachableError, LookupError):
            return None  # the call itself will fail, and say why
        pod = convert.config_of(sandbox, oci.info_of(sandbox.info))
        spec = info.runtime_spec or oci.OciSpec()
        call = _container_call(pod, found.status.metadata)
        container = oci.to_container(own_id, "", spec, {}, {})
        call.container.id = own_id
        call.resources.period = container.period_us
        call.annotations.update(found.status.annotations)
        call.env.update(dict(variable.partition("=")[::2] for variable in spec.process.env))
        convert.put_values(call.resources, container.spec, container.period_us)
        return call

    async def _revise(self, hook: HookPoint, call: hooks_pb2.ContainerCall) -> bool:
        before = call.SerializeToString(deterministic=True)
        async for reply in self._call_policy(hook, call, hooks_pb2.ContainerReply):
            call.annotations.update(reply.annotations)
            call.cgroup_parent = reply.cgroup_parent or call.cgroup_parent
            if reply.HasField("resources"):
                _merge_resources(call.resources, reply.resources)
            if reply.env:
                call.env.clear()
                call.env.update(reply.env)
        return call.SerializeToString(deterministic=True) != before

    async def _call_policy(
        self, hook: HookPoint, call: hooks_pb2.SandboxCall | hooks_pb2.ContainerCall, kind: type[R]
    ) -> AsyncIterator[R]:
        labels = call.labels if isinstance(call, hooks_pb2.SandboxCall) else call.pod_labels
        servers = {} if labels.get(keys.SKIP_HOOKS) == "true" else self._registry.servers
        for name, server in (
            (name, candidate) for name, candidate in servers.items() if hook in candidate.hooks
        ):
            started_s = time.monotonic()
            try:
                # A new connection each time, so that a server that has restarted misses nothing.
                async with channel_to(Path(server.endpoint)) as channel:
                    stub: Any = channel.unary_unary(hook.method)
                    reply = kind.FromString(
                        await stub(call.SerializeToString(), timeout=self._timeout_s)
                    )
            except (grpc.aio.AioRpcError, DecodeError) as error:
                cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else error
                if time.monotonic() - started_s >= self._timeout_s:
                    cause = f"no answer in {self._timeout_s:g} s"
                problem = f"{hook} failed at the hook server of {name}: {cause}"
                if server.failure_policy is FailurePolicy.FAIL and hook not in _AFTERWARDS:
                    raise RefusedError(problem) from None
                log.warning("%s/%s: %s; going on", call.pod.namespace, call.pod.name, problem)
            else:
                yield reply


def _sandbox_call(config: cri.PodConfig, runtime_handler: str) -> hooks_pb2.SandboxCall:
    return hooks_pb2.SandboxCall(
        pod=config.metadata,
        runtime_handler=runtime_handler,
        labels=config.labels,
        annotations=config.annotations,
        cgroup_parent=config.linux.cgroup_parent,
        overhead=config.linux.overhead,
        resources=config.linux.resources,
    )


def _container_call(pod: cri.PodConfig, name: cri.ContainerName) -> hooks_pb2.ContainerCall:
    return hooks_pb2.ContainerCall(
        pod=pod.metadata,
        container=hooks_pb2.ContainerCall.Name(name=name.name, attempt=name.attempt),
        pod_resources=pod.linux.resources,
        pod_annotations=pod.annotations,
        pod_labels=pod.labels,
        cgroup_parent=pod.linux.cgroup_parent,
    )


def _merge_resources(resources: cri.Resources, reply: cri.Resources) -> None:
    """Merge by the protocol's rules: cpusets and the OOM score are replaced even if not set."""
    for name in ("period", "shares", "memory", "memory_and_swap"):
        if getattr(reply, name) > 0:
            setattr(resources, name, getattr(reply, name))
    resources.quota = reply.quota or resources.quota
    resources.cpus = reply.cpus
    resources.mems = reply.mems
    if abs(reply.oom_score) <= 1000:
        resources.oom_score = reply.oom_score
    resources.unified.update(reply.unified)
