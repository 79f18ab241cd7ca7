"""Promises, remembered verdicts, and what a new leader rebuilds."""

import random
from functools import partial

import pytest

from koordlet.cluster.extender import binding
from koordlet.cluster.placing import preemption, sites
from koordlet.cluster.placing.fitting import Refusal
from koordlet.cluster.placing.pods import read_pod
from koordlet.cluster.placing.reservations import read_reservation
from lab import fleet
from lab.fleet import pod
from tests.support.placing import (
    AFFINITY,
    CARDS,
    GPU,
    NOW_S,
    OWNER,
    Paper,
    Placed,
    S,
    assert_nothing_is_given_twice,
    reservation,
)
from tests.support.pods import LSR, STATUS


def listed(whole):
    whole["metadata"]["uid"] = whole["metadata"]["name"]
    return read_pod(whole)


def promised(paper, whole):
    return paper.books.promise(listed(whole), "a", paper.judge(whole)["a"].fit)


def test_a_promise_holds_until_it_is_withdrawn_kept_or_has_long_been_unlisted():
    paper = Paper(a=(16, 4))
    everything = partial(pod, requests={GPU: 400})
    promise = promised(paper, everything("p"))
    assert paper.refusal(everything("q"))
    paper.books.withdraw("p", promise)
    assert not paper.refusal(everything("q"))

    promise = promised(paper, everything("p"))
    paper.bind(everything("p"))  # the watch was quicker than the bind's failure
    paper.books.withdraw("p", promise)
    assert paper.refusal(everything("q"))
    paper.books.keep_only(set())

    promised(paper, everything("p"))
    paper.books.keep_only(set())
    assert paper.refusal(everything("q"))
    paper.books.advance(NOW_S + 60)
    assert not paper.refusal(everything("q"))


def test_a_reservation_for_one_pod_stays_whole_until_that_pod_is_really_bound():
    paper = Paper(a=(16, 0))
    paper.reserve(reservation("r", {"cpu": 16}))
    promised(paper, pod("p", {"cpu": 1}, OWNER))
    assert "has gone to another pod" in paper.refusal(pod("q", {"cpu": 1}, OWNER, {AFFINITY: "{}"}))
    assert "is reserved" in paper.refusal(pod("outsider", {"cpu": 1}))
    assert paper.tend("r")["phase"] == "Available"


def test_results_that_a_pending_pod_brings_are_not_believed():
    paper = Paper(a=(16, 0))
    forged = {STATUS: {"cpuset": "0-15"}, f"{S}reservation-allocated": {"uid": "r"}}
    assert paper.bind(pod("pinned", {"cpu": 2}, LSR, forged)).cpus == {0, 1}
    plain = pod("plain", {"cpu": 2}, None, forged)
    notes = binding(listed(plain), "a", paper.judge(plain)["a"].fit)["metadata"]["annotations"]
    assert notes == dict.fromkeys(forged, "{}")


def test_what_a_node_allocated_for_itself_is_counted():
    paper = Paper(a=(16, 0))
    notes = {STATUS: {"cpuset": "0-7"}, "node.koordinator.sh/allocated-by": "a"}
    paper.books.set_pod("old", listed(pod("old", {"cpu": 8}, LSR, notes, nodeName="a")))
    assert min(paper.bind(pod("new", {"cpu": 2}, LSR)).cpus) == 8


def test_a_malformed_report_costs_only_the_pods_that_need_it():
    objects = fleet.node("a", 16, 4)
    objects[0]["metadata"]["annotations"]["node.koordinator.sh/cpu-topology"] = "{"
    paper = Paper(a=objects)
    assert "its NodeResourceTopology is malformed" in paper.refusal(pod("p", {GPU: 100}))
    assert paper.refusal(pod("p", {"cpu": 1})) == ""
    paper.books.set_object("NodeResourceTopology", "a", sites.essence(fleet.node("a", 16, 4)[0]))
    assert paper.refusal(pod("p", {GPU: 100})) == ""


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
    paper = Paper(**nodes)
    outcomes = set()
    for step in range(30):
        squatter = pod(
            f"s{step}", {"cpu": "500m"}, LSR, rng.choice(forged), nodeName=rng.choice([*nodes])
        )
        paper.books.set_pod(f"s{step}", listed(squatter))
        outcomes |= {isinstance(one, Refusal) for one in paper.judge(drawn(rng, "p")).values()}
    assert outcomes == {True, False}


def test_whole_cards_are_a_plugins_to_give_where_there_is_one_and_else_ours():
    paper = Paper(ours=(16, 4), plugins=fleet.node("plugins", more={CARDS: "4"}), none=(16, 0))
    assert isinstance(paper.judge(pod("p", {CARDS: 2}))["none"], Refusal)
    assert paper.bind(pod("p", {CARDS: 2}), on="ours").gpus == {0, 1}
    assert paper.bind(pod("q", {CARDS: 2}), on="plugins").gpus == set()


def test_preemption_takes_the_least_important_that_suffice():
    paper = Paper(a=(16, 0))
    for name, cpus, priority in (("low", 2, 1), ("lower", 2, 0), ("big", 8, 2), ("peer", 4, 9)):
        paper.bind(pod(name, {"cpu": cpus}, priority=priority))

    def victims(cpus):
        asking = listed(pod("vip", {"cpu": cpus}, priority=9))
        found = preemption.clear(
            paper.books.occupancy("a"), 9, partial(paper.books.attempt, asking)
        )
        return found and sorted(one.name for one in found.victims)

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
    books = Paper(config, **nodes).books
    asking = listed(pod("p", {"cpu": 1}, **spec))
    kept = books.shortlist(asking, books.table(asking, nodes), list(nodes))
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
        name: str(one) if isinstance(one, Refusal) else (one.fit.allocation, one.scores)
        for name, one in verdicts.items()
    }


@pytest.mark.parametrize("seed", range(6))
def test_nothing_is_given_twice_and_a_new_leader_judges_as_the_old_one(seed):
    rng = random.Random(seed)
    shapes = {"a": (16, 4), "b": (32, 8)}
    paper = Paper(**shapes)
    for step in range(120):
        whole = drawn(rng, f"n{step}")
        if rng.random() < 0.35 and paper.pods:
            paper.delete(rng.choice(sorted(paper.pods)))
        elif not all(isinstance(one, Refusal) for one in paper.judge(whole).values()):
            (paper.bind if whole["kind"] == "Pod" else paper.reserve)(whole)
        live = {uid for uid in paper.reservations if paper.tend(uid)["phase"] == "Available"}

        placed = [Placed(one) for one in paper.pods.values()]
        assert_nothing_is_given_twice(placed)
        for name in shapes:
            node = paper.books.occupancy(name)
            reserved = node.reserved(node.kept)
            for resource in ("cpu", "memory", f"{GPU}-memory-ratio"):
                used = node.requested.get(resource, 0) + reserved.get(resource, 0)
                assert used <= node.site.allocatable[resource]
        assert len(live) == sum(len(paper.books.occupancy(name).kept) for name in shapes)
        if step % 10 == 0:
            heir = Paper(**shapes)
            for uid, one in paper.pods.items():
                heir.books.set_pod(uid, read_pod(one))
            for uid, one in paper.reservations.items():
                heir.books.set_reservation(uid, read_reservation(one))
            probe = drawn(rng, "probe")
            assert outline(heir.judge(probe)) == outline(paper.judge(probe))
    assert paper.reservations
