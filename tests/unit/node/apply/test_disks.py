"""Block I/O on both cgroup versions."""

from dataclasses import replace

import pytest

from koordlet.api.errors import InputError
from koordlet.model import controls
from koordlet.model.pod import ContainerRole, ContainerSpec, CreationSpec
from koordlet.node.apply.undo import undo_all
from tests.support.model import a_node, a_pod
from tests.support.pods import BE, LS
from tests.support.policies import asking, on_disk, slo
from tests.support.rig import Rig
from tests.support.sysfs import link, put

TIER = "/kubepods/besteffort"
CLAIM = "/var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/pvc-123/mount"


def machine(home, version=2):
    """sda has a partition, sdb uses BFQ, and a volume of the group "my-vg" spans both."""
    rig = Rig(home, version)
    blocks = home / "sys/devices/block"
    for way, number in (("sda", "8:0"), ("sda/sda1", "8:1"), ("sdb", "8:16"), ("dm-0", "253:0")):
        put(blocks / way / "dev", number)
        link(home / "sys/class/block" / way.rpartition("/")[2], blocks / way)
        link(home / "sys/dev/block" / number, blocks / way)
    for name in ("sda", "sdb", "dm-0"):
        link(home / "sys/block" / name, blocks / name)
    for name in ("sda", "sdb"):
        (blocks / name / "device").mkdir()
    put(blocks / "sda/sda1/partition", 1)
    put(blocks / "sdb/queue/scheduler", "none [bfq]")
    put(blocks / "dm-0/dm/name", "my--vg-data")
    put(blocks / "dm-0/dm/uuid", "LVM-abc")
    for way in ("sda/sda1", "sdb"):
        link(blocks / "dm-0/slaves" / way.rpartition("/")[2], blocks / way)
    link(home / "dev/disk/by-id/fast", "../../sdb")
    mounts = "1 0 8:1 / / rw - ext4 /dev/sda1 rw", f"2 1 0:45 / {CLAIM} rw - btrfs /dev/sdb rw"
    put(home / "proc/1/mountinfo", "\n".join(mounts))
    return rig


@pytest.mark.parametrize(
    ("name", "kind", "disks"),
    [
        ("/dev/sda1", "device", ["8:0"]),
        ("8:16", "device", ["8:16"]),
        ("/dev/disk/by-id/fast", "device", ["8:16"]),
        ("my-vg", "volumegroup", ["8:0", "8:16"]),
        ("data", "podvolume", ["8:16"]),
        ("pvc-123", "podvolume", ["8:16"]),
        ("*", "device", ["8:0", "8:16"]),
        ("my", "volumegroup", []),
        ("other", "podvolume", []),
        ("/dev/../sys/class/block/sda", "device", []),
    ],
)
def test_names_lead_to_whole_disks(tmp_path, name, kind, disks):
    rig = machine(tmp_path)
    pod = a_pod(LS, asking(blkioQOS=on_disk(name, kind, readBPS=1000)))
    main = replace(pod.containers["main"], creation_spec=CreationSpec(mounts={"/data": CLAIM}))
    spec = ContainerSpec("main", ContainerRole.MAIN, {}, {}, {"/data": "data"})
    plan = rig.converge(replace(pod, containers={"main": main}, specs=(spec,)))
    assert rig.cgroups.get(pod.cgroup, "io.max").splitlines() == [f"{n} rbps=1000" for n in disks]
    assert bool(rig.problems(plan)) != bool(disks)


def test_v2_changes_only_its_own_values_and_puts_them_back(tmp_path):
    rig = machine(tmp_path)
    theirs = "8:0 wbps=5\n8:16 riops=9"
    rig.cgroups.set(rig.cgroups.make(TIER), "io.max", theirs)
    rig.converge_all(rig.node(slo(be={"blkioQOS": on_disk("sda", readBPS=100, writeIOPS=1)})))
    assert rig.cgroups.get(TIER, "io.max") == "8:0 wbps=5 rbps=100 wiops=2\n8:16 riops=9"
    rig.restart()
    rig.converge_all(rig.node())
    assert rig.cgroups.get(TIER, "io.max") == theirs


def test_v1_limits_each_container_since_its_limits_do_not_reach_down(tmp_path):
    rig = machine(tmp_path, 1)
    pod = a_pod(BE)
    policy = slo(be={"blkioQOS": on_disk("sdb", writeBPS=100, ioWeightPercent=40)})
    rig.converge_all(rig.node(policy), [pod])
    places = (TIER, pod.containers["main"].cgroup)
    file = "blkio.throttle.write_bps_device"
    assert [rig.cgroups.get(one, file) for one in places] == ["8:16 100"] * 2
    assert rig.cgroups.get(TIER, "blkio.bfq.weight_device") == "default 100\n8:16 40"
    undo_all(rig.writer)
    assert [rig.cgroups.get(one, file) for one in places] == [""] * 2


def test_a_weight_waits_for_the_cost_controller(tmp_path):
    rig = machine(tmp_path)
    weight = {"blkioQOS": on_disk("sda", ioWeightPercent=40)}
    plan = rig.converge(a_pod(LS, tier="burstable"), slo(ls=weight))
    assert "needs the BFQ scheduler, or cgroupRoot" in rig.problems(plan)[0]

    rig.converge_all(
        rig.node(slo(be=weight, cgroupRoot={"blkioQOS": on_disk("sda", readLatency=9)}))
    )
    qos = "8:0 enable=1 ctrl=user rpct=95.00 rlat=9 wpct=95.00 wlat=3000"
    assert rig.cgroups.get("/", "io.cost.qos") == qos
    assert rig.cgroups.get(TIER, "io.weight") == "default 100\n8:0 40"
    undo_all(rig.writer)
    assert rig.cgroups.get("/", "io.cost.qos").startswith("8:0 enable=0 ctrl=auto")
    assert rig.cgroups.refusals == []


def test_one_disks_block_beats_that_of_every_disk_and_limits_are_quantities(tmp_path):
    rig = machine(tmp_path)
    pod = a_pod(LS, tier="burstable")
    blocks = [
        {"name": "sdb", "ioCfg": {"writeBPS": "1.5Gi"}},
        {"name": "*", "ioCfg": {"writeBPS": "8Mi", "readIOPS": "2k"}},
    ]
    rig.converge(pod, slo(ls={"blkioQOS": {"enable": True, "blocks": blocks}}))

    def limit(control, disk):
        return int(rig.cgroups.read(pod.cgroup, control.with_key(disk)))

    assert limit(controls.WRITE_BPS, "8:0") == 8 << 20
    assert limit(controls.WRITE_BPS, "8:16") == 1536 << 20
    assert limit(controls.READ_IOPS, "8:16") == 2000


@pytest.mark.parametrize("rate", ["8m", "0.5", "-1", "8MB", "5Ei"])
def test_a_limit_that_cannot_be_meant_is_refused_by_name(rate):
    with pytest.raises(InputError, match=r"ioCfg\.writeBPS: expected"):
        a_node(slo(be={"blkioQOS": on_disk("*", writeBPS=rate)}))
