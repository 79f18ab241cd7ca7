"""Parse a gang's spec, from its PodGroup or from its pods' annotations."""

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
from koordlet.cluster.cache.ignored import explanation
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.config import MatchPolicy
from koordlet.cluster.network.spec import NetworkSpec, network_spec_in
from koordlet.model.manifests.objects import Json

T = TypeVar("T")

KIND = "PodGroup"
_LONGEST_NAME = 253  # of any Kubernetes object; the rest of a name tells no gangs apart


class GangMode(StrEnum):
    STRICT = "Strict"
    NON_STRICT = "NonStrict"  # its pods stay assumed while it waits for room for the rest


@dataclass(frozen=True, slots=True)
class GangSpec:
    minimum: int = 0
    wait_s: float | None = None
    mode: GangMode = GangMode.STRICT
    policy: MatchPolicy | None = None
    group: frozenset[str] = frozenset()
    resources: Mapping[str, int] = field(default_factory=dict)  # that must be free for it to start
    problem: str = ""


@dataclass(frozen=True, slots=True)
class PodGroup:
    key: str
    spec: GangSpec
    obj: Json
    network: NetworkSpec | None = None


class _Spec(Shape, frozen=True):
    min_member: Count = 0
    min_resources: Amounts = msgspec.field(default_factory=Amounts)
    schedule_timeout_seconds: Count = 0


def gang_named(labels: Mapping[str, str], annotations: Mapping[str, str]) -> str:
    return (
        labels.get(keys.POD_GROUP)
        or labels.get(keys.OLD_POD_GROUP)
        or annotations.get(keys.GANG_NAME, "")[:_LONGEST_NAME]
    )


def gang_of(record: PodRecord) -> str:
    """Return a pod's gang as "namespace/name", or "".

    A reserve pod copies its template's labels, but is in no gang.
    """
    if keys.STANDS_FOR in record.pod.labels:
        return ""
    name = gang_named(record.pod.labels, record.annotations)
    return f"{record.pod.namespace}/{name}" if name else ""


def ignored_on(record: PodRecord) -> list[str]:
    """Say which of a pod's annotations have no effect."""
    messages = list(map(explanation, record.ignored))
    if keys.GANG_NETWORK in record.annotations and not gang_of(record):
        messages.append(f"the annotation {keys.GANG_NETWORK} is ignored: the pod is in no gang")
    return messages


def gang_spec_on_pod(
    labels: Mapping[str, str], annotations: Mapping[str, str], namespace: str
) -> GangSpec | None:
    """Parse the spec in a pod's annotations. Return None if it relies on a PodGroup."""
    entries = {**labels, **annotations}
    key = keys.GANG_MINIMUM if keys.GANG_MINIMUM in annotations else keys.OLD_GANG_MINIMUM
    if key not in entries:
        return None
    try:
        if (minimum := _annotation(entries, key, Count)) is None:
            raise InputError(f"{key}: expected a whole number, got nothing")
        return _gang_spec(
            minimum, _annotation(annotations, keys.GANG_WAIT, Seconds), {}, annotations, namespace
        )
    except InputError as error:
        return GangSpec(problem=str(error))


def read_pod_group(obj: Json) -> PodGroup:
    manifest = to_manifest(KIND, obj)
    try:
        spec = decode(obj.get("spec") or {}, _Spec, path="spec")
        annotations = manifest.annotations
        wait_s = Seconds(spec.schedule_timeout_seconds) or _annotation(
            annotations, keys.GANG_WAIT, Seconds
        )
        gang_spec = _gang_spec(
            spec.min_member, wait_s, spec.min_resources, annotations, manifest.namespace
        )
    except InputError as error:
        gang_spec = GangSpec(problem=str(error))
    key = f"{manifest.namespace}/{manifest.name}"
    return PodGroup(key, gang_spec, obj, network_spec_in(manifest.annotations))


def _gang_spec(
    minimum: int,
    wait_s: float | None,
    resources: Mapping[str, int],
    annotations: Mapping[str, str],
    namespace: str,
) -> GangSpec:
    names = parse_annotation(annotations, keys.GANG_GROUPS, tuple[str, ...], []) or ()
    if len(names) > limits.GANGS_IN_A_GROUP:
        raise InputError(f"{keys.GANG_GROUPS}: expected at most {limits.GANGS_IN_A_GROUP} gangs")
    return GangSpec(
        minimum,
        wait_s,
        _annotation(annotations, keys.GANG_MODE, GangMode) or GangMode.STRICT,
        _annotation(annotations, keys.GANG_POLICY, MatchPolicy)
        or _annotation(annotations, keys.OLD_GANG_POLICY, MatchPolicy),
        frozenset(name if "/" in name else f"{namespace}/{name}" for name in names),
        resources,
    )


def _annotation(annotations: Mapping[str, str], key: str, kind: type[T]) -> T | None:
    return parse_plain(annotations, key, kind, key)


def with_gate(pod: Json, scheduler: str, *, has_pod_groups: bool) -> Json:
    """Add our scheduling gate to a gang's pod, to keep it from the scheduler until its attempt."""
    metadata = pod["metadata"]
    spec = pod["spec"]
    labels = metadata.get("labels") or {}
    annotations = metadata.get("annotations") or {}
    gates = spec.get("schedulingGates") or []
    gate = {"name": keys.GANG_GATE}
    is_ours = spec.get("schedulerName") == scheduler and not spec.get("nodeName")
    is_member = gang_named(labels, annotations) and (
        has_pod_groups or gang_spec_on_pod(labels, annotations, "")
    )
    if is_ours and is_member and gate not in gates:
        return pod | {"spec": spec | {"schedulingGates": [*gates, gate]}}
    return pod
