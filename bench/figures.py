"""What the benches share: running one, and summing up its timings."""

import compileall
import math
import os
import platform
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ParamSpec

import koordlet
from koordlet.cli.output import printing
from lab.process import LabError, unwind_on_sigterm
from lab.workloads.colocation import cpu_ticks as cpu_ticks

P = ParamSpec("P")


def run(bench: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
    unwind_on_sigterm()
    # As pip does on installing. Under PYTHONDONTWRITEBYTECODE, every start would compile it all.
    compileall.compile_dir(Path(koordlet.__file__).parent, quiet=2)
    try:
        bench(*args, **kwargs)
    except LabError as error:
        sys.exit(f"bench: {error}")


def percentile(samples: Sequence[float], percent: float) -> float:
    """By nearest rank, so that it is always a time that was measured."""
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def show(subject: str, milliseconds: Mapping[str, Sequence[float]]) -> None:
    rows = [
        (name, str(len(times)), *(f"{percentile(times, p):.2f}" for p in (50, 99, 100)))
        for name, times in milliseconds.items()
    ]
    printing.table((subject, "N", "P50 MS", "P99 MS", "MAX MS"), rows)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpus = f"{os.cpu_count()} x {model[1] if model else platform.machine()}"
    return f"{cpus}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"


def stolen_percent(since: Sequence[int]) -> float:
    spent = [now - then for now, then in zip(cpu_ticks(), since, strict=True)]
    return 100 * spent[-1] / max(sum(spent), 1)
