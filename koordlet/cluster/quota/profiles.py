"""An ElasticQuotaProfile, which gives a set of nodes a quota tree of their own."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec

from koordlet.api import keys
from koordlet.api.annotations import parse_annotation
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.manifest import to_manifest
from koordlet.api.selector import Expression, Operator, Selector
from koordlet.cluster.cache.constraints import requiring
from koordlet.cluster.cache.node_properties import NodeProperties
from koordlet.cluster.quota.claims import ClaimAccounts
from koordlet.cluster.quota.directory import QuotaDirectory, lineage
from koordlet.cluster.quota.forest import add_to
from koordlet.cluster.quota.gpus import format_figures, offered
from koordlet.cluster.quota.quota import BUILT_IN
from koordlet.cluster.quota.statuses import as_annotation
from koordlet.model.manifests.objects import Json

KIND = "ElasticQuotaProfile"
AMPLE = (2**63 - 1) // 2000  # Koordinator's max for such a quota
_FNV_BASIS = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3


class _Spec(Shape, frozen=True):
    quota_name: str
    node_selector: Selector
    quota_labels: dict[str, str] = msgspec.field(default_factory=dict)
    resource_ratio: float = 1

    def __post_init__(self) -> None:
        if not 0 < self.resource_ratio <= 1:
            raise InputError(
                f"resourceRatio: expected above 0 and up to 1, got {self.resource_ratio}"
            )
        if self.quota_name in BUILT_IN:
            raise InputError(f"quotaName: {self.quota_name} is built in")


@dataclass(frozen=True, slots=True)
class QuotaProfile:
    namespace: str
    name: str
    tree: str
    resources: tuple[str, ...]
    spec: _Spec


def read_quota_profile(obj: Json) -> QuotaProfile:
    manifest = to_manifest(KIND, obj)
    names = parse_annotation(manifest.annotations, keys.QUOTA_RESOURCE_KEYS, tuple[str, ...], [])
    return QuotaProfile(
        manifest.namespace,
        manifest.name,
        manifest.labels.get(keys.QUOTA_TREE) or _hashed(f"{manifest.namespace}/{manifest.name}"),
        tuple(keys.RESOURCE_ALIASES.get(name, name) for name in names or (keys.CPU, keys.MEMORY)),
        decode(obj.get("spec") or {}, _Spec, path="spec"),
    )


def _hashed(text: str) -> str:
    """Hash with FNV-1a, so that a tree keeps the id that Koordinator gave it."""
    digest = _FNV_BASIS
    for byte in text.encode():
        digest = (digest ^ byte) * _FNV_PRIME % 2**64
    return str(digest)


def top_quota(
    profile: QuotaProfile, nodes: Iterable[NodeProperties], claims: ClaimAccounts
) -> Json:
    """Return the ElasticQuota at the top of a profile's tree."""
    spec = profile.spec
    capacity = Counter[str]()
    for properties in nodes:
        if spec.node_selector.matches(properties.labels):
            add_to(capacity, offered(properties.allocatable), 1)
            add_to(capacity, claims.offered_on(properties.name), 1)
    total = {name: int(amount * spec.resource_ratio) for name, amount in capacity.items()}
    ours = {keys.QUOTA_PROFILE: profile.name, keys.QUOTA_TREE: profile.tree}
    return {
        "metadata": {
            "name": spec.quota_name,
            "labels": {keys.QUOTA_IS_PARENT: "true", **spec.quota_labels, **ours}
            | {keys.QUOTA_IS_ROOT: "true"},
            "annotations": {keys.QUOTA_TOTAL: as_annotation(total)},
        },
        "spec": {
            "min": format_figures({name: total.get(name, 0) for name in profile.resources}),
            "max": dict.fromkeys(profile.resources, str(AMPLE)),
        },
    }


def kept_to_its_tree(
    pod: Json, namespace: str, directory: QuotaDirectory, profiles: Iterable[QuotaProfile]
) -> Json:
    """Add node affinity to a pod of a profile's tree, for that profile's nodes."""
    labels: Mapping[str, str] = pod["metadata"].get("labels") or {}
    name = directory.name_for(labels.get(keys.QUOTA_NAME, ""), namespace)
    line = {(quota.namespace, quota.name) for quota in lineage(name, directory.quotas)}
    for profile in profiles:
        if (profile.namespace, profile.spec.quota_name) in line:
            selector = profile.spec.node_selector
            exact = (Expression(k, Operator.IN, (v,)) for k, v in selector.match_labels.items())
            if wanted := msgspec.json.decode(
                msgspec.json.encode([*exact, *selector.match_expressions])
            ):
                return pod | {"spec": requiring(pod["spec"], "matchExpressions", wanted)}
    return pod
