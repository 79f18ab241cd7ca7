"""Known loads in real containers, and what the daemon makes of them."""

import os
import time
from pathlib import Path

import pytest

from lab import programs
from lab.containerd import IDLE
from lab.workloads import loads
from tests.support.containers import holding, with_a_fifth_of_a_cpu
from tests.support.pods import MI
from tests.support.waiting import becomes

QUICKLY = ("--sample-interval=200ms", "--detail-interval=200ms")


def about(expected):
    return pytest.approx(expected, rel=0.05)


def test_cpu_counters_are_the_kernels(stopped, node, cgroups):
    """They are compared at rest, so it does not matter how much CPU the machine had to give."""
    main = with_a_fifth_of_a_cpu(node, IDLE)
    daemon = stopped.start(*QUICKLY)
    becomes(lambda: daemon.scrape().get("koordlet_pod_cpu_wait_seconds_total") is None, False)
    first = daemon.scrape()
    started_s = time.monotonic()
    with loads.running(loads.SPIN, cgroups, main.cgroup):
        enough = loads.cpu_stat(cgroups, main.cgroup)["nr_throttled"] + 30
        becomes(lambda: loads.cpu_stat(cgroups, main.cgroup)["nr_throttled"] >= enough, True, 30)
        spun_s = time.monotonic() - started_s

    def errors(level, cgroup, **labels):
        kernel = loads.cpu_stat(cgroups, cgroup)
        seen = daemon.scrape()
        throttled_us = kernel.get("throttled_usec", kernel.get("throttled_time", 0) / 1000)
        expected = {
            "usage_seconds": kernel["usage_usec"] / 1e6,
            "periods": kernel["nr_periods"],
            "throttled_periods": kernel["nr_throttled"],
            "throttled_seconds": throttled_us / 1e6,
        }
        return [
            seen.get(f"koordlet_{level}_cpu_{name}_total", **labels) - value
            for name, value in expected.items()
        ]

    none = pytest.approx([0] * 4, abs=0.001)
    becomes(lambda: errors("container", main.cgroup), none)
    becomes(lambda: errors("pod", main.pod.cgroup), none)
    becomes(lambda: errors("tier", os.path.dirname(main.pod.cgroup), tier="burstable"), none)

    def grown(level, name):
        name = f"koordlet_{level}_cpu_{name}_seconds_total"
        return daemon.metric(name) - first.get(name)

    # A spinner that is not running is waiting, whether for its quota or for a neighbour.
    becomes(lambda: grown("container", "wait") > 0.5 * spun_s, True)
    used_s = grown("container", "usage")
    becomes(lambda: grown("node", "usage") - grown("system", "usage") > 0.75 * used_s, True)


def test_top_shows_a_throttled_pods_rates(stopped, node):
    with_a_fifth_of_a_cpu(node)
    daemon = stopped.start(*QUICKLY)
    becomes(lambda: daemon.report("top")["pods"][0]["cpuCores"], about(0.2), timeout_s=30)
    # The pod has no quota, so this is its container's.
    becomes(lambda: daemon.report("top")["pods"][0]["throttledShare"], 1, timeout_s=30)


# A file in memory would count as shared memory, and not as page cache.
@pytest.mark.parametrize("node", [{"directory": Path("/var/tmp")}], ids=["on-disk"], indirect=True)
def test_memory_under_each_policy(stopped, node):
    daemon = stopped.start(*QUICKLY)
    pod = node.run_pod("db")
    node.run_container(pod, "heap", holding(100))
    node.exec(
        node.run_container(pod, "cache"),
        *["dd", "if=/dev/zero", "of=/f", "bs=1M", "count=60", "conv=fsync"],
    )

    def sizes(level, **labels):
        found = daemon.scrape().by("policy", f"koordlet_{level}_memory_by_policy_bytes", **labels)
        return [size / MI for size in found.values()][:2]

    # The kernel brings each level up to date in its own time.
    becomes(lambda: sizes("pod"), about([100, 160]))
    becomes(lambda: sizes("container", container_name="heap"), about([100, 100]))
    becomes(lambda: sizes("tier", tier="kubepods"), about([100, 160]))
    becomes(lambda: daemon.scrape().get("koordlet_pod_numa_memory_usage_bytes"), about(100 * MI))


@pytest.mark.parametrize("node", [{"bridge": True}], indirect=True)
def test_network_bytes_are_for_pods_with_their_own_network(stopped, node):
    node.run_pod("on-the-host")
    node.run_pod("hearer", host_network=False)
    daemon = stopped.start(*QUICKLY)  # some pods come in the runtime's list, and one later
    sender = node.run_container(node.run_pod("sender", host_network=False), "main")
    # To the lab's own bridge. Nobody answers a broadcast, and nothing is sent twice, as TCP may.
    node.exec(sender, "sh", "-c", "ping -q -c 100 -i 0.01 -W 1 -s 50000 10.88.255.255; true")

    def megabytes(direction):
        name = "koordlet_pod_network_bytes_total"
        found = daemon.scrape().by("pod_name", name, direction=direction)
        return {pod: size / 1e6 for pod, size in found.items()}

    becomes(lambda: megabytes("ingress"), pytest.approx({"hearer": 5, "sender": 0}, abs=0.25))
    assert megabytes("egress") == pytest.approx({"hearer": 0, "sender": 5}, abs=0.25)


def test_a_cgroup_that_is_made_anew_is_read_anew(stopped, node, cgroups):
    """As a systemd service's is at each restart. Its counters start again from zero."""
    cgroup = f"{cgroups.root}/service"
    place = f"{{relativePath: {cgroup}}}"
    stopped.slo_file.write_text(
        f"kind: NodeSLO\nspec: {{hostApplications: [{{name: a, cgroupPath: {place}}}]}}"
    )
    node.run_container(node.run_pod("web"), "main", holding(20))
    daemon = stopped.start("--sample-interval=10ms")

    def sizes():
        seen = daemon.scrape()
        return [seen.get(f"koordlet_{n}_memory_usage_bytes") for n in ("host_application", "pod")]

    for _ in range(3):
        becomes(sizes, [None, about(20 * MI)])
        cgroups.create(cgroup)
        becomes(sizes, [0, about(20 * MI)])
        cgroups.remove(cgroup)


def test_software_events_take_the_real_perf_path_in_turns(stopped, node):
    with_a_fifth_of_a_cpu(node)
    pod = node.run_pod("idle")
    for name in "abc":
        node.run_container(pod, name)
    most = 3 * os.cpu_count() * 2  # two containers at a time
    events = "--perf-events=cpu-clock+context-switches,perf::PERF_COUNT_SW_PAGE_FAULTS,no-such"
    stopped.environment["LD_LIBRARY_PATH"] = str(programs.find_libpfm())
    daemon = stopped.start(*QUICKLY, events, "--perf-interval=6s", f"--perf-descriptors={most}")
    counts = set()

    def rates(level="container", **labels):
        counts.add(sum("perf_event" in one for one in daemon.descriptors()))
        return daemon.scrape().by("event", f"koordlet_{level}_perf_events_per_second", **labels)

    becomes(lambda: rates(pod_name="spin").get("cpu-clock"), about(0.2e9), timeout_s=40)
    assert rates("pod", pod_name="spin")["context-switches"] >= 9  # at least once a period
    assert rates(container_name="c")["perf::PERF_COUNT_SW_PAGE_FAULTS"] == 0
    assert 0 < max(counts) <= most
    features = {one["feature"]: one for one in daemon.report("doctor")["features"]}
    assert features["PerfEventCollector"]["reason"] == "the event no-such is not one of this CPU's"
    has_cpi = daemon.scrape().get("koordlet_container_cpi") is not None
    assert features["CPICollector"]["enforced"] == has_cpi  # H18: without counters, it says so


@pytest.mark.hardware
def test_cpi_on_real_counters(stopped, node):
    with_a_fifth_of_a_cpu(node)
    daemon = stopped.start("--feature-gates=CPICollector=true", "--perf-window=2s")
    becomes(lambda: daemon.scrape().get("koordlet_pod_cycles_per_instruction") is None, False)
    assert 0.1 < daemon.metric("koordlet_pod_cycles_per_instruction") < 5
    hertz = daemon.metric("koordlet_container_cpi", cpi_field="cycles") / 0.2
    assert 0.4e9 < hertz < 7e9


@pytest.mark.hardware
def test_bandwidth_on_a_real_resctrl(stopped, node):
    """It only reads, so the load is in the default group. resctrl must be mounted."""
    copying = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1G"]
    node.run_container(node.run_pod("stream"), "main", copying)
    daemon = stopped.start("--detail-interval=1s")
    name = "koordlet_resctrl_memory_bandwidth"
    labels = {"mb_type": "mbm_total_bytes"}
    becomes(lambda: (daemon.scrape().get(name, **labels) or 0) > 500 * MI, True)
    assert daemon.metric("koordlet_resctrl_llc_occupancy") > MI
