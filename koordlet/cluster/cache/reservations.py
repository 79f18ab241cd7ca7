"""A Reservation, and which pods may use it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import msgspec

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation
from koordlet.api.duration import Delay, Instant
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.manifest import to_manifest
from koordlet.api.quantity import Amounts, format_amount
from koordlet.api.selector import Selector
from koordlet.cluster.cache.constraints import UNSCHEDULABLE, Taint, untolerated
from koordlet.cluster.cache.pod_records import created_s
from koordlet.cluster.cache.pods import PodInfo, counted, read_pod
from koordlet.model.manifests.objects import Json

KIND = "Reservation"
_USUAL_TTL_S = 24 * 3600
_HIGHEST_PRIORITY = 2**31 - 1


class ReservationPhase(StrEnum):
    PENDING = "Pending"
    WAITING = "Waiting"  # it has a node, where pods still use some of its resources
    AVAILABLE = "Available"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @property
    def is_over(self) -> bool:
        return self in (ReservationPhase.SUCCEEDED, ReservationPhase.FAILED)


class AllocatePolicy(StrEnum):
    UNSET = ""  # as Aligned, but it shares no node with the other two
    ALIGNED = "Aligned"
    RESTRICTED = "Restricted"


class _Reference(Shape, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None

    def matches(self, other: Mapping[str, Any]) -> bool:
        """Return whether an object matches. A field that is left out matches anything."""
        wanted = msgspec.to_builtins(self)
        return all(other.get(key, False) == value for key, value in wanted.items())


class ReservationOwner(Shape, frozen=True):
    object: _Reference | None = None
    controller: _Reference | None = None
    label_selector: Selector | None = None

    def matches(self, pod: PodInfo) -> bool:
        if self.label_selector and not self.label_selector.matches(pod.labels):
            return False
        where = {"namespace": pod.namespace}
        itself = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, **where}
        if self.object and not self.object.matches(itself):
            return False
        wanted = self.controller
        return not wanted or any(wanted.matches({**owner, **where}) for owner in pod.owners)


class _Spec(Shape, frozen=True):
    template: dict[str, Any]
    owners: tuple[ReservationOwner, ...] = ()
    ttl: Delay | None = None
    expires: Instant | None = None
    pre_allocation: bool = False
    allocate_once: bool = True
    allocate_policy: AllocatePolicy = AllocatePolicy.UNSET
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Status(Shape, frozen=True):
    phase: ReservationPhase = ReservationPhase.PENDING
    node_name: str = ""
    allocatable: Amounts = msgspec.field(default_factory=Amounts)


class _Restricted(Shape, frozen=True):
    resources: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Reservation:
    obj: Json
    pod: PodInfo  # its template, under its own name and UID
    phase: ReservationPhase = ReservationPhase.PENDING
    node: str = ""
    created_s: float = 0
    expires_s: float | None = None
    owners: tuple[ReservationOwner, ...] = ()
    amounts: Mapping[str, int] = field(default_factory=dict)
    max_owners: int | None = None  # it counts only if Restricted
    restricted: frozenset[str] = frozenset()  # what an owner cannot also take from the node
    policy: AllocatePolicy = AllocatePolicy.UNSET
    allocates_once: bool = True
    is_pre_allocation: bool = False  # it may be placed over running pods
    must_adopt: bool = False  # it may be placed only on a running pod that it can adopt
    adopted: str = ""  # the UID of the running pod that it was placed on
    taints: tuple[Taint, ...] = ()
    order: int = 0
    problem: str = ""

    @property
    def uid(self) -> str:
        return self.pod.uid

    @property
    def name(self) -> str:
        return self.pod.name

    @property
    def holds_resources(self) -> bool:
        return bool(self.node) and self.phase in (
            ReservationPhase.WAITING,
            ReservationPhase.AVAILABLE,
        )

    def is_for(self, pod: PodInfo) -> bool:
        return any(owner.matches(pod) for owner in self.owners)

    def objection(self, pod: PodInfo, node_labels: Mapping[str, str]) -> str:
        """Return why an owner's own annotations keep it from this reservation, or ""."""
        affinity = pod.requirements.affinity
        requests = pod.requirements.requests
        if affinity and affinity.name:
            if affinity.name != self.name:
                return f"is not {affinity.name}"
        elif taint := untolerated(self.taints, affinity.tolerations if affinity else ()):
            return f"has the taint {taint}, which the pod does not tolerate"
        elif affinity:
            labels = {**node_labels, **self.pod.labels}
            required = affinity.required_during_scheduling_ignored_during_execution
            terms = required.reservation_selector_terms if required else ()
            if not affinity.reservation_selector.items() <= labels.items() or (
                terms and not any(term.matches(self.name, labels) for term in terms)
            ):
                return "does not match the pod's selectors"
        for name in pod.requirements.exact:
            if (reserved := self.amounts.get(name, 0)) != (asked := requests.get(name, 0)):
                amounts = f"{format_amount(name, reserved)}, not {format_amount(name, asked)}"
                return f"is no exact match: its {name} is {amounts}"
        return ""


def read_reservation(obj: Json) -> Reservation:
    """Parse a Reservation. An error goes into `problem`, and the rest is still read."""
    metadata = obj["metadata"]
    reservation = Reservation(obj, read_pod({"metadata": metadata}))
    try:
        status = decode(obj.get("status") or {}, _Status, path="status")
        reservation = replace(
            reservation, phase=status.phase, node=status.node_name, created_s=created_s(obj)
        )
        if status.node_name:  # an edit of its template must not enlarge what it was given
            reservation = _with_amounts(reservation, status.allocatable)
        spec = decode(obj.get("spec") or {}, dict[str, Any], path="spec")
        return _with_spec(_with_template(reservation, spec), decode(spec, _Spec, path="spec"))
    except InputError as error:
        return replace(reservation, problem=str(error))


def _with_template(reservation: Reservation, spec: Json) -> Reservation:
    template = decode(spec.get("template") or {}, dict[str, Any], path="spec.template")
    pod_spec = decode(template.get("spec") or {}, dict[str, Any], path="spec.template.spec")
    for key in ("initContainers", "containers"):
        path = f"spec.template.spec.{key}"
        decode(pod_spec.get(key) or [], tuple[dict[str, Any], ...], path=path)
    inner = to_manifest("spec.template", template)
    outer = to_manifest(KIND, reservation.obj)
    annotations = {key: text for key, text in inner.annotations.items() if key not in keys.RESULTS}
    metadata = {
        "uid": reservation.uid,
        "name": reservation.name,
        "namespace": inner.namespace,
        "labels": {**inner.labels, **outer.labels},
        "annotations": {**annotations, **outer.annotations},
    }
    pod = read_pod({"metadata": metadata, "spec": pod_spec})
    if pod.requirements.problem:
        raise InputError(f"spec.template: {pod.requirements.problem}")
    if not reservation.amounts:
        reservation = _with_amounts(reservation, pod.requirements.requests)
    if not reservation.amounts:
        raise InputError("spec.template: its containers request nothing, so nothing is reserved")
    priority = pod.priority or _number(pod.labels, keys.SUB_PRIORITY) or _HIGHEST_PRIORITY
    return replace(reservation, pod=replace(pod, priority=priority, node=""))


def _with_amounts(reservation: Reservation, requests: Mapping[str, int]) -> Reservation:
    amounts = counted(requests)
    max_owners = amounts.pop(keys.PODS, None)
    return replace(reservation, amounts=amounts, max_owners=max_owners)


def _with_spec(reservation: Reservation, spec: _Spec) -> Reservation:
    if not spec.owners:
        raise InputError("spec.owners: missing, so no pod could use it")
    ends = [spec.expires] if spec.expires else []
    if spec.ttl or not ends:
        ends.append(Instant(reservation.created_s + (spec.ttl or _USUAL_TTL_S)))
    is_restricted = spec.allocate_policy is AllocatePolicy.RESTRICTED
    annotations = to_manifest(KIND, reservation.obj).annotations
    options = (
        parse_annotation(annotations, keys.RESTRICTED_OPTIONS, _Restricted, []) or _Restricted()
    )
    must_adopt = reservation.pod.labels.get(keys.PRE_ALLOCATION_REQUIRED) == "true"
    names = frozenset(reservation.amounts if is_restricted else ())
    return replace(
        reservation,
        expires_s=min(ends) if spec.ttl is None or spec.ttl > 0 else None,
        owners=spec.owners,
        restricted=names.intersection(counted(dict.fromkeys(options.resources, 1))) or names,
        policy=spec.allocate_policy,
        allocates_once=spec.allocate_once,
        is_pre_allocation=spec.pre_allocation or must_adopt,
        must_adopt=must_adopt,
        adopted=annotations.get(keys.ADOPTED_POD, ""),
        taints=(*spec.taints, UNSCHEDULABLE) if spec.unschedulable else spec.taints,
        order=_number(reservation.pod.labels, keys.RESERVATION_ORDER),
    )


def _number(labels: Mapping[str, str], key: str) -> int:
    return decode(labels.get(key) or 0, int, path=f"label {key}")
