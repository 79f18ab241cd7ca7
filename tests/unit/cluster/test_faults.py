"""A fault of ours costs only the object that met it, and is noticed."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from koordlet.cluster import role
from koordlet.cluster.gangs.prospects import Prospects
from koordlet.cluster.link import Feed
from koordlet.cluster.placing import fitting
from koordlet.control.clock import SteadyClock
from koordlet.control.faults import FAULTS
from koordlet.kube.client import POD
from koordlet.kube.setbacks import Setbacks
from koordlet.kube.watch import Subscription
from tests.support.census import Town
from tests.unit.cluster.test_gangs import gang, in_turn


def faults():
    return FAULTS.collect()[0].samples[0].value


def failing_if(monkeypatch, owner, name, is_hit):
    sound = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: 1 / 0 if is_hit(*args) else sound(*args))


@pytest.fixture
def town():
    town = Town(a=8, b=8)
    town.reported = []
    town.books.on_fault = lambda subject, error: town.reported.append(subject)
    return town


def test_one_nodes_fault_leaves_the_others_open(town, monkeypatch):
    failing_if(monkeypatch, fitting, "try_on", lambda node, *_: node.site.name == "a")
    town.pod("p", 1)
    assert town.schedule("p")
    assert town.books.home_of("p") == "b"
    assert town.reported == ["judging the node a"]


def test_one_gangs_fault_leaves_the_turn_to_the_next(town, monkeypatch):
    failing_if(monkeypatch, Prospects, "shortfall", lambda _, needs, least: needs[0][1] == 1)
    gang(town, "first", 1, 1)
    gang(town, "second", 2, 1)
    town.wait()
    assert in_turn(town) == {"default/second"}
    assert town.reported == ["gang default/first"]


def test_one_objects_fault_leaves_the_rest_of_a_list():
    async def taken():
        found = {}
        feed = Feed(
            Subscription(POD, ""),
            lambda whole: 1 / whole["first"],
            lambda name, value: value and found.update({name: 1 / (value - 1)}),
        )
        listed = ({"metadata": {"name": str(n)}, "first": n} for n in range(3))
        await asyncio.to_thread(feed.replace, POD, listed)
        return list(found), feed.heard.is_set()

    before = faults()
    assert asyncio.run(taken()) == (["2"], True)
    assert faults() == before + 2


def test_one_objects_fault_does_not_end_a_round_of_writes(caplog):
    async def broken():
        raise KeyError("oops")

    assert asyncio.run(Setbacks().attempt("a broken pod", broken)) is False
    assert "internal fault in a broken pod" in caplog.text


def test_a_leader_whose_task_has_died_starts_a_new_term(caplog):
    terms = []

    async def dying():
        raise KeyError("oops")

    async def serve_term():
        terms.append(len(terms))
        if len(terms) == 2:
            raise asyncio.CancelledError
        await role._until_first(dying(), asyncio.sleep(60))

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(role.Role._lead(SimpleNamespace(_serve_term=serve_term)))
    assert "internal fault in the leader's term" in caplog.text


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_the_leaders_clock_runs_on_when_the_systems_is_set(step_s):
    shift = SimpleNamespace(seconds=0)
    clock = SteadyClock(lambda: time.time() + shift.seconds)
    before_s = clock.now_s()
    assert not clock.is_out_of_step
    shift.seconds = step_s
    assert before_s <= clock.now_s() < before_s + 600
    assert clock.is_out_of_step
