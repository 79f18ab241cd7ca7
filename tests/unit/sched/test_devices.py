"""The machine has 4 switches on 2 NUMA nodes. Switch n has GPUs 2n, 2n+1 and NIC n."""

import json
from dataclasses import replace
from datetime import datetime

import pytest

from koordlet.api.placement import Scoring
from koordlet.host.kubelet import parse_device_checkpoint
from koordlet.model.manifests.objects import device_object
from koordlet.model.node import Mode, Options
from lab.machines import invented_devices
from tests.support.bookings import Bookings
from tests.support.pods import (
    LSR,
    device_checkpoint,
    hint,
    joint,
    node_labels,
    numa,
    scheduling,
)

GI = 1 << 30
VF = hint(rdma={"vfSelector": {}})
PAIRS = [([0, 1], 1, "100Gi"), ([2, 3], 1, "100Gi"), ([1, 2], 1, None), ([4, 6], 2, "200Gi")]


def machine(gpus="", nics="", changes=None, **node):
    """`gpus` and `nics` list the minors that are taken. `changes` are by (type, minor)."""
    found = node.pop("devices", invented_devices())
    devices = (replace(d, **(changes or {}).get((d.type, d.minor), {})) for d in found.devices)
    bookings = Bookings(devices=replace(found, devices=tuple(devices)), **node)
    for kind, minors in (("gpu", gpus), ("rdma", nics)):
        for minor in minors.split():
            bookings.admit({kind: 100}, scheduling(device_allocated={kind: [{"minor": minor}]}))
    return bookings


def table(entries, policy="Prefer"):
    by_size = {}
    for minors, score, bandwidth in entries:
        entry = {"minors": minors, "allocationScore": score, "ringBusBandwidth": bandwidth}
        by_size.setdefault(len(minors), []).append(entry)
    metadata = {
        "labels": {"node.koordinator.sh/gpu-partition-policy": policy},
        "annotations": scheduling(gpu_partitions=by_size),
    }
    return json.dumps({"kind": "Device", "metadata": metadata})


@pytest.mark.parametrize(
    ("limits", "count", "core", "ratio", "gib"),
    [
        ({"nvidia.com/gpu": 2}, 2, 100, 100, 80),
        ({"amd.com/gpu": 1}, 1, 100, 100, 80),
        ({"gpu": 25}, 1, 25, 25, 20),
        ({"kubernetes.io/gpu": 300}, 3, 100, 100, 80),
        ({"gpu-memory-ratio": 200}, 2, None, 100, 80),
        ({"gpu-core": 60, "gpu-memory": "30Gi"}, 1, 60, 37, 30),
        ({"gpu-core": 200, "gpu-memory": "40Gi"}, 2, 100, 25, 20),
        ({"gpu.shared": 2, "gpu-core": 100, "gpu-memory-ratio": 50}, 2, 50, 25, 20),
        ({"gpu-shared": 3, "gpu-memory-ratio": 150}, 3, None, 50, 40),
    ],
)
def test_every_form_of_gpu_request(limits, count, core, ratio, gib):
    grants = machine().admit(limits).devices
    names = (f"koordinator.sh/gpu-{name}" for name in ("core", "memory-ratio", "memory"))
    each = {name: n for name, n in zip(names, (core, ratio, gib * GI), strict=True) if n}
    assert [grant.resources for grant in grants] == [each] * count


@pytest.mark.parametrize(
    ("limits", "notes", "rule"),
    [
        ({"gpu": 150}, {}, "at most 100 or a multiple of 100, not 150"),
        ({"rdma": 101}, {}, "at most 100 or a multiple of 100"),
        ({"gpu-core": 50}, {}, "needs exactly one of"),
        ({"gpu-memory": "1Gi", "gpu-memory-ratio": 50}, {}, "needs exactly one of"),
        ({"nvidia.com/gpu": 1, "gpu-core": 50}, {}, "cannot be combined with"),
        ({"gpu.shared": 3, "gpu-memory-ratio": 100}, {}, "must divide evenly over 3 cards"),
        ({"gpu-core": 200, "gpu-memory-ratio": 50}, {}, "over 1 card, at most 100 each"),
        ({"gpu": 200}, hint(gpu={"requiredTopologyScope": "Device"}), "cannot hold 2 cards"),
        (
            {"gpu.shared": 2, "gpu-memory-ratio": 50},
            hint(gpu={"requiredTopologyScope": "PCIe"}),
            "not for shares of several cards",
        ),
    ],
)
def test_an_invalid_request_names_the_rule(limits, notes, rule):
    message = machine().refusal(limits, notes)
    assert message.startswith("invalid request: ")
    assert rule in message


@pytest.mark.parametrize(
    ("taken", "count", "expected"),
    [
        pytest.param("0", 2, "2 3", id="one switch before one NUMA node"),
        pytest.param("5", 1, "4", id="fill a used switch"),
        pytest.param("5", 2, "6 7", id="fill a used NUMA node"),
        pytest.param("0", 4, "4 5 6 7", id="one NUMA node before two"),
        pytest.param("0 4", 4, "1 2 3 5", id="else the lowest"),
    ],
)
def test_the_tree(taken, count, expected):
    assert machine(taken).minors({"nvidia.com/gpu": count}) == expected


@pytest.mark.parametrize(("scope", "count"), [("PCIe", 2), ("NUMANode", 3)])
def test_a_required_scope_forbids_going_shallower(scope, count):
    notes = hint(gpu={"requiredTopologyScope": scope})
    assert f"wanted {count} GPU on one" in machine("0 2 4 6").refusal({"gpu": count * 100}, notes)
    assert machine("0 2 4").minors({"gpu": count * 100}, notes).endswith("6 7")


def test_shares_are_packed_by_default_and_can_be_spread():
    bookings = machine()
    picks = [bookings.minors({"gpu": share}) for share in (50, 70, 20, 40, 100)]
    assert picks == ["0", "1", "1", "0", "2"]
    spread = machine(options=Options(device_scoring=Scoring.LEAST_ALLOCATED))
    assert [spread.minors({"gpu": 10}) for _ in range(3)] == ["0", "1", "2"]


def test_partitions_go_by_score_then_by_what_they_spoil():
    bookings = machine(policy=table(PAIRS))
    assert [bookings.minors({"gpu": 200}) for _ in range(4)] == ["4 6", "0 1", "2 3", "5 7"]
    hopper = node_labels(gpu_model="H800")
    assert machine("1", policy=hopper).minors({"gpu": 200}) == "2 3"
    assert machine("5", policy=hopper).minors({"gpu": 200}) == "6 7"
    assert machine("6", policy=hopper).minors({"gpu": 100}) == "7"


@pytest.mark.parametrize(
    ("policy", "spec", "count", "message"),
    [
        (table(PAIRS, "Honor"), None, 3, "the table has none of 3"),
        (table(PAIRS[3:], "Honor"), None, 2, "must be a partition (4,6)"),
        (table(PAIRS), {"allocatePolicy": "Restricted"}, 2, "with the best score"),
        (table(PAIRS), {"ringBusBandwidth": "150Gi"}, 2, "with enough ringBusBandwidth"),
        ("", {}, 2, "this node has no table"),
    ],
)
def test_honoring_partitions(policy, spec, count, message):
    notes = scheduling(gpu_partition_spec=spec) if spec is not None else {}
    bookings = machine("4", policy=policy)
    assert message in bookings.refusal({"gpu": 100 * count}, notes)
    assert bookings.minors({"gpu": 50}, notes) == "5"  # a share has no use for them


def test_a_partition_must_also_meet_the_required_scope():
    notes = hint(gpu={"requiredTopologyScope": "PCIe"})
    assert machine(policy=table(PAIRS)).minors({"gpu": 200}, notes) == "0 1"


def test_selectors_match_the_operators_labels():
    groups = [{"labels": {"net": "storage"}, "vfs": [{"busID": "0000:1d:00.2"}]}]
    devices = [
        {"type": "gpu", "id": "GPU-6", "labels": {"fast": "yes"}},
        {"type": "rdma", "minor": 2, "vfGroups": groups},
    ]
    bookings = machine(policy=json.dumps({"kind": "Device", "spec": {"devices": devices}}))
    notes = hint(
        gpu={"selector": {"matchExpressions": [{"key": "fast", "operator": "Exists"}]}},
        rdma={"vfSelector": {"matchLabels": {"net": "storage"}}},
    )
    gpu, nic = bookings.admit({"gpu": 50, "rdma": 1}, notes).devices
    assert gpu.minor == 6
    assert nic.minor == 2
    assert list(nic.vfs) == ["0000:1d:00.2"]
    assert "1 RDMA with rdma 1 each with a VF" in bookings.refusal({"rdma": 1}, notes)


def test_a_vf_is_charged_to_its_nic():
    bookings = machine(nics="1 2 3")
    assert [[*bookings.admit({"rdma": 1}, VF).devices[0].vfs] for _ in range(2)] == [
        ["0000:0d:00.1"],
        ["0000:0d:00.2"],
    ]
    assert "RDMA 0 has rdma 98 left with 0 VFs" in bookings.refusal({"rdma": 1}, VF)


@pytest.mark.parametrize(
    ("amount", "rdma", "charges"),
    [
        (1, {"allocateStrategy": "ApplyForAll"}, [1] * 4),
        (3, {"allocateStrategy": "RequestsAsCount"}, [1] * 3),
        (2, {"allocateStrategy": "RequestsAsCount", "exclusivePolicy": "DeviceLevel"}, [100] * 2),
        (200, {"allocateStrategy": "ApplyForAll"}, [100] * 2),
    ],
)
def test_strategies(amount, rdma, charges):
    grants = machine().admit({"rdma": amount}, hint(rdma=rdma)).devices
    assert [grant.resources["koordinator.sh/rdma"] for grant in grants] == charges


def test_a_switch_can_be_had_alone():
    bookings = machine("0")
    assert bookings.minors({"gpu": 100}, hint(gpu={"exclusivePolicy": "PCIeLevel"})) == "2"
    assert bookings.minors({"gpu": 500}) == "1 4 5 6 7"
    assert "wanted 1 GPU" in bookings.refusal({"gpu": 100})


@pytest.mark.parametrize(
    ("gpus", "nics", "limits", "scope", "expected"),
    [
        pytest.param("0 1", "", (100, 100), None, "2 | 1", id="the NIC beside the GPU"),
        pytest.param("", "", (800, 100), None, "0 1 2 3 4 5 6 7 | 0 1 2 3", id="one a switch"),
        pytest.param("", "0", (200, 100), None, "2 3 | 1", id="GPUs move to a free NIC"),
        pytest.param("4 5 6 7", "0 1", (100, 100), None, "0 | 2", id="else any NIC will do"),
        pytest.param("", "0 2", (400, 100), "SamePCIe", "2 3 6 7 | 1 3", id="backtracking"),
        pytest.param("", "", (200, 200), "SamePCIe", "0 2 | 0 1", id="GPUs part to reach two"),
    ],
)
def test_joint_allocation(gpus, nics, limits, scope, expected):
    wanted = dict(zip(("gpu", "rdma"), limits, strict=True))
    assert machine(gpus, nics).minors(wanted, joint(scope)) == expected


def test_same_pcie_is_refused_when_no_switch_has_both():
    message = machine("4 5 6 7", "0 1").refusal({"gpu": 100, "rdma": 100}, joint("SamePCIe"))
    assert "GPU and RDMA on the same PCIe switches" in message


def test_cpus_go_where_the_devices_are_even_with_no_policy():
    assert machine("0 1 2 3").cpus({"cpu": 2, "gpu": 100}, {}, LSR) == "4-5"


def test_a_bad_device_is_not_allocated():
    bookings = machine(changes={("gpu", 1): {"fault": "Xid 79"}})
    assert bookings.minors({"gpu": 700}) == "0 2 3 4 5 6 7"
    assert "GPU 1 is unhealthy: Xid 79" in bookings.refusal({"gpu": 100})


def with_plugin(registered, mode=Mode.AUTO, **given):
    plugins = parse_device_checkpoint(device_checkpoint(registered, **given).encode())
    return machine(state={"plugins": plugins}, options=Options(own_devices=mode))


@pytest.mark.parametrize(
    ("registered", "ours"),
    [(["GPU-0", "GPU-1::0", "GPU-1::1"], [2, 3, 4, 5, 6, 7]), (["0", "1"], []), ([], [])],
)
def test_a_plugins_cards_are_neither_allocated_nor_advertised(registered, ours):
    bookings = with_plugin(registered)
    listed = device_object(bookings.node, "node", datetime.min)["spec"]["devices"]
    assert [entry["minor"] for entry in listed if entry["type"] == "gpu"] == list(ours)
    assert bookings.refusal({"gpu": 100 * len(ours) + 100}).startswith("wanted")


def test_cpus_align_to_the_card_that_a_plugin_chose():
    for notes in ({}, numa("SingleNUMANode")):
        bookings = with_plugin([f"GPU-{n}" for n in range(8)], train=["GPU-6"])
        allocation = bookings.admit({"cpu": 2, "nvidia.com/gpu": 1}, notes, LSR, name="train")
        assert str(allocation.cpus) == "4-5"
        assert allocation.devices == ()


def test_after_a_hand_over_the_plugins_pods_keep_their_cards():
    bookings = with_plugin([f"GPU-{n}" for n in range(8)], Mode.ON, old=["GPU-0"])
    assert bookings.minors({"nvidia.com/gpu": 7}) == "1 2 3 4 5 6 7"
