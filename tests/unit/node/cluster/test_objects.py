"""What is remembered of the cluster, and when what was published is taken back."""

import asyncio
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.api.policy import Policy, parse_policy
from koordlet.kube import slim
from koordlet.kube.resources import NODE
from koordlet.model.cluster import KoordinatorComponents, UsageReport, Use
from koordlet.model.node import Mode
from koordlet.model.sample import Amount
from koordlet.node.cluster import checkpoint, policy
from koordlet.node.cluster.context import ClusterContext, ClusterOptions
from koordlet.node.cluster.objects import NodeObjects
from koordlet.node.controllers.reporting import node_resources
from koordlet.node.state import api_pods
from koordlet.node.state.api_pods import read_api_pod
from koordlet.node.state.events import ApiPodChanged, ApiPodDeleted, ApiPodFetched
from koordlet.node.state.store import NodeStore
from tests.support.fakes.fake_clock import FakeClock
from tests.support.model import a_node, a_pod
from tests.support.pods import wanting

FORMAT_1 = Path(__file__).with_name("cluster-format-1.json")


def test_format_1_opens_whole():
    remembered = checkpoint.load(FORMAT_1)
    store = NodeStore(a_node())
    checkpoint.restore_pods(remembered, store)
    NodeObjects(store, remembered.objects, Policy())
    read = store.node.policy
    job = store.api_pods.find(replace(a_pod(), name="job")).pod
    assert remembered.neighbours == KoordinatorComponents(manager=True)
    assert read.colocation.enable is True
    assert job.requests == {keys.BATCH_CPU: 500}
    stored, again = map(msgspec.json.decode, (FORMAT_1.read_bytes(), remembered.encode()))
    assert again == stored | {"dra_devices": [], "dra_claims": {}}


def test_a_damaged_file_is_kept_and_a_newer_one_refused(tmp_path):
    (path := tmp_path / "cluster").write_bytes(FORMAT_1.read_bytes()[:-9])
    assert checkpoint.load(path) == checkpoint.ClusterCheckpoint()
    assert (tmp_path / "cluster.damaged").exists()
    path.write_text('{"format": 2}')
    with pytest.raises(RefusedError, match="has format 2"):
        checkpoint.load(path)


def whole_pod(annotations=None, **requests):
    meta = {"name": "p", "namespace": "default", "uid": "api", "annotations": annotations or {}}
    return {
        "metadata": meta,
        "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]},
    }


def test_a_static_pod_goes_by_its_mirrors_hash_and_an_unreadable_amount_costs_only_itself():
    assert api_pods.to_api_pod(slim.pod(whole_pod({keys.CONFIG_MIRROR: "hash"}))).pod.uid == "hash"
    odd = api_pods.to_api_pod(
        slim.pod(whole_pod(wanting(main={"gpu": 800}), cpu="2", memory="10E"))
    ).pod
    assert odd.requests == {"cpu": 2000}
    assert odd.warnings[0].endswith("got '10E'; that amount is ignored")


def test_a_bad_key_of_any_object_falls_back_alone():
    old = {
        "metadata": {"name": "n", "annotations": {keys.NODE_RESERVATION: '{"reservedCPUs": "0"}'}}
    }
    labels = {keys.NUMA_POLICY: "Sometimes", "zone": "a"}
    new = {"metadata": {"name": "n", "labels": labels, "annotations": {keys.NODE_RESERVATION: "{"}}}
    good, problems = policy.with_good_keys("Node", new, old)
    assert good["metadata"] == old["metadata"] | {"labels": {"zone": "a"}}
    assert [text.rpartition("; ")[2] for text in problems] == [
        "it is ignored",
        "its last good value stays",
    ]


def test_the_file_serves_only_where_the_cluster_says_nothing():
    file = parse_policy(b"kind: NodeSLO\nspec: {hostApplications: [{name: file}]}")
    assert policy.combined({}, file).slo.host_applications[0].name == "file"
    assert policy.combined({"ConfigMap": {"data": {}}}, file).slo.host_applications is None


@pytest.mark.parametrize(("watched", "expected"), [([], "0"), (["0", "1"], "1")])
def test_an_answer_counts_unless_the_watch_has_overtaken_it(watched, expected):
    def reserving(cpus):
        notes = {keys.NODE_RESERVATION: f'{{"reservedCPUs": "{cpus}"}}'}
        return {"metadata": {"name": "n", "annotations": notes}, "status": {}}

    async def reserved():
        async def slow_answer():
            for cpus in watched:
                objects.set_object(NODE, reserving(cpus))
            await asyncio.sleep(0)
            return reserving("0")

        objects = NodeObjects(NodeStore(a_node()), {}, Policy())
        objects.set_object(NODE, reserving(""))
        await objects.take_answer(NODE, slow_answer())
        return objects.node["metadata"]["annotations"]

    assert asyncio.run(reserved()) == reserving(expected)["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("watched", "expected"), [([], [1000]), ([False], [2000]), ([False, True], [])]
)
def test_a_fetched_pod_counts_unless_the_watch_has_told_of_it_or_of_its_end(watched, expected):
    store = NodeStore(a_node())
    for is_gone in watched:
        store.apply(
            ApiPodDeleted("api") if is_gone else ApiPodChanged(read_api_pod(whole_pod(cpu="2")))
        )
    store.apply(ApiPodFetched(read_api_pod(whole_pod(cpu="1"))))
    assert [one.pod.requests["cpu"] for one in store.api_pods] == expected


def test_batch_and_mid_are_withdrawn_when_metrics_go_stale_and_return_with_them():
    clock = FakeClock()
    amounts = {"cpu": "8", "memory": "1Gi"}
    node = {"metadata": {"name": "n", "annotations": {}}, "status": {"capacity": amounts}}
    reports = [UsageReport(Use(Amount(1, 0)), Use(Amount(1, 0)))]

    class Server:
        async def call(self, verb, resource, name, patch, part):
            for old, new in (
                (node["metadata"]["annotations"], patch.get("metadata", {}).get("annotations", {})),
                (amounts, patch.get("status", {}).get("capacity", {})),
            ):
                old.update(new)
                for key in [key for key, value in old.items() if value is None]:
                    del old[key]
            return msgspec.json.decode(msgspec.json.encode(node))

    async def measure(window_s, windows_s):
        return reports[0]

    async def offered_at(*moments):
        store = NodeStore(a_node())
        objects = NodeObjects(store, checkpoint.load(FORMAT_1).objects, Policy())
        objects.set_object(NODE, msgspec.json.decode(msgspec.json.encode(node)))
        objects.pods_listed.set()
        objects.dra_answered.set()
        options = ClusterOptions("n", "", "", Mode.AUTO, False, True, False, True, 300)
        context = ClusterContext(
            options, Server(), None, store, objects, clock, KoordinatorComponents()
        )
        meter = node_resources.UsageMeter(context, measure)
        found = []
        steps = meter.step, node_resources.NodeResourceController(context, meter).step
        for clock.time_s, reports[0] in moments:
            for step in steps:
                await step()
            found.append(amounts.get(keys.BATCH_CPU))
        return found

    fresh = reports[0]
    moments = (0, fresh), (890, None), (910, None), (970, fresh)
    assert asyncio.run(offered_at(*moments)) == ["3800", "3800", None, "3800"]
    assert asyncio.run(offered_at((980, None), (1900, None))) == ["3800", None]  # after a restart
