"""H16: resctrl differs by machine."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.model.plan import Plan
from koordlet.model.resctrl import Cache
from koordlet.node.apply.undo import undo_all
from koordlet.node.plan import planner
from tests.support.captures import unpack_capture
from tests.support.fakes.fake_resctrl import FakeResctrl, write_tree
from tests.support.model import TRUSTING, a_pod
from tests.support.pods import BE, LS
from tests.support.policies import ON, asking, slo
from tests.support.rig import Rig
from tests.support.sysfs import put

POLICY = slo(be={"resctrlQOS": ON | {"mbaPercent": 25}}, ls={"resctrlQOS": ON})


class Machine(Rig):
    def __init__(self, home):
        super().__init__(home)
        self.kernel.resctrl = self.fs = FakeResctrl(home / "resctrl")
        self.restart()

    def pod(self, number, labels=BE, **own):
        """It has a sandbox with thread N0, and a container with threads N1 and N2."""
        pod = a_pod(labels, asking(resctrl=own) if own else {}, uid=f"u{number}")
        first = 1000 + 10 * number
        self.cgroups.put_tasks(f"{pod.cgroup}/pause", {first: [first]})
        self.cgroups.put_tasks(f"{pod.cgroup}/main", {first + 1: [first + 1, first + 2]})
        return pod

    def run(self, *pods, policy=POLICY):
        self.converge_all(self.node(policy, options=TRUSTING), pods)
        assert self.fs.refusals == []

    def group_of(self, number):
        tids = {1000 + 10 * number + n for n in range(3)}
        return next((g for g in self.fs.groups() if tids <= set(self.fs.members(g))), None)

    def trouble(self, pod):
        return "; ".join(self.problems(planner.plan_pod(pod, self.node(POLICY, options=TRUSTING))))


def llc(start, end):
    return {"llc": {"schemata": {"range": [start, end]}}}


def invented(home, **shape):
    write_tree(home / "resctrl", **shape)
    return Machine(home)


@pytest.mark.parametrize(("cpu", "delay_linear", "amount"), [("Arm", 1, "25"), ("AMD", 0, "40")])
def test_mpam_takes_percentages_though_its_least_is_zero(tmp_path, cpu, delay_linear, amount):
    info = write_tree(tmp_path / "resctrl") / "info/MB"
    for name, text in {
        "min_bandwidth": 0,
        "bandwidth_gran": 1,
        "delay_linear": delay_linear,
    }.items():
        put(info / name, text)
    machine = Machine(tmp_path)
    machine.run(machine.pod(0), policy=slo(be={"resctrlQOS": ON | {"mbaPercent": 25}}))
    assert machine.fs.lines("BE")["MB"] == {"0": amount, "1": amount}


def test_classes_and_pods_get_groups_and_all_is_undone(tmp_path):
    machine = invented(tmp_path, ids=(0, 4))
    per_cache = {
        "schemata": {"range": [0, 40]},
        "schemataPerCache": [{"cacheID": 4, "range": [40, 80]}],
    }
    pods = (
        machine.pod(1),
        machine.pod(2, LS),
        machine.pod(3, llc=per_cache, mb={"schemata": {"percent": 1}}),
    )
    machine.run(*pods)
    assert list(map(machine.group_of, (1, 2, 3))) == ["BE", "LS", "koordlet-u3"]
    assert machine.fs.lines("BE") == {
        "L3": {"0": "0003f", "4": "0003f"},
        "MB": {"0": "30", "4": "30"},
    }
    own = {"L3": {"0": "000ff", "4": "0ff00"}, "MB": {"0": "10", "4": "10"}}
    assert machine.fs.lines("koordlet-u3") == own

    changes = machine.fs.changes
    machine.restart()
    machine.run(*pods)
    assert machine.fs.changes == changes
    machine.writer.converge(Plan("u3", "gone"))
    machine.run(*pods[:2], policy=slo(ls={"resctrlQOS": ON}))
    assert machine.fs.groups() == ["LS"]
    machine.restart()
    assert undo_all(machine.writer).failed == []
    assert machine.fs.groups() == []


def test_out_of_groups_equal_ones_are_shared_and_then_the_class_will_do(tmp_path):
    machine = invented(tmp_path, groups=5)
    shares = [llc(0, 50), llc(0, 50), llc(0, 50), llc(50, 100), llc(20, 40)]
    pods = [machine.pod(n, **share) for n, share in enumerate(shares)]
    machine.run(*pods[:3])
    assert list(map(machine.group_of, range(3))) == ["koordlet-u0", "koordlet-u1", "koordlet-u0"]
    machine.run(*pods)
    assert list(map(machine.group_of, range(5))) == [*["koordlet-u0"] * 3, "koordlet-u3", "BE"]
    assert machine.trouble(pods[4]) == "the CPU has no resctrl group left, so it is in BE"

    machine.writer.converge(Plan("u3", "gone"))
    machine.run(machine.pod(0, **llc(20, 40)), pods[4])  # its group is no longer its own to change
    assert machine.fs.lines(machine.group_of(1))["L3"]["0"] == "003ff"
    assert machine.group_of(0) == machine.group_of(4) != machine.group_of(1)


def test_the_go_koordlets_groups_are_adopted_and_others_are_untouched(tmp_path):
    machine = invented(tmp_path, groups=6)
    for group in ("BE", "koordlet-u1", "koordlet-gone", "database"):
        machine.fs.make(group)
    machine.fs.set_schemata("database", "L3:0=f;1=f")
    put(machine.fs.mount / "database/mode", "exclusive")
    machine.fs.set_schemata("BE", "L3:0=ff0;1=ff0")
    machine.fs.move([1022], "database")
    pods = machine.pod(1, **llc(50, 100)), machine.pod(2), machine.pod(3, **llc(60, 70))
    machine.run(*pods)

    assert machine.fs.groups() == ["BE", "LS", "database", "koordlet-u1", "koordlet-u3"]
    assert machine.fs.members("database") == [1022]
    assert machine.fs.members("BE") == [1020, 1021]
    assert machine.fs.lines("BE")["L3"]["0"] == "00030"
    assert "in database, which is someone else's" in machine.trouble(pods[1])
    undo_all(machine.writer)
    assert machine.fs.groups() == ["BE", "database"]
    assert machine.fs.lines("BE")["L3"]["0"] == "00ff0"
    assert machine.fs.members("BE") == []


def test_only_the_hosts_own_directory_is_ever_mounted(tmp_path):
    (tmp_path / "resctrl").mkdir()
    machine = Machine(tmp_path)
    machine.run(machine.pod(1))
    assert "cannot mount resctrl" in machine.writer.tasks.cache_fault


@given(st.integers(2, 32), st.integers(1, 2), st.integers(0, 99), st.integers(1, 100))
def test_every_mask_is_one_run_of_enough_bits(bits, least, start, width):
    mask = Cache("L3", (0,), bits, least).mask((start, min(start + width, 100)), 0)
    assert mask < 1 << bits
    assert mask.bit_count() >= least
    assert "0" not in f"{mask:b}".rstrip("0")


# What class BE gets on each of its domains, for 30% of the cache and 25% of the bandwidth.
TREES = {
    "intel/full": {"L3": "0003f", "MB": "30"},
    "intel/l2": None,
    "intel/l2cdp": {"L3": "00f"},
    "intel/l2l3mb": {"L3": "0003f", "MB": "30"},
    "intel/nol3": {"MB": "30"},
    "intel/nol3.mbps": {"MB": "4294967295"},
    "intel/nomb": {"L3": "0003f"},
    "intel/nomb.cdp": {"L3CODE": "0003f", "L3DATA": "0003f"},
    "amd": {"L3": "001f", "MB": "40"},
}
AMD_INFO = {"L3/cbm_mask": "ffff", "L3/min_cbm_bits": 0, "L3/num_closids": 16}
AMD_INFO |= {
    "MB/delay_linear": 0,
    "MB/min_bandwidth": 0,
    "MB/bandwidth_gran": 1,
    "MB/num_closids": 16,
}


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    home = tmp_path_factory.mktemp("captures")
    unpack_capture("resctrl", home)
    for name, text in AMD_INFO.items():  # the capture lacks them
        put(home / "resctrl/amd/info" / name, text)
    found = {str(path.parent.relative_to(home / "resctrl")) for path in home.glob("**/info")}
    assert found == TREES.keys()
    return home / "resctrl"


@pytest.mark.captures
@pytest.mark.parametrize("tree", TREES)
def test_every_captured_tree(captures, tmp_path, tree):
    shutil.copytree(captures / tree, tmp_path / "resctrl")
    machine = Machine(tmp_path)
    if TREES[tree] is None:
        assert "can divide neither" in machine.fs.obstacle()
        return
    before = {group: machine.fs.lines(group) for group in (".", *machine.fs.groups())}
    pods = [machine.pod(0), machine.pod(1, **llc(99, 100))]
    pods += (
        machine.pod(n, **llc(n, 100), mb={"schemata": {"percent": 4 * n}}) for n in range(2, 22)
    )
    machine.run(*pods)

    expected = {name: dict.fromkeys(before["."][name], text) for name, text in TREES[tree].items()}
    assert machine.fs.lines("BE") == before["."] | expected
    assert all(map(machine.group_of, range(22)))
    is_whole = TREES[tree].keys() >= {"L3", "MB"}
    assert bool(machine.trouble(pods[0])) != is_whole
    assert undo_all(machine.writer).failed == []
    assert {group: machine.fs.lines(group) for group in (".", *machine.fs.groups())} == before
