"""A gang's terms, from its PodGroup or from its pods' annotations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

import msgspec

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation, parse_plain
from koordlet.api.duration import Seconds
from koordlet.api.errors import InputError
from koordlet.api.parsing import limits
from koordlet.api.parsing.decode import Count, Shape, decode
from koordlet.api.parsing.manifest import to_manifest
from koordlet.api.quantity import Amounts
from koordlet.cluster.placing.config import MatchPolicy
from koordlet.cluster.placing.records import Record
from koordlet.model.objects import Json

T = TypeVar("T")

KIND = "PodGroup"
_LONGEST_NAME = 253  # of any Kubernetes object; the rest of a name tells no gangs apart


class Mode(StrEnum):
    STRICT = "Strict"
    NON_STRICT = "NonStrict"  # it keeps what it holds, and gathers the rest as that comes free


@dataclass(frozen=True, slots=True)
class Terms:
    minimum: int = 0
    wait_s: float | None = None
    mode: Mode = Mode.STRICT
    policy: MatchPolicy | None = None
    group: frozenset[str] = frozenset()
    resources: Mapping[str, int] = field(default_factory=dict)  # that must be free for it to start
    problem: str = ""


@dataclass(frozen=True, slots=True)
class PodGroup:
    key: str
    terms: Terms
    whole: Json


class _Spec(Shape, frozen=True):
    min_member: Count = 0
    min_resources: Amounts = msgspec.field(default_factory=Amounts)
    schedule_timeout_seconds: Count = 0


def gang_named(labels: Mapping[str, str], notes: Mapping[str, str]) -> str:
    return (
        labels.get(keys.POD_GROUP)
        or labels.get(keys.OLD_POD_GROUP)
        or notes.get(keys.GANG_NAME, "")[:_LONGEST_NAME]
    )


def gang_of(record: Record) -> str:
    """As "namespace/name", or empty. A reservation's stand-in only wears a member's labels."""
    if keys.STANDS_FOR in record.pod.labels:
        return ""
    name = gang_named(record.pod.labels, record.notes)
    return name and f"{record.pod.namespace}/{name}"


def terms_on_pod(
    labels: Mapping[str, str], notes: Mapping[str, str], namespace: str
) -> Terms | None:
    """None if it leaves them to a PodGroup."""
    said = {**labels, **notes}
    key = keys.GANG_MINIMUM if keys.GANG_MINIMUM in notes else keys.OLD_GANG_MINIMUM
    if key not in said:
        return None
    try:
        if (minimum := _note(said, key, Count)) is None:
            raise InputError(f"{key}: expected a whole number, got nothing")
        return _terms(minimum, _note(notes, keys.GANG_WAIT, Seconds), {}, notes, namespace)
    except InputError as error:
        return Terms(problem=str(error))


def read_pod_group(whole: Json) -> PodGroup:
    said = to_manifest(KIND, whole)
    try:
        spec = decode(whole.get("spec") or {}, _Spec, path="spec")
        notes = said.annotations
        wait_s = Seconds(spec.schedule_timeout_seconds) or _note(notes, keys.GANG_WAIT, Seconds)
        terms = _terms(spec.min_member, wait_s, spec.min_resources, notes, said.namespace)
    except InputError as error:
        terms = Terms(problem=str(error))
    return PodGroup(f"{said.namespace}/{said.name}", terms, whole)


def _terms(
    minimum: int,
    wait_s: float | None,
    resources: Mapping[str, int],
    notes: Mapping[str, str],
    namespace: str,
) -> Terms:
    names = parse_annotation(notes, keys.GANG_GROUPS, tuple[str, ...], []) or ()
    if len(names) > limits.GANGS_IN_A_GROUP:
        raise InputError(f"{keys.GANG_GROUPS}: expected at most {limits.GANGS_IN_A_GROUP} gangs")
    return Terms(
        minimum,
        wait_s,
        _note(notes, keys.GANG_MODE, Mode) or Mode.STRICT,
        _note(notes, keys.GANG_POLICY, MatchPolicy)
        or _note(notes, keys.OLD_GANG_POLICY, MatchPolicy),
        frozenset(name if "/" in name else f"{namespace}/{name}" for name in names),
        resources,
    )


def _note(notes: Mapping[str, str], key: str, kind: type[T]) -> T | None:
    return parse_plain(notes, key, kind, key)


def with_gate(pod: Json, scheduler: str, *, has_pod_groups: bool) -> Json:
    """A gang's pod stays out of the scheduler's queue until its turn."""
    meta = pod["metadata"]
    spec = pod["spec"]
    labels = meta.get("labels") or {}
    notes = meta.get("annotations") or {}
    gates = spec.get("schedulingGates") or []
    gate = {"name": keys.GANG_GATE}
    is_ours = spec.get("schedulerName") == scheduler and not spec.get("nodeName")
    is_member = gang_named(labels, notes) and (has_pod_groups or terms_on_pod(labels, notes, ""))
    if is_ours and is_member and gate not in gates:
        return pod | {"spec": spec | {"schedulingGates": [*gates, gate]}}
    return pod
