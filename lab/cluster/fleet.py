"""Invented nodes and pods, as the objects that a cluster would have of them."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from koordlet.api import keys
from koordlet.api.quantity import format_amounts
from koordlet.model.device import Inventory
from koordlet.model.manifests import objects
from koordlet.model.node import Host, NodeState
from koordlet.node.state.derived import derive
from koordlet.overcommit.offer import device_totals
from lab.machines import invented_devices, invented_topology

Json = dict[str, Any]

_PLURALS = {"NodeResourceTopology": "noderesourcetopologies", "PriorityClass": "priorityclasses"}
_PLURALS |= {"ClusterNetworkTopology": "clusternetworktopologies"}
_NAMESPACED = {"Pod", "PodDisruptionBudget", "PodGroup", "Deployment", "Job"}
_NAMESPACED |= {"ElasticQuota", "ElasticQuotaProfile"}


def path_of(obj: Json) -> str:
    """Where such objects are created."""
    version = obj["apiVersion"]
    kind = obj["kind"]
    namespace = obj["metadata"].get("namespace", "default")
    scope = f"/namespaces/{namespace}" if kind in _NAMESPACED else ""
    plural = _PLURALS.get(kind, f"{kind.lower()}s")
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}"


def node(
    name: str,
    cpus: int = 16,
    gpus: int = 0,
    *,
    labels: Mapping[str, str] | None = None,
    more: Mapping[str, str] | None = None,
) -> list[Json]:
    """Two NUMA nodes, 4 GiB for each CPU, and a NIC for each two GPUs. The Node comes last."""
    topology = invented_topology(2, cpus // 4, 2, memory_gib=2 * cpus)
    found = invented_devices(2, gpus // 4, 2) if gpus else Inventory()
    state = derive(NodeState(Host(topology), discovered=found))
    amounts = {keys.CPU: 1000 * cpus, keys.MEMORY: 4 * cpus << 30, keys.PODS: 110}
    offered = format_amounts(amounts | device_totals(state)) | dict(more or {})
    ready = [{"type": "Ready", "status": "True"}]
    return [
        objects.topology_object(state, name),
        *([objects.device_object(state, name, datetime.now(UTC))] if gpus else ()),
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"name": name, **(labels or {})}},
            "status": {"capacity": offered, "allocatable": offered, "conditions": ready},
        },
    ]


def gpu_node(name: str, cpu_millis: int, memory_mib: int, gpus: int) -> list[Json]:
    """A node of any size, with no NICs. Its Device comes first, and it reports no CPU topology."""
    zones = 2 if gpus >= 4 else 1
    found = invented_devices(zones, 1, gpus // zones, nics=0)
    state = derive(NodeState(Host(invented_topology(zones)), discovered=found))
    amounts = {keys.CPU: cpu_millis, keys.MEMORY: memory_mib << 20}
    sized = node(name, more=format_amounts(amounts | device_totals(state)))[-1]
    return [objects.device_object(state, name, datetime.now(UTC)), sized]


def pod(
    name: str,
    requests: Mapping[str, object],
    labels: Mapping[str, str] | None = None,
    notes: Mapping[str, object] | None = None,
    **spec: Any,
) -> Json:
    """For koord-scheduler, with limits equal to its requests. A note that is not text is JSON."""
    amounts = {resource: str(amount) for resource, amount in requests.items()}
    resources = {"requests": amounts, "limits": dict(amounts)}
    containers = [{"name": "main", "image": "none", "resources": resources}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": dict(labels or {}), "annotations": _texts(notes)},
        "spec": {"schedulerName": "koord-scheduler", "containers": containers, **spec},
    }


def quota(
    name: str,
    least: Mapping[str, object],
    most: Mapping[str, object],
    labels: Mapping[str, str] | None = None,
    notes: Mapping[str, object] | None = None,
) -> Json:
    meta = {"name": name, "namespace": "default", "labels": dict(labels or {})}
    return {
        "apiVersion": "scheduling.sigs.k8s.io/v1alpha1",
        "kind": "ElasticQuota",
        "metadata": meta | {"annotations": _texts(notes)},
        "spec": {"min": dict(least), "max": dict(most)},
    }


def pod_group(name: str, notes: Mapping[str, object] | None = None, **spec: Any) -> Json:
    return {
        "apiVersion": "scheduling.sigs.k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": "default", "annotations": _texts(notes)},
        "spec": spec,
    }


def network_topology(*layers: str) -> Json:
    """Layers from the top down. A node's label of the same name says which switch it is under."""
    parents = ("", *layers)
    spec = [
        {"topologyLayer": layer, "parentTopologyLayer": parent, "labelKey": [layer]}
        for layer, parent in zip(layers, parents, strict=False)
    ]
    spec.append({"topologyLayer": "NodeTopologyLayer", "parentTopologyLayer": parents[-1]})
    return {
        "apiVersion": "scheduling.koordinator.sh/v1alpha1",
        "kind": "ClusterNetworkTopology",
        "metadata": {"name": "default"},
        "spec": {"networkTopologySpec": spec},
    }


def _texts(notes: Mapping[str, object] | None) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in (notes or {}).items()}
