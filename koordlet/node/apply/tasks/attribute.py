"""What the three attributes of tasks have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from koordlet.host.tasks import Tasks
from koordlet.model.plan import CgroupPlan, Plan, Setting
from koordlet.node.apply.journal import Entry, EntryKind, Journal


@dataclass(frozen=True, slots=True)
class TaskSetting:
    plan: Plan
    group: CgroupPlan
    setting: Setting
    tasks: Tasks
    journal: Journal

    @property
    def entry(self) -> Entry | None:
        return self.journal.get((self.group.cgroup, self.setting.control, EntryKind.TASKS))

    def note(self, text: str, earlier: str, name: str = "") -> None:
        """Journal a value. The one before stays ours too, as a task may have forked meanwhile."""
        old = self.entry
        setting = self.setting
        ours = tuple(dict.fromkeys((text, *(old.ours[:2] if old else ()))))
        head = self.plan.owner, self.plan.title, setting.feature, self.group.cgroup
        earlier = old.earlier if old else earlier
        self.journal.put([Entry(*head, setting.control, EntryKind.TASKS, earlier, ours, name)])


@dataclass(frozen=True, slots=True)
class TaskWriteResult:
    changed: int = 0  # tasks
    shortfall: str = ""  # what was wanted and not given


class TaskAttribute(Protocol):
    """Reads and sets one attribute of tasks. Each method may raise OSError."""

    def look(self, tasks: Tasks) -> Mapping[int, str]:
        """Return each task's present value."""

    def wanted(self, target: TaskSetting) -> str | None:
        """Return the value that tasks should have, if it exists yet."""

    def apply(self, target: TaskSetting) -> TaskWriteResult: ...

    def restore(self, ids: list[int], entry: Entry) -> None: ...
