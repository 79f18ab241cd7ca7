"""Real etcd, kube-apiserver and kube-scheduler, with the chart installed by Helm."""

import itertools
import os

import pytest

from lab.cluster.kube_api import KubeApi
from lab.process import UnavailableError
from lab.release.manifests import CHART
from tests.support.cluster import COLOCATION, NAMESPACE, PODS, ClusterNode, configure
from tests.unit.conftest import cgroups, home, runtime, stopped  # noqa: F401

_numbers = itertools.count()


@pytest.fixture(scope="session")
def api():
    if os.geteuid() != 0:
        raise UnavailableError("fetching etcd needs root")
    with KubeApi(scheduler=True) as api:
        where = f"--namespace={NAMESPACE}", "--create-namespace"
        api.helm("install", "koordlet", CHART, *where, "--set=evictRefused=true")
        yield api


@pytest.fixture
def node(api, stopped, runtime, cgroups):  # noqa: F811
    """Its daemon is yet to be started, and will have the chart's service account."""
    configure(api, colocation_config=COLOCATION)
    yield ClusterNode(api, f"n{next(_numbers)}", stopped, runtime, cgroups)
    api.request("DELETE", f"{PODS}?gracePeriodSeconds=0")
    api.request("DELETE", "/api/v1/namespaces/default/events")
    assert "internal fault" not in stopped.log()
