"""The kubelet's files: its configuration, and the checkpoints of its resource managers."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.decode import Count, Shape, decode
from koordlet.api.errors import InputError
from koordlet.api.placement import NumaPolicy
from koordlet.api.quantity import Amounts, parse_quantity
from koordlet.api.text import parse_documents
from koordlet.host.files import read_input
from koordlet.host.processes import Process
from koordlet.model.kubelet import KubeletConfig, KubeletCpus, KubeletMemory, PluginDevices

CHECKPOINT = "cpu_manager_state"
MEMORY_CHECKPOINT = "memory_manager_state"
DEVICE_CHECKPOINT = "device-plugins/kubelet_internal_checkpoint"
CONFIG = "config.yaml"
_NumaNode = Annotated[int, Meta(ge=0, le=16383)]


class _Checkpoint(Shape, frozen=True):
    policy_name: str
    default_cpu_set: CpuSet = NO_CPUS
    entries: dict[str, Any] = field(default_factory=dict)


def parse_checkpoint(data: bytes) -> KubeletCpus:
    checkpoint = decode(_document(data), _Checkpoint)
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
    """A block can lie anywhere on its NUMA nodes, so it is counted evenly on them."""
    pods: dict[str, dict[int, Counter[str]]] = {}
    for uid, containers in decode(_document(data), _MemoryCheckpoint).entries.items():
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


# The flags that beat its configuration file, and their keys there.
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
    return _config(_document(data))


def config_of(kubelet: Process, proc_root: Path) -> KubeletConfig:
    """As it reads it: its file, then its drop-ins, then its flags. Each may be anywhere."""
    flags, root = dict(_flags(kubelet.arguments)), proc_root / str(kubelet.pid) / "root"
    said: dict[str, Any] = {}
    try:
        root = root if os.access(root, os.X_OK) else Path("/")  # a confined unit may not look in
        files = [root / flags["config"].lstrip("/")] if flags.get("config") else []
        if directory := flags.get("config-dir"):
            files += sorted((root / directory.lstrip("/")).rglob("*.conf"))
        for file in files:
            for key, value in _document(read_input(file)).items():
                both = isinstance(value, dict) and isinstance(said.get(key), dict)
                said[key] = said[key] | value if both else value
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    said |= {key: flags[flag] for flag, key in _FLAGS.items() if flag in flags}
    for flag in _MAPPING_FLAGS.keys() & flags.keys():
        pairs = (pair.partition("=") for pair in flags[flag].split(",") if pair)
        said[_MAPPING_FLAGS[flag]] = {name.strip(): text for name, _, text in pairs}
    return _config(said)


def _flags(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            yield name.replace("_", "-"), value if equals else following


def _document(data: bytes) -> dict[str, Any]:
    return decode(next(iter(parse_documents(data)), {}), dict[str, Any])


def _config(said: dict[str, Any]) -> KubeletConfig:
    config = decode(said, _Config)
    static = config.cpu_manager_policy == "static"
    reserved = (one.get(keys.CPU, 0) for one in (config.kube_reserved, config.system_reserved))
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
    content = decode(_document(data), _DeviceCheckpoint).data
    given: dict[str, dict[str, frozenset[str]]] = {}
    nodes: dict[str, CpuSet] = {}
    for entry in content.pod_device_entries:
        own = given.setdefault(entry.pod_uid, {})
        ids = own.get(entry.resource_name, frozenset())
        own[entry.resource_name] = ids.union(*entry.device_ids.values())
        homes = CpuSet.parse(",".join(filter(str.isdecimal, entry.device_ids)))
        nodes[entry.pod_uid] = nodes.get(entry.pod_uid, NO_CPUS) | homes
    served = {name: frozenset(ids) for name, ids in content.registered_devices.items()}
    return PluginDevices(served, given, nodes)
