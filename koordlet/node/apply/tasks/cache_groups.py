"""resctrl groups, and who is in them.

A CPU has few groups, often 8 or 16. The classes get theirs first. A pod gets one of its own while
they last; then equal ones are shared, and then it falls back to its class.
"""

import errno
import logging
import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from koordlet.host.resctrl import DEFAULT_GROUP, Resctrl
from koordlet.host.tasks import Tasks
from koordlet.model import controls
from koordlet.model.plan import CACHES
from koordlet.model.resctrl import CLASS_GROUPS, OWN_PREFIX, CacheShare, Resources, format_schemata
from koordlet.node.apply.journal import Entry, EntryKind, Journal
from koordlet.node.apply.tasks.attribute import TaskSetting, TaskWriteResult
from koordlet.qos import caches

log = logging.getLogger(__name__)

_TRUST_S = 10  # listing a group's tasks is dear, and moving a task that is there already is not


def _is_ours(group: str) -> bool:
    return group in CLASS_GROUPS or group.startswith(OWN_PREFIX)


class CacheGroups:
    def __init__(self, resctrl: Resctrl, journal: Journal) -> None:
        self._resctrl = resctrl
        self._journal = journal
        self._classes: Sequence[CacheShare] | None = None  # until we are told
        self._members: dict[int, str] = {}  # of our groups
        self._stale_at_s = 0.0

    # --- Tasks ---

    def look(self, tasks: Tasks) -> Mapping[int, str]:
        groups = self._resctrl.groups()
        members = self._resctrl.members
        if time.monotonic() > self._stale_at_s:
            self._members = {tid: g for g in groups if _is_ours(g) for tid in members(g)}
            self._stale_at_s = time.monotonic() + _TRUST_S
        known = {tid: self._members.get(tid, DEFAULT_GROUP) for tid in tasks.tids}
        if DEFAULT_GROUP in known.values():  # as far as we know; it may be in someone else's
            known |= {t: g for g in groups if not _is_ours(g) for t in members(g) if t in known}
        return known

    def wanted(self, target: TaskSetting) -> str | None:
        return target.entry.ours[0] if target.entry else None

    def apply(self, target: TaskSetting) -> TaskWriteResult:
        share = target.setting.value
        assert isinstance(share, CacheShare)
        self._resctrl.ensure_mounted()
        resources = self._resctrl.resources()
        lacks = resources.shortfalls(share)
        group = self._place(share, resources, target)
        if group is None:
            group = self._place(share.fallback, resources, target) if share.fallback else None
            lacks.append(f"the CPU has no resctrl group left, so it is in {group or 'the default'}")
        group = group or DEFAULT_GROUP
        found = self.look(target.tasks)
        mine = {
            tid: current
            for tid, current in found.items()
            if current == DEFAULT_GROUP or _is_ours(current)
        }
        if others := set(found.values()) - set(mine.values()):
            lacks.append(f"its threads in {min(others)}, which is someone else's, are left there")
        last = self.wanted(target)
        target.note(group, DEFAULT_GROUP)
        self._move(strays := [tid for tid, current in mine.items() if current != group], group)
        if last not in (None, group):
            self.collect()
        return TaskWriteResult(len(strays), "; ".join(lacks))

    def restore(self, ids: list[int], entry: Entry) -> None:
        self._move(ids, DEFAULT_GROUP)

    def _move(self, tids: list[int], group: str) -> None:
        if tids:
            self._resctrl.move(tids, group)
            self._members.update(dict.fromkeys(tids, group))

    # --- Groups ---

    def keep(self, classes: Sequence[CacheShare]) -> list[str]:
        """Create the classes' groups, used or not, and repair the others.

        Return what is lacking.
        """
        self._classes = classes
        lacks = list[str]()
        self.collect()
        if classes:
            self._resctrl.ensure_mounted()
            resources = self._resctrl.resources()
            for share in classes:
                lacks += (f"class {share.group}: {lack}" for lack in resources.shortfalls(share))
                if not self._place(share, resources, None):
                    lacks.append(f"class {share.group}: the CPU has no resctrl group left")
        present = self._resctrl.groups()
        for entry in self._journal.owned_by(CACHES):
            if entry.cgroup in present:
                self._set(entry.cgroup, entry.ours[0])
        return lacks

    def collect(self) -> None:
        """Remove the groups that nothing needs, or restore a class's if it was there before us."""
        needed = {*self._users(), *(share.group for share in self._classes or ())}
        for entry in self._journal.owned_by(CACHES):
            group = entry.cgroup
            if group in needed or (self._classes is None and group in CLASS_GROUPS):
                continue
            if not entry.earlier:
                self._resctrl.remove(group)
                self._stale_at_s = 0
                log.info("resctrl group %s is removed", group)
            elif self._text(group) == entry.ours[0]:
                self._resctrl.set_schemata(group, entry.earlier)
            self._journal.drop([entry.key])

    def _users(self) -> dict[str, list[Entry]]:
        users: dict[str, list[Entry]] = {}
        for entry in self._journal.about(controls.CACHE_SHARE):
            if entry.place is EntryKind.TASKS:
                users.setdefault(entry.ours[0], []).append(entry)
        return users

    def _text(self, group: str) -> str:
        return format_schemata(self._resctrl.schemata(group))

    def _place(
        self, share: CacheShare, resources: Resources, target: TaskSetting | None
    ) -> str | None:
        """Find or create a group that has the share's values. None if there is no room for one."""
        text = format_schemata(resources.schemata(share))
        present = self._resctrl.groups()
        if share.group in CLASS_GROUPS or target is None:
            return share.group if self._have(share.group, text, resources) else None
        if (now := self.wanted(target)) in present and now not in CLASS_GROUPS:
            assert now
            if self._text(now) == text:
                return now
        name = share.group
        users = self._users()
        while any(entry.owner != target.plan.owner for entry in users.get(name, ())):
            if self._text(name) == text:
                break
            name += "_"  # others have come to share it as it is
        if self._have(name, text, resources, twin_will_do=True):
            return name
        twins = (g for g in self._resctrl.groups() if g.startswith(OWN_PREFIX))
        twin = next((group for group in twins if self._text(group) == text), None)
        return twin if twin and self._have(twin, text, resources) else None

    def _have(
        self, group: str, text: str, resources: Resources, *, twin_will_do: bool = False
    ) -> bool:
        present = self._resctrl.groups()
        key = (group, controls.CACHE_SHARE, EntryKind.GROUP)
        is_full = group not in present and 0 < resources.most_groups <= len(present) + 1
        if is_full and not self._make_room(present, text if twin_will_do else None):
            return False
        is_adopted = group in present and group in CLASS_GROUPS
        if old := self._journal.get(key):
            earlier = old.earlier
        else:
            earlier = self._text(group) if is_adopted else ""
        feature = caches.BY_CLASS.name if group in CLASS_GROUPS else caches.BY_POD.name
        self._journal.put([Entry(CACHES, "node", feature, *key, earlier, (text,))])
        if group not in present:
            try:
                self._resctrl.make(group)
            except OSError as error:
                self._journal.drop([key])
                if error.errno in (errno.ENOSPC, errno.EBUSY):  # it has run out of monitoring ids
                    return False
                raise
        self._set(group, text)
        return True

    def _set(self, group: str, text: str) -> None:
        if self._text(group) != text:
            self._resctrl.set_schemata(group, text)
            log.info("resctrl group %s: %s", group, text.replace("\n", " "))

    def _make_room(self, present: list[str], unless_there_is: str | None) -> bool:
        """Remove an empty group that the Go koordlet left, or fold two equal ones into one."""
        texts = {group: self._text(group) for group in present if group.startswith(OWN_PREFIX)}
        if unless_there_is in texts.values():
            return False
        users = self._users()
        first_with = dict[str, str]()
        for group, text in texts.items():
            tids = self._resctrl.members(group)
            twin = first_with.setdefault(text, group)
            if group not in users and not tids:
                self._resctrl.remove(group)
                return True
            if twin != group and group in users and twin in users:
                self._journal.put(replace(entry, ours=(twin, group)) for entry in users[group])
                self._move(tids, twin)
                self.collect()
                return True
        return False
