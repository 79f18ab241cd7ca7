"""Find two of the host's processes: the kubelet, and Koordinator's Go koordlet."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from koordlet.host.files import read_text

# A process must be root's and in the host's PID namespace, or any tenant could fake its name.
_IS_ROOT = re.compile(r"^Uid:\s+0\s", re.MULTILINE)
_IS_NESTED = re.compile(r"^NSpid:\s+\d+[ \t]+\d", re.MULTILINE)


class Process(NamedTuple):
    pid: int
    arguments: tuple[str, ...]


def parse_flags(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each flag's name and value, as Go programs parse them."""
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            yield name.replace("_", "-"), value if equals else following


class ProcessFinder:
    """A search for programs by name.

    A node has thousands of processes, so only new ones are read.
    """

    def __init__(self, proc_root: Path, names: Collection[str]) -> None:
        self._proc_root = proc_root
        self._names = names
        self._seen: set[str] = set()
        self._settled: set[str] = set()  # seen twice, so past the exec that follows a fork

    def find(self) -> dict[str, Process]:
        try:
            pids = set(os.listdir(self._proc_root))
        except OSError:
            return {}
        new = sorted(filter(str.isdecimal, pids - self._settled))
        found = dict(filter(None, map(self._examine, new)))
        self._settled = (pids & self._seen) - {str(process.pid) for process in found.values()}
        self._seen = pids
        return found

    def _examine(self, pid: str) -> tuple[str, Process] | None:
        if (name := read_text(f"{self._proc_root}/{pid}/comm") or "") not in self._names:
            return None
        program, *arguments = (read_text(f"{self._proc_root}/{pid}/cmdline") or "").split("\0")
        # We are named koordlet too, but a script's first word is its interpreter.
        is_script = name == "koordlet" and os.path.basename(program) != name
        status = read_text(f"{self._proc_root}/{pid}/status") or ""
        if not is_script and _IS_ROOT.search(status) and not _IS_NESTED.search(status):
            return name, Process(int(pid), tuple(arguments))
        return None
