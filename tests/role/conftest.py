"""The chart with its cluster role on. It has its own control plane: nodes would yield to it."""

import os

import pytest

from lab.cluster import cluster_role
from lab.cluster.kube_api import KubeApi
from lab.process import UnavailableError
from tests.support.role import Fleet
from tests.unit.conftest import cgroups, home, runtime, stopped  # noqa: F401

DELETES = [{"name": "MigrationController", "args": {"evictionPolicy": "Delete"}}]
VALUES = {  # with these the chart grants every right
    "descheduler": {"profiles": [{"pluginConfig": DELETES}]},
    "webhooks": {"failurePolicy": "Fail"},
}


@pytest.fixture(scope="session")
def lasting_fleet():
    if os.geteuid() != 0:
        raise UnavailableError("fetching etcd needs root")
    with KubeApi() as api:
        cluster_role.install(api, **VALUES)
        fleet = Fleet(api)
        try:
            yield fleet
        finally:
            fleet.close()


@pytest.fixture
def cluster(lasting_fleet, request):
    """With a leader that has the configurations of the test's `scoring` mark, or else none."""
    mark = request.node.get_closest_marker("scoring")
    lasting_fleet.configure(*(mark.args if mark else ()))
    yield lasting_fleet
    lasting_fleet.clear()
    if lasting_fleet.replica:
        print(lasting_fleet.replica.log()[-3000:])
        assert "internal fault" not in lasting_fleet.replica.log()
