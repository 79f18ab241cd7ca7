"""The daemon as an operator meets it."""

import json
import os
import re
import socket
import stat
import subprocess

import pytest

from koordlet.node.daemon import control_socket
from lab.koordlet import COMMAND
from tests.support.fakes.fake_runtime import container, sandbox
from tests.support.pods import QOS, checkpoint, node_yaml
from tests.support.sysfs import put
from tests.support.waiting import becomes


def shared_cpus(daemon):
    return control_socket.ask(daemon.state_dir, "/doctor")["cpus"]["shared"]


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["run", "--dry-rum"], 2, "--dry-run"),
        (["-dry-run=perhaps"], 2, "--dry-run: expected true or false"),
        (["explain"], 2, "NAMESPACE/POD"),
        (["explain", "web"], 1, "no koordlet is running on --state-dir"),
        (["reset"], 2, "does not exist"),
    ],
)
def test_an_expected_error_is_one_line(stopped, words, status, cause):
    done = stopped.command(*words)
    assert done.returncode == status
    assert done.stderr.count("\n") == 1
    assert cause in done.stderr


def test_a_bad_policy_stops_start_up(stopped):
    stopped.slo_file.write_text("kind: NodeSLO\nspec: {cpuBurstStrategy: {policy: often}}")
    done = stopped.command("run")
    assert done.returncode == 2
    assert f"{stopped.slo_file}: spec.cpuBurstStrategy.policy: expected one of" in done.stderr


def test_a_second_daemon_refuses_to_start(daemon):
    done = daemon.command("run")
    assert done.returncode == 1
    assert f"pid {daemon.process.pid}" in done.stderr
    assert daemon.report("doctor")["daemon"]["running"]
    assert stat.S_IMODE((daemon.state_dir / "control.sock").stat().st_mode) == 0o600


def test_the_policy_is_reloaded_however_it_is_saved(daemon, home):
    path = daemon.slo_file
    path.write_text(node_yaml(reserved=0))
    becomes(lambda: shared_cpus(daemon), "1-7")

    put(home / "draft", node_yaml(reserved=1))  # an editor
    path.rename(home / "slo.yaml~")
    (home / "draft").rename(path)
    becomes(lambda: shared_cpus(daemon), "0,2-7")

    for cpu, pool in ((6, "0-5,7"), (7, "0-6")):  # the kubelet, for a ConfigMap
        put(home / f"..{cpu}/slo.yaml", node_yaml(reserved=cpu))
        (home / "..new").symlink_to(f"..{cpu}")
        (home / "..new").rename(home / "..data")
        if not path.is_symlink():
            path.unlink()
            path.symlink_to("..data/slo.yaml")
        becomes(lambda: shared_cpus(daemon), pool)


@pytest.mark.parametrize("damage", ["kind: [", "", None], ids=["bad", "emptied", "deleted"])
def test_the_last_good_policy_stays(daemon, damage):
    daemon.slo_file.write_text(node_yaml(reserved=0))
    becomes(lambda: shared_cpus(daemon), "1-7")
    daemon.slo_file.unlink() if damage is None else daemon.slo_file.write_text(damage)
    becomes(lambda: daemon.metric("koordlet_policy_valid"), 0)
    assert shared_cpus(daemon) == "1-7"
    assert str(daemon.slo_file) in daemon.report("doctor")["warnings"][0]

    daemon.slo_file.write_text(node_yaml())
    becomes(lambda: (shared_cpus(daemon), daemon.metric("koordlet_policy_valid")), ("0-7", 1))


def test_a_damaged_kubelet_checkpoint_does_not_stop_the_daemon(stopped):
    path = stopped.kubelet_dir / "cpu_manager_state"
    path.write_text('{"policyName": "sta')
    stopped.start(ready=False)
    path.write_text(checkpoint("0-3", u={"main": "4-7"}))
    becomes(lambda: shared_cpus(stopped), "0-3")


def test_doctor_needs_no_daemon_and_no_runtime(stopped):
    report = stopped.report("doctor")
    working = [one["feature"] for one in report["features"] if one["enforced"]]
    without_pods = ("Collector", "Prediction", "Steering", "SystemConfig", "HostApplications")
    without_pods += ("Attribution",)
    assert all(name.endswith(without_pods) for name in working)
    assert all(one["reason"] for one in report["features"] if one["feature"] not in working)
    assert "disable = false" in report["runtime"]["remedy"]
    assert not stopped.state_dir.exists()


def test_http_serves_three_routes_and_no_pods_details(daemon):
    becomes(daemon.is_ready, True)
    routes = ("/metrics", "/healthz", "/readyz", "/explain")
    assert [daemon.get(route)[0] for route in routes] == [200, 200, 200, 404]
    assert daemon.metric("koordlet_feature_enforced", feature="BatchResource") == 1
    assert daemon.metric("koordlet_feature_enforced", feature="BESchedIdle") == 0


def test_json_logs(stopped):
    stopped.start("--log-format=json", "-logtostderr", ready=False).stop()
    records = [json.loads(line) for line in stopped.log().splitlines()]
    assert records[0]["level"] == "warning"
    assert "--logtostderr" in records[0]["message"]


@pytest.fixture
def under_systemd(stopped, runtime, home):
    """Yields the notification socket and the journal's end of standard error."""
    reading, writing = os.pipe()
    status = os.fstat(writing)
    env = {
        "NOTIFY_SOCKET": str(home / "notify"),
        "WATCHDOG_USEC": "90000",
        "JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}",
    }
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, open(reading) as journal:
        manager.bind(env["NOTIFY_SOCKET"])
        manager.settimeout(30)
        argv = [*COMMAND, "run", *stopped.flags, "--log-level=debug"]
        with subprocess.Popen(argv, env=env, stderr=writing) as process:
            os.close(writing)
            try:
                runtime.accept()
                runtime.synchronize()
                yield manager, journal
            finally:
                process.kill()


def test_systemd_gets_readiness_heartbeats_and_priorities(under_systemd):
    manager, journal = under_systemd
    while manager.recv(100) != b"READY=1":
        pass
    assert manager.recv(100) == b"WATCHDOG=1"
    assert journal.readline().startswith("<6>koordlet ")


def test_hooks_answer_while_nobody_reads_the_log(under_systemd, runtime):
    for n in range(600):  # far more than a pipe holds
        pod = sandbox(f"pod{n}", {QOS: "misspelt"})
        assert not runtime.create(pod, container(pod)).HasField("linux")
        runtime.notify("RemovePodSandbox", pod)


def test_doctor_names_a_host_application_whose_cgroup_does_not_exist(stopped, runtime, cgroups):
    def warnings():
        return [text for text in stopped.report("doctor")["warnings"] if "does not exist" in text]

    stopped.slo_file.write_text("kind: NodeSLO\nspec: {hostApplications: [{name: db, qos: LS}]}")
    expected = (
        "host-application/db: nothing is set: its cgroup /host-latency-sensitive/db does not exist"
    )
    assert warnings() == [expected]
    stopped.start(ready=False)
    assert warnings() == [expected]
    cgroups.make("/host-latency-sensitive/db")
    assert warnings() == []


def test_every_loop_shows_in_the_health_checks_and_the_metrics(daemon):
    becomes(lambda: "[+]nri ok" in daemon.get("/healthz?verbose")[1], True)
    *checks, verdict = daemon.get("/healthz?verbose")[1].splitlines()
    assert verdict == "ok"
    assert {"[+]apply ok", "[+]protect ok", "[+]collect-usage ok"} <= set(checks)
    metrics = daemon.get("/metrics")[1]
    for name in (check[3:].split()[0] for check in checks):
        assert f'koordlet_controller_healthy{{controller="{name}"}} 1.0' in metrics


def test_a_daemon_that_is_stopped_while_it_starts_does_stop(stopped):
    for _ in range(5):
        stopped.start(ready=False).stop()
    assert stopped.log().count("stopping; pods keep their settings") == 5


def test_a_bare_host_with_nri_loads_none_of_the_large_libraries(stopped, runtime):
    stopped.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    stopped.start(ready=False)
    runtime.accept()
    runtime.synchronize()
    becomes(stopped.is_ready, True)
    stopped.scrape()

    loaded = set(re.findall(r"^import time:.*\| +(\S+)$", stopped.log(), re.MULTILINE))
    assert "koordlet.nri.plugin" in loaded
    assert loaded & {"grpc", "kubernetes", "aiohttp", "pyroute2", "koordlet.cluster"} == set()
