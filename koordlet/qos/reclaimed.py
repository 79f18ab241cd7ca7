"""Requests and limits for pods that live on reclaimed resources: Batch and Mid.

The kubelet ignores extended resources, so it gives these pods no weight and no limits. We give
them what it would give for plain CPU and memory.

A container can have a plain limit as well, such as a LimitRange's default. A Batch or Mid limit in
the pod's spec replaces it, because the pod was charged for that. One that is only in the annotation
was charged to nobody, so it never loosens what the kubelet set.
"""

import math
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.api.quantity import format_bytes
from koordlet.model import controls
from koordlet.model.controls import (
    MAX_BYTES,
    MIN_SHARES,
    PERIOD_US,
    Values,
    amount,
    quota_for,
    shares_for,
)
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Container, ContainerSpec, Pod, pod_total
from koordlet.qos.feature import Feature, Subjects


@dataclass(frozen=True, slots=True)
class _Resource:
    name: str
    plain: str  # the name of what it stands for

    def limit_in(self, by_kubelet: Values) -> int:
        """Return the kubelet's limit, in millicores or bytes, or 0 for none."""
        if self.plain == keys.CPU:
            return math.ceil(amount(by_kubelet, controls.CPU_QUOTA) * 1000 / PERIOD_US)
        return amount(by_kubelet, controls.MEMORY_LIMIT)


@dataclass(frozen=True, slots=True)
class _ResourceClass:
    feature: str
    cpu: _Resource
    memory: _Resource

    def is_used_by(self, spec: ContainerSpec) -> bool:
        return self.cpu.name in spec.requests or self.memory.name in spec.requests


_BATCH = _ResourceClass(
    "BatchResource",
    _Resource(keys.BATCH_CPU, keys.CPU),
    _Resource(keys.BATCH_MEMORY, keys.MEMORY),
)
_MID = _ResourceClass(
    "MidResource", _Resource(keys.MID_CPU, keys.CPU), _Resource(keys.MID_MEMORY, keys.MEMORY)
)


def decide(pod: Pod, node: NodeState) -> DesiredSettings:
    desired = DesiredSettings()
    kinds = [kind for kind in (_BATCH, _MID) if any(map(kind.is_used_by, pod.specs))]
    if not kinds:
        return desired
    if len(kinds) > 1:
        desired.warnings.append("the pod asks for both batch and mid resources; mid is ignored")

    kind = kinds[0]
    specs = {spec.name: spec for spec in pod.specs}
    for container in pod.containers.values():
        if spec := specs.get(container.name):
            desired.containers[container.id] = _for_container(spec, container, kind)
    desired.pod = _for_pod(pod, kind)
    return desired


def _for_container(
    spec: ContainerSpec, container: Container, kind: _ResourceClass
) -> list[Setting]:
    def limit(resource: _Resource) -> int:
        own_limit = spec.limits.get(resource.name, 0)
        by_kubelet = resource.limit_in(container.requested)
        is_looser = own_limit > by_kubelet > 0
        return 0 if is_looser and resource.name not in spec.charged else own_limit

    request = spec.requests.get(kind.cpu.name, 0)
    return _settings(kind, request, limit(kind.cpu), limit(kind.memory), "its")


def _for_pod(pod: Pod, kind: _ResourceClass) -> list[Setting]:
    request = pod_total(pod.specs, lambda spec: spec.requests.get(kind.cpu.name, 0))
    cpu_limit = _pods_limit(pod, kind.cpu)
    if amount(pod.requested, controls.CPU_SHARES) > MIN_SHARES:
        # Some container asks for plain CPU, so the pod's CPU stays as the kubelet set it. That
        # container may have a limit too, and on cgroup v1 could not start under a smaller one.
        request = cpu_limit = 0
    return _settings(
        kind,
        _with_overhead(request, pod, kind.cpu),
        _with_overhead(_raised_limit(pod, kind.cpu) or cpu_limit, pod, kind.cpu),
        _with_overhead(
            _raised_limit(pod, kind.memory) or _pods_limit(pod, kind.memory), pod, kind.memory
        ),
        "the pod's total",
    )


def _pods_limit(pod: Pod, resource: _Resource) -> int:
    """Return the pod's total limit, or 0 to keep the kubelet's if some container has none."""
    if not all(spec.limits.get(resource.name) for spec in pod.specs):
        return 0
    # An injected container is not listed, and must not have to fit in the others' room.
    listed = {spec.name for spec in pod.specs}
    others = (container for container in pod.containers.values() if container.name not in listed)
    total = pod_total(pod.specs, lambda spec: spec.limits[resource.name])
    total += sum(resource.limit_in(container.requested) for container in others)
    return 0 if total > resource.limit_in(pod.requested) > 0 else total


def _raised_limit(pod: Pod, resource: _Resource) -> int:
    """Return the pod's limit where containers' charged limits are above their plain ones, or 0."""

    def plain(spec: ContainerSpec) -> int:
        return spec.limits.get(resource.plain, 0)

    def effective(spec: ContainerSpec) -> int:
        return spec.limits[resource.name] if resource.name in spec.charged else plain(spec)

    is_raised = any(effective(spec) > plain(spec) for spec in pod.specs)
    is_kubelets_sum = all(map(plain, pod.specs)) and resource.plain not in pod.pod_level_limits
    return pod_total(pod.specs, effective) if is_raised and is_kubelets_sum else 0


def _with_overhead(total: int, pod: Pod, resource: _Resource) -> int:
    """Add the pod's overhead. Koordinator's webhook renames that too, so it has either name."""
    overhead = pod.overhead.get(resource.plain, 0) + pod.overhead.get(resource.name, 0)
    return total + overhead if total else 0


def _settings(
    kind: _ResourceClass, request_millis: int, limit_millis: int, limit_bytes: int, whose: str
) -> list[Setting]:
    cpu, memory = (
        resource.name.removeprefix("kubernetes.io/") for resource in (kind.cpu, kind.memory)
    )
    settings = []
    if request_millis:
        reason = f"{whose} {cpu} request is {request_millis}m"
        settings.append(
            Setting(controls.CPU_SHARES, shares_for(request_millis), kind.feature, reason)
        )
    if limit_millis:
        reason = f"{whose} {cpu} limit is {limit_millis}m"
        settings.append(Setting(controls.CPU_QUOTA, quota_for(limit_millis), kind.feature, reason))
    if 0 < limit_bytes <= MAX_BYTES:
        reason = f"{whose} {memory} limit is {format_bytes(limit_bytes)}"
        settings.append(Setting(controls.MEMORY_LIMIT, limit_bytes, kind.feature, reason))
    return settings


_LIMITS = controls.CPU_SHARES, controls.CPU_QUOTA, controls.MEMORY_LIMIT
# One policy serves both features, because a pod that asks for both gets only Batch.
BATCH = Feature(
    name=_BATCH.feature, mechanisms=_LIMITS, precedence=10, subjects=Subjects.PODS, for_pod=decide
)
MID = Feature(
    name=_MID.feature,
    gates=(_BATCH.feature, _MID.feature),
    mechanisms=_LIMITS,
    precedence=11,
    subjects=Subjects.PODS,
)
FEATURE_NAMES = BATCH.name, MID.name
