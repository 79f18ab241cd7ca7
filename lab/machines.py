"""Invented machines, as the model's values, for tests and benchmarks."""

from collections.abc import Iterator

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.model.device import WHOLE_DEVICE, Device, DeviceFile, Inventory, Vf
from koordlet.model.topology import Cpu, Topology


def invented_topology(
    nodes: int = 2,
    cores: int = 2,
    threads: int = 2,
    *,
    sockets: int = 0,
    l3s: int = 1,
    memory_gib: int = 8,
) -> Topology:
    """`cores`, `l3s` and memory are for each NUMA node. Sibling threads have consecutive ids."""
    nodes_per_socket = nodes // (sockets or nodes)

    def cpus() -> Iterator[Cpu]:
        for cpu in range(nodes * cores * threads):
            node = (core := cpu // threads) // cores
            yield Cpu(cpu, core, node // nodes_per_socket, node, core * l3s // cores)

    return Topology(tuple(cpus()), {n: {keys.MEMORY: memory_gib << 30} for n in range(nodes)})


def invented_devices(
    nodes: int = 2, switches: int = 2, gpus: int = 2, nics: int = 1, vfs: int = 2
) -> Inventory:
    """`switches` on each NUMA node, with `gpus` of 80 GiB and `nics` on each."""
    devices = []
    for kind, count in ((DeviceType.GPU, gpus), (DeviceType.RDMA, nics)):
        for minor in range(nodes * switches * count):
            switch = minor // count
            is_gpu = kind is DeviceType.GPU
            bus = f"0000:{(switch + 1) * 8 + minor % count + (1 if is_gpu else 5):02x}"
            devices.append(
                Device(
                    kind,
                    f"GPU-{minor}" if is_gpu else f"{bus}:00.0",
                    minor,
                    {**WHOLE_DEVICE[kind], **({keys.GPU_MEMORY: 80 << 30} if is_gpu else {})},
                    switch // switches,
                    f"0000:{(switch + 1) * 8:02x}:00.0",
                    f"{bus}:00.0",
                    vfs=() if is_gpu else tuple(Vf(f"{bus}:00.{n + 1}") for n in range(vfs)),
                    files=(DeviceFile(f"/dev/nvidia{minor}"),) if is_gpu else (),
                )
            )
    return Inventory(tuple(devices))
