"""`koordlet plan` over several nodes: where each pod would go, and why not to the others."""

import math
from collections.abc import Iterator
from typing import Any

from koordlet.cli.output import phrases, printing
from koordlet.cli.planning import summary
from koordlet.cli.planning.claims import claims_json
from koordlet.cli.planning.cluster_files import DescribedCluster
from koordlet.cli.planning.inputs import PlanInputs
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.gang.spec import ignored_on
from koordlet.cluster.scheduler.evaluator import Schedulable, pod_of
from koordlet.cluster.scheduler.simulation import PlacementResult, Simulation
from koordlet.model.allocation import results_json
from koordlet.settings.settings import Settings

Json = dict[str, Any]
_MOST_SHOWN = 10  # of the other nodes, as text


def simulate(inputs: PlanInputs, settings: Settings) -> Json:
    cluster = DescribedCluster(inputs, settings)
    state = cluster.state
    simulation = Simulation(state, cluster.claims)
    reservations = [
        _report(reservation, simulation.place_reservation(reservation, constraints))
        for reservation, constraints in cluster.reservations
    ]
    records = {pod.uid: state.records[pod.uid] for pod in cluster.pods}
    results = _place_pods(cluster, simulation)
    pods = []
    for pod in cluster.pods:
        pods.append(report := _report(records[pod.uid].pod, results[pod.uid]))
        claims = cluster.claims.claims_of(pod.uid) if report["admitted"] else []
        report["resourceClaims"] = claims_json(claims)
        report["warnings"] += cluster.claims.warnings.get(pod.uid, ())
        report["warnings"] += (*pod.warnings, *ignored_on(records[pod.uid]))
    warnings = [*inputs.warnings, *cluster.warnings, *state.cache.config.warnings]
    warnings += _node_problems(state.cache)
    if not (pods or reservations):
        warnings.append("the files have no pods that lack a node")
    waiting = (record for uid, record in records.items() if not results[uid].node)
    return {
        "reservations": reservations,
        "pods": pods,
        "summary": summary.summarize(state, waiting, cluster.claims.gpu_shares()),
        "warnings": warnings,
    }


def _place_pods(cluster: DescribedCluster, simulation: Simulation) -> dict[str, PlacementResult]:
    """Place the pods by priority, and then in the files' order. A gang goes with its first pod."""
    state = cluster.state
    gang_cache = state.gang_cache
    results = {pod.uid: PlacementResult(blocker=pod.refusal) for pod in cluster.pods if pod.refusal}
    for uid in results:
        state.set_pod(uid, None)
    for gang in list(gang_cache.gangs.values()):
        if not gang_cache.is_free(gang):  # one that cannot start leaves its quota's share to others
            state.line.waiter_for(gang_cache.group(gang))
    records = [state.records[pod.uid] for pod in cluster.pods if not pod.refusal]
    for record in sorted(records, key=lambda record: -record.pod.priority):
        own = gang_cache.of(record)
        if record.uid not in results and own and not gang_cache.is_free(own):
            results |= simulation.place_group(gang_cache.group(own))
        if record.uid not in results:
            results[record.uid] = simulation.place_pod(record)
    return results


def _node_problems(cache: SchedulerCache) -> Iterator[str]:
    for node in filter(None, map(cache.node_info, cache.names())):
        if problem := node.properties.problem or node.properties.hardware.problem:
            yield f"node {node.properties.name}: {problem}"


def _report(schedulable: Schedulable, result: PlacementResult) -> Json:
    pod = pod_of(schedulable)
    fit = result.fit
    others = sorted(result.totals.keys() - {result.node}, key=lambda n: (-result.totals[n], n))
    return {
        **({"namespace": pod.namespace} if pod is schedulable else {}),
        "name": pod.name,
        "admitted": bool(result.node),
        "reason": "" if result.node else result.blocker or "no node would have it",
        "node": result.node,
        "reservation": fit.reservation_info.reservation.name if fit.reservation_info else "",
        **results_json(fit.allocation),
        "scores": result.scores,
        "passedOver": {name: _why_not(name, result) for name in others}
        | {name: str(refusal) for name, refusal in sorted(result.refusals.items())},
        "warnings": [
            *pod.requirements.pod.warnings,
            *(fit.allocation.warnings if fit.allocation else ()),
        ],
    }


def _why_not(name: str, result: PlacementResult) -> str:
    """Say why a node that suits was passed over."""
    total = result.totals[name]
    best = result.totals[result.node]
    more = result.stranded[name] - result.stranded[result.node]
    if 1 <= more < math.inf and not result.fit.reservation_info:
        return f"the pod would strand {more:.0f}% of a GPU more there"
    if total < best:
        return f"it scores {total:.1f}, against {best:.1f} ({phrases.pairs(result.scores[name])})"
    if total == best and not more and name > result.node:
        return "it scores the same, and comes later by name"
    return "it suits, but GPUs are packed better, or the pod's gang is closer, on the other"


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
        for claim in entry.get("resourceClaims", ()):
            printing.say(f"  {phrases.claim(claim)}")
        for name, why in list(entry["passedOver"].items())[:_MOST_SHOWN]:
            printing.say(f"  not {name}: {why}")
        if (more := len(entry["passedOver"]) - _MOST_SHOWN) > 0:
            printing.say(f"  and {more} more, which -o json lists")
        for warning in entry["warnings"]:
            printing.say(f"  warning: {warning}", "yellow")
    summary.show(report["summary"])
    printing.warnings(report["warnings"])
