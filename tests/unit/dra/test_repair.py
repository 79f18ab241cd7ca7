"""A claim that the kubelet will never unprepare is released, and no other."""

import asyncio
from types import SimpleNamespace

import pytest

from koordlet.api.dra import Driver
from koordlet.api.resource_claims import read_claim
from koordlet.dra.repair import ClaimRepair
from koordlet.model.allocation import Allocation, PreparedClaim
from koordlet.model.device import Inventory
from koordlet.node.state.api_pods import ApiPods
from tests.support.fakes.fake_clock import FakeClock, on_a_loop, supervising
from tests.support.model import a_pod

POD = a_pod()


def claim_object(uid="first", is_allocated=True):
    status = {"allocation": {"devices": {"results": []}}} if is_allocated else {}
    return read_claim({"metadata": {"name": "c", "uid": uid}, "status": status})


class Scene:
    """It plays the cluster's context, the node's state and the preparer."""

    knows_pods = True

    def __init__(self, in_the_api, running):
        self.store = self.node = self
        self.clock = FakeClock()
        self.objects = SimpleNamespace(pods_listed=asyncio.Event())
        self.objects.pods_listed.set()
        self.api_pods = ApiPods()
        self.inventory = self.discovered = Inventory(is_scanned=True)
        claim = PreparedClaim(Driver.GPU.value, "default", "c", "first", (POD.uid,), ())
        self.ledger = {"c": Allocation("default/c", claim=claim)}
        self._in_the_api = in_the_api
        self._running = running

    def running_pods(self):
        return iter(self._running)

    async def fetch(self, namespace, name):
        return self._in_the_api

    async def refresh_spec(self, key):
        pass

    async def unprepare(self, ref):
        del self.ledger[ref.name]


@pytest.mark.parametrize(
    ("in_the_api", "running", "is_kept"),
    [
        pytest.param(None, [], False, id="deleted"),
        pytest.param(claim_object(uid="second"), [], False, id="made again"),
        pytest.param(claim_object(is_allocated=False), [], False, id="no longer allocated"),
        pytest.param(claim_object(), [], True, id="its pod is yet to start"),
        pytest.param(None, [POD], True, id="deleted by force, while its pod runs"),
    ],
)
@on_a_loop
async def test_an_abandoned_claim_is_released_after_half_a_minute(in_the_api, running, is_kept):
    scene = Scene(in_the_api, running)
    async with supervising(scene.clock) as supervisor:
        ClaimRepair(scene, scene).start(supervisor)
        await scene.clock.advance(29)
        assert scene.ledger
        await scene.clock.advance(2)
        assert bool(scene.ledger) is is_kept
        assert not supervisor.health.error_of("dra-repair-claims")
