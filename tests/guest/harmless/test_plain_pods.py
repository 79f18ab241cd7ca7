"""Under the kubelet's strictest policies, plain pods get the same with and without the daemon.

The pods come through the API server, because a static pod never gets swap.
"""

import shutil
from pathlib import Path

import pytest

from koordlet.host.kubelet import parse_memory_checkpoint
from lab.cgroups import MOUNT
from lab.process import run
from tests.support import guest
from tests.support.pods import BE, LS, MI, batch
from tests.support.waiting import becomes

KUBELET = """
cpuManagerPolicy: static
cpuManagerPolicyOptions: {full-pcpus-only: "true"}
cpuManagerReconcilePeriod: 2s
reservedSystemCPUs: "0"
topologyManagerPolicy: single-numa-node
memoryManagerPolicy: Static
reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
memorySwap: {swapBehavior: LimitedSwap}
"""
FILES = (
    "cpu.max",
    "cpu.max.burst",
    "cpu.weight",
    "cpu.idle",
    "cpuset.cpus.effective",
    "cpuset.mems.effective",
    "memory.max",
    "memory.high",
    "memory.min",
    "memory.low",
    "memory.swap.max",
    "memory.oom.group",
)


def with_resources(name="main", **resources):
    return guest.container(name, resources=resources)


PODS = {
    "dns": {"containers": [with_resources(requests={"cpu": "100m", "memory": "32Mi"})]},
    "bursty": {"containers": [with_resources(requests={"cpu": "1"}, limits={"cpu": "2"})]},
    "elastic": {
        "containers": [with_resources(requests={"memory": "32Mi"}, limits={"memory": "100Gi"})]
    },
    "idle": {},
    "userns": {"hostUsers": False, "hostNetwork": False},
    "guaranteed": {"containers": [with_resources(limits={"cpu": "100m", "memory": "64Mi"})]},
    "pod-level": {
        "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "1"}},
        "containers": [with_resources(), with_resources("other")],
    },
}


def a_pod(name, labels=None, annotations=None, **spec):
    spec |= {"nodeName": "lab", "automountServiceAccountToken": False}
    return guest.manifest(name, labels, annotations, **spec)


def observed(name):
    container = guest.running(name, is_static=False)
    values = {
        (level, file): (MOUNT / cgroup.lstrip("/") / file).read_text()
        for level, cgroup in (("container", container.cgroup), ("pod", container.pod.cgroup))
        for file in FILES
    }
    return values | {"oom_score_adj": container.shell("cat /proc/self/oom_score_adj")}


def start_all(suffix):
    guest.create(*(a_pod(f"{name}-{suffix}", **spec) for name, spec in PODS.items()))
    return {name: observed(f"{name}-{suffix}") for name in PODS}


@pytest.fixture(scope="module")
def daemon(in_the_guest):
    shutil.copytree("/share/containerd-2", "/usr/bin", dirs_exist_ok=True)
    shutil.copy("/share/runc", "/usr/local/bin")
    run("mkswap", "/dev/vdb")
    run("swapon", "/dev/vdb")
    daemon = guest.install("", None)
    guest.start_kubelet(KUBELET, "cluster")
    return daemon


@pytest.fixture(scope="module")
def without_the_daemon(daemon):
    values = start_all("before")
    daemon.start()
    return values


def test_the_memory_managers_state_is_read(without_the_daemon):
    memory = parse_memory_checkpoint(Path("/var/lib/kubelet/memory_manager_state").read_bytes())
    (by_node,) = memory.pods.values()
    ((node, amounts),) = by_node.items()
    assert amounts == {"memory": 64 << 20}
    assert without_the_daemon["guaranteed"]["container", "cpuset.mems.effective"] == f"{node}\n"


def test_the_kubelet_gives_swap_and_user_namespaces(without_the_daemon):
    assert int(without_the_daemon["elastic"]["container", "memory.swap.max"]) > 0
    uid_map = guest.running("userns-before", is_static=False).shell("cat /proc/self/uid_map")
    assert int(uid_map.split()[1]) > 0


def test_running_pods_are_left_as_they_are(daemon, without_the_daemon):
    assert daemon.metric("koordlet_pods") == len(PODS)
    assert {name: observed(f"{name}-before") for name in PODS} == without_the_daemon


def test_new_pods_start_as_they_did(daemon, without_the_daemon):
    guest.kubectl("delete", "pods", "--all", "--grace-period=1")
    becomes(lambda: daemon.metric("koordlet_pods"), 0)
    assert start_all("after") == without_the_daemon
    assert daemon.metric("koordlet_pods") == len(PODS)


def test_a_batch_pod_in_a_user_namespace_gets_its_limits(daemon, without_the_daemon):
    guest.create(a_pod("job", BE, batch(), **PODS["userns"]))
    _, quota, memory_limit, _ = guest.running("job", is_static=False).first_seen
    assert quota == 50_000
    assert memory_limit == 64 * MI


def test_a_pod_with_burst_keeps_its_swap(daemon, without_the_daemon):
    resources = {"requests": {"memory": "32Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    burst = {"koordinator.sh/cpuBurst": '{"policy": "auto"}'}
    guest.create(a_pod("web", LS, burst, containers=[with_resources(**resources)]))
    becomes(lambda: int(observed("web")["container", "cpu.max.burst"]) > 0, True)
    swap = "container", "memory.swap.max"
    assert observed("web")[swap] == without_the_daemon["elastic"][swap]
