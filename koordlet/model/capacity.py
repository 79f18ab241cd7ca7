"""A node's CPU and memory: from the Node object, or on a bare host from the machine."""

from koordlet.api import keys
from koordlet.model.node import NodeState


def capacity(resource: str, node: NodeState) -> int:
    """Return the node's capacity, in millicores or bytes."""
    if listed := node.listing.capacity.get(resource):
        return listed
    topology = node.host.topology
    if resource == keys.CPU:
        return 1000 * len(topology.cpus)
    sizes = (size for amounts in topology.resources.values() for size in amounts.values())
    return node.host.memory_bytes or sum(sizes)


def reserved(resource: str, node: NodeState) -> int:
    """Return what the kubelet or the Node's annotation reserves, whichever is more."""
    reservation = node.policy.reservation
    status = node.listing
    annotated = reservation.resources.get(resource, 0)
    if resource == keys.CPU and reservation.reserved_cpus:
        annotated = 1000 * len(reservation.reserved_cpus)
    total = status.capacity.get(resource, 0)
    return max(total - status.allocatable.get(resource, total), annotated)


def allocatable(resource: str, node: NodeState) -> int:
    computed = max(capacity(resource, node) - reserved(resource, node), 0)
    return node.listing.allocatable.get(resource, computed)


def normalization_ratio(node: NodeState) -> float | None:
    """Return this CPU's speed relative to the cluster's usual one. None if normalization is off."""
    policy = node.policy.normalization
    cpu = node.host.cpu_info
    if not policy.enable:
        return None
    ratios = (policy.ratio_model or {}).get(cpu.model)
    model_ratio = ratios and ratios.when(node.host.topology.threads_per_core > 1, cpu.turbo)
    return round(model_ratio or policy.default_ratio or 1, 2)
