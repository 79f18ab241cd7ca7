"""The kubelet's files: its configuration, and the checkpoints of its resource managers."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.parsing.decode import Count, Shape, decode
from koordlet.api.parsing.text import first_mapping
from koordlet.api.placement import NumaPolicy
from koordlet.api.quantity import Amounts, parse_quantity
from koordlet.host.files import read_input, resolve_in
from koordlet.model.kubelet import KubeletConfig, KubeletCpus, KubeletMemory, PluginDevices

CHECKPOINT = "cpu_manager_state"
MEMORY_CHECKPOINT = "memory_manager_state"
DEVICE_CHECKPOINT = "kubelet_internal_checkpoint"
DEVICE_PLUGINS_DIR = "/var/lib/kubelet/device-plugins"  # whatever its --root-dir is
CONFIG = "config.yaml"
_NumaNode = Annotated[int, Meta(ge=0, le=16383)]


class _Checkpoint(Shape, frozen=True):
    policy_name: str
    default_cpu_set: CpuSet = NO_CPUS
    entries: dict[str, Any] = field(default_factory=dict)


def parse_checkpoint(data: bytes) -> KubeletCpus:
    checkpoint = decode(first_mapping(data), _Checkpoint)
    if checkpoint.policy_name != "static":
        return KubeletCpus()
    pinned = decode(checkpoint.entries, dict[str, dict[str, CpuSet]], path="entries")
    return KubeletCpus(checkpoint.default_cpu_set, pinned)


class _Block(Shape, frozen=True):
    type: str
    size: Count = 0
    numa_affinity: tuple[_NumaNode, ...] = ()


class _MemoryCheckpoint(Shape, frozen=True):
    policy_name: str
    entries: dict[str, dict[str, tuple[_Block, ...]]] = field(default_factory=dict)


def parse_memory_checkpoint(data: bytes) -> KubeletMemory:
    """Parse the memory manager's checkpoint.

    A block can lie anywhere on its NUMA nodes, so it is counted evenly on them.
    """
    pods: dict[str, dict[int, Counter[str]]] = {}
    for uid, containers in decode(first_mapping(data), _MemoryCheckpoint).entries.items():
        for block in chain.from_iterable(containers.values()):
            for node in block.numa_affinity:
                share = Amounts.parse({block.type: block.size // len(block.numa_affinity)})
                pods.setdefault(uid, {}).setdefault(node, Counter()).update(share)
    return KubeletMemory(pods)


class _Config(Shape, frozen=True):
    cpu_manager_policy: str = "none"
    cpu_manager_policy_options: dict[str, str] = field(default_factory=dict)
    topology_manager_policy: NumaPolicy = NumaPolicy.NONE
    topology_manager_scope: str = "container"
    reserved_system_cpus: CpuSet = NO_CPUS
    kube_reserved: dict[str, str] = field(default_factory=dict)
    system_reserved: dict[str, str] = field(default_factory=dict)


# The flags that override the kubelet's configuration file, and their keys there.
_FLAGS = {
    "cpu-manager-policy": "cpuManagerPolicy",
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
    "reserved-cpus": "reservedSystemCPUs",
}
_MAPPING_FLAGS = {
    "cpu-manager-policy-options": "cpuManagerPolicyOptions",
    "kube-reserved": "kubeReserved",
    "system-reserved": "systemReserved",
}


def parse_config(data: bytes) -> KubeletConfig:
    return _config(first_mapping(data))


def config_of(flags: Mapping[str, str], root: Path) -> KubeletConfig:
    """Read the kubelet's configuration as it does: its file, then its drop-ins, then its flags.

    `root` is the kubelet's root directory. Raises OSError or InputError.
    """
    fields: dict[str, Any] = {}
    for path in _config_files(flags, root):
        fields = _patched(fields, first_mapping(read_input(resolve_in(root, path))))
    fields |= {key: flags[flag] for flag, key in _FLAGS.items() if flag in flags}
    for flag in _MAPPING_FLAGS.keys() & flags.keys():
        pairs = (pair.partition("=") for pair in flags[flag].split(",") if pair)
        fields[_MAPPING_FLAGS[flag]] = {name.strip(): text for name, _, text in pairs}
    return _config(fields)


def _config_files(flags: Mapping[str, str], root: Path) -> Iterator[str | Path]:
    if path := flags.get("config"):
        yield path
    if directory := flags.get("config-dir"):
        found = sorted(resolve_in(root, directory).rglob("*.conf"))
        yield from (file.relative_to(root) for file in found if not file.is_dir())


def _patched(old: Any, patch: Any) -> Any:
    """Apply a drop-in as a JSON merge patch: maps are merged, and other values are replaced."""
    if not (isinstance(old, dict) and isinstance(patch, dict)):
        return patch
    return old | {key: _patched(old.get(key), value) for key, value in patch.items()}


def _config(fields: dict[str, Any]) -> KubeletConfig:
    config = decode(fields, _Config)
    static = config.cpu_manager_policy == "static"
    reserved = (
        amounts.get(keys.CPU, 0) for amounts in (config.kube_reserved, config.system_reserved)
    )
    return KubeletConfig(
        config.topology_manager_policy,
        config.topology_manager_scope == "pod",
        static,
        config.cpu_manager_policy_options.get("full-pcpus-only", "").lower() == "true",
        config.reserved_system_cpus,
        sum(parse_quantity(amount, 1000) for amount in reserved) if static else 0,
    )


class _Entry(Shape, frozen=True):
    pod_uid: str
    resource_name: str
    device_ids: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by NUMA node


class _Devices(Shape, frozen=True):
    pod_device_entries: tuple[_Entry, ...] = ()
    registered_devices: dict[str, tuple[str, ...]] = field(default_factory=dict)


class _DeviceCheckpoint(Shape, frozen=True):
    data: _Devices


def parse_device_checkpoint(data: bytes) -> PluginDevices:
    content = decode(first_mapping(data), _DeviceCheckpoint).data
    given: dict[str, dict[str, frozenset[str]]] = {}
    nodes: dict[str, CpuSet] = {}
    for entry in content.pod_device_entries:
        by_resource = given.setdefault(entry.pod_uid, {})
        ids = by_resource.get(entry.resource_name, frozenset())
        by_resource[entry.resource_name] = ids.union(*entry.device_ids.values())
        numa_nodes = CpuSet.parse(",".join(filter(str.isdecimal, entry.device_ids)))
        nodes[entry.pod_uid] = nodes.get(entry.pod_uid, NO_CPUS) | numa_nodes
    served = {name: frozenset(ids) for name, ids in content.registered_devices.items()}
    return PluginDevices(served, given, nodes)
