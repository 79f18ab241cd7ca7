"""Whether a hook can answer without waiting for the writer. Pure.

Handing over to the writer's thread costs milliseconds on a busy node. So after each visit to a
pod the writer leaves a note of how it stands, and a hook waits only if the note is not enough.
"""

from dataclasses import dataclass

from koordlet.engine import nesting
from koordlet.model.knob import UNSET, Values, knob_of
from koordlet.model.plan import Group, Plan


@dataclass(frozen=True, slots=True)
class Readiness:
    surroundings: tuple[Group, ...]  # the pod's own groups, as they were last applied
    room: Values  # on cgroup v1, what a container's nested values must stay within

    @staticmethod
    def surroundings_of(plan: Plan) -> tuple[Group, ...]:
        return tuple(group for group in plan.groups if not group.container)

    def has_room_for(self, spec: Values) -> bool:
        return all(
            nesting.RULES[knob].clamp(spec[knob], bound) == spec[knob]
            for knob, bound in self.room.items()
            if knob in spec
        )

    def leaves_nothing_to_write(self, plan: Plan, group: Group) -> bool:
        """Whether the runtime, by applying the container's spec, has completed the plan."""
        assert group.container
        spec = {**UNSET, **group.container.spec}
        if self.surroundings != self.surroundings_of(plan):
            return False
        is_complete = all(spec.get(knob_of(one.knob)) == one.value for one in group.applied)
        return is_complete and not any(one.on_tasks for one in self.surroundings)
