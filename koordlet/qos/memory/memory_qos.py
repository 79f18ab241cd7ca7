"""Memory QoS: protect what was requested, and slow down growth near the limit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from koordlet.api import keys
from koordlet.api.classes import KubeQos, Qos
from koordlet.api.parsing.decode import overlay
from koordlet.api.quantity import format_bytes
from koordlet.api.slo import MemoryMode, MemoryQos
from koordlet.model import controls, layout
from koordlet.model.applications import Application
from koordlet.model.capacity import allocatable
from koordlet.model.controls import MAX_BYTES, Control, amount
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Container, ContainerSpec, Pod, pod_total
from koordlet.qos.feature import Feature, any_class
from koordlet.qos.tenant import Tenant, class_of, held_to_class, is_trusted

GUARANTEES = (controls.MEMORY_MIN, controls.MEMORY_LOW)
_PAGE = 4096
_WMARK_MIN_ADJ = (-25, 50)
# Written as they are said. Each has a default for services and one for BE, where its file exists.
_VERBATIM: Mapping[str, tuple[Control, int | None, int | None]] = {
    "oom_kill_group": (controls.OOM_GROUP, None, None),
    "wmark_ratio": (controls.WMARK_RATIO, 95, 95),
    "wmark_scale_permill": (controls.WMARK_SCALE, 20, 20),
    "wmark_min_adj": (controls.WMARK_MIN_ADJ, *_WMARK_MIN_ADJ),
    "priority": (controls.MEMORY_PRIORITY, None, None),
    "priority_enable": (controls.PRIORITY_OOM, None, None),
}
_KEYS = dict(zip(MemoryQos.__struct_fields__, MemoryQos.__struct_encode_fields__, strict=True))


def policy_for(tenant: Tenant, node: NodeState) -> MemoryQos | None:
    own_memory_qos = tenant.overrides.memory
    of_class = class_of(tenant, node).memory_qos
    if own_memory_qos is None:
        return of_class if of_class.enable else None
    if own_memory_qos.policy is MemoryMode.NONE or own_memory_qos.enable is False:
        return None
    policy = overlay(
        of_class if of_class.enable or own_memory_qos.policy else MemoryQos(), own_memory_qos
    )
    return replace(policy, **_excesses(tenant, node))


def _excesses(tenant: Tenant, node: NodeState) -> dict[str, int]:
    """Return the keys in which a tenant asks for more than its class has, with the class's values.

    A service may protect all that it has requested. Batch memory is what services have requested
    and do not use, so protecting that would keep it from them.
    """
    own_memory_qos = tenant.overrides.memory
    of_class = class_of(tenant, node).memory_qos
    if own_memory_qos is None or is_trusted(tenant, node):
        return {}
    is_batch = tenant.qos is Qos.BE
    excesses = {}
    for name in ("priority", *(("min_limit_percent", "low_limit_percent") if is_batch else ())):
        if (getattr(own_memory_qos, name) or 0) > (most := getattr(of_class, name) or 0):
            excesses[name] = most
    # Here a lower value is more: it reaches further into the kernel's reserves.
    least = _WMARK_MIN_ADJ[is_batch] if of_class.wmark_min_adj is None else of_class.wmark_min_adj
    if own_memory_qos.wmark_min_adj is not None and own_memory_qos.wmark_min_adj < least:
        excesses["wmark_min_adj"] = least
    return excesses


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    if (policy := policy_for(pod, node)) is None:
        return DesiredSettings()
    desired = DesiredSettings()
    desired.warnings += (held_to_class(keys.MEMORY_QOS, _KEYS[key]) for key in _excesses(pod, node))
    for container in pod.containers.values():
        desired.containers[container.id] = settings_for(
            pod, policy, *request_and_limit(container, pod), node
        )
    if pod.cgroup:
        limits = [_memory_in(spec.limits, pod) for spec in pod.specs]
        limit = amount(pod.requested, controls.MEMORY_LIMIT) or (sum(limits) if all(limits) else 0)
        desired.pod += protection_of(pod, node)
        desired.pod += [*_verbatim(pod, policy, node), *page_cache(policy, limit, node)]
    return desired


def settings_for(
    tenant: Tenant, policy: MemoryQos, request: int, limit: int, node: NodeState
) -> list[Setting]:
    """Return the memory settings of a container or a host application."""
    settings = [*_protection(policy, request), *_verbatim(tenant, policy, node)]
    most = min(limit or allocatable(keys.MEMORY, node), MAX_BYTES)
    if (percent := policy.throttling_percent) and most > request:
        high = max(request + (most - request) * percent // 100, _PAGE)
        span = f"from its request, {format_bytes(request)}, to {format_bytes(most)}"
        reason = f"throttlingPercent is {percent}, of the way {span}"
        settings.append(Setting(controls.MEMORY_HIGH, high, FEATURE.name, reason))
    return settings


def protection_of(pod: Pod, node: NodeState) -> list[Setting]:
    if (policy := policy_for(pod, node)) is None:
        return []
    return list(_protection(policy, pod_request(pod)))


def pod_request(pod: Pod) -> int:
    request = pod_total(pod.specs, lambda spec: _request_of(spec, pod))
    if pod.kube_qos is KubeQos.GUARANTEED:
        return max(request, amount(pod.requested, controls.MEMORY_LIMIT))
    return request


def request_and_limit(container: Container, pod: Pod) -> tuple[int, int]:
    spec = next((spec for spec in pod.specs if spec.name == container.name), None)
    limit = _memory_in(spec.limits, pod) if spec else 0
    limit = limit or amount(container.requested, controls.MEMORY_LIMIT)
    request = _request_of(spec, pod) if spec else 0
    return request or (limit if pod.kube_qos is KubeQos.GUARANTEED else 0), limit


def passed_down(owners: Iterable[tuple[str, Iterable[Setting]]]) -> dict[str, list[Setting]]:
    """Give each parent cgroup the sum of the guarantees below it, without which they are void."""
    sums: dict[str, Counter[Control]] = {}
    feature = FEATURE.name
    for cgroup, settings in owners:
        for setting in settings:
            if (
                setting.control in GUARANTEES
                and isinstance(setting.value, int)
                and not setting.withheld
            ):
                feature = setting.feature
                for above in layout.ancestors(cgroup):
                    sums.setdefault(above, Counter())[setting.control] += setting.value
    reason = "the sum of what is protected below it"
    return {
        cgroup: [
            Setting(control, min(total, MAX_BYTES), feature, reason, is_routine=True)
            for control, total in totals.items()
        ]
        for cgroup, totals in sorted(sums.items())
        if cgroup != "/"
    }


def _request_of(spec: ContainerSpec, pod: Pod) -> int:
    return 0 if pod.is_unconfirmed else _memory_in(spec.requests, pod)


def _memory_in(amounts: Mapping[str, int], pod: Pod) -> int:
    names = ([keys.BATCH_MEMORY] if pod.qos is Qos.BE else []) + [keys.MEMORY, keys.MID_MEMORY]
    return min(next(filter(None, map(amounts.get, names)), 0), MAX_BYTES)


def _protection(policy: MemoryQos, request: int) -> Iterator[Setting]:
    hard = policy.min_limit_percent or 0
    soft = policy.low_limit_percent or 0
    for control, percent in (
        (controls.MEMORY_MIN, hard),
        (controls.MEMORY_LOW, soft and max(soft, hard)),
    ):
        if size := request * percent // 100:
            reason = f"{percent}% of its request, {format_bytes(request)}"
            yield Setting(control, size, FEATURE.name, reason)


def _verbatim(tenant: Tenant, policy: MemoryQos, node: NodeState) -> Iterator[Setting]:
    for name, (control, for_services, for_best_effort) in _VERBATIM.items():
        value = getattr(policy, name)
        verb = "is"
        if value is None and control not in node.host.missing and tenant.qos is not Qos.SYSTEM:
            value = for_best_effort if tenant.qos is Qos.BE else for_services
            verb = "defaults to"
        if value is not None:
            yield Setting(control, value, FEATURE.name, f"{_KEYS[name]} {verb} {value}")


def page_cache(policy: MemoryQos, limit: int, node: NodeState) -> list[Setting]:
    if not policy.page_cache_enable:
        return []
    most = min(limit or allocatable(keys.MEMORY, node), MAX_BYTES)
    configured = policy.page_cache_limit_size
    size = (
        most * (policy.page_cache_limit_percent or 0) // 100
        if configured is None
        else min(configured, most)
    )
    values = {
        controls.PAGE_CACHE_ENABLE: 1,
        controls.PAGE_CACHE_SIZE: size,
        controls.PAGE_CACHE_SYNC: int(bool(policy.page_cache_reclaim_sync)),
    }
    reason = f"its page cache is held to {format_bytes(size)}"
    return [Setting(control, value, FEATURE.name, reason) for control, value in values.items()]


def for_application(application: Application, node: NodeState) -> list[Setting]:
    if (policy := policy_for(application, node)) is None:
        return []
    request = application.spec.strategy.memory_request or 0
    return [*settings_for(application, policy, request, 0, node), *page_cache(policy, 0, node)]


FEATURE = Feature(
    name="CgroupReconcile",
    mechanisms=(controls.MEMORY_MIN, controls.MEMORY_LOW, controls.MEMORY_HIGH),
    precedence=80,
    for_pod=decide,
    for_application=for_application,
    is_requested=any_class(lambda of_class: of_class.memory_qos.enable),
    kernel_remedy="use cgroup v2",
)
