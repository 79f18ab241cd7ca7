"""Give a container's settings to the cgroup that crun makes inside the container's own.

Both have the spec's limits, so the tighter one would win.
"""

from dataclasses import replace

from koordlet.host.cgroups import Cgroups
from koordlet.model.plan import CgroupPlan, Plan


def with_inner_groups(plan: Plan, cgroups: Cgroups) -> Plan:
    groups = []
    for group in plan.groups:
        groups.append(group)
        if group.container and group.on_files and (inner := cgroups.inner_of(group.cgroup)):
            # What is set on tasks reaches them through the outer one.
            groups.append(
                CgroupPlan(group.level, group.name, inner, tuple(group.on_files), group.container)
            )
    return replace(plan, groups=tuple(groups)) if len(groups) > len(plan.groups) else plan
