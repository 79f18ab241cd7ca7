"""What the drivers offer, what they refuse to prepare, and what a container gets."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api import keys
from koordlet.api.cpuset import CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.dra import Driver
from koordlet.api.errors import RefusedError
from koordlet.api.partitions import Partition
from koordlet.api.resource_claims import read_claim
from koordlet.dra import cdi, preparation
from koordlet.dra.offers import offers_of
from koordlet.dra.slices import Sharing, slice_name, slice_specs
from koordlet.model.device import ContainerEdits, HookStage, OciHook
from koordlet.model.dra.holdings import claim_key
from koordlet.model.dra.pod_claims import ClaimUser, PodClaim
from koordlet.model.kubelet import KubeletConfig, KubeletCpus, PluginDevices
from koordlet.model.node import Options
from koordlet.model.pod import ContainerRole, ContainerSpec, CreationSpec
from koordlet.node.plan import planner
from koordlet.node.state import ledger
from koordlet.node.state.derived import with_allocation
from koordlet.sched import allocator
from lab.machines import invented_devices, invented_topology
from tests.support.model import a_node, a_pod, planned
from tests.support.pods import BE, LSR

DEVICES = invented_devices(2, 1, 2)
HALF = {"memory": "40Gi", "cores": "50"}


def dra_node(devices=DEVICES, options=None, **more):
    return a_node(options=Options(dra=True, **(options or {})), devices=devices, **more)


def offered(driver, node):
    return [name for name, offer in offers_of(driver, node).items() if not offer.obstacle]


def result(device, request="r", **more):
    driver = {"gpu": Driver.GPU, "core": Driver.CPU}.get(device.partition("-")[0], Driver.RDMA)
    return {"request": request, "driver": driver, "pool": "n", "device": device, **more}


def claiming(cpu=0, labels=None, users=(("main", ""),)):
    pod = a_pod(labels, tier="burstable", names=("main", "sidecar"))
    specs = tuple(ContainerSpec(name, ContainerRole.MAIN, {}, {}) for name in pod.containers)
    claims = (PodClaim("c", "c", users=tuple(ClaimUser(*user) for user in users)),)
    return replace(pod, specs=specs, requests={keys.CPU: 1000 * cpu}, claims=claims)


def prepared(node, *results, pod=None, name="c"):
    """Return the node with the claim in its ledger."""
    status = {"allocation": {"devices": {"results": list(results)}}}
    claim = read_claim({"metadata": {"name": name, "uid": f"uid-{name}"}, "status": status})
    driver = Driver(results[0]["driver"])
    allocation = preparation.allocation_for(driver, claim, node, "n")
    node = with_allocation(node, claim_key(driver, "default", name), allocation)
    preparation.check(allocation, [pod or claiming(cpu=8)], node)
    return node


def spec_on(node):
    (allocation,) = node.ledger.values()
    return cdi.spec_of(allocation.claim, node.inventory)


# --- Offers ---


@pytest.mark.parametrize(
    ("node", "cores"),
    [
        pytest.param(dra_node(), [6, 4, 2], id="one core stays shared"),
        pytest.param(dra_node(options={"min_shared_cpus": 3}), [6, 4], id="or as many as asked"),
        pytest.param(
            dra_node(state={"kubelet_config": KubeletConfig(reserved_cpus=CpuSet.parse("5"))}),
            [6, 2, 0],
            id="a reserved CPU keeps its core, which is shared",
        ),
        pytest.param(
            dra_node(state={"kubelet": KubeletCpus(pinned={"u": {"c": CpuSet.parse("6-7")}})}),
            [4, 2],
            id="the kubelet's",
        ),
        pytest.param(dra_node(allowed_cpus=CpuSet.parse("0-4")), [2, 0], id="outside kubepods"),
        pytest.param(dra_node(options={"ceded": frozenset({"cpuset.cpus"})}), [], id="ceded"),
    ],
)
def test_only_whole_free_cores_are_offered(node, cores):
    assert offered(Driver.CPU, node) == [f"core-{number}" for number in cores]


def test_a_device_plugins_card_is_not_offered():
    plugins = PluginDevices(served={"nvidia.com/gpu": frozenset({"GPU-1"})})
    assert offered(Driver.GPU, dra_node(state={"plugins": plugins})) == ["gpu-0", "gpu-2", "gpu-3"]


@given(st.lists(st.text(min_size=1, max_size=80), min_size=2, max_size=4, unique=True))
def test_any_ids_give_distinct_dns_labels(ids):
    cards = tuple(replace(DEVICES.devices[0], id=text, minor=n) for n, text in enumerate(ids))
    names = offered(Driver.GPU, dra_node(replace(DEVICES, devices=cards)))
    assert len(names) == len(ids)
    assert all(re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name) for name in names)


def test_long_node_names_give_distinct_slice_names():
    names = {slice_name("n." * 126 + last, Driver.RDMA, 1) for last in "ab"}
    assert len(names) == 2
    assert max(map(len, names)) <= 253


def test_of_partitions_that_overlap_a_card_is_in_the_best():
    table = (Partition((0, 1)), Partition((1, 2), allocation_score=2), Partition((0, 3)))
    (spec,) = slice_specs(
        Driver.GPU, dra_node(replace(DEVICES, partitions=table)), "n", Sharing.OFF
    )
    assert [card["attributes"]["nvlinkPartition2"]["int"] for card in spec["devices"]] == [
        0,
        1,
        1,
        0,
    ]


def test_slices_are_even_in_size():
    specs = slice_specs(
        Driver.CPU, dra_node(topology=invented_topology(2, 65, 2)), "n", Sharing.OFF
    )
    assert [len(spec["devices"]) for spec in specs] == [64, 65]


def test_only_for_the_scheduler_that_needs_it_cards_in_use_go_last():
    node = prepared(dra_node(), result("gpu-0", consumedCapacity=HALF))

    def order(sharing):
        return [
            card["name"][-1] for card in slice_specs(Driver.GPU, node, "n", sharing)[0]["devices"]
        ]

    assert order(Sharing.ON) == list("0123")
    assert order(Sharing.FREE_CARDS_FIRST) == list("1230")


# --- Preparing ---


@pytest.mark.parametrize(
    ("results", "pod", "words"),
    [
        ([result("gpu-9")], None, "this node has no device n/gpu-9"),
        ([result("gpu-1") | {"pool": "other"}], None, "this node has no device other/gpu-1"),
        ([result("gpu-0")], None, "GPU 0 is still held by default/earlier"),
        ([result("gpu-0", consumedCapacity=HALF | {"cores": "51"})], None, "is still held"),
        ([result("gpu-1", consumedCapacity={"memory": "0"})], None, "does not have the capacity"),
        ([result("gpu-1", consumedCapacity=HALF), result("gpu-2", "x")], None, "beside another"),
        ([result("core-6")], None, "CPUs 6-7 are held by default/cores"),
        ([result(f"core-{n}") for n in (0, 2, 4)], None, "--min-shared-cpus keeps 1"),
        ([result("core-4")], claiming(cpu=2, labels=BE), "is a BE pod"),
    ],
)
def test_a_claim_is_refused_with_the_cause(results, pod, words):
    node = prepared(dra_node(), result("gpu-0", consumedCapacity=HALF), name="earlier")
    node = prepared(node, result("core-6"), name="cores")
    with pytest.raises(RefusedError, match=words):
        prepared(node, *results, pod=pod)


def test_a_card_that_fails_stays_with_its_claim_and_goes_to_no_other():
    node = prepared(dra_node(), result("gpu-0"))
    broken = tuple(replace(device, fault="Xid 79") for device in DEVICES.devices)
    node = dra_node(replace(DEVICES, devices=broken), state={"ledger": node.ledger})
    assert prepared(node, result("gpu-0")).ledger == node.ledger
    assert planner.plan_pod(claiming(), node).warnings == ("its GPU 0 is unhealthy: Xid 79",)
    with pytest.raises(RefusedError, match="gpu-1 is unhealthy: Xid 79"):
        prepared(node, result("gpu-1"), name="new")


def test_admin_access_opens_a_card_that_another_holds_and_holds_nothing():
    node = prepared(dra_node(), result("gpu-0"), name="owner")
    monitor = prepared(node, result("gpu-0", adminAccess=True)).ledger[f"{Driver.GPU}/default/c"]
    assert monitor.devices == ()
    (device,) = cdi.spec_of(monitor.claim, node.inventory)["devices"]
    assert device["containerEdits"]["deviceNodes"][0]["path"] == "/dev/nvidia0"


def test_the_ledger_keeps_a_claim_whole():
    node = prepared(
        prepared(dra_node(), result("core-4")), result("gpu-0", "r/x", consumedCapacity=HALF)
    )
    assert ledger.decode(ledger.encode(node.ledger)) == node.ledger


# --- Containers ---


def test_cores_go_to_the_containers_that_name_their_request_or_else_to_all():
    pod = claiming(cpu=4, users=[("main", "a"), ("sidecar", "b")])
    node = prepared(dra_node(), result("core-4", "a"), result("core-6", "b/second"), pod=pod)
    assert [planned(pod, node, name)["cpuset.cpus"] for name in pod.containers] == ["4-5", "6-7"]
    assert planned(claiming(cpu=4), node, "sidecar") == {"cpuset.cpus": "0-3"}
    assert planned(claiming(cpu=4, users=()), node, "sidecar")["cpuset.cpus"] == "4-7"


def test_an_lsr_pod_is_not_pinned_again_beside_its_cores_but_is_beside_its_card():
    pod = claiming(cpu=2, labels=LSR)
    assert allocator.admit(pod, prepared(dra_node(), result("core-2"))) is None
    assert str(allocator.admit(pod, prepared(dra_node(), result("gpu-3"))).cpus) == "4-5"


def test_two_shares_of_one_card_in_one_request_add_up():
    quarter = result("gpu-0", consumedCapacity={"memory": "20Gi", "cores": "25"})
    (device,) = spec_on(prepared(dra_node(), quarter, quarter))["devices"]
    assert f"CUDA_DEVICE_MEMORY_LIMIT={40 << 30}" in device["containerEdits"]["env"]


def test_a_hook_that_all_cards_have_runs_once():
    hook = OciHook(HookStage.CREATE_CONTAINER, "/bin/update-ldcache")
    edits = ContainerEdits({}, (), (), (hook,))
    devices = replace(DEVICES, devices=tuple(replace(d, cdi_edits=edits) for d in DEVICES.devices))
    spec = spec_on(prepared(dra_node(devices), result("gpu-0"), result("gpu-1")))
    assert [one["path"] for one in spec["containerEdits"]["hooks"]] == [hook.path]
    assert [device["containerEdits"]["hooks"] for device in spec["devices"]] == [[], []]


@pytest.mark.parametrize("asked", ["all", "GPU-3"])
def test_nvidias_runtime_adds_only_a_containers_own_cards(asked):
    node = prepared(dra_node(), result("gpu-1"))
    assert node.inventory.by_type[DeviceType.GPU][1].cdi_edits is None
    pod = claiming()
    greedy = CreationSpec({"NVIDIA_VISIBLE_DEVICES": asked})
    containers = {
        n: replace(c, creation_spec=greedy, is_new=True) for n, c in pod.containers.items()
    }
    injections = planner.plan_pod(replace(pod, containers=containers), node).injections
    assert {name: one.env["NVIDIA_VISIBLE_DEVICES"] for name, one in injections.items()} == {
        "main": "1",
        "sidecar": "void",
    }
