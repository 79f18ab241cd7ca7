"""What a Reservation's status should say."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from koordlet.api import keys
from koordlet.api.duration import Instant
from koordlet.api.errors import InputError
from koordlet.api.quantity import format_amounts
from koordlet.cluster.placing.config import ReservationArgs
from koordlet.cluster.placing.fitting import is_vacated
from koordlet.cluster.placing.occupancy import Occupancy
from koordlet.cluster.placing.reservations import Phase, Reservation
from koordlet.model.objects import Json, timestamp

_Condition = tuple[bool, str, str]  # whether it holds, the reason and the message


def status_of(reservation: Reservation, node: Occupancy | None, news: str, now_s: float) -> Json:
    """`node` is the one that it is on, and `news` says why if there is none."""
    old = reservation.whole.get("status") or {}
    if reservation.phase.is_over:
        return old
    room = node.rooms.get(reservation.uid) if node else None
    status: Json = dict(old)
    conditions: dict[str, _Condition] = {}
    if node and room:
        owners = sorted((one for one in room.owners if one.node), key=lambda one: one.title)
        cap = {keys.PODS: reservation.most_owners} if reservation.most_owners else {}
        taken = {
            name: sum(one.demand.requests.get(name, 0) for one in owners)
            for name in reservation.amounts
        }
        status["nodeName"] = node.site.name
        status["allocatable"] = format_amounts({**reservation.amounts, **cap})
        status["allocated"] = format_amounts({name: n for name, n in taken.items() if n})
        status["currentOwners"] = [
            {"namespace": one.namespace, "name": one.name, "uid": one.uid} for one in owners
        ]
        conditions["Scheduled"] = True, "Scheduled", ""

    if room and room.is_spent:
        phase = Phase.SUCCEEDED
        conditions["Ready"] = (False, "Succeeded", "its owner has come")
    elif reservation.expires_s is not None and now_s >= reservation.expires_s:
        phase = Phase.FAILED
        conditions["Ready"] = (False, "Expired", "its time has run out")
    elif reservation.node and not node:
        phase = Phase.FAILED
        conditions["Ready"] = (False, "Expired", "its node is gone")
    elif reservation.problem:
        phase = reservation.phase
        conditions["Ready" if room else "Scheduled"] = False, "Invalid", reservation.problem
    elif not (node and room):
        phase = Phase.PENDING
        conditions["Scheduled"] = (False, "Unschedulable", news)
    elif reservation.phase is Phase.AVAILABLE or is_vacated(node, node.claims[reservation.uid]):
        phase = Phase.AVAILABLE
        conditions["Ready"] = (True, "Available", "")
    else:
        phase = Phase.WAITING
        conditions["Ready"] = (False, "Waiting", "pods still hold its room")
    status |= {"phase": phase.value, "conditions": _merged(old, conditions, now_s)}
    return {key: value for key, value in status.items() if value}


def _merged(status: Json, conditions: Mapping[str, _Condition], now_s: float) -> list[Json]:
    merged = {one.get("type"): one for one in status.get("conditions") or ()}
    for kind, (holds, reason, message) in conditions.items():
        said = {"type": kind, "status": str(holds), "reason": reason}
        old = merged.get(kind, {})
        since = old.get("lastTransitionTime") if said.items() <= old.items() else None
        said["lastTransitionTime"] = since or timestamp(datetime.fromtimestamp(now_s, UTC))
        merged[kind] = said | ({"message": message[:1000]} if message else {})
    return list(merged.values())


def due_s(reservation: Reservation, args: ReservationArgs) -> float:
    """When it is to expire; or once it is over, to be deleted."""
    if not reservation.phase.is_over:
        return math.inf if reservation.expires_s is None else reservation.expires_s
    times = [reservation.created_s]
    for one in (reservation.whole.get("status") or {}).get("conditions") or ():
        with suppress(InputError):
            times.append(Instant.parse(one.get("lastTransitionTime")))
    return math.inf if args.disable_garbage_collection else max(times) + args.gc_duration_seconds
