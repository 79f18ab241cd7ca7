"""Parse a PodMigrationJob."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import msgspec

from koordlet.api import keys
from koordlet.api.annotations import read_annotation
from koordlet.api.duration import Delay, Instant
from koordlet.api.errors import InputError, quote
from koordlet.api.parsing.decode import Shape, decode
from koordlet.cluster.cache.pod_records import PodRecord, created_s
from koordlet.cluster.descheduler.config import DeleteOptions, MigrationArgs, MigrationMode
from koordlet.model.manifests.objects import Json

KIND = "PodMigrationJob"
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class MigrationPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    ABORTED = "Aborted"

    @property
    def is_over(self) -> bool:
        return self not in (MigrationPhase.PENDING, MigrationPhase.RUNNING)


class MigrationRoute(Shape, frozen=True):
    """What must still be known once the pod is gone. It is kept in an annotation."""

    source: str = ""
    workload: str = ""  # its UID
    target: str = ""  # only the descheduler sets this and the fields below
    use: dict[str, int] = msgspec.field(default_factory=dict)
    is_prod: bool = False
    cause: str = ""

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


@dataclass(frozen=True, slots=True)
class Move:
    """A pod that the descheduler has chosen, for which a job is to be created."""

    record: PodRecord
    route: MigrationRoute


class ObjectReference(Shape, frozen=True):
    name: str
    namespace: str = "default"
    uid: str = ""

    def __post_init__(self) -> None:
        for text in (self.name, self.namespace):
            if not _NAME.fullmatch(text):  # it goes into a URL
                raise InputError(f"expected the name of an object, got {quote(text)}")


class _Reserving(Shape, frozen=True):
    reservation_ref: ObjectReference | None = None
    template: dict[str, Any] = msgspec.field(default_factory=dict)
    preemption_options: dict[str, Any] | None = None


class MigrationSpec(Shape, frozen=True):
    pod_ref: ObjectReference
    paused: bool = False
    ttl: Delay | None = None
    mode: MigrationMode | None = None
    reservation_options: _Reserving = msgspec.field(default_factory=_Reserving)
    delete_options: DeleteOptions | None = None


class MigrationCondition(Shape, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: Instant = Instant(0)


class _Status(Shape, frozen=True):
    phase: MigrationPhase = MigrationPhase.PENDING
    node_name: str = ""
    conditions: tuple[MigrationCondition, ...] = ()


@dataclass(frozen=True, slots=True)
class MigrationJob:
    obj: Json
    created_s: float
    route: MigrationRoute
    spec: MigrationSpec = field(default_factory=lambda: MigrationSpec(ObjectReference("none")))
    phase: MigrationPhase = MigrationPhase.PENDING
    target: str = ""
    conditions: Mapping[str, MigrationCondition] = field(default_factory=dict)
    problem: str = ""

    @property
    def name(self) -> str:
        return str(self.obj["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"]["uid"])

    @property
    def eviction_s(self) -> float | None:
        """When its pod was about to be evicted, or else when it was seen to have gone."""
        found = self.conditions.get("Eviction")
        return found.last_transition_time if found else None

    @property
    def reservation_name(self) -> str:
        given = self.spec.reservation_options.reservation_ref
        return given.name if given else f"migration-{self.uid}"

    def holds(self, condition: str) -> bool:
        """Return whether a condition is true."""
        return condition in self.conditions and self.conditions[condition].status == "True"

    def mode(self, args: MigrationArgs) -> MigrationMode:
        return self.spec.mode or args.default_job_mode

    def deadline_s(self, args: MigrationArgs) -> float:
        return self.created_s + (self.spec.ttl or args.default_job_ttl)


def read_job(obj: Json) -> MigrationJob:
    annotations = obj["metadata"].get("annotations") or {}
    route = (
        read_annotation(annotations, keys.MIGRATION_ROUTE, MigrationRoute, []) or MigrationRoute()
    )
    status = decode(obj.get("status") or {}, _Status, path="status")
    conditions = {condition.type: condition for condition in status.conditions}
    job = MigrationJob(obj, created_s(obj), route, phase=status.phase, conditions=conditions)
    try:
        spec = decode(obj.get("spec") or {}, MigrationSpec, path="spec")
    except InputError as error:
        return replace(job, problem=str(error))
    return replace(job, spec=spec, target=status.node_name or route.target)
