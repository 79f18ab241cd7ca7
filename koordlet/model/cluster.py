"""What the API server says of this node, and what this node reports to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from koordlet.api.slo import HostApplication
from koordlet.model.pod import Pod
from koordlet.model.sample import Amount, GpuUse


@dataclass(frozen=True, slots=True)
class NodeStatus:
    """The resources in the Node's status. Plain CPU is in millicores."""

    capacity: Mapping[str, int] = field(default_factory=dict)
    allocatable: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class KoordinatorComponents:
    """Which of Koordinator's components have ever been seen in the cluster."""

    manager: bool = False
    scheduler: bool = False


@dataclass(frozen=True, slots=True)
class Use:
    amount: Amount
    gpus: Mapping[str, GpuUse] = field(default_factory=dict)  # by the card's id


Aggregates = Mapping[float, Mapping[str, Amount]]  # by the window's seconds, then "avg" or "p95"


@dataclass(frozen=True, slots=True)
class UsageReport:
    """Mean usage over one window. Anything that has no samples yet is left out."""

    node: Use
    system: Use
    pods: Sequence[tuple[Pod, Use]] = ()
    applications: Sequence[tuple[HostApplication, Use]] = ()
    node_aggregates: Aggregates = field(default_factory=dict)
    system_aggregates: Aggregates = field(default_factory=dict)
    numa: Mapping[int, tuple[Amount, Amount]] = field(default_factory=dict)  # node's and system's
    prod_reclaimable: Amount | None = None
    prod_peak: Amount | None = None
