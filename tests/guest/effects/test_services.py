"""A host with systemd services and no runtime, and the daemon confined by its unit."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from koordlet.host import resctrl
from koordlet.host.cookies import Cookies
from koordlet.host.systemd import Systemd
from lab.process import run
from lab.workloads.loads import cores
from tests.support import guest
from tests.support.pods import MI
from tests.support.policies import ON, on_disk, slo
from tests.support.waiting import becomes

SPIN = "while :; do :; done"
READ = "while :; do dd if=/dev/vdb of=/dev/null bs=64k iflag=direct; done"
HOT_AND_COLD = """
import mmap, time
def touched(mib):
    memory = mmap.mmap(-1, mib << 20, mmap.MAP_PRIVATE)
    memory[::4096] = b"x" * (mib << 8)
    return memory
cold, hot = touched(128), touched(64)
while time.sleep(0.5) or hot[::4096]: pass
"""
NODE_MANAGER = """
cd /sys/fs/cgroup/system.slice/yarn.service
mkdir own ${task:=container_1790000000000_0001_01_000002}
echo $$ >own/cgroup.procs
echo +cpu +memory >cgroup.subtree_control
sh -c "echo 0 >$task/cgroup.procs; exec sleep inf"
echo $? >/run/yarn/status
exec sleep inf
"""


@pytest.fixture(scope="module")
def installed(in_the_guest):
    run("sh", "-c", "mke2fs -qt ext4 -E lazy_itable_init=0,lazy_journal_init=0 /dev/vdb")
    run("mount", "/dev/vdb", "/mnt")
    settings = "cold-age: 8s\nscan-budget: 500m\nfeature-gates: {BEMemoryEvict: true}"
    unit = guest.install(settings, kubelet_settings=None)
    unit.policy.write_text(slo(applications=[{"name": "nothing"}]))
    return unit


def named(name, qos, **strategy):
    return {"name": name, "qos": qos, "unit": name, "strategy": strategy}


def io_rates(cgroups, these, field, seconds=10):
    disk = Path("/sys/block/vdb/dev").read_text().strip()

    def read(cgroup):
        return int(re.search(rf"{disk} .*?{field}=(\d+)", cgroups.read(cgroup, "io.stat"))[1])

    time.sleep(3)
    before = list(map(read, these))
    started = time.monotonic()
    time.sleep(seconds)
    after = list(map(read, these))
    elapsed_s = time.monotonic() - started
    return [(now - then) / elapsed_s for now, then in zip(after, before, strict=True)]


def property_of(unit, name):
    return run("systemctl", "show", "--value", "-p", name, unit).strip()


def test_the_example_holds_a_backup_back_and_is_undone(daemon, service, cgroups):
    backup = service("backup", READ)
    web = service("web", "sleep inf", "User=nobody")
    daemon.policy.write_text(Path("examples/host-services.yaml").read_text())
    becomes(lambda: "rbps=4194304" in cgroups.read(backup, "io.max"), True)
    (rate,) = io_rates(cgroups, [backup], "rbytes")
    print(f"a limit of 4 MiB/s gives {rate / MI:.2f}")
    assert rate == pytest.approx(4 * MI, rel=0.1)

    def oom_score():
        return Path(f"/proc/{property_of('web', 'MainPID')}/oom_score_adj").read_text().strip()

    becomes(lambda: (cgroups.weight(backup), oom_score()), (1, "-500"))
    assert cgroups.quota_us(backup) <= 520_000
    assert cgroups.read(web, "memory.min") == cgroups.read("/system.slice", "memory.min") != "0"
    assert all(row["enforced"] for row in daemon.report("explain", "web")["settings"])
    assert [one["name"] for one in daemon.report("top")["hostApplications"]] == ["web", "backup"]
    run("systemctl", "restart", "web")
    becomes(oom_score, "-500")

    daemon.stop()
    run("systemctl", "stop", "backup")
    assert not daemon.report("reset")["failed"]
    assert oom_score() == "0"
    assert cgroups.read(web, "memory.min") == "0"
    assert property_of("backup", "CPUWeight") == "[not set]"
    assert property_of("backup", "CPUQuotaPerSecUSec") == "infinity"
    assert "4194304" not in property_of("backup", "IOReadBandwidthMax")


def test_a_limit_on_operations_holds(daemon, service, cgroups):
    script = (
        "while :; do dd if=/dev/zero of=/mnt/out bs=4k count=2000 conv=notrunc oflag=direct; done"
    )
    run("dd", "if=/dev/zero", "of=/mnt/out", "bs=1M", "count=8", "conv=fsync")
    writer = service("writer", script)
    limit = on_disk("/dev/vdb", writeIOPS=50)
    daemon.policy.write_text(slo(applications=[named("writer", "BE", blkioQOS=limit)]))
    becomes(lambda: "wiops=50" in cgroups.read(writer, "io.max"), True)
    (rate,) = io_rates(cgroups, [writer], "wios")
    print(f"a limit of 50 writes a second gives {rate:.1f}")
    assert rate == pytest.approx(50, rel=0.1)


def test_weights_divide_a_disk_under_the_cost_controller(daemon, service, cgroups):
    both = [service(name, f"{READ} & {READ}", "IOAccounting=yes") for name in ("heavy", "light")]
    model = {
        f"model{way}{kind}": 2000 for way in ("Read", "Write") for kind in ("SeqIOPS", "RandIOPS")
    }
    model |= {"modelReadBPS": 2 * MI, "modelWriteBPS": 2 * MI, "enableUserModel": True}
    latencies = {"readLatencyPercent": 0, "writeLatencyPercent": 0}
    applications = [
        named("heavy", "LS", blkioQOS=on_disk("vdb", ioWeightPercent=100)),
        named("light", "LS", blkioQOS=on_disk("vdb", ioWeightPercent=25)),
    ]
    root = {"blkioQOS": on_disk("/dev/vdb", **model, **latencies)}
    daemon.policy.write_text(slo(applications=applications, cgroupRoot=root))
    becomes(lambda: cgroups.read(both[1], "io.weight").endswith(" 25"), True)
    disk = Path("/sys/block/vdb/dev").read_text().strip()
    cgroups.write("/", "io.cost.qos", f"{disk} min=100 max=100")  # an emulated disk never saturates
    heavy, light = io_rates(cgroups, both, "rbytes", seconds=5)
    print(f"weights of 100 and 25 give {heavy / MI:.1f} and {light / MI:.1f} MiB/s")
    assert heavy > 2 * light

    daemon.policy.write_text(slo(applications=[{"name": "nothing"}]))
    becomes(lambda: "enable=1" in cgroups.read("/", "io.cost.qos"), False)
    becomes(lambda: cgroups.read(both[1], "io.weight"), "default 100")


@pytest.mark.parametrize("percent", [0, 100])
def test_protected_memory_survives_a_hog(daemon, service, cgroups, percent):
    for name, mib in (("data", 64), ("bulk", 256)):
        if not os.path.exists(f"/mnt/{name}"):
            run("dd", "if=/dev/zero", f"of=/mnt/{name}", "bs=1M", f"count={mib}", "oflag=direct")
    Path("/proc/sys/vm/drop_caches").write_text("1")
    run("systemctl", "set-property", "--runtime", "tight.slice", "MemoryMax=128M")
    db = service("db", "cat /mnt/data >/dev/null; sleep inf", "Slice=tight.slice")
    said = {"memoryQOS": ON | {"minLimitPercent": percent, "lowLimitPercent": 1}}
    daemon.policy.write_text(slo(applications=[named("db", "LS", memoryRequest="80Mi")], ls=said))
    becomes(lambda: cgroups.read(db, "memory.low") != "0", True)
    becomes(lambda: int(cgroups.read(db, "memory.current")) > 64 * MI, True)

    hog = "for n in 1 2 3; do cat /mnt/bulk >/dev/null; done"
    run("systemd-run", "--wait", "--slice=tight", "sh", "-c", hog)
    kept = int(cgroups.read(db, "memory.current")) / MI
    print(f"with minLimitPercent {percent}, {kept:.0f} MiB of 64 survive")
    assert kept > 63 if percent else kept < 32


def test_cold_pages_are_reclaimed_and_hot_ones_stay(daemon, service, cgroups):
    run("sh", "-c", "fallocate -l 256M /mnt/swap; chmod 600 /mnt/swap; mkswap -q /mnt/swap")
    run("swapon", "/mnt/swap")
    cache = service("cache", HOT_AND_COLD, program="/usr/bin/python3")

    def stat(name):
        return int(re.search(rf"(?m)^{name} (\d+)", cgroups.read(cache, "memory.stat"))[1])

    becomes(lambda: stat("anon") > 192 * MI, True)
    before = stat("anon")
    said = {"memoryQOS": ON | {"coldReclaimEnable": True}}
    daemon.policy.write_text(slo(applications=[named("cache", "BE")], be=said))
    becomes(lambda: before - stat("anon") > 115 * MI, True, timeout_s=30)
    time.sleep(25)  # three more scans
    taken = before - stat("anon")
    read_back = stat("workingset_refault_anon") * 4096
    print(f"of 128 MiB cold and 64 hot, {taken / MI:.1f} went and {read_back / MI:.1f} came back")
    assert stat("anon") > 64 * MI
    assert read_back < 6 * MI
    assert daemon.metric("koordlet_reclaimed_bytes_total", qos="BE") > 100 * MI


def test_services_get_cookies_and_the_daemon_never_does(daemon, service, cgroups):
    pair = [service(f"spin{cpu}", SPIN, f"CPUAffinity={cpu}", "User=nobody") for cpu in (2, 3)]
    applications = [named(f"spin{cpu}", "LS", coreSchedPolicy="exclusive") for cpu in (2, 3)]
    applications.append(named("koordlet", "LS", coreSchedGroupID="itself"))
    daemon.policy.write_text(slo(applications=applications))
    pids = [int(property_of(f"spin{cpu}", "MainPID")) for cpu in (2, 3)]
    becomes(lambda: len(set(Cookies().of(pids).values()) - {0}), 2)
    assert sum(cores(cgroups, *pair)) < 1.15
    threads = list(map(int, os.listdir(f"/proc/{daemon.show('MainPID')}/task")))
    assert set(Cookies().of(threads).values()) == {0}

    daemon.stop()
    assert not daemon.report("reset")["failed"]
    assert set(Cookies().of(pids).values()) == {0}


def test_sysctls_are_set_from_inside_the_unit_and_put_back(daemon):
    def read():
        return run("sysctl", "-n", "vm.min_free_kbytes", "vm.watermark_scale_factor").split()

    before = read()
    nothing = [{"name": "nothing"}]
    total_kib = int(Path("/proc/meminfo").read_text().split()[1])
    system = {"minFreeKbytesFactor": 100, "watermarkScaleFactor": 150}
    daemon.policy.write_text(slo(tunables=system, applications=nothing))
    becomes(read, [str(total_kib // 100), "150"])
    daemon.policy.write_text(slo(applications=nothing))
    becomes(read, before)


def test_both_ways_to_mount_on_the_host(tmp_path):
    """With tmpfs, since the emulated CPU has no resctrl."""
    script = (
        "from pathlib import Path; from koordlet.host.resctrl import mount_in;"
        f"assert mount_in(Path('/proc/1/ns/mnt'), 'tmpfs', '{tmp_path}') == 0"
    )
    subprocess.run(["unshare", "--mount", "python3", "-c", script], check=True)
    assert os.path.ismount(tmp_path)
    run("umount", tmp_path)
    assert resctrl.mount_in(Path("/proc/1/ns/mnt"), "resctrl", "/mnt") != 0

    systemd = Systemd(Path("/run"))
    systemd.mount("tmpfs", "/srv")
    systemd.close(timeout_s=5)
    becomes(lambda: os.path.ismount("/srv"), True)


@pytest.fixture
def runtime():
    """Nothing is evicted until one has said which pods there are."""
    with_nri = 'version = 2\n[plugins."io.containerd.nri.v1.nri"]\ndisable = false\n'
    Path("/etc/containerd/config.toml").write_text(with_nri)
    run("systemctl", "start", "containerd")
    yield
    run("systemctl", "stop", "containerd")


def test_the_unit_may_kill_another_users_yarn_container(runtime, daemon, service):
    service("yarn", NODE_MANAGER, "User=nobody", "Delegate=yes", "RuntimeDirectory=yarn")
    always = ON | {"memoryEvictThresholdPercent": 2, "memoryEvictLowerPercent": 1}
    daemon.policy.write_text(slo(always, applications=[named("yarn", "BE")]))
    becomes(Path("/run/yarn/status").read_text, "137\n")
    assert [one["outcome"] for one in daemon.report("doctor")["evictions"]] == ["killed"]
    assert property_of("yarn", "ActiveState") == "active"
