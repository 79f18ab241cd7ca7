"""The processes and threads of a cgroup and of those below it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_number, read_text, read_whole, write_text
from koordlet.model import controls


@dataclass(frozen=True, slots=True)
class Tasks:
    pids: tuple[int, ...]
    tids: tuple[int, ...]
    lists: Mapping[str, str | None]  # the text of each cgroup.procs, to notice new processes


class TaskFiles:
    def __init__(self, cgroups: Cgroups, proc_root: Path) -> None:
        self._cgroups = cgroups
        self._proc_root = proc_root
        self.own_pid = os.getpid()

    def of(self, cgroup: str) -> Tasks | None:
        """List a cgroup's tasks, without the daemon's own.

        Return None if there is no such cgroup.
        """
        cgroups = self._cgroups
        control = controls.MEMORY_LIMIT  # systemd has units in this v1 hierarchy
        if not cgroups.exists(cgroup, control):
            return None
        directories = [
            cgroups.directory(member, control)
            for member in (cgroup, *cgroups.descendants(cgroup, control))
        ]
        lists = {
            path: read_whole(path)
            for path in (f"{directory}/cgroup.procs" for directory in directories)
        }
        name = "cgroup.threads" if cgroups.version == 2 else "tasks"
        pids = _ids(lists.values())
        tids = _ids(read_whole(f"{directory}/{name}") for directory in directories)
        if self.own_pid in pids:
            daemon_tasks = {self.own_pid, *map(int, os.listdir("/proc/self/task"))}
            pids = pids - daemon_tasks
            tids = tids - daemon_tasks
        return Tasks(tuple(sorted(pids)), tuple(sorted(tids)), lists)

    def parent_of(self, pid: int) -> int | None:
        fields = (read_text(f"{self._proc_root}/{pid}/stat") or "").rpartition(")")[2].split()
        return int(fields[1]) if len(fields) > 1 else None

    def oom_score(self, pid: int) -> int | None:
        return read_number(f"{self._proc_root}/{pid}/oom_score_adj")

    def set_oom_score(self, pid: int, score: str) -> None:
        try:
            write_text(f"{self._proc_root}/{pid}/oom_score_adj", score)
        except (FileNotFoundError, ProcessLookupError):
            return  # it has ended


def _ids(texts: Iterable[str | None]) -> set[int]:
    """Parse lists of ids.

    0 is dropped: it stands for a task in a PID namespace that we cannot see.
    """
    return {int(word) for text in texts for word in (text or "").split()} - {0}
