"""Pods and nodes as values, for tests of pure code."""

from dataclasses import replace

from koordlet.api.policy import parse_policy
from koordlet.host.kubelet import parse_checkpoint
from koordlet.model.controls import lacking_in_mainline
from koordlet.model.device import Inventory
from koordlet.model.kubelet import KubeletCpus
from koordlet.model.layout import Kubepods
from koordlet.model.node import Host, NodeState, Options, Protection
from koordlet.model.pod import Container, Sandbox
from koordlet.model.pod_metadata import make_pod
from koordlet.node.plan import planner
from koordlet.node.state.derived import derive, with_allocation
from koordlet.sched import allocator
from lab.machines import invented_topology

# Two NUMA nodes of two cores of two threads: CPUs 0-3 and 4-7.
EIGHT_CPUS = invented_topology()
TRUSTING = Options(trusted_namespaces=frozenset({"default"}))  # the namespace of these pods
UNPROTECTED = Options(protection=Protection.OFF)  # which gives batch pods a cookie here


def a_pod(labels=None, annotations=None, tier="besteffort", uid="u", names=("main",), **given):
    """`given` may hold `parent`, the pod's `totals` and each container's `requested` values."""
    parent = given.get("parent", f"/kubepods/{tier}/pod{uid}".replace("//", "/"))
    pod = make_pod(
        uid=uid,
        namespace="default",
        name=uid,
        labels=labels or {},
        annotations=annotations or {},
        parent=parent,
        requested=given.get("totals", {}),
    )
    asked = given.get("requested", {})
    return replace(
        pod,
        sandboxes={"pause": Sandbox("pause", f"{parent}/pause")},
        containers={n: Container(n, n, f"{parent}/{n}", asked, asked) for n in names},
    )


def a_node(policy="", pods=(), checkpoint="", options=None, devices=None, state=None, **host):
    """`pods` are running there already. `state` has more of NodeState's fields."""
    host.setdefault("missing", lacking_in_mainline(host.get("cgroup_version", 2)))
    host = Host(**{"topology": EIGHT_CPUS, "kubepods": Kubepods("/kubepods"), **host})
    kubelet = parse_checkpoint(checkpoint.encode()) if checkpoint else KubeletCpus()
    node = NodeState(host, options or Options(), parse_policy(policy.encode()), kubelet)
    node = derive(replace(node, discovered=devices or Inventory(), **(state or {})))
    for pod in {pod.uid: pod for pod in pods}.values():
        node = with_allocation(node, pod.uid, allocator.adopt(pod, node))
    return node


def planned(pod, node=None, name="main"):
    """What is applied to one container, or with `name=None` to the pod, as text by control."""
    plan = planner.plan_pod(pod, node or a_node(pods=[pod]))
    group = plan.group(pod.containers[name].cgroup if name else pod.cgroup)
    return {str(setting.control): str(setting.value) for setting in group.applied}


def warnings_for(pod, node=None):
    return planner.plan_pod(pod, node or a_node(pods=[pod])).warnings
