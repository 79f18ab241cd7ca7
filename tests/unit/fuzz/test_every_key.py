"""No text in any label or annotation faults, costs much CPU, or holds another pod up.

KOORDLET_FUZZ_EXAMPLES sets how many cases each test tries.
"""

import json
import time
from contextlib import contextmanager, suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from koordlet.api import keys
from koordlet.api.errors import InputError
from koordlet.api.parsing import limits
from koordlet.api.parsing.manifest import to_manifest
from koordlet.api.policy import policy_of
from koordlet.cluster.cache.node_metric import read_metric
from koordlet.cluster.gang.spec import with_gate
from koordlet.cluster.quota.statuses import report_of
from koordlet.cluster.webhook import resources, routing, validation
from koordlet.kube import slim
from koordlet.node.hooks import intake
from koordlet.node.plan import planner
from koordlet.node.state import api_pods
from koordlet.node.state.allocations import Allocations
from lab.cluster import fleet
from lab.machines import invented_devices
from tests.support import hostile
from tests.support.cluster_state import InMemoryCluster
from tests.support.model import a_node, a_pod
from tests.support.placing import NOW_S, metric_status, plugin
from tests.support.pods import BE, LS, LSR
from tests.unit.fuzz.test_parsers import fuzz

# Ten times what the dearest input costs. This finds a wrong complexity; bench/ has the speed.
MOST_CPU_S = 1
KEYS = sorted(
    {value for value in vars(keys).values() if isinstance(value, str) and "." in value} - {""}
)
PIECES = [*'9.0-,x{}[]":\\# \n', "1s", "0-9,", "{},", '"a",', '"a":', "/*", "\\u", "\u0661", "1e9"]
IN_A_GANG = {keys.GANG_NAME: "g", keys.GANG_MINIMUM: "1"}
DEAREST = hostile.at_the_limits()


@st.composite
def texts(draw, key):
    """A run of one piece, up to and past the limit, is what makes a regular expression slow."""
    most = limits.annotation_characters(key)
    size = draw(
        st.sampled_from([1, 20, 309, limits.annotation_values(key) - 4, most - 20, 260_000])
    )
    opening = draw(st.sampled_from(["", "[", "{", '{"cpu":', '{"cpuset":"', '{"a":[', '["']))
    piece = draw(st.sampled_from(PIECES))
    closing = draw(st.sampled_from(["", "x", "s", "]", "}", '"}', "{}]}", '"]']))
    return opening + piece * max(size // len(piece), 1) + closing


def entry(key):
    numbers = hostile.numbers.map(str) | hostile.numbers.map(lambda n: json.dumps({"cpu": n}))
    words = st.sampled_from([*hostile.NASTY, DEAREST.get(key, "")])
    return st.tuples(st.just(key), texts(key) | numbers | words)


entries = st.lists(st.sampled_from(KEYS).flatmap(entry), min_size=1, max_size=4).map(dict)


@contextmanager
def little_cpu():
    started_s = time.thread_time()
    yield
    assert time.thread_time() - started_s < MOST_CPU_S


def short(notes):
    """What the API server would take as labels."""
    return {key: text[:63] for key, text in notes.items()}


@fuzz
@given(st.sampled_from([BE, LS, LSR]), entries, entries)
def test_on_a_node(qos, labels, notes):
    node = a_node(devices=invented_devices())
    placement = Allocations()
    obj = fleet.pod("p", {"cpu": 2, keys.GPU: 50}, short(labels) | qos, notes)
    obj["metadata"] |= {"uid": "u", "namespace": "default"}
    with little_cpu():
        for pod in (a_pod(labels | qos, notes), api_pods.to_api_pod(slim.pod(obj)).pod):
            plan = planner.plan_pod(pod, placement.place(pod, node))
            assert "internal fault" not in str((plan.warnings, placement.warnings(pod)))
            assert all(len(warning) < 1000 for warning in plan.warnings)


@fuzz
@given(st.sampled_from(["Node", "Device"]), entries)
def test_on_a_nodes_own_objects(kind, notes):
    obj = {"metadata": {"labels": short(notes), "annotations": notes}}
    for key in notes:
        obj["metadata"]["annotations"] = {key: notes[key]}
        with little_cpu(), suppress(InputError):
            policy_of([to_manifest(kind, obj)])


@fuzz
@given(st.sampled_from([{}, IN_A_GANG]), entries, entries)
@example(IN_A_GANG, {}, {keys.GANG_WAIT: "9" * 5000 + "x"})
@example({}, {}, {keys.ESTIMATE_AFTER_SCHEDULED: "9" * 309})
@example({}, {}, {keys.ESTIMATE_FACTORS: '{"cpu": ' + "9" * 309 + "}"})
def test_in_the_cluster_role(usual, labels, notes):
    cluster = InMemoryCluster(
        plugin("LoadAwareScheduling", {"allowCustomizeEstimation": True}), a=64
    )
    cluster.cache.set_metric("a", read_metric({"status": metric_status(1, NOW_S)}))
    labels = short(labels)
    notes = usual | notes
    obj = fleet.pod("waiting", {"cpu": 1}, labels, notes)
    with little_cpu():
        obj = with_gate(routing.routed(obj, "koord-scheduler"), "", has_pod_groups=True)
        list(validation.objections_to_new(resources.with_listed_amounts(obj)))
    with little_cpu():
        cluster.add(obj, fleet.pod("running", {"cpu": 1}, labels, notes))
        cluster.land("running", "a")
        cluster.wait()
        cluster.schedule("waiting")
        assert cluster.records["running"].importance
    cluster.pod("innocent", 1)
    assert cluster.schedule("innocent")


@fuzz
@given(entries, entries)
def test_on_a_quota_or_a_pod_group(labels, notes):
    cluster = InMemoryCluster(a=8)
    with little_cpu():
        cluster.add(fleet.quota("q", {}, {"cpu": 4}, short(labels), notes))
        cluster.add(fleet.pod_group("q", notes, minMember=1))
        cluster.pod("p", 1, {keys.QUOTA_NAME: "q", keys.POD_GROUP: "q"})
        cluster.wait()
        cluster.schedule("p")
        assert report_of("q", cluster.quota_manager.forest)[1].keys() == {"used"}
    cluster.pod("innocent", 1)
    assert cluster.schedule("innocent")


@pytest.mark.parametrize("key", [key for key in DEAREST if keys.DOMAIN in key])
def test_an_annotation_is_read_up_to_its_limit_and_no_further(key):
    most = limits.annotation_characters(key)
    with little_cpu():
        assert "larger" not in str(a_pod(BE, {key: DEAREST[key].ljust(most)}).warnings)
    (warning,) = a_pod(BE, {key: DEAREST[key].ljust(most + 1)}).warnings
    assert f"{key}: it is larger than {most >> 10} KiB" in warning
    (warning,) = a_pod(BE, {key: "[" + "0," * limits.annotation_values(key) + "0]"}).warnings
    assert "commas and brackets" in warning


def test_a_pods_annotations_have_a_limit_together():
    def warnings(notes):
        obj = fleet.pod("p", {}, notes=notes)
        obj["metadata"] |= {"uid": "u", "namespace": "default"}
        by_runtime = intake.pod_of("s", ("u", "default", "p"), {}, notes, "", {}, {})
        assert by_runtime.warnings == api_pods.to_api_pod(slim.pod(obj)).pod.warnings
        return [text for text in by_runtime.warnings if "larger" in text or "commas" in text]

    assert warnings(DEAREST) == []
    (warning,) = warnings(DEAREST | {keys.OOM_SCORE: "1000"})
    assert "the pod's annotations are larger than 64 KiB together" in warning
    (warning,) = warnings({keys.RESCTRL: "x" * 260_000})
    assert "it is larger than 16 KiB" in warning
