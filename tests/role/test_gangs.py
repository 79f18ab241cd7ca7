"""Gangs behind the real scheduler."""

import pytest

from koordlet.api import keys
from lab.cluster import fleet
from lab.process import LabError
from tests.role.test_quotas import add, evicting, of, quota
from tests.support.cluster import PODS
from tests.support.role import PATIENT_S, POD_GROUPS
from tests.support.waiting import becomes, stays

LOOSE = {keys.GANG_MODE: "NonStrict"}


def members(gang, count, cpus=4, labels=None, notes=None, first=0, **spec):
    labels = {"app": gang} | ({} if notes else {keys.POD_GROUP: gang}) | (labels or {})
    notes = notes and {keys.GANG_NAME: gang} | notes
    spec |= {"terminationGracePeriodSeconds": 0}
    return [
        fleet.pod(f"{gang}{n}", {"cpu": cpus}, labels, notes, **spec)
        for n in range(first, first + count)
    ]


def placed(cluster, *gangs):
    running = cluster.running()
    return [sum(name.rstrip("0123456789") == gang for name in running) for gang in gangs]


def settles(cluster, **expected):
    becomes(lambda: placed(cluster, *expected), list(expected.values()), PATIENT_S)


def end(cluster, gang):
    cluster.api.request("DELETE", f"{PODS}?labelSelector=app%3D{gang}&gracePeriodSeconds=0")


def status(cluster, name, *keys):
    found = cluster.api.request("GET", f"{POD_GROUPS}/{name}")["status"]
    return [found.get(key) for key in keys]


def test_a_pod_group_waits_behind_gates_for_its_minimum_and_reports(cluster):
    cluster.add_nodes(a=(8, 0), b=(8, 0))
    cluster.create(fleet.pod_group("job", minMember=3), *members("job", 2))
    becomes(
        lambda: cluster.events("job"),
        {"GangWaits": "default/job has 2 of the 3 pods that it needs"},
    )
    assert cluster.pod("job0")["spec"]["schedulingGates"] == [{"name": keys.GANG_GATE}]
    assert status(cluster, "job", "phase") == ["Pending"]
    cluster.create(*members("job", 1, first=2))
    becomes(lambda: status(cluster, "job", "phase", "scheduled"), ["Scheduled", 3], PATIENT_S)
    cluster.start("job0", "job1", "job2")
    becomes(lambda: status(cluster, "job", "phase", "running"), ["Running", 3])

    cluster.delete("job0")  # once it has started, a replacement goes alone
    cluster.bound(cluster.create(*members("job", 1, first=3))["metadata"]["name"])
    for name in cluster.pods():
        cluster.api.request("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}})
    becomes(lambda: status(cluster, "job", "phase", "succeeded"), ["Finished", 3])


def test_one_that_cannot_fit_takes_nothing_and_blocks_nobody(cluster):
    cluster.add_nodes(a=(8, 0))
    cluster.create(*members("big", 3, notes={keys.GANG_MINIMUM: "3"}))
    cluster.pending("big0", "the nodes have room for 2 of the 3 pods that it needs")
    old = {keys.OLD_POD_GROUP: "small", keys.OLD_GANG_MINIMUM: "2"}
    cluster.create(*(fleet.pod(f"small{n}", {"cpu": 1}, old) for n in range(2)))
    settles(cluster, big=0, small=2)
    cluster.add_nodes(b=(8, 0))
    settles(cluster, big=3)
    with pytest.raises(LabError, match="min-available: expected a whole number"):
        cluster.create(*members("bad", 1, notes={keys.GANG_MINIMUM: "many"}))


@pytest.mark.parametrize("notes", [{}, LOOSE], ids=["Strict", "NonStrict"])
def test_two_gangs_that_each_fit_alone_never_deadlock(cluster, notes):
    cluster.create(*(fleet.pod_group(name, notes, minMember=3) for name in "ab"))
    cluster.create(
        *(pod for pair in zip(members("a", 3), members("b", 3), strict=True) for pod in pair)
    )
    cluster.add_nodes(x=(8, 0), y=(8, 0))
    becomes(lambda: sorted(placed(cluster, "a", "b")), [0, 3], PATIENT_S)
    first = "a" if placed(cluster, "a") == [3] else "b"
    second = "b" if first == "a" else "a"
    stays(lambda: placed(cluster, second), [0], 1)
    end(cluster, first)
    settles(cluster, **{second: 3})


def test_nor_when_their_quotas_would_split_the_cluster(cluster):
    cluster.create(quota("qa", 0, 16), quota("qb", 0, 16))
    for name in "ab":
        cluster.create(fleet.pod_group(name, minMember=3), *members(name, 3, labels=of(f"q{name}")))
    cluster.add_nodes(x=(16, 0))
    becomes(lambda: sorted(placed(cluster, "a", "b")), [0, 3], PATIENT_S)


@evicting
def test_a_gang_preempts_in_its_quota_only_if_all_of_it_fits_and_keeps_the_room(cluster):
    cluster.add_nodes(only=(32, 0))
    cluster.create(quota("q", 12, 12))
    low = {"priorityClassName": "koord-batch", "terminationGracePeriodSeconds": 60}
    for name in ("low0", "low1", "low2"):
        cluster.place(name, {"cpu": 4}, of("q"), **low)
    urgent = {"labels": of("q"), "priorityClassName": "koord-mid"}
    cluster.create(*members("huge", 4, notes={keys.GANG_MINIMUM: "4"}, **urgent))
    cluster.pending("huge0", "its quota is short")
    stays(lambda: placed(cluster, "low"), [3], 1.5)

    cluster.create(*members("job", 2, notes={keys.GANG_MINIMUM: "2"}, **urgent))
    settles(cluster, low=1)
    first, second = {"low0", "low1", "low2"} - cluster.running()
    becomes(lambda: "for gang default/job" in cluster.events(first).get("Preempted", ""), True)
    cluster.delete(first)  # as its kubelet would
    add(cluster, "q", 1, 4, prefix="again", priorityClassName="koord-batch")
    cluster.pending("again0", "q is making room for default/job")
    cluster.delete(second)
    settles(cluster, job=2, low=1, again=0, huge=0)
    end(cluster, "job")
    settles(cluster, again=1)


def test_a_group_starts_together(cluster):
    cluster.add_nodes(a=(16, 0))
    group = {keys.GANG_GROUPS: ["default/master", "default/worker"]}
    cluster.create(*members("master", 1, notes=group | {keys.GANG_MINIMUM: "1"}))
    cluster.create(fleet.pod_group("worker", group, minMember=4), *members("worker", 4))
    cluster.pending("master0", "it needs cpu 20, and 16 is free")
    assert cluster.running() == set()
    cluster.add_nodes(b=(4, 0))
    settles(cluster, master=1, worker=4)


def test_the_schedulers_own_rules_hold_among_members_and_a_strict_gang_lets_go(cluster):
    """We know nothing of anti-affinity, so the gang gets a turn, and fails in it."""
    cluster.add_nodes(a=(8, 0), b=(8, 0))
    term = {"topologyKey": "name", "labelSelector": {"matchLabels": {"app": "apart"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster.create(fleet.pod_group("apart", minMember=3), *members("apart", 3, 1, affinity=apart))
    becomes(lambda: "fits nowhere: 0/2 nodes" in cluster.replica.log(), True, PATIENT_S)
    cluster.place("whole-node", {"cpu": 8})
    assert placed(cluster, "apart") == [0]
    cluster.delete("whole-node")
    cluster.add_nodes(c=(8, 0))
    settles(cluster, apart=3)
    assert {cluster.bound(f"apart{n}").node for n in range(3)} == {"a", "b", "c"}


def test_a_non_strict_gang_gathers_room_until_it_times_out(cluster):
    cluster.add_nodes(a=(8, 0))
    cluster.create(fleet.pod_group("slow", LOOSE, minMember=3, scheduleTimeoutSeconds=8))
    cluster.create(*members("slow", 3))
    cluster.pending("slow2", "Insufficient cpu")
    cluster.refuse("Insufficient cpu", "plain", {"cpu": 4})
    cluster.bound("plain")
    assert "default/slow lets go: it timed out with 1 more to place" in cluster.replica.log()
    assert placed(cluster, "slow") == [0]


def test_groups_go_whole_by_priority_and_then_by_how_long_they_have_waited(cluster):
    gangs = {"old": "koord-batch", "young": "koord-batch", "urgent": "koord-mid"}
    cluster.add_nodes(only=(8, 0))
    cluster.place("blocker", {"cpu": 8}, priorityClassName="koord-prod")
    for name, priority in gangs.items():
        cluster.create(
            *members(name, 2, notes={keys.GANG_MINIMUM: "2"}, priorityClassName=priority)
        )
        cluster.pending(f"{name}1", "Insufficient cpu")
    cluster.delete("blocker")
    for name in ("urgent", "old", "young"):
        settles(cluster, **dict.fromkeys(gangs, 0) | {name: 2})
        end(cluster, name)


def test_only_waiting_admits_in_batches(cluster):
    cluster.add_nodes(a=(16, 0))
    notes = {keys.GANG_MINIMUM: "2", keys.GANG_POLICY: "only-waiting"}
    cluster.create(*members("wave", 2, 1, notes=notes))
    settles(cluster, wave=2)
    cluster.create(*members("wave", 1, 1, notes=notes, first=2))
    stays(lambda: placed(cluster, "wave"), [2], 1.5)
    cluster.create(*members("wave", 1, 1, notes=notes, first=3))
    settles(cluster, wave=4)


def test_a_leader_that_dies_in_an_attempt_leaves_nothing_half_done(cluster):
    cluster.add_nodes(a=(8, 0))
    cluster.create(fleet.pod_group("job", LOOSE, minMember=3), *members("job", 3))
    cluster.pending("job2", "Insufficient cpu")
    cluster.change_leader()
    assert placed(cluster, "job") == [0]
    cluster.add_nodes(b=(4, 0))
    settles(cluster, job=3)


def test_the_right_to_lift_gates_reaches_no_further(cluster):
    cluster.create(*members("lone", 1, notes={keys.GANG_MINIMUM: "2"}))
    token = cluster.api.token_for("koordlet-cluster", "koordinator-system")
    containers = [cluster.pod("lone0")["spec"]["containers"][0] | {"image": "other"}]
    answer = cluster.api.request(
        "PATCH", f"{PODS}/lone0", {"spec": {"containers": containers}}, token=token
    )
    assert "only to lift its gate" in answer["message"]
