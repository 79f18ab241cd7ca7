"""Cold memory from the multi-generational LRU.

The kernel sorts each cgroup's pages into up to four generations. Asked to age a cgroup, it moves
the pages that have been used into the youngest generation, and then starts a younger one. So a
page has been idle at least since the birth of the generation after its own.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from koordlet.host.files import read_text, write_text
from koordlet.host.meters.cold import Pace, with_descendants
from koordlet.model import layout
from koordlet.model.sample import Cold

# On, and walking page tables. Without the walk it learns of use only while reclaiming.
_SWITCH = "kernel/mm/lru_gen/enabled"
_NEEDED_PARTS = 0x1 | 0x2
_CLOCK_SLACK = 0.95  # ages are kept in ticks


class Generation(NamedTuple):
    number: int
    age_ms: int
    anonymous_pages: int
    file_pages: int


@dataclass(slots=True)
class Lru:
    """One cgroup's generations on one NUMA node."""

    memcg: int
    cgroup: str
    node: int
    generations: list[Generation] = field(default_factory=list)  # oldest first

    def idle_pages(self, age_s: float) -> tuple[int, int]:
        """Return the anonymous and file pages that had been idle for `age_s` at the last aging."""
        least_ms = self.generations[-1].age_ms + age_s * 1000 * _CLOCK_SLACK
        idle = [older for older, later in pairwise(self.generations) if later.age_ms >= least_ms]
        return sum(generation.anonymous_pages for generation in idle), sum(
            generation.file_pages for generation in idle
        )


def parse(lines: Iterable[str]) -> Iterator[Lru]:
    memcg = 0
    cgroup = ""
    lru = None
    for line in lines:
        words = line.split(maxsplit=2) if line.startswith("memcg") else line.split()
        if len(words) == 4 and "".join(words).isdecimal():
            if lru:
                lru.generations.append(Generation(*map(int, words)))
        elif len(words) > 1 and words[0] in ("memcg", "node") and words[1].isdecimal():
            if lru and lru.generations:
                yield lru
            if words[0] == "memcg":
                memcg = int(words[1])
                cgroup = "".join(words[2:]).rstrip("\n")
                lru = None
            else:
                lru = Lru(memcg, cgroup, int(words[1]))
    if lru and lru.generations:
        yield lru


def is_enabled(sys_root: Path) -> bool:
    return bool(int(read_text(sys_root / _SWITCH) or "0", 16))


class Mglru:
    name = "mglru"
    changes_kernel_state = True

    def __init__(self, sys_root: Path, age_s: float) -> None:
        self._switch = sys_root / _SWITCH
        self._file = str(sys_root / "kernel/debug/lru_gen")
        self._age_s = age_s
        self._page_bytes = os.sysconf("SC_PAGE_SIZE")
        self._aged: set[tuple[int, str, int]] = set()

    def obstacle(self) -> str:
        if (parts := read_text(self._switch)) is None:
            return "the kernel has none"
        if int(parts, 16) & _NEEDED_PARTS != _NEEDED_PARTS:
            return f"it is off, or does not walk page tables: {self._switch} is {parts}"
        try:
            os.close(os.open(self._file, os.O_RDWR | os.O_CLOEXEC))
        except OSError as error:  # debugfs is not mounted, or the kernel is locked down
            return f"cannot open {self._file}: {error.strerror}"
        return ""

    def scan(self, roots: Sequence[str], pace: Pace) -> dict[str, Cold]:
        aged = set()
        for lru in self._read(roots, pace):
            command = f"+ {lru.memcg} {lru.node} {lru.generations[-1].number} 1 1"
            with suppress(OSError):  # it has been removed, or the kernel has just aged it
                write_text(self._file, command)  # 1 1: anonymous pages too, and idle processes
                aged.add((lru.memcg, lru.cgroup, lru.node))
            pace()
        # The first walk finds every page used, since being made is a use.
        twice = aged & self._aged
        self._aged = aged
        by_cgroup: dict[str, Cold] = {}
        for lru in self._read(roots, pace):
            if (lru.memcg, lru.cgroup, lru.node) in twice:
                anonymous, cache = (n * self._page_bytes for n in lru.idle_pages(self._age_s))
                so_far = by_cgroup.get(lru.cgroup, Cold(0, 0))
                by_cgroup[lru.cgroup] = Cold(
                    so_far.anonymous_bytes + anonymous, so_far.cache_bytes + cache
                )
        return with_descendants(by_cgroup, pace)

    def _read(self, roots: Sequence[str], pace: Pace) -> Iterator[Lru]:
        with open(self._file, errors="surrogateescape") as file:
            for lru in parse(file):
                if lru.cgroup and any(layout.is_within(lru.cgroup, root) for root in roots):
                    yield lru
                pace()
