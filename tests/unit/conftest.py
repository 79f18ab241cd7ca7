"""The real daemon as an unprivileged process, on a machine made of plain directories."""

import tempfile
from pathlib import Path

import pytest

from lab.koordlet import Koordlet
from tests.support.fakes.fake_cgroups import FakeCgroups
from tests.support.fakes.fake_runtime import FakeRuntime
from tests.support.sysfs import put, write_cpus


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as short:  # pytest's own is too long for a socket
        yield Path(short)


@pytest.fixture
def cgroups(home):
    return FakeCgroups(home / "cgroup")


@pytest.fixture
def runtime(home):
    with FakeRuntime(home / "nri.sock") as runtime:
        yield runtime


@pytest.fixture
def stopped(home, cgroups):
    put(home / "proc/sys/kernel/random/boot_id", "first-boot")
    roots = {
        "cgroup": cgroups.mount,
        "sys": write_cpus(home / "sys"),
        "proc": home / "proc",
        "dev": home / "dev",
    }
    flags = [f"--{name}-root-dir={path}" for name, path in roots.items()]
    with Koordlet(home, home / "nri.sock", "/", *flags) as daemon:
        yield daemon
        print(daemon.log())


@pytest.fixture
def daemon(stopped, runtime):
    """In step with a runtime that has no pods."""
    stopped.start("--reconcile-interval=1h", ready=False)
    runtime.accept()
    runtime.synchronize()
    return stopped
