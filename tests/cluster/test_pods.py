"""What the API server says of pods and policy reaches them, and what happens to them is told."""

import json

from koordlet.api import keys
from tests.support.cluster import BATCH_CPU, COLOCATION, PODS, configure
from tests.support.fakes.fake_gpus import FakeDriver
from tests.support.faults.vetoes import FROZEN, freezing
from tests.support.pods import BE, LS, LSE, LSR, QOS, wanting
from tests.support.waiting import becomes, stays

TWO_CPUS = {"cpu": "2", "memory": "1Gi"}
ONE_GPU = {keys.GPU: "100"}


def notes(node, name):
    return node.pod(name)["metadata"].get("annotations", {})


def edit(node, name, patch, part=""):
    assert node.api.request("PATCH", f"{PODS}/{name}{part}", patch)["kind"] == "Pod"


def test_a_local_allocation_is_written_back_and_is_not_taken_for_a_schedulers(node):
    FakeDriver(node.daemon.home / "driver").install(2)
    node.start()
    reply = node.run(node.add_pod("train", TWO_CPUS | ONE_GPU, LSR), "")
    becomes(lambda: keys.DEVICE_ALLOCATED in notes(node, "train"), True)
    written = notes(node, "train")
    assert json.loads(written[keys.RESOURCE_STATUS]) == {"cpuset": reply.linux.resources.cpu.cpus}
    assert json.loads(written[keys.DEVICE_ALLOCATED])["gpu"][0]["id"] == "GPU-0"

    node.daemon.stop()  # the node reboots, and another pod comes up first
    node.running.clear()
    node.start()
    node.run(node.add_pod("first", TWO_CPUS | ONE_GPU, LSR), "")
    assert not isinstance(node.run(node.pod("train"), ""), str)
    becomes(
        lambda: json.loads(notes(node, "train")[keys.DEVICE_ALLOCATED])["gpu"][0]["id"], "GPU-1"
    )


def test_a_pod_that_another_policy_guards_holds_up_no_other_pods_result_or_event(node, api):
    node.start()
    with freezing(api):
        for name, labels in (("frozen", FROZEN), ("usual", {})):
            node.run(node.add_pod(name, TWO_CPUS, LSR | labels), "")
            node.add_pod(f"{name}-typo", {}, {QOS: "LSX"})
        becomes(lambda: keys.RESOURCE_STATUS in notes(node, "usual"), True)
        becomes(lambda: list(node.events("usual-typo")), ["InvalidAnnotation"])
        assert notes(node, "frozen") == {}
        assert node.events("frozen-typo") == {}
        assert "default/frozen: cannot patch pods/status in default: 403" in node.daemon.log()
        assert node.daemon.get("/readyz") == (200, "ok\n")
    becomes(lambda: keys.RESOURCE_STATUS in notes(node, "frozen"), True, 30)


def test_a_device_that_only_an_annotation_asks_for_is_not_given(node):
    FakeDriver(node.daemon.home / "driver").install(1)
    node.start()
    assert not node.run(node.add_pod("sly", {}, annotations=wanting(main=ONE_GPU))).linux.devices


def test_labels_and_resizes_reach_running_pods(node):
    node.start()
    node.run(node.add_pod("db", TWO_CPUS, LS), "")
    node.run(node.add_pod("job", {BATCH_CPU: "500"}, BE))
    edit(node, "db", {"metadata": {"labels": LSR}})
    becomes(lambda: node.setting("db", "cpuset.cpus"), "0-1")
    edit(node, "db", {"metadata": {"labels": LSE}})
    becomes(lambda: node.setting("job", "cpuset.cpus"), "2-7")

    def grant(cpus):
        state = {
            "name": "main",
            "allocatedResources": {"cpu": cpus},
            "image": "none",
            "imageID": "",
        }
        edit(
            node,
            "db",
            {"status": {"containerStatuses": [state | {"ready": True, "restartCount": 0}]}},
            "/status",
        )

    grant("2")
    resources = dict.fromkeys(("requests", "limits"), TWO_CPUS | {"cpu": "4"})
    patch = json.dumps({"spec": {"containers": [{"name": "main", "resources": resources}]}})
    node.api.kubectl("patch", "pod", "db", "--subresource=resize", "-p", patch)
    stays(lambda: node.setting("db", "cpuset.cpus"), "0-1")  # until the kubelet has made room
    grant("4")
    becomes(
        lambda: (node.setting("db", "cpuset.cpus"), node.setting("job", "cpuset.cpus")),
        ("0-3", "4-7"),
    )
    becomes(lambda: notes(node, "db")[keys.RESOURCE_STATUS], '{"cpuset":"0-3"}')


def test_a_schedulers_new_cpuset_reaches_a_running_pod_unless_it_is_anothers(node):
    def on(cpus):
        return {keys.RESOURCE_STATUS: json.dumps({"cpuset": cpus})}

    node.start("--local-allocation=off")
    for name, cpus in (("a", "0-1"), ("b", "2-3")):
        node.run(node.add_pod(name, TWO_CPUS, LSR, annotations=on(cpus)), "")
    edit(node, "a", {"metadata": {"annotations": on("6-7")}})
    becomes(lambda: node.setting("a", "cpuset.cpus"), "6-7")
    edit(node, "a", {"metadata": {"annotations": on("2-3")}})
    becomes(
        lambda: "held by default/b" in str(node.daemon.report("explain", "a")["warnings"]), True
    )
    assert node.setting("a", "cpuset.cpus") == "6-7"
    assert notes(node, "a") == on("2-3")


def test_bad_annotations_and_refusals_raise_events_and_a_controllers_pod_is_evicted(node):
    def owned_by(uid):
        return [
            {
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "name": uid,
                "uid": uid,
                "controller": True,
            }
        ]

    def is_evicted(name):
        return "deletionTimestamp" in node.pod(name)["metadata"]

    node.start("--evict-refused")
    node.add_pod("typo", {}, {QOS: "LSX"})
    becomes(lambda: "got 'LSX'" in node.events("typo").get("InvalidAnnotation", ""), True)
    assert "GPU" in node.run(node.add_pod("bare", ONE_GPU))
    node.run(node.add_pod("first", ONE_GPU, ownerReferences=owned_by("a")))
    becomes(lambda: sorted(node.events("first")), ["AllocationRefused", "Evicted"])
    node.run(node.add_pod("its-replacement", ONE_GPU, ownerReferences=owned_by("a")))
    node.run(node.add_pod("other", ONE_GPU, ownerReferences=owned_by("b")))
    becomes(lambda: is_evicted("other"), True)
    assert list(map(is_evicted, ("first", "its-replacement", "bare"))) == [True, False, False]
    assert "GPU" in node.events("bare")["AllocationRefused"]


def applications(daemon):
    return [one["name"] for one in daemon.report("top")["hostApplications"]]


def test_the_node_slo_beats_the_config_map_which_beats_the_file(node, api):
    def named(name):
        return [{"name": name, "qos": "LS"}]

    for_us = {"nodeSelector": {"matchLabels": {"pool": "a"}}, "applications": named("pool")}
    config = {"applications": named("cluster"), "nodeConfigs": [for_us]}
    configure(api, host_application_config=config)
    node.daemon.slo_file.write_text(
        json.dumps({"kind": "NodeSLO", "spec": {"hostApplications": named("file")}})
    )
    node.start()
    assert applications(node.daemon) == ["cluster"]
    node.patch("Node", {"metadata": {"labels": {"pool": "a"}}})
    becomes(lambda: applications(node.daemon), ["pool"])
    node.create("NodeSLO", spec={"hostApplications": named("own")})
    becomes(lambda: applications(node.daemon), ["own"])
    node.daemon.stop()
    api.kubectl("delete", "nodeslo", node.name)
    node.start("--namespace=default", ready=False)
    becomes(
        lambda: "missing permission to list configmaps in default" in node.daemon.get("/readyz")[1],
        True,
    )
    becomes(lambda: applications(node.daemon), ["pool"])  # the last good one


def test_bad_json_in_one_key_keeps_that_keys_last_good_value_and_raises_an_event(node, api):
    node.start()
    becomes(lambda: node.offered(BATCH_CPU), 4800)
    configure(
        api,
        colocation_config='{"enable": tru',
        host_application_config={"applications": [{"name": "a"}]},
    )
    becomes(lambda: applications(node.daemon), ["a"])
    becomes(
        lambda: "data.colocation-config" in node.events(node.name).get("InvalidPolicy", ""), True
    )
    assert node.daemon.metric("koordlet_policy_valid") == 0
    node.daemon.stop()
    node.start()
    stays(lambda: node.offered(BATCH_CPU), 4800, 1.5)
    configure(api, colocation_config=COLOCATION | {"cpuReclaimThresholdPercent": 50})
    becomes(lambda: node.offered(BATCH_CPU), 4000)
    assert node.daemon.metric("koordlet_policy_valid") == 1
