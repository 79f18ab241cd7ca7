import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api.text import parse_json
from tests.support.model import a_pod
from tests.support.pods import QOS, SPEC, STATUS

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(
            st.sampled_from(["cpuset", "containers", "limits", "cpu", "node", "numaNodeResources"]),
            inner,
        )
    ),
    max_leaves=8,
)


def test_json_is_taken_as_the_release_posts_print_it():
    text = """{
        "CpuSet": "4-7",  # chosen by the scheduler
        "NUMANodeResources": [{"node": "1", /* or 0 */ "resources": {"memory": 8Gi,},},], // done
    }"""
    pod = a_pod(annotations={STATUS: text})
    (share,) = pod.placing.status.numa_node_resources
    assert (str(pod.placing.status.cpuset), share.node, share.resources) == (
        "4-7",
        1,
        {"memory": 8 << 30},
    )
    assert pod.warnings == ()


@given(json_values)
def test_leniency_never_changes_a_value(value):
    assert parse_json(f"[{json.dumps(value)},] # a comment") == [value]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"cpuset": ', "not JSON: expecting value at line 1, column"),
        ("[]", "expected a mapping, got a list"),
        ('{"cpuset": "7-4"}', "cpuset: expected a CPU list"),
        ('{"numaNodeResources": [{"node": -1}]}', "numaNodeResources[0].node: expected a whole"),
        ("[" * 100_000, "nested over 64 deep"),
        ('{"cpusets": "1"}', "unknown key, ignored; did you mean cpuset?"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_annotation_gives_one_warning_with_its_key_and_cause(text, cause):
    (warning,) = a_pod(annotations={STATUS: text}).warnings
    assert STATUS in warning
    assert cause in warning


@given(json_values.map(json.dumps) | st.text())
def test_whatever_a_tenant_writes_costs_only_a_short_warning(text):
    pod = a_pod({QOS: text}, {STATUS: text, SPEC: text})
    assert all(len(warning) < 400 for warning in pod.warnings)


def test_a_list_too_long_to_total_in_a_hook_is_ignored():
    many = {f"c{n}": {"limits": {f"example.com/r{n}": 1}} for n in range(5000)}
    pod = a_pod(annotations={SPEC: json.dumps({"containers": many})})
    assert (pod.specs, "at most 100 containers" in pod.warnings[0]) == ((), True)
