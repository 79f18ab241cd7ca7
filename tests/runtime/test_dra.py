"""A claim is prepared only if containerd will give its devices to the container."""

import os

import pytest

from lab.cluster.dra_kubelet import DriverClient
from tests.support.cluster import PODS
from tests.support.dra.claims import CLAIMS, RDMA, claim, claimant, request
from tests.support.dra.node import control_plane
from tests.support.sysfs import write_cpus, write_pci, write_rdma

pytestmark = pytest.mark.parametrize("version", ["1.7"])  # in which CDI is off by default


@pytest.fixture
def prepare(stopped):
    """On a node that has a NIC and no GPU, it asks the daemon for a claim and returns the error."""
    sys_root = write_cpus(stopped.home / "sys", nodes=1, cores=os.cpu_count(), threads=1)
    write_rdma(sys_root, write_pci(sys_root, "pci0000:11/0000:3b:00.0"), "mlx5_0", 0)

    with control_plane() as api:
        api.add_node("one")
        api.create(CLAIMS, claim("nic", request(RDMA)))
        api.create(PODS, claimant("nic"))
        stopped.flags += [f"--sys-root-dir={sys_root}", f"--kubeconfig={api.kubeconfig}"]
        stopped.flags += ["--node-name=one", "--dra=on"]

        def prepare():
            api.wait_bound("nic", 60)
            with DriverClient(stopped.kubelet_dir, RDMA) as plugin:
                (outcome,) = plugin.prepare(api.request("GET", f"{CLAIMS}/nic"))
            return outcome.error

        yield prepare


@pytest.mark.parametrize("way", ["nri", "neither"])
@pytest.mark.parametrize("node", [{"cdi": False}], indirect=True, ids=str)
def test_a_claim_fails_while_cdi_is_off(prepare, stopped):
    stopped.start()
    assert "set enable_cdi = true" in prepare()
    assert "containerd has CDI off" in str(stopped.report("doctor")["warnings"])


@pytest.mark.parametrize("way", ["neither"])
def test_a_claim_is_prepared_with_cdi_on(prepare, stopped):
    stopped.start()
    assert prepare() == ""


def test_a_claim_fails_if_containerd_cannot_be_asked(prepare, stopped, node):
    stopped.start(f"--runtime-socket={node.root}/absent.sock")
    assert "has not told koordlet whether it has CDI on" in prepare()
