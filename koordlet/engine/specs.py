"""Journal the values of ours that a runtime has in containers' specs.

The runtime writes the whole spec to the cgroup at the start and after every update.
"""

from msgspec.structs import replace

from koordlet.engine.journal import Entry, Journal, Place
from koordlet.engine.speller import Speller
from koordlet.model.knob import UNSET, Values
from koordlet.model.plan import Group, Plan


class Specs:
    def __init__(self, journal: Journal, speller: Speller) -> None:
        self._journal, self._speller = journal, speller

    def is_behind(self, group: Group) -> bool:
        return group.container is not None and any(
            group.container.requested.get(knob, UNSET[knob]) != given
            and not self._journal.get((group.cgroup, knob, Place.SPEC))
            for knob, given in group.container.spec.items()
        )

    def note(self, plan: Plan, group: Group, reply: Values | None = None) -> None:
        assert group.container
        journal, spell = self._journal, self._speller.spell
        spec = {**group.container.spec, **(reply or {})}
        features = {setting.knob: setting.feature.value for setting in group.settings}
        entries, finished = [], []
        for knob, unset in UNSET.items():
            asked, given = group.container.requested.get(knob, unset), spec.get(knob, unset)
            old = journal.get((group.cgroup, knob, Place.FILE))
            if asked == given:
                finished.append((group.cgroup, knob, Place.SPEC))
                if old and knob in group.container.requested:  # undo to its latest wish
                    entries.append(replace(old, earlier=spell(group, knob, asked)[0]))
                continue
            known = journal.get((group.cgroup, knob, Place.SPEC))
            head = (plan.owner, plan.title, features.get(knob, known.feature if known else ""))
            earlier, ours = spell(group, knob, asked)[0], spell(group, knob, given)
            if old:  # the file holds one of these until the runtime has written it
                ours = tuple(dict.fromkeys((*ours, *old.ours[:3])))
            entries.append(Entry(*head, group.cgroup, knob, Place.SPEC, str(asked), (str(given),)))
            entries.append(Entry(*head, group.cgroup, knob, Place.FILE, earlier, ours))
        journal.put(entries)
        journal.drop(finished)
