"""What the drivers publish, under the chart's own rights."""

import pytest

from koordlet.api import dra, keys
from tests.support.cluster import NAMESPACE
from tests.support.dra.claims import (
    CPU,
    GPU,
    RDMA,
    SLICES,
    claim,
    claimant,
    example,
    request,
    results,
)
from tests.support.fakes.fake_gpus import GPU_IS_LOST, FakeCard, bus_of
from tests.support.pods import LSR
from tests.support.sysfs import put, write_vf
from tests.support.waiting import becomes, stays


def writes(node):
    return [
        one["requestURI"]
        for one in node.requests()
        if "/resourceslices" in one["requestURI"] and one["verb"] not in ("list", "watch")
        if "dryRun" not in one["requestURI"]
    ]


def attributes(device):
    return {name: next(iter(value.values())) for name, value in device["attributes"].items()}


def test_devices_are_published_with_their_topology_and_are_no_extended_resources(node):
    node.start_with_dra()
    card = attributes(node.published(GPU)["gpu-2"])
    assert card["uuid"] == "GPU-2"
    assert card["model"]
    assert card[dra.NUMA_NODE] == 1
    assert card[dra.PCIE_ROOT] == "pci0000:11"
    assert node.published(GPU)["gpu-2"]["capacity"]["memory"]["value"] == "80Gi"
    nics = {name: attributes(device) for name, device in node.published(RDMA).items()}
    assert [nic["type"] for nic in nics.values()] == ["nic", "vf", "vf"]
    assert {(nic[dra.PCIE_ROOT], nic[dra.NUMA_NODE]) for nic in nics.values()} == {
        ("pci0000:11", 1)
    }
    assert len(node.published(CPU)) == 7  # the shared pool keeps the first core
    assert attributes(node.published(CPU)["core-8"])[dra.NUMA_NODE] == 1
    assert node.offered(keys.GPU) is None
    assert node.offered(keys.RDMA) is None


def test_slices_follow_health_and_hot_plug_and_come_back_when_they_are_deleted(node):
    node.start_with_dra()
    node.driver.cards[1].error = GPU_IS_LOST
    node.driver.cards.append(FakeCard("GPU-4", 4, bus_of(4)))
    node.driver.save()
    becomes(lambda: list(node.published(GPU)), ["gpu-0", "gpu-2", "gpu-3", "gpu-4"], 30)
    write_vf(node.sys, node.nic, 2, "mlx5_3", 3)
    becomes(lambda: len(node.published(RDMA)), 4)
    put(node.nic / "infiniband/mlx5_0/ports/1/state", "1: DOWN")
    becomes(lambda: node.published(RDMA), {})

    node.api.request("DELETE", SLICES)  # as a kubelet does when it starts
    becomes(lambda: len(node.published(GPU)), 4)


def test_a_large_machine_fits_the_apis_limits_and_causes_no_writes_at_rest(node):
    node.enlarge()
    node.start_with_dra(cards=16)
    becomes(lambda: len(node.published(CPU)), 383)
    pools = [one["spec"]["pool"] for one in node.slices() if one["spec"]["driver"] == CPU]
    assert pools == [{"name": node.name, "generation": 1, "resourceSliceCount": 3}] * 3

    becomes(lambda: len(writes(node)), 5)
    cores = claim("cores", request(CPU, 8), same=dra.NUMA_NODE)
    assert len(results(node.launch(cores, claimant("cores", cpu=16)))) == 8
    node.daemon.stop()
    node.start("--dra=on")
    becomes(lambda: node.daemon.metric("koordlet_dra_published_devices", driver=CPU), 383)
    stays(lambda: len(writes(node)), 5, 2)


def test_a_pinned_pods_cores_leave_the_slices_until_it_ends(node):
    node.start_with_dra()
    node.run(node.add_pod("db", {"cpu": "3", "memory": "1Gi"}, LSR), tier="")
    assert node.cpus_of("db") == "0-2"
    # CPU 3 is left for the shared pool, so no further core has to be.
    becomes(lambda: sorted(node.published(CPU)), sorted(f"core-{n}" for n in range(4, 16, 2)))
    node.stop_pod("db")
    becomes(lambda: len(node.published(CPU)), 7)


def test_another_drivers_card_is_not_published(node):
    node.start_with_dra()
    devices = [{"name": "theirs", "attributes": {"uuid": {"string": "GPU-3"}}}]
    pool = {"name": node.name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": node.name, "pool": pool, "devices": devices}
    node.api.create(SLICES, {"metadata": {"name": "theirs"}, "spec": spec})
    becomes(lambda: list(node.published(GPU)), ["gpu-0", "gpu-1", "gpu-2"])

    node.daemon.stop()
    node.daemon.flags.append(f"--kubeconfig={node.api.kubeconfig}")
    assert len([one for one in node.daemon.report("reset")["withdrawn"] if "Slice" in one]) == 3
    assert [one["metadata"]["name"] for one in node.slices()] == ["theirs"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        pytest.param({"nodeName": "other"}, "may write only about that node", id="another node's"),
        pytest.param({"driver": "gpu.nvidia.com"}, "of its own drivers", id="another driver's"),
        pytest.param({"pool": {"name": "other"}}, "its own node's pool", id="another node's pool"),
    ],
)
def test_a_daemon_can_neither_make_nor_delete_a_slice_that_is(node, change, words):
    pool = {"name": node.name, "generation": 1, "resourceSliceCount": 1} | change.get("pool", {})
    spec = {"driver": GPU, "nodeName": node.name} | change | {"pool": pool}
    forged = {"metadata": {"name": "forged"}, "spec": spec}
    token = node.api.token_for("koordlet", NAMESPACE, node.name)

    def answer(method, path, body=None):
        return node.api.request(method, f"{path}?dryRun=All", body, token=token).get("message", "")

    becomes(lambda: words in answer("POST", SLICES, forged), True)  # once the policy is compiled
    node.api.create(SLICES, forged)
    assert words in answer("DELETE", f"{SLICES}/forged")


def test_without_consumable_capacity_cards_are_whole_and_doctor_says_so(node):
    node.start_with_dra()
    assert "allowMultipleAllocations" not in node.published(GPU)["gpu-0"]
    reason = node.feature("DRAGPUSharing")["reason"]
    assert reason == "only whole cards are offered: the cluster has consumable capacity off"
    half = node.schedule(*example("half-gpu"))
    assert node.edits(node.prepare(half))["env"] == {"NVIDIA_VISIBLE_DEVICES=void"}
