"""Pods get their settings, from their first instruction."""

import pytest

from lab.containerd import Resources
from tests.support.containers import first_report, limits, reporter
from tests.support.pods import (
    BE,
    LS,
    LSE,
    LSR,
    MI,
    SPEC,
    STATUS,
    SYSTEM,
    asks,
    batch,
    checkpoint,
    listed,
    node_yaml,
    pinned,
)  # fmt: skip
from tests.support.waiting import becomes, stays

pytestmark = pytest.mark.both_ways

ONE_CPU = Resources(cpu_request=1000, cpu_limit=1000, memory_limit=64 * MI)


def run(node, pod, name="main", resources=Resources()):
    container = node.run_container(pod, name, reporter(node.cgroups.version), resources)
    return container, first_report(container.output)


@pytest.mark.quick
def test_batch_limits_hold_from_the_first_instruction(node, cgroups, stopped, cpus):
    # It counts writes, and protection makes its own at times of its choosing.
    daemon = stopped.start("--reconcile-interval=1h", "--protection=off")
    pod = node.run_pod("job", BE, batch(500, "64Mi", request=250), "BestEffort")
    container, (weight, *seen) = run(node, pod)

    assert seen == [50_000, 64 * MI, cpus.all]
    assert weight in ((256,) if cgroups.version == 1 else (10, 35))  # either runc's formula
    assert cgroups.weight(pod.cgroup) == cgroups.kubelet_weight(256)
    assert limits(cgroups, pod) == (50_000, 64 * MI)
    spec = node.inspect(container)["runtimeSpec"]["linux"]["resources"]
    assert spec["cpu"]["shares"] == 256
    assert spec["cpu"]["quota"] == 50_000
    assert all(row["enforced"] for row in daemon.report("explain", "job")["settings"])
    assert daemon.metric("koordlet_writes_total") == 3 + (cgroups.version == 2)  # pod and sandbox


def test_mid_limits_apply_to_a_service(node, cgroups, daemon):
    pod = node.run_pod("api", LS, batch(1500, "100Mi", tier="mid"), "BestEffort")
    assert run(node, pod)[1][1:3] == (150_000, 100 * MI)
    assert limits(cgroups, pod) == (150_000, 100 * MI)


def test_pinning_shrinks_the_pools_and_release_grows_them(node, cgroups, daemon, cpus):
    web, _ = run(node, node.run_pod("web", LS))
    plain, _ = run(node, node.run_pod("plain"))
    job, _ = run(node, node.run_pod("job", BE, qos="BestEffort"))

    def pools():
        return [cgroups.cpus(one.cgroup) for one in (web, plain, job)]

    for label, for_batch in ((LSR, cpus.all), (LSE, cpus.but_last)):
        pod = node.run_pod("db", label, pinned(cpus.last), "Guaranteed", resources=ONE_CPU)
        assert run(node, pod, resources=ONE_CPU)[1][1:] == (None, 64 * MI, cpus.last)
        assert cgroups.quota_us(pod.cgroup) is None
        assert cgroups.cpus(f"{pod.cgroup}/{pod.id}") == cpus.last
        becomes(pools, [cpus.but_last, cpus.but_last, for_batch])
        node.stop(pod)
        becomes(pools, [cpus.all] * 3)


def test_reserved_and_system_cpus_follow_the_policy_file(node, cgroups, daemon, cpus):
    web, _ = run(node, node.run_pod("web", LS))
    agent, _ = run(node, node.run_pod("agent", SYSTEM))

    def both():
        return cgroups.cpus(web.cgroup), cgroups.cpus(agent.cgroup)

    daemon.slo_file.write_text(node_yaml(system=cpus.first))
    becomes(both, (cpus.but_first, cpus.first))
    daemon.slo_file.write_text(node_yaml(reserved=cpus.last))
    becomes(both, (cpus.but_last, cpus.but_last))
    assert run(node, node.run_pod("late", LS))[1][3] == cpus.but_last


def test_be_work_outside_besteffort_gets_the_least_weight(node, cgroups, daemon):
    greedy = Resources(cpu_request=2000)
    job = node.run_pod("job", BE, qos="Burstable", resources=greedy)
    web = node.run_pod("web", LS, qos="Burstable", resources=greedy)
    run(node, job, resources=greedy)
    assert cgroups.weight(job.cgroup) == cgroups.kubelet_weight(2)
    assert cgroups.weight(web.cgroup) == cgroups.kubelet_weight(2048)


def test_values_out_of_range_are_clamped_or_left_alone(node, daemon, cpus):
    daemon.slo_file.write_text(node_yaml(reserved=cpus.all))
    becomes(lambda: daemon.report("doctor")["cpus"]["shared"], "")
    pod = node.run_pod("tiny", BE, batch(1, None), "BestEffort")
    container = node.run_container(pod, "main")

    assert node.cgroups.quota_us(container.cgroup) == node.cgroups.quota_us(pod.cgroup) == 1000
    assert node.cgroups.cpus(container.cgroup) == cpus.all
    assert "pool is empty" in daemon.report("explain", "tiny")["warnings"][0]
    assert daemon.metric("koordlet_write_errors_total") == 0


def test_the_kubelets_cpus_stay_the_kubelets(node, cgroups, stopped, cpus):
    daemon = stopped.start("--reconcile-interval=100ms")
    web, _ = run(node, node.run_pod("web", LS))
    job, _ = run(node, node.run_pod("job", BE, qos="BestEffort"))
    state = checkpoint(cpus.but_last, owner={"main": cpus.last})
    (daemon.kubelet_dir / "cpu_manager_state").write_text(state)
    becomes(lambda: [cgroups.cpus(one.cgroup) for one in (web, job)], [cpus.but_last] * 2)

    pod = node.run_pod("db", LSR, pinned(cpus.first), "Guaranteed", uid="owner")
    db, seen = run(node, pod, resources=Resources(cpu_request=1000, cpuset=cpus.last))
    assert seen[3] == cpus.last
    stays(lambda: cgroups.cpus(db.cgroup), cpus.last)
    assert "the kubelet wins" in daemon.report("explain", "db")["warnings"][0]
    assert daemon.log().count("the kubelet wins") == 1
    assert cgroups.cpus(web.cgroup) == cpus.but_last


def test_init_containers_and_sidecars(node, cgroups, daemon):
    init = {"setup": asks(4000, "64Mi"), "proxy": asks(200, "48Mi", restartPolicy="Always")}
    pod = node.run_pod("job", BE, listed(init, main=asks(100, "32Mi")), "BestEffort")

    setup, seen = run(node, pod, "setup")
    assert seen[1:3] == (400_000, 64 * MI)
    node.stop(setup)
    assert run(node, pod, "proxy")[1][1:3] == (20_000, 48 * MI)
    assert run(node, pod, "main")[1][1:3] == (10_000, 32 * MI)
    assert limits(cgroups, pod) == (400_000, 80 * MI)


def test_a_malformed_annotation_costs_only_its_own_feature(node, daemon, cpus):
    notes = {**pinned(cpus.last), SPEC: '{"containers": {"main": {"limits": {"cpu": "lots"}}}}'}
    pod = node.run_pod("typo", LSR, notes, "Guaranteed", resources=ONE_CPU)
    assert run(node, pod)[1][3] == cpus.last
    (warning,) = daemon.report("explain", "typo")["warnings"]
    assert SPEC in warning
    assert "'lots'" in warning
    assert daemon.log().count("'lots'") == 1

    notes = {**batch(), STATUS: '{"cpuset": '}
    assert run(node, node.run_pod("cut", BE, notes, "BestEffort"))[1][1:3] == (50_000, 64 * MI)
    assert f"{STATUS}: not JSON" in daemon.command("explain", "default/cut").stdout


def test_dry_run_explains_and_changes_nothing(node, cgroups, stopped):
    daemon = stopped.start("--dry-run", "--reconcile-interval=100ms")
    pod = node.run_pod("job", BE, batch(), "BestEffort")
    assert run(node, pod)[1][1:3] == (None, None)
    stays(lambda: limits(cgroups, pod), (None, None))

    rows = daemon.report("explain", "job")["settings"]
    quotas = [row for row in rows if row["wanted"].startswith("50000")]
    assert [(row["level"], row["enforced"]) for row in quotas] == [
        ("pod", False),
        ("container", False),
    ]
    assert not (daemon.state_dir / "journal").exists()


def test_pods_outside_the_given_root_are_not_touched(node, cgroups, stopped):
    daemon = stopped.start(f"--kubelet-cgroup-root={cgroups.root}/elsewhere")
    pod = node.run_pod("job", BE, batch(), "BestEffort")
    assert run(node, pod)[1][1:3] == limits(cgroups, pod) == (None, None)
    assert "outside --kubelet-cgroup-root" in daemon.report("explain", "job")["warnings"][0]
