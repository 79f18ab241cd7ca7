"""One cookie for each core-scheduling group.

A cookie lives only as long as some task has it, and is passed on from that task. The journal says
which cgroups are in which group, and with which cookie, so a restart loses nothing.
"""

from collections.abc import Iterator, Mapping

from koordlet.host import cookies
from koordlet.host.kernel import Kernel
from koordlet.host.tasks import Tasks
from koordlet.model import controls
from koordlet.model.plan import Level
from koordlet.node.apply.journal import Entry, Journal
from koordlet.node.apply.tasks.attribute import TaskSetting, TaskWriteResult

NONE = "none"


def _mark(cookie: int) -> str:
    return hex(cookie) if cookie else NONE


class CoreGroups:
    def __init__(self, kernel: Kernel, journal: Journal) -> None:
        self._cookies = kernel.cookies
        self._files = kernel.tasks
        self._journal = journal

    def look(self, tasks: Tasks) -> Mapping[int, str]:
        return {tid: _mark(cookie) for tid, cookie in self._cookies.of(tasks.tids).items()}

    def wanted(self, job: TaskSetting) -> str | None:
        if not job.setting.value:
            return NONE
        return job.entry.ours[0] if job.entry and job.entry.name == job.setting.value else None

    def apply(self, job: TaskSetting) -> TaskWriteResult:
        found = self.look(job.tasks)
        name = str(job.setting.value)
        if set(found.values()) <= {self.wanted(job)}:
            return TaskWriteResult()
        held = self._journal.about(controls.CORE_GROUP)
        ours = {NONE, *(mark for entry in held for mark in entry.ours)}
        left_over = None if job.entry else self._left_by_go_koordlet(job, found)
        mine = {tid: mark for tid, mark in found.items() if mark in ours or mark == left_over}
        others = len(found) - len(mine)
        shortfall = f"{others} threads keep a cookie that someone else gave them" if others else ""
        if not mine:
            return TaskWriteResult(0, shortfall)

        donors = [*self._donors(name, held)] if name else []
        if name and left_over and left_over not in ours:
            donors += ((tid, mark) for tid, mark in mine.items() if mark == left_over)
        for donor, mark in (*donors, (cookies.NEW if name else cookies.NONE, "0")):
            strays = [tid for tid, own in mine.items() if own != (mark if name else NONE)]
            if (given := self._cookies.give(donor, int(mark, 16), strays)) is not None:
                job.note(_mark(given), NONE, name)  # only now is a new cookie known
                return TaskWriteResult(len(strays), shortfall)
        return TaskWriteResult(0, shortfall)

    def restore(self, ids: list[int], entry: Entry) -> None:
        if entry.name:
            self._cookies.give(cookies.NONE, 0, ids)

    def _donors(self, name: str, held: list[Entry]) -> Iterator[tuple[int, str]]:
        """The threads of the first member that still has the group's cookie."""
        for entry in held:
            if entry.name == name and (tasks := self._files.of(entry.cgroup)):
                found = self.look(tasks).items()
                if donors := [(tid, mark) for tid, mark in found if mark == entry.ours[0]]:
                    yield from donors
                    return

    def _left_by_go_koordlet(self, job: TaskSetting, found: Mapping[int, str]) -> str | None:
        """It gives all of a pod one cookie.

        One that only some processes have is the workload's own. One that came down from the
        runtime is the runtime's.
        """
        marks = set(found.values()) - {NONE}
        if job.group.level is Level.APPLICATION or len(marks) != 1 or not job.tasks.pids:
            return None
        first = job.tasks.pids[0]
        parent = self._files.parent_of(first)
        inherited = map(_mark, self._cookies.of([parent]).values() if parent else ())
        mark = found.get(first)
        return mark if mark in marks and mark not in inherited else None
