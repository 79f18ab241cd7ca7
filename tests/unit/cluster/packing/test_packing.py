"""Where GPU pods go by default, and what keeps other pods from stranding GPUs."""

import random

import pytest

from bench.packing import ours, trace
from bench.packing.rules import BestFit, Fgd
from koordlet.api import keys
from koordlet.cluster.cache.node_metric import read_metric
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.reservations import read_reservation
from koordlet.cluster.packing.demand import Demand, demand_of
from koordlet.cluster.scheduler.choice import NodeChooser
from koordlet.cluster.scheduler.scores import NodeScore
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster, gpu_cluster, gpus
from tests.support.placing import CARDS, NOW_S, metric_status, plugin, reservation
from tests.support.pods import LSR


def measure(cluster, node, cpus):
    cluster.cache.set_metric(node, read_metric({"status": metric_status(cpus, NOW_S)}))


def expect(cluster, count, requests):
    """Pending pods, from which the mix is learnt."""
    cluster.add(*(fleet.pod(f"expected{n}", requests) for n in range(count)))


def cards_of(cluster, name):
    placed_pod = cluster.cache.pods_on(cluster.cache.node_of(name))[name]
    return [grant.minor for grant in placed_pod.allocation.devices]


@pytest.mark.parametrize("expected", [0, 200])
def test_quarters_share_a_card_although_other_nodes_are_idle(expected):
    cluster = gpu_cluster("abcd")
    expect(cluster, expected, gpus(0.25) | {"cpu": 4})
    for node in "abcd":
        measure(cluster, node, 1)
    nodes = {cluster.ask(f"p{n}", gpus(0.25) | {"cpu": 4}) for n in range(4)}
    assert len(nodes) == 1
    assert {tuple(cards_of(cluster, f"p{n}")) for n in range(4)} == {(0,)}


@pytest.mark.parametrize(
    "config", ["", plugin("LoadAwareScheduling", "{usageThresholds: {cpu: 65}}")]
)
@pytest.mark.parametrize("cards", [8, 0])
def test_a_pod_that_needs_most_of_a_node_can_have_an_idle_one(config, cards):
    cluster = InMemoryCluster(config)
    cluster.add_node("idle", 192, cards)
    measure(cluster, "idle", 4)
    assert cluster.ask("big", gpus(cards) | {"cpu": 160}) == "idle"


def test_the_default_cpu_threshold_does_not_strand_gpus_and_one_that_is_set_holds():
    strict = plugin("LoadAwareScheduling", "{usageThresholds: {cpu: 65}}")
    for config, expected in (("", "a"), (strict, "")):
        cluster = gpu_cluster("a", config)
        measure(cluster, "a", 50)
        assert cluster.ask("plain", {"cpu": 1}) == ""
        assert cluster.ask("gpu", gpus(1) | {"cpu": 1}) == expected


@pytest.mark.parametrize(("usual", "card"), [(0.35, 1), (0.55, 0)])
def test_a_share_takes_the_card_that_leaves_room_for_the_usual_pods(usual, card):
    cluster = InMemoryCluster()
    cluster.add(*fleet.gpu_node("a", 64_000, 1 << 18, 2))
    cluster.run("x", "a", gpus(0.65))
    cluster.run("y", "a", gpus(0.45))
    expect(cluster, 30, gpus(usual))
    cluster.add(fleet.pod("mistyped", gpus(10**6)))
    cluster.ask("small", gpus(0.2))
    assert cards_of(cluster, "small") == [card]


@pytest.mark.parametrize(
    ("hungry", "rich"),
    [({"cpu": 24}, (128_000, 1 << 16)), ({"memory": "48Gi"}, (32_000, 1 << 19))],
    ids=["cpu", "memory"],
)
def test_a_hungry_pod_goes_where_it_leaves_enough_for_the_other_cards(hungry, rich):
    cluster = InMemoryCluster()
    cluster.add(*fleet.gpu_node("lean", 32_000, 1 << 16, 4), *fleet.gpu_node("rich", *rich, 4))
    usual = gpus(1) | {"cpu": 8, "memory": "16Gi"}
    cluster.run("first", "lean", usual)  # best fit would go on filling this node
    expect(cluster, 10, usual)
    assert cluster.ask("hungry", usual | hungry) == "rich"
    assert cluster.ask("no-gpu", hungry) == "rich"


def test_a_numa_nodes_cards_are_kept_together_for_pods_that_want_four():
    cluster = gpu_cluster("ab")
    for node in "ab":
        for n in range(8):
            cluster.run(f"{node}{n}", node, gpus(1))
    for name in ("a0", "a1", "a2", "a3", "b0", "b1", "b4", "b5"):
        cluster.set_pod(name, None)
    expect(cluster, 5, gpus(4))
    assert cluster.ask("one", gpus(1)) == "b"


def test_a_pod_without_gpus_keeps_off_gpu_nodes_while_there_are_others():
    cluster = gpu_cluster("a")
    cluster.add_node("plain", 8, 0)
    assert [cluster.ask(f"p{n}", {"cpu": 4}) for n in range(3)] == ["plain", "plain", "a"]


def test_small_pods_are_left_free_to_spread_over_gpu_nodes():
    cluster = gpu_cluster("abc")
    cluster.run("train", "a", gpus(1) | {"cpu": 4})
    cluster.pod("web", "100m")
    record = cluster.records["web"]
    choice = NodeChooser(cluster).choose(record, record.pod, ["a", "b", "c"])
    assert sorted(choice.passed) == ["a", "b", "c"]


def test_cards_behind_a_device_plugin_are_packed_too():
    cluster = InMemoryCluster()
    for name in "abc":
        cluster.add(*fleet.node(name, 64, more={CARDS: "8"}))
    cluster.run("first", "b", {CARDS: 4})
    assert [cluster.ask(f"p{n}", {CARDS: 2}) for n in range(2)] == ["b", "b"]


def test_a_configuration_that_spreads_gpus_keeps_that():
    cluster = gpu_cluster("ab", plugin("DeviceShare", "{scoringStrategy: {type: LeastAllocated}}"))
    cluster.run("first", "a", gpus(1))
    cluster.add(fleet.pod("p", gpus(1)))
    record = cluster.records["p"]
    chooser = NodeChooser(cluster)
    assert chooser.choose(record, record.pod, ["a", "b"]).passed == ["a", "b"]
    points = chooser.points(record.pod, ["a", "b"])
    assert points["b"] > points["a"]


def test_a_node_that_discourages_a_pod_comes_last():
    cluster = gpu_cluster("a")
    going = fleet.node("going", 64, 8)
    going[-1]["spec"] = {"taints": [{"key": "going", "effect": "PreferNoSchedule"}]}
    cluster.add(*going)
    cluster.run("first", "going", gpus(4))
    assert cluster.ask("p", gpus(1)) == "a"
    assert cluster.ask("tolerant", gpus(4), tolerations=[{"operator": "Exists"}]) == "going"


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ({keys.GPU_CORE: 30, keys.GPU_RATIO: 50}, (1, 50)),
        ({keys.GPU_RATIO: 200}, (2, 100)),
        ({keys.GPU_SHARED: 2, keys.GPU_RATIO: 100}, (2, 50)),
        ({keys.GPU_MEMORY: 20 << 30}, (1, 25)),
        ({CARDS: 4}, (4, 100)),
    ],
)
def test_every_way_to_ask_for_gpus_is_a_number_of_cards_and_a_share(requests, expected):
    assert demand_of(requests).on_cards_of(80 << 30) == Demand(0, 0, *expected)


@pytest.mark.parametrize("seed", range(4))
def test_packing_finds_a_node_whenever_one_passes_the_filters(seed):
    chance = random.Random(seed)
    cluster = gpu_cluster("abc")
    cluster.add(*fleet.node("plugin", 64, more={CARDS: "4"}))
    kinds = [gpus(0.3), gpus(0.7), gpus(2), {CARDS: 1}, {keys.GPU_MEMORY: "30Gi"}, {}]
    kinds += [{keys.GPU_SHARED: 3, keys.GPU_RATIO: 120}, {keys.GPU_MEMORY: "99Gi"}]
    for n in range(80):
        requests = chance.choice(kinds) | {"cpu": chance.choice([2, 6]), "memory": "1Gi"}
        cluster.add(fleet.pod(f"p{n}", requests, LSR if chance.random() < 0.3 else {}))
        verdicts = cluster.evaluator.verdicts(cluster.records[f"p{n}"].pod, cluster.cache.names())
        fits = any(isinstance(verdict, NodeScore) for verdict in verdicts)
        assert cluster.schedule(f"p{n}") == fits
        if not fits or chance.random() < 0.3:
            cluster.set_pod(f"p{n}", None)


def test_on_invented_mixes_more_is_allocated_than_by_fgd_or_best_fit():
    allocated = dict.fromkeys(("best fit", "FGD", "ours"), 0)
    for seed in range(3):
        chance = random.Random(seed)
        shapes = [(96_000, 393_216, 8), (104_000, 524_288, 2), (32_000, 131_072, 4)]
        nodes = [trace.Machine(f"n{n}", *chance.choice(shapes)) for n in range(30)]
        sizes = [(1, 20), (1, 30), (1, 45), (1, 60), (1, 80), (1, 100), (1, 100), (2, 100), (0, 0)]
        mix = [
            trace.Task(cpus * 1000, cpus * 3000, *chance.choice(sizes))
            for cpus in chance.choices(range(2, 16), k=25)
        ]
        tasks = trace.drawn(mix, nodes, seed)
        for name, rule in (("best fit", BestFit(nodes, mix)), ("FGD", Fgd(nodes, mix))):
            allocated[name] += sum(task.percent for task in tasks if rule.place(task)) / 100
        allocated["ours"] += ours.one_by_one(nodes, tasks)
    assert allocated["ours"] > max(allocated["FGD"], allocated["best fit"])


def test_a_reservation_is_placed_over_pods_only_if_no_node_has_room():
    cluster = gpu_cluster("ab")
    cluster.run("old", "a", gpus(8))
    obj = reservation("room", gpus(8), preAllocation=True)
    obj["metadata"]["uid"] = "room"
    room = read_reservation(obj)
    assert NodeChooser(cluster).choose(PodRecord(room.pod), room, ["a", "b"]).passed == ["b"]


@pytest.mark.parametrize(("do_pods_leave", "node"), [(False, "large"), (True, "small")])
def test_where_pods_leave_the_only_node_that_large_pods_fit_is_left_to_drain(do_pods_leave, node):
    cluster = InMemoryCluster()
    cluster.add(*fleet.gpu_node("large", 128_000, 1 << 19, 8))
    cluster.add(*fleet.gpu_node("small", 64_000, 1 << 19, 4))
    usual = gpus(1) | {"cpu": 12}
    cluster.run("first", "large", usual)
    for n in range(10 if do_pods_leave else 0):
        cluster.ask(f"brief{n}", usual)
        cluster.set_pod(f"brief{n}", None)
    expect(cluster, 2, gpus(8) | {"cpu": 120})
    assert cluster.ask("next", usual) == node
