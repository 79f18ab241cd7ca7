"""koord-manager's arithmetic, on a node of 100 CPUs so that it can be checked by eye."""

import json
from dataclasses import replace

import pytest

from koordlet.api import keys
from koordlet.api.classes import Priority, Qos
from koordlet.api.colocation import CalculatePolicy, Colocation, MidMode
from koordlet.api.slo import HostApplication
from koordlet.model.cluster import NodeStatus, UsageReport, Use
from koordlet.model.sample import Amount
from koordlet.model.topology import CpuInfo
from koordlet.overcommit import offer, reclaimed
from koordlet.overcommit.accounts import Account, Claim, account_of, in_zone
from lab.machines import invented_devices
from tests.support.model import a_node, a_pod
from tests.support.pods import BE, LS, LSE, wanting

CLAIMS = (Claim(20, 5), Claim(4, 8), Claim(10, None), Claim(0, 2), Claim(6, 1, is_prod=False))
ACCOUNT = Account(100, 96, 4, 30, 7, CLAIMS, prod_reclaimable=12)


def terms(resource=keys.MEMORY, **said):
    return reclaimed.ReclaimPolicy.of(resource, Colocation(**said))


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        pytest.param({}, 65 - 7 - (5 + 8 + 10 + 2 + 1), id="usage"),
        pytest.param(
            {"memory_calculate_policy": CalculatePolicy.REQUEST}, 65 - 4 - 40, id="request"
        ),
        pytest.param(
            {"memory_calculate_policy": CalculatePolicy.MAX_USAGE_REQUEST},
            65 - 7 - (20 + 8 + 10 + 2 + 6),
            id="maxUsageRequest counts a pod with no metric too",
        ),
        pytest.param({"batch_memory_threshold_percent": 20}, 20, id="capped"),
        pytest.param({"memory_reclaim_threshold_percent": 10}, 0, id="never below zero"),
        pytest.param({"memory_reclaim_threshold_percent": 150}, 150 - 33, id="overcommitted"),
    ],
)
def test_batch(said, expected):
    assert reclaimed.batch(ACCOUNT, terms(**said)) == expected


def test_the_system_counts_at_least_its_reservation_and_cpu_never_goes_by_request():
    by_request = terms(keys.CPU, cpu_calculate_policy=CalculatePolicy.REQUEST)
    assert reclaimed.batch(replace(ACCOUNT, reserved=14), by_request) == 60 - 14 - 26


@pytest.mark.parametrize(
    ("said", "as_in_1_6", "later"),
    [
        pytest.param({}, 12, 12, id="only what is reclaimable"),
        pytest.param(
            {"mid_unallocated_percent": 50}, 12 + 62 // 2, 12 + 59 // 2, id="and unallocated"
        ),
        pytest.param(
            {"mid_unallocated_percent": 50, "mid_memory_threshold_percent": 10}, 9 + 31, 10
        ),
        ({"mid_reclaim_mode": MidMode.STATIC, "mid_static_memory_reserved_percent": 15}, 15, 15),
    ],
)
def test_mid(said, as_in_1_6, later):
    found = [reclaimed.mid(ACCOUNT, terms(**said), caps_sum=caps) for caps in (False, True)]
    assert found == [as_in_1_6, later]


def test_a_pod_that_is_on_one_numa_node_is_charged_only_there():
    account = Account(100, 100, 0, 0, 10, (Claim(20, 8, zones={1: 20}), Claim(0, 6)))
    zones = [reclaimed.batch(in_zone(account, n, {0: 60, 1: 40}), terms()) for n in (0, 1)]
    assert zones == [39 - 5 - 3, 26 - 5 - 3 - 8]


def cores(amount):
    return Use(Amount(amount, 0))


def with_cpus(uid, labels, count):
    return a_pod(labels, wanting(main={"cpu": count}), "burstable", uid)


def test_who_counts_against_batch():
    web, db, new, gone = (
        with_cpus(*one) for one in (("web", LS, 4), ("db", LSE, 2), ("new", LS, 1), ("gone", LS, 8))
    )
    job = with_cpus("job", BE, 1)
    usage = UsageReport(
        cores(9),
        cores(1),
        [(web, cores(0.5)), (db, cores(0.1)), (gone, cores(0.25)), (job, cores(3))],
        [
            (HostApplication("nginx", Priority.PROD), cores(0.2)),
            (HostApplication("yarn", qos=Qos.BE), cores(2)),
        ],
    )
    listing = NodeStatus({"cpu": 100_000}, {"cpu": 99_500})
    account = account_of(keys.CPU, a_node(state={"listing": listing}), [web, db, new, job], usage)
    assert account.reserved == 500
    assert account.system_used == 1200
    # An LSE pod's CPUs are nobody else's. A pod that is no longer listed counts while it runs.
    assert reclaimed.batch(account, terms(keys.CPU)) == 60_000 - 1200 - (500 + 2000 + 1000 + 250)


def configured(labels=None, notes=None, **data):
    texts = {key.replace("_", "-"): json.dumps(value) for key, value in data.items()}
    node = {"kind": "Node", "metadata": {"labels": labels or {}, "annotations": notes or {}}}
    return json.dumps([{"kind": "ConfigMap", "data": texts}, node])


def test_the_config_map_then_its_node_entry_then_the_annotation_then_labels():
    entry = {"nodeSelector": {}, "memoryReclaimThresholdPercent": 2, "degradeTimeMinutes": 2}
    config = {"enable": True, "cpuReclaimThresholdPercent": 1, "nodeConfigs": [entry]}
    notes = {keys.COLOCATION_STRATEGY: '{"degradeTimeMinutes": 3, "cpuReclaimThresholdPercent": 3}'}
    labels = {"node.koordinator.sh/cpu-reclaim-ratio": "0.57"}
    policy = a_node(configured(labels, notes, colocation_config=config)).policy
    assert policy.warnings == ()
    assert policy.colocation == (
        Colocation(
            True,
            cpu_reclaim_threshold_percent=57,
            memory_reclaim_threshold_percent=2,
            degrade_time_minutes=3,
        )
    )


@pytest.mark.parametrize(
    ("cpu", "ratio"),
    [
        (CpuInfo("A"), 0.82),
        (CpuInfo("A", turbo=True), 1.1),
        (CpuInfo("B"), 1.1),
        (CpuInfo("C", turbo=True), 3),
    ],
)
def test_the_normalization_ratio(cpu, ratio):
    table = {"A": {"hyperThreadEnabledRatio": 0.82}, "C": {"hyperThreadTurboEnabledRatio": 3}}
    config = {"enable": True, "defaultRatio": 1.1, "ratioModel": table}
    assert (
        offer.normalization_ratio(a_node(configured(cpu_normalization_config=config), cpu_info=cpu))
        == ratio
    )


def test_device_totals_leave_out_the_unhealthy_and_a_plugins():
    inventory = invented_devices(nodes=1, switches=1, gpus=3)
    first, second, *rest = inventory.devices
    devices = replace(first, fault="Xid 79"), replace(second, plugin="nvidia.com/gpu"), *rest
    assert offer.device_totals(a_node(devices=replace(inventory, devices=devices))) == {
        **dict.fromkeys((keys.GPU, keys.GPU_CORE, keys.GPU_RATIO, keys.GPU_SHARED, keys.RDMA), 100),
        keys.GPU_MEMORY: 80 << 30,
    }


@pytest.mark.parametrize(
    ("batch", "gpu", "age_s", "expected"),
    [
        (1090, 800, 10, False),
        (1110, 800, 10, True),
        (1001, 800, 300, True),
        (1000, 800, 999, False),
        (1000, 790, 0, True),
    ],
)
def test_a_small_change_waits(batch, gpu, age_s, expected):
    published = {keys.BATCH_CPU: 1000, keys.GPU: 800}
    wanted = {keys.BATCH_CPU: batch, keys.GPU: gpu}
    assert offer.is_worth_writing(published, wanted, age_s, Colocation()) is expected
