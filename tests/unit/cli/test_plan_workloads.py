"""Which pods `koordlet plan` finds in its files, and what it says of others' resources."""

import json
from pathlib import Path

import pytest

NODE = Path(__file__).parents[3] / "examples/nodes/4-gpu-server.yaml"
TEMPLATE = {"spec": {"containers": [{"name": "main"}]}}


def workload(kind, name, owner=None, status=None, api_version=None, **spec):
    metadata = {"name": name}
    if owner:
        owner_kind, owner_name = owner.split("/")
        metadata["ownerReferences"] = [{"kind": owner_kind, "name": owner_name, "controller": True}]
    if kind == "Pod":
        spec = TEMPLATE["spec"]
    elif kind == "CronJob":
        spec = {"jobTemplate": {"spec": {"template": TEMPLATE, **spec}}}
    else:
        spec = {"template": TEMPLATE, **spec}
    fields = {"apiVersion": api_version, "metadata": metadata, "spec": spec, "status": status}
    return {"kind": kind, **fields}


def pod(name, owner=None, phase="Running"):
    return workload("Pod", name, owner, {"phase": phase})


def job(status=None, **spec):
    return workload("Job", "job", status=status, **spec)


DEPLOYMENT = workload("Deployment", "web", replicas=2)
REPLICA_SET = workload("ReplicaSet", "web-5d9", "Deployment/web", replicas=2)
WEB_A = pod("web-5d9-a", "ReplicaSet/web-5d9")
WEB_B = pod("web-5d9-b", "ReplicaSet/web-5d9")
CASES = {
    "get all": ([WEB_A, WEB_B, DEPLOYMENT, REPLICA_SET], ["web-5d9-a", "web-5d9-b"]),
    "get deploy,pods": ([DEPLOYMENT, WEB_A, WEB_B], ["web-5d9-a", "web-5d9-b"]),
    "get deploy,rs": ([DEPLOYMENT, REPLICA_SET], ["web-0", "web-1"]),
    "get rs,pods": ([REPLICA_SET, WEB_A], ["web-5d9", "web-5d9-a"]),
    "a replica is missing": ([DEPLOYMENT, REPLICA_SET, WEB_A], ["web", "web-5d9-a"]),
    "a failed pod is replaced": (
        [DEPLOYMENT, WEB_A, pod("web-5d9-b", "ReplicaSet/web-5d9", "Failed")],
        ["web", "web-5d9-a", "web-5d9-b"],
    ),
    "an owner in another namespace is another": (
        [DEPLOYMENT | {"metadata": {"name": "web", "namespace": "other"}}, WEB_A],
        ["web-0", "web-1", "web-5d9-a"],
    ),
    "a StatefulSet's free ordinals": (
        [workload("StatefulSet", "db", replicas=3), pod("db-1", "StatefulSet/db")],
        ["db-0", "db-2", "db-1"],
    ),
    "a DaemonSet's pod": ([workload("DaemonSet", "ds"), pod("ds-a", "DaemonSet/ds")], ["ds-a"]),
    "a CronJob's run": (
        [
            workload("CronJob", "night"),
            workload("Job", "night-291", "CronJob/night"),
            pod("night-291-a", "Job/night-291"),
        ],
        ["night-291-a"],
    ),
    "another project's workload": (
        [
            workload("Rollout", "web", api_version="argoproj.io/v1alpha1"),
            workload("ReplicaSet", "web-5d9", "Rollout/web"),
            WEB_A,
        ],
        ["web-5d9-a"],
    ),
    "owners in a circle": ([workload("Deployment", "web", "Deployment/web")], ["web"]),
    "fewer completions": ([job(parallelism=8, completions=2)], ["job-0", "job-1"]),
    "more completions": ([job(completions=5000)], ["job"]),
    "one completion is left": ([job({"succeeded": 4}, parallelism=3, completions=5)], ["job"]),
    "a work queue has drained": ([job({"succeeded": 1}, parallelism=3)], []),
    "a Job has failed": ([job({"conditions": [{"type": "Failed", "status": "True"}]})], []),
    "a CronJob's completions": ([workload("CronJob", "c", parallelism=8, completions=1)], ["c"]),
    "two kinds with one name": (
        [workload("Deployment", "app"), workload("CronJob", "app"), pod("app-cronjob")],
        ["app", "app-cronjob-0", "app-cronjob"],
    ),
    "generated names": ([job() | {"metadata": {"generateName": "app-"}}] * 2, ["app", "app-0"]),
    "no names": ([job() | {"metadata": None}] * 2, ["pod-0", "pod-1"]),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_each_pod_is_counted_once(plan, objects, expected):
    status, _ = plan(NODE, json.dumps({"kind": "List", "items": objects}))
    assert status == 0
    assert [one["name"] for one in plan.report["pods"]] == expected


def test_of_an_object_given_twice_the_last_counts(plan):
    _, pods = plan(NODE, json.dumps(DEPLOYMENT), json.dumps(workload("Deployment", "web")))
    assert list(pods) == ["web"]
    assert plan.report["warnings"] == [
        "standard input: Deployment web is given twice; the last counts"
    ]


def asking_for(resource, name="p"):
    containers = [{"name": "main", "resources": {"limits": {resource: 1}}}]
    metadata = {"name": name, "uid": "same"}
    return json.dumps({"kind": "Pod", "metadata": metadata, "spec": {"containers": containers}})


def test_copies_of_a_dumped_pod_get_cards_of_their_own(plan):
    _, pods = plan(NODE, asking_for("nvidia.com/gpu", "a"), asking_for("nvidia.com/gpu", "b"))
    assert [one["deviceAllocated"]["gpu"][0]["minor"] for one in pods.values()] == [0, 1]


def test_too_many_replicas_are_refused_at_once(plan):
    status, error = plan(NODE, json.dumps(workload("Deployment", "web", replicas=2**31 - 1)))
    assert status == 2
    assert "the limit is 10000" in error


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [
        ("flink.apache.org/v1beta1", "FlinkDeployment"),
        ("batch.volcano.sh/v1alpha1", "Job"),
        ("longhorn.io/v1beta2", "Node"),
        ("metrics.k8s.io/v1beta1", "NodeMetrics"),
        ("devices.kubeedge.io/v1beta1", "Device"),
        ("resources.teleport.dev/v1", "AccessList"),
    ],
)
def test_another_projects_kind_is_skipped(plan, api_version, kind):
    other = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": {"a": 1}}
    status, pods = plan(NODE, json.dumps(other), json.dumps(pod("p")))
    assert status == 0
    assert list(pods) == ["p"]
    assert plan.report["warnings"] == [f"standard input: {kind} x is skipped: it has no pods"]


@pytest.mark.parametrize(
    ("resource", "reason"),
    [
        ("koordinator.sh/gpus", "; did you mean koordinator.sh/gpu?"),
        ("nvidia.com/gpus", "; did you mean nvidia.com/gpu?"),
        ("kubernetes.io/batch-cpus", "; did you mean kubernetes.io/batch-cpu?"),
        ("koordinator.sh/teapot", ""),
        ("gpu", ""),
        ("nvidia.com/mig-1g.10gb", ""),
    ],
)
def test_a_resource_that_the_node_lacks_is_refused(plan, resource, reason):
    status, pods = plan(NODE, asking_for(resource))
    assert status == 1
    assert pods["p"]["reason"] == f"this node has no '{resource}'{reason}"


@pytest.mark.parametrize("resource", ["koordinator.sh/gpus", "nvidia.com/mig-1g.10gb"])
def test_over_several_nodes_it_is_refused_too(plan, resource):
    status, pods = plan(NODE, NODE.with_name("8-gpu-server.yaml"), asking_for(resource))
    assert status == 1
    assert resource in pods["p"]["passedOver"]["4-gpu-server"]


@pytest.mark.parametrize("resource", ["nvidia.com/mig-1g.10gb", "example.com/Dongle"])
def test_the_node_object_says_which_resources_there_are(plan, resource):
    def node_with(name):
        return json.dumps({"kind": "Node", "status": {"allocatable": {name: 7}}})

    status, pods = plan(NODE, node_with(resource), asking_for(resource))
    assert status == 0
    assert pods["p"]["warnings"] == []
    assert plan(NODE, node_with("cpu"), asking_for(resource))[0] == 1


def test_without_a_node_object_a_plugins_resource_is_admitted_with_a_warning(plan):
    status, pods = plan(NODE, asking_for("example.com/dongle"))
    assert status == 0
    assert pods["p"]["warnings"] == [
        "'example.com/dongle' is not checked: the files have no Node that lists it"
    ]
