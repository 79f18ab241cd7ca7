"""Decide a job's next step, from its status, its pod and its reservation.

Each action is safe to repeat, and the status that announces an eviction is written before it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from koordlet.api import keys
from koordlet.cluster.cache import reservations
from koordlet.cluster.cache.constraints import requiring
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.pods import WRITTEN_AT_BIND, only
from koordlet.cluster.cache.reservations import Reservation
from koordlet.cluster.descheduler import eligibility
from koordlet.cluster.descheduler.config import MigrationArgs
from koordlet.cluster.descheduler.jobs import KIND, MigrationJob, MigrationPhase
from koordlet.model.manifests.objects import Json, timestamp_at

_CREATED = "ReservationCreated"
_SCHEDULED = "ReservationScheduled"
EVICTION = "Eviction"
_BOUND = "PodBoundReservation"
_READY = "BoundPodReady"
_PLACING = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
_SIZING = ("resources", "overhead", "priority", "priorityClassName", "schedulerName")
_NOT_COPIED = (*WRITTEN_AT_BIND, keys.ALLOCATED_BY, keys.RESERVATION_AFFINITY, keys.RETRY_AT)
_OUTLIVES_S = 10  # a reservation outlives its job, whose timeout then names the cause


class MigrationAction(Enum):
    NOTHING = auto()
    RESERVE = auto()
    EVICT = auto()


@dataclass(frozen=True, slots=True)
class MigrationStep:
    status: Json
    action: MigrationAction = MigrationAction.NOTHING


class _Draft:
    """Builds a job's next status."""

    def __init__(self, job: MigrationJob, now_s: float) -> None:
        self.status: Json = dict(job.obj.get("status") or {})
        self._conditions = {
            condition.get("type"): condition for condition in self.status.get("conditions") or ()
        }
        self._now = timestamp_at(now_s)

    def note(self, kind: str, holds: bool, reason: str = "", message: str = "") -> None:
        old = self._conditions.get(kind, {})
        since = old.get("lastTransitionTime") if old.get("status") == str(holds) else None
        condition = {"type": kind, "status": str(holds), "lastTransitionTime": since or self._now}
        self._conditions[kind] = _filled(condition | {"reason": reason, "message": message[:1000]})
        self.status |= {"status": kind, "reason": reason, "message": message[:1000]}

    def step(self, action: MigrationAction = MigrationAction.NOTHING) -> MigrationStep:
        return MigrationStep(
            _filled(self.status | {"conditions": list(self._conditions.values())}), action
        )

    def end(self, phase: MigrationPhase, reason: str, message: str) -> MigrationStep:
        self.status |= {"phase": phase.value, "reason": reason, "message": message[:1000]}
        if phase is MigrationPhase.SUCCEEDED:
            self.status["status"] = "Complete"
        return self.step()


def _filled(entries: Json) -> Json:
    return {key: value for key, value in entries.items() if value}


def status_as(
    job: MigrationJob, phase: MigrationPhase, reason: str = "", message: str = ""
) -> Json:
    return _Draft(job, 0).end(phase, reason, message).status


def timed_out(job: MigrationJob) -> Json:
    last = (job.obj.get("status") or {}).get("message")
    message = f"its time ran out: {last}" if last else "its time ran out"
    return status_as(job, MigrationPhase.FAILED, "Timeout", message)


def next_step(
    job: MigrationJob,
    records: Mapping[str, PodRecord],
    reservation: Reservation | None,
    args: MigrationArgs,
    now_s: float,
    obstacle: str = "",
) -> MigrationStep:
    """Return a running job's next step. `obstacle` is why its last action was not done."""
    draft = _Draft(job, now_s)
    record = records.get(job.spec.pod_ref.uid)
    if not record or (record.pod.is_leaving and EVICTION not in job.conditions):
        if EVICTION not in job.conditions:
            return draft.end(
                MigrationPhase.FAILED, "MissingPod", "its pod went before it could be moved"
            )
        draft.note(EVICTION, True, "EvictComplete")
        if _CREATED not in job.conditions:
            return draft.end(MigrationPhase.SUCCEEDED, "", "its pod has been evicted")
        return _await_replacement(draft, job, records, reservation)
    if record.pod.is_leaving or keys.SOFT_EVICTION in record.annotations:
        draft.note(EVICTION, False, "Evicting", "waiting for the pod to go")
        return draft.step()
    if eligibility.reserves(record, job.mode(args)) and (
        step := _await_reservation(draft, job, record, reservation, obstacle)
    ):
        return step
    draft.note(EVICTION, False, "Evicting", obstacle)
    return draft.step(MigrationAction.EVICT)


def _await_reservation(
    draft: _Draft,
    job: MigrationJob,
    record: PodRecord,
    reservation: Reservation | None,
    obstacle: str,
) -> MigrationStep | None:
    """Return the step towards an available reservation, or None once there is one."""
    name = job.reservation_name
    if not reservation:
        if job.holds(_CREATED):
            return draft.end(
                MigrationPhase.FAILED, "MissingReservation", f"{name} has been deleted"
            )
        if job.spec.reservation_options.reservation_ref:
            draft.note(_CREATED, False, "MissingReservation", f"there is no reservation {name}")
            return draft.step()
        draft.note(_CREATED, False, "FailedCreateReservation" if obstacle else "", obstacle)
        return draft.step(MigrationAction.RESERVE)
    draft.note(_CREATED, True)
    if reservation.problem:
        return draft.end(MigrationPhase.FAILED, "FailedCreateReservation", reservation.problem)
    if reservation.phase is reservations.ReservationPhase.FAILED:
        return draft.end(MigrationPhase.FAILED, "ReservationExpired", f"{name} has expired")
    if reservation.phase is reservations.ReservationPhase.SUCCEEDED:
        return draft.end(
            MigrationPhase.FAILED, "ForbiddenMigratePod", f"another pod has taken {name}"
        )
    if reservation.phase is not reservations.ReservationPhase.AVAILABLE:
        conditions = (reservation.obj.get("status") or {}).get("conditions") or ()
        why = next(
            (
                condition.get("message", "")
                for condition in conditions
                if condition["status"] == "False"
            ),
            "",
        )
        draft.note(_SCHEDULED, False, "Unschedulable", why)
        return draft.step()
    if reservation.node == record.pod.node:
        return draft.end(
            MigrationPhase.FAILED, "ForbiddenMigratePod", f"{name} is on the pod's own node"
        )
    draft.note(_SCHEDULED, True)
    draft.status["nodeName"] = reservation.node
    return None


def _await_replacement(
    draft: _Draft,
    job: MigrationJob,
    records: Mapping[str, PodRecord],
    reservation: Reservation | None,
) -> MigrationStep:
    """Return the step of a job whose pod is gone, until the new pod is ready."""
    if not reservation or reservation.phase is reservations.ReservationPhase.FAILED:
        reason = "ReservationExpired" if reservation else "MissingReservation"
        return draft.end(
            MigrationPhase.FAILED, reason, "its pod was evicted, but the room was not taken"
        )
    owners = (reservation.obj.get("status") or {}).get("currentOwners")
    if not owners:
        draft.note(_BOUND, False, "WaitForPodBindReservation", "no pod has taken the room yet")
        return draft.step()
    draft.note(_BOUND, True)
    draft.status["podRef"] = owner = owners[-1]
    if not ((replacement := records.get(owner["uid"])) and replacement.is_ready):
        draft.note(_READY, False, "WaitForBoundPodReady", f"{owner['name']} is not ready yet")
        return draft.step()
    draft.note(_READY, True)
    return draft.end(MigrationPhase.SUCCEEDED, "", f"{owner['name']} runs on {reservation.node}")


def reservation_for(job: MigrationJob, pod: Json, ttl_s: float) -> Json:
    """Return the Reservation for a job's pod.

    Anyone who may read Reservations sees it, so it has only what scheduling needs of the pod.
    """
    metadata = pod["metadata"]
    pod_spec = pod["spec"]
    options = job.spec.reservation_options
    spec = only(pod_spec, *_PLACING, *_SIZING)
    for key in pod_spec.keys() & {"initContainers", "containers"}:
        spec[key] = [
            only(container, "name", "resources", "restartPolicy") for container in pod_spec[key]
        ]
    if options.preemption_options is None:
        spec["preemptionPolicy"] = "Never"
    operator = "In" if job.route.target else "NotIn"
    node = job.route.target or pod_spec["nodeName"]
    place = {"key": "metadata.name", "operator": operator, "values": [node]}
    annotations = {
        key: text
        for key, text in (metadata.get("annotations") or {}).items()
        if keys.DOMAIN in key and key not in _NOT_COPIED
    }
    controller = next(
        reference for reference in metadata["ownerReferences"] if reference.get("controller")
    )
    owner = only(controller, "kind", "name", "uid") | {"namespace": metadata["namespace"]}
    defaults = {
        "template": {
            "metadata": only(metadata, "namespace", "labels") | {"annotations": annotations},
            "spec": requiring(spec, "matchFields", [place]),
        },
        "owners": [{"controller": owner}],
        "ttl": f"{round(ttl_s) + _OUTLIVES_S}s",
    }
    theirs = options.template
    parent = {"apiVersion": job.obj["apiVersion"], "kind": KIND, "name": job.name, "uid": job.uid}
    return {
        "metadata": only(theirs.get("metadata") or {}, "labels", "annotations")
        | {"name": job.reservation_name, "ownerReferences": [parent]},
        "spec": defaults | (theirs.get("spec") or {}) | {"allocateOnce": True},
    }
