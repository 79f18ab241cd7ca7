"""What the daemon writes about its node."""

import json
import signal
import subprocess
import time

import pytest

from koordlet.api import keys
from lab.koordlet import COMMAND
from tests.support.cluster import BATCH_CPU, BATCH_MEMORY, COLOCATION, LEASES, configure
from tests.support.fakes.fake_counters import put_usage
from tests.support.fakes.fake_gpus import GPU_IS_LOST, FakeDriver
from tests.support.pods import BE, LS, LSR, MI
from tests.support.sysfs import put
from tests.support.waiting import becomes, stays

ROOM_MIB = 16384 * 0.65  # under the default threshold for memory
REPORTS = "Device", "NodeMetric", "NodeResourceTopology"  # each is written in its own time


def batch_mib(node):
    return round((node.offered(BATCH_MEMORY) or 0) / MI)


def zone_resources(node, zone=0):
    zones = (node.get("NodeResourceTopology") or {}).get("zones") or [{"resources": []}]
    return {entry["name"]: entry["allocatable"] for entry in zones[zone]["resources"]}


@pytest.mark.quick
def test_the_reports_appear_and_the_stock_scheduler_binds_a_batch_pod(node, api):
    FakeDriver(node.daemon.home / "driver").install(2)
    job = node.add_pod("job", {BATCH_CPU: "1500", BATCH_MEMORY: "64Mi"}, BE, bound=False)
    becomes(lambda: "Insufficient kubernetes.io/batch-cpu" in str(node.pod("job")["status"]), True)
    node.start()
    assert api.wait_bound("job") == node.name
    assert node.run(job).linux.resources.cpu.quota.value == 150_000  # it has no annotation

    assert node.offered(BATCH_CPU) == 4800
    assert batch_mib(node) == round(ROOM_MIB - 4096)
    assert node.offered(keys.GPU_CORE) == 200
    assert node.offered(keys.GPU_MEMORY) == 160 << 30
    assert node.get("Node")["metadata"]["labels"][keys.GPU_DRIVER_VERSION] == "570.1"
    becomes(lambda: zone_resources(node).get(BATCH_CPU), "2400")
    becomes(lambda: all(map(node.get, REPORTS)), True)
    device = node.get("Device")
    uid = node.get("Node")["metadata"]["uid"]
    assert [card["id"] for card in device["spec"]["devices"]] == ["GPU-0", "GPU-1"]
    assert device["metadata"]["labels"][keys.GPU_MODEL] == "A100-80GB"
    for kind in REPORTS:
        assert node.get(kind)["metadata"]["ownerReferences"][0]["uid"] == uid
    becomes(
        lambda: node.daemon.scrape().get("koordlet_node_resource_allocatable", resource=BATCH_CPU),
        4800,
    )


def test_a_node_metric_has_pods_applications_gpus_aggregates_and_predictions(node, api):
    driver = FakeDriver(node.daemon.home / "driver").install(1)
    put_usage(node.cgroups, node.cgroups.make("/host-latency-sensitive/nginx"), anonymous=96)
    configure(
        api,
        colocation_config=COLOCATION | {"metricAggregatePolicy": {"durations": ["4s", "1h"]}},
        host_application_config={"applications": [{"name": "nginx", "qos": "LS"}]},
    )
    node.start("--prediction-training-interval=200ms", "--prediction-cold-start-duration=0")
    node.run(node.add_pod("web", {"cpu": "2", "memory": "8Gi"}, LS), "", mib=1000)
    put(node.daemon.home / "proc/7/cgroup", f"0::{node.running['web'][1].linux.cgroups_path}")
    driver.run((0, 7, 20 << 30, 30))

    def status():
        return (node.get("NodeMetric") or {}).get("status", {})

    resources = {"resources": {"cpu": "0", "memory": "1000Mi"}}
    gpu = {keys.GPU_CORE: "30", keys.GPU_MEMORY: "20Gi", keys.GPU_RATIO: "25"}
    cards = [{"type": "gpu", "id": "GPU-0", "minor": 0, "health": True, "resources": gpu}]
    web = {"namespace": "default", "name": "web", "priority": "koord-prod", "qos": "LS"}
    becomes(
        lambda: status().get("podsMetric"), [web | {"podUsage": resources | {"devices": cards}}]
    )
    becomes(lambda: status()["nodeMetric"]["systemUsage"]["resources"]["memory"], "3000Mi")
    becomes(lambda: len(status()["nodeMetric"].get("aggregatedNodeUsages", ())), 1)
    found = status()
    (aggregate,) = found["nodeMetric"]["aggregatedNodeUsages"]
    assert aggregate["duration"] == "4s"
    assert sorted(aggregate["usage"]) == ["avg", "p50", "p90", "p95", "p99"]
    assert found["hostApplicationMetric"][0]["usage"]["resources"]["memory"] == "96Mi"
    assert found["prodReclaimableMetric"]["resource"]["resources"]["cpu"] == "1945m"
    becomes(lambda: node.offered(keys.MID_CPU), 1945)

    policy = {"nodeMemoryCollectPolicy": "usageWithPageCache"}
    node.patch("NodeMetric", {"spec": {"metricCollectPolicy": policy}})
    becomes(lambda: status()["nodeMetric"]["nodeUsage"]["resources"]["memory"], "8Gi")
    node.runtime.notify("StopPodSandbox", node.running["web"][0])
    becomes(lambda: "podsMetric" in status(), False)


def test_a_steady_node_writes_only_its_metric_and_watches_only_its_own(node):
    FakeDriver(node.daemon.home / "driver").install(1)
    node.start("--kube-resync-interval=500ms")
    node.run(node.add_pod("db", {"cpu": "2", "memory": "1Gi"}, LSR), "")
    becomes(lambda: keys.RESOURCE_STATUS in node.pod("db")["metadata"].get("annotations", {}), True)
    becomes(lambda: all(map(node.get, REPORTS)), True)

    def written(since):
        writes = (r for r in node.requests()[since:] if r["verb"] not in ("get", "list", "watch"))
        return [one["objectRef"]["resource"] for one in writes]

    becomes(lambda: written(0)[-3:], ["nodemetrics"] * 3, timeout_s=30)  # it has become steady
    node.daemon.stop()
    before = len(node.requests())
    node.start("--kube-resync-interval=500ms")  # nor has a restart anything to write
    becomes(lambda: len(written(before)) >= 4, True, timeout_s=30)  # there is one a second
    assert set(written(before)) == {"nodemetrics"}
    watched = [one["requestURI"] for one in node.requests() if one["verb"] in ("list", "watch")]
    assert any("/pods?" in uri for uri in watched)
    for uri in watched:
        assert f"ame%3D{node.name}&" in uri or "name%3Dslo-controller-config&" in uri
    busy = 429  # an API server that is short of CPU says so
    assert {one["responseStatus"]["code"] for one in node.requests()} <= {200, 201, 404, busy}


def test_batch_follows_pods_the_reservation_and_third_parties_and_goes_when_disabled(node, api):
    node.start()
    becomes(lambda: node.offered(BATCH_CPU), 4800)
    node.add_pod("pending", {"cpu": "1", "memory": "2Gi"})  # no metric yet, so its request counts
    becomes(lambda: (node.offered(BATCH_CPU), batch_mib(node)), (3800, round(ROOM_MIB - 6144)))
    yarn = {"name": "yarn", "priority": "koord-batch", "resources": {BATCH_CPU: "500"}}
    notes = {
        keys.NODE_RESERVATION: '{"reservedCPUs": "0"}',
        keys.THIRD_PARTY_ALLOCATIONS: json.dumps({"allocations": [yarn]}),
    }
    node.patch("Node", {"metadata": {"annotations": notes}})
    becomes(lambda: node.offered(BATCH_CPU), 2300)
    origin = json.loads(node.get("Node")["metadata"]["annotations"][keys.ORIGIN_ALLOCATABLE])
    assert origin["resources"][BATCH_CPU] == "2800"

    # A small change would wait, but not one that leaves something on offer twice.
    yarn["resources"][BATCH_CPU] = "510"
    notes[keys.THIRD_PARTY_ALLOCATIONS] = json.dumps({"allocations": [yarn]})
    node.patch("Node", {"metadata": {"annotations": notes}})
    becomes(lambda: node.offered(BATCH_CPU), 2290)

    zeroed = {name: {BATCH_CPU: "0"} for name in ("capacity", "allocatable")}
    api.request("PATCH", f"/api/v1/nodes/{node.name}/status", {"status": zeroed})  # as kubelets do
    becomes(lambda: node.offered(BATCH_CPU), 2290)
    configure(api, colocation_config={"enable": False})
    becomes(lambda: (node.offered(BATCH_CPU), node.offered(keys.MID_CPU)), (None, None))
    becomes(lambda: list(zone_resources(node)), ["cpu", "memory"])
    assert node.get("Node")["metadata"]["annotations"] == notes


def test_keys_that_contradict_one_another_leave_the_last_good_policy(node, api):
    def with_total(total):
        request = {"networkQOS": {"enable": True, "egressRequest": "500M"}}
        configure(
            api,
            resource_qos_config={"clusterStrategy": {"beClass": request}},
            system_config={"clusterStrategy": {"totalNetworkBandwidth": total}},
        )

    with_total("1G")
    node.start("--feature-gates=TCNetworkQoS=false")
    changes = node.daemon.log().count("the policy has changed")
    with_total("100M")
    becomes(lambda: "more than the total" in node.events(node.name).get("InvalidPolicy", ""), True)
    assert node.daemon.log().count("the policy has changed") == changes
    assert node.daemon.metric("koordlet_policy_valid") == 0
    with_total("2G")
    becomes(lambda: node.daemon.metric("koordlet_policy_valid"), 1)


def test_the_normalization_ratio_comes_from_the_model_table_and_scales_batch(node, api):
    put(node.daemon.home / "proc/cpuinfo", "vendor_id\t: Acme\nmodel name\t: Fast 9000")
    table = {"Fast 9000": {"baseRatio": 2, "hyperThreadEnabledRatio": 1.25}}
    configure(
        api,
        colocation_config=COLOCATION,
        cpu_normalization_config={"enable": True, "ratioModel": table},
    )
    node.start()
    becomes(lambda: node.offered(BATCH_CPU), 6000)
    assert node.get("Node")["metadata"]["annotations"][keys.NORMALIZATION_RATIO] == "1.25"
    becomes(lambda: "Fast 9000" in str(node.get("NodeResourceTopology")), True)
    node.patch("Node", {"metadata": {"labels": {keys.NORMALIZATION_ENABLED: "false"}}})
    becomes(lambda: node.offered(BATCH_CPU), 4800)
    assert keys.NORMALIZATION_RATIO not in node.get("Node")["metadata"]["annotations"]


def test_what_an_operator_sets_by_hand_is_kept_and_used(node):
    driver = FakeDriver(node.daemon.home / "driver").install(2)
    node.patch("Node", {"metadata": {"labels": {keys.GPU_MODEL: "by-hand"}}})
    node.start()
    becomes(lambda: bool(node.get("Device") and node.get("NodeResourceTopology")), True)
    cards = node.get("Device")["spec"]["devices"]
    cards[0]["labels"] = {"type": "fast"}
    cards[1]["topology"]["nodeID"] = 1
    added = {"type": "fpga", "id": "f", "minor": 0, "health": True}
    table = '{"2": [{"minors": [0, 1]}]}'
    metadata = {"annotations": {keys.GPU_PARTITIONS: table}, "labels": {"rack": "7"}}
    node.patch("Device", {"metadata": metadata, "spec": {"devices": [*cards, added]}})
    node.patch("NodeResourceTopology", {"metadata": {"labels": {"rack": "7"}}})

    driver.cards[0].error = GPU_IS_LOST
    driver.save()
    becomes(
        lambda: [one["health"] for one in node.get("Device")["spec"]["devices"]],
        [False, True, True],
    )
    device = node.get("Device")
    first, second, third = device["spec"]["devices"]
    assert first["labels"] == {"type": "fast"}
    assert second["topology"]["nodeID"] == 1
    assert third == added
    assert device["metadata"]["annotations"][keys.GPU_PARTITIONS] == table
    assert node.daemon.report("topology")["items"][1]["spec"]["devices"]
    assert node.get("NodeResourceTopology")["metadata"]["labels"]["rack"] == "7"
    assert node.get("Node")["metadata"]["labels"][keys.GPU_MODEL] == "by-hand"
    becomes(lambda: node.offered(keys.GPU_CORE), 100)
    stays(
        lambda: node.get("Device")["metadata"]["resourceVersion"],
        device["metadata"]["resourceVersion"],
        1.5,
    )


def test_it_yields_to_koordinator_once_seen_even_through_outages(node, api):
    node.start("--kube-resync-interval=300ms")
    becomes(lambda: (node.offered(BATCH_CPU), zone_resources(node).get(BATCH_CPU)), (4800, "2400"))
    for name in ("koordinator-manager", "koord-scheduler"):
        api.create(LEASES, {"metadata": {"name": name}})
    try:
        becomes(lambda: keys.PUBLISHED in node.get("Node")["metadata"]["annotations"], False)
    finally:
        api.request("DELETE", LEASES)
    theirs = {name: {BATCH_CPU: "77"} for name in ("capacity", "allocatable")}
    api.request("PATCH", f"/api/v1/nodes/{node.name}/status", {"status": theirs})
    zones = node.get("NodeResourceTopology")["zones"]
    next(one for one in zones[0]["resources"] if one["name"] == BATCH_CPU)["allocatable"] = "33"
    node.patch("NodeResourceTopology", {"zones": zones}, "koordinator-manager")
    node.daemon.stop()
    node.start("--kube-resync-interval=300ms")
    reply = node.run(node.add_pod("db", {"cpu": "2", "memory": "1Gi"}, LSR), "")
    assert reply.linux.resources.cpu.cpus == "0-7"
    stays(lambda: (node.offered(BATCH_CPU), zone_resources(node)[BATCH_CPU]), (77, "33"), 2)
    off = {
        one["feature"] for one in node.daemon.report("doctor")["features"] if not one["enforced"]
    }
    assert off >= {"LocalManager", "LocalAllocation", "MidResource", "BECPUWeight"}
    assert "BatchResource" not in off


def test_under_koordinators_rbac_its_managers_mark_on_an_object_is_enough(node, api):
    """That account may not read Leases."""
    groups = ["slo.koordinator.sh", "scheduling.koordinator.sh", "topology.node.k8s.io"]
    core = ["nodes", "nodes/status", "pods", "pods/status"]
    rules = [
        {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["configmaps", "events", "pods/eviction"], "verbs": ["*"]},
        {
            "apiGroups": [""],
            "resources": core,
            "verbs": ["get", "list", "watch", "patch", "update"],
        },
    ]
    role = {"metadata": {"name": "theirs"}, "rules": rules}
    api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role)
    binding = "--clusterrole=theirs", "--serviceaccount=default:theirs"
    api.kubectl("create", "clusterrolebinding", "theirs", *binding)
    node.daemon.flags.append(f"--kubeconfig={api.kubeconfig_for('theirs', node=node.name)}")
    node.create("NodeSLO", "koordinator-manager", spec={})
    node.start()
    becomes(lambda: bool(node.get("NodeResourceTopology")), True)
    stays(lambda: (node.offered(BATCH_CPU), node.get("NodeMetric")), (None, None), 2)
    node.create("NodeMetric", "koordinator-manager", spec={})
    becomes(lambda: "status" in node.get("NodeMetric"), True)
    assert node.daemon.metric("koordlet_feature_enforced", feature="LocalAllocation") == 0
    forbidden = [one for one in node.requests() if one["responseStatus"]["code"] == 403]
    assert {one["objectRef"]["resource"] for one in forbidden} == {"leases", "resourceslices"}


def test_a_dry_run_writes_nothing(node):
    node.start("--dry-run")
    node.run(node.add_pod("db", {"cpu": "2", "memory": "1Gi"}, LSR), "")
    stays(lambda: {one["verb"] for one in node.requests()}, {"get", "list", "watch"}, 2)


def test_reset_withdraws_what_was_published_and_nothing_else(node, api):
    FakeDriver(node.daemon.home / "driver").install(1)
    before = node.get("Node")
    node.start()
    becomes(lambda: bool(node.offered(BATCH_CPU)) and all(map(node.get, REPORTS)), True)
    node.patch("Device", {"metadata": {"labels": {"rack": "7"}}})
    node.daemon.process.send_signal(signal.SIGKILL)
    node.daemon.process.wait()
    refused = node.daemon.command("reset")
    assert refused.returncode == 1
    assert "missing permission to delete nodemetrics" in refused.stdout
    node.daemon.flags.append(f"--kubeconfig={api.kubeconfig}")
    assert len(node.daemon.report("reset")["withdrawn"]) == 2
    after = node.get("Node")
    assert after["status"] == before["status"]
    assert after["metadata"]["labels"] == before["metadata"]["labels"]
    assert "annotations" not in after["metadata"]
    assert [kind for kind in REPORTS if node.get(kind)] == ["Device"]


def test_a_daemons_summary_reaches_status_and_kubectl_get(node, api):
    node.start()
    node.run(node.add_pod("job", {BATCH_CPU: "500"}, BE), mib=300)

    def row():
        done = subprocess.run(
            [*COMMAND, "status", "-o", "json", f"--kubeconfig={api.kubeconfig}"],
            capture_output=True,
            check=True,
        )
        return next(one for one in json.loads(done.stdout)["nodes"] if one["name"] == node.name)

    becomes(lambda: row()["batchMemoryBytes"], 300 * MI, timeout_s=30)
    assert row()["problems"] == []
    assert row()["offeredBatchCpuCores"] == 4.8
    headings, cells = map(str.split, api.kubectl("get", "nodemetric", node.name).splitlines())
    assert dict(zip(headings, cells, strict=True))["SUFFERING"] == "0"

    own = node.daemon.report("status")  # with the daemon's rights, which cover only its node
    assert [one["name"] for one in own["nodes"]] == [node.name]


def test_a_service_that_stalls_another_gets_the_victim_an_event(node):
    node.start("--feature-gates=CPUWaitTracing=false")
    for name in ("web", "hog"):
        node.run(node.add_pod(name, {"cpu": "1"}, LS), "burstable")
    web, hog = (node.running[name][0].linux.cgroup_parent for name in ("web", "hog"))
    started_s = time.monotonic()

    def contend():
        """The hog has four CPUs, and web waits nearly all the time."""
        elapsed_s = time.monotonic() - started_s
        put_usage(node.cgroups, hog, cpu_s=4 * elapsed_s)
        put_usage(node.cgroups, web, cpu_s=0.1 * elapsed_s)
        stalls = f"some avg10=90.00 avg60=0.00 avg300=0.00 total={elapsed_s * 9e5:.0f}"
        node.cgroups.set(web, "cpu.pressure", stalls)
        return node.events("web").get("SlowedByNeighbour", "")

    becomes(lambda: "because of default/hog" in contend(), True, timeout_s=40)
    assert node.events("hog") == {}
