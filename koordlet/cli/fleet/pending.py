"""`koordlet why` for a pod that has no node yet."""

import time
from contextlib import suppress
from dataclasses import replace

from koordlet.api.errors import InputError, RefusedError
from koordlet.cli import scheduling
from koordlet.cli.fleet.api import UNFINISHED, ClusterReader
from koordlet.cli.fleet.claims import read_catalog
from koordlet.cluster.cache import node_properties
from koordlet.cluster.cache.node_metric import read_metric
from koordlet.cluster.cache.pod_records import PodRecord, read_record
from koordlet.cluster.cache.reservations import read_reservation
from koordlet.cluster.config import SchedulerConfig, parse_config
from koordlet.cluster.gang.spec import read_pod_group
from koordlet.cluster.network import topology
from koordlet.cluster.pending.diagnosis import diagnose, waiter_of
from koordlet.cluster.pending.own_names import OwnNames
from koordlet.cluster.quota.quota import read_quota
from koordlet.cluster.state import ClusterState
from koordlet.kube import resources
from koordlet.kube.client import Json
from koordlet.sched.claims.catalog import ClaimCatalog
from koordlet.settings.settings import Settings

_CHART_LABEL = "app.kubernetes.io/name=koordlet"
_CHART_FILE = "scoring.yaml"
_MOST_NAMED = 3


def explain(reader: ClusterReader, given: Settings, pod: Json) -> Json:
    record = read_record(pod)
    if not record.is_waiting:
        raise RefusedError(f"{record.pod.title} has ended without ever getting a node")
    warnings: list[str] = []
    try:
        state = _copy_of_the_cluster(reader, _scheduler_config(reader, given, warnings))
        catalog = _catalog(reader, state, record, warnings)
    except RefusedError as error:
        said = f"\nits scheduler says: {record.refusal}" if record.refusal else ""
        raise RefusedError(f"{record.pod.title} is pending; to see why: {error}{said}") from None
    state.set_pod(record.uid, record)
    state.line.review()
    waits = diagnose(state, record, OwnNames(pod, record.pod.requirements.requests), catalog)
    return {
        "kind": "Pod",
        "namespace": record.pod.namespace,
        "name": record.pod.name,
        "node": "",
        "causes": [],
        "pendingSeconds": max(round(time.time() - record.created_s), 0),
        "waitsFor": [wait._asdict() for wait in waits],
        "line": _place_in_line(state, record),
        "warnings": warnings,
    }


def _catalog(
    reader: ClusterReader, state: ClusterState, record: PodRecord, warnings: list[str]
) -> ClaimCatalog | None:
    """Read DRA's objects if any pod has claims. They count against quotas, this pod's included."""
    if record.resource_claims:
        return read_catalog(reader, state)
    if state.quota_manager.claims.pods and state.quota_manager.is_limited(record):
        try:
            read_catalog(reader, state)
        except RefusedError as error:
            warnings.append(f"other pods' claimed devices are not counted: {error}")
    return None


def _place_in_line(state: ClusterState, record: PodRecord) -> Json | None:
    if not (waiter := waiter_of(state, record)):
        return None
    waiters = state.line.waiters
    ahead = waiters[: min(waiter.place - 1, _MOST_NAMED)]
    return {"place": waiter.place, "length": len(waiters), "first": [one.title for one in ahead]}


def _scheduler_config(
    reader: ClusterReader, given: Settings, warnings: list[str]
) -> SchedulerConfig:
    """Return the configuration that --scheduler-config names, or else the chart's."""
    config = scheduling.read_config(given)
    if given.scheduler_config:
        return config
    try:
        maps = reader.list(
            resources.CONFIG_MAP, Json, namespace=given.namespace, labelSelector=_CHART_LABEL
        )
        for text in filter(None, ((obj.get("data") or {}).get(_CHART_FILE) for obj in maps)):
            return replace(
                parse_config(text.encode()),
                min_shared_cpus=config.min_shared_cpus,
                trusted_namespaces=config.trusted_namespaces,
            )
    except (RefusedError, InputError) as error:
        warnings.append(f"the cluster role's default settings are assumed: {error}")
    return config


def _copy_of_the_cluster(reader: ClusterReader, config: SchedulerConfig) -> ClusterState:
    """Fill a state as a new leader's informers would. Like them, it skips a malformed object."""
    state = ClusterState(config, time.time())
    for resource in (resources.TOPOLOGY, resources.DEVICE, resources.NODE):
        for obj in reader.list(resource, Json):
            state.set_object(
                resource.kind, obj["metadata"]["name"], node_properties.slim_object(obj)
            )
    for obj in reader.list(resources.NODE_METRIC, Json):
        with suppress(InputError):
            state.cache.set_metric(obj["metadata"]["name"], read_metric(obj))
    for obj in reader.list(resources.QUOTA, Json):
        state.quota_manager.set_quota(obj["metadata"]["uid"], read_quota(obj))
    for pod_group in map(read_pod_group, reader.list(resources.POD_GROUP, Json)):
        state.gang_cache.set_pod_group(pod_group.key, pod_group)
    for obj in reader.list(resources.POD, Json, fieldSelector=UNFINISHED):
        with suppress(InputError):
            state.set_pod(obj["metadata"]["uid"], read_record(obj))
    for reservation in map(read_reservation, reader.list(resources.RESERVATION, Json)):
        state.cache.set_reservation(reservation.uid, reservation)
    if any(gang.network for gang in state.gang_cache.gangs.values()):  # it takes one more right
        found = reader.find(resources.NETWORK_TOPOLOGY, "", topology.NAME)
        state.line.set_topology(topology.read_network_topology(found) if found else None)
    return state
