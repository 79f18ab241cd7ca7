"""Order writes so that cgroup v1 accepts each one.

On v1 a child's cpuset must lie within its parent's at every moment, and its quota must not
exceed the nearest limited ancestor's. So a tree is first loosened from the top down, to cover
both the old and the new values, and then tightened from the bottom up.
"""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from koordlet.api.cpuset import CpuSet
from koordlet.model import controls
from koordlet.model.controls import UNLIMITED, Control
from koordlet.model.layout import ancestors, is_kubepods

V = TypeVar("V")


@dataclass(frozen=True)
class NestingRule(Generic[V]):
    cover: Callable[[V, V], V]  # the tightest value that allows both
    clamp: Callable[[V, V], V]  # the nearest value that is legal under a bound
    copied: bool  # a child starts with a copy of its parent's value, instead of no value


def _clamp_cpus(cpus: CpuSet, bound: CpuSet) -> CpuSet:
    return (cpus & bound or bound) if cpus else cpus  # a cgroup with no tasks may have none


def _cover_quota(first: int, second: int) -> int:
    return UNLIMITED if UNLIMITED in (first, second) else max(first, second)


def _clamp_quota(quota: int, bound: int) -> int:
    return quota if bound == UNLIMITED else min(quota, bound)  # UNLIMITED is legal anywhere


_SETS = NestingRule(CpuSet.__or__, _clamp_cpus, copied=True)
RULES: dict[Control, NestingRule[Any]] = {
    controls.CPUSET_CPUS: _SETS,
    controls.CPUSET_MEMS: _SETS,
    controls.CPU_QUOTA: NestingRule(_cover_quota, _clamp_quota, copied=False),
}


def settle(rule: NestingRule[V], current: Mapping[str, V], wanted: Mapping[str, V]) -> dict[str, V]:
    """Return the legal values that are nearest to those wanted, parents first.

    `current` has the wanted cgroups, their ancestors and their descendants. Descendants give way.
    A cpuset between kubepods and a wanted one is widened; any other ancestor is a bound.
    """
    aims = {**current, **wanted}
    for cgroup, value in wanted.items() if rule.copied else ():
        for above in ancestors(cgroup):
            if above in current and above not in wanted and _is_inside_kubepods(above):
                aims[above] = rule.cover(aims[above], value)

    final: dict[str, V] = {}
    bounds: dict[str, V] = {}
    leaders = set(wanted)
    for cgroup in sorted(current, key=lambda path: (path.rstrip("/").count("/"), path)):
        value = aims[cgroup]
        parent = posixpath.dirname(cgroup)
        if parent in final:
            is_copy = rule.copied and parent in leaders and current[cgroup] == current[parent]
            if is_copy and cgroup not in wanted:
                value = final[parent]
                leaders.add(cgroup)
            value = rule.clamp(value, bounds[parent])
        final[cgroup] = value
        bounds[cgroup] = bounds.get(parent, value) if value == UNLIMITED else value
    return final


def steps(
    rule: NestingRule[V], current: Mapping[str, V], final: Mapping[str, V]
) -> list[tuple[str, V]]:
    """Return the writes that lead from `current` to the result of `settle`."""
    parents = {posixpath.dirname(cgroup) for cgroup in final}
    loose = {
        cgroup: rule.cover(current[cgroup], value) if cgroup in parents else current[cgroup]
        for cgroup, value in final.items()
    }
    loosen = [(cgroup, value) for cgroup, value in loose.items() if value != current[cgroup]]
    tighten = [(cgroup, value) for cgroup, value in final.items() if value != loose[cgroup]]
    return loosen + tighten[::-1]


def _is_inside_kubepods(cgroup: str) -> bool:
    return any(is_kubepods(posixpath.basename(above)) for above in ancestors(cgroup))
