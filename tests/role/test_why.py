"""`koordlet why` for pending pods, `koordlet status` and `kubectl get`, on a real control plane."""

import json
import subprocess

import pytest

from koordlet.api import keys
from lab.cluster import fleet
from lab.koordlet import COMMAND
from tests.support.cluster import BATCH_CPU, PODS
from tests.support.pods import LSR
from tests.support.waiting import becomes

NOWHERE = "nodes are available"


@pytest.fixture
def koordlet(cluster, tmp_path):
    def run(*words, kubeconfig=cluster.api.kubeconfig):
        flags = f"--kubeconfig={kubeconfig}", f"--state-dir={tmp_path}", "--config=/dev/null"
        return subprocess.run(
            [*COMMAND, *words, *flags], capture_output=True, text=True, check=False
        )

    return run


@pytest.fixture
def why(koordlet):
    def first_wait(name):
        done = koordlet("why", f"default/{name}", "-o", "json")
        assert done.returncode == 0, done.stderr
        wait = json.loads(done.stdout)["waitsFor"][0]
        print(wait)
        return wait["kind"], f"{wait['reason']} {wait['remedy']}"

    return first_wait


def a_quarter_on_each_of_four_nodes(cluster):
    cluster.add_nodes(**dict.fromkeys("abcd", (32, 8)))
    for node in "abcd":
        cluster.place(f"small-{node}", {keys.GPU: 25}, nodeSelector={"name": node})


def test_scattered_gpus_are_explained_in_the_name_that_the_pod_used(cluster, why, koordlet):
    a_quarter_on_each_of_four_nodes(cluster)
    cluster.refuse("Insufficient koordinator.sh/gpu-core", "train", {keys.GPU: 800})
    kind, text = why("train")
    assert kind == "fragmented-gpus"
    assert text == (
        "It asks for koordinator.sh/gpu 800, and 31 of 32 GPUs are idle, but they are scattered:"
        " no node has 8 with room. It would fit on a without default/small-a."
    )
    assert koordlet("why", "train").stdout.startswith("default/train has been pending for ")

    cluster.delete("small-a")
    assert cluster.bound("train").node == "a"
    assert "default/train is on the node a" in koordlet("why", "default/train").stderr


def test_gpus_that_are_too_small_or_too_few(cluster, why):
    cluster.add_nodes(a=(32, 4))
    cluster.refuse("no GPU here has that much memory", "huge", {keys.GPU_MEMORY: "100Gi"})
    kind, text = why("huge")
    assert kind == "gpu-size"
    assert text.startswith(
        "It asks for koordinator.sh/gpu-memory 100Gi, and the largest GPU has 80"
    )

    cluster.place("first", {keys.GPU: 300})
    cluster.refuse(NOWHERE, "second", {keys.GPU_RATIO: 200})
    kind, text = why("second")
    assert kind == "gpu-capacity"
    assert text.startswith(f"It asks for {keys.GPU_RATIO} 200, and 1 of 4 GPUs are idle.")

    cluster.refuse("Insufficient nvidia.com/gpu", "whole", {"nvidia.com/gpu": 1})
    assert "Without a device plugin, ask for koordinator.sh/gpu" in why("whole")[1]


def test_a_quota_and_a_gang(cluster, why):
    cluster.add_nodes(a=(16, 0))
    cluster.create(fleet.quota("team", {"cpu": 1}, {"cpu": 2}))
    cluster.refuse("quota", "greedy", {"cpu": 3}, {keys.QUOTA_NAME: "team"})
    kind, text = why("greedy")
    assert kind == "quota"
    assert "team uses cpu 0 of its" in text

    cluster.create(fleet.pod_group("job", minMember=3))
    cluster.create(fleet.pod("member", {"cpu": 1}, {keys.POD_GROUP: "job"}))
    kind, text = why("member")
    assert kind == "gang"
    assert "default/job has 1 of the 3 pods that it needs" in text


def test_topology_load_and_selectors(cluster, why):
    cluster.add_nodes(a=(16, 0))
    one_zone = {keys.NUMA_TOPOLOGY_SPEC: {"numaTopologyPolicy": "SingleNUMANode"}}
    cluster.refuse(NOWHERE, "wide", {"cpu": 10, "memory": "1Gi"}, LSR, one_zone)
    kind, text = why("wide")
    assert kind == "topology"
    assert "NUMA node 0 has 8 CPUs" in text

    cluster.refuse(NOWHERE, "picky", {"cpu": 1}, nodeSelector={"name": "b"})
    assert why("picky")[0] == "node-selection"

    cluster.measure("a", 15)
    cluster.refuse("too high", "late", {"cpu": 1})
    kind, text = why("late")
    assert kind == "load"
    assert "allows 65%" in text


def test_batch_capacity_is_told_in_the_cpu_that_a_profile_translated(cluster, why):
    cluster.add_nodes(a=fleet.node("a", more={BATCH_CPU: "1500"}))
    spec = {"selector": {"matchLabels": {"tier": "batch"}}, "priorityClassName": "koord-batch"}
    about = {"apiVersion": "config.koordinator.sh/v1alpha1", "kind": "ClusterColocationProfile"}
    cluster.create(about | {"metadata": {"name": "jobs"}, "spec": spec})
    job = fleet.pod("job", {"cpu": 4}, {"tier": "batch"})
    becomes(lambda: BATCH_CPU in str(cluster.api.request("POST", f"{PODS}?dryRun=All", job)), True)
    cluster.create(job)
    kind, text = why("job")
    assert kind == "batch-capacity"
    assert text.startswith(f"It asks for cpu 4, which its profile turns into {BATCH_CPU}")
    assert "Ask for at most 1500m" in text
    assert "koord-batch" in cluster.api.kubectl("get", "clustercolocationprofiles")


def test_a_pod_for_a_scheduler_that_is_not_running(cluster, why):
    cluster.add_nodes(a=(16, 0))
    cluster.create(fleet.pod("lost", {"cpu": 1}, schedulerName="nobody"))
    assert why("lost") == (
        "scheduler",
        "Some node has room for it, and nobody has not tried it yet."
        " Check that a scheduler of that name is running.",
    )
    cluster.create(fleet.pod("large", {"cpu": 20}, schedulerName="nobody"))
    assert why("large")[0] == "capacity"


def test_missing_rights_and_an_unknown_pod_are_named(cluster, koordlet):
    assert "the cluster has no pod default/web" in koordlet("why", "default/web").stderr
    nobody = cluster.api.kubeconfig_for("nobody")
    for words in (["why", "default/web"], ["status"]):
        done = koordlet(*words, kubeconfig=nobody)
        assert done.returncode == 1
        assert done.stderr.startswith("koordlet: missing permission to ")
        assert done.stderr.count("\n") == 1


def test_status_maps_the_gpus_and_names_silent_daemons_and_waiting_pods(cluster, koordlet):
    cluster.add_nodes(a=(32, 4), b=(8, 4), c=fleet.node("c", more={BATCH_CPU: "6000"}))
    cluster.place("small", {keys.GPU: 25}, nodeSelector={"name": "a"})
    cluster.place("greedy", {"cpu": "7500m", keys.GPU: 100}, nodeSelector={"name": "b"})
    cluster.refuse(NOWHERE, "train", {keys.GPU: 800})
    cluster.measure("a", 1)
    cluster.measure("b", 1, age_s=600)

    report = json.loads(koordlet("status", "-o", "json").stdout)
    a, b, c = report["nodes"]
    assert [gpu["holders"] for gpu in a["gpus"] if gpu["holders"]] == [
        [{"pod": "default/small", "percent": 25}]
    ]
    assert a["strandedGpus"] == 0.75
    assert b["strandedGpus"] == 3  # Its CPUs are taken.
    assert a["problems"] == []
    assert b["problems"][0].startswith("its daemon last reported 10m")
    assert c["problems"] == ["it has no NodeMetric; is its daemon running?"]
    assert report["totals"]["offeredBatchCpuCores"] == 6
    assert report["waiting"] == ["default/train"]
    text = koordlet("status").stdout
    print(text)
    assert "GPUs:     8, with 6.75 free, of which 3.75 stranded" in text
    assert "default/small (25%)" in text


def test_kubectl_get_shows_the_hardware_and_the_policy(cluster):
    cluster.add_nodes(a=(32, 4))

    def row(kind):
        headings, cells = cluster.api.kubectl("get", kind).splitlines()
        print(headings, cells, sep="\n")
        return cells.split()

    assert "80Gi" in row("devices")
    assert {"node-1", "16", "64Gi"} <= set(row("noderesourcetopologies"))

    spec = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressThresholdPercent": 55}}
    about = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO"}
    cluster.create(about | {"metadata": {"name": "a"}, "spec": spec})
    assert row("nodeslos")[:3] == ["a", "true", "55"]
