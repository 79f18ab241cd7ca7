"""CPU burst: let a limited service run past its limit while the node has room."""

from collections.abc import Iterable
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.api.classes import Qos
from koordlet.api.parsing.decode import overlay
from koordlet.api.slo import BurstPolicy, BurstStrategy
from koordlet.model import controls
from koordlet.model.capacity import capacity
from koordlet.model.controls import MAX_QUOTA_US, PERIOD_US
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.qos.feature import Feature, Subjects

BY_KERNEL = (BurstPolicy.CPU_BURST_ONLY, BurstPolicy.AUTO)
BY_QUOTA = (BurstPolicy.CFS_QUOTA_BURST_ONLY, BurstPolicy.AUTO)
_PINNED = (Qos.LSE, Qos.LSR)
_UP = 1.2
_DOWN = 0.8
_NEARLY = 0.9  # of the pool's threshold
_RESTING_PERCENT = 60  # of its limit; only below this does a container earn tokens


def strategy_for(pod: Pod, node: NodeState) -> BurstStrategy | None:
    if pod.qos_label in (*_PINNED, Qos.BE):
        return None
    strategy = node.policy.slo.cpu_burst_strategy
    strategy = overlay(strategy, pod.overrides.burst) if pod.overrides.burst else strategy
    return None if strategy.policy is BurstPolicy.NONE else strategy


def ceiling(base: int, strategy: BurstStrategy) -> int:
    return min(base * (strategy.cfs_quota_burst_percent or 100) // 100, MAX_QUOTA_US)


def pool_strain(node: NodeState, node_cores: float, pods: Iterable[tuple[Pod, float]]) -> float:
    """Return the shared pool's load over its threshold. `pods` come with the cores they use."""
    size = capacity(keys.CPU, node) / 1000
    for pod, cores in pods:
        if pod.qos_label in (*_PINNED, Qos.BE):
            node_cores -= cores
        if pod.qos_label in _PINNED:
            size -= pod.requests.get(keys.CPU, 0) / 1000
    allowed = size * (node.policy.slo.cpu_burst_strategy.share_pool_threshold_percent or 0) / 100
    return max(node_cores, 0) / allowed if allowed > 0 else 1


@dataclass(frozen=True, slots=True)
class Boost:
    quota: int
    tokens: float | None = None  # percent-seconds over its limit that are left; None is full


@dataclass(frozen=True, slots=True)
class Observed:
    """What one container has done since the last step."""

    elapsed_s: float
    cores: float
    was_throttled: bool


def step(
    last: Boost, base: int, strategy: BurstStrategy, seen: Observed, strain: float | None
) -> Boost:
    """Raise a throttled quota by a fifth. Lower it if the pool is busy or its tokens are spent."""
    tokens = None
    period_s = strategy.cfs_quota_burst_period_seconds
    if period_s is not None and period_s >= 0:
        full = period_s * ((strategy.cfs_quota_burst_percent or 100) - 100)
        used_percent = 100 * seen.cores * PERIOD_US / base
        earned = 0 if _RESTING_PERCENT <= used_percent < 100 else 100 - used_percent
        tokens = min((full if last.tokens is None else last.tokens) + earned * seen.elapsed_s, full)
    factor = 1.0
    if (strain is not None and strain >= 1) or (tokens is not None and tokens <= 0):
        factor = _DOWN
    elif seen.was_throttled and strain is not None and strain < _NEARLY:
        factor = _UP
    return Boost(min(max(round(last.quota * factor), base), ceiling(base, strategy)), tokens)


def _mechanisms(node: NodeState) -> tuple[str, ...]:
    if node.policy.slo.cpu_burst_strategy.policy is BurstPolicy.CPU_BURST_ONLY:
        return (controls.CPU_BURST,)
    if controls.CPU_BURST in node.host.missing:
        return (controls.CPU_QUOTA,)
    return controls.CPU_BURST, controls.CPU_QUOTA


# quota.py makes its settings, because three features have a say in one quota.
FEATURE = Feature(
    name="CPUBurst",
    mechanisms=_mechanisms,
    precedence=42,
    subjects=Subjects.PODS,
    is_requested=lambda node: node.policy.slo.cpu_burst_strategy.policy is not BurstPolicy.NONE,
)
