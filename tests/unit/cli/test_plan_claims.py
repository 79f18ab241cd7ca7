"""`koordlet plan` with ResourceClaims and their templates."""

import json

import pytest

from koordlet.api import dra, keys
from lab.cluster import fleet
from tests.support.dra.claims import CPU, EXAMPLES, GPU, RDMA, claim, claimant, request, share

NODES = EXAMPLES.parent / "nodes"
LARGE = NODES / "8-gpu-server.yaml"


def texts(*objects):
    return list(map(json.dumps, objects))


def devices(planned):
    return [device for one in planned["resourceClaims"] for device in one["devices"]]


def deployment(name, replicas, *requests, same="", labels=None, notes=None):
    """Its pods each get a claim from a template."""
    pod = claimant(name, resourceClaims=[{"name": name, "resourceClaimTemplateName": name}])
    pod["metadata"] = {"labels": labels or {}, "annotations": notes or {}}
    made = claim(name, *requests, same=same)
    template = made | {"kind": "ResourceClaimTemplate", "spec": {"spec": made["spec"]}}
    spec = {"replicas": replicas, "template": pod}
    return texts(template, {"kind": "Deployment", "metadata": {"name": name}, "spec": spec})


def test_the_examples(plan):
    status, pods = plan(LARGE, EXAMPLES)
    assert status == 0
    assert devices(pods["aligned"]) == ["gpu-0", "gpu-1", "nic-0000-0d-00-0", "core-94", "core-92"]
    assert pods["aligned"]["containers"][0]["cgroup"]["cpuset.cpus"] == "92-95"
    (half,) = pods["half-gpu"]["deviceAllocated"]["gpu"]
    assert half["minor"] == 2
    assert half["resources"][keys.GPU_MEMORY] == "40Gi"
    assert devices(pods["one-gpu"]) == ["gpu-3"]


def test_each_replica_has_its_own_claim_until_none_can_be_aligned(plan):
    lone = texts(claim("lone", request(GPU)), claimant("lone"))
    pairs = deployment("pair", 4, request(GPU, 2), same=f"{GPU}/nvlinkPartition2")
    status, pods = plan(LARGE, *lone, *pairs)
    assert status == 1
    *placed, refused = (pod for name, pod in pods.items() if name != "lone")
    assert list(map(devices, placed)) == [[f"gpu-{n}", f"gpu-{n + 1}"] for n in (2, 4, 6)]
    assert refused["reason"].endswith("matching devices: 8, of which free: 1")


@pytest.mark.parametrize("nodes", [LARGE, NODES], ids=["on one node", "in a cluster"])
@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([claim("p", request(CPU, 2)), claimant("p", cpu=3)], "request at least cpu: 4"),
        ([claim("q", request(GPU)), claimant("p")], "the files have no ResourceClaim default/p"),
        (
            [claim("p", request(GPU), request("gpu.koordinater.sh", name="x")), claimant("p")],
            f"mean {GPU}?",
        ),
        ([claim("p", request(GPU, where="own.colour == 1")), claimant("p")], "no such member"),
        ([claim("p", request(GPU, where="1 +")), claimant("p")], "its syntax is wrong"),
        ([claim("p", request(GPU, where="semver('').major() == 1")), claimant("p")], "evaluated"),
        ([claim("p", request(GPU, where="1")), claimant("p")], "it is not true or false"),
        ([claim("p", share("90Gi")), claimant("p")], "matching devices: 0"),
        ([claim("p", request(GPU, 4), same=dra.PCIE_SWITCH), claimant("p")], "but not with one"),
    ],
)
def test_a_claim_that_cannot_be_met_says_why(plan, nodes, objects, words):
    status, pods = plan(nodes, *texts(*objects))
    assert status == 1
    assert words in json.dumps([pods["p"]["reason"], pods["p"].get("passedOver")])
    assert pods["p"]["resourceClaims"] == []


def test_a_large_claim_that_cannot_be_aligned_is_refused_without_trying_every_order(plan):
    wanted = claim("p", request(CPU, 9), request(RDMA), same=f"{CPU}/l3")
    assert (
        "but not with one" in plan(LARGE, *texts(wanted, claimant("p", cpu=18)))[1]["p"]["reason"]
    )
    wanted = claim("p", request(CPU, 33))
    assert (
        "more than the 32" in plan(LARGE, *texts(wanted, claimant("p", cpu=66)))[1]["p"]["reason"]
    )


def test_another_drivers_claim_is_not_checked_and_leaves_dra_off(plan):
    plain = fleet.pod("plain", {keys.GPU: 100})
    status, pods = plan(LARGE, *texts(claim("p", request("gpu.nvidia.com")), claimant("p"), plain))
    assert status == 0
    assert pods["p"]["warnings"] == [
        "claim p is not checked: the files have no DeviceClass gpu.nvidia.com"
    ]
    assert (
        f"belongs to the {GPU}"
        in plan(LARGE, *texts(plain), flags=["--dra=on"])[1]["plain"]["reason"]
    )


def test_a_malformed_claim_is_named(plan):
    status, error = plan(LARGE, *texts(claim("p", {"name": "gpu", "deviceClassName": GPU})))
    assert status == 2
    assert "ResourceClaim p: spec.devices.requests[0]: expected either exactly or" in error


def test_in_a_cluster_quotas_count_claims_and_a_gang_that_fails_gives_its_devices_back(plan):
    quota = texts(fleet.quota("team", {keys.GPU: 0}, {keys.GPU: 300}))
    gang = deployment(
        "gang", 4, request(GPU, 4), notes={keys.GANG_NAME: "g", keys.GANG_MINIMUM: "4"}
    )
    team = deployment("team", 2, request(GPU, 2), labels={keys.QUOTA_NAME: "team"})
    _, pods = plan(NODES, *quota, *gang, *team)
    assert [pod["admitted"] for pod in pods.values()] == [False] * 4 + [True, False]
    assert "its quota is short" in list(pods.values())[-1]["reason"]
    summary = plan.report["summary"]
    assert summary["allocated"]["gpus"] == 2
    assert summary["capacity"]["gpus"] == 12
    assert summary["waiting"]["gpus"] == 18


def test_a_misspelt_key_is_warned_of(plan):
    wanted = claim("p", request(GPU), constraints=[{"matchAtribute": dra.NUMA_NODE}])
    assert plan(LARGE, *texts(wanted, claimant("p")))[0] == 0
    (warning,) = plan.report["warnings"]
    assert warning.endswith("matchAtribute: unknown key, ignored; did you mean matchAttribute?")
