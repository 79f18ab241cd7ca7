"""Protection in a cluster: the offer, and eviction with no permission to evict."""

import pytest
import yaml

from koordlet.api import keys
from lab.release import manifests
from lab.release.manifests import CHART
from tests.support.cluster import BATCH_CPU, BATCH_MEMORY, COLOCATION, LEASES, configure
from tests.support.fakes.fake_counters import put_machine, put_usage
from tests.support.pods import BE
from tests.support.waiting import becomes, stays

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
THE_CHARTS = yaml.safe_load((CHART / "values.yaml").read_text())["config"]["colocation-config"]


@pytest.mark.parametrize(
    ("flags", "said", "millis"),
    [
        ((), {}, 7200),
        (("--protection=observe",), {}, 4800),
        (("--protection=off",), {}, 4800),
        (("--feature-gates=CPUProtection=false",), {}, 4800),
        ((), {"cpuReclaimThresholdPercent": 70}, 5600),
    ],
)
def test_the_chart_offers_more_cpu_only_where_services_are_protected(
    node, api, flags, said, millis
):
    configure(api, colocation_config=THE_CHARTS | COLOCATION | said)
    node.start(*flags)
    becomes(lambda: node.offered(BATCH_CPU), millis)
    share = f"{millis}m on offer, from {millis // 80}% of 8000m, less 0m for the system"
    assert share in node.daemon.command("explain", "host").stdout


def test_it_is_off_beside_koord_manager_unless_it_is_asked_for(node, api):
    def is_on():
        features = node.daemon.report("doctor")["features"]
        return [one["enforced"] for one in features if one["feature"] == "MemoryProtection"]

    api.create(LEASES, {"metadata": {"name": "koordinator-manager"}})
    try:
        node.start()
        assert is_on() == [False]
        node.daemon.stop()
        node.start("--protection=on")
        assert is_on() == [True]
    finally:
        api.request("DELETE", f"{LEASES}/koordinator-manager")


@pytest.fixture
def squeezed(node, api):
    """Other work grows until the two batch pods no longer fit. A budget guards them both."""
    spec = {"maxUnavailable": 0, "selector": {"matchLabels": BE}}
    api.create(BUDGETS, {"metadata": {"name": "budget"}, "spec": spec})

    def start(*flags):
        node.start(*flags)
        for name, mib in (("large", 2000), ("small", 500)):
            node.run(node.add_pod(name, {BATCH_MEMORY: "3Gi", BATCH_CPU: "100"}, BE), mib=mib)
        becomes(lambda: node.offered(BATCH_CPU), 4800)
        put_machine(node.daemon.home / "proc", free=100, available=500)

    def high(name):
        return node.cgroups.get(node.running[name][0].linux.cgroup_parent, "memory.high") or "max"

    start.high = high
    yield start
    api.request("DELETE", f"{BUDGETS}/budget")


def test_a_batch_pod_is_failed_despite_its_budget_and_the_node_offers_no_more(node, squeezed):
    squeezed("--memory-evict-cool-time=1h")
    becomes(lambda: node.pod("large")["status"]["phase"], "Failed")
    put_usage(node.cgroups, node.running["large"][0].linux.cgroup_parent)
    large = node.pod("large")
    assert large["status"]["reason"] == "Evicted"
    assert "DisruptionTarget" in [one["type"] for one in large["status"]["conditions"]]
    assert keys.EVICTED_AT in large["metadata"]["annotations"]
    assert not [one for one in node.requests() if "eviction" in one["requestURI"]]
    assert node.pod("small")["status"]["phase"] != "Failed"

    becomes(lambda: "cannot be reclaimed" in node.events("large").get("Evicted", ""), True)
    becomes(lambda: "memory" in node.events("small").get("BatchStarved", ""), True)
    becomes(lambda: node.offered(BATCH_CPU), 100)
    assert "while batch work is starved" in node.daemon.command("explain", "host").stdout
    assert node.daemon.metric("koordlet_starved_batch_workloads") == 2


def test_where_it_may_not_evict_batch_work_is_only_held_back(node, squeezed):
    squeezed("--protection-evicts=false")
    becomes(lambda: squeezed.high("large"), str(2016 << 20))
    stays(lambda: node.pod("large")["status"]["phase"], "Pending", seconds=1)


@pytest.mark.parametrize(
    ("arguments", "evicts"),
    [
        ((), True),
        (("--set=admission.confineDaemons=false",), False),
        (("--kube-version=1.29.0",), False),
    ],
)
def test_the_chart_lets_it_evict_only_where_admission_confines_it(arguments, evicts):
    rendered = manifests.render(*arguments)
    assert ('KOORDLET_PROTECTION_EVICTS, value: "false"' not in rendered) == evicts
    assert "pods/eviction" not in rendered
