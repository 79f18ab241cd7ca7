"""The stock scheduler with the extender: where pods go, and what they are told."""

import pytest

from lab.cluster import fleet
from tests.support import placing
from tests.support.cluster import NAMESPACE, PODS, ClusterNode
from tests.support.placing import CARDS, GPU, S
from tests.support.pods import LSR
from tests.support.waiting import becomes

ONE_ZONE = {f"{S}numa-topology-spec": {"numaTopologyPolicy": "SingleNUMANode"}}
SMALL = {"cpu": 1, "memory": "1Gi"}


def with_plugin(name, cards=8):
    return fleet.node(name, 32, more={CARDS: str(cards)})


def test_a_pod_goes_where_its_numa_and_device_needs_fit(cluster):
    cluster.add_nodes(narrow=(32, 4), wide=(32, 8), plain=(64, 0))
    got = cluster.place("trainer", {"cpu": 8, "memory": "8Gi", GPU: 400}, LSR, ONE_ZONE)
    assert got.node == "wide"
    assert got.zones == [0]
    assert got.cpus == {*range(8)}
    assert got.gpus == {0, 1, 2, 3}
    switch = {f"{S}device-allocate-hint": {"gpu": {"requiredTopologyScope": "PCIe"}}}
    got = cluster.place("pair", {GPU: 200}, None, switch)
    assert got.node == "wide"
    assert got.gpus == {4, 5}  # cards are packed
    spread = [{"maxSkew": 1, "topologyKey": "name", "whenUnsatisfiable": "ScheduleAnyway"}]
    cluster.place("scored", {"cpu": 1}, topologySpreadConstraints=spread)
    scrape = cluster.replica.scrape()
    for verb in ("filter", "prioritize", "bind"):
        assert scrape.get("koordlet_extender_duration_seconds_count", verb=verb) >= 1


def test_a_pending_pod_is_told_why_and_starts_when_there_is_room(cluster):
    cluster.add_nodes(only=(16, 4))
    cluster.api.add_node("bare", {"cpu": "64", "memory": "64Gi"})
    cluster.place("first", {"cpu": 6}, LSR, ONE_ZONE)
    cluster.place("second", {"cpu": 6}, LSR, ONE_ZONE)
    message = cluster.refuse("NUMA node 0 has 2 CPUs (6-7)", "third", {"cpu": 4}, LSR, ONE_ZONE)
    assert "bare: it has no NodeResourceTopology; is its koordlet up?" in message
    cluster.delete("second")
    assert cluster.bound("third").zones == [1]


def test_a_hot_or_silent_node_is_avoided_and_used_again_once_it_cools(cluster):
    cluster.add_nodes(hot=(16, 0), silent=(16, 0))
    cluster.measure("hot", 11)
    cluster.measure("silent", 0, age_s=600)
    cluster.add_nodes(busy=(16, 0), idle=(16, 0))
    cluster.measure("busy", 8)
    cluster.measure("idle", 1)
    cluster.refuse(
        "its NodeMetric is over 3m0s old", "late", SMALL, nodeSelector={"name": "silent"}
    )
    words = "with this pod it would be 74%, and usageThresholds allows 65%"
    cluster.refuse(words, "eager", SMALL, nodeSelector={"name": "hot"})
    assert cluster.place("free", SMALL).node == "idle"
    cluster.measure("hot", 2)  # kube-scheduler does not watch this
    assert cluster.bound("eager").node == "hot"


def test_pods_in_flight_count_before_they_are_measured(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.measure("only", 0)
    for name in "abc":
        cluster.place(name, {"cpu": 4})  # each is taken to use 3.4 CPUs
    cluster.refuse("it would be 69%", "d", {"cpu": 1})


@pytest.mark.quick
def test_the_node_honours_what_the_bind_wrote(cluster, stopped, runtime, cgroups):
    node = ClusterNode(cluster.api, "real", stopped, runtime, cgroups)
    node.start("--kube-resync-interval=300ms")
    becomes(lambda: bool(node.get("NodeResourceTopology")), True)
    assert "LocalAllocation" in _switched_off(node)
    got = cluster.place("db", {"cpu": 2, "memory": "1Gi"}, LSR)
    reply = node.run(got.obj, "")
    assert len(got.cpus) == 2
    assert reply.linux.resources.cpu.cpus == f"{min(got.cpus)}-{max(got.cpus)}"

    cluster.close()  # as when the chart's value is turned off
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/koord-scheduler"
    cluster.api.request("DELETE", lease)
    becomes(lambda: "LocalAllocation" in _switched_off(node), False, 30)


def _switched_off(node):
    features = node.daemon.report("doctor")["features"]
    return {feature["feature"] for feature in features if not feature["enforced"]}


def test_a_malformed_pod_fails_alone(cluster):
    cluster.add_nodes(only=(16, 4))
    bad = fleet.pod("bad", SMALL, None, {f"{S}reservation-affinity": "{name: r"})
    bad["metadata"]["namespace"] = "kube-system"  # where no webhook turns it away
    cluster.create(bad)
    path = "/api/v1/namespaces/kube-system/pods/bad"
    told = f"the pod is malformed (only: annotation {S}reservation-affinity: not JSON"
    becomes(lambda: told in str(cluster.api.request("GET", path)["status"]), True)
    assert cluster.place("good", SMALL).node == "only"
    cluster.api.request("DELETE", path)


def test_a_failed_bind_releases_what_it_held(cluster):
    cluster.add_nodes(only=(16, 4))
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": "request.name != 'doomed'", "message": "no, not this one"}],
    }
    about = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "doom"}}
    base = f"/apis/{about['apiVersion']}/validatingadmissionpolic"
    cluster.api.create(f"{base}ies", about | {"spec": policy})
    binding = {"policyName": "doom", "validationActions": ["Deny"]}
    cluster.api.create(f"{base}ybindings", about | {"spec": binding})
    trial = {"metadata": {"name": "doomed"}, "target": {"name": "only"}}
    becomes(lambda: cluster.api.request("POST", f"{PODS}/doomed/binding", trial)["code"], 422)

    cluster.refuse("no, not this one", "doomed", {GPU: 400})
    assert cluster.place("next", {GPU: 400}).gpus == {0, 1, 2, 3}
    assert cluster.replica.scrape().get("koordlet_extender_binds_total", result="failed") >= 1


def test_the_schedulers_own_preemption_takes_victims_whose_cards_suit(cluster):
    cluster.add_nodes(only=(16, 4))
    for name, level in zip("abcd", ("free", "mid", "free", "mid"), strict=True):
        spec = {"priorityClassName": f"koord-{level}", "terminationGracePeriodSeconds": 0}
        assert cluster.place(name, {GPU: 100}, **spec).gpus == {"abcd".index(name)}
    switch = {f"{S}device-allocate-hint": {"gpu": {"requiredTopologyScope": "PCIe"}}}
    # By amounts a and c would do, but their cards are on two switches.
    got = cluster.place("vip", {GPU: 200}, None, switch, priorityClassName="koord-prod")
    left = [name for name in "abcd" if cluster.pod(name)["kind"] == "Pod"]
    assert left in (["a", "b"], ["c", "d"])
    assert got.gpus == ({2, 3} if left == ["a", "b"] else {0, 1})
    assert cluster.replica.scrape().get("koordlet_extender_duration_seconds_count", verb="preempt")


@pytest.mark.scoring(placing.FIT_PLUS)
def test_the_posts_fit_plus_packs_gpus_and_spreads_the_rest(cluster):
    cluster.add_nodes(**{name: with_plugin(name) for name in "abc"})
    trainers = [cluster.place(f"gpu-{n}", SMALL | {CARDS: 2}).node for n in range(4)]
    assert len(set(trainers)) == 1
    others = [cluster.place(f"cpu-{n}", {"cpu": 4, "memory": "4Gi"}).node for n in range(2)]
    assert {*trainers, *others} == {"a", "b", "c"}


@pytest.mark.scoring(placing.SCARCE)
def test_the_posts_scarce_resource_keeps_other_pods_off_gpu_nodes(cluster):
    cluster.add_nodes(plugin=with_plugin("plugin"), ours=(32, 8), small=(8, 0))
    assert {cluster.place(f"cpu-{n}", {"cpu": 2}).node for n in range(4)} == {"small"}
    assert cluster.place("overflow", {"cpu": 2}).node != "small"
    assert cluster.place("gpu", {CARDS: 1}).node == "plugin"


@pytest.mark.scoring(placing.NUMA_MOST)
def test_the_posts_numa_strategy_fills_a_node_and_its_zones_in_turn(cluster):
    policy = {"node.koordinator.sh/numa-topology-policy": "SingleNUMANode"}
    cluster.add_nodes(**{name: fleet.node(name, 16, labels=policy) for name in "ab"})
    wants = {"cpu": 2, "memory": "4Gi"}
    got = [cluster.place(f"p{n}", wants) for n in range(4)]
    # The zone is full. An empty one scores the same on either node, so this pod names its own.
    got.append(cluster.place("p4", wants, nodeSelector={"name": got[0].node}))
    assert len({placed.node for placed in got}) == 1
    assert [placed.zones for placed in got] == [[0]] * 4 + [[1]]
    cluster.refuse("NUMA policy SingleNUMANode", "wide", {"cpu": 9})
