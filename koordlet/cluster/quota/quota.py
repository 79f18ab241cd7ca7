"""Parse an ElasticQuota."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.manifest import to_manifest
from koordlet.cluster.cache.pod_records import created_s
from koordlet.cluster.quota.gpus import Figures
from koordlet.model.manifests.objects import Json

KIND = "ElasticQuota"
ROOT = "koordinator-root-quota"
SYSTEM = "koordinator-system-quota"
DEFAULT = "koordinator-default-quota"
BUILT_IN = (ROOT, SYSTEM, DEFAULT)
DEEPEST = 64
EVERY_NAMESPACE = "*"
_BOUNDLESS = (2**63 - 1) // 5  # the max that Koordinator gives its built-in quotas


class _Spec(Shape, frozen=True):
    min: Figures = msgspec.field(default_factory=Figures)
    max: Figures = msgspec.field(default_factory=Figures)


@dataclass(frozen=True, slots=True)
class Quota:
    """An ElasticQuota. Two compare equal if they admit the same pods, whatever their status."""

    name: str
    namespace: str = ""
    min: Mapping[str, int] = field(default_factory=dict)
    max: Mapping[str, int] = field(default_factory=dict)  # it limits only what this names
    parent: str = ROOT  # empty at the top of a tree
    is_parent: bool = False
    lends: bool = True
    weights: Mapping[str, int] = field(default_factory=dict)
    namespaces: frozenset[str] = frozenset()  # whose pods belong to it by default
    allowed_namespaces: frozenset[str] = frozenset()  # whose pods may name it too
    tree: str = ""
    total: Mapping[str, int] | None = None  # what a profile's tree has to share out
    is_set_apart: bool = False  # that total is taken from the default tree's
    problem: str = ""  # why its pods must wait
    created_s: float = field(default=0, compare=False)
    obj: Json = field(default_factory=dict, compare=False)

    @property
    def open_to(self) -> frozenset[str]:
        """The namespaces whose pods may name it."""
        return self.namespaces | self.allowed_namespaces | {self.namespace}


def read_quota(obj: Json) -> Quota:
    """Parse an ElasticQuota.

    A malformed one gets a `problem` and stays in its tree, so that its pods do not escape to the
    default quota.
    """
    metadata = obj["metadata"]
    name = metadata["name"]
    labels = metadata.get("labels") or {}
    parent = "" if name in BUILT_IN else labels.get(keys.QUOTA_PARENT) or ROOT
    quota = Quota(name, metadata.get("namespace", ""), parent=parent, obj=obj)
    try:
        return _with_spec(replace(quota, created_s=created_s(obj)))
    except InputError as error:
        return replace(quota, problem=str(error))


def _with_spec(quota: Quota) -> Quota:
    manifest = to_manifest(KIND, quota.obj)
    labels = manifest.labels
    annotations = manifest.annotations

    def switch(key: str, usual: bool) -> bool:
        return decode(labels.get(key) or usual, bool, path=f"label {key}")

    raw_spec = decode(quota.obj.get("spec") or {}, dict[str, Any], path="spec")
    if isinstance(most := raw_spec.get("max"), dict):
        raw_spec["max"] = {name: n for name, n in most.items() if str(n) != str(_BOUNDLESS)}
    spec = decode(raw_spec, _Spec, path="spec")
    is_top = switch(keys.QUOTA_IS_ROOT, False) and quota.parent == ROOT
    total = parse_annotation(annotations, keys.QUOTA_TOTAL, Figures, []) or spec.min
    return replace(
        quota,
        min=spec.min,
        max={} if quota.name == ROOT else spec.max,
        parent="" if is_top else quota.parent,
        is_parent=switch(keys.QUOTA_IS_PARENT, False) or quota.name == ROOT,
        lends=switch(keys.QUOTA_LENDS, True),
        weights=spec.max | (parse_annotation(annotations, keys.QUOTA_WEIGHT, Figures, []) or {}),
        namespaces=frozenset(
            parse_annotation(annotations, keys.QUOTA_NAMESPACES, tuple[str, ...], []) or ()
        ),
        allowed_namespaces=_allowed_namespaces(annotations),
        tree=labels.get(keys.QUOTA_TREE, ""),
        total=total if is_top else None,
        is_set_apart=is_top and not switch(keys.QUOTA_BESIDE_DEFAULT_TREE, False),
    )


def _allowed_namespaces(annotations: Mapping[str, str]) -> frozenset[str]:
    key = keys.QUOTA_ALLOWED_NAMESPACES
    if annotations.get(key, "").strip(' \n"') == EVERY_NAMESPACE:
        return frozenset({EVERY_NAMESPACE})
    return frozenset(parse_annotation(annotations, key, tuple[str, ...], []) or ())
