"""Whose a device is, as DRA drivers come and go."""

from dataclasses import replace

import pytest

from koordlet.kube import dra_objects
from koordlet.model.dra.devices import DraDevice, DraDevices
from koordlet.model.dra.pod_claims import PodClaim, read_pod_claims
from koordlet.model.node import Mode, Options
from koordlet.node.cluster.dra_ownership import FORGET_AFTER_S, Ownership
from koordlet.sched import allocator
from lab.machines import invented_devices
from tests.support.bookings import Bookings, pod_with
from tests.support.pods import LSR

NVIDIA = "gpu.nvidia.com"
CARDS = [DraDevice(NVIDIA, "n", f"gpu-{n}", (f"GPU-{n}",)) for n in range(8)]


def beside(dra, **more):
    return Bookings(devices=invented_devices(), state={"dra": dra}, **more)


@pytest.mark.parametrize(
    ("attributes", "ids", "numa_node"),
    [
        (
            {"uuid": {"string": "MIG-1"}, "parentUUID": {"string": "GPU-1"}},
            ("MIG-1", "GPU-1"),
            None,
        ),
        ({"resource.kubernetes.io/pciBusID": {"string": "0000:3B:00.0"}}, ("0000:3b:00.0",), None),
        ({"dra.net/numaNode": {"int": 1}}, (), 1),
    ],
)
@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_drivers_name_devices_in_their_own_ways(version, attributes, ids, numa_node):
    own = {"attributes": attributes}
    devices = [{"name": "d", **(own if version == "v1" else {"basic": own})}, {"name": "channel"}]
    whole = {"spec": {"driver": "x", "pool": {"name": "n"}, "devices": devices}}
    assert list(dra_objects.devices_in(whole)) == [DraDevice("x", "n", "d", ids, numa_node)]


def test_a_driver_keeps_its_devices_until_it_has_been_gone_for_a_while():
    ownership = Ownership([], {"holder": [CARDS[0].key]}, now_s=0)
    ownership.set_slice("gpus", CARDS[:2], now_s=0)
    ownership.set_slice("gpus", CARDS[:1], now_s=0)  # it withdraws a card that is unhealthy
    ownership.forget({"holder"}, now_s=1000)
    assert ownership.summary().published == set(CARDS[:2])

    ownership.replace_slices({}, now_s=1000)
    ownership.forget({"holder"}, now_s=999 + FORGET_AFTER_S)
    assert ownership.summary().published == set(CARDS[:2])
    ownership.forget({"holder"}, now_s=1000 + FORGET_AFTER_S)
    assert ownership.summary() == DraDevices(frozenset(), {"holder": {CARDS[0]}})
    ownership.forget(set(), now_s=1000 + FORGET_AFTER_S)
    assert ownership.summary() == DraDevices()
    assert ownership.devices == {}


def test_with_own_devices_on_only_claimed_cards_stay_the_drivers():
    dra = DraDevices(frozenset(CARDS), {"holder": frozenset(CARDS[:1])})
    assert "GPU 0-7 belongs to the gpu.nvidia.com DRA driver" in beside(dra).refusal({"gpu": 1})
    assert beside(dra, options=Options(own_devices=Mode.ON)).minors({"gpu": 700}) == "1 2 3 4 5 6 7"


def test_a_claimed_vf_is_left_out_and_draws_the_pods_cpus():
    nic = invented_devices().by_type["rdma"][-1]
    vf = DraDevice("sriov", "n", "vf", (nic.vfs[0].bus_id,))
    bookings = beside(DraDevices(frozenset([vf]), {"db": frozenset([vf])}))
    assert bookings.node.inventory.by_type["rdma"][-1].vfs == nic.vfs[1:]
    assert bookings.cpus({"cpu": 2}, {}, LSR, name="db") == "4-5"


def test_a_device_that_we_do_not_know_draws_cpus_by_its_numa_attribute():
    dra = DraDevices(claimed={"db": frozenset([DraDevice("x", "n", "d", numa_node=1)])})
    assert beside(dra).cpus({"cpu": 2}, {}, LSR, name="db") == "4-5"


def test_an_extended_resource_that_a_claim_has_met_is_not_ours_to_give():
    mapping = {"containerName": "main", "resourceName": "nvidia.com/gpu", "requestName": "r"}
    said = {"resourceClaimName": "made", "requestMappings": [mapping]}
    listed = {"spec": {}, "status": {"extendedResourceClaimStatus": said}}
    pod = pod_with({"nvidia.com/gpu": 1})
    pod = replace(pod, resources_by_claim=dra_objects.resources_by_claim(listed))
    assert read_pod_claims(listed) == (PodClaim("", "made", users=(("main", "r"),)),)
    assert allocator.admit(pod, beside(DraDevices(frozenset(CARDS))).node) is None
