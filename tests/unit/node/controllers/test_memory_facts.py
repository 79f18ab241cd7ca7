"""Facts are kept from one round to the next, and must still follow every change."""

from dataclasses import replace

from koordlet.model.node import Host, NodeState, Options, Protection
from koordlet.model.pod_metadata import make_pod
from koordlet.node.controllers.protection.memory_facts import FactFinder
from koordlet.node.controllers.workloads import Workloads, workloads_of
from koordlet.node.state.derived import derive
from lab.machines import invented_topology
from tests.support.pods import BE, batch

MIB = 1 << 20
OPTIONS = Options(protection=Protection.ON, protection_evicts=True)
NODE = derive(NodeState(Host(invented_topology()), OPTIONS))


def job(name, memory):
    return make_pod(
        uid=name,
        namespace="default",
        name=name,
        labels=BE,
        annotations=batch(memory=memory),
        parent=f"/pod{name}",
        requested={},
    )


def test_only_the_pod_that_changed_gets_new_facts():
    finder = FactFinder(cgroups=None)
    steady = job("a", "64Mi")
    first = workloads_of(NODE, [steady, job("b", "64Mi"), job("c", "64Mi")], (), Workloads())
    assert len(finder.facts_of(NODE, first).own_limits) == 3

    second = workloads_of(NODE, [steady, job("b", "128Mi")], (), first)
    assert second.batch[0] is first.batch[0]
    assert finder.facts_of(NODE, second).own_limits == {"/poda": 64 * MIB, "/podb": 128 * MIB}


def test_a_change_of_options_reaches_pods_that_have_not_changed():
    finder = FactFinder(cgroups=None)
    pods = [job("a", "64Mi")]
    first = workloads_of(NODE, pods, (), Workloads())
    assert finder.facts_of(NODE, first).evictable == {"/poda"}

    gentle = replace(NODE, options=replace(OPTIONS, protection_evicts=False))
    assert finder.facts_of(gentle, workloads_of(gentle, pods, (), first)).evictable == set()
