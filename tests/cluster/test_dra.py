"""Beside a DRA driver, whose claims the real scheduler allocates."""

import pytest

from tests.support.cluster import PODS
from tests.support.dra.claims import CLAIMS, DRA, SLICES
from tests.support.fakes.fake_gpus import FakeDriver, bus_of
from tests.support.pods import LSR
from tests.support.sysfs import write_pci
from tests.support.waiting import becomes, stays

DRIVER = "gpu.nvidia.com"
GPU = "koordinator.sh/gpu"
ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/koordlet"


@pytest.fixture
def cards(api, node):
    """One on each NUMA node."""
    home = node.daemon.home
    FakeDriver(home / "driver").install(2)
    for n in range(2):
        write_pci(home / "sys", f"pci0000:1{n}/{bus_of(n)[4:].lower()}", node=n)
    yield
    for path in (CLAIMS, SLICES):
        api.request("DELETE", path)


def publish(node, *numbers):
    devices = [
        {"name": f"gpu-{n}", "attributes": {"uuid": {"string": f"GPU-{n}"}}} for n in numbers
    ]
    pool = {"name": node.name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node.name, "pool": pool, "devices": devices}
    node.api.create(SLICES, {"metadata": {"name": node.name}, "spec": spec})


def reported(node):
    return [one["id"] for one in (node.get("Device") or {"spec": {}})["spec"].get("devices", ())]


def test_a_drivers_card_is_never_advertised_or_handed_out(api, node, cards):
    publish(node, 1)
    node.start()
    becomes(lambda: (node.offered(GPU), reported(node)), (100, ["GPU-0"]))
    refusal = node.run(node.add_pod("two", {GPU: "200"}))
    assert f"GPU 1 belongs to the {DRIVER} DRA driver" in refusal

    # The kubelet deletes a node's slices when it restarts, and we may restart with it.
    api.request("DELETE", SLICES)
    becomes(lambda: "GPU-1" in (node.daemon.state_dir / "cluster").read_text(), True)
    node.daemon.stop()
    node.start()
    stays(lambda: (node.offered(GPU), reported(node)), (100, ["GPU-0"]), seconds=1.5)


def test_a_driver_that_comes_later_takes_its_cards(node, cards):
    node.start()
    becomes(lambda: node.offered(GPU), 200)
    publish(node, 0, 1)
    becomes(lambda: (node.offered(GPU), reported(node)), (None, []))


def test_a_pods_cpus_are_beside_the_card_that_it_claimed(api, node, cards):
    publish(node, 1)
    node.start()
    api.request("POST", f"{DRA}/deviceclasses", {"metadata": {"name": "any"}, "spec": {}})
    requests = [{"name": "gpu", "exactly": {"deviceClassName": "any"}}]
    api.create(CLAIMS, {"metadata": {"name": "card"}, "spec": {"devices": {"requests": requests}}})
    limits = {"cpu": "2", "memory": "1Gi"}
    main = {"name": "main", "image": "none", "resources": {"limits": limits}}
    spec = {"containers": [main], "resourceClaims": [{"name": "gpu", "resourceClaimName": "card"}]}
    api.create(PODS, {"metadata": {"name": "train", "labels": LSR}, "spec": spec})
    becomes(lambda: node.pod("train")["spec"].get("nodeName"), node.name)
    assert node.run(node.pod("train"), tier="").linux.resources.cpu.cpus == "4-5"


def test_without_the_permission_it_is_ready_and_says_what_is_at_risk(api, node, cards):
    rules = api.request("GET", ROLE)["rules"]
    others = [rule for rule in rules if rule["apiGroups"] != ["resource.k8s.io"]]
    api.request("PATCH", ROLE, {"rules": others})
    try:
        node.start()
        becomes(lambda: node.offered(GPU), 200)
        warnings = " ".join(node.daemon.report("doctor")["warnings"])
    finally:
        api.request("PATCH", ROLE, {"rules": rules})
    assert "missing permission to list resourceslices.resource.k8s.io" in warnings
