"""Claims that the stock scheduler allocates, and the daemon prepares."""

import json

from koordlet.api import dra, keys
from koordlet.runtimeproxy.protocols import kubelet_pb2 as kubelet
from tests.support.cluster import PODS
from tests.support.dra.claims import CLAIMS, CPU, GPU, claim, claimant, example, request, results
from tests.support.fakes.fake_grpc import call, serving
from tests.support.pods import LSR
from tests.support.waiting import becomes, stays


def test_the_aligned_example_gets_one_pcie_root_and_a_second_one_stays_pending(node):
    node.start_with_dra()
    aligned = node.schedule(*example("aligned"))
    assert results(aligned) == ["gpu-2", "gpu-3", "nic-0000-3b-00-0", "core-14", "core-12"]
    edits = node.edits(node.prepare(aligned))
    assert {path for path in edits["files"] if path[-1].isdigit()} == {
        *("/dev/nvidia2", "/dev/nvidia3", "/dev/infiniband/uverbs0")
    }
    assert edits["mounts"] == {"/usr/lib/libcuda.so.1"}
    assert "NVIDIA_VISIBLE_DEVICES=void" in edits["env"]
    node.run(node.pod("aligned"), tier="burstable")
    assert node.cpus_of("aligned") == "12-15"

    # Two GPUs and two VFs are free, but under different roots.
    wants = request(GPU, 2), request("rdma.koordinator.sh")
    node.submit(claim("second", *wants, same=dra.PCIE_ROOT), claimant("second"))
    becomes(lambda: "cannot allocate all claims" in str(node.pod("second")["status"]), True, 30)
    (wait,) = node.from_a_laptop("why", "default/second")["waitsFor"]
    assert wait["kind"] == "resource-claim"
    assert f"enough devices are free, but not with one {dra.PCIE_ROOT}" in wait["reason"]


def test_the_commands_and_the_metrics_show_claimed_devices(node):
    node.start_with_dra()
    node.launch(*example("aligned"))
    node.launch(*example("one-gpu"))
    explained = node.daemon.report("explain", "aligned")
    assert explained["resourceStatus"] == {"cpuset": "12-15"}
    assert [gpu["id"] for gpu in explained["deviceAllocated"]["gpu"]] == ["GPU-2", "GPU-3"]
    assert {"name": "aligned", "driver": CPU, "devices": ["core-14", "core-12"]} in explained[
        "resourceClaims"
    ]
    assert "has gpu-2, gpu-3 of" in node.daemon.command("explain", "aligned").stdout

    assert node.daemon.report("why", "aligned")["resourceClaims"] == explained["resourceClaims"]

    def in_top():
        pods = node.daemon.report("top")["pods"]
        return {pod["name"]: sorted(pod["deviceAllocated"]) for pod in pods}

    becomes(in_top, {"aligned": ["gpu", "rdma"], "one-gpu": ["gpu"]})
    series = node.daemon.scrape().by("device", "koordlet_dra_claimed_device", pod_name="one-gpu")
    assert series == {"gpu-0": 1}
    assert node.daemon.metric("koordlet_dra_prepared_claims", driver=GPU) == 2
    becomes(lambda: "GPU 2, GPU 3" in node.daemon.command("log", "default/aligned").stdout, True)

    whole = [("default/aligned", 100)]
    assert node.gpu_holders() == [[("default/one-gpu", 100)], [], whole, whole]

    def told_to_other_schedulers():
        notes = node.get("NodeResourceTopology")["metadata"]["annotations"]
        return [pod["cpuset"] for pod in json.loads(notes[keys.POD_CPU_ALLOCS])]

    becomes(told_to_other_schedulers, ["12-15"])


def test_pod_resources_has_a_claims_devices_before_the_pod_has_a_sandbox(node):
    def pods(data, context):
        containers = [{"name": "logs"}, {"name": "main"}]
        return kubelet.Pods(pods=[{"name": "vf", "namespace": "default", "containers": containers}])

    def listed():
        socket = node.daemon.home / "proxy/kubelet.sock"
        (pod,) = call(socket, "/v1.PodResourcesLister/List", kind=kubelet.Pods).pods
        return [[(one.resource, *one.ids) for one in c.devices] for c in pod.containers]

    node.daemon.flags.append(f"--pod-resources-proxy-path={node.daemon.home}/proxy")
    with serving(node.daemon.kubelet_dir / "pod-resources/kubelet.sock", {"List": pods}):
        node.start_with_dra()
        wants = request("rdma.koordinator.sh", where='own.type == "vf"')
        node.prepare(node.schedule(claim("vf", wants), claimant("vf")))
        becomes(listed, [[], [(keys.RDMA, "0000:3b:00.1")]])


def test_both_calls_can_be_repeated_across_a_kill_and_a_lost_spec(node):
    node.start_with_dra()
    aligned = node.schedule(*example("aligned"))
    names = node.prepare(aligned)
    edits = node.edits(names)
    assert node.prepare(aligned) == names

    node.daemon.kill()
    for path in node.daemon.home.glob("cdi/k8s.*"):  # as at a reboot
        path.unlink()
    node.start("--dra=on")
    becomes(lambda: node.edits(names), edits)
    node.run(node.pod("aligned"), tier="burstable")
    assert node.cpus_of("aligned") == "12-15"
    assert node.prepare(aligned) == names

    node.install_libraries("libcuda.so.2")  # the driver is upgraded
    becomes(lambda: node.edits(names)["mounts"], {"/usr/lib/libcuda.so.2"})
    node.stop_pod("aligned")
    for _ in range(2):
        node.unprepare(aligned)
    assert node.specs() == []
    assert node.daemon.report("doctor")["cpus"]["shared"] == "0-15"


def test_claimed_cores_are_exclusive_and_need_as_large_a_cpu_request(node):
    node.start_with_dra()
    node.run(node.add_pod("web", {}), tier="besteffort")
    greedy = node.schedule(claim("greedy", request(CPU, 2)), claimant("greedy", cpu=3))
    assert "requests cpu: 3; request at least cpu: 4" in node.prepare(greedy)
    assert node.daemon.report("doctor")["cpus"]["shared"] == "0-15"
    becomes(lambda: "request at least cpu: 4" in node.daemon.command("why", "greedy").stdout, True)
    node.delete("greedy")

    node.launch(claim("db", request(CPU, 2, "own.socket == 0")), claimant("db", cpu=4))
    assert node.cpus_of("db") == "4-7"
    becomes(lambda: node.setting("web", "cpuset.cpus"), "0-3,8-15")

    # The kubelet does not ask again for a second pod of a claim.
    node.api.create(PODS, claimant("rider", cpu=1, claims=["db"], nodeName=node.name))
    assert "request at least cpu: 4" in node.run(node.pod("rider"), tier="burstable")


def test_cores_go_back_to_the_pool_when_their_pod_is_resized_below_them(node):
    node.start_with_dra()
    node.launch(claim("db", request(CPU, 2)), claimant("db", cpu=4))

    def resize(cpu):
        granted = {"name": "main", "image": "none", "allocatedResources": {"cpu": cpu}}
        node.api.request("PATCH", f"{PODS}/db/status", {"status": {"containerStatuses": [granted]}})

    resize("1")
    becomes(lambda: node.daemon.report("doctor")["cpus"]["shared"], "0-15")
    becomes(lambda: "request at least cpu: 4" in node.events("db")["ClaimNotHeld"], True)
    resize("4")
    becomes(lambda: node.daemon.report("doctor")["cpus"]["shared"], "0-11")


def test_a_pod_that_was_pinned_to_an_allocated_core_meanwhile_moves(node):
    node.start_with_dra()
    cores = node.schedule(claim("db", request(CPU, 1, 'own.cpus == "2-3"')), claimant("db", cpu=2))
    node.run(node.add_pod("pinned", {"cpu": "4", "memory": "1Gi"}, LSR), tier="")
    assert node.cpus_of("pinned") == "0-3"
    assert node.prepare(cores) == []
    node.run(node.pod("db"), tier="burstable")
    assert node.cpus_of("db") == "2-3"
    becomes(lambda: node.setting("pinned", "cpuset.cpus"), "0-1,4-5")


def test_a_claim_with_parameters_fails_alone(node):
    node.start_with_dra()
    config = [{"opaque": {"driver": GPU, "parameters": {"sharing": "MPS"}}}]
    bad = node.schedule(claim("bad", request(GPU), config=config), claimant("bad"))
    good = node.schedule(claim("good", request(GPU)), claimant("good"))
    gone = {"metadata": {"namespace": "default", "name": "gone", "uid": "0"}}
    with node.plugin(GPU) as plugin:
        outcomes = plugin.prepare(bad, gone, good)
    assert "takes no parameters, and the config of the claim has 'sharing'" in outcomes[0].error
    assert "has been deleted" in outcomes[1].error
    assert outcomes[2].error == ""
    assert len(node.specs()) == 1
    assert node.daemon.metric("koordlet_dra_claim_failures_total", driver=GPU) == 2


def test_a_card_waits_for_the_pod_that_was_deleted_by_force(node):
    node.start_with_dra()
    first_card = request(GPU, where="own.minor == 0")
    old = node.launch(claim("old", first_card), claimant("old"))
    node.delete("old")
    new = node.schedule(claim("new", first_card), claimant("new"))
    assert "GPU 0 is still held by default/old" in node.prepare(new)
    node.stop_pod("old")
    node.unprepare(old)
    assert "/dev/nvidia0" in node.edits(node.prepare(new))["files"]


def test_a_lost_ledger_is_rebuilt_from_the_running_pods_claims(node):
    node.start_with_dra()
    node.launch(*example("aligned"))
    node.daemon.kill()
    (node.daemon.state_dir / "ledger").write_text("damaged")
    node.start("--dra=on")
    becomes(lambda: len(node.daemon.report("explain", "aligned")["resourceClaims"]), 3)
    stays(lambda: node.daemon.report("doctor")["cpus"]["shared"], "0-11", 1)
    assert results(node.api.request("GET", f"{CLAIMS}/aligned"))[0] == "gpu-2"
