"""The kubelet's pod-resources API, with the devices that koordlet has given added to it."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import grpc

from koordlet.api import keys
from koordlet.api.classes import KubeQos
from koordlet.model.pod import Pod
from koordlet.node.hooks import pod_devices
from koordlet.node.hooks.hooks import RuntimeHooks
from koordlet.runtimeproxy.expected_pods import ExpectedPods
from koordlet.runtimeproxy.protocols import kubelet_pb2 as kubelet
from koordlet.runtimeproxy.relay import Forward, Relay

_SERVICE = "/v1.PodResourcesLister/"
_START_S = 3


class PodResources:
    def __init__(self, hooks: RuntimeHooks, expected_pods: ExpectedPods) -> None:
        self._hooks = hooks
        self._expected_pods = expected_pods
        # Multus may have been told of a VF just before we restarted.
        for held in list(self._hooks.state.node.ledger.values()):
            if not held.claim and any(grant.vfs for grant in held.devices):
                self._expect(*held.title.split("/", 1))

    def relay(self, channel: grpc.aio.Channel) -> Relay:
        unary = {
            f"{_SERVICE}List": self._pods,
            f"{_SERVICE}Get": self._pods,
            f"{_SERVICE}GetAllocatableResources": self._allocatable,
        }
        return Relay(channel, unary, self._hooks.record_fault)

    async def _pods(self, request: bytes, forward: Forward) -> bytes:
        answer = kubelet.Pods.FromString(await forward(request))
        with suppress(TimeoutError):  # nothing can be allocated before the running pods are known
            async with asyncio.timeout(_START_S):
                await self._hooks.state.synchronized.wait()
        known = self._running()
        for listed in answer.pods:
            if f"{listed.namespace}/{listed.name}" not in known:
                await self._admit(listed.namespace, listed.name)
        # A pod's claims are prepared before it has a sandbox, and Multus asks in between.
        claimants = (found.pod for found in self._hooks.state.api_pods if found.pod.claims)
        known = {pod.title: pod for pod in claimants} | self._running()
        for listed in answer.pods:
            if pod := known.get(f"{listed.namespace}/{listed.name}"):
                containers = {container.name: container for container in listed.containers}
                for name, holding in pod_devices.by_container(
                    pod, list(containers), self._hooks.state.node
                ):
                    containers[name].devices.extend(_devices([holding]))
                    containers[name].devices.sort(key=lambda devices: devices.resource)
        return answer.SerializeToString()

    def _running(self) -> dict[str, Pod]:
        return {pod.title: pod for pod in self._hooks.state.running_pods() if not pod.is_standalone}

    async def _allocatable(self, request: bytes, forward: Forward) -> bytes:
        answer = kubelet.Allocatable.FromString(await forward(request))
        answer.devices.extend(_devices(pod_devices.allocatable(self._hooks.state.node)))
        return answer.SerializeToString()

    async def _admit(self, namespace: str, name: str) -> None:
        """Allocate for a pod that the kubelet has admitted. The caller may be its CNI plugin."""
        if self._hooks.state.synchronized.is_set():
            await self._hooks.fetch_api_pod(Pod("", namespace, name, None, KubeQos.BURSTABLE))
            self._expect(namespace, name)

    def _expect(self, namespace: str, name: str) -> None:
        def find() -> Pod | None:
            found = self._hooks.state.api_pods.named(namespace, name)
            return found.pod if found and found.is_active else None

        pod = find()
        if pod and (pod.placement.has_results or any(map(pod.requests.get, keys.ANY_DEVICE))):
            self._expected_pods.expect(
                pod, lambda: (now := find()) is not None and now.uid == pod.uid
            )


def _devices(held: Iterable[pod_devices.HeldDevices]) -> list[kubelet.Devices]:
    found = []
    for holding in held:
        found.append(devices := kubelet.Devices(resource=holding.resource, ids=holding.ids))
        for node in holding.numa_nodes:
            devices.topology.nodes.add(id=node)
    return found
