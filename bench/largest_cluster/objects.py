"""A full cluster's nodes, reports and running pods, as an API server would list them."""

import random
import uuid
from collections import defaultdict
from datetime import UTC, datetime

import msgspec

from koordlet.api import keys
from koordlet.model.manifests.objects import timestamp
from lab.cluster import fleet
from lab.cluster.fleet import Json

PODS_A_NODE = 30
_REPLICAS = 50
_ZONES = 3
_NAMESPACES = 100
_CONDITIONS = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
# Real pods are mostly fields that a scheduler skips. These bring one to about 5 KB.
_MANAGED_FIELDS: list[Json] = [
    {"manager": manager, "operation": "Update", "fieldsV1": {f"f:field{n}": {} for n in range(80)}}
    for manager in ("kube-controller-manager", "kubelet")
]
_ENVIRONMENT = [{"name": f"SETTING_{n}", "value": "some value"} for n in range(15)]


def listed(nodes: int) -> dict[str, list[bytes]]:
    """Return the objects' JSON, by the path that lists them. A quarter of the nodes have GPUs."""
    chance = random.Random(0)
    now = timestamp(datetime.now(UTC))
    workloads = nodes * PODS_A_NODE // _REPLICAS
    found = defaultdict(list)
    for number in range(nodes):
        name = f"n{number}"
        zone = {"zone": str(number % _ZONES)}
        pods = [_pod(chance.randrange(workloads), name, now, chance) for _ in range(PODS_A_NODE)]
        of_node = fleet.node(name, 64, 8 if number % 4 == 0 else 0, labels=zone)
        for obj in (*of_node, _node_metric(name, pods, now, chance)):
            found[fleet.path_of(obj)].append(_stored(obj))
        found["/api/v1/pods"] += map(_stored, pods)
    return found


def _stored(obj: Json) -> bytes:
    return msgspec.json.encode(obj | {"metadata": obj["metadata"] | {"resourceVersion": "1"}})


def _pod(workload: int, node: str, now: str, chance: random.Random) -> Json:
    """No two workloads ask alike."""
    uid = str(uuid.UUID(int=chance.getrandbits(128)))
    app = f"app-{workload}"
    requests = {keys.CPU: f"{100 + workload % 20 * 50}m", keys.MEMORY: f"{500 + workload}Mi"}
    labels = {"app.kubernetes.io/name": app, "pod-template-hash": f"{workload:010x}"}
    tolerations = [
        {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute"}
        for taint in ("not-ready", "unreachable")
    ]
    pod = fleet.pod(f"{app}-{uid[:8]}", requests, labels, nodeName=node, tolerations=tolerations)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": True}
    pod["metadata"] |= {
        "namespace": f"team-{workload % _NAMESPACES}",
        "uid": uid,
        "creationTimestamp": now,
        "ownerReferences": [owner | {"uid": str(uuid.UUID(int=workload))}],
        "managedFields": _MANAGED_FIELDS,
    }
    pod["spec"]["containers"][0]["env"] = _ENVIRONMENT
    container = {"name": "main", "containerID": f"containerd://{uid * 2}", "ready": True}
    pod["status"] = {
        "phase": "Running",
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": now} for kind in _CONDITIONS
        ],
        "containerStatuses": [container | {"state": {"running": {"startedAt": now}}}],
    }
    return pod


def _node_metric(name: str, pods: list[Json], now: str, chance: random.Random) -> Json:
    def used(most_millis: int, memory: str) -> Json:
        return {"resources": {"cpu": f"{chance.randrange(most_millis)}m", "memory": memory}}

    of_pods = [
        {
            "namespace": pod["metadata"]["namespace"],
            "name": pod["metadata"]["name"],
            "podUsage": used(600, f"{chance.randrange(1 << 30)}"),
        }
        for pod in pods
    ]
    return {
        "apiVersion": "slo.koordinator.sh/v1alpha1",
        "kind": "NodeMetric",
        "metadata": {"name": name},
        "status": {
            "updateTime": now,
            "nodeMetric": {"nodeUsage": used(20_000, "20Gi")},
            "podsMetric": of_pods,
        },
    }
