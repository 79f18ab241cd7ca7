"""Preemption while the cluster moves on. Each test acts in the middle of an API call."""

import asyncio

import pytest

from koordlet.api import keys
from koordlet.cluster.evictions import VictimEvictor
from koordlet.cluster.placing.reservations import read_reservation
from koordlet.cluster.preemptor import PreemptionController
from koordlet.cluster.quota_evictor import QuotaEvictionController
from koordlet.cluster.waiting import PodRetryController
from koordlet.kube.client import ApiError
from lab import fleet
from tests.support.census import Town, leader_context
from tests.support.placing import NOW_S, reservation, stamp

TEAM = {keys.QUOTA_NAME: "team"}


class Scene:
    """`low` fills the quota or the node, and `high` and `rival` wait. It also plays the client."""

    def __init__(self, short_of):
        self.town = town = Town(only=32 if short_of == "quota" else 2)
        if short_of == "quota":
            town.add(fleet.quota("team", {"cpu": 2}, {"cpu": 2}))
        for name, priority in (("low", 1), ("rival", 1), ("high", 9)):
            town.pod(name, 2, TEAM, priority=priority)
        assert town.schedule("low")
        applicant = high = town.records["high"].pod
        if short_of == "node, for a reservation":  # `high` is its stand-in
            whole = reservation("room", {"cpu": 2})
            whole["metadata"] |= {"uid": "room", "creationTimestamp": stamp(NOW_S)}
            town.books.set_reservation("room", applicant := read_reservation(whole))
        self.winner = applicant.uid
        self.evicted = []
        self.after_trial = self.before_eviction = self.after_eviction = lambda: None

        context = leader_context(self)
        retries = PodRetryController(context, town)
        retries.add(high, applicant, ["only"], is_blocked=short_of == "quota")
        self.evictions = VictimEvictor(context, town.books)
        self._step = (
            QuotaEvictionController(town, retries, self.evictions).preempt
            if short_of == "quota"
            else PreemptionController(context, town, retries, self.evictions).preempt
        )

    def preempt(self):
        asyncio.run(self._step())

    async def call(self, verb, resource, name, body, **where):
        if body["deleteOptions"].get("dryRun"):
            return self.after_trial()
        self.before_eviction()
        self.evicted.append(name)
        self.town.set_pod(name, None)
        return self.after_eviction()

    async def find(self, resource, name, **where):
        return {"metadata": {"uid": name}, "spec": {}, "status": {}}


@pytest.fixture(params=["quota", "node", "node, for a reservation"])
def scene(request):
    return Scene(request.param)


def test_nobody_takes_the_room_of_a_victim_that_goes_at_once(scene):
    scene.after_eviction = lambda: scene.town.schedule("rival")
    scene.preempt()
    assert scene.evicted == ["low"]
    assert scene.town.bound() == set()
    assert set(scene.town.books.occupancy("only").tenants) <= {scene.winner}
    assert scene.town.books.home_of(scene.winner) == "only"


def test_room_that_is_taken_during_the_trial_is_not_promised_again(scene):
    def swap():
        scene.town.set_pod("low", None)
        assert scene.town.schedule("rival")

    scene.after_trial = swap
    scene.preempt()
    assert scene.evicted == []
    assert set(scene.town.books.tenants("only")) == {"rival"}
    assert not scene.town.books.home_of(scene.winner)

    scene.after_trial = lambda: None
    scene.preempt()
    assert scene.evicted == ["rival"]
    assert scene.town.books.home_of(scene.winner) == "only"


def test_no_room_is_kept_if_the_victim_stays_after_all(scene):
    def refuse():
        raise ApiError("its budget has just run out", 429)

    scene.before_eviction = refuse
    scene.preempt()
    assert set(scene.town.books.tenants("only")) == {"low"}
    assert not scene.town.books.home_of(scene.winner)
    assert scene.evictions.going == set()
    assert set(scene.evictions.spared) == {"low"}
