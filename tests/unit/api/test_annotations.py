import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from koordlet.api.parsing.text import parse_json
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


@pytest.mark.parametrize(
    "text",
    [
        """{
            "CpuSet": "4-7",  # chosen by the scheduler, see https://koordinator.sh
            "NUMANodeResources": [{"node":1, "resources": {"memory": 8Gi,},},],
        }""",
        """{
            "CpuSet": "4-7",  // chosen by the scheduler, #1
            "NUMANodeResources": [{"node": "1", /* or 0 */ "resources": {"memory": "8Gi",},},],
        }""",
    ],
    ids=["hash comments and a bare quantity", "slash comments"],
)
def test_json_is_taken_as_the_release_posts_print_it(text):
    pod = a_pod(annotations={STATUS: text})
    (share,) = pod.placement.status.numa_node_resources
    assert str(pod.placement.status.cpuset) == "4-7"
    assert share.node == 1
    assert share.resources == {"memory": 8 << 30}
    assert pod.warnings == ()


@given(json_values)
def test_leniency_never_changes_a_value(value):
    assert parse_json(f"[{json.dumps(value)},] // a comment") == [value]


@given(json_values)
def test_beside_a_hash_comment_only_numbers_change_and_into_their_text(value):
    text = json.dumps(value)
    assume("\\ud" not in text)  # YAML has no surrogate pairs, and refuses them
    assert parse_json(f"[{text},] # a comment") == [json.loads(text, parse_int=str)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"cpuset": ', "not JSON: did not find expected node content at line"),
        ("{not json}", "not JSON: expected a value at line 1, column 2"),
        ('{"cpuset"}', "not JSON: expected a value at line 1, column 10"),
        ("cpuset: 1", "not JSON: expected a value at line 1, column 1"),
        ('{"a": &a [], "b": *a}', "not JSON: expected a value"),
        ('{ # one\n // two\n "cpuset": "1"}', "not JSON: "),
        ("[]", "expected a mapping, got a list"),
        ('{"cpuset": "7-4"}', "cpuset: expected a CPU list"),
        ('{"numaNodeResources": [{"node": -1}]}', "numaNodeResources[0].node: expected a whole"),
        ("[" * 1000, "nested over 64 deep"),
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
    many = {f"c{n}": {"limits": {f"example.com/r{n}": 1}} for n in range(200)}
    pod = a_pod(annotations={SPEC: json.dumps({"containers": many})})
    assert pod.specs == ()
    assert "at most 100 containers" in pod.warnings[0]
