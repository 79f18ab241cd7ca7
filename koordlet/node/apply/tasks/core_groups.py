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


def _as_text(cookie: int) -> str:
    return hex(cookie) if cookie else NONE


class CoreGroups:
    def __init__(self, kernel: Kernel, journal: Journal) -> None:
        self._cookies = kernel.cookies
        self._files = kernel.tasks
        self._journal = journal

    def look(self, tasks: Tasks) -> Mapping[int, str]:
        return {tid: _as_text(cookie) for tid, cookie in self._cookies.of(tasks.tids).items()}

    def wanted(self, target: TaskSetting) -> str | None:
        if not target.setting.value:
            return NONE
        return (
            target.entry.ours[0]
            if target.entry and target.entry.name == target.setting.value
            else None
        )

    def apply(self, target: TaskSetting) -> TaskWriteResult:
        found = self.look(target.tasks)
        name = str(target.setting.value)
        if set(found.values()) <= {self.wanted(target)}:
            return TaskWriteResult()
        held = self._journal.about(controls.CORE_GROUP)
        ours = {NONE, *(cookie for entry in held for cookie in entry.ours)}
        left_over = None if target.entry else self._left_by_go_koordlet(target, found)
        mine = {
            tid: cookie for tid, cookie in found.items() if cookie in ours or cookie == left_over
        }
        others = len(found) - len(mine)
        shortfall = f"{others} threads keep a cookie that someone else gave them" if others else ""
        if not mine:
            return TaskWriteResult(0, shortfall)

        donors = [*self._donors(name, held)] if name else []
        if name and left_over and left_over not in ours:
            donors += ((tid, cookie) for tid, cookie in mine.items() if cookie == left_over)
        for donor, cookie in (*donors, (cookies.NEW if name else cookies.NONE, "0")):
            strays = [tid for tid, current in mine.items() if current != (cookie if name else NONE)]
            if (given := self._cookies.give(donor, int(cookie, 16), strays)) is not None:
                target.note(_as_text(given), NONE, name)  # only now is a new cookie known
                return TaskWriteResult(len(strays), shortfall)
        return TaskWriteResult(0, shortfall)

    def restore(self, ids: list[int], entry: Entry) -> None:
        if entry.name:
            self._cookies.give(cookies.NONE, 0, ids)

    def _donors(self, name: str, held: list[Entry]) -> Iterator[tuple[int, str]]:
        """Yield the threads of the first member that still has the group's cookie."""
        for entry in held:
            if entry.name == name and (tasks := self._files.of(entry.cgroup)):
                found = self.look(tasks).items()
                if donors := [(tid, cookie) for tid, cookie in found if cookie == entry.ours[0]]:
                    yield from donors
                    return

    def _left_by_go_koordlet(self, target: TaskSetting, found: Mapping[int, str]) -> str | None:
        """Return the cookie that the Go koordlet gave to all of this pod, if it did.

        One that only some processes have is the workload's own. One that came down from the
        runtime is the runtime's.
        """
        distinct = set(found.values()) - {NONE}
        if target.group.level is Level.APPLICATION or len(distinct) != 1 or not target.tasks.pids:
            return None
        first = target.tasks.pids[0]
        parent = self._files.parent_of(first)
        inherited = map(_as_text, self._cookies.of([parent]).values() if parent else ())
        cookie = found.get(first)
        return cookie if cookie in distinct and cookie not in inherited else None
