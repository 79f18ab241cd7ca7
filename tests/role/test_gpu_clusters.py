"""Packing, the waiting line, switches and defragmenting, behind the real scheduler."""

import json

import pytest

from koordlet.api import keys
from lab.cluster import fleet
from lab.process import LabError
from tests.role.test_descheduling import UNHURRIED, kubelet  # noqa: F401
from tests.role.test_gangs import placed, settles
from tests.role.test_quotas import of
from tests.role.test_why import koordlet  # noqa: F401
from tests.support.cluster_state import gpus
from tests.support.descheduler import descheduling
from tests.support.placing import OWNER, reservation
from tests.support.role import DEPLOYMENTS, MIGRATIONS, PATIENT_S
from tests.support.waiting import becomes, stays

AT_ONCE = {"terminationGracePeriodSeconds": 0}
NO_GPUS = "Insufficient koordinator.sh/gpu"


def add_gpu_nodes(cluster, names):
    cluster.add_nodes(**dict.fromkeys(names, (64, 8)))


def gang(name, count, cards=8, notes=None, labels=None, **spec):
    notes = {keys.GANG_NAME: name, keys.GANG_MINIMUM: str(count)} | (notes or {})
    return [
        fleet.pod(f"{name}{n}", gpus(cards), labels, notes, **AT_ONCE, **spec) for n in range(count)
    ]


def fill(cluster, names, cards=8, labels=None, **spec):
    for node in names:
        on_it = {"nodeSelector": {"name": node}}
        cluster.place(f"old-{node}", gpus(cards), labels, **on_it, **AT_ONCE, **spec)


def deployment(name, replicas, cards):
    spec = fleet.pod(name, gpus(cards), **AT_ONCE)["spec"]
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def test_a_deployments_quarters_share_a_card_and_leave_whole_nodes_for_large_pods(cluster):
    """The scheduler's own spreading would put each replica on another node."""
    cluster.add_nodes(**dict.fromkeys("abcd", (192, 8)))
    for node in "abcd":
        cluster.measure(node, 2)
    cluster.start_controllers()
    cluster.create(deployment("notebook", 4, 0.25))
    becomes(lambda: len(cluster.running()), 4, PATIENT_S)
    notebooks = list(map(cluster.bound, cluster.running()))
    assert len({(pod.node, *pod.gpus) for pod in notebooks}) == 1
    for n in range(3):
        cluster.place(f"large{n}", gpus(8) | {"cpu": 160})


def test_a_gang_gets_the_nodes_that_come_free_and_why_gives_the_order(cluster, koordlet):  # noqa: F811
    add_gpu_nodes(cluster, "abc")
    fill(cluster, "abc")
    cluster.create(*gang("job", 2))
    cluster.pending("job0", NO_GPUS)
    for n in range(2):
        cluster.refuse(NO_GPUS, f"lone{n}", gpus(8))
    report = json.loads(koordlet("why", "default/lone1", "-o", "json").stdout)
    assert report["line"] == {
        "place": 3,
        "length": 3,
        "first": ["gang default/job", "default/lone0"],
    }

    cluster.delete("old-c")
    cluster.refuse("is kept for one that is ahead in line (c: gang default/job)", "small", gpus(1))
    assert "Its place in line is 4 of 4. Ahead of it: gang" in koordlet("why", "small").stdout
    cluster.delete("old-a")
    settles(cluster, job=2, lone=0, small=0)
    cluster.delete("old-b")
    assert cluster.bound("lone0").node == "b"


def test_small_work_uses_gathered_room_and_then_gives_way(cluster):
    add_gpu_nodes(cluster, "ab")
    fill(cluster, "a", priorityClassName="koord-mid")
    cluster.create(*gang("job", 2, priorityClassName="koord-mid"))
    cluster.pending("job0", "the nodes have room for 1 of the 2")
    cluster.refuse("is kept", "peer", gpus(1), priorityClassName="koord-mid")
    assert cluster.place("filler", gpus(1), priorityClassName="koord-batch", **AT_ONCE).node == "b"
    stays(lambda: placed(cluster, "filler"), [1], 1.5)
    cluster.delete("old-a")
    settles(cluster, job=2, filler=0, peer=0)


def test_preemption_takes_the_cheapest_victim_and_a_gang_only_as_a_whole(cluster):
    add_gpu_nodes(cluster, "abc")
    cluster.create(*gang("job", 2, priorityClassName="koord-batch"))
    settles(cluster, job=2)
    for name, cards in (("seven", 7), ("one", 1)):
        cluster.place(name, gpus(cards), priorityClassName="koord-batch", **AT_ONCE)
    cluster.place("urgent", gpus(0.25), priorityClassName="koord-mid")
    assert cluster.running() == {"job0", "job1", "seven", "urgent"}

    cluster.place("large", gpus(8), priorityClassName="koord-mid")
    becomes(cluster.running, {"seven", "urgent", "large"})
    becomes(lambda: "for default/large" in cluster.events("job0").get("Preempted", ""), True)


def test_a_quotas_min_is_reclaimed_by_default(cluster):
    add_gpu_nodes(cluster, "ab")
    for name in ("owner", "borrower"):
        cluster.create(fleet.quota(name, {keys.GPU: 800}, {keys.GPU: 1600}))
    for n in range(4):
        cluster.place(f"borrower{n}", gpus(4), of("borrower"), **AT_ONCE)
    node = cluster.place("mine", gpus(8), of("owner")).node
    assert placed(cluster, "borrower") == [2]
    (other,) = {cluster.bound(name).node for name in cluster.running() - {"mine"}}
    assert other != node


def test_a_gang_lands_under_one_switch_and_a_bad_spec_is_refused(cluster):
    cluster.create(fleet.network_topology("spine", "block"))
    for name in ("x1", "y1", "y2", "z1", "z2", "z3"):
        cluster.add_nodes(
            **{name: fleet.node(name, 64, 8, labels={"spine": "s", "block": name[0]})}
        )
    must = {keys.GANG_NETWORK: {"gatherStrategy": [{"layer": "block", "strategy": "MustGather"}]}}
    cluster.create(*gang("pair", 2, notes=must), *gang("trio", 3, notes=must))
    settles(cluster, pair=2, trio=3)
    assert [cluster.bound(f"pair{n}").node for n in range(2)] == ["y1", "y2"]

    cluster.delete("pair0")
    cluster.create(*gang("late", 2, notes=must))
    cluster.pending("late0", "no block has room for all 2 of its pods")
    with pytest.raises(LabError, match="network-topology-spec: gatherStrategy: expected a list"):
        cluster.create(*gang("bad", 1, notes={keys.GANG_NETWORK: {"gatherStrategy": 1}}))


def test_an_annotation_that_has_no_effect_gets_an_event(cluster):
    add_gpu_nodes(cluster, "a")
    total = "gang.scheduling.koordinator.sh/total-number"
    cluster.create(fleet.pod_group("group", {total: "2"}, minMember=1))
    cluster.place("p", gpus(1), {}, {total: "2"})
    for name in ("p", "group"):
        message = f"koordlet does not act on the annotation {total}"
        becomes(lambda name=name: cluster.events(name).get("AnnotationIgnored"), message, PATIENT_S)


def test_a_reservation_adopts_a_running_pod_and_a_new_leader_knows_it(cluster):
    add_gpu_nodes(cluster, "ab")
    old = cluster.place("old", gpus(8), OWNER, nodeSelector={"name": "b"})
    assert cluster.reserve(reservation("kept", gpus(8), preAllocation=True)).node == "b"
    cluster.change_leader()
    cluster.reservation("kept", '"name": "old"', '"phase": "Available"')
    cluster.delete("old")
    cluster.refuse("is reserved", "stranger", gpus(1), nodeSelector={"name": "b"})
    assert cluster.place("new", gpus(8), OWNER).node == old.node


def scatter(cluster):
    """One replica of a Deployment on each of two nodes."""
    add_gpu_nodes(cluster, "ab")
    fill(cluster, "ab", cards=7)
    cluster.start_controllers()
    cluster.create(deployment("serve", 2, 1))
    becomes(lambda: len(cluster.running()), 4, PATIENT_S)
    for node in "ab":
        cluster.delete(f"old-{node}")


def defragmenting(**args):
    return pytest.mark.scoring("", descheduling(UNHURRIED, None, {"minWait": "0s", **args}))


@defragmenting()
def test_a_pod_is_moved_with_a_reservation_and_within_its_budget(cluster, kubelet):  # noqa: F811
    scatter(cluster)
    cluster.guard({"app": "serve"}, 0)
    cluster.refuse(NO_GPUS, "large", gpus(8))
    stays(lambda: cluster.api.request("GET", MIGRATIONS)["items"], [], 1.5)

    cluster.guard({"app": "serve"}, 1)
    large = cluster.bound("large")

    def phases():
        jobs = cluster.api.request("GET", MIGRATIONS)["items"]
        return [job["status"]["phase"] for job in jobs]

    becomes(phases, ["Succeeded"], PATIENT_S)
    replicas = [cluster.bound(name) for name in cluster.running() - {"large"}]
    assert large.node not in {replica.node for replica in replicas}
    assert sorted(bool(replica.reservation) for replica in replicas) == [False, True]
    assert cluster.api.request("GET", f"{DEPLOYMENTS}/serve")["spec"]["replicas"] == len(replicas)


@defragmenting(dryRun=True)
def test_a_dry_run_says_what_it_would_move(cluster, kubelet):  # noqa: F811
    scatter(cluster)
    cluster.refuse(NO_GPUS, "large", gpus(8))
    becomes(lambda: "WouldDefragment" in cluster.events("large"), True, PATIENT_S)
    assert (
        "default/large would fit after moving default/serve-"
        in (cluster.events("large")["WouldDefragment"])
    )
    assert cluster.api.request("GET", MIGRATIONS)["items"] == []
