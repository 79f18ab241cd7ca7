"""What a tenant cannot get past the cluster role."""

import json

import pytest

from koordlet.api import keys
from lab.cluster import fleet
from lab.process import LabError
from tests.role.test_quotas import of, shows
from tests.role.test_webhooks import admitted
from tests.support.cluster import PODS
from tests.support.pods import LSR
from tests.support.role import PATIENT_S, QUOTAS
from tests.support.waiting import becomes


def test_a_quota_counts_gpus_whatever_the_webhook_renames_them_to(cluster):
    cluster.add_nodes(only=(16, 4))
    cluster.create(fleet.quota("vision", {keys.GPU: "100"}, {keys.GPU: "100"}))
    cluster.place("first", {keys.GPU: 100}, of("vision"))
    cluster.refuse(
        f"vision uses {keys.GPU} 100 of its max 100", "second", {keys.GPU: 100}, of("vision")
    )
    becomes(
        lambda: cluster.api.request("GET", f"{QUOTAS}/vision").get("status"),
        {"used": {keys.GPU: "100"}},
        PATIENT_S,
    )


def test_a_resize_stays_within_its_quota(cluster):
    def resize(cpus):
        resources = {side: {"cpu": str(cpus)} for side in ("requests", "limits")}
        patch = json.dumps({"spec": {"containers": [{"name": "main", "resources": resources}]}})
        cluster.api.kubectl("patch", "pod", "app", "--subresource=resize", "-p", patch)

    cluster.add_nodes(only=(16, 0))
    cluster.create(fleet.quota("web", {"cpu": 4}, {"cpu": 4}))
    cluster.place("app", {"cpu": 2}, of("web"))
    with pytest.raises(LabError, match="web uses cpu 2 of its max 4, and 10 more is wanted"):
        resize(12)
    resize(4)
    shows(cluster, web=(4, 4, 4))
    relabel = cluster.api.request("PATCH", f"{PODS}/app", {"metadata": {"labels": of("none")}})
    assert "cannot change" in relabel["message"]


def test_a_pod_waits_until_the_quota_that_it_names_is_open_to_its_namespace(cluster):
    cluster.add_nodes(only=(16, 0))
    theirs = fleet.quota("theirs", {}, {"cpu": 4})
    path = QUOTAS.replace("default", "kube-public")
    theirs["metadata"]["namespace"] = "kube-public"
    cluster.create(theirs)
    try:
        cluster.refuse("may not be named from this namespace", "guest", {"cpu": 1}, of("theirs"))
        unstoppable = fleet.pod("p", {"cpu": 1}, of("theirs"), nodeName="only")
        assert "may not be named" in admitted(cluster, unstoppable)["message"]
        opened = {"metadata": {"annotations": {keys.QUOTA_ALLOWED_NAMESPACES: '["default"]'}}}
        cluster.api.request("PATCH", f"{path}/theirs", opened)
        assert cluster.bound("guest").node == "only"
    finally:
        cluster.api.request("DELETE", f"{path}/theirs")


def test_a_pod_that_needs_our_scheduler_gets_it_or_is_refused(cluster):
    def answer(requests, labels=None, **spec):
        pod = admitted(cluster, fleet.pod("p", requests, labels, **spec))
        return pod.get("message") or pod["spec"]["schedulerName"]

    for asking in (({"cpu": 2}, LSR), ({keys.GPU: 50},), ({"kubernetes.io/rdma": 1},)):
        assert answer(*asking, schedulerName="") == "koord-scheduler"
        assert answer(*asking, schedulerName="volcano").endswith("it names the scheduler volcano")
        assert "in place of nodeName" in answer(*asking, nodeName="only")
    for plain in ({"cpu": 2}, {"nvidia.com/gpu": 1}):
        assert answer(plain, schedulerName="") == "default-scheduler"
        assert answer(plain, schedulerName="volcano") == "volcano"
    assert answer({"cpu": 2}, LSR | {keys.STANDS_FOR: "x"}, schedulerName="") == "koord-scheduler"
