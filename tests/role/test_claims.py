"""Quotas count the devices of ResourceClaims, behind the real scheduler."""

import pytest

from koordlet.api import keys
from koordlet.api.dra import Driver
from koordlet.dra.slices import Sharing, slice_specs
from koordlet.model.node import Options
from lab.cluster import fleet
from lab.machines import invented_devices
from tests.support.dra.claims import CLAIMS, DRA, GPU, SLICES, claim, claimant, request
from tests.support.model import a_node
from tests.support.role import PATIENT_S, QUOTAS
from tests.support.waiting import becomes

CLASSES = f"{DRA}/deviceclasses"


@pytest.fixture
def four_cards(cluster):
    api = cluster.api
    cluster.add_nodes(only=(16, 0))
    node = a_node(options=Options(dra=True), devices=invented_devices(2, 1, 2))
    (spec,) = slice_specs(Driver.GPU, node, "only", Sharing.OFF)
    spec["pool"]["generation"] = 1
    api.create(SLICES, {"metadata": {"name": "only"}, "spec": spec})
    selectors = [{"cel": {"expression": f'device.driver == "{GPU}"'}}]
    api.create(CLASSES, {"metadata": {"name": "fast"}, "spec": {"selectors": selectors}})
    yield
    for one in api.request("GET", CLAIMS)["items"]:
        api.request(
            "PATCH", f"{CLAIMS}/{one['metadata']['name']}", {"metadata": {"finalizers": None}}
        )
    for path in (CLAIMS, SLICES, CLASSES):
        api.request("DELETE", path)


def test_a_claim_waits_for_its_quota_and_starts_when_another_ends(cluster, four_cards):
    def submit(name, count):
        cluster.api.create(CLAIMS, claim(name, request("fast", count)))
        labels = {keys.QUOTA_NAME: "team"}
        cluster.create(claimant(name, labels=labels, schedulerName="koord-scheduler"))

    def used():
        return cluster.api.request("GET", f"{QUOTAS}/team").get("status", {}).get("used", {})

    cluster.create(fleet.quota("team", {"nvidia.com/gpu": 0}, {"nvidia.com/gpu": 3}))
    submit("first", 2)
    cluster.bound("first")
    submit("second", 2)
    cluster.pending("second", "team uses nvidia.com/gpu 2 of its max 3, and 2 more is wanted")
    becomes(lambda: used().get("nvidia.com/gpu"), "2", PATIENT_S)
    cluster.change_leader()
    cluster.delete("first")
    cluster.bound("second")
