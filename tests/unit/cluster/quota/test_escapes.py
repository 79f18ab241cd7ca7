"""No spelling, label or resize gets a pod past a quota."""

import pytest

from koordlet.api import keys
from koordlet.cluster.cache import node_properties
from koordlet.cluster.quota.quota import DEFAULT, SYSTEM
from koordlet.cluster.quota.statuses import report_of
from koordlet.cluster.webhook import validation
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster, record_of
from tests.support.pods import spelt

ONE_CARD = [
    {"nvidia.com/gpu": 1},
    {"gpu": 100},
    {"kubernetes.io/gpu": 100},
    {"gpu-core": 100, "gpu-memory-ratio": 100},
    {"gpu-core": 100, "gpu-memory": "80Gi"},
    {"gpu-core": 100, "gpu-memory-ratio": 100, "gpu.shared": 1},
]
TWO_CARDS = {"nvidia.com/gpu": "2", "gpu": "200", "gpu-core": "200", "gpu-memory-ratio": "200"}
TWO_CARDS |= {"gpu-memory": "160Gi", "gpu.shared": "2"}


def of(name):
    return {keys.QUOTA_NAME: name}


def used(cluster, name):
    return report_of(name, cluster.quota_manager.forest)[1]["used"]


def gpu_cluster(most):
    cluster = InMemoryCluster()
    for obj in fleet.node("a", 16, 4):
        cluster.set_object(obj["kind"], "a", node_properties.slim_object(obj))
    cluster.add(fleet.quota("q", {}, spelt(most)))
    return cluster


@pytest.mark.parametrize("name", TWO_CARDS)
@pytest.mark.parametrize("asked", ONE_CARD, ids=str)
def test_gpus_count_however_the_quota_and_the_pod_spell_them(name, asked):
    cluster = gpu_cluster({name: TWO_CARDS[name]})
    cluster.add(*(fleet.pod(f"p{n}", spelt(asked), of("q")) for n in range(3)))
    assert [cluster.schedule(f"p{n}") for n in range(3)] == [True, True, False]
    assert used(cluster, "q") == spelt({name: TWO_CARDS[name]})


def test_a_share_is_a_part_of_a_whole_gpu():
    cluster = gpu_cluster({"nvidia.com/gpu": 1, "amd.com/gpu": 0})
    cluster.add(*(fleet.pod(f"p{n}", spelt({"gpu-memory": "32Gi"}), of("q")) for n in range(3)))
    assert [cluster.schedule(f"p{n}") for n in range(3)] == [True, True, False]
    assert used(cluster, "q") == {"nvidia.com/gpu": "800m", "amd.com/gpu": "0"}
    assert (
        "q uses nvidia.com/gpu 800m of its max 1" in cluster.objection(cluster.records["p2"]).cause
    )


def in_namespace(namespace, obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


@pytest.mark.parametrize(
    ("notes", "namespace", "label", "cause"),
    [
        ({}, "default", "q", ""),
        ({}, "other", "q", "may not be named from this namespace"),
        ({}, "kube-system", "q", "may not be named from this namespace"),
        ({keys.QUOTA_NAMESPACES: ["other"]}, "other", "q", ""),
        ({keys.QUOTA_ALLOWED_NAMESPACES: ["other"]}, "other", "q", ""),
        (
            {keys.QUOTA_ALLOWED_NAMESPACES: ["another"]},
            "other",
            "q",
            "allowed-namespaces lacks other",
        ),
        ({keys.QUOTA_ALLOWED_NAMESPACES: ["*"]}, "other", "q", ""),
        ({keys.QUOTA_ALLOWED_NAMESPACES: "*"}, "other", "q", ""),
        ({}, "other", "unknown", ""),
        ({keys.QUOTA_NAMESPACES: ["other"]}, "other", "unknown", "pods of other belong to q"),
        ({keys.QUOTA_NAMESPACES: ["other"]}, "other", DEFAULT, "pods of other belong to q"),
        ({}, "other", SYSTEM, "pods of other belong to"),
        ({}, "kube-system", SYSTEM, ""),
    ],
)
def test_who_may_name_a_quota(notes, namespace, label, cause):
    cluster = InMemoryCluster(a=8)
    cluster.add(in_namespace(namespace, fleet.pod("p", {"cpu": 1}, of(label))))
    cluster.add(fleet.quota("q", {}, {"cpu": 4}, notes=notes))
    if cause:
        assert cause in cluster.objection(cluster.records["p"]).cause
        assert not any(
            any(cluster.quota_manager.forest.requested(name).values()) for name in ("q", DEFAULT)
        )
    assert cluster.schedule("p") == (not cause)


def test_a_running_pod_stays_charged_and_cannot_change_its_quota():
    cluster = InMemoryCluster(a=8)
    obj = in_namespace("other", fleet.pod("p", {"cpu": 1}, of("q"), nodeName="a"))
    cluster.add(fleet.quota("q", {}, {"cpu": 4}))
    cluster.set_pod("p", record_of(obj, "a"))
    assert used(cluster, "q") == {"cpu": "1"}
    (objection,) = validation.objections_to_change(obj, fleet.pod("p", {"cpu": 1}))
    assert f"{keys.QUOTA_NAME} cannot change" in objection


def test_a_resize_is_charged_before_the_watch_shows_it():
    def resize(name, cpus, is_dry_run=False):
        resized = record_of(fleet.pod(name, {"cpu": cpus}, of("q")), "a")
        return cluster.admit_resize(resized, is_dry_run=is_dry_run)

    cluster = InMemoryCluster(a=32)
    cluster.add(fleet.quota("q", {}, {"cpu": 6}))
    for name in "ab":
        cluster.pod(name, 2, of("q"))
        cluster.schedule(name)
    assert resize("a", 12) == "its quota is short: q uses cpu 4 of its max 6, and 10 more is wanted"
    assert resize("b", 4, is_dry_run=True) == ""
    assert used(cluster, "q") == {"cpu": "4"}
    assert resize("a", 4) == ""
    assert used(cluster, "q") == {"cpu": "6"}
    assert "is short" in resize("b", 4)
    assert resize("b", 1) == ""
    assert used(cluster, "q") == {"cpu": "6"}
    cluster.wait(6)  # another webhook has refused it
    assert used(cluster, "q") == {"cpu": "4"}


def test_only_a_trusted_namespace_names_a_node_manager():
    cluster = InMemoryCluster(a=8)
    for namespace in ("default", "kube-system"):
        cluster.add(
            in_namespace(namespace, fleet.pod(namespace, {}, {keys.COMPONENT: "node-manager"}))
        )
    assert cluster.node_managers == {"kube-system"}
