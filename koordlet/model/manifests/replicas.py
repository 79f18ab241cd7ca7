"""Expand workload manifests into pods, counting each pod once.

A dump of a cluster has a Deployment, its ReplicaSets and their pods. Those pods are the
Deployment's replicas, so it adds only the ones that it still lacks.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

from koordlet.api.errors import InputError
from koordlet.api.parsing import limits
from koordlet.api.parsing.decode import Count, Shape, decode
from koordlet.api.parsing.manifest import Manifest, to_manifest
from koordlet.model.manifests import distributed
from koordlet.model.pod import FINISHED_PHASES

# For each kind, the path to the spec that holds its pod template.
WORKLOADS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(
        ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"),
        ("spec",),
    ),
    "CronJob": ("spec", "jobTemplate", "spec"),
    "PodTemplate": (),
}
# These are named for their owner, with a suffix. So the owner is known even if they are not listed.
_USUAL_OWNER = {"ReplicaSet": "Deployment", "Job": "CronJob"}
_LONGEST_OWNER_CHAIN = 8  # owner references can form a circle


class Key(NamedTuple):
    namespace: str
    kind: str
    name: str


class _OwnerReference(Shape, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


class _Metadata(Shape, frozen=True):
    uid: str = ""
    generate_name: str = ""
    owner_references: tuple[_OwnerReference, ...] = ()


class _Scale(Shape, frozen=True):
    replicas: Count = 1
    parallelism: Count = 1
    completions: Count | None = None


class _Condition(Shape, frozen=True):
    type: str = ""
    status: str = ""


class _JobStatus(Shape, frozen=True):
    succeeded: Count = 0
    conditions: tuple[_Condition, ...] = ()


@dataclass(frozen=True, slots=True)
class PodSource:
    """A Pod, or a workload that makes pods."""

    key: Key  # its name is empty if the API server is to generate one
    base_name: str  # for its pods
    uid: str
    owner: Key | None
    template: Manifest  # a Pod is its own
    spec_path: str  # of the pod's spec, for error messages
    active_pods: int  # how many it runs at once
    label_on_pods: tuple[str, str] | None = None  # for a distributed job: what its operator sets

    @property
    def is_pod(self) -> bool:
        return self.key.kind == "Pod"


def has_pods(manifest: Manifest) -> bool:
    """Return whether it is a Pod, a workload, or another project's kind with a pod template."""
    if manifest.kind in distributed.KINDS:
        return True
    if not manifest.is_foreign and (manifest.kind == "Pod" or manifest.kind in WORKLOADS):
        return True
    spec = manifest.body.get("spec")
    template = spec.get("template") if isinstance(spec, dict) else None
    pod_spec = template.get("spec") if isinstance(template, dict) else None
    return isinstance(pod_spec, dict) and "containers" in pod_spec


def read_sources(manifest: Manifest) -> list[PodSource]:
    """Return a source for each of a manifest's pod templates."""
    if manifest.kind not in distributed.KINDS:
        return [_read_source(manifest)]
    metadata = decode(manifest.body.get("metadata") or {}, _Metadata, path="metadata")
    name = manifest.name or metadata.generate_name.rstrip("-") or "job"
    return [
        PodSource(
            Key(manifest.namespace or "default", manifest.kind, f"{name}/{role.name}/{number}"),
            f"{name}-{role.name}",
            "",
            None,
            replace(to_manifest("Pod", role.template), namespace=manifest.namespace),
            f"{role.path}.spec",
            role.pods,
            distributed.label_on_pods(manifest),
        )
        for number, role in enumerate(distributed.roles_of(manifest))
    ]


def _read_source(manifest: Manifest) -> PodSource:
    metadata = decode(manifest.body.get("metadata") or {}, _Metadata, path="metadata")
    key = Key(manifest.namespace or "default", manifest.kind, manifest.name)
    base_name = manifest.name or metadata.generate_name.rstrip("-")
    references = sorted(metadata.owner_references, key=lambda reference: not reference.controller)
    owner = Key(key.namespace, references[0].kind, references[0].name) if references else None
    if manifest.kind == "Pod":
        status = decode(manifest.body.get("status") or {}, dict[str, Any], path="status")
        is_active = status.get("phase") not in FINISHED_PHASES
        return PodSource(key, base_name, metadata.uid, owner, manifest, "spec", int(is_active))

    path = ("spec",) if manifest.is_foreign else WORKLOADS.get(manifest.kind, ("spec",))
    spec = manifest.body
    for depth, step in enumerate(path, 1):
        spec = decode(spec.get(step) or {}, dict[str, Any], path=".".join(path[:depth]))
    template_path = ".".join((*path, "template"))
    body = decode(spec.get("template") or {}, dict[str, Any], path=template_path)
    template = replace(to_manifest("Pod", body), namespace=manifest.namespace)
    active = _active_pods(manifest, decode(spec, _Scale, path=".".join(path)))
    return PodSource(key, base_name, "", owner, template, f"{template_path}.spec", active)


def _active_pods(manifest: Manifest, scale: _Scale) -> int:
    """Return how many pods it runs at once.

    A suspended Job counts too, since that is how a Job waits in a queue.
    """
    if manifest.kind not in ("Job", "CronJob"):
        return scale.replicas
    status = decode(manifest.body.get("status") or {}, _JobStatus, path="status")
    conditions = {
        condition.type for condition in status.conditions if condition.status.lower() == "true"
    }
    if conditions & {"Complete", "Failed"}:
        return 0
    if scale.completions is None:  # a work queue: once one pod succeeds, no more are started
        return 0 if status.succeeded else scale.parallelism
    return min(scale.parallelism, max(0, scale.completions - status.succeeded))


def pods_of(sources: Sequence[PodSource]) -> list[list[Manifest]]:
    """Return each source's pods. No two have the same name in a namespace, or the same UID."""
    counts = _pod_counts(sources)
    made = sum(n for source, n in zip(sources, counts, strict=True) if not source.is_pod)
    if made > limits.REPLICAS:
        raise InputError(f"the workloads have {made} replicas, and the limit is {limits.REPLICAS}")
    names = _Names(sources)
    uids: set[str] = set()
    pods: list[list[Manifest]] = []
    for source, pod_count in zip(sources, counts, strict=True):
        uid = "" if source.uid in uids else source.uid  # a copy of a dumped pod keeps the UID
        uids.add(uid)
        pods.append([_pod(source, name, uid) for name in names.take(source, pod_count)])
    return pods


def _pod_counts(sources: Sequence[PodSource]) -> list[int]:
    workloads = {source.key: source for source in sources if not source.is_pod}
    owners = [_top_owner(source, workloads) for source in sources]
    running: Counter[Key | None] = Counter()
    for source, owner in zip(sources, owners, strict=True):
        if source.is_pod:
            running[owner] += source.active_pods
    labels = {
        (source.key.namespace, label)
        for source in sources
        if not source.label_on_pods
        for label in source.template.labels.items()
    }
    counts = []
    for source, owner in zip(sources, owners, strict=True):
        if source.is_pod:
            counts.append(1)
        elif (source.key.namespace, source.label_on_pods) in labels:
            counts.append(0)  # the files have what its operator has made of it
        elif owner:
            counts.append(0)  # its owner counts for it
        else:
            counts.append(max(0, source.active_pods - running[source.key]))
    return counts


def _top_owner(source: PodSource, workloads: Mapping[Key, PodSource]) -> Key | None:
    """Return the workload at the top of the chain of owners, as far as the files have it."""
    top = None
    owner = source.owner
    for _ in range(_LONGEST_OWNER_CHAIN):
        if owner and owner not in workloads and owner.kind in _USUAL_OWNER:
            owner = Key(owner.namespace, _USUAL_OWNER[owner.kind], owner.name.rpartition("-")[0])
        if owner is None or owner not in workloads:
            return top
        top = owner
        owner = workloads[owner].owner
    return None


class _Names:
    """The pod names in use in each namespace, from which free ones are made.

    A named Pod keeps its name.
    """

    def __init__(self, sources: Sequence[PodSource]) -> None:
        self._taken = {
            (source.key.namespace, source.key.name) for source in sources if source.is_pod
        }
        self._base_kinds: dict[tuple[str, str], str] = {}
        self._numbers: dict[tuple[str, str], Iterator[int]] = {}

    def take(self, source: PodSource, pod_count: int) -> list[str]:
        namespace, kind, own_name = source.key
        if source.is_pod and own_name:
            return [own_name]
        base = source.base_name or "pod"
        if source.base_name and self._base_kinds.setdefault((namespace, base), kind) != kind:
            base = f"{base}-{kind.lower()}"
        if pod_count == 1 and source.base_name and self._claim(namespace, base):
            return [base]
        numbers = self._numbers.setdefault((namespace, base), count())
        names: list[str] = []
        while len(names) < pod_count:
            if self._claim(namespace, name := f"{base}-{next(numbers)}"):
                names.append(name)
        return names

    def _claim(self, namespace: str, name: str) -> bool:
        is_free = (namespace, name) not in self._taken
        self._taken.add((namespace, name))
        return is_free


def _pod(source: PodSource, name: str, uid: str) -> Manifest:
    metadata = {**(source.template.body.get("metadata") or {}), "uid": uid}
    return replace(source.template, name=name, body={**source.template.body, "metadata": metadata})
