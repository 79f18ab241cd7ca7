"""Journal the values of ours that a runtime has in containers' specs.

The runtime writes the whole spec to the cgroup at the start and after every update.
"""

from msgspec.structs import replace

from koordlet.host.cgroups import Cgroups
from koordlet.model.controls import UNSET, Values
from koordlet.model.plan import CgroupPlan, Plan
from koordlet.node.apply.encoder import PlanEncoder
from koordlet.node.apply.journal import Entry, EntryKind, Journal


class SpecJournal:
    def __init__(self, journal: Journal, encoder: PlanEncoder, cgroups: Cgroups) -> None:
        self._journal = journal
        self._encoder = encoder
        self._cgroups = cgroups

    def is_behind(self, group: CgroupPlan) -> bool:
        if group.container is None:
            return False
        spec = group.container.spec
        requested = group.container.requested
        ours = [
            control
            for control, given in spec.items()
            if requested.get(control, UNSET[control]) != given
        ]
        keys = [(group.cgroup, control, EntryKind.SPEC) for control in ours]
        # crun's inner cgroup did not yet exist when the reply was journaled.
        if ours and (inner := self._cgroups.inner_of(group.cgroup)):
            keys += ((inner, control, EntryKind.FILE) for control in ours if group.sets(control))
        return not all(map(self._journal.get, keys))

    def note(self, plan: Plan, group: CgroupPlan, reply: Values | None = None) -> None:
        assert group.container
        journal = self._journal
        encode = self._encoder.encode
        spec = {**group.container.spec, **(reply or {})}
        features = {setting.control: setting.feature for setting in group.settings}
        entries = []
        finished = []
        for control, unset in UNSET.items():
            asked = group.container.requested.get(control, unset)
            given = spec.get(control, unset)
            old = journal.get((group.cgroup, control, EntryKind.FILE))
            if asked == given:
                finished.append((group.cgroup, control, EntryKind.SPEC))
                if (
                    old and control in group.container.requested
                ):  # undo to the kubelet's latest value
                    entries.append(replace(old, earlier=encode(group, control, asked)[0]))
                continue
            known = journal.get((group.cgroup, control, EntryKind.SPEC))
            head = (plan.owner, plan.title, features.get(control, known.feature if known else ""))
            earlier = encode(group, control, asked)[0]
            ours = encode(group, control, given)
            if old:  # the file holds one of these until the runtime has written it
                ours = tuple(dict.fromkeys((*ours, *old.ours[:3])))
            entries.append(
                Entry(*head, group.cgroup, control, EntryKind.SPEC, str(asked), (str(given),))
            )
            entries.append(Entry(*head, group.cgroup, control, EntryKind.FILE, earlier, ours))
        if inner := self._cgroups.inner_of(group.cgroup):
            entries += [
                replace(entry, cgroup=inner) for entry in entries if entry.place is EntryKind.FILE
            ]
        journal.put(entries)
        journal.drop(finished)
