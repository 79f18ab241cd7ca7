import json
from dataclasses import replace

import pytest

from koordlet.api.cpuset import CpuSet
from koordlet.model.node import Options
from tests.support.model import a_node, a_pod, planned, warnings_for
from tests.support.pods import BE, LS, LSE, LSR, STATUS, SYSTEM, checkpoint, node_yaml, pinned

LSR_POD = a_pod(LSR, pinned("4-5"), "", uid="lsr")
LSE_POD = a_pod(LSE, pinned("6-7"), "", uid="lse")
ON_NODE_0 = {STATUS: json.dumps({"numaNodeResources": [{"node": 0, "resources": {"cpu": 1}}]})}


@pytest.mark.parametrize(
    ("pod", "cpus"),
    [
        pytest.param(LSR_POD, "4-5", id="pinned"),
        pytest.param(a_pod(LS), "2-3", id="a service avoids everyone's CPUs"),
        pytest.param(a_pod(tier="burstable"), "2-3", id="so does a pod with no label"),
        pytest.param(a_pod(BE), "2-5", id="batch may use an LSR pod's"),
        pytest.param(a_pod(SYSTEM), "1", id="system"),
        pytest.param(a_pod(BE, ON_NODE_0), "2-3", id="the pool on a NUMA node"),
    ],
)
def test_who_runs_where(pod, cpus):
    node = a_node(node_yaml(reserved=0, system=1), [LSR_POD, LSE_POD, pod])
    assert planned(pod, node)["cpuset.cpus"] == cpus


def test_a_pinned_pod_loses_its_quota_unless_the_operator_objects():
    assert planned(LSR_POD)["cpu.quota"] == planned(LSR_POD, name=None)["cpu.quota"] == "-1"
    node = a_node(pods=[LSR_POD], options=Options(keep_pinned_quota=True))
    assert planned(LSR_POD, node) == {"cpuset.cpus": "4-5"}


def test_a_plain_pod_on_a_plain_node_is_not_touched():
    assert planned(a_pod(tier="burstable")) == {}


@pytest.mark.parametrize("handler", ["kata-qemu", "runsc", "gvisor"])
def test_a_sandboxed_pod_is_confined_as_a_whole(handler):
    plain = replace(a_pod(tier="burstable"), runtime_handler=handler)
    node = a_node(pods=[LSR_POD])
    assert planned(plain, node, None) == {"cpuset.cpus": "0-3,6-7"}
    assert planned(plain, node) == {}
    own = replace(LSR_POD, runtime_handler=handler)
    assert planned(own, node, None)["cpuset.cpus"] == "4-5"
    assert planned(own, node) == {}


def test_on_cgroup_v1_a_sandboxed_pod_leaves_room_for_the_kubelets_cpuset():
    plain = replace(a_pod(tier="burstable"), runtime_handler="kata")
    node = a_node(pods=[LSR_POD], checkpoint=checkpoint("0-7"), cgroup_version=1)
    assert planned(plain, node, None) == {}
    assert planned(plain, node) == {"cpuset.cpus": "0-3,6-7"}


def test_a_reserved_amount_takes_the_first_whole_cores():
    policy = node_yaml(reserved=0).replace(
        r"\"reservedCPUs\": \"0\"", r"\"resources\":{\"cpu\":1.5}"
    )
    assert str(a_node(policy).pools.reserved) == "0-1"


def test_pools_stay_inside_what_kubepods_may_use():
    assert planned(a_pod(LS), a_node(allowed_cpus=CpuSet.parse("2-9")))["cpuset.cpus"] == "2-7"


def test_with_an_empty_pool_a_service_still_avoids_exclusive_cpus():
    node = a_node(node_yaml(reserved="0-3"), [LSR_POD, LSE_POD])
    assert planned(a_pod(LS), node)["cpuset.cpus"] == "0-3"
    assert "the shared pool is empty" in warnings_for(a_pod(LS), node)[0]


def test_the_kubelet_wins_and_the_annotated_cpus_stay_shared():
    node = a_node(pods=[LSR_POD], checkpoint=checkpoint("0-5", lsr={"main": "6-7"}))
    assert planned(LSR_POD, node) == {}
    assert "the kubelet wins" in warnings_for(LSR_POD, node)[0]
    assert planned(a_pod(LS), node) == planned(a_pod(BE), node) == {"cpuset.cpus": "0-5"}
