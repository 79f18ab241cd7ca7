"""Who is evicted for a waiter: by priority, and for a quota's min."""

import asyncio

import pytest

from koordlet.api import keys
from koordlet.cluster.queue.controller import LineController
from koordlet.cluster.queue.evictions import EvictionPlanner
from koordlet.cluster.scheduler.controller import PodRetryController
from koordlet.cluster.victim_evictor import VictimEvictor
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster, gpu_cluster, gpus, leader_context
from tests.support.placing import plugin
from tests.unit.cluster.queue.test_line import guard


class Evicting:
    """The line's controller, with this as its API server. By default, a victim goes at once."""

    def __init__(self, cluster, *, do_victims_linger=False):
        self._do_victims_linger = do_victims_linger
        self._evicted = []
        self._cluster = cluster
        context = leader_context(self)
        retries = PodRetryController(context, cluster)
        evictor = VictimEvictor(context, cluster.cache)
        self._controller = LineController(context, cluster, retries, evictor)
        self.events = context.recorder.events

    def after(self, seconds=1.5):
        """Return the pods that are evicted once this much time has passed."""
        self._evicted = []
        self._cluster.wait(seconds)
        asyncio.run(self._controller.evict())
        return sorted(self._evicted)

    async def call(self, verb, resource, name="", body=None, **where):
        if verb != "list" and not body["deleteOptions"].get("dryRun"):
            self._evicted.append(name)
            if not self._do_victims_linger:
                self._cluster.set_pod(name, None)
        return {}


def run_gang(cluster, name, nodes, requests, labels=None, **spec):
    notes = {keys.GANG_NAME: name, keys.GANG_MINIMUM: str(len(nodes))}
    for n, node in enumerate(nodes):
        cluster.run(f"{name}.{n}", node, requests, labels, notes, **spec)


def amended(cluster, name):
    """The victims, if kube-scheduler has proposed each node's first pod."""
    proposed = {node: list(cluster.cache.pods_on(node))[:1] for node in cluster.cache.names()}
    clearing = EvictionPlanner(cluster.line).amend(cluster.records[name], proposed)
    return clearing and sorted(pod.name for pod in clearing.to_evict)


# --- By priority ---


def test_a_small_pod_takes_the_cheapest_victim_and_not_a_member_of_a_gang():
    cluster = gpu_cluster("abcde")
    run_gang(cluster, "job", "abcd", gpus(8))
    for name, cards in (("big", 6), ("one", 1), ("most", 0.75), ("quarter", 0.25)):
        cluster.run(name, "e", gpus(cards))
    cluster.ask("urgent", gpus(0.25), priority=9)
    assert amended(cluster, "urgent") == ["quarter"]
    guard(cluster, {}, allowed=0)
    assert amended(cluster, "urgent") == ["quarter"]


def test_a_lower_priority_goes_before_a_smaller_pod_unless_its_budget_is_spent():
    cluster = gpu_cluster("a")
    cluster.run("low", "a", gpus(7), {"app": "low"}, priority=1)
    cluster.run("middle", "a", gpus(1), priority=2)
    cluster.ask("urgent", gpus(1), priority=9)
    assert amended(cluster, "urgent") == ["low"]
    guard(cluster, {"app": "low"}, allowed=0)
    assert amended(cluster, "urgent") == ["middle"]


def test_a_whole_card_is_emptied_of_the_fewest_shares():
    cluster = InMemoryCluster()
    cluster.add(*fleet.gpu_node("a", 64_000, 1 << 18, 2))
    for name, share in (("x", 0.6), ("y", 0.25), ("z", 0.5)):
        cluster.run(name, "a", gpus(share))
    cluster.ask("urgent", gpus(1), priority=9)
    assert amended(cluster, "urgent") == ["z"]


def test_the_schedulers_victims_stay_for_a_pod_with_rules_that_we_do_not_know():
    cluster = gpu_cluster("a")
    cluster.run("rival", "a", gpus(7))
    cluster.run("small", "a", gpus(1))
    cluster.ask("urgent", gpus(1), priority=9, affinity={"podAntiAffinity": {"required": []}})
    assert amended(cluster, "urgent") == ["rival"]


def test_a_gang_that_must_go_goes_whole():
    cluster = gpu_cluster("abcd")
    run_gang(cluster, "job", "abcd", gpus(8))
    cluster.ask("urgent", gpus(0.25), priority=9)
    evicting = Evicting(cluster)
    assert evicting.after() == []  # until kube-scheduler has asked to preempt
    cluster.line.preemptors.add("urgent")
    assert evicting.after(20) == [f"job.{n}" for n in range(4)]
    assert cluster.schedule("urgent")


def test_a_gang_preempts_for_all_its_pods_at_once_and_the_room_is_kept():
    cluster = gpu_cluster("abc")
    for node, priority in zip("abc", (1, 9, 1), strict=True):
        cluster.run(f"old-{node}", node, gpus(8), priority=priority)
    evicting = Evicting(cluster)
    cluster.gang("huge", 3, gpus(8), priority=5)
    assert evicting.after() == []
    for n in range(3):
        cluster.set_pod(f"huge.{n}", None)
    cluster.gang("job", 2, gpus(8), priority=5)
    assert evicting.after() == ["old-a", "old-c"]
    assert evicting.events[0].message == "Evicted from a to make room for gang default/job"
    assert cluster.ask("higher", gpus(1), priority=7) == ""
    cluster.settle()
    assert sorted(cluster.nodes_of("job")) == ["a", "c"]


@pytest.mark.parametrize(
    ("config", "spec"),
    [
        ("", {"preemptionPolicy": "Never"}),
        (plugin("Coscheduling", "{enablePreemption: false}"), {}),
    ],
)
def test_a_gang_that_may_not_preempt_waits(config, spec):
    cluster = gpu_cluster("a", config)
    cluster.run("old", "a", gpus(8))
    cluster.gang("job", 2, gpus(4), priority=5, **spec)
    assert Evicting(cluster).after() == []


def test_a_pod_that_used_gathered_room_is_evicted_only_once_that_lets_the_waiter_in():
    cluster = gpu_cluster("a")
    cluster.run("peer", "a", gpus(1), priority=5)
    cluster.ask("large", gpus(8), priority=5)
    cluster.wait()
    assert cluster.ask("filler", gpus(1), priority=1) == "a"
    evicting = Evicting(cluster)
    assert evicting.after() == []
    cluster.set_pod("peer", None)
    assert evicting.after(20) == ["filler"]
    assert cluster.ask("again", gpus(1), priority=1) == ""
    assert cluster.schedule("large")


def test_a_gang_that_still_cannot_start_does_not_go_on_evicting():
    cluster = gpu_cluster("a")
    cluster.run("old", "a", gpus(8))
    cluster.gang("job", 2, gpus(4), priority=5)
    evicting = Evicting(cluster)
    assert evicting.after() == ["old"]
    cluster.wait()
    cluster.wait(21)  # the scheduler finds no node for it
    assert cluster.ask("again", gpus(8)) == "a"
    assert [evicting.after(100) for _ in range(5)] == [[]] * 5


def test_a_new_gang_of_the_same_name_may_preempt_at_once():
    cluster = gpu_cluster("a")
    evicting = Evicting(cluster)
    notes = {keys.GANG_NAME: "job", keys.GANG_MINIMUM: "1"}
    for n in range(2):
        cluster.run(f"old{n}", "a", gpus(8))
        cluster.add(fleet.pod(f"run{n}", gpus(8), {}, notes, priority=5))
        assert evicting.after() == [f"old{n}"]
        cluster.settle()
        cluster.set_pod(f"run{n}", None)


# --- For a quota's min ---


def of(name):
    return {keys.QUOTA_NAME: name}


def lent_out(config="", least=8):
    """Two teams with a min of one node each. `borrower` has both, as pods of two GPUs."""
    cluster = gpu_cluster("ab", config)
    cluster.add(fleet.quota("owner", {keys.GPU: 100 * least}, {keys.GPU: 1600}))
    cluster.add(fleet.quota("borrower", {keys.GPU: 800}, {keys.GPU: 1600}))
    for n in range(8):
        cluster.run(f"b{n}", "ab"[n % 2], gpus(2), of("borrower"), priority=9)
    return cluster


def test_by_default_borrowed_room_is_reclaimed_on_one_node_and_kept_for_its_owner():
    cluster = lent_out()
    cluster.ask("mine", gpus(8), of("owner"))
    evicting = Evicting(cluster)
    assert evicting.after(2) == []
    assert evicting.after(4) == ["b0", "b2", "b4", "b6"]
    assert {event.reason for event in evicting.events} == {"LoanTakenBack"}
    assert cluster.ask("replacement", gpus(2), of("borrower"), priority=9) == ""
    assert cluster.ask("stranger", gpus(1), priority=99) == ""
    cluster.wait()
    assert cluster.schedule("mine")


@pytest.mark.parametrize(("least", "borrowers_least"), [(4, 0), (8, 12)])
def test_many_pods_together_reclaim_no_more_than_their_min_or_than_was_borrowed(
    least, borrowers_least
):
    cluster = lent_out(plugin("ElasticQuota", "{enableMinQuotaScale: false}"), least)
    cluster.add(fleet.quota("borrower", {keys.GPU: 100 * borrowers_least}, {keys.GPU: 1600}))
    for n in range(8):
        cluster.ask(f"mine{n}", gpus(2), of("owner"))
    evicting = Evicting(cluster, do_victims_linger=True)
    assert sum(len(evicting.after(20)) for _ in range(4)) == 2


def test_a_gang_reclaims_its_quotas_min_too():
    cluster = lent_out()
    cluster.gang("job", 2, gpus(4), labels=of("owner"))
    assert len(Evicting(cluster).after(6)) == 4
    cluster.settle()
    assert len(cluster.nodes_of("job")) == 2


@pytest.mark.parametrize(
    ("config", "least", "requests"),
    [
        pytest.param("", 4, gpus(8), id="beyond its min"),
        pytest.param("", 8, gpus(8) | {"cpu": 65}, id="it would fit nowhere"),
        pytest.param(plugin("ElasticQuota", "{monitorAllQuotas: false}"), 8, gpus(8), id="off"),
        pytest.param(plugin("ElasticQuota", "{dryRun: true}"), 8, gpus(8), id="a dry run"),
        pytest.param(plugin("ElasticQuota", "{delayEvictTime: 5m}"), 8, gpus(8), id="a delay"),
    ],
)
def test_when_nothing_is_reclaimed(config, least, requests):
    cluster = lent_out(config, least)
    cluster.ask("mine", requests, of("owner"))
    assert Evicting(cluster).after(200) == []


def test_neither_a_min_nor_pods_outside_quotas_are_taken():
    cluster = gpu_cluster("abc")
    for name, least in (("owner", 800), ("other", 400)):
        cluster.add(fleet.quota(name, {keys.GPU: least}, {keys.GPU: 1600}))
    for n in range(8):
        cluster.run(f"theirs{n}", "a", gpus(1), of("other"))
    for node in "bc":
        cluster.run(f"plain-{node}", node, gpus(1))
    cluster.ask("mine", gpus(8), of("owner"))
    assert Evicting(cluster).after(10) == []


def test_a_min_of_cpus_wins_no_gpus():
    cluster = lent_out()
    cluster.add(fleet.quota("owner", {"cpu": 8}, {"cpu": 8}))
    cluster.ask("mine", gpus(2) | {"cpu": 1}, of("owner"))
    assert Evicting(cluster).after(10) == []


def test_a_sibling_gives_back_what_fills_their_parent_although_nodes_have_room():
    cluster = InMemoryCluster(a=64)
    cluster.add(fleet.quota("parent", {"cpu": 8}, {"cpu": 8}, {keys.QUOTA_IS_PARENT: "true"}))
    for name in ("owner", "borrower"):
        cluster.add(fleet.quota(name, {"cpu": 4}, {"cpu": 8}, {keys.QUOTA_PARENT: "parent"}))
    for n in range(4):
        cluster.run(f"b{n}", "a", {"cpu": 2}, of("borrower"))
    assert cluster.ask("mine", {"cpu": 4}, of("owner")) == ""
    assert len(Evicting(cluster).after(6)) == 2
    assert cluster.ask("replacement", {"cpu": 2}, of("borrower")) == ""
    assert cluster.schedule("mine")


def test_an_owner_that_waits_for_its_parents_quota_holds_up_no_other_gang():
    cluster = InMemoryCluster(a=64)
    cluster.add(fleet.quota("parent", {"cpu": 8}, {"cpu": 8}, {keys.QUOTA_IS_PARENT: "true"}))
    for name in ("owner", "borrower"):
        cluster.add(fleet.quota(name, {"cpu": 4}, {"cpu": 8}, {keys.QUOTA_PARENT: "parent"}))
    cluster.run("theirs", "a", {"cpu": 8}, of("borrower"))
    cluster.ask("mine", {"cpu": 4}, of("owner"))
    assert Evicting(cluster, do_victims_linger=True).after(6) == ["theirs"]
    cluster.gang("job", 2, {"cpu": 1})
    cluster.settle()
    assert cluster.nodes_of("job") == ["a", "a"]


def test_priority_does_not_take_another_quotas_min():
    cluster = gpu_cluster("ab")
    for name in ("owner", "rival"):
        cluster.add(fleet.quota(name, {keys.GPU: 800}, {keys.GPU: 1600}))
    cluster.run("guaranteed", "a", gpus(8), of("owner"), priority=1)
    cluster.run("plain", "b", gpus(8), priority=2)
    cluster.ask("urgent", gpus(8), of("rival"), priority=9)
    assert amended(cluster, "urgent") == ["plain"]
