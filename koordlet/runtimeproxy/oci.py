"""What we read of an OCI runtime spec, and of the JSON that runtimes put around it. Pure."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import field

from koordlet.model import layout
from koordlet.model.controls import PERIOD_US
from koordlet.model.pod import Container
from koordlet.node.hooks import intake
from koordlet.node.state.runtime import ContainerdConfig

# Where CRI-O keeps what the kubelet said of a pod. Older versions use the second key of each pair.
_CRIO_RESOURCES = ("pod-linux-resources.crio.io", "io.kubernetes.cri-o.PodLinuxResources")
_CRIO_OVERHEAD = ("pod-linux-overhead.crio.io", "io.kubernetes.cri-o.PodLinuxOverhead")


class _Camel(msgspec.Struct, frozen=True, rename="camel"):
    pass


class _Cpu(_Camel, frozen=True):
    shares: int = 0
    quota: int = 0
    period: int = 0
    cpus: str = ""
    mems: str = ""


class _Memory(_Camel, frozen=True):
    limit: int = 0


class _DeviceRule(_Camel, frozen=True):
    allow: bool = False
    type: str = ""
    major: int | None = None


class _Resources(_Camel, frozen=True):
    cpu: _Cpu = _Cpu()
    memory: _Memory = _Memory()
    devices: tuple[_DeviceRule, ...] = ()


class _Entry(_Camel, frozen=True):
    """A device, a mount or a namespace."""

    type: str = ""
    path: str = ""
    source: str = ""
    destination: str = ""


class _Linux(_Camel, frozen=True):
    cgroups_path: str = ""
    resources: _Resources = _Resources()
    devices: tuple[_Entry, ...] = ()
    namespaces: tuple[_Entry, ...] = ()


class _Process(_Camel, frozen=True):
    env: tuple[str, ...] = ()
    oom_score_adj: int | None = None


class OciSpec(_Camel, frozen=True):
    process: _Process = _Process()
    mounts: tuple[_Entry, ...] = ()
    annotations: dict[str, str] = {}
    linux: _Linux = _Linux()

    @property
    def cgroup(self) -> str | None:
        return layout.resolve(self.linux.cgroups_path)

    @property
    def has_network(self) -> bool:
        return any(entry.type == "network" for entry in self.linux.namespaces)


class CriResources(msgspec.Struct, frozen=True):
    cpu_period: int = 0
    cpu_quota: int = 0
    cpu_shares: int = 0
    memory_limit_in_bytes: int = 0


class _CriLinux(msgspec.Struct, frozen=True):
    cgroup_parent: str = ""
    resources: CriResources = CriResources()
    overhead: CriResources = CriResources()


class _CriConfig(msgspec.Struct, frozen=True):
    linux: _CriLinux = _CriLinux()


class _ImageConfig(msgspec.Struct, frozen=True, rename="pascal"):
    env: tuple[str, ...] | None = None


class _Image(_Camel, frozen=True):
    config: _ImageConfig = _ImageConfig()


class VerboseInfo(_Camel, frozen=True):
    """A verbose status, of a sandbox, a container or an image."""

    pid: int = 0
    sandbox_id: str = field(default="", name="sandboxID")
    runtime_spec: OciSpec | None = None
    config: _CriConfig | None = None  # only containerd has it
    image_spec: _Image = _Image()


def info_of(verbose: Mapping[str, str]) -> VerboseInfo:
    """Parse a verbose status.

    CRI promises nothing about it, so one that cannot be read is empty.
    """
    try:
        return msgspec.json.decode(verbose.get("info", "{}"), type=VerboseInfo)
    except msgspec.DecodeError:
        return VerboseInfo()


class _Handler(_Camel, frozen=True):
    options: dict[str, Any] | None = None


class _Handlers(_Camel, frozen=True):
    default_runtime_name: str = ""
    runtimes: dict[str, _Handler] = {}


class _ContainerdConfig(_Camel, frozen=True):
    containerd: _Handlers = _Handlers()
    enable_cdi: bool | None = field(default=None, name="enableCDI")  # newer ones always do


def config_of(verbose: Mapping[str, str]) -> ContainerdConfig:
    """Read containerd's configuration from its verbose status."""
    config = msgspec.json.decode(verbose.get("config", "{}"), type=_ContainerdConfig)
    name = config.containerd.default_runtime_name
    options = config.containerd.runtimes.get(name, _Handler()).options or {}
    is_nvidia = "nvidia" in name or "nvidia" in str(options.get("BinaryName"))
    return ContainerdConfig(config.enable_cdi is not False, is_nvidia)


def pod_resources(info: VerboseInfo) -> tuple[CriResources, CriResources]:
    """Return a sandbox's totals and its overhead, as the kubelet gave them to the runtime."""
    if info.config:
        return info.config.linux.resources, info.config.linux.overhead
    annotations = (info.runtime_spec or OciSpec()).annotations
    return _annotated(annotations, _CRIO_RESOURCES), _annotated(annotations, _CRIO_OVERHEAD)


def _annotated(annotations: Mapping[str, str], keys: tuple[str, ...]) -> CriResources:
    text = next((annotations[key] for key in keys if key in annotations), "null")
    try:
        return msgspec.json.decode(text, type=CriResources | None) or CriResources()
    except msgspec.DecodeError:
        return CriResources()


def to_container(
    own_id: str, name: str, spec: OciSpec, notes: Mapping[str, str], pods_notes: Mapping[str, str]
) -> Container:
    resources = spec.linux.resources
    cpu = resources.cpu
    period_us = resources.cpu.period or PERIOD_US
    memory = resources.memory.limit
    values = intake.values_of(cpu.shares, cpu.quota, period_us, memory, cpu.cpus, cpu.mems)
    creation_spec = intake.creation_spec_of(
        spec.process.env,
        (device.path for device in spec.linux.devices),
        {mount.destination: mount.source for mount in spec.mounts},
        notes,
        pods_notes,
        oom_score=spec.process.oom_score_adj,
        privileged=any(
            r.allow and r.type in ("", "a") and r.major is None for r in resources.devices
        ),
    )
    return Container(own_id, name, spec.cgroup, values, values, period_us, creation_spec)
