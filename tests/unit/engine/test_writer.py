import shutil

import pytest

from koordlet.engine.undo import undo_all
from koordlet.model.knob import Knob
from koordlet.model.plan import Plan
from tests.support.model import a_pod
from tests.support.pods import BE, batch, node_yaml
from tests.support.rig import Rig

JOB = a_pod(BE, batch(750))
MAIN = JOB.containers["main"].cgroup


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def rig(request, tmp_path):
    return Rig(tmp_path, request.param)


def test_with_steady_input_there_are_no_writes(rig):
    rig.converge(JOB)
    assert rig.cgroups.read(MAIN, Knob.CPU_QUOTA).split()[0] == "75000"
    rig.cgroups.writes.clear()
    rig.converge(JOB)
    assert rig.cgroups.writes == []


def test_h7_the_pool_moves_to_a_disjoint_set_with_no_refusal(rig):
    for reserved, pool in (("0-3", "4-7"), ("4-7", "0-3"), ("1-7", "0"), (None, "0-7")):
        rig.converge(JOB, policy=node_yaml(reserved))
        assert rig.cgroups.read(MAIN, Knob.CPUSET_CPUS) == pool
    assert rig.cgroups.refusals == []


def test_h8_a_failing_write_is_backed_off_and_reported_once(rig, caplog):
    rig.cgroups.broken.add((MAIN, Knob.MEMORY_LIMIT))
    for rig.now in range(100):
        rig.converge(JOB)
    assert len(rig.cgroups.refusals) == 7  # after 0, 1, 3, 7, 15, 31 and 63 seconds
    assert caplog.text.count("cannot be set to 67108864: Invalid argument") == 1
    assert rig.cgroups.read(MAIN, Knob.CPU_QUOTA).startswith("75000")

    rig.cgroups.broken.clear()
    rig.now = 1000
    rig.converge(JOB)
    assert rig.cgroups.read(MAIN, Knob.MEMORY_LIMIT) == "67108864"


def test_undo_restores_only_what_is_still_ours(rig):
    before = {knob: rig.cgroups.read(rig.cgroups.make(MAIN), knob) for knob in Knob}
    rig.converge(JOB)
    rig.cgroups.write(MAIN, Knob.CPU_SHARES, "777")
    undone = undo_all(rig.writer)

    assert [outcome.value for outcome in undone.changed_by_others] == ["777"]
    for knob in (Knob.CPU_QUOTA, Knob.MEMORY_LIMIT):
        assert rig.cgroups.read(MAIN, knob) == before[knob]
    assert (rig.writer.journal.entries(), rig.cgroups.refusals) == ([], [])


def test_a_cgroup_that_vanishes_is_forgotten_in_silence(rig, caplog):
    rig.converge(JOB)
    for directory in list(rig.cgroups.mount.rglob("podu")):
        shutil.rmtree(directory)
    rig.writer.converge(Plan(JOB.uid, JOB.title))
    assert (rig.writer.journal.entries(), caplog.text) == ([], "")


@pytest.mark.parametrize("weight", ["30", "80"], ids=["old runc", "new runc"])
def test_either_runtimes_weight_is_left_as_it_is(tmp_path, weight):
    rig = Rig(tmp_path, 2)
    rig.cgroups.set(rig.cgroups.make(MAIN), "cpu.weight", weight)
    rig.converge(JOB)
    assert rig.cgroups.get(MAIN, "cpu.weight") == weight


def test_h25_a_write_to_a_slice_is_also_told_to_systemd(tmp_path):
    rig, unit = Rig(tmp_path, 2), "kubepods-besteffort-podu.slice"
    rig.converge(a_pod(BE, batch(755), parent=f"/kubepods.slice/kubepods-besteffort.slice/{unit}"))
    assert rig.properties == [
        (unit, "CPUWeight", ("t", 30)),
        (unit, "CPUQuotaPerSecUSec", ("t", 760_000)),
        (unit, "MemoryMax", ("t", 64 << 20)),
    ]
