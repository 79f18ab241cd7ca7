"""Protection on cgroup v2 and SMT, from inside the unit. The policy says only what is batch."""

import re
import time
from pathlib import Path

import pytest

from lab.process import run
from lab.workloads.loads import cores
from tests.support import guest
from tests.support.pods import MI
from tests.support.policies import slo
from tests.support.waiting import becomes

SPIN = "while :; do :; done"
READER = """
import mmap, os, time
disk, page = os.open("/dev/vdc", os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
while time.sleep(0.02) or os.preadv(disk, [page], 0): pass
"""
WRITER = "while :; do dd if=/dev/zero of=/mnt/out bs=1M count=64 conv=notrunc,fdatasync; done"
GROWER = "import time\nheld = []\nwhile True: held.append(b'x' * (1 << 20)); time.sleep(0.01)"
CONFIG = Path("/etc/koordlet/config.yaml")


@pytest.fixture(scope="module")
def installed(in_the_guest):
    run("mke2fs", "-qt", "ext4", "-E", "lazy_itable_init=1,lazy_journal_init=1", "/dev/vdc")
    run("mount", "-o", "noinit_itable", "/dev/vdc", "/mnt")
    unit = guest.install("", kubelet_settings=None)
    unit.policy.write_text(slo(applications=[{"name": "nothing"}]))
    return unit


def declare(daemon, *services, batch="batch", **strategy):
    named = [{"name": name, "unit": name, "strategy": strategy} for name in services]
    daemon.policy.write_text(
        slo(applications=[{"name": batch, "unit": batch, "qos": "BE"}, *named])
    )


def test_buffered_writes_are_held_for_a_service_that_nobody_has_named(daemon, service, cgroups):
    """It has the io controller only because its neighbour does."""
    reader = service("reader", READER, program="/usr/bin/python3")
    job = service("batch", f"while [ ! -e /run/go ]; do sleep 0.2; done; {WRITER}")

    def stalled_share(seconds=4):
        def total_s():
            return int(re.findall(r"total=(\d+)", cgroups.read(reader, "io.pressure"))[0]) / 1e6

        before = total_s()
        time.sleep(seconds)
        return (total_s() - before) / seconds

    time.sleep(5)
    alone = stalled_share()
    Path("/run/go").touch()
    time.sleep(8)  # The first pass is slowed by filling the page cache.
    flooded = stalled_share(8)
    assert flooded > 3 * alone

    declare(daemon)
    becomes(lambda: "wbps=" in cgroups.read(job, "io.max"), True, timeout_s=6)
    time.sleep(10)
    protected = stalled_share(30)  # The kernel lets the writes through 64 MiB at a time.
    print(f"it stalls {alone:.0%} of the time alone, {flooded:.0%} flooded, {protected:.0%} now")
    print(cgroups.read(job, "io.max"))
    assert protected < flooded / 2
    assert cgroups.read(reader, "io.max") == ""


def test_why_names_the_unit_that_floods_a_host_applications_disk(daemon, service):
    service("reader", READER, "IOAccounting=yes", program="/usr/bin/python3")
    declare(daemon, "reader", batch="nothing")
    time.sleep(25)
    # A file of its own, since the kernel charges a rewrite to the cgroup that wrote it first.
    service("backup", WRITER.replace("/mnt/out", "/mnt/backup"), "IOAccounting=yes")

    def owners_on_the_disk():
        causes = daemon.report("why", "reader")["causes"]
        return [(one["kind"], one["owner"]) for one in causes if one["resource"] == "io"][:1]

    becomes(owners_on_the_disk, [("system", "backup.service")], timeout_s=12)


def test_a_service_keeps_its_cache_and_batch_work_is_slowed_and_not_killed(
    daemon, service, cgroups
):
    run("dd", "if=/dev/zero", "of=/mnt/data", "bs=1M", "count=48", "oflag=direct")
    run("systemctl", "set-property", "--runtime", "tight.slice", "MemoryMax=256M")
    reread = "while cat /mnt/data >/dev/null; do sleep 3; done"
    db = service("db", reread, "Slice=tight.slice")
    wait = "import os, time\nwhile not os.path.exists('/run/grow'): time.sleep(0.2)\n"
    job = service("batch", wait + GROWER, "Slice=tight.slice", program="/usr/bin/python3")
    declare(daemon, "db", memoryRequest="64Mi")

    def current(cgroup):
        return int(cgroups.read(cgroup, "memory.current")) / MI

    becomes(lambda: current(db) > 48 and cgroups.read(job, "memory.high") != "max", True)
    becomes(lambda: cgroups.read(db, "memory.low"), str(64 * MI))
    time.sleep(10)
    Path("/run/grow").touch()
    becomes(lambda: "high 0" in cgroups.read(job, "memory.events"), False)
    time.sleep(10)
    print(f"the service has {current(db):.0f} MiB, and batch work {current(job):.0f}")
    assert current(db) > 48
    assert "workingset_refault_file 0\n" in cgroups.read(db, "memory.stat")
    assert 100 < current(job) < 256 - 48 - 16
    assert "oom_kill 0" in cgroups.read(job, "memory.events")


def test_a_cookie_keeps_batch_work_off_a_busy_services_core(daemon, service, cgroups):
    pair = service("web", SPIN, "CPUAffinity=2"), service("batch", SPIN, "CPUAffinity=3")
    before = cores(cgroups, *pair)
    declare(daemon)
    becomes(lambda: cores(cgroups, *pair)[1] < 0.2, True, timeout_s=3)
    web, job = cores(cgroups, *pair, seconds=5)
    print(f"on one core, they had {before[0]:.2f} and {before[1]:.2f}; now {web:.2f} and {job:.2f}")
    assert web > 0.6
    run("systemctl", "stop", "web")
    becomes(lambda: cores(cgroups, pair[1])[0] > 0.6, True)


def test_without_cookies_it_leaves_whole_cores(daemon, service, cgroups):
    daemon.stop()
    CONFIG.write_text(CONFIG.read_text() + "\nfeature-gates: {CoreSched: false}")
    daemon.start()
    job = service("batch", "sleep inf")
    service("web", SPIN)
    declare(daemon)
    becomes(lambda: cgroups.cpus(job), "0-5", timeout_s=3)
    run("systemctl", "stop", "web")

    def is_confined():
        time.sleep(3)  # or the tests themselves would be a busy service
        return "-5" in run("systemctl", "show", "-p", "AllowedCPUs", "batch")

    becomes(is_confined, False)
