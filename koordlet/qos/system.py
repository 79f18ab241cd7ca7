"""What is set for the whole host: the system strategy, and the switches that Anolis needs."""

from collections.abc import Iterator

from koordlet.api import keys
from koordlet.model import knob
from koordlet.model.capacity import capacity
from koordlet.model.feature import Feature
from koordlet.model.knob import Keyed, Knob
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting
from koordlet.qos import core_sched

_LEAST_FREE_KIB = 10 << 10
_MOST_FREE_KIB = 10 << 20
_VERBATIM = {
    "watermark_scale_factor": knob.WATERMARK_SCALE,
    "sched_group_identity_enabled": knob.IDENTITY_SWITCH,
    "sched_idle_saver_wmark": knob.IDLE_SAVER,
    "memcg_reap_back_ground": knob.MEMCG_REAPER,
    "page_cache_limit_enabled": knob.PAGE_CACHE_SWITCH,
}


def decide_host(node: NodeState) -> list[Setting]:
    return [*_cpu_switches(node), *strategy_settings(node)]


def strategy_settings(node: NodeState) -> Iterator[Setting]:
    said = node.policy.slo.system_strategy
    reason = "systemStrategy says so"
    if factor := said.min_free_kbytes_factor:
        wanted = capacity(keys.MEMORY, node) // 1024 * factor // 10_000
        kib = min(max(wanted, _LEAST_FREE_KIB), _MOST_FREE_KIB)
        why = f"{factor / 100:g}% of memory" + ", held to between 10Mi and 10Gi" * (kib != wanted)
        yield Setting(knob.MIN_FREE, kib, Feature.SYSTEM, why)
    for name, tunable in _VERBATIM.items():
        if (value := getattr(said, name)) is not None:
            yield Setting(tunable, value, Feature.SYSTEM, reason)
    for name, is_on in (said.sched_features or {}).items():
        yield Setting(Keyed(Knob.SCHED_FEATURE, name), int(is_on), Feature.SYSTEM, reason)


def _cpu_switches(node: NodeState) -> Iterator[Setting]:
    """Anolis has group identity or core scheduling, so the other is switched off first."""
    if any(one.cpu_qos.enable for one in node.policy.slo.resource_qos_strategy.classes):
        by_core = core_sched.is_policy(node)
        feature = Feature.CORE_SCHED if by_core else Feature.GROUP_IDENTITY
        off = knob.CORE_SWITCH
        on = knob.IDENTITY_SWITCH
        for value, switch in enumerate((on, off) if by_core else (off, on)):
            if switch not in node.host.missing:
                yield Setting(switch, value, feature, f"cpuPolicy asks for {feature}")
