"""The systemd unit, and life after it."""

from pathlib import Path

from lab.process import run
from tests.support.containers import limits
from tests.support.guest import add_pod, remove_pod, running
from tests.support.pods import BE, MI, batch
from tests.support.waiting import becomes


def test_the_unit_is_valid_and_confined(daemon):
    assert run("sh", "-c", "systemd-analyze verify koordlet.service 2>&1") == ""
    status = Path(f"/proc/{daemon.show('MainPID')}/status").read_text()
    assert "NoNewPrivs:\t1" in status
    assert "Seccomp:\t2" in status
    assert "in step with" in daemon.log()
    assert "in step with" not in daemon.log("-p", "warning")  # journald knows each line's level


def test_a_hung_daemon_is_restarted_and_catches_up(daemon, cgroups):
    hung = daemon.show("MainPID")
    run("kill", "-STOP", hung)
    add_pod("missed", BE, batch())
    missed = running("missed")
    assert missed.first_seen[1:3] == (None, None)
    becomes(lambda: limits(cgroups, missed), (50_000, 64 * MI))
    assert daemon.show("MainPID") != hung
    assert "Watchdog timeout" in daemon.log()
    remove_pod("missed")


def test_reset_also_makes_systemd_forget(daemon, cgroups, job):
    daemon.stop()
    assert daemon.report("reset")["failed"] == []
    run("systemctl", "daemon-reload")
    assert limits(cgroups, job) == limits(cgroups, job.pod) == (50_000, 64 * MI)
    assert cgroups.weight(job.pod.cgroup) == 1
