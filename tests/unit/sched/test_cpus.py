"""Unless a test says otherwise: 2 sockets of one NUMA node, with CPUs 0-7 and 8-15 in pairs."""

from dataclasses import replace

import pytest

from koordlet.api.cpuset import CpuSet
from koordlet.api.placement import Scoring
from koordlet.model.kubelet import KubeletConfig
from koordlet.model.node import Options
from koordlet.model.topology import Topology
from lab.machines import invented_topology
from tests.support.bookings import Bookings
from tests.support.pods import LS, LSE, LSR, bind, checkpoint, node_labels, node_yaml, pinned

FULL = "FullPCPUs"
SPREAD = "SpreadByPCPUs"
MOST = Options(numa_scoring=Scoring.MOST_ALLOCATED)


def machine(taken="", topology=None, **node):
    bookings = Bookings(topology=topology or invented_topology(cores=4), **node)
    if taken:
        bookings.admit({"cpu": len(CpuSet.parse(taken))}, pinned(taken), LSR)
    return bookings


@pytest.mark.parametrize(
    ("taken", "count", "notes", "expected"),
    [
        pytest.param("", 4, {}, "0-3", id="the lowest cores"),
        pytest.param("0-1", 4, {}, "8-11", id="the emptier node"),
        pytest.param("0,8", 2, {}, "2-3", id="whole cores before lone threads"),
        pytest.param("", 3, {}, "0-2", id="an odd count"),
        pytest.param("0-1", 12, {}, "2-5,8-15", id="drain a socket, then take cores"),
        pytest.param("0,2,4,6,8,10,12", 4, {}, "9,11,14-15", id="lone threads near the core"),
        pytest.param("", 4, bind(preferred=SPREAD), "0,2,4,6", id="spread"),
        pytest.param("", 6, bind(preferred=SPREAD), "0-4,6", id="spread doubles up on one node"),
        pytest.param("", 6, bind(SPREAD), "0,2,4,6,8,10", id="required spread never does"),
        pytest.param("0,8-9", 2, bind(SPREAD), "1,2", id="but may have another pod's sibling"),
        pytest.param("", 2, bind("Default"), "0-1", id="default"),
    ],
)
def test_picking(taken, count, notes, expected):
    assert machine(taken).admit({"cpu": count}, notes, LSR).cpus == CpuSet.parse(expected)


def test_most_allocated_fills_a_node_by_flag_or_by_label():
    assert machine("0-1", options=MOST).cpus({"cpu": 4}, {}, LSR) == "2-5"
    label = node_labels(numa_allocate_strategy="MostAllocated")
    assert machine("0-1", policy=label).cpus({"cpu": 4}, {}, LSR) == "2-5"


def test_one_socket_is_preferred_to_two():
    four_nodes = invented_topology(4, sockets=2)
    assert machine("0-1", four_nodes).cpus({"cpu": 6}, {}, LSR) == "8-13"


def test_among_equal_choices_cpus_stay_inside_one_l3():
    two_l3s = invented_topology(1, cores=6, l3s=2)
    assert machine("0-3", two_l3s).cpus({"cpu": 4}, {}, LSR) == "6-9"
    assert machine("0-3", two_l3s).cpus({"cpu": 2}, bind(SPREAD), LSR) == "6,8"
    # Both nodes have 2 cores free, but only the second has them together.
    assert (
        machine("0-1,6-11", invented_topology(cores=4, l3s=2)).cpus({"cpu": 4}, {}, LSR) == "12-15"
    )


@pytest.mark.parametrize(
    ("level", "second", "fifth"), [("PCPULevel", "4,6", "1,3"), ("NUMANodeLevel", "8,10", "9,11")]
)
def test_exclusive_policies_repel_their_own_kind_while_they_can(level, second, fifth):
    bookings = machine(options=MOST)
    notes = bind(preferred=SPREAD, exclusive=level)
    picks = [bookings.cpus({"cpu": 2}, notes, LSE) for _ in range(7)]
    assert picks[:2] == ["0,2", second]
    assert fifth in picks
    other = machine(options=MOST)
    other.admit({"cpu": 2}, notes, LSE)
    assert other.cpus({"cpu": 2}, bind(preferred=SPREAD), LSE) == "1,3"


@pytest.mark.parametrize(
    ("labels", "notes", "limits"),
    [
        (LS, {}, {"cpu": 2}),
        ({}, {}, {"cpu": 2, "memory": "1Gi"}),
        ({**LSR, "koordinator.sh/priority-class": "koord-batch"}, {}, {"cpu": 2}),
        (LSR, bind(preferred="ConstrainedBurst"), {"cpu": 2}),
        (LSR, {}, {"memory": "1Gi"}),
    ],
)
def test_who_is_not_pinned(labels, notes, limits):
    assert machine().admit(limits, notes, labels) is None


def test_a_nodes_policy_binds_every_pod_and_the_kubelets_beats_the_label():
    label = node_labels(cpu_bind_policy=SPREAD)
    assert machine(policy=label).cpus({"cpu": 2}, bind(preferred=FULL), LS) == "0,2"
    assert "the pod requires FullPCPUs" in machine(policy=label).refusal(
        {"cpu": 2}, bind(FULL), LSR
    )
    kubelet = {"kubelet_config": KubeletConfig(static_cpus=True, full_cores_only=True)}
    assert machine(policy=label, state=kubelet).cpus({"cpu": 2}, {}, LS) == "0-1"


@pytest.mark.parametrize(
    ("taken", "cpu", "notes", "message"),
    [
        ("", "1500m", {}, "invalid request: a pod with pinned CPUs must request whole ones"),
        ("", 3, bind(FULL), "invalid request: required FullPCPUs needs a multiple of"),
        ("0,2,4,6,8,10,12", 4, bind(FULL), "wanted 4 CPUs (required FullPCPUs), but NUMA node 0"),
        ("", 16, {}, "--min-shared-cpus keeps 1 unpinned"),
    ],
)
def test_refusals(taken, cpu, notes, message):
    assert message in machine(taken).refusal({"cpu": cpu}, notes, LSR)


def test_what_is_never_handed_out():
    bookings = machine(
        policy=node_yaml(reserved="0-1", system="2-3"),
        checkpoint=checkpoint("0-5,8-15", theirs={"main": "6-7"}),
        state={"kubelet_config": KubeletConfig(reserved_cpus=CpuSet.parse("8-9"))},
    )
    assert bookings.cpus({"cpu": 8}, {}, LSR) == "4-5,10-15"
    assert bookings.admit({"cpu": 2}, {}, LSR, name="theirs") is None
    assert str(bookings.node.pools.shared) == "8-9"


def test_required_full_cores_passes_over_cores_with_fewer_threads():
    hybrid = invented_topology(1, cores=4)
    hybrid = Topology(tuple(replace(c, core=9) if c.id == 1 else c for c in hybrid.cpus))
    assert machine("", hybrid).cpus({"cpu": 4}, bind(FULL), LSR) == "2-5"
