"""`koordlet plan`, on the shipped examples, which follow the pods in Koordinator's posts."""

import json
import os
from pathlib import Path

import pytest

from lab.koordlet import COMMAND
from lab.process import run
from tests.support.bookings import container_with
from tests.support.pods import BE, LSR, node_labels, pinned

EXAMPLES = Path(__file__).parents[3] / "examples"
SMALL, LARGE = (EXAMPLES / f"nodes/{n}-gpu-server.yaml" for n in (4, 8))


def pod(name, limits, labels=None, annotations=None, **more):
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    spec = {"containers": [container_with("main", limits)]}
    return json.dumps({"kind": "Pod", "metadata": metadata, "spec": spec, **more})


def nodes(planned):
    return [share["node"] for share in planned["resourceStatus"]["numaNodeResources"]]


def minors(planned, kind="gpu"):
    return [entry["minor"] for entry in planned["deviceAllocated"][kind]]


def test_the_numa_examples(plan):
    status, pods = plan(SMALL, EXAMPLES / "pods/numa.yaml")
    assert status == 0
    assert [pod["warnings"] for pod in pods.values()] == [[]] * 3
    assert [nodes(pods[name]) for name in ("cache", "database", "solver")] == [[0], [1], [0, 1]]
    assert pods["cache"]["containers"][0]["cgroup"] == {"cpuset.cpus": "0-31"}
    assert minors(pods["solver"]) == [0]
    assert pods["database"] == {
        "namespace": "default",
        "name": "database",
        "admitted": True,
        "reason": "",
        "warnings": [],
        "resourceStatus": {
            "cpuset": "32-39",
            "numaNodeResources": [{"node": 1, "resources": {"cpu": "8", "memory": "32Gi"}}],
        },
        "deviceAllocated": {},
        "resourceClaims": [],
        "evictableBy": [],
        "cgroup": {"cpu.max": "max 100000"},
        "containers": [
            {
                "name": "main",
                "cgroup": {"cpuset.cpus": "32-39", "cpuset.mems": "1", "cpu.max": "max 100000"},
                "env": {},
                "devices": [],
                "mounts": [],
                "cdiDevices": [],
            }
        ],
    }


def test_a_node_labelled_single_numa_node_refuses_33_cpus(plan):
    label = node_labels(numa_topology_policy="SingleNUMANode")
    status, pods = plan(SMALL, label, pod("fits", {"cpu": 32}), pod("wide", {"cpu": 33}))
    assert status == 1
    assert nodes(pods["fits"]) == [0]
    assert pods["wide"]["admitted"] is False
    assert "NUMA node 1 has cpu 32" in pods["wide"]["reason"]


def test_the_training_examples(plan):
    status, pods = plan(LARGE, EXAMPLES / "pods/training.yaml")
    assert status == 0
    assert list(map(minors, pods.values())) == [[0, 1], [2, 3], [4, 5, 6, 7]]
    assert nodes(pods["aligned"]) == [0]
    assert "cpuset" not in pods["aligned"]["resourceStatus"]


def test_the_inference_examples(plan):
    status, pods = plan(LARGE, EXAMPLES / "pods/inference.yaml")
    assert status == 0
    assert list(map(minors, pods.values())) == [[0], [1], [2], [2]]
    assert pods["gpu-direct"]["deviceAllocated"]["rdma"] == [
        {
            "minor": 0,
            "id": "0000:0d:00.0",
            "resources": {"koordinator.sh/rdma": "100"},
            "extension": {"vfs": [{"minor": -1, "busID": "0000:0d:00.1"}]},
        }
    ]
    (shared,) = pods["half-a-gpu-1"]["containers"]
    assert shared["env"] == {
        "NVIDIA_VISIBLE_DEVICES": "2",
        "CUDA_DEVICE_MEMORY_LIMIT": str(40 << 30),
        "CUDA_DEVICE_SM_LIMIT": "50",
        "LD_PRELOAD": "/usr/local/vgpu/libvgpu.so",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/run/hami-core/cache",
    }
    assert [m["source"] for m in shared["mounts"]] == [
        "/usr/local/vgpu/libvgpu.so",
        "/tmp/vgpulock",
        "tmpfs",
    ]


@pytest.mark.parametrize(
    "entries",
    [
        '[{"minors":[0,1]}, {"minors":[1,2], "allocationScore": "2", "ringBusBandwidth": 400Gi}]',
        '{"NVLINK": [{"minors": [0, 1]}, {"minors": [1, 2], "allocationScore": 2}]}',
        """[ "NVLINK": { {"minors": [0, 1]}, {
            # the post's own spelling, with a comma missing
            "minors": [1, 2], "ringBusBandwidth": 400Gi
            "allocationScore": "2",
        }, } ]""",
    ],
)
def test_an_operators_table_in_each_spelling(plan, entries):
    notes = {"scheduling.koordinator.sh/gpu-partitions": f'{{"2": {entries}}}'}
    table = json.dumps({"kind": "Node", "metadata": {"annotations": notes}})
    assert minors(plan(SMALL, table, pod("pair", {"gpu": 200}))[1]["pair"]) == [1, 2]


def test_pods_with_results_are_placed_first_and_finished_ones_hold_nothing(plan):
    _, pods = plan(
        SMALL,
        pod("new", {"cpu": 32}, LSR),
        pod("done", {"cpu": 2}, LSR, pinned("32-33"), status={"phase": "Succeeded"}),
        pod("placed", {"cpu": 2}, LSR, pinned("0-1")),
    )
    assert [p["resourceStatus"].get("cpuset") for p in pods.values()] == ["32-63", None, "0-1"]


def test_workloads_lists_and_other_kinds(plan):
    template = {"template": json.loads(pod("", {"kubernetes.io/batch-cpu": 500}, BE))}
    items = [
        {
            "kind": "CronJob",
            "metadata": {"name": "night"},
            "spec": {"jobTemplate": {"spec": template}},
        },
        {"kind": "StatefulSet", "metadata": {"name": "set"}, "spec": {"replicas": 2, **template}},
        {"kind": "Service", "metadata": {"name": "web"}},
    ]
    _, pods = plan(
        SMALL, json.dumps({"kind": "List", "items": items}), flags=["--cgroup-version=1"]
    )
    assert list(pods) == ["night", "set-0", "set-1"]
    assert pods["night"]["cgroup"] == {
        "cpu.shares": "512",
        "cpu.cfs_quota_us": "50000",
        "core-sched": "(batch)",
    }
    assert plan.report["warnings"] == ["standard input: Service web is skipped: it has no pods"]


def test_a_pods_own_resources_beat_its_containers(plan):
    whole = json.loads(pod("db", {"cpu": 1}, LSR))
    whole["spec"]["resources"] = {"limits": {"cpu": 4}}
    assert plan(SMALL, json.dumps(whole))[1]["db"]["resourceStatus"] == {"cpuset": "0-3"}


def test_what_a_topology_report_says_of_the_kubelet_counts(plan):
    notes = """  annotations:
    kubelet.koordinator.sh/cpu-manager-policy: '{"policy": "static", "reservedCPUs": "0-1"}'
    node.koordinator.sh/pod-cpu-allocs: '[{"uid": "theirs", "cpuset": "32-39"}]'
"""
    node = SMALL.read_text().replace("  annotations:\n", notes, 1)
    node = node.replace("[None]", "[SingleNUMANodeContainerLevel]")
    planned = plan(node, pod("db", {"cpu": 2}, LSR))[1]["db"]
    assert planned["resourceStatus"]["cpuset"] == "2-3"
    assert nodes(planned) == [0]


def test_with_no_topology_the_node_is_this_machine(plan, stopped):
    status, pods = plan(pod("db", {"cpu": 4}, LSR), pod("gpu", {"gpu": 1}), flags=stopped.flags)
    assert status == 1
    assert pods["db"]["resourceStatus"] == {"cpuset": "0-3"}
    assert "this node has no GPU" in pods["gpu"]["reason"]
    assert not stopped.state_dir.exists()


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ([Path("/no/such")], "/no/such: No such file"),
        (
            [pod("a", {"cpu": "lots"})],
            "Pod a: spec.containers[0].resources.limits: 'cpu': expected",
        ),
        ([pod("a", {"gpu": "0.5"})], "expected a whole number"),
        (["kind: pod"], "spec.containers: missing"),
        (["kind: Deploymnet"], "did you mean Deployment?"),
        (["kind: NodeResourceTopology"], "cpu-topology: missing"),
        ([SMALL, SMALL], "expected one NodeResourceTopology"),
        (["{kind: Reservaton, spec: {template: {spec: {containers: []}}}}"], "mean Reservation?"),
        (["kind: KubeSchedulerConfiguration"], "the files must have a Node or"),
        ([SMALL, "{kind: Reservation, spec: {}}"], "Reservation: spec.template: its containers"),
        ([SMALL, "{kind: KubeSchedulerConfiguration, profiles: 1}"], "profiles: expected a list"),
        ([node_labels(numa_topology_policy="Strict")], "numa-topology-policy: expected one of"),
    ],
)
def test_bad_input_is_one_line_with_its_place(plan, files, error):
    status, message = plan(*files)
    assert status == 2
    assert message.count("\n") == 1
    assert error in message


def test_over_several_nodes_each_pod_is_placed_and_the_other_nodes_are_explained(plan):
    files = EXAMPLES / "cluster/scheduler.yaml", EXAMPLES / "cluster/reservation.yaml"
    cordoned = "{kind: Node, metadata: {name: cordoned}, spec: {unschedulable: true}}"
    owner = pod("owner", {"cpu": 4, "gpu": 100}, LSR | {"app": "inference"})
    status, pods = plan(
        SMALL, LARGE, *files, cordoned, owner, pod("wide", {"gpu": 400}), pod("vast", {"gpu": 800})
    )
    (held,) = plan.report["reservations"]
    assert status == 1
    assert held["node"] == "4-gpu-server"
    assert held["resourceStatus"]["cpuset"] == "0-7"
    assert pods["owner"]["node"] == "4-gpu-server"
    assert pods["owner"]["reservation"] == "inference"
    assert pods["owner"]["resourceStatus"]["cpuset"] == "0-3"
    assert pods["owner"]["passedOver"]["8-gpu-server"].startswith("it scores 0.")
    assert pods["wide"]["node"] == "8-gpu-server"
    assert pods["wide"]["passedOver"] == {
        "4-gpu-server": "too little koordinator.sh/gpu-core is free: "
        "wanted koordinator.sh/gpu-core 400, and 300 is left",
        "cordoned": "its taint node.kubernetes.io/unschedulable:NoSchedule is not tolerated",
    }
    assert pods["vast"]["admitted"] is False
    assert len(pods["vast"]["passedOver"]) == 3


def test_over_several_nodes_running_pods_count_and_are_not_placed_again(plan):
    running = json.loads(pod("old", {"cpu": 60}, LSR, pinned("0-59"), status={"phase": "Running"}))
    running["spec"]["nodeName"] = "4-gpu-server"
    picky = json.loads(pod("new", {"cpu": 2}, LSR))
    picky["spec"]["nodeName"] = "4-gpu-server"
    _, pods = plan(SMALL, LARGE, json.dumps(picky), json.dumps(running))
    assert [(name, one["resourceStatus"]) for name, one in pods.items()] == [
        ("new", {"cpuset": "60-61"})
    ]


def test_any_name_prints_in_an_ascii_locale(tmp_path):
    (tmp_path / "pod.json").write_text(pod("caf\xe9", {}))
    words = ["plan", f"--config={os.devnull}", "-f", SMALL, "-f", tmp_path / "pod.json"]
    assert "default/caf\\xe9" in run("env", "PYTHONIOENCODING=ascii", *COMMAND, *words)


def test_all_the_cluster_examples_can_be_given_at_once(plan):
    status, pods = plan(LARGE, EXAMPLES / "cluster", pod("p", {"cpu": 1}))
    assert status == 0
    assert pods["p"]["node"] == "8-gpu-server"
    assert any("DeschedulerConfiguration is skipped" in one for one in plan.report["warnings"])
