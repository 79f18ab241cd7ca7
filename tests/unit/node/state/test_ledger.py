import json
from pathlib import Path

import pytest

from koordlet.api.errors import RefusedError
from koordlet.node.state import ledger

RELEASED = Path(__file__).with_name("ledger-format-1.json").read_bytes()  # never to be edited


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger"


def test_format_1_opens_whole(path):
    path.write_bytes(RELEASED)
    held = ledger.load(path)
    assert json.loads(ledger.encode(held)) == json.loads(RELEASED)
    assert list(held["u"].cpus) == [4, 5, 6, 7]
    assert held["u"].numa[1]["cpu"] == 4000
    assert ledger.from_annotation(ledger.to_annotation(held["u"])) == held["u"]


@pytest.mark.parametrize(
    "damaged", [b"", RELEASED[:99], b"\0" * 99, b"[]", RELEASED.replace(b"4-7", b"7-4")], ids=len
)
def test_a_damaged_ledger_is_set_aside(path, damaged, caplog):
    path.write_bytes(damaged)
    assert "u" not in ledger.load(path)
    assert path.with_name("ledger.damaged").read_bytes() == damaged
    assert "damaged" in caplog.text


def test_a_newer_format_is_refused_and_left_as_it_is(path):
    path.write_bytes(b'{"format": 2, "pods": []}')
    with pytest.raises(RefusedError, match="has format 2"):
        ledger.load(path)
    assert path.exists()
