"""The guest runs these tests twice. The first run ends in a reboot, if all of it has passed."""

import os
import stat
import subprocess
from pathlib import Path

import pytest
import yaml

from lab.process import run
from tests.support import guest
from tests.support.fakes.fake_gpus import FakeCard, FakeDriver, put_cdi_spec
from tests.support.sysfs import put

REBOOTED = Path("/var/lib/has-rebooted")
DRIVER_ROOT = Path("/run/nvidia/driver")
# The cards are other character devices, and sit where each NUMA node has its PCIe root port.
STAND_INS = {"GPU-0": "/dev/loop-control", "GPU-1": "/dev/autofs", "GPU-2": "/dev/zero"}
BUSES = {"GPU-0": "00000000:80:00.0", "GPU-1": "00000000:80:00.0", "GPU-2": "00000000:40:00.0"}


def pytest_collection_modifyitems(items):
    wanted = "test_after_reboot.py" if REBOOTED.exists() else "test_before_reboot.py"
    items[:] = [item for item in items if item.path.name == wanted]


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    outcomes = reporter.stats.keys() & {"passed", "failed", "error", "skipped"}
    if outcomes == {"passed"} and not REBOOTED.exists():
        REBOOTED.touch()
        os.sync()
        subprocess.run(["systemctl", "reboot", "--force", "--force"], check=True)


def install_gpus():
    """The reboot numbers them the other way round."""
    uuids = sorted(STAND_INS, reverse=REBOOTED.exists())
    (DRIVER_ROOT / "dev").mkdir(parents=True)
    files = {f"nvidia{minor}": STAND_INS[uuid] for minor, uuid in enumerate(uuids)}
    for name, stand_in in (files | {"nvidiactl": "/dev/null"}).items():
        os.mknod(DRIVER_ROOT / "dev" / name, stat.S_IFCHR | 0o600, os.stat(stand_in).st_rdev)
    driver = FakeDriver(DRIVER_ROOT)
    driver.cards = [FakeCard(uuid, minor, BUSES[uuid]) for minor, uuid in enumerate(uuids)]
    driver.install(prebuilt="/share/fake_nvml.so")
    # The stand-in reads its cards from here, since of the host's files a pod has only /dev.
    put(Path("/dev/fake-nvml/cards"), (DRIVER_ROOT / "cards").read_text().strip())
    put(library := DRIVER_ROOT / "libcuda.so.1", "the driver's library")
    paths = {uuid: [f"/dev/nvidia{minor}"] for minor, uuid in enumerate(uuids)}
    put_cdi_spec(Path("/etc/cdi"), "nvidia.com/gpu", library, paths)
    put(Path("/usr/local/vgpu/libvgpu.so"), "HAMi-core")


def start_nics():
    """eth1 is on NUMA node 0 and eth0 on node 1. Each gets two VFs, and all get soft-RoCE."""
    for n in (0, 1):
        card = Path(f"/sys/class/net/eth{n}/device")
        run("ip", "addr", "add", f"10.77.{n}.1/24", "dev", f"eth{n}")
        (card / "sriov_numvfs").write_text("2")
    for interface in sorted(path.name for path in Path("/sys/class/net").glob("eth*")):
        run("ip", "link", "set", interface, "up")
        run("rdma", "link", "add", f"rxe{interface[3:]}", "type", "rxe", "netdev", interface)


@pytest.fixture(scope="session")
def installed(in_the_guest):
    """After the reboot, the daemon is yet to be started."""
    install_gpus()
    start_nics()
    if REBOOTED.exists():
        guest.start_kubelet("", "cluster")
        return guest.Unit()
    unit = guest.install("protection: off\n", None)  # slow, and slower beside a control plane
    unit.stop()
    guest.start_kubelet("", "cluster")
    chart = yaml.safe_load_all(Path("dra-chart.yaml").read_text())
    guest.create(*(obj for obj in chart if obj and obj["kind"] == "DeviceClass"))
    guest.kubectl("create", "-f", "deploy/crds")
    with open("/etc/koordlet/config.yaml", "a") as config:
        config.write("dra: on\nkubeconfig: /root/.kube/config\n")
    return unit
