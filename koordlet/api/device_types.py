"""The types of device that koordlet allocates.

One member of `DeviceType` declares a type. Resource names, the device-allocate-hint and
device-allocated annotations, discovery, the allocator, the Node's resources, injection, the
pod-resources API and the commands all follow from it.

A pod requests a percentage of one device, or a multiple of 100 for several whole ones. Only GPUs
have further resources and rules, which are in sched/gpus.py, sched/shares.py and qos/devices/.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceDefinition:
    """Everything that is particular to one type of device."""

    name: str  # one lower-case word, used in annotations, the Device object and the ledger
    resource: str  # the extended resource, of which a whole device has 100
    # The feature gate that switches allocation and injection off. `doctor` lists it as a feature.
    gate: str = ""
    # The device files that a container needs once, beside those of its own devices.
    control_files: tuple[str, ...] = ()
    # A pattern below /sys that matches one character device for each device. Each match's name
    # ends in that device's minor. GPUs and RDMA NICs have their own discovery, in host/devices/.
    sysfs_glob: str = ""


class DeviceType(StrEnum):
    """A type of device. As a string it is the name in its definition."""

    definition: DeviceDefinition

    def __new__(cls, definition: DeviceDefinition) -> Self:
        member = str.__new__(cls, definition.name)
        member._value_ = definition.name
        member.definition = definition
        return member

    # Koordinator gives this type to every accelerator. Its control files depend on the vendor.
    GPU = DeviceDefinition(name="gpu", resource="koordinator.sh/gpu", gate="GPUEnvInject")
    RDMA = DeviceDefinition(
        name="rdma",
        resource="koordinator.sh/rdma",
        gate="RDMADeviceInject",
        control_files=("/dev/infiniband/rdma_cm",),
    )
    FPGA = DeviceDefinition(name="fpga", resource="koordinator.sh/fpga")


# The types that have one resource, and no allocation rules of their own.
GENERIC_TYPES: tuple[DeviceType, ...] = tuple(
    kind for kind in DeviceType if kind is not DeviceType.GPU
)
