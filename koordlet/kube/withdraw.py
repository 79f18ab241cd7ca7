"""Take back what a daemon has published, for `reset`."""

from collections.abc import Iterator

from koordlet.kube import devices, fields, node_status
from koordlet.kube.client import DEVICE, NODE, NODE_METRIC, TOPOLOGY, Api, ApiError, Json, Resource
from koordlet.manager.offer import Offer


def withdraw(api: Api, node_name: str, *, has_successor: bool) -> Iterator[str]:
    """Says what it has withdrawn. Beside Koordinator the reports stay, for its koordlet to go on.

    Pods keep their result annotations, as they keep their devices.
    """
    if (node := api.find(NODE, node_name)) and (patch := node_status.patch(node, Offer())):
        api.call("patch", NODE, node_name, patch, part="status")
        listed = node_status.published(node)
        yield from (f"Node {node_name}: {name}" for names in listed.values() for name in names)
    for resource in () if has_successor else (NODE_METRIC, TOPOLOGY, DEVICE):
        if (live := _find(api, resource, node_name)) and fields.is_only_ours(live):
            if resource is DEVICE and devices.has_edits(live):
                continue
            only_it = {"preconditions": {"resourceVersion": live["metadata"]["resourceVersion"]}}
            api.call("delete", resource, node_name, only_it)
            yield f"{resource.kind} {node_name}"


def _find(api: Api, resource: Resource, name: str) -> Json | None:
    try:
        return api.find(resource, name)
    except ApiError as error:
        if error.lacks_kind:
            return None
        raise
