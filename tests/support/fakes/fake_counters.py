"""The kernel's figures, as files of a fake cgroup tree and a fake /proc."""

from tests.support.pods import MI
from tests.support.sysfs import put

PAGE = 4096


def put_usage(cgroups, cgroup, cpu_s=0, anonymous=0, active_cache=0, inactive_cache=0, throttled=0):
    """Memory is in MiB. It has run for 100 periods a CPU second."""
    periods = f"nr_periods {cpu_s * 100}\nnr_throttled {throttled}\nsomething_new 7 of 8"
    sizes = {
        "active_anon": anonymous * MI // 4,
        "inactive_anon": anonymous * MI // 2,
        "unevictable": anonymous * MI // 4,
        "active_file": active_cache * MI,
        "inactive_file": inactive_cache * MI,
    }
    if cgroups.version == 2:
        times = f"usage_usec {cpu_s * 10**6}\nthrottled_usec {throttled * 10**4}"
        memory = [f"{name} {size}" for name, size in sizes.items()]
    else:
        times = f"throttled_time {throttled * 10**7}\nwait_sum {cpu_s * 10**8}"
        memory = [f"{name} 0\ntotal_{name} {size}" for name, size in sizes.items()]
        cgroups.set(cgroup, "cpuacct.usage", cpu_s * 10**9)
    cgroups.set(cgroup, "cpu.stat", f"{times}\n{periods}")
    cgroups.set(cgroup, "memory.stat", "\n".join(["a line of the future", *memory]))


def pressure_text(some, full=None):
    stalls = {"some": some, "full": full}
    return "\n".join(
        f"{degree} avg10={percent:.2f} avg60=2.00 avg300=3.00 total={percent * 10**6}"
        for degree, percent in stalls.items()
        if percent is not None
    )


def put_machine(proc_root, *, total=16384, free=8192, available=12288, inactive_cache=1024):
    """In MiB. Its 8 CPUs have each been busy for 5 seconds."""
    sizes = {
        "MemTotal": total,
        "MemFree": free,
        "MemAvailable": available,
        "Inactive(file)": inactive_cache,
        **dict.fromkeys(("Buffers", "Cached", "Shmem", "Active", "Inactive", "Slab"), 1),
    }
    put(proc_root / "meminfo", "\n".join(f"{name}: {mib << 10} kB" for name, mib in sizes.items()))
    ticks = (100, 100, 100, 9000, 900, 100, 100, 900, 50, 50)
    cpus = [f"cpu{n} {' '.join(map(str, ticks))}" for n in range(8)]
    put(proc_root / "stat", "\n".join([f"cpu {' '.join(str(8 * n) for n in ticks)}", *cpus]))


def kidled_text(rows, period_s=60):
    """`rows` has the MiB in each of four buckets, by the code of a kind of page."""
    header = f"""\
# version: 1.0
# page_scans: 24
# scan_period_in_seconds: {period_s}
# use_hierarchy: 1
# buckets: 1,2,5,15
#
# |||||             [1,2)          [2,5)         [5,15)     [15,+inf)
"""
    lines = (f"  {code}" + "".join(f"{n * MI:15}" for n in sizes) for code, sizes in rows.items())
    return header + "\n".join(lines)


def put_resctrl(mount, group, occupancy, total_bytes, cache_id=0):
    put(mount / "info/L3_MON/mon_features", "llc_occupancy\nmbm_total_bytes")
    put(mount / group / f"mon_data/mon_L3_{cache_id:02}/llc_occupancy", occupancy)
    put(mount / group / f"mon_data/mon_L3_{cache_id:02}/mbm_total_bytes", total_bytes)
