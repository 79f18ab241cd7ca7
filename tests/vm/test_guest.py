"""One boot a test. The guest's own results are relayed as they come."""

import shutil

import pytest

from lab import programs, vm
from lab.cluster.kube_api import helm
from lab.release import node_image
from lab.release.manifests import CHART, NAMESPACE
from tests.support.fakes.fake_gpus import compile_library


@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
def test_under_a_real_kubelet(in_guest, installable, driver):
    assert in_guest("tests/guest/kubelet", CGROUP_DRIVER=driver) == 0


def test_plain_pods_under_the_kubelets_policies(in_guest, installable, share):
    """On containerd 2 and a new runc, because Debian's cannot give a pod a user namespace."""
    shutil.copytree(programs.find_containerd("2").parent, share / "containerd-2")
    shutil.copy(programs.find_new_runc(), share)
    assert in_guest("tests/guest/harmless") == 0


def test_numa_and_devices(in_guest, installable, share):
    compile_library("/run/nvidia/driver", share / "fake_nvml.so")
    assert in_guest("tests/guest/hardware") == 0


def test_what_qos_does_to_real_loads(in_guest, installable):
    assert in_guest("-rP", "--show-capture=stdout", "tests/guest/effects") == 0


def test_protection_on_a_bare_host(in_guest, installable):
    assert in_guest("-rP", "--show-capture=stdout", "tests/guest/protection") == 0


def test_through_the_proxy_and_beside_docker(in_guest, installable, share):
    for program in programs.find_docker():
        shutil.copy(program, share)
    assert in_guest("tests/guest/proxy") == 0


def test_as_a_daemonset(in_guest, share):
    node_image.build(share / "image.tar")
    assert in_guest("tests/guest/cluster") == 0


def test_dra_through_a_reboot(in_guest, installable, share):
    compile_library("/dev/fake-nvml", share / "fake_nvml.so")
    node_image.build(share / "image.tar")
    flags = f"--namespace={NAMESPACE}", "--kube-version=1.34.0", "--set=dra.enabled=true"
    rendered = helm("template", "koordlet", CHART, *flags, "--set=installCrds=false", home=share)
    (share / "dra-chart.yaml").write_text(rendered)
    assert in_guest("-x", "tests/guest/dra", may_reboot=True, DRA="true") == 0


def test_the_host_lab_on_cgroup_v2(in_guest, share):
    """With the guest's own containerd, and a runc that has the newer weight formula."""
    shutil.copy(programs.find_new_runc(), share)
    chosen = "hosts_network or batch_limits or pinning or keeps_our_cpuset or the_weight"
    chosen = f"(({chosen}) and not protection) or as_a_whole_only or wherever_its_cgroup"
    runtime = {"KOORDLET_TEST_CONTAINERD": "1.7", "KOORDLET_TEST_RUNC": "/share/runc"}
    assert in_guest("tests/runtime", "-k", chosen, **runtime) == 0


def test_net_cls_where_there_is_no_unified_hierarchy(in_guest):
    only_v1 = f"{vm.CGROUP_V1} systemd.legacy_systemd_cgroup_controller=1"
    tests = "tests/runtime/test_network.py", "-k", "hosts_network"
    assert in_guest(*tests, kernel_arguments=only_v1) == 0
