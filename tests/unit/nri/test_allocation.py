"""The daemon's ledger through restarts and faults, on an 8-CPU, 8-GPU machine that is all fakes."""

import json

import pytest

from tests.support import hostile
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.fakes.fake_runtime import adjusted, container, sandbox
from tests.support.pods import (
    BE,
    LS,
    LSR,
    batch,
    checkpoint,
    device_checkpoint,
    numa,
    scheduling,
    wanting,
)
from tests.support.sysfs import put
from tests.support.waiting import becomes


class Node:
    """Plays the kubelet, and remembers what the runtime would."""

    def __init__(self, daemon, runtime, cgroups):
        self.daemon = daemon
        self.runtime = runtime
        self.cgroups = cgroups
        self.pods = {}

    def connect(self, *flags):
        self.daemon.kill()
        self.daemon.start("--reconcile-interval=200ms", *flags, ready=False)
        self.runtime.accept()
        self.runtime.synchronize(*([pod[n] for pod in self.pods.values()] for n in (0, 1)))
        becomes(self.daemon.is_ready, True)

    def make(self, name, limits, labels=None, env=(), **annotations):
        pod = sandbox(name, labels, wanting(main=limits) | annotations, f"/kubepods/pod{name}")
        main = container(pod, env=env)
        self.cgroups.make(main.linux.cgroups_path)
        return pod, main

    def run(self, *arguments, **more):
        """Returns the container's cards or CPUs, or why it was refused."""
        pod, main = self.make(*arguments, **more)
        self.runtime.notify("RunPodSandbox", pod)
        if isinstance(reply := self.runtime.create(pod, main), str):
            return reply
        self.runtime.notify("StartContainer", pod, adjusted(main, reply))
        self.pods[pod.name] = pod, main
        return reply.env[0].value if reply.env else reply.linux.resources.cpu.cpus

    def stop(self, name):
        self.runtime.notify("StopPodSandbox", self.pods.pop(name)[0])

    def cpus(self, name):
        return self.cgroups.get(self.pods[name][1].linux.cgroups_path, "cpuset.cpus")

    def warnings(self, name):
        return " ".join(self.daemon.report("explain", name)["warnings"])


@pytest.fixture
def driver(home):
    return FakeDriver(home / "driver").install(8)


@pytest.fixture
def node(stopped, runtime, cgroups, driver):
    node = Node(stopped, runtime, cgroups)
    node.connect()
    yield node
    assert "internal fault" not in stopped.log()


def test_pinning_shrinks_the_pool_and_release_grows_it(node):
    node.run("web", {}, LS)
    assert node.run("db", {"cpu": 2}, LSR) == "0-1"
    assert node.run("next", {}, LS) == "2-7"
    becomes(lambda: node.cpus("web"), "2-7")
    node.stop("db")
    becomes(lambda: node.cpus("web"), "0-7")


def test_an_allocation_lasts_until_the_last_sandbox_stops(node):
    assert node.run("train", {"gpu": 800}) == "0,1,2,3,4,5,6,7"
    pod, main = node.pods["train"]
    node.runtime.notify("StopContainer", pod, main)
    second, _ = node.make("train", {"gpu": 800})
    second.id = "second"
    node.runtime.notify("RunPodSandbox", second)
    node.stop("train")
    assert node.run("next", {"gpu": 100}) == "koordlet: wanted 1 GPU, but GPU 0-7 is taken"
    assert len(node.runtime.create(second, container(second)).linux.devices) == 9

    node.runtime.notify("StopPodSandbox", second)
    assert node.run("next", {"gpu": 100}) == "0"
    assert node.daemon.metric("koordlet_refused_containers_total") == 1


@pytest.mark.parametrize("ledger", ["kept", "truncated", "deleted"])
def test_the_freed_pair_is_given_after_a_restart(node, ledger):
    assert [node.run(name, {"gpu": 200}) for name in "abcd"] == ["0,1", "2,3", "4,5", "6,7"]
    path = node.daemon.state_dir / "ledger"
    becomes(lambda: len(json.loads(path.read_text())["pods"]), 4)
    node.daemon.kill()
    del node.pods["b"]
    if ledger != "kept":
        path.unlink() if ledger == "deleted" else path.write_text(path.read_text()[:200])
    node.connect()
    assert node.run("e", {"gpu": 200}) == "2,3"
    assert "is taken" in node.run("f", {"gpu": 1})
    assert node.daemon.metric("koordlet_missed_containers") == 0


def test_a_restart_with_fewer_cpus(node, home):
    assert [node.run(name, {"cpu": 2}, LSR) for name in "abc"] == ["0-1", "4-5", "2-3"]
    put(home / "sys/devices/system/cpu/online", "0-2,6-7")
    node.connect("--min-shared-cpus=0")
    assert [node.cpus(name) for name in "abc"] == ["0-1", "6-7", "2"]
    assert "its CPUs 3 are not available on this node" in node.warnings("c")


def test_cpus_that_the_kubelet_takes_are_replaced(node):
    assert node.run("db", {"cpu": 2}, LSR) == "0-1"
    put(node.daemon.kubelet_dir / "cpu_manager_state", checkpoint("2-7", other={"main": "0-1"}))
    becomes(lambda: node.cpus("db"), "2-3")


def test_a_tenant_cannot_forge_our_container_annotations(node):
    node.run("train", {"gpu": 800})
    ours = dict(node.pods["train"][1].annotations)
    node.stop("train")
    pod, main = node.make("forger", {}, **ours)
    main.annotations.update(ours)  # as CRI-O copies a pod's annotations
    node.pods["forger"] = pod, main
    node.connect()
    assert node.run("honest", {"gpu": 100}) == "0"


def test_a_pod_that_started_while_we_were_away_waits_for_room(node):
    node.run("train", {"gpu": 800})
    node.pods["late"] = node.make("late", {"gpu": 100})
    node.connect()
    assert "it runs without an allocation: wanted 1 GPU" in node.warnings("late")
    node.stop("train")
    assert "started without NVIDIA_VISIBLE_DEVICES=0; restart it" in node.warnings("late")


def test_an_xid_takes_a_card_out_and_warns_its_holder(node, driver):
    assert node.run("share", {"gpu": 10}) == "0"
    driver.raise_xid(0, 79)
    becomes(lambda: node.daemon.metric("koordlet_device_healthy", id="GPU-0"), 0)
    assert node.run("other", {"gpu": 10}) == "1"
    assert "its GPU 0 is unhealthy: Xid 79" in node.warnings("share")
    tree = node.daemon.command("topology").stdout
    assert "GPU-0, held by default/share; it is unhealthy: Xid 79" in tree


def test_the_hand_over_from_a_device_plugin(node):
    path = node.daemon.kubelet_dir / "device-plugins/kubelet_internal_checkpoint"
    put(path, device_checkpoint([f"GPU-{n}" for n in range(8)], old=["GPU-0"], gone=["GPU-1"]))
    becomes(lambda: node.daemon.metric("koordlet_feature_enforced", feature="GPUEnvInject"), 0)
    assert node.run("old", {"nvidia.com/gpu": 1}, env=["NVIDIA_VISIBLE_DEVICES=GPU-0"]) == ""
    assert "belongs to the nvidia.com/gpu device plugin" in node.run("new", {"gpu": 100})

    node.connect("--own-devices=on")
    assert node.run("new", {"gpu": 700}) == "1,2,3,4,5,6,7"
    assert node.warnings("old") == ""
    node.stop("old")
    assert node.run("last", {"nvidia.com/gpu": 1}) == "0"


def test_a_device_plugin_and_dcgm_exporter_are_shown_the_cards(node):
    for source, shown in {
        "/var/lib/kubelet/device-plugins": True,
        "/var/lib/kubelet/pod-resources": True,
        "/var/lib/k0s/kubelet/pod-resources/kubelet.sock": True,
        "/run/koordlet/pod-resources/": True,
        "/var/lib/kubelet/pods/u/volumes/device-plugins": False,
        "/var/lib/kubelet/pods/u/volumes/kubernetes.io~empty-dir/pod-resources": False,
        "/var/lib/kubelet/pods/u/containers/kubelet/pod-resources": False,
    }.items():
        pod, main = node.make("agent", {}, env=["NVIDIA_VISIBLE_DEVICES=all"])
        main.mounts.add(source=source)
        assert (not node.runtime.create(pod, main).env) == shown, source


def test_a_pod_that_the_go_koordlet_served_keeps_its_card_across_restarts(node):
    notes = scheduling(device_allocated={"gpu": [{"minor": 3}]})
    pod, _ = node.pods["old"] = node.make("old", {}, env=["NVIDIA_VISIBLE_DEVICES=3"], **notes)
    node.connect()
    assert node.daemon.metric("koordlet_missed_containers") == 0
    assert node.runtime.create(pod, container(pod, "again")).env[0].value == "3"
    assert node.run("new", {"gpu": 700}) == "0,1,2,4,5,6,7"


def test_a_running_containers_memory_is_reported_and_never_narrowed(node):
    node.pods["late"] = node.make("late", {"cpu": 2, "memory": "1Gi"}, LSR, **numa("Restricted"))
    node.connect()
    mems = node.cgroups.get(node.pods["late"][1].linux.cgroups_path, "cpuset.mems")
    assert node.cpus("late") == "0-1"
    assert mems == ""
    assert "started without cpuset.mems=0" in node.warnings("late")


def test_a_dry_run_refuses_nothing_and_stores_nothing(node):
    node.daemon.stop()
    (node.daemon.state_dir / "ledger").unlink(missing_ok=True)
    node.connect("--dry-run")
    assert node.run("fits", {"gpu": 100}) == ""
    assert node.run("greedy", {"gpu": 900}) == ""
    assert node.daemon.report("explain", "fits")["deviceAllocated"]["gpu"][0]["id"] == "GPU-0"
    assert not node.daemon.report("explain", "greedy")["admitted"]
    assert not (node.daemon.state_dir / "ledger").exists()


def test_the_helper_does_not_outlive_the_daemon(node, driver):
    assert len(driver.users()) == 1
    node.daemon.kill()
    becomes(driver.users, [])


def test_pods_that_are_dear_to_read_wait_and_keep_their_settings(stopped, runtime, cgroups):
    dearest = (
        hostile.at_the_limits() | batch() | scheduling(device_allocated={}, resource_status={})
    )
    pods = [*(sandbox(f"p{n}", BE, dearest) for n in range(20)), sandbox("honest", BE, batch())]
    mains = list(map(container, pods))
    for main in mains:
        cgroups.make(main.linux.cgroups_path)

    def quotas():
        return {cgroups.get(main.linux.cgroups_path, "cpu.max") for main in mains}

    stopped.start(ready=False)
    for _ in range(2):
        runtime.accept()
        runtime.synchronize(pods, mains)
        reply = runtime.create(pods[19], mains[19])  # the last in the backlog
        assert reply.linux.resources.cpu.quota.value == 50_000
        becomes(quotas, {"50000 100000"})
    assert "no longer wanted" not in stopped.log()
