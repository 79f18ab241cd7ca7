"""Spell a new pod's resources as the scheduler and the nodes count them."""

import copy
import json
from collections.abc import Iterator

from koordlet.api import keys
from koordlet.api.devices import WHOLE
from koordlet.api.quantity import parse_quantity
from koordlet.cluster.placing.pods import only
from koordlet.model.objects import Json
from koordlet.overcommit.offer import RECLAIMED

SIDES = ("requests", "limits")


def containers_resources(pod: Json) -> Iterator[Json]:
    for key in ("initContainers", "containers"):
        yield from (one["resources"] for one in pod["spec"].get(key) or () if one.get("resources"))


def with_usual_devices(pod: Json) -> Json:
    """Older names become today's, `gpu` becomes its two parts, and the number of cards is said."""
    pod = copy.deepcopy(pod)
    for own in containers_resources(pod):  # the oldest names needed no limit, and today's do
        if asked := only(own.get("requests") or {}, *keys.RESOURCE_ALIASES):
            own["limits"] = asked | (own.get("limits") or {})
    for amounts in (own.get(side) or {} for own in containers_resources(pod) for side in SIDES):
        for old in keys.RESOURCE_ALIASES.keys() & amounts.keys():
            amounts.setdefault(keys.RESOURCE_ALIASES[old], amounts.pop(old))
        if keys.GPU in amounts and amounts.keys().isdisjoint({*keys.ANY_GPU} - {keys.GPU}):
            amounts |= dict.fromkeys((keys.GPU_CORE, keys.GPU_RATIO), amounts.pop(keys.GPU))
    asking = [
        own for own in containers_resources(pod) if only(own.get("limits") or {}, *keys.ANY_GPU)
    ]
    if len(asking) == 1:  # to koord-scheduler, several containers' counts would add up
        limits = asking[0]["limits"]
        percent = parse_quantity(limits.get(keys.GPU_RATIO) or limits.get(keys.GPU_CORE) or 0)
        if keys.GPU_RATIO in limits or keys.GPU_MEMORY in limits:
            cards = limits.get(keys.GPU_SHARED) or str(max(percent // WHOLE, 1))
            for side in SIDES:
                asking[0].setdefault(side, {})[keys.GPU_SHARED] = cards
    return pod


def with_listed_amounts(pod: Json) -> Json:
    """The runtime is told nothing of extended resources, but does pass annotations on."""
    listed = {}
    for one in pod["spec"].get("containers") or ():
        sides = {
            side: only((one.get("resources") or {}).get(side) or {}, *RECLAIMED) for side in SIDES
        }
        if any(sides.values()):
            listed[str(one.get("name"))] = {side: own for side, own in sides.items() if own}
    if not listed:
        return pod
    text = json.dumps({"containers": listed}, separators=(",", ":"), sort_keys=True)
    notes = {**(pod["metadata"].get("annotations") or {}), keys.EXTENDED_RESOURCE_SPEC: text}
    return pod | {"metadata": pod["metadata"] | {"annotations": notes}}
