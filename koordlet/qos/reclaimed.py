"""Requests and limits for pods that live on reclaimed resources: Batch and Mid.

The kubelet ignores extended resources, so it gives these pods no weight and no limits. We give
them what it would give for plain CPU and memory. The amounts may come from an annotation, which
is a tenant's input, so a limit that the kubelet did set is never loosened.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.api.classes import Qos
from koordlet.api.quantity import format_bytes
from koordlet.model.feature import Feature
from koordlet.model.knob import (
    MAX_BYTES,
    MAX_QUOTA_US,
    MIN_SHARES,
    Knob,
    Values,
    amount,
    quota_for,
    shares_for,
)
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting, Wishes
from koordlet.model.pod import ContainerSpec, Pod, pod_total


@dataclass(frozen=True, slots=True)
class _Tier:
    feature: Feature
    cpu: str
    memory: str

    def is_used_by(self, spec: ContainerSpec) -> bool:
        return self.cpu in spec.requests or self.memory in spec.requests


_BATCH = _Tier(Feature.BATCH_RESOURCE, keys.BATCH_CPU, keys.BATCH_MEMORY)
_MID = _Tier(Feature.MID_RESOURCE, keys.MID_CPU, keys.MID_MEMORY)


def decide(pod: Pod, node: NodeState) -> Wishes:
    wishes = Wishes()
    tiers = [tier for tier in (_BATCH, _MID) if any(map(tier.is_used_by, pod.specs))]
    if _BATCH in tiers and pod.qos is not Qos.BE:
        tiers.remove(_BATCH)
        wishes.warnings.append(
            f"batch resources are for BE pods and this one is {pod.qos}, so they are ignored;"
            f" label it {keys.QOS_CLASS}=BE"
        )
    if _BATCH in tiers and pod.qos_label is None and node.options.gates.cautious:
        tiers.remove(_BATCH)  # as in Koordinator, which these pods have been living with
    if not tiers:
        return wishes
    if len(tiers) > 1:
        wishes.warnings.append("the pod asks for both batch and mid resources; mid is ignored")

    tier, specs = tiers[0], {spec.name: spec for spec in pod.specs}
    for container in pod.containers.values():
        if spec := specs.get(container.name):
            wishes.containers[container.id] = _settings(
                tier, spec.requests, spec.limits, container.requested, "its"
            )
    wishes.pod = _settings(tier, *_totals(pod, tier), pod.requested, "the pod's total")
    return wishes


def _totals(pod: Pod, tier: _Tier) -> tuple[dict[str, int], dict[str, int]]:
    """The pod's requests and limits. It has a limit only if every listed container has one."""

    def limit(resource: str, knob: Knob, per_unit: int) -> int:
        if not all(spec.limits.get(resource) for spec in pod.specs):
            return 0
        # An injected container is not listed, and must not have to fit in the others' room.
        listed = {spec.name for spec in pod.specs}
        others = sum(
            amount(container.requested, knob)
            for container in pod.containers.values()
            if container.name not in listed
        )
        return pod_total(pod.specs, lambda spec: spec.limits[resource]) + -(-others // per_unit)

    requests = {tier.cpu: pod_total(pod.specs, lambda spec: spec.requests.get(tier.cpu, 0))}
    limits = {
        tier.cpu: limit(tier.cpu, Knob.CPU_QUOTA, per_unit=100),
        tier.memory: limit(tier.memory, Knob.MEMORY_LIMIT, per_unit=1),
    }
    if amount(pod.requested, Knob.CPU_SHARES) > MIN_SHARES:
        # Some container asks for plain CPU, so the pod's CPU stays as the kubelet set it. That
        # container may have a limit too, and on cgroup v1 could not start under a smaller one.
        del requests[tier.cpu], limits[tier.cpu]
    return requests, limits


def _settings(
    tier: _Tier,
    requests: Mapping[str, int],
    limits: Mapping[str, int],
    by_kubelet: Values,
    whose: str,
) -> list[Setting]:
    cpu, memory = (name.removeprefix("kubernetes.io/") for name in (tier.cpu, tier.memory))
    settings = []
    if millis := requests.get(tier.cpu):
        reason = f"{whose} {cpu} request is {millis}m"
        settings.append(Setting(Knob.CPU_SHARES, shares_for(millis), tier.feature, reason))
    if millis := limits.get(tier.cpu):
        quota = quota_for(millis)
        if quota <= (amount(by_kubelet, Knob.CPU_QUOTA) or MAX_QUOTA_US):
            reason = f"{whose} {cpu} limit is {millis}m"
            settings.append(Setting(Knob.CPU_QUOTA, quota, tier.feature, reason))
    size = limits.get(tier.memory)
    if size and size <= (amount(by_kubelet, Knob.MEMORY_LIMIT) or MAX_BYTES):
        reason = f"{whose} {memory} limit is {format_bytes(size)}"
        settings.append(Setting(Knob.MEMORY_LIMIT, size, tier.feature, reason))
    return settings
