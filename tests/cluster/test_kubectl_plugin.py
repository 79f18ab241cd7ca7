"""`kubectl koordlet` with the real kubectl and API server. The guest has the kubelet's part."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lab.cluster import fleet
from tests.support.cluster import NAMESPACE, PODS
from tests.support.waiting import becomes

DAEMONS = f"/api/v1/namespaces/{NAMESPACE}/pods"
LABELS = {"app.kubernetes.io/name": "koordlet", "app.kubernetes.io/component": "daemon"}


@pytest.fixture
def plugin(api, tmp_path):
    def run(*words, kubeconfig=api.kubeconfig):
        path = os.pathsep.join((str(api.bin), str(Path(sys.executable).parent)))
        environment = {"PATH": path, "KUBECONFIG": str(kubeconfig), "HOME": str(tmp_path)}
        argv = [api.bin / "kubectl", "koordlet", *words]
        return subprocess.run(argv, capture_output=True, text=True, check=False, env=environment)

    api.create(PODS, fleet.pod("web", {}, nodeName="far"))
    yield run
    for path in (PODS, DAEMONS):
        api.request("DELETE", f"{path}?gracePeriodSeconds=0")


def add_daemon(api, state, path=DAEMONS, node="far"):
    pod = fleet.pod(f"koordlet-{node}", {}, LABELS, nodeName=node)
    pod["spec"]["containers"][0]["name"] = "koordlet"
    api.create(path, pod)
    statuses = [{"name": "koordlet", "image": "none", "imageID": "", "state": state}]
    api.request(
        "PATCH", f"{path}/koordlet-{node}/status", {"status": {"containerStatuses": statuses}}
    )


def error_of(done, status=1):
    assert done.returncode == status
    assert done.stderr.count("\n") == 1
    return done.stderr.removeprefix("koordlet: ").strip()


def test_an_unknown_pod(plugin):
    assert error_of(plugin("why", "shop/web")).startswith("there is no pod shop/web;")
    assert error_of(plugin("why", "--", "--all/x"), 2).startswith("expected NAMESPACE/POD")


def test_a_daemon_that_is_missing_or_dead(api, plugin):
    assert error_of(plugin("why", "web")) == "there is no koordlet daemon pod on the node far"
    add_daemon(api, {"waiting": {"reason": "CrashLoopBackOff"}})
    assert error_of(plugin("log", "default/web")) == (
        f"the daemon on far is not running: {NAMESPACE}/koordlet-far is CrashLoopBackOff"
    )


def test_a_tenants_pod_with_the_daemons_labels_is_not_taken_for_it(api, plugin):
    add_daemon(api, {"running": {}}, PODS)
    assert error_of(plugin("why", "web")) == "there is no koordlet daemon pod on the node far"


def test_with_several_nodes_one_must_be_named(api, plugin):
    for node in ("far", "near"):
        add_daemon(api, {"running": {}}, node=node)
    assert error_of(plugin("top"), 2) == "name a pod, or a node with --node"


def test_missing_rights(api, plugin):
    add_daemon(api, {"running": {}})
    viewer = api.kubeconfig_for("viewer")
    assert error_of(plugin("why", "default/web", kubeconfig=viewer)) == (
        "you lack the permission to get pods in the namespace default"
    )
    api.kubectl("create", "clusterrole", "pod-viewer", "--verb=get,list", "--resource=pods")
    binding = "--clusterrole=pod-viewer", "--serviceaccount=default:viewer"
    api.kubectl("create", "clusterrolebinding", "pod-viewer", *binding)
    message = error_of(plugin("why", "default/web", kubeconfig=viewer))
    assert message.startswith("cannot reach the daemon on far: you lack the permission to ")
    assert message.endswith(f" pods/exec in the namespace {NAMESPACE}")


def test_a_pending_pod_and_the_cluster_are_explained_from_here(api, plugin):
    api.create(PODS, fleet.pod("big", {"cpu": 1000}, schedulerName="default-scheduler"))
    done = plugin("why", "big", "-o", "json")
    assert done.stderr == ""
    assert json.loads(done.stdout)["waitsFor"]
    assert json.loads(plugin("status", "-o", "json").stdout)["waiting"] == ["default/big"]
    assert error_of(plugin("explain", "big")).startswith("default/big has no node yet")


def test_status_says_so_when_it_may_not_read_dras_gpus(api, plugin):
    kinds = "--resource=pods,nodes,nodemetrics.slo.koordinator.sh,devices.scheduling.koordinator.sh"
    watcher = api.kubeconfig_for("watcher")
    api.kubectl("create", "clusterrole", "watcher", "--verb=list", kinds)
    binding = "--clusterrole=watcher", "--serviceaccount=default:watcher"
    api.kubectl("create", "clusterrolebinding", "watcher", *binding)
    becomes(lambda: plugin("status", kubeconfig=watcher).returncode, 0)
    (warning,) = json.loads(plugin("status", "-o", "json", kubeconfig=watcher).stdout)["warnings"]
    assert warning.startswith("any GPUs that DRA offers are left out: ")
    assert "resourceslices" in warning
    assert json.loads(plugin("status", "-o", "json").stdout)["warnings"] == []


def test_a_laptop_needs_none_of_the_daemons_c():
    modules = "kubectl_plugin", "why", "fleet.pending", "fleet.status", "fleet.quota"
    imports = "; ".join(f"import koordlet.cli.{module}" for module in modules)
    code = f"import sys; sys.modules['koordlet.host._native'] = None; {imports}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stderr == ""
