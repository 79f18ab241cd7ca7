"""The real daemon on a real containerd, in cgroups and namespaces of its own."""

import os
from pathlib import Path

import pytest

from koordlet.api.cpuset import CpuSet
from lab.containerd import Containerd
from lab.koordlet import Koordlet
from lab.process import UnavailableError
from tests.support.waiting import PATIENCE

VERSIONS = os.environ.get("KOORDLET_TEST_CONTAINERD", "1.7 2").split()
RUNC = os.environ.get("KOORDLET_TEST_RUNC")


@pytest.fixture(params=VERSIONS, ids=lambda version: f"containerd-{version}")
def version(request):
    return request.param


def pytest_generate_tests(metafunc):
    """The scenarios that must come out the same whichever way the daemon hears of them."""
    if metafunc.definition.get_closest_marker("both_ways"):
        metafunc.parametrize("way", ["nri", "proxy"])


@pytest.fixture
def way():
    return "nri"


@pytest.fixture
def node(version, way, request):
    more = {"nri": way in ("nri", "both"), **getattr(request, "param", {})}
    with Containerd(version, nri_timeout=2 * PATIENCE, runc=RUNC and Path(RUNC), **more) as node:
        yield node


@pytest.fixture
def cgroups(node):
    return node.cgroups


@pytest.fixture
def stopped(node, way):
    """A daemon that is yet to be started."""
    flags = f"--runtime-socket={node.cri_socket}", f"--cdi-spec-dirs={node.cdi_dir}"
    with Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root, *flags) as daemon:
        if way in ("proxy", "both"):
            daemon.flags.append(f"--proxy-socket={node.root}/proxy.sock")
            node.go_through(node.root / "proxy.sock")
        yield daemon
        print(daemon.log())
        assert "internal fault" not in daemon.log()
        assert way != "proxy" or not node.nri_socket.exists()


@pytest.fixture
def daemon(stopped):
    """With no periodic pass to speak of, so that only hooks and events can satisfy a test."""
    return stopped.start("--reconcile-interval=1h")


class Cpus:
    def __init__(self, everything):
        ids = list(CpuSet.parse(everything))
        if len(ids) < 2:
            raise UnavailableError("this test needs two CPUs")
        self.all = everything
        self.first = str(ids[0])
        self.last = str(ids[-1])
        self.but_first = str(CpuSet.of(ids[1:]))
        self.but_last = str(CpuSet.of(ids[:-1]))


@pytest.fixture
def cpus(cgroups):
    return Cpus(cgroups.cpus(cgroups.root))
