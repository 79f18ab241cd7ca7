"""The image on a real kubelet: in the chart's DaemonSet, then in one like Koordinator's."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from koordlet.api import keys
from lab.koordlet import http_get
from lab.process import run
from lab.release import node_image
from tests.support.containers import has_least_weight, limits
from tests.support.guest import container, create, get, kubectl, running, start_kubelet
from tests.support.koordinator import FLAGS, FLAGS_WITH_NO_EFFECT, MOUNTS
from tests.support.pods import BE, LSR, MI
from tests.support.waiting import PATIENCE, becomes

HOME = "koordinator-system"
_SANDBOX = "PodReadyToStartContainers"


def a_pod(name, labels, amounts, annotations=None):
    spec = {"containers": [container(resources={"limits": amounts})], "hostNetwork": True}
    metadata = {"name": name, "labels": labels, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def daemon_log():
    return "".join(path.read_text() for path in Path("/var/log/containers").glob(f"*_{HOME}_*"))


def wait_until_ready():
    becomes(lambda: http_get(9316, "/readyz"), (200, "ok\n"), timeout_s=45)


def offered():
    return get("/api/v1/nodes/lab")["status"]["allocatable"].get(keys.BATCH_CPU)


@pytest.fixture(scope="module", autouse=True)
def cluster(in_the_guest):
    settings = 'reservedSystemCPUs: "0"'  # in a file that only its command line names
    start_kubelet(settings, "cluster")
    run("ctr", "-n", "k8s.io", "images", "import", "/share/image.tar")
    kubectl("create", "-f", "deploy/crds")


@pytest.fixture(autouse=True)
def no_faults():
    yield
    print(daemon_log()[-6000:])
    assert "internal fault" not in daemon_log()


def test_the_charts_daemonset_serves_a_batch_pod_and_an_lsr_pod(cgroups):
    kubectl("create", "-f", "deploy/manifests/koordlet.yaml")
    # Emulation keeps the node busy, so that by default nothing would be left for Batch.
    kubectl("label", "node", "lab", "node.koordinator.sh/cpu-reclaim-ratio=2")
    wait_until_ready()
    create(
        a_pod("job", BE, {keys.BATCH_CPU: "500", keys.BATCH_MEMORY: "64Mi"}),
        a_pod("db", LSR, {"cpu": "2", "memory": "64Mi"}),
    )
    job = running("job", is_static=False)
    db = running("db", is_static=False)
    assert job.first_seen[1:3] == (50_000, 64 * MI)
    assert db.first_seen[3] in ("2-3", "4-5")  # not the core that has the kubelet's reserved CPU
    becomes(lambda: limits(cgroups, job.pod), (50_000, 64 * MI))

    def written_back():
        notes = get("/api/v1/namespaces/default/pods/db")["metadata"].get("annotations", {})
        return json.loads(notes.get(keys.RESOURCE_STATUS, "{}")).get("cpuset")

    becomes(written_back, db.first_seen[3])
    topology = get("/apis/topology.node.k8s.io/v1alpha1/noderesourcetopologies/lab")
    assert '"reservedCPUs":"0"' in topology["metadata"]["annotations"][keys.CPU_MANAGER_POLICY]
    assert get("/apis/slo.koordinator.sh/v1alpha1/nodemetrics/lab")["status"]["nodeMetric"]


def plugin(*words):
    """Run `kubectl koordlet` through the real kubectl, which finds it on PATH."""
    script = Path("/usr/local/bin/kubectl-koordlet")
    script.write_text(f"#!{sys.executable}\nfrom koordlet.cli.kubectl_plugin import main\nmain()\n")
    script.chmod(0o755)
    environment = os.environ | {"KUBECONFIG": "/root/.kube/config"}
    argv = ["kubectl", "koordlet", *words]
    return subprocess.run(argv, capture_output=True, text=True, check=False, env=environment)


def test_kubectl_koordlet_reaches_the_daemon_of_a_pods_node():
    spinner = a_pod("spinner", {}, {"cpu": "100m", "memory": "64Mi"})
    spinner["spec"]["containers"][0] = container(
        then="while :; do :; done", resources=spinner["spec"]["containers"][0]["resources"]
    )
    create(spinner)
    running("spinner", is_static=False)
    assert "is allocated CPUs" in plugin("log", "default/db").stdout
    assert "Allocated by the node" in plugin("explain", "db").stdout
    assert "default/spinner" in plugin("top", "--node=lab").stdout

    report = json.loads(plugin("why", "default/spinner", "-o", "json").stdout)
    assert report["causes"][0]["kind"] == "own-limit"
    assert report["warnings"] == [
        "causes on the CPU are inferred, and not measured: the kernel has no BTF"
    ]
    assert "CPUWaitTracing" in plugin("doctor").stdout
    kubectl("delete", "pod", "spinner", "--grace-period=1", "--wait=false")


def test_a_pod_that_the_node_must_refuse_is_failed_and_torn_down():
    """The scheduler sees a free CPU, and does not know that a core here has two threads."""
    whole_cores = {keys.RESOURCE_SPEC: '{"requiredCPUBindPolicy": "FullPCPUs"}'}
    pod = a_pod("odd", LSR, {"cpu": "1", "memory": "64Mi"}, whole_cores)
    pod["spec"]["restartPolicy"] = "Never"
    template = {"metadata": pod["metadata"], "spec": pod["spec"]}
    about = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "odd"}}
    create(about | {"spec": {"template": template, "backoffLimit": 0}})

    def status():
        listed = get("/api/v1/namespaces/default/pods?labelSelector=job-name=odd")["items"]
        return listed[0]["status"] if listed else {}

    becomes(lambda: status().get("phase"), "Failed", timeout_s=30)
    becomes(lambda: get("/apis/batch/v1/namespaces/default/jobs/odd")["status"].get("failed"), 1)
    becomes(
        lambda: [one["status"] for one in status()["conditions"] if one["type"] == _SANDBOX],
        ["False"],
    )
    assert "default/odd" in daemon_log().partition("rejected, because")[0].splitlines()[-1]


def test_a_batch_pod_that_outgrows_the_room_is_evicted_and_torn_down():
    kubepods = "--runtime", "kubepods.slice"
    used = int(Path("/sys/fs/cgroup/kubepods.slice/memory.current").read_text())
    grow = "sleep 5; awk 'BEGIN { for (;;) held[n++] = sprintf(\"%1000000s\", n) }'"
    pod = a_pod("hog", BE, {})
    pod["spec"]["containers"] = [container(then=grow)]
    run("systemctl", "set-property", *kubepods, f"MemoryHigh={used + 200 * MI}")
    create(pod)

    def status():
        return get("/api/v1/namespaces/default/pods/hog")["status"]

    def sandbox_is_ready():
        return [one["status"] for one in status()["conditions"] if one["type"] == _SANDBOX]

    try:
        becomes(lambda: status()["phase"], "Failed", timeout_s=30)
        becomes(sandbox_is_ready, ["False"])
    finally:
        run("systemctl", "set-property", *kubepods, "MemoryHigh=infinity")
    assert status()["phase"] == "Failed"
    assert status().get("reason") == "Evicted"
    assert "DisruptionTarget" in [one["type"] for one in status()["conditions"]]
    assert status()["containerStatuses"][0]["restartCount"] == 0
    assert get("/api/v1/namespaces/default/pods/job")["status"]["phase"] == "Running"


def test_the_reset_job_undoes_and_withdraws(cgroups):
    job = running("job", is_static=False)
    kubectl("-n", HOME, "delete", "daemonset", "koordlet", "--wait=false")
    kubectl("-n", HOME, "delete", "pods", "--all")
    everything = "--clusterrole=cluster-admin", f"--serviceaccount={HOME}:koordlet"
    kubectl("create", "clusterrolebinding", "koordinators", *everything)
    manifest = Path("deploy/manifests/reset-job.yaml").read_text().replace("THE-NODE", "lab")
    kubectl("create", "-f", "-", stdin=manifest)
    becomes(lambda: (has_least_weight(cgroups, job), offered()), (True, None), timeout_s=30)
    assert limits(cgroups, job) == (50_000, 64 * MI)
    becomes(lambda: "Withdrawn: NodeMetric lab" in daemon_log(), True)
    kubectl("-n", HOME, "delete", "jobs,pods", "--all")
    kubectl("delete", "pod", "db", "--grace-period=1")


def koordinators_daemonset():
    volumes = []
    mounts = []
    for number, (inside, (path, is_read_only)) in enumerate(MOUNTS.items()):
        volumes.append({"name": f"v{number}", "hostPath": {"path": path}})
        mounts.append({"name": f"v{number}", "mountPath": inside, "readOnly": is_read_only})
    koordlet = {
        "name": "koordlet",
        "image": node_image.NAME,
        "command": ["/koordlet"],
        "args": FLAGS,
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "resources": {
            # Koordinator's 200m, scaled to emulation. Unscaled, each start takes four minutes.
            "limits": {"cpu": f"{200 * PATIENCE:.0f}m", "memory": "256Mi"},
            "requests": {"cpu": "0", "memory": "0"},
        },
        "securityContext": {"privileged": True},
        "volumeMounts": mounts,
    }
    pod = {
        "hostNetwork": True,
        "hostPID": True,
        "serviceAccountName": "koordlet",
        "volumes": volumes,
    }
    template = {"metadata": {"labels": {"app": "k"}}, "spec": pod | {"containers": [koordlet]}}
    spec = {"selector": {"matchLabels": {"app": "k"}}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "k", "namespace": HOME},
        "spec": spec,
    }


def test_under_koordinators_daemonset_and_across_a_new_pod(cgroups):
    job = running("job", is_static=False)
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    names = "koordinator-manager", "koord-scheduler"
    create(
        *(lease | {"metadata": {"name": name, "namespace": HOME}} for name in names),
        koordinators_daemonset(),
    )
    wait_until_ready()
    becomes(lambda: has_least_weight(cgroups, job), False)
    warned = re.findall("have no effect here: --(.*)", daemon_log())
    assert warned == [", --".join(FLAGS_WITH_NO_EFFECT)]
    placed = {keys.RESOURCE_STATUS: '{"cpuset": "6-7"}'}
    create(a_pod("placed", LSR, {"cpu": "2", "memory": "64Mi"}, placed))
    pinned = running("placed", is_static=False)
    becomes(lambda: (cgroups.cpus(pinned.cgroup), cgroups.quota_us(pinned.cgroup)), ("6-7", None))

    state = Path("/run/koordlet/state")
    ledger = (state / "ledger").read_text()
    kubectl("-n", HOME, "delete", "pods", "--all")
    wait_until_ready()
    assert (state / "ledger").read_text() == ledger
    assert cgroups.cpus(pinned.cgroup) == "6-7"
    assert limits(cgroups, job) == (50_000, 64 * MI)
    assert '"earlier":"200000 100000"' in (state / "journal").read_text()
    assert offered() is None  # that is koord-manager's business now
