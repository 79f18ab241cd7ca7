"""Pod-level limits, overhead and LimitRange defaults count as they do for Kubernetes."""

import json
from dataclasses import replace

import pytest

from koordlet.api.parsing.manifest import to_manifest
from koordlet.cluster.webhook import validation
from koordlet.model import controls
from koordlet.model.manifests.workloads import listed_pod
from koordlet.model.pod import CreationSpec, with_api_pod
from koordlet.node.state.pods import RuntimePods
from koordlet.runtimeproxy import convert
from koordlet.runtimeproxy.protocols import cri_pb2 as cri
from lab.cluster import fleet
from tests.support.bookings import container_with, pod_with
from tests.support.cluster import BATCH_CPU, BATCH_MEMORY
from tests.support.fakes.fake_runtime import container, resources_of, sandbox
from tests.support.model import UNPROTECTED, a_node, a_pod, planned
from tests.support.pods import BE, LS, LSR, MI, batch
from tests.support.waiting import becomes

RATIO_2 = """
kind: Node
metadata: {annotations: {node.koordinator.sh/cpu-normalization-ratio: "2"}}
"""
OVERHEAD = {"cpu": "250m", "memory": "160Mi"}
DEFAULTS = {"cpu": "500m", "memory": "512Mi"}
BATCH = {BATCH_CPU: 4000, BATCH_MEMORY: "8Gi"}


def pods_quota(pod):
    return int(planned(pod, a_node(RATIO_2), name=None)["cpu.quota"])


@pytest.mark.parametrize("own_limits", [{"cpu": 2}, {"cpu": "1500m"}, {}])
def test_a_pod_level_limit_holds_for_all_containers_together(own_limits):
    containers = [container_with(name, own_limits) for name in "abc"]
    pod = pod_with(containers, labels=LS, resources={"limits": {"cpu": 2}})
    assert pods_quota(pod) == 100_000
    assert pods_quota(replace(pod, pod_level_limits={})) == 100_000  # as the runtime tells it


def two_containers(pod_millis, each_millis):
    """As the runtime describes it."""
    totals = {controls.CPU_QUOTA: pod_millis * 100}
    requested = {controls.CPU_QUOTA: each_millis * 100}
    return a_pod(LS, tier="burstable", names="ab", totals=totals, requested=requested)


def with_limit(one, millis):
    return replace(one, requested={controls.CPU_QUOTA: millis * 100})


@pytest.mark.parametrize(
    ("each_millis", "expected"),
    [
        pytest.param(1000, 150_000, id="the pod's limit is its containers' sum"),
        pytest.param(1500, 100_000, id="it is a pod-level limit"),
    ],
)
def test_a_resize_raises_the_pods_limit_unless_that_is_pod_level(each_millis, expected):
    pods = RuntimePods()
    at_start = pods.put(two_containers(2000, each_millis))
    resized = pods.set_container(at_start, with_limit(at_start.containers["a"], 2000))
    assert pods_quota(resized) == expected
    pods.replace_all([replace(at_start, containers=resized.containers)])  # the runtime restarts
    assert pods_quota(pods.get(at_start.uid)) == expected


def test_a_resize_that_was_not_seen_is_known_from_the_container_annotations():
    pod = two_containers(2000, 1000)
    stamped = CreationSpec(replaced={controls.CPU_QUOTA: (100_000, 50_000)})
    grown = replace(with_limit(pod.containers["a"], 2000), creation_spec=stamped)
    assert pods_quota(replace(pod, containers={**pod.containers, "a": grown})) == 150_000


def test_the_api_server_knows_a_pod_level_limit_that_has_changed():
    whole = fleet.pod("u", {}, LS, resources={"limits": {"cpu": "3"}})
    pod = with_api_pod(two_containers(2000, 2000), listed_pod(to_manifest("Pod", whole)))
    assert pods_quota(pod) == 150_000


def test_overhead_is_part_of_a_normalized_pods_limit():
    assert pods_quota(pod_with({"cpu": 1}, labels=LS, overhead=OVERHEAD)) == 62_500


@pytest.mark.parametrize("overhead", [OVERHEAD, {BATCH_CPU: 250, BATCH_MEMORY: "160Mi"}])
def test_overhead_is_added_to_a_batch_pods_totals_and_not_to_its_containers(overhead):
    pod = pod_with({BATCH_CPU: 1000, BATCH_MEMORY: "1Gi"}, labels=BE, overhead=overhead)
    assert planned(pod, a_node(options=UNPROTECTED), None) == {
        "cpu.shares": "1280",
        "cpu.quota": "125000",
        "memory.limit": str(1184 * MI),
    }
    assert planned(pod)["cpu.quota"] == "100000"


def test_overhead_is_not_pinned():
    assert planned(pod_with({"cpu": 2}, labels=LSR, overhead=OVERHEAD))["cpuset.cpus"] == "0-1"
    whole = fleet.pod("p", {"cpu": 2}, LSR, overhead=OVERHEAD)
    assert list(validation.objections_to_new(whole)) == []


def test_charged_batch_limits_replace_a_limit_ranges_defaults():
    containers = [container_with("main", BATCH | DEFAULTS), container_with("proxy", DEFAULTS)]
    pod = pod_with(containers, labels=BE)
    assert planned(pod)["cpu.quota"] == "400000"
    assert planned(pod)["memory.limit"] == str(8192 * MI)
    assert "cpu.quota" not in planned(pod, name="proxy")
    assert planned(pod, name=None)["cpu.quota"] == "450000"
    assert planned(pod, name=None)["memory.limit"] == str(8704 * MI)


def test_an_annotation_replaces_no_plain_limit():
    pod = pod_with(DEFAULTS, batch(4000, "8Gi"), BE)
    for name in ("main", None):
        assert planned(pod, name=name).keys().isdisjoint({"cpu.quota", "memory.limit"})


def test_a_pod_level_limit_is_never_raised():
    pod = pod_with(BATCH | DEFAULTS, labels=BE, resources={"limits": {"cpu": 1, "memory": "1Gi"}})
    assert planned(pod, name=None).keys().isdisjoint({"cpu.quota", "memory.limit"})


def test_nri_tells_the_overhead(daemon, runtime, cgroups):
    pod = sandbox("job", BE, batch(1000, "1Gi"))
    pod.linux.pod_overhead.CopyFrom(resources_of(shares=256, quota=25_000, memory=160 * MI))
    cgroups.make(pod.linux.cgroup_parent)
    runtime.notify("RunPodSandbox", pod)
    becomes(lambda: cgroups.get(pod.linux.cgroup_parent, "cpu.max"), "125000 100000")
    becomes(lambda: cgroups.get(pod.linux.cgroup_parent, "memory.max"), str(1184 * MI))


def test_nri_tells_a_pods_new_totals(stopped, runtime, cgroups):
    stopped.slo_file.write_text(RATIO_2)
    stopped.start(ready=False)
    runtime.accept(nri_version="v0.12.0")
    pod = sandbox("web", LS, parent="/kubepods/burstable/podweb")
    pod.linux.pod_resources.CopyFrom(resources_of(shares=1024, quota=400_000))
    main = container(pod, shares=1024, quota=100_000)
    cgroups.make(main.linux.cgroups_path)
    runtime.synchronize([pod], [main])
    becomes(lambda: cgroups.get(pod.linux.cgroup_parent, "cpu.max"), "200000 100000")
    runtime.update_sandbox(pod, resources_of(shares=1024, quota=300_000))
    becomes(lambda: cgroups.get(pod.linux.cgroup_parent, "cpu.max"), "150000 100000")


TOTALS = {"cpu_period": 100_000, "cpu_quota": 200_000, "cpu_shares": 2048}
RUNTIME_OVERHEAD = {"cpu_shares": 256, "memory_limit_in_bytes": 160 * MI}


def crios_info(resources_key, overhead_key):
    annotations = {resources_key: json.dumps(TOTALS), overhead_key: json.dumps(RUNTIME_OVERHEAD)}
    return {"runtimeSpec": {"annotations": annotations}}


@pytest.mark.parametrize(
    "info",
    [
        {"config": {"linux": {"resources": TOTALS, "overhead": RUNTIME_OVERHEAD}}},
        crios_info("pod-linux-resources.crio.io", "pod-linux-overhead.crio.io"),
        crios_info("io.kubernetes.cri-o.PodLinuxResources", "io.kubernetes.cri-o.PodLinuxOverhead"),
    ],
    ids=["containerd", "CRI-O", "older CRI-O"],
)
def test_cri_tells_a_pods_totals_and_overhead(info):
    pod = convert.found_pod("id", cri.SandboxStatus(info={"info": json.dumps(info)}))
    assert pod.containers_millis == 2000
    assert pod.requested[controls.CPU_QUOTA] == 200_000
    assert pod.overhead == {"cpu": 250, "memory": 160 * MI}
