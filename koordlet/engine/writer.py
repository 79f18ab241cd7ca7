"""The one writer. It makes the kernel match plans, and puts back what is no longer planned.

It always reads the kernel's files, and never trusts a memory of its own writes. All of its
methods may block, so the daemon calls them from one thread, off the event loop.
"""

import errno
import logging
import os
import posixpath
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from koordlet.collectors.metrics import Metrics
from koordlet.engine.backoff import Failure, after_failure
from koordlet.engine.disk_names import DiskNames
from koordlet.engine.drift import Drift
from koordlet.engine.inner_cgroups import with_inner_groups
from koordlet.engine.journal import Entry, Journal, Place
from koordlet.engine.marks.marks import Marks
from koordlet.engine.readiness import Readiness
from koordlet.engine.reading import Reading
from koordlet.engine.specs import Specs
from koordlet.engine.speller import Speller
from koordlet.engine.trees import Trees
from koordlet.host.kernel import Kernel
from koordlet.host.systemd import unit_property, unset_text
from koordlet.model import applications, layout
from koordlet.model.feature import RECLAIMED, Feature
from koordlet.model.knob import ON_NETWORK, ON_TASKS, Control, Keyed, Knob, Values, knob_of
from koordlet.model.plan import PROTECTION, Group, Level, Plan, Setting
from koordlet.model.pod import Container

log = logging.getLogger(__name__)

# Owns what had to move to make a planned value legal. Other pods may have come to rely on that,
# so only `reset` puts it back.
MAKING_ROOM = "making-room"

# The kubelet changes these features' files as pods come and go. Undoing goes back to its latest.
_SHARED_WITH_THE_KUBELET = Feature.CPU_PROTECTION, Feature.MEMORY_PROTECTION

_Key = tuple[str, Control]  # a cgroup, and something of it


@dataclass(frozen=True, slots=True)
class _Change:
    cgroup: str
    knob: Control
    current: str
    spellings: tuple[str, ...]
    feature: str
    reason: str
    undoing: bool = False
    log_level: int = logging.INFO


@dataclass(slots=True)
class _Notes:
    """What is remembered of one owner's files."""

    seen_in_step: dict[_Key, tuple[str, ...]] = field(default_factory=dict)
    failures: dict[_Key, Failure] = field(default_factory=dict)
    left_to_systemd: dict[_Key, str] = field(default_factory=dict)
    unplaced: frozenset[str] = frozenset()  # why some disks' settings are withheld


def _is_outgrown(change: _Change, cause: str) -> bool:
    """cgroup v1 reclaims what it can, and then refuses a limit that is still below the use."""
    is_own_limit = change.knob is Knob.MEMORY_LIMIT and change.feature in RECLAIMED
    return is_own_limit and not change.undoing and cause == os.strerror(errno.EBUSY)


class Writer:
    def __init__(
        self,
        kernel: Kernel,
        journal: Journal,
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.kernel = kernel
        self.cgroups = kernel.cgroups
        self.journal = journal
        self.speller = Speller(kernel.cgroups)
        self.specs = Specs(journal, self.speller, kernel.cgroups)
        self.marks = Marks(kernel, journal, metrics)
        self.drift = Drift()
        self._trees = Trees(kernel.cgroups)
        self._disk_names = DiskNames(kernel)
        self._metrics = metrics
        self._clock = clock
        self._notes: dict[str, _Notes] = {}
        self.readiness: dict[str, Readiness] = {}  # by owner; hooks read it from the event loop
        # Told of an owner that has a refused write, and in how many seconds it may be tried again.
        self.on_refusal: Callable[[str, float], None] = lambda owner, delay_s: None
        # Told of a container that uses more memory than the Batch or Mid limit that it is due.
        self.on_outgrown: Callable[[Plan, Container], None] = lambda plan, container: None

    # --- Converging ---

    def converge(self, plan: Plan) -> None:
        """An empty plan undoes all that was done for its owner."""
        self.drift.unsettled(plan.owner)
        with self.cgroups.recording() as texts, self.kernel.systemd.together():
            if all([self._converge(plan), self.marks.converge(plan)]):
                self.drift.settled(plan.owner, texts)

    def _converge(self, named: Plan) -> bool:
        """Returns whether all was as it should be already."""
        notes = self._notes.setdefault(named.owner, _Notes())
        plan = self._with_disks(named, notes)
        self.speller.learn(group.container for group in plan.groups if group.container)
        for group in filter(self.specs.is_behind, plan.groups):
            self.specs.note(plan, group)
        plan = with_inner_groups(plan, self.cgroups)
        self._note_own_limits(plan)
        changes = [*self._undoings(plan), *self._repairs(plan, notes)]
        failed = {key: notes.failures.get(key) for key in ((c.cgroup, c.knob) for c in changes)}
        notes.failures = {key: failure for key, failure in failed.items() if failure}
        for knob in Knob if changes else ():
            due = [c for c in changes if knob_of(c.knob) is knob and not self._held_back(c, notes)]
            if due:
                self._apply(plan, knob, due, notes)
        if notes.failures:
            retry_at = min(failure.retry_at for failure in notes.failures.values())
            self.on_refusal(plan.owner, retry_at - self._clock())
        if not plan.groups and not notes.failures:
            del self._notes[plan.owner]
        if plan.groups and plan.groups[0].level is Level.POD:
            room = self._trees.room_below(plan.groups[0].cgroup)
            self.readiness[plan.owner] = Readiness(Readiness.surroundings_of(named), room)
        else:
            self.readiness.pop(plan.owner, None)
        return not (changes or notes.unplaced)

    def _with_disks(self, named: Plan, notes: _Notes) -> Plan:
        plan = self._disk_names.resolved(named)
        unplaced = set()
        if plan is not named:
            unplaced = {s.withheld for group in plan.groups for s in group.settings}
            unplaced -= {"", *(s.withheld for group in named.groups for s in group.settings)}
        for reason in sorted(unplaced - notes.unplaced):
            log.warning("%s: some of its blkioQOS is not enforced: %s", plan.title, reason)
        notes.unplaced = frozenset(unplaced)
        return plan

    def _note_own_limits(self, plan: Plan) -> None:
        """`reset` goes back to these, and not to the kubelet's, which are no limits at all."""
        entries = []
        for group in plan.groups:
            for one in (one for one in group.on_files if one.own_limit):
                text = self.speller.spell(group, one.knob, one.own_limit)[0]
                head = plan.owner, plan.title, one.feature.value, group.cgroup, str(one.knob)
                entries.append(Entry(*head, Place.OWN_LIMIT, "", (text,)))
        self.journal.put(entries)
        stale = {
            one.key for one in self.journal.owned_by(plan.owner) if one.place is Place.OWN_LIMIT
        }
        self.journal.drop(stale - {one.key for one in entries})

    def _undoings(self, plan: Plan) -> list[_Change]:
        live = {group.cgroup: {s.knob for s in group.applied} for group in plan.groups}
        changes = []
        finished = []
        for entry in self.journal.owned_by(plan.owner):
            cgroup = entry.cgroup
            knob = entry.control
            if entry.place not in (Place.FILE, Place.SPEC):
                continue
            if entry.place is Place.SPEC or knob in live.get(cgroup, ()):
                if cgroup not in live:
                    finished.append(entry.key)
            elif (current := self.kernel.read(cgroup, knob)) is None:
                if is_application := plan.owner.startswith(applications.PREFIX):
                    # A service that is stopped has no cgroup, but keeps its properties.
                    self._tell_systemd(cgroup, knob, entry.earlier, is_undoing=True)
                if is_application or cgroup not in live:  # else the container is yet to start
                    finished.append(entry.key)
            elif current in entry.ours and current != (earlier := self._earlier(entry)):
                reason = "no longer wanted"
                changes.append(
                    _Change(cgroup, knob, current, (earlier,), entry.feature, reason, True)
                )
            else:
                finished.append(entry.key)
        self.journal.drop(finished)
        return changes

    def _earlier(self, entry: Entry) -> str:
        # A cpuset with tasks in it cannot be made empty again; its parent's is the equivalent.
        parent = posixpath.dirname(entry.cgroup)
        return entry.earlier or str(self.cgroups.effective(parent, knob_of(entry.control)))

    def _repairs(self, plan: Plan, notes: _Notes) -> list[_Change]:
        changes = []
        in_step = {}
        for group in plan.groups:
            for setting in group.on_files:
                key = cgroup, knob = group.cgroup, setting.knob
                if (current := self.kernel.read(cgroup, knob)) is None:
                    if group.level is Level.APPLICATION:
                        self._leave_to_systemd(plan, group, setting, notes)
                    continue
                notes.left_to_systemd.pop(key, None)
                spellings = self._spell(plan, group, setting, current)
                if current in spellings:
                    in_step[key] = spellings
                    continue
                reason = setting.reason
                level = logging.DEBUG if setting.is_routine else logging.INFO
                if self._has_drifted(key, current, spellings, notes):
                    self._metrics.drift_repairs.inc()
                    reason = f"something else changed it, and {reason}"
                    level = logging.INFO
                changes.append(
                    _Change(cgroup, knob, current, spellings, setting.feature, reason, False, level)
                )
        notes.seen_in_step = in_step
        return changes

    def _has_drifted(
        self, key: _Key, current: str, spellings: tuple[str, ...], notes: _Notes
    ) -> bool:
        """A value that is steered may be due to change in the same moment as it is reset."""
        seen = notes.seen_in_step.get(key)
        old = self.journal.get((*key, Place.FILE))
        return seen == spellings or bool(seen and old and current not in (*seen, *old.ours))

    def _spell(
        self, plan: Plan, group: Group, setting: Setting, current: str | None
    ) -> tuple[str, ...]:
        spellings = self.speller.spell(group, setting.knob, setting.value, current)
        if plan.owner != PROTECTION or current is None:
            return spellings
        # A parent has other children, for whom someone may have asked for more.
        old = self.journal.get((group.cgroup, setting.knob, Place.FILE))
        theirs = old.earlier if old and current in old.ours else current
        return (theirs,) if theirs == "max" or int(theirs) > int(spellings[0]) else spellings

    def _held_back(self, change: _Change, notes: _Notes) -> bool:
        failure = notes.failures.get((change.cgroup, change.knob))
        return failure is not None and failure.holds_back(change.spellings[0], self._clock())

    def _apply(self, plan: Plan, knob: Knob, changes: list[_Change], notes: _Notes) -> None:
        if knob is Knob.TUNABLE:  # of two that exclude each other, one is switched off first
            changes.sort(key=lambda change: change.spellings[0] != "0")
        by_key = {(change.cgroup, change.knob): change for change in changes}
        steps = [(key, change.spellings[0]) for key, change in by_key.items()]
        if self._trees.is_nested(knob):
            wanted = {key[0]: self._trees.value(key[0], knob, text) for key, text in steps}
            steps = [((cgroup, knob), text) for cgroup, text in self._trees.steps(knob, wanted)[0]]
        causes = {key: self._write(plan, *key, text, by_key.get(key)) for key, text in steps}
        for key, change in by_key.items():
            self._conclude(plan, change, causes.get(key), notes)

    def _write(
        self, plan: Plan, cgroup: str, knob: Control, text: str, change: _Change | None
    ) -> str:
        """Journal, write, and tell systemd. Returns why the kernel refused, if it did."""
        if (current := self.kernel.read(cgroup, knob)) is None:
            return ""
        if cause := self._keep_burst_within_quota(plan, cgroup, knob, text):
            return cause
        old = self.journal.get((cgroup, knob, Place.FILE))
        if change or plan.owner != MAKING_ROOM:
            ours = change.spellings if change and text == change.spellings[0] else (text,)
            if old and current in old.ours:  # in case the write fails, or we die first
                ours += (current,)
            owner = plan.owner if change else old.owner if old else MAKING_ROOM
            feature = change.feature if change else old.feature if old else ""
            earlier = old.earlier if old else current
            if old and feature in _SHARED_WITH_THE_KUBELET and current not in old.ours:
                earlier = current
            entry = Entry(owner, plan.title, feature, cgroup, str(knob), Place.FILE, earlier, ours)
            self.journal.put([entry])
        started = time.perf_counter()
        try:
            self.kernel.write(cgroup, knob, text)
        except OSError as error:
            self._trees.doubt()
            if self.kernel.has_place_for(cgroup, knob):
                self._metrics.note_write(time.perf_counter() - started, succeeded=False)
            return error.strerror or str(error)
        self._metrics.note_write(time.perf_counter() - started, succeeded=True)
        if old and change and change.undoing and plan.owner.startswith(applications.PREFIX):
            self._tell_systemd(cgroup, knob, old.earlier, is_undoing=True)
        else:
            self._tell_systemd(cgroup, knob, text)
        return ""

    def _keep_burst_within_quota(self, plan: Plan, cgroup: str, knob: Control, text: str) -> str:
        """The kernel refuses whichever write would break that rule."""
        if knob is not Knob.CPU_QUOTA and knob is not Knob.CPU_BURST:
            return ""
        texts = {one: self.cgroups.read(cgroup, one) for one in (Knob.CPU_QUOTA, Knob.CPU_BURST)}
        quota, burst = ((own or "").partition(" ")[0] for own in (texts | {knob: text}).values())
        if not (quota.isdecimal() and burst.isdecimal() and int(burst) > int(quota)):
            return ""
        if knob is Knob.CPU_BURST:
            return f"the quota is only {quota}"
        return self._write(plan, cgroup, Knob.CPU_BURST, quota, None)

    def _conclude(self, plan: Plan, change: _Change, cause: str | None, notes: _Notes) -> None:
        key = cgroup, knob = change.cgroup, change.knob
        text = change.spellings[0]
        last = notes.failures.pop(key, None)
        place = f" of {name}" if (name := posixpath.basename(cgroup)) else ""
        what = f"{plan.title}: {self.cgroups.dialect.label(knob)}{place}"
        actual = self.kernel.read(cgroup, knob)
        if actual is not None and actual not in change.spellings:
            is_clamped = self._trees.is_nested(knob_of(knob))
            cause = (
                cause or ("the parent cgroup allows only " if is_clamped else "it reads ") + actual
            )
            notes.failures[key] = after_failure(last, text, cause, self._clock())
            if last is None or last.cause != cause:
                log.warning("%s cannot be set to %s: %s; will retry", what, text, cause)
            elif _is_outgrown(change, cause) and (group := plan.group(cgroup)) and group.container:
                self.on_outgrown(plan, group.container)
            return
        if change.undoing:
            self.journal.drop([(cgroup, knob, Place.FILE)])
        else:
            notes.seen_in_step[key] = change.spellings
        if actual is not None:
            before = change.current or "(unset)"
            why = f"{change.feature}: {change.reason}"
            log.log(change.log_level, "%s: %s -> %s (%s)", what, before, text, why)

    # --- systemd ---

    def _tell_systemd(
        self, cgroup: str, knob: Control, text: str, *, is_undoing: bool = False
    ) -> None:
        if unit := layout.unit_of(cgroup):
            version = self.cgroups.version
            period_us = self.cgroups.period_us(cgroup, knob, text)
            if twin := unit_property(knob, text, version, period_us, is_undoing=is_undoing):
                self.kernel.systemd.set_property(
                    unit, *twin, knob.key if isinstance(knob, Keyed) else ""
                )

    def _leave_to_systemd(self, plan: Plan, group: Group, setting: Setting, notes: _Notes) -> None:
        """A service has only the controllers that some property needs, and so only their files."""
        key = cgroup, knob = group.cgroup, setting.knob
        ours = self.speller.spell(group, knob, setting.value)
        unset = unset_text(knob, self.cgroups.version) if layout.unit_of(cgroup) else None
        if unset is not None and notes.left_to_systemd.get(key) != ours[0]:
            notes.left_to_systemd[key] = ours[0]
            old = self.journal.get((cgroup, knob, Place.FILE))
            head = plan.owner, plan.title, setting.feature.value, cgroup, str(knob)
            self.journal.put([Entry(*head, Place.FILE, old.earlier if old else unset, ours)])
            self._tell_systemd(cgroup, knob, ours[0])

    # --- Changes made by replying to the runtime ---

    def prepare_reply(self, plan: Plan, group: Group, reply: Values) -> Values:
        """Get the pod ready for a container's values. Returns them, clamped to what will fit."""
        self.converge(plan)
        fitted = dict(reply)
        for knob in filter(self._trees.is_nested, reply):
            steps, final = self._trees.steps(knob, {group.cgroup: reply[knob]}, group.cgroup)
            for cgroup, text in steps:
                if not layout.is_within(cgroup, group.cgroup):
                    self._write(plan, cgroup, knob, text, None)
            fitted[knob] = final[group.cgroup]
        self.specs.note(plan, group, fitted)
        return fitted

    # --- Housekeeping and reporting ---

    def sweep(self, live_owners: Sequence[str]) -> None:
        """Undo what was done for owners that are gone, and keep the journal small."""
        titles = {entry.owner: entry.title for entry in self.journal.entries()}
        for owner in titles.keys() - {MAKING_ROOM, *live_owners}:
            self.converge(Plan(owner, titles[owner]))
        moved = self.journal.owned_by(MAKING_ROOM)
        self.journal.drop(e.key for e in moved if not self.cgroups.exists(e.cgroup, e.control))
        self.drift.keep_only(live_owners)

    def failure(self, owner: str, cgroup: str, knob: Control) -> Failure | None:
        return self._notes.get(owner, _Notes()).failures.get((cgroup, knob))

    def read_back(self, named: Plan) -> Iterator[tuple[Group, Setting, Reading]]:
        plan = with_inner_groups(self._disk_names.resolved(named), self.cgroups)
        for group in plan.groups:
            for setting in (one for one in group.settings if one.knob not in ON_NETWORK):
                read = self.marks.read_back if setting.knob in ON_TASKS else self._read_back
                yield group, setting, read(plan, group, setting)

    def _read_back(self, plan: Plan, group: Group, setting: Setting) -> Reading:
        cgroup = group.cgroup
        knob = setting.knob
        actual = self.kernel.read(cgroup, knob)
        spellings = self._spell(plan, group, setting, actual)
        failure = self.failure(plan.owner, cgroup, knob)
        problem = failure.cause if failure else ""
        if actual is None and not cgroup:
            problem = "the kernel has no such setting"
        elif actual is None and self.cgroups.exists(cgroup, knob):
            problem = "the cgroup has no such file; is its controller enabled?"
        elif actual is None:
            problem = "the cgroup does not exist"
        wanted = actual if actual in spellings else spellings[0]
        file = self.cgroups.dialect.label(knob)
        return Reading(file, wanted or "", actual, actual in spellings, problem)
