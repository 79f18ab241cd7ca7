"""The lab's guest as a node: static pods on its kubelet, and the daemon under its unit."""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from lab.cgroups import MOUNT
from lab.containerd import IDLE, log_lines
from lab.cri import Cri
from lab.koordlet import http_get, metric_total
from lab.process import eventually, run
from tests.support.containers import first_report, reporter
from tests.support.waiting import becomes

MANIFESTS = Path("/etc/kubernetes/manifests")


@dataclass
class Running:
    id: str
    cgroup: str
    first_seen: tuple  # weight, quota, memory limit and CPUs, at its first instruction

    def shell(self, script):
        """Run a script inside it, and return all that it prints."""
        with closing(Cri(Path("/run/containerd/containerd.sock"))) as cri:
            command = ["sh", "-c", f"({script}) 2>&1"]
            return cri("ExecSync", id=self.id, command=command, timeout=100).stdout.decode()

    @property
    def pod(self):
        return Running("", os.path.dirname(self.cgroup), ())


def container(name="main", then=IDLE[2], **fields):
    command = reporter(2, then)
    return {"name": name, "image": "localhost/busybox:1", "command": command, **fields}


def manifest(name, labels=None, annotations=None, **spec):
    spec = {"containers": [container()], "hostNetwork": True, **spec}
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def add_pod(name, labels=None, annotations=None, **spec):
    draft = MANIFESTS.with_name("draft")
    draft.write_text(json.dumps(manifest(name, labels, annotations, **spec)))
    draft.rename(MANIFESTS / f"{name}.json")


def remove_pod(name):
    (MANIFESTS / f"{name}.json").unlink()


def running(pod, name="main", is_static=True, own_id="*"):
    """Wait for a container to have started."""
    pattern = f"{pod}{'-lab' * is_static}_default_{name}-{own_id}.log"
    log = eventually(lambda: next(Path("/var/log/containers").glob(pattern), None), 180, pattern)
    seen = first_report(lambda: log_lines(log))
    own_id = log.stem.rpartition("-")[2]
    directory = next(MOUNT.glob(f"kubepods*/**/*{own_id}*"), MOUNT)
    return Running(own_id, f"/{directory.relative_to(MOUNT)}", seen)


def install(settings, kubelet_settings=""):
    """Install the daemon as the manual says to, then start a kubelet unless that is None."""
    wheels = ["--no-index", "--find-links=/share/wheels", "--no-compile", "koordlet"]
    config = Path("/etc/koordlet/config.yaml")
    config.parent.mkdir()
    config.write_text(Path("systemd/config.yaml").read_text() + settings)
    run("env", "-u", "PYTHONPATH", "sh", "systemd/install.sh", *wheels)
    # Compiled on the host. Without it each start takes nearly all of systemd's 90 s.
    (packages,) = Path("/opt/koordlet/lib").glob("python3*/site-packages")
    run("tar", "-xf", "/share/bytecode.tar", "-C", packages)
    if kubelet_settings is not None:
        start_kubelet(kubelet_settings)
    return Unit()


def start_kubelet(settings, mode="standalone"):
    run("env", f"KUBELET_CONFIG={settings}", "HOME=/root", "bash", "/job/vm-kubelet.sh", mode)


def kubectl(*words, stdin=""):
    return run("kubectl", "--kubeconfig=/root/.kube/config", *words, stdin=stdin)


def get(path, method="GET"):
    """kubectl takes seconds to start here."""
    tls = "--cacert", "/etc/kubernetes/tls.crt", "-H", "Authorization: Bearer lab"
    return json.loads(run("curl", "-sS", "-X", method, *tls, f"https://127.0.0.1{path}"))


def running_now(pod, name="main"):
    """Wait for the container that the API server says a pod is running. It may have had others."""

    def current_id():
        statuses = get(f"/api/v1/namespaces/default/pods/{pod}")["status"].get("containerStatuses")
        status = next((one for one in statuses or () if one["name"] == name), {})
        own_id = status.get("containerID", "").rpartition("/")[2]
        return own_id if own_id and any(MOUNT.glob(f"kubepods*/**/*{own_id}*")) else None

    return running(pod, name, is_static=False, own_id=eventually(current_id, 400, pod))


def create(*objects):
    kubectl("create", "-f", "-", stdin="\n".join(map(json.dumps, objects)))


class Unit:
    policy = Path("/etc/koordlet/slo.yaml")

    def start(self):
        run("systemctl", "start", "koordlet")
        becomes(lambda: http_get(9316, "/readyz")[0], 200)

    def stop(self):
        run("systemctl", "stop", "koordlet")

    def show(self, name):
        return run("systemctl", "show", "--value", "-p", name, "koordlet").strip()

    def log(self, *filters):
        return run("journalctl", "-q", "-o", "cat", "-u", "koordlet", *filters)

    def metric(self, name, **labels):
        return metric_total(http_get(9316, "/metrics")[1], name, **labels)

    def report(self, *words):
        return json.loads(run("env", "-i", "/usr/local/bin/koordlet", *words, "-o", "json"))
