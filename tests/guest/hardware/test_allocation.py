"""NUMA nodes, SR-IOV cards and soft-RoCE are real here. GPUs are other devices, renamed."""

import os
import re
import stat
from pathlib import Path

import pytest

from lab.process import run
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.guest import add_pod, container, remove_pod, running
from tests.support.pods import LSR, MI, numa, wanting
from tests.support.waiting import becomes

SINGLE = numa("SingleNUMANode")
HOST_PROGRAMS = ("/usr", "/lib", "/lib64", "/etc/libibverbs.d")


def devices(daemon, kind):
    listed = daemon.report("topology")["items"][1]["spec"]["devices"]
    return [device for device in listed if device["type"] == kind]


def test_a_pods_memory_lands_on_its_numa_node(daemon, cgroups):
    pinned = container(resources={"limits": {"cpu": "2", "memory": "256Mi"}})
    add_pod("db", LSR, SINGLE, containers=[pinned])
    own = running("db").first_seen[3]
    (home,) = daemon.report("explain", "db-lab")["resourceStatus"]["numaNodeResources"]
    assert own == ("0-1", "4-5")[home["node"]]

    add_pod("cache", {}, SINGLE, containers=[container(resources={"limits": {"memory": "256Mi"}})])
    cache = running("cache")
    other = 1 - home["node"]
    assert cgroups.read(cache.cgroup, "cpuset.mems.effective") == str(other)
    # From a CPU of the wrong node, where memory would otherwise follow.
    cache.shell(
        f"taskset -c {home['node'] * 4 + 3} dd if=/dev/zero of=/dev/shm/fill bs=1M count=32"
    )
    shared = re.search(
        r"^shmem N0=(\d+) N1=(\d+)", cgroups.read(cache.cgroup, "memory.numa_stat"), re.M
    )
    assert int(shared[1 + other]) == 32 * MI
    assert int(shared[1 + home["node"]]) == 0
    remove_pod("db")
    remove_pod("cache")


@pytest.fixture(scope="module")
def nics(installed):
    """eth1 is on NUMA node 0 and eth0 on node 1. They appear while the daemon is running."""
    for n in (0, 1):
        Path(f"/sys/class/net/eth{n}/device/sriov_numvfs").write_text("2")
        run("ip", "addr", "add", f"10.77.{n}.1/24", "dev", f"eth{n}")
        run("ip", "link", "set", f"eth{n}", "up")
        run("rdma", "link", "add", f"rxe{n}", "type", "rxe", "netdev", f"eth{n}")
    becomes(lambda: [nic["health"] for nic in devices(installed, "rdma")], [True, True])


def test_sr_iov_vfs_are_found_on_both_nodes(daemon, nics):
    for node, nic in enumerate(devices(daemon, "rdma")):
        card = Path(f"/sys/class/net/eth{1 - node}/device").resolve()
        assert nic["id"] == card.name
        assert nic["topology"]["nodeID"] == node
        vfs = sorted(link.resolve().name for link in card.glob("virtfn*"))
        assert [vf["busID"] for vf in nic["vfGroups"][0]["vfs"]] == vfs
        assert len(vfs) == 2


def test_a_container_uses_an_injected_soft_roce_device(daemon, nics):
    volumes = [{"name": f"v{n}", "hostPath": {"path": p}} for n, p in enumerate(HOST_PROGRAMS)]
    mounts = [
        {"name": f"v{n}", "mountPath": p, "readOnly": True} for n, p in enumerate(HOST_PROGRAMS)
    ]
    both = [container(name, volumeMounts=mounts) for name in ("main", "other")]
    add_pod("roce", {}, wanting(main={"rdma": 100}), containers=both, volumes=volumes)

    ping = "/usr/bin/ibv_rc_pingpong -g 1 -n 5 -d"
    both_ends = f"{ping} rxe1 & sleep 4; {ping} rxe1 127.0.0.1; wait"
    assert running("roce").shell(both_ends).count("5 iters in") == 2
    assert "iters in" not in running("roce").shell(f"timeout 9 {ping} rxe0 127.0.0.1")
    assert running("roce").shell("ls /dev/infiniband").split() == ["rdma_cm", "uverbs1"]
    assert "No such file" in running("roce", "other").shell("ls /dev/infiniband")
    remove_pod("roce")


def test_a_card_opens_even_after_systemd_reloads_and_anothers_never_does(daemon):
    root = Path("/run/nvidia/driver")  # as NVIDIA's operator installs it, long after boot
    (root / "dev").mkdir(parents=True)
    numbers = [os.stat(path).st_rdev for path in ("/dev/loop-control", "/dev/autofs", "/dev/null")]
    for name, number in zip(("nvidia0", "nvidia1", "nvidiactl"), numbers, strict=True):
        os.mknod(root / "dev" / name, stat.S_IFCHR | 0o600, number)
    FakeDriver(root).install(2, prebuilt="/share/fake_nvml.so")
    becomes(lambda: [card["health"] for card in devices(daemon, "gpu")], [True, True])

    add_pod("train", {}, wanting(main={"gpu": 100}))
    train = running("train")
    add_pod("elder", {}, wanting(main={"gpu": 100}))
    assert running("elder").shell("true </dev/nvidia1 && echo opened") == "opened\n"
    theirs = f"mknod /dev/theirs c {os.major(numbers[1])} {os.minor(numbers[1])}; true </dev/theirs"
    for _ in ("before", "after"):
        assert train.shell("true </dev/nvidia0 && echo $NVIDIA_VISIBLE_DEVICES") == "0\n"
        assert "Operation not permitted" in train.shell(theirs)
        run("systemctl", "daemon-reload")
