"""The desired state of network shaping."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from koordlet.api.bandwidth import ClassRates, Direction, NetClass


@dataclass(frozen=True, slots=True)
class Member:
    """A pod or a host application whose traffic is shaped."""

    owner: str
    title: str
    cgroups: tuple[str, ...]
    net_class: NetClass
    sandbox: str = ""  # empty on the host's network
    pid: int = 0  # the sandbox's, if it has a process
    limits: Mapping[Direction, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Shaping:
    """The traffic classes and limits that the network writer is to apply."""

    classes: Mapping[Direction, Mapping[NetClass, ClassRates]] = field(default_factory=dict)
    total: int = 0  # for each uplink; 0 is its speed
    members: tuple[Member, ...] = ()  # with no classes, only those that have limits
    by_terway: bool = False
    # If the policy has no classes: a rate by NIC. Batch work gets what other traffic leaves of it.
    link_rates: Mapping[str, Mapping[Direction, int]] = field(default_factory=dict)

    @property
    def uses_uplinks(self) -> bool:
        return bool(self.classes or self.link_rates)
