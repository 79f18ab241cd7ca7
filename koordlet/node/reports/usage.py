"""What `top` prints, and `explain` of a pod's use, as JSON values. The keys are public."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from koordlet.api.cpuset import CpuSet
from koordlet.collectors.collectors import Collectors
from koordlet.collectors.history import CPU, MEMORY, WINDOWS_S
from koordlet.collectors.metric_store import Snapshot
from koordlet.collectors.targets import Target, TargetKind
from koordlet.control.pacing import sliced
from koordlet.host.cgroups import Cgroups
from koordlet.model import controls
from koordlet.model.allocation import results_json
from koordlet.model.applications import PREFIX
from koordlet.model.blame import Blame
from koordlet.model.dra import holdings
from koordlet.model.node import NodeState
from koordlet.model.sample import NODE, SYSTEM

Json = dict[str, Any]


async def top(collectors: Collectors, node: NodeState, neighbours: Mapping[str, Blame]) -> Json:
    """Return the report for `top`. A figure that is not known is null.

    `neighbours` has each workload's worst, by its title.
    """
    targets, seen = await collectors.look()
    context = collectors.context
    subjects = targets.of(TargetKind.POD, TargetKind.APPLICATION)
    cpusets = await context.worker.run(_cpusets, context.cgroups, subjects)
    pods = []
    applications = []
    async for subject, cpus in sliced(zip(subjects, cpusets, strict=True)):
        figures = {"cpus": str(cpus) or None, **_figures(seen, subject.key, subject.parts)}
        if pod := subject.pod:
            figures["worstNeighbour"] = _neighbour(neighbours.get(pod.title))
            named = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
            classes: Json = {"qosClass": pod.qos, "priorityClass": pod.priority}
            devices = results_json(holdings.held_by(pod, node.ledger))["deviceAllocated"]
            pods.append({**named, **classes, **figures, "deviceAllocated": devices})
        elif application := subject.application:
            figures["worstNeighbour"] = _neighbour(neighbours.get(PREFIX + application.name))
            classes = {"qosClass": application.qos, "priorityClass": application.priority}
            applications.append({"name": application.name, **classes, **figures})
    return {
        "memoryPolicy": seen.tick.policy,
        "coldMechanism": seen.tick.cold_mechanism,
        "node": {"cpus": str(node.host.topology.online), **_figures(seen, NODE)},
        "system": _figures(seen, SYSTEM),
        "pods": pods,
        "hostApplications": applications,
    }


def _neighbour(blame: Blame | None) -> Json | None:
    if blame is None:
        return None
    stalled_s = round(blame.stalled_s, 2)
    return {
        "owner": blame.cause.owner,
        "resource": blame.cause.resource,
        "stalledSeconds": stalled_s,
    }


def _cpusets(cgroups: Cgroups, subjects: Sequence[Target]) -> list[CpuSet]:
    """Return the CPUs that each target can run on. For a pod, those of its containers."""
    return [
        CpuSet.union(
            cgroups.effective(key, controls.CPUSET_CPUS) for key in target.parts or (target.key,)
        )
        for target in subjects
    ]


def _figures(seen: Snapshot, key: str, parts: Sequence[str] = ()) -> Json:
    usage = seen.tick.usage(key)
    stalls = seen.pressure.get(key, {})
    # A cgroup counts only throttling by its own quota, so a pod's says nothing of its containers'.
    shares = (
        measured.throttled_share for measured in (usage, *map(seen.tick.usage, parts)) if measured
    )
    return {
        "cpuCores": usage and usage.cores,
        "throttledShare": max((share for share in shares if share is not None), default=None),
        "memoryBytes": seen.tick.memory_bytes(key),
        "coldBytes": usage.cold.total_bytes if usage and usage.cold else None,
        "pressure": {of: stall.avg10 for (of, degree), stall in stalls.items() if degree == "some"},
        "diskReadBytesPerSecond": seen.disk_rates.of(key, 0),
        "diskWrittenBytesPerSecond": seen.disk_rates.of(key, 1),
        "networkReceivedBytesPerSecond": seen.traffic_rates.of(key, 0),
        "networkSentBytesPerSecond": seen.traffic_rates.of(key, 1),
        "cpi": seen.cpi(key),
        "gpus": [
            {"id": card, "busyShare": use.busy_share, "memoryBytes": use.memory_bytes}
            for card, use in seen.gpus.get(key, {}).items()
        ],
    }


async def of_one(collectors: Collectors, uid: str = "", cgroup: str = "") -> Json:
    """Return the use of a pod or a host application.

    A window is listed once its samples span half of it.
    """
    targets, seen = await collectors.look()
    now_s = time.monotonic()
    found = (
        (target.key, target.parts)
        for target in targets.of(TargetKind.POD)
        if target.pod and target.pod.uid == uid
    )
    key, parts = next(found, (cgroup, ()))
    windows = []
    async for window_s in sliced(WINDOWS_S):
        cores, memory = (collectors.history.summary(key, n, window_s, now_s) for n in (CPU, MEMORY))
        if cores and memory:
            figures = {"cpuCores": cores._asdict(), "memoryBytes": memory._asdict()}
            windows.append({"minutes": window_s // 60, **figures})
    peak = seen.forecast.pod_peaks.get(uid) if seen.forecast else None
    return {
        **_figures(seen, key, parts),
        "windows": windows,
        "predictedPeak": peak and {"cpuCores": peak.cores, "memoryBytes": peak.memory_bytes},
    }
