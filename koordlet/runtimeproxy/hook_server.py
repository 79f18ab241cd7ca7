"""Koordinator's hook protocol, served to a koord-runtime-proxy that is already on the node.

It carries limits, cpusets and variables, but no devices or mounts. The proxy replaces cpusets, the
OOM score and the environment with what a reply has, so each reply repeats them.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from koordlet.api.errors import RefusedError
from koordlet.control.faults import report_fault
from koordlet.engine import intake, stamps
from koordlet.model.pod import EXPECTED
from koordlet.runtimeproxy import convert
from koordlet.runtimeproxy import cri_pb2 as cri
from koordlet.runtimeproxy import hooks_pb2 as hooks
from koordlet.runtimeproxy.adjuster import Adjuster
from koordlet.runtimeproxy.registry import Hook

_UPDATE_S = 1  # no hook says when an update is done


class HookServer(grpc.GenericRpcHandler):
    def __init__(self, adjuster: Adjuster) -> None:
        self._adjuster = adjuster
        self._engine = adjuster.engine
        self._follower = adjuster.follower
        self._pending: set[asyncio.Task[None]] = set()
        steps: dict[Hook, Callable[[bytes], Awaitable[Message]]] = {
            Hook.PRE_SANDBOX: self._run_sandbox,
            Hook.POST_SANDBOX: self._stop_sandbox,
            Hook.PRE_CREATE: self._create,
            Hook.PRE_UPDATE: self._update,
            **dict.fromkeys((Hook.PRE_START, Hook.POST_START, Hook.POST_STOP), self._settle),
        }
        self._handlers: dict[str, Any] = {
            hook.method: grpc.unary_unary_rpc_method_handler(partial(self._answer, hook, step))
            for hook, step in steps.items()
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self._handlers.get(handler_call_details.method)

    async def _answer(
        self,
        hook: Hook,
        step: Callable[[bytes], Awaitable[Message]],
        data: bytes,
        context: grpc.aio.ServicerContext[bytes, bytes],
    ) -> bytes:
        """What an error does to the container is for the proxy to say, by our failure policy."""
        try:
            return (await step(data)).SerializeToString()
        except RefusedError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"koordlet: {error}")
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"koordlet cannot decode {hook}")
        except Exception as error:
            report_fault(hook, error)
            self._engine.metrics.hook_faults.labels(hook).inc()
            await context.abort(grpc.StatusCode.INTERNAL, f"koordlet: internal fault in {hook}")

    async def _run_sandbox(self, data: bytes) -> Message:
        call = hooks.SandboxCall.FromString(data)
        linux = cri.LinuxPod(cgroup_parent=call.cgroup_parent, resources=call.resources)
        await self._adjuster.expect(
            cri.PodConfig(
                metadata=call.pod, labels=call.labels, annotations=call.annotations, linux=linux
            )
        )
        return hooks.SandboxReply()

    async def _stop_sandbox(self, data: bytes) -> Message:
        self._adjuster.arrivals.give_up(hooks.SandboxCall.FromString(data).pod.uid)
        await self._follower.poll()
        return hooks.SandboxReply()

    def _sandbox_of(self, uid: str) -> str | None:
        pod = self._engine.pods.get(uid)
        running = (one.id for one in pod.sandboxes.values() if one.running) if pod else ()
        return next((own_id for own_id in running if own_id != EXPECTED), None)

    async def _create(self, data: bytes) -> Message:
        call = hooks.ContainerCall.FromString(data)
        if not self._sandbox_of(call.pod.uid):
            await self._follower.poll()
        is_ours = await self._follower.take_charge()
        pod = self._engine.pods.get(call.pod.uid)
        sandbox_id = self._sandbox_of(call.pod.uid)
        if not (is_ours and pod and sandbox_id):
            return hooks.ContainerReply()
        reply = hooks.ContainerReply(resources=call.resources, env=call.env)
        env = map("=".join, call.env.items())
        what = (
            call.container.name,
            reply.resources,
            intake.outfit_of(env, (), {}, {}, {}, privileged=False),
        )
        async with self._adjuster.creating(pod, sandbox_id, *what) as (new, creation):
            allocation = creation.allocation
            injection = creation.injection
            if injection and injection.mounts:  # its variables would name files that are not there
                raise RefusedError("it needs mounts, which koord-runtime-proxy cannot carry")
            if injection:
                reply.env.update(injection.env)
            # With no stamp of the allocation, `explain` shows the devices that it has missed.
            held = None if injection and injection.devices else allocation
            reply.annotations.update(stamps.for_reply(new.requested, creation.values, held))
            reply.annotations[stamps.BY_PROXY] = "true"
        return reply

    async def _update(self, data: bytes) -> Message:
        call = hooks.ContainerCall.FromString(data)
        follower = self._follower
        if not (await follower.take_charge() and (pod := follower.holder_of(call.container.id))):
            return hooks.ContainerReply()
        old = pod.containers[call.container.id]
        reply = hooks.ContainerReply(resources=call.resources)
        # The proxy lays the kubelet's request over our earlier replies.
        asked = dict(convert.to_values(call.resources, old.period_us).items() - old.spec.items())
        await self._adjuster.update(pod, old, asked, reply.resources)
        self._pending.add(task := asyncio.create_task(self._look_later(old.id)))
        task.add_done_callback(self._pending.discard)
        return reply

    async def _look_later(self, container_id: str) -> None:
        await asyncio.sleep(_UPDATE_S)
        await self._follower.look_at_container(container_id)

    async def _settle(self, data: bytes) -> Message:
        await self._adjuster.settle(hooks.ContainerCall.FromString(data).container.id)
        return hooks.ContainerReply()
