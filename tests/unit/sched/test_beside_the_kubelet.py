"""Do no harm: the kubelet's policies and the kernel's isolated CPUs."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api.cpuset import CpuSet
from koordlet.api.parsing.manifest import to_manifest
from koordlet.api.placement import NumaPolicy
from koordlet.host import sysfs
from koordlet.host.kubelet import parse_memory_checkpoint
from koordlet.model import controls
from koordlet.model.kubelet import KubeletConfig, KubeletMemory
from koordlet.model.manifests import objects
from koordlet.node.plan import planner
from koordlet.qos.cpu import suppression
from lab.machines import invented_devices, invented_topology
from tests.support.bookings import Bookings, container_with, pod_with
from tests.support.model import a_node, planned
from tests.support.pods import LS, LSR, checkpoint, node_labels, node_yaml, pinned
from tests.support.sysfs import put

GI = 1 << 30
TOPOLOGY = invented_topology(2, 4, memory_gib=64)  # CPUs 0-7 and 8-15
DEVICES = invented_devices(2, 1, 2, 0)  # two GPUs on each NUMA node
SINGLE_NODE = NumaPolicy.SINGLE_NODE


def machine(config=None, memory=None, topology=TOPOLOGY, **more):
    state = {
        "kubelet_config": config or KubeletConfig(),
        "kubelet_memory": memory or KubeletMemory(),
    }
    return Bookings(topology=topology, devices=DEVICES, state=state, **more)


def memory_state(uid, nodes, gibibytes):
    block = {"numaAffinity": nodes, "type": "memory", "size": gibibytes * GI}
    said = {"policyName": "Static", "machineState": {}, "entries": {uid: {"main": [block]}}}
    return parse_memory_checkpoint(json.dumps(said).encode())


def isolating(cpus):
    return replace(TOPOLOGY, isolated=CpuSet.parse(cpus))


kubelet_configs = st.builds(
    KubeletConfig,
    numa_policy=st.sampled_from(NumaPolicy),
    numa_per_pod=st.booleans(),
    static_cpus=st.booleans(),
    full_cores_only=st.booleans(),
    reserved_cpus=st.sampled_from(["", "0", "0-1,8-9"]).map(CpuSet.parse),
    reserved_millis=st.sampled_from([0, 1500]),
)
amounts = st.fixed_dictionaries(
    {},
    optional={
        "cpu": st.sampled_from(["100m", "1", "1500m", "2", "3", "10", "16"]),
        "memory": st.sampled_from(["64Mi", "1Gi", "100Gi"]),
        "hugepages-2Mi": st.just("128Mi"),
        "ephemeral-storage": st.just("1Gi"),
        "example.com/dongle": st.just("1"),
    },
)
resources = st.fixed_dictionaries({}, optional={"requests": amounts, "limits": amounts})
containers = st.fixed_dictionaries({"resources": resources})
init_containers = st.fixed_dictionaries(
    {"resources": resources}, optional={"restartPolicy": st.just("Always")}
)
pod_fields = st.fixed_dictionaries(
    {},
    optional={
        "initContainers": st.lists(init_containers, max_size=2),
        "resources": resources,
        "overhead": st.just({"cpu": "250m", "memory": "160Mi"}),
        "priority": st.sampled_from([0, 5500, 9500, 2_000_001_000]),
        "hostNetwork": st.booleans(),
    },
)


@given(
    config=kubelet_configs,
    main=st.lists(containers, min_size=1, max_size=3),
    fields=pod_fields,
    pinned_by_kubelet=st.sampled_from(["", "2-3", "6-9"]),
    memory_nodes=st.sampled_from([[], [0], [0, 1]]),
    isolated=st.sampled_from(["", "4-15", "0-15"]),
    cgroup_version=st.sampled_from([1, 2]),
)
def test_a_pod_that_asks_nothing_is_admitted_and_no_cgroup_value_is_set(
    config, main, fields, pinned_by_kubelet, memory_nodes, isolated, cgroup_version
):
    rest = TOPOLOGY.online - CpuSet.parse(pinned_by_kubelet)
    bookings = machine(
        config,
        memory_state("plain", memory_nodes, 1),
        isolating(isolated),
        checkpoint=pinned_by_kubelet and checkpoint(str(rest), plain={"main": pinned_by_kubelet}),
        cgroup_version=cgroup_version,
    )
    assert bookings.admit(main, name="plain", **fields) is None
    plan = bookings.plan()
    assert [setting for group in plan.groups for setting in group.applied] == []
    assert plan.refusal == ""


def test_full_pcpus_only_holds_for_the_pods_that_we_pin():
    bookings = machine(KubeletConfig(static_cpus=True, full_cores_only=True))
    assert "multiple of this node's 2 threads" in bookings.refusal({"cpu": 3}, {}, LSR)
    assert bookings.admit({"cpu": 2}, {}, LS) is None


def test_under_the_kubelets_policy_a_pod_with_only_gpus_has_only_those_aligned():
    bookings = machine(KubeletConfig(SINGLE_NODE))
    assert bookings.minors({"gpu": 100}) == "0"
    assert bookings.minors({"gpu": 200, "cpu": 10, "memory": "100Gi"}) == "2 3"
    assert [setting for group in bookings.plan().groups for setting in group.applied] == []
    assert "SingleNUMANode" in machine(KubeletConfig(SINGLE_NODE)).refusal({"gpu": 300})


def test_the_scope_says_whether_a_pod_or_each_container_must_fit_one_node():
    two = [container_with(name, {"cpu": 6}) for name in "ab"]
    per_pod = machine(KubeletConfig(SINGLE_NODE, numa_per_pod=True))
    assert "SingleNUMANode" in per_pod.refusal(two, {}, LSR)
    per_container = machine(KubeletConfig(SINGLE_NODE))
    assert "SingleNUMANode" in per_container.refusal({"cpu": 12}, {}, LSR)
    allocation = per_container.admit(two, {}, LSR)
    assert len(allocation.cpus) == 12
    assert "cannot be met for the pod as a whole" in allocation.warnings[0]


@pytest.mark.parametrize("label", ["", node_labels(numa_topology_policy="SingleNUMANode")])
def test_a_pod_that_the_kubelet_has_placed_on_two_nodes_is_not_refused(label):
    placed = checkpoint("0-5,10-15", wide={"a": "6-7", "b": "8-9"})
    bookings = machine(KubeletConfig(SINGLE_NODE), checkpoint=placed, policy=label)
    two = [container_with("a", {"cpu": 2, "gpu": 100}), container_with("b", {"cpu": 2})]
    assert len(bookings.admit(two, name="wide").devices) == 1


def test_a_pods_devices_follow_the_memory_that_the_kubelet_gave_it():
    bookings = machine(KubeletConfig(SINGLE_NODE), memory_state("db", [1], 40))
    assert bookings.minors({"gpu": 100, "memory": "40Gi"}, name="db") == "2"


def test_memory_that_the_kubelet_has_handed_out_is_used():
    label = node_labels(numa_topology_policy="SingleNUMANode")
    bookings = machine(memory=memory_state("db", [0], 40), policy=label)
    assert bookings.nodes({"cpu": 1, "memory": "40Gi"}, name="db") == [0]  # and not twice
    assert bookings.nodes({"memory": "30Gi"}) == [1]
    assert bookings.nodes({"memory": "30Gi"}) == [1]
    assert "NUMA node 0 has memory 24Gi" in bookings.refusal({"memory": "30Gi"})


def test_isolated_cpus_are_not_pinned_and_do_not_count_as_left_over():
    bookings = machine(topology=isolating("4-15"))
    assert "--min-shared-cpus keeps 1" in bookings.refusal({"cpu": 4}, {}, LSR)
    assert bookings.cpus({"cpu": 2}, {}, LSR) == "0-1"
    assert planned(pod_with({}, labels=LS), bookings.node)["cpuset.cpus"] == "2-15"


def test_a_scheduler_may_name_isolated_cpus():
    assert machine(topology=isolating("4-15")).cpus({"cpu": 1}, pinned("9"), LSR) == "9"


def test_a_pool_of_only_isolated_cpus_is_as_good_as_empty():
    node = a_node(node_yaml(reserved="0-3"), topology=isolating("4-15"))
    plan = planner.plan_pod(pod_with({"cpu": 1}, labels=LS), node)
    cpusets = [s.value for g in plan.groups for s in g.applied if s.control is controls.CPUSET_CPUS]
    assert cpusets == [TOPOLOGY.online]
    assert "has only isolated CPUs" in plan.warnings[0]


def test_a_numa_node_of_only_isolated_cpus_takes_no_shared_work():
    label = node_labels(numa_topology_policy="SingleNUMANode")
    bookings = machine(topology=isolating("0-7"), policy=label)
    assert bookings.nodes({"cpu": 1}) == [1]


def test_suppression_leaves_batch_work_balanced_cpus():
    assert str(suppression.cpus_for(2000, a_node(topology=isolating("0-11")))) == "12-13"


def test_isolated_cpus_are_read_and_reported(tmp_path):
    put(tmp_path / "devices/system/cpu/online", "0-3")
    put(tmp_path / "devices/system/cpu/isolated", "2-3")
    report = objects.topology_object(a_node(topology=sysfs.read_topology(tmp_path)), "node")
    annotations = report["metadata"]["annotations"]
    manager = json.loads(annotations["kubelet.koordinator.sh/cpu-manager-policy"])
    assert manager["reservedCPUs"] == "2-3"
    assert str(objects.read_topology(to_manifest(report["kind"], report)).isolated) == "2-3"
