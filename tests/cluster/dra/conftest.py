"""A control plane of its own, with the chart's `dra.enabled`."""

import itertools

import pytest

from tests.support.cluster import PATHS, PODS
from tests.support.dra.claims import CLAIMS, SLICES
from tests.support.dra.node import DraNode, control_plane

_numbers = itertools.count()


@pytest.fixture(scope="session")
def api():
    with control_plane() as api:
        yield api


@pytest.fixture
def node(api, stopped, runtime, cgroups):
    """The cluster's only node. Its daemon is yet to be started."""
    yield DraNode(api, f"dra{next(_numbers)}", stopped, runtime, cgroups)
    stopped.kill()
    api.request("DELETE", f"{PODS}?gracePeriodSeconds=0")
    for claim in api.request("GET", CLAIMS)["items"]:
        path = f"{CLAIMS}/{claim['metadata']['name']}"
        api.request("PATCH", path, {"metadata": {"finalizers": None}})
    for path in (CLAIMS, SLICES, PATHS["Node"], "/api/v1/namespaces/default/events"):
        api.request("DELETE", path)
    assert "internal fault" not in stopped.log()
