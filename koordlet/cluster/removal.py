"""Remove what the cluster role has left in the cluster, once it has been turned off."""

from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

from koordlet.api import keys
from koordlet.api.annotations import read_annotation
from koordlet.api.quantity import Amounts, format_amounts
from koordlet.cluster.quota.quota import BUILT_IN
from koordlet.kube import fields
from koordlet.kube.client import ApiError, Json, KubeClient
from koordlet.kube.resources import (
    LEASE,
    MIGRATION,
    NODE,
    POD,
    QUOTA,
    RESERVATION,
    SCHEDULER_LEASE,
    Resource,
)

_PAGE = 500


async def remove_role(client: KubeClient, namespace: str, role_name: str) -> AsyncIterator[str]:
    """Yield a description of each thing removed. What users have made or edited stays."""
    async for resource, obj in _own_objects(client, namespace):
        if await _delete(client, resource, obj):
            yield _title(resource, obj)
    async for pod in list_all(client, POD, fieldSelector="spec.nodeName="):
        gates = pod["spec"].get("schedulingGates") or []
        others = [gate for gate in gates if gate["name"] != keys.GANG_GATE]
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "spec": {"schedulingGates": others}}
        if others != gates and await _write(client, "patch", POD, pod, patch):
            yield f"the gate of {_title(POD, pod)}"
    async for node in list_all(client, NODE):
        if (patch := _unamplified(node)) and await _write(
            client, "patch", NODE, node, patch, "status"
        ):
            yield f"the amplification of {_title(NODE, node)}"
    for name in (SCHEDULER_LEASE, f"{role_name.removesuffix('-cluster')}-scheduler"):
        lease = await client.find(LEASE, name, namespace=namespace)
        if lease and await _delete(client, LEASE, lease):
            yield _title(LEASE, lease)


async def list_all(client: KubeClient, resource: Resource, **query: Any) -> AsyncIterator[Json]:
    """Yield the objects of a kind, a page at a time. Yield none if its CRD is not installed."""
    while True:
        try:
            page = await client.call("list", resource, query={**query, "limit": _PAGE})
        except ApiError as error:
            if error.lacks_kind:
                return
            raise
        for obj in page["items"]:
            yield obj
        if not page["metadata"].get("continue"):
            return
        query["continue"] = page["metadata"]["continue"]


async def _own_objects(client: KubeClient, namespace: str) -> AsyncIterator[tuple[Resource, Json]]:
    """Yield the reserve pods, and the custom resources that only the cluster role has written."""
    async for pod in list_all(
        client, POD, fieldSelector=f"spec.nodeName=,metadata.namespace={namespace}"
    ):
        if keys.STANDS_FOR in (pod["metadata"].get("labels") or {}):
            yield POD, pod
    async for quota in list_all(client, QUOTA):
        if quota["metadata"]["name"] in BUILT_IN and fields.is_only_ours(quota):
            yield QUOTA, quota
    for resource in (MIGRATION, RESERVATION):  # LowNodeLoad's, and those made for any migration
        async for obj in list_all(client, resource):
            if fields.is_only_ours(obj):
                yield resource, obj


def _unamplified(node: Json) -> Json:
    """Return the patch that gives a node its real size again. An operator's own ratio stays."""
    annotations = node["metadata"].get("annotations") or {}
    our_ratio = annotations.get(keys.AMPLIFIED_BY)
    if our_ratio is None or our_ratio != annotations.get(keys.AMPLIFICATION):
        return {}
    raw = read_annotation(annotations, keys.RAW_ALLOCATABLE, Amounts, []) or Amounts()
    removed = dict.fromkeys((keys.AMPLIFICATION, keys.AMPLIFIED_BY, keys.RAW_ALLOCATABLE))
    return {"metadata": {"annotations": removed}, "status": {"allocatable": format_amounts(raw)}}


async def _delete(client: KubeClient, resource: Resource, obj: Json) -> bool:
    options = {"preconditions": {"uid": obj["metadata"]["uid"]}}
    return await _write(client, "delete", resource, obj, options)


async def _write(
    client: KubeClient, verb: str, resource: Resource, obj: Json, body: Json, part: str = ""
) -> bool:
    """Return False if the object has gone."""
    name = obj["metadata"]["name"]
    namespace = obj["metadata"].get("namespace", "")
    try:
        await client.call(verb, resource, name, body, namespace=namespace, part=part)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return True


def _title(resource: Resource, obj: Json) -> str:
    metadata = obj["metadata"]
    path = "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
    return f"{resource.kind} {path}"
