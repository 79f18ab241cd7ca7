"""The extender and the retries of the pods that it refuses, with the test as kube-scheduler."""

import asyncio

import pytest

from koordlet.api import keys
from koordlet.cluster.cache.controller import CacheController
from koordlet.cluster.gang.controller import GangController
from koordlet.cluster.scheduler.choice import CANDIDATES
from koordlet.cluster.scheduler.controller import PodRetryController
from koordlet.cluster.scheduler.extender import Extender
from koordlet.cluster.scheduler.protocol import BindArgs, ExtenderArgs, Victims
from lab.cluster import fleet
from tests.support.cluster_state import (
    InMemoryCluster,
    RecordingClient,
    fake_clock,
    gpu_cluster,
    gpus,
    leader_context,
    record_of,
)
from tests.support.fakes.fake_clock import on_a_loop, supervising


class Stage:
    """By default, one node of 4 CPUs."""

    def __init__(self, cluster=None):
        self.clock = fake_clock()
        self.client = RecordingClient(self.clock)
        self.context = context = leader_context(self.client, self.clock)
        self.cluster = cluster = cluster or InMemoryCluster(a=4)
        self.informers = CacheController(context, cluster)
        self.retries = PodRetryController(context, cluster)
        gangs = GangController(context, cluster, self.retries)
        self.extender = Extender(context, cluster, self.informers, self.retries, gangs)

    async def passed(self, pod):
        pod["metadata"]["uid"] = pod["metadata"]["name"]
        return (await self.extender.filter(ExtenderArgs(pod, self.cluster.cache.names())))[
            "NodeNames"
        ]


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


@on_a_loop
async def test_a_gpu_pod_is_offered_one_node_and_counts_there_before_its_bind():
    stage = Stage(gpu_cluster("ab"))
    offered = [await stage.passed(fleet.pod(f"p{n}", gpus(3))) for n in range(3)]
    assert offered == [["a"], ["a"], ["b"]]
    for n in reversed(range(3)):
        answer = await stage.extender.bind(BindArgs(f"p{n}", "default", offered[n][0], f"p{n}"))
        assert answer == {"Error": ""}


@on_a_loop
async def test_a_choice_that_is_not_bound_lapses_and_is_not_insisted_on():
    stage = Stage(gpu_cluster("ab"))
    pod = fleet.pod("p", gpus(8))
    assert await stage.passed(pod) == ["a"]
    stage.cluster.wait(6)
    assert stage.cluster.cache.assumptions == {}
    assert await stage.passed(pod) == ["a", "b"]


@on_a_loop
async def test_a_pod_with_preferences_gets_every_node_and_packing_only_adds_points():
    stage = Stage(gpu_cluster("ab"))
    stage.cluster.run("first", "b", gpus(1))
    spread = [{"whenUnsatisfiable": "ScheduleAnyway"}]
    pod = fleet.pod("p", gpus(1), topologySpreadConstraints=spread)
    assert await stage.passed(pod) == ["a", "b"]
    priorities = await stage.extender.prioritize(ExtenderArgs(pod, ["a", "b"]))
    assert [priority.score for priority in priorities] == [8, 10]


@on_a_loop
async def test_a_preemptor_that_the_informer_reports_late_is_still_handed_to_the_line():
    stage = Stage(gpu_cluster("ab"))
    notes = {keys.GANG_NAME: "job", keys.GANG_MINIMUM: "2"}
    for node in "ab":
        stage.cluster.run(f"job-{node}", node, gpus(8), notes=notes)
    pod = fleet.pod("urgent", gpus(1), priority=9)
    pod["metadata"]["uid"] = "urgent"
    proposed = {"a": Victims([{"UID": "job-a"}])}
    answer = asyncio.create_task(
        stage.extender.preempt(ExtenderArgs(pod, node_name_to_meta_victims=proposed))
    )
    await stage.clock.advance(1)
    stage.informers._set_pod("urgent", record_of(pod))
    await stage.clock.advance(0)
    assert answer.result() == {"NodeNameToMetaVictims": {}}
    assert stage.cluster.line.preemptors == {"urgent"}


def many_nodes(config="", roomy=range(100, 130)):
    """150 nodes of 2 CPUs, except for some of 16."""
    return Stage(InMemoryCluster(config, **{f"n{n}": 16 if n in roomy else 2 for n in range(150)}))


def numbers(names):
    return {int(name.removeprefix("n")) for name in names}


@on_a_loop
async def test_of_many_nodes_only_a_few_of_the_best_are_filtered_and_offered():
    stage = many_nodes()
    pod = fleet.pod("p", {"cpu": 1})
    passed = await stage.passed(pod)
    assert len(passed) == CANDIDATES
    assert numbers(passed) <= set(range(100, 130))
    table = stage.cluster.evaluator.table(record_of(pod).pod, ())
    assert len(table.node_scores) == CANDIDATES


@on_a_loop
async def test_a_node_that_fills_up_drops_in_the_ranking():
    stage = many_nodes()
    first = (await stage.passed(fleet.pod("p", {"cpu": 1})))[0]
    stage.cluster.run("large", first, {"cpu": 12})
    assert first not in await stage.passed(fleet.pod("q", {"cpu": 1}))


@on_a_loop
async def test_the_only_node_that_suits_is_found_though_it_ranks_last():
    packing = "{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}"
    config = f"{{kind: KubeSchedulerConfiguration, profiles: [pluginConfig: [{packing}]]}}"
    stage = many_nodes(config, roomy=[149])
    assert await stage.passed(fleet.pod("p", {"cpu": 4})) == ["n149"]


@on_a_loop
async def test_a_pod_that_was_not_bound_to_one_of_the_few_is_offered_more():
    stage = many_nodes()
    await stage.passed(fleet.pod("p", {"cpu": 1}))
    assert len(await stage.passed(fleet.pod("p", {"cpu": 1}))) == 100


@on_a_loop
async def test_nodes_that_discourage_a_pod_rank_last():
    stage = many_nodes()
    for number in range(100, 130):
        node = fleet.node(f"n{number}", 16)[-1]
        stage.cluster.add(node | {"spec": {"taints": [{"key": "a", "effect": "PreferNoSchedule"}]}})
    assert numbers(await stage.passed(fleet.pod("p", {"cpu": 1}))).isdisjoint(range(100, 130))


@pytest.mark.parametrize(
    ("config", "spec", "count"),
    [
        ("{kind: KubeSchedulerConfiguration, profiles: [percentageOfNodesToScore: 10]}", {}, 100),
        ("", {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, 150),
    ],
)
@on_a_loop
async def test_an_operators_percentage_or_a_pods_preferences_get_more_nodes(config, spec, count):
    assert len(await many_nodes(config).passed(fleet.pod("p", {"cpu": 1}, **spec))) == count
