"""How much CPU and memory a node has. The Node object knows best; a bare host has none."""

from koordlet.api import keys
from koordlet.model.node import NodeState


def capacity(resource: str, node: NodeState) -> int:
    """Millicores or bytes."""
    if listed := node.listing.capacity.get(resource):
        return listed
    topology = node.host.topology
    if resource == keys.CPU:
        return 1000 * len(topology.cpus)
    sizes = (size for own in topology.resources.values() for size in own.values())
    return node.host.memory_bytes or sum(sizes)


def reserved(resource: str, node: NodeState) -> int:
    """By the kubelet or by the Node's annotation, whichever is more."""
    reservation = node.policy.reservation
    listing = node.listing
    annotated = reservation.resources.get(resource, 0)
    if resource == keys.CPU and reservation.reserved_cpus:
        annotated = 1000 * len(reservation.reserved_cpus)
    whole = listing.capacity.get(resource, 0)
    return max(whole - listing.allocatable.get(resource, whole), annotated)


def allocatable(resource: str, node: NodeState) -> int:
    own = max(capacity(resource, node) - reserved(resource, node), 0)
    return node.listing.allocatable.get(resource, own)


def normalization_ratio(node: NodeState) -> float | None:
    """How fast this CPU is beside the cluster's usual one. None if normalization is off."""
    policy = node.policy.normalization
    cpu = node.host.cpu_info
    if not policy.enable:
        return None
    ratios = (policy.ratio_model or {}).get(cpu.model)
    own = ratios and ratios.when(node.host.topology.threads_per_core > 1, cpu.turbo)
    return round(own or policy.default_ratio or 1, 2)
