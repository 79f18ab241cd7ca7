"""One declaration is all that a new device type needs. Each test runs a copy that has one."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import koordlet
from lab.project import ROOT
from tests.support.sysfs import put, write_cpus

PAGE = (ROOT / "docs/development/extending.md").read_text()
DECLARATION = re.search(r"^    NPU = .*?^    \)\n", PAGE, re.MULTILINE | re.DOTALL)[0]
ADDRESS = "0000:3b:00.0"
HINT = "scheduling.koordinator.sh/device-allocate-hint"
ALLOCATED = "scheduling.koordinator.sh/device-allocated"


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """A folder with the package plus the declaration, and a sysfs tree that has one NPU."""
    root = tmp_path_factory.mktemp("npu")
    shutil.copytree(Path(koordlet.__file__).parent, root / "koordlet")
    source = root / "koordlet/api/device_types.py"
    before, fpga, after = source.read_text().partition("    FPGA = ")
    source.write_text(before + DECLARATION + fpga + after)

    sys_root = write_cpus(root / "sys")
    function = sys_root / "devices/pci0000:3a" / ADDRESS
    put(function / "numa_node", "0")
    put(sys_root / "class/npu/npu0/dev", "240:0")
    put(sys_root / "class/npu/npu0/uevent", "MAJOR=240\nMINOR=0\nDEVNAME=npu/npu0")
    (sys_root / "class/npu/npu0/device").symlink_to(function)
    put(sys_root / "class/misc/npu_ctl/dev", "10:60")
    return root


def run(copy, *arguments, manifests=()):
    roots = [f"--{name}-root-dir={copy / name}" for name in ("sys", "proc", "dev", "cgroup")]
    flags = [f"--config={os.devnull}", f"--nvidia-driver-root={copy}", *roots]
    done = subprocess.run(
        [sys.executable, "-m", "koordlet", *arguments, *flags],
        cwd=copy,
        env={**os.environ, "PYTHONPATH": str(copy)},
        input="\n".join(map(json.dumps, manifests)),
        capture_output=True,
        text=True,
    )
    assert done.stdout, done.stderr
    return done.stdout


def plan(copy, *manifests, flags=()):
    return json.loads(run(copy, "plan", "-f-", "-ojson", *flags, manifests=manifests))["pods"]


def pod(name, percent=100, annotations=None):
    container = {"name": "main", "resources": {"limits": {"example.com/npu": percent}}}
    metadata = {"name": name, "annotations": annotations}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}


def test_a_pod_is_given_the_device_and_the_next_is_refused(copy):
    first, second = plan(copy, pod("first"), pod("second"))
    assert first["deviceAllocated"] == {
        "npu": [{"minor": 0, "id": ADDRESS, "resources": {"example.com/npu": "100"}}]
    }
    assert first["containers"][0]["devices"] == ["/dev/npu/npu0", "/dev/npu_ctl"]
    assert not second["admitted"]
    assert second["reason"] == "wanted 1 NPU, but NPU 0 is taken"


def test_annotations_have_a_key_for_the_type(copy):
    selector = {"npu": {"selector": {"matchLabels": {"speed": "fast"}}}}
    selective = pod("selective", 50, {HINT: selector})
    scheduled = pod("scheduled", 50, {ALLOCATED: {"npu": [{"minor": 0}]}})
    text = run(copy, "plan", "-f-", manifests=[selective, scheduled])
    assert "selective: REFUSED: wanted 1 NPU with npu 50 each matching the selector" in text
    assert "scheduled: NPU 0 (50%)" in text


def test_the_device_object_lists_it(copy):
    _, device_object = json.loads(run(copy, "topology", "-ojson"))["items"]
    (entry,) = device_object["spec"]["devices"]
    assert entry["type"] == "npu"
    assert entry["resources"] == {"example.com/npu": "100"}
    assert entry["topology"]["busID"] == ADDRESS


def test_its_gate_switches_it_off(copy):
    (planned,) = plan(copy, pod("first"), flags=["--feature-gates=NPUDeviceInject=false"])
    assert planned["deviceAllocated"] == {}
