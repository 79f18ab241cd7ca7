"""The cluster role's objects have no schema, so anything may be in any field."""

import copy
import json
from contextlib import suppress
from pathlib import Path

import yaml

from koordlet.api import keys
from koordlet.api.errors import InputError, RefusedError
from koordlet.cluster.admission import profiles, resources, translation, validation
from koordlet.cluster.moving.config import parse_descheduling
from koordlet.cluster.moving.jobs import read_job
from koordlet.cluster.placing import stand_ins, statuses
from koordlet.cluster.placing.reservations import read_reservation
from koordlet.cluster.quotas.profiles import read_quota_profile, top_quota
from koordlet.cluster.quotas.statuses import report_of
from koordlet.cluster.quotas.validation import objections_to
from lab.fleet import pod, pod_group, quota
from tests.support.census import Town
from tests.support.placing import NOW_S, Paper

EXAMPLES = Path(__file__).parents[3] / "examples/cluster"
JUNK = [None, "", "x", -1, 1.5, True, 10**30, [], ["x"], [{}], [None], {}, {"x": None}, {"x": []}]


def damaged(name, section):
    """The example, with each of its values in turn replaced by each piece of junk."""
    whole = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())
    whole.setdefault("metadata", {})["uid"] = "u"
    if name == "profile":
        whole["spec"]["patch"] = {key: pod("p", {"cpu": 1})[key] for key in ("metadata", "spec")}
    return damage(whole, section)


def damage(whole, section):
    def places(parent, key):
        yield parent, key
        if isinstance(value := parent[key], dict | list):
            for inner in list(value) if isinstance(value, dict) else range(len(value)):
                yield from places(value, inner)

    for parent, key in list(places(whole, section)):
        sound = parent[key]
        for parent[key] in JUNK:
            yield copy.deepcopy(whole)
        parent[key] = sound


def test_a_damaged_reservation_is_placed_or_has_a_problem():
    paper = Paper(a=(16, 4))
    problems = 0
    for whole in damaged("reservation", "spec"):
        reservation = read_reservation(whole)
        problems += bool(reservation.problem)
        assert statuses.status_of(reservation, None, "", NOW_S)["conditions"]
        if not reservation.problem:
            assert stand_ins.pod_for(reservation, "s")["spec"]["containers"]
            assert paper.judge(whole).keys() == {"a"}
    assert problems


def test_a_damaged_profile_is_applied_or_refused():
    classes = {"koord-batch": profiles.PriorityClass(5000)}
    applied = 0
    for whole in damaged("profile", "spec"):
        with suppress(InputError, RefusedError):
            made = profiles.applied(profiles.read_profile(whole), pod("p", {"cpu": 1}), classes)
            made = resources.with_usual_devices(translation.translate(made, rules=[])[0])
            list(validation.objections_to_new(resources.with_listed_amounts(made)))
            applied += 1
    assert applied


def test_a_damaged_configuration_scores_or_is_refused():
    asking = pod("p", {"cpu": 1, "koordinator.sh/gpu": 50})
    scored = 0
    for whole in damaged("scheduler", "profiles"):
        with suppress(InputError):
            rating = Paper(json.dumps(whole), a=(8, 4)).judge(asking)["a"]
            assert all(0 <= one <= 100 for one in rating.scores.values())
            scored += 1
    assert scored


def test_a_damaged_quota_or_pod_group_holds_its_pods_or_works():
    sound = quota("q", {"cpu": 1}, {"cpu": 4})
    admitted = set()
    group = pod_group("q", minMember=1, minResources={"cpu": 1}, scheduleTimeoutSeconds=9)
    for whole in (*damage(sound, "spec"), *damage(group, "spec")):
        town = Town(a=8)
        town.add(quota("q", {}, {"cpu": 4}), pod_group("q", minMember=1), whole)
        town.pod("p", 1, {keys.QUOTA_NAME: "q", keys.POD_GROUP: "q"})
        town.wait()
        admitted.add(town.schedule("p"))
        read = town.accounts.directory.quotas["q"]
        assert read.problem in ("", *objections_to(read, {}))
        assert report_of("q", town.accounts.forest)[1].keys() == {"used"}
    assert admitted == {True, False}


def test_a_damaged_job_profile_or_descheduler_is_read_or_refused_with_a_cause():
    options = {"reservationRef": {"name": "r"}, "template": {"spec": {}}}
    spec = {"podRef": {"name": "p"}, "ttl": "1m", "mode": "EvictDirectly"}
    job = {"metadata": {}, "spec": spec | {"reservationOptions": options}}
    assert {bool(read_job(one).problem) for one in damage(job, "spec")} == {True, False}
    spec = {"quotaName": "q", "resourceRatio": "0.5", "nodeSelector": {"matchLabels": {"a": "b"}}}
    causes = []
    for read, wholes in (
        (lambda one: top_quota(read_quota_profile(one), []), damage({"spec": spec}, "spec")),
        (
            lambda one: parse_descheduling(json.dumps(one).encode()),
            damaged("descheduler", "profiles"),
        ),
    ):
        for whole in wholes:
            try:
                read(whole)
            except InputError as error:
                causes.append(str(error))
    assert len(causes) > 100
    assert all(causes)
