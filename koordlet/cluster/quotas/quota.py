"""An ElasticQuota, and which one a pod belongs to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.manifest import to_manifest
from koordlet.cluster.placing.records import created_s
from koordlet.cluster.quotas.gpus import Figures
from koordlet.model.objects import Json

KIND = "ElasticQuota"
ROOT, SYSTEM, DEFAULT = BUILT_IN = tuple(
    f"koordinator-{word}-quota" for word in ("root", "system", "default")
)
DEEPEST = 64
EVERY_NAMESPACE = "*"
_BOUNDLESS = (2**63 - 1) // 5  # what Koordinator writes as the max of its own


class _Spec(Shape, frozen=True):
    min: Figures = msgspec.field(default_factory=Figures)
    max: Figures = msgspec.field(default_factory=Figures)


@dataclass(frozen=True, slots=True)
class Quota:
    """Equal quotas admit the same pods, whatever their status says."""

    name: str
    namespace: str = ""
    min: Mapping[str, int] = field(default_factory=dict)
    max: Mapping[str, int] = field(default_factory=dict)  # it limits only what this names
    parent: str = ROOT  # empty at the top of a tree
    is_parent: bool = False
    lends: bool = True
    weights: Mapping[str, int] = field(default_factory=dict)
    namespaces: frozenset[str] = frozenset()  # whose pods are its own
    allowed_namespaces: frozenset[str] = frozenset()  # whose pods may name it too
    tree: str = ""
    total: Mapping[str, int] | None = None  # what a profile's tree has to share out
    is_set_apart: bool = False  # that total is taken from the default tree's
    problem: str = ""  # why its pods must wait
    created_s: float = field(default=0, compare=False)
    whole: Json = field(default_factory=dict, compare=False)

    @property
    def open_to(self) -> frozenset[str]:
        """The namespaces whose pods may name it."""
        return self.namespaces | self.allowed_namespaces | {self.namespace}


def read_quota(whole: Json) -> Quota:
    """A malformed one keeps its place, so that its pods do not escape to the default quota."""
    meta = whole["metadata"]
    name = meta["name"]
    labels = meta.get("labels") or {}
    parent = "" if name in BUILT_IN else labels.get(keys.QUOTA_PARENT) or ROOT
    quota = Quota(name, meta.get("namespace", ""), parent=parent, whole=whole)
    try:
        return _with_terms(replace(quota, created_s=created_s(whole)))
    except InputError as error:
        return replace(quota, problem=str(error))


def _with_terms(quota: Quota) -> Quota:
    manifest = to_manifest(KIND, quota.whole)
    labels = manifest.labels
    notes = manifest.annotations

    def switch(key: str, usual: bool) -> bool:
        return decode(labels.get(key) or usual, bool, path=f"label {key}")

    said = decode(quota.whole.get("spec") or {}, dict[str, Any], path="spec")
    if isinstance(most := said.get("max"), dict):
        said["max"] = {name: n for name, n in most.items() if str(n) != str(_BOUNDLESS)}
    spec = decode(said, _Spec, path="spec")
    is_top = switch(keys.QUOTA_IS_ROOT, False) and quota.parent == ROOT
    total = parse_annotation(notes, keys.QUOTA_TOTAL, Figures, []) or spec.min
    return replace(
        quota,
        min=spec.min,
        max={} if quota.name == ROOT else spec.max,
        parent="" if is_top else quota.parent,
        is_parent=switch(keys.QUOTA_IS_PARENT, False) or quota.name == ROOT,
        lends=switch(keys.QUOTA_LENDS, True),
        weights=spec.max | (parse_annotation(notes, keys.QUOTA_WEIGHT, Figures, []) or {}),
        namespaces=frozenset(
            parse_annotation(notes, keys.QUOTA_NAMESPACES, tuple[str, ...], []) or ()
        ),
        allowed_namespaces=_allowed_namespaces(notes),
        tree=labels.get(keys.QUOTA_TREE, ""),
        total=total if is_top else None,
        is_set_apart=is_top and not switch(keys.QUOTA_BESIDE_DEFAULT_TREE, False),
    )


def _allowed_namespaces(notes: Mapping[str, str]) -> frozenset[str]:
    key = keys.QUOTA_ALLOWED_NAMESPACES
    if notes.get(key, "").strip(' \n"') == EVERY_NAMESPACE:
        return frozenset({EVERY_NAMESPACE})
    return frozenset(parse_annotation(notes, key, tuple[str, ...], []) or ())


class Directory:
    """Quotas go by name alone. Of namesakes in two namespaces, the older counts."""

    def __init__(self, trusted_namespaces: frozenset[str] = frozenset()) -> None:
        self._trusted = trusted_namespaces
        self.quotas: dict[str, Quota] = {}
        self._names: dict[str, str] = {}  # by UID
        self._namesakes: dict[str, dict[str, Quota]] = defaultdict(dict)
        self._listing: dict[str, set[str]] = defaultdict(set)  # those that list each namespace

    def put(self, uid: str, quota: Quota | None) -> str:
        """Returns the name that it has or had."""
        name = quota.name if quota else self._names.pop(uid, "")
        namesakes = self._namesakes.pop(name, {})
        namesakes.pop(uid, None)
        if quota:
            self._names[uid] = name
            namesakes[uid] = quota
        for namespace in old.namespaces if (old := self.quotas.pop(name, None)) else ():
            self._listing[namespace].discard(name)
        if namesakes:
            self._namesakes[name] = namesakes
            self.quotas[name] = new = min(namesakes.values(), key=_seniority)
            for namespace in new.namespaces:
                self._listing[namespace].add(name)
        return name

    def name_for(self, label: str, namespace: str) -> str:
        if label:
            return label if label in self.quotas or label == SYSTEM else DEFAULT
        if (named := self.quotas.get(namespace)) and named.namespace == namespace:
            return namespace
        return min(self._listing.get(namespace, ()), default=DEFAULT)

    def objection(self, label: str, namespace: str) -> str:
        """Why a pod of this namespace may not have this label."""
        own = self.name_for("", namespace)
        named = self.quotas.get(label)
        if not label or self.name_for(label, namespace) == own:
            return ""
        if label == SYSTEM and namespace in self._trusted:
            return ""
        if not named:
            return f"there is no quota {label}, and pods of {namespace} belong to {own}"
        if {namespace, EVERY_NAMESPACE}.isdisjoint(named.open_to):
            remedy = f"its annotation {keys.QUOTA_ALLOWED_NAMESPACES} lacks {namespace}"
            return f"the quota {label} may not be named from this namespace: {remedy}"
        return ""


def _seniority(quota: Quota) -> tuple[float, str]:
    return quota.created_s, quota.namespace


def lineage(name: str, quotas: Mapping[str, Quota]) -> Iterator[Quota]:
    """That quota and its ancestors, each once."""
    seen = set()
    while name not in seen and (quota := quotas.get(name)):
        seen.add(name)
        yield quota
        name = quota.parent
