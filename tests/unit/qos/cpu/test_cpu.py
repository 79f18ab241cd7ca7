"""Budgets, quotas and identities, as values."""

from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api.gates import Gates
from koordlet.api.slo import BurstStrategy
from koordlet.model import controls
from koordlet.model.controller_output import ControllerOutput, Suppression
from koordlet.model.layout import Kubepods
from koordlet.model.node import Options
from koordlet.node.plan import node_plans, planner
from koordlet.qos.cpu import budget, bursting, suppression
from koordlet.qos.cpu.budget import BudgetBounds, CpuBudget
from koordlet.qos.cpu.bursting import Boost, Observed
from tests.support.model import a_node, a_pod, planned
from tests.support.pods import BE, LS, LSE, LSR, batch, pinned
from tests.support.policies import ON, asking, held_to, ratio, slo

TEN_CPUS = BudgetBounds(10_000, least=0)
LIMITED = {controls.CPU_QUOTA: 100_000}


def follow(rooms, terms=TEN_CPUS):
    """The budget at each 50 ms, given the room at each."""
    last = None
    seen = []
    for n, room in enumerate(rooms):
        second = rooms[max(n - 19, 0) : n + 1]
        last = budget.by_use(last, terms, room, sum(second) / len(second), n / 20)
        seen.append(last.millis)
    return seen


def test_a_cut_comes_at_once_and_growth_takes_a_second_for_each_tenth():
    seen = follow([6000] * 20 + [1000] * 40 + [6000] * 140)
    assert seen[19] == 6000
    assert seen[21] == 1000
    assert seen[59] == 1000
    assert seen[100] == pytest.approx(2800, abs=300)
    assert seen[-1] == 6000


def test_steady_noise_moves_nothing_and_a_blip_is_soon_forgiven():
    assert len(set(follow([5800, 6200] * 100)[40:])) == 1
    assert follow([6000] * 20 + [3000] * 2 + [6000] * 50)[-1] >= 5700


def test_timers_that_all_fire_each_second_do_not_starve_batch_work():
    assert min(follow(([6000] * 19 + [0]) * 10)) >= 5600


@given(st.lists(st.integers(-5000, 12_000), min_size=2, max_size=80), st.integers(0, 3000))
def test_the_budget_stays_legal_and_never_jumps_up(rooms, least):
    seen = follow(rooms, BudgetBounds(10_000, least))
    assert all(max(least, 20) <= millis <= 10_000 for millis in seen)
    assert all(now - before <= 1000 for before, now in pairwise(seen))


@pytest.mark.parametrize(("strain", "expected"), [(0, 6500), (0.9, 6000), (1.25, 3200), (10, 2000)])
def test_steering_by_wait_cuts_from_what_is_really_used(strain, expected):
    assert budget.by_wait(CpuBudget(6000, 6000, 0), TEN_CPUS, strain, 4000, 1).millis == expected


def test_what_one_cgroup_does_not_need_goes_to_the_others():
    shares = budget.share_out(2000, {"idle": 0, "busy": 900, "busier": 2000})
    assert shares == {"idle": 50, "busy": 975, "busier": 975}


@pytest.mark.parametrize(
    ("millis", "others", "cpus"),
    [
        pytest.param(1, [], "0-1", id="never fewer than two"),
        pytest.param(3100, [], "0-1,4-5", id="whole cores, from each NUMA node in turn"),
        pytest.param(4000, [(LSR, "4-7")], "0-1,4-5", id="LSR CPUs in proportion"),
        pytest.param(9000, [(LSE, "0-1")], "2-7", id="never an LSE pod's"),
    ],
)
def test_cpus_for_a_budget(millis, others, cpus):
    pods = [a_pod(labels, pinned(own), "") for labels, own in others]
    assert str(suppression.cpus_for(millis, a_node(pods=pods))) == cpus


@pytest.mark.parametrize(
    ("quota", "throttled", "strain", "expected"),
    [
        (100_000, True, 0.5, 120_000),
        (290_000, True, 0.5, 300_000),
        (200_000, False, 0.5, 200_000),
        (200_000, True, 0.95, 200_000),
        (200_000, True, None, 200_000),
        (200_000, True, 1.0, 160_000),
        (110_000, True, 1.0, 100_000),
    ],
)
def test_quota_scaling(quota, throttled, strain, expected):
    strategy = BurstStrategy(cfs_quota_burst_percent=300)
    seen = Observed(1, 1, throttled)
    assert bursting.step(Boost(quota), 100_000, strategy, seen, strain).quota == expected


def test_a_burst_period_is_a_bucket_of_tokens():
    strategy = BurstStrategy(cfs_quota_burst_percent=200, cfs_quota_burst_period_seconds=3)
    boost = Boost(200_000)
    seen = []
    for cores in (2, 2, 2, 0.8, 0):
        boost = bursting.step(boost, 100_000, strategy, Observed(1, cores, True), 0)
        seen.append((boost.quota // 1000, boost.tokens))
    assert seen == [(200, 200), (200, 100), (160, 0), (128, 0), (153, 100)]


def test_the_pools_load_leaves_out_pinned_and_best_effort_work():
    db = replace(a_pod(LSR), requests={"cpu": 4000})
    assert bursting.pool_strain(a_node(), 7, [(db, 4), (a_pod(BE), 2), (a_pod(LS), 1)]) == 0.5


@pytest.mark.parametrize(
    ("labels", "notes", "speed", "quota"),
    [
        (LS, {}, 1.5, "66667"),
        ({}, {}, 0.8, "125000"),
        (LS, {}, 1, None),
        (LSR, {}, 2, None),
        ({}, pinned("6-7"), 2, "-1"),
        (BE, batch(500), 2, "25000"),
    ],
)
def test_normalization(labels, notes, speed, quota):
    pod = a_pod(labels, notes, "burstable", totals=LIMITED, requested=LIMITED)
    node = a_node(slo(node=ratio(speed)), [pod])
    assert [planned(pod, node, name).get("cpu.quota") for name in ("main", None)] == [quota] * 2


def test_one_quota_from_the_limit_the_ratio_and_suppression():
    pod = a_pod(BE, batch(2000), "burstable")
    main = pod.containers["main"].cgroup
    node = a_node(slo(held_to(1), node=ratio(2)))
    node = replace(
        node,
        controller_output=ControllerOutput(Suppression(millis={main: 300}, reason="it is busy")),
    )
    group = planner.plan_pod(pod, node).group(main)
    (setting,) = (one for one in group.settings if one.control is controls.CPU_QUOTA)
    assert setting.value == 30_000
    assert planner.reply_for(group, node)[controls.CPU_QUOTA] == 100_000
    assert setting.reason == (
        "its batch-cpu limit is 2000m; divided by the normalization ratio 2; it is busy"
    )


def test_beside_koordinator_the_sets_that_its_suppression_left_are_opened():
    node = a_node(slo(held_to(1, "cpuset")), options=Options(Gates(cautious=True)))
    assert [planned(a_pod(), node, name) for name in ("main", None)] == [{"cpuset.cpus": "0-7"}] * 2


def test_a_pods_burst_annotation_lies_over_the_policy():
    notes = asking(cpuBurst={"cpuBurstPercent": 40})
    pod = a_pod(
        LS,
        notes,
        "burstable",
        names=("main", "side"),
        totals={controls.CPU_QUOTA: 200_000},
        requested=LIMITED,
    )
    node = a_node(slo(burst={"policy": "auto"}))
    assert [planned(pod, node, name)["cpu.burst"] for name in ("main", None)] == ["40000", "80000"]


IDENTITIES = slo(ls={"cpuQOS": ON}, be={"cpuQOS": ON})


@pytest.mark.parametrize(
    ("labels", "own", "anolis", "mainline"),
    [
        (LS, None, "2", None),
        ({}, None, "2", None),
        (BE, None, "-1", "2"),
        (LS, {"groupIdentity": 1}, "1", None),
        (LS, {"enable": True, "groupIdentity": -1}, "-1", "2"),
        (LS, {"enable": False}, "0", None),
        (BE, {"groupIdentity": 2}, "-1", "2"),
    ],
)
def test_group_identity(labels, own, anolis, mainline):
    pod = a_pod(labels, asking(cpuQOS=own) if own else {}, "")
    assert planned(pod, a_node(IDENTITIES, missing={}), None).get("cpu.bvt_warp_ns") == anolis
    assert planned(pod, a_node(IDENTITIES), None) == ({"cpu.shares": mainline} if mainline else {})


@pytest.mark.parametrize(
    ("host", "files"),
    [
        ({"missing": {}}, ["cpu.bvt_warp_ns"]),
        ({"kubepods": Kubepods("/kubepods.slice"), "systemd_version": 252}, ["cpu.idle"]),
        ({}, []),
    ],
)
def test_the_lowest_identity_is_idle_only_where_that_is_safe(host, files):
    tier = node_plans.plan_node(a_node(IDENTITIES, **host)).groups[0]
    assert [one.control for one in tier.settings] == files


def test_beside_koordinator_mainline_gets_nothing_new_and_is_told_so():
    node = a_node(IDENTITIES, options=Options(Gates(cautious=True)))
    assert (
        planned(a_pod(LS, asking(cpuQOS={"enable": True, "groupIdentity": -1})), node, None) == {}
    )
    assert node_plans.plan_node(node).warnings[0].startswith("GroupIdentity is not enforced")
