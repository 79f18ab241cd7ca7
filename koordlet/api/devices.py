"""Devices: how pods ask for them, what they were given, and the Device object's spec."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, field

from koordlet.api.parsing.decode import Shape
from koordlet.api.quantity import Amounts, Quantity
from koordlet.api.selector import Selector

Minor = Annotated[int, Meta(ge=0, le=4095)]
WHOLE = 100


class DeviceType(StrEnum):
    GPU = "gpu"  # and any other accelerator
    RDMA = "rdma"
    FPGA = "fpga"


# --- Asking ---


class Strategy(StrEnum):
    APPLY_FOR_ALL = "ApplyForAll"
    REQUESTS_AS_COUNT = "RequestsAsCount"


class DeviceExclusive(StrEnum):
    DEVICE = "DeviceLevel"
    SWITCH = "PCIeLevel"


class Scope(StrEnum):
    """Deepest first."""

    DEVICE = "Device"
    SWITCH = "PCIe"
    NUMA_NODE = "NUMANode"
    MACHINE = "Node"


class Hint(Shape, frozen=True):
    selector: Selector | None = None
    vf_selector: Selector | None = None  # if present, even empty, each device also gives a VF
    allocate_strategy: Strategy | None = None
    exclusive_policy: DeviceExclusive | None = None
    required_topology_scope: Scope = Scope.MACHINE


class Hints(Shape, frozen=True):
    gpu: Hint = field(default_factory=Hint)
    rdma: Hint = field(default_factory=Hint)
    fpga: Hint = field(default_factory=Hint)


class JointScope(StrEnum):
    SAME_SWITCH = "SamePCIe"


class Joint(Shape, frozen=True):
    device_types: tuple[DeviceType, ...] = ()
    required_scope: JointScope | None = None


class PartitionChoice(StrEnum):
    BEST_EFFORT = "BestEffort"
    RESTRICTED = "Restricted"  # only partitions with the highest score


class PartitionSpec(Shape, frozen=True):
    allocate_policy: PartitionChoice = PartitionChoice.BEST_EFFORT
    ring_bus_bandwidth: Quantity | None = None  # a minimum


class IsolationProvider(StrEnum):
    HAMI_CORE = "HAMi-core"


# --- Results ---


class VfName(Shape, frozen=True):
    bus_id: str
    minor: int = 0


class Extension(Shape, frozen=True):
    vfs: tuple[VfName, ...] = ()


class AllocatedDevice(Shape, frozen=True):
    minor: Minor = 0
    id: str = ""
    resources: Amounts = field(default_factory=Amounts)
    extension: Extension = field(default_factory=Extension)


class DeviceAllocated(Shape, frozen=True):
    gpu: tuple[AllocatedDevice, ...] = ()
    rdma: tuple[AllocatedDevice, ...] = ()
    fpga: tuple[AllocatedDevice, ...] = ()


# --- The Device object ---


class DevicePlace(Shape, frozen=True):
    socket_id: int = -1
    node_id: int = -1
    pcie_id: str = ""
    bus_id: str = ""


class VfGroup(Shape, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    vfs: tuple[VfName, ...] = ()


class Condition(Shape, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""


class DeviceInfo(Shape, frozen=True):
    type: DeviceType
    id: str = ""
    minor: Minor = 0
    module_id: int | None = None
    health: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    resources: Amounts = field(default_factory=Amounts)
    conditions: tuple[Condition, ...] = ()
    topology: DevicePlace | None = None
    vf_groups: tuple[VfGroup, ...] = ()


class DeviceSpec(Shape, frozen=True):
    devices: tuple[DeviceInfo, ...] = ()
