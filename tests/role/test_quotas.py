"""Elastic quotas behind the real scheduler."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from koordlet.api import keys
from lab.cluster import fleet
from lab.koordlet import COMMAND
from lab.process import LabError, run
from lab.release import manifests
from tests.role.test_leaders import client_context, order, post
from tests.support.cluster import NAMESPACE, PODS
from tests.support.placing import plugin
from tests.support.role import PATIENT_S, QUOTA_PROFILES, QUOTAS
from tests.support.waiting import becomes, stays

PARENT = {keys.QUOTA_IS_PARENT: "true"}
FIRM = {keys.QUOTA_PREEMPTIBLE: "false"}
EVICTING = {"monitorAllQuotas": True, "delayEvictTime": "1s", "enablePreemption": True}
evicting = pytest.mark.scoring(plugin("ElasticQuota", EVICTING | {"ignorePodOverhead": True}))


def quota(name, least, most, labels=None, notes=None):
    return fleet.quota(name, {"cpu": least}, {"cpu": most}, labels, notes)


def of(name):
    return {keys.QUOTA_NAME: name}


def below(name):
    return {keys.QUOTA_PARENT: name}


def add(cluster, team, count, cpus=2, labels=None, prefix="", **spec):
    names = [f"{prefix or team}{n}" for n in range(count)]
    labels = of(team) | (labels or {})
    spec = spec | {"terminationGracePeriodSeconds": 0}
    cluster.create(*(fleet.pod(name, {"cpu": cpus}, labels, **spec) for name in names))
    return names


def figures(cluster, name, path=QUOTAS):
    """Its runtime, request and use, of CPUs."""
    obj = cluster.api.request("GET", f"{path}/{name}")
    notes = obj["metadata"]["annotations"]
    reported = [json.loads(notes[key]) for key in (keys.QUOTA_RUNTIME, keys.QUOTA_REQUEST)]
    return tuple(int(amounts.get("cpu", 0)) for amounts in (*reported, obj["status"]["used"]))


def shows(cluster, **expected):
    becomes(lambda: {name: figures(cluster, name) for name in expected}, expected, PATIENT_S)


def counts(cluster, *teams):
    running = cluster.running()
    return [sum(name.rstrip("0123456789") == team for name in running) for team in teams]


def test_a_tree_lends_by_weight_up_to_max_and_is_shown_from_its_root(cluster):
    cluster.add_nodes(only=(32, 0))
    cluster.create(
        quota("org", 12, 24, PARENT),
        quota("a", 2, 24, below("org"), {keys.QUOTA_WEIGHT: {"cpu": 1}}),
        quota("b", 6, 24, below("org"), {keys.QUOTA_WEIGHT: {"cpu": 3}}),
        quota("idle", 4, 8, below("org")),
        quota("miser", 6, 8, {keys.QUOTA_LENDS: "false"}),
    )
    cluster.place("stray", {"cpu": 2}, of("no-such-quota"))
    held = {"schedulingGates": [{"name": "test"}]}  # so that neither is served first
    names = add(cluster, "a", 10, **held) + add(cluster, "b", 10, **held)
    shows(cluster, org=(24, 40, 0), a=(6, 20, 0), b=(18, 20, 0), idle=(0, 0, 0), miser=(6, 6, 0))
    cluster.api.requests(("PATCH", f"{PODS}/{n}", {"spec": {"schedulingGates": []}}) for n in names)
    shows(cluster, org=(24, 40, 24), a=(6, 20, 6), b=(18, 20, 18))
    waiting = min(set(names) - cluster.running())
    cluster.pending(waiting, "its quota is short")

    own_quotas = QUOTAS.replace("default", NAMESPACE)
    becomes(lambda: figures(cluster, "koordinator-root-quota", own_quotas), (30, 30, 24))
    becomes(lambda: figures(cluster, "koordinator-default-quota", own_quotas)[2], 2)
    printed = run(*COMMAND, "quota", f"--kubeconfig={cluster.api.kubeconfig}").splitlines()
    assert printed[0].split() == ["QUOTA", "RESOURCE", "MIN", "MAX", "RUNTIME", "REQUEST", "USED"]
    assert printed[1].split()[:2] == ["koordinator-root-quota", "cpu"]
    assert ["├─", "b", "cpu", "6", "24", "18", "20", "18"] in [line.split() for line in printed]
    assert (
        cluster.replica.scrape().get(
            "koordlet_cluster_quota", quota="b", figure="runtime", resource="cpu"
        )
        == 18
    )

    # The scheduler does not watch quotas, and would leave these pods for minutes.
    cluster.api.request("DELETE", f"{QUOTAS}/miser")
    cluster.api.request("PATCH", f"{QUOTAS}/org", {"spec": {"max": {"cpu": 28}}})
    shows(cluster, org=(28, 40, 28), a=(8, 20, 8), b=(20, 20, 20))


def test_the_example_is_taken_in_one_go_and_printed(cluster):
    cluster.api.kubectl(
        "create", "-f", str(manifests.DEPLOY.parent / "examples/cluster/quotas.yaml")
    )
    command = *COMMAND, "quota", f"--kubeconfig={cluster.api.kubeconfig}"
    (tree,) = json.loads(run(*command, "research", "-o", "json"))["quotas"]
    assert [(child["name"], child["min"]["cpu"]) for child in tree["children"]] == [
        ("speech", "10"),
        ("vision", "30"),
    ]
    with pytest.raises(LabError, match=r"exited 2: koordlet: there is no quota reserch.*research"):
        run(*command, "reserch")


def test_a_pod_is_charged_by_its_namespace_and_a_non_preemptible_one_within_min(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.create(quota("team", 4, 8, notes={keys.QUOTA_NAMESPACES: ["other", "default"]}))
    cluster.place("firm", {"cpu": 3}, FIRM)
    cluster.refuse("holds non-preemptible pods, of 4", "firmer", {"cpu": 2}, notes=FIRM)
    cluster.place("loose", {"cpu": 4})
    cluster.refuse("team uses cpu 7 of its max 8, and 2 more is wanted", "over", {"cpu": 2})
    cluster.place("no-cpu", {"memory": "1Gi"})
    cluster.create(quota("default", 0, 16))  # one that is named after its namespace comes first
    cluster.bound("over")


def test_bad_trees_are_rejected_with_the_cause(cluster):
    cluster.create(quota("top", 4, 8, PARENT), quota("mid", 3, 8, PARENT | below("top")))
    cluster.create(quota("leaf", 1, 8, below("mid"), {keys.QUOTA_NAMESPACES: ["x"]}))
    for obj, cause in (
        (quota("q", 9, 8), "min is above max: cpu 9 against 8"),
        (quota("q", "-1", 8), "spec.min: 'cpu': expected a quantity"),
        (quota("q", 1, 8, below("nowhere")), "its parent nowhere does not exist"),
        (quota("q", 0, 8, below("leaf")), "leaf needs the label"),
        (quota("q", 2, 8, below("top")), "children of top add up to cpu 5, above its own 4"),
        (fleet.quota("q", {}, {"cpu": 1, "memory": 1}, below("top")), "has a max for memory"),
        (quota("q", 0, 8, notes={keys.QUOTA_NAMESPACES: ["x"]}), "x belongs to leaf"),
        (quota("q", 0, 8, notes={keys.QUOTA_WEIGHT: "{"}), "shared-weight"),
    ):
        with pytest.raises(LabError, match="denied the request") as refusal:
            cluster.create(obj)
        assert cause in str(refusal.value)
    for method, body, cause in (
        ("PATCH", {"metadata": {"labels": below("mid")}}, "a cycle: top -> mid -> top"),
        ("PATCH", {"spec": {"min": {"cpu": 2}}}, "above its own 2"),
        ("DELETE", None, "top still has children, such as mid"),
    ):
        assert cause in cluster.api.request(method, f"{QUOTAS}/top", body)["message"]
    cluster.add_nodes(only=(16, 0))
    cluster.refuse("mid is a parent", "lost", {"cpu": 1}, of("mid"))


def test_each_profile_has_a_tree_of_its_own_nodes_and_its_pods_stay_there(cluster):
    for name, cpus in (("amd64", 32), ("arm64", 8), ("plain", 16)):
        cluster.add_nodes(**{name: fleet.node(name, cpus, labels={"kubernetes.io/arch": name})})
    for arch, more in (("amd64", {"resourceRatio": "0.5"}), ("arm64", {})):
        selector = {"matchLabels": {"kubernetes.io/arch": arch}}
        spec = {"quotaName": f"{arch}-root-quota", "nodeSelector": selector, **more}
        about = {"apiVersion": "quota.koordinator.sh/v1alpha1", "kind": "ElasticQuotaProfile"}
        cluster.create(about | {"metadata": {"name": f"{arch}-profile"}, "spec": spec})
    shows(cluster, **{"amd64-root-quota": (16, 0, 0), "arm64-root-quota": (8, 0, 0)})
    root = "koordinator-root-quota", QUOTAS.replace("default", NAMESPACE)
    becomes(lambda: figures(cluster, *root)[0], 32)

    most = {"cpu": 100, "memory": "1Ti"}
    cluster.create(fleet.quota("arm", {"cpu": 2}, most, below("arm64-root-quota")))
    shows(cluster, arm=(0, 0, 0))
    assert {cluster.bound(name).node for name in add(cluster, "arm", 4)} == {"arm64"}
    cluster.add_nodes(more=fleet.node("more", 8, labels={"kubernetes.io/arch": "arm64"}))
    assert cluster.place("fifth", {"cpu": 2}, of("arm")).node == "more"

    bad = {"spec": {"resourceRatio": "1.5"}}
    assert (
        "resourceRatio"
        in cluster.api.request("PATCH", f"{QUOTA_PROFILES}/arm64-profile", bad)["message"]
    )


def test_racing_binds_and_a_new_leader_charge_each_pod_once(cluster):
    cluster.add_nodes(only=(64, 0))
    cluster.create(quota("team", 0, 6))
    cluster.place("first", {"cpu": 2}, of("team"))
    pods = list(map(cluster.pod, add(cluster, "team", 16, schedulerName="none")))
    tls = client_context(cluster.api)

    def bind_all():
        with ThreadPoolExecutor(16) as threads:
            answers = threads.map(lambda p: post(cluster.port, "bind", order(p, "only"), tls), pods)
            return sum(not answer["Error"] for _, answer in answers)

    assert bind_all() == 2
    cluster.change_leader()
    assert bind_all() == 0
    cluster.delete("first")
    shows(cluster, team=(6, 32, 4))
    assert bind_all() == 1


def test_by_default_borrowed_quota_is_not_reclaimed_and_overhead_is_charged(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.create(quota("a", 4, 16), quota("b", 12, 16))
    cluster.place("heavy", {"cpu": 7}, of("a"), runtimeClassName=sandboxed(cluster))
    add(cluster, "b", 6)
    shows(cluster, a=(4, 8, 8), b=(12, 12, 8))
    stays(lambda: "heavy" in cluster.running(), True, 2)


def sandboxed(cluster):
    about = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "kata"}}
    obj = about | {"handler": "kata", "overhead": {"podFixed": {"cpu": "1"}}}
    cluster.api.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", obj)
    return "kata"


@evicting
def test_overhead_can_be_left_out(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.create(quota("a", 4, 4))
    cluster.place("heavy", {"cpu": 4}, of("a"), runtimeClassName=sandboxed(cluster))
    shows(cluster, a=(4, 4, 4))


@evicting
def test_reclaiming_evicts_the_least_important_and_never_the_non_preemptible(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.create(quota("a", 6, 16), quota("b", 10, 16))
    for prefix, count, labels, priority in (
        ("firm", 1, FIRM, "koord-free"),
        ("high", 2, {}, "koord-prod"),
        ("low", 5, {}, "koord-batch"),
    ):
        add(cluster, "a", count, 2, labels, prefix, priorityClassName=priority)
    shows(cluster, a=(16, 16, 16))
    add(cluster, "b", 2)
    becomes(lambda: counts(cluster, "firm", "high", "low", "b"), [1, 2, 3, 2], PATIENT_S)
    add(cluster, "b", 5, prefix="later")
    shows(cluster, a=(6, 6, 6), b=(10, 14, 10))
    assert counts(cluster, "firm", "high", "low") == [1, 2, 0]
    # The pod is both over a's runtime and in the way of b's min. Either may be noticed first.
    reason = cluster.events("low0")["LoanTakenBack"]
    assert re.search("the quota a is cpu . over its runtime|give the quota b its min", reason)


@evicting
def test_a_gang_goes_whole_once_its_budget_can_spare_it_and_only_once(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.create(quota("a", 0, 16), quota("b", 16, 16), fleet.pod_group("job", minMember=3))
    labels = of("a") | {keys.POD_GROUP: "job"}
    names = [f"whole{n}" for n in range(3)]
    cluster.create(*(fleet.pod(name, {"cpu": 4}, labels) for name in names))  # slow to leave
    becomes(cluster.running, set(names), PATIENT_S)
    cluster.start(*names)
    cluster.guard(labels, allowed=2)
    add(cluster, "b", 1, cpus=6)
    becomes(
        lambda: "the budget guard cannot spare 3 pods" in cluster.replica.log(), True, PATIENT_S
    )
    assert cluster.running() == set(names)

    cluster.guard(labels, allowed=3)
    cluster.change_leader()
    becomes(cluster.running, set(), PATIENT_S)
    cluster.change_leader()
    stays(
        lambda: sorted(name for name in cluster.evictions() if name in names), sorted(names * 2), 3
    )
    for name in names:
        cluster.delete(name)
    cluster.bound("b0")


@evicting
def test_a_pod_preempts_only_lower_priorities_of_its_own_quota(cluster):
    cluster.add_nodes(only=(32, 0))
    cluster.create(quota("a", 6, 6), quota("b", 6, 6))
    add(cluster, "b", 3, priorityClassName="koord-free")
    add(cluster, "a", 1, 2, FIRM, "firm", priorityClassName="koord-free")
    add(cluster, "a", 1, prefix="low", priorityClassName="koord-batch")
    add(cluster, "a", 1, prefix="mid", priorityClassName="koord-mid")
    shows(cluster, a=(6, 6, 6), b=(6, 6, 6))
    cluster.refuse(
        "its quota is short", "peer", {"cpu": 2}, of("a"), priorityClassName="koord-batch"
    )
    cluster.place("high", {"cpu": 2}, of("a"), priorityClassName="koord-prod")
    assert cluster.running() == {"b0", "b1", "b2", "firm0", "mid0", "high"}


def test_the_schedulers_own_preemption_evicts_nobody_for_a_pod_that_its_quota_bars(cluster):
    cluster.add_nodes(only=(8, 0))
    cluster.create(quota("a", 2, 2), quota("b", 0, 8))
    names = add(cluster, "b", 4, priorityClassName="koord-free")
    becomes(cluster.running, set(names), PATIENT_S)
    cluster.refuse("Insufficient cpu", "big", {"cpu": 4}, of("a"), priorityClassName="koord-prod")
    stays(cluster.running, set(names), 1)
    cluster.place("small", {"cpu": 2}, of("a"), priorityClassName="koord-prod")


@pytest.mark.scoring(plugin("ElasticQuota", EVICTING | {"dryRun": True}))
def test_a_dry_run_only_names_who_would_go(cluster):
    cluster.add_nodes(only=(8, 0))
    cluster.create(quota("a", 0, 8), quota("b", 8, 8))
    cluster.place("borrower", {"cpu": 8}, of("a"))
    add(cluster, "b", 1)
    becomes(lambda: "default/borrower: would be evicted" in cluster.replica.log(), True, PATIENT_S)
    stays(cluster.running, {"borrower"}, 1.5)
    assert cluster.replica.log().count("would be evicted") == 1
