"""Turning the cluster role off, and uninstalling, on a control plane of their own."""

import json
import os
import shutil

import pytest
import yaml

from koordlet.api import keys
from lab.cluster import cluster_role, fleet
from lab.cluster.kube_api import KubeApi
from lab.koordlet import COMMAND
from lab.process import UnavailableError, run
from lab.release.manifests import CHART
from tests.support.cluster import LEASES, NAMESPACE, PATHS
from tests.support.role import OWN_PODS, PATIENT_S, QUOTAS, Fleet
from tests.support.waiting import becomes

RELEASE = "koordlet", CHART, f"--namespace={NAMESPACE}"
OWN_QUOTAS = QUOTAS.replace("/default/", f"/{NAMESPACE}/")
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodeslos.slo.koordinator.sh"
KINDS = "all,cronjobs,secrets,configmaps,serviceaccounts,roles,rolebindings,leases,elasticquotas"
KINDS += ",clusterroles,clusterrolebindings,priorityclasses,poddisruptionbudgets,nodemetrics"
KINDS += (
    ",validatingwebhookconfigurations,mutatingwebhookconfigurations,validatingadmissionpolicies"
)


@pytest.fixture
def api():
    if os.geteuid() != 0:
        raise UnavailableError("fetching etcd needs root")
    with KubeApi() as api:
        yield api


def run_cleanup(api, name):
    """As the CronJob's pod would, with its account and its arguments."""
    job = json.loads(api.kubectl("-n", NAMESPACE, "get", "cronjob", name, "-o", "json"))
    pod = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    kubeconfig = api.kubeconfig_for(pod["serviceAccountName"], NAMESPACE)
    return run(*COMMAND, *pod["containers"][0]["args"], f"--kubeconfig={kubeconfig}")


def ours(api):
    names = api.kubectl("get", KINDS, "--all-namespaces", "-o", "name").split()
    return {name for name in names if "koord" in name.partition("/")[2] or "nodemetric" in name}


def names_in(api, path):
    return [obj["metadata"]["name"] for obj in api.request("GET", path)["items"]]


def test_nothing_is_left_gated_or_behind(api):
    api.helm("install", *RELEASE, "--create-namespace")
    without_the_role = ours(api)
    cluster_role.install(api)
    cluster = Fleet(api)
    try:
        cluster.add_nodes(only=(16, 0))
        gang = {keys.GANG_NAME: "job", keys.GANG_MINIMUM: "2"}
        theirs = [{"name": "example.com/theirs"}]
        cluster.create(fleet.pod("member", {"cpu": 1}, notes=gang, schedulingGates=theirs))
        assert len(cluster.pod("member")["spec"]["schedulingGates"]) == 2
        api.kubectl("create", "-f", str(CHART.parents[1] / "examples/cluster/reservation.yaml"))
        speed = {"metadata": {"annotations": {keys.NORMALIZATION_RATIO: "1.5"}}}
        node = api.request("PATCH", "/api/v1/nodes/only", speed)
        becomes(lambda: len(names_in(api, OWN_PODS) + names_in(api, OWN_QUOTAS)), 4, PATIENT_S)
        becomes(lambda: api.request("GET", "/api/v1/nodes/only")["status"] == node["status"], False)
    finally:
        cluster.close()
        cluster.scheduler.stop(grace=0)
    api.request("POST", LEASES, {"metadata": {"name": "koordlet-scheduler"}})
    api.start_controllers("garbagecollector")

    api.helm("upgrade", *RELEASE, "--set=clusterRole.enabled=false")
    assert "the gate of Pod default/member" in run_cleanup(api, "koordlet-role-cleanup")
    assert cluster.pod("member")["spec"]["schedulingGates"] == theirs
    after = api.request("GET", "/api/v1/nodes/only")
    assert after["status"] == node["status"]
    assert after["metadata"]["annotations"] == node["metadata"]["annotations"]
    assert names_in(api, OWN_PODS) == []
    assert api.kubectl("get", "reservations", "-o", "name").strip().endswith("/inference")
    helms = {name for name in ours(api) if "sh.helm.release" in name}
    becomes(lambda: ours(api) - helms, without_the_role - helms, PATIENT_S)

    token = api.token_for("koordlet", NAMESPACE, "only")
    metric = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeMetric"}
    metric["metadata"] = {"name": "only"}
    api.request("POST", f"{PATHS['NodeMetric']}?fieldManager=koordlet", metric, token=token)
    api.helm("uninstall", "koordlet", f"--namespace={NAMESPACE}")
    assert "NodeMetric only" in run_cleanup(api, "koordlet-cleanup")
    becomes(lambda: ours(api), set(), PATIENT_S)
    assert api.request("GET", CRD)["kind"] == "CustomResourceDefinition"


def test_an_upgrade_updates_the_crds_that_the_chart_made(api, tmp_path):
    def columns():
        return api.request("GET", CRD)["spec"]["versions"][0].get("additionalPrinterColumns")

    api.helm("install", *RELEASE, "--create-namespace")
    newer = shutil.copytree(CHART, tmp_path / "chart")
    crd = yaml.safe_load((path := newer / "definitions/nodeslo.yaml").read_text())
    added = [{"name": "New", "type": "string", "jsonPath": ".spec"}]
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = added
    path.write_text(yaml.safe_dump(crd))
    api.helm("upgrade", *RELEASE)
    api.helm("upgrade", "koordlet", newer, f"--namespace={NAMESPACE}")
    assert columns() == added
