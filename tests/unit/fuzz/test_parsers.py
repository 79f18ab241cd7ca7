"""Whatever comes in, a parser gives a value or its own kind of refusal.

KOORDLET_FUZZ_EXAMPLES sets how many cases each test tries.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from koordlet.api import keys, qos_overrides
from koordlet.api.annotations import ExtendedResourceSpec
from koordlet.api.cpuset import CpuSet
from koordlet.api.errors import InputError
from koordlet.api.parsing.text import parse_documents, parse_json
from koordlet.api.policy import parse_policy
from koordlet.api.quantity import parse_quantity
from koordlet.model import pod_metadata
from koordlet.node.apply.undo import undo_all
from koordlet.node.plan import planner
from koordlet.node.state.allocations import Allocations
from koordlet.nri import wire
from tests.support import hostile
from tests.support.model import a_pod
from tests.support.pods import BE, LS, LSR, SPEC, batch
from tests.support.policies import asking, on_disk
from tests.support.rig import Rig
from tests.support.sysfs import link, put

fuzz = settings(
    max_examples=int(os.environ.get("KOORDLET_FUZZ_EXAMPLES", "150")),
    suppress_health_check=[HealthCheck.too_slow],
)
EXAMPLES = Path(__file__).parents[3] / "examples"
POLICIES = [path.read_bytes() for path in sorted(EXAMPLES.glob("*.yaml"))]
SYNTAX = "& &a *a <<: ? - : , [ ] { } ' \" | # --- % \\ \\U7FFFFFFF \\ud800 1e999 null ~ ="
SYNTAX += " !!bool !!int !!set !!binary !!map !!seq !!timestamp !!python/name:os.system"
yaml_pieces = st.sampled_from([f"{w} ".encode() for w in SYNTAX.split()]) | st.binary(max_size=3)
FRAMES = [
    b"".join(
        wire.encode(wire.Message(c, 1, k, b"body" * 3))
        for c in wire.MuxConnection
        for k in wire.MessageKind
    )
]
ANNOTATIONS = [
    *(
        (key, kind)
        for key, (_, kind) in (
            qos_overrides.JSON_ANNOTATIONS | pod_metadata.PLACEMENT_ANNOTATIONS
        ).items()
    ),
    (keys.EXTENDED_RESOURCE_SPEC, ExtendedResourceSpec),
]


@fuzz
@given(hostile.mutated(FRAMES, st.binary(max_size=8)), st.integers(1, 40))
def test_the_mux_and_ttrpc_do_not_care_how_damaged_bytes_arrive(data, size):
    def outcome(reads):
        decoder = wire.Decoder()
        try:
            return [one for read in reads for one in decoder.feed(read)]
        except wire.ProtocolError as error:
            return str(error)

    assert outcome(data[at : at + size] for at in range(0, len(data), size)) == outcome([data])


@fuzz
@given(st.text("0123456789.+-eEkKmMGiIn _\u0661", max_size=30) | hostile.words)
def test_a_quantity_fits_the_kernels_numbers(text):
    with suppress(InputError):
        assert 0 <= parse_quantity(text, 1000) < 2**63


@fuzz
@given(st.text("0123456789-, \n\u0661", max_size=20) | hostile.words)
def test_a_cpuset_reads_back_as_itself(text):
    with suppress(InputError):
        cpus = CpuSet.parse(text)
        assert CpuSet.parse(str(cpus)) == cpus
        assert max(cpus, default=0) < 16384


@fuzz
@given(hostile.mutated([batch()[SPEC]], st.sampled_from([*SYNTAX.split(), "/*", "//", "\n"])))
@example('"\\ud800"')
def test_what_json_gives_can_be_stored(text):
    with suppress(InputError):
        assert json.dumps(parse_json(text), ensure_ascii=False).encode()


@fuzz
@given(hostile.mutated(POLICIES, yaml_pieces))
def test_a_damaged_policy_is_taken_or_refused_in_a_line(data):
    try:
        lines = parse_policy(data).warnings
    except InputError as error:
        lines = [str(error)]
    assert all(len(line) < 600 for line in lines)


@fuzz
@given(st.lists(yaml_pieces, max_size=8).map(b"".join))
@example(b"!!bool maybe")
@example(b"!!int [a]")
@example(b'"\\U7FFFFFFF"')
@example(b'"\\ud800"')
def test_yaml_gives_only_what_json_could(data):
    with suppress(InputError):
        assert json.dumps(parse_documents(data), ensure_ascii=False).encode()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(home := tmp_path_factory.mktemp("rig"))
    put(home / "sys/block/sda/dev", "8:0")
    link(home / "sys/class/block/sda", home / "sys/block/sda")
    yield rig
    rig.writer.journal.close()


@fuzz
@given(st.sampled_from([BE, LS, LSR]), hostile.annotations(ANNOTATIONS))
@example(BE, asking(blkioQOS=on_disk("x" * 5000, readBPS=1)))
@example(BE, asking(blkioQOS=on_disk("1" * 300 + ":0", readBPS=1)))
def test_no_annotation_frees_a_pod_from_its_other_limits(rig, labels, notes):
    pod = a_pod(labels, batch() | notes)
    placement = Allocations()
    plan = rig.apply(planner.plan_pod(pod, placement.place(pod, rig.node())))
    assert "internal fault" not in str((plan.warnings, placement.warnings(pod)))
    if labels is BE and SPEC not in notes:
        assert rig.cgroups.get(f"{pod.cgroup}/main", "memory.max") == str(64 << 20)
    assert undo_all(rig.writer).failed == []
