import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from koordlet.api import keys
from koordlet.cluster.quota import profiles
from koordlet.cluster.quota.directory import QuotaDirectory
from koordlet.cluster.quota.quota import DEFAULT, ROOT, read_quota
from koordlet.cluster.quota.sharing import Bid, SharePool
from koordlet.cluster.quota.validation import objections_to
from koordlet.cluster.quota.victims import VictimSelector
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster
from tests.support.placing import plugin

PARENT = {keys.QUOTA_IS_PARENT: "true"}


def quota(name, least, most, parent="", labels=None, notes=None):
    labels = (labels or {}) | ({keys.QUOTA_PARENT: parent} if parent else {})
    return fleet.quota(name, {"cpu": least}, {"cpu": most}, labels, notes)


def of(name):
    return {keys.QUOTA_NAME: name}


def runtime(cluster, name):
    return cluster.quota_manager.forest.runtime(name)["cpu"]


def share(total, bids):
    pool = SharePool(bids)
    return {name: pool.share(name, total) for name in bids}


def reclaimer(cluster, **more):
    return VictimSelector(
        cluster.quota_manager, cluster.records, cluster.gang_cache.group_members, **more
    )


@pytest.mark.parametrize(
    ("total", "bids", "expected"),
    [
        pytest.param(100, [(10, 60, 1), (20, 100, 3), (30, 10, 1)], [25, 65, 10], id="by weight"),
        pytest.param(100, [(0, 10, 9), (0, 100, 1)], [10, 90], id="what one leaves goes on"),
        pytest.param(8, [(0, 8, 1)] * 3, [3, 3, 2], id="odd units go by name"),
        pytest.param(60, [(80, 80, 1), (40, 40, 1)], [40, 20], id="mins shrink in proportion"),
        pytest.param(100, [(10, 50, 0), (0, 20, 1)], [10, 20], id="no weight, nothing borrowed"),
    ],
)
def test_siblings_get_their_min_and_borrow_by_weight(total, bids, expected):
    shares = share(total, {name: Bid(*bid) for name, bid in zip("abc", bids, strict=False)})
    assert list(shares.values()) == expected


amounts = st.integers(0, 50) | st.integers(0, 2**62)


@given(amounts, st.dictionaries(st.text(max_size=2), st.builds(Bid, amounts, amounts, amounts)))
def test_shares_never_exceed_the_total_or_a_request_and_nothing_wanted_lies_idle(total, bids):
    shares = share(total, bids)
    assert sum(shares.values()) <= total
    assert all(0 <= shares[name] <= bid.request for name, bid in bids.items())
    if total < 2**40 and any(bid.weight and shares[n] < bid.request for n, bid in bids.items()):
        assert sum(shares.values()) == total


def grow(chance, parent, least, depth):
    """A valid tree."""
    for n in range(chance.randint(1, 3)):
        child_min = chance.randint(0, least)
        name = f"{parent or 'q'}-{n}"
        least -= child_min
        is_parent = depth > 0 and chance.random() < 0.6
        labels = (PARENT if is_parent else {}) | {keys.QUOTA_LENDS: str(chance.random() < 0.8)}
        notes = {keys.QUOTA_WEIGHT: {"cpu": chance.randint(0, 3)}}
        yield quota(name, child_min, child_min + chance.randint(0, 30), parent, labels, notes)
        yield from grow(chance, name, child_min, depth - 1) if is_parent else ()


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_the_trees_guarantees_hold_whatever_comes_and_goes(seed):
    chance = random.Random(seed)
    cluster = InMemoryCluster(node=64)
    tree = list(grow(chance, "", 64, 2))
    cluster.add(*chance.sample(tree, len(tree)))  # children may come before their parents
    forest = cluster.quota_manager.forest
    quotas = cluster.quota_manager.directory.quotas
    assert [text for entry in quotas.values() for text in objections_to(entry, quotas)] == []
    leaves = [name for name, entry in quotas.items() if not entry.is_parent]
    for n in range(40):
        if cluster.records and chance.random() < 0.3:
            cluster.set_pod(chance.choice(list(cluster.records)), None)
        else:
            cluster.pod(f"p{n}", chance.randint(1, 8), of(chance.choice(leaves)))
        for name in cluster.waiting():
            cluster.schedule(name)
        below = Counter()
        for name, entry in quotas.items():
            below[entry.parent] += runtime(cluster, name)
            assert forest.sums(name).used["cpu"] <= entry.max["cpu"] >= runtime(cluster, name)
            assert runtime(cluster, name) >= min(entry.min["cpu"], forest.requested(name)["cpu"])
        assert all(total <= runtime(cluster, name) for name, total in below.items())

    anew = InMemoryCluster(node=64)  # as a new leader
    anew.add(*tree)
    for uid, record in cluster.records.items():
        anew.set_pod(uid, record)
    for name in quotas:
        assert runtime(anew, name) == runtime(cluster, name)
        assert +anew.quota_manager.forest.sums(name).used == +forest.sums(name).used


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_once_borrowed_quota_is_reclaimed_each_gets_its_min(seed):
    chance = random.Random(seed)
    cluster = InMemoryCluster(node=32)
    cluster.add(*grow(chance, "", 32, 2))
    leaves = [
        entry for entry in cluster.quota_manager.directory.quotas.values() if not entry.is_parent
    ]
    for leaf in chance.sample(leaves, len(leaves)):
        for n in range(min(leaf.max["cpu"] // 1000, 20)):
            cluster.pod(f"{leaf.name}.{n}", 1, of(leaf.name))
            cluster.schedule(f"{leaf.name}.{n}")
    for leaf in leaves:
        for job in reclaimer(cluster).to_reclaim(leaf.name):
            cluster.set_pod(job[0].uid, None)
    for name in cluster.waiting():
        cluster.schedule(name)
    for leaf in leaves:
        assert cluster.quota_manager.forest.sums(leaf.name).used["cpu"] >= min(
            leaf.min["cpu"], 20_000
        )


def test_a_change_works_out_only_its_own_branch(monkeypatch):
    cluster = InMemoryCluster(node=100)
    for side in "ab":
        cluster.add(
            quota(side, 10, 50, "", PARENT), *(quota(f"{side}{n}", 1, 50, side) for n in range(3))
        )
    assert [runtime(cluster, name) for name in ("a0", "b0")] == [0, 0]
    shared = []
    lend = SharePool._lend
    monkeypatch.setattr(
        SharePool, "_lend", lambda pool, n: shared.append(sorted(pool.bids)) or lend(pool, n)
    )
    cluster.pod("p", 4, of("a0"))
    assert [runtime(cluster, name) for name in ("a0", "a1", "b0")] == [4000, 0, 0]
    assert shared == [["a", "b"], ["a0", "a1", "a2"]]


def test_a_tree_that_slipped_past_the_webhook_holds_its_pods_until_it_is_mended():
    cluster = InMemoryCluster(node=16)
    cluster.add(quota("a", 0, 8, "b", PARENT), quota("leaf", 0, 8, "a"), quota("odd", "x", 8))
    cluster.pod("p", 1, of("leaf"))
    cluster.pod("q", 1, of("odd"))
    assert "the quota b above it does not exist" in cluster.objection(cluster.records["p"]).cause
    assert "odd is malformed: spec.min" in cluster.objection(cluster.records["q"]).cause
    cluster.add(quota("b", 0, 8, "a", PARENT))
    assert "is its own ancestor" in cluster.objection(cluster.records["p"]).cause
    cluster.add(quota("a", 0, 8, "", PARENT), quota("leaf", 0, 8, "b"))
    assert cluster.schedule("p")
    assert cluster.quota_manager.forest.sums(ROOT).used["cpu"] == 1000
    cluster.quota_manager.set_quota("leaf", None)
    assert [cluster.quota_manager.forest.sums(name).used["cpu"] for name in (ROOT, DEFAULT)] == [
        0,
        1000,
    ]


@pytest.mark.parametrize(
    ("args", "is_admitted"),
    [({}, False), ({"enableRuntimeQuota": False}, True)],
)
def test_without_runtime_quotas_only_max_counts(args, is_admitted):
    cluster = InMemoryCluster(plugin("ElasticQuota", args), node=8)
    cluster.add(quota("a", 0, 8), quota("b", 8, 8))
    cluster.pod("waits", 8, of("b"))
    cluster.pod("p", 1, of("a"))
    assert cluster.schedule("p") == is_admitted


def test_the_fewest_and_least_important_go_and_those_that_are_leaving_count():
    cluster = InMemoryCluster(node=16)
    cluster.add(quota("a", 0, 16), quota("b", 16, 16))
    for name, cpus, priority in (("tiny", 1, 1), ("big", 6, 2), ("vital", 6, 3)):
        cluster.pod(name, cpus, of("a"), priority=priority)
        cluster.schedule(name)
    cluster.pod("owner", 8, of("b"))

    def victims(**more):
        return [job[0].uid for job in reclaimer(cluster, **more).to_reclaim("a")]

    assert victims() == ["big"]
    assert victims(evicting={"big"}) == []
    assert victims(spared={"big"}) == ["vital"]


def test_koordinators_own_quotas_and_tree_ids_are_understood():
    boundless = fleet.quota(DEFAULT, {}, dict.fromkeys(("cpu", "memory"), "1844674407370955161"))
    assert read_quota(boundless).max == {}
    assert read_quota(boundless).problem == ""
    assert profiles._hashed("a") == str(0xAF63DC4C8601EC8C)  # FNV's published vector


def test_a_profiles_selector_joins_every_term_of_a_pods_own_affinity():
    spec = {"quotaName": "top", "nodeSelector": {"matchLabels": {"arch": "arm"}}}
    profile = profiles.read_quota_profile(
        {"metadata": {"name": "p", "namespace": "default"}, "spec": spec}
    )
    directory = QuotaDirectory()
    for obj in (quota("top", 0, 8, "", PARENT), quota("team", 0, 8, "top")):
        directory.put(obj["metadata"]["name"], read_quota(obj))
    zones = [{"key": "zone", "operator": "In", "values": [zone]} for zone in "xy"]
    terms = {"nodeSelectorTerms": [{"matchExpressions": [zone]} for zone in zones]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    pod = fleet.pod("p", {}, of("team"), affinity={"nodeAffinity": {required: terms}})
    kept = profiles.kept_to_its_tree(pod, "default", directory, [profile])
    arm = {"key": "arch", "operator": "In", "values": ["arm"]}
    assert kept["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"] == [
        {"matchExpressions": [zone, arm]} for zone in zones
    ]
    assert profiles.kept_to_its_tree(kept, "default", directory, [profile]) == kept


@pytest.mark.parametrize("seed", range(40))
def test_a_gang_across_quotas_takes_only_lower_priorities_and_just_enough(seed):
    chance = random.Random(seed)
    cluster = InMemoryCluster(only=64)
    cluster.add(quota("a", 12, 12), quota("b", 12, 12))
    for n in range(14):
        cluster.pod(
            f"p{n}", chance.randint(1, 4), of(chance.choice("ab")), priority=chance.randrange(9)
        )
        cluster.schedule(f"p{n}") or cluster.set_pod(f"p{n}", None)
    notes = {keys.GANG_NAME: "job", keys.GANG_MINIMUM: "3"}
    for n in range(3):
        cluster.pod(f"job{n}", chance.randint(2, 4), of(chance.choice("ab")), notes, priority=6)
    gang = [cluster.records[f"job{n}"] for n in range(3)]
    lower = {name for name in cluster.bound() if cluster.records[name].pod.priority < 6}

    jobs = reclaimer(cluster).to_admit(gang)
    assert (jobs is None) == bool(cluster.quota_manager.objection(gang, lower))
    if jobs is not None:
        victims = {record.uid for job in jobs for record in job}
        assert victims <= lower
        assert not cluster.quota_manager.objection(gang, victims)
        assert all(cluster.quota_manager.objection(gang, victims - {victim}) for victim in victims)
