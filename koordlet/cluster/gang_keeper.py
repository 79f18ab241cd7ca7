"""Carry out what the gang queue decides: ungate pods, hold their binds, and write statuses."""

import asyncio
import logging
import math

from koordlet.api import keys
from koordlet.cluster.census import Census
from koordlet.cluster.context import TICK_S, Informers, LeaderContext, every, ref_of, write_status
from koordlet.cluster.gangs import statuses
from koordlet.cluster.gangs.gang import KIND, PodGroup, read_pod_group
from koordlet.cluster.gangs.roll import Gang
from koordlet.cluster.gangs.turns import Turn
from koordlet.cluster.placing.records import Record
from koordlet.cluster.waiting import PodRetryController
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
    def __init__(self, context: LeaderContext, census: Census, retries: PodRetryController) -> None:
        self._context = context
        self._census = census
        self._roll = census.roll
        self._turns = census.turns
        self._retries = retries
        self._gate_queue = WorkQueue[str](context.clock)  # of pods' UIDs
        self._status_queue = WorkQueue[str](context.clock)  # of gangs' keys
        self._held_binds: dict[Turn, set[asyncio.Event]] = {}
        self._keys: dict[str, str] = {}  # of the PodGroups, by UID
        self._ungated: set[str] = set()  # until the informer shows it
        # Why each gang waits, and when to record that as an Event: never, once it has been.
        self._wait_reasons: dict[str, tuple[str, float]] = {}
        self._pod_groups = Informer(
            context.client, every(POD_GROUP, key="uid"), read_pod_group, self._set_pod_group
        )
        self.informers: Informers = {POD_GROUP.plural: self._pod_groups}

    def start(self, supervisor: Supervisor) -> None:
        self._status_queue.add(*self._roll.gangs)
        self._roll.on_change = lambda key: self._status_queue.add_batched(key, _STATUS_INTERVAL_S)
        supervisor.periodic("activate-gangs", TICK_S, self._activate)
        supervisor.controller("gang-gates", self._gate_queue, self._reconcile_gate, self._title_of)
        supervisor.controller(
            "gang-status", self._status_queue, self._reconcile_status, lambda key: f"{KIND} {key}"
        )

    def _set_pod_group(self, uid: str, pod_group: PodGroup | None) -> None:
        if pod_group:
            self._keys[uid] = pod_group.key
            self._roll.set_pod_group(pod_group.key, pod_group)
        elif (key := self._keys.pop(uid, "")) and key not in self._keys.values():
            self._roll.set_pod_group(key, None)

    def advance(self) -> None:
        """Start and end the attempts that are due."""
        self._roll.has_pod_groups = self._pod_groups.is_served
        self._turns.advance()
        self.release_binds()
        ended = self._turns.ended
        self._turns.ended = []
        for turn, failure in ended:
            self._context.metrics.gang_turns.labels("failed" if failure else "started").inc()
            names = ", ".join(gang.key for gang in turn.group)
            log.info("gang %s %s", names, f"lets go: {failure}" if failure else "starts")

    # --- Binds ---

    async def hold_bind(self, turn: Turn) -> None:
        """Wait for an attempt to end. Meanwhile kube-scheduler counts the pod as on its node."""
        if not turn.is_over:
            released = asyncio.Event()
            binds = self._held_binds.setdefault(turn, set())
            binds.add(released)
            await self._context.clock.sleep(_LONGEST_BIND_S, until=released)
            binds.discard(released)
        self.release_binds()

    def release_binds(self, *, everyone: bool = False) -> None:
        """Wake the binds whose attempt has ended, or all of them."""
        for turn in [turn for turn in self._held_binds if turn.is_over or everyone]:
            for released in self._held_binds.pop(turn):
                released.set()

    # --- Scheduling gates ---

    async def _activate(self) -> None:
        """Send kube-scheduler the pods of each attempt, and ungate the pods that need no gate."""
        census = self._census
        self._ungated &= census.gated
        gated = census.gated - self._ungated
        for turn in self._turns.lanes.values():
            records = [record for gang in turn.group for record in self._roll.candidates(gang)]
            for record in reversed(records):  # each goes to the front of its queue
                if record.uid not in turn.called and record.uid not in turn.held:
                    turn.called.add(record.uid)
                    if record.uid in gated:
                        self._gate_queue.add_first(record.uid)
                    else:
                        self._retries.activate(record.pod, is_urgent=True)
        is_open: dict[Gang | None, bool] = {None: True}
        for uid in gated:
            if (gang := self._roll.of(census.records[uid])) and gang not in is_open:
                is_open[gang] = not gang.is_gated or self._roll.is_free(gang)
            if is_open[gang]:
                self._gate_queue.add(uid)

    def _title_of(self, uid: str) -> str:
        return record.pod.title if (record := self._census.records.get(uid)) else uid

    async def _reconcile_gate(self, uid: str) -> None:
        if uid not in self._census.gated or uid in self._ungated:
            return
        record = self._census.records[uid]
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
        if not (gang := self._roll.gangs.get(key)):
            self._wait_reasons.pop(key, None)
            return None
        context = self._context
        has_attempt = bool(self._turns.turn_of(gang))
        pods = self._roll.candidates(gang)
        if pods and not has_attempt and not self._roll.is_free(gang):
            self._record_wait(gang, pods[0])
        else:
            self._wait_reasons.pop(key, None)
        if (pod_group := gang.pod_group) and not pod_group.terms.problem:
            status = statuses.status_of(gang, context.clock.now_s(), has_turn=has_attempt)
            if status != pod_group.whole.get("status"):
                with unless_overtaken():
                    await write_status(context.client, POD_GROUP, pod_group.whole, status, {})
        # A waiting gang's status and reason also depend on other gangs, quotas and nodes.
        return _STATUS_INTERVAL_S if pods or has_attempt else None

    def _record_wait(self, gang: Gang, first_pod: Record) -> None:
        now_s = self._context.clock.now_s()
        reason, due_s = self._wait_reasons.get(gang.key, ("", math.inf))
        if reason != gang.news:
            self._wait_reasons[gang.key] = gang.news, now_s + _EVENT_DELAY_S
        elif now_s >= due_s:
            self._wait_reasons[gang.key] = reason, math.inf
            self._context.recorder.record(_waiting_event(gang, first_pod))


def _waiting_event(gang: Gang, first_pod: Record) -> KubeEvent:
    if not gang.pod_group:
        return KubeEvent(POD.kind, *ref_of(first_pod.pod), "GangWaits", gang.news)
    metadata = gang.pod_group.whole["metadata"]
    subject = KIND, metadata["namespace"], metadata["name"], metadata["uid"]
    return KubeEvent(*subject, "GangWaits", gang.news, POD_GROUP.api_version)
