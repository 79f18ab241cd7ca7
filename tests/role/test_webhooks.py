"""The webhooks as the API server calls them, and the chart's rights."""

import json

import pytest
import yaml

from lab.cluster import fleet
from lab.process import LabError
from lab.release import manifests
from tests.support.cluster import BATCH_CPU, BATCH_MEMORY, NAMESPACE, PODS, configure
from tests.support.placing import GPU
from tests.support.pods import BE, LSR, QOS, SPEC, SYSTEM
from tests.support.role import OWN_PODS
from tests.support.waiting import becomes

N = "node.koordinator.sh/"


def profile(name, **spec):
    about = {"apiVersion": "config.koordinator.sh/v1alpha1", "kind": "ClusterColocationProfile"}
    return about | {"metadata": {"name": name}, "spec": spec}


def admitted(cluster, pod, namespace="default"):
    return cluster.api.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)


def test_a_profile_makes_batch_pods_of_a_namespaces_plain_ones(cluster):
    cluster.add_nodes(only=fleet.node("only", more={BATCH_CPU: "8000", BATCH_MEMORY: "8Gi"}))
    cluster.api.kubectl("label", "namespace", "default", "colocate=yes")
    cluster.create(
        profile(
            "spark",
            namespaceSelector={"matchLabels": {"colocate": "yes"}},
            selector={"matchLabels": {"app": "spark"}},
            qosClass="BE",
            priorityClassName="koord-batch",
            koordinatorPriority=1000,
            schedulerName="koord-scheduler",
            patch={
                "spec": {"containers": [{"name": "main", "env": [{"name": "A", "value": "b"}]}]}
            },
        )
    )
    plain = fleet.pod("job", {"cpu": 1.5, "memory": "1Gi"}, {"app": "spark"}, schedulerName="")
    becomes(lambda: admitted(cluster, plain)["metadata"]["labels"].get(QOS), "BE")
    assert QOS not in admitted(cluster, plain, "kube-public")["metadata"]["labels"]
    cluster.create(plain)
    pod = cluster.bound("job").obj
    amounts = {BATCH_CPU: "1500", BATCH_MEMORY: "1Gi"}
    (main,) = pod["spec"]["containers"]
    assert main["resources"] == {"requests": amounts, "limits": amounts}
    assert main["image"] == "none"
    assert main["env"] == [{"name": "A", "value": "b"}]
    assert pod["spec"]["priority"] == 5000
    assert pod["status"]["qosClass"] == "BestEffort"
    assert (
        json.loads(pod["metadata"]["annotations"][SPEC])["containers"]["main"]["limits"] == amounts
    )


def test_the_shipped_examples_work(cluster):
    cluster.add_nodes(only=(32, 4))
    for name in ("profile", "reservation"):
        cluster.api.kubectl(
            "create", "-f", str(manifests.DEPLOY.parent / f"examples/cluster/{name}.yaml")
        )
    cluster.reservation("inference", '"phase": "Available"')
    cluster.api.kubectl("label", "namespace", "kube-node-lease", "colocate=true")
    job = fleet.pod("job", {"cpu": 1}, {"batch.kubernetes.io/job-name": "j"})
    becomes(lambda: admitted(cluster, job, "kube-node-lease")["spec"]["priority"], 5000)


def test_bad_profiles_and_pods_are_turned_away_with_the_cause(cluster):
    with pytest.raises(LabError, match=r"spec\.qosClass: expected one of SYSTEM, LSE"):
        cluster.create(profile("typo", qosClass="BestEffort"))
    refusal = admitted(cluster, fleet.pod("p", {"cpu": "1500m"}, LSR))
    assert refusal["message"].endswith("an LSR pod must request whole CPUs, not 1500m")
    cluster.create(fleet.pod("p", {}, BE))
    relabel = cluster.api.request("PATCH", f"{PODS}/p", {"metadata": {"labels": LSR}})
    assert f"the label {QOS} cannot change" in relabel["message"]
    assert cluster.api.request("PATCH", f"{PODS}/p", {"metadata": {"labels": {"a": "b"}}})["spec"]


def test_old_spellings_of_devices_are_placed_like_todays(cluster):
    cluster.add_nodes(only=(16, 4))
    got = cluster.place("old", {"kubernetes.io/gpu": 50, "kubernetes.io/rdma": 1})
    assert got.shares == {0: 50}
    assert got.obj["spec"]["containers"][0]["resources"]["limits"] == {
        f"{GPU}-core": "50",
        f"{GPU}-memory-ratio": "50",
        f"{GPU}.shared": "1",
        "koordinator.sh/rdma": "1",
    }
    shared = {f"{GPU}-shared": 2, f"{GPU}-core": 100, f"{GPU}-memory-ratio": 100}
    assert sorted(cluster.place("posted", shared).shares.values()) == [50, 50]


def test_a_normalized_node_offers_more_cpu_whatever_its_kubelet_reports(cluster):
    cluster.add_nodes(fast=(16, 0))
    path = "/api/v1/nodes/fast"

    def offered():
        node = cluster.api.request("GET", path)
        raw = node["metadata"].get("annotations", {}).get(f"{N}raw-allocatable")
        return node["status"]["allocatable"]["cpu"], raw and json.loads(raw)["cpu"]

    def annotate(ratio):
        notes = {"metadata": {"annotations": {f"{N}cpu-normalization-ratio": ratio}}}
        token = cluster.api.token_for("koordlet", NAMESPACE, "fast")  # as the node's daemon
        assert cluster.api.request("PATCH", f"{path}/status", notes, token=token)["kind"] == "Node"

    annotate("1.50")
    becomes(offered, ("24", "16"))
    for reported, amplified in (("16", "24"), ("14", "21"), ("14", "21")):
        cluster.api.request(
            "PATCH", f"{path}/status", {"status": {"allocatable": {"cpu": reported}}}
        )
        assert offered() == (amplified, reported)
    cluster.place("pinned", {"cpu": 8}, LSR)  # which is charged 12
    cluster.refuse("wanted cpu 10, and 9 is left", "shared", {"cpu": 10})

    doubled = {"enable": True, "resourceAmplificationRatio": {"cpu": 2}}
    configure(cluster.api, resource_amplification_config=doubled)
    becomes(offered, ("42", "14"))
    assert cluster.bound("shared").node == "fast"
    configure(cluster.api, colocation_config={"enable": True})
    annotate(None)
    becomes(offered, ("14", None))


def test_an_outage_blocks_no_system_pod_even_when_told_to_fail(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.create(held := fleet.pod("held", {}, schedulerName="none"))
    cluster.close()
    assert "failed calling webhook" in admitted(cluster, fleet.pod("p", {}))["message"]
    for pod, namespace in [
        (fleet.pod("p", {}), "kube-system"),
        (fleet.pod("p", {}), NAMESPACE),
        (fleet.pod("p", {}, SYSTEM), "default"),
        (fleet.pod("p", {}, priorityClassName="system-node-critical"), "default"),
    ]:
        assert admitted(cluster, pod, namespace)["kind"] == "Pod"
    note = {"metadata": {"annotations": {f"{N}resource-amplification-ratio": '{"cpu":2}'}}}
    assert cluster.api.request("PATCH", f"{PODS}/held", note)["kind"] == held["kind"]
    assert cluster.api.request("PATCH", "/api/v1/nodes/only/status", note)["kind"] == "Node"


def rendered(*arguments):
    found = filter(None, yaml.safe_load_all(manifests.render(*arguments)))
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in found}


def test_one_value_turns_it_on_and_nodes_gain_nothing(cluster):
    off = rendered()
    on = rendered("--set=clusterRole.enabled=true,image.repository=mirror/a/koordlet")
    assert all(on[key] == obj for key, obj in off.items() if "Role" in key[0])
    for kind, name in on.keys() - off.keys():
        assert all(subject["name"] != "koordlet" for subject in on[kind, name].get("subjects", ()))
    role = on["Deployment", "koordlet-cluster"]["spec"]
    scheduler = on["Deployment", "koordlet-scheduler"]["spec"]
    assert role["replicas"] == 2
    assert scheduler["replicas"] == 2
    assert "host" not in json.dumps(role).replace("kubernetes.io/hostname", "")
    image = scheduler["template"]["spec"]["containers"][0]["image"]
    assert image == "mirror/a/kube-scheduler:v1.30.0"
    on_pods = [
        r for r in on["ClusterRole", "koordlet-cluster"]["rules"] if "pods" in r["resources"]
    ]
    assert all("delete" not in rule["verbs"] for rule in on_pods)

    token = cluster.api.token_for("koordlet-cluster", NAMESPACE)
    privileged = fleet.pod("p", {}, hostPID=True)
    refusal = cluster.api.request("POST", OWN_PODS, privileged, token=token)
    assert "may create only reserve pods" in refusal["message"]
    assert cluster.api.request("GET", f"{OWN_PODS[:-4]}secrets", token=token)["code"] == 403


def test_an_upgrade_keeps_what_the_replicas_wrote_and_turning_it_off_removes_the_lease(cluster):
    api = cluster.api
    ours = "?fieldManager=koordlet"
    release = (
        "second",
        manifests.CHART,
        "--namespace=second",
        "--set=admission.confineTenants=false",
    )
    lease = "/apis/coordination.k8s.io/v1/namespaces/second/leases/koord-scheduler"
    secret = "/api/v1/namespaces/second/secrets/second-cluster"
    hooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/second-cluster"
    api.helm("install", *release, "--create-namespace", "--set=clusterRole.enabled=true")
    try:
        listed = api.request("GET", hooks)["webhooks"]
        listed[0]["clientConfig"]["caBundle"] = "Y2E="
        written = {
            lease: {"spec": {"holderIdentity": "a"}},
            secret: {"data": {"ca.crt": "Y2E="}},
            hooks: {"webhooks": listed},
        }
        for path, patch in written.items():
            api.request("PATCH", path + ours, patch)
        api.helm("upgrade", *release, "--reuse-values", "--set=clusterRole.replicas=3")
        for path, patch in written.items():
            assert patch.items() <= api.request("GET", path).items()
        api.helm("upgrade", *release, "--reuse-values", "--set=clusterRole.enabled=false")
        assert [api.request("GET", path).get("code") for path in written] == [404] * 3
    finally:
        api.helm("uninstall", "second", "--namespace=second")
