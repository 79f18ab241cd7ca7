"""oom_score_adj, which belongs to a process."""

from collections.abc import Mapping

from koordlet.host.tasks import TaskFiles, Tasks
from koordlet.node.apply.journal import Entry
from koordlet.node.apply.tasks.attribute import TaskSetting, TaskWriteResult


class OomScores:
    def __init__(self, files: TaskFiles) -> None:
        self._files = files

    def look(self, tasks: Tasks) -> Mapping[int, str]:
        scores = ((pid, self._files.oom_score(pid)) for pid in tasks.pids)
        return {pid: str(score) for pid, score in scores if score is not None}

    def wanted(self, target: TaskSetting) -> str:
        return str(target.setting.value)

    def apply(self, target: TaskSetting) -> TaskWriteResult:
        wanted = self.wanted(target)
        strays = {pid: score for pid, score in self.look(target.tasks).items() if score != wanted}
        if strays:
            target.note(wanted, earlier=next(iter(strays.values())))
        for pid in strays:
            self._files.set_oom_score(pid, wanted)
        return TaskWriteResult(len(strays))

    def restore(self, ids: list[int], entry: Entry) -> None:
        for pid in ids:
            self._files.set_oom_score(pid, entry.earlier)
