import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api.classes import Priority, Qos, priority_class
from koordlet.api.cpuset import CpuSet
from koordlet.api.errors import InputError
from koordlet.api.quantity import Amounts, format_bytes, parse_quantity
from koordlet.qos.registry import parse_gates

ids = st.frozensets(st.integers(0, 800))


@given(ids, ids)
def test_a_cpuset_behaves_like_a_set(one, other):
    a = CpuSet.of(one)
    b = CpuSet.of(other)
    assert list(CpuSet.parse(str(a))) == sorted(one)
    assert set(a | b) == one | other
    assert set(a & b) == one & other
    assert set(a - b) == one - other
    assert (a <= b) == (one <= other)
    assert len(a) == len(one)


def test_a_cpuset_is_written_as_the_kernel_writes_it():
    assert str(CpuSet.parse(" 8, 0 - 2,3,,10-11 ")) == "0-3,8,10-11"


@pytest.mark.parametrize("text", ["3-1", "-1", "a", "0-", "1 2", "0-99999", "\u0661"])
def test_a_bad_cpuset_is_named(text):
    with pytest.raises(InputError, match="expected a CPU list"):
        CpuSet.parse(text)


@pytest.mark.parametrize(
    ("text", "amount"),
    [("8Gi", 8 << 30), ("8gi", 8 << 30), ("1.5k", 1500), ("1e3", 1000), ("100m", 1), (7, 7)],
)
def test_quantities(text, amount):
    assert parse_quantity(text) == amount


@pytest.mark.parametrize("text", ["", "lots", "-1", "1GB", "1,5", "9Ei", "1e99", None, True])
def test_a_bad_quantity_is_named(text):
    with pytest.raises(InputError, match="expected a quantity"):
        parse_quantity(text)


@given(st.integers(0, 2**63 - 1))
def test_formatted_bytes_read_back_exactly(amount):
    assert parse_quantity(format_bytes(amount)) == amount


def test_only_plain_cpu_is_scaled_to_millicores():
    amounts = Amounts.parse({"CPU": "1.5", "kubernetes.io/batch-cpu": "1k"})
    assert amounts == {"cpu": 1500, "kubernetes.io/batch-cpu": 1000}
    with pytest.raises(InputError, match='whole millicores, such as "500"'):
        Amounts.parse({"kubernetes.io/batch-cpu": "500m"})


@pytest.mark.parametrize(
    ("label", "value", "qos", "expected"),
    [
        (Priority.MID, 9500, Qos.BE, Priority.MID),
        (None, 5000, Qos.LS, Priority.BATCH),
        (None, 3999, Qos.LS, Priority.FREE),
        (None, 2_000_000_000, Qos.LS, Priority.PROD),
        (None, 0, Qos.BE, Priority.BATCH),
    ],
)
def test_priority_class(label, value, qos, expected):
    assert priority_class(label, value, qos) is expected


def test_a_named_gate_beats_its_group():
    gates = parse_gates("allbeta=false, BatchResource=true")
    allowed = [gates.allow(name) for name in ("BatchResource", "CPUSetAllocator", "CoreSched")]
    assert allowed == [True, False, True]
    with pytest.raises(InputError, match="did you mean CoreSched"):
        parse_gates("CoreShed=true")
