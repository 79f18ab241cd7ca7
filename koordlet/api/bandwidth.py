"""Network rates, and how a link's bandwidth is divided. Rates are bits a second."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from koordlet.api.errors import InputError, quote
from koordlet.api.quantity import parse_quantity

LEAST_BITS = 8000  # the kernel's timers cannot do much less
_NODES_OWN_PERCENT = 2  # what L0 keeps, whatever the policy says


class Direction(StrEnum):
    INGRESS = "ingress"
    EGRESS = "egress"


class NetClass(StrEnum):
    """In the order in which they get what is idle."""

    L0 = "L0"  # SYSTEM pods, and the node's own traffic
    L1 = "L1"  # services
    L2 = "L2"  # best-effort work


class Bits(int):
    """A rate given as a quantity. 0 is none."""

    @classmethod
    def parse(cls, value: object) -> int:
        try:
            bits = parse_quantity(value)
        except InputError:
            bits = -1
        if bits and bits < LEAST_BITS:
            expected = 'bits a second, such as "100M", and at least "8k"'
            raise InputError(f"expected {expected}, got {quote(value)}")
        return bits


@dataclass(frozen=True, slots=True)
class Rate:
    amount: int
    is_percent: bool = False

    @classmethod
    def parse(cls, value: object) -> Self:
        if percent := re.fullmatch(r"\s*(\d{1,3})\s*%?\s*", str(value)):
            if int(percent[1]) > 100:
                raise InputError(f"expected a percentage from 0 to 100, got {quote(value)}")
            return cls(int(percent[1]), is_percent=True)
        return cls(Bits.parse(value))

    def of(self, total: int) -> int:
        return total * self.amount // 100 if self.is_percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}%" if self.is_percent else format_bits(self.amount)


@dataclass(frozen=True, slots=True)
class Asked:
    """One class in one direction."""

    name: str  # its keys' path, without "Request" or "Limit"
    request: Rate | None = None
    limit: Rate | None = None


@dataclass(frozen=True, slots=True)
class Band:
    request: int
    limit: int


def format_bits(bits: int) -> str:
    units = (("G", 10**9), ("M", 10**6), ("k", 10**3))
    return next((f"{bits / size:g}{unit}" for unit, size in units if bits >= size), str(bits))


def check(asked: Mapping[NetClass, Asked], total: int) -> None:
    """Raises InputError. With a `total` of 0, which is not yet known, it checks what it can."""
    requests = {f"{one.name}Request": one.request for one in asked.values() if one.request}
    for one in asked.values():
        if one.request and one.limit and one.limit.amount:
            is_comparable = total or one.request.is_percent == one.limit.is_percent
            if is_comparable and one.limit.of(total or 100) < one.request.of(total or 100):
                expected = f"at least its request, which is {one.request}"
                raise InputError(f"{one.name}Limit: expected {expected}, got {one.limit}")
    known = [rate.of(total or 100) for rate in requests.values() if total or rate.is_percent]
    if sum(known) > (total or 100):
        named = ", ".join(f"{name} {rate}" for name, rate in requests.items() if rate.amount)
        whole = format_bits(total) if total else "100%"
        raise InputError(f"{named}: together these are more than the total, which is {whole}")


def divide(asked: Mapping[NetClass, Asked], total: int) -> dict[NetClass, Band]:
    """Raises InputError. Unless it names a request, L0 has all that the others have not."""
    check(asked, total)
    requests = {name: one.request.of(total) if one.request else 0 for name, one in asked.items()}
    requests[NetClass.L0] = requests[NetClass.L0] or total - sum(requests.values())
    bands = {}
    for name, one in asked.items():
        least = max(total * _NODES_OWN_PERCENT // 100 if name is NetClass.L0 else 0, LEAST_BITS)
        limit = max(min((one.limit and one.limit.of(total)) or total, total), least)
        bands[name] = Band(min(max(requests[name], least), limit), limit)
    return bands
