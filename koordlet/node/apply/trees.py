"""Read what `nesting` needs from a cgroup v1 tree, and encode the steps that it chooses."""

from collections.abc import Mapping

from koordlet.host.cgroup_encoding import read_nested
from koordlet.host.cgroups import Cgroups
from koordlet.model import layout
from koordlet.model.controls import UNSET, Control, Value, Values
from koordlet.node.apply import nesting


class CgroupTrees:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        # Suppression cuts one quota again and again, and has hundreds of cgroups below it.
        self._unlimited_below: str | None = None

    def invalidate(self) -> None:
        """Forget what is cached of the tree, because it may have changed."""
        self._unlimited_below = None

    def is_nested(self, control: Control) -> bool:
        return self._cgroups.version == 1 and control in nesting.RULES

    def value(self, cgroup: str, control: Control, text: str) -> Value:
        return read_nested(control, text, self._cgroups.period_us(cgroup, control, text))

    def room_below(self, cgroup: str) -> Values:
        room = {}
        for control in filter(self.is_nested, nesting.RULES):
            for above in (cgroup, *layout.ancestors(cgroup)):
                if (text := self._cgroups.read(above, control)) not in (None, "-1"):
                    room[control] = self.value(above, control, text or "")
                    break
        return room

    def steps(
        self, control: Control, wanted: Mapping[str, Value], not_yet_made: str | None = None
    ) -> tuple[list[tuple[str, str]], dict[str, Value]]:
        """Return the writes to make, and the values that result.

        `unborn` is a cgroup that the runtime has yet to make.
        """
        cgroups = self._cgroups
        rule = nesting.RULES[control]
        family = set(wanted)
        if not rule.copied and any(c.startswith(f"{self._unlimited_below}/") for c in wanted):
            self.invalidate()
        for cgroup, value in wanted.items():
            family.update(layout.ancestors(cgroup))
            if rule.copied:
                family.update(cgroups.descendants(cgroup, control))
            elif not self._is_loosened(cgroup, control, value):
                for below in self._limited_below(cgroup, control):
                    family.update((below, *layout.ancestors(below)))
        texts = {cgroup: cgroups.read(cgroup, control) for cgroup in family}
        current = {c: self.value(c, control, t) for c, t in texts.items() if t is not None}
        if not_yet_made:
            current[not_yet_made] = UNSET[control]
        final = nesting.settle(rule, current, {c: v for c, v in wanted.items() if c in current})
        steps = []
        for cgroup, value in nesting.steps(rule, current, final):
            if cgroup != not_yet_made:
                period_us = cgroups.period_us(cgroup, control, "")
                steps.append(
                    (cgroup, cgroups.encoding.encode(control, value, period_us=period_us)[0])
                )
        return steps, final

    def _limited_below(self, cgroup: str, control: Control) -> list[str]:
        """Return the descendants that have a quota. The others fit under any parent."""
        if cgroup == self._unlimited_below:
            return []
        cgroups = self._cgroups
        found = [
            c for c in cgroups.descendants(cgroup, control) if cgroups.read(c, control) != "-1"
        ]
        if not found and cgroup.removesuffix(".slice").endswith("besteffort"):
            self._unlimited_below = cgroup
        return found

    def _is_loosened(self, cgroup: str, control: Control, value: Value) -> bool:
        """Return whether the new value is looser. Then all that is below still fits."""
        text = self._cgroups.read(cgroup, control)
        now = value if text is None else self.value(cgroup, control, text)
        return bool(nesting.RULES[control].cover(now, value) == value)
