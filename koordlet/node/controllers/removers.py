"""The ways to remove a pod from the node. Each raises RefusedError if it cannot."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.control.worker import Worker
from koordlet.kube.client import ApiError
from koordlet.kube.evictor import Evictor, is_kept_by_budget
from koordlet.model.node import EvictBy
from koordlet.model.pod import Pod
from koordlet.node.apply.restarter import StopContainer
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.state.api_pods import ApiPod

_API_TIMEOUT_S = 3  # the node is in trouble, and the next candidate is waiting


class Remover(NamedTuple):
    outcome: str  # "evicted" or "killed"
    remove: Callable[[Pod, str], Awaitable[None]]  # takes the reason


class Removers:
    def __init__(
        self, evicts_by: EvictBy, stop_container: StopContainer, cluster: ClusterContext | None
    ) -> None:
        self._stop_container = stop_container
        self._cluster = cluster
        self._worker = Worker(at_once=2)  # one for each of the eviction controller's loops
        self.uses_api = cluster is not None and evicts_by is not EvictBy.KILL
        killer = Remover("killed", self._kill)
        self.for_protection = Remover("evicted", self._fail_and_kill) if self.uses_api else killer
        self.by_policy: list[Remover] = []  # each is tried if the one before it is refused
        if self.uses_api:
            self.by_policy.append(Remover("evicted", self._evict))
        if evicts_by is not EvictBy.API:
            self.by_policy.append(killer)

    async def _evict(self, pod: Pod, reason: str) -> None:
        evictor, api_pod = self._through_api(pod)
        try:
            await evictor.evict(api_pod.ref)
        except ApiError as error:
            if is_kept_by_budget(error):
                raise RefusedError(f"its disruption budget forbids it: {error}") from None
            raise RefusedError(str(error)) from None
        self._record_event(pod, "Evicted", reason)

    async def _fail_and_kill(self, pod: Pod, reason: str) -> None:
        """Remove a pod at once. Memory cannot wait for a disruption budget or a grace period.

        The pod is failed first, so that the kubelet does not start its containers again.
        """
        evictor, api_pod = self._through_api(pod)
        try:
            await evictor.fail(
                api_pod.ref, "Evicted", reason, annotation=keys.EVICTED_AT, is_disruption=True
            )
        except ApiError as error:
            raise RefusedError(str(error)) from None
        self._record_event(pod, "Evicted", reason)
        with suppress(RefusedError):  # then the kubelet stops them, within their grace period
            await self._stop_containers(pod)

    async def _kill(self, pod: Pod, reason: str) -> None:
        await self._stop_containers(pod)
        self._record_event(pod, "Killed", reason)

    async def _stop_containers(self, pod: Pod) -> None:
        for container_id in pod.containers:
            await self._worker.run(self._stop_container, container_id, 0)

    def _through_api(self, pod: Pod) -> tuple[Evictor, ApiPod]:
        assert self._cluster
        api_pod = self._cluster.store.api_pods.find(pod)
        if pod.is_static or api_pod is None:
            raise RefusedError("it is static, or not known to the API server")
        return Evictor(self._cluster.client, _API_TIMEOUT_S), api_pod

    def _record_event(self, pod: Pod, reason: str, message: str) -> None:
        if self._cluster and (api_pod := self._cluster.store.api_pods.find(pod)):
            self._cluster.recorder.record(api_pod.event(reason, message))
