"""These tests change the whole machine, so they run only in the lab's throwaway guest."""

from pathlib import Path

import pytest

from lab.cgroups import CgroupReader
from lab.process import UnavailableError, run
from tests.support.policies import slo


@pytest.fixture(scope="session", autouse=True)
def in_the_guest():
    if not Path("/job/vm-kubelet.sh").exists():
        raise UnavailableError("this runs only in the lab's guest; use `make test-vm`")


@pytest.fixture(scope="session")
def cgroups():
    return CgroupReader()


@pytest.fixture
def daemon(installed):
    installed.start()
    yield installed
    print(installed.log("-n", "60"))
    assert "internal fault" not in installed.log()


@pytest.fixture
def service(daemon):
    """Starts a systemd service from a unit file, and returns its cgroup."""
    names = []

    def start(name, script, *settings, program="/bin/sh"):
        Path(f"/run/{name}.script").write_text(script)
        lines = ["[Service]", f"ExecStart={program} /run/{name}.script", *settings]
        Path(f"/run/systemd/system/{name}.service").write_text("\n".join(lines))
        names.append(name)
        run("systemctl", "daemon-reload")
        run("systemctl", "start", name)
        return run("systemctl", "show", "--value", "-p", "ControlGroup", name).strip()

    yield start
    daemon.policy.write_text(slo(applications=[{"name": "nothing"}]))
    run("systemctl", "stop", *names)
