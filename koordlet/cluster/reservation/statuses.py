"""Compute a Reservation's status."""

import math
from collections.abc import Mapping
from contextlib import suppress

from koordlet.api import keys
from koordlet.api.duration import Instant
from koordlet.api.errors import InputError
from koordlet.api.quantity import format_amounts
from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.reservations import Reservation, ReservationPhase
from koordlet.cluster.config import ReservationArgs
from koordlet.cluster.scheduler.filters import is_vacated
from koordlet.model.manifests.objects import Json, timestamp_at

_Condition = tuple[bool, str, str]  # whether it holds, the reason and the message


def status_of(
    reservation: Reservation, node: NodeInfo | None, wait_reason: str, now_s: float
) -> Json:
    """Return the status. `node` is the reservation's, or else `wait_reason` says why not."""
    old = reservation.obj.get("status") or {}
    if reservation.phase.is_over:
        return old
    reservation_info = node.reservation_infos.get(reservation.uid) if node else None
    status: Json = dict(old)
    conditions: dict[str, _Condition] = {}
    if node and reservation_info:
        owners = sorted(
            (owner for owner in reservation_info.owners if owner.node),
            key=lambda owner: owner.title,
        )
        cap = {keys.PODS: reservation.max_owners} if reservation.max_owners else {}
        taken = {
            name: sum(owner.requirements.requests.get(name, 0) for owner in owners)
            for name in reservation.amounts
        }
        status["nodeName"] = node.properties.name
        status["allocatable"] = format_amounts({**reservation.amounts, **cap})
        status["allocated"] = format_amounts({name: n for name, n in taken.items() if n})
        status["currentOwners"] = [
            {"namespace": owner.namespace, "name": owner.name, "uid": owner.uid} for owner in owners
        ]
        conditions["Scheduled"] = True, "Scheduled", ""

    if reservation_info and reservation_info.is_spent:
        phase = ReservationPhase.SUCCEEDED
        conditions["Ready"] = (False, "Succeeded", "its owner has come")
    elif reservation.expires_s is not None and now_s >= reservation.expires_s:
        phase = ReservationPhase.FAILED
        conditions["Ready"] = (False, "Expired", "its time has run out")
    elif reservation.node and not node:
        phase = ReservationPhase.FAILED
        conditions["Ready"] = (False, "Expired", "its node is gone")
    elif reservation.problem:
        phase = reservation.phase
        conditions["Ready" if reservation_info else "Scheduled"] = (
            False,
            "Invalid",
            reservation.problem,
        )
    elif not (node and reservation_info):
        phase = ReservationPhase.PENDING
        conditions["Scheduled"] = (False, "Unschedulable", wait_reason)
    elif reservation.phase is ReservationPhase.AVAILABLE or is_vacated(
        node, node.reservations[reservation.uid]
    ):
        phase = ReservationPhase.AVAILABLE
        conditions["Ready"] = (True, "Available", "")
    else:
        phase = ReservationPhase.WAITING
        conditions["Ready"] = (False, "Waiting", "pods still hold its room")
    status |= {"phase": phase.value, "conditions": _merged(old, conditions, now_s)}
    return {key: value for key, value in status.items() if value}


def _merged(status: Json, conditions: Mapping[str, _Condition], now_s: float) -> list[Json]:
    merged = {condition.get("type"): condition for condition in status.get("conditions") or ()}
    for kind, (holds, reason, message) in conditions.items():
        condition = {"type": kind, "status": str(holds), "reason": reason}
        old = merged.get(kind, {})
        since = old.get("lastTransitionTime") if condition.items() <= old.items() else None
        condition["lastTransitionTime"] = since or timestamp_at(now_s)
        merged[kind] = condition | ({"message": message[:1000]} if message else {})
    return list(merged.values())


def due_s(reservation: Reservation, args: ReservationArgs) -> float:
    """Return when a reservation expires or, once it is over, when it is to be deleted."""
    if not reservation.phase.is_over:
        return math.inf if reservation.expires_s is None else reservation.expires_s
    times = [reservation.created_s]
    for condition in (reservation.obj.get("status") or {}).get("conditions") or ():
        with suppress(InputError):
            times.append(Instant.parse(condition.get("lastTransitionTime")))
    return math.inf if args.disable_garbage_collection else max(times) + args.gc_duration_seconds
