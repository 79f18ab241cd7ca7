"""memory.reclaim, which cgroup v2 has had since Linux 5.19."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_number, read_text, write_text
from koordlet.model import controls
from koordlet.model.controls import MAX_BYTES
from koordlet.model.sample import Reclaimable

_REFAULTS = re.compile(r"^workingset_refault_(?:anon|file) (\d+)", re.MULTILINE)
_STALLED = re.compile(r"some .*total=(\d+)")
_FREE_SWAP = re.compile(r"SwapFree:\s*[1-9]")


class Reclaim:
    def __init__(self, cgroups: Cgroups, proc_root: Path) -> None:
        self._cgroups = cgroups
        self._proc_root = proc_root

    def look(self, cgroup: str) -> Reclaimable | None:
        directory = self._cgroups.directory(cgroup, controls.MEMORY_LIMIT)
        used = read_number(f"{directory}/memory.current")
        stat = read_text(f"{directory}/memory.stat")
        if used is None or stat is None:
            return None
        floors = (read_text(f"{directory}/memory.{name}") or "0" for name in ("min", "low"))
        stalled = _STALLED.match(read_text(f"{directory}/memory.pressure") or "")
        has_swap = _FREE_SWAP.search(read_text(self._proc_root / "meminfo") or "")
        return Reclaimable(
            time.monotonic(),
            used,
            max(int(floor) if floor.isdecimal() else MAX_BYTES for floor in floors),
            sum(map(int, _REFAULTS.findall(stat))) * os.sysconf("SC_PAGE_SIZE"),
            int(stalled[1]) / 1e6 if stalled else 0,
            bool(has_swap) and read_text(f"{directory}/memory.swap.max") != "0",
        )

    def take(self, cgroup: str, size: int) -> int:
        """Reclaim up to `size` bytes, and return how much the cgroup shrank.

        It blocks while the kernel works.
        """
        directory = self._cgroups.directory(cgroup, controls.MEMORY_LIMIT)
        before = read_number(f"{directory}/memory.current") or 0
        with suppress(OSError):  # it found less than was asked for, or the cgroup has gone
            write_text(f"{directory}/memory.reclaim", str(size))
        return max(before - (read_number(f"{directory}/memory.current") or before), 0)
