"""Compute a PodGroup's status."""

from collections import Counter

from koordlet.cluster.gang.cache import Gang
from koordlet.model.manifests.objects import Json, timestamp_at


def status_of(gang: Gang, now_s: float, *, has_attempt: bool) -> Json:
    assert gang.pod_group
    old = gang.pod_group.obj.get("status") or {}
    minimum = gang.pod_group.spec.minimum or 1
    members = gang.members.values()
    phases = Counter(member.phase for member in members)
    bound = sum(bool(m.pod.node) for m in members)
    running = phases["Running"]
    succeeded = phases["Succeeded"]
    failed = phases["Failed"]
    is_active = any(not member.is_finished for member in members)
    if not members and old.get("phase") in ("Finished", "Failed"):
        return old  # its pods have been cleared away
    if succeeded >= minimum and not is_active:
        phase = "Finished"
    elif failed and bound >= minimum > len(members) - failed:
        phase = "Failed"
    elif running + succeeded >= minimum:
        phase = "Running"
    elif bound - failed >= minimum:
        phase = "Scheduled"
    elif has_attempt or bound > failed:
        phase = "Scheduling"
    else:
        phase = "PreScheduling" if len(members) >= minimum else "Pending"
    owners = {f"{m.pod.namespace}/{m.controller['name']}" for m in members if m.controller}
    started = None if phase == "Pending" else timestamp_at(now_s)
    status = {"phase": phase, "scheduled": bound, "running": running}
    status |= {"succeeded": succeeded, "failed": failed, "occupiedBy": ";".join(sorted(owners))}
    status["scheduleStartTime"] = old.get("scheduleStartTime") or started
    return {key: value for key, value in status.items() if value}
