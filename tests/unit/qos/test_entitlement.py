"""Outside the trusted namespaces, a pod gets no more than its class and its requests give it."""

from dataclasses import replace

import pytest

from koordlet.api import keys
from koordlet.api.parsing.manifest import to_manifest
from koordlet.model.manifests.workloads import listed_pod
from koordlet.model.pod import CreationSpec, unconfirmed
from lab.cluster import fleet
from tests.support.model import TRUSTING, a_node, a_pod, planned, warnings_for
from tests.support.pods import BE, LS, LSR, MI, asks, batch, listed, scheduling, wanting
from tests.support.policies import CORE_SCHED, ON, asking, slo
from tests.unit.node.apply.test_disks import machine

GROUP = "koordinator.sh/core-sched-group-id"
POLICY = "koordinator.sh/core-sched-policy"
ANOLIS = {"missing": {}}


@pytest.mark.parametrize(
    ("tier", "by_runtime", "asked", "given"),
    [
        ("besteffort", None, -1000, None),
        ("besteffort", None, 999, None),
        ("besteffort", None, 1000, "1000"),
        ("", None, -998, None),
        ("", None, -500, "-500"),
        ("burstable", None, 749, None),  # it requests a quarter of the node
        ("burstable", None, 751, "751"),
        ("burstable", 300, 400, "400"),
        ("burstable", 300, 299, None),
    ],
)
def test_an_oom_score_can_only_rise_above_the_kubelets(tier, by_runtime, asked, given):
    notes = asking(oom_score_adj=asked) | listed(main={"requests": {"memory": "4Gi"}})
    pod = a_pod(LS, notes, tier)
    main = replace(pod.containers["main"], creation_spec=CreationSpec(oom_score=by_runtime))
    pod = replace(pod, containers={"main": main})
    assert planned(pod).get("tasks.oom_score_adj") == given
    assert any("cannot be lowered" in text for text in warnings_for(pod)) == (given is None)
    assert planned(pod, a_node(options=TRUSTING))["tasks.oom_score_adj"] == str(asked)


def test_a_core_scheduling_group_belongs_to_its_namespace():
    def group(namespace, name="db"):
        pod = replace(a_pod(LS | {GROUP: name}), namespace=namespace)
        return planned(pod, a_node(), None)["tasks.core_sched"]

    assert group("a") == group("a")
    assert len({group("a"), group("b"), group("kube-system"), group("b", group("a"))}) == 4
    assert group("kube-system") == group("koordinator-system")


def test_batch_work_cannot_shed_its_cookie_to_share_a_core_with_services():
    pod = a_pod(BE | {POLICY: "none"})
    only_batch = CORE_SCHED | {"ls": {}, "be": {"cpuQOS": ON}}
    assert planned(pod, a_node(slo(**only_batch)), None)["tasks.core_sched"] == "(default)"
    both = CORE_SCHED | {"be": {"cpuQOS": ON}}
    assert planned(pod, a_node(slo(**both)), None)["tasks.core_sched"] == ""


@pytest.mark.parametrize(("asked", "given"), [(2, "1"), (1, "1"), (0, "0")])
def test_identity_is_at_most_its_classs(asked, given):
    pod = a_pod(LS, asking(cpuQOS=ON | {"groupIdentity": asked}), "burstable")
    node = a_node(slo(ls={"cpuQOS": ON | {"groupIdentity": 1}}), **ANOLIS)
    assert planned(pod, node, None)["cpu.bvt_warp_ns"] == given
    assert bool(warnings_for(pod, node)) == (asked == 2)


def test_batch_work_protects_no_more_memory_than_its_class():
    greedy = {"minLimitPercent": 100, "lowLimitPercent": 100, "wmarkMinAdj": -25, "priority": 12}
    pod = a_pod(BE, batch(memory="100Mi") | asking(memoryQOS=greedy))
    node = a_node(slo(be={"memoryQOS": ON | {"lowLimitPercent": 10}}), **ANOLIS)
    got = planned(pod, node)
    assert "memory.min" not in got
    assert got["memory.low"] == str(10 * MI)
    assert got["memory.wmark_min_adj"] == "50"
    assert got["memory.priority"] == "0"
    assert len(warnings_for(pod, node)) == 4
    assert planned(pod, a_node(options=TRUSTING))["memory.min"] == str(100 * MI)


def test_a_cache_share_lies_within_its_classs():
    everything = {"llc": {"schemata": {"range": [10, 100]}}, "mb": {"schemata": {"percent": 100}}}
    pod = a_pod(BE, asking(resctrl=everything))
    node = a_node(slo(be={"resctrlQOS": ON | {"mbaPercent": 20}}))
    assert "(cache 10-30%; bandwidth 20%)" in planned(pod, node, None)["tasks.resctrl"]
    assert "(cache 10-100%; bandwidth 100%)" in planned(pod, a_node(), None)["tasks.resctrl"]


@pytest.mark.parametrize("name", ["sda", "8:0", "/dev/sda1"])
@pytest.mark.parametrize(("asked", "given"), [(9000, 1000), (500, 500)])
def test_a_disk_limit_is_at_most_its_classs_however_the_disk_is_named(tmp_path, name, asked, given):
    def on(disk, limit):
        return ON | {"blocks": [{"name": disk, "ioCfg": {"readBPS": limit}}]}

    rig = machine(tmp_path)
    pod = a_pod(LS, asking(blkioQOS=on(name, asked)), "burstable")
    rig.converge(pod, slo(ls={"blkioQOS": on("sda", 1000)}))
    assert f"rbps={given}" in rig.cgroups.get(pod.cgroup, "io.max").split()


def in_a_cluster(requests, labels, notes):
    pod = listed_pod(to_manifest("Pod", fleet.pod("u", requests, labels, notes)))
    running = a_pod(labels)
    return replace(pod, parent=running.parent, uid="u", containers=running.containers)


def test_in_a_cluster_the_annotation_gives_limits_and_no_weight_or_protection():
    notes = listed(main=asks(64_000, "1Gi", tier="mid")) | asking(
        memoryQOS={"minLimitPercent": 100}
    )
    got = planned(in_a_cluster({}, LS, notes))
    assert got.keys() == {"cpuset.cpus", "cpu.quota", "memory.limit"}
    charged = planned(in_a_cluster({keys.MID_CPU: 1000, keys.MID_MEMORY: "1Mi"}, LS, notes))
    assert charged["cpu.shares"] == "1024"
    assert charged["memory.min"] == str(MI)
    assert "memory.min" not in planned(unconfirmed(a_pod(LS, notes)))


@pytest.mark.parametrize(
    ("labels", "notes", "awaited"),
    [
        (LS, wanting(main={"gpu": 800}), keys.GPU),
        (LSR, wanting(main={"cpu": 4}), "cpu"),
        (LS, wanting(main={"cpu": 4}), ""),
        (BE, batch(), ""),
        (LS, wanting(main={"gpu": 100}) | scheduling(device_allocated={"gpu": [{}]}), ""),
    ],
)
def test_only_a_pod_whose_annotation_asks_for_cpus_or_devices_awaits_the_api(
    labels, notes, awaited
):
    pod = unconfirmed(a_pod(labels, notes))
    assert pod.awaited == awaited
    assert "cpu" not in pod.requests
