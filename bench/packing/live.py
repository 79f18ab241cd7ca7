"""The trace through a real API server, the chart's kube-scheduler and the cluster role."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from bench.cluster import METRICS, PODS, create, scheduling, send
from bench.packing import ours
from bench.packing.trace import Machine, Task
from koordlet.model.manifests.objects import timestamp
from lab.cluster import cluster_role
from lab.cluster.fleet import Json
from lab.cluster.kube_api import KubeApi
from lab.process import eventually

_IN_FLIGHT = 10  # pods that are created together, so that their binds race
_REPORT_S = 60


def idle_metric(node: Machine) -> Json:
    used = {"resources": {"cpu": "500m", "memory": "2Gi"}}
    status = {"updateTime": timestamp(datetime.now(UTC)), "nodeMetric": {"nodeUsage": used}}
    about = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeMetric"}
    return about | {"metadata": {"name": node.name}, "status": status}


def _report(api: KubeApi, nodes: Sequence[Machine]) -> None:
    send(api, [("PATCH", f"{METRICS}/{node.name}/status", idle_metric(node)) for node in nodes])


def _is_tried(api: KubeApi, path: str) -> bool:
    conditions = api.request("GET", path)["status"].get("conditions", ())
    return any(
        one["status"] == "True" or one.get("reason") == "Unschedulable" for one in conditions
    )


def allocated_gpus(nodes: Sequence[Machine], tasks: Sequence[Task]) -> float:
    """As in the paper's measure, a pod that finds no node is deleted."""
    percent = 0
    with KubeApi() as api:
        cluster_role.install(api, webhooks={"enabled": False})
        create(api, (obj for node in nodes for obj in (*node.objects(), idle_metric(node))))
        (defaults := api.root / "defaults.yaml").touch()
        _report(api, nodes)
        reported_s = time.monotonic()
        with scheduling(api, defaults) as replica:
            pods = ours.pods_of(tasks)
            for first in range(0, len(pods), _IN_FLIGHT):
                if time.monotonic() > reported_s + _REPORT_S:
                    reported_s = time.monotonic()
                    _report(api, nodes)
                batch = slice(first, first + _IN_FLIGHT)
                api.requests(("POST", PODS, pod) for pod in pods[batch])
                for task, pod in zip(tasks[batch], pods[batch], strict=True):
                    path = f"{PODS}/{pod['metadata']['name']}"
                    eventually(partial(_is_tried, api, path), 120)
                    last_state = api.request("GET", path)
                    if "nodeName" in last_state["spec"]:
                        percent += task.percent
                    else:
                        api.request("DELETE", f"{path}?gracePeriodSeconds=0")
            assert replica
            lost = replica.scrape().get("koordlet_extender_binds_total", result="lost") or 0
    print(f"{lost:.0f} of {len(tasks)} binds lost a race", flush=True)
    return percent / 100
