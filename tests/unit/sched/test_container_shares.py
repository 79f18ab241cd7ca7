"""Each container gets the share of a GPU that it asked for, and no card is overbooked."""

import json
import random
from collections import Counter
from itertools import product

import pytest

from koordlet.api.errors import RefusedError
from koordlet.model.allocation import result_annotations
from koordlet.node.state import ledger
from lab.machines import invented_devices
from tests.support.bookings import Bookings, container_with, pod_with
from tests.support.pods import hint, numa

GI = 1 << 30
CARD_BYTES = 80 * GI
HAMI = {"koordinator.sh/gpu-isolation-provider": "hami-core"}
CORE = "koordinator.sh/gpu-core"
MEMORY = "koordinator.sh/gpu-memory"
ALLOCATED = "scheduling.koordinator.sh/device-allocated"


def containers(**limits):
    return [container_with(name, own) for name, own in limits.items()]


def given(bookings):
    """Each container's cards, and its HAMi limit in Gi."""
    envs = {name: one.env for name, one in bookings.plan().injections.items()}
    return {
        name: (env["NVIDIA_VISIBLE_DEVICES"], int(env.get("CUDA_DEVICE_MEMORY_LIMIT", 0)) / GI)
        for name, env in envs.items()
    }


def gi(amount, cards=1):
    return {"gpu-memory": f"{amount}Gi", "gpu.shared": cards}


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (gi(70), gi(2), {"a": ("0", 70), "b": ("0", 2)}),
        (gi(80), gi(2), {"a": ("0", 80), "b": ("1", 2)}),
        ({"gpu": 60}, {"gpu": 60}, {"a": ("0", 48), "b": ("1", 48)}),
        ({"gpu-memory-ratio": 20}, {"gpu-memory": "2Gi"}, {"a": ("0", 16), "b": ("0", 2)}),
        ({"gpu": 10}, {"nvidia.com/gpu": 2}, {"a": ("2", 8), "b": ("0,1", 0)}),
        ({"gpu": 100}, {"nvidia.com/gpu": 1}, {"a": ("0", 0), "b": ("1", 0)}),
        (gi(20, cards=2), gi(75), {"a": ("1,2", 10), "b": ("0", 75)}),
        (gi(1) | {"gpu-core": 70}, gi(1) | {"gpu-core": 70}, {"a": ("0", 1), "b": ("1", 1)}),
    ],
)
def test_each_container_gets_what_it_asked_for(a, b, expected):
    bookings = Bookings(devices=invented_devices())
    bookings.admit(containers(a=a, b=b), {}, HAMI)
    assert given(bookings) == expected


def test_an_init_container_borrows_a_share_and_a_sidecar_does_not():
    bookings = Bookings(devices=invented_devices())
    init = [container_with("side", gi(10), restartPolicy="Always"), container_with("setup", gi(70))]
    (grant,) = bookings.admit(gi(60), {}, HAMI, initContainers=init).devices
    assert grant.resources[MEMORY] == 80 * GI
    assert grant.containers == ("main", "setup", "side")


def test_requests_that_make_sense_only_as_a_total_still_work():
    bookings = Bookings(devices=invented_devices())
    assert bookings.minors(containers(a={"gpu-core": 30}, b={"gpu-memory-ratio": 30})) == "0"


def test_a_scope_and_a_numa_policy_hold_for_all_the_containers():
    two = containers(a={"gpu": 60}, b={"gpu": 60})
    bookings = Bookings(devices=invented_devices())
    bookings.admit({"gpu": 300})
    assert bookings.minors(two, numa("SingleNUMANode")) == "4 5"
    assert bookings.minors(two, hint(gpu={"requiredTopologyScope": "PCIe"})) == "6 7"
    refusal = bookings.refusal(two, hint(gpu={"requiredTopologyScope": "Device"}))
    assert "ratio 60 each for a and 1 GPU with" in refusal


def test_restricted_widens_to_the_numa_nodes_that_the_shares_need():
    six = containers(**{name: {"gpu": 60} for name in "abcdef"})
    assert len(Bookings(devices=invented_devices()).admit(six, numa("Restricted")).devices) == 6


def test_each_switch_that_holds_a_share_gives_a_nic():
    joint = {"deviceTypes": ["gpu", "rdma"], "requiredScope": "SamePCIe"}
    notes = {"scheduling.koordinator.sh/device-joint-allocate": json.dumps(joint)}
    three = containers(a={"gpu": 60, "rdma": 1}, b={"gpu": 60}, c={"gpu": 60})
    bookings = Bookings(devices=invented_devices())
    grants = bookings.admit(three, notes).devices
    switches = {kind: set() for kind in ("gpu", "rdma")}
    for grant in grants:
        switches[grant.type].add(bookings.node.inventory.find(grant.type, grant.id, 0).switch)
    assert switches["gpu"] == switches["rdma"]


def test_a_schedulers_even_split_is_charged_as_the_containers_need():
    def naming(*minors):
        entries = [{"minor": minor, "resources": {MEMORY: "40Gi"}} for minor in minors]
        return {ALLOCATED: json.dumps({"gpu": entries})}

    uneven = containers(big=gi(70), small=gi(10))
    bookings = Bookings(devices=invented_devices())
    assert bookings.minors(gi(5), {}, HAMI) == "0"
    bookings.admit(uneven, naming(0, 1), HAMI)
    assert given(bookings) == {"big": ("1", 70), "small": ("1", 10)}
    assert bookings.minors(gi(20), {}, HAMI) == "0"
    assert "the GPUs that it names cannot hold" in bookings.refusal(uneven, naming(0, 1))


@pytest.mark.parametrize(("first", "second"), [(HAMI, {}), ({}, HAMI)])
def test_a_held_pod_never_shares_a_card_with_one_that_nothing_holds(first, second):
    bookings = Bookings(devices=invented_devices(1, 1, gpus=2))
    assert [bookings.minors(gi(10), {}, one) for one in (first, second, first, second)] == [*"0101"]
    assert bookings.minors(gi(60), {}, second) == "1"
    assert "GPU 0 is shared by pods with another" in bookings.refusal(gi(10), {}, second)
    named = {ALLOCATED: json.dumps({"gpu": [{"minor": 0}]})}
    assert "GPU 0 is shared by pods with another" in bookings.refusal(gi(10), named, second)


def test_shedding_its_label_does_not_free_a_pod_from_hami():
    bookings = Bookings(devices=invented_devices())
    bookings.admit(gi(10), {}, HAMI, name="sly")
    bookings.last = pod_with(gi(10), name="sly")
    assert given(bookings) == {"main": ("0", 10)}


def test_too_many_containers_are_refused_at_once():
    many = containers(**{f"c{n}": {"gpu": 1} for n in range(129)})
    bookings = Bookings(devices=invented_devices())
    assert "at most 128 containers" in bookings.refusal(many)
    assert bookings.minors(many[:128]) == "0 1"


@pytest.mark.parametrize("seed", range(40))
def test_a_pod_is_admitted_exactly_when_some_packing_exists(seed):
    rng = random.Random(seed)
    cards = range(3)
    bookings = Bookings(devices=invented_devices(1, 1, gpus=len(cards)))
    used = Counter()

    def overbooks(asks, minors):
        total = Counter(used)
        for (core, size), minor in zip(asks, minors, strict=True):
            total.update({(minor, CORE): core, (minor, MEMORY): size * GI})
        return any(n > (100 if name == CORE else CARD_BYTES) for (_, name), n in total.items())

    for _ in range(4):
        asks = [(rng.choice([0, 30, 70]), rng.randint(1, 60)) for _ in range(rng.randint(2, 4))]
        limits = {f"c{n}": gi(size) | {"gpu-core": core} for n, (core, size) in enumerate(asks)}
        before = bookings.node
        try:
            allocation = bookings.admit(containers(**limits), {}, HAMI)
        except RefusedError:
            assert all(overbooks(asks, minors) for minors in product(cards, repeat=len(asks)))
            continue
        got = [given(bookings)[name] for name in limits]
        assert [size for _, size in got] == [size for _, size in asks]
        assert not overbooks(asks, [int(minor) for minor, _ in got])
        for grant in allocation.devices:
            used.update({(grant.minor, n): grant.resources.get(n, 0) for n in (CORE, MEMORY)})

        assert ledger.from_annotation(ledger.to_annotation(allocation)) == allocation
        # The cluster role hands its result to the node as an annotation.
        node = Bookings()
        node.node = before
        named = {ALLOCATED: result_annotations(allocation)[ALLOCATED]}
        on_node = node.admit(containers(**limits), named, HAMI).devices
        assert {g.id: g.resources for g in on_node} == {
            g.id: g.resources for g in allocation.devices
        }
