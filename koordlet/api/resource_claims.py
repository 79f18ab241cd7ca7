"""The parts of ResourceClaims, ResourceSlices and DeviceClasses that koordlet reads."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, field

from koordlet.api.errors import InputError
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.quantity import Quantity

MOST_DEVICES_IN_CLAIM = 32
MOST_DEVICES_IN_SLICE = 128

ClaimKey = tuple[str, str]  # a namespace and a name

if TYPE_CHECKING:
    _Amount = int  # which is what a Quantity is parsed into
else:
    _Amount = Quantity


# --- What is asked for ---


class _Cel(Shape, frozen=True):
    expression: str


class DeviceSelector(Shape, frozen=True):
    cel: _Cel


class AllocationMode(StrEnum):
    EXACT_COUNT = "ExactCount"
    ALL = "All"


class _CapacityRequests(Shape, frozen=True):
    requests: dict[str, Quantity] = field(default_factory=dict)


class ExactRequest(Shape, frozen=True):
    device_class_name: str
    name: str = ""  # only an alternative in `firstAvailable` has one
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: AllocationMode = AllocationMode.EXACT_COUNT
    count: Annotated[int, Meta(ge=0)] = 1
    admin_access: bool = False
    capacity: _CapacityRequests = field(default_factory=_CapacityRequests)


class ClaimRequest(Shape, frozen=True):
    name: str
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.exactly) == bool(self.first_available):
            raise InputError("expected either exactly or firstAvailable, as in resource.k8s.io/v1")

    @property
    def alternatives(self) -> tuple[ExactRequest, ...]:
        return (self.exactly,) if self.exactly else self.first_available


class ClaimConstraint(Shape, frozen=True):
    requests: tuple[str, ...] = ()  # empty for all of them
    match_attribute: str = ""
    distinct_attribute: str = ""

    @property
    def attribute(self) -> str:
        return self.match_attribute or self.distinct_attribute


class _Opaque(Shape, frozen=True):
    driver: str
    parameters: Any = None


class ClaimConfig(Shape, frozen=True):
    source: str = ""  # in an allocation: FromClaim or FromClass
    requests: tuple[str, ...] = ()
    opaque: _Opaque | None = None


class _ClaimedDevices(Shape, frozen=True):
    requests: tuple[ClaimRequest, ...] = ()
    constraints: tuple[ClaimConstraint, ...] = ()
    config: tuple[ClaimConfig, ...] = ()


class ClaimSpec(Shape, frozen=True):
    devices: _ClaimedDevices = field(default_factory=_ClaimedDevices)


# --- What the scheduler has allocated ---


class ClaimResult(Shape, frozen=True):
    request: str  # "request" or "request/alternative"
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    consumed_capacity: dict[str, _Amount] = field(default_factory=dict)  # empty if it is whole


class _AllocatedDevices(Shape, frozen=True):
    results: tuple[ClaimResult, ...] = ()
    config: tuple[ClaimConfig, ...] = ()


class ClaimAllocation(Shape, frozen=True):
    devices: _AllocatedDevices = field(default_factory=_AllocatedDevices)

    @classmethod
    def of(cls, results: list[ClaimResult], spec: ClaimSpec) -> "ClaimAllocation":
        return cls(_AllocatedDevices(tuple(results), spec.devices.config))


class _Consumer(Shape, frozen=True):
    name: str = ""
    uid: str = ""
    resource: str = "pods"


class ClaimStatus(Shape, frozen=True):
    allocation: ClaimAllocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()


class _Identity(Shape, frozen=True):
    name: str = ""
    namespace: str = "default"
    uid: str = ""


class ResourceClaim(Shape, frozen=True):
    metadata: _Identity = field(default_factory=_Identity)
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)

    @property
    def key(self) -> ClaimKey:
        return self.metadata.namespace, self.metadata.name

    @property
    def results(self) -> tuple[ClaimResult, ...]:
        return self.status.allocation.devices.results if self.status.allocation else ()

    @property
    def pods(self) -> dict[str, str]:
        """Return the names of the pods that it is reserved for, by UID."""
        return {one.uid: one.name for one in self.status.reserved_for if one.resource == "pods"}


# --- What is on offer ---


class _Range(Shape, frozen=True):
    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class _RequestPolicy(Shape, frozen=True):
    default: Quantity | None = None
    valid_range: _Range = field(default_factory=_Range)
    valid_values: tuple[Quantity, ...] = ()


class DeviceCapacity(Shape, frozen=True):
    value: Quantity
    request_policy: _RequestPolicy = field(default_factory=_RequestPolicy)


class _Attribute(Shape, frozen=True):
    string: str | None = None
    version: str | None = None
    number: int | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")

    @property
    def value(self) -> str | int | bool:
        given = (self.string, self.version, self.number, self.truth)
        return next((value for value in given if value is not None), "")


class SliceDevice(Shape, frozen=True):
    name: str
    attributes: dict[str, _Attribute] = field(default_factory=dict)
    capacity: dict[str, DeviceCapacity] = field(default_factory=dict)
    allow_multiple_allocations: bool = False


class _Pool(Shape, frozen=True):
    name: str
    generation: int = 0


class SliceSpec(Shape, frozen=True):
    driver: str
    pool: _Pool
    node_name: str = ""
    devices: tuple[SliceDevice, ...] = ()


class DeviceClassSpec(Shape, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()


def full_name(driver: str, name: str) -> str:
    """An attribute or a capacity without a domain has its driver's."""
    return name if "/" in name else f"{driver}/{name}"


def read_claim(obj: Mapping[str, Any]) -> ResourceClaim:
    return decode(obj, ResourceClaim)


def read_slice(obj: Mapping[str, Any]) -> SliceSpec:
    return decode(obj.get("spec") or {}, SliceSpec, path="spec")


def read_device_class(obj: Mapping[str, Any]) -> DeviceClassSpec:
    return decode(obj.get("spec") or {}, DeviceClassSpec, path="spec")
