"""The one place where a CPU quota is composed.

    the limit, the kubelet's or a batch one ─> normalized ─> raised by burst ─> cut by suppression

Each step starts from the pod's spec, never from a file, so none can compound. The last two are
for the moment only, and stay out of the runtime's spec.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from koordlet.api import keys
from koordlet.api.classes import KubeQos, Qos
from koordlet.api.slo import BurstStrategy, SuppressPolicy
from koordlet.model import controls
from koordlet.model.capacity import normalization_ratio
from koordlet.model.controls import (
    MAX_QUOTA_US,
    MIN_QUOTA_US,
    PERIOD_US,
    UNLIMITED,
    amount,
    quota_for,
)
from koordlet.model.dra import holdings
from koordlet.model.node import NodeState
from koordlet.model.plan import DesiredSettings, Setting
from koordlet.model.pod import Pod
from koordlet.qos import reclaimed
from koordlet.qos.cpu import bursting, suppression
from koordlet.qos.feature import Feature, Subjects
from koordlet.qos.tenant import is_in_besteffort


@dataclass(frozen=True, slots=True)
class _Quota:
    base: int  # UNLIMITED, or what holds when no controller has changed it
    now: int
    reason: str
    feature: str | None = None  # of the last step; None while it is the kubelet's
    own_limit: int = 0  # the Batch or Mid one that it started from

    @classmethod
    def first(cls, settings: Iterable[Setting], by_kubelet: int) -> "_Quota":
        for setting in settings:
            if (
                setting.control is controls.CPU_QUOTA
                and not setting.withheld
                and isinstance(setting.value, int)
            ):
                own_limit = setting.value if setting.feature in reclaimed.FEATURE_NAMES else 0
                return cls(setting.value, setting.value, setting.reason, setting.feature, own_limit)
        limit = by_kubelet or UNLIMITED
        reason = f"its limit is {limit // 100}m" if by_kubelet else "it has no limit"
        return cls(limit, limit, reason)

    def then(self, feature: str, now: int, why: str, *, lasts: bool = False) -> "_Quota":
        if now == self.now:
            return self
        base = now if lasts else self.base
        return _Quota(base, now, f"{self.reason}; {why}", feature, self.own_limit)

    def settings(self) -> list[Setting]:
        if not self.feature:
            return []
        setting = Setting(controls.CPU_QUOTA, self.now, self.feature, self.reason)
        if self.feature not in reclaimed.FEATURE_NAMES:
            setting = replace(setting, own_limit=self.own_limit)
        is_temporary = self.now != self.base
        return [replace(setting, is_routine=True, lasting=self.base) if is_temporary else setting]


def ratio_on(node: NodeState) -> float:
    """Return the normalization ratio: koord-manager's if it is there, and else the policy's."""
    own_ratio = None if node.options.gates.cautious else normalization_ratio(node)
    return own_ratio or node.policy.annotated_ratio or 1


def refine(pod: Pod, node: NodeState, so_far: DesiredSettings) -> DesiredSettings:
    desired = DesiredSettings()
    ratio = ratio_on(node)
    burst = bursting.strategy_for(pod, node)
    if burst and not bursting.FEATURE.is_allowed(node):
        burst = None
    if pod.overrides.burst and not burst and pod.overrides.burst.policy != "none":
        cause = "it is for LS pods, and needs a policy and the CPUBurst gate"
        desired.warnings.append(f"annotation {keys.CPU_BURST}: ignored, because {cause}")
    is_cut = pod.is_best_effort and suppression.policy_on(node) is SuppressPolicy.CFS_QUOTA
    if ratio == 1 and not (burst or is_cut):
        return desired

    held = holdings.held_by(pod, node.ledger)
    is_pinned = pod.uid in node.kubelet.pinned or bool(held and held.cpus)
    is_service = pod.qos_label is Qos.LS or (pod.qos_label is None and not is_pinned)
    normalizes = is_service and NORMALIZATION.is_allowed(node)

    def lasting(settings: Iterable[Setting], by_kubelet: int) -> _Quota:
        quota = _Quota.first(settings, by_kubelet)
        if quota.base > 0 and (normalizes or quota.feature == reclaimed.BATCH.name):
            value = min(max(math.ceil(round(quota.base / ratio, 3)), MIN_QUOTA_US), MAX_QUOTA_US)
            why = f"divided by the normalization ratio {ratio:g}"
            quota = quota.then(NORMALIZATION.name, value, why, lasts=True)
        if is_cut and node.host.cgroup_version == 1 and is_in_besteffort(pod, node):
            why = "lifted, because cgroup v1 allows no quota above the besteffort directory's"
            quota = quota.then(suppression.FEATURE.name, UNLIMITED, why, lasts=True)
        return quota

    quotas = []
    bursts = 0
    controller_output = node.controller_output
    for container in pod.containers.values():
        quota = lasting(so_far.containers.get(container.id, ()), container.requested_quota)
        kernel_burst = _kernel_burst(quota.base, burst)
        if burst and burst.policy in bursting.BY_QUOTA and quota.base > 0:
            boost = max(controller_output.boosts.get(container.cgroup or "", 0), quota.base)
            boost = min(boost, bursting.ceiling(quota.base, burst))
            quota = quota.then(
                bursting.FEATURE.name, boost, "raised, because it was being throttled"
            )
        if is_cut and (cut := suppression.share_of(container.cgroup, node)):
            allowed = min(quota_for(cut[0]), quota.now if quota.now > 0 else MAX_QUOTA_US)
            quota = quota.then(suppression.FEATURE.name, allowed, cut[1])
        desired.containers[container.id] = quota.settings() + _burst_settings(kernel_burst, burst)
        quotas.append(quota)
        bursts += kernel_burst

    if (by_kubelet := _pods_limit(pod)) or so_far.pod:
        whole = lasting(so_far.pod, by_kubelet)
        if whole.base > 0:
            now = min(whole.base + sum(max(q.now - q.base, 0) for q in quotas), MAX_QUOTA_US)
            whole = whole.then(bursting.FEATURE.name, now, "raised with its containers'")
        desired.pod = whole.settings() + _burst_settings(min(bursts, whole.base), burst)
    return desired


def _pods_limit(pod: Pod) -> int:
    """Return the quota that the kubelet wrote to the pod's cgroup, or 0 if none is known."""
    limits = [container.requested_quota for container in pod.containers.values()]
    total = amount(pod.requested, controls.CPU_QUOTA)
    is_known = all(limits) if limits else pod.kube_qos is not KubeQos.GUARANTEED
    if not (total and is_known and pod.cgroup):  # the kubelet drops a pinned pod's
        return 0
    if millis := pod.pod_level_limits.get(keys.CPU):
        total = quota_for(millis)
    elif pod.is_listed or _may_have_grown(pod, total):
        total = max(total, sum(limits))
    return total + pod.overhead.get(keys.CPU, 0) * PERIOD_US // 1000


def _may_have_grown(pod: Pod, total: int) -> bool:
    """Without the API server, guess whether the pod was resized or has a pod-level limit.

    `total` is the pod's CPU quota, which most runtimes keep from the pod's start. In both cases
    the containers' limits can add up to more than that. It was a resize if one container's limit
    is above `total`, if we saw a limit change, or if the limits fitted in `total` at the start.
    """
    first_limits = []
    for container in pod.containers.values():
        if (limit := container.requested_quota) > total:
            return True
        recorded, _ = container.creation_spec.replaced.get(controls.CPU_QUOTA, (limit, limit))
        first_limits.append(recorded if isinstance(recorded, int) else limit)
    return pod.is_resized or sum(first_limits) <= total


def _kernel_burst(base: int, strategy: BurstStrategy | None) -> int:
    """Return the kernel's burst. It is at most the base quota, which a runtime may restore."""
    if not (strategy and strategy.policy in bursting.BY_KERNEL and base > 0):
        return 0
    return min(base * (strategy.cpu_burst_percent or 0) // 100, base)


def _burst_settings(burst: int, strategy: BurstStrategy | None) -> list[Setting]:
    if not strategy or burst <= 0:
        return []
    percent = strategy.cpu_burst_percent or 0
    reason = f"cpuBurstPercent is {percent}" + (
        ", and the kernel allows 100" if percent > 100 else ""
    )
    return [Setting(controls.CPU_BURST, burst, bursting.FEATURE.name, reason)]


NORMALIZATION = Feature(
    name="CPUNormalization",
    mechanisms=(controls.CPU_QUOTA,),
    precedence=41,
    subjects=Subjects.PODS,
    refine_pod=refine,
    is_requested=lambda node: ratio_on(node) != 1,
)
