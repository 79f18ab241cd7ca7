"""Whether a hook can answer without waiting for the writer. Pure.

Handing over to the writer's thread costs milliseconds on a busy node. So after each visit to a
pod the writer leaves a note of how it stands, and a hook waits only if the note is not enough.
"""

from dataclasses import dataclass

from koordlet.model.controls import UNSET, Values
from koordlet.model.plan import CgroupPlan, Plan
from koordlet.node.apply import nesting


@dataclass(frozen=True, slots=True)
class Readiness:
    pod_groups: tuple[CgroupPlan, ...]  # the pod's own groups, as they were last applied
    room: Values  # on cgroup v1, what a container's nested values must stay within

    @staticmethod
    def pod_groups_of(plan: Plan) -> tuple[CgroupPlan, ...]:
        return tuple(group for group in plan.groups if not group.container)

    def has_room_for(self, spec: Values) -> bool:
        return all(
            nesting.RULES[control].clamp(spec[control], bound) == spec[control]
            for control, bound in self.room.items()
            if control in spec
        )

    def leaves_nothing_to_write(self, plan: Plan, group: CgroupPlan) -> bool:
        """Return whether the runtime completes the plan just by applying the container's spec."""
        assert group.container
        spec = {**UNSET, **group.container.spec}
        if self.pod_groups != self.pod_groups_of(plan):
            return False
        is_complete = all(
            spec.get(setting.control.base) == setting.value for setting in group.applied
        )
        return is_complete and not any(group.on_tasks for group in self.pod_groups)
