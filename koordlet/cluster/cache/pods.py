"""Parse a pod into its identity and its requirements."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import msgspec

from koordlet.api import keys
from koordlet.api.annotations import ResourceStatus, parse_annotation, read_annotation
from koordlet.api.classes import KubeQos, Priority, Qos
from koordlet.api.devices import DeviceAllocated
from koordlet.api.duration import Instant
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape
from koordlet.api.parsing.manifest import to_manifest
from koordlet.api.placement import NumaPolicy
from koordlet.cluster.cache.constraints import SelectorTerm, Toleration
from koordlet.cluster.cache.memoize import cached_by_bytes
from koordlet.model.manifests.objects import Json
from koordlet.model.manifests.workloads import listed_pod
from koordlet.model.pod import Pod, pod_total
from koordlet.model.pod_metadata import PLACEMENT_ANNOTATIONS

_Factor = Annotated[int, msgspec.Meta(ge=0, le=1000)]  # percent
_Seconds = Annotated[int, msgspec.Meta(ge=-1, le=86400)]  # 0 or -1 for none
_UNSET_REQUESTS = {keys.CPU: 100, keys.MEMORY: 200 << 20}  # as kube-scheduler scores them
_BRACED_LIST = re.compile(r"\{([^{}:]+)\}")
_LABELS = (keys.QOS_CLASS, keys.PRIORITY_CLASS, keys.GPU_ISOLATION, keys.RESERVATION_IGNORED)
_ANNOTATIONS = (
    *PLACEMENT_ANNOTATIONS,
    keys.ALLOCATED_BY,
    keys.RESERVATION_AFFINITY,
    keys.EXACT_MATCH,
    keys.ESTIMATE_FACTORS,
    keys.ESTIMATE_AFTER_SCHEDULED,
    keys.ESTIMATE_AFTER_INITIALIZED,
)
WRITTEN_AT_BIND = (*keys.RESULTS, keys.RESERVATION_ALLOCATED)


class _ReservationTerms(Shape, frozen=True):
    reservation_selector_terms: tuple[SelectorTerm, ...] = ()


class ReservationAffinity(Shape, frozen=True):
    name: str = ""
    reservation_selector: dict[str, str] = msgspec.field(default_factory=dict)
    required_during_scheduling_ignored_during_execution: _ReservationTerms | None = None
    tolerations: tuple[Toleration, ...] = ()


class _ExactMatch(Shape, frozen=True):
    resource_names: tuple[str, ...] = ()


class _Used(Shape, frozen=True):
    name: str = ""
    uid: str = ""


@dataclass(frozen=True, slots=True)
class Estimation:
    """A pod's own settings for estimating its load, from its annotations."""

    factors: Mapping[str, int] = field(default_factory=dict)
    after_scheduled_s: int | None = None
    after_initialized_s: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class PodRequirements:
    """A pod's requests, and all else that decides which nodes suit it.

    Pods that request alike share one instance, so the verdicts that are cached for it serve them
    all.
    """

    pod: Pod  # nameless, and without results
    placed: Pod | None = None  # the same, with its result annotations, if it has any
    requests: Mapping[str, int] = field(default_factory=dict)
    limits: Mapping[str, int] = field(default_factory=dict)
    scored: Mapping[str, int] = field(default_factory=dict)  # with defaults for unset requests
    affinity: ReservationAffinity | None = None  # with one, it must use a reservation
    exact: tuple[str, ...] = ()
    ignores_reservations: bool = False
    estimation: Estimation = Estimation()
    is_daemon: bool = False
    is_pinned: bool = False
    needs_topology: bool = False
    needs_devices: bool = False
    problem: str = ""  # why it cannot be placed anywhere


@dataclass(frozen=True, slots=True)
class PodInfo:
    """A pod as the scheduler cache keeps it."""

    uid: str
    namespace: str
    name: str
    requirements: PodRequirements
    labels: Mapping[str, str] = field(default_factory=dict)
    owners: tuple[Mapping[str, Any], ...] = ()
    priority: int = 0
    may_preempt: bool = True
    node: str = ""
    reservation: str = ""  # the UID of the one that it uses
    result_keys: tuple[str, ...] = ()  # which of WRITTEN_AT_BIND it carries
    scheduled_s: float = 0
    initialized_s: float = 0
    is_leaving: bool = False
    has_preferences: bool = False  # soft affinity or spread, which kube-scheduler scores
    is_non_preemptible: bool = False  # it must fit in its quota's min, and is never a victim

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_preemptible(self) -> bool:
        return not self.is_non_preemptible and self.labels.get(keys.UNPREEMPTIBLE) != "true"


def requirements_of(obj: Json) -> PodRequirements:
    metadata = obj["metadata"]
    spec = obj.get("spec") or {}
    labels = metadata.get("labels") or {}
    annotations = metadata.get("annotations") or {}
    owners = metadata.get("ownerReferences") or ()
    shape: Json = {
        "metadata": {
            "labels": only(labels, *_LABELS),
            "annotations": only(annotations, *_ANNOTATIONS),
        },
        "spec": only(spec, "resources", "overhead", "priority", "priorityClassName"),
        "isDaemon": any(owner.get("kind") == "DaemonSet" for owner in owners),
    }
    for key in ("initContainers", "containers"):
        shape["spec"][key] = [
            only(container, "resources", "restartPolicy") for container in spec.get(key) or ()
        ]
    return _read_requirements(msgspec.json.encode(shape))


def read_pod(obj: Json) -> PodInfo:
    metadata = obj["metadata"]
    spec = obj.get("spec") or {}
    requirements = requirements_of(obj)
    labels = metadata.get("labels") or {}
    annotations = metadata.get("annotations") or {}
    preemptible = labels.get(keys.QUOTA_PREEMPTIBLE) or annotations.get(keys.QUOTA_PREEMPTIBLE, "")
    used = read_annotation(annotations, keys.RESERVATION_ALLOCATED, _Used, [])
    return PodInfo(
        metadata["uid"],
        metadata.get("namespace") or "default",
        metadata["name"],
        requirements,
        labels,
        tuple(metadata.get("ownerReferences") or ()),
        requirements.pod.priority_value,
        spec.get("preemptionPolicy") != "Never",
        spec.get("nodeName") or "",
        used.uid if used else "",
        tuple(only(annotations, *WRITTEN_AT_BIND)),
        _became(obj, "PodScheduled"),
        _became(obj, "Initialized"),
        "deletionTimestamp" in metadata,
        _has_preferences(spec),
        str(preemptible).lower() == "false",
    )


def _has_preferences(spec: Json) -> bool:
    rules = str(only(spec, "affinity", "topologySpreadConstraints"))
    return "preferredDuringScheduling" in rules or "ScheduleAnyway" in rules


def only(entries: Mapping[str, Any], *names: str) -> Json:
    return {name: entries[name] for name in names if name in entries}


def _became(obj: Json, condition: str) -> float:
    """Return when a condition became true, or 0."""
    for entry in (obj.get("status") or {}).get("conditions") or ():
        if entry.get("type") == condition and entry.get("status") == "True":
            with suppress(InputError):
                return Instant.parse(entry.get("lastTransitionTime"))
    return 0


def counted(requests: Mapping[str, int]) -> dict[str, int]:
    """Return the nonzero requests, with `koordinator.sh/gpu` as the two resources that it means.

    Both spellings then add up on a node.
    """
    amounts = {name: amount for name, amount in requests.items() if amount}
    if percent := amounts.pop(keys.GPU, 0):
        amounts |= {keys.GPU_CORE: percent, keys.GPU_RATIO: percent}
    return amounts


@cached_by_bytes
def _read_requirements(encoded: bytes) -> PodRequirements:
    shape = msgspec.json.decode(encoded)
    try:
        manifest = to_manifest("Pod", shape)
        pod = listed_pod(manifest)
    except InputError as error:
        return PodRequirements(Pod("", "", "", None, KubeQos.BEST_EFFORT), problem=str(error))
    placement = pod.placement.as_written_back or pod.placement
    unplaced = replace(placement, status=ResourceStatus(), allocated=DeviceAllocated())
    names = {name for spec in pod.specs for name in spec.limits}
    requests = counted(pod.requests)
    annotations = manifest.annotations
    is_pinned = pod.qos_label in (Qos.LSE, Qos.LSR) and pod.priority is Priority.PROD
    requirements = PodRequirements(
        replace(pod, placement=unplaced),
        replace(pod, placement=placement) if placement.has_results else None,
        requests,
        {name: _total(pod, name, "limits", 0) for name in names},
        requests | _with_unset_requests(pod),
        ignores_reservations=manifest.labels.get(keys.RESERVATION_IGNORED) == "true",
        estimation=Estimation(
            read_annotation(annotations, keys.ESTIMATE_FACTORS, dict[str, _Factor], []) or {},
            read_annotation(annotations, keys.ESTIMATE_AFTER_SCHEDULED, _Seconds, []),
            read_annotation(annotations, keys.ESTIMATE_AFTER_INITIALIZED, _Seconds, []),
        ),
        is_daemon=shape["isDaemon"],
        is_pinned=is_pinned,
        needs_topology=is_pinned or placement.numa.numa_topology_policy is not NumaPolicy.NONE,
        needs_devices=not requests.keys().isdisjoint(keys.ANY_DEVICE),
    )
    try:
        return _with_annotations(requirements, annotations)
    except InputError as error:
        return replace(requirements, problem=str(error))


def _total(pod: Pod, name: str, side: str, unset: int) -> int:
    return pod_total(pod.specs, lambda spec: getattr(spec, side).get(name, unset))


def _with_unset_requests(pod: Pod) -> dict[str, int]:
    return {
        name: max(_total(pod, name, "requests", unset), pod.requests.get(name, 0))
        for name, unset in _UNSET_REQUESTS.items()
    }


def _with_annotations(
    requirements: PodRequirements, annotations: Mapping[str, str]
) -> PodRequirements:
    """Add what the scheduling annotations require. Raise InputError for a bad one.

    A node would ignore a malformed annotation. Here the pod can still wait for it to be fixed.
    """
    for key, (_, kind) in PLACEMENT_ANNOTATIONS.items():
        if key not in keys.RESULTS:
            parse_annotation(annotations, key, kind, [])
    # Koordinator's release notes write the list of names in braces.
    listed = {keys.EXACT_MATCH: _BRACED_LIST.sub(r"[\1]", annotations.get(keys.EXACT_MATCH, ""))}
    exact = parse_annotation(listed, keys.EXACT_MATCH, _ExactMatch, []) or _ExactMatch()
    names = (keys.RESOURCE_ALIASES.get(name, name) for name in exact.resource_names)
    return replace(
        requirements,
        affinity=parse_annotation(annotations, keys.RESERVATION_AFFINITY, ReservationAffinity, []),
        exact=tuple(counted(dict.fromkeys(names, 1))),
    )
