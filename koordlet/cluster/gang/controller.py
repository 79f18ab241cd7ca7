"""Carry out the gangs' attempts: ungate pods, hold their binds, and write statuses."""

import asyncio
import logging
import math

from koordlet.api import keys
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.context import TICK_S, Informers, LeaderContext, every, ref_of, write_status
from koordlet.cluster.gang import statuses
from koordlet.cluster.gang.attempts import GangAttempt
from koordlet.cluster.gang.cache import Gang
from koordlet.cluster.gang.spec import KIND, PodGroup, read_pod_group
from koordlet.cluster.scheduler.controller import PodRetryController
from koordlet.cluster.state import ClusterState
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.kube.client import ApiError, unless_overtaken
from koordlet.kube.events import KubeEvent
from koordlet.kube.informer import Informer
from koordlet.kube.resources import POD, POD_GROUP

log = logging.getLogger(__name__)

# The chart gives binds 60 s. After this the pod stays assumed, and the scheduler asks again.
_LONGEST_BIND_S = 50
_STATUS_INTERVAL_S = 1  # the least time between two writes of one PodGroup
_EVENT_DELAY_S = 3  # a gang's pods come one by one, and each count is not worth an Event


class GangController:
    def __init__(
        self, context: LeaderContext, state: ClusterState, retries: PodRetryController
    ) -> None:
        self._context = context
        self._state = state
        self._gang_cache = state.gang_cache
        self._attempts = state.gang_attempts
        self._retries = retries
        self._gate_queue = WorkQueue[str](context.clock)  # of pods' UIDs
        self._status_queue = WorkQueue[str](context.clock)  # of gangs' keys
        self._held_binds: dict[GangAttempt, set[asyncio.Event]] = {}
        self._keys: dict[str, str] = {}  # of the PodGroups, by UID
        self._ungated: set[str] = set()  # until the informer shows it
        # Why each gang waits, and when to record that as an Event: never, once it has been.
        self._wait_reasons: dict[str, tuple[str, float]] = {}
        self._pod_groups = Informer(
            context.client, every(POD_GROUP, key="uid"), read_pod_group, self._set_pod_group
        )
        self.informers: Informers = {POD_GROUP.plural: self._pod_groups}

    def start(self, supervisor: Supervisor) -> None:
        self._status_queue.add(*self._gang_cache.gangs)
        self._gang_cache.on_change = lambda key: self._status_queue.add_batched(
            key, _STATUS_INTERVAL_S
        )
        supervisor.periodic("activate-gangs", TICK_S, self._activate)
        supervisor.controller("gang-gates", self._gate_queue, self._reconcile_gate, self._title_of)
        supervisor.controller(
            "gang-status", self._status_queue, self._reconcile_status, lambda key: f"{KIND} {key}"
        )

    def _set_pod_group(self, uid: str, pod_group: PodGroup | None) -> None:
        if pod_group:
            self._keys[uid] = pod_group.key
            self._gang_cache.set_pod_group(pod_group.key, pod_group)
        elif (key := self._keys.pop(uid, "")) and key not in self._keys.values():
            self._gang_cache.set_pod_group(key, None)

    def advance(self) -> None:
        """Start and end the attempts that are due."""
        self._gang_cache.has_pod_groups = self._pod_groups.is_served
        self._state.line.advance()
        self.release_binds()
        ended = self._attempts.ended
        self._attempts.ended = []
        for attempt, failure in ended:
            self._context.metrics.gang_attempts.labels("failed" if failure else "started").inc()
            names = ", ".join(gang.key for gang in attempt.group)
            log.info("gang %s %s", names, f"lets go: {failure}" if failure else "starts")

    # --- Binds ---

    async def hold_bind(self, attempt: GangAttempt) -> None:
        """Wait for an attempt to end. Meanwhile kube-scheduler counts the pod as on its node."""
        if not attempt.is_over:
            released = asyncio.Event()
            binds = self._held_binds.setdefault(attempt, set())
            binds.add(released)
            await self._context.clock.sleep(_LONGEST_BIND_S, until=released)
            binds.discard(released)
        self.release_binds()

    def release_binds(self, *, everyone: bool = False) -> None:
        """Wake the binds whose attempt has ended, or all of them."""
        for attempt in [attempt for attempt in self._held_binds if attempt.is_over or everyone]:
            for released in self._held_binds.pop(attempt):
                released.set()

    # --- Scheduling gates ---

    async def _activate(self) -> None:
        """Send kube-scheduler the pods of each attempt, and ungate the pods that need no gate."""
        state = self._state
        self._ungated &= state.gated
        gated = state.gated - self._ungated
        for attempt in self._attempts.running:
            records = [
                record for gang in attempt.group for record in self._gang_cache.candidates(gang)
            ]
            for record in reversed(records):  # each goes to the front of its queue
                if record.uid not in attempt.activated and record.uid not in attempt.held:
                    attempt.activated.add(record.uid)
                    if record.uid in gated:
                        self._gate_queue.add_first(record.uid)
                    else:
                        self._retries.activate(record.pod, is_urgent=True)
        is_open: dict[Gang | None, bool] = {None: True}
        for uid in gated:
            if (gang := self._gang_cache.of(state.records[uid])) and gang not in is_open:
                is_open[gang] = not gang.is_gated or self._gang_cache.is_free(gang)
            if is_open[gang]:
                self._gate_queue.add(uid)

    def _title_of(self, uid: str) -> str:
        return record.pod.title if (record := self._state.records.get(uid)) else uid

    async def _reconcile_gate(self, uid: str) -> None:
        if uid not in self._state.gated or uid in self._ungated:
            return
        record = self._state.records[uid]
        pod = record.pod
        others = [{"name": gate} for gate in record.gates if gate != keys.GANG_GATE]
        patch = {"metadata": {"uid": uid}, "spec": {"schedulingGates": others}}
        try:
            await self._context.client.call("patch", POD, pod.name, patch, namespace=pod.namespace)
            self._ungated.add(uid)
        except ApiError as error:
            if not error.is_gone:  # which is also the answer if another gate was just removed
                raise

    # --- Statuses and Events ---

    async def _reconcile_status(self, key: str) -> float | None:
        if not (gang := self._gang_cache.gangs.get(key)):
            self._wait_reasons.pop(key, None)
            return None
        context = self._context
        has_attempt = bool(self._attempts.attempt_of(gang))
        pods = self._gang_cache.candidates(gang)
        if pods and not has_attempt and not self._gang_cache.is_free(gang):
            self._record_wait(gang, pods[0])
        else:
            self._wait_reasons.pop(key, None)
        if (pod_group := gang.pod_group) and not pod_group.spec.problem:
            status = statuses.status_of(gang, context.clock.now_s(), has_attempt=has_attempt)
            if status != pod_group.obj.get("status"):
                with unless_overtaken():
                    await write_status(context.client, POD_GROUP, pod_group.obj, status, {})
        # A waiting gang's status and reason also depend on other gangs, quotas and nodes.
        return _STATUS_INTERVAL_S if pods or has_attempt else None

    def _record_wait(self, gang: Gang, first_pod: PodRecord) -> None:
        now_s = self._context.clock.now_s()
        reason, due_s = self._wait_reasons.get(gang.key, ("", math.inf))
        if reason != gang.wait_reason:
            self._wait_reasons[gang.key] = gang.wait_reason, now_s + _EVENT_DELAY_S
        elif now_s >= due_s:
            self._wait_reasons[gang.key] = reason, math.inf
            self._context.recorder.record(_waiting_event(gang, first_pod))


def _waiting_event(gang: Gang, first_pod: PodRecord) -> KubeEvent:
    if not gang.pod_group:
        return KubeEvent(POD.kind, *ref_of(first_pod.pod), "GangWaits", gang.wait_reason)
    metadata = gang.pod_group.obj["metadata"]
    subject = KIND, metadata["namespace"], metadata["name"], metadata["uid"]
    return KubeEvent(*subject, "GangWaits", gang.wait_reason, POD_GROUP.api_version)
