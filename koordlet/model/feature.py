"""The features that own settings."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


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
    CPU_PROTECTION = "CPUProtection"
    MEMORY_PROTECTION = "MemoryProtection"
    DISK_PROTECTION = "DiskProtection"
    NETWORK_PROTECTION = "NetworkProtection"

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
    """Whether a feature can work on this node, whether it is on, and whether it is acting now."""

    feature: str
    mechanism: str = ""
    reason: str = ""  # why it is not enforced
    remedy: str = ""
    is_only_off: bool = False  # the node could have it, and `reason` says what has it off
    action: str = ""  # what it is doing now

    @classmethod
    def off(cls, feature: str, mechanism: str, reason: str, remedy: str = "") -> Self:
        return cls(feature, mechanism, reason, remedy, is_only_off=True)

    @property
    def available(self) -> bool:
        return self.is_only_off or not self.reason

    @property
    def enforced(self) -> bool:
        """It is available, and on."""
        return not self.reason

    @property
    def acting(self) -> bool:
        return self.enforced and bool(self.action)
