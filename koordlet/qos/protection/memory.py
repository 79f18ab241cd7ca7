"""Settings that keep services' memory theirs, and hold batch work to what is left."""

from collections.abc import Iterable
from dataclasses import replace

from koordlet.api.classes import KubeQos
from koordlet.api.quantity import format_bytes
from koordlet.model import controls
from koordlet.model.applications import Application
from koordlet.model.controller_output import NEW_POD, Limit
from koordlet.model.controls import UNLIMITED, Control, amount
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.qos import reclaimed
from koordlet.qos.memory import memory_qos
from koordlet.qos.protection import scope
from koordlet.qos.protection.scope import ProtectionFeature
from koordlet.qos.tenant import Tenant, besteffort_cgroup

_FIRST_TO_BE_KILLED = 1000


def limit_control(node: NodeState) -> Control:
    """Return memory.high, which slows a workload down, or on cgroup v1 the limit that kills."""
    return controls.MEMORY_HIGH if node.host.cgroup_version == 2 else controls.MEMORY_LIMIT


# --- Services ---


def is_protected(tenant: Tenant, node: NodeState) -> bool:
    """Return whether a service gets memory.low, so that the kernel reclaims from others first."""
    if not node.controller_output.batch.has_batch or controls.MEMORY_LOW in node.host.missing:
        return False
    has_own_say = tenant.overrides.memory is not None
    return scope.is_service(tenant) and not has_own_say and scope.is_on(FEATURE, node)


def _low(request: int, node: NodeState) -> list[Setting]:
    reason = f"beside batch work, it keeps its request of {format_bytes(request)}"
    return [scope.setting(controls.MEMORY_LOW, request, FEATURE, reason, node)] if request else []


def low_of_pod(pod: Pod, node: NodeState) -> list[Setting]:
    return _low(memory_qos.pod_request(pod), node) if is_protected(pod, node) else []


def low_of_application(application: Application, node: NodeState) -> list[Setting]:
    request = application.spec.strategy.memory_request or 0
    return _low(request, node) if is_protected(application, node) else []


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    desired = DesiredSettings()
    if is_protected(pod, node):
        desired.pod = low_of_pod(pod, node) if pod.cgroup else []
        for container in pod.containers.values():
            desired.containers[container.id] = _low(
                memory_qos.request_and_limit(container, pod)[0], node
            )
    elif scope.is_batch(pod) and pod.kube_qos is not KubeQos.BEST_EFFORT:
        reason = "batch work goes before any service, whatever it requests"
        score = scope.setting(controls.OOM_SCORE, _FIRST_TO_BE_KILLED, FEATURE, reason, node)
        if scope.is_on(FEATURE, node):
            desired.containers = {id_: [score] for id_ in pod.containers}
    return desired


# --- Batch work ---


def own_limit(pod: Pod, node: NodeState) -> int:
    """Return the pod's memory limit without protection, or 0. It counts containers yet to start."""
    is_ours = reclaimed.BATCH.is_allowed(node)
    for setting in reclaimed.decide(pod, node).pod if is_ours else ():
        if setting.control is controls.MEMORY_LIMIT and isinstance(setting.value, int):
            return setting.value
    return amount(pod.requested, controls.MEMORY_LIMIT)


def _held(
    limit: Limit[int] | None, settings: Iterable[Setting], by_kubelet: int, node: NodeState
) -> list[Setting]:
    """Return the setting for a limit, unless the cgroup has a lower one.

    `own` are the settings that it would get otherwise.
    """
    found = (
        setting
        for setting in settings
        if setting.control is controls.MEMORY_LIMIT and not setting.withheld
    )
    earlier = next(found, None)
    usual = earlier.value if earlier and isinstance(earlier.value, int) else by_kubelet
    if not limit or 0 < usual <= limit.value:
        return []
    setting = scope.setting(limit_control(node), limit.value, FEATURE, limit.reason, node)
    if setting.control is controls.MEMORY_HIGH:
        return [replace(setting, only_lowers=True)]
    own_limit = usual if earlier and earlier.feature in reclaimed.FEATURE_NAMES else 0
    return [replace(setting, lasting=usual or UNLIMITED, own_limit=own_limit)]


def refine(pod: Pod, node: NodeState, so_far: DesiredSettings) -> DesiredSettings:
    desired = DesiredSettings()
    limits = node.controller_output.batch.memory
    if not (limits and scope.is_batch(pod) and scope.is_on(FEATURE, node)):
        return desired
    if pod.cgroup:
        limit = limits.get(pod.cgroup) or limits.get(NEW_POD)
        desired.pod = _held(limit, so_far.pod, amount(pod.requested, controls.MEMORY_LIMIT), node)
        return desired
    for container in pod.containers.values():
        limit = limits.get(container.cgroup or NEW_POD) or limits.get(NEW_POD)
        settings = so_far.containers.get(container.id, ())
        by_kubelet = container.requested
        desired.containers[container.id] = _held(
            limit, settings, amount(by_kubelet, controls.MEMORY_LIMIT), node
        )
    return desired


def for_qos_cgroup(qos: KubeQos, node: NodeState) -> list[Setting]:
    """Limit the besteffort directory, which has a limit only while it holds just batch work."""
    if qos is not KubeQos.BEST_EFFORT or not scope.is_on(FEATURE, node):
        return []
    return _held(
        node.controller_output.batch.memory.get(besteffort_cgroup(node) or "/"), (), 0, node
    )


def refine_application(
    application: Application, node: NodeState, so_far: list[Setting]
) -> list[Setting]:
    if not (scope.is_batch(application) and scope.is_on(FEATURE, node)):
        return []
    return _held(node.controller_output.batch.memory.get(application.cgroup), so_far, 0, node)


def _mechanisms(node: NodeState) -> tuple[str, ...]:
    if controls.MEMORY_LOW in node.host.missing:
        return (limit_control(node),)
    return controls.MEMORY_LOW, limit_control(node)


def _policy_in_charge(node: NodeState) -> str:
    for of_class in node.policy.slo.resource_qos_strategy.classes:
        policy = of_class.memory_qos
        percents = policy.min_limit_percent, policy.low_limit_percent, policy.throttling_percent
        if policy.enable and any(percents):
            return "memoryQOS"
    return ""


FEATURE = ProtectionFeature(
    name="MemoryProtection",
    resource="memory",
    related=memory_qos.FEATURE,
    policy_in_charge=_policy_in_charge,
    mechanisms=_mechanisms,
    precedence=70,
    for_pod=decide,
    for_application=low_of_application,
    for_qos_cgroup=for_qos_cgroup,
    refine_pod=refine,
    refine_application=refine_application,
)
