from dataclasses import replace

import pytest

from koordlet.model.device import ContainerEdits, DeviceFile, Isolation, Vf
from koordlet.model.node import Mode, Options
from koordlet.node.state.runtime import ContainerdConfig, RuntimeChannel, RuntimeConnection
from koordlet.qos.registry import parse_gates
from lab.machines import invented_devices
from tests.support.bookings import Bookings, container_with
from tests.support.pods import hint

VISIBLE = "NVIDIA_VISIBLE_DEVICES"
HAMI = {"koordinator.sh/gpu-isolation-provider": "hami-core"}
CDI_ON = ContainerdConfig(enables_cdi=True, defaults_to_nvidia=False)
ALL = [{"name": VISIBLE, "value": "all"}]


def envs(containers, labels=None, devices=None, init=(), **node):
    bookings = Bookings(devices=devices or invented_devices(), **node)
    bookings.admit(containers, {}, labels, initContainers=list(init))
    return {name: one.env for name, one in bookings.plan().injections.items()}


def cards(containers, **more):
    return {name: env[VISIBLE] for name, env in envs(containers, **more).items()}


def test_each_container_sees_only_as_many_cards_as_it_asked_for():
    containers = [container_with(n, {"gpu": a}) for n, a in (("a", 50), ("b", 200), ("c", 50))]
    assert cards([*containers, container_with("logs", {})]) == {"a": "2", "b": "0,1", "c": "2"}


def test_an_init_container_borrows_cards_and_a_sidecar_keeps_its_own():
    one = {"nvidia.com/gpu": 1}
    init = [container_with("side", one, restartPolicy="Always"), container_with("setup", one)]
    assert cards([container_with("main", one)], init=init) == {
        "side": "0",
        "setup": "1",
        "main": "1",
    }


@pytest.mark.parametrize(
    ("fields", "node", "hidden"),
    [
        ({}, {}, True),
        ({"securityContext": {"privileged": True}}, {}, False),
        ({}, {"devices": invented_devices(gpus=0)}, False),
        ({}, {"options": Options(own_devices=Mode.OFF)}, False),
        ({}, {"options": Options(local_allocation=False)}, False),
        ({}, {"options": Options(parse_gates("GPUEnvInject=false"))}, False),
    ],
)
def test_an_image_that_says_all_gets_none_where_the_cards_are_ours(fields, node, hidden):
    seen = cards([container_with("main", {}, env=ALL, **fields)], **node)
    assert seen == ({"main": "void"} if hidden else {})


def test_hami_holds_each_container_to_its_own_part():
    preload = [{"name": "LD_PRELOAD", "value": "/lib/own.so"}]
    first = container_with("a", {"gpu-memory": "10Gi", "gpu-core": 30}, env=preload)
    assert envs([first, container_with("b", {"gpu-memory": "1Gi"})], HAMI) == {
        "a": {
            VISIBLE: "0",
            "CUDA_DEVICE_MEMORY_LIMIT": str(10 << 30),
            "CUDA_DEVICE_SM_LIMIT": "30",
            "LD_PRELOAD": "/usr/local/vgpu/libvgpu.so:/lib/own.so",
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/run/hami-core/cache",
        },
        "b": {
            VISIBLE: "0",
            "CUDA_DEVICE_MEMORY_LIMIT": str(1 << 30),
            "LD_PRELOAD": "/usr/local/vgpu/libvgpu.so",
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/run/hami-core/cache",
        },
    }


def test_without_its_library_only_a_share_is_refused():
    devices = replace(invented_devices(), isolation=Isolation(problem="its library is missing"))
    assert envs({"gpu": 100}, HAMI, devices) == {"main": {VISIBLE: "0"}}
    assert "HAMi-core isolation, but its library" in Bookings(devices=devices).refusal(
        {"gpu": 50}, {}, HAMI
    )


@pytest.mark.parametrize(
    ("channel", "runtime", "config", "expected"),
    [
        (RuntimeChannel.NRI, "containerd v1.7.29", CDI_ON, "edits"),
        (RuntimeChannel.NRI, "containerd v1.7.30", CDI_ON, "name"),
        (RuntimeChannel.NRI, "containerd v1.7.31-k3s1", CDI_ON, "name"),
        (RuntimeChannel.NRI, "containerd v1.7.30", ContainerdConfig(False, False), "edits"),
        (RuntimeChannel.NRI, "containerd v1.7.30", None, "edits"),
        (RuntimeChannel.NRI, "containerd v1.7.29", ContainerdConfig(True, True), ""),
        (RuntimeChannel.NRI, "containerd v2.0.7", CDI_ON, "edits"),
        (RuntimeChannel.NRI, "containerd v2.1.0", CDI_ON, "name"),
        (RuntimeChannel.NRI, "containerd v2.1.0", None, "edits"),
        (RuntimeChannel.NRI, "cri-o 1.33.4", None, "edits"),
        (RuntimeChannel.NRI, "cri-o 1.34.0", None, "name"),
        (RuntimeChannel.PROXY, "containerd v1.7.0", CDI_ON, "name"),
        (RuntimeChannel.PROXY, "containerd v1.6.30", None, ""),
    ],
)
def test_a_cdi_spec_goes_by_name_only_where_that_works(channel, runtime, config, expected):
    link = RuntimeConnection(channel, *runtime.split(), config)
    found = invented_devices(1, 1, 1, nics=0)
    edits = ContainerEdits({"FROM_SPEC": "yes"}, (), (), ())
    card = replace(found.devices[0], cdi_name="nvidia.com/gpu=0", cdi_edits=edits)
    bookings = Bookings(devices=replace(found, devices=(card,)), state={"runtime": link.abilities})
    bookings.admit({"gpu": 100})
    given = bookings.plan().injections["main"]
    assert "name" * len(given.cdi) + "edits" * ("FROM_SPEC" in given.env) == expected


def test_a_part_that_is_ceded_is_left_out():
    assert envs({"gpu": 100}, options=Options(ceded=frozenset(["env"]))) == {"main": {}}


@pytest.mark.parametrize("files", [(DeviceFile("/dev/infiniband/uverbs7"),), ()])
def test_a_pod_with_a_vf_gets_its_file_and_never_the_nics(files):
    found = invented_devices(1, 1, gpus=0)
    nic = replace(found.devices[0], vfs=(Vf("vf", files=files),), files=(DeviceFile("/dev/nic"),))
    bookings = Bookings(devices=replace(found, devices=(nic,)))
    containers = [container_with("main", {"rdma": 1}), container_with("logs", {})]
    bookings.admit(containers, hint(rdma={"vfSelector": {}}))
    plan = bookings.plan()
    assert {name: one.devices for name, one in plan.injections.items()} == {"main": files}
    assert plan.warnings == (() if files else ("its VF vf has no uverbs device to give",))
