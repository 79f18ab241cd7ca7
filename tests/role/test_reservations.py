"""Reservations from creation to their end, with each of the 1.6 post's examples."""

import pytest

from lab.cluster import fleet
from tests.support import placing
from tests.support.placing import AFFINITY, CARDS, EXACT, GPU, OWNER, S, reservation
from tests.support.pods import LSR
from tests.support.role import OWN_PODS, PATIENT_S, RESERVATIONS
from tests.support.waiting import becomes, stays

AT_ONCE = {"terminationGracePeriodSeconds": 0}


def test_room_is_kept_for_an_owner_who_then_ends_the_reservation(cluster):
    cluster.add_nodes(a=(16, 0), b=(16, 0))
    held = cluster.reserve(reservation("kept", {"cpu": 12}, on="b"))
    assert held.node == "b"
    assert held.obj["status"]["allocatable"] == {"cpu": "12"}
    becomes(lambda: cluster.api.request("GET", OWN_PODS)["items"], [])
    words = "its free cpu is reserved (b: wanted cpu 8, and 4 is left beside kept)"
    cluster.refuse(words, "outsider", {"cpu": 8}, nodeSelector={"name": "b"})

    got = cluster.place("owner", {"cpu": 6}, OWNER)
    assert got.node == "b"
    assert got.reservation == "kept"
    status = cluster.reservation("kept", '"phase": "Succeeded"')["status"]
    assert status["allocated"] == {"cpu": "6"}
    assert status["currentOwners"][0]["name"] == "owner"
    assert cluster.bound("outsider").node == "b"


def test_reserved_cpus_and_gpus_go_to_owners_and_outlast_the_leader(cluster):
    cluster.add_nodes(only=(16, 4))
    policy = {"allocateOnce": False, "allocatePolicy": "Restricted"}
    held = cluster.reserve(reservation("fine", {"cpu": 8, GPU: 200}, pods=LSR, **policy))
    assert len(held.cpus) == 8
    assert len(held.gpus) == 2
    cluster.close()
    cluster.configure("")

    other = cluster.place("other", {"cpu": 4, GPU: 100}, LSR)
    assert other.cpus & held.cpus == set()
    assert other.gpus & held.gpus == set()
    owners = [cluster.place(f"o{n}", {"cpu": 4, GPU: 100}, LSR | OWNER) for n in range(2)]
    assert (owners[0].cpus | owners[1].cpus) == held.cpus
    assert (owners[0].gpus | owners[1].gpus) == held.gpus
    cluster.refuse("it is Restricted", "o2", {GPU: 100}, OWNER, {AFFINITY: "{}"})
    cluster.delete("o0")
    assert cluster.bound("o2").gpus == owners[0].gpus
    assert cluster.reservation("fine", '"o2"')["status"]["allocated"]["cpu"] == "4"


def test_the_posts_exact_match(cluster):
    cluster.add_nodes(only=fleet.node("only", 32, more={CARDS: "8"}))
    for name, cards in (("one", 1), ("two", 2), ("four", 4)):
        cluster.reserve(reservation(name, {"cpu": 4, "memory": "8Gi", CARDS: cards}))
    exact = {EXACT: '{"resourceNames":{"cpu","memory","nvidia.com/gpu"}}'}
    got = cluster.place("same", {"cpu": 4, "memory": "8Gi", CARDS: 2}, OWNER, exact)
    assert got.reservation == "two"
    got = cluster.place("less", {"cpu": 3, "memory": "8Gi", CARDS: 1}, OWNER, exact)
    assert got.reservation == ""


def test_the_posts_reservation_ignored(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.reserve(reservation("all", {"cpu": 16}))
    cluster.refuse("its free cpu is reserved", "polite", {"cpu": 4})
    got = cluster.place("filler", {"cpu": 4}, OWNER | {f"{S}reservation-ignored": "true"})
    assert got.node == "only"
    assert got.reservation == ""
    stays(lambda: cluster.reservation("all")["status"].get("currentOwners"), None)


def test_the_posts_affinity_by_name_waits_for_its_reservation(cluster):
    cluster.add_nodes(a=(16, 0), b=(16, 0))
    cluster.reserve(reservation("another", {"cpu": 2}, on="a"))
    named = {AFFINITY: '{"name":"test-reservation"}'}
    message = cluster.refuse("another is not test-reservation", "pod", {"cpu": 2}, OWNER, named)
    assert "1 no reservation here is for this pod, and it must use one" in message
    cluster.create(reservation("test-reservation", {"cpu": 8}, on="b"))
    got = cluster.bound("pod")
    assert got.node == "b"
    assert got.reservation == "test-reservation"


def test_the_posts_taint_and_toleration(cluster):
    cluster.add_nodes(only=(16, 0))
    taint = {"effect": "NoSchedule", "key": "test-taint-key", "value": "test-taint-value"}
    cluster.reserve(reservation("test-reservation", {"cpu": 8}, taints=[taint]))
    assert cluster.place("plain", {"cpu": 2}, OWNER).reservation == ""
    tolerant = {AFFINITY: {"tolerations": [taint | {"operator": "Equal"}]}}
    assert cluster.place("tolerant", {"cpu": 8}, OWNER, tolerant).reservation == "test-reservation"


def test_the_posts_cap_on_pods(cluster):
    cluster.add_nodes(only=(16, 0))
    policy = {"allocateOnce": False, "allocatePolicy": "Restricted"}
    cluster.reserve(reservation("two", {"cpu": 8, "pods": 2}, **policy))
    for name in "ab":
        assert cluster.place(name, {"cpu": 1}, OWNER).reservation == "two"
    cluster.refuse("it is for 2 pods at a time", "c", {"cpu": 1}, OWNER, {AFFINITY: "{}"})


def test_one_that_fits_nowhere_says_why_and_evicts_nothing(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.place("low", {"cpu": 12}, priorityClassName="koord-free", **AT_ONCE)
    cluster.create(reservation("big", {"cpu": 8}))
    why = "too little cpu is free (only: wanted cpu 8, and 4 is left)"
    assert cluster.reservation("big", why)["status"]["phase"] == "Pending"
    stays(lambda: cluster.pod("low")["kind"], "Pod", 1)
    cluster.delete("low")
    cluster.reservation("big", '"phase": "Available"')


def test_the_templates_constraints_are_the_schedulers_to_judge(cluster):
    cluster.add_nodes(only=(16, 0))
    picky = reservation("picky", {"cpu": 1})
    picky["spec"]["template"]["spec"]["nodeSelector"] = {"zone": "north"}
    cluster.create(picky)
    cluster.reservation("picky", "didn't match Pod's node affinity/selector")
    cluster.api.kubectl("label", "node", "only", "zone=north")
    cluster.reservation("picky", '"phase": "Available"')
    cluster.api.request("DELETE", "/api/v1/nodes/only")
    cluster.reservation("picky", '"phase": "Failed"', "its node is gone")


def test_a_malformed_one_fails_alone_and_can_be_mended(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.create(reservation("bad", {"cpu": "lots"}), reservation("odd", {"cpu": 1}, ttl="soon"))
    invalid = reservation("invalid", {"cpu": 1})
    invalid["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Perhaps"}]
    cluster.create(invalid)
    cluster.reserve(reservation("good", {"cpu": 1}))
    cluster.reservation("bad", '"reason": "Invalid"', "expected a quantity", "'lots'")
    cluster.reservation("invalid", "spec.tolerations[0].operator")
    becomes(lambda: "spec.ttl: expected a duration" in cluster.events("odd")["Invalid"], True)
    cluster.api.request("PATCH", f"{RESERVATIONS}/odd", {"spec": {"ttl": "1h"}})
    cluster.reservation("odd", '"phase": "Available"')


@pytest.mark.scoring(placing.plugin("Reservation", "{gcDurationSeconds: 3}"))
def test_it_expires_frees_its_room_and_is_cleared_away(cluster):
    cluster.add_nodes(only=(16, 0))
    cluster.reserve(reservation("brief", {"cpu": 16}))
    cluster.refuse("reserved", "patient", {"cpu": 1})
    cluster.api.request("PATCH", f"{RESERVATIONS}/brief", {"spec": {"ttl": "1s"}})
    cluster.reservation("brief", '"phase": "Failed"', '"reason": "Expired"')
    assert cluster.bound("patient").node == "only"
    becomes(lambda: cluster.api.request("GET", RESERVATIONS)["items"], [])


@pytest.mark.scoring(placing.plugin("Reservation", "{enablePreemption: true, dryRun: true}"))
def test_a_dry_run_of_preemption_names_its_victim_once_and_evicts_nobody(cluster):
    cluster.add_nodes(only=(16, 4))
    cluster.place("spared", {GPU: 400}, priorityClassName="koord-free")
    cluster.create(reservation("vip", {GPU: 400}), reservation("next", {GPU: 400}))

    def counted():
        return cluster.replica.scrape().get("koordlet_cluster_evictions_total", dry_run="true")

    becomes(counted, 1, PATIENT_S)
    stays(lambda: (counted(), cluster.running()), (1, {"spared"}), 2)
    assert "spared: would be evicted from only to make room for Res" in cluster.replica.log()
    assert cluster.reservation("vip")["status"]["phase"] == "Pending"


@pytest.mark.scoring(placing.PREEMPTION)
class TestThePostsPreemption:
    def test_a_reservation_evicts_the_least_and_keeps_the_room_meanwhile(self, cluster):
        cluster.add_nodes(only=(16, 4))
        kept = {f"{S}disable-preemptible": "true"}
        cluster.place("kept", {GPU: 100}, kept, priorityClassName="koord-free")
        cluster.place("mid", {GPU: 100}, priorityClassName="koord-mid")
        victim = cluster.place("low", {GPU: 200}, priorityClassName="koord-free")
        cluster.create(reservation("vip", {GPU: 200}))
        cluster.reservation("vip", '"phase": "Waiting"')
        leaving = [n for n in ("kept", "mid", "low") if "deletionTimestamp" in str(cluster.pod(n))]
        assert leaving == ["low"]
        assert cluster.events("low")["Preempted"].endswith("room for Reservation vip")

        cluster.create(fleet.pod("replacement", {GPU: 200}, priorityClassName="koord-free"))
        cluster.delete("low")  # as its kubelet would
        cluster.reservation("vip", '"phase": "Available"')
        cluster.pending("replacement", "is reserved")
        assert cluster.place("owner", {GPU: 200}, OWNER).gpus == victim.gpus

    def test_an_owner_evicts_the_pod_that_ignored_its_reservation(self, cluster):
        cluster.add_nodes(only=(16, 0))
        held = cluster.reserve(reservation("r", {"cpu": 8}, pods=LSR, allocatePolicy="Restricted"))
        ignoring = LSR | {f"{S}reservation-ignored": "true"}
        assert cluster.place("filler", {"cpu": 4}, ignoring, **AT_ONCE).cpus <= held.cpus
        must = {AFFINITY: "{}"}
        got = cluster.place("owner", {"cpu": 8}, LSR | OWNER, must, priorityClassName="koord-prod")
        assert got.cpus == held.cpus
        assert cluster.pod("filler")["code"] == 404

    def test_neither_a_reservation_nor_a_disruption_budget_gives_way(self, cluster):
        cluster.add_nodes(only=(16, 0))
        cluster.reserve(reservation("low", {"cpu": 8}, {"koordinator.sh/priority": "1"}))
        cluster.place("guarded", {"cpu": 8}, {"app": "guarded"}, **AT_ONCE)
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        path = "/api/v1/namespaces/default/pods/guarded/status"
        cluster.api.request("PATCH", path, {"status": running})
        cluster.api.kubectl("create", "pdb", "guard", "--selector=app=guarded", "--min-available=1")
        cluster.create(reservation("high", {"cpu": 8}))
        refusal = "guarded: not evicted to make room for Reservation high"
        becomes(lambda: refusal in cluster.replica.log(), True)
        assert cluster.pod("guarded")["kind"] == "Pod"
        assert cluster.reservation("high")["status"]["phase"] == "Pending"
        assert cluster.reservation("low")["status"]["phase"] == "Available"
