"""Migration and LowNodeLoad, with the real scheduler and the real Deployment controller."""

import json
import threading
import time
from pathlib import Path

import pytest

from koordlet.api import keys
from lab.cluster import fleet
from lab.process import eventually
from tests.support.descheduler import descheduling
from tests.support.role import MIGRATIONS, PATIENT_S, RESERVATIONS
from tests.support.waiting import becomes, stays

EXAMPLE = Path(__file__).parents[2] / "examples/cluster/descheduler.yaml"
UNHURRIED = {"objectLimiters": {"workload": {"duration": "0s"}}}
DIRECT = UNHURRIED | {"defaultJobMode": "EvictDirectly"}
HOT = {"highThresholds": {"cpu": 60}, "lowThresholds": {"cpu": 30}}
PROD = {"ProdHighThresholds": {"cpu": 40}, "ProdLowThresholds": {"cpu": 20}}
AT_ONCE = {"anomalyCondition": {"consecutiveAbnormalities": 1}}


def configured(*args, **more):
    return pytest.mark.scoring("", descheduling(*args, **more))


@pytest.fixture
def kubelet(cluster):
    """Every pod that has a node becomes ready."""
    stopped = threading.Event()

    def play():
        while not stopped.wait(0.2):
            pods = cluster.pods().items()
            cluster.start(
                *(
                    n
                    for n, p in pods
                    if "nodeName" in p["spec"] and p["status"]["phase"] == "Pending"
                )
            )

    (thread := threading.Thread(target=play)).start()
    yield
    stopped.set()
    thread.join()


def deploy(cluster, name, replicas, cpus=1, **spec):
    """Returns its pods' names, once they all have a node."""
    cluster.start_controllers()
    pod = fleet.pod(name, {"cpu": cpus}, {"app": name}, terminationGracePeriodSeconds=0, **spec)
    template = {"metadata": {"labels": {"app": name}}, "spec": pod["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    cluster.create(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
    )
    becomes(
        lambda: sum(pod_name.startswith(f"{name}-") for pod_name in cluster.running()),
        replicas,
        PATIENT_S,
    )
    return sorted(pod_name for pod_name in cluster.running() if pod_name.startswith(f"{name}-"))


def bare(cluster, *names, **more):
    more |= {"terminationGracePeriodSeconds": 0}
    return [cluster.place(name, {"cpu": 1}, **more) and name for name in names]


def migrate(cluster, *pods, **spec):
    about = {"apiVersion": "scheduling.koordinator.sh/v1alpha1", "kind": "PodMigrationJob"}
    for pod in pods:
        ref = {"podRef": {"namespace": "default", "name": pod}}
        cluster.create(about | {"metadata": {"name": pod}, "spec": ref | spec})


def jobs(cluster):
    """Their statuses, by their pod's name."""
    listed = cluster.api.request("GET", MIGRATIONS)["items"]
    return {job["spec"]["podRef"]["name"]: job.get("status", {}) for job in listed}


def says(cluster, pod, phase, words=""):
    def read():
        status = jobs(cluster)[pod]
        return status.get("phase"), words if words in json.dumps(status) else status

    becomes(read, (phase, words), PATIENT_S)
    return jobs(cluster)[pod]


def phases(cluster):
    return sorted(status.get("phase", "") for status in jobs(cluster).values())


def nodes_of(cluster, prefix):
    return sorted(
        p["spec"].get("nodeName", "") for n, p in cluster.pods().items() if n.startswith(prefix)
    )


def test_with_no_configuration_nothing_is_moved(cluster):
    cluster.add_nodes(a=(8, 0))
    migrate(cluster, *bare(cluster, "p", notes={keys.EVICT_ANYWAY: ""}), mode="EvictDirectly")
    stays(lambda: (jobs(cluster), cluster.running()), ({"p": {}}, {"p"}), 1.5)


@configured(UNHURRIED)
def test_room_is_reserved_first_and_the_new_pod_takes_it(cluster, kubelet):
    cluster.add_nodes(a=(8, 0))
    pod, other, _ = deploy(cluster, "web", 3)
    migrate(cluster, pod)
    says(cluster, pod, "Running", "0/1 nodes are available")
    assert pod in cluster.running()
    cluster.change_leader()
    cluster.add_nodes(b=(8, 0))
    status = says(cluster, pod, "Succeeded")
    assert status["nodeName"] == "b"
    assert nodes_of(cluster, "web") == ["a", "a", "b"]
    assert cluster.bound(status["podRef"]["name"]).node == "b"
    assert cluster.evictions().count(pod) == 1
    assert "Evicted from a" in cluster.events(pod)["Migrated"]

    cluster.api.request("PATCH", "/api/v1/nodes/b", {"spec": {"unschedulable": True}})
    migrate(cluster, other, ttl="4s")
    says(cluster, other, "Failed", "its time ran out")
    assert other in cluster.running()
    becomes(lambda: len(cluster.api.request("GET", RESERVATIONS)["items"]), 1)  # the spent one


@configured(UNHURRIED)
def test_what_must_not_move_fails_with_the_cause(cluster, kubelet):
    cluster.add_nodes(a=(16, 0))
    causes = {
        bare(cluster, "bare")[0]: "evictAllBarePods is off",
        deploy(cluster, "single", 1)[0]: "its workload has 1 replicas",
        deploy(cluster, "scratch", 2, volumes=[{"name": "v", "emptyDir": {}}])[0]: "local storage",
        "absent": "there is no pod default/absent",
    }
    migrate(cluster, *causes)
    for pod, cause in causes.items():
        says(cluster, pod, "Failed", cause)
    migrate(cluster, "odd", mode="Teleport")
    says(cluster, "odd", "Failed", "spec.mode: expected one of")
    assert len(cluster.running()) == 4


@configured(UNHURRIED)
def test_a_disruption_budget_and_a_pause_hold_a_job_up(cluster, kubelet):
    cluster.add_nodes(a=(8, 0))
    pod = deploy(cluster, "web", 3)[0]
    eventually(lambda: cluster.pod(pod)["status"]["phase"] == "Running")
    cluster.guard({"app": "web"}, allowed=0)
    migrate(cluster, pod, mode="EvictDirectly", paused=True)
    stays(lambda: jobs(cluster), {pod: {}}, 1)
    cluster.api.request("PATCH", f"{MIGRATIONS}/{pod}", {"spec": {"paused": False}})
    says(cluster, pod, "Running", "disruption budget")
    cluster.guard({"app": "web"}, allowed=1)
    says(cluster, pod, "Succeeded")


SOFT = DIRECT | {"evictionPolicy": "SoftEviction", "EvictAllBarePods": True}  # so jobs stay Running


@pytest.mark.parametrize(
    ("cap", "running"),
    [
        pytest.param("maxMigratingPerNode", 2, marks=configured(SOFT)),
        pytest.param(
            "maxMigratingGlobally", 1, marks=configured(SOFT | {"MaxMigratingGlobally": 1})
        ),
        pytest.param(
            "maxMigratingPerNamespace",
            3,
            marks=configured(SOFT | {"maxMigratingPerNode": 0, "maxMigratingPerNamespace": 3}),
        ),
    ],
)
def test_caps_hold_across_a_change_of_leader_and_the_lowest_priority_goes_first(
    cluster, cap, running
):
    cluster.add_nodes(a=(8, 0))
    names = [
        bare(cluster, word, priorityClassName=f"koord-{word}", labels={keys.QOS_CLASS: "LS"})[0]
        for word in ("prod", "free", "mid", "batch")
    ]
    config = cluster.stand_down()
    migrate(cluster, *names)
    cluster.configure(*config)
    expected = dict.fromkeys(["free", "batch", "mid"][:running], "Running")
    says(cluster, "prod", "Pending", f"{cap} is {running}")
    cluster.change_leader()
    stays(
        lambda: {n: s["phase"] for n, s in jobs(cluster).items() if s["phase"] != "Pending"},
        expected,
        1,
    )
    becomes(
        lambda: "initiator" in cluster.pod("free")["metadata"]["annotations"][keys.SOFT_EVICTION],
        True,
    )
    cluster.delete("free")
    says(cluster, "free", "Succeeded")
    becomes(lambda: phases(cluster).count("Running"), running)


@configured(
    SOFT
    | {"maxMigratingPerNode": 0, "maxMigratingPerWorkload": 2, "maxUnavailablePerWorkload": "10%"}
)
def test_a_tenth_of_five_replicas_is_one_and_not_none(cluster):
    cluster.add_nodes(a=(8, 0))
    first, second, *rest, late = deploy(cluster, "web", 5)
    cluster.start(first, second, *rest)
    migrate(cluster, first, second)
    for pod in (first, second):
        says(cluster, pod, "Pending", "maxUnavailablePerWorkload is 1")
    cluster.start(late)
    becomes(lambda: phases(cluster), ["Pending", "Running"])
    stays(lambda: phases(cluster), ["Pending", "Running"], 1)


@configured(
    SOFT | {"maxMigratingPerNode": 3, "maxMigratingPerWorkload": 2, "maxUnavailablePerWorkload": 3}
)
def test_the_pods_of_one_job_go_together(cluster):
    cluster.add_nodes(a=(16, 0))
    for job in "xy":
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": job,
            "uid": job,
            "controller": True,
        }
        for n in range(4):
            pod = fleet.pod(f"{job}{n}", {"cpu": 1}, notes={keys.DELETION_COST: str(n)})
            pod["metadata"]["ownerReferences"] = [owner]
            cluster.start(cluster.bound(cluster.create(pod)["metadata"]["name"]) and f"{job}{n}")
    migrate(cluster, "y3")
    says(cluster, "y3", "Running")
    config = cluster.stand_down()
    migrate(cluster, "x0", "x1", "y1", "y2")
    cluster.configure(*config)
    says(cluster, "y2", "Pending", "maxMigratingPerWorkload is 2")
    says(cluster, "x1", "Pending", "maxMigratingPerNode is 3")
    assert {name for name, status in jobs(cluster).items() if status["phase"] == "Running"} == {
        "y3",
        "y1",
        "x0",
    }


@configured(SOFT | {"MaxMigratingGlobally": 1})
def test_of_equal_pods_the_one_with_the_newest_job_goes_first(cluster):
    cluster.add_nodes(a=(8, 0))
    bare(cluster, "early", "late")
    config = cluster.stand_down()
    migrate(cluster, "early")
    created_s = int(time.time())
    becomes(lambda: int(time.time()) > created_s, True)  # times are kept to the second
    migrate(cluster, "late")
    cluster.configure(*config)
    says(cluster, "late", "Running")
    says(cluster, "early", "Pending", "maxMigratingGlobally")


LIMITED = {"duration": "1h", "maxMigrating": 1}


@pytest.mark.parametrize(
    "scope",
    [
        pytest.param(
            scope,
            marks=configured(DIRECT | {"evictionPolicy": "Delete", "objectLimiters": limiters}),
        )
        for scope, limiters in (
            ("workload", {"workload": LIMITED}),
            ("namespace", {"workload": {"duration": "0s"}, "namespace": LIMITED}),
        )
    ],
)
def test_rate_limits_hold_for_jobs_that_start_together_and_for_a_new_leader(
    cluster, kubelet, scope
):
    cluster.add_nodes(a=(8, 0))
    pods = deploy(cluster, "web", 4)[:2]
    eventually(lambda: all(pod["status"]["phase"] == "Running" for pod in cluster.pods().values()))
    config = cluster.stand_down()
    migrate(cluster, *pods)
    cluster.configure(*config)
    becomes(lambda: phases(cluster), ["Running", "Succeeded"], PATIENT_S)
    (spared,) = cluster.running() & set(pods)
    says(cluster, spared, "Running", f"its {scope} may lose one pod in 3600s")
    cluster.change_leader()
    stays(lambda: spared in cluster.running(), True, 2)


def heat(cluster, pods, cpus, **others):
    """`pods` is what each uses, on the node `hot`."""
    cluster.add_nodes(**dict.fromkeys(others, (16, 0)))
    for name, used in others.items():
        cluster.measure(name, used)
    cluster.measure("hot", cpus, pods=pods)


@configured(UNHURRIED, HOT | AT_ONCE)
def test_the_smallest_pod_that_cures_a_node_moves_and_then_all_is_still(cluster, kubelet):
    cluster.add_nodes(hot=(16, 0))
    large, enough, small = deploy(cluster, "web", 3)
    heat(cluster, {large: 5, enough: 3, small: 1}, 12, warm=6, cool=2)
    assert says(cluster, enough, "Succeeded")["nodeName"] == "cool"
    assert "hot uses 75% of its cpu" in cluster.events(enough)["Migrated"]
    cluster.measure("hot", 11, pods={large: 5, small: 1})  # a mean that still has most of it
    stays(lambda: list(jobs(cluster)), [enough], 2.5)


@configured(UNHURRIED, HOT | AT_ONCE)
def test_nothing_moves_on_stale_metrics_or_to_a_node_that_it_would_make_hot(cluster, kubelet):
    cluster.add_nodes(hot=(16, 0))
    pods = dict.fromkeys(deploy(cluster, "web", 2), 6)
    heat(cluster, pods, 13, cool=4)
    becomes(lambda: cluster.replica.scrape().get("koordlet_cluster_balance_nodes", state="hot"), 1)
    stays(lambda: jobs(cluster), {}, 1.5)
    cluster.measure("hot", 13, age_s=200, pods=pods)
    becomes(
        lambda: cluster.replica.scrape().get("koordlet_cluster_balance_nodes", state="stale"), 1
    )
    cluster.measure("cool", 1)
    stays(lambda: jobs(cluster), {}, 1.5)
    cluster.measure("hot", 13, pods=pods)
    becomes(lambda: phases(cluster), ["Succeeded"], PATIENT_S)


@configured(UNHURRIED, HOT | PROD | AT_ONCE)
def test_prod_thresholds_move_only_prod_pods(cluster, kubelet):
    cluster.add_nodes(hot=(16, 0))
    prod = deploy(cluster, "web", 2, priorityClassName="koord-prod")
    batch = deploy(cluster, "job", 2, priorityClassName="koord-batch")
    heat(cluster, {prod[0]: 3, prod[1]: 4} | dict.fromkeys(batch, 1), 9, cool=1)
    says(cluster, prod[0], "Succeeded")
    assert list(jobs(cluster)) == [prod[0]]
    assert "for Prod pods" in cluster.events(prod[0])["Migrated"]


@configured(SOFT, HOT | AT_ONCE, MaxNoOfPodsToEvictTotal=2)
def test_one_pass_moves_no_more_than_the_total(cluster):
    cluster.add_nodes(hot=(16, 0))
    heat(cluster, dict.fromkeys(bare(cluster, *"abcdef"), 1), 15, cool=0)
    becomes(lambda: phases(cluster), ["Running"] * 2, PATIENT_S)
    stays(lambda: phases(cluster), ["Running"] * 2, 1.5)


@pytest.mark.scoring("", EXAMPLE.read_text().replace("120s", "200ms"))
def test_the_example_is_a_dry_run(cluster, kubelet):
    cluster.add_nodes(hot=(16, 0))
    pods = deploy(cluster, "web", 3)
    heat(cluster, dict.fromkeys(pods, 4), 14, cool=1)
    becomes(
        lambda: "would be moved to cool: hot uses 88%" in cluster.replica.log(), True, PATIENT_S
    )
    migrate(cluster, pods[0])
    says(cluster, pods[0], "Aborted", "would be moved from hot")
    assert cluster.running() == set(pods)
    assert list(jobs(cluster)) == pods[:1]
    assert "ignored" not in cluster.replica.log()
