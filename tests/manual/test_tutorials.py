"""The tutorials' own commands, and the results that their pages show.

A step that would change this machine is marked on its page, and has a substitute here. Each
substitute names the test that covers the real commands.
"""

import os
from contextlib import ExitStack

import pytest

from lab.cluster.kube_api import KubeApi
from lab.process import UnavailableError
from lab.project import ROOT
from lab.release.manifests import NAMESPACE
from tests.manual.one_node_cluster import OneNodeCluster
from tests.manual.tutorial import Shell, koordlet_function, matches
from tests.support.fakes.fake_counters import put_machine, put_usage
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.role import Fleet


def nothing():
    pass


@pytest.fixture
def shell(home, stopped):
    shell = Shell(home / "reader")
    shell.prelude += koordlet_function("koordlet", stopped.flags)
    yield shell
    assert "internal fault" not in stopped.log()


@pytest.fixture
def api(shell, stopped, runtime, cgroups):
    if os.geteuid() != 0:
        raise UnavailableError("fetching etcd needs root")
    with KubeApi(scheduler=True) as api:
        OneNodeCluster(api, shell, stopped, runtime, cgroups)
        yield api


def test_the_cluster_tutorial(shell, api):
    # tests/guest/cluster/test_daemonset.py runs the real image, under a real kubelet.
    shell.follow("cluster.md", {"build the image": nothing})


def test_the_gpu_tutorial(shell, api, home):
    FakeDriver(home / "driver").install(4)

    def start_the_cluster_role():
        for name in ("koordlet-cluster", "koordlet-scheduler"):
            api.kubectl("-n", NAMESPACE, "get", f"deployment/{name}")
        running.callback(Fleet(api).close)

    substitutes = {
        # tests/unit/test_packaging.py installs the package into a new virtual environment.
        "install the command": nothing,
        # tests/guest/cluster/test_daemonset.py runs the real image, under a real kubelet.
        "build the image": nothing,
        # No test runs these two Deployments. Their programs run here as processes instead, with
        # the chart's accounts and the chart's scheduler configuration.
        "wait for the cluster role": start_the_cluster_role,
    }
    with ExitStack() as running:
        shell.follow("gpu-team.md", substitutes)


def test_the_bare_host_tutorial(shell, stopped, cgroups):
    shell.paths = {"/etc/koordlet/slo.yaml": stopped.slo_file, "/sys/fs/cgroup": cgroups.mount}

    def start_the_daemon():
        put_machine(stopped.home / "proc")
        stopped.slo_file.write_text((ROOT / "systemd/slo.yaml").read_text())
        stopped.start(ready=False)

    def make_the_units_cgroups():
        for unit in ("web", "backup"):
            put_usage(cgroups, cgroups.make(f"/system.slice/{unit}.service"), anonymous=1)

    # tests/guest/protection/test_bare_host.py and tests/guest/effects/test_services.py run
    # systemd/install.sh, systemd-run and systemctl, and measure what real units get.
    substitutes = {
        "install the service": start_the_daemon,
        "start two units": make_the_units_cgroups,
        "stop the service": stopped.stop,
        "stop two units": nothing,
    }
    shell.follow("bare-host.md", substitutes)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        pytest.param("sudo uname", "uname: command not found", id="another program"),
        pytest.param("cat /etc/hostname", "is this machine's", id="a path of the host"),
    ],
)
def test_an_unmarked_step_that_reaches_outside_the_lab_fails(tmp_path, command, complaint):
    with pytest.raises(AssertionError, match=complaint):
        Shell(tmp_path).run(command)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        pytest.param("a 1\nb 2\nc 3", True, id="other spacing"),
        pytest.param("...\nb ...\n...", True, id="parts left out"),
        pytest.param("a 1\nb 3\n...", False, id="another value"),
        pytest.param("a 1\nc 3", False, id="a line left out without saying so"),
    ],
)
def test_output_must_be_what_the_page_shows(shown, expected):
    assert matches(shown, "a   1\nb   2\n\nc   3\n") == expected
