"""Everything can be undone."""

import pytest

from lab import small_disk
from lab.containerd import Resources
from tests.support.containers import has_least_weight, limits
from tests.support.pods import BE, LSR, MI, batch, pinned
from tests.support.waiting import stays

pytestmark = pytest.mark.both_ways


def snapshot(cgroups, *targets):
    return [
        (cgroups.weight(t.cgroup), *limits(cgroups, t), cgroups.cpus(t.cgroup)) for t in targets
    ]


def test_reset_leaves_pods_only_their_own_limits(node, cgroups, stopped, cpus):
    def start_pods(suffix, cpu):
        one_cpu = Resources(cpu_request=1000, cpu_limit=1000, memory_limit=64 * MI)
        job = node.run_pod(f"job{suffix}", BE, batch(), "BestEffort")
        db = node.run_pod(f"db{suffix}", LSR, pinned(cpu), "Guaranteed", resources=one_cpu)
        return (
            job,
            db,
            node.run_container(job, "main"),
            node.run_container(db, "main", resources=one_cpu),
        )

    by_write = start_pods("", cpus.first)
    untouched = snapshot(cgroups, *by_write)
    daemon = stopped.start()
    by_reply = start_pods("-late", cpus.last)
    governed = snapshot(cgroups, *by_write)
    assert governed[:3] == snapshot(cgroups, *by_reply)[:3] != untouched[:3]
    assert governed[3][3] == cpus.first
    assert cgroups.cpus(by_reply[3].cgroup) == cpus.last

    refused = daemon.command("reset")
    assert refused.returncode == 1
    assert "is running" in refused.stderr
    daemon.stop()
    assert snapshot(cgroups, *by_write) == governed

    daemon.flags = daemon.flags[:2]  # the state directory is all that it needs
    report = daemon.report("reset")
    own_limits = (50_000, 64 * MI)  # the job's and its container's, which come first and third
    expected = [
        (weight, *(before if n % 2 else own_limits), cpus)
        for n, (weight, *before, cpus) in enumerate(untouched)
    ]
    assert snapshot(cgroups, *by_write) == snapshot(cgroups, *by_reply) == expected
    assert {row["pod"] for row in report["kept"]} == {"default/job", "default/job-late"}
    assert {row["pod"] for row in report["untilRestart"]} == {"default/job-late", "default/db-late"}
    assert daemon.command("reset").stdout == "Nothing to undo.\n"


@pytest.mark.parametrize("gets_room", [True, False])
def test_what_was_changed_on_a_full_disk_is_undone_or_admitted(node, cgroups, stopped, gets_room):
    with small_disk.small_disk(node.root / "disk", mib=1) as disk:
        (disk / "state").mkdir()
        small_disk.fill(disk)
        stopped.flags.append(f"--state-dir={disk}/state")
        main = node.run_container(node.run_pod("job", BE, batch(), "BestEffort"), "main")
        before = cgroups.weight(main.cgroup)
        stopped.start("--reconcile-interval=1h")
        assert cgroups.weight(main.cgroup) != before
        if gets_room:
            small_disk.make_room(disk)
        stopped.stop()
        done = stopped.command("reset")
        assert (cgroups.weight(main.cgroup) == before) == gets_room
        assert done.returncode == int(not gets_room)
        assert ("may remain" in done.stderr) == (not gets_room)


def test_off_means_off(node, cgroups, stopped):
    gates = "--feature-gates=BatchResource=false,MemoryProtection=false"
    off = (gates, "--reconcile-interval=100ms")
    daemon = stopped.start(*off)
    pod = node.run_pod("job", BE, batch(), "BestEffort")
    main = node.run_container(pod, "main")
    stays(lambda: (limits(cgroups, pod), limits(cgroups, main)), ((None, None), (None, None)))
    assert "the BatchResource gate is off" in daemon.command("explain", "job").stdout

    daemon.stop()
    daemon.start()
    assert limits(cgroups, pod) == limits(cgroups, main) == (50_000, 64 * MI)
    assert "(BatchResource: its batch-cpu limit is 500m)" in daemon.log()

    daemon.kill()
    cgroups.set_quota_us(main.cgroup, 40_000)  # no longer ours, so not ours to undo
    daemon.start(*off)
    assert limits(cgroups, pod) == (None, None)
    assert limits(cgroups, main) == (40_000, None)
    cgroups.set_quota_us(pod.cgroup, 50_000)  # by hand, even to what we once wrote
    stays(lambda: cgroups.quota_us(pod.cgroup), 50_000)


def test_a_reply_that_the_journal_missed_is_still_undone(node, cgroups, daemon):
    main = node.run_container(node.run_pod("job", BE, batch(), "BestEffort"), "main")
    daemon.kill()
    (daemon.state_dir / "journal").unlink()
    daemon.start().stop()
    daemon.report("reset")
    assert has_least_weight(cgroups, main)


def test_the_journal_forgets_pods_that_are_gone(node, daemon):
    seen, missed = (node.run_pod(name, BE, batch(), "BestEffort") for name in ("seen", "missed"))
    for pod in (seen, missed):
        node.run_container(pod, "main")
    node.remove(seen)
    daemon.kill()
    node.remove(missed)
    daemon.start().stop()
    daemon.start().stop()  # the file is compacted at each start
    assert len((daemon.state_dir / "journal").read_text().splitlines()) == 1
