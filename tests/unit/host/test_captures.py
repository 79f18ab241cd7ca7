"""Real servers' sysfs trees. They are others' data, so $KOORDLET_MACHINES says where they are."""

import json
import os
from xml.etree import ElementTree

import pytest

from koordlet.api.cpuset import CpuSet
from koordlet.host import sysfs
from koordlet.host.devices import pci, rdma
from lab.koordlet import COMMAND
from lab.process import run
from tests.support.bookings import Bookings
from tests.support.captures import unpack_capture
from tests.support.pods import LSR, numa
from tests.support.sysfs import write_pci

pytestmark = pytest.mark.captures

# Sockets, NUMA nodes with CPUs, cores, CPUs, L3 caches, and the CPUs of the last such node.
MACHINES = {
    "intel-2s-snc": (2, 4, 40, 80, 2, "23-24,27-29,33-34,37-39,63-64,67-69,73-74,77-79"),
    "intel-2s-cpuless-nodes": (2, 4, 56, 112, 2, ",".join(map(str, range(3, 112, 4)))),
    "intel-2s-pci-infiniband": (2, 2, 16, 16, 2, "8-15"),
    "intel-2s-offline-cpus": (2, 2, 17, 17, 2, "5,7,9,11,13,15,17,19"),
    "amd-epyc-7451-2s": (2, 8, 48, 96, 16, "42-47,90-95"),
    "arm-kunpeng920-2s": (2, 4, 128, 128, 4, "96-127"),
}


@pytest.fixture(scope="module")
def unpack(tmp_path_factory):
    home = tmp_path_factory.mktemp("machines")

    def unpack(name):
        if not (home / name).exists():
            unpack_capture(name, home)
        return home / name

    return unpack


@pytest.mark.parametrize("name", MACHINES)
def test_the_shape_is_read_and_survives_a_round_trip(unpack, name, tmp_path):
    top = sysfs.read_topology(unpack(name) / "sys")
    groups = (top.sockets, top.nodes, top.cores, top.cpus, top.l3s)
    *counts, last_node = MACHINES[name]
    assert list(map(len, groups)) == counts
    assert str(top.nodes[max(top.nodes)]) == last_node

    own = [f"--config={os.devnull}", f"--sys-root-dir={unpack(name)}/sys", "--node-name=n"]
    own += [f"--{flag}={tmp_path}" for flag in ("nvidia-driver-root", "var-lib-kubelet-dir")]
    (tmp_path / "node.yaml").write_text(run(*COMMAND, "topology", "-o", "yaml", *own))
    direct = json.loads(run(*COMMAND, "topology", "-o", "json", *own))
    again = run(*COMMAND, "topology", "-o", "json", "-f", tmp_path / "node.yaml", *own)
    assert json.loads(again) == direct


def test_memory_and_huge_pages(unpack):
    def gib(name):
        nodes = sysfs.read_topology(unpack(name) / "sys").resources
        return {n: {k: round(v / 2**30) for k, v in has.items() if v} for n, has in nodes.items()}

    assert gib("intel-2s-snc")[1] == {"memory": 42, "hugepages-2Mi": 5}
    assert gib("intel-2s-cpuless-nodes")[7] == {"memory": 124}
    assert gib("intel-2s-offline-cpus") == {1: {"memory": 64}}
    assert gib("amd-epyc-7451-2s")[0] == {}


@pytest.mark.parametrize(
    ("name", "cpus", "mems"),
    [
        ("amd-epyc-7451-2s", "0-1,48-49", ""),  # its capture has no meminfo
        ("intel-2s-offline-cpus", "5,7,9,11", "1"),  # node 0 has no memory
    ],
)
def test_a_pod_is_placed_on_an_odd_machine(unpack, name, cpus, mems):
    bookings = Bookings(topology=sysfs.read_topology(unpack(name) / "sys"))
    held = bookings.admit({"cpu": 4, "memory": "1Gi"}, numa("SingleNUMANode"), LSR)
    assert held.cpus == CpuSet.parse(cpus)
    assert held.memory_nodes == CpuSet.parse(mems)


def test_an_infiniband_card_and_a_coprocessor_that_is_no_nic(unpack, tmp_path):
    (nic,) = rdma.find_nics(unpack("intel-2s-pci-infiniband") / "sys", tmp_path)
    assert nic.id == "0000:82:00.0"
    assert nic.node == 1
    assert nic.switch == "pci0000:80"
    assert nic.obstacle == ""
    assert [(f.path, f.major, f.minor) for f in nic.files] == [
        ("/dev/infiniband/uverbs0", 231, 192)
    ]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("dgx2h.hwloc", [4] * 4), ("azure-ndv4.nccl", [2] * 4), ("azure-ndv5.nccl", [1] * 8)],
)
def test_gpus_are_grouped_by_their_topmost_switch(unpack, tmp_path, name, sizes):
    gpus = []

    def build(element, way):
        address = element.get("pci_busid") or element.get("busid")
        if element.get("bridge_type") == "0-1" or element.tag == "cpu":
            way = f"pci0000:{len(gpus):02x}"
        elif address:
            way += f"/{address}"
            write_pci(tmp_path, way)
            if (element.get("pci_type") or element.get("class")[2:]).startswith("0302"):
                gpus.append(address)
        for child in element:
            build(child, way)

    build(ElementTree.parse(unpack("gpu-topologies") / f"{name}.xml").getroot(), "")
    switches = [pci.place_of(pci.directory_of(tmp_path, address)).switch for address in gpus]
    assert [switches.count(one) for one in dict.fromkeys(switches)] == sizes
