"""Read what `nesting` needs from a cgroup v1 tree, and spell the steps that it chooses."""

from collections.abc import Mapping

from koordlet.engine import nesting
from koordlet.host.cgroups import Cgroups
from koordlet.host.dialect import read_nested
from koordlet.model import layout
from koordlet.model.knob import UNSET, Knob, Value, Values


class Trees:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        # Suppression cuts one quota again and again, and has hundreds of cgroups below it.
        self._unlimited_below: str | None = None

    def doubt(self) -> None:
        """For when the tree may no longer be as it was last seen."""
        self._unlimited_below = None

    def is_nested(self, knob: Knob) -> bool:
        return self._cgroups.version == 1 and knob in nesting.RULES

    def value(self, cgroup: str, knob: Knob, text: str) -> Value:
        return read_nested(knob, text, self._cgroups.period_us(cgroup, knob, text))

    def room_below(self, cgroup: str) -> Values:
        room = {}
        for knob in filter(self.is_nested, nesting.RULES):
            for above in (cgroup, *layout.ancestors(cgroup)):
                if (text := self._cgroups.read(above, knob)) not in (None, "-1"):
                    room[knob] = self.value(above, knob, text or "")
                    break
        return room

    def steps(
        self, knob: Knob, wanted: Mapping[str, Value], unborn: str | None = None
    ) -> tuple[list[tuple[str, str]], dict[str, Value]]:
        """The writes to make, and where they end. `unborn` is a cgroup that is yet to be made."""
        cgroups = self._cgroups
        rule = nesting.RULES[knob]
        family = set(wanted)
        if not rule.copied and any(c.startswith(f"{self._unlimited_below}/") for c in wanted):
            self.doubt()
        for cgroup, value in wanted.items():
            family.update(layout.ancestors(cgroup))
            if rule.copied:
                family.update(cgroups.descendants(cgroup, knob))
            elif not self._is_loosened(cgroup, knob, value):
                for below in self._limited_below(cgroup, knob):
                    family.update((below, *layout.ancestors(below)))
        texts = {cgroup: cgroups.read(cgroup, knob) for cgroup in family}
        current = {c: self.value(c, knob, t) for c, t in texts.items() if t is not None}
        if unborn:
            current[unborn] = UNSET[knob]
        final = nesting.settle(rule, current, {c: v for c, v in wanted.items() if c in current})
        steps = []
        for cgroup, value in nesting.steps(rule, current, final):
            if cgroup != unborn:
                period_us = cgroups.period_us(cgroup, knob, "")
                steps.append((cgroup, cgroups.dialect.spell(knob, value, period_us=period_us)[0]))
        return steps, final

    def _limited_below(self, cgroup: str, knob: Knob) -> list[str]:
        """The others fit under anything."""
        if cgroup == self._unlimited_below:
            return []
        cgroups = self._cgroups
        found = [c for c in cgroups.descendants(cgroup, knob) if cgroups.read(c, knob) != "-1"]
        if not found and cgroup.removesuffix(".slice").endswith("besteffort"):
            self._unlimited_below = cgroup
        return found

    def _is_loosened(self, cgroup: str, knob: Knob, value: Value) -> bool:
        """Then all that is below it still fits, and need not be read."""
        text = self._cgroups.read(cgroup, knob)
        now = value if text is None else self.value(cgroup, knob, text)
        return bool(nesting.RULES[knob].cover(now, value) == value)
