"""Eviction through a real API server."""

import socket

import pytest

from lab.release.manifests import CHART
from tests.support.cluster import BATCH_MEMORY, configure
from tests.support.pods import BE
from tests.support.policies import ON
from tests.support.waiting import becomes, stays

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
GATE = "--feature-gates=BEMemoryEvict=true"


@pytest.fixture
def crowded(node, api):
    """It uses 25% of its memory and must come down to 20%: 819 MiB. A budget guards the largest."""
    thresholds = ON | {"memoryEvictThresholdPercent": 24, "memoryEvictLowerPercent": 20}
    selector = {"matchLabels": {"name": "guarded"}}
    spec = {"minAvailable": 1, "selector": selector}
    api.create(BUDGETS, {"metadata": {"name": "budget"}, "spec": spec})
    status = {"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1}
    status |= {"desiredHealthy": 1, "expectedPods": 1}
    api.request("PATCH", f"{BUDGETS}/budget/status", {"status": status})

    def start(*flags):
        node.start(*flags, "--memory-evict-cool-time=0")
        for name, mib in (("guarded", 900), ("second", 500), ("third", 400), ("spared", 300)):
            pod = node.add_pod(name, {BATCH_MEMORY: "1Gi"}, BE | {"name": name})
            ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            path = f"/api/v1/namespaces/default/pods/{name}/status"
            api.request("PATCH", path, {"status": ready})
            node.run(pod, mib=mib)
        becomes(lambda: len(node.daemon.scrape().select("koordlet_pod_memory_usage_bytes")), 4)
        configure(api, resource_threshold_config={"clusterStrategy": thresholds})

    yield start
    api.request("DELETE", f"{BUDGETS}/budget")


def leaving(node):
    return [name for name in node.running if "deletionTimestamp" in node.pod(name)["metadata"]]


def test_eviction_does_not_wait_behind_a_report_that_hangs(node, api, crowded):
    rules = [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"]}]
    rules[0]["resources"] = ["nodemetrics", "nodemetrics/status"]
    path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hook = {"name": "silent.example.com", "rules": rules, "timeoutSeconds": 30}
        hook |= {"sideEffects": "None", "admissionReviewVersions": ["v1"]}
        hook["clientConfig"] = {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"}
        api.create(path, {"metadata": {"name": "silent"}, "webhooks": [hook]})
        try:
            crowded(GATE)
            silent.settimeout(30)
            with silent.accept()[0]:  # a report is under way
                becomes(lambda: leaving(node), ["second", "third"])
                assert "nodemetrics" not in node.daemon.log()  # and has not yet timed out
        finally:
            api.request("DELETE", f"{path}/silent")


def test_a_refused_victim_is_not_counted_and_not_killed(node, crowded):
    crowded(GATE)
    becomes(lambda: leaving(node), ["second", "third"])
    stays(lambda: leaving(node), ["second", "third"], seconds=1)
    becomes(lambda: "the threshold is 24%" in node.events("second").get("Evicted", ""), True)
    assert "default/guarded: not evicted" in node.daemon.log()
    assert "disruption budget" in node.daemon.log()
    scrape = node.daemon.scrape()
    assert scrape.get("koordlet_refused_evictions_total") == 1
    assert scrape.by("pod_name", "koordlet_pod_eviction_detail_total") == {"second": 1, "third": 1}


def test_a_dry_run_only_says_whom_it_would_evict(node, crowded):
    crowded(GATE, "--dry-run")
    becomes(lambda: "default/guarded: would be evicted" in node.daemon.log(), True)
    stays(lambda: (leaving(node), node.daemon.log().count("would be evicted")), ([], 1))


def test_without_its_gate_nothing_is_evicted(node, crowded):
    crowded()
    becomes(lambda: "BECPUSuppress" in str(node.daemon.report("explain", "host")), True)
    stays(lambda: leaving(node), [], seconds=1)


@pytest.mark.parametrize(
    ("gates", "is_granted"), [("BEMemoryEvict=true", True), ("CPUBurst=true", False)]
)
def test_the_chart_grants_eviction_with_a_gate(api, gates, is_granted):
    rendered = api.helm("template", CHART, f"--set=settings.feature-gates={gates}")
    assert ("pods/eviction" in rendered) == is_granted
