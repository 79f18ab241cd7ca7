import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from koordlet.api import keys
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster


def gang(cluster, name, count, cpus, notes=None, labels=None, **spec):
    notes = {keys.GANG_NAME: name, keys.GANG_MINIMUM: str(count)} | (notes or {})
    for n in range(count):
        cluster.pod(f"{name}.{n}", cpus, labels, notes, **spec)


def sizes(cluster):
    return Counter(name.partition(".")[0] for name in cluster.bound())


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_gangs_start_whole_and_all_get_an_attempt_in_whatever_order_pods_are_tried(seed):
    chance = random.Random(seed)
    cluster = InMemoryCluster(a=8, b=8)
    wanted = {}
    for name in "uvwx":
        cpus = chance.choice((2, 4))
        wanted[name] = chance.randint(1, 16 // cpus)
        cluster.add(fleet.quota(name, {}, {"cpu": 16}))
        labels = {keys.QUOTA_NAME: name} if chance.random() < 0.5 else {}
        gang(
            cluster,
            name,
            wanted[name],
            cpus,
            {keys.GANG_MODE: chance.choice(("Strict", "NonStrict"))},
            labels,
        )
    for _ in range(200):
        cluster.wait()
        for name in chance.sample(
            cluster.waiting(), len(cluster.waiting()) * 2 // 3 or len(cluster.waiting())
        ):
            if cluster.records[name].is_waiting:
                cluster.schedule(name)
        for name, count in sizes(cluster).items():
            assert count == wanted[name]
            if chance.random() < 0.5:
                for n in range(count):
                    cluster.set_pod(f"{name}.{n}", None)
        if not cluster.records:
            break
    assert cluster.records == {}
    assert cluster.gang_cache.gangs == {}
    assert cluster.cache.assumptions == {}


def test_one_whose_attempt_has_stalled_goes_behind_those_whose_has_not():
    cluster = InMemoryCluster(a=8)
    gang(cluster, "first", 2, 4)
    cluster.wait(5)
    gang(cluster, "second", 2, 4)
    assert cluster.schedule("first.0") is True
    assert cluster.schedule("second.0") is False
    cluster.wait(21)  # the scheduler never came back with the other
    assert cluster.cache.assumptions == {}
    assert "found no node for 1 of its pods" in cluster.objection(cluster.records["first.0"]).cause
    cluster.wait(21)
    cluster.wait(21)
    in_turn = [attempt.group[0].key for attempt, _ in cluster.gang_attempts.ended]
    assert in_turn == ["default/first", "default/second", "default/first"]


def test_gangs_that_fit_together_start_side_by_side_and_keep_off_each_others_room():
    cluster = InMemoryCluster(a=8, b=8)
    for name in ("u", "v", "w"):
        gang(cluster, name, 2, 4)
    cluster.wait()
    assert attempting(cluster) == {"default/u", "default/v"}
    assert all(map(cluster.schedule, ("u.0", "v.0", "v.1")))
    assert cluster.bound() == {"v.0", "v.1"}
    cluster.pod("late", 4)
    assert not cluster.schedule("late")
    assert cluster.schedule("u.1")


def test_gangs_that_their_quota_holds_only_one_at_a_time_do_not_start_together():
    cluster = InMemoryCluster(a=32)
    cluster.add(fleet.quota("team", {}, {"cpu": 12}))
    for name in ("u", "v"):
        gang(cluster, name, 2, 4, labels={keys.QUOTA_NAME: "team"})
    cluster.wait()
    assert attempting(cluster) == {"default/u"}


def test_a_spare_member_that_fits_nowhere_does_not_fail_the_rest():
    cluster = InMemoryCluster(a=8)
    gang(cluster, "job", 2, 4)
    cluster.pod("job.huge", 9, notes={keys.GANG_NAME: "job"})
    cluster.wait()
    assert [cluster.schedule(name) for name in ("job.0", "job.huge", "job.1")] == [
        True,
        False,
        True,
    ]
    assert cluster.bound() == {"job.0", "job.1"}


def test_waiting_and_running_counts_those_that_still_run():
    cluster = InMemoryCluster(a=16)
    notes = {keys.GANG_POLICY: "waiting-and-running"}
    gang(cluster, "job", 3, 1, notes)
    cluster.wait()
    assert all(cluster.schedule(f"job.{n}") for n in range(3))
    for n in (0, 1):
        cluster.set_pod(f"job.{n}", None)
    cluster.pod("job.3", 1, notes={keys.GANG_NAME: "job"})
    cluster.wait()
    assert "has 1 of the 2 pods" in cluster.objection(cluster.records["job.3"]).cause


def test_a_pod_group_is_waited_for_only_where_there_is_such_a_kind():
    cluster = InMemoryCluster(a=16)
    cluster.pod("p", 1, {keys.POD_GROUP: "job"})
    cluster.wait()
    assert "default/job has no PodGroup" in cluster.objection(cluster.records["p"]).cause
    cluster.add(fleet.pod_group("job", minMember=1, minResources={"cpu": 20}))
    cluster.wait()
    assert "it needs cpu 20, and 16 is free" in cluster.objection(cluster.records["p"]).cause
    cluster.gang_cache.set_pod_group("default/job", None)
    cluster.gang_cache.has_pod_groups = False
    assert cluster.schedule("p")


def test_a_member_may_preempt_only_if_the_whole_gang_could_then_start():
    cluster = InMemoryCluster(a=8)
    for name, priority in (("low", 1), ("high", 9)):
        cluster.pod(name, 4, priority=priority)
        cluster.schedule(name)
    gang(cluster, "small", 2, 2, priority=5)
    gang(cluster, "large", 3, 2, priority=5)
    assert [
        cluster.gang_attempts.may_preempt(cluster.records[f"{n}.0"]) for n in ("small", "large")
    ] == [
        True,
        False,
    ]


def test_a_reserve_pod_and_a_pod_that_has_left_its_gang_go_alone():
    cluster = InMemoryCluster(a=8)
    team = {keys.QUOTA_NAME: "team"}
    cluster.add(fleet.quota("team", {}, {"cpu": 8}))
    cluster.pod("reserve-pod", 0, {keys.POD_GROUP: "job", keys.STANDS_FOR: "uid"})
    cluster.pod("p", 1, team | {keys.POD_GROUP: "job"})
    cluster.wait()
    assert cluster.schedule("reserve-pod") is True
    assert cluster.schedule("p") is False
    cluster.pod("p", 1, team)
    assert cluster.schedule("p")


def of_namespace(cluster, namespace, name, count, cpus, notes=None, labels=None):
    notes = {keys.GANG_NAME: name, keys.GANG_MINIMUM: str(count)} | (notes or {})
    for n in range(count):
        obj = fleet.pod(f"{name}.{n}", {"cpu": cpus}, labels, notes)
        cluster.add(obj | {"metadata": obj["metadata"] | {"namespace": namespace}})


def attempting(cluster):
    return {member.key for attempt in cluster.gang_attempts.running for member in attempt.group}


def test_a_gang_of_another_scheduler_gets_no_attempt():
    cluster = InMemoryCluster(a=8)
    for n in range(3):
        gang(cluster, f"s{n}", 1, 1, labels={keys.SUB_PRIORITY: "1"}, schedulerName="nobody")
    gang(cluster, "job", 2, 1)
    cluster.wait()
    assert attempting(cluster) == {"default/job"}


def test_a_namespace_whose_gangs_stall_goes_behind_the_others():
    cluster = InMemoryCluster(a=8)
    urgent = {keys.SUB_PRIORITY: "9999"}
    for n in range(9):
        of_namespace(cluster, "greedy", f"s{n}", 1, 8, labels=urgent)
    gang(cluster, "job", 2, 1)
    cluster.wait()
    assert attempting(cluster) == {"greedy/s0"}
    cluster.wait(21)
    assert attempting(cluster) == {"default/job"}


def test_one_namespace_cannot_have_all_the_attempts():
    cluster = InMemoryCluster(a=64)
    for n in range(30):
        of_namespace(cluster, "greedy", f"s{n}", 1, 1, labels={keys.SUB_PRIORITY: "9999"})
    gang(cluster, "job", 2, 1)
    cluster.wait()
    assert "default/job" in attempting(cluster)
    assert len(attempting(cluster)) == 9


def test_a_long_waiting_time_holds_only_while_no_other_namespace_waits():
    cluster = InMemoryCluster(a=8)
    for_ever = {keys.GANG_MODE: "NonStrict", keys.GANG_WAIT: "9999h"}
    of_namespace(cluster, "greedy", "huge", 2, 8, for_ever)
    cluster.wait()
    cluster.wait(1000)
    assert attempting(cluster) == {"greedy/huge"}
    gang(cluster, "job", 2, 8, for_ever)
    cluster.wait()
    cluster.wait()
    assert attempting(cluster) == {"default/job"}


def test_a_stranger_cannot_be_pulled_into_a_group():
    cluster = InMemoryCluster(a=8)
    of_namespace(
        cluster, "sly", "x", 1, 1, {keys.GANG_GROUPS: ["default/job"]}, {keys.SUB_PRIORITY: "9"}
    )
    gang(cluster, "job", 2, 1)
    cluster.wait()
    assert attempting(cluster) == {"default/job"}
    assert "groups lacks sly/x" in cluster.objection(cluster.records["x.0"]).cause
    assert [member.uid for member in cluster.gang_cache.group_members(cluster.records["x.0"])] == [
        "x.0"
    ]
    assert all(cluster.schedule(f"job.{n}") for n in range(2))
    cluster.wait()
    assert cluster.schedule("x.0")


def test_a_group_has_a_limit():
    cluster = InMemoryCluster(a=8)
    gang(cluster, "job", 1, 1, {keys.GANG_GROUPS: [f"g{n}" for n in range(65)]})
    cluster.wait()
    assert "at most 64 gangs" in cluster.objection(cluster.records["job.0"]).cause
