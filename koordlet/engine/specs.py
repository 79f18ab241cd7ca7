"""Journal the values of ours that a runtime has in containers' specs.

The runtime writes the whole spec to the cgroup at the start and after every update.
"""

from msgspec.structs import replace

from koordlet.engine.journal import Entry, Journal, Place
from koordlet.engine.speller import Speller
from koordlet.host.cgroups import Cgroups
from koordlet.model.knob import UNSET, Values
from koordlet.model.plan import Group, Plan


class Specs:
    def __init__(self, journal: Journal, speller: Speller, cgroups: Cgroups) -> None:
        self._journal = journal
        self._speller = speller
        self._cgroups = cgroups

    def is_behind(self, group: Group) -> bool:
        if group.container is None:
            return False
        spec = group.container.spec
        requested = group.container.requested
        ours = [knob for knob, given in spec.items() if requested.get(knob, UNSET[knob]) != given]
        keys = [(group.cgroup, knob, Place.SPEC) for knob in ours]
        # crun's inner cgroup did not yet exist when the reply was journaled.
        if ours and (inner := self._cgroups.inner_of(group.cgroup)):
            keys += ((inner, knob, Place.FILE) for knob in ours if group.sets(knob))
        return not all(map(self._journal.get, keys))

    def note(self, plan: Plan, group: Group, reply: Values | None = None) -> None:
        assert group.container
        journal = self._journal
        spell = self._speller.spell
        spec = {**group.container.spec, **(reply or {})}
        features = {setting.knob: setting.feature.value for setting in group.settings}
        entries = []
        finished = []
        for knob, unset in UNSET.items():
            asked = group.container.requested.get(knob, unset)
            given = spec.get(knob, unset)
            old = journal.get((group.cgroup, knob, Place.FILE))
            if asked == given:
                finished.append((group.cgroup, knob, Place.SPEC))
                if old and knob in group.container.requested:  # undo to its latest wish
                    entries.append(replace(old, earlier=spell(group, knob, asked)[0]))
                continue
            known = journal.get((group.cgroup, knob, Place.SPEC))
            head = (plan.owner, plan.title, features.get(knob, known.feature if known else ""))
            earlier = spell(group, knob, asked)[0]
            ours = spell(group, knob, given)
            if old:  # the file holds one of these until the runtime has written it
                ours = tuple(dict.fromkeys((*ours, *old.ours[:3])))
            entries.append(Entry(*head, group.cgroup, knob, Place.SPEC, str(asked), (str(given),)))
            entries.append(Entry(*head, group.cgroup, knob, Place.FILE, earlier, ours))
        if inner := self._cgroups.inner_of(group.cgroup):
            entries += [replace(one, cgroup=inner) for one in entries if one.place is Place.FILE]
        journal.put(entries)
        journal.drop(finished)
