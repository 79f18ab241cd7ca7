"""One kubelet and one daemon for all of a boot's tests, since each takes a while to start."""

import os

import pytest

from tests.support import guest
from tests.support.pods import BE, LS, batch

STATIC_CPU_MANAGER = """
cpuManagerPolicy: static
cpuManagerReconcilePeriod: 2s
reservedSystemCPUs: "0"
"""


@pytest.fixture(scope="session")
def driver():
    return os.environ["CGROUP_DRIVER"]


@pytest.fixture(scope="session")
def installed(in_the_guest):
    """The passes are rare, so that only hooks and events can satisfy a test."""
    return guest.install("reconcile-interval: 1h", STATIC_CPU_MANAGER)


@pytest.fixture(scope="session")
def job_and_web(installed):
    installed.start()
    guest.add_pod("job", BE, batch(500, "64Mi", request=250))
    guest.add_pod("web", LS, containers=[guest.container(resources={"requests": {"cpu": "250m"}})])
    return guest.running("job"), guest.running("web")


@pytest.fixture
def job(job_and_web):
    return job_and_web[0]


@pytest.fixture
def web(job_and_web):
    return job_and_web[1]
