"""The QoS settings of one pod or host application, which override those of its class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation, parse_plain
from koordlet.api.errors import InputError
from koordlet.api.slo import (
    ApplicationStrategy,
    BlkioQos,
    BurstStrategy,
    CorePolicy,
    CpuQos,
    MemoryQosOverride,
    NetworkQosOverride,
    OomScore,
    ResctrlOverride,
)

_Int32 = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]


@dataclass(frozen=True, slots=True)
class QosOverrides:
    cpu: CpuQos | None = None
    burst: BurstStrategy | None = None
    core_group: str | None = None
    core_policy: CorePolicy | None = None
    memory: MemoryQosOverride | None = None
    oom_score: int | None = None
    oom_scores: Mapping[str, int] | None = None  # by container
    resctrl: ResctrlOverride | None = None
    blkio: BlkioQos | None = None
    network: NetworkQosOverride | None = None
    is_evictable: bool = False  # by the gates that go beyond best-effort pods
    eviction_gates: tuple[str, ...] | None = None  # only these may evict it
    eviction_priority: int = 0
    sub_priority: int = 0
    rejected: frozenset[str] = frozenset()  # the fields whose labels or annotations were bad

    @classmethod
    def of_application(cls, strategy: ApplicationStrategy) -> "QosOverrides":
        return cls(
            cpu=strategy.cpu_qos,
            core_group=strategy.core_sched_group_id,
            core_policy=strategy.core_sched_policy,
            memory=strategy.memory_qos,
            oom_score=strategy.oom_score_adj,
            resctrl=strategy.resctrl,
            blkio=strategy.blkio_qos,
        )

    def after(self, earlier: "QosOverrides") -> "QosOverrides":
        """Return these overrides, with the earlier value of each field whose edit was rejected."""
        kept = {name: getattr(earlier, name) for name in self.rejected - {"eviction_gates"}}
        return replace(self, **kept) if kept else self


NO_OVERRIDES = QosOverrides()

_LABELS: dict[str, tuple[str, Any]] = {
    keys.CORE_GROUP_IN_POSTS: ("core_group", str),
    keys.CORE_GROUP: ("core_group", str),
    keys.CORE_POLICY: ("core_policy", CorePolicy),
    keys.EVICTION_ENABLED: ("is_evictable", bool),
    keys.SUB_PRIORITY: ("sub_priority", _Int32),
}
_NUMBERS: dict[str, tuple[str, Any]] = {
    keys.OOM_SCORE: ("oom_score", OomScore),
    keys.EVICTION_PRIORITY: ("eviction_priority", _Int32),
}
JSON_ANNOTATIONS: dict[str, tuple[str, Any]] = {
    keys.CPU_QOS: ("cpu", CpuQos),
    keys.CPU_BURST: ("burst", BurstStrategy),
    keys.MEMORY_QOS: ("memory", MemoryQosOverride),
    keys.OOM_SCORES: ("oom_scores", dict[str, OomScore]),
    keys.RESCTRL: ("resctrl", ResctrlOverride),
    keys.BLKIO_QOS: ("blkio", BlkioQos),
    keys.NETWORK_QOS: ("network", NetworkQosOverride),
    keys.EVICTION_POLICY: ("eviction_gates", tuple[str, ...]),
}
LABEL_KEYS = tuple(_LABELS)
ANNOTATION_KEYS = (*_NUMBERS, *JSON_ANNOTATIONS)


def read_overrides(
    labels: Mapping[str, str], annotations: Mapping[str, str], warnings: list[str]
) -> QosOverrides:
    """Read a pod's overrides. A malformed label or annotation is ignored, with a warning."""
    found: dict[str, Any] = {}
    rejected = set()

    def take(name: str, what: str, read: Callable[[], Any]) -> None:
        try:
            found[name] = read()
        except InputError as error:
            warnings.append(f"{error}; the {what} is ignored")
            rejected.add(name)

    for what, entries, table in (("label", labels, _LABELS), ("annotation", annotations, _NUMBERS)):
        for key, (name, kind) in table.items():
            if entries.get(key, "").strip():
                take(name, what, partial(parse_plain, entries, key, kind, f"{what} {key}"))
    for key, (name, kind) in JSON_ANNOTATIONS.items():
        if key in annotations:
            take(name, "annotation", partial(parse_annotation, annotations, key, kind, warnings))
    if "eviction_gates" in rejected:  # its owner meant to restrict something
        found["eviction_gates"] = ()
    return (
        QosOverrides(**found, rejected=frozenset(rejected)) if found or rejected else NO_OVERRIDES
    )
