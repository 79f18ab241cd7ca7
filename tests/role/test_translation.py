"""A profile's pods beside the API server's own admission plugins."""

import pytest

from lab.cluster import fleet
from tests.support.cluster import BATCH_CPU, BATCH_MEMORY, PODS
from tests.support.pods import QOS
from tests.support.waiting import becomes

PLAIN = {"cpu": "4", "memory": "8Gi"}
BATCH = {BATCH_CPU: "4k", BATCH_MEMORY: "8Gi"}
PROFILE = {
    "apiVersion": "config.koordinator.sh/v1alpha1",
    "kind": "ClusterColocationProfile",
    "metadata": {"name": "jobs"},
    "spec": {"selector": {"matchLabels": {"tier": "batch"}}, "priorityClassName": "koord-batch"},
}


def job(limits=PLAIN, **spec):
    return fleet.pod("job", limits, {"tier": "batch"}, **spec)


def limits_of(pod):
    """Or the API server's refusal."""
    return pod.get("message") or pod["spec"]["containers"][0]["resources"]["limits"]


@pytest.fixture
def admit(cluster):
    def admit(pod):
        return cluster.api.request("POST", f"{PODS}?dryRun=All", pod)

    cluster.create(PROFILE)
    becomes(lambda: limits_of(admit(job())), BATCH)
    return admit


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("LimitRange", {"limits": [{"type": "Container", "default": {"cpu": "500m"}}]}),
        ("ResourceQuota", {"hard": {"requests.cpu": "20", "requests.memory": "40Gi"}}),
    ],
)
def test_under_a_namespaces_rule_a_job_keeps_its_plain_resources(cluster, admit, kind, spec):
    path = f"/api/v1/namespaces/default/{kind.lower()}s"
    rule = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "team"}, "spec": spec}
    cluster.api.request("POST", path, rule)
    try:
        if "hard" in spec:  # as the quota controller would
            status = {"hard": spec["hard"], "used": dict.fromkeys(spec["hard"], "0")}
            cluster.api.request("PATCH", f"{path}/team/status", {"status": status})
        becomes(lambda: limits_of(admit(job())), PLAIN)
        assert admit(job())["metadata"]["labels"][QOS] == "BE"
        if "hard" in spec:
            too_large = job(PLAIN | {"cpu": "21"})
            becomes(lambda: "exceeded quota" in limits_of(admit(too_large)), True)
    finally:
        cluster.api.request("DELETE", f"{path}/team")
    becomes(lambda: limits_of(admit(job())), BATCH)


def test_a_runtime_class_keeps_its_overhead(cluster, admit):
    overhead = {"cpu": "250m", "memory": "160Mi"}
    about = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"}}
    obj = about | {"handler": "vm", "overhead": {"podFixed": overhead}}
    cluster.api.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", obj)
    pod = admit(job(runtimeClassName="vm"))
    assert limits_of(pod) == BATCH
    assert pod["spec"]["overhead"] == overhead


def test_a_pod_with_huge_pages_is_created_with_plain_resources(admit):
    limits = PLAIN | {"hugepages-2Mi": "128Mi"}
    assert limits_of(admit(job(limits))) == limits


def test_pod_level_requests_become_batch_and_the_limits_stay(admit):
    pod = admit(job({}, resources={"limits": PLAIN}))
    assert pod["spec"]["resources"] == {"limits": PLAIN, "requests": {"cpu": "0", "memory": "0"}}
    assert pod["spec"]["containers"][0]["resources"] == {"requests": BATCH}
