"""kube-scheduler places only pods, so each reservation that has no node gets a reserve pod.

It carries the template's constraints and nothing else. It requests no resources, so that the
extender is offered every eligible node, and can say what each lacks. It is never bound.
"""

import copy
from contextlib import suppress
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.cluster.cache.constraints import REQUIRED
from koordlet.cluster.cache.pods import only
from koordlet.cluster.cache.reservations import KIND, Reservation
from koordlet.model.manifests.objects import Json

_CONTAINER = {
    "name": "none",
    "image": "stand-in",
    "imagePullPolicy": "Never",
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
_CONFINED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True, slots=True)
class ReservePod:
    reservation_uid: str  # empty for any other pod of our namespace
    wait_reason: str  # why it has no node, as far as is known


def name_for(reservation: Reservation) -> str:
    """Return the reserve pod's name. It has the generation, so an edit makes a new pod."""
    return f"reservation-{reservation.uid}-{reservation.obj['metadata'].get('generation', 0)}"


def pod_for(reservation: Reservation, scheduler: str) -> Json:
    template = reservation.obj["spec"]["template"]["spec"]
    kept = "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"
    spec = copy.deepcopy(only(template, *kept))
    affinity = spec["affinity"] = spec.get("affinity") or {}
    # Leave a malformed spec for the API server to explain.
    with suppress(AttributeError, TypeError):
        for term in _pod_terms(affinity):  # by default they would select in our namespace
            if not term.get("namespaces") and term.get("namespaceSelector") is None:
                term["namespaces"] = [reservation.pod.namespace]
        if node := template.get("nodeName"):
            named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [named]}}
    owner = {"apiVersion": reservation.obj["apiVersion"], "kind": KIND, "controller": True}
    labels = {key: text for key, text in reservation.pod.labels.items() if keys.DOMAIN not in key}
    return {
        "metadata": {
            "name": name_for(reservation),
            "labels": {**labels, keys.STANDS_FOR: reservation.uid},
            "ownerReferences": [owner | {"name": reservation.name, "uid": reservation.uid}],
        },
        "spec": {
            **spec,
            "schedulerName": template.get("schedulerName") or scheduler,
            "containers": [_CONTAINER],
            "securityContext": _CONFINED,
            "automountServiceAccountToken": False,
        },
    }


def _pod_terms(affinity: Json) -> list[Json]:
    kinds = [affinity.get(key) or {} for key in ("podAffinity", "podAntiAffinity")]
    return [
        *(term for kind in kinds for term in kind.get(REQUIRED) or ()),
        *(
            weighted.get("podAffinityTerm") or {}
            for kind in kinds
            for weighted in kind.get(_PREFERRED) or ()
        ),
    ]


def read_reserve_pod(obj: Json) -> ReservePod:
    scheduler = obj["spec"].get("schedulerName")
    wait_reason = f"waiting for the scheduler {scheduler}"
    for condition in (obj.get("status") or {}).get("conditions") or ():
        if condition.get("type") == "PodScheduled" and condition.get("reason") == "Unschedulable":
            wait_reason = condition.get("message", "").partition(" preemption: ")[0]
    if obj["spec"].get("nodeName"):
        wait_reason = f"the scheduler {scheduler} does not bind through the cluster role's extender"
    return ReservePod((obj["metadata"].get("labels") or {}).get(keys.STANDS_FOR, ""), wait_reason)
