"""Take back what the cluster role has left in the cluster, once it is off. It all blocks."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from koordlet.api import keys
from koordlet.api.annotations import read_annotation
from koordlet.api.quantity import Amounts, format_amounts
from koordlet.cluster.quotas.quota import BUILT_IN
from koordlet.kube import fields
from koordlet.kube.client import (
    LEASE,
    MIGRATION,
    NODE,
    POD,
    QUOTA,
    RESERVATION,
    SCHEDULER_LEASE,
    Api,
    ApiError,
    Json,
    Resource,
)

_PAGE = 500


def remove_role(api: Api, namespace: str, role_name: str) -> Iterator[str]:
    """Says what it has done. What users have made or edited stays."""
    for pod in listed(api, POD, fieldSelector="spec.nodeName="):
        meta = pod["metadata"]
        if meta["namespace"] == namespace and keys.STANDS_FOR in (meta.get("labels") or {}):
            yield from _delete(api, POD, pod)
        elif {"name": keys.GANG_GATE} in (gates := pod["spec"].get("schedulingGates") or []):
            others = [gate for gate in gates if gate["name"] != keys.GANG_GATE]
            patch = {"metadata": {"uid": meta["uid"]}, "spec": {"schedulingGates": others}}
            if _unless_gone(api, "patch", POD, pod, patch):
                yield f"the gate of {_title(POD, pod)}"
    for quota in listed(api, QUOTA):
        if quota["metadata"]["name"] in BUILT_IN and fields.is_only_ours(quota):
            yield from _delete(api, QUOTA, quota)
    for resource in (MIGRATION, RESERVATION):  # LowNodeLoad's, and those made for any migration
        for whole in filter(fields.is_only_ours, listed(api, resource)):
            yield from _delete(api, resource, whole)
    for node in listed(api, NODE):
        if (undoing := _unamplified(node)) and _unless_gone(
            api, "patch", NODE, node, undoing, "status"
        ):
            yield f"the amplification of {_title(NODE, node)}"
    for name in (SCHEDULER_LEASE, f"{role_name.removesuffix('-cluster')}-scheduler"):
        if lease := api.find(LEASE, name, namespace=namespace):
            yield from _delete(api, LEASE, lease)


def listed(api: Api, resource: Resource, **query: Any) -> Iterator[Json]:
    """Nothing if its CRD is not installed."""
    while True:
        try:
            page = api.call("list", resource, query={**query, "limit": _PAGE})
        except ApiError as error:
            if error.lacks_kind:
                return
            raise
        yield from page["items"]
        if not page["metadata"].get("continue"):
            return
        query["continue"] = page["metadata"]["continue"]


def _unamplified(node: Json) -> Json:
    """The patch that gives a node its real size again. A ratio that the operator set stays."""
    notes = node["metadata"].get("annotations") or {}
    is_ours = keys.AMPLIFIED_BY in notes and notes[keys.AMPLIFIED_BY] == notes.get(
        keys.AMPLIFICATION
    )
    if not is_ours:
        return {}
    raw = read_annotation(notes, keys.RAW_ALLOCATABLE, Amounts, []) or Amounts()
    removed = dict.fromkeys((keys.AMPLIFICATION, keys.AMPLIFIED_BY, keys.RAW_ALLOCATABLE))
    return {"metadata": {"annotations": removed}, "status": {"allocatable": format_amounts(raw)}}


def _delete(api: Api, resource: Resource, whole: Json) -> Iterator[str]:
    only_it = {"preconditions": {"uid": whole["metadata"]["uid"]}}
    if _unless_gone(api, "delete", resource, whole, only_it):
        yield _title(resource, whole)


def _unless_gone(
    api: Api, verb: str, resource: Resource, whole: Json, body: Json, part: str = ""
) -> bool:
    name = whole["metadata"]["name"]
    namespace = whole["metadata"].get("namespace", "")
    try:
        api.call(verb, resource, name, body, namespace=namespace, part=part)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return True


def _title(resource: Resource, whole: Json) -> str:
    meta = whole["metadata"]
    return f"{resource.kind} " + "/".join(filter(None, (meta.get("namespace"), meta["name"])))
