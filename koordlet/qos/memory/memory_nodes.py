"""Keep a pod's memory on its NUMA nodes.

cpuset.mems is a hard limit: a container that outgrows its nodes is killed. So by default it is
set only where this node counted the pod's memory under a strict policy, and never once running.
"""

from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.model import controls
from koordlet.model.allocation import Allocation
from koordlet.model.node import Mode, NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.qos.feature import Feature, Obstacle, Subjects


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    desired = DesiredSettings()
    options = node.options
    nodes, reason = _nodes(node.ledger[pod.uid], node) if pod.uid in node.ledger else (NO_CPUS, "")
    for container in pod.containers.values() if nodes else ():
        withheld = ""
        if container.requested.get(controls.CPUSET_MEMS):
            withheld = "the kubelet's memory manager has chosen"
        elif not container.is_new and container.spec.get(controls.CPUSET_MEMS) != nodes:
            withheld = "the container was already running, and its memory may be elsewhere"
            is_ours = controls.CPUSET_MEMS not in (*options.ceded, *node.host.missing)
            if is_ours and FEATURE.is_allowed(node):
                desired.missed.append((container.id, f"{controls.CPUSET_MEMS}={nodes}"))
        setting = Setting(controls.CPUSET_MEMS, nodes, FEATURE.name, reason, withheld)
        desired.add(container.id, setting)
    return desired


def _nodes(held: Allocation, node: NodeState) -> tuple[CpuSet, str]:
    mode = node.options.bind_memory
    if mode is not Mode.OFF and held.local and held.policy.is_strict and held.memory_nodes:
        nodes = held.memory_nodes
        reason = f"its memory was counted there, by {held.policy}"
    elif mode is Mode.ON:
        nodes = CpuSet.of(held.numa)
        reason = "its NUMA nodes, by --bind-memory=on"
    else:
        return NO_CPUS, ""
    # The kernel refuses a node that has no memory.
    resources = node.host.topology.resources
    return nodes & CpuSet.of(n for n, has in resources.items() if any(has.values())), reason


def _switched_off(node: NodeState) -> Obstacle | None:
    is_off = node.options.bind_memory is Mode.OFF
    return Obstacle("--bind-memory is off", "--bind-memory=auto") if is_off else None


FEATURE = Feature(
    name="NUMAMemory",
    gates=("CPUSetAllocator",),
    mechanisms=(controls.CPUSET_MEMS,),
    precedence=82,
    subjects=Subjects.PODS,
    for_pod=decide,
    switched_off=_switched_off,
)
