"""The kubelet's configuration, and what its resource managers have allocated."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.placement import NumaPolicy


@dataclass(frozen=True, slots=True)
class KubeletCpus:
    """The CPUs that the kubelet's CPU manager has allocated."""

    shared: CpuSet = NO_CPUS  # the rest; empty unless its policy is `static`
    pinned: Mapping[str, Mapping[str, CpuSet]] = field(default_factory=dict)  # by UID, then name

    def of_pod(self, uid: str) -> CpuSet:
        return CpuSet.union(self.pinned.get(uid, {}).values())


@dataclass(frozen=True, slots=True)
class KubeletMemory:
    """The memory that the kubelet's memory manager has allocated, under its `Static` policy."""

    # Bytes of memory and of huge pages, by UID and then by NUMA node.
    pods: Mapping[str, Mapping[int, Mapping[str, int]]] = field(default_factory=dict)

    def nodes_of(self, uid: str) -> CpuSet:
        return CpuSet.of(self.pods.get(uid, ()))


@dataclass(frozen=True, slots=True)
class KubeletConfig:
    numa_policy: NumaPolicy = NumaPolicy.NONE
    numa_per_pod: bool = False
    static_cpus: bool = False
    full_cores_only: bool = False
    reserved_cpus: CpuSet = NO_CPUS
    reserved_millis: int = 0  # the static policy reserves the first cores, if there is no list


@dataclass(frozen=True, slots=True)
class PluginDevices:
    """The devices that device plugins serve and have allocated, by the plugins' own ids."""

    served: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by resource
    given: Mapping[str, Mapping[str, frozenset[str]]] = field(default_factory=dict)  # by UID
    nodes: Mapping[str, CpuSet] = field(default_factory=dict)  # NUMA nodes by UID, if reported
