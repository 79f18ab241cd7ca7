"""Reading the kernel's files, in every layout."""

import os

import pytest

from koordlet.api.errors import RefusedError
from koordlet.collectors import events
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters import cgroup_stats, kidled, mglru, perf, processes
from koordlet.host.meters.machine import NodeMeter
from koordlet.model.sample import NODE
from lab.machines import invented_topology
from tests.support.fakes.fake_cgroups import FakeCgroups
from tests.support.fakes.fake_counters import (
    PAGE,
    kidled_text,
    pressure_text,
    put_machine,
    put_usage,
)
from tests.support.pods import MI
from tests.support.sysfs import put
from tests.support.waiting import becomes


def with_hierarchies(mount, *names):
    for name in names:
        put(mount / name / "cgroup.procs", "")
    return FakeCgroups(mount, 1)


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def cgroups(request, tmp_path):
    v1 = request.param == 1
    return with_hierarchies(tmp_path, "cpuacct", "blkio") if v1 else FakeCgroups(tmp_path)


def test_counters_come_in_seconds_and_bytes_and_a_missing_cgroup_costs_only_itself(cgroups):
    put_usage(cgroups, "/a", cpu_s=3, anonymous=8, active_cache=2, inactive_cache=4, throttled=50)
    table = cgroup_stats.counters(cgroups, 0).read(("/gone", "/a"))
    wait_s = 0.3 if cgroups.version == 1 else None
    assert table["/a"][1:-1] == pytest.approx(
        (3, 300, 50, 0.5, wait_s, None, 8 * MI, 6 * MI, 4 * MI)
    )
    assert set(table["/gone"][1:]) == {None}


def test_parts_that_lagged_behind_their_total_are_read_again(cgroups):
    total = "memory.current" if cgroups.version == 2 else "memory.usage_in_bytes"
    sweeper = cgroup_stats.counters(cgroups, 0, trust_s=3600)

    def anonymous():
        return sweeper.read(("/a",))["/a"].anonymous_bytes / MI

    put_usage(cgroups, "/a", anonymous=16)
    cgroups.set("/a", total, 100 * MI)
    assert anonymous() == 16
    put_usage(cgroups, "/a", anonymous=100)
    becomes(anonymous, 100)


def test_descriptors_are_bounded_and_go_with_their_cgroups(cgroups):
    keys = tuple(f"/pod{n}" for n in range(20))
    for n, key in enumerate(keys):
        put_usage(cgroups, key, cpu_s=n)
    before = len(os.listdir("/proc/self/fd"))
    sweeper = cgroup_stats.counters(cgroups, 10)
    assert [round(one.cpu_s) for one in sweeper.read(keys).values()] == list(range(20))
    assert len(os.listdir("/proc/self/fd")) == before + 10
    assert round(sweeper.read(keys[-1:])[keys[-1]].cpu_s) == 19
    assert len(os.listdir("/proc/self/fd")) <= before + 4
    sweeper.read(())
    assert len(os.listdir("/proc/self/fd")) == before


def test_io_through_a_volume_is_counted_once(cgroups):
    if cgroups.version == 2:
        lines = (
            f"{dev} rbytes=10 wbytes=20 rios=1 wios=2 dbytes=5" for dev in ("8:0", "8:16", "253:0")
        )
        cgroups.set("/a", "io.stat", "\n".join(lines))
    else:
        for name, (read, write) in {"service_bytes": (10, 20), "serviced": (1, 2)}.items():
            lines = (f"{dev} Read {read}\n{dev} Write {write}" for dev in ("8:0", "8:16", "253:0"))
            cgroups.set("/a", f"blkio.throttle.io_{name}_recursive", "\n".join([*lines, "Total 9"]))
    assert cgroup_stats.disk_io(cgroups).read(("/a",), ["253:0"])["/a"] == (20, 40, 2, 4)


def test_numa_nodes_may_have_gaps(cgroups):
    v2 = ("active_anon", "inactive_anon", "unevictable", "active_file", "inactive_file")
    text = "\n".join(f"{name} N0={PAGE} N8={2 * PAGE}" for name in v2)
    if cgroups.version == 1:
        pages = {"anon": 2, "unevictable": 1, "file": 2}
        text = "\n".join(f"hierarchical_{k}={3 * n} N0={n} N8={2 * n}" for k, n in pages.items())
    cgroups.set("/a", "memory.numa_stat", text)
    found = cgroup_stats.numa_memory(cgroups, [0, 8, 9]).read(("/a",))["/a"]
    assert found == {0: (3 * PAGE, 2 * PAGE), 8: (6 * PAGE, 4 * PAGE)}


@pytest.mark.parametrize("home", ["", "unified", "cpuacct"], ids=["v2", "hybrid", "Anolis"])
def test_pressure_is_found_wherever_the_kernel_keeps_it(tmp_path, home):
    cgroups = with_hierarchies(tmp_path, "cpuacct", "unified") if home else FakeCgroups(tmp_path)
    put(tmp_path / home / "a/cpu.pressure", pressure_text(5))  # before Linux 5.13, no "full"
    put(tmp_path / home / "a/io.pressure", pressure_text(7, 6))
    put(tmp_path / "proc/pressure/memory", pressure_text(9))
    table = cgroup_stats.pressure(cgroups, tmp_path / "proc").read((NODE, "/a"))
    assert {kind: stall.avg10 for kind, stall in table["/a"].items()} == {
        ("cpu", "some"): 5,
        ("io", "some"): 7,
        ("io", "full"): 6,
    }
    assert table[NODE] == {("memory", "some"): (9, 2, 3, 9)}


def test_controllers_that_share_a_mount(tmp_path):
    put(tmp_path / "cpu,cpuacct/cgroup.procs", "")
    put(tmp_path / "cpu,cpuacct/a/cpuacct.usage", 2 * 10**9)
    assert cgroup_stats.counters(Cgroups(tmp_path), 0).read(("/a",))["/a"].cpu_s == 2


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.PROCFS_PATH", "/proc")  # so that it is put back
    return NodeMeter(tmp_path / "proc", tmp_path / "sys")


def test_a_machine_that_cannot_be_read_has_no_figures(machine):
    assert set(machine.counters()[1:]) == {None}
    assert machine.disk_io([]) is None
    assert machine.traffic() is None
    assert machine.numa_memory([0]) == {}


def test_the_machine_is_busy_neither_while_waiting_nor_while_robbed(machine, tmp_path):
    put_machine(tmp_path / "proc")
    counters = machine.counters()
    assert counters.cpu_s == 40
    assert counters.anonymous_bytes == 4096 * MI
    assert counters.cache_bytes == 4096 * MI
    assert counters.inactive_cache_bytes == 1024 * MI
    assert machine.numa_cpu_s(invented_topology()) == {0: 20, 1: 20}


def net_dev(*names):
    lines = (f"{name:>6}: 100 1 0 0 0 0 0 0 200 2 0 0 0 0 0 0" for name in names)
    return "\n".join(["Inter-| Receive | Transmit", " face |bytes packets", *lines])


def test_the_machines_bytes_are_counted_once(machine, tmp_path):
    disks = {"sda": "8 0", "sda1": "8 1", "dm-0": "253 0", "loop0": "7 0"}
    lines = (f"{numbers} {name} 1 0 2 0 3 0 4 0 0 0 0" for name, numbers in disks.items())
    put(tmp_path / "proc/diskstats", "\n".join(lines))
    for name in ("sda", "dm-0", "loop0"):
        put(tmp_path / f"sys/block/{name}/dev", disks[name].replace(" ", ":"))
    put(tmp_path / "sys/block/dm-0/slaves/sda1", "")
    assert machine.stacked_disks() == {"dm-0": "253:0", "loop0": "7:0"}
    assert machine.disk_io(machine.stacked_disks()) == (2 * 512, 4 * 512, 1, 3)

    put(tmp_path / "proc/net/dev", net_dev("lo", "eth0", "eth1", "bond0", "veth1"))
    for name in ("eth0", "eth1"):
        put(tmp_path / f"sys/class/net/{name}/device", "")
    assert machine.traffic() == (200, 400)


def test_a_pods_loopback_is_not_traffic():
    assert processes.parse_traffic(net_dev("lo", "eth0", "net1") + "\nodd: line") == (200, 400)
    assert processes.parse_traffic(net_dev("lo")) is None


def test_kidled_counts_evictable_pages_that_are_old_enough():
    rows = {"csei": (1, 2, 0, 4), "dfea": (8, 16, 0, 0), "cfui": (9, 9, 9, 9), "slab": (9, 9, 9, 9)}
    assert kidled.parse(kidled_text(rows), 120) == (6 * MI, 16 * MI)
    assert kidled.parse(kidled_text(rows), 9999) == (4 * MI, 0)
    assert kidled.parse(kidled_text(rows, period_s=0), 120) is None
    assert kidled.parse("# buckets: no valid bucket available", 120) is None


LRU_GEN = """\
memcg     7 /kubepods/pod a
 node     0
          3     900000         10          1
          4     400000         20          2
          5     130000         40          4
          6      10000         80          8
 a line of the future
 node     1
          0      60000          5          5
          1      10000          5          5
memcg     8
"""


def test_a_generation_is_as_idle_as_the_next_is_old():
    first, second = mglru.parse(LRU_GEN.splitlines(keepends=True))
    assert first.memcg == 7
    assert first.cgroup == "/kubepods/pod a"
    assert first.node == 0
    assert second.node == 1
    assert [first.idle_pages(age_s) for age_s in (120, 300, 600)] == [(30, 3), (10, 1), (0, 0)]
    assert second.idle_pages(1) == (0, 0)


def test_500_containers_on_256_cpus_take_turns_within_the_descriptors():
    needs = {f"shared{n}": 2 * 256 for n in range(400)} | {f"pinned{n}": 2 * 4 for n in range(100)}
    order = list(events.turns(needs, 4096))
    assert [cgroup for turn in order for cgroup in turn] == list(needs)
    assert max(sum(map(needs.get, turn)) for turn in order) == 4096
    assert len(order) == 51
    assert list(events.turns({"wide": 512, "narrow": 8}, 500)) == [["narrow"]]


def test_an_event_that_cannot_be_named_says_why():
    with pytest.raises(RefusedError, match="cache-mises needs libpfm4; did you mean cache-misses"):
        perf.EventGroup(["cache-mises"], use_libpfm=False)
