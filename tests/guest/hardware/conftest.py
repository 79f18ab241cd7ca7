import pytest

from tests.support import guest


@pytest.fixture(scope="session")
def installed(in_the_guest):
    return guest.install("reconcile-interval: 3s")
