"""`koordlet plan` with profiles, quotas, gangs and distributed jobs, and its summary."""

import json

import pytest

from koordlet.api import keys
from koordlet.cli.planning import summary
from lab.cluster import fleet
from tests.support.cluster import BATCH_CPU
from tests.support.cluster_state import gpus

TWO_NODES = [*fleet.node("a", 64, 8), *fleet.node("b", 64, 8)]
PROFILE = {
    "apiVersion": "config.koordinator.sh/v1alpha1",
    "kind": "ClusterColocationProfile",
    "metadata": {"name": "batch"},
    "spec": {
        "namespaceSelector": {"matchLabels": {"tier": "batch"}},
        "qosClass": "BE",
        "priorityClassName": "koord-batch",
    },
}


@pytest.fixture
def run(plan):
    return lambda *objects: plan(json.dumps({"kind": "List", "items": objects}))


def nodes(pods):
    return {name: pod["node"] for name, pod in pods.items()}


def template(cards=1, labels=None):
    pod = fleet.pod("", gpus(cards), labels)
    return {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}


def job(kind, group, spec, **more):
    return {
        "apiVersion": f"{group}/v1",
        "kind": kind,
        "metadata": {"name": "j"},
        "spec": spec,
    } | more


def pytorch(workers=2, **more):
    roles = {"Master": {"template": template()}}
    roles["Worker"] = {"replicas": workers, "template": template()}
    return job("PyTorchJob", "kubeflow.org", {"pytorchReplicaSpecs": roles}, **more)


def test_it_ends_with_what_is_allocated_stranded_and_waiting(run, plan, capsys):
    pods = [fleet.pod("share", gpus(0.25) | {"cpu": 4, "memory": "8Gi"})]
    pods += (fleet.pod(f"large{n}", gpus(8) | {"cpu": 60}) for n in range(2))
    status, _ = run(*TWO_NODES, *pods)
    assert status == 1
    summary.show(plan.report["summary"])
    assert capsys.readouterr().out.splitlines()[1:] == [
        "Allocated: 8.25 of 16 GPUs (51.6%), 64 of 128 CPUs (50.0%),"
        " 8.0Gi of 512.0Gi of memory (1.6%)",
        "Stranded:  0.75 of 7.75 idle GPUs",
        "Waiting:   1 pod, for 8 GPUs, 60 CPUs",
    ]


def test_a_gang_is_placed_whole_or_not_at_all(run):
    members = [fleet.pod(f"{g}{n}", gpus(8), {keys.POD_GROUP: g}) for g in "xy" for n in range(3)]
    groups = fleet.pod_group("x", minMember=3), fleet.pod_group("y", minMember=2)
    _, pods = run(*TWO_NODES, *groups, *members)
    assert nodes(pods) == {"x0": "", "x1": "", "x2": "", "y0": "a", "y1": "b", "y2": ""}
    assert "the nodes have room for 2 of the 3 pods" in pods["x0"]["reason"]


def test_a_non_strict_gang_that_does_not_fit_keeps_nothing(run):
    notes = {keys.GANG_NAME: "x", keys.GANG_MINIMUM: "3", keys.GANG_MODE: "NonStrict"}
    members = [fleet.pod(f"x{n}", gpus(8), {}, notes) for n in range(3)]
    _, pods = run(*TWO_NODES, *members, fleet.pod("lone", gpus(8)))
    assert nodes(pods) == {"x0": "", "x1": "", "x2": "", "lone": "a"}


def test_a_gang_follows_the_network(run):
    blocks = {"a": "x", "b": "y", "c": "y"}
    fabric = [o for n, b in blocks.items() for o in fleet.node(n, 64, 8, labels={"Block": b})]
    spec = {keys.GANG_NETWORK: {"gatherStrategy": [{"layer": "Block", "strategy": "MustGather"}]}}
    members = [fleet.pod(f"w{n}", gpus(8), {keys.POD_GROUP: "w"}) for n in range(2)]
    group = fleet.pod_group("w", spec, minMember=2)
    _, pods = run(*fabric, fleet.network_topology("Block"), group, *members)
    assert nodes(pods) == {"w0": "b", "w1": "c"}


def test_quotas_share_the_cluster_whatever_the_order_of_the_files(run):
    quotas = [fleet.quota(name, {keys.GPU: 800}, {keys.GPU: 1600}) for name in "xy"]
    asked = [fleet.pod(f"{q}{n}", gpus(8), {keys.QUOTA_NAME: q}) for q in "xy" for n in range(2)]
    _, pods = run(*TWO_NODES, *quotas, *asked)
    assert nodes(pods) == {"x0": "a", "x1": "", "y0": "b", "y1": ""}
    assert "its quota is short: x uses" in pods["x1"]["reason"]


def test_a_higher_priority_is_placed_first(run):
    vip = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 7}
    asked = [fleet.pod(f"p{n}", gpus(8)) for n in range(2)]
    asked.append(fleet.pod("last", gpus(8), priorityClassName="vip"))
    _, pods = run(*TWO_NODES, vip | {"metadata": {"name": "vip"}}, *asked)
    assert nodes(pods) == {"p0": "b", "p1": "", "last": "a"}


def test_a_profile_turns_its_namespaces_pods_into_batch_work(run):
    offering = fleet.node("offering", more={BATCH_CPU: "8000"})
    namespace = {"kind": "Namespace", "metadata": {"name": "jobs", "labels": {"tier": "batch"}}}
    asked = fleet.pod("job", {"cpu": 6})
    asked["metadata"]["namespace"] = "jobs"
    again = asked | {"metadata": asked["metadata"] | {"name": "again"}}
    _, pods = run(
        *TWO_NODES, *offering, PROFILE, namespace, asked, again, fleet.pod("web", {"cpu": 6})
    )
    assert pods["job"]["node"] == "offering"
    assert pods["job"]["passedOver"]["a"] == f"it has no {BATCH_CPU}"
    assert not pods["again"]["admitted"]
    assert pods["web"]["admitted"]


def test_a_profile_that_the_webhook_could_not_apply_refuses_only_its_pods(run):
    broken = PROFILE | {
        "spec": {"selector": {"matchLabels": {"a": "b"}}, "priorityClassName": "no"}
    }
    _, pods = run(*TWO_NODES, broken, fleet.pod("p", {}, {"a": "b"}), fleet.pod("q", {}))
    assert pods["p"]["reason"] == "ClusterColocationProfile batch: no PriorityClass no"
    assert pods["q"]["admitted"]


def test_an_annotation_that_has_no_effect_is_named(run):
    notes = {"gang.scheduling.koordinator.sh/min-availble": "2", keys.GANG_NETWORK: {}}
    _, pods = run(*TWO_NODES, fleet.pod("p", {}, {}, notes | {"notkoordinator.sh/x": "1"}))
    misspelt, lone = pods["p"]["warnings"]
    assert misspelt.endswith("min-availble; did you mean min-available?")
    assert lone.endswith("is ignored: the pod is in no gang")


JOB_SET = {
    "replicas": 2,
    "template": {"spec": {"parallelism": 3, "completions": 2, "template": template()}},
}
RAY_GROUP = {
    "groupName": "gpu",
    "replicas": 1,
    "minReplicas": 2,
    "numOfHosts": 2,
    "template": template(),
}
RAY = {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [RAY_GROUP]}
LEADER_WORKER = {"replicas": 2, "leaderWorkerTemplate": {"size": 3, "workerTemplate": template()}}


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        (pytorch(), {"master": 1, "worker": 2}),
        (job("JobSet", "jobset.x-k8s.io", {"replicatedJobs": [{"name": "w"} | JOB_SET]}), {"w": 4}),
        (job("RayJob", "ray.io", {"rayClusterSpec": RAY}), {"head": 1, "gpu": 4}),
        (
            job("LeaderWorkerSet", "leaderworkerset.x-k8s.io", LEADER_WORKER),
            {"leader": 2, "worker": 4},
        ),
        (pytorch(status={"conditions": [{"type": "Succeeded", "status": "True"}]}), {}),
    ],
    ids=["PyTorchJob", "JobSet", "RayJob", "LeaderWorkerSet", "one that has ended"],
)
def test_a_distributed_job_makes_the_pods_of_each_role(run, plan, workload, expected):
    status, pods = run(*TWO_NODES, workload)
    roles = [name.split("-")[1] for name in pods]
    assert status == 0
    assert {role: roles.count(role) for role in roles} == expected
    assert plan.report["summary"]["allocated"]["gpus"] == len(pods)


def test_in_a_dump_a_jobs_pods_are_counted_once(run):
    made = fleet.pod("j-master-0", gpus(1), {"training.kubeflow.org/job-name": "j"})
    assert list(run(*TWO_NODES, pytorch(), made)[1]) == ["j-master-0"]


@pytest.mark.parametrize(
    ("workload", "error"),
    [
        (pytorch("many"), "spec.pytorchReplicaSpecs.Worker.replicas: expected a whole number"),
        (pytorch(10**9), "the limit is 10000"),
        (job("JobSet", "jobset.x-k8s.io", {}), "spec.replicatedJobs: missing"),
    ],
)
def test_a_malformed_job_is_an_error_that_names_the_field(run, workload, error):
    status, message = run(*TWO_NODES, workload)
    assert status == 2
    assert error in message


def test_of_a_large_cluster_only_a_few_nodes_are_compared(run):
    many = [fleet.node(f"n{n:03}")[-1] for n in range(101)]
    _, pods = run(*many, fleet.pod("p", {"cpu": 1}), fleet.pod("huge", {"cpu": 99}))
    assert len(pods["p"]["passedOver"]) == 9
    assert len(pods["huge"]["passedOver"]) == 10


def places_in(value, path=()):
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    for key, inner in entries:
        yield (*path, key)
        if isinstance(inner, dict | list):
            yield from places_in(inner, (*path, key))


def one_of_everything():
    ports = [{"containerPort": 80, "hostPort": 80}]
    pod = fleet.pod("p", gpus(1) | {"cpu": 1}, {keys.POD_GROUP: "g", keys.QUOTA_NAME: "q"})
    pod["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "j", "controller": True}]
    pod["metadata"]["creationTimestamp"] = "2030-01-01T00:00:00Z"
    pod["spec"]["containers"][0]["ports"] = ports
    pod["spec"] |= {"volumes": [{"emptyDir": {}}], "schedulingGates": [{"name": "x"}]}
    pod["spec"] |= {"affinity": {"podAffinity": {}}, "priorityClassName": "high"}
    pod["status"] = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
    selector = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "Exists"}]}
    specs = {
        "LimitRange": {"limits": [{"default": {"cpu": 1}}]},
        "ResourceQuota": {"hard": {"cpu": 1}, "scopes": ["Terminating"], "scopeSelector": selector},
        "ElasticQuotaProfile": {"quotaName": "top", "nodeSelector": {"matchLabels": {"name": "a"}}},
        "ClusterColocationProfile": {"priorityClassName": "koord-batch", "probability": "100%"},
    }
    return [
        pod,
        fleet.quota("q", {"cpu": 1}, {"cpu": 2}),
        fleet.pod_group("g", {keys.GANG_NETWORK: {"gatherStrategy": []}}, minMember=1),
        fleet.network_topology("Block"),
        {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1},
        *({"kind": kind, "metadata": {"name": "x"}, "spec": spec} for kind, spec in specs.items()),
        job("RayJob", "ray.io", {"rayClusterSpec": {"headGroupSpec": {"template": template()}}}),
    ]


@pytest.mark.parametrize("junk", [None, 7, "text", [7], {"a": []}])
def test_a_wrong_value_anywhere_gives_a_plan_or_a_clear_error(run, junk):
    node = fleet.node("a")[-1]
    for path in places_in(one_of_everything()):
        objects = parent = one_of_everything()
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = junk
        status, answer = run(node, *objects)
        assert isinstance(answer, dict) or status == 2, (path, answer)
        assert "internal" not in str(answer), path
