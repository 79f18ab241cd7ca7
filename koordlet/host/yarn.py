"""YARN's containers on this host, which no runtime knows: cgroups that a NodeManager has made."""

import os
import re
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_text, read_whole
from koordlet.host.meters import cgroup_stats
from koordlet.model import controls
from koordlet.model.sample import Counters

_NAME = re.compile(r"container_(e\d+_)?\d+_\d+_\d+_\d+")
_WEIGHT_OF_A_VCORE = {1: 1024, 2: 100}  # by cgroup version
_KILL_ROUNDS = 10  # a process may fork while the list is read


class YarnContainer(NamedTuple):
    cgroup: str
    vcores: int
    cpu_millis: float  # since the last look
    memory_bytes: float  # without page cache


class YarnContainers:
    """A reader and killer of YARN's containers. It is not thread-safe."""

    def __init__(self, cgroups: Cgroups, proc_root: Path) -> None:
        self._cgroups = cgroups
        self._proc_root = proc_root
        self._sweeper = cgroup_stats.counters(cgroups, most_open=0)
        self._last: dict[str, Counters] = {}

    def below(self, parents: Iterable[str]) -> list[YarnContainer]:
        """Return the containers under these cgroups that have processes."""
        children = (
            child
            for parent in parents
            for child in self._cgroups.children(parent, controls.CPU_SHARES)
        )
        pids = {
            child: self._pids(child)
            for child in children
            if _NAME.fullmatch(os.path.basename(child))
        }
        table = self._sweeper.read([cgroup for cgroup, members in pids.items() if members])
        last = self._last
        self._last = dict(table)
        found = []
        for cgroup, now in self._last.items():
            before = last.get(cgroup, now)
            used_s = (now.cpu_s or 0) - (before.cpu_s or 0)
            span_s = now.at_s - before.at_s
            # On cgroup v1, a NodeManager makes no memory cgroups unless it is told to.
            memory = now.anonymous_bytes or sum(map(self._resident, pids[cgroup]))
            millis = 1000 * used_s / span_s if span_s else 0
            found.append(YarnContainer(cgroup, self._vcores(cgroup), millis, memory))
        return found

    def kill(self, cgroup: str) -> None:
        """Kill a container's processes.

        Its NodeManager sees it exit with 137, and its application requests another.
        """
        killed = set[int]()
        for _ in range(_KILL_ROUNDS):
            for pid in set(self._pids(cgroup)) - killed:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                killed.add(pid)

    def _pids(self, cgroup: str) -> list[int]:
        """List a cgroup's processes.

        0 is dropped: it stands for a process in a PID namespace that we cannot see.
        """
        text = (
            read_whole(f"{self._cgroups.directory(cgroup, controls.CPU_SHARES)}/cgroup.procs") or ""
        )
        return [pid for pid in map(int, text.split()) if pid > 1 and pid != os.getpid()]

    def _vcores(self, cgroup: str) -> int:
        weight = int(self._cgroups.read(cgroup, controls.CPU_SHARES) or 0)
        return round(weight / _WEIGHT_OF_A_VCORE[self._cgroups.version])

    def _resident(self, pid: int) -> int:
        pages = (read_text(f"{self._proc_root}/{pid}/statm") or "0 0 0").split()
        return (int(pages[1]) - int(pages[2])) * self._cgroups.encoding.page_size
