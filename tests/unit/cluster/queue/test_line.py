"""The order of the waiting line, and the room that it keeps."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from koordlet.api import keys
from koordlet.cluster.cache.budgets import read_budget
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster, gpu_cluster, gpus, record_of
from tests.support.placing import plugin


def full(names, config=""):
    cluster = gpu_cluster(names, config)
    for name in names:
        cluster.run(f"old-{name}", name, gpus(8))
    return cluster


def line(cluster):
    cluster.wait()
    return [waiter.title.rpartition("/")[2] for waiter in cluster.line.waiters]


def held(cluster):
    return sorted(cluster.line.holds.by_node)


@pytest.mark.parametrize("mode", ["Strict", "NonStrict"])
@pytest.mark.parametrize("freed", ["ab", "ca", "dc"])
def test_a_gang_gets_the_nodes_that_come_free_before_newer_pods_do(freed, mode):
    cluster = full("abcd")
    cluster.gang("job", 2, gpus(8), {keys.GANG_MODE: mode})
    cluster.wait()
    for n in range(3):
        cluster.ask(f"lone{n}", gpus(8))
    for node in freed:
        cluster.wait()
        cluster.set_pod(f"old-{node}", None)
        assert cluster.ask(f"newer-than-{node}", gpus(1)) == ""
        cluster.settle()
    assert sorted(cluster.nodes_of("job")) == sorted(freed)
    assert line(cluster)[:3] == ["lone0", "lone1", "lone2"]


def test_a_large_pod_gathers_the_node_that_is_nearest_to_free():
    cluster = gpu_cluster("ab")
    cluster.run("one", "b", gpus(1))
    for n in range(3):
        cluster.run(f"two{n}", "a", gpus(2))
    cluster.ask("large", gpus(8) | {"cpu": 32})
    cluster.wait()
    assert [cluster.ask(f"small{n}", gpus(1)) for n in range(3)] == ["a", "a", ""]
    assert cluster.ask("no-gpu", {"cpu": 30}, nodeSelector={"name": "b"}) == "b"
    assert cluster.ask("too-many-cpus", {"cpu": 4}, nodeSelector={"name": "b"}) == ""
    cluster.set_pod("one", None)
    cluster.settle()
    assert cluster.cache.node_of("large") == "b"


def test_shares_cannot_keep_refilling_the_card_that_a_pod_waits_for():
    cluster = InMemoryCluster()
    cluster.add(*fleet.gpu_node("a", 64_000, 1 << 18, 4))
    for n in range(4):
        cluster.run(f"share{n}", "a", gpus(0.6))
    cluster.ask("whole", gpus(1))
    cluster.wait()
    assert cluster.ask("slice", gpus(0.3)) == ""


def test_room_goes_to_lone_pods_in_their_order_whichever_the_scheduler_tries_first():
    cluster = full("ab")
    for n in range(4):
        cluster.ask(f"p{n}", gpus(8))
        cluster.wait()
    for node in "ab":
        cluster.set_pod(f"old-{node}", None)
    assert [cluster.schedule(f"p{n}") for n in (3, 2, 1, 0)] == [False, False, True, True]


def test_the_order_is_by_priority_then_by_quota_and_then_by_age():
    cluster = full("ab")
    for name in ("served", "starved"):
        cluster.add(fleet.quota(name, {keys.GPU: 800}, {keys.GPU: 4800}))
    cluster.set_pod("old-a", None)
    cluster.run("theirs", "a", gpus(8), {keys.QUOTA_NAME: "served"})
    for name in ("served0", "served1", "starved0", "starved1", "starved2"):
        cluster.ask(name, gpus(8), {keys.QUOTA_NAME: name[:-1]})
        cluster.wait()
    cluster.gang("urgent", 2, gpus(8), labels={keys.QUOTA_NAME: "served"}, priority=5)
    expected = ["urgent", "starved0", "starved1", "starved2", "served0", "served1"]
    assert line(cluster) == expected
    for n in range(2):
        cluster.set_pod(f"urgent.{n}", None)
    assert line(cluster) == ["starved0", "served0", "starved1", "served1", "starved2"]


@pytest.mark.parametrize(
    ("requests", "count", "labels", "spec"),
    [
        pytest.param(gpus(8), 3, {}, {}, id="more nodes than there are"),
        pytest.param(gpus(8) | {"cpu": 65}, 1, {}, {}, id="larger than any node"),
        pytest.param(gpus(8), 2, {keys.QUOTA_NAME: "small"}, {}, id="over its quota"),
        pytest.param(gpus(8), 2, {}, {"nodeSelector": {"name": "a"}}, id="its nodes are too few"),
    ],
)
def test_one_that_could_never_start_gathers_nothing_and_the_next_does(
    requests, count, labels, spec
):
    cluster = gpu_cluster("ab")
    cluster.add(fleet.quota("small", {}, {keys.GPU: 800}))
    for node in "ab":
        cluster.run(f"old-{node}", node, gpus(1))
    cluster.gang("hopeless", count, requests, labels=labels, **spec)
    cluster.wait()
    assert held(cluster) == []
    cluster.ask("next", gpus(8))
    cluster.wait()
    assert [hold.waiter.key for hold in cluster.line.holds] == ["next"]


def test_gathering_ends_in_time_and_its_namespace_then_lets_others_in():
    cluster = gpu_cluster("a")
    cluster.run("for-ever", "a", gpus(1))
    for name in ("large", "second"):
        cluster.ask(name, gpus(8))
    cluster.wait()
    cluster.wait(590)
    assert cluster.ask("small", gpus(1)) == ""
    cluster.wait(10)
    cluster.wait()
    assert cluster.schedule("small")
    cluster.wait(590)
    assert held(cluster) == []
    cluster.wait(10)
    assert [hold.waiter.key for hold in cluster.line.holds] == ["second"]


def test_time_spent_behind_another_does_not_count_as_gathering():
    cluster = gpu_cluster("a")
    cluster.run("for-ever", "a", gpus(1), priority=9)
    cluster.ask("large", gpus(8))
    cluster.wait()
    cluster.ask("urgent", gpus(8), priority=5)
    for _ in range(2):
        cluster.wait(299)
    cluster.set_pod("urgent", None)
    for _ in range(2):
        cluster.wait(100)
    assert [hold.waiter.key for hold in cluster.line.holds] == ["large"]


def test_a_daemonsets_pod_is_not_kept_off_its_node():
    cluster = gpu_cluster("a")
    cluster.run("one", "a", gpus(1))
    cluster.ask("large", gpus(8) | {"cpu": 64})
    cluster.wait()
    agent = record_of(fleet.pod("agent", {"cpu": 1}), owner=("DaemonSet", "agent"))
    cluster.set_pod("agent", agent)
    assert cluster.schedule("agent")


def test_a_gangs_timeout_does_not_put_its_namespaces_other_gangs_behind_its_lone_pods():
    cluster = gpu_cluster("a")
    cluster.gang("stalls", 1, gpus(1))
    cluster.wait()
    cluster.wait(21)
    cluster.set_pod("stalls.0", None)
    cluster.run("old", "a", gpus(8))
    cluster.gang("job", 2, gpus(4))
    cluster.wait()
    cluster.ask("lone", gpus(8))
    assert line(cluster) == ["job", "lone"]


def test_gathering_can_be_turned_off():
    cluster = gpu_cluster("a", plugin("Coscheduling", "{gatherTimeout: 0s}"))
    cluster.run("one", "a", gpus(1))
    cluster.ask("large", gpus(8))
    cluster.wait()
    assert cluster.ask("small", gpus(1)) == "a"


def guard(cluster, labels, allowed=1):
    obj = {"metadata": {"namespace": "default"}, "spec": {"selector": {"matchLabels": labels}}}
    budget = read_budget(obj | {"status": {"disruptionsAllowed": allowed}})
    cluster.line.budgets.set_budget("guard", budget)


@pytest.mark.parametrize(
    ("priority", "labels", "node"),
    [
        pytest.param(1, {}, "a", id="a lower priority gives way"),
        pytest.param(5, {}, "", id="an equal one does not"),
        pytest.param(9, {}, "a", id="a higher one goes first"),
        pytest.param(1, {keys.UNPREEMPTIBLE: "true"}, "", id="it cannot be preempted"),
        pytest.param(1, {"app": "guarded"}, "", id="a budget could keep it"),
    ],
)
def test_who_may_use_room_that_is_being_gathered(priority, labels, node):
    cluster = gpu_cluster("a")
    guard(cluster, {"app": "guarded"})
    cluster.run("one", "a", gpus(1), priority=5)
    cluster.ask("large", gpus(8), priority=5)
    cluster.wait()
    assert cluster.ask("small", gpus(1), labels, priority=priority) == node


def test_a_pod_that_leaves_its_room_unused_does_not_keep_it():
    """The scheduler refuses it for a rule that we do not know, such as anti-affinity."""
    cluster = full("a")
    cluster.ask("picky", gpus(8))
    cluster.wait()
    cluster.set_pod("old-a", None)
    assert cluster.ask("next", gpus(8)) == ""
    assert [record.uid for record in cluster.line.due] == ["picky"]
    cluster.wait(21)
    assert cluster.schedule("next")


def test_room_is_let_go_when_its_waiter_is_deleted():
    cluster = gpu_cluster("a")
    cluster.run("one", "a", gpus(1))
    cluster.gang("job", 1, gpus(8))
    cluster.wait()
    assert cluster.ask("small", gpus(1)) == ""
    cluster.set_pod("job.0", None)
    cluster.wait()
    assert cluster.schedule("small")


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_under_a_stream_of_small_pods_everything_starts_and_no_room_stays_held(seed):
    chance = random.Random(seed)
    cluster = gpu_cluster("abc")
    cluster.ask("first", gpus(1))
    large = {"job.0", "job.1", "whole"}
    cluster.gang("job", 2, gpus(8), {keys.GANG_MODE: chance.choice(["Strict", "NonStrict"])})
    ends = {}
    started = set()
    for step in range(80):
        if step == 1:
            cluster.ask("whole", gpus(8))
        if step < 30:
            cluster.ask(f"small{step}", gpus(chance.choice([0.5, 1, 2])))
        cluster.settle()
        for name in cluster.bound():
            started.add(name)
            if ends.setdefault(name, step + chance.randint(1, 6)) <= step:
                cluster.set_pod(name, None)
        if step == 29:
            assert large <= started
        if step > 30 and not cluster.records:
            break
    cluster.wait()
    assert cluster.records == {}
    assert held(cluster) == []
    assert cluster.cache.assumptions == {}
