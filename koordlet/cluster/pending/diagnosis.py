"""Work out what a pending pod waits for."""

from collections.abc import Mapping, Sequence

from koordlet.api import keys
from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.gang.attempts import WAITS
from koordlet.cluster.pending import claims, gpus
from koordlet.cluster.pending.own_names import OwnNames
from koordlet.cluster.pending.waits import Wait, WaitKind, count_of
from koordlet.cluster.queue.holds import KEPT
from koordlet.cluster.queue.waiters import Waiter
from koordlet.cluster.scheduler import filters
from koordlet.cluster.scheduler.filters import Refusal, RefusalTopic
from koordlet.cluster.state import ClusterState
from koordlet.overcommit.offer import RECLAIMED
from koordlet.sched.claims.catalog import ClaimCatalog
from koordlet.sched.device_requests import InvalidRequestError

_QUOTA_REMEDY = (
    "Raise the quota, or wait for its other pods to end. `koordlet quota` shows its use."
)
_GANG_REMEDY = "Its gang starts once enough of its pods exist, and all of those fit at once."
_RECREATE = "Correct the pod, and create it again."
_BY_TOPIC = {
    RefusalTopic.TOPOLOGY: (
        WaitKind.TOPOLOGY,
        "Ask for less, loosen its NUMA or device alignment, or wait for pinned pods to end.",
    ),
    RefusalTopic.LOAD: (
        WaitKind.LOAD,
        "Wait for the load to fall, add a node, or raise that threshold.",
    ),
    RefusalTopic.RESERVATION: (
        WaitKind.RESERVATION,
        "`kubectl get reservations -o wide` shows what is reserved.",
    ),
    RefusalTopic.OTHER: (WaitKind.NODE_SELECTION, ""),
}


def diagnose(
    state: ClusterState, record: PodRecord, names: OwnNames, catalog: ClaimCatalog | None = None
) -> list[Wait]:
    """Return all that keeps a pod waiting. What it must get past first comes first.

    The state's line must have been reviewed. `catalog` is for a pod that has ResourceClaims.
    """
    is_ours = record.scheduler == state.cache.config.scheduler_name
    if is_ours and (problem := record.pod.requirements.problem):
        return [Wait(WaitKind.INVALID, f"It is malformed: {problem}.", _RECREATE)]
    if catalog and (missing := claims.missing_claim(record, catalog)):
        return [missing]
    waits = _before_any_node(state, record) if is_ours else []
    if gates := [gate for gate in record.gates if gate != keys.GANG_GATE]:
        reason = f"It has the scheduling gate {gates[0]}."
        waits.insert(0, Wait(WaitKind.SCHEDULING_GATE, reason, "Whatever set it must remove it."))
    try:
        waits += _on_the_nodes(state, record, names, catalog, is_ours=is_ours)
    except InvalidRequestError as error:
        return [Wait(WaitKind.INVALID, f"It makes an {error}.", _RECREATE)]
    return waits or [_left_to_the_scheduler(record)]


def waiter_of(state: ClusterState, record: PodRecord) -> Waiter | None:
    """Return the pod's or its gang's entry in the waiting line, if it has one."""
    key = state.line.key_of(record)
    return next((waiter for waiter in state.line.waiters if waiter.key == key), None)


def _before_any_node(state: ClusterState, record: PodRecord) -> list[Wait]:
    waiter = waiter_of(state, record)
    if waiter and waiter.group and waiter.obstacle:
        reason = f"With the rest of its gang, {waiter.obstacle}."
        return [Wait(WaitKind.QUOTA, reason, _QUOTA_REMEDY)]
    waits = []
    if objection := state.gang_attempts.objection(record):
        waits.append(Wait(WaitKind.GANG, _sentence(objection), _GANG_REMEDY))
    if cause := state.quota_manager.cause_of_waiting([record]):
        waits.append(Wait(WaitKind.QUOTA, _sentence(cause), _QUOTA_REMEDY))
    return waits


def _left_to_the_scheduler(record: PodRecord) -> Wait:
    """For a pod that passes every check that can be made from here."""
    if WAITS in record.refusal or keys.GANG_GATE in record.gates:
        reason = "Its gang is waiting for its turn, or for room for its other pods."
        return Wait(WaitKind.GANG, reason, _GANG_REMEDY)
    if KEPT in record.refusal:
        reason = "A node has room for it, which is kept for a pod or gang that is ahead in line."
        remedy = "Wait for that to start. A pod of lower priority may use the room until then."
        return Wait(WaitKind.QUEUE, reason, remedy)
    if name := next((n for n in keys.WHOLE_GPUS if f"Insufficient {n}" in record.refusal), ""):
        reason = f"A node has the GPUs, but does not advertise them as {name}."
        remedy = f"Without a device plugin, ask for {keys.GPU}, which is 100 for each GPU."
        return Wait(WaitKind.SCHEDULER, reason, remedy)
    if record.refusal:
        reason = f"Some node has room for it. The scheduler last said: {record.refusal}"
        remedy = "Check its pod affinity, topology spread, ports and volumes."
        return Wait(WaitKind.SCHEDULER, reason, remedy)
    reason = f"Some node has room for it, and {record.scheduler} has not tried it yet."
    return Wait(WaitKind.SCHEDULER, reason, "Check that a scheduler of that name is running.")


# --- Nodes ---


def _on_the_nodes(
    state: ClusterState,
    record: PodRecord,
    names: OwnNames,
    catalog: ClaimCatalog | None,
    *,
    is_ours: bool,
) -> list[Wait]:
    """Return why each node refuses the pod, or nothing if one would have it."""
    every_node = list(filter(None, map(state.cache.node_info, sorted(state.cache.names()))))
    objections = {
        node.properties.name: record.constraints.objection(
            node.properties.name, node.properties.labels, node.properties.taints
        )
        for node in every_node
    }
    nodes = [node for node in every_node if not objections[node.properties.name]]
    if not nodes:
        return [_no_node_selected(objections)]

    total = len(nodes)
    unmet = claims.refusals(record, catalog, [n.properties.name for n in nodes]) if catalog else {}
    of_claims = claims.describe(unmet, total)
    nodes = [node for node in nodes if node.properties.name not in unmet]
    if not nodes:
        return of_claims

    refused: list[tuple[NodeInfo, Refusal]] = []
    for node in nodes:
        if not (refusal := _refusal(state, record, node, is_ours=is_ours)):
            return []
        refused.append((node, refusal))
    requirements = record.pod.requirements
    if is_ours and (wait := gpus.shortage(requirements, nodes, names.gpu_request())):
        return [wait, *of_claims]

    # A node that has the resources, and is refused for another cause, is nearer to taking the pod.
    groups: dict[tuple[bool, RefusalTopic, str], list[tuple[NodeInfo, Refusal]]] = {}
    for node, refusal in refused:
        is_short = refusal.topic is RefusalTopic.SHORTAGE
        subject = names.name(refusal.resource) if is_short else refusal.cause
        groups.setdefault((is_short, refusal.topic, subject), []).append((node, refusal))
    in_order = sorted(groups, key=lambda key: (key[0], -len(groups[key])))
    return [_describe(groups[key], total, record, names) for key in in_order] + of_claims


def _refusal(
    state: ClusterState, record: PodRecord, node: NodeInfo, *, is_ours: bool
) -> Refusal | None:
    requests = record.pod.requirements.requests
    allocatable = node.properties.allocatable
    if len(node.pods) >= allocatable.get(keys.PODS, len(node.pods) + 1):
        return Refusal("it has as many pods as it allows")
    for name in requests:
        if name not in allocatable and name != keys.GPU_SHARED:
            return Refusal(f"it has no {name}", topic=RefusalTopic.SHORTAGE, resource=name)
    if not is_ours:
        return filters.shortage(node, requests, ())
    (verdict,) = state.evaluator.verdicts(record.pod, [node.properties.name])
    return verdict if isinstance(verdict, Refusal) else None


def _no_node_selected(objections: Mapping[str, str]) -> Wait:
    if not objections:
        return Wait(WaitKind.NODE_SELECTION, "The cluster has no nodes.", "Add a node.")
    name, objection = next(iter(objections.items()))
    reason = (
        f"It may run on none of the {count_of(len(objections), 'node')}. On {name}, {objection}."
    )
    return Wait(
        WaitKind.NODE_SELECTION, reason, "Change its nodeSelector, affinity or tolerations."
    )


def _describe(
    group: Sequence[tuple[NodeInfo, Refusal]], total: int, record: PodRecord, names: OwnNames
) -> Wait:
    node, refusal = group[0]
    where = f"{len(group)} of {count_of(total, 'node')}"
    if refusal.topic is RefusalTopic.SHORTAGE:
        return _short_of(refusal.resource, [node for node, _ in group], where, record, names)
    kind, remedy = _BY_TOPIC[refusal.topic]
    detail = f" On {node.properties.name}: {refusal.detail}." if refusal.detail else ""
    return Wait(kind, f"On {where}, {refusal.cause}.{detail}", remedy)


def _short_of(
    resource: str, nodes: Sequence[NodeInfo], where: str, record: PodRecord, names: OwnNames
) -> Wait:
    def offered(node: NodeInfo) -> int:
        return node.properties.allocatable.get(resource, 0)

    def free(node: NodeInfo) -> int:
        return max(offered(node) - node.requested.get(resource, 0), 0)

    best = max(nodes, key=free)
    most_free = names.amount(resource, free(best))
    is_reclaimed = resource in RECLAIMED
    asked = names.request(resource)
    if is_reclaimed and names.name(resource) != resource:
        asked += f", which its profile turns into {resource}"
    reason = f"It asks for {asked}, and {where} have less than that free."
    if any(map(offered, nodes)):
        reason += f" The most is {most_free}, on {best.properties.name}."
    else:
        reason = f"It asks for {asked}, and {where} offer none."
    less = f"Ask for at most {most_free}, or " if free(best) else ""
    if is_reclaimed:
        remedy = "wait for services to use less: nodes offer what those leave idle."
        remedy += " `koordlet status` shows each node's offer."
        return Wait(WaitKind.BATCH_CAPACITY, reason, _sentence(less + remedy[:-1]))
    could_fit = max(map(offered, nodes)) >= record.pod.requirements.requests[resource]
    remedy = "add a node, or wait for pods to end" if could_fit else "add a node that has that much"
    kind = WaitKind.GPU_CAPACITY if resource in keys.ANY_GPU else WaitKind.CAPACITY
    return Wait(kind, reason, _sentence(less + remedy))


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
