"""Whom protection acts on, whom it protects, and where it is switched off."""

from dataclasses import replace

from koordlet.api.classes import Qos
from koordlet.model.feature import Feature
from koordlet.model.knob import Control, Value
from koordlet.model.node import NodeState, Protection
from koordlet.model.plan import Setting
from koordlet.model.pod import Pod
from koordlet.qos import suppression
from koordlet.qos.tenant import Tenant

# An operator who has switched one of these off does not expect us to write the same files.
_RELATED_GATES = {
    Feature.CPU_PROTECTION: Feature.SUPPRESSION.gate,
    Feature.MEMORY_PROTECTION: Feature.MEMORY.gate,
    Feature.DISK_PROTECTION: Feature.BLOCK_IO.gate,
    Feature.NETWORK_PROTECTION: Feature.NETWORK.gate,
}
FEATURES = tuple(_RELATED_GATES)
OBSERVING = "--protection is observe"


def is_batch(tenant: Tenant) -> bool:
    """It was declared so. An unlabelled BestEffort pod is often one of the cluster's own."""
    return (tenant.qos_label if isinstance(tenant, Pod) else tenant.qos) is Qos.BE


def is_service(tenant: Tenant) -> bool:
    return tenant.qos is not Qos.BE


def is_on(feature: Feature, node: NodeState) -> bool:
    """Also while it only observes."""
    return not why_off(feature, node)


def is_observing(node: NodeState) -> bool:
    return node.options.protection is Protection.OBSERVE or node.is_passive


def is_enforced(feature: Feature, node: NodeState) -> bool:
    return is_on(feature, node) and not is_observing(node)


def why_off(feature: Feature, node: NodeState) -> str:
    if node.options.protection is Protection.OFF:
        return "--protection is off"
    if node.options.gates.given:
        for gate in (feature.gate, _RELATED_GATES[feature]):
            if is_switched_off(gate, node):
                return f"the {gate} gate is off"
    if key := _policy_in_charge(feature, node):
        return f"the policy's {key} is in charge"
    return ""


def is_switched_off(gate: str, node: NodeState) -> bool:
    """By the operator. Beside koord-manager, --protection=on is enough to ask for it."""
    return not replace(node.options.gates, cautious=False).allow(gate)


def _policy_in_charge(feature: Feature, node: NodeState) -> str:
    strategy = node.policy.slo.resource_qos_strategy
    if feature is Feature.CPU_PROTECTION:
        if suppression.policy_on(node):
            return "resourceUsedThresholdWithBE"
        return "cpuQOS" if strategy.be_class.cpu_qos.enable else ""
    if feature is Feature.MEMORY_PROTECTION:
        enabled = (one.memory_qos for one in strategy.classes if one.memory_qos.enable)
        said = ((m.min_limit_percent, m.low_limit_percent, m.throttling_percent) for m in enabled)
        return "memoryQOS" if any(map(any, said)) else ""
    if feature is Feature.DISK_PROTECTION:
        blocks = strategy.be_class.blkio_qos, strategy.cgroup_root.blkio_qos
        return "blkioQOS" if any(one.enable for one in blocks) else ""
    return "networkQOS" if strategy.shapes_network else ""


def setting(knob: Control, value: Value, feature: Feature, reason: str, node: NodeState) -> Setting:
    """The loops log their decisions, so the writes that follow from them are routine."""
    withheld = OBSERVING if node.options.protection is Protection.OBSERVE else ""
    return Setting(knob, value, feature, reason, withheld, is_routine=True)
