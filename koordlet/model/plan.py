"""A plan: every value that koordlet is to set, and why.

Hooks, the writer and `explain` share it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

from koordlet.model.controls import Control, ControlScope, Value
from koordlet.model.device import DeviceFile, Mount, OciHook
from koordlet.model.pod import Container

# The owners of the plans that are not a pod's or a host application's.
HOST = "host"  # what is set outside all cgroups, or on their root
NODE = "node"  # the kubelet's QoS-class cgroups
SUPPRESSION = "suppression"  # the besteffort directory's share of the CPU
PROTECTION = "protection"  # the memory protection that cgroups pass down to their children
CACHES = "caches"  # the resctrl groups
BATCH_PARENTS = "batch-parents"  # the cgroups that hold only batch host applications
ABOVE_PODS = (HOST, CACHES, SUPPRESSION, NODE, PROTECTION, BATCH_PARENTS)


@dataclass(frozen=True, slots=True)
class Setting:
    control: Control
    value: Value
    feature: str  # its name
    reason: str
    withheld: str = ""  # why it is not applied, if it is not
    is_routine: bool = False  # it follows a pool or a measurement, and is not worth a log line
    # If `value` is temporary, the value to store in the runtime's container spec instead.
    lasting: Value | None = None
    only_lowers: bool = False  # it gives way to an earlier, lower value for the same control
    own_limit: int = 0  # the pod's own Batch or Mid limit, where this value is derived from that

    def over(self, earlier: "Setting | None") -> "Setting":
        """Return the setting that wins, of this and an earlier one for the same control."""
        if not (self.only_lowers and earlier and not earlier.withheld):
            return self
        assert isinstance(self.value, int)
        assert isinstance(earlier.value, int)
        return self if self.value <= earlier.value else earlier


@dataclass(frozen=True, slots=True)
class Injection:
    """What a container can be given only at its creation."""

    PARTS: ClassVar = ("env", "devices", "mounts", "cdi")

    env: Mapping[str, str] = field(default_factory=dict)
    devices: tuple[DeviceFile, ...] = ()
    mounts: tuple[Mount, ...] = ()
    cdi: tuple[str, ...] = ()
    reason: str = ""
    obstacle: str = ""  # why it cannot be given, so that a new container must be refused
    hooks: tuple[OciHook, ...] = ()  # a CDI spec's, where we apply it instead of the runtime


def injection_json(injection: Injection) -> dict[str, Any]:
    return {
        "env": dict(injection.env),
        "devices": [file.path for file in injection.devices],
        "mounts": [{"source": m.source, "destination": m.destination} for m in injection.mounts],
        "cdiDevices": list(injection.cdi),
    }


@dataclass(slots=True)
class DesiredSettings:
    """The settings that one policy decides on for one pod."""

    pod: list[Setting] = field(default_factory=list)
    sandbox: list[Setting] = field(default_factory=list)
    containers: dict[str, list[Setting]] = field(default_factory=dict)  # by container id
    injections: dict[str, Injection] = field(default_factory=dict)  # by container id
    # A running container's id, and something that only a restart can give it.
    missed: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    refusal: str = ""  # why its containers must not start

    def add(self, container_id: str, setting: Setting) -> None:
        self.containers.setdefault(container_id, []).append(setting)


class Level(StrEnum):
    HOST = "host"
    QOS_CLASS = "tier"  # kubepods, burstable or besteffort
    POD = "pod"
    SANDBOX = "sandbox"
    CONTAINER = "container"
    APPLICATION = "application"


@dataclass(frozen=True, slots=True)
class CgroupPlan:
    """One cgroup's settings, at most one for each control."""

    level: Level
    name: str
    cgroup: str
    settings: tuple[Setting, ...]
    container: Container | None = None

    @property
    def applied(self) -> list[Setting]:
        return [setting for setting in self.settings if not setting.withheld]

    def sets(self, control: Control) -> bool:
        return any(setting.control is control for setting in self.applied)

    @property
    def on_files(self) -> list[Setting]:
        return [s for s in self.settings if s.control.is_file and not s.withheld]

    @property
    def on_tasks(self) -> list[Setting]:
        return [
            setting
            for setting in self.settings
            if setting.control.scope is ControlScope.TASKS and not setting.withheld
        ]


@dataclass(frozen=True, slots=True)
class Plan:
    """One owner's settings.

    It lists all of the owner's live cgroups, parents first, even those with no settings.
    """

    owner: str  # a pod's UID, a host application's title, or one of ABOVE_PODS
    title: str
    groups: tuple[CgroupPlan, ...] = ()
    warnings: tuple[str, ...] = ()
    injections: Mapping[str, Injection] = field(default_factory=dict)  # by container id
    missed: Mapping[str, list[str]] = field(default_factory=dict)  # what only a restart can give
    refusal: str = ""
    volumes: Mapping[str, str] = field(default_factory=dict)  # their paths on the host, by name

    def group(self, cgroup: str | None) -> CgroupPlan | None:
        return next((group for group in self.groups if group.cgroup == cgroup), None)
