"""A pod in any phase, with what quotas, gangs and the descheduler need to know of it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypedDict, TypeVar

import msgspec

from koordlet.api import keys
from koordlet.api.classes import KubeQos, Priority, Qos
from koordlet.api.duration import Instant
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import decode
from koordlet.api.quantity import Amounts
from koordlet.cluster.cache.constraints import Constraints
from koordlet.cluster.cache.ignored import unknown_annotations
from koordlet.cluster.cache.memoize import cached_by_bytes
from koordlet.cluster.cache.pods import PodInfo, PodRequirements, only, read_pod
from koordlet.model.dra.pod_claims import PodClaim, read_pod_claims
from koordlet.model.manifests.objects import Json
from koordlet.model.pod import FINISHED_PHASES

K = TypeVar("K")

_ANNOTATIONS = (
    *(keys.GANG_NAME, keys.GANG_MINIMUM, keys.GANG_WAIT, keys.GANG_MODE, keys.GANG_GROUPS),
    *(keys.GANG_POLICY, keys.OLD_GANG_POLICY, keys.GANG_NETWORK, keys.GANG_NETWORK_INDEX),
    *(keys.EVICT_ANYWAY, keys.DELETION_COST, keys.EVICTION_COST, keys.SOFT_EVICTION),
    *(keys.CONFIG_MIRROR, keys.YARN_NODE, keys.YARN_CLUSTER),
)
_NONE: Mapping[str, Any] = {}  # shared by the pods that have none, to save memory
_RANKS = {member: -n for kind in (Priority, KubeQos, Qos) for n, member in enumerate(kind)}


@dataclass(frozen=True, slots=True)
class PodRecord:
    pod: PodInfo
    phase: str = "Pending"
    created_s: float = 0
    is_ready: bool = False
    scheduler: str = ""
    gates: tuple[str, ...] = ()
    refusal: str = ""  # what the scheduler last said, if it found no node
    annotations: Mapping[str, str] = field(default_factory=dict)  # those in _ANNOTATIONS
    overhead: Mapping[str, int] = field(default_factory=dict)
    encoded_constraints: bytes = b"{}"  # cheap to keep and compare, and seldom read
    has_local_storage: bool = False
    has_volume_claims: bool = False
    has_pod_rules: bool = False  # other pods can keep it off a node, in ways that we do not check
    nominated: str = ""  # the node on which kube-scheduler has preempted for it
    ignored: tuple[str, ...] = ()  # its annotations of Koordinator's that we do not act on
    resource_claims: tuple[PodClaim, ...] = ()

    @property
    def uid(self) -> str:
        return self.pod.uid

    @property
    def is_finished(self) -> bool:
        return self.phase in FINISHED_PHASES

    @property
    def is_waiting(self) -> bool:
        return not (self.pod.node or self.pod.is_leaving or self.is_finished)

    @property
    def is_staying(self) -> bool:
        return bool(self.pod.node) and not (self.pod.is_leaving or self.is_finished)

    @property
    def belongs_to_node(self) -> bool:
        """Whether it is a DaemonSet's pod or a static one, which evicting would not remove."""
        return self.pod.requirements.is_daemon or self.controller.get("kind") == "Node"

    @property
    def kind(self) -> tuple[PodRequirements, bytes]:
        """Pods of one kind suit the same nodes."""
        return self.pod.requirements, self.encoded_constraints

    @property
    def controller(self) -> Mapping[str, Any]:
        return next((owner for owner in self.pod.owners if owner.get("controller")), _NONE)

    @property
    def constraints(self) -> Constraints:
        return _read_constraints(self.encoded_constraints)

    @property
    def importance(self) -> tuple[int, ...]:
        """A sort key. The pod with the lowest is evicted first."""
        pod = self.pod.requirements.pod
        classes = _RANKS[pod.priority], self.pod.priority, _RANKS[pod.kube_qos], _RANKS[pod.qos]
        return *classes, self.cost(keys.DELETION_COST), self.cost(keys.EVICTION_COST)

    def cost(self, key: str) -> int:
        return whole_number(self.annotations.get(key, ""))


def remove_from_index(index: dict[K, set[str]], key: K, uid: str) -> None:
    """Remove a value from an index of sets, and the set too if that empties it."""
    index[key].discard(uid)
    if not index[key]:
        del index[key]


def whole_number(text: str) -> int:
    """Parse an integer. Return 0 for anything else."""
    return int(text) if len(text) < 20 and text.removeprefix("-").isdecimal() else 0


class _RecordedMetadata(TypedDict, total=False):
    name: Any
    namespace: Any
    uid: Any
    resourceVersion: Any
    labels: Any
    annotations: Any
    ownerReferences: Any
    creationTimestamp: Any
    deletionTimestamp: Any


class _RecordedStatus(TypedDict, total=False):
    phase: Any
    conditions: Any
    nominatedNodeName: Any
    resourceClaimStatuses: Any
    extendedResourceClaimStatus: Any


class RecordedFields(TypedDict, total=False):
    """All of a pod that `read_record` reads. Most of a pod's text is in other fields."""

    metadata: _RecordedMetadata
    spec: Any
    status: _RecordedStatus


def read_record(obj: Json) -> PodRecord:
    metadata = obj["metadata"]
    spec = obj.get("spec") or {}
    status = obj.get("status") or {}
    conditions = {condition.get("type"): condition for condition in status.get("conditions") or ()}
    scheduled = conditions.get("PodScheduled", _NONE)
    volumes = {kind for volume in spec.get("volumes") or () for kind in volume}
    return PodRecord(
        read_pod(obj),
        status.get("phase") or "Pending",
        created_s(obj),
        conditions.get("Ready", _NONE).get("status") == "True",
        spec.get("schedulerName") or "",
        tuple(gate["name"] for gate in spec.get("schedulingGates") or ()),
        scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else "",
        only(metadata.get("annotations") or {}, *_ANNOTATIONS) or _NONE,
        Amounts.parse(spec["overhead"]) if spec.get("overhead") else _NONE,
        _shared(msgspec.json.encode(only(spec, "nodeSelector", "affinity", "tolerations"))),
        not volumes.isdisjoint(("emptyDir", "hostPath")),
        "persistentVolumeClaim" in volumes,
        _has_pod_rules(spec) or "persistentVolumeClaim" in volumes,
        status.get("nominatedNodeName") or "",
        unknown_annotations(obj),
        read_pod_claims(obj),
    )


def _has_pod_rules(spec: Json) -> bool:
    ports = (port for c in spec.get("containers") or () for port in c.get("ports") or ())
    return bool(
        only(spec.get("affinity") or {}, "podAffinity", "podAntiAffinity")
        or spec.get("topologySpreadConstraints")
        or spec.get("resourceClaims")
        or any(port.get("hostPort") for port in ports)
    )


def created_s(obj: Json) -> float:
    text = obj["metadata"].get("creationTimestamp")
    return Instant.parse(text) if text else 0


@cached_by_bytes
def _shared(encoded: bytes) -> bytes:
    """Return one copy of equal bytes, so that a workload's pods share it."""
    return encoded


@cached_by_bytes
def _read_constraints(encoded: bytes) -> Constraints:
    with suppress(InputError):  # a newer operator than we know; the scheduler checks it
        return decode(msgspec.json.decode(encoded), Constraints)
    return Constraints()
