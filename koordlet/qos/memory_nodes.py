"""Keep a pod's memory on its NUMA nodes.

cpuset.mems is a hard limit: a container that outgrows its nodes is killed. So by default it is
set only where this node counted the pod's memory under a strict policy, and never once running.
"""

from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.model.allocation import Allocation
from koordlet.model.feature import Feature
from koordlet.model.knob import Knob
from koordlet.model.node import Mode, NodeState
from koordlet.model.plan import Setting, Wishes
from koordlet.model.pod import Pod


def decide(pod: Pod, node: NodeState) -> Wishes:
    wishes = Wishes()
    options = node.options
    nodes, reason = _nodes(node.ledger[pod.uid], node) if pod.uid in node.ledger else (NO_CPUS, "")
    for container in pod.containers.values() if nodes else ():
        withheld = ""
        if container.requested.get(Knob.CPUSET_MEMS):
            withheld = "the kubelet's memory manager has chosen"
        elif not container.is_new and container.spec.get(Knob.CPUSET_MEMS) != nodes:
            withheld = "the container was already running, and its memory may be elsewhere"
            is_ours = Knob.CPUSET_MEMS not in (*options.ceded, *node.host.missing)
            if is_ours and options.gates.allow(Feature.NUMA_MEMORY.gate):
                wishes.missed.append((container.id, f"{Knob.CPUSET_MEMS}={nodes}"))
        setting = Setting(Knob.CPUSET_MEMS, nodes, Feature.NUMA_MEMORY, reason, withheld)
        wishes.add(container.id, setting)
    return wishes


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
