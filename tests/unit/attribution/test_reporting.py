import pytest
from prometheus_client import CollectorRegistry

from koordlet.attribution import advice
from koordlet.attribution.cuts import Cut, CutLog, CutTarget
from koordlet.attribution.summary import RecentBlames, totals
from koordlet.collectors.export.attribution_metrics import AttributionMetrics
from koordlet.model.action import Action, ActionKind
from koordlet.model.blame import Blame, Cause, Contended, Episode


def episode(owner, stalled_s, start_s, end_s, victim="a/web"):
    return Episode(Blame(victim, Cause(Contended.IO, owner), stalled_s), start_s, end_s)


def test_episodes_add_up_and_one_that_began_too_early_counts_in_proportion():
    episodes = [episode("a/x", 4, 0, 100), episode("a/x", 1, 200, 202), episode("a/y", 9, 0, 50)]
    assert totals(episodes, since_s=75) == [episode("a/x", 2, 75, 202)]


def test_the_last_minute_gives_the_worst_neighbour_and_who_suffers():
    recent = RecentBlames()
    recent.add([episode("a/old", 30, 0, 2)], 2)
    stalls = {"a/job": 1, "a/other": 0.5, "system": 1.8}
    recent.add([episode(owner, seconds, 98, 100) for owner, seconds in stalls.items()], 100)
    recent.add([episode("a/job", 0.2, 100, 102, victim="a/fine")], 102)
    assert recent.worst_neighbours()["a/web"].cause.owner == "a/job"
    assert {title: b.cause.owner for title, b in recent.suffering().items()} == {"a/web": "system"}


def test_a_limit_that_keeps_moving_makes_few_entries():
    log = CutLog()
    target = CutTarget("a/job", Contended.IO)
    amounts = {0: 4, 1: 8, 2: 100, 3: 50, 20: 95, 21: 70, 22: 70, 30: None}
    entries = [
        (at_s, entry.kind)
        for at_s, amount in amounts.items()
        for entry in log.entries({target: Cut(amount, "", "")} if amount else {}, at_s)
    ]
    assert entries == [(0, "cut"), (21, "cut"), (30, "release")]


def cut(at_s, resource="io"):
    return Action(at_s, ActionKind.CUT, "a/job", "held to 4Mi", "", resource)


def release(at_s):
    return Action(at_s, ActionKind.RELEASE, "a/job", "", "", "io")


@pytest.mark.parametrize(
    ("actions", "held_now", "expected"),
    [
        ([], "", ""),
        ([cut(101), cut(105)], "held to 9Mi", "held to 9Mi since 101"),
        ([cut(101), release(150)], "", "held to 4Mi from 101 to 150"),
        (
            [cut(1), release(5), cut(101), release(150), cut(900)],
            "x",
            "held to 4Mi from 101 to 150",
        ),
        ([cut(1), release(5)], "", ""),
        ([cut(101, "cpu")], "", ""),
        ([cut(900)], "held to 9Mi", ""),
        ([Action(104, ActionKind.EVICTION, "a/job", "evicted", "")], "", "evicted at 104"),
    ],
)
def test_only_what_was_done_about_this_stall_is_told(actions, held_now, expected):
    assert advice.action_taken(episode("a/job", 3, 100, 110), actions, held_now, str) == expected


def test_the_metric_of_pairs_has_a_bounded_number_of_series():
    registry = CollectorRegistry()
    metrics = AttributionMetrics(registry, "n1")
    for number in range(500):
        metrics.note_harm(episode(f"a/job{number}", 1, 0, 1).blame)
    (family,) = (one for one in registry.collect() if one.name == "koordlet_service_harm_seconds")
    culprits = {sample.labels["culprit"] for sample in family.samples}
    assert culprits == {f"a/job{number}" for number in range(480, 500)}
