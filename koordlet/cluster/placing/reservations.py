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
from koordlet.cluster.placing.constraints import UNSCHEDULABLE, Taint, untolerated
from koordlet.cluster.placing.pods import Listed, counted, read_pod
from koordlet.cluster.placing.records import created_s
from koordlet.model.objects import Json

KIND = "Reservation"
_USUAL_TTL_S = 24 * 3600
_HIGHEST_PRIORITY = 2**31 - 1


class Phase(StrEnum):
    PENDING = "Pending"
    WAITING = "Waiting"  # it has a node, where pods still hold some of its room
    AVAILABLE = "Available"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @property
    def is_over(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED)


class AllocatePolicy(StrEnum):
    UNSAID = ""  # as Aligned, but it shares no node with the other two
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
        """What it leaves out matches anything."""
        said = msgspec.to_builtins(self)
        return all(other.get(key, False) == value for key, value in said.items())


class Owner(Shape, frozen=True):
    object: _Reference | None = None
    controller: _Reference | None = None
    label_selector: Selector | None = None

    def matches(self, pod: Listed) -> bool:
        if self.label_selector and not self.label_selector.matches(pod.labels):
            return False
        where = {"namespace": pod.namespace}
        itself = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, **where}
        if self.object and not self.object.matches(itself):
            return False
        wanted = self.controller
        return not wanted or any(wanted.matches({**one, **where}) for one in pod.owners)


class _Spec(Shape, frozen=True):
    template: dict[str, Any]
    owners: tuple[Owner, ...] = ()
    ttl: Delay | None = None
    expires: Instant | None = None
    pre_allocation: bool = False
    allocate_once: bool = True
    allocate_policy: AllocatePolicy = AllocatePolicy.UNSAID
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Status(Shape, frozen=True):
    phase: Phase = Phase.PENDING
    node_name: str = ""
    allocatable: Amounts = msgspec.field(default_factory=Amounts)


class _Restricted(Shape, frozen=True):
    resources: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Reservation:
    whole: Json
    pod: Listed  # its template, under its own name and UID
    phase: Phase = Phase.PENDING
    node: str = ""
    created_s: float = 0
    expires_s: float | None = None
    owners: tuple[Owner, ...] = ()
    amounts: Mapping[str, int] = field(default_factory=dict)
    most_owners: int | None = None  # it counts only if Restricted
    restricted: frozenset[str] = frozenset()  # what an owner cannot top up from the node
    policy: AllocatePolicy = AllocatePolicy.UNSAID
    is_once: bool = True
    is_early: bool = False  # it may be placed over running pods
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
    def holds_room(self) -> bool:
        return bool(self.node) and self.phase in (Phase.WAITING, Phase.AVAILABLE)

    def is_for(self, pod: Listed) -> bool:
        return any(owner.matches(pod) for owner in self.owners)

    def objection(self, pod: Listed, node_labels: Mapping[str, str]) -> str:
        """Why an owner's own annotations keep it from this reservation, if they do."""
        affinity = pod.demand.affinity
        requests = pod.demand.requests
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
        for name in pod.demand.exact:
            if (own := self.amounts.get(name, 0)) != (asked := requests.get(name, 0)):
                amounts = f"{format_amount(name, own)}, not {format_amount(name, asked)}"
                return f"is no exact match: its {name} is {amounts}"
        return ""


def read_reservation(whole: Json) -> Reservation:
    """What is wrong with it goes into `problem`, and as much as can be read still counts."""
    meta = whole["metadata"]
    reservation = Reservation(whole, read_pod({"metadata": meta}))
    try:
        status = decode(whole.get("status") or {}, _Status, path="status")
        reservation = replace(
            reservation, phase=status.phase, node=status.node_name, created_s=created_s(whole)
        )
        if status.node_name:  # an edit of its template must not take room that was never given
            reservation = _with_amounts(reservation, status.allocatable)
        spec = decode(whole.get("spec") or {}, dict[str, Any], path="spec")
        return _with_terms(_with_template(reservation, spec), decode(spec, _Spec, path="spec"))
    except InputError as error:
        return replace(reservation, problem=str(error))


def _with_template(reservation: Reservation, spec: Json) -> Reservation:
    template = decode(spec.get("template") or {}, dict[str, Any], path="spec.template")
    pod_spec = decode(template.get("spec") or {}, dict[str, Any], path="spec.template.spec")
    for key in ("initContainers", "containers"):
        path = f"spec.template.spec.{key}"
        decode(pod_spec.get(key) or [], tuple[dict[str, Any], ...], path=path)
    inner = to_manifest("spec.template", template)
    outer = to_manifest(KIND, reservation.whole)
    notes = {key: text for key, text in inner.annotations.items() if key not in keys.RESULTS}
    meta = {
        "uid": reservation.uid,
        "name": reservation.name,
        "namespace": inner.namespace,
        "labels": {**inner.labels, **outer.labels},
        "annotations": {**notes, **outer.annotations},
    }
    pod = read_pod({"metadata": meta, "spec": pod_spec})
    if pod.demand.problem:
        raise InputError(f"spec.template: {pod.demand.problem}")
    if not reservation.amounts:
        reservation = _with_amounts(reservation, pod.demand.requests)
    if not reservation.amounts:
        raise InputError("spec.template: its containers request nothing, so nothing is reserved")
    priority = pod.priority or _number(pod.labels, keys.SUB_PRIORITY) or _HIGHEST_PRIORITY
    return replace(reservation, pod=replace(pod, priority=priority, node=""))


def _with_amounts(reservation: Reservation, requests: Mapping[str, int]) -> Reservation:
    amounts = counted(requests)
    most_owners = amounts.pop(keys.PODS, None)
    return replace(reservation, amounts=amounts, most_owners=most_owners)


def _with_terms(reservation: Reservation, spec: _Spec) -> Reservation:
    if not spec.owners:
        raise InputError("spec.owners: missing, so no pod could use it")
    ends = [spec.expires] if spec.expires else []
    if spec.ttl or not ends:
        ends.append(Instant(reservation.created_s + (spec.ttl or _USUAL_TTL_S)))
    is_restricted = spec.allocate_policy is AllocatePolicy.RESTRICTED
    notes = to_manifest(KIND, reservation.whole).annotations
    options = parse_annotation(notes, keys.RESTRICTED_OPTIONS, _Restricted, []) or _Restricted()
    names = frozenset(reservation.amounts if is_restricted else ())
    return replace(
        reservation,
        expires_s=min(ends) if spec.ttl is None or spec.ttl > 0 else None,
        owners=spec.owners,
        restricted=names.intersection(counted(dict.fromkeys(options.resources, 1))) or names,
        policy=spec.allocate_policy,
        is_once=spec.allocate_once,
        is_early=spec.pre_allocation,
        taints=spec.taints + (UNSCHEDULABLE,) * spec.unschedulable,
        order=_number(reservation.pod.labels, keys.RESERVATION_ORDER),
    )


def _number(labels: Mapping[str, str], key: str) -> int:
    return decode(labels.get(key) or 0, int, path=f"label {key}")
