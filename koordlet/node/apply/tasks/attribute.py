"""What the three kinds of mark have in common."""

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

    def note(self, mark: str, earlier: str, name: str = "") -> None:
        """The last mark stays ours too: a task may have forked while we were changing it."""
        old = self.entry
        setting = self.setting
        ours = tuple(dict.fromkeys((mark, *(old.ours[:2] if old else ()))))
        head = self.plan.owner, self.plan.title, setting.feature, self.group.cgroup
        earlier = old.earlier if old else earlier
        self.journal.put([Entry(*head, setting.control, EntryKind.TASKS, earlier, ours, name)])


@dataclass(frozen=True, slots=True)
class TaskWriteResult:
    changed: int = 0  # tasks
    shortfall: str = ""  # what was wanted and not given


class TaskAttribute(Protocol):
    """Each method may raise OSError."""

    def look(self, tasks: Tasks) -> Mapping[int, str]:
        """Each task's mark."""

    def wanted(self, job: TaskSetting) -> str | None:
        """The mark that stands for the job's value, if there is one yet."""

    def apply(self, job: TaskSetting) -> TaskWriteResult: ...

    def restore(self, ids: list[int], entry: Entry) -> None: ...
