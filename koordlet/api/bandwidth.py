"""Network rates, and how a link's bandwidth is divided. Rates are bits a second."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from koordlet.api.errors import InputError, quote
from koordlet.api.quantity import parse_quantity

LEAST_BITS = 8000  # the kernel's timers cannot do much less
_MIN_L0_PERCENT = 2  # what L0 keeps, whatever the policy says


class Direction(StrEnum):
    INGRESS = "ingress"
    EGRESS = "egress"


class NetClass(StrEnum):
    """A traffic class. They are listed in the order in which they get idle bandwidth."""

    L0 = "L0"  # SYSTEM pods, and the node's own traffic
    L1 = "L1"  # services
    L2 = "L2"  # best-effort work


class Bits(int):
    """A rate given as a quantity. 0 means that it is not set."""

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
    """A rate in bits a second, or as a percentage of the link's."""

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
class ClassRates:
    """The request and limit that the policy gives one class in one direction."""

    name: str  # its keys' path, without "Request" or "Limit"
    request: Rate | None = None
    limit: Rate | None = None


@dataclass(frozen=True, slots=True)
class Band:
    """A class's guaranteed rate and its ceiling."""

    request: int
    limit: int


def format_bits(bits: int) -> str:
    units = (("G", 10**9), ("M", 10**6), ("k", 10**3))
    return next((f"{bits / size:g}{unit}" for unit, size in units if bits >= size), str(bits))


def check(classes: Mapping[NetClass, ClassRates], total: int) -> None:
    """Raise InputError if the rates contradict each other or exceed the total.

    A `total` of 0 means that it is not known yet. Only the checks that do not need it are made.
    """
    requests = {
        f"{rates.name}Request": rates.request for rates in classes.values() if rates.request
    }
    for rates in classes.values():
        if rates.request and rates.limit and rates.limit.amount:
            is_comparable = total or rates.request.is_percent == rates.limit.is_percent
            if is_comparable and rates.limit.of(total or 100) < rates.request.of(total or 100):
                expected = f"at least its request, which is {rates.request}"
                raise InputError(f"{rates.name}Limit: expected {expected}, got {rates.limit}")
    known = [rate.of(total or 100) for rate in requests.values() if total or rate.is_percent]
    if sum(known) > (total or 100):
        named = ", ".join(f"{name} {rate}" for name, rate in requests.items() if rate.amount)
        total_text = format_bits(total) if total else "100%"
        raise InputError(f"{named}: together these are more than the total, which is {total_text}")


def divide(classes: Mapping[NetClass, ClassRates], total: int) -> dict[NetClass, Band]:
    """Return each class's share of `total`. Raises InputError.

    Unless L0 has a request, it gets all that the other classes have not requested.
    """
    check(classes, total)
    requests = {
        name: rates.request.of(total) if rates.request else 0 for name, rates in classes.items()
    }
    requests[NetClass.L0] = requests[NetClass.L0] or total - sum(requests.values())
    bands = {}
    for name, rates in classes.items():
        least = max(total * _MIN_L0_PERCENT // 100 if name is NetClass.L0 else 0, LEAST_BITS)
        limit = max(min((rates.limit and rates.limit.of(total)) or total, total), least)
        bands[name] = Band(min(max(requests[name], least), limit), limit)
    return bands
