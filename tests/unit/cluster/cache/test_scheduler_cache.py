"""Assumed pods, cached verdicts, and what a new leader rebuilds."""

import random
from functools import partial

import pytest

from koordlet.cluster.cache import node_properties
from koordlet.cluster.cache.pods import read_pod
from koordlet.cluster.cache.reservations import read_reservation
from koordlet.cluster.scheduler import preemption
from koordlet.cluster.scheduler.filters import Refusal
from koordlet.cluster.scheduler.protocol import binding
from lab.cluster import fleet
from lab.cluster.fleet import pod
from tests.support.placing import (
    AFFINITY,
    CARDS,
    GPU,
    NOW_S,
    OWNER,
    InMemoryScheduler,
    Placed,
    S,
    assert_nothing_is_given_twice,
    reservation,
)
from tests.support.pods import LSR, STATUS


def pod_info(obj):
    obj["metadata"]["uid"] = obj["metadata"]["name"]
    return read_pod(obj)


def assumed(scheduler, obj):
    return scheduler.cache.assume(pod_info(obj), "a", scheduler.judge(obj)["a"].fit)


def test_an_assumption_holds_until_it_is_forgotten_confirmed_or_has_long_been_unlisted():
    scheduler = InMemoryScheduler(a=(16, 4))
    everything = partial(pod, requests={GPU: 400})
    assumption = assumed(scheduler, everything("p"))
    assert scheduler.refusal(everything("q"))
    scheduler.cache.forget("p", assumption)
    assert not scheduler.refusal(everything("q"))

    assumption = assumed(scheduler, everything("p"))
    scheduler.bind(everything("p"))  # the informer was quicker than the bind's failure
    scheduler.cache.forget("p", assumption)
    assert scheduler.refusal(everything("q"))
    scheduler.cache.keep_only(set())

    assumed(scheduler, everything("p"))
    scheduler.cache.keep_only(set())
    assert scheduler.refusal(everything("q"))
    scheduler.advance(NOW_S + 60)
    assert not scheduler.refusal(everything("q"))


def test_a_reservation_for_one_pod_stays_whole_until_that_pod_is_really_bound():
    scheduler = InMemoryScheduler(a=(16, 0))
    scheduler.reserve(reservation("r", {"cpu": 16}))
    assumed(scheduler, pod("p", {"cpu": 1}, OWNER))
    assert "has gone to another pod" in scheduler.refusal(
        pod("q", {"cpu": 1}, OWNER, {AFFINITY: "{}"})
    )
    assert "is reserved" in scheduler.refusal(pod("outsider", {"cpu": 1}))
    assert scheduler.tend("r")["phase"] == "Available"


def test_results_that_a_pending_pod_brings_are_not_believed():
    scheduler = InMemoryScheduler(a=(16, 0))
    forged = {STATUS: {"cpuset": "0-15"}, f"{S}reservation-allocated": {"uid": "r"}}
    assert scheduler.bind(pod("pinned", {"cpu": 2}, LSR, forged)).cpus == {0, 1}
    plain = pod("plain", {"cpu": 2}, None, forged)
    notes = binding(pod_info(plain), "a", scheduler.judge(plain)["a"].fit)["metadata"][
        "annotations"
    ]
    assert notes == dict.fromkeys(forged, "{}")


def test_what_a_node_allocated_for_itself_is_counted():
    scheduler = InMemoryScheduler(a=(16, 0))
    notes = {STATUS: {"cpuset": "0-7"}, "node.koordinator.sh/allocated-by": "a"}
    scheduler.cache.set_pod("old", pod_info(pod("old", {"cpu": 8}, LSR, notes, nodeName="a")))
    assert min(scheduler.bind(pod("new", {"cpu": 2}, LSR)).cpus) == 8


def test_a_malformed_report_costs_only_the_pods_that_need_it():
    objects = fleet.node("a", 16, 4)
    objects[0]["metadata"]["annotations"]["node.koordinator.sh/cpu-topology"] = "{"
    scheduler = InMemoryScheduler(a=objects)
    assert "its NodeResourceTopology is malformed" in scheduler.refusal(pod("p", {GPU: 100}))
    assert scheduler.refusal(pod("p", {"cpu": 1})) == ""
    scheduler.cache.set_object(
        "NodeResourceTopology", "a", node_properties.slim_object(fleet.node("a", 16, 4)[0])
    )
    assert scheduler.refusal(pod("p", {GPU: 100})) == ""


@pytest.mark.parametrize("seed", range(4))
def test_no_mix_of_missing_reports_policies_and_forged_results_raises(seed):
    rng = random.Random(seed)
    prefix = "node.koordinator.sh/"
    policies = [
        {},
        {f"{prefix}cpu-bind-policy": "FullPCPUsOnly"},
        {f"{prefix}numa-topology-policy": "Restricted"},
    ]
    forged = [
        {STATUS: {"cpuset": "0-999", "numaNodeResources": [{"node": 7, "resources": {"cpu": 4}}]}},
        {f"{S}device-allocated": {"gpu": [{"minor": 99}, {"minor": 0}], "rdma": [{"id": "x"}]}},
        {STATUS: "{", f"{S}reservation-allocated": "[]"},
    ]
    nodes = {}
    for name in map(str, range(12)):
        *reports, node = fleet.node(name, 16, 4, labels=rng.choice(policies))
        nodes[name] = [*rng.sample(reports, rng.randrange(3)), node]
    scheduler = InMemoryScheduler(**nodes)
    outcomes = set()
    for step in range(30):
        squatter = pod(
            f"s{step}", {"cpu": "500m"}, LSR, rng.choice(forged), nodeName=rng.choice([*nodes])
        )
        scheduler.cache.set_pod(f"s{step}", pod_info(squatter))
        outcomes |= {
            isinstance(verdict, Refusal) for verdict in scheduler.judge(drawn(rng, "p")).values()
        }
    assert outcomes == {True, False}


def test_whole_cards_are_a_plugins_to_give_where_there_is_one_and_else_ours():
    scheduler = InMemoryScheduler(
        ours=(16, 4), plugins=fleet.node("plugins", more={CARDS: "4"}), none=(16, 0)
    )
    assert isinstance(scheduler.judge(pod("p", {CARDS: 2}))["none"], Refusal)
    assert scheduler.bind(pod("p", {CARDS: 2}), on="ours").gpus == {0, 1}
    assert scheduler.bind(pod("q", {CARDS: 2}), on="plugins").gpus == set()


def test_preemption_takes_the_least_important_that_suffice():
    scheduler = InMemoryScheduler(a=(16, 0))
    for name, cpus, priority in (("low", 2, 1), ("lower", 2, 0), ("big", 8, 2), ("peer", 4, 9)):
        scheduler.bind(pod(name, {"cpu": cpus}, priority=priority))

    def victims(cpus):
        asking = pod_info(pod("vip", {"cpu": cpus}, priority=9))
        found = preemption.select_victims(
            scheduler.cache.node_info("a"), 9, partial(scheduler.evaluator.try_node, asking)
        )
        return found and sorted(victim.name for victim in found.victims)

    assert list(map(victims, (2, 4, 8, 10, 13))) == [
        ["lower"],
        ["low", "lower"],
        ["big"],
        ["big", "lower"],
        None,
    ]


@pytest.mark.parametrize(
    ("config", "spec", "expected"),
    [
        pytest.param("", {}, range(20, 130), id="the best hundred, and as many that are untainted"),
        pytest.param(
            "",
            {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]},
            range(130),
            id="all, for a pod with preferences",
        ),
        pytest.param(
            "{kind: KubeSchedulerConfiguration, profiles: [percentageOfNodesToScore: 100]}",
            {},
            range(130),
            id="all, if told",
        ),
    ],
)
def test_of_many_nodes_only_the_best_go_back_to_the_scheduler(config, spec, expected):
    nodes = {
        f"n{n}": fleet.node(f"n{n}", more={"cpu": str(1 if n < 20 else 2 if n < 30 else 8)})[-1:]
        for n in range(130)
    }
    for n in range(120, 130):
        nodes[f"n{n}"][0]["spec"] = {"taints": [{"key": "going", "effect": "PreferNoSchedule"}]}
    evaluator = InMemoryScheduler(config, **nodes).evaluator
    asking = pod_info(pod("p", {"cpu": 1}, **spec))
    kept = evaluator.shortlist(asking, evaluator.table(asking, nodes), list(nodes))
    assert set(kept) == {f"n{n}" for n in expected}


def drawn(rng, name):
    requests = {"cpu": rng.choice([1, 2, 4]), "memory": f"{rng.choice([1, 8])}Gi"}
    requests |= rng.choice([{}, {GPU: 50}, {GPU: 100}, {GPU: 200, "koordinator.sh/rdma": 100}])
    hint = {"rdma": {"exclusivePolicy": "PCIeLevel"}}
    aligned = {"numaTopologyPolicy": "SingleNUMANode"}
    notes = rng.choice(
        [{}, {f"{S}numa-topology-spec": aligned}, {f"{S}device-allocate-hint": hint}]
    )
    pinned = rng.choice([{}, LSR])
    if rng.random() < 0.2:
        policy = {"allocatePolicy": rng.choice(["Aligned", "Restricted"])}
        once = rng.random() < 0.3
        return reservation(name, requests, None, notes, pods=pinned, allocateOnce=once, **policy)
    return pod(name, requests, pinned | rng.choice([{}, OWNER]), notes)


def outline(verdicts):
    return {
        name: str(verdict)
        if isinstance(verdict, Refusal)
        else (verdict.fit.allocation, verdict.scores)
        for name, verdict in verdicts.items()
    }


@pytest.mark.parametrize("seed", range(6))
def test_nothing_is_given_twice_and_a_new_leader_judges_as_the_old_one(seed):
    rng = random.Random(seed)
    shapes = {"a": (16, 4), "b": (32, 8)}
    scheduler = InMemoryScheduler(**shapes)
    for step in range(120):
        obj = drawn(rng, f"n{step}")
        if rng.random() < 0.35 and scheduler.pods:
            scheduler.delete(rng.choice(sorted(scheduler.pods)))
        elif not all(isinstance(verdict, Refusal) for verdict in scheduler.judge(obj).values()):
            (scheduler.bind if obj["kind"] == "Pod" else scheduler.reserve)(obj)
        live = {
            uid for uid in scheduler.reservations if scheduler.tend(uid)["phase"] == "Available"
        }

        placed = [Placed(stored) for stored in scheduler.pods.values()]
        assert_nothing_is_given_twice(placed)
        for name in shapes:
            node = scheduler.cache.node_info(name)
            reserved = node.reserved(node.active_reservations)
            for resource in ("cpu", "memory", f"{GPU}-memory-ratio"):
                used = node.requested.get(resource, 0) + reserved.get(resource, 0)
                assert used <= node.properties.allocatable[resource]
        assert len(live) == sum(
            len(scheduler.cache.node_info(name).active_reservations) for name in shapes
        )
        if step % 10 == 0:
            heir = InMemoryScheduler(**shapes)
            for uid, stored in scheduler.pods.items():
                heir.cache.set_pod(uid, read_pod(stored))
            for uid, stored in scheduler.reservations.items():
                heir.cache.set_reservation(uid, read_reservation(stored))
            probe = drawn(rng, "probe")
            assert outline(heir.judge(probe)) == outline(scheduler.judge(probe))
    assert scheduler.reservations
