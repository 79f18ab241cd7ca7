"""Reconcile each Reservation: its reserve pod, its allocation, its status and its deletion."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus

from koordlet.api import keys
from koordlet.cluster.cache.pod_records import remove_from_index
from koordlet.cluster.cache.reservations import (
    KIND,
    Reservation,
    ReservationPhase,
    read_reservation,
)
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.context import Informers, LeaderContext, every
from koordlet.cluster.reservation import reserve_pods, statuses
from koordlet.cluster.reservation.reserve_pods import ReservePod, read_reserve_pod
from koordlet.control.backoff import Backoff, RetryTable
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.kube import fields
from koordlet.kube.client import ApiError, Json, unless_overtaken
from koordlet.kube.events import KubeEvent
from koordlet.kube.informer import Informer
from koordlet.kube.resources import POD, RESERVATION
from koordlet.model.allocation import result_annotations

log = logging.getLogger(__name__)

_CREATE_BACKOFF = Backoff(first_s=10, longest_s=10, jitter=0)
_LONGEST_REQUEUE_S = 600.0  # so that a deleted reservation's timer does not last for days


class ReservationController:
    def __init__(self, context: LeaderContext, cache: SchedulerCache) -> None:
        self._context = context
        self._client = client = context.client
        self._cache = cache
        self._queue = WorkQueue[str](context.clock)  # of reservations' UIDs
        self._pods: dict[str, ReservePod] = {}  # every pod of our namespace, by name
        self._pod_names: dict[str, set[str]] = defaultdict(set)  # by the reservation's UID
        # The cause of a refused reserve pod goes into the status, so the reconcile must go on.
        self._refused_pods = RetryTable[str](_CREATE_BACKOFF, context.clock)
        self.informers: Informers = {
            RESERVATION.plural: Informer(
                client, every(RESERVATION, key="uid"), read_reservation, self._set_reservation
            ),
            "reserve-pods": Informer(
                client, every(POD, namespace=context.namespace), read_reserve_pod, self._set_pod
            ),
        }

    def start(self, supervisor: Supervisor) -> None:
        for phase in ReservationPhase:
            gauge = self._context.metrics.reservations.labels(phase)
            gauge.set_function(partial(self._count, phase))
        supervisor.controller("reservations", self._queue, self._reconcile, self._title_of)

    def note_changed_nodes(self, names: Iterable[str]) -> None:
        for name in names:
            self._queue.add(*self._cache.reservations_on(name))

    def _set_reservation(self, uid: str, reservation: Reservation | None) -> None:
        self._cache.set_reservation(uid, reservation)
        self._queue.add(uid)

    def _set_pod(self, name: str, pod: ReservePod | None) -> None:
        if (old := self._pods.pop(name, None)) and old.reservation_uid:
            remove_from_index(self._pod_names, old.reservation_uid, name)
            self._queue.add(old.reservation_uid)
        if pod:
            self._pods[name] = pod
            if pod.reservation_uid:
                self._pod_names[pod.reservation_uid].add(name)
                self._queue.add(pod.reservation_uid)

    def _count(self, phase: ReservationPhase) -> int:
        return sum(reservation.phase is phase for reservation in self._cache.reservations.values())

    def _title_of(self, uid: str) -> str:
        reservation = self._cache.reservations.get(uid)
        return f"{KIND} {reservation.name if reservation else uid}"

    async def _reconcile(self, uid: str) -> float | None:
        await self._sync_reserve_pod(uid)
        if not (reservation := self._cache.reservations.get(uid)):
            return None
        now_s = self._context.clock.now_s()
        left_s = statuses.due_s(reservation, self._cache.config.reservation) - now_s
        unchanged = {"resourceVersion": reservation.obj["metadata"]["resourceVersion"]}
        with unless_overtaken():
            if not reservation.phase.is_over:
                await self._write(reservation, unchanged, now_s)
            elif left_s <= 0:
                options = {"preconditions": unchanged}
                await self._client.call("delete", RESERVATION, reservation.name, options)
        delays = [_LONGEST_REQUEUE_S, left_s] if left_s > 0 else [_LONGEST_REQUEUE_S]
        if refusal := self._refused_pods.failures.get(uid):
            delays.append(self._refused_pods.wait_s(uid, attempt=refusal.attempt))
        return min(delays)

    async def _sync_reserve_pod(self, uid: str) -> None:
        """Keep one reserve pod while the reservation needs a node, and none otherwise."""
        reservation = self._cache.unplaced_reservation(uid)
        wanted = reserve_pods.name_for(reservation) if reservation else ""
        call = partial(self._client.call, namespace=self._context.namespace)
        for name in self._pod_names.get(uid, set()) - {wanted}:
            with unless_overtaken():
                await call("delete", POD, name, {"gracePeriodSeconds": 0})
            self._set_pod(name, None)
        if not reservation or wanted in self._pods:
            self._refused_pods.forget(uid)
        elif not self._refused_pods.wait_s(uid, attempt=wanted):
            self._refused_pods.forget(uid)
            body = reserve_pods.pod_for(reservation, self._cache.config.scheduler_name)
            try:
                await call("create", POD, body=body)
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    self._refused_pods.failed(uid, str(error), attempt=wanted)

    async def _write(self, reservation: Reservation, unchanged: Json, now_s: float) -> None:
        """Write the allocation if it is missing, and otherwise the status.

        The allocation goes first, because a new leader believes it once the status names a node.
        """
        cache = self._cache
        call = self._client.call
        if placed := cache.unwritten.get(reservation.uid):
            adopted = {keys.ADOPTED_POD: placed.reservation.adopted or None}
            wanted = {"annotations": result_annotations(placed.allocation) | adopted}
            if metadata := fields.difference(reservation.obj["metadata"], wanted):
                patch = {"metadata": metadata | unchanged}
                await call("patch", RESERVATION, reservation.name, patch)
                return
        node = cache.node_info(cache.node_of(reservation.uid))
        status = statuses.status_of(reservation, node, self._wait_reason(reservation), now_s)
        if status == (old := reservation.obj.get("status") or {}):
            return
        patch = {"metadata": unchanged, "status": fields.replacement(old, status)}
        await call("patch", RESERVATION, reservation.name, patch, part="status")
        if status["phase"] != reservation.phase:
            where = f" on {node.properties.name}" if node else ""
            log.info("%s %s is %s%s", KIND, reservation.name, status["phase"], where)
        if reservation.problem:
            subject = KIND, "", reservation.name, reservation.uid
            event = KubeEvent(*subject, "Invalid", reservation.problem, RESERVATION.api_version)
            self._context.recorder.record(event)

    def _wait_reason(self, reservation: Reservation) -> str:
        if pod := self._pods.get(reserve_pods.name_for(reservation)):
            return pod.wait_reason
        refusal = self._refused_pods.failures.get(reservation.uid)
        return refusal.cause if refusal else "waiting for the scheduler"
