"""Translate a profile's pod from plain CPU and memory to Batch or Mid resources.

`spec.overhead` is never translated: the API server requires it to equal the RuntimeClass's.
"""

import copy
from collections.abc import Iterable, Iterator

from koordlet.api import keys
from koordlet.api.classes import Priority, Qos
from koordlet.api.quantity import format_amount, parse_quantity
from koordlet.cluster.cache.pods import only, requirements_of
from koordlet.cluster.webhook.namespace_rules import NamespaceRule
from koordlet.cluster.webhook.resources import SIDES, containers_resources
from koordlet.model.manifests.objects import Json
from koordlet.model.pod import ContainerRole, total_requests
from koordlet.overcommit.offer import RESOURCES_BY_PRIORITY


class _UntranslatableError(Exception):
    """Its text says why."""


def translate(pod: Json, rules: Iterable[NamespaceRule]) -> tuple[Json, list[str]]:
    """Return the pod to admit, and warnings for its owner. `rules` are those of its namespace.

    Where translating would lose a limit or escape a quota, the pod keeps its plain resources.
    """
    priority = requirements_of(pod).pod.priority
    names = RESOURCES_BY_PRIORITY.get(priority)
    if not names or names.keys().isdisjoint(_resource_names(pod)):
        return pod, []
    try:
        _check(pod, rules)
        translated = _translated(pod, names)
    except _UntranslatableError as error:
        # With no plain resources, a pod without a label would have counted as BE.
        warning = f"the pod keeps its plain cpu and memory, not {priority} ones: {error}"
        return _best_effort_by_default(pod), [warning]
    if priority is Priority.BATCH:  # Batch resources are refused without the label
        translated = _best_effort_by_default(translated)
    return translated, []


def _best_effort_by_default(pod: Json) -> Json:
    labels = {keys.QOS_CLASS: Qos.BE.value, **(pod["metadata"].get("labels") or {})}
    return pod | {"metadata": pod["metadata"] | {"labels": labels}}


def _resource_names(pod: Json) -> Iterator[str]:
    for resources in (*containers_resources(pod), pod["spec"].get("resources") or {}):
        for side in SIDES:
            yield from resources.get(side) or ()


def _check(pod: Json, rules: Iterable[NamespaceRule]) -> None:
    if any(name.startswith(keys.HUGEPAGES) for name in _resource_names(pod)):
        raise _UntranslatableError("Kubernetes requires them beside huge pages")
    if titles := sorted(rule.title for rule in rules if rule.governs(pod)):
        raise _UntranslatableError(f"{titles[0]} governs them")


def _translated(pod: Json, names: dict[str, str]) -> Json:
    pod = copy.deepcopy(pod)
    for resources in containers_resources(pod):
        for side in SIDES:
            amounts = resources.get(side) or {}
            for plain in names.keys() & amounts.keys():
                amounts[names[plain]] = _in_tiers_units(plain, amounts.pop(plain))
        if limits := only(resources.get("limits") or {}, *names.values()):
            resources["requests"] = limits | (resources.get("requests") or {})
    for plain, name in names.items():
        _move_pod_level_request(pod, plain, name)
    return pod


def _in_tiers_units(plain: str, quantity: str) -> str:
    return str(parse_quantity(quantity, 1000)) if plain == keys.CPU else quantity


def _move_pod_level_request(pod: Json, plain: str, name: str) -> None:
    """Move a pod-level request to a container.

    Kubernetes allows no extended resource in `spec.resources`. The pod-level limit stays plain, and
    the kubelet goes on enforcing it.
    """
    pod_level = pod["spec"].get("resources") or {}
    requests = pod_level.get("requests") or {}
    limits = pod_level.get("limits") or {}
    if plain not in requests and plain not in limits:
        return
    wanted = parse_quantity(_in_tiers_units(plain, (limits | requests)[plain]))
    if plain in limits:
        pod_level["requests"] = requests | {plain: "0"}  # left out, it would default to the limit
    else:
        del requests[plain]
    specs = requirements_of(pod).pod.specs
    if total_requests(specs).get(name, 0) >= wanted:
        return
    missing = wanted - sum(
        container.requests.get(name, 0)
        for container in specs
        if container.role is not ContainerRole.INIT
    )
    for container in pod["spec"]["containers"]:
        resources = container["resources"] = container.get("resources") or {}
        if name not in (resources.get("limits") or {}):  # a request may not exceed its limit
            container_requests = resources["requests"] = resources.get("requests") or {}
            container_requests[name] = format_amount(
                name, parse_quantity(container_requests.get(name, 0)) + missing
            )
            return
    raise _UntranslatableError(f"its pod-level {plain} request fits in no container's limit")
