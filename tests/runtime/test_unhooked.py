"""Containers that no hook tells of."""

import signal

import pytest

from lab.containerd import BUSYBOX_IMAGE, IDLE, Resources
from tests.support.containers import limits
from tests.support.pods import BE, LS, LSR, MI, SPEC, batch, pinned
from tests.support.waiting import becomes, stays

GOVERNED = (50_000, 64 * MI)


@pytest.mark.parametrize("way", ["neither"])
def test_reconcile_only_applies_what_it_can_and_doctor_names_the_rest(node, cgroups, daemon, cpus):
    job = node.run_container(node.run_pod("job", BE, batch(), "BestEffort"), "main")
    web = node.run_container(node.run_pod("web", LS), "main")
    db = node.run_pod("db", LSR, pinned(cpus.last), "Guaranteed", resources=Resources(1000))
    becomes(lambda: (limits(cgroups, job), limits(cgroups, job.pod)), (GOVERNED, GOVERNED))
    becomes(lambda: cgroups.cpus(web.cgroup), cpus.but_last)
    node.remove(db)
    becomes(lambda: cgroups.cpus(web.cgroup), cpus.all)
    weight = cgroups.weight(job.cgroup)
    node.update(job, Resources(cpu_limit=300))  # which resets the weight
    becomes(lambda: (cgroups.weight(job.cgroup), cgroups.quota_us(job.cgroup)), (weight, 30_000))

    report = daemon.report("doctor")
    reasons = {row["feature"]: row["reason"] for row in report["features"]}
    assert reasons["BatchResource"] == ""
    assert "needs NRI or the CRI proxy" in reasons["NUMAMemory"]
    assert "disable = false" in report["runtime"]["remedy"]
    assert "reconcile-only" in daemon.command("doctor").stdout
    daemon.stop()
    daemon.report("reset")
    assert cgroups.quota_us(job.cgroup) == 30_000


@pytest.mark.parametrize("way", ["neither", "nri"])
def test_a_labelled_container_of_nerdctls_is_a_pod(node, cgroups, stopped, way):
    """ctr makes the same records in containerd."""

    def run(name, labels):
        words = [f"--label={key}={text}" for key, text in (labels | {"nerdctl/name": name}).items()]
        cgroup = f"{cgroups.root}/default/{name}-id"
        node.ctr(
            "default",
            "run",
            "-d",
            "--null-io",
            f"--cgroup={cgroup}",
            *words,
            BUSYBOX_IMAGE,
            f"{name}-id",
            *IDLE,
        )
        return cgroup

    (stopped.home / "var/lib/nerdctl").mkdir(parents=True)
    # Its limit follows the whole machine's memory, so it could be written at any time.
    stopped.flags += [f"--host-root-dir={stopped.home}", "--feature-gates=MemoryProtection=false"]
    node.ctr("default", "images", "import", node.root / "images.tar")
    daemon = stopped.start("--reconcile-interval=200ms")
    quota_only = '{"containers": {"any": {"limits": {"kubernetes.io/batch-cpu": 500}}}}'
    run("plain", {})
    # ctr splits a label at its commas, and so this one has none.
    job = run("job", BE | {SPEC: quota_only})
    becomes(lambda: cgroups.quota_us(job), 50_000)
    explained = daemon.report("explain", "default/job")
    assert explained["qosClass"] == "BE"
    assert explained["warnings"] == []
    assert daemon.metric("koordlet_pods") == 1

    daemon.stop()
    daemon.start("--reconcile-interval=200ms")
    stays(lambda: daemon.metric("koordlet_writes_total"), 0)
    node.ctr("default", "tasks", "delete", "--force", "job-id")
    becomes(lambda: daemon.metric("koordlet_pods"), 0)


@pytest.mark.parametrize("way", ["neither", "proxy"])
def test_a_restart_of_the_runtime_is_noticed_however_quick(node, daemon):
    """gRPC may reconnect between two polls, so that no call fails."""
    node.run_pod("web", LS)
    becomes(lambda: daemon.metric("koordlet_pods"), 1)
    daemon.process.send_signal(signal.SIGSTOP)
    node.restart()
    daemon.process.send_signal(signal.SIGCONT)
    becomes(lambda: daemon.log().count("in step with containerd"), 2)
    becomes(lambda: daemon.get("/readyz"), (200, "ok\n"))
