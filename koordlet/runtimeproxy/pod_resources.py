"""The kubelet's pod-resources API, with the devices that koordlet has given added to it."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import grpc

from koordlet.api import keys
from koordlet.api.classes import KubeQos
from koordlet.engine import holdings
from koordlet.engine.arrivals import Arrivals
from koordlet.engine.engine import Engine
from koordlet.model.pod import Pod
from koordlet.runtimeproxy import kubelet_pb2 as kubelet
from koordlet.runtimeproxy.relay import Forward, Relay

_SERVICE = "/v1.PodResourcesLister/"
_START_S = 3
_DEVICES = *keys.ANY_GPU, keys.RDMA, keys.FPGA


class PodResources:
    def __init__(self, engine: Engine, arrivals: Arrivals) -> None:
        self._engine = engine
        self._arrivals = arrivals
        # Multus may have been told of a VF just before we restarted.
        for held in list(engine.node.ledger.values()):
            if any(grant.vfs for grant in held.devices):
                self._expect(*held.title.split("/", 1))

    def relay(self, channel: grpc.aio.Channel) -> Relay:
        unary = {
            f"{_SERVICE}List": self._pods,
            f"{_SERVICE}Get": self._pods,
            f"{_SERVICE}GetAllocatableResources": self._allocatable,
        }
        return Relay(
            channel, unary, lambda event: self._engine.metrics.hook_faults.labels(event).inc()
        )

    async def _pods(self, request: bytes, forward: Forward) -> bytes:
        engine = self._engine
        answer = kubelet.Pods.FromString(await forward(request))
        with suppress(TimeoutError):  # nothing can be allocated before the running pods are known
            async with asyncio.timeout(_START_S):
                while not engine.knows_pods:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        known = self._running()
        for one in (one for one in answer.pods if f"{one.namespace}/{one.name}" not in known):
            await self._admit(one.namespace, one.name)
        known = self._running()
        for one in answer.pods:
            if pod := known.get(f"{one.namespace}/{one.name}"):
                containers = {own.name: own for own in one.containers}
                for name, holding in holdings.by_container(pod, list(containers), engine.node):
                    containers[name].devices.extend(_devices([holding]))
                    containers[name].devices.sort(key=lambda devices: devices.resource)
        return answer.SerializeToString()

    def _running(self) -> dict[str, Pod]:
        return {pod.title: pod for pod in self._engine.running_pods() if not pod.is_standalone}

    async def _allocatable(self, request: bytes, forward: Forward) -> bytes:
        answer = kubelet.Allocatable.FromString(await forward(request))
        answer.devices.extend(_devices(holdings.allocatable(self._engine.node)))
        return answer.SerializeToString()

    async def _admit(self, namespace: str, name: str) -> None:
        """The kubelet has admitted it, and its CNI plugins may be the ones who are asking."""
        if (source := self._engine.source) and self._engine.knows_pods:
            await source.fetch(Pod("", namespace, name, None, KubeQos.BURSTABLE))
            self._expect(namespace, name)

    def _expect(self, namespace: str, name: str) -> None:
        if not (source := self._engine.source):
            return
        find = partial(source.find_active, namespace, name)
        if (pod := find()) and (pod.placing.has_results or any(map(pod.requests.get, _DEVICES))):
            self._arrivals.expect(pod, lambda: (now := find()) is not None and now.uid == pod.uid)


def _devices(held: Iterable[holdings.Holding]) -> list[kubelet.Devices]:
    found = []
    for one in held:
        found.append(devices := kubelet.Devices(resource=one.resource, ids=one.ids))
        for node in one.numa_nodes:
            devices.topology.nodes.add(id=node)
    return found
