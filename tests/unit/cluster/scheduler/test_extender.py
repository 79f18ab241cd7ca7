"""The extender and the retries of the pods that it refuses, with the test as kube-scheduler."""

import asyncio

import pytest

from koordlet.api import keys
from koordlet.cluster.cache.controller import CacheController
from koordlet.cluster.gang.controller import GangController
from koordlet.cluster.scheduler.controller import PodRetryController
from koordlet.cluster.scheduler.extender import Extender
from koordlet.cluster.scheduler.protocol import BindArgs, ExtenderArgs
from lab.cluster import fleet
from tests.support.cluster_state import (
    InMemoryCluster,
    RecordingClient,
    fake_clock,
    leader_context,
    record_of,
)
from tests.support.fakes.fake_clock import on_a_loop, supervising


class Stage:
    """One node of 4 CPUs."""

    def __init__(self):
        self.clock = fake_clock()
        self.client = RecordingClient(self.clock)
        self.context = context = leader_context(self.client, self.clock)
        self.cluster = cluster = InMemoryCluster(a=4)
        self.informers = CacheController(context, cluster)
        self.retries = PodRetryController(context, cluster)
        gangs = GangController(context, cluster, self.retries)
        self.extender = Extender(context, cluster, self.informers, self.retries, gangs)

    async def passed(self, pod):
        pod["metadata"]["uid"] = pod["metadata"]["name"]
        return (await self.extender.filter(ExtenderArgs(pod, ["a"])))["NodeNames"]


@on_a_loop
async def test_a_bind_is_not_sent_if_the_lease_is_lost_while_it_waits_for_a_thread():
    stage = Stage()
    assert await stage.passed(fleet.pod("p", {"cpu": 1})) == ["a"]
    stage.client.while_queued = lambda: setattr(stage.context.election, "is_held", False)
    answer = await stage.extender.bind(BindArgs("p", "default", "a", "p"))
    assert answer == {"Error": "the Lease was lost before the bind"}
    assert stage.client.writes == []
    assert stage.cluster.cache.assumptions == {}


@pytest.mark.parametrize(("is_reported", "passed"), [(True, ["a"]), (False, [])])
@on_a_loop
async def test_a_pod_of_a_quota_waits_briefly_for_the_informer(is_reported, passed):
    stage = Stage()
    stage.cluster.add(fleet.quota("team", {}, {"cpu": 4}))
    pod = fleet.pod("p", {"cpu": 1}, {keys.QUOTA_NAME: "team"})
    answer = asyncio.create_task(stage.passed(pod))
    await stage.clock.advance(1)
    assert not answer.done()
    if is_reported:
        stage.informers._set_pod("p", record_of(pod))
    await stage.clock.advance(0 if is_reported else 1)
    assert answer.result() == passed


@on_a_loop
async def test_a_refused_pod_is_activated_once_when_it_fits():
    stage = Stage()
    stage.cluster.pod("old", 4)
    assert stage.cluster.schedule("old")
    assert await stage.passed(fleet.pod("new", {"cpu": 4})) == []
    async with supervising(stage.clock) as supervisor:
        stage.retries.start(supervisor)
        stage.retries.note_changed_nodes({"a"})
        await stage.clock.advance(5)
        assert stage.client.writes == []
        stage.cluster.set_pod("old", None)
        stage.retries.note_changed_nodes({"a"})
        await stage.clock.advance(5)
    (write,) = stage.client.writes
    assert write.name == "new"
    assert keys.RETRY_AT in write.body["metadata"]["annotations"]
