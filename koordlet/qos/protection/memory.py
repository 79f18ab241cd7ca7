"""Settings that keep services' memory theirs, and hold batch work to what is left."""

from collections.abc import Iterable
from dataclasses import replace

from koordlet.api.classes import KubeQos
from koordlet.api.quantity import format_bytes
from koordlet.model.applications import Application
from koordlet.model.feature import RECLAIMED, Feature
from koordlet.model.knob import UNLIMITED, Knob, amount
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting, Wishes
from koordlet.model.pod import Pod
from koordlet.model.steering import NEW_POD, Limit
from koordlet.qos import memory, reclaimed, suppression
from koordlet.qos.protection import scope
from koordlet.qos.tenant import Tenant

FEATURE = Feature.MEMORY_PROTECTION
_FIRST_TO_BE_KILLED = 1000


def limit_knob(node: NodeState) -> Knob:
    """memory.high slows a workload down. cgroup v1 has only the limit that kills."""
    return Knob.MEMORY_HIGH if node.host.cgroup_version == 2 else Knob.MEMORY_LIMIT


# --- Services ---


def is_protected(tenant: Tenant, node: NodeState) -> bool:
    """By memory.low, which makes the kernel reclaim from everyone else first."""
    if not node.steering.batch.has_batch or Knob.MEMORY_LOW in node.host.missing:
        return False
    has_own_say = tenant.asks.memory is not None
    return scope.is_service(tenant) and not has_own_say and scope.is_on(FEATURE, node)


def _low(request: int, node: NodeState) -> list[Setting]:
    reason = f"beside batch work, it keeps its request of {format_bytes(request)}"
    return [scope.setting(Knob.MEMORY_LOW, request, FEATURE, reason, node)] if request else []


def low_of_pod(pod: Pod, node: NodeState) -> list[Setting]:
    return _low(memory.pod_request(pod), node) if is_protected(pod, node) else []


def low_of_application(application: Application, node: NodeState) -> list[Setting]:
    request = application.said.strategy.memory_request or 0
    return _low(request, node) if is_protected(application, node) else []


def decide(pod: Pod, node: NodeState) -> Wishes:
    wishes = Wishes()
    if is_protected(pod, node):
        wishes.pod = low_of_pod(pod, node) if pod.cgroup else []
        for one in pod.containers.values():
            wishes.containers[one.id] = _low(memory.request_and_limit(one, pod)[0], node)
    elif scope.is_batch(pod) and pod.kube_qos is not KubeQos.BEST_EFFORT:
        reason = "batch work goes before any service, whatever it requests"
        score = scope.setting(Knob.OOM_SCORE, _FIRST_TO_BE_KILLED, FEATURE, reason, node)
        if scope.is_on(FEATURE, node):
            wishes.containers = {id_: [score] for id_ in pod.containers}
    return wishes


# --- Batch work ---


def own_limit(pod: Pod, node: NodeState) -> int:
    """The pod's memory limit without protection, or 0. It counts containers yet to start."""
    is_ours = node.options.gates.allow(Feature.BATCH_RESOURCE.gate)
    for one in reclaimed.decide(pod, node).pod if is_ours else ():
        if one.knob is Knob.MEMORY_LIMIT and isinstance(one.value, int):
            return one.value
    return amount(pod.requested, Knob.MEMORY_LIMIT)


def _held(
    limit: Limit[int] | None, own: Iterable[Setting], by_kubelet: int, node: NodeState
) -> list[Setting]:
    """`own` is what its cgroup would get otherwise. Nothing is set above a limit that it has."""
    found = (one for one in own if one.knob is Knob.MEMORY_LIMIT and not one.withheld)
    earlier = next(found, None)
    usual = earlier.value if earlier and isinstance(earlier.value, int) else by_kubelet
    if not limit or 0 < usual <= limit.value:
        return []
    setting = scope.setting(limit_knob(node), limit.value, FEATURE, limit.reason, node)
    if setting.knob is Knob.MEMORY_HIGH:
        return [replace(setting, only_lowers=True)]
    own_limit = usual if earlier and earlier.feature in RECLAIMED else 0
    return [replace(setting, lasting=usual or UNLIMITED, own_limit=own_limit)]


def refine(pod: Pod, node: NodeState, so_far: Wishes) -> Wishes:
    wishes = Wishes()
    limits = node.steering.batch.memory
    if not (limits and scope.is_batch(pod) and scope.is_on(FEATURE, node)):
        return wishes
    if pod.cgroup:
        limit = limits.get(pod.cgroup) or limits.get(NEW_POD)
        wishes.pod = _held(limit, so_far.pod, amount(pod.requested, Knob.MEMORY_LIMIT), node)
        return wishes
    for one in pod.containers.values():
        limit = limits.get(one.cgroup or NEW_POD) or limits.get(NEW_POD)
        own = so_far.containers.get(one.id, ())
        by_kubelet = one.requested
        wishes.containers[one.id] = _held(limit, own, amount(by_kubelet, Knob.MEMORY_LIMIT), node)
    return wishes


def decide_tier(node: NodeState) -> list[Setting]:
    """For the besteffort directory, while it holds only batch work."""
    limit = node.steering.batch.memory.get(suppression.tier_of(node) or "/")
    return _held(limit, (), 0, node) if scope.is_on(FEATURE, node) else []


def settings_for(application: Application, own: list[Setting], node: NodeState) -> list[Setting]:
    if not (scope.is_batch(application) and scope.is_on(FEATURE, node)):
        return low_of_application(application, node)
    return _held(node.steering.batch.memory.get(application.cgroup), own, 0, node)
