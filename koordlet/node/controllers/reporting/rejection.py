"""End pods that this node will go on refusing, so that their controllers replace them.

Such a pod is already bound, so nothing else would let it try another node. It gets the phase
Failed, as when the kubelet rejects a pod. That is a write to its status, which admission can
confine to this node. An eviction cannot be confined, so it is used only if the operator asks.
"""

import logging

from koordlet.api import keys
from koordlet.control.action_queue import ActionQueue
from koordlet.control.backoff import Backoff, RetryTable
from koordlet.control.health import Health
from koordlet.kube.client import ApiError
from koordlet.kube.evictor import Evictor, is_kept_by_budget
from koordlet.model.action import ActionKind
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.state.api_pods import ApiPod

log = logging.getLogger(__name__)

_LASTING_S = 5  # the kubelet and the runtime tell of a pod's end a moment apart
_DEVICE_OUTAGE_S = 1800  # for a driver to be loaded or upgraded, or a card to recover

# Between one controller's pods, since the scheduler may well send the next one here too.
_BACKOFF = Backoff(first_s=30, longest_s=600, jitter=0)


class RejectionController:
    def __init__(self, context: ClusterContext, health: Health, actions: ActionQueue) -> None:
        self._actions = actions
        self._context = context
        self._health = health
        self._owners = RetryTable[str](_BACKOFF, context.clock)  # by the controller's UID
        self._since_s: dict[str, float] = {}  # when each pod's refusal began to look lasting
        self._ended: set[str] = set()  # until the informer shows it

    async def step(self) -> None:
        now_s = self._context.clock.now_s()
        stuck = self._stuck()
        self._since_s = {pod.uid: self._since_s.get(pod.uid, now_s) for pod, _ in stuck}
        self._ended &= self._since_s.keys()
        for owner, failure in list(self._owners.failures.items()):
            if now_s > failure.retry_at_s + _BACKOFF.longest_s:
                self._owners.forget(owner)
        for pod, refusal in stuck:
            assert pod.controller
            owner = pod.controller["uid"]
            has_lasted = now_s >= self._since_s[pod.uid] + self._patience_s(pod)
            if has_lasted and pod.uid not in self._ended and not self._owners.wait_s(owner):
                await self._end(pod, refusal)
                self._owners.failed(owner)

    def _stuck(self) -> list[tuple[ApiPod, str]]:
        """Return the refused pods that a controller would replace, each with its refusal."""
        store = self._context.store
        refused = store.allocations.refused_containers
        if not (refused and self._context.may_write) or self._health.unready():
            return []
        if self._is_a_holder_leaving():
            return []
        # A pod that has containers running is doing some good where it is.
        idle = {pod.uid for pod in store.running_pods() if not pod.containers}
        stuck = []
        for pod in store.api_pods:
            is_refused = pod.pod.uid in refused and pod.pod.uid in idle
            # These two kinds of controller would only send it back here.
            is_replaced = pod.controller and pod.controller["kind"] not in ("DaemonSet", "Node")
            if is_refused and is_replaced and pod.is_active:
                stuck.append((pod, store.standing_refusal(pod.pod.uid)))
        return [(pod, refusal) for pod, refusal in stuck if refusal]

    def _is_a_holder_leaving(self) -> bool:
        """Return whether a pod that holds CPUs or devices is about to give them back.

        One that is no longer listed counts too, because a forced deletion outruns its containers.
        """
        store = self._context.store
        staying = {pod.pod.uid for pod in store.api_pods if pod.is_active}
        leaving = {*store.node.ledger, *store.node.kubelet.pinned} - staying
        return any(pod.uid in leaving and pod.is_listed for pod in store.running_pods())

    async def _end(self, pod: ApiPod, refusal: str) -> None:
        context = self._context
        evicts = context.options.evicts_refused
        evictor = Evictor(context.client)
        try:
            if evicts:
                await evictor.evict(pod.ref)
            else:
                await evictor.fail(
                    pod.ref,
                    "AllocationRefused",
                    f"Pod was rejected: {refusal}",
                    annotation=keys.REJECTED_AT,
                    is_disruption=False,
                )
        except ApiError as error:
            if not (is_kept_by_budget(error) or error.is_particular or error.is_gone):
                raise
            log.warning("%s: not %s: %s", pod.pod.title, "evicted" if evicts else "ended", error)
            return
        self._ended.add(pod.uid)
        outcome = "Evicted" if evicts else "Rejected"
        log.warning("%s: %s, because it is refused: %s", pod.pod.title, outcome.lower(), refusal)
        self._actions.add(ActionKind.EVICTION, pod.pod.title, outcome.lower(), refusal)
        message = f"{outcome} so that it can be placed elsewhere: {refusal}"
        context.recorder.record(pod.event(outcome, message))

    def _patience_s(self, api_pod: ApiPod) -> float:
        inventory = self._context.store.node.inventory
        wants_devices = any(map(api_pod.pod.requests.get, keys.ANY_DEVICE))
        is_troubled = not inventory.is_scanned or bool(inventory.warnings)
        is_troubled |= any(device.fault for device in inventory.devices)
        is_troubled |= bool(api_pod.pod.placement.isolation and inventory.isolation.problem)
        return _DEVICE_OUTAGE_S if wants_devices and is_troubled else _LASTING_S
