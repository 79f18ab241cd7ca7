"""Shares of GPUs, on a cluster that has consumable capacity on."""

import pytest

from tests.support.dra.claims import GPU, claim, claimant, example, results, share
from tests.support.dra.node import control_plane
from tests.support.waiting import becomes


@pytest.fixture(scope="module")
def api():
    with control_plane("DRAConsumableCapacity=true") as api:
        yield api


def test_two_claims_share_a_card_each_held_by_hami_core(node):
    node.start_with_dra()
    half = node.schedule(*example("half-gpu"))
    beside = share("30Gi", 25, where="own.minor == 0")
    other = node.schedule(claim("other", beside), claimant("other"))
    whole = node.schedule(*example("one-gpu"))
    assert [results(one) for one in (half, other, whole)] == [["gpu-0"], ["gpu-0"], ["gpu-1"]]
    library = f"{node.daemon.home}/hami/libvgpu.so"
    for allocated, gib, percent in ((half, 40, 50), (other, 30, 25)):
        edits = node.edits(node.prepare(allocated))
        limits = {f"CUDA_DEVICE_MEMORY_LIMIT={gib << 30}", f"CUDA_DEVICE_SM_LIMIT={percent}"}
        assert limits | {f"LD_PRELOAD={library}"} <= edits["env"]
        assert library in edits["mounts"]
    assert node.edits(node.prepare(whole))["env"] == {"NVIDIA_VISIBLE_DEVICES=void"}
    shared = [("default/half-gpu", 50), ("default/other", 37)]
    assert node.gpu_holders() == [shared, [("default/one-gpu", 100)], [], []]

    (node.daemon.home / "hami/libvgpu.so").unlink()
    becomes(lambda: "allowMultipleAllocations" in node.published(GPU)["gpu-3"], False)
    assert "HAMi-core is needed" in node.feature("DRAGPUSharing")["reason"]
