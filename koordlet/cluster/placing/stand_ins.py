"""kube-scheduler places only pods, so a pod stands in for each reservation that has no node.

It carries the template's constraints and nothing else. It requests no resources, so that the
extender is offered every node that is eligible, and can say what each lacks. It is never bound.
"""

import copy
from contextlib import suppress
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.cluster.placing.constraints import REQUIRED
from koordlet.cluster.placing.pods import only
from koordlet.cluster.placing.reservations import KIND, Reservation
from koordlet.model.objects import Json

_CONTAINER = {
    "name": "none",
    "image": "stand-in",
    "imagePullPolicy": "Never",
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
_CONFINED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True, slots=True)
class StandIn:
    stands_for: str  # empty for any other pod of our namespace
    news: str  # why it has no node, as far as is known


def name_for(reservation: Reservation) -> str:
    """An edit makes a new one."""
    return f"reservation-{reservation.uid}-{reservation.whole['metadata'].get('generation', 0)}"


def pod_for(reservation: Reservation, scheduler: str) -> Json:
    said = reservation.whole["spec"]["template"]["spec"]
    kept = "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"
    spec = copy.deepcopy(only(said, *kept))
    affinity = spec["affinity"] = spec.get("affinity") or {}
    with suppress(AttributeError, TypeError):  # the API server says best what is malformed
        for term in _pod_terms(affinity):  # they would be about our namespace
            if not term.get("namespaces") and term.get("namespaceSelector") is None:
                term["namespaces"] = [reservation.pod.namespace]
        if node := said.get("nodeName"):
            named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [named]}}
    owner = {"apiVersion": reservation.whole["apiVersion"], "kind": KIND, "controller": True}
    labels = {key: text for key, text in reservation.pod.labels.items() if keys.DOMAIN not in key}
    return {
        "metadata": {
            "name": name_for(reservation),
            "labels": {**labels, keys.STANDS_FOR: reservation.uid},
            "ownerReferences": [owner | {"name": reservation.name, "uid": reservation.uid}],
        },
        "spec": {
            **spec,
            "schedulerName": said.get("schedulerName") or scheduler,
            "containers": [_CONTAINER],
            "securityContext": _CONFINED,
            "automountServiceAccountToken": False,
        },
    }


def _pod_terms(affinity: Json) -> list[Json]:
    kinds = [affinity.get(key) or {} for key in ("podAffinity", "podAntiAffinity")]
    return [
        *(term for kind in kinds for term in kind.get(REQUIRED) or ()),
        *(one.get("podAffinityTerm") or {} for kind in kinds for one in kind.get(_PREFERRED) or ()),
    ]


def read_stand_in(whole: Json) -> StandIn:
    scheduler = whole["spec"].get("schedulerName")
    news = f"waiting for the scheduler {scheduler}"
    for one in (whole.get("status") or {}).get("conditions") or ():
        if one.get("type") == "PodScheduled" and one.get("reason") == "Unschedulable":
            news = one.get("message", "").partition(" preemption: ")[0]
    if whole["spec"].get("nodeName"):
        news = f"the scheduler {scheduler} does not bind through the cluster role's extender"
    return StandIn((whole["metadata"].get("labels") or {}).get(keys.STANDS_FOR, ""), news)
