import shutil
from dataclasses import replace

import pytest

from koordlet.model import controls
from koordlet.model.controller_output import ControllerOutput
from koordlet.model.controls import CONTROLS
from koordlet.model.plan import Plan
from koordlet.node.apply.restored_output import restored_output
from koordlet.node.apply.undo import undo_all
from tests.support.model import a_pod
from tests.support.pods import BE, LS, batch, node_yaml
from tests.support.policies import held_to, ratio, slo
from tests.support.rig import Rig

JOB = a_pod(BE, batch(750))
MAIN = JOB.containers["main"].cgroup


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def rig(request, tmp_path):
    return Rig(tmp_path, request.param)


def test_with_steady_input_there_are_no_writes(rig):
    rig.converge(JOB)
    assert rig.cgroups.read(MAIN, controls.CPU_QUOTA).split()[0] == "75000"
    rig.cgroups.writes.clear()
    rig.converge(JOB)
    assert rig.cgroups.writes == []


def test_the_pool_moves_to_a_disjoint_set_with_no_refusal(rig):
    for reserved, pool in (("0-3", "4-7"), ("4-7", "0-3"), ("1-7", "0"), (None, "0-7")):
        rig.converge(JOB, policy=node_yaml(reserved))
        assert rig.cgroups.read(MAIN, controls.CPUSET_CPUS) == pool
    assert rig.cgroups.refusals == []


def test_a_failing_write_is_backed_off_and_reported_once(rig, caplog):
    rig.cgroups.broken.add((MAIN, controls.MEMORY_LIMIT))
    for rig.clock.time_s in range(100):
        rig.converge(JOB)
    assert len(rig.cgroups.refusals) == 7  # after 0, 1, 3, 7, 15, 31 and 63 seconds
    assert caplog.text.count("cannot be set to 67108864: Invalid argument") == 1
    assert rig.cgroups.read(MAIN, controls.CPU_QUOTA).startswith("75000")

    rig.cgroups.broken.clear()
    rig.clock.time_s = 1000
    rig.converge(JOB)
    assert rig.cgroups.read(MAIN, controls.MEMORY_LIMIT) == "67108864"


@pytest.mark.parametrize("policy", ["", slo(node=ratio(2)), slo(held_to(10))], ids=len)
def test_undo_leaves_a_running_batch_pod_its_own_limits(rig, policy):
    rig.converge(JOB, policy)
    rig.restart()
    undone = undo_all(rig.writer)
    for cgroup in (JOB.cgroup, MAIN):
        assert rig.cgroups.read(cgroup, controls.CPU_QUOTA).split()[0] == "75000"
        assert rig.cgroups.read(cgroup, controls.MEMORY_LIMIT) == "67108864"
    assert len(undone.kept) == 4
    assert rig.writer.journal.entries() == []


@pytest.mark.parametrize("period_us", [50_000, 100_000, 1_000_000])
def test_a_raised_quota_is_restored_in_its_own_period(rig, period_us):
    web = a_pod(LS, tier="burstable", requested={controls.CPU_QUOTA: 100_000})
    main = replace(web.containers["main"], period_us=period_us)
    rig.cgroups.make(main.cgroup)
    if rig.cgroups.version == 1:
        rig.cgroups.set(main.cgroup, "cpu.cfs_period_us", period_us)
    else:
        rig.cgroups.set(main.cgroup, "cpu.max", f"{period_us} {period_us}")
    node = rig.node(slo(burst={"policy": "cfsQuotaBurstOnly"}))
    node = replace(node, controller_output=ControllerOutput(boosts={main.cgroup: 150_000}))
    rig.converge_all(node, [replace(web, containers={"main": main})])
    rig.restart()
    assert rig.cgroups.read(main.cgroup, controls.CPU_QUOTA).split()[0] == str(period_us * 3 // 2)
    assert restored_output(rig.writer).boosts == {main.cgroup: 150_000}


def test_undo_restores_only_what_is_still_ours(rig):
    before = {
        control: rig.cgroups.read(rig.cgroups.make(MAIN), control) for control in CONTROLS.values()
    }
    rig.converge(JOB)
    rig.cgroups.write(MAIN, controls.CPU_SHARES, "777")
    undone = undo_all(rig.writer)

    assert [outcome.value for outcome in undone.changed_by_others] == ["777"]
    assert rig.cgroups.read(MAIN, controls.CPUSET_CPUS) in (before[controls.CPUSET_CPUS], "0-7")
    assert rig.writer.journal.entries() == []
    assert rig.cgroups.refusals == []


def test_a_cgroup_that_vanishes_is_forgotten_in_silence(rig, caplog):
    rig.converge(JOB)
    for directory in list(rig.cgroups.mount.rglob("podu")):
        shutil.rmtree(directory)
    rig.writer.converge(Plan(JOB.uid, JOB.title))
    assert rig.writer.journal.entries() == []
    assert caplog.text == ""


@pytest.mark.parametrize("weight", ["30", "80"], ids=["old runc", "new runc"])
def test_either_runtimes_weight_is_left_as_it_is(tmp_path, weight):
    rig = Rig(tmp_path, 2)
    rig.cgroups.set(rig.cgroups.make(MAIN), "cpu.weight", weight)
    rig.converge(JOB)
    assert rig.cgroups.get(MAIN, "cpu.weight") == weight


def test_a_write_to_a_slice_is_also_told_to_systemd(tmp_path):
    rig = Rig(tmp_path, 2)
    unit = "kubepods-besteffort-podu.slice"
    rig.converge(a_pod(BE, batch(755), parent=f"/kubepods.slice/kubepods-besteffort.slice/{unit}"))
    assert rig.properties == [
        (unit, "CPUWeight", ("t", 30)),
        (unit, "CPUQuotaPerSecUSec", ("t", 760_000)),
        (unit, "MemoryMax", ("t", 64 << 20)),
    ]


def test_undo_gives_the_kubelets_values_to_a_container_first_seen_half_made(rig):
    requested = {controls.CPU_SHARES: 2, controls.CPU_QUOTA: 200_000}
    job = a_pod(BE, batch(750), requested=requested)
    rig.converge(job)  # its cgroup exists, but runc has not yet written its spec
    rig.restart()

    rig.converge(a_pod(BE, requested=requested))

    least_weight = "2" if rig.cgroups.version == 1 else "1"
    assert rig.cgroups.read(MAIN, controls.CPU_SHARES) == least_weight
    assert rig.cgroups.read(MAIN, controls.CPU_QUOTA).split()[0] == "200000"
