"""How long `koordlet status` and `why` take on a large cluster, through a real API server."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from bench import figures
from koordlet.api import keys
from koordlet.model.manifests.objects import timestamp
from koordlet.model.node_status import SUMMARY_KEY, NodeSummary
from lab.cluster import fleet
from lab.cluster.fleet import Json
from lab.cluster.kube_api import KubeApi
from lab.koordlet import COMMAND
from lab.release.manifests import DEPLOY
from lab.workloads.colocation import keep_files_in_memory

_METRICS = "/apis/slo.koordinator.sh/v1alpha1/nodemetrics"
_GPUS = 8
_USED = {"resources": {"cpu": "250m", "memory": "300Mi"}}


def pods_on(node: str, count: int, gpus: int) -> Iterator[Json]:
    for number in range(count):
        requests: dict[str, object] = {"cpu": "100m", "memory": "1Gi"}
        notes = {}
        if number < gpus:
            share = dict.fromkeys((keys.GPU_CORE, keys.GPU_RATIO), "50" if number % 2 else "100")
            requests |= share
            notes[keys.DEVICE_ALLOCATED] = {"gpu": [{"minor": number, "resources": share}]}
        yield fleet.pod(f"{node}-{number}", requests, notes=notes, nodeName=node)


def report_of(node: str, pods: int) -> Json:
    each = {"namespace": "default", "priority": "koord-prod", "qos": "LS", "podUsage": _USED}
    return {
        "updateTime": timestamp(datetime.now(UTC)),
        "nodeMetric": {"nodeUsage": _USED, "systemUsage": _USED},
        "podsMetric": [{"name": f"{node}-{number}", **each} for number in range(pods)],
        SUMMARY_KEY: msgspec.to_builtins(NodeSummary(2, 1 << 30, report_interval_seconds=3600)),
    }


def timed(api: KubeApi, *words: str) -> tuple[float, Json]:
    with tempfile.TemporaryDirectory() as empty:
        argv = [*COMMAND, *words, f"--kubeconfig={api.kubeconfig}", f"--state-dir={empty}"]
        started_s = time.monotonic()
        text = subprocess.check_output([*argv, "--config=/dev/null", "--output=json"])
        return time.monotonic() - started_s, json.loads(text)


def measure(options: argparse.Namespace) -> None:
    names = [f"n{number}" for number in range(options.nodes)]
    with KubeApi() as api:
        api.kubectl("create", "-f", str(DEPLOY / "crds"))
        api.kubectl("wait", "--for=condition=Established", "crds", "--all")
        for number, name in enumerate(names):
            gpus = _GPUS if number < options.gpu_nodes else 0
            objects = [*fleet.node(name, 32, gpus), *pods_on(name, options.pods, gpus)]
            about = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeMetric"}
            objects.append(about | {"metadata": {"name": name}})
            api.requests(("POST", fleet.path_of(obj), obj) for obj in objects)
            status = {"status": report_of(name, options.pods)}
            api.request("PATCH", f"{_METRICS}/{name}/status", status)
        api.create(fleet.path_of(pod := fleet.pod("train", {keys.GPU: 800})), pod)
        print(f"{options.nodes} nodes, {options.gpu_nodes} with GPUs, {options.pods} pods on each")
        for _ in range(options.rounds):
            took_s, report = timed(api, "status")
            print(f"status: {took_s:.1f} s;", json.dumps(report["totals"]), flush=True)
        took_s, report = timed(api, "why", "default/train")
        print(f"why: {took_s:.1f} s;", report["waitsFor"][0]["reason"])
        print(figures.machine())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--gpu-nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=20, help="on each node")
    parser.add_argument("--rounds", type=int, default=3)
    keep_files_in_memory()
    figures.run(measure, parser.parse_args())
