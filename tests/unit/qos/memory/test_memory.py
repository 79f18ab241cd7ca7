import pytest

from koordlet.model import controls
from koordlet.model.sample import Cold, Reclaimable
from koordlet.qos.memory import cold_reclaim
from koordlet.qos.memory.cold_reclaim import Reclaiming
from tests.support.model import UNPROTECTED, a_node, a_pod, planned
from tests.support.pods import BE, LS, MI, asks, listed
from tests.support.policies import ON, asking, slo

SAID = {"memoryQOS": ON | {"minLimitPercent": 50, "lowLimitPercent": 10, "throttlingPercent": 50}}
POLICY = slo(ls=SAID, be=SAID, lsr=SAID)
ASKS = listed(main={"requests": {"memory": "100Mi"}})
LIMIT = {controls.MEMORY_LIMIT: 300 * MI}


def in_mib(pod, policy=POLICY, name="main", **host):
    values = planned(pod, a_node(policy, **host), name)
    return [int(values.get(f"memory.{control}", 0)) // MI for control in ("min", "low", "high")]


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (a_pod(LS, ASKS, "burstable", requested=LIMIT), [50, 50, 200]),
        (a_pod(LS, ASKS, "burstable"), [50, 50, 8242]),  # half way to the node's 16 GiB
        (a_pod(LS, {}, "burstable", requested=LIMIT), [0, 0, 150]),
        (a_pod({}, {}, "", requested=LIMIT), [150, 150, 0]),
        (a_pod(BE, listed(main=asks(memory="64Mi"))), [32, 32, 0]),
        (a_pod(LS, ASKS | asking(memoryQOS={"policy": "none"}), "burstable"), [0, 0, 0]),
        (
            a_pod(LS, ASKS | asking(memoryQOS={"lowLimitPercent": 80}), "", requested=LIMIT),
            [50, 80, 200],
        ),
    ],
)
def test_protection_and_throttling(pod, expected):
    assert in_mib(pod) == expected


def test_a_pod_can_ask_where_the_node_does_not():
    pod = a_pod(
        LS, ASKS | asking(memoryQOS={"policy": "auto", "minLimitPercent": 100}), "burstable"
    )
    assert in_mib(pod, "") == in_mib(pod, "", None) == [100, 0, 0]
    assert in_mib(pod, "", cgroup_version=1) == [0, 0, 0]


def test_watermarks_are_set_only_where_they_exist():
    said = {
        "memoryQOS": ON | {"oomKillGroup": 1, "pageCacheEnable": True, "pageCacheLimitPercent": 10}
    }
    pod = a_pod(BE, totals=LIMIT)
    policy = slo(be=said)
    assert planned(pod, a_node(policy, options=UNPROTECTED), None) == {"memory.oom.group": "1"}
    anolis = planned(pod, a_node(policy, missing={}), None)
    assert anolis["memory.wmark_min_adj"] == "50"
    assert anolis["memory.wmark_ratio"] == "95"
    assert anolis["memory.pagecache_limit.size"] == str(30 * MI)


def gauge(at_s, used=500, protected=0, refaulted=0, stalled_s=0, can_swap=False):
    return Reclaimable(at_s, used * MI, protected * MI, refaulted * MI, stalled_s, can_swap)


def taken(seen, cold):
    state = cold_reclaim.observe(Reclaiming(seen), seen, cold)
    total = 0
    while size := cold_reclaim.to_take(state, 64 * MI):
        total += size
        seen = seen._replace(at_s=seen.at_s + 2, used_bytes=seen.used_bytes - size)
        state = cold_reclaim.observe(cold_reclaim.after_taking(state, size, size), seen, None)
    return total // MI


def test_no_more_is_taken_than_was_cold_and_never_what_is_protected():
    cold = Cold(100 * MI, 40 * MI)
    assert taken(gauge(0), cold) == 35
    assert taken(gauge(0, can_swap=True), cold) == 125
    assert taken(gauge(0, protected=470), cold) == 29


@pytest.mark.parametrize("sign", ["refaulted", "stalled_s"])
def test_reclaim_backs_off_for_twice_as_long_each_time(sign):
    state = Reclaiming(gauge(0))
    cold = Cold(0, 100 * MI)
    rests = []
    for n in range(3):
        at_s = 1000 * n
        state = cold_reclaim.observe(state, gauge(at_s, **{sign: 5 * n}), cold)
        state = cold_reclaim.after_taking(state, cold_reclaim.to_take(state, MI), MI)
        state = cold_reclaim.observe(state, gauge(at_s + 2, **{sign: 5 * n + 5}), cold)
        state = cold_reclaim.observe(state, gauge(at_s + 4, **{sign: 5 * n + 5}), cold)
        assert cold_reclaim.to_take(state, 64 * MI) == 0
        rests.append(state.rest_s)
    assert rests == [30, 60, 120]
    assert state.taken_bytes == 3 * MI
