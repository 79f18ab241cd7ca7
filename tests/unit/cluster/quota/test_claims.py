"""What a pod is charged for its ResourceClaims."""

import pytest

from koordlet.api import keys
from koordlet.api.resource_claims import read_claim
from koordlet.cluster.quota.claims import SliceSummary
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster, record_of
from tests.support.dra.claims import CPU, GPU, RDMA, claim, claimant, request, share

GIB = 1 << 30
TEAM = {keys.QUOTA_NAME: "team"}


@pytest.fixture
def cluster():
    cluster = InMemoryCluster(n=16)
    cluster.set_slice(
        "gpus", SliceSummary(GPU, "n", 4, {f"gpu-{n}": 80 * GIB for n in range(4)}, True)
    )
    cluster.set_slice("nics", SliceSummary(RDMA, "n", 2, {}, False))
    cluster.set_device_class("fast", GPU)
    cluster.add(fleet.quota("team", {keys.GPU: 0}, {keys.GPU: 200, keys.RDMA: 100}))
    cluster.quota_manager.claims.is_followed = True
    return cluster


def put_claim(cluster, obj, *results):
    name = obj["metadata"]["name"]
    status = {"allocation": {"devices": {"results": list(results)}}} if results else {}
    cluster.set_claim(
        name, read_claim(obj | {"metadata": {"name": name, "uid": name}, "status": status})
    )


def put_pod(cluster, name, node="", claims=()):
    cluster.set_pod(name, record_of(claimant(name, claims=claims, labels=TEAM), node))


def charge(cluster, name, resource=keys.GPU):
    return cluster.quota_manager.charges[name].amounts.get(resource, 0)


def either(*alternatives):
    named = [one["exactly"] | {"name": f"a{n}"} for n, one in enumerate(alternatives)]
    return {"name": "any", "firstAvailable": named}


@pytest.mark.parametrize(
    ("wanted", "gpu_percent", "rdma_percent"),
    [
        pytest.param(request(GPU, 2), 200, 0, id="whole cards"),
        pytest.param(request("fast"), 100, 0, id="the operator's own class"),
        pytest.param(share("20Gi", 10), 25, 0, id="a share, by the larger of its parts"),
        pytest.param(request(GPU, capacity={"requests": {"cores": "10"}}), 100, 0, id="all memory"),
        pytest.param(request(GPU, allocationMode="All"), 400, 0, id="all, of the largest node"),
        pytest.param(either(request(GPU), request(GPU, 3)), 300, 0, id="the larger alternative"),
        pytest.param(request(RDMA), 0, 100, id="a NIC"),
        pytest.param(request(CPU, 4), 0, 0, id="cores, which count as cpu"),
        pytest.param(request(GPU, adminAccess=True), 0, 0, id="admin access"),
    ],
)
def test_a_waiting_pod_is_charged_the_most_that_its_claim_may_get(
    cluster, wanted, gpu_percent, rdma_percent
):
    put_pod(cluster, "p")
    put_claim(cluster, claim("p", wanted))
    assert charge(cluster, "p") == gpu_percent
    assert charge(cluster, "p", keys.RDMA) == rdma_percent


def test_a_pod_waits_until_its_claim_is_seen_and_then_for_its_quota(cluster):
    put_pod(cluster, "p")
    assert "has not been seen yet" in cluster.objection(cluster.records["p"]).cause
    put_claim(cluster, claim("p", request(GPU, 3)))
    assert "of its max 200, and 300 more" in cluster.objection(cluster.records["p"]).cause
    put_claim(cluster, claim("p", request(GPU, 2)))
    assert cluster.objection(cluster.records["p"]) is None


def test_a_claim_that_pods_share_is_charged_once_and_always_to_one_that_runs(cluster):
    result = {"request": "gpu", "driver": GPU, "pool": "n", "device": "gpu-0"}
    put_claim(cluster, claim("ours", request("unknown-class")), result)
    put_pod(cluster, "waits", claims=["ours"])
    for name in ("a", "b"):
        put_pod(cluster, name, "n", claims=["ours"])
    assert [charge(cluster, name) for name in ("a", "b", "waits")] == [100, 0, 0]
    assert charge(cluster, "a", keys.GPU_MEMORY) == 80 * GIB
    cluster.set_pod("a", None)
    assert [charge(cluster, name) for name in ("b", "waits")] == [100, 0]
    cluster.set_pod("b", None)
    assert charge(cluster, "waits") == 100


def test_the_slices_are_capacity_for_as_long_as_they_exist(cluster):
    capacity = cluster.quota_manager.forest.capacity
    assert capacity[keys.GPU] == 400
    cluster.set_slice("gpus", None)
    assert capacity[keys.GPU] == 0
