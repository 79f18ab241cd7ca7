"""All that a runtime adapter sees of the node.

NRI, the CRI proxy, the hook server and polling each translate their own protocol into these calls.
A hook goes one way: adapter, state, allocator, planner, reply.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.model import controls
from koordlet.model.allocation import Allocation
from koordlet.model.controls import Values
from koordlet.model.layout import is_crio
from koordlet.model.node import NodeState
from koordlet.model.plan import Injection, Plan
from koordlet.model.pod import Container, Pod
from koordlet.node.apply.applier import Applier
from koordlet.node.apply.network.applier import NetworkApplier
from koordlet.node.hooks import ended_sandboxes, stale_specs
from koordlet.node.state import events
from koordlet.node.state.api_pods import ApiPods
from koordlet.node.state.pods import RuntimePods
from koordlet.node.state.runtime import RuntimeChannel, RuntimeConnection
from koordlet.node.state.store import NodeStore


class NodeView(Protocol):
    """The part of the node's state that an adapter may read."""

    @property
    def node(self) -> NodeState: ...

    @property
    def pods(self) -> RuntimePods: ...

    @property
    def api_pods(self) -> ApiPods: ...

    @property
    def runtime(self) -> RuntimeConnection: ...

    @property
    def synchronized(self) -> asyncio.Event: ...

    def running_pods(self) -> Iterator[Pod]: ...

    def skips_hooks(self, pod: Pod) -> bool: ...


@dataclass(frozen=True, slots=True)
class Creation:
    """What to change in a new container's spec."""

    values: Values = field(default_factory=dict)
    injection: Injection | None = None
    allocation: Allocation | None = None  # to record in its annotations


# Tries to put a pod into the state's `api_pods`, for as long as a hook can wait.
FetchPod = Callable[[Pod], Awaitable[None]]


class RuntimeHooks:
    def __init__(
        self,
        store: NodeStore,
        applier: Applier,
        network: NetworkApplier,
        metrics: DaemonMetrics,
        fetch_pod: FetchPod | None,
    ) -> None:
        self.state: NodeView = store
        self._store = store
        self._applier = applier
        self._network = network
        self._metrics = metrics
        self._fetch_pod = fetch_pod

    def notify(self, event: events.RuntimeEvent) -> None:
        """Report something that needs no reply."""
        self._store.apply(event)

    async def synchronize(
        self, channel: RuntimeChannel, name: str, version: str, pods: list[Pod]
    ) -> bool:
        """Take the runtime's full list. Return False if NRI is connected, and this is not NRI."""
        if is_crio(name):
            pods = await self._applier.worker.run(stale_specs.corrected, pods, self._applier.writer)
        if channel is not RuntimeChannel.NRI and self._store.runtime.channel is RuntimeChannel.NRI:
            return False
        self._metrics.connections.inc()
        self._store.apply(events.RuntimeSynchronized(channel, name, version, pods))
        return True

    async def fetch_api_pod(self, pod: Pod) -> None:
        """Ask the API server for a pod, because a hook can come before the informer's event."""
        if self._fetch_pod and not (pod.is_listed or pod.is_static):
            await self._fetch_pod(pod)

    async def create_container(self, pod: Pod, sandbox_id: str, container: Container) -> Creation:
        """Allocate, plan and reply. Raises RefusedError if the container must not start."""
        store = self._store
        await self.fetch_api_pod(pod)
        if pod.uid in store.allocations.refusals:  # what it needs may be free after all
            await self._applier.within_deadline(
                ended_sandboxes.remove(store, self._applier.writer.kernel, self._applier.worker)
            )
        container = replace(container, is_new=True)
        store.apply(events.ContainerCreating(pod.uid, sandbox_id, container))
        if (current := store.pods.get(pod.uid)) is None:
            return Creation()
        plan = self._applier.plan_for(current)
        if store.node.is_passive:
            return Creation()
        injection = plan.injections.get(container.id)
        refusal = (
            store.allocations.refusals.get(pod.uid)
            or _unconfirmed_request(current)
            or plan.refusal
            or (injection and injection.obstacle)
        )
        if refusal:
            self._metrics.refusals.inc()
            store.apply(events.ContainerRefused(pod.uid, container.id, refusal))
            raise RefusedError(refusal)
        store.apply(events.ContainerAdmitted(pod.uid))
        allocation = store.node.ledger.get(pod.uid)
        return Creation(await self._reply(plan, container), injection, allocation)

    async def start_container(self, pod: Pod, seen: Container) -> None:
        """Apply the plan while the container's cgroup exists and its command has not yet run."""
        pod = self._observe(pod, seen)
        await self._applier.apply_before_start(self._applier.plan_for(pod), seen)
        if pod.overrides.network:
            await self._applier.within_deadline(self._network.flush())

    async def update_container(self, pod: Pod, seen: Container, request: Values) -> Values:
        """Return what to change in the kubelet's request."""
        store = self._store
        old = self._observe(pod, seen).containers[seen.id]
        new = replace(
            old,
            requested={**old.requested, **request},
            spec={**old.spec, **request},
            stale={
                control: value for control, value in old.stale.items() if control not in request
            },
        )
        store.apply(events.ContainerChanged(pod.uid, new))
        has_new_quota = old.requested.get(controls.CPU_QUOTA) != new.requested.get(
            controls.CPU_QUOTA
        )
        if has_new_quota:
            # The kernel would refuse a new quota that is below the burst, or a raised child's.
            boosts = store.node.controller_output.boosts.items()
            store.apply(events.BoostsChanged({key: n for key, n in boosts if key != new.cgroup}))
        plan = self._applier.plan_for(store.pods.get(pod.uid) or pod)
        return await self._reply(plan, new, must_wait=has_new_quota)

    def container_updated(self, pod: Pod, seen: Container) -> None:
        """Report that the runtime has written a container's whole spec over our own writes."""
        plan = self._applier.plan_for(self._observe(pod, seen))
        self._applier.apply_after_update(plan, seen)

    def record_call(self, event: str, seconds: float, succeeded: bool) -> None:
        self._metrics.note_hook(event, seconds, succeeded)

    def record_fault(self, event: str) -> None:
        self._metrics.hook_faults.labels(event).inc()

    def _observe(self, pod: Pod, seen: Container) -> Pod:
        self._store.apply(events.ContainerObserved(pod.uid, seen))
        return self._store.pods.get(pod.uid) or pod

    async def _reply(self, plan: Plan, container: Container, *, must_wait: bool = False) -> Values:
        reply = await self._applier.reply_for(plan, container, must_wait=must_wait)
        if reply:
            replied = replace(container, spec={**container.spec, **reply})
            self._store.apply(events.ContainerChanged(plan.owner, replied))
        return reply


def _unconfirmed_request(pod: Pod) -> str:
    """Return the refusal for a pod that only the API server can vouch for. The kubelet retries."""
    return pod.awaited and (
        f"waiting for the API server: only the annotation {keys.EXTENDED_RESOURCE_SPEC}"
        f" says that the pod requests {pod.awaited}"
    )
