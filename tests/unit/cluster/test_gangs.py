import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from koordlet.api import keys
from lab import fleet
from tests.support.census import Town


def gang(town, name, count, cpus, notes=None, labels=None, **spec):
    notes = {keys.GANG_NAME: name, keys.GANG_MINIMUM: str(count)} | (notes or {})
    for n in range(count):
        town.pod(f"{name}.{n}", cpus, labels, notes, **spec)


def sizes(town):
    return Counter(name.partition(".")[0] for name in town.bound())


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_gangs_start_whole_and_all_get_their_turn_in_whatever_order_pods_are_tried(seed):
    chance = random.Random(seed)
    town = Town(a=8, b=8)
    wanted = {}
    for name in "uvwx":
        cpus = chance.choice((2, 4))
        wanted[name] = chance.randint(1, 16 // cpus)
        town.add(fleet.quota(name, {}, {"cpu": 16}))
        labels = {keys.QUOTA_NAME: name} if chance.random() < 0.5 else {}
        gang(
            town,
            name,
            wanted[name],
            cpus,
            {keys.GANG_MODE: chance.choice(("Strict", "NonStrict"))},
            labels,
        )
    for _ in range(200):
        town.wait()
        for name in chance.sample(
            town.waiting(), len(town.waiting()) * 2 // 3 or len(town.waiting())
        ):
            if town.records[name].is_waiting:
                town.schedule(name)
        for name, count in sizes(town).items():
            assert count == wanted[name]
            if chance.random() < 0.5:
                for n in range(count):
                    town.set_pod(f"{name}.{n}", None)
        if not town.records:
            break
    assert town.records == {}
    assert town.roll.gangs == {}
    assert town.books.promises == {}


def test_one_that_has_had_its_turn_goes_behind_those_that_have_not():
    town = Town(a=8)
    gang(town, "first", 2, 4)
    town.wait(5)
    gang(town, "second", 2, 4)
    assert town.schedule("first.0") is True
    assert town.schedule("second.0") is False
    town.wait(21)  # the scheduler never came back with the other
    assert town.books.promises == {}
    assert "found no node for 1 of its pods" in town.objection(town.records["first.0"]).cause
    town.wait(21)
    town.wait(21)
    turns = [turn.group[0].key for turn, _ in town.turns.ended]
    assert turns == ["default/first", "default/second", "default/first"]


def test_a_spare_member_that_fits_nowhere_does_not_fail_the_rest():
    town = Town(a=8)
    gang(town, "job", 2, 4)
    town.pod("job.huge", 9, notes={keys.GANG_NAME: "job"})
    town.wait()
    assert [town.schedule(name) for name in ("job.0", "job.huge", "job.1")] == [True, False, True]
    assert town.bound() == {"job.0", "job.1"}


def test_waiting_and_running_counts_those_that_still_run():
    town = Town(a=16)
    notes = {keys.GANG_POLICY: "waiting-and-running"}
    gang(town, "job", 3, 1, notes)
    town.wait()
    assert all(town.schedule(f"job.{n}") for n in range(3))
    for n in (0, 1):
        town.set_pod(f"job.{n}", None)
    town.pod("job.3", 1, notes={keys.GANG_NAME: "job"})
    town.wait()
    assert "has 1 of the 2 pods" in town.objection(town.records["job.3"]).cause


def test_a_pod_group_is_waited_for_only_where_there_is_such_a_kind():
    town = Town(a=16)
    town.pod("p", 1, {keys.POD_GROUP: "job"})
    town.wait()
    assert "default/job has no PodGroup" in town.objection(town.records["p"]).cause
    town.add(fleet.pod_group("job", minMember=1, minResources={"cpu": 20}))
    town.wait()
    assert "it needs cpu 20, and 16 is free" in town.objection(town.records["p"]).cause
    town.roll.set_pod_group("default/job", None)
    town.roll.has_pod_groups = False
    assert town.schedule("p")


def test_a_member_may_preempt_only_if_the_whole_gang_could_then_start():
    town = Town(a=8)
    for name, priority in (("low", 1), ("high", 9)):
        town.pod(name, 4, priority=priority)
        town.schedule(name)
    gang(town, "small", 2, 2, priority=5)
    gang(town, "large", 3, 2, priority=5)
    assert [town.turns.may_preempt(town.records[f"{n}.0"]) for n in ("small", "large")] == [
        True,
        False,
    ]


def test_a_stand_in_and_a_pod_that_has_left_its_gang_go_alone():
    town = Town(a=8)
    team = {keys.QUOTA_NAME: "team"}
    town.add(fleet.quota("team", {}, {"cpu": 8}))
    town.pod("stand-in", 0, {keys.POD_GROUP: "job", keys.STANDS_FOR: "uid"})
    town.pod("p", 1, team | {keys.POD_GROUP: "job"})
    town.wait()
    assert town.schedule("stand-in") is True
    assert town.schedule("p") is False
    town.pod("p", 1, team)
    assert town.schedule("p")


def of_namespace(town, namespace, name, count, cpus, notes=None, labels=None):
    notes = {keys.GANG_NAME: name, keys.GANG_MINIMUM: str(count)} | (notes or {})
    for n in range(count):
        whole = fleet.pod(f"{name}.{n}", {"cpu": cpus}, labels, notes)
        town.add(whole | {"metadata": whole["metadata"] | {"namespace": namespace}})


def in_turn(town):
    return {one.key for turn in town.turns.lanes.values() for one in turn.group}


def test_a_gang_of_another_scheduler_takes_no_turn():
    town = Town(a=8)
    for n in range(3):
        gang(town, f"s{n}", 1, 1, labels={keys.SUB_PRIORITY: "1"}, schedulerName="nobody")
    gang(town, "job", 2, 1)
    town.wait()
    assert in_turn(town) == {"default/job"}


def test_a_namespace_whose_gangs_stall_goes_behind_the_others():
    town = Town(a=8)
    urgent = {keys.SUB_PRIORITY: "9999"}
    for n in range(9):
        of_namespace(town, "greedy", f"s{n}", 1, 1, labels=urgent)
    gang(town, "job", 2, 1)
    town.wait()
    assert in_turn(town) == {"greedy/s0"}
    town.wait(21)
    assert in_turn(town) == {"default/job"}


def test_a_long_waiting_time_holds_only_while_no_other_namespace_waits():
    town = Town(a=8)
    for_ever = {keys.GANG_MODE: "NonStrict", keys.GANG_WAIT: "9999h"}
    of_namespace(town, "greedy", "huge", 2, 8, for_ever)
    town.wait()
    town.wait(1000)
    assert in_turn(town) == {"greedy/huge"}
    gang(town, "job", 2, 8, for_ever)
    town.wait()
    town.wait()
    assert in_turn(town) == {"default/job"}


def test_a_stranger_cannot_be_pulled_into_a_group():
    town = Town(a=8)
    of_namespace(
        town, "sly", "x", 1, 1, {keys.GANG_GROUPS: ["default/job"]}, {keys.SUB_PRIORITY: "9"}
    )
    gang(town, "job", 2, 1)
    town.wait()
    assert in_turn(town) == {"default/job"}
    assert "groups lacks sly/x" in town.objection(town.records["x.0"]).cause
    assert [one.uid for one in town.roll.mates(town.records["x.0"])] == ["x.0"]
    assert all(town.schedule(f"job.{n}") for n in range(2))
    town.wait()
    assert town.schedule("x.0")


def test_a_group_has_a_limit():
    town = Town(a=8)
    gang(town, "job", 1, 1, {keys.GANG_GROUPS: [f"g{n}" for n in range(65)]})
    town.wait()
    assert "at most 64 gangs" in town.objection(town.records["job.0"]).cause
