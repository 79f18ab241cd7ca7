"""What the webhooks do to pods and nodes."""

import json

import pytest

from koordlet.api.errors import InputError, RefusedError
from koordlet.cluster.webhook import amplification, profiles, resources, validation
from koordlet.cluster.webhook.patches import json_patch, strategic_merge
from koordlet.cluster.webhook.profiles import PriorityClass
from lab.cluster.fleet import pod
from tests.support.placing import GPU
from tests.support.pods import BE, LSE, LSR, QOS

CLASSES = {"mid": PriorityClass(7000, "Never")}
RATIO = "node.koordinator.sh/resource-amplification-ratio"
RAW = "node.koordinator.sh/raw-allocatable"


def profile(name="p", **spec):
    return profiles.read_profile({"metadata": {"name": name}, "spec": spec})


def test_profiles_match_by_both_selectors_and_by_chance_in_name_order():
    every = [
        profile("c"),
        profile("b", probability="30%"),
        profile("a", selector={"matchLabels": {"app": "x"}}),
        profile("d", namespaceSelector={"matchLabels": {"team": "y"}}),
    ]

    def names(labels, namespace, draw_percent):
        matched = profiles.matching(every, pod("p", {}, labels), namespace, lambda: draw_percent)
        return "".join(match.name for match in matched)

    assert names({"app": "x"}, {"team": "y"}, 29) == "abcd"
    assert names({}, {}, 30) == "c"
    with pytest.raises(InputError, match=r"spec\.probability: expected from 0 to 100"):
        profile(probability=101)


@pytest.mark.parametrize(
    "patch",
    [
        {"spec": {"containers": None}},
        {"spec": {"containers": "main"}},
        {"metadata": {"labels": []}},
        {"metadata": 1},
    ],
)
def test_a_patch_that_would_leave_no_pod_is_refused_with_its_profile(patch):
    with pytest.raises(InputError, match=r"^spec\.patch\."):
        profile(patch=patch)


def test_a_profiles_fields_apply_in_order():
    colocation = profile(
        labels={"tier": "low"},
        annotations={"note": "n"},
        labelKeysMapping={"tier": "copy", "absent": "none"},
        annotationKeysMapping={"note": "other"},
        labelSuffixes={"tier": "-x"},
        qosClass="LS",
        priorityClassName="mid",
        patch={"metadata": {"labels": {QOS: "BE"}}},
    )
    got = profiles.applied(colocation, pod("p", {}), CLASSES)
    assert got["metadata"]["labels"] == {"tier": "low-x", "copy": "low", QOS: "BE"}
    assert got["metadata"]["annotations"] == {"note": "n", "other": "n"}
    assert got["spec"]["priority"] == 7000
    assert got["spec"]["preemptionPolicy"] == "Never"
    with pytest.raises(RefusedError, match="ClusterColocationProfile p: no PriorityClass mid"):
        profiles.applied(colocation, pod("p", {}), {})


def test_respelling_devices_changes_no_request_and_can_be_done_twice():
    once = resources.with_usual_devices(pod("p", {GPU: 200}))
    expected = {f"{GPU}-core": "200", f"{GPU}-memory-ratio": "200", f"{GPU}.shared": "2"}
    assert once["spec"]["containers"][0]["resources"]["requests"] == expected
    assert resources.with_usual_devices(once) == once
    old = pod("p", {"kubernetes.io/gpu": 200})
    del old["spec"]["containers"][0]["resources"]["limits"]
    assert resources.with_usual_devices(old) == once
    two = pod("p", {GPU: 50})
    two["spec"]["containers"] += pod("p", {GPU: 50})["spec"]["containers"]
    assert "shared" not in json.dumps(resources.with_usual_devices(two))  # they are one card


@pytest.mark.parametrize(
    ("obj", "words"),
    [
        (pod("p", {"kubernetes.io/batch-cpu": 1}), "Batch resources need the label"),
        (pod("p", {"kubernetes.io/batch-cpu": 1}, BE), ""),
        (pod("p", {}, BE, priority=9500), "a BE pod cannot be koord-prod"),
        (pod("p", {"cpu": 1}, LSR, priority=5000), "an LSR pod must be koord-prod"),
        (pod("p", {}, LSE), "an LSE pod must request whole CPUs, not 0m"),
        (pod("p", {"cpu": 2}, LSE), ""),
        (pod("p", {}, {QOS: "Gold"}), "expected one of SYSTEM"),
        (pod("p", {GPU: 150}), "at most 100 or a multiple of 100"),
        (pod("p", {}, None, {"scheduling.koordinator.sh/resource-spec": "{"}), "not JSON"),
    ],
)
def test_a_pod_whose_classes_contradict_its_requests_is_refused(obj, words):
    objections = "; ".join(validation.objections_to_new(obj))
    assert words in objections, objections
    assert bool(objections) == bool(words), objections


def test_a_strategic_merge_joins_lists_by_their_keys():
    old = {"volumes": [{"name": "a", "x": 1}, {"name": "b"}], "tolerations": [1], "gone": 1}
    volumes = [{"name": "a", "y": 2}, {"name": "b", "$patch": "delete"}, {"name": "c"}]
    new = strategic_merge(old, {"volumes": volumes, "tolerations": [2], "gone": None})
    assert new == {"volumes": [{"name": "a", "x": 1, "y": 2}, {"name": "c"}], "tolerations": [2]}
    anew = {"volumes": [{"$patch": "replace"}, {"name": "d"}]}
    assert strategic_merge(old, anew)["volumes"] == [{"name": "d"}]
    assert list(json_patch({"a/b~": [1], "c": 1}, {"a/b~": [2]})) == [
        {"op": "replace", "path": "/a~1b~0/0", "value": 2},
        {"op": "remove", "path": "/c"},
    ]


def node(cpu, **notes):
    named = {
        {"ratio": RATIO, "raw": RAW}[key]: json.dumps({"cpu": value})
        for key, value in notes.items()
    }
    return {"metadata": {"annotations": named}, "status": {"allocatable": {"cpu": cpu}}}


@pytest.mark.parametrize(
    ("before", "incoming", "cpu", "raw"),
    [
        pytest.param("10", node("10", ratio=1.1), "11", "10", id="first, and exactly"),
        pytest.param("15", node("15", ratio=1.5, raw="10"), "15", "10", id="never twice"),
        pytest.param("15", node("8", ratio=1.5, raw="10"), "12", "8", id="the kubelet's new word"),
        pytest.param("15", node("15", ratio=2, raw="10"), "20", "10", id="a new ratio"),
        pytest.param("15", node("20", ratio=2, raw="10"), "20", "10", id="our own write"),
        pytest.param("10", node("10", ratio=0.5), "10", "10", id="never less"),
        pytest.param("15", node("15", raw="10"), "10", None, id="undone"),
    ],
)
def test_allocatable_is_amplified_exactly_once(before, incoming, cpu, raw):
    got = amplification.amplified(incoming, node(before))
    saved = json.loads(got["metadata"].get("annotations", {}).get(RAW, "{}"))
    assert got["status"]["allocatable"]["cpu"] == cpu
    assert saved.get("cpu") == raw


def test_an_operators_own_ratio_is_left_alone():
    config = {
        "resource-amplification-config": '{"enable":true,"resourceAmplificationRatio":{"cpu":3}}'
    }
    ours = amplification.with_ratios(node("1"), config)
    assert json.loads(ours["metadata"]["annotations"][RATIO]) == {"cpu": 3}
    assert "annotations" not in amplification.with_ratios(ours, {})["metadata"]
    ours["metadata"]["annotations"][RATIO] = theirs = '{"cpu": 2}'
    for data in (config, {}):
        assert amplification.with_ratios(ours, data)["metadata"]["annotations"] == {RATIO: theirs}
