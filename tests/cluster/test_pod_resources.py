"""Under NRI, Multus asks for a pod's VF before any hook has told of the pod."""

import pytest

from koordlet.api import keys
from koordlet.runtimeproxy.protocols import kubelet_pb2 as kubelet
from tests.support.cluster import BATCH_CPU, PODS
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.fakes.fake_grpc import call, serving
from tests.support.pods import BE, hint
from tests.support.sysfs import write_pci, write_rdma, write_vf
from tests.support.waiting import becomes, stays

SERVICE = "/v1.PodResourcesLister/"
WITH_VF = hint(rdma={"vfSelector": {}})
THEIRS = {"resource": "vendor.example/thing", "ids": ["t0"]}
VFS = "0000:3b:00.1", "0000:3b:00.2"


@pytest.fixture
def admitted(node):
    """The names of the pods that the kubelet lists."""
    home = node.daemon.home
    names = []
    nic = write_pci(home / "sys", "pci0000:3a/0000:3a:00.0/0000:3b:00.0", node=1)
    write_rdma(home / "sys", nic, "mlx5_0", 0)
    for number in (0, 1):
        write_vf(home / "sys", nic, number, f"mlx5_{number + 1}", number + 1)
    FakeDriver(home / "driver").install(1)

    def pods(data, context):
        containers = [{"name": "logs"}, {"name": "main", "devices": [THEIRS]}]
        return kubelet.Pods(
            pods=[{"name": n, "namespace": "default", "containers": containers} for n in names]
        )

    methods = {
        "List": pods,
        "Get": pods,
        "GetAllocatableResources": lambda *_: kubelet.Allocatable(devices=[THEIRS]),
    }
    node.daemon.flags.append(f"--pod-resources-proxy-path={home}/proxy")
    with serving(node.daemon.kubelet_dir / "pod-resources/kubelet.sock", methods):
        yield names


def held(node, method="List"):
    answer = call(node.daemon.home / "proxy/kubelet.sock", SERVICE + method, kind=kubelet.Pods)
    return {
        pod.name: {one.resource: list(one.ids) for one in pod.containers[1].devices}
        for pod in answer.pods
    }


def test_the_vf_that_multus_is_told_of_is_the_one_that_the_container_gets(node, admitted):
    node.start()
    pods = [node.add_pod(name, {keys.RDMA: "1"}, annotations=WITH_VF) for name in ("a", "b")]
    admitted += "a", "b"
    first = held(node)
    assert [first[name][keys.RDMA] for name in "ab"] == [[vf] for vf in VFS]
    assert held(node, "Get") == first

    node.daemon.stop()
    node.start()
    paths = [device.path for device in node.run(pods[1]).linux.devices]  # not the first free one
    assert "/dev/infiniband/uverbs2" in paths
    assert held(node) == first

    admitted.remove("a")
    node.api.request("DELETE", f"{PODS}/a?gracePeriodSeconds=0")  # before it ever had a sandbox
    becomes(lambda: node.daemon.metric("koordlet_allocated_pods"), 1)


def test_a_restart_leaves_the_values_of_a_running_pod_with_a_vf(node, admitted):
    node.start()
    node.run(node.add_pod("job", {keys.RDMA: "1", BATCH_CPU: "500"}, BE, annotations=WITH_VF))
    own = node.running["job"][0].linux.cgroup_parent
    becomes(lambda: node.cgroups.get(own, "cpu.max"), "50000 100000")
    node.daemon.stop()
    node.daemon.start(ready=False)  # and the runtime does not answer
    becomes(lambda: node.daemon.metric("koordlet_pods"), 1)
    stays(lambda: node.cgroups.get(own, "cpu.max"), "50000 100000")


def test_gpus_and_what_can_be_allocated_stand_beside_the_kubelets_own(node, admitted):
    node.start()
    node.run(node.add_pod("train", {keys.GPU: "100"}))
    node.add_pod("plain", {})
    admitted += "train", "plain", "unknown"
    theirs = {THEIRS["resource"]: THEIRS["ids"]}
    assert held(node) == {
        "train": {"nvidia.com/gpu": ["GPU-0"], **theirs},
        "plain": theirs,
        "unknown": theirs,
    }

    method = f"{SERVICE}GetAllocatableResources"
    devices = call(
        node.daemon.home / "proxy/kubelet.sock", method, kind=kubelet.Allocatable
    ).devices
    assert [list(one.ids) for one in devices] == [["t0"], ["GPU-0"], ["0000:3b:00.0", *VFS]]
    assert [numa.id for numa in devices[2].topology.nodes] == [1]
