"""Divide the node's CPUs into pools."""

import math
from collections.abc import Mapping
from itertools import islice

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.model.node import NodeState, Pools


def divide(node: NodeState) -> Pools:
    cpus = node.host.cpus
    system = node.policy.system
    reserved = reserved_cpus(node)
    kubelet = CpuSet.union(cpus for pod in node.kubelet.pinned.values() for cpus in pod.values())
    if node.kubelet.shared:
        kubelet |= cpus - node.kubelet.shared
    set_aside = {
        "reserved": reserved,
        "system": system.cpuset if system.cpuset_exclusive else NO_CPUS,
        "pinned by the kubelet": kubelet,
    }
    pinnable = cpus - CpuSet.union(set_aside.values())

    held = [
        allocation
        for uid, allocation in node.ledger.items()
        if allocation.cpus and uid not in node.kubelet.pinned
    ]
    pinned = pinnable & CpuSet.union(allocation.cpus for allocation in held)
    exclusive = pinnable & CpuSet.union(
        allocation.cpus for allocation in held if allocation.exclusive
    )
    last_resorts = (cpus - kubelet - pinned, cpus - kubelet - exclusive)
    config = node.kubelet_config
    return Pools(
        shared=pinnable - pinned,
        best_effort=pinnable - exclusive,
        reserved=reserved,
        system=system.cpuset & cpus,
        kubelet=kubelet,
        kubelet_reserved=config.reserved_cpus or _first_cores(node, config.reserved_millis),
        pinnable=pinnable,
        last_resort=next(filter(node.host.can_balance, last_resorts), cpus),
        shared_reason=_describe(cpus, {**set_aside, "pinned to pods": pinned}),
        best_effort_reason=_describe(cpus, {**set_aside, "pinned to LSE pods": exclusive}),
    )


def reserved_cpus(node: NodeState) -> CpuSet:
    """Return the CPUs that the node's reservation names, or else enough of the first cores."""
    reservation = node.policy.reservation
    if reservation.reserved_cpus:
        return reservation.reserved_cpus & node.host.cpus
    return _first_cores(node, reservation.resources.get(keys.CPU, 0))


def _first_cores(node: NodeState, millis: int) -> CpuSet:
    if not millis:
        return NO_CPUS
    cpus = node.host.cpus
    usable = (cpu for cpu in node.host.topology.in_physical_order if cpu in cpus)
    return CpuSet.of(islice(usable, math.ceil(millis / 1000)))


def node_warnings(node: NodeState) -> list[str]:
    """Warn of CPUs that the node's annotations name and the machine lacks."""
    named = {
        keys.NODE_RESERVATION: node.policy.reservation.reserved_cpus,
        keys.SYSTEM_QOS_RESOURCE: node.policy.system.cpuset,
    }
    online = node.host.topology.online
    return [
        f"annotation {key}: this node has no CPUs {cpus - online}; it has {online}"
        for key, cpus in named.items()
        if cpus - online
    ]


def _describe(cpus: CpuSet, taken: Mapping[str, CpuSet]) -> str:
    parts = [f"{some & cpus} ({why})" for why, some in taken.items() if some & cpus]
    return f"CPUs {cpus} less {', '.join(parts)}" if parts else "all CPUs"
