"""What only a kernel of our own can show, with the daemon confined by its unit."""

import time
from pathlib import Path

import pytest

from lab.koordlet import Scrape, http_get
from lab.process import run
from tests.support.containers import holding
from tests.support.guest import add_pod, container, remove_pod, running
from tests.support.pods import MI
from tests.support.waiting import becomes

CONFIG = Path("/etc/koordlet/config.yaml")
COLD_AGE_S = 8
DISK = {"name": "disk", "hostPath": {"path": "/mnt"}}
AT_MNT = [{"name": "disk", "mountPath": "/mnt"}]


def scrape():
    return Scrape(http_get(9316, "/metrics")[1])


@pytest.fixture(scope="module")
def loads(installed):
    """Two containers, each with 64 MiB that it keeps using and 128 MiB that it has left."""
    run("sh", "-c", "mke2fs -qt ext4 -E lazy_itable_init=0,lazy_journal_init=0 /dev/vdb")
    run("mount", "/dev/vdb", "/mnt")
    gently = {"limits": {"cpu": "300m"}}
    hot = "dd if=/dev/zero of=/dev/null bs=64M"
    cold = holding(128)[2]
    heap = f"taskset -c 0-3 {hot} & taskset -c 4-7 sh -c '{cold}'"
    files = (
        "cd /mnt; for n in 64 128; do dd if=/dev/zero of=$n bs=1M count=$n conv=fsync; done;"
        " while :; do dd if=64 of=/dev/null bs=64k 2>/dev/null; sleep 1; done"
    )
    both = [
        container("heap", heap, resources=gently),
        container("files", files, volumeMounts=AT_MNT),
    ]
    add_pod("loads", containers=both, volumes=[DISK])
    running("loads", "files")
    yield
    remove_pod("loads")


@pytest.fixture
def restart(daemon, loads):
    before = CONFIG.read_text()

    def restart(*lines):
        CONFIG.write_text("\n".join([before, "detail-interval: 3s", *lines]))
        daemon.stop()
        daemon.start()

    yield restart
    CONFIG.write_text(before)
    daemon.stop()


def test_disk_io_numa_memory_and_perf_events(restart):
    restart("perf-events: cpu-clock+context-switches", "perf-window: 5s", "perf-interval: 6s")

    def written():
        labels = {"container_name": "files", "operation": "write"}
        return scrape().get("koordlet_container_disk_bytes_total", **labels)

    becomes(written, pytest.approx(192 * MI, rel=0.05))
    name = "koordlet_container_numa_memory_usage_bytes"
    heap = {"container_name": "heap"}
    spread = pytest.approx({"0": 64 * MI, "1": 128 * MI}, rel=0.05)
    becomes(lambda: scrape().by("numa_node_id", name, **heap), spread)
    becomes(
        lambda: list(scrape().by("numa_node_id", "koordlet_system_numa_cpu_usage_cores")),
        ["0", "1"],
    )
    name = "koordlet_container_perf_events_per_second"
    becomes(lambda: scrape().get(name, event="cpu-clock", **heap), pytest.approx(0.3e9, rel=0.25))
    assert scrape().get("koordlet_container_psi", psi_resource_type="cpu", **heap) > 0


def cold(mechanism, name, metric="cold_memory_bytes"):
    labels = {"container_name": name, "mechanism": mechanism}
    size = scrape().get(f"koordlet_container_{metric}", **labels)
    return size and size / MI


def scan(restart, mechanism):
    restart(f"cold-memory: {mechanism}", f"cold-age: {COLD_AGE_S}s", "scan-budget: 500m")
    becomes(lambda: cold(mechanism, "heap"), pytest.approx(128, rel=0.1), timeout_s=20)
    time.sleep(2 * COLD_AGE_S)  # and it was not just on its way to some other figure
    heap = cold(mechanism, "heap")
    files = cold(mechanism, "files", "cold_page_cache_bytes")
    print(f"{mechanism}: {heap:.1f} MiB of heap and {files:.1f} MiB of files are cold")
    assert heap == pytest.approx(128, rel=0.1)
    assert cold(mechanism, "heap", "cold_page_cache_bytes") < 4
    return files


def test_64_mib_hot_and_128_mib_cold_by_mglru(restart):
    assert scan(restart, "mglru") == pytest.approx(192, rel=0.1)  # as the manual warns of read()


def test_64_mib_hot_and_128_mib_cold_by_idle_page_tracking(restart):
    Path("/sys/kernel/mm/lru_gen/enabled").write_text("n")  # as on the kernels that need this
    assert scan(restart, "page-idle") == pytest.approx(128, rel=0.1)
    name = "koordlet_container_memory_by_policy_bytes"
    hot = scrape().get(name, container_name="files", policy="usageWithHotPageCache")
    assert hot == pytest.approx(64 * MI, rel=0.1)
