"""`koordlet plan` over several nodes: where each pod would go, and why not to the others."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from koordlet.api import keys
from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import decode
from koordlet.api.parsing.manifest import Manifest
from koordlet.api.quantity import format_amounts
from koordlet.cli import scheduling
from koordlet.cli.output import phrases, printing
from koordlet.cli.planning.inputs import PlanInputs, within
from koordlet.cluster import config
from koordlet.cluster.cache import node_properties, reservations
from koordlet.cluster.cache.constraints import Constraints
from koordlet.cluster.cache.node_metric import read_metric
from koordlet.cluster.cache.pods import read_pod
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.scheduler import simulation
from koordlet.cluster.scheduler.evaluator import NodeEvaluator, Schedulable, pod_of
from koordlet.model import capacity
from koordlet.model.allocation import results_json
from koordlet.model.manifests.objects import TOPOLOGY_KIND
from koordlet.overcommit.offer import device_totals
from koordlet.settings.settings import Settings

Json = dict[str, Any]
_MOST_SHOWN = 10  # of the other nodes, as text


def simulate(inputs: PlanInputs, settings: Settings) -> Json:
    cache = _build_cache(inputs, settings)
    evaluator = NodeEvaluator(cache)
    waiting = list(_add_placed(cache, inputs))
    reports: dict[str, list[Json]] = {"reservations": [], "pods": []}
    for schedulable, constraints in waiting:
        section = "reservations" if isinstance(schedulable, reservations.Reservation) else "pods"
        reports[section].append(
            _report(schedulable, simulation.place(evaluator, schedulable, constraints))
        )
    warnings = [*inputs.warnings, *cache.config.warnings, *_node_problems(cache)]
    if not waiting:
        warnings.append("the files have no pods that lack a node")
    return {**reports, "warnings": warnings}


def _as_object(manifest: Manifest, uid: str) -> Json:
    """Return a manifest with the fields that the API server would have filled in."""
    given = manifest.body.get("metadata") or {}
    meta = {"labels": manifest.labels, "annotations": manifest.annotations, "name": manifest.name}
    meta |= {"namespace": manifest.namespace, "uid": str(given.get("uid") or uid)}
    owners = decode(given.get("ownerReferences") or [], tuple[dict[str, Any], ...], path="metadata")
    parts = {
        key: decode(manifest.body.get(key) or {}, dict[str, Any], path=key)
        for key in ("spec", "status")
    }
    return {**manifest.body, **parts, "metadata": {**given, **meta, "ownerReferences": owners}}


def _build_cache(inputs: PlanInputs, settings: Settings) -> SchedulerCache:
    policy = scheduling.read_config(settings)
    metrics = {}
    documents = [
        (file, document) for file, document in inputs.about_cluster if document.kind == config.KIND
    ]
    if documents:
        with within(", ".join(dict.fromkeys(file for file, _ in documents))):
            parsed = config.config_of(document for _, document in documents)
        policy = replace(parsed, min_shared_cpus=policy.min_shared_cpus)
    objects: dict[str, dict[str, Json]] = {}
    for file, manifest in inputs.about_cluster:
        with within(f"{file}: {manifest}"):
            if manifest.kind == "NodeMetric":
                metrics[manifest.name] = read_metric(_as_object(manifest, ""))
            elif manifest.kind in ("Node", TOPOLOGY_KIND, "Device"):
                objects.setdefault(manifest.name, {})[manifest.kind] = node_properties.slim_object(
                    _as_object(manifest, "")
                )
    if not objects:
        raise InputError("to place pods, the files must have a Node or a NodeResourceTopology")
    # Saved reports are judged as of the latest of them, or all would be stale.
    cache = SchedulerCache(
        policy, max((m.updated_s for m in metrics.values() if m), default=time.time())
    )
    for name, found in objects.items():
        for kind, slim in {**found, "Node": _node_among(found, policy)}.items():
            cache.set_object(kind, name, slim)
        cache.set_metric(name, metrics.get(name))
    return cache


def _node_among(found: dict[str, Json], policy: config.SchedulerConfig) -> Json:
    """Return the Node among a node's objects. One with no status offers all of its hardware."""
    node = found.get("Node") or node_properties.slim_object({"metadata": {}})
    if node["status"]:
        return node
    reports = found.get(TOPOLOGY_KIND), found.get("Device")
    state = node_properties.hardware_of(node["metadata"], *reports, policy.options).state
    amounts = {name: capacity.capacity(name, state) for name in (keys.CPU, keys.MEMORY)}
    for zone in state.host.topology.resources.values():
        for name in zone.keys() - {keys.MEMORY}:
            amounts[name] = amounts.get(name, 0) + zone[name]
    return node | {"status": {"allocatable": format_amounts(amounts | device_totals(state))}}


def _add_placed(
    cache: SchedulerCache, inputs: PlanInputs
) -> Iterator[tuple[Schedulable, Constraints]]:
    """Add to the cache what is on a node already. Yield the rest, reservations first."""
    for number, (file, manifest) in enumerate(inputs.about_cluster):
        if manifest.kind == reservations.KIND:
            with within(f"{file}: {manifest}"):
                named = replace(manifest, name=manifest.name or f"reservation-{number}")
                reservation = reservations.read_reservation(_as_object(named, f"_{named.name}"))
                if reservation.problem:
                    raise InputError(reservation.problem)
                cache.set_reservation(reservation.uid, reservation)
                if reservation.phase is reservations.ReservationPhase.PENDING:
                    spec = reservation.obj["spec"]["template"]["spec"]
                    yield reservation, decode(spec, Constraints, path="spec.template.spec")
    for described in inputs.pods:
        with within(f"pod {described.pod.title}"):
            obj = _as_object(described.manifest, described.pod.uid)
            pod = read_pod(obj)
            if not described.is_finished and pod.node and (described.phase or pod.result_keys):
                cache.set_pod(pod.uid, pod)
            elif not described.is_finished:
                yield pod, decode(obj["spec"], Constraints, path="spec")


def _node_problems(cache: SchedulerCache) -> Iterator[str]:
    for node in filter(None, map(cache.node_info, cache.names())):
        if problem := node.properties.problem or node.properties.hardware.problem:
            yield f"node {node.properties.name}: {problem}"


def _report(schedulable: Schedulable, outcome: simulation.PlacementResult) -> Json:
    pod = pod_of(schedulable)
    fit = outcome.fit
    best = outcome.totals.get(outcome.node, 0)
    outscored = {
        name: f"it scores {total:.1f}, against {best:.1f} ({phrases.pairs(outcome.scores[name])})"
        if total < best
        else "it scores the same, and comes later by name"
        for name, total in outcome.totals.items()
        if name != outcome.node
    }
    return {
        **({"namespace": pod.namespace} if pod is schedulable else {}),
        "name": pod.name,
        "admitted": bool(outcome.node),
        "reason": "" if outcome.node else "no node would have it",
        "node": outcome.node,
        "reservation": fit.reservation_info.reservation.name if fit.reservation_info else "",
        **results_json(fit.allocation),
        "scores": outcome.scores,
        "passedOver": outscored | {name: str(why) for name, why in outcome.refusals.items()},
        "warnings": [
            *pod.requirements.pod.warnings,
            *(fit.allocation.warnings if fit.allocation else ()),
        ],
    }


def show(report: Json) -> None:
    for entry in (*report["reservations"], *report["pods"]):
        title = f"{entry['namespace']}/" if "namespace" in entry else "Reservation "
        if entry["admitted"]:
            used = entry["reservation"] and f"in reservation {entry['reservation']}"
            parts = filter(None, (entry["node"], used, phrases.results(entry)))
            printing.say(f"{title}{entry['name']}: {'; '.join(parts)}", "bold")
            printing.say(f"  scores: {phrases.pairs(entry['scores'][entry['node']]) or 'none'}")
        else:
            printing.say(f"{title}{entry['name']}: REFUSED: {entry['reason']}", "bold red")
        for name, why in list(entry["passedOver"].items())[:_MOST_SHOWN]:
            printing.say(f"  not {name}: {why}")
        if (more := len(entry["passedOver"]) - _MOST_SHOWN) > 0:
            printing.say(f"  and {more} more, which -o json lists")
        for warning in entry["warnings"]:
            printing.say(f"  warning: {warning}", "yellow")
    printing.warnings(report["warnings"])
