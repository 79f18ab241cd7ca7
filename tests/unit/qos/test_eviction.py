from dataclasses import replace

import pytest

from koordlet.model.cluster import NodeStatus
from koordlet.model.node import Options
from koordlet.qos import eviction
from koordlet.qos.eviction import Facts, Moment
from koordlet.qos.registry import parse_gates
from tests.support.model import a_node, a_pod
from tests.support.pods import BE, LS, SYSTEM, batch
from tests.support.policies import ON, asking, slo

GI = 1 << 30
WILLING = {"koordinator.sh/eviction-enabled": "true"}
BATCH_CPU = "kubernetes.io/batch-cpu"


def pod(name, labels=BE, cpu=1000, memory=1, priority=0, request=None, **notes):
    own = a_pod(labels, asking(**notes) | (batch(request) if request else {}), uid=name)
    return replace(own, priority_value=priority), {"cpu": cpu, "memory": memory * GI, "io": 1}


def steady(seconds=40, cpu=0, memory=0, used=0, limit=8000):
    use = {"cpu": cpu, "memory": memory * GI}
    return [Moment(at_s, use, used, limit) for at_s in range(seconds)]


def needs(gate, said, pods, moments, allocatable=None):
    """On 8 CPUs and 16 GiB: how much must go, and who may, in order."""
    options = Options(parse_gates(f"{gate}=true"))
    listing = NodeStatus({}, allocatable or {})
    node = a_node(slo(ON | said), options=options, state={"listing": listing})
    found = eviction.needs(Facts(node, pods, moments))
    return [(need.amount, [one.name for one, _ in need.victims]) for _, need in found]


def test_memory_takes_be_pods_by_priority_and_then_by_use():
    pods = [
        pod("web", LS, memory=5),
        pod("small"),
        pod("large", memory=2),
        pod("lowly", priority=3000),
        pod("keen", eviction_priority=-1),
        pod("choosy", eviction_policy=["CPUEvict"]),
        pod("garbled", eviction_policy="{"),
        pod("critical", priority=2_000_001_000),
        (replace(pod("dockers")[0], is_standalone=True), {"memory": GI}),
    ]
    expected = [(16 * GI * 7 // 100, ["keen", "lowly", "large", "small"])]
    assert needs("BEMemoryEvict", {}, pods, steady(memory=12)) == expected
    assert needs("BEMemoryEvict", {}, pods, steady(memory=11)) == []
    assert needs("BEMemoryEvict", {"enable": False}, pods, steady(memory=12)) == []
    assert needs("CPUBurst", {}, pods, steady(memory=12)) == []


@pytest.mark.parametrize(
    ("gate", "amount"), [("MemoryEvict", 16 * GI * 7 // 100), ("CPUEvict", 1600)]
)
def test_beyond_be_only_the_willing_up_to_a_priority(gate, amount):
    said = {"evictEnabledPriorityThreshold": 7999, "cpuEvictThresholdPercent": 80}
    pods = [
        pod("mid", LS | WILLING, priority=7000),
        pod("lesser", LS | WILLING | {"koordinator.sh/priority": "-1"}, priority=7000),
        pod("prod", LS | WILLING, priority=9000),
        pod("unwilling"),
        pod("system", SYSTEM | WILLING, priority=1),
    ]
    said["cpuEvictLowerPercent"] = 70
    assert needs(gate, said, pods, steady(cpu=7200, memory=12)) == [(amount, ["lesser", "mid"])]


def test_cpu_use_must_have_lasted_for_the_window_and_not_be_over():
    said = {"cpuEvictThresholdPercent": 80, "cpuEvictTimeWindowSeconds": 30}
    busy = steady(cpu=8000)
    assert needs("CPUEvict", said, [], busy) != []
    assert needs("CPUEvict", said, [], busy[:20]) == []
    assert needs("CPUEvict", said, [], [*busy, Moment(40, {"cpu": 100}, 0, 0)]) == []


@pytest.mark.parametrize(
    ("used", "limit", "policy", "amount"),
    [
        pytest.param(1900, 2000, "evictByRealLimit", 4400, id="starved"),
        pytest.param(1000, 2000, "evictByRealLimit", None, id="not using what it has"),
        pytest.param(0, 500, "evictByRealLimit", 5900, id="under a core"),
        pytest.param(5000, 5000, "evictByRealLimit", None, id="satisfied"),
        pytest.param(2900, 8000, "evictByAllocatable", 3400, id="by allocatable"),
    ],
)
def test_satisfaction(used, limit, policy, amount):
    said = {"cpuEvictBESatisfactionLowerPercent": 60, "cpuEvictBESatisfactionUpperPercent": 80}
    pods = [pod("modest", cpu=900, request=6000), pod("greedy", cpu=800, request=2000)]
    moments = steady(used=used, limit=limit)
    found = needs("BECPUEvict", said | {"cpuEvictPolicy": policy}, pods, moments, {BATCH_CPU: 3000})
    assert found == ([(amount, ["greedy", "modest"])] if amount else [])


def test_requests_over_allocatable_but_not_when_it_has_only_gone_stale():
    said = {"cpuAllocatableEvictThresholdPercent": 110, "cpuAllocatableEvictLowerPercent": 100}
    said["allocatableEvictPriorityThreshold"] = 5999
    pods = [pod("small", BE | WILLING, request=1000), pod("large", BE | WILLING, request=3000)]
    gate = "CPUAllocatableEvict"
    assert needs(gate, said, pods, steady(), {BATCH_CPU: 3000}) == [(1000, ["large", "small"])]
    assert (
        needs(gate, said, pods, steady(), {BATCH_CPU: 3700})
        == needs(gate, said, pods, steady())
        == []
    )


def test_pressure_must_be_unbroken_and_takes_one_busy_pod():
    said = {"memoryPressureEvictPercent": 20}
    pods = [pod("idle", memory=0), pod("busy")]
    moments = steady(memory=1, cpu=0)
    assert needs("PressureEvict", said, pods, moments) == []
    moments = [replace(one, stalls={"memory": (25, "web")}) for one in moments]
    assert needs("PressureEvict", said, pods, moments) == [(1, ["busy"])]
    assert needs("AllAlpha", said, pods, moments) == []
    moments[25] = replace(moments[25], stalls={})
    assert needs("PressureEvict", said, pods, moments) == []
