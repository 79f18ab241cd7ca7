"""End pods that this node will go on refusing, so that their controllers replace them.

Such a pod is already bound, so nothing else would let it try another node. It gets the phase
Failed, as when the kubelet rejects a pod. That is a write to its status, which admission can
confine to this node. An eviction cannot be confined, so it is used only if the operator asks.
"""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus

from koordlet.api import keys
from koordlet.kube.client import POD, ApiError
from koordlet.kube.context import Context
from koordlet.kube.pod_writer import GONE, Announcer, Notice, request_eviction
from koordlet.kube.pods import Listed
from koordlet.model.objects import timestamp

log = logging.getLogger(__name__)

_LASTING_S = 5  # the kubelet and the runtime tell of a pod's end a moment apart
_DEVICE_OUTAGE_S = 1800  # for a driver to be loaded or upgraded, or a card to recover
_DELAYS_S = (30, 60, 120, 300, 600)  # between one controller's pods


class Rejector:
    def __init__(
        self, context: Context, announcer: Announcer, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._context = context
        self._announcer = announcer
        self._clock = clock
        self._tries: dict[str, tuple[int, float]] = {}  # by controller: how many, and when next
        self._since_s: dict[str, float] = {}  # when each pod's refusal began to look lasting
        self._ended: set[str] = set()  # until the watch shows it

    async def step(self) -> None:
        now_s = self._clock()
        stuck = self._stuck()
        self._since_s = {one.uid: self._since_s.get(one.uid, now_s) for one, _ in stuck}
        self._ended &= self._since_s.keys()
        forgiven_s = now_s - _DELAYS_S[-1]
        self._tries = {uid: tries for uid, tries in self._tries.items() if tries[1] > forgiven_s}
        for one, refusal in stuck:
            assert one.controller
            # The scheduler may well send the next one here too.
            count, next_s = self._tries.get(one.controller["uid"], (0, now_s))
            is_due = now_s >= max(next_s, self._since_s[one.uid] + self._patience_s(one))
            if is_due and one.uid not in self._ended:
                await self._end(one, refusal)
                delay_s = _DELAYS_S[min(count, len(_DELAYS_S) - 1)]
                self._tries[one.controller["uid"]] = count + 1, now_s + delay_s

    def _stuck(self) -> list[tuple[Listed, str]]:
        """Refused pods that a controller would replace, each with its refusal."""
        context = self._context
        local = self._context.local
        is_informed = context.may_write and not context.view.troubles.serious()
        if not (local.turned_away and is_informed) or self._is_a_holder_leaving():
            return []
        # One that has containers running is doing some good where it is.
        idle = {pod.uid for pod in local.running_pods() if not pod.containers}
        stuck = []
        for one in context.view.pods.values():
            is_refused = one.pod.uid in local.turned_away and one.pod.uid in idle
            # These two kinds of controller would only send it back here.
            is_replaced = one.controller and one.controller["kind"] not in ("DaemonSet", "Node")
            is_staying = not (one.is_leaving or one.is_finished)
            if is_refused and is_replaced and is_staying:
                stuck.append((one, local.standing_refusal(one.pod.uid)))
        return [(one, refusal) for one, refusal in stuck if refusal]

    def _is_a_holder_leaving(self) -> bool:
        """One that is no longer listed counts too: a forced deletion outruns its containers."""
        node = self._context.local.node
        listed = self._context.view.pods.values()
        staying = {one.pod.uid for one in listed if not (one.is_leaving or one.is_finished)}
        holders = {*node.ledger, *node.kubelet.pinned} - staying
        return any(
            pod.uid in holders and pod.is_listed for pod in self._context.local.running_pods()
        )

    def _patience_s(self, one: Listed) -> float:
        inventory = self._context.local.node.inventory
        wants_devices = any(map(one.pod.requests.get, keys.ANY_DEVICE))
        is_troubled = not inventory.is_scanned or bool(inventory.warnings)
        is_troubled |= any(device.fault for device in inventory.devices)
        is_troubled |= bool(one.pod.placing.isolation and inventory.isolation.problem)
        return _DEVICE_OUTAGE_S if wants_devices and is_troubled else _LASTING_S

    async def _end(self, one: Listed, refusal: str) -> None:
        context = self._context
        evicts = self._context.options.evicts_refused
        try:
            if evicts:
                await context.aside(request_eviction, context.api, one)
            else:
                await self._fail(one, refusal)
        except ApiError as error:
            is_guarded = error.status == HTTPStatus.TOO_MANY_REQUESTS  # by a disruption budget
            if not (is_guarded or error.is_particular or error.status in GONE):
                raise
            log.warning("%s: not %s: %s", one.pod.title, "evicted" if evicts else "ended", error)
            return
        self._ended.add(one.uid)
        outcome = "Evicted" if evicts else "Rejected"
        log.warning("%s: %s, because it is refused: %s", one.pod.title, outcome.lower(), refusal)
        text = f"{outcome} so that it can be placed elsewhere: {refusal}"
        self._announcer.pending.append(Notice.about(one, outcome, text))

    async def _fail(self, one: Listed, refusal: str) -> None:
        """The kubelet writes its own status back over a change of status alone.

        With a changed annotation it takes the pod anew, sees the phase, and tears the pod down.
        """
        message = f"Pod was rejected: {refusal}"
        status = {"phase": "Failed", "reason": "AllocationRefused", "message": message}
        metadata = {
            "uid": one.uid,  # guards against a namesake
            "annotations": {keys.REJECTED_AT: timestamp(datetime.now(UTC))},
        }
        patch = {"metadata": metadata, "status": status}
        namespace, name = one.key
        await self._context.call("patch", POD, name, patch, namespace=namespace, part="status")
