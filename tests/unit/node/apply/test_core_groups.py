import pytest

from koordlet.api.gates import Gates
from koordlet.model import controls
from koordlet.model.node import Mode, Options
from koordlet.node.apply.undo import undo_all
from koordlet.node.plan import planner
from koordlet.qos.registry import parse_gates
from lab.machines import invented_topology
from tests.support.model import a_node, a_pod, planned
from tests.support.pods import BE, LS, SYSTEM
from tests.support.policies import CORE_SCHED, EXPELLING, slo
from tests.support.rig import Rig
from tests.support.sysfs import put

GROUP = "koordinator.sh/core-sched-group-id"
POLICY = "koordinator.sh/core-sched-policy"


@pytest.mark.parametrize(
    ("labels", "policy", "group"),
    [
        (LS, "", None),
        (LS | {GROUP: "a"}, "", "default:a"),
        (LS | {"koordinator.sh/coreSchedulingGroup": "a"}, "", "default:a"),
        (LS, EXPELLING, "(default)/expeller"),
        (BE, EXPELLING, "(default)"),
        (BE, slo(**CORE_SCHED), "(batch)"),
        (LS | {GROUP: "a"}, EXPELLING, "default:a/expeller"),
        (BE | {GROUP: "a", POLICY: "exclusive"}, EXPELLING, "(u)"),
        (LS | {GROUP: "a", POLICY: "none"}, EXPELLING, ""),
        (SYSTEM | {GROUP: "a"}, EXPELLING, None),
    ],
)
def test_groups(labels, policy, group):
    assert planned(a_pod(labels), a_node(policy), None).get("tasks.core_sched") == group


@pytest.mark.parametrize(
    ("given", "refuses"),
    [
        ({}, True),
        ({"options": Options(refuse_unisolated=Mode.OFF)}, False),
        ({"options": Options(Gates(cautious=True))}, False),
        ({"options": Options(Gates(cautious=True), refuse_unisolated=Mode.ON)}, True),
        ({"options": Options(parse_gates("CoreSched=false"))}, False),
        ({"topology": invented_topology(2, 4, 1)}, False),
    ],
    ids=["by default", "off", "beside Koordinator", "on", "gate off", "no SMT"],
)
def test_a_pod_that_cannot_be_isolated_is_reported_or_refused(given, refuses):
    node = a_node(EXPELLING, missing={controls.CORE_GROUP: "no such thing"}, **given)
    plan = planner.plan_pod(a_pod(LS | {GROUP: "a"}), node)
    assert plan.warnings[0].startswith("it asks for core isolation, and has none: ")
    assert bool(plan.refusal) == refuses
    assert not planner.plan_pod(a_pod(LS), node).refusal


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def rig(request, tmp_path):
    return Rig(tmp_path, request.param)


def start(rig, number, labels):
    pod = a_pod(LS | labels, uid=f"u{number}")
    rig.cgroups.put_tasks(f"{pod.cgroup}/pause", {number: [number]})
    rig.cgroups.put_tasks(f"{pod.cgroup}/main/nested", {number + 1: [number + 1, number + 2]})
    return pod


def cookies(rig, number):
    return set(rig.cookies.of(range(number, number + 3)).values())


def test_a_group_keeps_one_cookie_through_restarts_and_relabelling(rig):
    for number, group in ((10, "a"), (20, "b")):
        rig.converge(start(rig, number, {GROUP: group}))
    rig.restart()
    rig.converge(start(rig, 30, {GROUP: "a"}))
    assert cookies(rig, 10) == {0x1001}
    assert cookies(rig, 20) == {0x1002}
    assert cookies(rig, 30) == {0x1001}

    rig.converge(start(rig, 10, {GROUP: "b"}))
    rig.converge(start(rig, 30, {GROUP: "a", POLICY: "none"}), EXPELLING)
    assert cookies(rig, 10) == {0x1002}
    assert cookies(rig, 30) == {0}
    rig.converge(start(rig, 40, {GROUP: "a"}))  # its first cookie went with its last member
    assert cookies(rig, 40) == {0x1003}
    undo_all(rig.writer)
    assert set(rig.cookies.of_thread.values()) == {0}


def test_a_process_that_joins_is_noticed_and_the_daemon_is_skipped(rig):
    rig.converge(pod := start(rig, 10, {GROUP: "a"}))
    assert rig.writer.tasks.joined() == []
    rig.kernel.tasks.own_pid = own = 5000
    rig.cgroups.put_tasks(f"{pod.cgroup}/pause", {10: [10], 99: [99], own: [own]})
    assert rig.writer.tasks.joined() == ["u10"]
    rig.converge(pod)
    assert rig.cookies.of([99, own]) == {99: 0x1001, own: 0}


def test_one_cookie_left_on_two_groups_is_adopted_by_only_one(rig):
    rig.cookies.of_thread = dict.fromkeys((10, 11, 12, 20, 21, 22), 7)
    for number, group in ((10, "a"), (20, "b")):
        rig.converge(start(rig, number, {GROUP: group}))
    assert cookies(rig, 10) == {7}
    assert cookies(rig, 20) == {0x1001}


def test_a_cookie_that_came_down_from_the_runtime_is_left(rig):
    rig.cookies.of_thread = dict.fromkeys((5, 10, 11, 12), 7)
    put(rig.home / "proc/10/stat", "10 (a (name)) S 5 1")
    plan = rig.converge(start(rig, 10, {GROUP: "a"}))
    assert cookies(rig, 10) == {7}
    assert rig.problems(plan) == ["3 threads keep a cookie that someone else gave them"]
