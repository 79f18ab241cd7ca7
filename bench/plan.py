"""CPU time and memory of `koordlet plan` on dumps of a cluster, up to the largest file."""

import json
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import yaml

from bench import figures
from koordlet.api.parsing import limits
from koordlet.cli.output import printing
from lab.koordlet import COMMAND
from lab.process import LabError

Json = dict[str, Any]
_NODE = Path(__file__).parents[1] / "examples/nodes/8-gpu-server.yaml"
_SIZES_MIB = (2, 4, 8, limits.FILE_BYTES >> 20)


def _dumped_pod(number: int) -> Json:
    """A Deployment's running pod, with the fields that `kubectl get` prints."""
    time = "2026-01-01T00:00:00Z"
    container = {
        "name": "main",
        "image": "example/web:1.0",
        "imagePullPolicy": "IfNotPresent",
        "env": [{"name": f"SETTING_{n}", "value": str(n)} for n in range(4)],
        "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "terminationMessagePath": "/dev/termination-log",
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets", "readOnly": True}],
    }
    conditions = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"web-5d9-{number:06}",
            "namespace": "default",
            "uid": f"00000000-0000-0000-0000-{number:012}",
            "creationTimestamp": time,
            "labels": {"app": "web", "pod-template-hash": "5d9", "koordinator.sh/qosClass": "LS"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": "web-5d9", "controller": True}],
        },
        "spec": {
            "containers": [container],
            "dnsPolicy": "ClusterFirst",
            "restartPolicy": "Always",
            "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}],
            "volumes": [{"name": "token", "projected": {"defaultMode": 420}}],
        },
        "status": {
            "phase": "Running",
            "qosClass": "Burstable",
            "conditions": [
                {"type": name, "status": "True", "lastTransitionTime": time} for name in conditions
            ],
        },
    }


def _dump(form: str, size_bytes: int) -> str:
    def text(pods: int) -> str:
        listing = {"kind": "List", "items": [_dumped_pod(number) for number in range(pods)]}
        if form == "json":
            return json.dumps(listing, indent=4)
        return yaml.dump(listing, Dumper=yaml.CSafeDumper)

    return text(size_bytes // (len(text(2)) - len(text(1))) - 1)


def _measure(path: Path) -> tuple[float, float]:
    """CPU seconds, and peak resident MiB."""
    command = [*COMMAND, "plan", f"--config={os.devnull}", f"-f{_NODE}", f"-f{path}"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise LabError(f"plan ended with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _write(path: Path, form: str, size_bytes: int) -> None:
    path.write_text(_dump(form, size_bytes))


def main() -> None:
    print(figures.machine())
    rows = []
    # A child's peak memory starts at its parent's, so another process builds the dumps.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
        for form in ("yaml", "json"):
            for size_mib in _SIZES_MIB:
                path = Path(folder, f"dump.{form}")
                writer.submit(_write, path, form, size_mib << 20).result()
                pods = path.read_text().count("Burstable")
                cpu_s, memory_mib = _measure(path)
                rows.append((form, str(size_mib), str(pods), f"{cpu_s:.2f}", f"{memory_mib:.0f}"))
    printing.table(("FORM", "FILE MIB", "PODS", "CPU S", "PEAK MIB"), rows)


if __name__ == "__main__":
    figures.run(main)
