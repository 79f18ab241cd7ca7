"""Each plugin's score and the load filter, in figures that can be checked by hand."""

import json

import pytest

from koordlet.api.errors import InputError
from koordlet.cluster.cache.pods import requirements_of
from koordlet.cluster.config import parse_config
from koordlet.cluster.scheduler import scores
from koordlet.cluster.scheduler.load import estimate
from lab.cluster import fleet
from lab.cluster.fleet import pod
from tests.support import placing
from tests.support.placing import CARDS, GPU, NOW_S, InMemoryScheduler, S, plugin, usage
from tests.support.pods import BE, LSR

LOAD = "LoadAwareScheduling"
USUAL = {LOAD: 1, "NodeNUMAResource": 1, "DeviceShare": 1, "Reservation": 5000}
PACKED = {"GPUPacking": 1}


def switched(state):
    plugins = f"{{score: {{{state}: [name: GPUPacking]}}}}"
    return f"kind: KubeSchedulerConfiguration\nprofiles: [plugins: {plugins}]"


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        pytest.param("", USUAL | PACKED, id="nothing"),
        pytest.param(placing.NUMA_MOST, USUAL, id="a strategy of its own turns packing off"),
        pytest.param(
            plugin(LOAD, "{usageThresholds: {cpu: 80}}"), USUAL | PACKED, id="a threshold"
        ),
        pytest.param(plugin(LOAD, "{resourceWeights: {cpu: 2}}"), USUAL, id="weights for the load"),
        pytest.param(switched("disabled"), USUAL, id="packing disabled"),
        pytest.param(switched("enabled"), PACKED | {"Reservation": 5000}, id="packing alone"),
        pytest.param(placing.PREEMPTION, USUAL | PACKED, id="the post's preemption"),
        pytest.param(
            plugin("NodeResourceFitPlus", "{}"),
            USUAL | {"NodeResourcesFitPlus": 1},
            id="arguments turn a plugin on, in the post's spelling too",
        ),
        pytest.param(
            placing.FIT_PLUS + "---" + placing.SCARCE,
            {"NodeResourcesFitPlus": 2, "ScarceResourceAvoidance": 2, "Reservation": 5000},
            id="two examples in one file",
        ),
    ],
)
def test_which_plugins_score(text, weights):
    config = parse_config(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert config.weights == weights
    assert config.warnings == ()
    assert config.reservation.enable_preemption == (text is placing.PREEMPTION)


def test_mistakes_in_a_configuration_are_named():
    with pytest.raises(InputError, match=r"FitPlus\.args\.resources\.cpu\.type: expected one of"):
        parse_config(plugin("NodeResourcesFitPlus", "{resources: {cpu: {type: Most}}}").encode())
    with pytest.raises(InputError, match="expected KubeSchedulerConfiguration, got Pod"):
        parse_config(b"kind: Pod")
    for name, args, hint in [
        ("LoadAwareSchedulling", "{}", LOAD),
        (LOAD, "{usageThreshold: {cpu: 1}}", "usageThresholds"),
    ]:
        assert parse_config(plugin(name, args).encode()).warnings[0].endswith(f"mean {hint}?")


def test_fit_plus_weighs_only_what_the_pod_requests():
    scheduler = InMemoryScheduler(
        placing.FIT_PLUS, **{n: fleet.node(n, 16, more={CARDS: "8"}) for n in "ab"}
    )
    scheduler.bind(pod("old", {"cpu": 4, "memory": "16Gi", CARDS: 4}), on="a")
    name = "NodeResourcesFitPlus"
    trainer = pod("new", {"cpu": 4, "memory": "16Gi", CARDS: 2})
    assert scheduler.scores(trainer, name) == {
        "a": (2 * 75 + 50 + 50) // 4,
        "b": (2 * 25 + 150) // 4,
    }
    assert scheduler.scores(pod("new", {"cpu": 4}), name) == {"a": 50, "b": 75}
    assert scheduler.scores(pod("new", {}), name) == {"a": 100, "b": 100}
    for number in range(16):
        scheduler.bind(pod(f"idle-{number}", {}), on="b")  # each counts as 100m
    assert scheduler.scores(pod("new", {"cpu": 4}), name)["b"] == 65


def test_scarce_counts_the_names_that_the_pod_leaves_unused():
    disk = {"ephemeral-storage": "1Ti"}
    nodes = {"gpu": disk | {CARDS: "8"}, "plain": disk, "none-left": disk | {CARDS: "0"}}
    scheduler = InMemoryScheduler(
        placing.SCARCE, **{n: fleet.node(n, more=more) for n, more in nodes.items()}
    )
    asked = pod("p", {"cpu": 1, "memory": "1Gi"})
    assert scheduler.scores(asked, "ScarceResourceAvoidance") == {
        "gpu": 50,
        "plain": 100,
        "none-left": 100,
    }


@pytest.mark.parametrize(
    ("config", "fuller", "emptier"),
    [("", 75, 25), (plugin("DeviceShare", "{scoringStrategy: {type: LeastAllocated}}"), 25, 75)],
)
def test_gpus_are_packed_unless_told_otherwise(config, fuller, emptier):
    scheduler = InMemoryScheduler(config, a=(16, 4), b=(16, 4))
    scheduler.bind(pod("old", {GPU: 200}), on="a")
    assert scheduler.scores(pod("new", {GPU: 100}), "DeviceShare") == {"a": fuller, "b": emptier}


def test_an_aligned_pod_is_scored_by_the_numa_node_that_it_would_get():
    scheduler = InMemoryScheduler(a=(16, 0))
    aligned = {f"{S}numa-topology-spec": {"numaTopologyPolicy": "SingleNUMANode"}}
    assert scheduler.scores(pod("p", {"cpu": 4}, LSR, aligned), "NodeNUMAResource") == {"a": 50}
    assert scheduler.scores(pod("p", {"cpu": 4, "memory": "16Gi"}), "NodeNUMAResource") == {"a": 75}


def test_the_best_node_stays_ahead_in_the_extenders_ten_steps():
    assert scores.for_extender([100, 99.9, 50, 0]) == {100: 10, 99.9: 8, 50: 4, 0: 0}
    assert scores.for_extender([50.2, 50.1, 50.2]) == {50.2: 5, 50.1: 4}


@pytest.mark.parametrize(
    ("obj", "cpu", "memory"),
    [
        (pod("p", {"cpu": 2, "memory": 1000}), 1700, 700),
        (pod("p", {}), 250, 200 << 20),
        (pod("p", {"kubernetes.io/batch-cpu": 1000}, BE), 850, 200 << 20),
        (
            pod("p", {"cpu": 2}, None, {f"{S}load-estimated-scaling-factors": {"cpu": 150}}),
            2000,
            200 << 20,
        ),
    ],
)
def test_a_pods_use_is_estimated_from_its_requests_and_limits(obj, cpu, memory):
    args = parse_config(plugin(LOAD, "{allowCustomizeEstimation: true}").encode()).load
    assert estimate(requirements_of(obj), args) == {"cpu": cpu, "memory": memory}


def test_a_pod_counts_by_its_estimate_until_a_whole_report_has_seen_it():
    scheduler = InMemoryScheduler(plugin(LOAD, "{resourceWeights: {cpu: 1}}"), a=(100, 0))
    scheduler.bind(pod("big", {"cpu": 40}), at_s=NOW_S - 30)
    new = pod("new", {"cpu": 20})  # estimated at 17, and the other at 34
    scheduler.measure("a", 10)
    assert scheduler.scores(new, LOAD) == {"a": 100 - 10 - 34 - 17}
    scheduler.measure("a", 14, {"big": 4})
    assert scheduler.scores(new, LOAD) == {"a": 100 - 14 - 30 - 17}
    scheduler.measure("a", 14, {"big": 4}, at_s=NOW_S + 40)
    assert scheduler.scores(new, LOAD) == {"a": 100 - 14 - 17}


def test_a_verdict_does_not_outlast_an_estimates_window_or_the_metric():
    scheduler = InMemoryScheduler(
        plugin(LOAD, "{estimatedSecondsAfterPodScheduled: 400}"), a=(100, 0)
    )
    scheduler.bind(pod("big", {"cpu": 80}), at_s=NOW_S - 300)
    scheduler.measure("a", 1, {"big": 1})
    new = pod("new", {"cpu": 1})
    assert "it would be 69%" in scheduler.refusal(new)
    scheduler.advance(NOW_S + 100)
    assert scheduler.refusal(new) == ""
    scheduler.advance(NOW_S + 180)
    assert scheduler.refusal(new).startswith("its load is unknown")


P95 = """aggregated: {usageThresholds: {cpu: 70}, usageAggregationType: p95,
    usageAggregatedDuration: %s}"""


@pytest.mark.parametrize(
    ("args", "age_s", "words"),
    [
        ("", 0, "would be 71%, and usageThresholds allows 65%"),
        ("usageThresholds: {cpu: 71}", 0, ""),
        ("usageThresholds: {cpu: 0}", 999, ""),
        ("usageThresholds: {cpu: 71}", 999, "is over 3m0s old"),
        ("enableScheduleWhenNodeMetricsExpired: true", 999, ""),
        ("filterExpiredNodeMetrics: false", 999, "would be 71%"),
        ("prodUsageThresholds: {cpu: 20}", 0, "would be 21%, and prodUsageThresholds"),
        ("prodUsageThresholds: {cpu: 25}", 0, ""),
        ("prodUsageThresholds: {cpu: 25}, prodUsageIncludeSys: true", 0, "would be 26%"),
        (P95 % "5m", 0, "would be 91%, and aggregated.usageThresholds"),
        (P95 % "0s", 0, ""),  # the longest
        (P95 % "1h", 0, ""),  # with no such window, the sum of estimates
    ],
)
def test_the_load_filter(args, age_s, words):
    scheduler = InMemoryScheduler(plugin(LOAD, f"{{{args}}}"), a=(100, 0))
    scheduler.bind(pod("service", {"cpu": 30}), at_s=NOW_S - 9999)
    scheduler.bind(pod("job", {}, BE), at_s=NOW_S - 9999)
    windows = [
        {"duration": length, "usage": {"p95": usage(cpu)}}
        for length, cpu in (("5m0s", 90), ("30m0s", 60))
    ]
    more = {"aggregatedNodeUsages": windows, "systemUsage": usage(5)}
    scheduler.measure("a", 70, {"service": 20, "job": 45}, at_s=NOW_S - age_s, **more)
    refusal = scheduler.refusal(pod("new", {"cpu": 1}))
    assert words in refusal, refusal
    assert bool(refusal) == bool(words), refusal


def test_a_nodes_own_thresholds_and_raw_capacity_count_and_daemons_are_exempt():
    objects = fleet.node("a", 16, more={"cpu": "32"})
    objects[-1]["metadata"]["annotations"] = {
        f"{S}usage-thresholds": json.dumps({"usageThresholds": {"cpu": 40}}),
        "node.koordinator.sh/raw-allocatable": '{"cpu": "16"}',
    }
    scheduler = InMemoryScheduler(a=objects)
    new = pod("new", {})
    assert scheduler.scores(new, LOAD) == {"a": 0}  # unmeasured, it passes
    scheduler.measure("a", 8)
    assert "would be 52%, and usageThresholds allows 40%" in scheduler.refusal(new)
    new["metadata"]["ownerReferences"] = [{"kind": "DaemonSet"}]
    assert scheduler.refusal(new) == ""


def test_the_worst_resource_can_weigh_more():
    scheduler = InMemoryScheduler(
        plugin(LOAD, "{dominantResourceWeight: 2, resourceWeights: {cpu: 1, memory: 1}}"),
        a=(100, 0),
    )
    scheduler.measure("a", 43, memory="33Gi")
    assert scheduler.scores(pod("p", {"cpu": 20, "memory": "10Gi"}), LOAD) == {
        "a": (3 * 40 + 90) // 4
    }
