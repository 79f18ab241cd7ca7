"""The messages of kube-scheduler's extender protocol, and the Binding that a bind sends."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from koordlet.api import keys
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.scheduler.filters import Fit, Refusal
from koordlet.model.allocation import result_annotations
from koordlet.model.manifests.objects import Json

_MOST_DETAILED = 3  # kube-scheduler lists every distinct reason in one message


class _Nodes(msgspec.Struct):
    items: list[Json] | None = None


class Victims(msgspec.Struct, rename="pascal"):
    pods: list[Json] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")

    @property
    def uids(self) -> list[str]:
        return [pod.get("UID") or pod["metadata"]["uid"] for pod in self.pods or ()]


class ExtenderArgs(msgspec.Struct, rename="pascal"):
    """A filter, prioritize or preempt call. With `nodeCacheCapable` it has names, not Nodes."""

    pod: Json
    node_names: list[str] | None = None
    nodes: _Nodes | None = None
    node_name_to_meta_victims: dict[str, Victims] | None = None
    node_name_to_victims: dict[str, Victims] | None = None

    @property
    def names(self) -> list[str]:
        objects = self.nodes.items if self.nodes else None
        return self.node_names or [node["metadata"]["name"] for node in objects or ()]


class BindArgs(msgspec.Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = msgspec.field(name="PodUID")


class HostPriority(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


def binding(pod: PodInfo, node: str, fit: Fit) -> Json:
    """Return a pod's Binding, whose annotations reach the pod in the same write.

    A Binding cannot remove an annotation, so a stale result is blanked.
    """
    annotations = dict.fromkeys(pod.result_keys, "{}")
    annotations |= {key: text for key, text in result_annotations(fit.allocation).items() if text}
    if fit.reservation_info:
        used = {
            "name": fit.reservation_info.reservation.name,
            "uid": fit.reservation_info.reservation.uid,
        }
        annotations[keys.RESERVATION_ALLOCATED] = json.dumps(used, separators=(",", ":"))
    metadata = {"name": pod.name, "uid": pod.uid, "annotations": annotations}
    return {"metadata": metadata, "target": {"kind": "Node", "name": node}}


def filter_result(
    args: ExtenderArgs, passed: Sequence[str], refusals: Mapping[str, Refusal]
) -> Json:
    """Return the answer to a filter call. If no node passed, a few refusals get details."""
    failed: dict[bool, dict[str, str]] = {False: {}, True: {}}
    detailed = 0
    for name in sorted(refusals):  # so that the same refusals make the same message
        refusal = refusals[name]
        is_told = not passed and bool(refusal.detail) and detailed < _MOST_DETAILED
        if is_told:
            detailed += 1
        text = f"{refusal.cause} ({name}: {refusal.detail})" if is_told else refusal.cause
        failed[refusal.is_unresolvable][name] = text
    survivors: dict[str, Any] = {"NodeNames": passed}
    if args.nodes and not args.node_names:
        objects = dict(zip(args.names, args.nodes.items or (), strict=True))
        survivors = {"Nodes": {"items": [objects[name] for name in passed]}}
    return survivors | {"FailedNodes": failed[False], "FailedAndUnresolvableNodes": failed[True]}
