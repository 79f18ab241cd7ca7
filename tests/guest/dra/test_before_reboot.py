"""The unit, as the DRA drivers of a real kubelet. Each test builds on the last."""

from pathlib import Path

from koordlet.api import dra
from lab.process import run
from tests.support import guest
from tests.support.dra import claims
from tests.support.dra.claims import CPU, GPU, RDMA, claim, claimant, example, request
from tests.support.dra.in_guest import cards_in, delete, events_of, published, start
from tests.support.guest import running_now
from tests.support.waiting import becomes

LOOP_CONTROL = "a:ed"
AUTOFS = "a:eb"


def feature(daemon, name):
    return next(row for row in daemon.report("doctor")["features"] if row["feature"] == name)


def test_the_slices_have_the_machines_real_topology(daemon):
    becomes(lambda: [len(published(driver)) for driver in (GPU, RDMA, CPU)], [3, 6, 3])
    for name, device in published(RDMA).items():
        attributes = device["attributes"]
        function = Path("/sys/bus/pci/devices", attributes[dra.PCI_BUS_ID]["string"]).resolve()
        assert attributes[dra.PCIE_ROOT]["string"] == function.parts[3]
        assert attributes[dra.NUMA_NODE]["int"] == int((function / "numa_node").read_text())
        assert name.startswith("vf-") == (function / "physfn").exists()
    becomes(lambda: feature(daemon, "DRADriver")["reason"], "")
    assert feature(daemon, "DRAGPUSharing")["reason"] == ""


def test_an_aligned_claim_gets_its_cards_its_nic_and_its_cores_and_no_others(daemon):
    start(*example("aligned"), "sidecar")
    main = running_now("aligned")
    assert main.first_seen[3] == "4-7"
    assert cards_in(main) == {LOOP_CONTROL, AUTOFS}
    assert main.shell("true </dev/nvidia1 && cat /usr/lib/libcuda.so.1") == "the driver's library\n"
    assert main.shell("ls /dev/infiniband").split() == ["rdma_cm", "uverbs0"]  # eth0's
    assert main.shell("true </dev/infiniband/uverbs0 && echo opened") == "opened\n"

    sidecar = running_now("aligned", "sidecar")
    assert sidecar.first_seen[3] == "0-3"
    assert cards_in(sidecar) == set()
    assert "not permitted" in sidecar.shell("mknod /dev/theirs c 10 237; true </dev/theirs")


def test_a_vf_comes_without_its_nic(daemon):
    start(claim("vf", request(RDMA, where='own.type == "vf"')), claimant("vf"))
    container = running_now("vf")
    (name,) = claims.results(guest.get(f"{claims.CLAIMS}/vf"))
    address = published(RDMA)[name]["attributes"][dra.PCI_BUS_ID]["string"]
    (interface,) = Path("/sys/bus/pci/devices", address, "net").iterdir()
    verbs = Path("/sys/class/infiniband_verbs").glob("*/ibdev")
    (own,) = (
        path.parent.name for path in verbs if path.read_text() == f"rxe{interface.name[3:]}\n"
    )
    assert container.shell("ls /dev/infiniband").split() == ["rdma_cm", own]
    assert address in container.shell("env")


def test_a_claim_of_cores_without_the_cpu_request_says_so_in_an_event(daemon):
    start(claim("greedy", request(CPU)), claimant("greedy", cpu=1))
    becomes(lambda: "request at least cpu: 2" in events_of("greedy"), True, 20)
    delete("greedy")


def test_no_container_starts_while_the_daemon_is_dead_and_one_that_restarts_has_its_cards(daemon):
    before = running_now("aligned")
    run("systemctl", "kill", "--signal=KILL", "koordlet")
    daemon.stop()  # or systemd would start it again
    half_claim, half_pod = example("half-gpu")
    start(half_claim, half_pod)
    becomes(lambda: "prepare dynamic resources" in events_of("half-gpu"), True, 20)
    assert not list(Path("/var/log/containers").glob("half-gpu_*"))
    run("ctr", "-n", "k8s.io", "tasks", "kill", "--signal=KILL", before.id)
    becomes(lambda: running_now("aligned").id != before.id, True, 20)
    assert cards_in(running_now("aligned")) == {LOOP_CONTROL, AUTOFS}

    daemon.start()
    half = running_now("half-gpu")
    variables = half.shell("env").split()
    assert f"CUDA_DEVICE_MEMORY_LIMIT={40 << 30}" in variables
    assert "CUDA_DEVICE_SM_LIMIT=50" in variables
    assert half.shell("cat $LD_PRELOAD; touch $CUDA_DEVICE_MEMORY_SHARED_CACHE") == "HAMi-core\n"
    restarted = running_now("aligned")
    becomes(lambda: restarted.shell("grep Cpus_allowed_list /proc/1/status").split()[1], "4-7")


def test_a_kubelet_that_restarts_gets_the_slices_back_and_can_unprepare(daemon):
    def slice_uids():
        return {one["metadata"]["uid"] for one in guest.get(claims.SLICES)["items"]}

    before = slice_uids()
    main = running_now("aligned")
    run("systemctl", "restart", "kubelet")
    becomes(lambda: len(slice_uids() - before), 3, 30)  # it deletes them as it starts
    delete("vf")
    assert daemon.metric("koordlet_dra_prepared_claims", driver=RDMA) == 1
    assert running_now("aligned").id == main.id
