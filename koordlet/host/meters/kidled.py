"""Cold memory from kidled, the Anolis kernel's own scanner.

It is read, but never switched on: a kernel thread would be outside our CPU budget.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from koordlet.host.cgroups import Cgroups
from koordlet.host.files import read_number, read_text
from koordlet.host.meters.cold import Pace, memory_cgroups, with_descendants
from koordlet.model import layout
from koordlet.model.sample import Cold

_HEADER = re.compile(r"^\s*# (\w+): ([\d,]+)\s*$", re.MULTILINE)
# Clean or dirty; swap-backed or file; evictable; inactive or active. Then bytes by idle age.
_ROW = re.compile(r"^\s*[cd]([sf])e[ia]((?: +\d+)+) *$", re.MULTILINE)


def parse(text: str, age_s: float) -> Cold | None:
    """Parse memory.idle_page_stats. A bucket is named by its least age, in scan periods."""
    header = dict(_HEADER.findall(text))
    try:
        period_s = int(header["scan_period_in_seconds"])
        is_old = [int(least) * period_s >= age_s for least in header["buckets"].split(",")]
    except (KeyError, ValueError):
        return None
    is_old[-1] = True  # if even that is younger than we want, it is the best there is
    rows = _ROW.findall(text)
    totals = {"s": 0, "f": 0}
    for kind, sizes in rows:
        totals[kind] += sum(int(n) for n, old in zip(sizes.split(), is_old, strict=False) if old)
    return Cold(totals["s"], totals["f"]) if rows and period_s else None


class Kidled:
    name = "kidled"
    changes_kernel_state = False

    def __init__(self, cgroups: Cgroups, sys_root: Path, age_s: float) -> None:
        self._cgroups = cgroups
        self._directory = sys_root / "kernel/mm/kidled"
        self._age_s = age_s

    def obstacle(self) -> str:
        period_s = read_number(path := self._directory / "scan_period_in_seconds")
        if period_s is None:
            return "the kernel has none"
        return "" if period_s else f"it is off until {path} is set"

    def scan(self, roots: Sequence[str], pace: Pace) -> dict[str, Cold]:
        found = {}
        for cgroup, directory in memory_cgroups(self._cgroups, roots):
            if cold := parse(read_text(f"{directory}/memory.idle_page_stats") or "", self._age_s):
                found[cgroup] = cold
            pace()
        if read_number(
            self._directory / "use_hierarchy"
        ):  # each figure has its descendants' already
            tops = {root: found[root] for root in layout.outermost(roots) if root in found}
            return with_descendants(tops, pace) | found
        return with_descendants(found, pace)
