"""Time that a workload lost, and who or what caused that.

A workload is named by its title: "namespace/pod", "host-application/name" or a systemd unit.
"""

from enum import StrEnum
from typing import NamedTuple

# Owners that are not workloads.
THE_SYSTEM = "system"  # the kernel, and processes outside all pods, applications and units
NOBODY_KNOWN = "unknown"
MANY_OTHERS = "many others"  # neighbours that each had only a small part in it


class Contended(StrEnum):
    """What workloads wait for."""

    CPU = "cpu"
    MEMORY = "memory"
    IO = "io"
    NETWORK = "network"
    CACHE = "cache"

    @property
    def in_words(self) -> str:
        others = {Contended.CPU: "the CPU", Contended.MEMORY: "memory", Contended.IO: "the disk"}
        return others.get(self, f"the {self}")


class CauseKind(StrEnum):
    NEIGHBOUR = "neighbour"
    OWN_LIMIT = "own-limit"
    SYSTEM = "system"
    UNKNOWN = "unknown"


class Cause(NamedTuple):
    resource: Contended
    owner: str
    is_measured: bool = False  # the kernel said who; otherwise it is inferred
    limit: str = ""  # if the owner is the workload itself: what held it, as "its CPU limit of 200m"


class Blame(NamedTuple):
    victim: str
    cause: Cause
    stalled_s: float

    @property
    def kind(self) -> CauseKind:
        owner = self.cause.owner
        if owner == self.victim:
            return CauseKind.OWN_LIMIT
        if owner == NOBODY_KNOWN:
            return CauseKind.UNKNOWN
        is_workload = "/" in owner or owner == MANY_OTHERS  # A unit's name has no slash.
        return CauseKind.NEIGHBOUR if is_workload else CauseKind.SYSTEM


class Episode(NamedTuple):
    """A blame over some span of time, in seconds since 1970."""

    blame: Blame
    start_s: float
    end_s: float
