"""A pod gains nothing by its own words, and one that is refused does not stay stuck."""

import signal

from koordlet.api import keys
from tests.cluster.test_outages import why_unready, without
from tests.support.cluster import PODS
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.pods import LSR, scheduling, wanting
from tests.support.waiting import becomes, stays

EVERY_GPU = wanting(main={"gpu": 200})


def owned_by(uid):
    about = {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
    return [about | {"name": uid, "uid": uid, "controller": True}]


def cards(reply):
    return {one.key: one.value for one in reply.env}.get("NVIDIA_VISIBLE_DEVICES")


def test_an_amount_that_we_cannot_read_does_not_let_the_annotation_grant_devices(node):
    FakeDriver(node.daemon.home / "driver").install(2)
    node.start()
    resources = {"requests": {"ephemeral-storage": "0"}, "limits": {"ephemeral-storage": "10E"}}
    spec = {"containers": [{"name": "main", "image": "x", "resources": resources}]}
    metadata = {"name": "thief", "annotations": EVERY_GPU}
    thief = node.api.create(PODS, {"metadata": metadata, "spec": spec | {"nodeName": node.name}})
    assert cards(node.run(thief)) is None


def test_while_the_api_server_is_away_only_a_pod_that_asks_by_annotation_waits(node, api):
    FakeDriver(node.daemon.home / "driver").install(2)
    with without(api, "watch"):
        node.start(ready=False)
        becomes(lambda: "to watch pods" in why_unready(node), True)
        thief = node.add_pod("thief", {}, annotations=EVERY_GPU)
        plain = node.add_pod("plain", {})
        results = scheduling(device_allocated={"gpu": [{"minor": 1}]})
        placed = node.add_pod("placed", {keys.GPU: "100"}, annotations=results)
        api.signal(signal.SIGSTOP)
        try:
            assert "waiting for the API server" in node.run(thief)
            assert cards(node.run(plain)) is None
            assert cards(node.run(placed)) == "1"
        finally:
            api.signal(signal.SIGCONT)
    becomes(lambda: why_unready(node), "ok\n", timeout_s=30)
    assert cards(node.run(thief)) is None


def test_a_refused_pod_is_failed_once_no_holder_is_terminating(node, api):
    def phase(name):
        return node.pod(name)["status"]["phase"]

    FakeDriver(node.daemon.home / "driver").install(1)
    node.start()
    node.run(node.add_pod("holder", {keys.GPU: "100"}))
    node.run(node.add_pod("db", {"cpu": "2", "memory": "1Gi"}, LSR), "")
    api.request("DELETE", f"{PODS}/db?gracePeriodSeconds=600")
    for name, owners in (("bare", []), ("replica", owned_by("a"))):
        assert "GPU 0" in node.run(node.add_pod(name, {keys.GPU: "100"}, ownerReferences=owners))
    stays(lambda: phase("replica"), "Pending", 7)

    node.runtime.notify("StopPodSandbox", node.running.pop("db")[0])
    becomes(lambda: phase("replica"), "Failed", 30)
    status = node.pod("replica")["status"]
    assert status["reason"] == "AllocationRefused"
    assert "GPU 0 is taken" in status["message"]
    assert keys.REJECTED_AT in node.pod("replica")["metadata"]["annotations"]
    assert phase("bare") == "Pending"
