"""List and delete the ResourceSlices of koordlet's own DRA drivers."""

from koordlet.api.dra import OWN_DRIVERS
from koordlet.kube.client import Json, KubeClient, unless_overtaken
from koordlet.kube.resources import RESOURCE_SLICE


async def list_on(client: KubeClient, node_name: str) -> list[Json]:
    query = {"fieldSelector": f"spec.nodeName={node_name}"}
    listed = await client.call("list", RESOURCE_SLICE, query=query)
    return [one for one in listed.get("items") or () if one["spec"]["driver"] in OWN_DRIVERS]


async def delete(client: KubeClient, resource_slice: Json) -> None:
    with unless_overtaken():  # the kubelet deletes slices too
        await client.call("delete", RESOURCE_SLICE, resource_slice["metadata"]["name"])
