"""Shares of the last-level cache and of memory bandwidth, and their encoding as schemata."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

CLASS_GROUPS = ("LSR", "LS", "BE")  # the Go koordlet uses these names and this prefix too
OWN_PREFIX = "koordlet-"
_AMD_FULL_SCALE = 160  # in its units of 1/8 GB/s: what Koordinator takes for 100%

Span = tuple[int, int]  # from and to, in percent
Schemata = Mapping[str, Mapping[int, int]]  # by resource, then domain


@dataclass(frozen=True, slots=True)
class CacheShare:
    group: str
    cache: Span = (0, 100)
    bandwidth: int = 100  # percent
    cache_by_id: Mapping[int, Span] = field(default_factory=dict)
    bandwidth_by_id: Mapping[int, int] = field(default_factory=dict)
    fallback: "CacheShare | None" = None  # for when the CPU has no group left

    def __str__(self) -> str:
        cache = [f"{start}-{end}%" for start, end in [self.cache]]
        cache += (f"{start}-{end}% of {n}" for n, (start, end) in self.cache_by_id.items())
        bandwidth = [f"{self.bandwidth}%"]
        bandwidth += (f"{percent}% of {n}" for n, percent in self.bandwidth_by_id.items())
        return f"{self.group} (cache {', '.join(cache)}; bandwidth {', '.join(bandwidth)})"


class Unit(Enum):
    PERCENT = auto()  # Intel, and Arm's MPAM
    EIGHTHS = auto()  # AMD: of a GB/s
    MEGABYTES = auto()  # Intel, mounted with mba_MBps


@dataclass(frozen=True, slots=True)
class Cache:
    name: str  # L3; or with CDP, L3CODE and L3DATA
    ids: tuple[int, ...]
    bits: int
    least_bits: int = 1
    taken: Mapping[int, int] = field(default_factory=dict)  # by others' exclusive groups

    def mask(self, span: Span, domain: int) -> int:
        """Return a contiguous mask, as Intel requires, as near to the span as the kernel allows."""
        start, end = (-(-self.bits * percent // 100) for percent in span)
        free = f"{self.taken.get(domain, 0):0{self.bits}b}"[::-1]
        runs = [run.span() for run in re.finditer(f"0{{{max(self.least_bits, 1)},}}", free)]
        low, high = max(
            runs, key=lambda run: min(run[1], end) - max(run[0], start), default=(0, self.bits)
        )
        width = max(min(high, end) - max(low, start), self.least_bits, 1)
        return (1 << width) - 1 << min(max(start, low), high - width)


@dataclass(frozen=True, slots=True)
class Bandwidth:
    ids: tuple[int, ...]
    unit: Unit
    unlimited: int
    least: int
    step: int

    def amount(self, percent: int) -> int:
        if percent == 100 or self.unit is Unit.MEGABYTES:  # which says nothing of what 100% is
            return self.unlimited
        units = percent if self.unit is Unit.PERCENT else _AMD_FULL_SCALE * percent // 100
        return min(-(-max(units, self.least, 1) // self.step) * self.step, self.unlimited)


@dataclass(frozen=True, slots=True)
class Resources:
    """What this machine's resctrl can divide."""

    caches: tuple[Cache, ...] = ()
    bandwidth: Bandwidth | None = None
    most_groups: int = 0  # the default one included

    def schemata(self, share: CacheShare) -> Schemata:
        lines = {
            cache.name: {n: cache.mask(share.cache_by_id.get(n, share.cache), n) for n in cache.ids}
            for cache in self.caches
        }
        if bandwidth := self.bandwidth:
            percents = {n: share.bandwidth_by_id.get(n, share.bandwidth) for n in bandwidth.ids}
            lines["MB"] = {n: bandwidth.amount(percent) for n, percent in percents.items()}
        return lines

    def shortfalls(self, share: CacheShare) -> list[str]:
        """Return the parts of a share that this machine cannot enforce."""
        lacks = []
        bandwidth = self.bandwidth
        if not self.caches and (share.cache != (0, 100) or share.cache_by_id):
            lacks.append("this CPU cannot divide its last-level cache")
        if min(share.bandwidth, *share.bandwidth_by_id.values(), 100) < 100:
            if bandwidth is None:
                lacks.append("this CPU cannot limit memory bandwidth")
            elif bandwidth.unit is Unit.MEGABYTES:
                lacks.append("resctrl is mounted with mba_MBps, which takes no percentages")
        ids = {n for resource in (*self.caches, bandwidth) if resource for n in resource.ids}
        if unknown := sorted({*share.cache_by_id, *share.bandwidth_by_id} - ids):
            lacks.append(f"there is no cache {unknown[0]}; the ids are {sorted(ids)}")
        return lacks


def parse_schemata(text: str) -> Schemata:
    """Parse a schemata file, whose lines are padded.

    Resources that we do not divide are skipped.
    """
    lines = {}
    for name, domains in re.findall(r"(?m)^\s*(L3|L3CODE|L3DATA|MB):(.*)$", text):
        pairs = re.findall(r"(\d+)= *([0-9a-fA-F]+)", domains)
        lines[name] = {int(n): int(value, 10 if name == "MB" else 16) for n, value in pairs}
    return lines


def format_schemata(lines: Schemata) -> str:
    return "\n".join(
        f"{name}:" + ";".join(f"{n}={v:{'d' if name == 'MB' else 'x'}}" for n, v in values.items())
        for name, values in sorted(lines.items())
    )
