"""The CRI calls that the proxy takes part in. Other hook servers go first, and then our own hooks.

While NRI is connected it adjusts the containers, and the proxy does not.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from koordlet.model.plan import Injection
from koordlet.node.hooks import container_annotations
from koordlet.node.state.events import ContainerChanged, SandboxResized
from koordlet.runtimeproxy import convert, follow_up
from koordlet.runtimeproxy.adjuster import Adjuster
from koordlet.runtimeproxy.cri_client import IMAGES, RUNTIME
from koordlet.runtimeproxy.hook_servers.hook_client import HookClient
from koordlet.runtimeproxy.hook_servers.registry import HookPoint
from koordlet.runtimeproxy.protocols import cri_pb2 as cri
from koordlet.runtimeproxy.relay import Forward, Interceptor, Relay

# Any other method is relayed too, a little more slowly.
_FREQUENT = [
    *(RUNTIME + name for name in ("Version", "Status", "ExecSync", "Exec", "PodSandboxStatus")),
    *(RUNTIME + name for name in ("ListPodSandbox", "ListContainers", "ContainerStatus")),
    *(RUNTIME + name for name in ("ContainerStats", "ListContainerStats", "ListPodSandboxStats")),
    *(IMAGES + name for name in ("ImageStatus", "ListImages", "ImageFsInfo")),
]


class Proxy:
    def __init__(self, adjuster: Adjuster, others: HookClient, dev_roots: Sequence[Path]) -> None:
        self._adjuster = adjuster
        self._others = others
        self._dev_roots = dev_roots
        self._hooks = adjuster.hooks
        self._poller = adjuster.poller

    def relay(self) -> Relay:
        ours: dict[str, Interceptor | None] = {
            f"{RUNTIME}RunPodSandbox": self._run_sandbox,
            f"{RUNTIME}UpdatePodSandboxResources": self._update_sandbox,
            f"{RUNTIME}StopPodSandbox": self._stop_sandbox,
            f"{RUNTIME}RemovePodSandbox": self._pass_and_look_at_sandbox,
            f"{RUNTIME}CreateContainer": self._create,
            f"{RUNTIME}StartContainer": self._start,
            f"{RUNTIME}UpdateContainerResources": self._update,
            f"{RUNTIME}StopContainer": self._stop,
            f"{RUNTIME}RemoveContainer": self._pass_and_look_at_container,
        }
        unary = dict.fromkeys(_FREQUENT) | ours
        return Relay(self._poller.calls.channel, unary, self._adjuster.on_fault)

    # --- Sandboxes ---

    async def _run_sandbox(self, data: bytes, forward: Forward) -> bytes:
        request = cri.RunSandbox.FromString(data)
        if await self._others.before_sandbox(request):
            data = request.SerializeToString()
        try:
            await self._adjuster.expect(request.config)
            reply = await forward(data)
            await self._look_at_sandbox(reply)
        finally:
            self._adjuster.expected_pods.give_up(request.config.metadata.uid)
        return reply

    async def _update_sandbox(self, data: bytes, forward: Forward) -> bytes:
        request = cri.UpdateSandbox.FromString(data)
        reply = await forward(data)
        if self._poller.is_in_charge and (pod := self._hooks.state.pods.by_sandbox(request.id)):
            self._hooks.notify(SandboxResized(pod.uid, convert.to_values(request.resources)))
        return reply

    async def _stop_sandbox(self, data: bytes, forward: Forward) -> bytes:
        reply = await self._pass_and_look_at_sandbox(data, forward)
        await self._others.after_sandbox(cri.Id.FromString(data).id)
        return reply

    async def _pass_and_look_at_sandbox(self, data: bytes, forward: Forward) -> bytes:
        reply = await forward(data)
        await self._look_at_sandbox(data)
        return reply

    async def _look_at_sandbox(self, naming_it: bytes) -> None:
        if await self._poller.take_over():
            await self._poller.look_at_sandbox(cri.Id.FromString(naming_it).id)

    # --- Containers ---

    async def _create(self, data: bytes, forward: Forward) -> bytes:
        request = cri.CreateContainer.FromString(data)
        poller = self._poller
        if await self._others.before_creation(request):
            data = request.SerializeToString()
        sandbox_id = request.sandbox_id
        config = request.config
        pod = None
        if await poller.take_over():
            pod = self._hooks.state.pods.by_sandbox(sandbox_id) or await poller.look_at_sandbox(
                sandbox_id
            )
        if not pod or self._hooks.state.skips_hooks(pod) or not pod.sandboxes[sandbox_id].running:
            return await forward(data)
        # The next poll would be too late for this container.
        await follow_up.learn_config(self._hooks, poller.calls)
        # An image may ask for every GPU, and the kubelet does not know.
        has_devices = self._hooks.state.node.inventory.devices
        creation_spec = convert.creation_spec_of(
            config, await poller.calls.env_of_image(config.image) if has_devices else ()
        )
        if not (poller.is_in_charge and self._hooks.state.pods.by_sandbox(sandbox_id)):
            return await forward(data)
        what = pod, sandbox_id, config.metadata.name, config.linux.resources, creation_spec
        async with self._adjuster.creating(*what) as (new, creation):
            if creation.injection:
                self._inject(config, creation.injection)
            notes = container_annotations.for_reply(
                new.requested, creation.values, creation.allocation
            )
            if notes or creation.injection:
                config.annotations.update({**notes, container_annotations.BY_PROXY: "true"})
                data = request.SerializeToString()
            reply = await forward(data)
            await poller.look_at_container(cri.Id.FromString(reply).id)
        return reply

    def _inject(self, config: cri.ContainerConfig, injection: Injection) -> None:
        """Add an injection to a request.

        CRI names a device by its file on the host, not by numbers.
        """
        convert.put_env(config, {**convert.env_of(config), **injection.env})
        for path in {file.path for file in injection.devices} - {
            device.path for device in config.devices
        }:
            places = (str(root / path.removeprefix("/dev/")) for root in self._dev_roots)
            if host_path := next(filter(os.path.exists, places), None):
                config.devices.add(path=path, host_path=host_path, permissions="rw")
        for mount in injection.mounts:
            config.mounts.add(
                source=mount.source, destination=mount.destination, read_only=mount.read_only
            )
        for name in injection.cdi:
            config.cdi_devices.add(name=name)

    async def _start(self, data: bytes, forward: Forward) -> bytes:
        own_id = cri.Id.FromString(data).id
        await self._others.about_container(HookPoint.PRE_START, own_id)
        await self._adjuster.settle(own_id)
        reply = await forward(data)
        await self._adjuster.settle(own_id)
        await self._others.about_container(HookPoint.POST_START, own_id)
        return reply

    async def _update(self, data: bytes, forward: Forward) -> bytes:
        request = cri.UpdateContainer.FromString(data)
        poller = self._poller
        if await self._others.before_update(request):
            data = request.SerializeToString()
        if not (await poller.take_over() and (pod := poller.holder_of(request.id))):
            return await forward(data)
        old = pod.containers[request.id]
        try:
            asked = convert.to_values(request.resources, old.period_us)
            if not self._hooks.state.skips_hooks(pod) and await self._adjuster.update(
                pod, old, asked, request.resources
            ):
                data = request.SerializeToString()
            return await forward(data)
        except BaseException:  # what was asked for has not come about
            if pod := poller.holder_of(request.id):
                self._hooks.notify(ContainerChanged(pod.uid, old))
            raise
        finally:
            await poller.look_at_container(request.id)

    async def _stop(self, data: bytes, forward: Forward) -> bytes:
        reply = await self._pass_and_look_at_container(data, forward)
        await self._others.about_container(HookPoint.POST_STOP, cri.Id.FromString(data).id)
        return reply

    async def _pass_and_look_at_container(self, data: bytes, forward: Forward) -> bytes:
        reply = await forward(data)
        if self._poller.is_in_charge:
            await self._poller.look_at_container(cri.Id.FromString(data).id)
        return reply
