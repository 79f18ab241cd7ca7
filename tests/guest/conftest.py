"""These tests change the whole machine, so they run only in the lab's throwaway guest."""

from pathlib import Path

import pytest

from lab.cgroups import CgroupReader
from lab.process import UnavailableError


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
