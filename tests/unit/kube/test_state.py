"""What is remembered of the cluster, and when what was published is taken back."""

import asyncio
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.api.policy import Policy, parse_policy
from koordlet.cli.clustering import recall
from koordlet.kube import memory, pods, policy, publisher, slim
from koordlet.kube.client import NODE, POD
from koordlet.kube.context import ClusterOptions, Context
from koordlet.kube.view import View
from koordlet.model.cluster import Neighbours, UsageReport, Use
from koordlet.model.node import Mode
from koordlet.model.sample import Amount
from tests.support.model import a_node, a_pod
from tests.support.pods import wanting

FORMAT_1 = Path(__file__).with_name("cluster-format-1.json")


class Local(SimpleNamespace):
    def learn(self, **news):
        self.node = replace(self.node, **news)


def test_format_1_opens_whole():
    async def opened():
        view = View(local := Local(node=a_node()), recall(FORMAT_1), Policy())
        return local.node.policy, view.find(replace(a_pod(), name="job"))

    remembered = recall(FORMAT_1)
    read, job = asyncio.run(opened())
    assert remembered.neighbours == Neighbours(manager=True)
    assert read.colocation.enable is True
    assert job.requests == {keys.BATCH_CPU: 500}
    stored, again = map(msgspec.json.decode, (FORMAT_1.read_bytes(), remembered.encode()))
    assert again == stored | {"dra_devices": [], "dra_claims": {}}


def test_a_damaged_file_is_kept_and_a_newer_one_refused(tmp_path):
    (path := tmp_path / "cluster").write_bytes(FORMAT_1.read_bytes()[:-9])
    assert recall(path) == memory.Memory()
    assert (tmp_path / "cluster.damaged").exists()
    path.write_text('{"format": 2}')
    with pytest.raises(RefusedError, match="has format 2"):
        recall(path)


def whole_pod(annotations=None, **requests):
    meta = {"name": "p", "namespace": "default", "uid": "api", "annotations": annotations or {}}
    return {
        "metadata": meta,
        "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]},
    }


def test_a_static_pod_goes_by_its_mirrors_hash_and_an_unreadable_amount_costs_only_itself():
    assert pods.listed(slim.pod(whole_pod({keys.CONFIG_MIRROR: "hash"}))).pod.uid == "hash"
    odd = pods.listed(slim.pod(whole_pod(wanting(main={"gpu": 800}), cpu="2", memory="10E"))).pod
    assert odd.requests == {"cpu": 2000}
    assert odd.warnings[0].endswith("got '10E'; that amount is ignored")


def test_a_bad_key_of_any_object_falls_back_alone():
    old = {
        "metadata": {"name": "n", "annotations": {keys.NODE_RESERVATION: '{"reservedCPUs": "0"}'}}
    }
    labels = {keys.NUMA_POLICY: "Sometimes", "zone": "a"}
    new = {"metadata": {"name": "n", "labels": labels, "annotations": {keys.NODE_RESERVATION: "{"}}}
    good, problems = policy.vetted("Node", new, old)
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
                view.change(NODE, reserving(cpus), is_gone=False)
            await asyncio.sleep(0)
            return reserving("0")

        view = View(Local(node=a_node()), memory.Memory(), Policy())
        view.set_object(NODE, reserving(""))
        await view.take_answer(NODE, slow_answer())
        return view.node["metadata"]["annotations"]

    assert asyncio.run(reserved()) == reserving(expected)["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("watched", "expected"), [([], [1000]), ([False], [2000]), ([False, True], [])]
)
def test_a_fetched_pod_counts_unless_the_watch_has_told_of_it_or_of_its_end(watched, expected):
    async def requests():
        view = View(Local(node=a_node(), relist=lambda uid: None), memory.Memory(), Policy())
        for is_gone in watched:
            view.change(POD, whole_pod(cpu="2"), is_gone=is_gone)
        await asyncio.sleep(0)
        view.take_fetched(pods.listed(slim.pod(whole_pod(cpu="1"))))
        return [one.pod.requests["cpu"] for one in view.pods.values()]

    assert asyncio.run(requests()) == expected


def test_batch_and_mid_are_withdrawn_when_metrics_go_stale_and_return_with_them(monkeypatch):
    clock = SimpleNamespace(now_s=0)
    amounts = {"cpu": "8", "memory": "1Gi"}
    monkeypatch.setattr(publisher, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    node = {"metadata": {"name": "n", "annotations": {}}, "status": {"capacity": amounts}}
    reports = [UsageReport(Use(Amount(1, 0)), Use(Amount(1, 0)))]

    class Server(Context):
        async def aside(self, call, *args, **kwargs):
            return call(*args, **kwargs)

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
        view = View(local := Local(node=a_node()), recall(FORMAT_1), Policy())
        view.set_object(NODE, msgspec.json.decode(msgspec.json.encode(node)))
        view.heard.add(POD)
        view.has_heard_of_dra = True
        options = ClusterOptions("n", "", "", Mode.AUTO, False, True, False, True, 300)
        context = Server(options, None, None, local, view, Neighbours())
        meter = publisher.Meter(context, measure)
        found = []
        steps = meter.step, publisher.Publisher(context, meter).step
        for clock.now_s, reports[0] in moments:
            for step in steps:
                await step()
            found.append(amounts.get(keys.BATCH_CPU))
        return found

    fresh = reports[0]
    moments = (0, fresh), (890, None), (910, None), (970, fresh)
    assert asyncio.run(offered_at(*moments)) == ["3800", "3800", None, "3800"]
    assert asyncio.run(offered_at((980, None), (1900, None))) == ["3800", None]  # after a restart
