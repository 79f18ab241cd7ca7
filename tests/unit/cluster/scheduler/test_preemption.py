"""Preemption while the cluster moves on. Each test acts in the middle of an API call."""

import asyncio
from types import SimpleNamespace

import pytest

from koordlet.api import keys
from koordlet.cluster.cache.reservations import read_reservation
from koordlet.cluster.quota.eviction_controller import QuotaEvictionController
from koordlet.cluster.scheduler.controller import PodRetryController
from koordlet.cluster.scheduler.preemption_controller import PreemptionController
from koordlet.cluster.victim_evictor import VictimEvictor
from koordlet.kube.client import ApiError
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster, leader_context
from tests.support.placing import NOW_S, plugin, reservation, stamp

TEAM = {keys.QUOTA_NAME: "team"}


class Scene:
    """`low` fills the quota or the node, and `high` and `rival` wait. It also plays the client."""

    def __init__(self, short_of):
        self.cluster = cluster = InMemoryCluster(only=32 if short_of == "quota" else 2)
        if short_of == "quota":
            cluster.add(fleet.quota("team", {"cpu": 2}, {"cpu": 2}))
        for name, priority in (("low", 1), ("rival", 1), ("high", 9)):
            cluster.pod(name, 2, TEAM, priority=priority)
        assert cluster.schedule("low")
        schedulable = high = cluster.records["high"].pod
        if short_of == "node, for a reservation":  # `high` is its reserve pod
            obj = reservation("room", {"cpu": 2})
            obj["metadata"] |= {"uid": "room", "creationTimestamp": stamp(NOW_S)}
            cluster.cache.set_reservation("room", schedulable := read_reservation(obj))
        self.winner = schedulable.uid
        self.evicted = []
        self.after_trial = self.before_eviction = self.after_eviction = lambda: None

        context = leader_context(self)
        retries = PodRetryController(context, cluster)
        retries.add(high, schedulable, ["only"], is_blocked=short_of == "quota")
        self.evictions = VictimEvictor(context, cluster.cache)
        self._step = (
            QuotaEvictionController(cluster, retries, self.evictions).preempt
            if short_of == "quota"
            else PreemptionController(context, cluster, retries, self.evictions).preempt
        )

    def preempt(self):
        asyncio.run(self._step())

    async def call(self, verb, resource, name, body, **where):
        if body["deleteOptions"].get("dryRun"):
            return self.after_trial()
        self.before_eviction()
        self.evicted.append(name)
        self.cluster.set_pod(name, None)
        return self.after_eviction()

    async def find(self, resource, name, **where):
        return {"metadata": {"uid": name}, "spec": {}, "status": {}}


@pytest.fixture(params=["quota", "node", "node, for a reservation"])
def scene(request):
    return Scene(request.param)


def test_nobody_takes_the_room_of_a_victim_that_goes_at_once(scene):
    scene.after_eviction = lambda: scene.cluster.schedule("rival")
    scene.preempt()
    assert scene.evicted == ["low"]
    assert scene.cluster.bound() == set()
    assert set(scene.cluster.cache.node_info("only").pods) <= {scene.winner}
    assert scene.cluster.cache.node_of(scene.winner) == "only"


def test_room_that_is_taken_during_the_dry_run_is_not_assumed_again(scene):
    def swap():
        scene.cluster.set_pod("low", None)
        assert scene.cluster.schedule("rival")

    scene.after_trial = swap
    scene.preempt()
    assert scene.evicted == []
    assert set(scene.cluster.cache.pods_on("only")) == {"rival"}
    assert not scene.cluster.cache.node_of(scene.winner)

    scene.after_trial = lambda: None
    scene.preempt()
    assert scene.evicted == ["rival"]
    assert scene.cluster.cache.node_of(scene.winner) == "only"


def test_no_room_is_kept_if_the_victim_stays_after_all(scene):
    def refuse():
        raise ApiError("its budget has just run out", 429)

    scene.before_eviction = refuse
    scene.preempt()
    assert set(scene.cluster.cache.pods_on("only")) == {"low"}
    assert not scene.cluster.cache.node_of(scene.winner)
    assert scene.evictions.evicting == set()
    assert set(scene.evictions.spared) == {"low"}


def test_a_quota_that_is_relieved_during_the_dry_run_loses_no_further_pod():
    config = plugin("ElasticQuota", "{monitorAllQuotas: true, delayEvictTime: 0s}")
    cluster = InMemoryCluster(config, only=8)
    for name, priority in (("low", 1), ("high", 9)):
        cluster.run(name, "only", {"cpu": 2}, TEAM, priority=priority)
    cluster.add(fleet.quota("team", {}, {"cpu": 2}))
    requests = []

    async def call(verb, resource, name, body, **where):
        requests.append((name, bool(body["deleteOptions"].get("dryRun"))))
        cluster.set_pod("high", None)

    context = leader_context(SimpleNamespace(call=call))
    retries = PodRetryController(context, cluster)
    evictor = VictimEvictor(context, cluster.cache)
    asyncio.run(QuotaEvictionController(cluster, retries, evictor).reclaim())
    assert requests == [("low", True)]
