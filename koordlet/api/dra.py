"""The names under which koordlet is a DRA driver."""

from enum import StrEnum

from koordlet.api.device_types import DeviceType


class Driver(StrEnum):
    """One of koordlet's three drivers. Its DeviceClass has the same name."""

    GPU = "gpu.koordinator.sh"
    RDMA = "rdma.koordinator.sh"
    CPU = "cpu.koordinator.sh"


OWN_DRIVERS = frozenset(Driver)
DRIVER_OF = {DeviceType.GPU: Driver.GPU, DeviceType.RDMA: Driver.RDMA}

# The attributes by which one claim can match the devices of different drivers.
NUMA_NODE = "koordinator.sh/numaNode"
PCIE_SWITCH = "koordinator.sh/pcieSwitch"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
PCI_BUS_ID = "resource.kubernetes.io/pciBusID"

# A GPU's capacities.
MEMORY = "memory"
CORES = "cores"  # percent of the card
