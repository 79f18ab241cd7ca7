"""A refused pod is ended only once its refusal is known to last."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from koordlet.api import keys
from koordlet.control.action_queue import ActionQueue
from koordlet.control.health import Health, LoopStatus
from koordlet.kube.client import ApiError
from koordlet.model.allocation import Allocation
from koordlet.model.device import Inventory
from koordlet.node.controllers.reporting.rejection import RejectionController
from koordlet.node.state import api_pods
from lab.cluster import fleet
from tests.support.fakes.fake_clock import FakeClock
from tests.support.model import a_node


class Scene:
    """It plays the cluster's context, its client and the node's state."""

    may_write = True

    def __init__(self):
        self.store = self.client = self.allocations = self
        self.options = SimpleNamespace(evicts_refused=False)
        self.recorder = SimpleNamespace(record=lambda event: None)
        self.clock = FakeClock()
        self.health = Health(self.clock)
        self.health.loops["watch"] = LoopStatus("watch", 60)
        self.api_pods = api_pods.ApiPods()
        self.node = a_node(devices=Inventory(is_scanned=True))
        self.refused_containers = {}
        self.running = []
        self.ended = []
        self.refusal = "no room"
        self._rejector = RejectionController(self, self.health, ActionQueue())

    def add(self, name, owner=("ReplicaSet", "a"), is_refused=True, **metadata):
        whole = fleet.pod(name, {keys.GPU: 100})
        owners = [{"kind": owner[0], "uid": owner[1], "controller": True}] if owner else []
        whole["metadata"] |= {"uid": name, "namespace": "a", "ownerReferences": owners, **metadata}
        self.api_pods.put(one := api_pods.read_api_pod(whole))
        self.running.append(replace(one.pod, is_listed=True))
        self.refused_containers |= {name: "no room"} if is_refused else {}

    def running_pods(self):
        return iter(self.running)

    def standing_refusal(self, uid):
        return self.refusal

    async def call(self, verb, resource, name, patch, namespace, part, timeout_s):
        assert part == "status"
        assert patch["status"]["phase"] == "Failed"
        assert patch["metadata"]["uid"] == name
        assert list(patch["metadata"]["annotations"]) == [keys.REJECTED_AT]
        self.ended.append(name)

    def after(self, seconds):
        for step_s in (0, seconds):
            self.clock.time_s += step_s
            asyncio.run(self._rejector.step())
        return self.ended


@pytest.fixture
def scene():
    scene = Scene()
    scene.add("first")
    return scene


def test_a_controllers_pods_are_ended_further_and_further_apart(scene):
    assert scene.after(4) == []
    assert scene.after(1) == ["first"]
    scene.add("second")
    scene.add("third")
    scene.add("anothers", ("Job", "b"))
    assert scene.after(29) == ["first", "anothers"]
    assert scene.after(1)[2:] == ["second"]
    assert scene.after(59)[3:] == []
    assert scene.after(1)[3:] == ["third"]


def test_a_pod_that_nothing_would_place_elsewhere_stays(scene):
    scene.add("bare", None)
    scene.add("daemon", ("DaemonSet", "d"))
    scene.add("static", ("Node", "n"))
    scene.add("half-running", ("Job", "j"))
    scene.running[-1] = replace(scene.running[-1], containers={"other": None})
    assert scene.after(9999) == ["first"]


def test_not_while_the_api_server_is_in_trouble(scene):
    scene.health.note("watch", ApiError("down"))
    assert scene.after(9999) == []
    scene.health.note("watch", None)
    assert scene.after(4) == []
    assert scene.after(1) == ["first"]


def test_not_once_there_is_room(scene):
    scene.refusal = ""
    assert scene.after(9999) == []


@pytest.mark.parametrize("is_forced", [False, True])
def test_not_while_a_holder_is_terminating(scene, is_forced):
    scene.add("holder", is_refused=False, deletionTimestamp="2030-01-01T00:00:00Z")
    scene.node = replace(scene.node, ledger={"holder": Allocation("a/holder")})
    if is_forced:
        scene.api_pods.delete("holder")
    assert scene.after(9999) == []


@pytest.mark.parametrize(
    "found", [Inventory(), Inventory(warnings=("no driver",), is_scanned=True)]
)
def test_devices_get_half_an_hour_to_come_back(scene, found):
    scene.node = a_node(devices=found)
    assert scene.after(1799) == []
    assert scene.after(1) == ["first"]
