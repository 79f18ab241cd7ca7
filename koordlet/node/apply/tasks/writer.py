"""Make tasks' attributes match plans, and put back what is no longer planned."""

import logging
import posixpath
from collections.abc import Mapping

from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.host.files import read_whole
from koordlet.host.kernel import Kernel
from koordlet.host.tasks import Tasks
from koordlet.model import controls
from koordlet.model.controls import parse_control
from koordlet.model.plan import CACHES, CgroupPlan, Plan, Setting
from koordlet.model.resctrl import CacheShare
from koordlet.node.apply.journal import Entry, EntryKind, Journal
from koordlet.node.apply.read_back import ReadBack
from koordlet.node.apply.tasks.attribute import TaskAttribute, TaskSetting
from koordlet.node.apply.tasks.cache_groups import CacheGroups
from koordlet.node.apply.tasks.core_groups import CoreGroups
from koordlet.node.apply.tasks.oom_scores import OomScores

log = logging.getLogger(__name__)

_ROUNDS = 3  # a thread that is being made meanwhile copies its maker's earlier value


class TaskWriter:
    def __init__(self, kernel: Kernel, journal: Journal, metrics: DaemonMetrics) -> None:
        self._kernel = kernel
        self._journal = journal
        self._metrics = metrics
        self._caches = CacheGroups(kernel.resctrl, journal)
        self._attributes: dict[str, TaskAttribute] = {
            controls.CORE_GROUP: CoreGroups(kernel, journal),
            controls.CACHE_SHARE: self._caches,
            controls.OOM_SCORE: OomScores(kernel.tasks),
        }
        # These two are by owner. Their values are never changed, so any thread may read them.
        self._lists: dict[str, Mapping[str, str | None]] = {}
        self.problems: dict[str, Mapping[tuple[str, str], str]] = {}  # by cgroup and control
        self.cache_fault = ""  # why resctrl cannot be used at all

    def converge(self, plan: Plan) -> bool:
        """Make the tasks match a plan. Return whether there is nothing to try again."""
        problems: dict[tuple[str, str], str] = {}
        lists: dict[str, str | None] = {}
        if plan.owner == CACHES:
            self._converge_groups(plan, problems)
        else:
            self._undo_unwanted(plan, problems)
            for group in plan.groups:
                for setting in group.on_tasks:
                    problems[group.cgroup, setting.control] = self._apply(
                        plan, group, setting, lists
                    )
        problems = {key: problem for key, problem in problems.items() if problem}
        for key, problem in problems.items() - self.problems.get(plan.owner, {}).items():
            log.warning("%s: %s: %s", plan.title, self._file(key[1]), problem)
        self.problems.pop(plan.owner, None)
        self.problems.update({plan.owner: problems} if problems else {})
        self._lists.pop(plan.owner, None)
        self._lists.update({plan.owner: _worth_watching(lists)} if lists else {})
        return not problems

    @property
    def is_in_use(self) -> bool:
        return bool(self._lists)

    def joined(self) -> list[str]:
        """Return the owners whose processes have changed since they were set.

        Safe from any thread.
        """
        return [
            owner
            for owner, lists in self._lists.copy().items()
            if any(read_whole(path) != text for path, text in lists.items())
        ]

    def _apply(
        self, plan: Plan, group: CgroupPlan, setting: Setting, lists: dict[str, str | None]
    ) -> str:
        shortfall = ""
        last = None
        for _ in range(_ROUNDS):
            if (tasks := self._kernel.tasks.of(group.cgroup)) is None:
                break
            if last and set(tasks.tids) <= set(last.tids):
                break
            last = tasks
            target = TaskSetting(plan, group, setting, tasks, self._journal)
            before = target.entry
            for path, text in tasks.lists.items():
                lists.setdefault(path, text)
            try:
                result = self._attributes[setting.control].apply(target)
            except OSError as error:
                self._metrics.note_marked(setting, succeeded=False)
                return error.strerror or str(error)
            shortfall = result.shortfall
            if not result.changed:
                break
            self._metrics.note_marked(setting, succeeded=True)
            level = logging.DEBUG if target.entry == before else logging.INFO
            what = f"{plan.title}: {self._name(setting.control, group.cgroup)}"
            why = f"{setting.feature}: {setting.reason}"
            log.log(level, "%s -> %s, for %d tasks (%s)", what, setting.value, result.changed, why)
        return shortfall

    def _file(self, control: str) -> str:
        return self._kernel.cgroups.encoding.file(parse_control(control))

    def _name(self, control: str, cgroup: str) -> str:
        return f"{self._file(control)} of {posixpath.basename(cgroup)}"

    def _undo_unwanted(self, plan: Plan, problems: dict[tuple[str, str], str]) -> None:
        live = {
            (group.cgroup, setting.control) for group in plan.groups for setting in group.on_tasks
        }
        for entry in self._journal.owned_by(plan.owner):
            if entry.place is EntryKind.TASKS and (entry.cgroup, entry.control) not in live:
                try:
                    self._undo(entry)
                except OSError as error:
                    problems[entry.cgroup, entry.control] = f"cannot undo it: {error.strerror}"

    def _undo(self, entry: Entry) -> None:
        attribute = self._attributes[entry.control]
        done = set[int]()
        for _ in range(_ROUNDS):
            found = self._look(entry.cgroup, entry.control)
            ids = [task for task, text in found.items() if text in entry.ours and task not in done]
            if not ids:
                break
            attribute.restore(ids, entry)
            done.update(ids)
        self._journal.drop([entry.key])
        if done:
            what = self._name(entry.control, entry.cgroup)
            log.info("%s: %s -> %s (no longer wanted)", entry.title, what, entry.earlier)
        if attribute is self._caches:
            self._caches.collect()

    def _converge_groups(self, plan: Plan, problems: dict[tuple[str, str], str]) -> None:
        values = (setting.value for group in plan.groups for setting in group.applied)
        try:
            lacks = self._caches.keep([value for value in values if isinstance(value, CacheShare)])
            self.cache_fault = ""
        except OSError as error:
            self.cache_fault = error.strerror or str(error)
            lacks = [self.cache_fault]
        problems["", controls.CACHE_SHARE] = "; ".join(lacks)

    def _look(self, cgroup: str, control: str) -> Mapping[int, str]:
        tasks = self._kernel.tasks.of(cgroup)
        return self._attributes[control].look(tasks) if tasks else {}

    def read(self, cgroup: str, control: str) -> str | None:
        """Return the distinct values that a cgroup's tasks have. None if it has no tasks."""
        try:
            return ", ".join(sorted(set(self._look(cgroup, control).values()))) or None
        except OSError:
            return None

    def read_back(self, plan: Plan, group: CgroupPlan, setting: Setting) -> ReadBack:
        file = self._file(setting.control)
        actual = self.read(group.cgroup, setting.control)
        target = TaskSetting(plan, group, setting, Tasks((), (), {}), self._journal)
        problem = self.problems.get(plan.owner, {}).get((group.cgroup, setting.control), "")
        is_in_step = actual is not None and actual == self._attributes[setting.control].wanted(
            target
        )
        problem = problem or ("it has no tasks" if actual is None else "")
        wanted = str(setting.value) or "none"
        return ReadBack(file, wanted, actual, is_in_step and not problem, problem)


def _worth_watching(lists: Mapping[str, str | None]) -> dict[str, str | None]:
    """Leave out empty cgroups that only hold others, since no process starts there."""
    parents = {posixpath.dirname(posixpath.dirname(path)) for path in lists}
    return {p: text for p, text in lists.items() if text or posixpath.dirname(p) not in parents}
