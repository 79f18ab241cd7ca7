"""What is set for the whole host: the system strategy, and the switches that Anolis needs."""

from collections.abc import Iterator

from koordlet.api import keys
from koordlet.model import controls
from koordlet.model.capacity import capacity
from koordlet.model.node import NodeState
from koordlet.model.plan import Setting
from koordlet.qos.cpu import core_sched, identity
from koordlet.qos.feature import Feature, Subjects
from koordlet.qos.tenant import has_cpu_qos

_LEAST_FREE_KIB = 10 << 10
_MOST_FREE_KIB = 10 << 20
_VERBATIM = {
    "watermark_scale_factor": controls.WATERMARK_SCALE,
    "sched_group_identity_enabled": controls.IDENTITY_SWITCH,
    "sched_idle_saver_wmark": controls.IDLE_SAVER,
    "memcg_reap_back_ground": controls.MEMCG_REAPER,
    "page_cache_limit_enabled": controls.PAGE_CACHE_SWITCH,
}


def decide_host(node: NodeState) -> list[Setting]:
    return [*_cpu_switches(node), *strategy_settings(node)]


def strategy_settings(node: NodeState) -> Iterator[Setting]:
    strategy = node.policy.slo.system_strategy
    reason = "systemStrategy says so"
    if factor := strategy.min_free_kbytes_factor:
        wanted = capacity(keys.MEMORY, node) // 1024 * factor // 10_000
        kib = min(max(wanted, _LEAST_FREE_KIB), _MOST_FREE_KIB)
        why = f"{factor / 100:g}% of memory" + (
            ", held to between 10Mi and 10Gi" if kib != wanted else ""
        )
        yield Setting(controls.MIN_FREE, kib, FEATURE.name, why)
    for name, tunable in _VERBATIM.items():
        if (value := getattr(strategy, name)) is not None:
            yield Setting(tunable, value, FEATURE.name, reason)
    for name, is_on in (strategy.sched_features or {}).items():
        yield Setting(controls.SCHED_FEATURE.with_key(name), int(is_on), FEATURE.name, reason)


def _cpu_switches(node: NodeState) -> Iterator[Setting]:
    """Switch Anolis to group identity or to core scheduling. The other goes off first."""
    if has_cpu_qos(node):
        by_core = core_sched.is_policy(node)
        feature = core_sched.FEATURE.name if by_core else identity.FEATURE.name
        off = controls.CORE_SWITCH
        on = controls.IDENTITY_SWITCH
        for value, switch in enumerate((on, off) if by_core else (off, on)):
            if switch not in node.host.missing:
                yield Setting(switch, value, feature, f"cpuPolicy asks for {feature}")


FEATURE = Feature(
    name="SystemConfig",
    mechanisms=("sysctl",),
    precedence=140,
    subjects=Subjects.HOST,
    is_requested=lambda node: any(strategy_settings(node)),
)
