"""Decide whether a pod may be migrated at all."""

from koordlet.api import keys
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.descheduler.config import MigrationArgs, MigrationMode, portion_of
from koordlet.cluster.descheduler.workloads import WorkloadIndex
from koordlet.model.pod import CRITICAL_PRIORITY

_HIGHEST_COST = 2**31 - 1


def objection(
    record: PodRecord, mode: MigrationMode, args: MigrationArgs, workloads: WorkloadIndex
) -> str:
    """Return why a pod must not be migrated, or ""."""
    pod = record.pod
    if not pod.node:
        return "it is on no node"
    if pod.requirements.is_daemon or keys.CONFIG_MIRROR in record.annotations:
        return "it belongs to its node"
    if reserves(record, mode) and record.scheduler not in args.scheduler_names:
        remedy = f"use {MigrationMode.DIRECT}"
        return f"its scheduler, {record.scheduler}, knows nothing of reservations; {remedy}"
    if keys.EVICT_ANYWAY in record.annotations:
        return ""
    return _to_the_pod(record, args) or _to_its_workload(record, args, workloads)


def reserves(record: PodRecord, mode: MigrationMode) -> bool:
    """Return whether to reserve resources first. Nothing replaces a bare pod, so it gets none."""
    return mode is MigrationMode.RESERVATION_FIRST and bool(record.controller)


def _to_the_pod(record: PodRecord, args: MigrationArgs) -> str:
    pod = record.pod
    is_failed = record.phase == "Failed"
    if not (
        record.controller or args.evict_all_bare_pods or (args.evict_failed_bare_pods and is_failed)
    ):
        return "it has no controller to replace it, and evictAllBarePods is off"
    if not args.evict_system_critical_pods:
        if pod.priority >= CRITICAL_PRIORITY:
            return "it is system-critical"
        if args.priority_threshold and pod.priority >= args.priority_threshold.value:
            return "its priority is not below priorityThreshold"
    if record.has_local_storage and not args.evict_local_storage_pods:
        return "it has local storage, and evictLocalStoragePods is off"
    if record.has_volume_claims and args.ignore_pvc_pods:
        return "it has a volume claim, and ignorePvcPods is on"
    if not args.namespaces.allow(pod.namespace):
        return "its namespace is excluded"
    if not args.label_selector.matches(pod.labels):
        return "it does not match labelSelector"
    if record.cost(keys.EVICTION_COST) >= _HIGHEST_COST:
        return "its eviction cost is the highest"
    return ""


def _to_its_workload(record: PodRecord, args: MigrationArgs, workloads: WorkloadIndex) -> str:
    if args.skip_check_expected_replicas or not (workload := workloads.of(record)):
        return ""
    replicas = workloads.replicas(workload)
    caps = args.max_migrating_per_workload, args.max_unavailable_per_workload
    if any(replicas <= portion_of(cap, replicas) for cap in caps):
        return f"its workload has {replicas} replicas, and the limits would let them all go at once"
    return ""
