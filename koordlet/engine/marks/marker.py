"""What the three kinds of mark have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from koordlet.engine.journal import Entry, Journal, Place
from koordlet.host.tasks import Tasks
from koordlet.model.plan import Group, Plan, Setting


@dataclass(frozen=True, slots=True)
class Job:
    plan: Plan
    group: Group
    setting: Setting
    tasks: Tasks
    journal: Journal

    @property
    def entry(self) -> Entry | None:
        return self.journal.get((self.group.cgroup, self.setting.knob, Place.TASKS))

    def note(self, mark: str, earlier: str, name: str = "") -> None:
        """The last mark stays ours too: a task may have forked while we were changing it."""
        old = self.entry
        setting = self.setting
        ours = tuple(dict.fromkeys((mark, *(old.ours[:2] if old else ()))))
        head = self.plan.owner, self.plan.title, setting.feature.value, self.group.cgroup
        earlier = old.earlier if old else earlier
        self.journal.put([Entry(*head, setting.knob, Place.TASKS, earlier, ours, name)])


@dataclass(frozen=True, slots=True)
class Marked:
    changed: int = 0  # tasks
    shortfall: str = ""  # what was wanted and not given


class Marker(Protocol):
    """Each method may raise OSError."""

    def look(self, tasks: Tasks) -> Mapping[int, str]:
        """Each task's mark."""

    def wanted(self, job: Job) -> str | None:
        """The mark that stands for the job's value, if there is one yet."""

    def apply(self, job: Job) -> Marked: ...

    def restore(self, ids: list[int], entry: Entry) -> None: ...
