"""A pod as the cluster role sees it: who it is, and apart from that what it demands."""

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
from koordlet.cluster.placing.caching import cached_by_bytes
from koordlet.cluster.placing.constraints import Term, Toleration
from koordlet.model.objects import Json
from koordlet.model.pod import PLACEMENT_ANNOTATIONS, Pod, pod_total
from koordlet.model.workloads import listed_pod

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
    reservation_selector_terms: tuple[Term, ...] = ()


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
    """What a pod says of its own load."""

    factors: Mapping[str, int] = field(default_factory=dict)
    after_scheduled_s: int | None = None
    after_initialized_s: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Demand:
    """Pods that ask alike share one, so that verdicts on it serve them all."""

    pod: Pod  # nameless, and without results
    placed: Pod | None = None  # the same, with the results that it carries
    requests: Mapping[str, int] = field(default_factory=dict)
    limits: Mapping[str, int] = field(default_factory=dict)
    scored: Mapping[str, int] = field(default_factory=dict)  # with something for unset requests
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
class Listed:
    uid: str
    namespace: str
    name: str
    demand: Demand
    labels: Mapping[str, str] = field(default_factory=dict)
    owners: tuple[Mapping[str, Any], ...] = ()
    priority: int = 0
    may_preempt: bool = True
    node: str = ""
    reservation: str = ""  # the UID of the one that it uses
    noted: tuple[str, ...] = ()  # which of WRITTEN_AT_BIND it carries
    scheduled_s: float = 0
    initialized_s: float = 0
    is_leaving: bool = False
    has_preferences: bool = False  # that only kube-scheduler can score
    is_firm: bool = False  # non-preemptible: it lives within its quota's min, and is never a victim

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_preemptible(self) -> bool:
        return not self.is_firm and self.labels.get(keys.UNPREEMPTIBLE) != "true"


def demand_of(whole: Json) -> Demand:
    meta = whole["metadata"]
    spec = whole.get("spec") or {}
    labels = meta.get("labels") or {}
    notes = meta.get("annotations") or {}
    owners = meta.get("ownerReferences") or ()
    shape: Json = {
        "metadata": {"labels": only(labels, *_LABELS), "annotations": only(notes, *_ANNOTATIONS)},
        "spec": only(spec, "resources", "overhead", "priority", "priorityClassName"),
        "isDaemon": any(owner.get("kind") == "DaemonSet" for owner in owners),
    }
    for key in ("initContainers", "containers"):
        shape["spec"][key] = [
            only(one, "resources", "restartPolicy") for one in spec.get(key) or ()
        ]
    return _read_demand(msgspec.json.encode(shape))


def read_pod(whole: Json) -> Listed:
    meta = whole["metadata"]
    spec = whole.get("spec") or {}
    demand = demand_of(whole)
    labels = meta.get("labels") or {}
    notes = meta.get("annotations") or {}
    preemptible = labels.get(keys.QUOTA_PREEMPTIBLE) or notes.get(keys.QUOTA_PREEMPTIBLE, "")
    used = read_annotation(notes, keys.RESERVATION_ALLOCATED, _Used, [])
    return Listed(
        meta["uid"],
        meta.get("namespace") or "default",
        meta["name"],
        demand,
        labels,
        tuple(meta.get("ownerReferences") or ()),
        demand.pod.priority_value,
        spec.get("preemptionPolicy") != "Never",
        spec.get("nodeName") or "",
        used.uid if used else "",
        tuple(only(notes, *WRITTEN_AT_BIND)),
        _became(whole, "PodScheduled"),
        _became(whole, "Initialized"),
        "deletionTimestamp" in meta,
        _has_preferences(spec),
        str(preemptible).lower() == "false",
    )


def _has_preferences(spec: Json) -> bool:
    said = str(only(spec, "affinity", "topologySpreadConstraints"))
    return "preferredDuringScheduling" in said or "ScheduleAnyway" in said


def only(entries: Mapping[str, Any], *names: str) -> Json:
    return {name: entries[name] for name in names if name in entries}


def _became(whole: Json, condition: str) -> float:
    for one in (whole.get("status") or {}).get("conditions") or ():
        if one.get("type") == condition and one.get("status") == "True":
            with suppress(InputError):
                return Instant.parse(one.get("lastTransitionTime"))
    return 0


def counted(requests: Mapping[str, int]) -> dict[str, int]:
    """`koordinator.sh/gpu` stands for two others. Both spellings must add up on a node."""
    amounts = {name: amount for name, amount in requests.items() if amount}
    if percent := amounts.pop(keys.GPU, 0):
        amounts |= {keys.GPU_CORE: percent, keys.GPU_RATIO: percent}
    return amounts


@cached_by_bytes
def _read_demand(encoded: bytes) -> Demand:
    shape = msgspec.json.decode(encoded)
    try:
        manifest = to_manifest("Pod", shape)
        pod = listed_pod(manifest)
    except InputError as error:
        return Demand(Pod("", "", "", None, KubeQos.BEST_EFFORT), problem=str(error))
    said = pod.placement.as_written_back or pod.placement
    unplaced = replace(said, status=ResourceStatus(), allocated=DeviceAllocated())
    names = {name for spec in pod.specs for name in spec.limits}
    requests = counted(pod.requests)
    notes = manifest.annotations
    is_pinned = pod.qos_label in (Qos.LSE, Qos.LSR) and pod.priority is Priority.PROD
    demand = Demand(
        replace(pod, placement=unplaced),
        replace(pod, placement=said) if said.has_results else None,
        requests,
        {name: _total(pod, name, "limits", 0) for name in names},
        requests | _with_unset_requests(pod),
        ignores_reservations=manifest.labels.get(keys.RESERVATION_IGNORED) == "true",
        estimation=Estimation(
            read_annotation(notes, keys.ESTIMATE_FACTORS, dict[str, _Factor], []) or {},
            read_annotation(notes, keys.ESTIMATE_AFTER_SCHEDULED, _Seconds, []),
            read_annotation(notes, keys.ESTIMATE_AFTER_INITIALIZED, _Seconds, []),
        ),
        is_daemon=shape["isDaemon"],
        is_pinned=is_pinned,
        needs_topology=is_pinned or said.numa.numa_topology_policy is not NumaPolicy.NONE,
        needs_devices=not requests.keys().isdisjoint(keys.ANY_DEVICE),
    )
    try:
        return _with_wishes(demand, notes)
    except InputError as error:
        return replace(demand, problem=str(error))


def _total(pod: Pod, name: str, side: str, unset: int) -> int:
    return pod_total(pod.specs, lambda spec: getattr(spec, side).get(name, unset))


def _with_unset_requests(pod: Pod) -> dict[str, int]:
    return {
        name: max(_total(pod, name, "requests", unset), pod.requests.get(name, 0))
        for name, unset in _UNSET_REQUESTS.items()
    }


def _with_wishes(demand: Demand, notes: Mapping[str, str]) -> Demand:
    """A node ignores a malformed wish. Here the pod can still wait for it to be mended."""
    for key, (_, kind) in PLACEMENT_ANNOTATIONS.items():
        if key not in keys.RESULTS:
            parse_annotation(notes, key, kind, [])
    # A release post writes the list of names in braces.
    listed = {keys.EXACT_MATCH: _BRACED_LIST.sub(r"[\1]", notes.get(keys.EXACT_MATCH, ""))}
    exact = parse_annotation(listed, keys.EXACT_MATCH, _ExactMatch, []) or _ExactMatch()
    names = (keys.RESOURCE_ALIASES.get(name, name) for name in exact.resource_names)
    return replace(
        demand,
        affinity=parse_annotation(notes, keys.RESERVATION_AFFINITY, ReservationAffinity, []),
        exact=tuple(counted(dict.fromkeys(names, 1))),
    )
