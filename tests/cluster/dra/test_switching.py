"""Turning DRA on and off under running pods."""

from koordlet.api import keys
from tests.support.dra.claims import GPU, RDMA, example
from tests.support.pods import hint
from tests.support.waiting import becomes


def loaded_modules(node):
    """With PYTHONVERBOSE, the interpreter logs each import."""
    lines = node.daemon.log().splitlines()
    return {line.split("'")[1] for line in lines if line.startswith("import '")}


def test_turning_it_on_leaves_pods_their_devices_and_publishes_only_the_others(node):
    node.start()
    becomes(lambda: node.offered(keys.GPU), 400)
    node.run(node.add_pod("old", {keys.GPU: "50"}))
    node.run(node.add_pod("vf", {keys.RDMA: "1"}, annotations=hint(rdma={"vfSelector": {}})))
    node.daemon.stop()

    node.start("--dra=on")
    becomes(lambda: list(node.published(GPU)), ["gpu-1", "gpu-2", "gpu-3"])
    assert node.offered(keys.GPU) is None  # it went before the slice came
    becomes(lambda: list(node.published(RDMA)), ["vf-0000-3b-00-2"])
    explained = node.daemon.report("explain", "old")
    assert explained["deviceAllocated"]["gpu"][0]["id"] == "GPU-0"
    assert explained["warnings"] == []
    assert f"belongs to the {GPU} DRA driver" in node.run(node.add_pod("late", {keys.GPU: "50"}))

    node.stop_pod("old")
    becomes(lambda: len(node.published(GPU)), 4)


def test_turning_it_off_leaves_pods_their_claims_until_they_end(node):
    node.start_with_dra()
    aligned = node.launch(*example("aligned"))
    node.daemon.stop()

    node.start()
    becomes(node.slices, [])
    becomes(lambda: node.offered(keys.GPU), 200)
    assert node.offered(keys.RDMA) is None
    assert f"GPU 2-3 belongs to the {GPU}" in node.run(node.add_pod("three", {keys.GPU: "300"}))
    report = node.daemon.report("doctor")
    assert report["cpus"]["shared"] == "0-11"
    assert "DRA is off, and is still served for its prepared claims: 1" in report["warnings"]
    assert len(node.specs()) == 2

    node.stop_pod("aligned")
    node.unprepare(aligned)
    node.delete("aligned")
    becomes(lambda: node.offered(keys.GPU), 400)
    becomes((node.daemon.state_dir / "dra").exists, False)
    node.daemon.stop()

    node.daemon.environment["PYTHONVERBOSE"] = "1"
    node.start()
    assert node.feature("DRADriver")["reason"] == "--dra is off"
    modules = loaded_modules(node)
    assert "koordlet.node.daemon.daemon" in modules
    assert not [name for name in modules if name.startswith(("koordlet.dra", "celpy"))]
    assert not list(node.daemon.kubelet_dir.glob("plugins_registry/*"))
