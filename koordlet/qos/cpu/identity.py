"""Group identity: who runs first when several want a CPU.

Anolis has a file for it. Mainline can only push work down, so there an identity below 0 becomes
the least weight, or cpu.idle where that is safe, and the others run ahead of it.
"""

from koordlet.api import keys
from koordlet.api.classes import KubeQos, Qos
from koordlet.api.slo import CpuPolicy
from koordlet.model import controls
from koordlet.model.controls import MIN_SHARES
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.qos.cpu import best_effort
from koordlet.qos.feature import Feature
from koordlet.qos.tenant import (
    Tenant,
    cpu_class_of,
    for_whole,
    has_cpu_qos,
    held_to_class,
    is_trusted,
)

_HIGHEST = 2


def is_policy(node: NodeState) -> bool:
    return node.policy.slo.resource_qos_strategy.policies.cpu_policy is CpuPolicy.GROUP_IDENTITY


def is_native(node: NodeState) -> bool:
    return controls.CPU_IDENTITY not in node.host.missing


def is_emulated(node: NodeState) -> bool:
    """Return whether weights or cpu.idle emulate group identity here.

    Koordinator does nothing on a mainline kernel, so beside it our own gate must be on.
    """
    return not (is_native(node) or best_effort.WEIGHT.closed_gate(node))


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    desired = for_whole(pod, settings_for(pod, node))
    if pod.overrides.cpu and pod.qos is not Qos.LS:
        desired.warnings.append(f"annotation {keys.CPU_QOS}: ignored, because it is for LS pods")
    elif pod.overrides.cpu and (pod.overrides.cpu.group_identity or 0) > _highest(pod, node):
        desired.warnings.append(held_to_class(keys.CPU_QOS, "groupIdentity"))
    return desired


def settings_for(tenant: Tenant, node: NodeState) -> list[Setting]:
    cpu_qos = tenant.overrides.cpu
    of_class = cpu_class_of(tenant, node)
    if cpu_qos and (tenant.qos is Qos.LS or not isinstance(tenant, Pod)):
        if cpu_qos.enable is None and node.options.gates.cautious:
            cpu_qos = None  # as in Koordinator, where the release post's example does nothing
    else:
        cpu_qos = None
    if cpu_qos and (cpu_qos.enable is False or cpu_qos.group_identity is not None):
        identity = (cpu_qos.enable is not False and cpu_qos.group_identity) or 0
        reason = "it asks for"
        if identity > _highest(tenant, node):
            identity = _highest(tenant, node)
            reason = f"class {tenant.qos} has"
    elif of_class.enable and is_policy(node):
        cpu_qos = None
        identity = of_class.group_identity or 0
        reason = f"class {tenant.qos} has"
    else:
        return []
    reason = f"{reason} groupIdentity {identity}"
    if identity < 0 and is_emulated(node):
        reason += ", which on this kernel is the least weight"
        least = Setting(controls.CPU_SHARES, MIN_SHARES, FEATURE.name, reason)
        return [] if tenant.qos is Qos.BE else [least]  # BE work has that already
    if is_native(node) or cpu_qos:
        return [Setting(controls.CPU_IDENTITY, identity, FEATURE.name, reason)]
    return []


def _highest(tenant: Tenant, node: NodeState) -> int:
    return _HIGHEST if is_trusted(tenant, node) else cpu_class_of(tenant, node).group_identity or 0


def for_qos_cgroup(qos: KubeQos, node: NodeState) -> list[Setting]:
    koordinator_class = Qos.BE if qos is KubeQos.BEST_EFFORT else Qos.LS
    cpu_qos = node.policy.slo.resource_qos_strategy.of(koordinator_class).cpu_qos
    if not (cpu_qos.enable and is_policy(node)):
        return []
    reason = f"class {koordinator_class} has groupIdentity {cpu_qos.group_identity}"
    if is_native(node):
        return [Setting(controls.CPU_IDENTITY, cpu_qos.group_identity or 0, FEATURE.name, reason)]
    is_lowest = qos is KubeQos.BEST_EFFORT and cpu_qos.group_identity == -1
    # With schedIdle, BESchedIdle sets the same file.
    if is_lowest and not cpu_qos.sched_idle and _mechanisms(node) == (controls.CPU_IDLE,):
        reason += ", which on this kernel is cpu.idle"
        return [Setting(controls.CPU_IDLE, 1, FEATURE.name, reason)]
    return []


def _mechanisms(node: NodeState) -> tuple[str, ...]:
    if not is_emulated(node):
        return (controls.CPU_IDENTITY,)
    return (controls.CPU_SHARES if best_effort.idle_obstacle(node.host) else controls.CPU_IDLE,)


FEATURE = Feature(
    name="GroupIdentity",
    mechanisms=_mechanisms,
    precedence=40,
    for_pod=decide,
    for_application=settings_for,
    for_qos_cgroup=for_qos_cgroup,
    is_requested=lambda node: is_policy(node) and has_cpu_qos(node),
    kernel_remedy="--feature-gates=BECPUWeight=true",
)
