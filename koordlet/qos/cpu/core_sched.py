"""Core scheduling: tasks of different groups never run on one core's threads at the same time.

A class that expels is a group apart from the rest of its own. Best-effort work is idle, or has
the least weight, so it loses the core whenever such a service wants one of its threads.
"""

from koordlet.api.classes import Qos
from koordlet.api.slo import CorePolicy, CpuPolicy
from koordlet.model import controls
from koordlet.model.node import Mode, NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.qos.feature import Feature
from koordlet.qos.tenant import (
    Tenant,
    cpu_class_of,
    for_whole,
    has_cpu_qos,
    is_trusted,
    unique_name,
)

NO_COOKIE = ""


def is_policy(node: NodeState) -> bool:
    return node.policy.slo.resource_qos_strategy.policies.cpu_policy is CpuPolicy.CORE_SCHED


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    desired = for_whole(pod, settings_for(pod, node))
    if lack := unmet(pod, node):
        desired.warnings.append(lack)
        if _is_refused(pod, node):
            desired.refusal = lack
    return desired


def _is_refused(pod: Pod, node: NodeState) -> bool:
    """Return whether a pod that cannot be isolated must be refused.

    Without SMT every core is isolated. A gate that is off is the operator's own choice.
    """
    options = node.options
    if node.host.topology.threads_per_core == 1 or options.refuse_unisolated is Mode.OFF:
        return False
    is_offered = not (options.gates.cautious or FEATURE.closed_gate(node))
    is_lacking = controls.CORE_GROUP in node.host.missing and pod.qos is not Qos.SYSTEM
    return options.refuse_unisolated is Mode.ON or (is_offered and is_lacking)


def settings_for(tenant: Tenant, node: NodeState) -> list[Setting]:
    """Choose the tenant's cookie group. No label can spell the names that are in brackets."""
    asks = tenant.overrides
    of_class = cpu_class_of(tenant, node)
    by_policy = is_policy(node) and bool(of_class.enable)
    if tenant.qos is Qos.SYSTEM or not (by_policy or _may_ask_by_label(tenant, node)):
        return []
    if asks.core_policy is CorePolicy.NONE and _may_opt_out(tenant, node):
        return [Setting(controls.CORE_GROUP, NO_COOKIE, FEATURE.name, "its policy is none")]
    if asks.core_policy is CorePolicy.EXCLUSIVE:
        group = f"({unique_name(tenant)})"
        reason = "it shares a core with nobody"
    elif asks.core_group:
        group = asks.core_group
        if isinstance(tenant, Pod) and not is_trusted(tenant, node):
            group = f"{tenant.namespace}:{group}"
        reason = f"it shares cores only with group {group}"
    else:
        group = "(default)"
        reason = f"class {tenant.qos} has core scheduling; it names no group"
    expels = by_policy and of_class.core_expeller
    if asks.cpu and asks.cpu.core_expeller is not None and not isinstance(tenant, Pod):
        expels = asks.cpu.core_expeller
    if expels:
        group = f"{group}/expeller"
        reason = f"{reason}, and expels others from its core"
    return [Setting(controls.CORE_GROUP, group, FEATURE.name, reason)]


def _may_opt_out(tenant: Tenant, node: NodeState) -> bool:
    """Return whether a tenant may go without a cookie.

    Where services have no cookie, best-effort work without one would share their cores.
    """
    strategy = node.policy.slo.resource_qos_strategy
    return (
        tenant.qos is not Qos.BE
        or bool(strategy.ls_class.cpu_qos.enable)
        or is_trusted(tenant, node)
    )


def unmet(tenant: Tenant, node: NodeState) -> str:
    """Return a warning if the tenant asks for core isolation and cannot have it."""
    if not _asks_isolation(tenant):
        return ""
    if tenant.qos is Qos.SYSTEM:
        cause = "SYSTEM work gets no cookie"
    elif gate := FEATURE.closed_gate(node):
        cause = f"the {gate} gate is off"
    elif not settings_for(tenant, node):
        cause = "beside Koordinator, the policy must turn coreSched on for its class"
    else:
        cause = node.host.missing.get(controls.CORE_GROUP, "")
    return f"it asks for core isolation, and has none: {cause}" if cause else ""


def _asks_isolation(tenant: Tenant) -> bool:
    policy = tenant.overrides.core_policy
    return policy is CorePolicy.EXCLUSIVE or bool(tenant.overrides.core_group and policy is None)


def _may_ask_by_label(tenant: Tenant, node: NodeState) -> bool:
    return _asks_isolation(tenant) and not node.options.gates.cautious


FEATURE = Feature(
    name="CoreSched",
    mechanisms=(controls.CORE_GROUP,),
    precedence=60,  # over CPUProtection's cookie
    for_pod=decide,
    for_application=settings_for,
    is_requested=lambda node: is_policy(node) and has_cpu_qos(node),
    kernel_remedy="boot Linux 5.14 or later built with CONFIG_SCHED_CORE, with SMT on",
)
