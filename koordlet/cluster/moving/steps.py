"""A job's next step, from its status and from what has become of its pod and its reservation.

Each act is safe to repeat, and the status that announces an eviction is written before it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto

from koordlet.api import keys
from koordlet.cluster.moving import eligibility
from koordlet.cluster.moving.config import MigrationArgs
from koordlet.cluster.moving.jobs import KIND, Job, Phase
from koordlet.cluster.placing import reservations
from koordlet.cluster.placing.constraints import requiring
from koordlet.cluster.placing.pods import WRITTEN_AT_BIND, only
from koordlet.cluster.placing.records import Record
from koordlet.cluster.placing.reservations import Reservation
from koordlet.model.objects import Json, timestamp

_CREATED = "ReservationCreated"
_SCHEDULED = "ReservationScheduled"
EVICTION = "Eviction"
_BOUND = "PodBoundReservation"
_READY = "BoundPodReady"
_PLACING = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
_SIZING = ("resources", "overhead", "priority", "priorityClassName", "schedulerName")
_NOT_COPIED = (*WRITTEN_AT_BIND, keys.ALLOCATED_BY, keys.RESERVATION_AFFINITY, keys.RETRY_AT)
_OUTLIVES_S = 10  # its job, whose time-out says what it was waiting for


class Act(Enum):
    NOTHING = auto()
    RESERVE = auto()
    EVICT = auto()


@dataclass(frozen=True, slots=True)
class Step:
    status: Json
    act: Act = Act.NOTHING


class _Draft:
    """A status in the making."""

    def __init__(self, job: Job, now_s: float) -> None:
        self.status: Json = dict(job.whole.get("status") or {})
        self._conditions = {one.get("type"): one for one in self.status.get("conditions") or ()}
        self._now = timestamp(datetime.fromtimestamp(now_s, UTC))

    def note(self, kind: str, holds: bool, reason: str = "", message: str = "") -> None:
        old = self._conditions.get(kind, {})
        since = old.get("lastTransitionTime") if old.get("status") == str(holds) else None
        said = {"type": kind, "status": str(holds), "lastTransitionTime": since or self._now}
        self._conditions[kind] = _filled(said | {"reason": reason, "message": message[:1000]})
        self.status |= {"status": kind, "reason": reason, "message": message[:1000]}

    def step(self, act: Act = Act.NOTHING) -> Step:
        return Step(_filled(self.status | {"conditions": list(self._conditions.values())}), act)

    def end(self, phase: Phase, reason: str, message: str) -> Step:
        self.status |= {"phase": phase.value, "reason": reason, "message": message[:1000]}
        self.status |= {"status": "Complete"} if phase is Phase.SUCCEEDED else {}
        return self.step()


def _filled(entries: Json) -> Json:
    return {key: value for key, value in entries.items() if value}


def status_as(job: Job, phase: Phase, reason: str = "", message: str = "") -> Json:
    return _Draft(job, 0).end(phase, reason, message).status


def timed_out(job: Job) -> Json:
    last = (job.whole.get("status") or {}).get("message")
    return status_as(job, Phase.FAILED, "Timeout", "its time ran out" + f": {last}" * bool(last))


def next_step(
    job: Job,
    records: Mapping[str, Record],
    reservation: Reservation | None,
    args: MigrationArgs,
    now_s: float,
    hindrance: str = "",
) -> Step:
    """For one that is running. `hindrance` is what last kept its act from being done."""
    draft = _Draft(job, now_s)
    record = records.get(job.spec.pod_ref.uid)
    if not record or (record.pod.is_leaving and EVICTION not in job.conditions):
        if EVICTION not in job.conditions:
            return draft.end(Phase.FAILED, "MissingPod", "its pod went before it could be moved")
        draft.note(EVICTION, True, "EvictComplete")
        if _CREATED not in job.conditions:
            return draft.end(Phase.SUCCEEDED, "", "its pod has been evicted")
        return _see_successor(draft, job, records, reservation)
    if record.pod.is_leaving or keys.SOFT_EVICTION in record.notes:
        draft.note(EVICTION, False, "Evicting", "waiting for the pod to go")
        return draft.step()
    if eligibility.reserves(record, job.mode(args)) and (
        step := _see_room(draft, job, record, reservation, hindrance)
    ):
        return step
    draft.note(EVICTION, False, "Evicting", hindrance)
    return draft.step(Act.EVICT)


def _see_room(
    draft: _Draft, job: Job, record: Record, reservation: Reservation | None, hindrance: str
) -> Step | None:
    """None once the room is there."""
    name = job.reservation_name
    if not reservation:
        if job.holds(_CREATED):
            return draft.end(Phase.FAILED, "MissingReservation", f"{name} has been deleted")
        if job.spec.reservation_options.reservation_ref:
            draft.note(_CREATED, False, "MissingReservation", f"there is no reservation {name}")
            return draft.step()
        draft.note(_CREATED, False, "FailedCreateReservation" * bool(hindrance), hindrance)
        return draft.step(Act.RESERVE)
    draft.note(_CREATED, True)
    if reservation.problem:
        return draft.end(Phase.FAILED, "FailedCreateReservation", reservation.problem)
    if reservation.phase is reservations.Phase.FAILED:
        return draft.end(Phase.FAILED, "ReservationExpired", f"{name} has expired")
    if reservation.phase is reservations.Phase.SUCCEEDED:
        return draft.end(Phase.FAILED, "ForbiddenMigratePod", f"another pod has taken {name}")
    if reservation.phase is not reservations.Phase.AVAILABLE:
        conditions = (reservation.whole.get("status") or {}).get("conditions") or ()
        why = next((one.get("message", "") for one in conditions if one["status"] == "False"), "")
        draft.note(_SCHEDULED, False, "Unschedulable", why)
        return draft.step()
    if reservation.node == record.pod.node:
        return draft.end(Phase.FAILED, "ForbiddenMigratePod", f"{name} is on the pod's own node")
    draft.note(_SCHEDULED, True)
    draft.status["nodeName"] = reservation.node
    return None


def _see_successor(
    draft: _Draft, job: Job, records: Mapping[str, Record], reservation: Reservation | None
) -> Step:
    if not reservation or reservation.phase is reservations.Phase.FAILED:
        reason = "ReservationExpired" if reservation else "MissingReservation"
        return draft.end(Phase.FAILED, reason, "its pod was evicted, but the room was not taken")
    owners = (reservation.whole.get("status") or {}).get("currentOwners")
    if not owners:
        draft.note(_BOUND, False, "WaitForPodBindReservation", "no pod has taken the room yet")
        return draft.step()
    draft.note(_BOUND, True)
    draft.status["podRef"] = owner = owners[-1]
    if not ((successor := records.get(owner["uid"])) and successor.is_ready):
        draft.note(_READY, False, "WaitForBoundPodReady", f"{owner['name']} is not ready yet")
        return draft.step()
    draft.note(_READY, True)
    return draft.end(Phase.SUCCEEDED, "", f"{owner['name']} runs on {reservation.node}")


def reservation_for(job: Job, pod: Json, ttl_s: float) -> Json:
    """Anyone who reads Reservations sees it, so it has nothing of the pod but its needs."""
    meta = pod["metadata"]
    said = pod["spec"]
    options = job.spec.reservation_options
    spec = only(said, *_PLACING, *_SIZING)
    for key in said.keys() & {"initContainers", "containers"}:
        spec[key] = [only(one, "name", "resources", "restartPolicy") for one in said[key]]
    if options.preemption_options is None:
        spec["preemptionPolicy"] = "Never"
    operator, node = ("In", job.route.target) if job.route.target else ("NotIn", said["nodeName"])
    place = {"key": "metadata.name", "operator": operator, "values": [node]}
    notes = {
        key: text
        for key, text in (meta.get("annotations") or {}).items()
        if keys.DOMAIN in key and key not in _NOT_COPIED
    }
    controller = next(one for one in meta["ownerReferences"] if one.get("controller"))
    owner = only(controller, "kind", "name", "uid") | {"namespace": meta["namespace"]}
    own = {
        "template": {
            "metadata": only(meta, "namespace", "labels") | {"annotations": notes},
            "spec": requiring(spec, "matchFields", [place]),
        },
        "owners": [{"controller": owner}],
        "ttl": f"{round(ttl_s) + _OUTLIVES_S}s",
    }
    theirs = options.template
    parent = {"apiVersion": job.whole["apiVersion"], "kind": KIND, "name": job.name, "uid": job.uid}
    return {
        "metadata": only(theirs.get("metadata") or {}, "labels", "annotations")
        | {"name": job.reservation_name, "ownerReferences": [parent]},
        "spec": own | (theirs.get("spec") or {}) | {"allocateOnce": True},
    }
