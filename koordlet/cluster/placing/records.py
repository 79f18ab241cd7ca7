"""A pod in any phase, with what quotas, gangs and the descheduler need to know of it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from koordlet.api import keys
from koordlet.api.classes import KubeQos, Priority, Qos
from koordlet.api.duration import Instant
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import decode
from koordlet.api.quantity import Amounts
from koordlet.cluster.placing.caching import cached_by_bytes
from koordlet.cluster.placing.constraints import Constraints
from koordlet.cluster.placing.pods import Listed, only, read_pod
from koordlet.model.objects import Json
from koordlet.model.pod import FINISHED_PHASES

K = TypeVar("K")

_ANNOTATIONS = (
    *(keys.GANG_NAME, keys.GANG_MINIMUM, keys.GANG_WAIT, keys.GANG_MODE, keys.GANG_GROUPS),
    *(keys.GANG_POLICY, keys.OLD_GANG_POLICY),
    *(keys.EVICT_ANYWAY, keys.DELETION_COST, keys.EVICTION_COST, keys.SOFT_EVICTION),
    *(keys.CONFIG_MIRROR, keys.YARN_NODE, keys.YARN_CLUSTER),
)
_NONE: Mapping[str, Any] = {}  # one for all the pods that have none
_RANKS = {one: -n for kind in (Priority, KubeQos, Qos) for n, one in enumerate(kind)}


@dataclass(frozen=True, slots=True)
class Record:
    pod: Listed
    phase: str = "Pending"
    created_s: float = 0
    is_ready: bool = False
    scheduler: str = ""
    gates: tuple[str, ...] = ()
    refusal: str = ""  # what the scheduler last said, if it found no node
    notes: Mapping[str, str] = field(default_factory=dict)  # those in _ANNOTATIONS
    overhead: Mapping[str, int] = field(default_factory=dict)
    where: bytes = b"{}"  # its constraints: cheap to keep and compare, and seldom read
    has_local_storage: bool = False
    has_claims: bool = False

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
    def controller(self) -> Mapping[str, Any]:
        return next((owner for owner in self.pod.owners if owner.get("controller")), _NONE)

    @property
    def constraints(self) -> Constraints:
        return _read_constraints(self.where)

    @property
    def importance(self) -> tuple[int, ...]:
        """The least goes first."""
        pod = self.pod.demand.pod
        classes = _RANKS[pod.priority], self.pod.priority, _RANKS[pod.kube_qos], _RANKS[pod.qos]
        return *classes, self.cost(keys.DELETION_COST), self.cost(keys.EVICTION_COST)

    def cost(self, key: str) -> int:
        return whole_number(self.notes.get(key, ""))


def unfile(index: dict[K, set[str]], key: K, uid: str) -> None:
    """From an index of pods, which keeps no empty sets."""
    index[key].discard(uid)
    if not index[key]:
        del index[key]


def whole_number(text: str) -> int:
    """0 unless it is one."""
    return int(text) if len(text) < 20 and text.removeprefix("-").isdecimal() else 0


def read_record(whole: Json) -> Record:
    meta = whole["metadata"]
    spec = whole.get("spec") or {}
    status = whole.get("status") or {}
    conditions = {one.get("type"): one for one in status.get("conditions") or ()}
    scheduled = conditions.get("PodScheduled", _NONE)
    volumes = {kind for volume in spec.get("volumes") or () for kind in volume}
    return Record(
        read_pod(whole),
        status.get("phase") or "Pending",
        created_s(whole),
        conditions.get("Ready", _NONE).get("status") == "True",
        spec.get("schedulerName") or "",
        tuple(gate["name"] for gate in spec.get("schedulingGates") or ()),
        scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else "",
        only(meta.get("annotations") or {}, *_ANNOTATIONS) or _NONE,
        Amounts.parse(spec["overhead"]) if spec.get("overhead") else _NONE,
        _shared(msgspec.json.encode(only(spec, "nodeSelector", "affinity", "tolerations"))),
        not volumes.isdisjoint(("emptyDir", "hostPath")),
        "persistentVolumeClaim" in volumes,
    )


def created_s(whole: Json) -> float:
    said = whole["metadata"].get("creationTimestamp")
    return Instant.parse(said) if said else 0


@cached_by_bytes
def _shared(encoded: bytes) -> bytes:
    return encoded


@cached_by_bytes
def _read_constraints(encoded: bytes) -> Constraints:
    with suppress(InputError):  # an operator that is newer than we are: the scheduler will know
        return decode(msgspec.json.decode(encoded), Constraints)
    return Constraints()
