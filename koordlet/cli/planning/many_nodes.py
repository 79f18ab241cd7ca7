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
from koordlet.cluster.placing import config, load, rehearsal, reservations, sites
from koordlet.cluster.placing.books import Applicant, Books, pod_of
from koordlet.cluster.placing.constraints import Constraints
from koordlet.cluster.placing.pods import read_pod
from koordlet.model import capacity
from koordlet.model.allocation import results_json
from koordlet.model.objects import TOPOLOGY_KIND
from koordlet.overcommit.offer import device_totals
from koordlet.settings.settings import Settings

Json = dict[str, Any]
_MOST_SHOWN = 10  # of the other nodes, as text


def simulate(inputs: PlanInputs, settings: Settings) -> Json:
    books = _books(inputs, settings)
    waiting = list(_settle(books, inputs))
    reports: dict[bool, list[Json]] = {True: [], False: []}
    for applicant, constraints in waiting:
        is_pod = not isinstance(applicant, reservations.Reservation)
        reports[is_pod].append(_report(applicant, rehearsal.place(books, applicant, constraints)))
    warnings = [*inputs.warnings, *books.config.warnings, *_node_problems(books)]
    warnings += ["the files have no pods that lack a node"] * (not waiting)
    return {"reservations": reports[False], "pods": reports[True], "warnings": warnings}


def _whole(manifest: Manifest, uid: str) -> Json:
    """As the API server would have it."""
    said = manifest.body.get("metadata") or {}
    meta = {"labels": manifest.labels, "annotations": manifest.annotations, "name": manifest.name}
    meta |= {"namespace": manifest.namespace, "uid": str(said.get("uid") or uid)}
    owners = decode(said.get("ownerReferences") or [], tuple[dict[str, Any], ...], path="metadata")
    parts = {
        key: decode(manifest.body.get(key) or {}, dict[str, Any], path=key)
        for key in ("spec", "status")
    }
    return {**manifest.body, **parts, "metadata": {**said, **meta, "ownerReferences": owners}}


def _books(inputs: PlanInputs, settings: Settings) -> Books:
    policy = scheduling.read_config(settings)
    metrics = {}
    documents = [(file, one) for file, one in inputs.about_cluster if one.kind == config.KIND]
    if documents:
        with within(", ".join(dict.fromkeys(file for file, _ in documents))):
            said = config.config_of(one for _, one in documents)
        policy = replace(said, min_shared_cpus=policy.min_shared_cpus)
    objects: dict[str, dict[str, Json]] = {}
    for file, one in inputs.about_cluster:
        with within(f"{file}: {one}"):
            if one.kind == "NodeMetric":
                metrics[one.name] = load.read_metric(_whole(one, ""))
            elif one.kind in ("Node", TOPOLOGY_KIND, "Device"):
                objects.setdefault(one.name, {})[one.kind] = sites.essence(_whole(one, ""))
    if not objects:
        raise InputError("to place pods, the files must have a Node or a NodeResourceTopology")
    # Saved reports are judged as of the latest of them, or all would be stale.
    books = Books(policy, max((m.updated_s for m in metrics.values() if m), default=time.time()))
    for name, found in objects.items():
        for kind, essence in {**found, "Node": _node_among(found, policy)}.items():
            books.set_object(kind, name, essence)
        books.set_metric(name, metrics.get(name))
    return books


def _node_among(found: dict[str, Json], policy: config.Config) -> Json:
    """One that does not say what is allocatable offers all that its machine has."""
    node = found.get("Node") or sites.essence({"metadata": {}})
    if node["status"]:
        return node
    reports = found.get(TOPOLOGY_KIND), found.get("Device")
    state = sites.machine_of(node["metadata"], *reports, policy.options).state
    amounts = {name: capacity.capacity(name, state) for name in (keys.CPU, keys.MEMORY)}
    for zone in state.host.topology.resources.values():
        for name in zone.keys() - {keys.MEMORY}:
            amounts[name] = amounts.get(name, 0) + zone[name]
    return node | {"status": {"allocatable": format_amounts(amounts | device_totals(state))}}


def _settle(books: Books, inputs: PlanInputs) -> Iterator[tuple[Applicant, Constraints]]:
    """Book what is on a node already, and give the rest: reservations first."""
    for number, (file, manifest) in enumerate(inputs.about_cluster):
        if manifest.kind == reservations.KIND:
            with within(f"{file}: {manifest}"):
                named = replace(manifest, name=manifest.name or f"reservation-{number}")
                one = reservations.read_reservation(_whole(named, f"_{named.name}"))
                if one.problem:
                    raise InputError(one.problem)
                books.set_reservation(one.uid, one)
                if one.phase is reservations.Phase.PENDING:
                    spec = one.whole["spec"]["template"]["spec"]
                    yield one, decode(spec, Constraints, path="spec.template.spec")
    for described in inputs.pods:
        with within(f"pod {described.pod.title}"):
            whole = _whole(described.manifest, described.pod.uid)
            pod = read_pod(whole)
            if not described.is_finished and pod.node and (described.phase or pod.noted):
                books.set_pod(pod.uid, pod)
            elif not described.is_finished:
                yield pod, decode(whole["spec"], Constraints, path="spec")


def _node_problems(books: Books) -> Iterator[str]:
    for node in filter(None, map(books.occupancy, books.names())):
        if problem := node.site.problem or node.site.machine.problem:
            yield f"node {node.site.name}: {problem}"


def _report(applicant: Applicant, outcome: rehearsal.Outcome) -> Json:
    pod = pod_of(applicant)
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
        **({"namespace": pod.namespace} if pod is applicant else {}),
        "name": pod.name,
        "admitted": bool(outcome.node),
        "reason": "" if outcome.node else "no node would have it",
        "node": outcome.node,
        "reservation": fit.room.reservation.name if fit.room else "",
        **results_json(fit.allocation),
        "scores": outcome.scores,
        "passedOver": outscored | {name: str(why) for name, why in outcome.refusals.items()},
        "warnings": [
            *pod.demand.pod.warnings,
            *(fit.allocation.warnings if fit.allocation else ()),
        ],
    }


def show(report: Json) -> None:
    for one in (*report["reservations"], *report["pods"]):
        title = f"{one['namespace']}/" if "namespace" in one else "Reservation "
        if one["admitted"]:
            used = one["reservation"] and f"in reservation {one['reservation']}"
            parts = filter(None, (one["node"], used, phrases.results(one)))
            printing.say(f"{title}{one['name']}: {'; '.join(parts)}", "bold")
            printing.say(f"  scores: {phrases.pairs(one['scores'][one['node']]) or 'none'}")
        else:
            printing.say(f"{title}{one['name']}: REFUSED: {one['reason']}", "bold red")
        for name, why in list(one["passedOver"].items())[:_MOST_SHOWN]:
            printing.say(f"  not {name}: {why}")
        if (more := len(one["passedOver"]) - _MOST_SHOWN) > 0:
            printing.say(f"  and {more} more, which -o json lists")
        for warning in one["warnings"]:
            printing.say(f"  warning: {warning}", "yellow")
    printing.warnings(report["warnings"])
