from pathlib import Path

import pytest

from koordlet.api.errors import InputError
from koordlet.api.policy import Policy, parse_policy

ROOT = Path(__file__).parents[3]
CLEAN = """\
kind: NodeSLO
spec:
  resourceUsedThresholdWithBE: {enable: true, cpuSuppressThresholdPercent: 65}
---
kind: Node
metadata:
  annotations:
    node.koordinator.sh/reservation: '{"reservedCPUs": "0-1"}'
"""


def test_the_clean_file():
    policy = parse_policy(CLEAN.encode())
    assert policy.slo.resource_used_threshold_with_be.cpu_suppress_threshold_percent == 65
    assert str(policy.reservation.reserved_cpus) == "0-1"
    assert policy.warnings == ()


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(CLEAN.encode("utf-8-sig"), id="BOM"),
        pytest.param(CLEAN.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(CLEAN.replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
        pytest.param(CLEAN.replace("\n---", "\n\ufeff---").encode(), id="joined with cat"),
        pytest.param(f"---\n# nothing\n---\n{CLEAN}---\n".encode(), id="empty documents"),
        pytest.param(CLEAN.replace("65", '"65"').replace("true", "'true'").encode(), id="quoted"),
        pytest.param(CLEAN.replace(" ", "\xa0").encode(), id="copied from a web page"),
        pytest.param(CLEAN.replace("  res", " \xa0res").encode(), id="one no-break indent"),
        pytest.param(CLEAN.replace(": NodeSLO", ":\xa0NodeSLO").encode(), id="one after a key"),
        pytest.param(CLEAN.replace("NodeSLO", "NodeSlo").encode(), id="the kind's letter case"),
        pytest.param(CLEAN.replace("65", "065").encode(), id="leading zero"),
        pytest.param(CLEAN.replace("65", "0x41").replace("true", "y").encode(), id="YAML 1.1"),
        pytest.param(CLEAN.replace("spec:", "spec:\t# why").encode(), id="tab before a comment"),
        pytest.param(CLEAN.replace("WithBE", "withbe").encode(), id="letter case"),
        pytest.param(CLEAN.replace("'", "").encode(), id="unquoted JSON"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(data):
    assert parse_policy(data) == parse_policy(CLEAN.encode())


def test_an_empty_file_is_the_default_policy():
    assert parse_policy(b"# later\n") == Policy()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("65", "165", "cpuSuppressThresholdPercent: expected a whole number from 0 to 100, got"),
        ("true", "maybe", "spec.resourceUsedThresholdWithBE.enable: expected true or false"),
        ("NodeSLO", "NodeSL0", "did you mean NodeSLO"),
        ("kind: NodeSLO", "", "document 1: kind: missing"),
        ("---\n", "", "line 4: kind is given twice"),
        ("  resourceUsed", "\tresourceUsed", "at line 3, column 1; indent with spaces"),
        ("0-1", "one", "reservation: reservedCPUs: expected a CPU list"),
        ("kind: Node\n", "kind: NodeSLO\n", "expected one NodeSLO"),
    ],
)
def test_a_bad_file_names_the_key_and_what_was_expected(old, new, message):
    with pytest.raises(InputError, match=message):
        parse_policy(CLEAN.replace(old, new).encode())


def test_a_file_in_another_encoding_is_refused():
    with pytest.raises(InputError, match="at byte 6; save the file as UTF-8"):
        parse_policy(f"# caf\xe9\n{CLEAN}".encode("latin-1"))


@pytest.mark.parametrize(
    "other",
    [
        "{apiVersion: v1, kind: Namespace, metadata: {name: other}}",
        "{apiVersion: longhorn.io/v1beta2, kind: Node, metadata: {name: other}}",
    ],
)
def test_an_object_that_is_not_policy_is_skipped_unless_it_is_alone(other):
    policy = parse_policy(f"{other}\n---\n{CLEAN}".encode())
    assert policy.slo == parse_policy(CLEAN.encode()).slo
    (warning,) = policy.warnings
    assert warning.endswith("other' is skipped: it is not policy")
    with pytest.raises(InputError, match="expected NodeSLO, ConfigMap, Node or Device"):
        parse_policy(other.encode())


def test_of_a_repeated_key_the_last_counts_with_a_warning():
    policy = parse_policy(CLEAN.replace("enable: true", "enable: false, enable: true").encode())
    assert policy.slo == parse_policy(CLEAN.encode()).slo
    assert policy.warnings == ("line 3: 'enable' is given twice; the last counts",)


def test_an_unknown_key_is_answered_with_the_nearest():
    (warning,) = parse_policy(CLEAN.replace("cpuSuppress", "cpuSupress").encode()).warnings
    assert warning.endswith("did you mean cpuSuppressThresholdPercent?")


@pytest.mark.parametrize(("pool", "idle"), [("frontend", 1), ("storage", 0)])
def test_the_configmap_is_layered_by_the_nodes_labels(pool, idle):
    text = (ROOT / "examples/slo-controller-config.yaml").read_text()
    policy = parse_policy(text.replace("pool: frontend", f"pool: {pool}").encode())
    cpu_qos = policy.slo.resource_qos_strategy.be_class.cpu_qos
    assert cpu_qos.enable is True
    assert cpu_qos.sched_idle == idle
    assert policy.warnings == ()


@pytest.mark.parametrize("name", ["examples/node-slo.yaml", "systemd/slo.yaml"])
def test_shipped_policies_are_clean(name):
    assert parse_policy((ROOT / name).read_bytes()).warnings == ()
