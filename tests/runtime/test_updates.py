"""Values change under running containers: by the kubelet, by us, and by strangers."""

import threading

import pytest

from lab.containerd import Resources
from tests.support.containers import limits
from tests.support.pods import BE, LS, LSR, MI, batch, node_yaml, pinned
from tests.support.waiting import becomes, stays

pytestmark = pytest.mark.both_ways


def test_an_update_keeps_our_cpuset_and_the_kubelets_other_changes(node, cgroups, daemon, cpus):
    small = Resources(cpu_request=1000, memory_limit=64 * MI)
    pod = node.run_pod("db", LSR, pinned(cpus.last), "Guaranteed", resources=Resources(1000))
    db = node.run_container(pod, "main", resources=small)

    node.update(
        db, Resources(cpu_request=500, cpu_limit=500, memory_limit=96 * MI, cpuset=cpus.all)
    )

    assert cgroups.cpus(db.cgroup) == cpus.last
    assert limits(cgroups, db) == (None, 96 * MI)
    spec = node.inspect(db)["runtimeSpec"]["linux"]["resources"]["cpu"]
    assert spec["cpus"] == cpus.last
    assert spec["shares"] == 512

    daemon.stop()
    daemon.report("reset")
    assert cgroups.cpus(db.cgroup) == cpus.all
    assert cgroups.quota_us(db.cgroup) == 50_000


def test_an_update_does_not_bring_back_an_old_pool(node, cgroups, daemon, cpus):
    """The runtime stored the pool as it was at creation, and writes that at each update."""
    daemon.slo_file.write_text(node_yaml(reserved=cpus.first))
    becomes(lambda: daemon.report("doctor")["cpus"]["shared"], cpus.but_first)
    web = node.run_container(node.run_pod("web", LS), "main")
    plain = node.run_container(node.run_pod("plain"), "main")
    assert cgroups.cpus(plain.cgroup) == cpus.but_first

    daemon.slo_file.write_text(node_yaml())
    for container in (web, plain):
        becomes(lambda one=container: cgroups.cpus(one.cgroup), cpus.all)
        node.update(container, Resources(cpu_request=300))
        becomes(lambda one=container: cgroups.cpus(one.cgroup), cpus.all)


def test_pools_move_while_containers_start(node, cgroups, daemon, cpus):
    pod = node.run_pod("job", BE, qos="BestEffort")
    first = node.run_container(pod, "first")
    nested = f"{first.cgroup}/inner"  # as when a container runs systemd, or other containers
    if cgroups.version == 1:
        cgroups.create(nested)
    done = threading.Event()

    def move_the_pool():
        while not done.is_set():
            for reserved in (cpus.but_first, cpus.but_last, None):  # shrink, move away, grow
                daemon.slo_file.write_text(node_yaml(reserved))
                done.wait(0.25)

    mover = threading.Thread(target=move_the_pool)
    mover.start()
    try:
        everything = Resources(cpuset=cpus.all)
        others = [node.run_container(pod, f"c{n}", resources=everything) for n in range(12)]
    finally:
        done.set()
        mover.join()

    watched = [one.cgroup for one in (first, *others)] + [nested] * (cgroups.version == 1)
    for reserved, pool in (
        (cpus.but_first, cpus.first),
        (cpus.but_last, cpus.last),
        (None, cpus.all),
    ):
        daemon.slo_file.write_text(node_yaml(reserved))
        becomes(lambda: {cgroups.cpus(cgroup) for cgroup in watched}, {pool})
    assert daemon.metric("koordlet_write_errors_total") == 0


def test_a_parent_that_someone_narrowed_fails_no_container(node, cgroups, daemon, cpus):
    """The Go koordlet leaves the besteffort directory like this."""
    tier = f"{cgroups.root}/kubepods/besteffort"
    cgroups.create(tier)
    cgroups.write(tier, "cpuset.cpus", cpus.first)
    pod = node.run_pod("job", BE, qos="BestEffort")
    container = node.run_container(pod, "main", resources=Resources(cpuset=cpus.all))
    assert cgroups.read(container.cgroup, "cpuset.cpus") == cpus.all
    assert daemon.metric("koordlet_write_errors_total") == 0

    daemon.stop()
    daemon.report("reset")
    assert cgroups.cpus(tier) == cpus.first


def test_a_pods_quota_is_lowered_under_its_containers(node, cgroups, stopped):
    pod = node.run_pod("job", BE, batch(300), "BestEffort", resources=Resources())
    cgroups.set_quota_us(pod.cgroup, 200_000)
    main = node.run_container(pod, "main", resources=Resources(cpu_limit=2000))
    daemon = stopped.start()
    assert cgroups.quota_us(pod.cgroup) == 30_000
    assert cgroups.quota_us(main.cgroup) == 30_000

    injected = node.run_container(pod, "injected", resources=Resources(cpu_limit=1000))
    assert cgroups.quota_us(pod.cgroup) == 130_000
    assert cgroups.quota_us(injected.cgroup) == 100_000
    node.stop(injected)
    becomes(lambda: cgroups.quota_us(pod.cgroup), 30_000)

    daemon.stop()
    assert daemon.report("reset")["failed"] == []
    assert cgroups.quota_us(pod.cgroup) == 30_000
    assert cgroups.quota_us(main.cgroup) == 30_000


def test_drift_is_repaired_in_one_write_and_counted(node, cgroups, stopped):
    daemon = stopped.start("--reconcile-interval=100ms", "--protection=off")  # which writes too
    pod = node.run_pod("job", BE, batch(), "BestEffort")
    main = node.run_container(pod, "main")
    writes = daemon.metric("koordlet_writes_total")
    stays(lambda: daemon.metric("koordlet_writes_total"), writes)

    for repairs, target in enumerate((pod, main, pod), 1):
        cgroups.set_quota_us(target.cgroup, None)
        becomes(lambda one=target: cgroups.quota_us(one.cgroup), 50_000)
        becomes(lambda: daemon.metric("koordlet_writes_total"), writes + repairs)
        assert daemon.metric("koordlet_drift_repairs_total") == repairs


def test_a_direct_write_gives_the_weight_that_the_runtime_would(node, cgroups, stopped):
    by_runtime = node.run_container(
        node.run_pod("web"), "main", resources=Resources(cpu_request=750)
    )
    by_us = node.run_container(node.run_pod("job", BE, batch(750), "BestEffort"), "main")
    daemon = stopped.start("--reconcile-interval=100ms")
    by_reply = node.run_container(node.run_pod("late", BE, batch(750), "BestEffort"), "main")

    expected = cgroups.weight(by_runtime.cgroup)
    stays(lambda: [cgroups.weight(one.cgroup) for one in (by_us, by_reply)], [expected] * 2)
    assert daemon.metric("koordlet_drift_repairs_total") == 0
