"""The device annotations of a pod, and the Device object's spec."""

from enum import StrEnum
from typing import Annotated, Any, cast

from msgspec import Meta, defstruct, field

from koordlet.api.device_types import DeviceType
from koordlet.api.parsing.decode import Shape
from koordlet.api.quantity import Amounts, Quantity
from koordlet.api.selector import Selector

Minor = Annotated[int, Meta(ge=0, le=4095)]
WHOLE = 100


def _field_per_type(annotation: Any, default: object) -> type[Shape]:
    """Make a base class for a JSON object that has one key for each device type."""
    fields = [(kind.value, annotation, default) for kind in DeviceType]
    return cast(type[Shape], defstruct("ByDeviceType", fields, bases=(Shape,), frozen=True))


# --- Requests ---


class Strategy(StrEnum):
    APPLY_FOR_ALL = "ApplyForAll"
    REQUESTS_AS_COUNT = "RequestsAsCount"


class DeviceExclusive(StrEnum):
    DEVICE = "DeviceLevel"
    SWITCH = "PCIeLevel"


class Scope(StrEnum):
    """A level of the machine's topology. They are listed from the smallest to the largest."""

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


class Hints(_field_per_type(Hint, Hint())):  # type: ignore[misc]
    """The device-allocate-hint annotation."""

    def of(self, kind: DeviceType) -> Hint:
        hint: Hint = getattr(self, kind)
        return hint


class JointScope(StrEnum):
    SAME_SWITCH = "SamePCIe"


class Joint(Shape, frozen=True):
    """The device-joint-allocate annotation: device types to allocate near each other."""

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


class DeviceAllocated(_field_per_type(tuple[AllocatedDevice, ...], ())):  # type: ignore[misc]
    """The device-allocated annotation."""

    def of(self, kind: DeviceType) -> tuple[AllocatedDevice, ...]:
        devices: tuple[AllocatedDevice, ...] = getattr(self, kind)
        return devices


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
