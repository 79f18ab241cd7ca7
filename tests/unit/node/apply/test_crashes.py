"""Death at any step of a write loses nothing."""

from dataclasses import replace

import pytest

from koordlet.api.cpuset import CpuSet
from koordlet.host.kernel import Kernel
from koordlet.host.stored import Saver
from koordlet.model import controls
from koordlet.model.allocation import Allocation
from koordlet.model.controller_output import ControllerOutput, Suppression
from koordlet.node.apply.undo import undo_all
from koordlet.node.state import ledger
from tests.support.faults.crashes import after_each_death
from tests.support.model import a_pod
from tests.support.pods import BE, LS, batch
from tests.support.policies import held_to, ratio, slo
from tests.support.rig import Rig
from tests.support.sysfs import put

TIER = "/kubepods/besteffort"


@pytest.mark.parametrize("version", [1, 2])
def test_reset_puts_everything_back_wherever_the_daemon_or_reset_itself_died(tmp_path, version):
    rig = Rig(tmp_path, version)
    limited = {controls.CPU_QUOTA: 100_000}
    web = a_pod(LS, tier="burstable", uid="web", totals=limited, requested=limited)
    pods = [web, a_pod(BE, batch())]
    for cgroup in (f"{pod.cgroup}/{name}" for pod in pods for name in ("main", "pause")):
        rig.cgroups.make(cgroup)
    for cgroup in (web.cgroup, f"{web.cgroup}/main"):
        rig.cgroups.write(cgroup, controls.CPU_QUOTA, "100000" + " 100000" * (version == 2))
    put(tmp_path / "proc/sys/vm/min_free_kbytes", 1234)
    files = [p for top in ("cgroup", "proc") for p in (tmp_path / top).rglob("*.*")]
    files = [*filter(lambda path: path.is_file(), files), tmp_path / "proc/sys/vm/min_free_kbytes"]

    def kernels_state():
        """A cpuset that has had CPUs cannot be emptied; all of them is the same."""
        texts = {path: path.read_text().strip() for path in files}
        return {p: text or "0-7" * (p.name == "cpuset.cpus") for p, text in texts.items()}

    def govern(speed, millis):
        tunables = {"minFreeKbytesFactor": 100 * speed}
        node = rig.node(slo(held_to(1), {"policy": "auto"}, tunables, node=ratio(speed)))
        controller_output = ControllerOutput(Suppression(millis={TIER: millis}))
        rig.converge_all(replace(node, controller_output=controller_output), pods)

    def life():
        govern(2, 800)
        rig.restart()  # which rewrites the journal
        govern(4, 300)
        undo_all(rig.writer)

    def leftovers():
        return {p: text for p, text in kernels_state().items() if text != before[p]}

    before = kernels_state()
    own_limits = {"50000 100000", "50000", "67108864"}  # the batch pod's, which stay
    for deaths in after_each_death([(Kernel, "write")], life):
        rig.restart()
        assert undo_all(rig.writer).failed == [], f"step {deaths}"
        assert set(leftovers().values()) <= own_limits, f"step {deaths}"
    rig.writer.journal.close()
    assert deaths > 100
    assert not (tmp_path / "journal.damaged").exists()


def test_the_ledger_is_the_old_one_or_the_new(tmp_path):
    old, new = ({"u": Allocation("default/u", cpus=CpuSet.parse(n))} for n in ("0-1", "2-3"))
    path = tmp_path / "ledger"
    seen = []
    Saver(path).save(ledger.encode(old))
    for _ in after_each_death([], lambda: Saver(path).save(ledger.encode(new))):
        seen.append(ledger.load(path))
    assert seen == [old, old, new]
