"""Gangs that ask to be close together on the network."""

import itertools
import random

import pytest

from koordlet.api import keys
from koordlet.cluster.network.topology import read_network_topology
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster, gpus
from tests.unit.cluster.queue.test_evictions import Evicting


def fabric(*names):
    """A node's name is its spine, its block and a number, as in "ax1"."""
    cluster = InMemoryCluster()
    cluster.add(fleet.network_topology("Spine", "Block"))
    for name in names:
        cluster.add_node(name, Spine=name[0], Block=name[:2])
    return cluster


def wanting(**strategies):
    rules = [
        {"layer": layer} | (rule if isinstance(rule, dict) else {"strategy": f"{rule}Gather"})
        for layer, rule in strategies.items()
    ]
    return {keys.GANG_NETWORK: {"gatherStrategy": rules}}


def placed(cluster, count, notes, cards=8):
    cluster.gang("job", count, gpus(cards), notes)
    cluster.settle()
    return cluster.nodes_of("job")


def wait_reason(cluster):
    return cluster.gang_cache.gangs["default/job"].wait_reason


NODES = "ax1", "ay1", "ay2", "ay3", "bx1", "bx2", "by1", "by2", "bz1"


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        pytest.param(2, ["bx1", "bx2"], id="the tightest block"),
        pytest.param(3, ["ay1", "ay2", "ay3"], id="the only block"),
        pytest.param(4, ["ay1", "ay2", "ay3", "ax1"], id="the tightest spine"),
        pytest.param(6, ["bx1", "bx2", "by1", "by2", "bz1", "ax1"], id="two spines"),
    ],
)
def test_a_gang_goes_under_as_few_switches_as_it_can(count, expected):
    assert placed(fabric(*NODES), count, wanting(Block="Prefer")) == expected


def test_a_required_layer_is_waited_for_and_gathered():
    cluster = fabric("ax1", "ax2", "ay1", "ay2")
    cluster.run("busy-x", "ax1", gpus(1))
    for n in range(2):
        cluster.run(f"busy-y{n}", "ay1", gpus(1))
    assert placed(cluster, 2, wanting(Block="Must")) == []
    assert wait_reason(cluster) == "no Block has room for all 2 of its pods"
    assert sorted(cluster.line.holds.by_node) == ["ax1", "ax2"]
    cluster.set_pod("busy-x", None)
    cluster.settle()
    assert cluster.nodes_of("job") == ["ax1", "ax2"]


def test_a_gang_preempts_under_one_switch():
    cluster = fabric("ax1", "ax2", "ay1", "ay2")
    for node, priority in (("ax1", 1), ("ax2", 9), ("ay1", 2), ("ay2", 2)):
        cluster.run(f"on-{node}", node, gpus(8), priority=priority)
    cluster.gang("job", 2, gpus(8), wanting(Block="Must"), priority=5)
    assert Evicting(cluster).after() == ["on-ay1", "on-ay2"]


def test_each_switch_gets_a_multiple():
    pairs = {"strategy": "PreferGather", "podCountMultiple": 2}
    nodes = placed(fabric(*NODES), 4, wanting(Block=pairs))
    assert nodes == ["bx1", "bx2", "by1", "by2"]


def test_workers_are_placed_in_the_order_of_their_index():
    cluster = fabric("ax1", "ax2", "ay1", "ay2")
    notes = {keys.GANG_NAME: "job", keys.GANG_MINIMUM: "4"} | wanting(Spine="Must")
    for n, index in enumerate((0, 2, 1, 3)):
        cluster.add(
            fleet.pod(f"job.{n}", gpus(8), {}, notes | {keys.GANG_NETWORK_INDEX: str(index)})
        )
    cluster.settle()
    assert cluster.nodes_of("job") == ["ax1", "ay1", "ax2", "ay2"]


def test_a_launcher_and_a_replacement_stay_under_the_gangs_switch():
    cluster = fabric("ax1", "ax2", "ay1")
    cluster.add(fleet.pod_group("job", wanting(Block="Must"), minMember=3))
    member = {keys.POD_GROUP: "job"}
    cluster.add(*(fleet.pod(f"job.{n}", gpus(8), member) for n in range(2)))
    cluster.add(fleet.pod("job.launcher", {"cpu": 1}, member))
    cluster.settle()
    assert {node[:2] for node in cluster.nodes_of("job")} == {"ax"}
    assert cluster.ask("job.again", gpus(8), member) == ""
    cluster.set_pod("job.1", None)
    cluster.settle()
    assert cluster.cache.node_of("job.again") == "ax2"


def test_cards_that_amounts_overstate_do_not_mislead_it():
    cluster = fabric("ax1", "ay1", "ay2")
    for n in range(5):
        cluster.run(f"share{n}", "ax1", gpus(0.6))  # which leaves 5 by amount, but only 3 whole
    cluster.run("half", "ay1", gpus(5))
    cluster.run("other-half", "ay2", gpus(5))
    assert {node[:2] for node in placed(cluster, 5, wanting(Block="Must"), cards=1)} == {"ay"}


@pytest.mark.parametrize(
    ("notes", "reason"),
    [
        (wanting(Blok="Must"), "the ClusterNetworkTopology has no layer 'Blok'; did you mean"),
        ({keys.GANG_NETWORK: "{"}, f"is malformed: annotation {keys.GANG_NETWORK}"),
        (wanting(Block={"strategy": "Must"}), "strategy: expected one of"),
        (wanting(Block={"stratgy": "MustGather"}), "stratgy: unknown key"),
    ],
)
def test_a_bad_spec_keeps_only_its_own_gang_waiting_with_the_cause(notes, reason):
    cluster = fabric("ax1", "ax2")
    assert placed(cluster, 1, notes) == []
    assert reason in wait_reason(cluster)
    cluster.gang("other", 2, gpus(8), wanting(Block="Must"))
    cluster.settle()
    assert len(cluster.nodes_of("other")) == 2


def test_with_no_topology_a_preference_goes_ahead_and_a_requirement_waits():
    for strategy, nodes in (("Prefer", ["ax1"]), ("Must", [])):
        cluster = fabric("ax1")
        cluster.line.set_topology(None)
        assert placed(cluster, 1, wanting(Block=strategy)) == nodes
    assert wait_reason(cluster) == "there is no ClusterNetworkTopology named default"


def test_nodes_without_the_labels_are_under_no_common_switch():
    cluster = fabric()
    cluster.add_node("p")
    cluster.add_node("q")
    assert placed(cluster, 2, wanting(Spine="Must")) == []


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"parentTopologyLayer": "Block"}, "'Block' is missing, or is its own ancestor"),
        ({"labelKey": []}, "'Spine' has no labelKey"),
        ({"topologyLayer": 7.5}, "'Spine' is missing"),
    ],
)
def test_a_malformed_topology_names_its_fault(change, problem):
    obj = fleet.network_topology("Spine", "Block")
    obj["spec"]["networkTopologySpec"][0] |= change
    assert problem in read_network_topology(obj).problem


@pytest.mark.parametrize("seed", range(10))
def test_no_other_choice_of_blocks_under_one_spine_has_fewer(seed):
    chance = random.Random(seed)
    sizes = {block: chance.randint(1, 4) for block in "uvwxy"}
    cluster = fabric(*(f"a{block}{n}" for block, size in sizes.items() for n in range(size)))
    count = chance.randint(1, sum(sizes.values()))
    fewest = min(
        n
        for n in range(1, 6)
        if any(sum(some) >= count for some in itertools.combinations(sizes.values(), n))
    )
    nodes = placed(cluster, count, wanting(Block="Prefer"))
    assert len(nodes) == count
    assert len({node[1] for node in nodes}) == fewest
