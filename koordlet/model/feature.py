"""The features that own settings."""

from dataclasses import dataclass
from enum import StrEnum


class Feature(StrEnum):
    BATCH_RESOURCE = "BatchResource"
    MID_RESOURCE = "MidResource"
    CPUSET = "CPUSetAllocator"
    BE_WEIGHT = "BECPUWeight"
    BE_IDLE = "BESchedIdle"
    NUMA_MEMORY = "NUMAMemory"
    GPU = "GPUEnvInject"
    GPU_ISOLATION = "GPUIsolation"
    RDMA = "RDMADeviceInject"
    GROUP_IDENTITY = "GroupIdentity"
    CORE_SCHED = "CoreSched"
    SUPPRESSION = "BECPUSuppress"
    BURST = "CPUBurst"
    NORMALIZATION = "CPUNormalization"
    MEMORY = "CgroupReconcile"
    OOM_SCORE = "OOMScoreAdj"
    COLD_RECLAIM = "ColdMemoryReclaim"
    CLASS_CACHE = "RdtResctrl"
    OWN_CACHE = "Resctrl"
    BLOCK_IO = "BlkIOReconcile"
    SYSTEM = "SystemConfig"
    APPLICATIONS = "HostApplications"
    NETWORK = "TCNetworkQoS"
    TERWAY = "TerwayQoS"

    @property
    def gates(self) -> tuple[str, ...]:
        """All must be on: that of Koordinator's nearest feature, and ours if it is new."""
        return _GATES.get(self) or (self.value,)

    @property
    def gate(self) -> str:
        return self.gates[0]


RECLAIMED = (Feature.BATCH_RESOURCE, Feature.MID_RESOURCE)  # these give pods their own limits
_GATES = {
    Feature.MID_RESOURCE: ("BatchResource", "MidResource"),
    Feature.BE_WEIGHT: ("GroupIdentity", "BECPUWeight"),
    Feature.BE_IDLE: ("CoreSched",),
    Feature.NUMA_MEMORY: ("CPUSetAllocator",),
    Feature.GPU_ISOLATION: ("GPUEnvInject",),
}


@dataclass(frozen=True, slots=True)
class FeatureStatus:
    """Whether a feature works on this node, and if not, why not and what would help."""

    feature: str
    mechanism: str = ""
    reason: str = ""
    remedy: str = ""

    @property
    def enforced(self) -> bool:
        return not self.reason
