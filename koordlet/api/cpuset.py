"""Sets of CPUs or NUMA nodes, in the kernel's list format: "0-3,8"."""

import re
from collections.abc import Iterable, Iterator
from typing import Self

from koordlet.api.errors import InputError, quote

_RANGE = re.compile(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?")
_MAX_ID = 16383  # twice the kernel's largest NR_CPUS; bounds what an annotation can cost us


class CpuSet:
    """An immutable set of small integers, held as a bit mask."""

    __slots__ = ("mask",)

    def __init__(self, mask: int = 0) -> None:
        self.mask = mask

    @classmethod
    def of(cls, ids: Iterable[int]) -> Self:
        mask = 0
        for member in ids:
            mask |= 1 << member
        return cls(mask)

    @classmethod
    def union(cls, sets: Iterable["CpuSet"]) -> Self:
        mask = 0
        for cpuset in sets:
            mask |= cpuset.mask
        return cls(mask)

    @classmethod
    def parse(cls, value: object) -> Self:
        mask = 0
        for part in filter(str.strip, str(value).split(",")):
            match = _RANGE.fullmatch(part)
            first = int(match[1]) if match else 0
            last = int(match[2] or first) if match else 0
            if not match or not first <= last <= _MAX_ID:
                limit = f", up to {_MAX_ID}" if last > _MAX_ID else ""
                raise InputError(f'expected a CPU list such as "0-3,8"{limit}, got {quote(value)}')
            mask |= (1 << last + 1) - (1 << first)
        return cls(mask)

    def __str__(self) -> str:
        ranges = []
        rest = self.mask
        while rest:
            lowest = rest & -rest
            carried = rest + lowest  # clears the lowest run of ones and sets the bit above it
            first = lowest.bit_length() - 1
            last = (carried & -carried).bit_length() - 2
            ranges.append(str(first) if first == last else f"{first}-{last}")
            rest &= carried
        return ",".join(ranges)

    def __repr__(self) -> str:
        return f"CpuSet({str(self)!r})"

    def __iter__(self) -> Iterator[int]:
        rest = self.mask
        while rest:
            yield (rest & -rest).bit_length() - 1
            rest &= rest - 1

    def __len__(self) -> int:
        return self.mask.bit_count()

    def __contains__(self, member: int) -> bool:
        return bool(self.mask >> member & 1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CpuSet) and self.mask == other.mask

    def __hash__(self) -> int:
        return hash(self.mask)

    def __le__(self, other: "CpuSet") -> bool:
        return not self.mask & ~other.mask

    def __and__(self, other: "CpuSet") -> "CpuSet":
        return CpuSet(self.mask & other.mask)

    def __or__(self, other: "CpuSet") -> "CpuSet":
        return CpuSet(self.mask | other.mask)

    def __sub__(self, other: "CpuSet") -> "CpuSet":
        return CpuSet(self.mask & ~other.mask)


NO_CPUS = CpuSet()
