"""An ElasticQuotaProfile: some nodes, as the top of a quota tree of their own."""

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
from koordlet.cluster.placing.constraints import requiring
from koordlet.cluster.placing.sites import Site
from koordlet.cluster.quotas.forest import add_to
from koordlet.cluster.quotas.gpus import format_figures, offered
from koordlet.cluster.quotas.quota import BUILT_IN, Directory, lineage
from koordlet.cluster.quotas.statuses import as_note
from koordlet.model.objects import Json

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


def read_quota_profile(whole: Json) -> QuotaProfile:
    said = to_manifest(KIND, whole)
    names = parse_annotation(said.annotations, keys.QUOTA_RESOURCE_KEYS, tuple[str, ...], [])
    return QuotaProfile(
        said.namespace,
        said.name,
        said.labels.get(keys.QUOTA_TREE) or _hashed(f"{said.namespace}/{said.name}"),
        tuple(keys.RESOURCE_ALIASES.get(one, one) for one in names or (keys.CPU, keys.MEMORY)),
        decode(whole.get("spec") or {}, _Spec, path="spec"),
    )


def _hashed(text: str) -> str:
    """FNV-1a, so that a tree keeps the id that Koordinator gave it."""
    digest = _FNV_BASIS
    for byte in text.encode():
        digest = (digest ^ byte) * _FNV_PRIME % 2**64
    return str(digest)


def top_quota(profile: QuotaProfile, sites: Iterable[Site]) -> Json:
    spec = profile.spec
    whole = Counter[str]()
    for site in sites:
        if spec.node_selector.matches(site.labels):
            add_to(whole, offered(site.allocatable), 1)
    total = {name: int(amount * spec.resource_ratio) for name, amount in whole.items()}
    ours = {keys.QUOTA_PROFILE: profile.name, keys.QUOTA_TREE: profile.tree}
    return {
        "metadata": {
            "name": spec.quota_name,
            "labels": {keys.QUOTA_IS_PARENT: "true", **spec.quota_labels, **ours}
            | {keys.QUOTA_IS_ROOT: "true"},
            "annotations": {keys.QUOTA_TOTAL: as_note(total)},
        },
        "spec": {
            "min": format_figures({name: total.get(name, 0) for name in profile.resources}),
            "max": dict.fromkeys(profile.resources, str(AMPLE)),
        },
    }


def kept_to_its_tree(
    pod: Json, namespace: str, directory: Directory, profiles: Iterable[QuotaProfile]
) -> Json:
    labels: Mapping[str, str] = pod["metadata"].get("labels") or {}
    name = directory.name_for(labels.get(keys.QUOTA_NAME, ""), namespace)
    line = {(one.namespace, one.name) for one in lineage(name, directory.quotas)}
    for profile in profiles:
        if (profile.namespace, profile.spec.quota_name) in line:
            selector = profile.spec.node_selector
            exact = (Expression(k, Operator.IN, (v,)) for k, v in selector.match_labels.items())
            if wanted := msgspec.json.decode(
                msgspec.json.encode([*exact, *selector.match_expressions])
            ):
                return pod | {"spec": requiring(pod["spec"], "matchExpressions", wanted)}
    return pod
