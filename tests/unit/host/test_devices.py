"""Discovery: the real NVML binding on a C stand-in for the driver, and invented sysfs trees."""

import json
import os
import signal
from contextlib import closing

import pytest

from koordlet.api.gates import Gates
from koordlet.host import sysfs
from koordlet.host.devices import nvml
from koordlet.host.devices.scanner import DevicePaths, DeviceScanner
from tests.support.fakes.fake_gpus import GPU_IS_LOST, FakeDriver, bus_of, put_cdi_spec
from tests.support.sysfs import link, put, write_cpus, write_pci, write_rdma, write_vf
from tests.support.waiting import becomes, stays

SWITCH = "pci0000:17/0000:17:00.0/0000:18:00.0"


@pytest.fixture
def driver(home):
    return FakeDriver(home / "driver")


@pytest.fixture
def scanner(home):
    places = DevicePaths(
        *(home / name for name in ("sys", "proc", "dev", "driver", "xpu")),
        (home / "cdi",),
        *(home / name for name in ("libvgpu.so", "lock", "release-nvml")),
    )
    with closing(DeviceScanner(places, Gates(), 0.05, 0.05, recovery_s=1)) as scanner:
        yield scanner


def faults(scanner):
    return {device.id: device.fault for device in scanner.scan({}).devices if device.fault}


def groups(scanner, size):
    table = scanner.scan({}).partitions
    return {one.minors: one.allocation_score for one in table if len(one.minors) == size}


def test_no_driver_is_no_error_and_a_late_one_is_found(scanner, driver, home):
    assert scanner.scan({}).devices == ()
    assert scanner.scan({}).warnings == ()
    write_pci(home / "sys", f"{SWITCH}/0000:19:08.0/0000:1a:00.0", node=1)
    put(home / "proc/devices", "Character devices:\n195 nvidia\n510 nvidia-uvm")
    driver.install(1)

    found = scanner.scan({})
    (card,) = found.devices
    assert card.id == "GPU-0"
    assert card.minor == 0
    assert card.node == 1
    assert card.switch == "0000:18:00.0"
    assert card.resources["koordinator.sh/gpu-memory"] == 80 << 30
    assert sorted(found.labels.values()) == ["570.1", "A100-80GB", "nvidia"]
    assert [(f.path, f.major, f.minor) for f in (*card.files, *found.control_files["gpu"])] == [
        ("/dev/nvidia0", 195, 0),
        ("/dev/nvidiactl", 195, 255),
        ("/dev/nvidia-uvm", 510, 0),
        ("/dev/nvidia-uvm-tools", 510, 1),
    ]


def test_a_library_whose_kernel_module_is_not_loaded_yet(scanner, driver):
    (driver.install(1).root / "cards").unlink()
    assert "Driver Not Loaded" in scanner.scan({}).warnings[0]
    driver.save()
    becomes(lambda: len(scanner.scan({}).devices), 1)


@pytest.mark.parametrize("known_by", ["memory", "the kernel", "nobody"])
def test_one_bad_card_leaves_the_others_their_identities(scanner, driver, home, known_by):
    driver.install(8)
    if known_by == "memory":
        scanner.scan({})
    for n in range(8) if known_by == "the kernel" else ():
        facts = f"Model: \t\t A100\nGPU UUID: \t GPU-{n}\nDevice Minor: \t {n}"
        put(home / f"proc/driver/nvidia/gpus/{bus_of(n)[4:].lower()}/information", facts)
    driver.cards[1].error = GPU_IS_LOST
    driver.save()

    bad = "unidentified-1" if known_by == "nobody" else "GPU-1"
    becomes(lambda: faults(scanner), {bad: "NVML: GPU is lost"})
    cards = [(card.minor, card.id) for card in scanner.scan({}).devices]
    assert cards == [(n, bad if n == 1 else f"GPU-{n}") for n in range(8)]
    driver.cards[1].error = 0
    driver.save()
    becomes(lambda: (faults(scanner), len(scanner.scan({}).devices)), ({}, 8))


def test_a_critical_xid_marks_one_card_until_it_has_been_quiet(scanner, driver):
    driver.install(2)
    scanner.scan({})
    driver.raise_xid(0, 31)  # a program's own fault
    driver.raise_xid(1, 62)
    becomes(lambda: faults(scanner), {"GPU-1": "Xid 62"})
    becomes(lambda: faults(scanner), {})


def test_a_memory_error_marks_a_card_until_it_has_been_reset(scanner, driver, home):
    def release_nvml():
        (home / "release-nvml").touch()
        scanner.scan({})
        (home / "release-nvml").unlink()

    driver.install(2)
    scanner.scan({})
    driver.raise_xid(1, 48)
    driver.raise_xid(1, 62)
    becomes(lambda: faults(scanner), {"GPU-1": "Xid 48"})
    stays(lambda: faults(scanner), {"GPU-1": "Xid 48"}, seconds=1.5)

    put(driver.root / "ecc", "1 2")
    release_nvml()  # as a restart does, which forgets Xids
    assert faults(scanner) == {"GPU-1": "uncorrectable ECC errors since its last reset: 2"}
    (driver.root / "ecc").unlink()
    release_nvml()
    stays(lambda: faults(scanner), {}, seconds=0.5)


def test_mig_cards_are_withheld_and_odd_minors_are_named_by_uuid(scanner, driver):
    first, second, third = driver.install(3).cards
    first.minor = 1
    second.minor = 0
    third.mig = True
    driver.save()
    cards = [(card.visible_as, card.obstacle) for card in scanner.scan({}).devices]
    assert cards == [("GPU-1", ""), ("GPU-0", ""), ("", "is in MIG mode")]


@pytest.mark.parametrize("by", ["file", "client", "device-plugin"])
def test_nvml_is_let_go_for_a_driver_upgrade(scanner, driver, home, by):
    driver.install(1)
    scanner.scan({})
    assert len(driver.users()) == 1
    assert os.getpid() not in driver.users()

    labels = {f"nvidia.com/gpu.deploy.{by}": "paused-for-driver-upgrade"}
    if by == "file":
        (home / "release-nvml").touch()
    (card,) = scanner.scan(labels).devices
    assert card.id == "GPU-0"
    assert "driver upgrade" in card.fault
    assert driver.users() == []
    (home / "release-nvml").unlink(missing_ok=True)
    assert faults(scanner) == {}


def test_a_replaced_library_or_a_crashed_helper_is_loaded_afresh(scanner, driver):
    driver.install(1)
    scanner.scan({})
    (old,) = driver.users()
    driver.install()
    scanner.scan({})
    (new,) = driver.users()
    assert new != old
    os.kill(new, signal.SIGKILL)
    becomes(lambda: "ended with status -9" in faults(scanner).get("GPU-0", ""), True)
    becomes(lambda: faults(scanner), {})


def test_nvswitch_links_become_aligned_blocks_that_outlast_a_lost_card(scanner, driver):
    for card in driver.install(8).cards:
        card.links = ["00000000:C1:00.0"] * 6
    driver.save()
    assert list(groups(scanner, 4)) == [(0, 1, 2, 3), (4, 5, 6, 7)]
    driver.cards[0].error = GPU_IS_LOST
    driver.save()
    stays(lambda: list(groups(scanner, 2)), [(0, 1), (2, 3), (4, 5), (6, 7)], seconds=0.3)


def test_direct_nvlinks_become_groups_scored_by_their_links(scanner, driver):
    driver.install(6)
    wiring = {(0, 1): 2, (0, 2): 1, (0, 3): 1, (1, 2): 1, (1, 3): 1, (2, 3): 2, (4, 5): 4}
    for (one, other), count in wiring.items():
        driver.cards[one].links += [bus_of(other)] * count
        driver.cards[other].links += [bus_of(one)] * count
    driver.save()
    assert groups(scanner, 2) == wiring
    assert groups(scanner, 4) == {(0, 1, 2, 3): 1}


def test_cdi_names_are_used_only_where_they_mean_that_card(scanner, driver, home):
    def entry(name, *minors):
        nodes = [{"path": f"/dev/nvidia{minor}"} for minor in minors]
        return {"name": name, "containerEdits": {"deviceNodes": nodes}}

    driver.install(3)
    entries = [entry("all", 0, 1, 2), entry("0", 0), entry("GPU-0", 0), entry("GPU-2", 1)]
    put(home / "cdi/nvidia.json", json.dumps({"kind": "nvidia.com/gpu", "devices": entries[:3]}))
    put(home / "cdi/claim.json", json.dumps({"kind": "k8s.x/claim", "devices": entries[3:]}))
    put(home / "cdi/broken.yaml", "kind: [")
    assert [card.cdi_name for card in scanner.scan({}).devices] == ["nvidia.com/gpu=GPU-0", "", ""]


def test_a_stale_cdi_spec_is_not_used(scanner, driver, home):
    driver.install(1)
    library = home / "libcuda.so.550.1"
    put_cdi_spec(home / "cdi", "nvidia.com/gpu", library, {"GPU-0": ["/dev/nvidia0"]})
    found = scanner.scan({})
    assert found.devices[0].cdi_name == ""
    assert found.devices[0].cdi_edits is None
    assert f"{library} does not exist" in found.warnings[0]
    library.touch()
    assert scanner.scan({}).devices[0].cdi_name == "nvidia.com/gpu=GPU-0"


NVML = "libnvidia-ml.so.1"
LIBS = f"usr/lib/{os.uname().machine}-linux-gnu"


@pytest.mark.parametrize(
    ("links", "real"),
    [
        pytest.param(
            {f"{LIBS}/{NVML}": "/etc/alternatives/ml", "etc/alternatives/ml": "/opt/current/ml"},
            "opt/current/ml",
            id="Debian's alternatives",
        ),
        pytest.param({"run/nvidia/driver": "/opt/d"}, f"opt/d/lib64/{NVML}", id="a linked root"),
        pytest.param(
            {f"run/nvidia/driver/usr/lib64/{NVML}": "/stale"},
            "run/nvidia/driver/stale",
            id="within a driver container",
        ),
        pytest.param(
            {f"home/kubernetes/bin/nvidia/lib64/{NVML}": "/opt/ml"}, "opt/ml", id="out to the host"
        ),
    ],
)
def test_in_a_pod_nvml_is_found_behind_absolute_links(home, monkeypatch, links, real):
    host = home / "host"
    for path in (host / real, host / "stale", home / "in-our-pod" / NVML):
        put(path, "")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(home / "in-our-pod"))
    for path, target in links.items():
        (host / path).parent.mkdir(parents=True, exist_ok=True)
        (host / path).symlink_to(target)
    places = DevicePaths(*[home] * 3, None, home, (), *[home] * 3, host)
    assert nvml.find_library(places.driver_roots(), host) == host / real


def test_info_files_describe_other_accelerators(scanner, driver, home):
    def npu(minor, healthy=True):
        links = [{"peerMinor": str(1 - minor), "type": "HCCS"}]
        return {
            "vendor": "huawei",
            "model": "910B",
            "uuid": f"npu-{minor}",
            "minor": str(minor),
            "resources": {"koordinator.sh/gpu-memory": "64Gi"},
            "topology": {"p2pLinks": links, "mustHonorPartition": True, "nodeID": "1"},
            "status": {"healthy": healthy, "errMessage": "too hot"},
            "deviceNodes": ["/dev/davinci"],
        }

    driver.install(1)
    link(home / "dev/davinci", "/dev/null")
    put(home / "xpu/npus", "\ufeff" + json.dumps([npu(0), npu(1, healthy=False)]))
    found = scanner.scan({})
    assert [(d.id, d.node, d.fault) for d in found.devices] == [
        ("npu-0", 1, ""),
        ("npu-1", 1, "too hot"),
    ]
    assert [p.minors for p in found.partitions] == [(0, 1)]
    assert found.honor_partitions is True
    assert found.gpu_variable == "ASCEND_VISIBLE_DEVICES"
    assert found.devices[0].files[0].minor == 3

    put(home / "xpu/npus", '[{"uuid": "npu-0", "minor": "first"}]')
    later = scanner.scan({})
    assert later.devices == found.devices
    assert "xpu/npus: [0].minor: expected a whole number" in later.warnings[0]


def test_nics_of_any_vendor_with_their_vfs_and_link_state(scanner, home):
    root = home / "sys"
    nics = [write_pci(root, f"{SWITCH}/0000:19:0{n}.0/0000:2{n}:00.0") for n in range(4)]
    write_rdma(root, nics[0], "bnxt_re0", 0)
    write_rdma(root, nics[1], "mlx5_0", 1)
    write_vf(root, nics[1], 0, "mlx5_9", 4)
    write_rdma(root, nics[2], "irdma0", 2, "1: DOWN")
    write_rdma(root, nics[3], "what is this", 3)
    (nics[3] / "infiniband/what is this/ports/1/state").unlink()

    found = scanner.scan({})
    assert [(nic.minor, nic.id, nic.fault) for nic in found.devices] == [
        (0, "0000:21:00.0", ""),
        (1, "0000:20:00.0", ""),
        (2, "0000:22:00.0", "port 1 of irdma0 is DOWN"),
        (3, "0000:23:00.0", "port 1 of what is this is unreadable"),
    ]
    (vf,) = found.devices[0].vfs
    assert vf.bus_id == "0000:21:00.1"
    assert vf.files[0].path == "/dev/infiniband/uverbs4"
    assert {nic.switch for nic in found.devices} == {"0000:18:00.0"}


def test_hamis_lock_directory_is_made_but_never_followed(scanner, driver, home):
    driver.install(1)
    assert "libvgpu.so is missing" in scanner.scan({}, prepare=True).isolation.problem
    (home / "libvgpu.so").touch()
    assert scanner.scan({}).isolation.problem == ""
    assert not (home / "lock").exists()
    scanner.scan({}, prepare=True)
    (home / "lock").rmdir()
    link(home / "lock", home / "driver")
    assert "not a directory of our own" in scanner.scan({}, prepare=True).isolation.problem


def test_sparse_ids_and_a_tree_with_hardly_any_files(home):
    system = write_cpus(home) / "devices/system"
    (system / "node/node1").rename(system / "node/node8")
    (system / "cpu/online").unlink()
    put(system / "cpu/cpu1/online", 0)
    for path in (system / "cpu/cpu7/topology").iterdir():
        path.write_text("garbage")
    topology = sysfs.read_topology(home)
    assert {node: str(cpus) for node, cpus in topology.nodes.items()} == {0: "0,2-3", 8: "4-7"}
