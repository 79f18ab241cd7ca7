import asyncio
import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from koordlet.api import keys
from koordlet.api.errors import InputError
from koordlet.cluster.cache.node_metric import NodeMetric
from koordlet.cluster.descheduler import steps
from koordlet.cluster.descheduler.arbitration import arbitrate
from koordlet.cluster.descheduler.balance_controller import decide
from koordlet.cluster.descheduler.config import Portion, parse_descheduling, portion_of
from koordlet.cluster.descheduler.controller import MigrationController
from koordlet.cluster.descheduler.jobs import MigrationRoute, read_job
from koordlet.cluster.descheduler.low_node_load import usage_score
from koordlet.cluster.descheduler.rate_limits import EvictionRateLimiter
from koordlet.cluster.descheduler.workloads import Scale, WorkloadIndex
from koordlet.kube.client import ApiError
from lab.cluster import fleet
from tests.support.cluster_state import InMemoryCluster, leader_context, record_of
from tests.support.descheduler import descheduling
from tests.support.placing import NOW_S, stamp

HOT = {"highThresholds": {"cpu": 60}, "lowThresholds": {"cpu": 30}}
AT_ONCE = {"anomalyCondition": {"consecutiveAbnormalities": 1}}
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def parsed(*args, **more):
    return parse_descheduling(descheduling(*args, **more).encode())


def job_for(record, age_s=0, route=None):
    meta = {"name": record.uid, "uid": record.uid, "creationTimestamp": stamp(NOW_S - age_s)}
    meta["annotations"] = {keys.MIGRATION_ROUTE: str(route or MigrationRoute())}
    ref = {"name": record.uid, "namespace": record.pod.namespace, "uid": record.uid}
    return read_job({"apiVersion": "v", "metadata": meta, "spec": {"podRef": ref}})


class Field:
    """Bare pods on nodes of 100 CPUs, and what each uses."""

    def __init__(self, balance, nodes, **overall):
        self.cluster = InMemoryCluster(**dict.fromkeys(nodes, 100))
        self.uses = {}
        self.streaks = {}
        self.config = parsed({"evictAllBarePods": True}, balance, **overall)

    def add(self, name, node, cpus, **spec):
        self.cluster.set_pod(name, record_of(fleet.pod(name, {"cpu": 1}, **spec), node))
        self.uses[name] = {"cpu": 1000 * cpus}

    def load(self, node):
        return sum(self.uses[uid]["cpu"] for uid in self.cluster.cache.pods_on(node))

    def look(self, jobs=()):
        cluster = self.cluster
        for node in cluster.cache.names():
            pods = {("default", uid): self.uses[uid] for uid in cluster.cache.pods_on(node)}
            cluster.cache.set_metric(
                node, NodeMetric(NOW_S, 60, {"cpu": self.load(node)}, pods=pods)
            )
        workloads = WorkloadIndex(cluster.records, cluster.controlled)
        outcome = asyncio.run(decide(cluster, workloads, list(jobs), self.streaks, self.config))
        self.streaks = outcome.streaks
        return {move.record.uid: move.route.target for move in outcome.moves}


@pytest.mark.parametrize(
    ("portion", "replicas", "expected"),
    [
        (None, 3, 1),
        (None, 4, 2),
        (None, 10, 2),
        (None, 35, 3),
        ("10%", 5, 1),
        ("50%", 5, 2),
        (9, 4, 4),
    ],
)
def test_a_workloads_cap(portion, replicas, expected):
    assert portion_of(portion and Portion.parse(portion), replicas) == expected


def test_the_smallest_pod_that_cures_scores_highest_and_then_the_largest_that_does_not():
    ranked = sorted((1, 3, 4, 5, 40), key=lambda n: -usage_score({"cpu": n}, {"cpu": 4}, {}))
    assert ranked == [4, 5, 40, 3, 1]


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.booleans())
def test_a_rebalanced_cluster_stops_moving(seed, by_deviation):
    chance = random.Random(seed)
    nodes = [f"n{n}" for n in range(6)]
    deviation = {
        "highThresholds": {"cpu": 10},
        "lowThresholds": {"cpu": 10},
        "useDeviationThresholds": True,
    }
    prod = {"prodHighThresholds": {"cpu": 40}, "prodLowThresholds": {"cpu": 20}}
    field = Field(
        AT_ONCE | (deviation if by_deviation else HOT | prod), nodes, maxNoOfPodsToEvictTotal=3
    )
    for n in range(24):
        node = chance.choices(nodes, (8, 5, 3, 1, 1, 1))[0]
        field.add(f"p{n}", node, chance.randint(1, 18), priority=chance.choice((9000, 5000)))
    limit = sum(map(field.load, nodes)) / 6 + 10_000 if by_deviation else 60_000
    moved = set()
    while moves := field.look():
        assert len(moves) <= 3
        assert moved & moves.keys() == set()
        moved |= moves.keys()
        for name, target in moves.items():
            field.cluster.land(name, target)
        assert all(field.load(target) <= limit for target in moves.values())


def test_a_node_must_stay_hot_and_one_that_is_being_relieved_is_left_to_settle():
    field = Field(HOT, ["hot", "cool"])
    field.add("a", "hot", 45)
    field.add("b", "hot", 20)
    assert [field.look() for _ in range(7)] == [{}] * 5 + [{"b": "cool"}, {}]
    under_way = job_for(field.cluster.records["b"], route=MigrationRoute("hot"))
    assert not any(field.look([under_way]) for _ in range(7))


def test_a_target_must_suit_the_pod_and_is_charged_with_what_is_on_its_way():
    field = Field(HOT | AT_ONCE, ["hot", "x", "y"])
    field.add("tied", "hot", 45, nodeSelector={"name": "hot"})
    field.add("choosy", "hot", 40, nodeSelector={"name": "y"})
    assert field.look() == {"choosy": "y"}
    other = record_of(fleet.pod("other", {}))
    assert (
        field.look([job_for(other, route=MigrationRoute("z", target="y", use={"cpu": 25_000}))])
        == {}
    )


def test_pools_are_balanced_apart_and_too_few_targets_stop_it():
    def pool(*names):
        selector = {"matchExpressions": [{"key": "name", "operator": "In", "values": names}]}
        return HOT | {"nodeSelector": selector}

    for more, expected in (({}, {"p": "b"}), ({"numberOfNodes": 1}, {})):
        field = Field(
            AT_ONCE | more | {"nodePools": [pool("a"), pool("hot", "b")]}, ["hot", "a", "b"]
        )
        field.add("p", "hot", 30)
        field.add("q", "hot", 35)
        assert field.look() == expected


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_no_cap_is_ever_passed(seed):
    chance = random.Random(seed)
    cluster = InMemoryCluster()
    caps = {"Globally": chance.randint(1, 6), "PerNode": chance.randint(1, 3)}
    caps |= {"PerNamespace": chance.randint(1, 4), "PerWorkload": chance.randint(1, 3)}
    limits = {f"maxMigrating{name}": cap for name, cap in caps.items()}
    args = parsed(limits | {"maxUnavailablePerWorkload": "40%"}).migration
    workloads = WorkloadIndex(cluster.records, cluster.controlled)
    waiting = []
    running = []
    for n in range(32):
        pod = fleet.pod(f"p{n}", {"cpu": 1})
        owner = f"w{n % 4}"
        pod["metadata"]["namespace"] = f"ns{n % 2}"
        status = READY if n > 2 else {}
        record = record_of(pod, f"n{chance.randrange(4)}", owner=("ReplicaSet", owner), **status)
        cluster.set_pod(record.uid, record)
        workloads.set_scale(owner, Scale(8))
        waiting.append((job_for(record, chance.randrange(99)), record))
    for _ in range(200):
        for ruling in list(
            arbitrate(waiting, running, args, workloads, EvictionRateLimiter(args, workloads), 0)
        ):
            assert not ruling.refusal
            if not ruling.delay:
                waiting.remove((ruling.job, ruling.record))
                route = MigrationRoute(ruling.record.pod.node, workloads.of(ruling.record))
                running.append(replace(ruling.job, route=route))
        for name, keys_ in (
            ("Globally", [0 for _ in running]),
            ("PerNode", [job.route.source for job in running]),
            ("PerNamespace", [job.spec.pod_ref.namespace for job in running]),
            ("PerWorkload", [job.route.workload for job in running]),
        ):
            assert max(Counter(keys_).values(), default=0) <= caps[name]
        out = {job.uid for job in running} | {"p0", "p1", "p2"}
        assert max(Counter(workloads.of(cluster.records[uid]) for uid in out).values()) <= 3
        running = chance.sample(running, len(running) // 2)
        if not waiting:
            break
    assert waiting == []


def test_of_equal_pods_the_newest_job_goes_first():
    cluster = InMemoryCluster()
    args = parsed({"evictAllBarePods": True}).migration
    workloads = WorkloadIndex(cluster.records, cluster.controlled)
    records = {age: record_of(fleet.pod(f"p{age}", {}), "node") for age in (20, 5, 9)}
    pleas = [(job_for(record, age), record) for age, record in records.items()]
    rulings = arbitrate(pleas, [], args, workloads, EvictionRateLimiter(args, workloads), 0)
    assert [(ruling.job.name, not ruling.delay) for ruling in rulings] == [
        ("p5", True),
        ("p9", True),
        ("p20", False),
    ]


def test_a_bucket_allows_its_burst_and_then_its_rate():
    limiters = {"namespace": {"duration": "100s", "maxMigrating": 2, "burst": 3}}
    rates = EvictionRateLimiter(
        parsed({"objectLimiters": limiters}).migration, WorkloadIndex({}, {})
    )
    times = []
    for now_s in range(1000, 1120):
        while not rates.objection("ns", "", now_s):
            rates.spend("ns", "", now_s)
            times.append(now_s - 1000)
    assert times == [0, 0, 0, 50, 100]


def test_a_reservation_has_the_pods_needs_and_none_of_its_secrets():
    notes = {keys.RESOURCE_SPEC: "{}", keys.RESOURCE_STATUS: "{}", "token": "secret"}
    pod = fleet.pod("p", {"cpu": 2}, {"app": "web"}, notes, nodeName="a")
    pod["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "secret"}]
    owner = {"kind": "ReplicaSet", "name": "web", "uid": "u", "controller": True}
    pod["metadata"] |= {"namespace": "default", "ownerReferences": [owner]}
    made = steps.reservation_for(job_for(record_of(pod)), pod, 60)
    assert "secret" not in str(made)
    assert made["spec"]["template"]["metadata"]["annotations"] == {keys.RESOURCE_SPEC: "{}"}
    assert "'operator': 'NotIn', 'values': ['a']" in str(made)


@pytest.mark.parametrize(
    ("migration", "balance", "cause"),
    [
        (
            {},
            HOT | {"lowThresholds": {"cpu": 70}},
            "lowThresholds: cpu 70 is above its highThresholds",
        ),
        ({}, {"highThresholds": {"cpu": 70}}, "only one of them has cpu"),
        ({}, HOT | {"prodHighThresholds": {"gpu": 1}}, "expected cpu or memory"),
        ({}, {"nodeFit": True}, "it is enabled, but has no thresholds"),
        (
            {"maxUnavailablePerWorkload": "some"},
            None,
            "maxUnavailablePerWorkload: expected a number",
        ),
        ({"objectLimiters": {"namespace": {"duration": "1m"}}}, None, "no maxMigrating"),
    ],
)
def test_a_bad_configuration_names_its_cause(migration, balance, cause):
    with pytest.raises(InputError, match=cause):
        parsed(migration, balance)


def test_a_name_that_would_lead_to_another_url_is_refused():
    job = read_job({"metadata": {}, "spec": {"podRef": {"name": "../../secrets/x"}}})
    assert job.problem.startswith("spec.podRef: expected the name of an object")


def test_a_grace_period_in_yaml_is_a_number_for_the_api_server():
    args = "{defaultDeleteOptions: {gracePeriodSeconds: 0}}"
    profiles = f"profiles: [pluginConfig: [{{name: MigrationController, args: {args}}}]]"
    config = parse_descheduling(f"kind: DeschedulerConfiguration\n{profiles}".encode())
    assert msgspec.to_builtins(config.migration.default_delete_options) == {"gracePeriodSeconds": 0}


@pytest.mark.parametrize(("status", "is_kept"), [(404, False), (409, True)])
def test_a_job_that_was_deleted_before_its_creation_was_answered_is_forgotten(status, is_kept):
    async def refuse(*args, **kwargs):
        raise ApiError("refused", status)

    async def find(*args, **kwargs):
        return None

    context = leader_context(SimpleNamespace(call=refuse, find=find))
    controller = MigrationController(context, InMemoryCluster(), parsed())
    job = job_for(record_of(fleet.pod("p", {})))  # its pod is missing, which is to be written
    job.obj["metadata"]["resourceVersion"] = "1"
    controller.set_job(job.uid, None)
    controller.set_job(job.uid, job)
    asyncio.run(controller.reconcile(job.uid))
    assert (job.uid in controller.jobs) == is_kept
