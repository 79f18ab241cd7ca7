"""What is in deploy/, against a real Prometheus that scrapes the real daemon."""

import json
import re
import subprocess

import pytest
import yaml

from koordlet.cluster.metrics import ClusterMetrics
from koordlet.collectors.export import series
from lab import programs
from lab.cluster.prometheus import Prometheus, promtool
from lab.containerd import Resources
from lab.project import ROOT
from lab.workloads import loads
from tests.support.containers import spin_on, with_a_fifth_of_a_cpu
from tests.support.fakes.fake_counters import put_resctrl
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.pods import BE, LS
from tests.support.waiting import becomes

RULES = ROOT / "deploy/alerts.yaml"
VARIABLES = {"$node": "n1", "$__rate_interval": "5s", "$__range": "10m"}
# These need hardware counters, or a kernel that counts I/O.
NOT_EVERYWHERE = {"koordlet_pod_cycles_per_instruction", "koordlet_pod_disk_bytes_total"}
ONLY_SOMETIMES = ("koordlet_hook_faults_total", "koordlet_api_in_step")


def dashboard_queries(name="dashboard.json"):
    panels = json.loads((ROOT / "deploy" / name).read_text())["panels"]
    for target in (target for panel in panels for target in panel.get("targets", ())):
        yield re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], target["expr"])


def metrics_in(expression):
    return set(re.findall(r"\b(?:koordlet|process)_\w+", expression))


def test_promtool_accepts_the_rules_and_they_fire_when_they_should():
    assert "SUCCESS" in promtool("check", "rules", RULES)
    assert "SUCCESS" in promtool("test", "rules", ROOT / "tests/runtime/alert-cases.yaml")


@pytest.fixture
def busy(stopped, node):
    """A daemon with something to say under nearly every name."""
    spinner = with_a_fifth_of_a_cpu(node, resources=Resources(cpu_limit=200), host_network=False)
    FakeDriver(stopped.home / "driver").install(1).run((0, node.inspect(spinner)["pid"], 100, 30))
    put_resctrl(stopped.home / "fs/resctrl", "BE", 4096, 0)
    application = {"name": "a", "cgroupPath": {"relativePath": node.run_pod("other").cgroup}}
    policy = {"kind": "NodeSLO", "spec": {"hostApplications": [application]}}
    stopped.slo_file.write_text(json.dumps(policy))
    flags = "--node-name=n1", "--detail-interval=500ms", "--prediction-training-interval=1s"
    return stopped.start(*flags, f"--sys-fs-root-dir={stopped.home}/fs")


@pytest.mark.parametrize("version", ["2"])
@pytest.mark.parametrize("node", [{"bridge": True}], indirect=True)
@pytest.mark.parametrize("route", ["/metrics", "/lean-metrics"])
def test_prometheus_scrapes_it_and_every_query_finds_its_metrics(busy, node, route):
    declared = {f"koordlet_pod_{family.name}" for family in series.INTERNAL}
    assert declared >= NOT_EVERYWHERE
    queries = list(dashboard_queries())
    with Prometheus(node.root / "prometheus", busy.port, RULES, route) as prometheus:

        def without_results():
            empty = [query for query in queries if not prometheus.values(query)]
            return [query for query in empty if not metrics_in(query) & NOT_EVERYWHERE]

        becomes(without_results, [], timeout_s=40)
        assert prometheus.values("min_over_time(up[1m])") == [1]
        spinning = 'rate(koordlet_pod_cpu_usage_seconds_total{pod_name="spin"}[10s])'
        becomes(lambda: prometheus.values(spinning), pytest.approx([0.2], rel=0.05), timeout_s=40)

        known = {*prometheus.ask("label/__name__/values"), *ONLY_SOMETIMES}
        known |= {family.name for family in ClusterMetrics().registry.collect()}
        rules = [
            rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
        ]
        assert metrics_in(" ".join(rule["expr"] for rule in rules)) <= known
        loaded = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
        assert [rule["health"] for rule in loaded] == ["ok"] * len(rules)

    # Its lint objects only to some of Koordinator's names.
    argv = [programs.find_prometheus() / "promtool", "check", "metrics"]
    text = busy.get(route)[1]
    assert all(f"# TYPE {name} " in text for name in ONLY_SOMETIMES)
    lint = subprocess.run(argv, input=text, text=True, capture_output=True, check=False).stderr
    assert [
        line for line in lint.splitlines() if not re.search("_info_status|_milliseconds", line)
    ] == []


@pytest.mark.parametrize("version", ["2"])
def test_the_fleets_dashboard_shows_what_batch_work_gained_and_who_was_harmed(stopped, node, cpus):
    daemon = stopped.start("--node-name=n1")
    queries = list(dashboard_queries("fleet-dashboard.json"))
    with Prometheus(node.root / "prometheus", daemon.port, RULES, "/lean-metrics") as prometheus:
        core_hours, _, harm_s, *_ = queries
        becomes(lambda: prometheus.values(core_hours), [0])
        job = spin_on(node, cpus.last, "job", BE, Resources(1000, 200))

        def used_s():
            return loads.cpu_stat(node.cgroups, job.cgroup)["usage_usec"] / 1e6

        # Beside busy services on a busy machine it would get next to nothing, so it goes first.
        becomes(lambda: used_s() > 3, True, timeout_s=120)
        spin_on(node, cpus.first, "web", LS, Resources(100))
        spin_on(node, cpus.first, "hog", LS, Resources(1000))

        becomes(lambda: [query for query in queries if not prometheus.values(query)], [], 60)
        becomes(lambda: prometheus.values(harm_s)[0] > 3, True, timeout_s=60)
        gained_share = pytest.approx(1, abs=0.3)
        becomes(lambda: 3600 * prometheus.values(core_hours)[0] / used_s(), gained_share, 60)
