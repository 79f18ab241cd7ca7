"""NVIDIA's real driver, with nvidia-smi as the judge. Nothing on the card is reconfigured."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from koordlet.api.gates import Gates
from koordlet.host.devices.scanner import DevicePaths, DeviceScanner
from lab.process import run
from tests.support.fakes.fake_runtime import adjusted, container, sandbox
from tests.support.pods import wanting
from tests.support.sysfs import put
from tests.support.waiting import becomes, stays

pytestmark = pytest.mark.gpu
MI = 1 << 20


def smi(*fields):
    lines = run("nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits")
    return [line.split(", ") for line in lines.splitlines()]


@contextmanager
def busy(mib):
    with subprocess.Popen([sys.executable, "-m", "tests.support.cuda_load", str(mib)]) as process:
        try:
            yield process.pid
        finally:
            process.kill()


@pytest.fixture
def scanner(home):
    ours = (home / name for name in ("libvgpu.so", "lock", "release-nvml"))
    places = DevicePaths(Path("/sys"), Path("/proc"), Path("/dev"), None, home / "xpu", (), *ours)
    with closing(DeviceScanner(places, Gates(), 0.2, 0.2, recovery_s=1)) as scanner:
        yield scanner


def test_the_cards_are_those_that_nvidia_smi_lists(scanner):
    found = scanner.scan({})
    listed = smi("uuid", "name", "pci.bus_id", "memory.total")
    print(found)
    cards = [card for card in found.devices if card.type == "gpu"]
    assert {
        (one.id, one.name, one.bus_id, one.resources["koordinator.sh/gpu-memory"] // MI)
        for one in cards
    } == {(uuid, name, bus[4:].lower(), int(mib)) for uuid, name, bus, mib in listed}
    assert smi("driver_version")[0][0] in found.labels.values()
    for file in (*cards[0].files, *found.control_files["gpu"]):
        assert os.stat(file.path).st_rdev == os.makedev(file.major, file.minor)
    stays(lambda: scanner.scan({}), found, seconds=2)
    assert found.warnings == ()
    assert [card.obstacle for card in cards] == [""] * len(listed)


def test_the_driver_is_let_go_for_an_upgrade_and_found_again(scanner, home):
    found = scanner.scan({})
    put(home / "release-nvml", "")
    assert "driver upgrade" in scanner.scan({}).devices[0].fault
    (home / "release-nvml").unlink()
    assert scanner.scan({}) == found


def test_a_pod_gets_a_card_and_its_use_is_counted(stopped, runtime, cgroups, home):
    stopped.start("--nvidia-driver-root=/", "--detail-interval=1s", ready=False)
    runtime.accept()
    runtime.synchronize()
    becomes(stopped.is_ready, True)
    pod = sandbox("train", None, wanting(main={"nvidia.com/gpu": 1}), "/kubepods/podtrain")
    cgroups.make((main := container(pod)).linux.cgroups_path)
    runtime.notify("RunPodSandbox", pod)
    reply = runtime.create(pod, main)
    runtime.notify("StartContainer", pod, adjusted(main, reply))
    print(reply)
    assert os.stat(reply.linux.devices[0].path).st_rdev >> 8 == reply.linux.devices[0].major

    def use(name):
        return stopped.scrape().get(f"koordlet_pod_gpu_{name}") or 0

    with busy(4096) as pid:
        put(home / f"proc/{pid}/cgroup", f"0::{main.linux.cgroups_path}")
        becomes(lambda: 4096 <= use("memory_used_bytes") / MI < 5120, True, timeout_s=30)
        becomes(lambda: use("utilization_ratio") > 0.5, True)
        print(stopped.command("top", "--once").stdout, smi("memory.used", "utilization.gpu"))
        used = stopped.scrape().get("koordlet_node_gpu_memory_used_bytes") / MI
        assert used == pytest.approx(sum(int(mib) for (mib,) in smi("memory.used")), abs=16)
    becomes(lambda: use("memory_used_bytes"), 0)
