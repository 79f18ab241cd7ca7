"""Take back what a daemon has published, for `reset`."""

from http import HTTPStatus

from koordlet.kube import device_object, fields, own_slices
from koordlet.kube.client import ApiError, Json, KubeClient
from koordlet.kube.resources import DEVICE, NODE, NODE_METRIC, TOPOLOGY, Resource
from koordlet.node.controllers.reporting import node_status
from koordlet.overcommit.offer import Offer


async def withdraw(client: KubeClient, node_name: str, *, has_successor: bool) -> list[str]:
    """Return what was withdrawn. Beside Koordinator the reports stay, for its koordlet to go on.

    Pods keep their result annotations, as they keep their devices.
    """
    withdrawn = await _withdraw_slices(client, node_name)
    if (node := await client.find(NODE, node_name)) and (patch := node_status.patch(node, Offer())):
        await client.call("patch", NODE, node_name, patch, part="status")
        listed = node_status.published(node)
        withdrawn += (f"Node {node_name}: {name}" for names in listed.values() for name in names)
    for resource in () if has_successor else (NODE_METRIC, TOPOLOGY, DEVICE):
        if (live := await _find(client, resource, node_name)) and fields.is_only_ours(live):
            if resource is DEVICE and device_object.has_edits(live):
                continue
            only_it = {"preconditions": {"resourceVersion": live["metadata"]["resourceVersion"]}}
            await client.call("delete", resource, node_name, only_it)
            withdrawn.append(f"{resource.kind} {node_name}")
    return withdrawn


async def _withdraw_slices(client: KubeClient, node_name: str) -> list[str]:
    try:
        slices = await own_slices.list_on(client, node_name)
    except ApiError as error:
        if error.lacks_kind or error.status == HTTPStatus.FORBIDDEN:  # then we made none
            return []
        raise
    for resource_slice in slices:
        await own_slices.delete(client, resource_slice)
    return [f"ResourceSlice {resource_slice['metadata']['name']}" for resource_slice in slices]


async def _find(client: KubeClient, resource: Resource, name: str) -> Json | None:
    try:
        return await client.find(resource, name)
    except ApiError as error:
        if error.lacks_kind:
            return None
        raise
