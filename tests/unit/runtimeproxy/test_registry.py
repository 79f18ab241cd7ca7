import json
from pathlib import Path

import pytest

from koordlet.api.errors import InputError
from koordlet.runtimeproxy.hook_servers import registry
from koordlet.runtimeproxy.hook_servers.registry import FailurePolicy, HookPoint, RegisteredServer

CLEAN = json.dumps(
    {
        "remote-endpoint": "/run/a.sock",
        "failure-policy": "Fail",
        "runtime-hooks": ["PreStartContainer"],
    }
)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace(", ", ",\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.lower().replace("]}", ",], // mine\n}").encode(),
        CLEAN.replace("/run", "unix:///run").replace("Container", "ContainerHook").encode(),
    ],
)
def test_a_file_as_people_save_it(data):
    assert registry.parse(data, warnings := []) == RegisteredServer(
        "/run/a.sock", FailurePolicy.FAIL, (HookPoint.PRE_START,)
    )
    assert warnings == []


def test_mistakes_are_named():
    registry.parse(CLEAN.replace("PreStart", "PreStrat").encode(), warnings := [])
    assert "PreStartContainer" in warnings[0]
    with pytest.raises(InputError, match="failure-policy"):
        registry.parse(CLEAN.replace("Fail", "Panic").encode(), [])
    with pytest.raises(InputError, match="remote-endpoint: expected the path of a Unix socket"):
        registry.parse(CLEAN.replace("/run/a.sock", "host:80").encode(), [])


def test_registering_is_undone_unless_someone_else_has_written_since(tmp_path):
    file = tmp_path / "koordlet.json"
    record = tmp_path / "record"
    file.write_text("the Go koordlet's")
    for _ in ("start", "restart"):
        registry.register(tmp_path, Path("/run/k.sock"), FailurePolicy.IGNORE, record)
    assert registry.parse(file.read_bytes(), []).hooks == tuple(HookPoint)
    assert registry.withdraw(record) == str(file)
    assert file.read_text() == "the Go koordlet's"

    registry.register(tmp_path, Path("/run/k.sock"), FailurePolicy.IGNORE, record)
    file.write_text("newer")
    assert registry.withdraw(record) is None
    assert file.read_text() == "newer"
    assert not record.exists()


def test_a_record_of_format_1_opens(tmp_path):
    (file := tmp_path / "koordlet.json").write_text("{}")
    (record := tmp_path / "record").write_text(
        json.dumps({"format": 1, "path": str(file), "earlier": "", "ours": "{}"})
    )
    assert registry.withdraw(record) == str(file)
    assert not file.exists()
