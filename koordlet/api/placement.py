"""The policies by which a pod or a node has CPUs and NUMA nodes chosen."""

from enum import StrEnum

from koordlet.api.parsing.decode import Shape, parse_choice


class BindPolicy(StrEnum):
    DEFAULT = "Default"
    FULL_CORES = "FullPCPUs"
    SPREAD = "SpreadByPCPUs"
    CONSTRAINED_BURST = "ConstrainedBurst"  # binds nothing


class NodeBindPolicy(StrEnum):
    NONE = "None"
    FULL_CORES = "FullPCPUsOnly"
    SPREAD = "SpreadByPCPUs"


class ExclusivePolicy(StrEnum):
    """What a pod prefers not to share with other pods that have the same policy."""

    NONE = "None"
    CORE = "PCPULevel"
    NUMA_NODE = "NUMANodeLevel"


class NumaPolicy(StrEnum):
    NONE = "None"
    BEST_EFFORT = "BestEffort"
    RESTRICTED = "Restricted"
    SINGLE_NODE = "SingleNUMANode"

    @classmethod
    def parse(cls, value: object) -> "NumaPolicy":
        """Parse a policy, also as the kubelet and a NodeResourceTopology write it.

        Examples are "single-numa-node" and "SingleNUMANodePodLevel".
        """
        name = str(value).replace("-", "").removesuffix("PodLevel").removesuffix("ContainerLevel")
        return parse_choice(name, cls)

    @property
    def is_strict(self) -> bool:
        return self is NumaPolicy.RESTRICTED or self is NumaPolicy.SINGLE_NODE


class Strictness(StrEnum):
    REQUIRED = "Required"
    PREFERRED = "Preferred"


class Scoring(StrEnum):
    LEAST_ALLOCATED = "LeastAllocated"
    MOST_ALLOCATED = "MostAllocated"

    @classmethod
    def parse(cls, value: object) -> "Scoring":
        evenly = str(value).lower() == "distributeevenly"
        return cls.LEAST_ALLOCATED if evenly else parse_choice(value, cls)


class ResourceSpec(Shape, frozen=True):
    required_cpu_bind_policy: BindPolicy | None = None
    preferred_cpu_bind_policy: BindPolicy | None = None
    preferred_cpu_exclusive_policy: ExclusivePolicy = ExclusivePolicy.NONE


class NumaSpec(Shape, frozen=True):
    numa_topology_policy: NumaPolicy = NumaPolicy.NONE
    single_numa_node_exclusive: Strictness | None = None
