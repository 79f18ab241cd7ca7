"""Koordinator's hook protocol, served to a koord-runtime-proxy that is already on the node.

It carries limits, cpusets and variables, but no devices or mounts. The proxy replaces cpusets, the
OOM score and the environment with what a reply has, so each reply repeats them.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from koordlet.api.errors import RefusedError
from koordlet.control.faults import report_fault
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.model.pod import EXPECTED
from koordlet.node.hooks import container_annotations, intake
from koordlet.runtimeproxy import convert
from koordlet.runtimeproxy.adjuster import Adjuster
from koordlet.runtimeproxy.hook_servers.registry import HookPoint
from koordlet.runtimeproxy.protocols import cri_pb2 as cri
from koordlet.runtimeproxy.protocols import hooks_pb2

_UPDATE_S = 1  # no hook says when an update is done


class HookServer(grpc.GenericRpcHandler):
    def __init__(self, adjuster: Adjuster, supervisor: Supervisor) -> None:
        self._adjuster = adjuster
        self._hooks = adjuster.hooks
        self._poller = adjuster.poller
        self._updated = WorkQueue[str](supervisor.clock)  # containers to look at again
        supervisor.controller("updated-containers", self._updated, self._poller.look_at_container)
        steps: dict[HookPoint, Callable[[bytes], Awaitable[Message]]] = {
            HookPoint.PRE_SANDBOX: self._run_sandbox,
            HookPoint.POST_SANDBOX: self._stop_sandbox,
            HookPoint.PRE_CREATE: self._create,
            HookPoint.PRE_UPDATE: self._update,
            **dict.fromkeys(
                (HookPoint.PRE_START, HookPoint.POST_START, HookPoint.POST_STOP), self._settle
            ),
        }
        self._handlers: dict[str, Any] = {
            hook.method: grpc.unary_unary_rpc_method_handler(partial(self._answer, hook, step))
            for hook, step in steps.items()
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self._handlers.get(handler_call_details.method)

    async def _answer(
        self,
        hook: HookPoint,
        step: Callable[[bytes], Awaitable[Message]],
        data: bytes,
        context: grpc.aio.ServicerContext[bytes, bytes],
    ) -> bytes:
        """Answer one hook.

        The proxy decides, by our failure policy, what an error does to the call.
        """
        try:
            return (await step(data)).SerializeToString()
        except RefusedError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"koordlet: {error}")
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"koordlet cannot decode {hook}")
        except Exception as error:
            report_fault(hook, error)
            self._hooks.record_fault(hook)
            await context.abort(grpc.StatusCode.INTERNAL, f"koordlet: internal fault in {hook}")

    async def _run_sandbox(self, data: bytes) -> Message:
        call = hooks_pb2.SandboxCall.FromString(data)
        linux = cri.LinuxPod(cgroup_parent=call.cgroup_parent, resources=call.resources)
        await self._adjuster.expect(
            cri.PodConfig(
                metadata=call.pod, labels=call.labels, annotations=call.annotations, linux=linux
            )
        )
        return hooks_pb2.SandboxReply()

    async def _stop_sandbox(self, data: bytes) -> Message:
        self._adjuster.expected_pods.give_up(hooks_pb2.SandboxCall.FromString(data).pod.uid)
        await self._poller.poll()
        return hooks_pb2.SandboxReply()

    def _sandbox_of(self, uid: str) -> str | None:
        pod = self._hooks.state.pods.get(uid)
        running = (
            (sandbox.id for sandbox in pod.sandboxes.values() if sandbox.running) if pod else ()
        )
        return next((own_id for own_id in running if own_id != EXPECTED), None)

    async def _create(self, data: bytes) -> Message:
        call = hooks_pb2.ContainerCall.FromString(data)
        if not self._sandbox_of(call.pod.uid):
            await self._poller.poll()
        is_ours = await self._poller.take_over()
        pod = self._hooks.state.pods.get(call.pod.uid)
        sandbox_id = self._sandbox_of(call.pod.uid)
        if not (is_ours and pod and sandbox_id):
            return hooks_pb2.ContainerReply()
        reply = hooks_pb2.ContainerReply(resources=call.resources, env=call.env)
        env = map("=".join, call.env.items())
        what = (
            call.container.name,
            reply.resources,
            intake.creation_spec_of(env, (), {}, {}, {}, privileged=False),
        )
        async with self._adjuster.creating(pod, sandbox_id, *what) as (new, creation):
            allocation = creation.allocation
            injection = creation.injection
            if injection and injection.mounts:  # its variables would name files that are not there
                raise RefusedError("it needs mounts, which koord-runtime-proxy cannot carry")
            if injection:
                reply.env.update(injection.env)
            # With no annotation of the allocation, `explain` shows the devices that it has missed.
            held = None if injection and injection.devices else allocation
            reply.annotations.update(
                container_annotations.for_reply(new.requested, creation.values, held)
            )
            reply.annotations[container_annotations.BY_PROXY] = "true"
        return reply

    async def _update(self, data: bytes) -> Message:
        call = hooks_pb2.ContainerCall.FromString(data)
        poller = self._poller
        if not (await poller.take_over() and (pod := poller.holder_of(call.container.id))):
            return hooks_pb2.ContainerReply()
        old = pod.containers[call.container.id]
        reply = hooks_pb2.ContainerReply(resources=call.resources)
        # The proxy lays the kubelet's request over our earlier replies.
        asked = dict(convert.to_values(call.resources, old.period_us).items() - old.spec.items())
        await self._adjuster.update(pod, old, asked, reply.resources)
        self._updated.add_after(old.id, _UPDATE_S)
        return reply

    async def _settle(self, data: bytes) -> Message:
        await self._adjuster.settle(hooks_pb2.ContainerCall.FromString(data).container.id)
        return hooks_pb2.ContainerReply()
