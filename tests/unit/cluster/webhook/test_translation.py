"""How a profile's pod gets Batch or Mid resources, and when it keeps its plain ones."""

import pytest

from koordlet.cluster.cache.pods import requirements_of
from koordlet.cluster.webhook.namespace_rules import read_limit_range, read_resource_quota
from koordlet.cluster.webhook.translation import translate
from lab.cluster.fleet import pod
from tests.support.cluster import BATCH_CPU, BATCH_MEMORY
from tests.support.pods import LS, QOS

METADATA = {"name": "team", "namespace": "default"}


def job(limits=None, labels=None, **spec):
    limits = {"cpu": "4", "memory": "8Gi"} if limits is None else limits
    return pod("job", limits, labels, priority=5000, priorityClassName="koord-batch", **spec)


def limit_range(**limit):
    return read_limit_range({"metadata": METADATA, "spec": {"limits": [limit]}})


def quota(resource, **spec):
    return read_resource_quota({"metadata": METADATA, "spec": {"hard": {resource: "9"}, **spec}})


def quota_for_classes(operator, *values):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return quota("cpu", scopeSelector={"matchExpressions": [scope]})


def test_a_mid_pods_amounts_are_renamed_and_a_lone_limit_is_requested():
    first = {"name": "first", "resources": {"limits": {"cpu": "250m"}}}
    obj = pod("p", {"memory": "1Gi"}, priority=7000, initContainers=[first], overhead={"cpu": "1"})
    translated, warnings = translate(obj, [])
    spec = translated["spec"]
    assert spec["initContainers"][0]["resources"] == {
        "limits": {"kubernetes.io/mid-cpu": "250"},
        "requests": {"kubernetes.io/mid-cpu": "250"},
    }
    assert spec["containers"][0]["resources"]["limits"] == {"kubernetes.io/mid-memory": "1Gi"}
    assert spec["overhead"] == {"cpu": "1"}
    assert warnings == []


@pytest.mark.parametrize("obj", [pod("prod", {"cpu": 1}), job({}), job({BATCH_CPU: "500"})])
def test_a_pod_with_nothing_to_translate_is_left_alone(obj):
    assert translate(obj, [quota("cpu")]) == (obj, [])


@pytest.mark.parametrize(
    ("rule", "is_kept"),
    [
        (limit_range(type="Container", default={"memory": "512Mi"}), True),
        (limit_range(type="Container", min={"cpu": "100m"}), True),
        (limit_range(type="Pod", max={"cpu": "8"}), True),
        (limit_range(type="Container", default={"ephemeral-storage": "1Gi"}), False),
        (limit_range(type="PersistentVolumeClaim", max={"storage": "1Gi"}), False),
        (quota("cpu"), True),
        (quota("requests.memory"), True),
        (quota("limits.cpu", scopes=["NotBestEffort", "NotTerminating"]), True),
        (quota("limits.cpu", scopes=["Terminating"]), False),
        (quota("pods"), False),
        (quota("requests.nvidia.com/gpu"), False),
        (quota_for_classes("In", "koord-batch"), True),
        (quota_for_classes("In", "koord-prod"), False),
        (quota_for_classes("NotIn", "koord-batch"), False),
        (quota_for_classes("Exists"), True),
        (quota_for_classes("DoesNotExist"), False),
    ],
)
def test_plain_resources_are_kept_where_a_rule_governs_them(rule, is_kept):
    translated, warnings = translate(job(), [rule] if rule else [])
    limits = translated["spec"]["containers"][0]["resources"]["limits"]
    if is_kept:
        assert limits == {"cpu": "4", "memory": "8Gi"}
        assert translated["metadata"]["labels"][QOS] == "BE"
        assert warnings[0].endswith(f"{rule.title} governs them")
    else:
        assert limits == {BATCH_CPU: "4000", BATCH_MEMORY: "8Gi"}
        assert warnings == []


def test_a_pod_that_keeps_its_resources_keeps_its_class():
    obj = job({"memory": "1Gi", "hugepages-2Mi": "128Mi"}, LS)
    translated, (warning,) = translate(obj, [])
    assert translated == obj
    assert "huge pages" in warning


def requesting(name, cpu):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}}


@pytest.mark.parametrize(
    "containers",
    [
        {"containers": [{"name": "a"}, {"name": "b", "resources": {}}]},
        {"containers": [{"name": "a", "resources": {"limits": {"cpu": "1"}}}, {"name": "b"}]},
        {"containers": [requesting("a", "1"), requesting("b", "3")]},
        {"containers": [{"name": "a"}], "initContainers": [requesting("setup", "3")]},
    ],
)
def test_a_pod_level_request_is_charged_as_batch_and_its_limit_stays(containers):
    obj = job(resources={"requests": {"cpu": "4", "memory": "8Gi"}, "limits": {"cpu": "6"}})
    obj["spec"] |= containers
    translated, warnings = translate(obj, [])
    assert translated["spec"]["resources"] == {"requests": {"cpu": "0"}, "limits": {"cpu": "6"}}
    assert requirements_of(translated).pod.requests == {
        "cpu": 0,
        BATCH_CPU: 4000,
        BATCH_MEMORY: 8 << 30,
    }
    assert warnings == []
    assert translate(translated, []) == (translated, [])


def test_a_pod_level_request_that_no_container_can_take_stays_plain():
    obj = job({"cpu": "1"}, resources={"requests": {"cpu": "4"}})
    translated, (warning,) = translate(obj, [])
    assert translated["spec"] == obj["spec"]
    assert "fits in no container's limit" in warning
