"""What a feature declares about itself.

A feature is a `Feature` at the top level of any module in this package. The registry finds it
there. The planner, `doctor`, `explain`, `reset`, `--feature-gates` and the metrics all follow.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from koordlet.api.classes import KubeQos
from koordlet.api.slo import ClassQos
from koordlet.model.applications import Application
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod


class Obstacle(NamedTuple):
    """Why a feature is not enforced, and what the operator can do about it."""

    reason: str
    remedy: str = ""


class Subjects(Enum):
    """What a feature acts on. One that acts on pods needs a container runtime."""

    PODS = auto()
    PODS_AND_APPLICATIONS = auto()
    HOST = auto()


PodPolicy = Callable[[Pod, NodeState], DesiredSettings]
PodRefinement = Callable[[Pod, NodeState, DesiredSettings], DesiredSettings]
ApplicationPolicy = Callable[[Application, NodeState], list[Setting]]
ApplicationRefinement = Callable[[Application, NodeState, list[Setting]], list[Setting]]
ObstacleCheck = Callable[[NodeState], Obstacle | None]


@dataclass(frozen=True, kw_only=True, eq=False)
class Feature:
    """A feature's name, gates, mechanisms and policies. Each function here is pure."""

    name: str
    # The controls, or other means, that it uses. The operator can cede each to another plugin.
    mechanisms: tuple[str, ...] | Callable[[NodeState], tuple[str, ...]]
    # All of these must be on. By default it has one gate, with its own name.
    gates: tuple[str, ...] = ()
    # Where two features set the same control, the one with the higher number wins.
    precedence: int = 1000
    subjects: Subjects = Subjects.PODS_AND_APPLICATIONS

    # Policies. The planner withholds their settings if a gate is off or the kernel lacks a control.
    for_pod: PodPolicy | None = None
    for_application: ApplicationPolicy | None = None
    for_qos_cgroup: Callable[[KubeQos, NodeState], list[Setting]] | None = None
    # Refinements run after every feature's policy, and are given the settings so far.
    refine_pod: PodRefinement | None = None
    refine_application: ApplicationRefinement | None = None

    # Whether the policy asks for it. None if it needs no asking.
    is_requested: Callable[[NodeState], object] | None = None
    # Whether its policies warn when it is requested and cannot be had. Otherwise the node does.
    warns_itself: bool = False
    warnings: Callable[[NodeState], Iterable[str]] | None = None  # about the policy
    switched_off: ObstacleCheck | None = None  # by a flag other than its gates
    unavailable: ObstacleCheck | None = None  # for a reason other than a missing control
    kernel_remedy: str = "boot a kernel that has it, with the controller enabled"

    def __post_init__(self) -> None:
        object.__setattr__(self, "gates", self.gates or (self.name,))

    def closed_gate(self, node: NodeState) -> str:
        """Return the first of its gates that is off, or an empty string."""
        return node.options.gates.obstacle(*self.gates)

    def is_allowed(self, node: NodeState) -> bool:
        return not self.closed_gate(node)

    def mechanisms_on(self, node: NodeState) -> tuple[str, ...]:
        return self.mechanisms(node) if callable(self.mechanisms) else self.mechanisms

    def why_idle(self, node: NodeState, *, is_acting: bool) -> Obstacle | None:
        """Say why it is off on a node that could have it."""
        # A pod can ask for what the policy does not, and then the feature acts all the same.
        if self.is_requested and not (self.is_requested(node) or is_acting):
            return Obstacle("no policy asks for it")
        return None


def any_class(wants: Callable[[ClassQos], object]) -> Callable[[NodeState], bool]:
    """Make an `is_requested` that is true if the policy of any QoS class wants the feature."""
    return lambda node: any(map(wants, node.policy.slo.resource_qos_strategy.classes))
