"""No spelling, label or resize gets a pod past a quota."""

import pytest

from koordlet.api import keys
from koordlet.cluster.admission import validation
from koordlet.cluster.placing import sites
from koordlet.cluster.quotas.quota import DEFAULT, SYSTEM
from koordlet.cluster.quotas.statuses import report_of
from lab import fleet
from tests.support.census import Town, record_of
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


def used(town, name):
    return report_of(name, town.accounts.forest)[1]["used"]


def gpu_town(most):
    town = Town()
    for whole in fleet.node("a", 16, 4):
        town.set_object(whole["kind"], "a", sites.essence(whole))
    town.add(fleet.quota("q", {}, spelt(most)))
    return town


@pytest.mark.parametrize("name", TWO_CARDS)
@pytest.mark.parametrize("asked", ONE_CARD, ids=str)
def test_gpus_count_however_the_quota_and_the_pod_spell_them(name, asked):
    town = gpu_town({name: TWO_CARDS[name]})
    town.add(*(fleet.pod(f"p{n}", spelt(asked), of("q")) for n in range(3)))
    assert [town.schedule(f"p{n}") for n in range(3)] == [True, True, False]
    assert used(town, "q") == spelt({name: TWO_CARDS[name]})


def test_a_share_is_a_part_of_a_whole_gpu():
    town = gpu_town({"nvidia.com/gpu": 1, "amd.com/gpu": 0})
    town.add(*(fleet.pod(f"p{n}", spelt({"gpu-memory": "32Gi"}), of("q")) for n in range(3)))
    assert [town.schedule(f"p{n}") for n in range(3)] == [True, True, False]
    assert used(town, "q") == {"nvidia.com/gpu": "800m", "amd.com/gpu": "0"}
    assert "q uses nvidia.com/gpu 800m of its max 1" in town.objection(town.records["p2"]).cause


def in_namespace(namespace, whole):
    return whole | {"metadata": whole["metadata"] | {"namespace": namespace}}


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
    town = Town(a=8)
    town.add(in_namespace(namespace, fleet.pod("p", {"cpu": 1}, of(label))))
    town.add(fleet.quota("q", {}, {"cpu": 4}, notes=notes))
    if cause:
        assert cause in town.objection(town.records["p"]).cause
        assert not any(any(town.accounts.forest.asked(one).values()) for one in ("q", DEFAULT))
    assert town.schedule("p") == (not cause)


def test_a_running_pod_stays_charged_and_cannot_change_its_quota():
    town = Town(a=8)
    whole = in_namespace("other", fleet.pod("p", {"cpu": 1}, of("q"), nodeName="a"))
    town.add(fleet.quota("q", {}, {"cpu": 4}))
    town.set_pod("p", record_of(whole, "a"))
    assert used(town, "q") == {"cpu": "1"}
    (objection,) = validation.objections_to_change(whole, fleet.pod("p", {"cpu": 1}))
    assert f"{keys.QUOTA_NAME} cannot change" in objection


def test_a_resize_is_charged_before_the_watch_shows_it():
    def resize(name, cpus, is_dry_run=False):
        resized = record_of(fleet.pod(name, {"cpu": cpus}, of("q")), "a")
        return town.admit_resize(resized, is_dry_run=is_dry_run)

    town = Town(a=32)
    town.add(fleet.quota("q", {}, {"cpu": 6}))
    for name in "ab":
        town.pod(name, 2, of("q"))
        town.schedule(name)
    assert resize("a", 12) == "its quota is short: q uses cpu 4 of its max 6, and 10 more is wanted"
    assert resize("b", 4, is_dry_run=True) == ""
    assert used(town, "q") == {"cpu": "4"}
    assert resize("a", 4) == ""
    assert used(town, "q") == {"cpu": "6"}
    assert "is short" in resize("b", 4)
    assert resize("b", 1) == ""
    assert used(town, "q") == {"cpu": "6"}
    town.wait(6)  # another webhook has refused it
    assert used(town, "q") == {"cpu": "4"}


def test_only_a_trusted_namespace_names_a_node_manager():
    town = Town(a=8)
    for namespace in ("default", "kube-system"):
        town.add(
            in_namespace(namespace, fleet.pod(namespace, {}, {keys.COMPONENT: "node-manager"}))
        )
    assert town.node_managers == {"kube-system"}
