"""A real kubelet's pods get their settings from their first instruction."""

from lab.process import run
from tests.support.containers import limits
from tests.support.guest import add_pod, container, remove_pod, running
from tests.support.pods import BE, LSE, LSR, MI, asks, listed, pinned
from tests.support.waiting import becomes, stays


def guaranteed(cpu):
    return [container(resources={"limits": {"cpu": cpu, "memory": "64Mi"}})]


def test_batch_limits(daemon, cgroups, driver, job, web):
    assert job.first_seen == (web.first_seen[0], 50_000, 64 * MI, "0-7")  # both request 250m
    assert limits(cgroups, job.pod) == (50_000, 64 * MI)
    assert cgroups.weight(job.pod.cgroup) == cgroups.weight(web.pod.cgroup)
    assert all(row["enforced"] for row in daemon.report("explain", "job-lab")["settings"])
    assert daemon.report("doctor")["cgroups"]["driver"] == driver


def test_init_containers_and_sidecars(daemon, cgroups):
    init = {"setup": asks(4000, "64Mi"), "proxy": asks(200, "48Mi", restartPolicy="Always")}
    add_pod(
        "staged",
        BE,
        listed(init, main=asks(100, "32Mi")),
        initContainers=[container("setup", "true"), container("proxy", restartPolicy="Always")],
    )
    seen = [running("staged", name).first_seen[1:3] for name in ("setup", "proxy", "main")]
    assert seen == [(400_000, 64 * MI), (20_000, 48 * MI), (10_000, 32 * MI)]
    assert limits(cgroups, running("staged").pod) == (400_000, 80 * MI)
    remove_pod("staged")


def test_pinning_beside_the_static_cpu_manager(daemon, cgroups, job, web):
    def pools():
        return cgroups.cpus(web.cgroup), cgroups.cpus(job.cgroup)

    add_pod("db", LSE, pinned("6-7"), containers=guaranteed("1500m"))  # not whole, so not pinned
    db = running("db")
    assert db.first_seen[1:] == (None, 64 * MI, "6-7")
    becomes(pools, ("0-5", "0-5"))

    add_pod("theirs", LSR, pinned("4-5"), containers=guaranteed("2"))
    assert running("theirs").first_seen[3] == "2-3"
    assert "the kubelet wins" in daemon.report("explain", "theirs-lab")["warnings"][0]
    becomes(pools, ("0-1,4-5", "0-1,4-5"))
    run("systemctl", "daemon-reload")
    stays(lambda: (*pools(), cgroups.cpus(db.cgroup)), ("0-1,4-5", "0-1,4-5", "6-7"), seconds=6)

    remove_pod("db")
    remove_pod("theirs")
    becomes(pools, ("0-7", "0-7"))
