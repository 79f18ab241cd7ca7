"""Group identity: who runs first when several want a CPU.

Anolis has a file for it. Mainline can only push work down, so there an identity below 0 becomes
the least weight, or cpu.idle where that is safe, and the others run ahead of it.
"""

from koordlet.api import keys
from koordlet.api.classes import KubeQos, Qos
from koordlet.api.slo import CpuPolicy
from koordlet.model.feature import Feature
from koordlet.model.knob import MIN_SHARES, Knob
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting, Wishes
from koordlet.model.pod import Pod
from koordlet.qos.tenant import Tenant, cpu_class_of, for_whole, held_to_class, is_trusted

_HIGHEST = 2
_TIER_CLASSES = {KubeQos.BURSTABLE: Qos.LS, KubeQos.BEST_EFFORT: Qos.BE}


def is_policy(node: NodeState) -> bool:
    return node.policy.slo.resource_qos_strategy.policies.cpu_policy is CpuPolicy.GROUP_IDENTITY


def is_native(node: NodeState) -> bool:
    return Knob.CPU_IDENTITY not in node.host.missing


def has_stand_in(node: NodeState) -> bool:
    """Koordinator does nothing on mainline, so beside it this waits for our own gate."""
    return not (is_native(node) or node.options.gates.obstacle(*Feature.BE_WEIGHT.gates))


def decide(pod: Pod, node: NodeState) -> Wishes:
    wishes = for_whole(pod, settings_for(pod, node))
    if pod.asks.cpu and pod.qos is not Qos.LS:
        wishes.warnings.append(f"annotation {keys.CPU_QOS}: ignored, because it is for LS pods")
    elif pod.asks.cpu and (pod.asks.cpu.group_identity or 0) > _highest(pod, node):
        wishes.warnings.append(held_to_class(keys.CPU_QOS, "groupIdentity"))
    return wishes


def settings_for(tenant: Tenant, node: NodeState) -> list[Setting]:
    own = tenant.asks.cpu
    of_class = cpu_class_of(tenant, node)
    if own and (tenant.qos is Qos.LS or not isinstance(tenant, Pod)):
        if own.enable is None and node.options.gates.cautious:
            own = None  # as in Koordinator, where the release post's example does nothing
    else:
        own = None
    if own and (own.enable is False or own.group_identity is not None):
        identity = (own.enable is not False and own.group_identity) or 0
        reason = "it asks for"
        if identity > _highest(tenant, node):
            identity = _highest(tenant, node)
            reason = f"class {tenant.qos} has"
    elif of_class.enable and is_policy(node):
        own = None
        identity = of_class.group_identity or 0
        reason = f"class {tenant.qos} has"
    else:
        return []
    reason = f"{reason} groupIdentity {identity}"
    if identity < 0 and has_stand_in(node):
        reason += ", which on this kernel is the least weight"
        least = Setting(Knob.CPU_SHARES, MIN_SHARES, Feature.GROUP_IDENTITY, reason)
        return [] if tenant.qos is Qos.BE else [least]  # BE work has that already
    if is_native(node) or own:
        return [Setting(Knob.CPU_IDENTITY, identity, Feature.GROUP_IDENTITY, reason)]
    return []


def _highest(tenant: Tenant, node: NodeState) -> int:
    return _HIGHEST if is_trusted(tenant, node) else cpu_class_of(tenant, node).group_identity or 0


def decide_tier(tier: KubeQos, node: NodeState) -> list[Setting]:
    if tier not in _TIER_CLASSES or not (is_policy(node) and is_native(node)):
        return []
    own = node.policy.slo.resource_qos_strategy.of(qos := _TIER_CLASSES[tier]).cpu_qos
    reason = f"class {qos} has groupIdentity {own.group_identity}"
    setting = Setting(Knob.CPU_IDENTITY, own.group_identity or 0, Feature.GROUP_IDENTITY, reason)
    return [setting] if own.enable else []
