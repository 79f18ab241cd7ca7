import itertools

import pytest

from koordlet.model import controls
from koordlet.model.layout import Kubepods
from koordlet.model.node import Options
from koordlet.node.plan import feature_statuses, node_plans, planner
from koordlet.node.state.allocations import Allocations
from koordlet.qos.cpu import cpusets
from koordlet.qos.registry import parse_gates
from koordlet.sched import allocator
from tests.support.model import a_node, a_pod, planned, warnings_for
from tests.support.pods import BE, IDLE_POLICY, LSR, QOS, batch, node_yaml, pinned

SLICE = Kubepods("/kubepods.slice")
DEFAULTS = {"": "LSR", "burstable": "LS", "besteffort": "BE"}
POLICIES = ["", "kind: NodeSLO", IDLE_POLICY, node_yaml(reserved=0, system=1)]


@pytest.mark.parametrize("label", ["LSE", "LSR", "LS", "BE", "SYSTEM", None, "LSX"])
def test_every_class_meets_every_feature(label):
    notes = [{}, batch(), batch(tier="mid"), pinned("6-7")]
    for tier, policy, annotations in itertools.product(DEFAULTS, POLICIES, notes):
        pod = a_pod({QOS: label} if label else {}, annotations, tier)
        node = a_node(policy, [pod])
        qos = DEFAULTS[tier] if label in (None, "LSX") else label
        qos = "BE" if annotations == notes[1] else qos
        limited = annotations in notes[1:3]

        assert pod.qos == qos
        assert (planned(pod, node).get("cpu.quota") == "50000") == limited
        assert (planned(pod, node).get("cpuset.cpus") == "6-7") == (annotations == notes[3])
        least = planned(pod, node, None).get("cpu.shares") == "2"
        assert least == (qos == "BE" and tier != "besteffort")
        assert not any("fault" in warning for warning in warnings_for(pod, node))
        assert any("LSX" in warning for warning in warnings_for(pod, node)) == (label == "LSX")


def test_a_faulty_policy_costs_only_its_own_settings():
    def broken(pod, node):
        raise KeyError("oops")

    pod = a_pod(BE, batch())
    node = a_node()
    plan = planner.plan_pod(pod, node, (broken, *planner.POLICIES))
    assert plan.groups == planner.plan_pod(pod, node).groups
    assert "KeyError('oops')" in plan.warnings[0]


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (a_node(missing={controls.CPUSET_CPUS: "no cpuset controller"}), "no cpuset controller"),
        (
            a_node(options=Options(ceded=frozenset([controls.CPUSET_CPUS]))),
            "ceded to another plugin",
        ),
        (a_node(options=Options(parse_gates("CPUSetAllocator=false"))), "gate is off"),
    ],
)
def test_what_cannot_be_applied_is_shown_with_the_reason(node, reason):
    (setting,) = planner.plan_pod(a_pod(BE), node).groups[-1].settings
    status = next(
        s for s in feature_statuses.statuses(node, "") if s.feature == cpusets.FEATURE.name
    )
    assert reason in setting.withheld
    assert status.enforced is False
    assert reason in status.reason
    assert bool(status.remedy)


def test_a_policy_that_asks_for_what_the_node_lacks_is_told_so():
    policy = "kind: NodeSLO\nspec: {resourceQOSStrategy: {beClass: {memoryQOS: {enable: true}}}}"
    (warning,) = node_plans.plan_node(a_node(policy, cgroup_version=1)).warnings
    assert warning == "CgroupReconcile is not enforced: cgroup v1 has no memory.min"


@pytest.mark.parametrize(
    ("host", "obstacle"),
    [
        ({"kubepods": SLICE, "systemd_version": 252}, ""),
        ({"systemd_version": 252}, "with the cgroupfs driver"),
        ({"kubepods": SLICE, "systemd_version": 252, "cgroup_version": 1}, "on cgroup v1"),
        ({"kubepods": SLICE, "systemd_version": 249}, "systemd 249"),
        ({"kubepods": SLICE}, "systemd does not answer"),
    ],
)
def test_cpu_idle_is_set_only_where_systemd_will_clear_it(host, obstacle):
    (setting,) = node_plans.plan_node(a_node(IDLE_POLICY, **host)).groups[0].settings
    assert setting.withheld.startswith(obstacle)
    assert bool(setting.withheld) == bool(obstacle)
    assert node_plans.plan_node(a_node(**host)).groups[0].settings == ()


@pytest.mark.parametrize(("memory", "swap"), [("8Mi", True), ("64Mi", False)])
def test_a_memory_limit_that_could_fail_the_container_is_not_in_the_reply(memory, swap):
    node = a_node(limits_swap=swap)
    group = planner.plan_pod(a_pod(BE, batch(500, memory)), node).groups[-1]
    assert controls.MEMORY_LIMIT in {setting.control for setting in group.applied}
    assert controls.MEMORY_LIMIT not in planner.reply_for(group, node)


@pytest.mark.parametrize("verb", ["repair", "revise"])
def test_a_fault_in_changing_one_allocation_leaves_it_and_spares_the_others(monkeypatch, verb):
    pods = {uid: a_pod(LSR, pinned(cpus), "", uid) for uid, cpus in (("a", "0-1"), ("b", "2-3"))}
    node = a_node(node_yaml(reserved="0-3"), pods.values())
    placement = Allocations()
    asked = []
    monkeypatch.setattr(allocator, verb, lambda held, pod, _: asked.append(pod.uid) or 1 / 0)
    after = placement.repair(pods.get, node)
    for pod in pods.values():
        after = placement.revise(pod, after)
    assert after.ledger == node.ledger
    assert asked == ["a", "b"]
    assert "internal fault in the allocator" in placement.warnings(pods["a"])[0]
