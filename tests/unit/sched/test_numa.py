"""Unless a test says otherwise: 2 NUMA nodes, each with 4 CPUs, 8 GiB, 4 GPUs and 2 NICs."""

import json
from dataclasses import replace

import pytest

from koordlet.api.placement import NumaPolicy, Scoring
from koordlet.model.kubelet import KubeletConfig
from koordlet.model.node import Mode, Options
from lab.machines import invented_devices, invented_topology
from tests.support.bookings import Bookings
from tests.support.model import planned
from tests.support.pods import BE, LS, LSR, bind, node_labels, numa

SINGLE = "SingleNUMANode"
RESTRICTED = "Restricted"
BEST = "BestEffort"
GI = 1 << 30


def machine(**node):
    return Bookings(**{"devices": invented_devices(), **node})


@pytest.mark.parametrize("node", [SINGLE, RESTRICTED, BEST, "None"])
@pytest.mark.parametrize("pod", [SINGLE, RESTRICTED, BEST, ""])
def test_the_compatibility_table(pod, node):
    bookings = machine(policy=node_labels(numa_topology_policy=node))
    if pod and node not in (pod, "None"):
        assert f"{pod} differs from this node's {node}" in bookings.refusal({"cpu": 1}, numa(pod))
    else:
        allocation = bookings.admit({"cpu": 1}, numa(pod))
        assert (allocation.policy if allocation else "None") == (pod or node)


def test_the_kubelets_policy_beats_the_label():
    kubelet = {"kubelet_config": KubeletConfig(NumaPolicy.parse("single-numa-node"), True)}
    bookings = machine(policy=node_labels(numa_topology_policy=BEST), state=kubelet)
    assert "NUMA policy SingleNUMANode" in bookings.refusal({"cpu": 5}, {}, LSR)
    assert bookings.admit({"cpu": 5}).policy == BEST  # a plain pod answers only to the label


def test_restricted_takes_the_width_of_its_widest_resource():
    allocation = machine().admit({"cpu": 5, "memory": "2Gi", "gpu": 100}, numa(RESTRICTED))
    assert allocation.numa == {node: {"cpu": 2500, "memory": GI} for node in (0, 1)}
    assert machine().nodes({"cpu": 1, "gpu": 600}, numa(RESTRICTED)) == [0, 1]


def test_when_each_resource_fits_a_different_node_only_best_effort_admits():
    bookings = machine()
    assert bookings.nodes({"cpu": 1, "gpu": 400}, numa(SINGLE)) == [0]
    assert bookings.nodes({"cpu": 3}, numa(SINGLE)) == [1]
    wanted = {"cpu": 2, "gpu": 100}
    assert bookings.refusal(wanted, numa(RESTRICTED)) == (
        "wanted cpu 2, 1 GPU, NUMA policy Restricted, but NUMA node 0 has cpu 3;"
        " NUMA node 1 has cpu 1; GPU 0-3 is taken; GPU 4-7 is free on NUMA node 1"
    )
    assert bookings.nodes(wanted, numa(BEST)) == [0, 1]


def test_best_effort_admits_what_cannot_be_aligned_at_all():
    assert "not aligned" in machine().admit({"memory": "1Ti"}, numa(BEST)).warnings[0]


def test_a_split_is_as_even_as_the_nodes_allow():
    bookings = machine(options=Options(min_shared_cpus=0))
    bookings.admit({"cpu": 3}, {}, LSR)
    bookings.admit({"cpu": 1}, {}, LSR)
    allocation = bookings.admit({"cpu": 4}, numa(RESTRICTED, "Preferred"), LSR)
    assert allocation.numa == {0: {"cpu": 1000}, 1: {"cpu": 3000}}
    cores = machine().admit({"cpu": 6}, numa(RESTRICTED) | bind("FullPCPUs"), LSR)
    assert str(cores.cpus) == "0-1,4-7"
    assert cores.numa[0] == {"cpu": 2000}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (Options(numa_weights={"cpu": 3, "memory": 1}), [1]),
        (Options(numa_weights={"cpu": 1, "memory": 3}), [0]),
        (Options(numa_weights={"cpu": 3, "memory": 1}, numa_scoring=Scoring.MOST_ALLOCATED), [0]),
    ],
)
def test_weighted_scoring(options, expected):
    bookings = machine()
    assert bookings.nodes({"cpu": 2}, numa(SINGLE)) == [0]
    assert bookings.nodes({"memory": "4Gi"}, numa(SINGLE)) == [1]
    bookings.node = replace(bookings.node, options=options)
    assert bookings.nodes({"cpu": 1, "memory": "1Gi"}, numa(SINGLE)) == expected


def test_single_node_pods_and_spanning_pods_keep_apart_by_default():
    bookings = machine()
    bookings.admit({"cpu": 5}, numa(RESTRICTED), LSR, name="wide")
    assert "keeps one-node pods off NUMA nodes 0-1" in bookings.refusal({"cpu": 1}, numa(SINGLE))
    bookings.admit({"cpu": 1}, numa(SINGLE, "Preferred"), LSR)
    bookings.release("wide")
    assert "keeps wider pods off" in bookings.refusal({"cpu": 5}, numa(RESTRICTED), LSR)
    assert bookings.nodes({"cpu": 5}, numa(BEST), LSR) == [0, 1]


def test_batch_resources_align_on_an_account_of_their_own():
    bookings = machine()
    wanted = {"kubernetes.io/batch-cpu": 3000}
    bookings.admit({"cpu": 4}, numa(SINGLE))
    assert [bookings.nodes(wanted, numa(SINGLE), BE) for _ in range(2)] == [[1], [0]]
    assert planned(bookings.last, bookings.node)["cpuset.cpus"] == "0-3"
    assert "NUMA node 0 has batch-cpu 1000" in bookings.refusal(wanted, numa(SINGLE), BE)


def test_huge_pages_align_and_nodes_without_cpus_are_passed_over():
    memory = {0: {"memory": GI}, 1: {"memory": GI, "hugepages-2Mi": GI}, 5: {"memory": 99 * GI}}
    bookings = machine(topology=replace(invented_topology(), resources=memory))
    assert bookings.nodes({"cpu": 1, "hugepages-2Mi": "64Mi"}, numa(SINGLE)) == [1]
    assert bookings.nodes({"memory": "2Gi"}, numa(RESTRICTED)) == [0, 1]


def test_pinning_leaves_an_aligned_pod_the_cpus_that_it_requested():
    bookings = machine()
    assert bookings.nodes({"cpu": 3}, numa(SINGLE), LS) == [0]
    assert bookings.cpus({"cpu": 5}, {}, LSR) == "0,4-7"
    assert "wanted 1 CPUs" in bookings.refusal({"cpu": 1}, {}, LSR)


def test_amplified_nodes_charge_pinned_cpus_more():
    notes = {"node.koordinator.sh/resource-amplification-ratio": '{"cpu": 1.5}'}
    bookings = machine(policy=json.dumps({"kind": "Node", "metadata": {"annotations": notes}}))
    assert bookings.nodes({"cpu": 6}, numa(SINGLE), LS) == [0]
    assert bookings.cpus({"cpu": 2}, numa(SINGLE), LSR) == "4-5"
    assert "NUMA node 1 has cpu 3" in bookings.refusal({"cpu": 4}, numa(SINGLE), LS)


def test_one_numa_node_needs_no_aligning():
    assert machine(topology=invented_topology(1)).admit({"cpu": 1}, numa(SINGLE)) is None


@pytest.mark.parametrize(
    ("policy", "limits", "mode", "mems"),
    [
        (SINGLE, {"cpu": 1, "memory": "1Gi"}, Mode.AUTO, "0"),
        (RESTRICTED, {"memory": "9Gi"}, Mode.AUTO, "0-1"),
        (SINGLE, {"cpu": 1}, Mode.AUTO, None),
        (BEST, {"cpu": 1, "memory": "1Gi"}, Mode.AUTO, None),
        (BEST, {"cpu": 1, "memory": "1Gi"}, Mode.ON, "0"),
        (SINGLE, {"cpu": 1, "memory": "1Gi"}, Mode.OFF, None),
    ],
)
def test_when_memory_is_bound(policy, limits, mode, mems):
    bookings = machine(options=Options(bind_memory=mode))
    bookings.admit(limits, numa(policy))
    pod = bookings.last
    assert planned(pod, bookings.node).get("cpuset.mems") == mems
    running = replace(pod, containers={"main": replace(pod.containers["main"], is_new=False)})
    assert "cpuset.mems" not in planned(running, bookings.node)
