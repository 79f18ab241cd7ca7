"""Replicas, their Lease, and who may talk to the extender."""

import http.client
import json
import random
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from lab.cluster import cluster_role, fleet
from lab.cluster.cluster_role import Replica
from lab.process import LabError, eventually, free_port
from tests.support.cluster import LEASES, NAMESPACE, PODS
from tests.support.descheduler import descheduling
from tests.support.placing import GPU, PREEMPTION, Placed, assert_nothing_is_given_twice, plugin
from tests.support.pods import LSR
from tests.support.role import OWN_PODS
from tests.support.waiting import becomes, stays

QUICK = "--lease-duration=6s"


def post(port, verb, body, tls=None):
    link = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    if tls:
        link = http.client.HTTPSConnection("127.0.0.1", port, timeout=30, context=tls)
    with closing(link):
        link.request("POST", f"/{verb}", body if isinstance(body, bytes) else json.dumps(body))
        reply = link.getresponse()
        return reply.status, json.loads(reply.read())


def order(pod, node):
    meta = pod["metadata"]
    return {"PodName": meta["name"], "PodNamespace": "default", "PodUID": meta["uid"], "Node": node}


def client_context(api, *, with_certificate=True):
    files = cluster_role.save_client_files(api, api.root)
    context = ssl.create_default_context(cafile=files["caFile"])
    if with_certificate:
        context.load_cert_chain(files["certFile"], files["keyFile"])
    return context


def bound_pods(cluster):
    listed = cluster.api.request("GET", PODS)["items"]
    return [Placed(pod) for pod in listed if "nodeName" in pod["spec"]]


def test_of_binds_that_race_for_the_last_cards_only_as_many_win(cluster):
    cluster.add_nodes(only=(16, 4))
    cluster.place("first", {"cpu": 1})  # by now the node is known
    wants = {"cpu": 2, GPU: 100}
    nowhere = {"name": "none"}  # so that the scheduler leaves the binds to us
    pods = [cluster.create(fleet.pod(f"p{n}", wants, LSR, nodeSelector=nowhere)) for n in range(24)]
    tls = client_context(cluster.api)
    with ThreadPoolExecutor(24) as threads:
        answers = list(
            threads.map(lambda p: post(cluster.port, "bind", order(p, "only"), tls), pods)
        )
    errors = [answer["Error"] for _, answer in answers if answer["Error"]]
    assert len(errors) == 20
    assert all(error.startswith("only no longer suits: too little") for error in errors)
    assert_nothing_is_given_twice(placed := bound_pods(cluster))
    assert sorted(gpu for pod in placed for gpu in pod.gpus) == [0, 1, 2, 3]


def test_nothing_is_given_twice_when_leaders_are_killed_and_frozen_in_a_burst(cluster):
    cluster.add_nodes(**{f"n{n}": (64, 8) for n in range(8)})
    rng = random.Random(7)
    api = cluster.api
    gated = {"schedulingGates": [{"name": "wait"}]}
    for n in range(120):
        wants = {"cpu": rng.choice([1, 2, 4]), GPU: rng.choice([25, 50, 50])}
        cluster.create(fleet.pod(f"p{n}", wants, LSR, **gated))
    cluster.close()
    second_port = free_port()  # a frozen process would keep the first

    def release(numbers):
        for n in numbers:
            api.request("PATCH", f"{PODS}/p{n}", {"spec": {"schedulingGates": None}})

    def binds(replica):
        return replica.scrape().get("koordlet_extender_binds_total", result="bound") or 0

    with Replica(api, cluster.port, QUICK) as first, Replica(api, cluster.port, QUICK) as second:
        assert first.leads() is True
        assert second.leads() is False
        with ThreadPoolExecutor(1) as thread:
            thread.submit(release, range(120))
            eventually(lambda: binds(first) >= 20, 60)
            first.kill()
        assert len(bound_pods(cluster)) < 120
        becomes(lambda: len(bound_pods(cluster)), 120, 90)
        assert_nothing_is_given_twice(placed := bound_pods(cluster))
        assert all(pod.cpus and pod.gpus for pod in placed)

        with Replica(api, second_port, QUICK) as third:
            late = fleet.pod("late", {GPU: 25}, schedulerName="none")
            late["metadata"]["namespace"] = NAMESPACE  # no webhook is up
            asked = order(cluster.create(late), "n0") | {"PodNamespace": NAMESPACE}
            second.process.send_signal(signal.SIGSTOP)
            try:
                eventually(third.leads, 60)
            finally:
                second.process.send_signal(signal.SIGCONT)
            try:
                assert post(cluster.port, "bind", asked, client_context(api))[1]["Error"]
            except OSError:
                assert not second.leads()
            becomes(lambda: "standing by" in second.log().partition("lost the Lease")[2], True)
            assert "nodeName" not in api.request("GET", f"{OWN_PODS}/late")["spec"]
        eventually(second.leads, 30)
        assert "internal fault" not in second.log()


def test_a_standby_reads_ahead_of_a_late_leader_and_still_sees_what_came_after(cluster):
    cluster.add_nodes(n0=(8, 4))
    cluster.close()
    api = cluster.api
    port = free_port()
    lease = "--lease-duration=12s"

    def create(name):
        pod = fleet.pod(name, {GPU: 400}, schedulerName="none")
        pod["metadata"]["namespace"] = NAMESPACE  # no webhook is up
        return cluster.create(pod)

    def bind(pod, port):
        asked = order(pod, "n0") | {"PodNamespace": NAMESPACE}
        return post(port, "bind", asked, client_context(api))[1]["Error"]

    def times_read_ahead():
        return standby.log().count("has read the cluster ahead")

    with Replica(api, cluster.port, lease) as leader, Replica(api, port, lease) as standby:
        first = create("first")
        second = create("second")
        leader.process.send_signal(signal.SIGSTOP)
        try:
            becomes(times_read_ahead, 1, 30)
        finally:
            leader.process.send_signal(signal.SIGCONT)
        stays(standby.leads, False, 4)

        assert bind(first, cluster.port) == ""
        leader.kill()
        becomes(times_read_ahead, 2, 30)
        api.request("DELETE", f"{OWN_PODS}/first?gracePeriodSeconds=0")
        assert standby.leads() is False
        eventually(standby.leads, 30)
        assert bind(second, port) == ""
        assert "no longer suits" in bind(create("third"), port)
        assert "internal fault" not in standby.log()


def test_a_deleted_lease_is_not_taken_up_at_once(cluster):
    cluster.close()
    with Replica(cluster.api, cluster.port, QUICK) as replica:
        cluster.api.request("DELETE", lease := f"{LEASES}/koord-scheduler")
        becomes(replica.leads, False)
        stays(lambda: cluster.api.request("GET", lease)["kind"], "Status", 1)
        becomes(replica.leads, True, 30)


def test_the_leader_moves_the_services_label_to_its_own_pod(cluster):
    cluster.close()
    label = {"scheduling.koordinator.sh/leader": "koordlet-cluster"}
    for name, labels in (("old", label), ("new", {})):
        replica_pod = fleet.pod(name, {}, labels, schedulerName="none")
        cluster.create(
            replica_pod | {"metadata": replica_pod["metadata"] | {"namespace": NAMESPACE}}
        )
    service = f"/api/v1/namespaces/{NAMESPACE}/services/koordlet-cluster-leader"
    assert cluster.api.request("GET", service)["spec"]["selector"] == label

    def labelled():
        pods = cluster.api.request("GET", OWN_PODS)["items"]
        return [pod["metadata"]["name"] for pod in pods if pod["metadata"].get("labels") == label]

    with Replica(cluster.api, cluster.port, environment={"POD_NAME": "new"}):
        becomes(labelled, ["new"])


def test_off_loopback_only_the_schedulers_certificate_gets_in(cluster):
    asked = {"Pod": cluster.create(fleet.pod("p", {}, schedulerName="none")), "NodeNames": []}
    assert post(cluster.port, "filter", asked, client_context(cluster.api))[0] == 200
    for tls in (None, client_context(cluster.api, with_certificate=False)):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            post(cluster.port, "filter", asked, tls)


def test_on_loopback_it_speaks_plain_http_and_takes_whole_nodes_and_bad_requests(cluster):
    cluster.add_nodes(small=(8, 0), large=(32, 0))
    pod = cluster.create(fleet.pod("p", {"cpu": 16}, schedulerName="none"))
    cluster.close()
    with Replica(cluster.api, port := free_port(), f"--extender-addr=127.0.0.1:{port}") as replica:
        nodes = cluster.api.request("GET", "/api/v1/nodes")
        _, answer = post(port, "filter", {"Pod": pod, "Nodes": nodes})
        assert [node["metadata"]["name"] for node in answer["Nodes"]["items"]] == ["large"]
        assert answer["FailedAndUnresolvableNodes"] == {"small": "too little cpu is free"}
        _, answer = post(port, "prioritize", {"Pod": pod, "NodeNames": ["large", "unknown"]})
        assert [(entry["Host"], 0 < entry["Score"] <= 10) for entry in answer] == [
            ("large", True),
            ("unknown", False),
        ]
        for verb in ("filter", "prioritize", "preempt", "bind"):
            for body in (
                b"",
                b"[]",
                b"{}",
                b'{"Pod": {}}',
                b'{"Pod": {"metadata": 1}}',
                b"[" * 9999,
            ):
                status, answer = post(port, verb, body)
                assert status == 400
                assert answer["Error"].startswith(f"malformed {verb}")
        gone = order(pod, "large") | {"PodUID": "another"}
        assert post(port, "bind", gone) == (200, {"Error": "the pod is gone"})
        assert "internal fault" not in replica.log()


EVICTING = {"enablePreemption": True, "monitorAllQuotas": True}
THRESHOLDS = {"highThresholds": {"cpu": 60}, "lowThresholds": {"cpu": 30}}
EVERY_REPLICAS_LOOPS = {"certificates", "event-recorder", "leader-election", "leadership"}
LEADERS_LOOPS = {
    *("extender", "advance-cache", "scan-unschedulable-pods", "activate-pods", "preempt"),
    *("reservations", "activate-gangs", "gang-gates", "gang-status"),
    *("built-in-quotas", "quota-profiles", "scan-quotas", "quota-status"),
    *("preempt-in-quotas", "reclaim-quotas", "migrations", "low-node-load", "amplify-nodes"),
    *("activate-waiters", "evict-for-waiters", "report-ignored-annotations"),
}


def loops_of(replica):
    """Return the state of each loop, by name."""
    *checks, _ = replica.get("/healthz?verbose")[1].splitlines()
    return dict(line[3:].split() for line in checks)


@pytest.mark.scoring(
    f"{plugin('ElasticQuota', EVICTING)}\n---{PREEMPTION}", descheduling({}, THRESHOLDS)
)
def test_every_loop_shows_in_the_health_checks_and_the_metrics(cluster):
    loops = loops_of(cluster.replica)
    informers = {name for name in loops if name.startswith("watch-")}
    assert loops.keys() - informers == EVERY_REPLICAS_LOOPS | LEADERS_LOOPS | {"ca-bundle"}
    assert {"watch-pods", "watch-reserve-pods", "watch-webhook-namespaces"} <= informers
    assert set(loops.values()) == {"ok"}
    healthy = cluster.replica.scrape().by("controller", "koordlet_controller_healthy")
    assert healthy == dict.fromkeys(loops, 1)
    with Replica(cluster.api, cluster.port) as standby:
        assert loops_of(standby).keys() == EVERY_REPLICAS_LOOPS


def test_a_leader_whose_port_is_in_use_exits_with_one_line_and_releases_the_lease(cluster):
    cluster.close()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        line = f"koordlet: --extender-addr 127.1:{port}: Address already in use"
        with pytest.raises(LabError, match=line) as failure, Replica(cluster.api, port):
            pass
    assert "Traceback" not in str(failure.value)
    assert not cluster.api.request("GET", f"{LEASES}/koord-scheduler")["spec"].get("holderIdentity")
