"""The cluster role's objects have no schema, so anything may be in any field."""

import copy
import json
from contextlib import suppress
from pathlib import Path

import yaml

from koordlet.api import keys
from koordlet.api.errors import InputError, RefusedError
from koordlet.cluster.cache.reservations import read_reservation
from koordlet.cluster.descheduler.config import parse_descheduling
from koordlet.cluster.descheduler.jobs import read_job
from koordlet.cluster.quota.claims import ClaimAccounts
from koordlet.cluster.quota.profiles import read_quota_profile, top_quota
from koordlet.cluster.quota.statuses import report_of
from koordlet.cluster.quota.validation import objections_to
from koordlet.cluster.reservation import reserve_pods, statuses
from koordlet.cluster.webhook import profiles, resources, translation, validation
from lab.cluster.fleet import pod, pod_group, quota
from tests.support.cluster_state import InMemoryCluster
from tests.support.placing import NOW_S, InMemoryScheduler

EXAMPLES = Path(__file__).parents[3] / "examples/cluster"
JUNK = [None, "", "x", -1, 1.5, True, 10**30, [], ["x"], [{}], [None], {}, {"x": None}, {"x": []}]


def damaged(name, section):
    """The example, with each of its values in turn replaced by each piece of junk."""
    obj = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())
    obj.setdefault("metadata", {})["uid"] = "u"
    if name == "profile":
        obj["spec"]["patch"] = {key: pod("p", {"cpu": 1})[key] for key in ("metadata", "spec")}
    return damage(obj, section)


def damage(obj, section):
    def places(parent, key):
        yield parent, key
        if isinstance(value := parent[key], dict | list):
            for inner in list(value) if isinstance(value, dict) else range(len(value)):
                yield from places(value, inner)

    for parent, key in list(places(obj, section)):
        sound = parent[key]
        for parent[key] in JUNK:
            yield copy.deepcopy(obj)
        parent[key] = sound


def test_a_damaged_reservation_is_placed_or_has_a_problem():
    scheduler = InMemoryScheduler(a=(16, 4))
    problems = 0
    for obj in damaged("reservation", "spec"):
        reservation = read_reservation(obj)
        problems += bool(reservation.problem)
        assert statuses.status_of(reservation, None, "", NOW_S)["conditions"]
        if not reservation.problem:
            assert reserve_pods.pod_for(reservation, "s")["spec"]["containers"]
            assert scheduler.judge(obj).keys() == {"a"}
    assert problems


def test_a_damaged_profile_is_applied_or_refused():
    classes = {"koord-batch": profiles.PriorityClass(5000)}
    applied = 0
    for obj in damaged("profile", "spec"):
        with suppress(InputError, RefusedError):
            made = profiles.applied(profiles.read_profile(obj), pod("p", {"cpu": 1}), classes)
            made = resources.with_usual_devices(translation.translate(made, rules=[])[0])
            list(validation.objections_to_new(resources.with_listed_amounts(made)))
            applied += 1
    assert applied


def test_a_damaged_configuration_scores_or_is_refused():
    asking = pod("p", {"cpu": 1, "koordinator.sh/gpu": 50})
    scored = 0
    for obj in damaged("scheduler", "profiles"):
        with suppress(InputError):
            node_score = InMemoryScheduler(json.dumps(obj), a=(8, 4)).judge(asking)["a"]
            assert all(0 <= points <= 100 for points in node_score.scores.values())
            scored += 1
    assert scored


def test_a_damaged_quota_or_pod_group_holds_its_pods_or_works():
    sound = quota("q", {"cpu": 1}, {"cpu": 4})
    admitted = set()
    group = pod_group("q", minMember=1, minResources={"cpu": 1}, scheduleTimeoutSeconds=9)
    for obj in (*damage(sound, "spec"), *damage(group, "spec")):
        cluster = InMemoryCluster(a=8)
        cluster.add(quota("q", {}, {"cpu": 4}), pod_group("q", minMember=1), obj)
        cluster.pod("p", 1, {keys.QUOTA_NAME: "q", keys.POD_GROUP: "q"})
        cluster.wait()
        admitted.add(cluster.schedule("p"))
        read = cluster.quota_manager.directory.quotas["q"]
        assert read.problem in ("", *objections_to(read, {}))
        assert report_of("q", cluster.quota_manager.forest)[1].keys() == {"used"}
    assert admitted == {True, False}


def test_a_damaged_job_profile_or_descheduler_is_read_or_refused_with_a_cause():
    options = {"reservationRef": {"name": "r"}, "template": {"spec": {}}}
    spec = {"podRef": {"name": "p"}, "ttl": "1m", "mode": "EvictDirectly"}
    job = {"metadata": {}, "spec": spec | {"reservationOptions": options}}
    assert {bool(read_job(damaged_job).problem) for damaged_job in damage(job, "spec")} == {
        True,
        False,
    }
    spec = {"quotaName": "q", "resourceRatio": "0.5", "nodeSelector": {"matchLabels": {"a": "b"}}}
    causes = []
    for read, objects in (
        (
            lambda obj: top_quota(read_quota_profile(obj), [], ClaimAccounts()),
            damage({"spec": spec}, "spec"),
        ),
        (
            lambda obj: parse_descheduling(json.dumps(obj).encode()),
            damaged("descheduler", "profiles"),
        ),
    ):
        for obj in objects:
            try:
                read(obj)
            except InputError as error:
                causes.append(str(error))
    assert len(causes) > 100
    assert all(causes)
