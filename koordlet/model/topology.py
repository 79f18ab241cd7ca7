"""A machine's CPUs, caches and NUMA nodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from koordlet.api.cpuset import NO_CPUS, CpuSet


@dataclass(frozen=True, slots=True)
class Cpu:
    """One hardware thread."""

    id: int
    core: int  # unique across the machine
    socket: int
    node: int  # NUMA node
    l3: int = 0  # CPUs with the same number share a last-level cache


@dataclass(frozen=True, slots=True)
class CpuInfo:
    model: str = ""
    vendor: str = ""
    turbo: bool = False
    l3_mask: str = ""  # resctrl's, in hexadecimal


@dataclass(frozen=True)
class Topology:
    cpus: tuple[Cpu, ...]  # online ones, by id
    # Memory and huge pages by NUMA node, including nodes that have no CPUs.
    resources: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    isolated: CpuSet = NO_CPUS  # by the kernel's `isolcpus`

    @cached_property
    def online(self) -> CpuSet:
        return CpuSet.of(cpu.id for cpu in self.cpus)

    @cached_property
    def by_id(self) -> dict[int, Cpu]:
        return {cpu.id: cpu for cpu in self.cpus}

    @cached_property
    def in_physical_order(self) -> list[int]:
        ordered = sorted(self.cpus, key=lambda cpu: (cpu.socket, cpu.node, cpu.core))
        return [cpu.id for cpu in ordered]

    @cached_property
    def cores(self) -> dict[int, CpuSet]:
        return self._groups(lambda cpu: cpu.core)

    @cached_property
    def l3s(self) -> dict[int, CpuSet]:
        return self._groups(lambda cpu: cpu.l3)

    @cached_property
    def nodes(self) -> dict[int, CpuSet]:
        """Return the CPUs of each NUMA node that has any."""
        return self._groups(lambda cpu: cpu.node)

    @cached_property
    def sockets(self) -> dict[int, CpuSet]:
        return self._groups(lambda cpu: cpu.socket)

    @cached_property
    def socket_of_node(self) -> dict[int, int]:
        return {cpu.node: cpu.socket for cpu in reversed(self.cpus)}

    @cached_property
    def threads_per_core(self) -> int:
        """Return the most threads that any core has."""
        return max(map(len, self.cores.values()))

    def nodes_of(self, cpus: CpuSet) -> CpuSet:
        return CpuSet.of(
            node for node, node_cpus in self.nodes.items() if node_cpus.mask & cpus.mask
        )

    def cpus_of(self, nodes: CpuSet) -> CpuSet:
        return CpuSet.union(cpus for node, cpus in self.nodes.items() if node in nodes)

    def _groups(self, key: Callable[[Cpu], int]) -> dict[int, CpuSet]:
        masks: dict[int, int] = {}
        for cpu in self.cpus:
            masks[key(cpu)] = masks.get(key(cpu), 0) | 1 << cpu.id
        return {name: CpuSet(masks[name]) for name in sorted(masks)}
