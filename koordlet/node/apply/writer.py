"""The one writer. It makes the kernel match plans, and puts back what is no longer planned.

It always reads the kernel's files, and never trusts a memory of its own writes. All of its
methods may block, so the daemon calls them one at a time, off the event loop.
"""

import errno
import logging
import os
import posixpath
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.control.action_queue import ActionQueue
from koordlet.control.backoff import Backoff, Failure, RetryTable
from koordlet.control.clock import Clock
from koordlet.host.kernel import Kernel
from koordlet.host.systemd import unit_property, unset_text
from koordlet.model import applications, controls, layout
from koordlet.model.action import HOST, ActionKind
from koordlet.model.controls import CONTROLS, Control, ControlScope, Values
from koordlet.model.plan import PROTECTION, CgroupPlan, Level, Plan, Setting
from koordlet.model.pod import Container
from koordlet.node.apply.disk_names import DiskNames
from koordlet.node.apply.drift import Drift
from koordlet.node.apply.encoder import PlanEncoder
from koordlet.node.apply.inner_cgroups import with_inner_groups
from koordlet.node.apply.journal import Entry, EntryKind, Journal
from koordlet.node.apply.read_back import ReadBack
from koordlet.node.apply.readiness import Readiness
from koordlet.node.apply.spec_journal import SpecJournal
from koordlet.node.apply.tasks.writer import TaskWriter
from koordlet.node.apply.trees import CgroupTrees
from koordlet.qos import reclaimed
from koordlet.qos.protection import cpu as cpu_protection
from koordlet.qos.protection import memory as memory_protection

log = logging.getLogger(__name__)

# Owns what had to move to make a planned value legal. Other pods may have come to rely on that,
# so only `reset` puts it back.
MAKING_ROOM = "making-room"

# The kubelet changes these features' files as pods come and go. Undoing goes back to its latest.
_SHARED_WITH_THE_KUBELET = cpu_protection.FEATURE.name, memory_protection.FEATURE.name

_WRITE_BACKOFF = Backoff(first_s=1, longest_s=300, jitter=0)

_Key = tuple[str, Control]  # a cgroup, and something of it


@dataclass(frozen=True, slots=True)
class _Change:
    cgroup: str
    control: Control
    current: str
    encodings: tuple[str, ...]
    feature: str
    reason: str
    undoing: bool = False
    log_level: int = logging.INFO
    is_repair: bool = False


@dataclass(slots=True)
class _Notes:
    """What is remembered of one owner's files."""

    retries: RetryTable[_Key]
    seen_in_step: dict[_Key, tuple[str, ...]] = field(default_factory=dict)
    left_to_systemd: dict[_Key, str] = field(default_factory=dict)
    unplaced: frozenset[str] = frozenset()  # why some disks' settings are withheld


@dataclass(slots=True)
class WriteResult:
    retry_after_s: float | None = None  # set if the kernel has refused a write
    # Containers that use more memory than the Batch or Mid limit that they are due.
    outgrown: Sequence[Container] = ()


def _outgrown(
    plan: Plan, changes: Iterable[_Change], failures: Mapping[_Key, Failure]
) -> list[Container]:
    """Return the containers that use more memory than their Batch or Mid limit.

    cgroup v1 reclaims what it can, and then refuses a limit that is still below the use.
    """
    containers = []
    for change in changes:
        is_limit = change.control is controls.MEMORY_LIMIT and not change.undoing
        failure = failures.get((change.cgroup, change.control))
        is_too_low = failure and failure.count > 1 and failure.cause == os.strerror(errno.EBUSY)
        group = plan.group(change.cgroup)
        is_own = change.feature in reclaimed.FEATURE_NAMES
        if is_limit and is_too_low and is_own and group and group.container:
            containers.append(group.container)
    return containers


class Writer:
    def __init__(
        self,
        kernel: Kernel,
        journal: Journal,
        metrics: DaemonMetrics,
        clock: Clock,
        actions: ActionQueue | None = None,
    ) -> None:
        self._actions = actions or ActionQueue()
        self.kernel = kernel
        self.cgroups = kernel.cgroups
        self.journal = journal
        self.encoder = PlanEncoder(kernel.cgroups)
        self.specs = SpecJournal(journal, self.encoder, kernel.cgroups)
        self.tasks = TaskWriter(kernel, journal, metrics)
        self.drift = Drift()
        self._trees = CgroupTrees(kernel.cgroups)
        self._disk_names = DiskNames(kernel)
        self._metrics = metrics
        self._clock = clock
        self._notes: dict[str, _Notes] = {}
        self.readiness: dict[str, Readiness] = {}  # by owner; hooks read it from the event loop

    # --- Converging ---

    def converge(self, plan: Plan) -> WriteResult:
        """Make the kernel match a plan. An empty plan undoes all that was done for its owner."""
        result = WriteResult()
        self.drift.unsettled(plan.owner)
        with self.cgroups.recording() as texts, self.kernel.systemd.together():
            if all([self._converge(plan, result), self.tasks.converge(plan)]):
                self.drift.settled(plan.owner, texts)
        return result

    def _converge(self, named: Plan, result: WriteResult) -> bool:
        """Write the plan's files. Return whether all of them were right already."""
        if named.owner not in self._notes:
            self._notes[named.owner] = _Notes(RetryTable(_WRITE_BACKOFF, self._clock))
        notes = self._notes[named.owner]
        plan = self._with_disks(named, notes)
        self.encoder.learn(group.container for group in plan.groups if group.container)
        for group in filter(self.specs.is_behind, plan.groups):
            self.specs.note(plan, group)
        plan = with_inner_groups(plan, self.cgroups)
        self._note_own_limits(plan)
        changes = [*self._changes_to_undo(plan), *self._changes_to_make(plan, notes)]
        notes.retries.keep_only({(change.cgroup, change.control) for change in changes})
        attempted: list[_Change] = []
        for control in CONTROLS.values() if changes else ():
            due = [
                c for c in changes if c.control.base is control and not self._held_back(c, notes)
            ]
            if due:
                self._apply(plan, control, due, notes)
                attempted += due
        if failures := notes.retries.failures:
            retry_at_s = min(failure.retry_at_s for failure in failures.values())
            result.retry_after_s = max(retry_at_s - self._clock.now_s(), 0)
            result.outgrown = _outgrown(plan, attempted, failures)
        if not plan.groups and not failures:
            del self._notes[plan.owner]
        if plan.groups and plan.groups[0].level is Level.POD:
            room = self._trees.room_below(plan.groups[0].cgroup)
            self.readiness[plan.owner] = Readiness(Readiness.pod_groups_of(named), room)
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
        """Journal pods' own Batch and Mid limits, which `reset` goes back to."""
        entries = []
        for group in plan.groups:
            for setting in (setting for setting in group.on_files if setting.own_limit):
                text = self.encoder.encode(group, setting.control, setting.own_limit)[0]
                head = plan.owner, plan.title, setting.feature, group.cgroup, setting.control
                entries.append(Entry(*head, EntryKind.OWN_LIMIT, "", (text,)))
        self.journal.put(entries)
        stale = {
            entry.key
            for entry in self.journal.owned_by(plan.owner)
            if entry.place is EntryKind.OWN_LIMIT
        }
        self.journal.drop(stale - {entry.key for entry in entries})

    def _changes_to_undo(self, plan: Plan) -> list[_Change]:
        live = {group.cgroup: {s.control for s in group.applied} for group in plan.groups}
        changes = []
        finished = []
        for entry in self.journal.owned_by(plan.owner):
            cgroup = entry.cgroup
            control = entry.control
            if entry.place not in (EntryKind.FILE, EntryKind.SPEC):
                continue
            if entry.place is EntryKind.SPEC or control in live.get(cgroup, ()):
                if cgroup not in live:
                    finished.append(entry.key)
            elif (current := self.kernel.read(cgroup, control)) is None:
                if is_application := plan.owner.startswith(applications.PREFIX):
                    # A service that is stopped has no cgroup, but keeps its properties.
                    self._set_unit_property(cgroup, control, entry.earlier, is_undoing=True)
                if is_application or cgroup not in live:  # else the container is yet to start
                    finished.append(entry.key)
            elif current in entry.ours and current != (earlier := self._earlier(entry)):
                reason = "no longer wanted"
                changes.append(
                    _Change(cgroup, control, current, (earlier,), entry.feature, reason, True)
                )
            else:
                finished.append(entry.key)
        self.journal.drop(finished)
        return changes

    def _earlier(self, entry: Entry) -> str:
        # A cpuset with tasks in it cannot be made empty again; its parent's is the equivalent.
        parent = posixpath.dirname(entry.cgroup)
        return entry.earlier or str(self.cgroups.effective(parent, entry.control.base))

    def _changes_to_make(self, plan: Plan, notes: _Notes) -> list[_Change]:
        changes = []
        in_step = {}
        for group in plan.groups:
            for setting in group.on_files:
                key = cgroup, control = group.cgroup, setting.control
                if (current := self.kernel.read(cgroup, control)) is None:
                    if group.level is Level.APPLICATION:
                        self._leave_to_systemd(plan, group, setting, notes)
                    continue
                notes.left_to_systemd.pop(key, None)
                encodings = self._encode(plan, group, setting, current)
                if current in encodings:
                    in_step[key] = encodings
                    continue
                change = _Change(
                    cgroup, control, current, encodings, setting.feature, setting.reason
                )
                if self._has_drifted(key, current, encodings, notes):
                    self._metrics.drift_repairs.inc()
                    reason = f"something else changed it, and {setting.reason}"
                    change = replace(change, reason=reason, is_repair=True)
                elif setting.is_routine:
                    change = replace(change, log_level=logging.DEBUG)
                changes.append(change)
        notes.seen_in_step = in_step
        return changes

    def _has_drifted(
        self, key: _Key, current: str, encodings: tuple[str, ...], notes: _Notes
    ) -> bool:
        """Return whether something else has changed a file.

        A controller may change the wanted value at the same moment, so that is allowed for.
        """
        seen = notes.seen_in_step.get(key)
        old = self.journal.get((*key, EntryKind.FILE))
        return seen == encodings or bool(seen and old and current not in (*seen, *old.ours))

    def _encode(
        self, plan: Plan, group: CgroupPlan, setting: Setting, current: str | None
    ) -> tuple[str, ...]:
        encodings = self.encoder.encode(group, setting.control, setting.value, current)
        if plan.owner != PROTECTION or current is None:
            return encodings
        # A parent has other children, for whom someone may have asked for more.
        old = self.journal.get((group.cgroup, setting.control, EntryKind.FILE))
        theirs = old.earlier if old and current in old.ours else current
        return (theirs,) if theirs == "max" or int(theirs) > int(encodings[0]) else encodings

    def _held_back(self, change: _Change, notes: _Notes) -> bool:
        return (
            notes.retries.wait_s((change.cgroup, change.control), attempt=change.encodings[0]) > 0
        )

    def _apply(self, plan: Plan, control: Control, changes: list[_Change], notes: _Notes) -> None:
        if control is controls.TUNABLE:  # of two that exclude each other, one is switched off first
            changes.sort(key=lambda change: change.encodings[0] != "0")
        by_key = {(change.cgroup, change.control): change for change in changes}
        steps = [(key, change.encodings[0]) for key, change in by_key.items()]
        if self._trees.is_nested(control):
            wanted = {key[0]: self._trees.value(key[0], control, text) for key, text in steps}
            steps = [
                ((cgroup, control), text) for cgroup, text in self._trees.steps(control, wanted)[0]
            ]
        causes = {key: self._write(plan, *key, text, by_key.get(key)) for key, text in steps}
        for key, change in by_key.items():
            self._verify(plan, change, causes.get(key), notes)

    def _write(
        self, plan: Plan, cgroup: str, control: Control, text: str, change: _Change | None
    ) -> str:
        """Journal a value, write it, and tell systemd. Return why the kernel refused, if it did."""
        if (current := self.kernel.read(cgroup, control)) is None:
            return ""
        if cause := self._keep_burst_within_quota(plan, cgroup, control, text):
            return cause
        old = self.journal.get((cgroup, control, EntryKind.FILE))
        if change or plan.owner != MAKING_ROOM:
            ours = change.encodings if change and text == change.encodings[0] else (text,)
            if old and current in old.ours:  # in case the write fails, or we die first
                ours += (current,)
            owner = plan.owner if change else old.owner if old else MAKING_ROOM
            feature = change.feature if change else old.feature if old else ""
            if old is None:
                earlier = self.encoder.original(plan.group(cgroup), control, current)
            elif feature in _SHARED_WITH_THE_KUBELET and current not in old.ours:
                earlier = current
            else:
                earlier = old.earlier
            entry = Entry(
                owner, plan.title, feature, cgroup, control, EntryKind.FILE, earlier, ours
            )
            self.journal.put([entry])
        started = time.perf_counter()
        try:
            self.kernel.write(cgroup, control, text)
        except OSError as error:
            self._trees.invalidate()
            if self.kernel.has_place_for(cgroup, control):
                self._metrics.note_write(time.perf_counter() - started, succeeded=False)
            return error.strerror or str(error)
        self._metrics.note_write(time.perf_counter() - started, succeeded=True)
        if old and change and change.undoing and plan.owner.startswith(applications.PREFIX):
            self._set_unit_property(cgroup, control, old.earlier, is_undoing=True)
        else:
            self._set_unit_property(cgroup, control, text)
        return ""

    def _keep_burst_within_quota(self, plan: Plan, cgroup: str, control: Control, text: str) -> str:
        """Lower the burst before a quota goes under it.

        The kernel refuses a burst above the quota.
        """
        if control is not controls.CPU_QUOTA and control is not controls.CPU_BURST:
            return ""
        texts = {
            control: self.cgroups.read(cgroup, control)
            for control in (controls.CPU_QUOTA, controls.CPU_BURST)
        }
        quota, burst = (
            (written or "").partition(" ")[0] for written in (texts | {control: text}).values()
        )
        if not (quota.isdecimal() and burst.isdecimal() and int(burst) > int(quota)):
            return ""
        if control is controls.CPU_BURST:
            return f"the quota is only {quota}"
        return self._write(plan, cgroup, controls.CPU_BURST, quota, None)

    def _verify(self, plan: Plan, change: _Change, cause: str | None, notes: _Notes) -> None:
        key = cgroup, control = change.cgroup, change.control
        text = change.encodings[0]
        place = f" of {name}" if (name := posixpath.basename(cgroup)) else ""
        file = f"{self.cgroups.encoding.label(control)}{place}"
        what = f"{plan.title}: {file}"
        actual = self.kernel.read(cgroup, control)
        if actual is not None and actual not in change.encodings:
            is_clamped = self._trees.is_nested(control.base)
            cause = (
                cause or ("the parent cgroup allows only " if is_clamped else "it reads ") + actual
            )
            if notes.retries.failed(key, cause, attempt=text):
                log.warning("%s cannot be set to %s: %s; will retry", what, text, cause)
            return
        notes.retries.forget(key)
        if change.undoing:
            self.journal.drop([(cgroup, control, EntryKind.FILE)])
        else:
            notes.seen_in_step[key] = change.encodings
        if actual is not None:
            before = change.current or "(unset)"
            why = f"{change.feature}: {change.reason}"
            log.log(change.log_level, "%s: %s -> %s (%s)", what, before, text, why)
            if change.is_repair:
                subject = plan.title if "/" in plan.title else HOST
                self._actions.add(ActionKind.REPAIR, subject, f"{file}: {before} -> {text}", why)

    # --- systemd ---

    def _set_unit_property(
        self, cgroup: str, control: Control, text: str, *, is_undoing: bool = False
    ) -> None:
        if unit := layout.unit_of(cgroup):
            version = self.cgroups.version
            period_us = self.cgroups.period_us(cgroup, control, text)
            if twin := unit_property(control, text, version, period_us, is_undoing=is_undoing):
                self.kernel.systemd.set_property(unit, *twin, control.key)

    def _leave_to_systemd(
        self, plan: Plan, group: CgroupPlan, setting: Setting, notes: _Notes
    ) -> None:
        """Set a unit's property where its cgroup lacks the file.

        systemd gives a service only the cgroup controllers that some property needs.
        """
        key = cgroup, control = group.cgroup, setting.control
        ours = self.encoder.encode(group, control, setting.value)
        unset = unset_text(control, self.cgroups.version) if layout.unit_of(cgroup) else None
        if unset is not None and notes.left_to_systemd.get(key) != ours[0]:
            notes.left_to_systemd[key] = ours[0]
            old = self.journal.get((cgroup, control, EntryKind.FILE))
            head = plan.owner, plan.title, setting.feature, cgroup, control
            self.journal.put([Entry(*head, EntryKind.FILE, old.earlier if old else unset, ours)])
            self._set_unit_property(cgroup, control, ours[0])

    # --- Changes made by replying to the runtime ---

    def make_room(self, plan: Plan, group: CgroupPlan, reply: Values) -> Values:
        """Widen a converged pod for a container's values. Return them, clamped to what fits."""
        fitted = dict(reply)
        for control in filter(self._trees.is_nested, reply):
            steps, final = self._trees.steps(control, {group.cgroup: reply[control]}, group.cgroup)
            for cgroup, text in steps:
                if not layout.is_within(cgroup, group.cgroup):
                    self._write(plan, cgroup, control, text, None)
            fitted[control] = final[group.cgroup]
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

    def failure(self, owner: str, cgroup: str, control: Control) -> Failure | None:
        notes = self._notes.get(owner)
        return notes.retries.failures.get((cgroup, control)) if notes else None

    def read_back(self, named: Plan) -> Iterator[tuple[CgroupPlan, Setting, ReadBack]]:
        plan = with_inner_groups(self._disk_names.resolved(named), self.cgroups)
        for group in plan.groups:
            for setting in (
                setting
                for setting in group.settings
                if setting.control.scope is not ControlScope.NETWORK
            ):
                read = (
                    self.tasks.read_back
                    if setting.control.scope is ControlScope.TASKS
                    else self._read_back
                )
                yield group, setting, read(plan, group, setting)

    def _read_back(self, plan: Plan, group: CgroupPlan, setting: Setting) -> ReadBack:
        cgroup = group.cgroup
        control = setting.control
        actual = self.kernel.read(cgroup, control)
        encodings = self._encode(plan, group, setting, actual)
        failure = self.failure(plan.owner, cgroup, control)
        problem = failure.cause if failure else ""
        if actual is None and not cgroup:
            problem = "the kernel has no such setting"
        elif actual is None and self.cgroups.exists(cgroup, control):
            problem = "the cgroup has no such file; is its controller enabled?"
        elif actual is None:
            problem = "the cgroup does not exist"
        wanted = actual if actual in encodings else encodings[0]
        file = self.cgroups.encoding.label(control)
        return ReadBack(file, wanted or "", actual, actual in encodings, problem)
