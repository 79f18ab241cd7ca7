"""The CPUs, memory and devices that no pod in the ledger holds."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.api.cpuset import CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import WHOLE
from koordlet.api.placement import ExclusivePolicy
from koordlet.model.device import Device
from koordlet.model.node import NodeState
from koordlet.sched.device_requests import describe

UNLIKE = "is shared by pods with another gpu-isolation-provider"
_MOST_LISTED = 16  # keeps a refusal within the size of a Kubernetes event


@dataclass(frozen=True, slots=True)
class Zone:
    """A NUMA node that has CPUs. Nodes with memory alone are slow, and are never allocated."""

    id: int
    socket: int
    cpus: CpuSet  # free ones
    capacity: Mapping[str, int]
    used: Mapping[str, int]

    def left(self, resource: str) -> int:
        return max(self.capacity.get(resource, 0) - self.used.get(resource, 0), 0)


class FreeResources:
    def __init__(self, node: NodeState, *, is_isolated: bool | None = None) -> None:
        """Add up the ledger.

        `is_isolated` says whether the new pod uses HAMi-core. If it is None, the pod may share a
        card with either kind of pod.
        """
        self.node = node
        self.topology = node.host.topology
        balanced = node.pools.shared - node.host.isolated
        self.cpus = balanced - node.pools.kubelet_reserved
        self.spare_cpus = max(len(balanced) - node.options.min_shared_cpus, 0)
        self.used: dict[tuple[DeviceType, str], Counter[str]] = defaultdict(Counter)  # by device
        # Cards used by the other kind of pod. One without HAMi-core can take an isolated pod's
        # memory, so the two kinds do not mix.
        self.unlike_cards: set[str] = set()
        self.taken_vfs: set[str] = set()
        self.used_switches: set[tuple[DeviceType, str]] = set()
        self.used_nodes: set[tuple[DeviceType, int]] = set()
        self.closed_switches: set[tuple[DeviceType, str]] = set()

        shares: dict[int, dict[str, int]] = defaultdict(dict)
        for allocation in node.ledger.values():
            for zone, share in allocation.numa.items():
                total = shares[zone]
                for name, amount in share.items():
                    if name != keys.CPU or not allocation.cpus:  # pinned CPUs count by themselves
                        total[name] = total.get(name, 0) + amount
            for grant in allocation.devices:
                if device := node.inventory.find(grant.type, grant.id, grant.minor):
                    self.used[device.type, device.id].update(grant.resources)
                    if grant.type is DeviceType.GPU and is_isolated is (not allocation.is_isolated):
                        self.unlike_cards.add(device.id)
                    self.taken_vfs.update(grant.vfs)
                    self.used_switches.add((device.type, device.switch))
                    self.used_nodes.add((device.type, device.node))
                    if grant.whole_switch:
                        self.closed_switches.add((device.type, device.switch))
        for by_zone in node.kubelet_memory.pods.values():
            for zone, amounts in by_zone.items():
                for name, amount in amounts.items():
                    shares[zone][name] = shares[zone].get(name, 0) + amount
        self.zones = {zone: self._zone(zone, shares[zone]) for zone in self.topology.nodes}

    def _zone(self, zone: int, used: dict[str, int]) -> Zone:
        pools = self.node.pools
        cpus = self.topology.nodes[zone] - self.node.host.isolated
        pinnable = (cpus & pools.pinnable) - pools.kubelet_reserved
        free = cpus & self.cpus
        memory = self.topology.resources.get(zone, {})
        # Unless the node says otherwise, reclaimed work may fill the zone once over.
        capacity = {
            **dict.fromkeys(keys.ANY_CPU, len(cpus & pools.best_effort) * 1000),
            **dict.fromkeys(
                keys.ANY_MEMORY if keys.MEMORY in memory else (), memory.get(keys.MEMORY, 0)
            ),
            **memory,
            keys.CPU: self.millis(len(pinnable)),
        }
        used[keys.CPU] = used.get(keys.CPU, 0) + capacity[keys.CPU] - self.millis(len(free))
        return Zone(zone, self.topology.socket_of_node[zone], free, capacity, used)

    def millis(self, cpus: int) -> int:
        """Return the millicores that so many pinned CPUs are charged."""
        return math.ceil(cpus * 1000 * self.node.policy.cpu_amplification)

    def repelled(self, policy: ExclusivePolicy) -> CpuSet:
        """Return the CPUs of the cores or NUMA nodes used by pods with this exclusive policy."""
        if policy is ExclusivePolicy.NONE:
            return CpuSet()
        held = CpuSet.union(a.cpus for a in self.node.ledger.values() if a.repels is policy)
        groups = self.topology.cores if policy is ExclusivePolicy.CORE else self.topology.nodes
        return CpuSet.union(group for group in groups.values() if group.mask & held.mask)

    def tenancy(self) -> tuple[CpuSet, CpuSet]:
        """Return the NUMA nodes with only single-node cpusets, and those with a wider cpuset."""
        single = spanned = 0
        for allocation in self.node.ledger.values():
            if allocation.cpus:
                nodes = self.topology.nodes_of(allocation.cpus)
                if len(nodes) > 1:
                    spanned |= nodes.mask
                else:
                    single |= nodes.mask
        return CpuSet(single & ~spanned), CpuSet(spanned)

    def is_unused(self, device: Device) -> bool:
        return (device.type, device.id) not in self.used

    def left_on(self, device: Device) -> Mapping[str, int]:
        if self.is_unused(device):
            return device.resources
        used = self.used[device.type, device.id]
        return {name: max(amount - used[name], 0) for name, amount in device.resources.items()}

    def has_room(self, device: Device, charge: Mapping[str, int]) -> bool:
        if device.type is DeviceType.GPU and device.id in self.unlike_cards:
            return False
        left = self.left_on(device)
        is_whole_card = charge.get(keys.GPU_RATIO) == WHOLE
        return (self.is_unused(device) or not is_whole_card) and all(
            amount <= left.get(name, 0) for name, amount in charge.items()
        )

    # --- For refusals ---

    def describe_zones(self, resources: Mapping[str, int], pinned: bool) -> str:
        parts = []
        for zone in list(self.zones.values())[:_MOST_LISTED]:
            left = describe({name: zone.left(name) for name in resources})
            cpus = f"{len(zone.cpus)} CPUs" + (f" ({zone.cpus})" if zone.cpus else "")
            facts = [cpus, left] if pinned else [left]
            parts.append(f"NUMA node {zone.id} has {', '.join(filter(None, facts))}")
        return "; ".join(parts)

    def describe_devices(self, kind: DeviceType) -> str:
        devices = self.node.inventory.by_type[kind]
        if not devices:
            return "; ".join((f"this node has no {kind.upper()}", *self.node.inventory.warnings))
        states: dict[str, list[int]] = {}
        for device in devices[:_MOST_LISTED]:
            states.setdefault(self._state(device), []).append(device.minor)
        return "; ".join(f"{kind.upper()} {CpuSet.of(m)} {state}" for state, m in states.items())

    def _state(self, device: Device) -> str:
        if device.obstacle:
            return device.obstacle
        left = self.left_on(device)
        if not left.get(keys.GPU_RATIO, any(left.values())):
            return "is taken"
        if device.id in self.unlike_cards:
            return UNLIKE
        state = "is free" if self.is_unused(device) else f"has {describe(left)} left"
        if device.vfs:
            state += f" with {sum(vf.bus_id not in self.taken_vfs for vf in device.vfs)} VFs"
        return state + (f" on NUMA node {device.node}" if device.node >= 0 else "")
