import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api.colocation import MemoryPolicy
from koordlet.collectors import usage
from koordlet.collectors.history import CPU, MEMORY, History, Summary
from koordlet.collectors.metric_store import MetricStore, Snapshot
from koordlet.collectors.targets import TargetDiscovery, TargetKind
from koordlet.control.pacing import CpuThrottle, sliced
from koordlet.model.sample import Cold, Counters, MemoryUsage, NumaMemory, Usage
from tests.support.model import a_node, a_pod

UNREAD = Usage(None, None, None, None, None)


@pytest.mark.parametrize(
    ("before", "cores", "throttled"),
    [
        pytest.param(Counters(8, 9, 80, 5), 0.5, 0.25, id="a rate"),
        pytest.param(Counters(8, 10, 100, 10), 0, 0, id="idle is zero"),
        pytest.param(None, None, None, id="a first reading"),
        pytest.param(Counters(8, 500, 900, 90), None, None, id="a reset"),
        pytest.param(Counters(8), None, None, id="after a failed reading"),
        pytest.param(Counters(10, 9, 80, 5), None, 0.25, id="no time has passed"),
    ],
)
def test_cpu(before, cores, throttled):
    found = usage.usage_of(Counters(10, 10, 100, 10), before, None)
    assert found.cores == cores
    assert found.throttled_share == throttled


@pytest.mark.parametrize(
    ("cold", "hot"),
    [
        pytest.param(Cold(60, 30), 120, id="only cold cache is left out"),
        pytest.param(None, 150, id="not yet scanned, so nothing can be cold"),
        pytest.param(Cold(0, 900), 100, id="freed since the scan"),
    ],
)
def test_the_three_policies(cold, hot):
    memory = usage.usage_of(Counters(0, anonymous_bytes=100, cache_bytes=50), None, cold).memory
    assert [memory.under(policy) for policy in MemoryPolicy] == [100, 150, hot]


sizes = st.integers(0, 1 << 40)


@given(st.lists(st.tuples(sizes, sizes, sizes), min_size=1, max_size=6))
def test_pods_and_the_system_add_up_to_the_node_under_every_policy(parts):
    def use(anonymous, hot, cold):
        now = Counters(0, anonymous_bytes=anonymous, cache_bytes=hot + cold)
        return usage.usage_of(now, None, Cold(0, cold))

    system, *pods = (use(*part) for part in parts)
    node = use(*map(sum, zip(*parts, strict=True)))
    found = usage.remainder(node, pods, None, 1)
    assert found.memory == system.memory
    assert found.cold == system.cold


def test_the_system_is_unknown_only_if_no_pod_can_be_read():
    node = Usage(50, 3, None, MemoryUsage(9, 9, 9), None)
    pod = Usage(1, 1, 0, MemoryUsage(2, 2, 2), None)
    assert usage.remainder(node, [UNREAD], None, 1) == UNREAD
    before = UNREAD._replace(cpu_s=7)
    assert usage.remainder(node, [UNREAD, pod], before, 2) == (11, 2, None, (7, 7, 7), None)
    assert usage.remainder(pod, [node], None, 1).cores == 0


def test_cold_cache_is_shared_out_among_numa_nodes():
    spread = {0: NumaMemory(10, 40), 2: NumaMemory(20, 0)}
    whole = MemoryUsage(30, 70, 40)
    assert [usage.by_numa_node(spread, whole, policy) for policy in MemoryPolicy] == [
        {0: 10, 2: 20},
        {0: 50, 2: 20},
        {0: 20, 2: 20},
    ]


def test_each_sample_expires_after_its_own_successor_is_overdue():
    samples = MetricStore(expiry_s=10)
    samples.post(101, numa_cores={"node": {0: 1}})
    samples.post(160, events={"node": {"cycles": 6, "instructions": 4}})
    assert samples.snapshot(110).numa_cores
    assert samples.snapshot(112).numa_cores == {}
    assert samples.snapshot(112).cpi("node") == 1.5
    assert samples.snapshot(171) == Snapshot()


def filled(values, span_s=1800, interval_s=1):
    history = History(span_s, interval_s)
    for n, value in enumerate(values, 1):
        history.put("pod", value, 64)
        history.advance(n * interval_s, {"pod"})
    return history


def test_each_window_has_its_own_percentiles():
    history = filled(range(1, 4001))  # more than twice round the ring
    assert [history.summary("pod", CPU, window, 4000) for window in (300, 600, 1800)] == [
        Summary(3850.5, 3850, 3970, 3985, 3997),
        Summary(3700.5, 3700, 3940, 3970, 3994),
        Summary(3100.5, 3100, 3820, 3910, 3982),
    ]


def test_a_window_is_empty_until_half_of_it_is_covered():
    history = filled([2] * 200)
    assert history.summary("pod", CPU, 300, 200).p99 == 2
    assert history.summary("pod", CPU, 600, 200) is None
    assert history.mean("pod", CPU, 600, 200) == 2


def test_failed_readings_are_not_zeros_and_old_ones_expire():
    history = filled([4, None, None, 2], span_s=60)
    assert history.mean("pod", CPU, 300, 4) == 3
    assert history.mean("pod", CPU, 300, 62) == 2
    assert history.mean("pod", CPU, 300, 65) is None


def test_fast_sampling_still_covers_half_an_hour():
    history = filled([1] * 9000 + [3] * 9000, interval_s=0.1)
    assert history.mean("pod", CPU, 1800, 1800) == pytest.approx(2, abs=0.15)


def test_what_is_forgotten():
    history = filled([1, 1])
    history.forget_memory()
    assert history.mean("pod", CPU, 9, 2) == 1
    assert history.mean("pod", MEMORY, 9, 2) is None
    history.advance(3, set())
    assert history.mean("pod", CPU, 9, 3) is None


@pytest.mark.parametrize("step_s", [0.0001, 0.003, 0.5])
def test_a_budget_holds_whatever_the_size_of_a_step(step_s):
    spent = SimpleNamespace(cpu_s=0, wall_s=0)

    def sleep(seconds):
        spent.wall_s += seconds

    budget = CpuThrottle(0.01, lambda: spent.cpu_s, lambda: spent.wall_s, sleep)
    while spent.cpu_s < 2:
        spent.cpu_s += step_s
        spent.wall_s += step_s
        budget.pace()
    assert spent.cpu_s / spent.wall_s == pytest.approx(0.01, rel=0.01)


def test_long_work_lets_the_loop_run():
    async def work():
        order = []
        asyncio.get_running_loop().call_soon(order.append, "hook")
        async for number in sliced(range(100_000)):
            order.append(number)
        return order

    assert asyncio.run(work())[-1] == 99_999


APPLICATIONS = """
kind: NodeSLO
spec:
  hostApplications:
  - {name: nginx, qos: LS}
  - {name: yarn, qos: BE}
  - {name: task, cgroupPath: {parentDir: host-best-effort, relativePath: yarn/task/}}
  - {name: beside, cgroupPath: {base: KubepodsBesteffort, relativePath: beside}}
  - {name: inside, cgroupPath: {base: KubepodsBesteffort, parentDir: podu, relativePath: x}}
  - {name: escape, cgroupPath: {relativePath: ../../etc}}
"""


def test_host_applications_are_found_and_nothing_is_counted_twice():
    source = SimpleNamespace(node=a_node(APPLICATIONS), revision=0, runtime_name="containerd")
    source.running_pods = lambda: iter([a_pod()])
    targets = asyncio.run(TargetDiscovery(source, "n").current())
    assert [one.key for one in targets.of(TargetKind.APPLICATION)] == [
        "/host-latency-sensitive/nginx",
        "/host-best-effort/yarn",
        "/host-best-effort/yarn/task",
        "/kubepods/besteffort/beside",
        "/kubepods/besteffort/podu/x",
    ]
    assert targets.tenants == (
        "/kubepods/besteffort/podu",
        "/host-latency-sensitive/nginx",
        "/host-best-effort/yarn",
        "/kubepods/besteffort/beside",
    )
