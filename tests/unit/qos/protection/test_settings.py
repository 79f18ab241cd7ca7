"""From protection's limits to settings, and whom they leave alone."""

from dataclasses import replace

import pytest

from koordlet.api.bandwidth import Direction, NetClass
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.model import controls
from koordlet.model.controller_output import (
    NEW_POD,
    BatchLimits,
    ControllerOutput,
    Limit,
    Suppression,
)
from koordlet.model.network import Shaping
from koordlet.model.node import Options, Protection
from koordlet.model.plan import NODE, PROTECTION
from koordlet.model.pod import Sandbox
from koordlet.model.sample import Connection, Traffic
from koordlet.node.apply.undo import undo_all
from koordlet.node.plan import feature_statuses, node_plans, planner
from koordlet.qos import network as network_qos
from koordlet.qos.protection import cpu, memory, network, scope
from koordlet.qos.protection import cpu as cpu_protection
from koordlet.qos.protection import disks as disk_protection
from koordlet.qos.protection import memory as memory_protection
from koordlet.qos.protection import network as network_protection
from koordlet.qos.protection.cpu import ServiceCores
from koordlet.qos.registry import PROTECTIONS, parse_gates
from tests.support.model import a_node, a_pod, planned
from tests.support.pods import BE, LS, MI, SYSTEM, asks, batch, listed
from tests.support.policies import ON, asking, held_to, on_disk, slo
from tests.support.rig import Rig

TIER = "/kubepods/besteffort"
JOB = f"{TIER}/podu"
HELD = BatchLimits(
    has_batch=True,
    cpus=Limit(CpuSet.parse("0-1")),
    memory={JOB: Limit(200 * MI), NEW_POD: Limit(300 * MI)},
    disks={JOB: {"8:0": Limit(8 * MI)}},
    pod_rates={"u": {Direction.INGRESS: Limit(10**7)}},
    link_rates={"eth0": {Direction.INGRESS: Limit(10**8)}},
)


def holding(policy="", limits=HELD, **more):
    return replace(a_node(policy, **more), controller_output=ControllerOutput(batch=limits))


def acting_on(pod, node):
    settings = (one for group in planner.plan_pod(pod, node).groups for one in group.applied)
    return {one.feature for one in settings} & set(PROTECTIONS)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("labels", "annotations", "is_held"),
    [
        pytest.param(BE, None, True, id="the label"),
        pytest.param(None, batch(memory="1Gi"), True, id="Batch resources"),
        pytest.param(None, None, False, id="an unlabelled BestEffort pod"),
        pytest.param(LS, None, False, id="a service with no requests"),
        pytest.param(SYSTEM, None, False, id="a system pod"),
    ],
)
def test_only_work_that_was_declared_batch_is_held(version, labels, annotations, is_held):
    expected = set(PROTECTIONS) if is_held else set()
    assert acting_on(a_pod(labels, annotations), holding(cgroup_version=version)) == expected


@pytest.mark.parametrize(
    ("policy", "left_to_it"),
    [
        (slo(held_to(20)), cpu_protection.FEATURE.name),
        (slo(be={"cpuQOS": ON}), cpu_protection.FEATURE.name),
        (slo(ls={"memoryQOS": ON | {"minLimitPercent": 50}}), memory_protection.FEATURE.name),
        (slo(be={"blkioQOS": on_disk("*", writeBPS="8Mi")}), disk_protection.FEATURE.name),
        (slo(be={"networkQOS": ON}), network_protection.FEATURE.name),
        (slo(be={"memoryQOS": ON | {"coldReclaimEnable": True}}), None),
    ],
)
def test_a_policy_wins_for_its_own_resource_and_no_other(policy, left_to_it):
    assert acting_on(a_pod(BE), holding(policy)) == set(PROTECTIONS) - {left_to_it}


@pytest.mark.parametrize("gate", ["DiskProtection", "BlkIOReconcile"])
def test_a_gate_switches_one_resource_off(gate):
    node = holding(options=Options(parse_gates(f"{gate}=false")))
    assert acting_on(a_pod(BE), node) == set(PROTECTIONS) - {disk_protection.FEATURE.name}


@pytest.mark.parametrize("mode", [Protection.OFF, Protection.OBSERVE])
def test_nothing_is_applied_unless_it_is_on(mode):
    node = holding(options=Options(protection=mode))
    pod = a_pod(BE)
    shown = [one for group in planner.plan_pod(pod, node).groups for one in group.settings]
    assert acting_on(pod, node) == set()
    assert any(one.withheld == scope.OBSERVING for one in shown) == (mode is Protection.OBSERVE)
    assert network.added_to(Shaping(), node, [pod], network_qos.as_member).members == ()


def test_a_tenant_can_lower_its_limits_but_not_raise_them():
    def limits(percent, rate):
        notes = asking(
            memoryQOS={"throttlingPercent": percent}, blkioQOS=on_disk("8:0", readBPS=rate)
        )
        own = planned(a_pod(BE, notes), holding(), None)
        return int(own["memory.high"]), int(own["io.rbps 8:0"])

    assert limits(100, "1Gi") == (200 * MI, 8 * MI)
    assert limits(100, "1Mi") == (200 * MI, MI)


def test_services_keep_their_requests_only_beside_batch_work():
    web = a_pod(LS, listed(main={"requests": {"memory": "100Mi"}}), "burstable", "web")
    assert planned(web, holding(), None) == {"memory.low": str(100 * MI)}
    assert planned(web, holding())["memory.low"] == str(100 * MI)
    above = node_plans.plan_for(PROTECTION, holding(), [web]).groups
    assert [one.cgroup for one in above if one.applied] == ["/kubepods", "/kubepods/burstable"]
    assert acting_on(web, a_node()) == set()


def test_a_new_batch_pod_starts_with_a_memory_limit_unless_its_own_is_lower():
    node = holding(cgroup_version=1)
    assert planned(a_pod(BE, uid="new"), node, None)["memory.limit"] == str(300 * MI)
    small = a_pod(BE, batch(memory="64Mi"), uid="new")
    assert planned(small, node, None)["memory.limit"] == str(64 * MI)


def test_a_pods_own_limit_has_room_for_containers_that_are_yet_to_start():
    pod = a_pod(BE, listed(main=asks(500, "64Mi"), late=asks(500, "32Mi")))
    assert len(pod.containers) == 1
    assert memory.own_limit(pod, a_node()) == 96 * MI


def test_reset_gives_a_held_pod_its_own_memory_limit_back(tmp_path):
    rig = Rig(tmp_path, 1)
    pod = a_pod(BE, batch(memory="1Gi"))
    rig.apply(planner.plan_pod(pod, holding(cgroup_version=1)))
    assert rig.cgroups.read(JOB, controls.MEMORY_LIMIT) == str(200 * MI)
    undo_all(rig.writer)
    assert rig.cgroups.read(JOB, controls.MEMORY_LIMIT) == str(1024 * MI)


def test_a_cut_stays_out_of_the_runtimes_spec():
    pod = a_pod(BE)
    node = holding()
    group = planner.plan_pod(pod, node).group(f"{JOB}/main")
    assert planned(pod, node)["cpuset.cpus"] == "0-1"
    assert planner.reply_for(group, node) == {controls.CPUSET_CPUS: CpuSet.parse("0-7")}


def test_batch_requests_do_not_weigh_in_for_the_burstable_directory(tmp_path):
    pods = [
        a_pod(labels, tier="burstable", uid=uid, totals={controls.CPU_SHARES: shares})
        for labels, uid, shares in ((LS, "web", 512), (BE, "job", 4096))
    ]
    assert cpu.burstable_millis(pods[:1], a_node()) is None
    limits = BatchLimits(burstable_millis=cpu.burstable_millis(pods, a_node()))
    rig = Rig(tmp_path, 1)
    tier = "/kubepods/burstable"
    for by_the_kubelet in (4608, 9000):
        rig.cgroups.set(rig.cgroups.make(tier), "cpu.shares", by_the_kubelet)
        rig.apply(node_plans.plan_for(NODE, holding(limits=limits, cgroup_version=1)))
        assert rig.cgroups.read(tier, controls.CPU_SHARES) == "512"
    undo_all(rig.writer)
    assert rig.cgroups.read(tier, controls.CPU_SHARES) == "9000"


@pytest.mark.parametrize(
    ("limit", "taken", "cpus"),
    [
        pytest.param(None, ServiceCores(), "0-7", id="services rest"),
        pytest.param(None, ServiceCores(CpuSet.parse("2")), "0-1,4-7", id="a pinned one's sibling"),
        pytest.param(None, ServiceCores(NO_CPUS, 1), "0-5", id="a core for one in the pool"),
        pytest.param(None, ServiceCores(NO_CPUS, 9), "0-1", id="the floor"),
        pytest.param(5, ServiceCores(), "0-1,4-5", id="a cut, over both NUMA nodes"),
    ],
)
def test_batch_work_gets_whole_cores(limit, taken, cpus):
    assert str(cpu.cpus_for(limit, taken, a_node())) == cpus


def test_cores_are_taken_at_once_and_given_back_after_a_lull():
    busy = cpu.service_cores(ServiceCores(), NO_CPUS, 1.6, now_s=0)
    assert busy.shared == 2
    assert cpu.service_cores(busy, NO_CPUS, 0, now_s=5).shared == 2
    assert cpu.service_cores(busy, NO_CPUS, 0, now_s=11).shared == 0


def test_a_host_application_has_limits_of_its_own_which_a_cut_never_raises():
    strategy = {"cpuLimit": "1.5", "memoryLimit": "2Gi"}
    policy = slo(held_to(50), applications=[{"name": "job", "qos": "BE", "strategy": strategy}])
    cgroup = "/host-best-effort/job"

    def settings(millis, size):
        controller_output = ControllerOutput(
            Suppression(millis={cgroup: millis}), {}, BatchLimits(memory={cgroup: Limit(size)})
        )
        node = replace(a_node(policy, cgroup_version=1), controller_output=controller_output)
        (group,) = node_plans.plan_for("host-application/job", node).groups
        values = {one.control: one.value for one in group.applied}
        return values[controls.CPU_QUOTA], values[controls.MEMORY_LIMIT]

    assert settings(4000, 4096 * MI) == (150_000, 2048 * MI)
    assert settings(500, 100 * MI) == (50_000, 100 * MI)


def test_only_batch_pods_are_in_the_class_that_is_held():
    limited = asking(networkQOS={"egressLimit": "5M"})
    own_network = {"pause": Sandbox("pause", None, has_network=True)}
    pods = [a_pod(BE, limited), a_pod(None, limited, uid="daemon"), a_pod(LS, uid="web")]
    pods = [replace(pod, sandboxes=own_network) for pod in pods]
    node = holding()
    shaping = network.added_to(network_qos.wanted(node, pods), node, pods, network_qos.as_member)
    members = {one.owner: one for one in shaping.members}
    assert [uid for uid, one in members.items() if one.net_class is NetClass.L2] == ["u"]
    assert members["u"].limits == {Direction.EGRESS: 5 * 10**6, Direction.INGRESS: 10**7}
    assert members["daemon"].limits == {Direction.EGRESS: 5 * 10**6}


def connection(peer, milliseconds, segments):
    return Connection(0, peer, milliseconds, True, segments, Traffic(0, 0), None)


def test_a_round_trip_is_not_hidden_by_a_local_peer_or_lengthened_by_late_acknowledgements():
    remote = [connection(b"far", 9, 100), connection(b"far", 40, 60), connection(b"far", 0.1, 2)]
    near = connection(b"near", 0.05, 500)
    assert network.round_trips_s({"web": [*remote, near]}) == {"web": 9}


def test_one_services_quick_trip_to_a_peer_shows_that_anothers_slow_one_is_not_the_links():
    connections = {
        "web": [connection(b"client", 0.04, 100)],
        "store": [connection(b"client", 7, 100)],
        "api": [connection(b"elsewhere", 9, 100)],
        "closed": [],
    }
    assert network.round_trips_s(connections) == {"web": 0.04, "store": 0.04, "api": 9, "closed": 0}


@pytest.mark.parametrize(
    ("node", "feature", "actions", "expected"),
    [
        (a_node(), "DiskProtection", {}, (True, True, False)),
        (a_node(), "DiskProtection", {"DiskProtection": "a cut"}, (True, True, True)),
        (
            a_node(options=Options(protection=Protection.OBSERVE)),
            "DiskProtection",
            {"DiskProtection": "a cut"},
            (True, False, False),
        ),
        (a_node(slo(be={"blkioQOS": ON})), "DiskProtection", {}, (True, False, False)),
        (
            a_node(missing={controls.WRITE_BPS: "no io"}),
            "DiskProtection",
            {},
            (False, False, False),
        ),
        (a_node(), "BECPUSuppress", {}, (True, False, False)),
        (a_node(slo(held_to(20))), "BECPUSuppress", {}, (True, True, False)),
        (a_node(), "CPUBurst", {"CPUBurst": "for a pod that asks"}, (True, True, True)),
        (a_node(cgroup_version=1), "CgroupReconcile", {}, (False, False, False)),
    ],
)
def test_available_on_and_acting_are_told_apart(node, feature, actions, expected):
    (status,) = (
        one for one in feature_statuses.statuses(node, "", {}, actions) if one.feature == feature
    )
    assert (status.available, status.enforced, status.acting) == expected
    assert bool(status.reason) != status.enforced
