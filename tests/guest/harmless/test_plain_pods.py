"""Under the kubelet's strictest policies, plain pods get the same with and without the daemon."""

from pathlib import Path

import pytest

from koordlet.host.kubelet import parse_memory_checkpoint
from lab.cgroups import MOUNT
from tests.support import guest
from tests.support.waiting import becomes

KUBELET = """
cpuManagerPolicy: static
cpuManagerPolicyOptions: {full-pcpus-only: "true"}
cpuManagerReconcilePeriod: 2s
reservedSystemCPUs: "0"
topologyManagerPolicy: single-numa-node
memoryManagerPolicy: Static
reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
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
    "guaranteed": {"containers": [with_resources(limits={"cpu": "100m", "memory": "64Mi"})]},
    "pod-level": {
        "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "1"}},
        "containers": [with_resources(), with_resources("other")],
    },
}


def observed(name):
    container = guest.running(name)
    values = {
        (level, file): (MOUNT / cgroup.lstrip("/") / file).read_text()
        for level, cgroup in (("container", container.cgroup), ("pod", container.pod.cgroup))
        for file in FILES
    }
    return values | {"oom_score_adj": container.shell("cat /proc/self/oom_score_adj")}


def start_all(suffix):
    for name, spec in PODS.items():
        guest.add_pod(f"{name}-{suffix}", **spec)
    return {name: observed(f"{name}-{suffix}") for name in PODS}


@pytest.fixture(scope="module")
def daemon(in_the_guest):
    return guest.install("", KUBELET)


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


def test_running_pods_are_left_as_they_are(daemon, without_the_daemon):
    assert daemon.metric("koordlet_pods") == len(PODS)
    assert {name: observed(f"{name}-before") for name in PODS} == without_the_daemon


def test_new_pods_start_as_they_did(daemon, without_the_daemon):
    for name in PODS:
        guest.remove_pod(f"{name}-before")
    becomes(lambda: daemon.metric("koordlet_pods"), 0)
    assert start_all("after") == without_the_daemon
    assert daemon.metric("koordlet_pods") == len(PODS)
