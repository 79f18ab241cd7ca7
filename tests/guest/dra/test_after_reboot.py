"""The node has lost its power with two pods running, and its CDI specs with it."""

from pathlib import Path

import pytest
import yaml

from lab.koordlet import http_get
from lab.process import run
from lab.release.manifests import NAMESPACE
from tests.support import guest
from tests.support.dra import claims
from tests.support.dra.claims import GPU, example
from tests.support.dra.in_guest import cards_in, delete, published, start
from tests.support.guest import running_now
from tests.support.waiting import becomes, stays


@pytest.fixture(autouse=True)
def logs():
    yield
    for path in Path("/var/log/containers").glob(f"*_{NAMESPACE}_*"):
        print(path.read_text()[-8000:])
    kubelets = run("journalctl", "-q", "-o", "cat", "-u", "kubelet").splitlines()
    print(*[line[:400] for line in kubelets if "aligned" in line or "DRA" in line][-30:], sep="\n")


def specs():
    return sorted(path.name.partition("-")[0] for path in Path("/run/cdi").glob("*.json"))


def test_pods_wait_for_the_daemon_and_then_have_the_same_hardware_under_new_numbers(installed):
    stays(lambda: run("ctr", "-n", "k8s.io", "tasks", "list", "-q"), "", 2)
    installed.start()
    main = running_now("aligned")
    assert main.first_seen[3] == "4-7"
    assert cards_in(main) == {"a:ed", "a:eb"}
    assert main.shell("ls /dev/nvidia?").split() == ["/dev/nvidia1", "/dev/nvidia2"]
    assert "CUDA_DEVICE_SM_LIMIT=50" in running_now("half-gpu").shell("env")
    assert "internal fault" not in installed.log()


def test_the_charts_daemonset_takes_over_from_the_unit(installed):
    installed.stop()
    run("ctr", "-n", "k8s.io", "images", "import", "/share/image.tar")
    guest.kubectl("create", "namespace", NAMESPACE)
    chart = filter(None, yaml.safe_load_all(Path("dra-chart.yaml").read_text()))
    guest.create(*(obj for obj in chart if obj["kind"] != "DeviceClass"))
    becomes(lambda: http_get(9316, "/readyz"), (200, "ok\n"), timeout_s=45)

    delete("aligned")
    assert specs() == [f"k8s.{GPU}"]  # the half GPU's
    start(*example("one-gpu"))
    assert len(cards_in(running_now("one-gpu"))) == 1
    guest.get(claims.SLICES, "DELETE")
    becomes(lambda: len(published(GPU)), 3)
