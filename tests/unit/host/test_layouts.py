"""H17: cgroup layouts are discovered, never guessed."""

import os
import shutil

import pytest

from koordlet.api.classes import KubeQos
from koordlet.api.errors import RefusedError
from koordlet.host.cgroups import Cgroups
from koordlet.host.files import HostRoots
from koordlet.host.kernel import Kernel
from koordlet.host.probe import Probe
from koordlet.host.systemd import Systemd
from koordlet.model import controls, layout
from koordlet.model.controls import lacking_in_mainline
from tests.support.fakes.fake_cgroups import FakeCgroups
from tests.support.sysfs import write_cpus

NESTED = "/kubelet.slice/kubelet-kubepods.slice"


def look(home, cgroups, below=None, named=None):
    roots = HostRoots(home, write_cpus(home / "sys"), home, home / "resctrl", home / "terway")
    return Probe(Kernel(cgroups, roots, Systemd(home)), below).look(named)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("root", "tier"),
    [
        ("/kubepods", "besteffort"),
        ("/custom/deep/kubepods", "besteffort"),
        ("/kubepods.slice", "kubepods-besteffort.slice"),
        (NESTED, "kubelet-kubepods-besteffort.slice"),
    ],
)
def test_the_kubelets_root_is_found(home, version, root, tier):
    cgroups = FakeCgroups(home / "cgroup", version)
    cgroups.make(f"{root}/{tier}")
    cgroups.make("/system.slice/docker-1.scope/kubepods")  # a kind node's, not this machine's
    host = look(home, cgroups)
    assert host.cgroup_version == version
    assert host.kubepods.qos_cgroup(KubeQos.BEST_EFFORT) == f"{root}/{tier}"
    assert layout.locate(f"{root}/{tier}/podu") == (host.kubepods, KubeQos.BEST_EFFORT)


def test_with_no_root_or_two_it_says_what_it_tried(home, cgroups):
    assert look(home, cgroups).kubepods_origin.startswith("looked for kubepods")
    cgroups.make("/kubepods")
    cgroups.make("/kubepods.slice")
    host = look(home, cgroups)
    assert host.kubepods is None
    assert "/kubepods, /kubepods.slice" in host.kubepods_origin
    assert look(home, cgroups, below="/kubepods").kubepods.path == "/kubepods"
    assert look(home, cgroups, named=layout.Kubepods("/kubepods")).kubepods.path == "/kubepods"


def test_a_directory_that_holds_no_cgroups_is_refused(home):
    with pytest.raises(RefusedError, match=r"looked for cgroup\.controllers .* --cgroup-root-dir"):
        Cgroups(home)


def test_co_mounted_and_missing_v1_controllers(home):
    mount = FakeCgroups(home, 1).mount
    (mount / "cpu").rename(mount / "cpu,cpuacct")
    (mount / "cpu,cpuacct/cpu.idle").unlink()
    shutil.rmtree(mount / "cpuset")
    assert Cgroups(mount).read("/", controls.CPU_SHARES) == "1024"
    unusual = Cgroups(mount).missing_controls().keys() - lacking_in_mainline(1).keys()
    assert unusual == {"cpu.idle", "cpuset.cpus", "cpuset.mems", "net_cls.classid"}


@pytest.mark.parametrize("version", [1, 2])
def test_a_cgroup_that_goes_while_it_is_looked_at_is_no_sign_of_a_missing_control(
    home, monkeypatch, version
):
    cgroups = FakeCgroups(home, version)
    listdir = os.listdir
    cgroups.make("/brief")

    def half_listed(path):
        if not path.endswith("brief"):
            return listdir(path)
        names = [name for name in listdir(path) if name in ("cpu.weight", "cpu.shares")]
        shutil.rmtree(path)
        return names

    monkeypatch.setattr(os, "listdir", half_listed)
    assert controls.CPU_QUOTA not in cgroups.missing_controls()


@pytest.mark.parametrize(
    ("spelling", "cgroup"),
    [
        ("/kubepods//podu/", "/kubepods/podu"),
        ("kubepods-podu.slice", "/kubepods.slice/kubepods-podu.slice"),
        ("kubelet-kubepods.slice:cri-containerd:c", f"{NESTED}/cri-containerd-c.scope"),
        ("kubepods-podu.slice:crio:c", "/kubepods.slice/kubepods-podu.slice/crio-c.scope"),
        ("relative/path", None),
        ("/kubepods/../system.slice", None),
        ("/", None),
    ],
)
def test_runtimes_spellings(spelling, cgroup):
    assert layout.resolve(spelling) == cgroup
