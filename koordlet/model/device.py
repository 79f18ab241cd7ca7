"""A node's GPUs, NICs and other devices."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from koordlet.api import keys
from koordlet.api.device_types import GENERIC_TYPES, DeviceType
from koordlet.api.devices import WHOLE
from koordlet.api.dra import DRIVER_OF, OWN_DRIVERS
from koordlet.api.partitions import Partition

NVIDIA = "nvidia"
NVIDIA_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
NO_CARDS = "void"  # with this value of the variable, NVIDIA's runtime acts as plain runc
NVIDIA_CONTROL = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
TMPFS = "tmpfs"
IN_MIG_MODE = "is in MIG mode"  # why such a card is withheld
ANYWHERE = -1  # the NUMA node of a device that is as near to one as to any other

# What a whole device has, beside a GPU's memory in bytes.
WHOLE_DEVICE: Mapping[DeviceType, Mapping[str, int]] = {
    DeviceType.GPU: {keys.GPU_CORE: WHOLE, keys.GPU_RATIO: WHOLE},
    **{kind: {kind.definition.resource: WHOLE} for kind in GENERIC_TYPES},
}


@dataclass(frozen=True, slots=True)
class DeviceFile:
    """A character device. On a node that is only described, its numbers are not known."""

    path: str
    major: int = 0
    minor: int = 0


@dataclass(frozen=True, slots=True)
class Mount:
    source: str  # a path on the host, or TMPFS
    destination: str
    read_only: bool


class HookStage(StrEnum):
    PRESTART = "prestart"
    CREATE_RUNTIME = "createRuntime"
    CREATE_CONTAINER = "createContainer"
    START_CONTAINER = "startContainer"
    POSTSTART = "poststart"
    POSTSTOP = "poststop"


@dataclass(frozen=True, slots=True)
class OciHook:
    """An OCI hook: a program of the host's that the runtime runs for a container."""

    stage: HookStage
    path: str
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ContainerEdits:
    """What a CDI spec adds to a container."""

    env: Mapping[str, str]
    files: tuple[DeviceFile, ...]
    mounts: tuple[Mount, ...]
    hooks: tuple[OciHook, ...]


@dataclass(frozen=True, slots=True)
class Vf:
    """An SR-IOV virtual function."""

    bus_id: str
    minor: int = -1
    labels: Mapping[str, str] = field(default_factory=dict)
    files: tuple[DeviceFile, ...] = ()


@dataclass(frozen=True, slots=True)
class Device:
    type: DeviceType
    id: str  # a UUID or a PCI address, which outlasts any renumbering
    minor: int
    resources: Mapping[str, int]
    node: int = ANYWHERE
    switch: str = ""  # its PCIe switch, or failing that its root complex
    bus_id: str = ""
    name: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    vfs: tuple[Vf, ...] = ()
    files: tuple[DeviceFile, ...] = ()
    visible_as: str = ""  # its name for the vendor's runtime, if that is not its minor
    cdi_name: str = ""
    cdi_edits: ContainerEdits | None = None  # it can have edits without a CDI name
    fault: str = ""  # why it is unhealthy
    withheld: str = ""  # why it is not allocated, though it may be healthy
    plugin: str = ""  # the resource under which a device plugin serves it
    dra_driver: str = ""  # the DRA driver that publishes it, which may be our own
    pcie_root: str = ""  # its root complex, such as pci0000:00

    def __str__(self) -> str:
        return f"{self.type.upper()} {self.minor}"

    @property
    def is_foreign(self) -> bool:
        """Return whether a device plugin or a DRA driver advertises and allocates it."""
        return bool(self.plugin or self.dra_driver)

    @property
    def is_anothers(self) -> bool:
        """Return whether it is foreign, and not to our own DRA driver."""
        return bool(self.plugin) or (self.is_foreign and self.dra_driver not in OWN_DRIVERS)

    @property
    def obstacle(self) -> str:
        """Return why no pod can be given it as an extended resource, or an empty string."""
        if self.plugin:
            return f"belongs to the {self.plugin} device plugin"
        if self.dra_driver:
            return f"belongs to the {self.dra_driver} DRA driver"
        return self._defect

    @property
    def obstacle_for_claims(self) -> str:
        """Return the same, except that belonging to our own DRA driver is no obstacle."""
        return self.obstacle if self.is_anothers else self._defect

    @property
    def _defect(self) -> str:
        return f"is unhealthy: {self.fault}" if self.fault else self.withheld


@dataclass(frozen=True, slots=True)
class Isolation:
    """The host's files for HAMi-core."""

    library: str = "/usr/local/vgpu/libvgpu.so"
    lock_dir: str = "/tmp/vgpulock"
    problem: str = ""


@dataclass(frozen=True)
class Inventory:
    """All of a node's devices, and what is known about them as a set."""

    devices: tuple[Device, ...] = ()  # by type, then minor
    labels: Mapping[str, str] = field(default_factory=dict)  # the GPUs' vendor, model and driver
    partitions: tuple[Partition, ...] = ()
    honor_partitions: bool = False
    control_files: Mapping[DeviceType, tuple[DeviceFile, ...]] = field(default_factory=dict)
    gpu_variable: str = NVIDIA_VARIABLE  # names a container's cards to the vendor's runtime
    isolation: Isolation = field(default_factory=Isolation)
    warnings: tuple[str, ...] = ()
    is_scanned: bool = False  # until then, having no devices means nothing

    @cached_property
    def by_type(self) -> dict[DeviceType, tuple[Device, ...]]:
        return {kind: tuple(d for d in self.devices if d.type is kind) for kind in DeviceType}

    @property
    def has_claimable_devices(self) -> bool:
        """Whether there is a device of a type that a ResourceClaim can ask our drivers for."""
        return any(self.by_type[kind] for kind in DRIVER_OF)

    @cached_property
    def _index(self) -> dict[tuple[DeviceType, str | int], Device]:
        return {(d.type, name): d for d in self.devices for name in (d.minor, d.id)}

    def find(self, kind: DeviceType, identity: str, minor: int) -> Device | None:
        """Find a device by its id, or by its minor if `identity` is empty."""
        return self._index.get((kind, identity or minor))
