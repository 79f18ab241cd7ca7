"""When the node must lose pods, how much it must lose, and who goes first."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from koordlet.api import keys
from koordlet.api.classes import Priority, Qos
from koordlet.api.slo import CpuEvictPolicy
from koordlet.model.capacity import capacity
from koordlet.model.node import NodeState
from koordlet.model.pod import CRITICAL_PRIORITY, Pod
from koordlet.qos.protection import memory as memory_protection
from koordlet.qos.protection import scope

CPU = keys.CPU
MEMORY = keys.MEMORY
IO = "io"
_USUAL = {Priority.PROD: 9500, Priority.MID: 7500, Priority.BATCH: 5500, Priority.FREE: 3500}
_SHORTEST_WINDOW_S = 2
_DEFAULT_MARGIN_PERCENT = 2
_IDLE = {CPU: 10, MEMORY: 4 << 20, IO: 0}  # a pod that uses no more is not the cause of pressure
PROTECTION = memory_protection.FEATURE.name  # the only one that is on by default
_ONLY_BE = ("BEMemoryEvict", "BECPUEvict", "PressureEvict", PROTECTION)  # others take the willing


@dataclass(frozen=True, slots=True)
class Moment:
    """The node at one sampling. CPU is in millicores."""

    at_s: float
    used: Mapping[str, float]  # by resource
    best_effort_used: float
    best_effort_limit: float
    stalls: Mapping[str, tuple[float, str]] = field(default_factory=dict)  # worst percent; whose


@dataclass(frozen=True, slots=True)
class Facts:
    node: NodeState
    pods: Sequence[tuple[Pod, Mapping[str, float]]]  # with what each uses; of I/O, its pressure
    moments: Sequence[Moment]  # oldest first

    def within(self, window_s: float) -> Sequence[Moment]:
        """Return the moments in a window, or none until the whole of it has been seen."""
        since_s = self.moments[-1].at_s - window_s
        is_seen = self.moments[0].at_s <= since_s
        return [moment for moment in self.moments if is_seen and moment.at_s > since_s]

    def cpu_window(self) -> Sequence[Moment]:
        configured = self.node.policy.slo.thresholds.cpu_evict_time_window_seconds
        return self.within(max(configured or 0, _SHORTEST_WINDOW_S))


@dataclass(frozen=True, slots=True)
class Need:
    resource: str
    amount: float
    reason: str
    victims: Sequence[tuple[Pod, float]]  # in order, with what each would give back


def needs(facts: Facts) -> Iterator[tuple[str, Need]]:
    """Yield what must be freed, with the gate behind each need. Gates for BE pods come first."""
    for gate in gates_on(facts.node):
        for need in _RULES[gate](facts):
            victims = [(p, n) for p, n in need.victims if n > 0 and _may_evict(p, gate, facts.node)]
            if need.amount > 0:
                yield gate, Need(need.resource, need.amount, need.reason, victims)


def gates_on(node: NodeState) -> list[str]:
    is_enabled = node.policy.slo.thresholds.enable
    return [gate for gate in _RULES if is_enabled and node.options.gates.is_switched_on(gate)]


def gates_for(pod: Pod, node: NodeState) -> list[str]:
    """Return the eviction gates that are on, and may choose this pod."""
    gates = [*gates_on(node), *([PROTECTION] if protection_evicts(node) else [])]
    return [gate for gate in gates if _may_evict(pod, gate, node)]


def protection_evicts(node: NodeState) -> bool:
    """Return whether protection evicts. It leaves that to a policy that has BEMemoryEvict."""
    is_on = scope.is_on(memory_protection.FEATURE, node) and node.options.protection_evicts
    return is_on and "BEMemoryEvict" not in gates_on(node)


def for_protection(
    pods: Iterable[tuple[Pod, float]], amount: float, reason: str, node: NodeState
) -> Need:
    """Choose victims for MemoryProtection. `pods` have the memory that each would give back."""
    able = (
        candidate
        for candidate in pods
        if candidate[1] > _IDLE[MEMORY] and _may_evict(candidate[0], PROTECTION, node)
    )
    return Need(MEMORY, amount, reason, _in_order(able))


def _may_evict(pod: Pod, gate: str, node: NodeState) -> bool:
    allowed = pod.overrides.eviction_gates
    thresholds = node.policy.slo.thresholds
    if pod.qos is Qos.SYSTEM or pod.priority_value >= CRITICAL_PRIORITY:
        return False
    if pod.is_standalone:  # neither the API server nor CRI knows it
        return False
    if allowed is not None and gate.lower() not in map(str.lower, allowed):
        return False
    if gate in _ONLY_BE:
        return pod.qos_label is Qos.BE
    most = thresholds.evict_enabled_priority_threshold
    most = thresholds.allocatable_evict_priority_threshold if "Allocatable" in gate else most
    return pod.overrides.is_evictable and most is not None and _priority(pod) <= most


def _priority(pod: Pod) -> int:
    return pod.priority_value or _USUAL[pod.priority]


def _in_order(pods: Iterable[tuple[Pod, float]]) -> list[tuple[Pod, float]]:
    def rank(candidate: tuple[Pod, float]) -> tuple[int, int, int, float, str]:
        pod, size = candidate
        return (
            pod.overrides.eviction_priority,
            _priority(pod),
            pod.overrides.sub_priority,
            -size,
            pod.uid,
        )

    return sorted(pods, key=rank)


def _by_use(facts: Facts, resource: str) -> Iterator[Need]:
    thresholds = facts.node.policy.slo.thresholds
    whole = capacity(resource, facts.node)
    upper = thresholds.memory_evict_threshold_percent
    lower = thresholds.memory_evict_lower_percent
    used = facts.moments[-1].used.get(resource, 0)
    if resource == CPU:
        upper = thresholds.cpu_evict_threshold_percent
        lower = thresholds.cpu_evict_lower_percent
        window = facts.cpu_window()
        used = min(used, fmean(moment.used.get(CPU, 0) for moment in window)) if window else 0
    if upper is None or not whole or not used or (percent := int(used * 100 // whole)) < upper:
        return
    lower = max(upper - _DEFAULT_MARGIN_PERCENT, 0) if lower is None else lower
    victims = _in_order((pod, use.get(resource, 0)) for pod, use in facts.pods)
    reason = f"the node uses {percent}% of its {resource}, and the threshold is {upper}%"
    yield Need(resource, whole * (percent - lower) // 100, reason, victims)


def _by_satisfaction(facts: Facts) -> Iterator[Need]:
    """Evict batch pods that use all they are allowed, and are allowed far less than requested."""
    thresholds = facts.node.policy.slo.thresholds
    window = facts.cpu_window()
    lower = thresholds.cpu_evict_be_satisfaction_lower_percent
    upper = thresholds.cpu_evict_be_satisfaction_upper_percent
    batch = [
        (pod, request, use.get(CPU, 0))
        for pod, use in facts.pods
        if pod.qos_label is Qos.BE and (request := pod.requests.get(keys.BATCH_CPU))
    ]
    if not (window and batch and lower and upper):
        return
    requests = sum(batch_pod[1] for batch_pod in batch)
    limits = []
    for span in (window, window[-1:]):  # it must hold on average, and still hold now
        limit: float | None = fmean(moment.best_effort_limit for moment in span)
        if thresholds.cpu_evict_policy is CpuEvictPolicy.ALLOCATABLE:
            limit = facts.node.listing.allocatable.get(keys.BATCH_CPU)
        if limit is None or limit * 100 > requests * lower:
            return
        used = fmean(moment.best_effort_used for moment in span)
        if limit >= 1000 and used * 100 < limit * (
            thresholds.cpu_evict_be_usage_threshold_percent or 0
        ):
            return
        limits.append(limit)
    limit = max(limits)
    by_greed = _in_order((pod, used / request) for pod, request, used in batch)
    victims = [(pod, float(pod.requests[keys.BATCH_CPU])) for pod, _ in by_greed]
    reason = (
        f"batch pods may use {limit:.0f}m of the {requests}m that they request,"
        f" which is no more than {lower}%"
    )
    yield Need(CPU, requests * upper / 100 - limit, reason, victims)


def _by_allocatable(facts: Facts, resource: str) -> Iterator[Need]:
    """Evict when pods request too much of a Batch or Mid resource.

    A resource that is not published may only have gone stale, which is no reason to evict.
    """
    thresholds = facts.node.policy.slo.thresholds
    listed = facts.node.listing.allocatable
    upper = getattr(thresholds, f"{resource}_allocatable_evict_threshold_percent")
    lower = getattr(thresholds, f"{resource}_allocatable_evict_lower_percent")
    for name in (keys.ANY_CPU if resource == CPU else keys.ANY_MEMORY)[1:]:
        requests = [(pod, float(pod.requests.get(name, 0))) for pod, _ in facts.pods]
        total = sum(request for _, request in requests)
        if upper is not None and name in listed and total * 100 > listed[name] * upper:
            aim = max(upper - _DEFAULT_MARGIN_PERCENT, 0) if lower is None else lower
            reason = (
                f"pods request {total:.0f} of {name}: over {upper}% of the {listed[name]} there is"
            )
            yield Need(resource, total - listed[name] * aim / 100, reason, _in_order(requests))


def _by_pressure(facts: Facts) -> Iterator[Need]:
    """Evict one pod when services stall for a whole window. Nothing tells how many would do."""
    thresholds = facts.node.policy.slo.thresholds
    window_s = thresholds.pressure_evict_window_seconds or 0
    for resource in (MEMORY, CPU, IO):
        threshold = getattr(thresholds, f"{resource}_pressure_evict_percent")
        stalls = [moment.stalls.get(resource, (0, "")) for moment in facts.within(window_s)]
        if threshold and stalls and min(stalls)[0] >= threshold:
            percent, whose = stalls[-1]
            reason = (
                f"{whose} waits for {resource} {percent:.0f}% of the time,"
                f" and services have been over {threshold}% for {window_s}s"
            )
            busy = ((pod, use.get(resource, 0)) for pod, use in facts.pods)
            victims = [(pod, 1.0) for pod, use in _in_order(busy) if use > _IDLE[resource]]
            yield Need(resource, 1, reason, victims)


_RULES: dict[str, Callable[[Facts], Iterator[Need]]] = {
    "BEMemoryEvict": partial(_by_use, resource=MEMORY),
    "MemoryAllocatableEvict": partial(_by_allocatable, resource=MEMORY),
    "MemoryEvict": partial(_by_use, resource=MEMORY),
    "BECPUEvict": _by_satisfaction,
    "CPUAllocatableEvict": partial(_by_allocatable, resource=CPU),
    "CPUEvict": partial(_by_use, resource=CPU),
    "PressureEvict": _by_pressure,
}
GATES = tuple(_RULES)
