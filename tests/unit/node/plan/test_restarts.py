"""Which containers are stopped, so that they start again with their devices."""

from dataclasses import replace

import pytest

from koordlet.model.node import Mode, Options
from koordlet.model.pod import CreationSpec
from koordlet.node.plan import planner, restarts
from lab.machines import invented_devices
from tests.support.bookings import container_with, pod_with
from tests.support.model import a_node

GPU = {"gpu": 100}


def due(limits=GPU, policy="Always", preexisting=(), mode=Mode.AUTO, is_listed=True, **spec):
    """For a pod whose containers started without us, and see every card."""
    pod = pod_with(limits, restartPolicy=policy, **spec)
    creation_spec = CreationSpec({"NVIDIA_VISIBLE_DEVICES": "all"})
    containers = {
        n: replace(one, is_new=False, creation_spec=creation_spec)
        for n, one in pod.containers.items()
    }
    pod = replace(pod, containers=containers, is_listed=is_listed)
    node = a_node(
        pods=[pod],
        options=Options(restart_missed=mode),
        devices=invented_devices(),
        state={"preexisting": frozenset(preexisting)},
    )
    plan = planner.plan_pod(pod, node)
    assert plan.missed.keys() == containers.keys()
    return dict(restarts.due(pod, plan, node))


def test_a_container_that_asked_for_devices_and_will_come_back_is_restarted():
    assert due() == {"main": 30}
    assert due([container_with("main", GPU), container_with("logs", {})]) == {"main": 30}


def test_one_that_comes_back_only_after_a_failure_gets_no_time_to_succeed():
    assert due(policy="OnFailure") == {"main": 0}
    assert due({}, initContainers=[container_with("setup", GPU)]) == {"setup": 0}


@pytest.mark.parametrize(
    "unsafe",
    [
        {"limits": {}},
        {"policy": "Never"},
        {"limits": [container_with("main", GPU, restartPolicy="Never")]},
        {"is_listed": False},
        {"preexisting": ["main"]},
    ],
    ids=str,
)
def test_any_other_is_restarted_only_if_the_operator_asks(unsafe):
    assert due(**unsafe) == {}
    assert due(**unsafe, mode=Mode.ON).keys() == {"main"}


def test_off_means_off():
    assert due(mode=Mode.OFF) == {}
