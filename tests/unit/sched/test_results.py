"""A scheduler's annotations are honoured, as far as the pod's request could have earned them."""

from dataclasses import replace

import pytest

from koordlet.api.cpuset import CpuSet
from koordlet.api.errors import RefusedError
from koordlet.model.node import Options
from koordlet.node.state import derived
from koordlet.node.state.allocations import Allocations
from koordlet.sched import allocator
from lab.machines import invented_devices
from tests.support.bookings import Bookings, pod_with
from tests.support.pods import LS, LSR, hint, joint, node_yaml, numa, pinned, scheduling


def given(**devices):
    entries = {
        kind: [one if isinstance(one, dict) else {"minor": one} for one in listed]
        for kind, listed in devices.items()
    }
    return scheduling(device_allocated=entries)


def on_nodes(node, **resources):
    return scheduling(
        resource_status={"numaNodeResources": [{"node": node, "resources": resources}]}
    )


def vf(minor, *addresses):
    return {"minor": minor, "extension": {"vfs": [{"busID": one} for one in addresses]}}


@pytest.fixture
def bookings():
    bookings = Bookings(policy=node_yaml(reserved=0), devices=invented_devices())
    notes = pinned("6-7") | given(gpu=[7], rdma=[vf(3, "0000:25:00.1")])
    bookings.admit({"cpu": 2, "gpu": 60, "rdma": 1}, notes, LSR, name="first")
    return bookings


@pytest.mark.parametrize(
    ("limits", "notes", "objection"),
    [
        ({"cpu": 1}, pinned("2-3"), "it names 2 CPUs for a request of 1"),
        ({"cpu": 2}, pinned("5-6"), "CPUs 6 are held by default/first"),
        ({"cpu": 2}, pinned("0-1"), "CPUs 0 are reserved"),
        ({"cpu": 1}, pinned("64"), "CPUs 64 do not exist here"),
        ({"cpu": 1}, on_nodes(2, cpu=1), "NUMA nodes 2 do not exist here"),
        ({"cpu": 1}, on_nodes(0, cpu=3), "it names cpu 3 for a request of 1"),
        ({}, given(gpu=[0]), "it names 1 GPU, and the pod requests none"),
        ({"gpu": 100}, given(gpu=[0, 1]), "it names 2 GPU for a request of 1 GPU"),
        ({"gpu": 200}, given(gpu=[0, 0]), "it names GPU 0 twice"),
        ({"gpu": 100}, given(gpu=[8]), "GPU 8 does not exist here"),
        ({"gpu": 100}, given(gpu=[{"id": "../../dev/mem"}]), "does not exist here"),
        ({"gpu": 50}, given(gpu=[7]), "and is held by default/first"),
        (
            {"gpu": 10},
            given(gpu=[{"minor": 0, "resources": {"koordinator.sh/gpu-memory": "80Gi"}}]),
            "it names gpu-memory 80Gi of GPU 0",
        ),
        ({"rdma": 1}, given(rdma=[0, 1]), "it names 2 RDMA"),
        ({"rdma": 1}, given(rdma=[vf(3, "0000:25:00.1")]), "is held by another pod"),
        ({"rdma": 1}, given(rdma=[vf(0, "0000:25:00.2")]), "RDMA 0 has no VF 0000:25:00.2"),
        ({"gpu": 200, "rdma": 1}, joint() | given(gpu=[0, 1], rdma=[0, 1]), "it names 2 RDMA"),
    ],
)
def test_what_is_refused(bookings, limits, notes, objection):
    message = bookings.refusal(limits, notes, LSR)
    assert message.startswith("annotation scheduling.")
    assert objection in message
    assert list(bookings.node.ledger) == ["first"]


def test_a_refusal_stays_short_however_much_is_wrong(bookings):
    assert len(bookings.refusal({"gpu": 100}, given(gpu=range(200)))) < 400


def test_a_service_cannot_pin_itself(bookings):
    assert "only LSE and LSR pods" in bookings.refusal({"cpu": 2}, pinned("2-3"), LS)


@pytest.mark.parametrize(
    ("limits", "notes", "minors"),
    [
        ({"gpu": 40}, given(gpu=[7]), "7"),
        ({"gpu": 100}, given(gpu=[{"id": "GPU-5", "minor": 0}]), "5"),
        ({"gpu": 200, "rdma": 100}, joint() | given(gpu=[0, 2], rdma=[0, 1]), "0 2 | 0 1"),
        (
            {"rdma": 1},
            hint(rdma={"allocateStrategy": "ApplyForAll"}) | given(rdma=range(4)),
            "0 1 2 3",
        ),
    ],
)
def test_what_is_honoured(bookings, limits, notes, minors):
    assert bookings.minors(limits, notes) == minors


def test_an_understated_share_is_charged_in_full(bookings):
    little = {"minor": 0, "resources": {"koordinator.sh/gpu-memory-ratio": 1}}
    bookings.admit({"gpu": 100}, given(gpu=[little]))
    assert "GPU 0 has gpu-core 0" in bookings.refusal({"gpu": 1}, given(gpu=[0]))


def test_a_running_pod_keeps_what_it_has_but_gains_no_devices(bookings):
    greedy = pod_with({"cpu": 1}, pinned("2-3") | given(gpu=[0]), LSR)
    kept = allocator.adopt(greedy, bookings.node)
    assert str(kept.cpus) == "2-3"
    assert kept.devices[0].id == "GPU-0"
    assert len(kept.warnings) == 2
    with pytest.raises(RefusedError, match="the pod requests none"):
        allocator.adopt(greedy, bookings.node, has_devices=False)


def test_with_local_allocation_off_only_annotations_count():
    bookings = Bookings(devices=invented_devices(), options=Options(local_allocation=False))
    unplaced = bookings.admit({"cpu": 2, "gpu": 100}, {}, LSR)
    assert unplaced.is_empty is True
    assert "no scheduler named any" in unplaced.warnings[0]
    assert bookings.cpus({"cpu": 2}, pinned("2-3"), LSR) == "2-3"


@pytest.mark.parametrize(
    ("notes", "usable", "expected", "warning"),
    [
        pytest.param({}, "0-5", "0-1", None, id="untouched"),
        pytest.param({}, "1-7", "2-3", None, id="moved nearby"),
        pytest.param({}, "3-7", "4-5", None, id="moved to another node"),
        pytest.param(
            numa("SingleNUMANode"), "1,4-7", "0-1", "CPUs 0 are not available", id="stuck"
        ),
    ],
)
def test_cpus_that_are_gone_are_replaced_or_reported(notes, usable, expected, warning):
    bookings = Bookings(devices=invented_devices())
    before = bookings.admit({"cpu": 2, "gpu": 100}, notes, LSR)
    host = replace(bookings.node.host, allowed_cpus=CpuSet.parse(usable))
    bookings.node = Allocations().repair(
        bookings.pods.get, derived.derive(replace(bookings.node, host=host))
    )

    (after,) = bookings.node.ledger.values()
    assert str(after.cpus) == expected
    assert after.devices == before.devices
    assert [warning in one for one in bookings.plan().warnings] == [True] * bool(warning)
