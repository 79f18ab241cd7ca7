"""The real daemon, collecting from a machine made of plain files."""

import gzip
import http.client
import json
import os
import re
from contextlib import closing

import pytest

from koordlet.collectors.export import series
from lab.koordlet import Scrape
from lab.project import ROOT
from tests.support.captures import unpack_capture
from tests.support.fakes.fake_counters import kidled_text, pressure_text, put_resctrl, put_usage
from tests.support.fakes.fake_gpus import GPU_IS_LOST, FakeDriver
from tests.support.fakes.fake_runtime import container, resources_of, sandbox
from tests.support.pods import BE, MI, batch
from tests.support.sysfs import put
from tests.support.waiting import becomes

WEB = "/kubepods/besteffort/podweb"


def memory(daemon, level="pod"):
    return daemon.scrape().get(f"koordlet_{level}_memory_usage_bytes")


def pod_names(daemon):
    return {sample.labels.get("pod_name") for sample in daemon.scrape().samples} - {None}


def feature(daemon, name):
    return next(one for one in daemon.report("doctor")["features"] if one["feature"] == name)


def policy(name):
    config = json.dumps({"enable": True, "metricMemoryCollectPolicy": name})
    return json.dumps({"kind": "ConfigMap", "data": {"colocation-config": config}})


def test_node_pods_and_system_change_their_definition_together(start):
    daemon = start(web=64, job=32)

    def levels():
        seen = daemon.scrape()
        sizes = (seen.get(f"koordlet_{n}_memory_usage_bytes") for n in ("node", "pod", "system"))
        return [size and size / MI for size in sizes]

    becomes(levels, [4096, 96, 4000])
    daemon.slo_file.write_text(policy("usageWithPageCache"))
    becomes(levels, [8192, 672, 7520])
    daemon.slo_file.write_text(policy("usageWithHotPageCache"))
    becomes(levels, [7168, 288, 6880])
    name = (
        "koordlet_node_metric_node_usage"  # a mean, with nothing of the earlier definitions in it
    )
    becomes(lambda: daemon.scrape().get(name, resource="memory", node="n1"), 7168 * MI)
    assert "mglru: the kernel has none" in feature(daemon, "ColdPageCollector")["reason"]


def test_the_flag_beats_the_policy(start, stopped):
    stopped.slo_file.write_text(policy("usageWithHotPageCache"))
    daemon = start("--memory-policy=usagewithpagecache", web=64)
    becomes(lambda: memory(daemon), 7 * 64 * MI)


def test_a_pods_series_go_the_moment_that_it_stops(start, runtime):
    daemon = start("--sample-interval=1s", web=64, job=32)
    becomes(lambda: memory(daemon), 96 * MI)
    runtime.notify("StopContainer", sandbox("web"), container(sandbox("web")))
    assert list(daemon.scrape().by("pod_name", "koordlet_container_memory_usage_bytes")) == ["job"]
    runtime.notify("StopPodSandbox", sandbox("job"))
    assert pod_names(daemon) == {"web"}
    becomes(lambda: [path for path in daemon.descriptors() if "podjob" in path], [])


def test_a_reading_that_failed_is_absent_and_costs_nothing_else(start, cgroups):
    daemon = start(web=64, job=32)
    becomes(lambda: memory(daemon), 96 * MI)
    cgroups.set(WEB, "memory.stat", "active_anon 5\ninactive_anon lots")
    becomes(lambda: daemon.scrape().get("koordlet_pod_memory_usage_bytes", pod_name="web"), None)
    seen = daemon.scrape()
    assert seen.get("koordlet_pod_memory_usage_bytes", pod_name="job") == 32 * MI
    assert seen.get("koordlet_pod_cpu_usage_seconds_total", pod_name="web") == 5
    assert not [s for s in seen.samples if re.search("_psi|_disk_|_network_|_gpu_|_llc_", s.name)]


def test_samples_expire_when_a_read_hangs_and_hooks_still_answer(start, runtime, cgroups):
    daemon = start("--sample-expiry=500ms", web=64)
    becomes(lambda: memory(daemon), 64 * MI)
    stuck = sandbox("stuck")
    os.mkfifo(cgroups.path(cgroups.make(stuck.linux.cgroup_parent), "cpu.stat"))
    runtime.notify("RunPodSandbox", stuck)
    becomes(lambda: (memory(daemon), memory(daemon, "node")), (None, None))
    job = sandbox("job", BE, batch())
    cgroups.make(job.linux.cgroup_parent)
    assert runtime.create(job, container(job)).linux.resources.cpu.quota.value == 50_000
    daemon.stop()


def test_a_pod_with_no_cgroup_of_its_own_is_the_sum_of_its_containers(start, runtime, cgroups):
    pod = sandbox("byhand", parent="/system.slice")
    daemon = start(pods=[pod])
    put_usage(cgroups, "/system.slice", anonymous=1000)
    put_usage(cgroups, cgroups.make("/system.slice/byhand-side"), anonymous=16)
    runtime.notify("StartContainer", pod, container(pod, "side"))
    becomes(lambda: (memory(daemon), memory(daemon, "system")), (20 * MI, 4076 * MI))


def test_host_applications_are_measured_and_are_not_the_system(start, stopped, cgroups):
    put_usage(cgroups, cgroups.make("/host-best-effort/yarn"), anonymous=1000)
    apps = [{"name": "yarn", "qos": "BE", "priority": "koord-batch"}]
    stopped.slo_file.write_text(json.dumps({"kind": "NodeSLO", "spec": {"hostApplications": apps}}))
    daemon = start(web=96)
    becomes(lambda: memory(daemon, "system"), 3000 * MI)
    labels = {"host_application_name": "yarn", "priority_class": "koord-batch", "qos": "BE"}
    use = daemon.scrape().by("resource", "koordlet_host_application_resource_usage", **labels)
    assert use == {"cpu": 0, "memory": 1000 * MI}
    assert daemon.report("top")["hostApplications"][0]["memoryBytes"] == 1000 * MI


def test_koordinators_names_labels_and_two_routes(start, cgroups):
    job = sandbox("job", BE, batch())
    cgroups.set(container(job).linux.cgroups_path, "memory.pressure", pressure_text(7, 6))
    daemon = start(pods=[job])
    becomes(lambda: len(daemon.scrape().select("koordlet_container_psi")), 6)
    external, internal = (daemon.scrape(f"/{half}-metrics") for half in ("external", "internal"))
    (stall,) = external.select("koordlet_container_psi", psi_degree="full", psi_precision="avg10")
    assert stall.value == 6
    assert stall.labels == (
        {
            "node": "n1",
            "pod_namespace": "default",
            "pod_name": "job",
            "pod_uid": "job",
            "container_name": "main",
            "container_id": "containerd://job-main",
            "psi_resource_type": "mem",
            "psi_degree": "full",
            "psi_precision": "avg10",
            "cpu_full_supported": "true",
        }
    )
    limits = external.by("resource", "koordlet_container_resource_limits")
    assert limits == {"kubernetes.io/batch-cpu": 500, "kubernetes.io/batch-memory": 64 * MI}
    assert internal.get("koordlet_node_used_memory_bytes", node="n1") == 4096 * MI
    assert internal.get("koordlet_cpuset_share_pool_cpu_cores", node="n1") == 8
    assert {s.name for s in internal.samples}.isdisjoint(s.name for s in external.samples)


def test_any_name_stays_text_in_metrics_and_on_the_terminal(start):
    pod = sandbox("web")
    pod.name = name = 'a"} 1\nfake{b="\\\x1b[2J[red]é'
    daemon = start(pods=[pod])
    becomes(lambda: pod_names(daemon), {name})
    assert r'default/a"} 1\nfake{b="\\x1b[2J[red]é' in daemon.command("top").stdout


@pytest.mark.parametrize(("accepted", "packed"), [("br, GZIP", True), ("gzip;q=0", False)])
def test_gzip_is_for_those_who_ask(start, accepted, packed):
    daemon = start(web=64)
    with closing(http.client.HTTPConnection("127.0.0.1", daemon.port)) as link:
        link.request("GET", "/metrics", headers={"Accept-Encoding": accepted})
        body = link.getresponse().read()
    assert Scrape((gzip.decompress(body) if packed else body).decode()).get("koordlet_pods") == 1


def test_cold_memory_is_labelled_as_an_estimate_until_kidled_is_on(start, cgroups, home):
    put(period := home / "sys/kernel/mm/kidled/scan_period_in_seconds", 0)
    put(period.with_name("use_hierarchy"), 0)
    for cgroup in (WEB, f"{WEB}/web-main"):
        rows = {"csea": (9, 1, 0, 0), "cfei": (9, 0, 2, 0)}
        cgroups.set(cgroup, "memory.idle_page_stats", kidled_text(rows, period_s=1))
    daemon = start("--cold-age=2s", web=64)

    def cold(name="koordlet_pod_cold_memory_bytes"):
        return daemon.scrape().by("mechanism", name)

    becomes(cold, {"estimate": 256 * MI})
    assert not feature(daemon, "ColdPageCollector")["enforced"]
    put(period, 1)
    becomes(cold, {"kidled": 6 * MI})
    assert cold("koordlet_node_cold_page_cache_bytes") == {"kidled": 4 * MI}
    assert daemon.metric("koordlet_feature_enforced", mechanism="kidled") == 1


@pytest.mark.parametrize(
    ("flags", "mechanism", "reason"),
    [
        ([], "estimate", "no scan is asked for"),
        (["--feature-gates=ColdPageCollector=true"], "mglru", ""),
        (["--feature-gates=AllAlpha=true"], "mglru", ""),
        (["--memory-policy=usageWithHotPageCache"], "mglru", ""),
        (["--cold-memory=page-idle"], "page-idle", ""),
        (["--cold-memory=mglru", "--dry-run"], "estimate", "dry run"),
        (["--cold-memory=mglru", "--feature-gates=AllAlpha=false"], "estimate", "gate is off"),
        (["--cold-memory=kidled"], "estimate", "kidled: the kernel has none"),
    ],
)
def test_a_scan_changes_the_kernels_state_so_it_must_be_asked_for(
    stopped, flags, mechanism, reason
):
    put(stopped.home / "sys/kernel/mm/lru_gen/enabled", "0x0007")
    for name in ("sys/kernel/debug/lru_gen", "sys/kernel/mm/page_idle/bitmap"):
        put(stopped.home / name, "")
    for name in ("kpagecgroup", "kpageflags"):
        put(stopped.home / "proc" / name, "")
    stopped.flags += flags
    status = feature(stopped, "ColdPageCollector")
    assert status["mechanism"] == mechanism
    assert status["enforced"] == (not reason)
    assert reason in status["reason"]


def test_bandwidth_is_a_rate_by_class_and_by_pod(start, home):
    mount = home / "sys/fs/resctrl"
    daemon = start("--detail-interval=1s", web=64)
    assert "has no resctrl" in feature(daemon, "ResctrlCollector")["reason"]
    groups = "BE", "LS", "LSR", "koordlet-web", "koordlet-gone", "someone-elses"
    for group in groups:
        put_resctrl(home / "draft", group, 4096, 10**12, cache_id=2)
    mount.parent.mkdir()
    (home / "draft").rename(mount)
    occupancy = dict.fromkeys(("BE", "LS", "LSR"), 4096)
    becomes(lambda: daemon.scrape().by("qos", "koordlet_resctrl_llc_occupancy"), occupancy)
    for group, total in zip(
        groups, (10**12 + 10**9, 5, "Unavailable", 10**12 + 10**6), strict=False
    ):
        put_resctrl(mount, group, 4096, total, cache_id=2)
    becomes(lambda: bool(daemon.scrape().get("koordlet_resctrl_memory_bandwidth")), True)
    seen = daemon.scrape()
    labels = {"cache_id": "2", "mb_type": "mbm_total_bytes"}
    by_class = seen.by("qos", "koordlet_resctrl_memory_bandwidth", **labels)
    assert by_class == {"BE": pytest.approx(10**9, rel=0.5)}  # LS was reset, and LSR is unreadable
    by_pod = seen.by("pod_name", "koordlet_pod_memory_bandwidth_bytes_per_second", **labels)
    assert by_pod == {"web": pytest.approx(by_class["BE"] / 1000, rel=0.1)}


@pytest.mark.captures
@pytest.mark.parametrize("tree", ["full", "nomb", "nomb.cdp", "nol3", "nol3.mbps", "l2l3mb", "amd"])
def test_resctrl_trees_of_real_servers(start, home, tree):
    unpack_capture("resctrl", home / "all")
    (source,) = (home / "all").glob(f"resctrl/**/{tree}")
    (home / "fs").mkdir()
    mount = source.rename(home / "fs/resctrl")
    if tree == "full":
        (mount / "goresctrl.Guaranteed").rename(mount / "LSR")
    if tree == "amd":  # the capture has its cache ids, but no counters
        for cache_id in re.findall(r"(\d+)=ffff", (mount / "schemata").read_text()):
            put_resctrl(mount, "BE", 64 * int(cache_id), 0, int(cache_id))
    expected = {
        (file.parts[-4].replace("resctrl", "default"), int(file.parent.name[-2:])): int(
            file.read_text()
        )
        for group in ("", "LSR", "BE")
        for file in (mount / group).glob("mon_data/*/llc_occupancy")
    }
    assert len(expected) == {"full": 8, "amd": 8, "l2l3mb": 0}.get(tree, 4)
    daemon = start(f"--sys-fs-root-dir={home}/fs")

    def found(name, **labels):
        samples = daemon.scrape().select(f"koordlet_resctrl_{name}", **labels)
        return {(s.labels["qos"], int(s.labels["cache_id"])): s.value for s in samples}

    becomes(lambda: found("llc_occupancy"), expected)
    becomes(
        lambda: found("memory_bandwidth", mb_type="mbm_total_bytes"), dict.fromkeys(expected, 0)
    )


def test_gpu_use_by_card_and_by_pod_outlasts_a_broken_card(start, home):
    driver = FakeDriver(home / "driver").install(3)
    homes = {
        11: f"{WEB}/web-main",
        12: "/../../besteffort/podweb/web-main/child",
        13: "/init.scope",
    }
    for pid, cgroup in homes.items():
        put(home / f"proc/{pid}/cgroup", f"0::{cgroup}")
    driver.run((0, 11, 100, 30), (0, 12, 200, 20), (0, 13, 400, 5), (0, 14, 1, 1), (2, 11, 50, 0))
    driver.cards[1].error = GPU_IS_LOST
    driver.save()
    daemon = start(web=64, job=32)

    def use(level, name):
        return daemon.scrape().by("id", f"koordlet_{level}_gpu_{name}")

    becomes(lambda: use("pod", "memory_used_bytes"), {"GPU-0": 300, "GPU-2": 50})
    assert use("container", "utilization_ratio") == {"GPU-0": 0.5, "GPU-2": 0}
    assert use("node", "utilization_ratio") == {"GPU-0": 0.56, "GPU-2": 0}
    assert use("node", "memory_used_bytes") == {"GPU-0": 701, "GPU-2": 50}
    driver.run()
    becomes(lambda: use("pod", "memory_used_bytes"), {})


def test_prod_reclaimable_waits_out_the_cold_start_which_a_restart_does_not_begin_again(start):
    web = sandbox("web", parent="/kubepods/podweb")
    web.linux.pod_resources.CopyFrom(resources_of(shares=4096, memory=8192 * MI))

    def spare():
        return daemon.scrape().by("resource", "koordlet_node_priority_resource_reclaimable")

    daemon = start("--prediction-training-interval=50ms", pods=[web])
    becomes(spare, {"cpu": 0, "memory": 0})
    daemon.stop()
    header, *models = map(json.loads, (path := daemon.state_dir / "peaks").read_text().splitlines())
    older = [model | {"firstSeen": model["firstSeen"] - 25 * 3600} for model in models]
    path.write_text("\n".join(map(json.dumps, [header, *older])))
    start("--prediction-training-interval=50ms", pods=[web])
    # Its request, less the peak of the system, which uses 4 GiB and no CPU, and its own.
    becomes(spare, pytest.approx({"cpu": 3.945, "memory": 3600 * MI}, rel=0.02))
    assert "Predicted peak: 28m and 6Mi" in daemon.command("explain", "web").stdout


def test_the_manual_lists_every_family():
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    families = {family.name for family in (*series.INTERNAL, *series.EXTERNAL)}
    assert families <= set(re.findall(r"`koordlet_<level>_(\w+)`", manual))
