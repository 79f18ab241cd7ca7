"""Suppression, burst and normalization on real containers."""

import os
import time
from pathlib import Path

import pytest

from lab.containerd import Resources
from lab.workloads import loads
from tests.support.containers import first_report, reporter
from tests.support.fakes.fake_counters import put_machine
from tests.support.pods import BE, LS, batch
from tests.support.policies import ON, asking, held_to, ratio, slo
from tests.support.sysfs import put
from tests.support.waiting import becomes, stays

SERVICE = Resources(cpu_request=100, cpu_limit=300)


@pytest.fixture
def calm(stopped):
    """A daemon to which the rest of this machine looks idle, whatever else is running on it."""
    put_machine(proc := stopped.home / "proc")
    put(proc / "sys/kernel/random/boot_id", Path("/proc/sys/kernel/random/boot_id").read_text())
    stopped.flags += [f"--proc-root-dir={proc}", "--reconcile-interval=1h"]
    return stopped


def service(node, name="web", labels=LS, annotations=None, resources=SERVICE):
    pod = node.run_pod(name, labels, annotations, resources=resources)
    return node.run_container(pod, "main", reporter(node.cgroups.version), resources)


def job(node, name="job", qos="BestEffort"):
    return node.run_container(node.run_pod(name, BE, batch(1000), qos), "main")


def tier_of(container):
    return os.path.dirname(container.pod.cgroup)


def burst_of(cgroups, target):
    return int(cgroups.read(target.cgroup, cgroups.pick("cpu.cfs_burst_us", "cpu.max.burst")))


def test_a_load_step_cuts_the_quota_and_it_comes_back_gradually(node, cgroups, calm):
    calm.slo_file.write_text(slo(ON | {"cpuSuppressPolicy": "cfsQuota"}))
    web = service(node, resources=Resources(100, 600))
    tier = tier_of(job(node))
    calm.start()
    whole = os.cpu_count() * 100_000
    becomes(lambda: cgroups.quota_us(tier), pytest.approx(0.65 * whole, abs=whole / 50))

    with loads.running(loads.SPIN, cgroups, web.cgroup):
        becomes(lambda: cgroups.quota_us(tier) < 0.65 * whole - 35_000, True)
        (row,) = (r for r in calm.report("explain", "job")["settings"] if r["level"] == "tier")
        assert row["feature"] == "BECPUSuppress"
        assert "other work uses" in row["reason"]
    seen = [cgroups.quota_us(tier)]
    deadline = time.monotonic() + 30
    while seen[-1] < 0.63 * whole and time.monotonic() < deadline:
        time.sleep(0.005)
        seen += {cgroups.quota_us(tier)} - {seen[-1]}
    assert (len(seen) > 2 or whole > 400_000) is True
    assert seen[-1] >= 0.63 * whole
    assert calm.metric("koordlet_be_suppress_cpu_cores", type="cfsQuota") > 0


def test_suppression_by_quota_from_start_to_end(node, cgroups, daemon):
    main = job(node)
    outside = job(node, "outside", "Burstable")
    tier = tier_of(main)
    share = os.cpu_count() * 10_000
    daemon.slo_file.write_text(slo(held_to(20)))
    becomes(
        lambda: (cgroups.quota_us(tier), cgroups.quota_us(outside.cgroup)),
        # Shares follow use, and one that is within a hundredth of the node is left as it is.
        pytest.approx((share, min(share, 100_000)), abs=share / 10),
    )
    assert cgroups.quota_us(main.cgroup) == (100_000 if cgroups.version == 2 else None)

    # While the shares are at rest: a reset that a new share overwrites at once is never seen.
    held = cgroups.quota_us(tier)
    cgroups.set_quota_us(tier, None)
    becomes(lambda: cgroups.quota_us(tier), held)
    assert daemon.metric("koordlet_drift_repairs_total") == 1
    becomes(lambda: "best-effort work is held to" in daemon.command("log", "host").stdout, True)

    job(node, "newcomer")
    node.update(main, Resources())
    daemon.stop()
    job(node, "unseen")
    daemon.start("--reconcile-interval=1h")

    daemon.slo_file.write_text(slo())
    quotas = tier, main.pod.cgroup, main.cgroup, outside.cgroup
    becomes(lambda: list(map(cgroups.quota_us, quotas)), [None, 100_000, 100_000, 100_000])
    assert daemon.metric("koordlet_write_errors_total") == 0
    assert "cannot be set" not in daemon.log()


def test_steering_by_wait_fills_an_idle_node_and_yields_to_a_service(node, cgroups, cpus, calm):
    thresholds = ON | {"cpuSuppressPolicy": "cfsQuota", "cpuSuppressWaitPercent": 10}
    calm.slo_file.write_text(slo(thresholds))
    web = service(node, resources=Resources(2))
    main = job(node)
    calm.start()
    becomes(lambda: cgroups.quota_us(tier_of(main)), os.cpu_count() * 100_000, timeout_s=20)

    pinned = f"import os; os.sched_setaffinity(0, [{cpus.last}])\n"
    with (
        loads.running(pinned + loads.SPIN, cgroups, main.cgroup),
        loads.running(pinned + loads.SPIN, cgroups, web.cgroup),
    ):
        becomes(lambda: cgroups.quota_us(tier_of(main)) < 30_000, True, timeout_s=20)
        assert "default/web waits most" in str(calm.report("explain", "job")["settings"])


def test_burst_cuts_throttling(node, cgroups, daemon):
    def throttled(target):
        with loads.running(loads.bursts(0.045, 0.3), cgroups, target.cgroup):
            periods = loads.cpu_stat(cgroups, target.cgroup)["nr_periods"] + 5  # Python's own start
            becomes(lambda: loads.cpu_stat(cgroups, target.cgroup)["nr_periods"] >= periods, True)
            return sum(loads.rates(cgroups, [target.cgroup, target.pod.cgroup], "nr_throttled", 4))

    plain = service(node)
    bursting = service(node, "spiky", annotations=asking(cpuBurst={"policy": "cpuBurstOnly"}))
    assert burst_of(cgroups, bursting) == 30_000
    assert burst_of(cgroups, bursting.pod) == 30_000
    without = throttled(plain)
    with_burst = throttled(bursting)
    print(f"throttled {without:.1f} times a second without burst, and {with_burst:.1f} with")
    assert with_burst < without / 2


def test_burst_and_normalization_settle_on_one_quota(node, cgroups, calm):
    calm.slo_file.write_text(slo(burst={"policy": "cpuBurstOnly"}, node=ratio(1.5)))
    calm.start("--sample-interval=200ms")
    web = service(node)
    assert first_report(web.output)[1] == 20_000
    # Only now may the quota grow: runc's own start is throttled, and would have raised it.
    calm.slo_file.write_text(
        slo(burst={"policy": "auto", "cfsQuotaBurstPercent": 150}, node=ratio(1.5))
    )

    def quotas():
        return (
            cgroups.quota_us(web.pod.cgroup),
            cgroups.quota_us(web.cgroup),
            burst_of(cgroups, web),
        )

    with loads.running(loads.SPIN, cgroups, web.cgroup):
        becomes(quotas, (30_000, 30_000, 20_000))
        writes = calm.metric("koordlet_writes_total")
        stays(lambda: calm.metric("koordlet_writes_total"), writes, seconds=1)
        calm.kill()
        calm.start("--sample-interval=200ms")
        stays(lambda: calm.metric("koordlet_writes_total"), 0, seconds=1)
        assert calm.metric("koordlet_container_scaled_cfs_quota_us", pod_name="web") == 30_000
    assert node.inspect(web)["runtimeSpec"]["linux"]["resources"]["cpu"]["quota"] == 20_000

    node.update(web, Resources(cpu_request=100, cpu_limit=150))  # below the burst that it had
    becomes(lambda: burst_of(cgroups, web), 10_000)
    assert calm.metric("koordlet_write_errors_total") == 0
    calm.stop()
    assert not calm.report("reset")["failed"]
    assert quotas() == (30_000, 15_000, 0)
