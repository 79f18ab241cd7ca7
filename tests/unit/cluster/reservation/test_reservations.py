"""Who may use a reservation, what they get, and what is kept from others."""

import pytest

from koordlet.cluster.cache.reservations import read_reservation
from koordlet.cluster.reservation import reserve_pods
from lab.cluster import fleet
from lab.cluster.fleet import pod
from tests.support.placing import (
    AFFINITY,
    EXACT,
    GPU,
    NOW_S,
    OWNER,
    InMemoryScheduler,
    Placed,
    S,
    reservation,
    stamp,
)
from tests.support.pods import LSR

MUST = {AFFINITY: "{}"}
LASTING = {"allocateOnce": False}


@pytest.fixture
def scheduler():
    return InMemoryScheduler(a=fleet.node("a", 16, 4, labels={"zone": "north"}))


@pytest.mark.parametrize(
    ("owners", "is_owner"),
    [
        ([{}], True),
        ([{"object": {"namespace": "default", "name": "p"}}], True),
        ([{"object": {"namespace": "other", "name": "p"}}], False),
        ([{"controller": {"kind": "Job", "name": "train", "controller": True}}], True),
        ([{"controller": {"kind": "Job", "name": "train", "namespace": "other"}}], False),
        ([{"controller": {"kind": "Job"}, "labelSelector": {"matchLabels": {"a": "c"}}}], False),
        ([{"object": {"name": "q"}}, {"labelSelector": {"matchLabels": {"a": "b"}}}], True),
    ],
)
def test_only_a_pod_that_matches_an_owner_uses_a_reservation(scheduler, owners, is_owner):
    scheduler.reserve(reservation("r", {"cpu": 4}, owners=owners))
    asking = pod("p", {"cpu": 1}, {"a": "b"})
    asking["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "controller": True}]
    assert bool(scheduler.bind(asking).reservation) == is_owner


def terms(key, operator, *values):
    expression = {"key": key, "operator": operator, "values": values}
    listed = {"reservationSelectorTerms": [{"matchExpressions": [expression]}]}
    return {"requiredDuringSchedulingIgnoredDuringExecution": listed}


@pytest.mark.parametrize(
    ("spec", "affinity", "words"),
    [
        ({}, {"reservationSelector": {"size": "4", "zone": "north"}}, ""),
        ({}, {"reservationSelector": {"zone": "south"}}, "does not match the pod's selectors"),
        ({}, terms("size", "Gt", "3"), ""),
        ({}, terms("size", "Lt", "3"), "does not match"),
        ({"unschedulable": True}, {}, "node.kubernetes.io/unschedulable:NoSchedule"),
        ({"unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, ""),
        ({"unschedulable": True}, {"name": "r", "reservationSelector": {"a": "b"}}, ""),
        ({"taints": [{"key": "k", "effect": "PreferNoSchedule"}]}, {}, ""),
        (
            {"taints": [{"key": "k", "value": "v", "effect": "NoExecute"}]},
            {"tolerations": [{"key": "k"}]},
            "k=v",
        ),
        (
            {"owners": [{"object": {"name": "q"}}]},
            {"name": "r"},
            "no reservation here is for this pod",
        ),
    ],
)
def test_an_owners_affinity_and_tolerations_choose_its_reservation(
    scheduler, spec, affinity, words
):
    scheduler.reserve(reservation("r", {"cpu": 4}, {"size": "4"}, **spec))
    refusal = scheduler.refusal(pod("p", {"cpu": 1}, OWNER, {AFFINITY: affinity}))
    assert words in refusal, refusal
    assert bool(refusal) == bool(words), refusal


def test_an_exact_match_checks_every_name_in_either_spelling(scheduler):
    scheduler.reserve(reservation("r", {"cpu": 4, GPU: 100}))
    notes = MUST | {EXACT: {"resourceNames": ["memory", GPU, "cpu"]}}
    assert "its cpu is 4, not 3" in scheduler.refusal(pod("p", {"cpu": 3, GPU: 100}, OWNER, notes))
    parts = {"cpu": 4, f"{GPU}-core": 100, f"{GPU}-memory-ratio": 100}
    assert scheduler.refusal(pod("p", parts, OWNER, notes)) == ""


@pytest.mark.parametrize(
    ("policy", "options", "words"),
    [
        ("Aligned", None, ""),
        ("Restricted", None, "it is Restricted: wanted memory 2Gi, and 1Gi is left"),
        ("Restricted", ["cpu"], ""),
        ("Restricted", ["example.com/other"], "it is Restricted"),
    ],
)
def test_topping_up_from_the_node(scheduler, policy, options, words):
    notes = {f"{S}reservation-restricted-options": {"resources": options}} if options else {}
    scheduler.reserve(
        reservation("r", {"cpu": 4, "memory": "1Gi"}, None, notes, allocatePolicy=policy)
    )
    refusal = scheduler.refusal(pod("p", {"cpu": 4, "memory": "2Gi", GPU: 100}, OWNER, MUST))
    assert words in refusal, refusal
    assert bool(refusal) == bool(words), refusal


def test_an_owner_that_tops_up_uses_its_reservation_up_and_takes_nobody_elses(scheduler):
    for name, owners in (("mine", {}), ("theirs", {"owners": [{"object": {"name": "q"}}]})):
        scheduler.reserve(reservation(name, {"cpu": 4}, pods=LSR, **LASTING, **owners))
    theirs = Placed(scheduler.reservations["theirs"]).cpus
    got = scheduler.bind(pod("p", {"cpu": 6}, LSR | OWNER))
    assert got.reservation == "mine"
    assert len(got.cpus) == 6
    assert got.cpus & theirs == set()
    assert scheduler.refusal(pod("outsider", {"cpu": 6})) == ""
    assert "beside theirs" in scheduler.refusal(pod("outsider", {"cpu": 7}))


def test_the_lowest_order_is_chosen_and_else_the_fullest():
    scheduler = InMemoryScheduler(a=(16, 0), b=(16, 0), c=(64, 0))
    for name, cpus, node in (("large", 8, "a"), ("small", 2, "a"), ("middle", 4, "b")):
        scheduler.reserve(reservation(name, {"cpu": cpus}), on=node)
    scheduler.reserve(reservation("second", {"cpu": 6}, {f"{S}reservation-order": "2"}), on="a")
    scheduler.reserve(reservation("first", {"cpu": 8}, {f"{S}reservation-order": "1"}), on="b")
    chosen = [scheduler.bind(pod(f"p{n}", {"cpu": 2}, OWNER)).reservation for n in range(6)]
    assert chosen == ["first", "second", "small", "middle", "large", ""]


def test_one_without_a_policy_shares_no_node_with_the_others(scheduler):
    scheduler.reserve(reservation("r", {"cpu": 1}))
    assert "r is here" in scheduler.refusal(reservation("s", {"cpu": 1}, allocatePolicy="Aligned"))
    assert scheduler.refusal(reservation("s", {"cpu": 1})) == ""


def test_one_placed_over_pods_waits_for_them_and_bars_newcomers(scheduler):
    scheduler.bind(pod("old", {"cpu": 12}, LSR))
    assert "too little cpu" in scheduler.refusal(reservation("r", {"cpu": 14}))
    early = reservation("r", {"cpu": 14}, pods=LSR, preAllocation=True)
    assert scheduler.reserve(early)["phase"] == "Waiting"
    assert "is reserved" in scheduler.refusal(pod("new", {"cpu": 1}))
    assert "r is not available yet" in scheduler.refusal(pod("p", {"cpu": 1}, OWNER, MUST))
    scheduler.delete("old")
    assert scheduler.tend("r")["phase"] == "Available"


def test_it_waits_for_its_very_cards_though_the_amounts_would_fit(scheduler):
    for name in "abcd":
        scheduler.bind(pod(name, {GPU: 100}))
    scheduler.delete("a")
    scheduler.delete("c")
    pair = {f"{S}device-allocate-hint": {"gpu": {"requiredTopologyScope": "PCIe"}}}
    assert (
        scheduler.reserve(reservation("r", {GPU: 200}, None, pair, preAllocation=True))["phase"]
        == "Waiting"
    )
    scheduler.delete("b")
    assert scheduler.tend("r")["phase"] == "Available"


@pytest.mark.parametrize(
    ("spec", "life_s"),
    [
        ({}, 24 * 3600),
        ({"ttl": "1h0m0s", "expires": stamp(NOW_S + 60)}, 60),
        ({"ttl": "30s", "expires": stamp(NOW_S + 60)}, 30),
        ({"ttl": "0s", "expires": stamp(NOW_S + 60)}, None),
        ({"ttl": 0}, None),
    ],
)
def test_a_reservation_expires_at_the_earlier_of_its_ttl_and_its_date(scheduler, spec, life_s):
    scheduler.reserve(reservation("r", {"cpu": 16}, **spec))
    scheduler.advance(NOW_S + (life_s or 10**9) - 1)
    assert scheduler.tend("r")["phase"] == "Available"
    scheduler.advance(NOW_S + (life_s or 10**9))
    assert scheduler.tend("r")["phase"] == ("Failed" if life_s else "Available")
    assert bool(scheduler.refusal(pod("p", {"cpu": 1}))) == (not life_s)


@pytest.mark.parametrize("edit", [{"cpu": 16}, {"cpu": "junk"}])
def test_an_edited_template_keeps_what_was_given_and_no_more(scheduler, edit):
    scheduler.reserve(reservation("r", {"cpu": 4}))
    scheduler.reservations["r"]["spec"] = reservation("r", edit)["spec"]
    assert scheduler.tend("r")["allocatable"] == {"cpu": "4"}
    assert [bool(scheduler.refusal(pod("p", {"cpu": n}))) for n in (12, 13)] == [False, True]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"template": None}, "its containers request nothing"),
        ({"template": {"spec": {"containers": ["main"]}}}, "containers[0]: expected a mapping"),
        ({"template": {"spec": {"containers": 3}}}, "containers: expected a list"),
        ({"template": {"metadata": {"labels": 1}}}, "labels: expected a mapping"),
        ({"owners": []}, "spec.owners: missing"),
        ({"allocatePolicy": "Strict"}, "spec.allocatePolicy: expected one of Aligned, Restricted"),
        ({"expires": "tomorrow"}, "spec.expires: expected a time"),
    ],
)
def test_what_is_wrong_with_one_is_named(spec, words):
    obj = reservation("r", {"cpu": 1}, **spec)
    obj["metadata"]["uid"] = "r"
    assert words in read_reservation(obj).problem


def test_a_reserve_pod_has_the_templates_constraints_and_none_of_its_powers():
    obj = reservation("r", {"cpu": 1}, pods={"app": "db"} | LSR, on="a")
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}
    obj["metadata"]["uid"] = "u"
    template = obj["spec"]["template"]
    template["metadata"]["namespace"] = "shop"
    template["spec"] |= {"hostPID": True, "volumes": [{}], "affinity": {"podAntiAffinity": apart}}
    made = reserve_pods.pod_for(read_reservation(obj), "koord-scheduler")
    assert made["metadata"]["labels"] == {"app": "db", f"{S}stands-for": "u"}
    assert made["spec"].keys().isdisjoint({"hostPID", "volumes", "nodeName"})
    affinity = str(made["spec"]["affinity"])
    assert "'namespaces': ['shop']" in affinity
    assert "'values': ['a']" in affinity
    assert "namespaces" not in str(obj)


@pytest.mark.parametrize(
    "junk",
    [
        3,
        "x",
        [1],
        {"podAffinity": 1},
        {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [1]}},
    ],
)
def test_a_malformed_affinity_is_left_for_the_api_server_to_refuse(junk):
    obj = reservation("r", {"cpu": 1}, on="a")
    obj["metadata"]["uid"] = "u"
    obj["spec"]["template"]["spec"]["affinity"] = junk
    assert reserve_pods.pod_for(read_reservation(obj), "s")["spec"]["affinity"] == junk


@pytest.mark.parametrize("is_once", [True, False])
def test_a_reservation_adopts_a_running_owner_and_keeps_its_cards_for_the_next(is_once):
    scheduler = InMemoryScheduler(a=(16, 4))
    scheduler.bind(pod("other", {GPU: 200}))
    old = scheduler.bind(pod("old", {GPU: 200, "cpu": 2}, OWNER))
    obj = reservation("kept", {GPU: 200, "cpu": 4}, preAllocation=True, allocateOnce=is_once)
    status = scheduler.reserve(obj)
    assert status["phase"] == "Available"
    assert [owner["name"] for owner in status["currentOwners"]] == ["old"]
    assert scheduler.cache.node_info("a").free["cpu"] == 12_000

    scheduler.delete("old")
    assert "is reserved" in scheduler.refusal(pod("stranger", {GPU: 100}))
    new = scheduler.bind(pod("new", {GPU: 200}, OWNER))
    assert new.reservation == "kept"
    assert new.gpus == old.gpus
    assert scheduler.tend("kept")["phase"] == ("Succeeded" if is_once else "Available")


@pytest.mark.parametrize(
    ("requests", "labels"),
    [({"cpu": 2}, {}), ({"cpu": 8}, OWNER), ({"cpu": 2, GPU: 100}, OWNER)],
    ids=["no owner", "larger", "other devices"],
)
def test_a_reservation_that_must_adopt_waits_for_a_pod_that_it_covers(requests, labels):
    scheduler = InMemoryScheduler(a=(16, 4))
    scheduler.bind(pod("running", requests, labels))
    obj = reservation("kept", {"cpu": 4}, {S + "pre-allocation-required": "true"})
    assert scheduler.refusal(obj) == "no pod that it could adopt runs here"
