"""A NodeSLO's defaults, and the checks that involve more than one field."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec.structs import replace

from koordlet.api import bandwidth
from koordlet.api.errors import InputError, quote
from koordlet.api.parsing.decode import decode, overlay
from koordlet.api.slo import (
    BurstPolicy,
    BurstStrategy,
    ClassQos,
    CpuEvictPolicy,
    CpuPolicy,
    CpuQos,
    NodeSlo,
    QosPolicies,
    QosStrategy,
    ResctrlQos,
    SuppressPolicy,
    ThresholdStrategy,
)

_WHOLE_CACHE = ResctrlQos(None, 0, 100, 100)
_SERVICE = ClassQos(CpuQos(None, 2, 0, True), resctrl_qos=_WHOLE_CACHE)
_DEFAULTS = NodeSlo(
    ThresholdStrategy(
        cpu_suppress_threshold_percent=65,
        cpu_suppress_min_percent=0,
        cpu_suppress_policy=SuppressPolicy.CPUSET,
        memory_evict_threshold_percent=70,
        cpu_evict_be_usage_threshold_percent=90,
        cpu_evict_policy=CpuEvictPolicy.REAL_LIMIT,
        pressure_evict_window_seconds=30,
    ),
    QosStrategy(
        QosPolicies(CpuPolicy.GROUP_IDENTITY),
        lsr_class=_SERVICE,
        ls_class=_SERVICE,
        be_class=ClassQos(CpuQos(None, -1, 0, False), resctrl_qos=ResctrlQos(None, 0, 30, 100)),
        system_class=ClassQos(CpuQos(None, 0, 0, False), resctrl_qos=_WHOLE_CACHE),
    ),
    BurstStrategy(BurstPolicy.NONE, 1000, 300, -1, 50),
)
# In each pair, the first field must be less than the second.
_THRESHOLD_PAIRS = (
    ("memory_evict_lower_percent", "memory_evict_threshold_percent"),
    ("cpu_evict_lower_percent", "cpu_evict_threshold_percent"),
    ("memory_allocatable_evict_lower_percent", "memory_allocatable_evict_threshold_percent"),
    ("cpu_allocatable_evict_lower_percent", "cpu_allocatable_evict_threshold_percent"),
    ("cpu_evict_be_satisfaction_lower_percent", "cpu_evict_be_satisfaction_upper_percent"),
)
_EMPTY = NodeSlo()
_CLASSES = ("lsr", "ls", "be", "system")


def completed(slo: NodeSlo, warnings: list[str]) -> NodeSlo:
    """Return the NodeSLO with defaults filled in.

    Raises InputError if two of its values contradict each other.
    """
    return usual() if slo == _EMPTY else _completed(slo, warnings)


@cache
def usual() -> NodeSlo:
    """Return the defaults alone. The cluster role needs them for each of thousands of nodes."""
    return _completed(_EMPTY, [])


def _completed(slo: NodeSlo, warnings: list[str]) -> NodeSlo:
    # Koordinator's CRD prunes the fields that only we know, except under `extensions`.
    ours = slo.extensions.get("koordlet") if isinstance(slo.extensions, dict) else None
    slo = overlay(slo, decode(ours or {}, NodeSlo, warnings, "extensions.koordlet"))
    slo = replace(overlay(_DEFAULTS, slo), extensions=None)
    for problem in _contradictions(slo):
        raise InputError(problem)
    total = slo.system_strategy.total_network_bandwidth or 0
    for direction in bandwidth.Direction:
        bandwidth.check(slo.resource_qos_strategy.network_classes(direction), total)
    return slo


def _contradictions(slo: NodeSlo) -> Iterator[str]:
    for pair in _THRESHOLD_PAIRS:
        yield from _unless_below("resourceUsedThresholdWithBE", slo.thresholds, *pair)
    for name in _CLASSES:
        path = f"resourceQOSStrategy.{name}Class.resctrlQOS"
        resctrl = getattr(slo.resource_qos_strategy, f"{name}_class").resctrl_qos
        yield from _unless_below(path, resctrl, "cat_range_start_percent", "cat_range_end_percent")
    names = [application.name for application in slo.host_applications or ()]
    for n, name in enumerate(names):
        if not name or name in names[:n]:
            yield f"hostApplications[{n}].name: expected a name of its own, got {quote(name)}"


def _unless_below(path: str, block: Any, lower: str, upper: str) -> Iterator[str]:
    low = getattr(block, lower)
    high = getattr(block, upper)
    if low is not None and high is not None and low >= high:
        keys = dict(zip(block.__struct_fields__, block.__struct_encode_fields__, strict=True))
        yield f"{path}.{keys[lower]}: expected less than {keys[upper]}, which is {high}, got {low}"
