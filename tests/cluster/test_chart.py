"""The chart, and what its admission policies let through."""

import json

import pytest
import yaml

from koordlet.api import keys
from koordlet.cluster.descheduler.config import parse_descheduling
from koordlet.settings import settings
from lab.process import LabError, eventually
from lab.release import manifests
from lab.release.manifests import CHART, DEPLOY
from tests.support.cluster import NAMESPACE, PATHS, PODS
from tests.support.pods import LSR, QOS


def objects(*arguments):
    return {one["kind"]: one for one in yaml.safe_load_all(manifests.render(*arguments)) if one}


def test_the_plain_manifests_are_current_and_valid(api):
    for name, text in manifests.generate().items():
        assert (DEPLOY / "manifests" / name).read_text() == text, "run `make manifests`"
        api.kubectl("apply", "--dry-run=server", "-f", "-", stdin=text.replace("THE-NODE", "n"))


def test_the_values_schema_is_current():
    assert (CHART / "values.schema.json").read_text() == manifests.values_schema(), (
        "`make manifests`"
    )


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("clusterrole.enabled=true", "clusterrole"),
        ("settings.feature-gate=CPICollector=true", "feature-gate"),
        ("clusterRole.webhooks.enable=false", "enable"),
        ("settings.feature-gates.CPICollector=true", "feature-gates"),
        ("evictRefused=no", "evictRefused"),
    ],
)
def test_a_value_that_would_do_nothing_is_refused(value, named):
    with pytest.raises(LabError, match=f"(?s)specifications of the schema.*{named}"):
        manifests.render(f"--set={value}")


def test_every_option_at_once(api):
    found = objects(
        "--set=podMonitor.enabled=true,prometheusRule.enabled=true,podMonitor.labels.a=b",
        "--set=hami.image=hami,settings.min-shared-cpus=2,evictRefused=true,port=9317",
        "--set=podResourcesProxy=true",
        "--set-string=config.cpu-burst-config=\\{\\}",
    )
    found["DaemonSet"]["metadata"]["name"] = "another"
    api.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(found["DaemonSet"]))
    pod = found["DaemonSet"]["spec"]["template"]["spec"]
    environment = {one["name"]: one.get("value", "n") for one in pod["containers"][0]["env"]}
    assert environment.keys() <= {"NODE_NAME", *map(settings.variable_of, settings.FLAGS)}
    given, _ = settings.load({}, None, environment)
    assert given.min_shared_cpus == 2
    assert given.evict_refused is True
    assert given.addr == ("", 9317)
    mounts = {one["mountPath"]: one for one in pod["containers"][0]["volumeMounts"]}
    served = mounts[str(given.pod_resources_proxy_path)]
    (volume,) = (one for one in pod["volumes"] if one["name"] == served["name"])
    assert volume["hostPath"]["path"] == "/run/koordlet/pod-resources"
    assert "readOnly" not in served
    assert pod["initContainers"][0]["image"] == "hami"
    assert found["PodMonitor"]["metadata"]["labels"]["a"] == "b"
    assert found["PodMonitor"]["spec"]["podMetricsEndpoints"][0]["path"] == "/lean-metrics"
    assert found["PrometheusRule"]["spec"] == yaml.safe_load((CHART / "alerts.yaml").read_text())
    assert {key: json.loads(text) for key, text in found["ConfigMap"]["data"].items()} == {
        "colocation-config": {"enable": True, "protectedCPUReclaimThresholdPercent": 90},
        "cpu-burst-config": {},
    }
    assert "ValidatingAdmissionPolicy" not in objects("--kube-version=1.28.0")


def test_crds_and_a_config_map_that_are_there_are_left_alone_and_reset_has_a_job_a_node(api):
    crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodeslos.slo.koordinator.sh"
    column = [{"name": "Theirs", "type": "string", "jsonPath": ".spec"}]
    versions = [
        api.request("GET", crd)["spec"]["versions"][0] | {"additionalPrinterColumns": column}
    ]
    api.request("PATCH", crd, {"spec": {"versions": versions}})
    api.kubectl("create", "namespace", "second")
    api.kubectl(
        "-n", "second", "create", "configmap", "slo-controller-config", "--from-literal=a=b"
    )
    api.add_node("linux.example")
    api.kubectl("label", "node", "linux.example", "kubernetes.io/os=linux")
    release = "second", CHART, "--namespace=second", "--set=admission.confineTenants=false"
    api.helm("install", *release)
    assert api.request("GET", crd)["spec"]["versions"] == versions
    api.helm("upgrade", *release, "--set=reset.enabled=true")
    left = json.loads(
        api.kubectl("-n", "second", "get", "daemonsets,jobs,configmaps", "-o", "json")
    )
    job, config = left["items"]
    assert job["spec"]["template"]["spec"]["nodeName"] == "linux.example"
    assert config["data"] == {"a": "b"}
    assert api.kubectl(
        "auth", "can-i", "delete", "nodemetrics", "--as=system:serviceaccount:second:second"
    )
    api.helm("uninstall", "second", "--namespace=second")
    api.helm("upgrade", "koordlet", CHART, f"--namespace={NAMESPACE}", "--reuse-values")
    assert api.request("GET", crd)["spec"]["versions"] == versions  # nor does its own release mind


def test_a_daemon_is_kept_to_its_own_node_and_its_own_keys(node, api):
    api.add_node("elsewhere")
    api.add_pod("far", nodeName="elsewhere")
    node.add_pod("near", {})
    token = api.token_for("koordlet", NAMESPACE, node.name)

    def allowed(method, path, body):
        answer = api.request(method, path, body, token=token)
        assert answer.get("code", 403) == 403, answer
        return "code" not in answer

    ours = {"metadata": {"annotations": {keys.ALLOCATED_BY: "x"}}}
    labels = {"metadata": {"labels": {"a": "b"}}}
    own_node, far_node = (f"/api/v1/nodes/{name}/status" for name in (node.name, "elsewhere"))
    assert allowed("PATCH", own_node, ours)
    assert allowed("PATCH", f"{PODS}/near/status", ours)
    # The API server loads a policy some time after the chart has installed it.
    eventually(lambda: not allowed("PATCH", f"{far_node}?dryRun=All", ours))
    for path, body in [
        (far_node, ours),
        (f"{PODS}/far/status", ours),
        (f"{PODS}/far/status", {"status": {"phase": "Failed"}}),
        (own_node, labels),
        (own_node, {"metadata": {"labels": {"name": None}}}),
        (own_node, {"status": {"allocatable": {"cpu": "1000"}}}),
        (f"{PODS}/near/status", labels),
        (f"{PODS}/near", ours),
    ]:
        assert not allowed("PATCH", path, body), (path, body)
    metric = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeMetric"}
    assert not allowed("POST", PATHS["NodeMetric"], metric | {"metadata": {"name": "elsewhere"}})
    assert not allowed("GET", "/api/v1/secrets", None)
    token = api.token_for("koordlet", NAMESPACE)  # one that names no node
    assert not allowed("PATCH", own_node, {"metadata": {"annotations": {keys.ALLOCATED_BY: "y"}}})


@pytest.fixture(scope="module")
def tenant(api):
    api.kubectl("create", "clusterrole", "tenant", "--verb=create,patch", "--resource=pods")
    api.kubectl(
        "create",
        "clusterrolebinding",
        "tenant",
        "--clusterrole=tenant",
        "--serviceaccount=default:tenant",
    )
    token = api.token_for("tenant")
    spec = {"containers": [{"name": "main", "image": "none"}]}
    probe = {"metadata": {"name": "probe", "labels": {QOS: "SYSTEM"}}, "spec": spec}

    def is_enforced():
        answer = api.request("POST", f"{PODS}?dryRun=All", probe, token=token)
        return "ValidatingAdmissionPolicy" in answer.get("message", "")

    # The API server loads a policy some time after the chart has installed it.
    eventually(is_enforced, what="the chart's admission policy")
    return token


@pytest.mark.parametrize(
    "claim",
    [
        {"labels": {QOS: "SYSTEM"}},
        {"labels": {QOS: "system"}},
        {"annotations": {keys.RESOURCE_STATUS: "{}"}},
        {"annotations": {keys.DEVICE_ALLOCATED: "{}"}},
    ],
)
def test_a_tenant_cannot_claim_the_system_class_or_write_results(node, api, tenant, claim):
    def create(name, metadata, path=f"{PODS}?"):
        spec = {"containers": [{"name": "main", "image": "none"}]}
        return api.request(
            "POST", path, {"metadata": {"name": name, **metadata}, "spec": spec}, token=tenant
        )

    assert create("honest", {"labels": LSR})["kind"] == "Pod"
    assert "ValidatingAdmissionPolicy" in create("sly", claim)["message"]
    assert api.request("PATCH", f"{PODS}/honest", {"metadata": claim}, token=tenant)["code"] == 403
    assert (
        create("trusted", claim, "/api/v1/namespaces/kube-system/pods?dryRun=All")["kind"] == "Pod"
    )
    api.request("PATCH", f"{PODS}/honest", {"metadata": claim})  # an administrator may
    unrelated = {"metadata": {"labels": {"a": "b"}}}
    assert api.request("PATCH", f"{PODS}/honest", unrelated, token=tenant)["kind"] == "Pod"


def test_the_cluster_role_may_migrate_only_once_it_is_told_to_and_takes_its_values(tmp_path):
    def render(**role):
        (values := tmp_path / "values.json").write_text(json.dumps({"clusterRole": role}))
        text = manifests.render("--set=clusterRole.enabled=true", f"--values={values}")
        found = filter(None, yaml.safe_load_all(text))
        return {one["kind"]: one for one in found if one["metadata"]["name"] == "koordlet-cluster"}

    assert "podmigrationjobs" not in str(render()["ClusterRole"])
    example = yaml.safe_load((DEPLOY.parent / "examples/cluster/descheduler.yaml").read_text())
    found = render(descheduler=example, yarn={"resourceManagers": ["http://a", "http://b"]})
    assert "podmigrationjobs" in str(found["ClusterRole"])
    config = parse_descheduling(found["ConfigMap"]["data"]["descheduling.yaml"].encode())
    assert config.overall.dry_run is True
    assert bool(config.balance)
    assert config.warnings == ()
    flags = found["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert "--descheduler-config=/config/descheduling.yaml" in flags
    assert "--yarn-resource-managers=http://a,http://b" in flags
