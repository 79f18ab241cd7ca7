"""Whom protection acts on, whom it protects, and where it is switched off."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from koordlet.api.classes import Qos
from koordlet.api.gates import PolicyGate
from koordlet.model.controls import Control, Value
from koordlet.model.node import NodeState, Protection
from koordlet.model.plan import Setting
from koordlet.model.pod import Pod
from koordlet.qos.feature import Feature, Obstacle
from koordlet.qos.tenant import Tenant

OBSERVING = "--protection is observe"


@dataclass(frozen=True, kw_only=True, eq=False)
class ProtectionFeature(Feature):
    """Protects services on one resource, unless the policy manages that resource itself."""

    resource: str  # in words, for messages
    # An operator who has switched this feature off does not expect us to write the same files.
    related: Feature
    policy_in_charge: Callable[[NodeState], str]  # returns the policy's key, if it is

    def __post_init__(self) -> None:
        object.__setattr__(self, "gates", (PolicyGate(self.name),))

    def why_off(self, node: NodeState) -> str:
        if node.options.protection is Protection.OFF:
            return "--protection is off"
        if node.options.gates.given:
            for gate in (*self.gates, *self.related.gates):
                if is_switched_off(gate, node):
                    return f"the {gate} gate is off"
        if key := self.policy_in_charge(node):
            return f"the policy's {key} is in charge"
        return ""

    def why_idle(self, node: NodeState, *, is_acting: bool) -> Obstacle | None:
        if reason := self.why_off(node):
            is_by_flag = node.options.protection is Protection.OFF
            return Obstacle(reason, "--protection=on" if is_by_flag else "")
        return Obstacle(OBSERVING, "--protection=on") if is_observing(node) else None


def is_batch(tenant: Tenant) -> bool:
    """Return whether a tenant was declared batch.

    An unlabelled BestEffort pod is not, as it is often one of the cluster's own.
    """
    return (tenant.qos_label if isinstance(tenant, Pod) else tenant.qos) is Qos.BE


def is_service(tenant: Tenant) -> bool:
    return tenant.qos is not Qos.BE


def is_on(feature: ProtectionFeature, node: NodeState) -> bool:
    """Return whether a protection feature is on, even if it only observes."""
    return not feature.why_off(node)


def is_observing(node: NodeState) -> bool:
    return node.options.protection is Protection.OBSERVE or node.is_passive


def is_enforced(feature: ProtectionFeature, node: NodeState) -> bool:
    return is_on(feature, node) and not is_observing(node)


def is_switched_off(gate: str, node: NodeState) -> bool:
    """Return whether the operator has switched a gate off.

    Koordinator's defaults do not count, as --protection=on is enough to ask for protection.
    """
    return not replace(node.options.gates, cautious=False).allow(gate)


def setting(
    control: Control, value: Value, feature: Feature, reason: str, node: NodeState
) -> Setting:
    """Make a setting of protection's. Its write is not logged, as the loop logs its decisions."""
    withheld = OBSERVING if node.options.protection is Protection.OBSERVE else ""
    return Setting(control, value, feature.name, reason, withheld, is_routine=True)
