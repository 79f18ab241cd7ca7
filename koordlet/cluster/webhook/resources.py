"""Rewrite a new pod's resources into the names that the scheduler and the nodes count."""

import copy
import json
from collections.abc import Iterator

from koordlet.api import keys
from koordlet.api.devices import WHOLE
from koordlet.api.quantity import parse_quantity
from koordlet.cluster.cache.pods import only
from koordlet.model.manifests.objects import Json
from koordlet.overcommit.offer import RECLAIMED

SIDES = ("requests", "limits")


def containers_resources(pod: Json) -> Iterator[Json]:
    for key in ("initContainers", "containers"):
        yield from (
            container["resources"]
            for container in pod["spec"].get(key) or ()
            if container.get("resources")
        )


def with_usual_devices(pod: Json) -> Json:
    """Replace old device names, split `gpu` in two, and add the number of cards."""
    pod = copy.deepcopy(pod)
    for resources in containers_resources(pod):  # the oldest names needed no limit, and today's do
        if asked := only(resources.get("requests") or {}, *keys.RESOURCE_ALIASES):
            resources["limits"] = asked | (resources.get("limits") or {})
    for amounts in (
        resources.get(side) or {} for resources in containers_resources(pod) for side in SIDES
    ):
        for old in keys.RESOURCE_ALIASES.keys() & amounts.keys():
            amounts.setdefault(keys.RESOURCE_ALIASES[old], amounts.pop(old))
        if keys.GPU in amounts and amounts.keys().isdisjoint({*keys.ANY_GPU} - {keys.GPU}):
            amounts |= dict.fromkeys((keys.GPU_CORE, keys.GPU_RATIO), amounts.pop(keys.GPU))
    asking = [
        resources
        for resources in containers_resources(pod)
        if only(resources.get("limits") or {}, *keys.ANY_GPU)
    ]
    if len(asking) == 1:  # to koord-scheduler, several containers' counts would add up
        limits = asking[0]["limits"]
        percent = parse_quantity(limits.get(keys.GPU_RATIO) or limits.get(keys.GPU_CORE) or 0)
        if keys.GPU_RATIO in limits or keys.GPU_MEMORY in limits:
            cards = limits.get(keys.GPU_SHARED) or str(max(percent // WHOLE, 1))
            for side in SIDES:
                asking[0][side] = (asking[0].get(side) or {}) | {keys.GPU_SHARED: cards}
    return pod


def with_listed_amounts(pod: Json) -> Json:
    """Copy Batch and Mid amounts to an annotation, as the runtime sees only those."""
    listed = {}
    for container in pod["spec"].get("containers") or ():
        sides = {
            side: only((container.get("resources") or {}).get(side) or {}, *RECLAIMED)
            for side in SIDES
        }
        if any(sides.values()):
            listed[str(container.get("name"))] = {
                side: amounts for side, amounts in sides.items() if amounts
            }
    if not listed:
        return pod
    text = json.dumps({"containers": listed}, separators=(",", ":"), sort_keys=True)
    annotations = {**(pod["metadata"].get("annotations") or {}), keys.EXTENDED_RESOURCE_SPEC: text}
    return pod | {"metadata": pod["metadata"] | {"annotations": annotations}}
