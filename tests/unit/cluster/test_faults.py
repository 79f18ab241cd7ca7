"""A fault of ours costs only the object that met it, and is noticed."""

import asyncio
import json
import time
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest

from koordlet.cluster.gang.feasibility import Feasibility
from koordlet.cluster.metrics import ClusterMetrics
from koordlet.cluster.replica import RoleReplica
from koordlet.cluster.scheduler import filters
from koordlet.control.clock import SteadyClock
from koordlet.control.faults import FAULTS
from koordlet.control.workqueue import WorkQueue
from koordlet.kube.informer import Informer, Subscription
from koordlet.kube.resources import POD
from tests.support.cluster_state import InMemoryCluster
from tests.support.fakes.fake_clock import FakeClock, on_a_loop, supervising
from tests.unit.cluster.gang.test_attempts import attempting, gang


def faults():
    return FAULTS.collect()[0].samples[0].value


def failing_if(monkeypatch, owner, name, is_hit):
    sound = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: 1 / 0 if is_hit(*args) else sound(*args))


@pytest.fixture
def cluster():
    cluster = InMemoryCluster(a=8, b=8)
    cluster.reported = []
    cluster.cache.on_fault = lambda subject, error: cluster.reported.append(subject)
    return cluster


def test_one_nodes_fault_leaves_the_others_open(cluster, monkeypatch):
    failing_if(monkeypatch, filters, "filter_pod", lambda node, *_: node.properties.name == "a")
    cluster.pod("p", 1)
    assert cluster.schedule("p")
    assert cluster.cache.node_of("p") == "b"
    assert cluster.reported == ["judging the node a"]


def test_one_gangs_fault_lets_the_next_gang_make_its_attempt(cluster, monkeypatch):
    failing_if(monkeypatch, Feasibility, "shortfall", lambda _, needs, least: needs[0][1] == 1)
    gang(cluster, "first", 1, 1)
    gang(cluster, "second", 2, 1)
    cluster.wait()
    assert attempting(cluster) == {"default/second"}
    assert cluster.reported == ["gang default/first"]


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_the_leaders_clock_runs_on_when_the_systems_is_set(step_s):
    shift = SimpleNamespace(seconds=0)
    clock = SteadyClock(lambda: time.time() + shift.seconds)
    before_s = clock.now_s()
    assert not clock.is_out_of_step
    shift.seconds = step_s
    assert before_s <= clock.now_s() < before_s + 600
    assert clock.is_out_of_step


@on_a_loop
async def test_one_objects_fault_leaves_the_rest_of_a_list():
    found = {}
    items = [{"metadata": {"name": str(n)}, "first": n} for n in range(3)]
    page = json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}).encode()
    response = SimpleNamespace(read=lambda: page, stream=lambda size: ())
    informer = Informer(
        SimpleNamespace(open=lambda *args: nullcontext(response)),
        Subscription(POD),
        lambda obj: 1 / obj["first"],
        lambda name, value: value and found.update({name: 1 / (value - 1)}),
    )
    before = faults()
    async with supervising(FakeClock()) as supervisor:
        informer.start(supervisor)
        await informer.synced.wait()
    assert list(found) == ["2"]
    assert faults() == before + 2


@on_a_loop
async def test_one_objects_fault_is_logged_under_its_name(caplog):
    async def broken(key):
        raise KeyError("oops")

    async with supervising(clock := FakeClock()) as supervisor:
        queue = WorkQueue(clock)
        supervisor.controller("pods", queue, broken, lambda key: f"a {key} pod")
        queue.add("broken")
        await clock.advance()
        assert "broken" in queue.retries.failures
    assert "internal fault in pods, for a broken pod" in caplog.text


@on_a_loop
async def test_a_leader_that_meets_a_fault_starts_again(caplog):
    starts = []

    async def serve_extender():
        starts.append(len(starts))
        if len(starts) == 1:
            raise KeyError("oops")
        await asyncio.Event().wait()

    replica = SimpleNamespace(_serve_extender=serve_extender, _metrics=ClusterMetrics())
    async with supervising(clock := FakeClock()) as supervisor:
        supervisor.connection("extender", partial(RoleReplica._lead, replica))
        await clock.advance(60)
    assert starts == [0, 1]
    assert "internal fault in the leader's controllers" in caplog.text
