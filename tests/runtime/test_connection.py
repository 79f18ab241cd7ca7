"""The runtime, the daemon and the link between them each fail, and no container does."""

import re
import signal
import threading

import pytest

from koordlet.api.cpuset import CpuSet
from lab.containerd import Containerd, Resources
from lab.cri import CriError
from lab.koordlet import Koordlet
from lab.relay import Relay
from tests.support.containers import has_least_weight, limits
from tests.support.pods import BE, LSR, MI, batch, node_yaml
from tests.support.waiting import becomes

GOVERNED = (50_000, 64 * MI)


def run_job(node, name, **annotations):
    return node.run_container(node.run_pod(name, BE, batch() | annotations, "BestEffort"), "main")


def quota_in_spec(node, container):
    return node.inspect(container)["runtimeSpec"]["linux"]["resources"]["cpu"].get("quota")


def test_dropped_twice_there_is_still_one_registration(node, stopped):
    with Relay(node.root / "relay.sock", node.nri_socket, cut_after=[-1, 1, 2]) as relay:
        daemon = stopped.start(f"--nri-socket={relay.path}")
        relay.cut()  # and the next two connections are cut in mid-handshake
        becomes(lambda: (relay.connections, daemon.is_ready()), (4, True), timeout_s=20)

        # With two registrations, containerd would refuse this for setting a field twice.
        assert quota_in_spec(node, run_job(node, "job")) == 50_000
        assert daemon.metric("koordlet_hook_duration_seconds_count", event="CreateContainer") == 1
        assert relay.most_at_once == 1


def test_a_field_can_be_ceded_to_another_plugin(node, cgroups, stopped, cpus):
    """The other plugin is a second koordlet that sets only cpusets, and to other CPUs."""
    with Koordlet(node.root / "other", node.nri_socket, cgroups.root) as other:
        other.slo_file.write_text(node_yaml(reserved=cpus.first))
        other.start("--nri-plugin-index=50", "--cede=cpu.shares,cpu.quota,memory.limit")
        daemon = stopped.start()
        with pytest.raises(CriError, match="both tried to set"):
            run_job(node, "contested")

        daemon.stop()
        daemon.start("--cede=cpuset.cpus", "--reconcile-interval=100ms")
        job = run_job(node, "job")
        assert limits(cgroups, job) == GOVERNED
        assert cgroups.cpus(job.cgroup) == cpus.but_first
        assert "ceded to another plugin" in daemon.command("explain", "job").stdout


def test_a_synchronize_of_over_4_mib(node, cgroups, stopped):
    jobs = [run_job(node, f"job{n}", bulk="x" * 200_000) for n in range(24)]
    daemon = stopped.start()

    assert {limits(cgroups, job) for job in jobs} == {GOVERNED}
    parts = daemon.metric("koordlet_hook_duration_seconds_count", event="Synchronize")
    assert (parts > 1) == node.version.startswith("2")  # 1.7 sends it whole
    assert daemon.metric("koordlet_runtime_connections_total") == 1


def test_after_a_missed_deadline_it_reconnects_and_repairs(node, cgroups, daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    job = run_job(node, "job")
    assert limits(cgroups, job) == (None, None)
    daemon.process.send_signal(signal.SIGCONT)

    becomes(lambda: (limits(cgroups, job), limits(cgroups, job.pod)), (GOVERNED, GOVERNED))
    assert quota_in_spec(node, run_job(node, "next")) == 50_000


def test_a_container_created_while_away_is_set_before_it_starts(node, cgroups, stopped):
    pod = node.run_pod("job", BE, batch(), "BestEffort")
    container = node.run_container(pod, "main", start=False)
    stopped.start("--reconcile-interval=1h")
    node.start_container(container)
    assert limits(cgroups, container) == GOVERNED


def test_killing_the_daemon_fails_no_container(node, cgroups, daemon):
    jobs = []
    failures = []
    done = threading.Event()

    def start_jobs():
        try:
            while not done.is_set():
                jobs.append(run_job(node, f"job{len(jobs)}"))
        except CriError as error:
            failures.append(error)

    starter = threading.Thread(target=start_jobs)
    starter.start()
    try:
        for pause_s in (0.05, 0.13, 0.21, 0.34):  # to land in different hooks
            done.wait(pause_s)
            daemon.kill()
            daemon.start(ready=False)
    finally:
        done.set()
        starter.join()

    assert failures == []
    assert len(jobs) > 4
    targets = [target for job in jobs for target in (job, job.pod)]
    becomes(lambda: {limits(cgroups, target) for target in targets}, {GOVERNED})
    daemon.stop()
    daemon.report("reset")
    assert all(has_least_weight(cgroups, target) for target in targets)


def test_killing_containerd_is_survived(node, cgroups, daemon):
    before = run_job(node, "before")
    node.kill(crash=True)
    becomes(lambda: daemon.get("/readyz")[0], 503)
    assert daemon.get("/healthz")[0] == 200
    assert daemon.metric("koordlet_feature_enforced", feature="BatchResource") == 0
    cgroups.set_quota_us(before.cgroup, None)

    node.start()
    racing = run_job(node, "racing")  # may well beat the plugin's return
    becomes(lambda: {limits(cgroups, one) for one in (before, racing, racing.pod)}, {GOVERNED})
    becomes(daemon.is_ready, True)
    assert quota_in_spec(node, run_job(node, "after")) == 50_000


def test_with_nri_off_doctor_prints_the_lines_that_turn_it_on():
    with (
        Containerd("1.7", nri=False) as node,
        Koordlet(node.root / "koordlet", node.nri_socket, node.cgroups.root) as daemon,
    ):
        daemon.start(f"--runtime-socket={node.cri_socket}", ready=False)
        becomes(daemon.is_ready, True)  # in reconcile-only mode
        remedy = daemon.command("doctor", f"--runtime-socket={node.cri_socket}").stdout
        table, setting = (
            line for line in remedy.splitlines() if "nri.v1" in line or "disable" in line
        )

        config = node.root / "config.toml"
        assert table.strip() in config.read_text()
        config.write_text(config.read_text().replace(table.strip(), f"{table}\n{setting}"))
        node.restart()
        becomes(lambda: daemon.report("doctor")["runtime"]["channel"], "NRI")
        assert quota_in_spec(node, run_job(node, "job")) == 50_000


def test_a_pod_from_before_a_restart_of_the_runtime_gives_back_its_cpu(node, daemon, cpus):
    """containerd no longer tells of the end of its sandbox."""

    def run_pinned(name):
        millis = 1000 * (len(CpuSet.parse(cpus.all)) - 1)
        own = Resources(millis, millis, 64 * MI)
        pod = node.run_pod(name, LSR, qos="Guaranteed", resources=own)
        return node.run_container(pod, "main", resources=own).pod

    def nri_connections():
        """The CRI poller may reconnect first. Only NRI's log line ends in "parts"."""
        return len(re.findall(r"in step with .* parts", daemon.log()))

    def restart_the_runtime():
        before = nri_connections()
        node.restart(crash=True)
        becomes(nri_connections, before + 1)

    first = run_pinned("first")
    finished = node.run_pod("finished")
    node.stop(finished)
    restart_the_runtime()
    node.remove(first)
    second = run_pinned("second")  # at once, and not refused
    restart_the_runtime()
    node.remove(second)
    node.remove(finished)
    becomes(lambda: [daemon.metric(f"koordlet_{n}") for n in ("allocated_pods", "pods")], [0, 0])
