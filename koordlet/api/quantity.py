"""Kubernetes quantities ("500m", "8Gi") and lists of them."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Self

from koordlet.api import keys
from koordlet.api.errors import InputError, quote
from koordlet.api.parsing.decode import in_decimal

_QUANTITY = re.compile(
    r"\+?([0-9]{1,24}\.?[0-9]{0,24}|\.[0-9]{1,24})\s*(?:[eE]([+-]?[0-9]{1,2})|([A-Za-z]{0,2}))"
)
_PLAIN = re.compile(r"([0-9]{1,15})(m?)")
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_SUFFIXES: dict[str, Fraction | int] = {
    **{letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", 1)},
    **{letter: 1000**power for power, letter in enumerate("kMGTPE", 1)},
    **_BINARY,
    # Case tells milli from mega, but nothing else.
    **{name.lower(): size for name, size in _BINARY.items()},
    **{name.upper(): size for name, size in _BINARY.items()},
    "K": 1000,
    "": 1,
}
_COUNTED = set(keys.ANY_DEVICE) - {keys.GPU_MEMORY}
_LARGEST = 2**63 - 1
_LARGEST_WHOLE = 2**62


def parse_quantity(value: object, scale: int = 1) -> int:
    """Return the quantity times `scale`, rounded up as Kubernetes does."""
    text = str(value).strip()
    if plain := _PLAIN.fullmatch(text):  # most are, and need no slow fractions
        return divide_up(int(plain[1]) * scale, 1000) if plain[2] else int(plain[1]) * scale
    match = _QUANTITY.fullmatch(in_decimal(text))
    if match and (unit := Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES.get(match[3])):
        number = int(match[1]) if match[1].isdigit() else Fraction(match[1])
        if (amount := math.ceil(number * unit * scale)) <= _LARGEST:
            return amount
    raise InputError(f'expected a quantity such as "500", "1.5" or "8Gi", got {quote(value)}')


def format_bytes(amount: int) -> str:
    """Return the shortest exact form, such as "8Gi", or plain digits."""
    for suffix, size in reversed(_BINARY.items()):
        if amount and amount % size == 0:
            return f"{amount // size}{suffix}"
    return str(amount)


def round_bytes(amount: float) -> str:
    """Round a size for people to read, such as "1.5Gi" or "200Mi"."""
    for unit, bits in (("Ti", 40), ("Gi", 30)):
        if amount >= 1 << bits:
            return f"{amount / (1 << bits):.1f}{unit}"
    return f"{amount / (1 << 20):.0f}Mi"


def format_amount(name: str, amount: int) -> str:
    if name == keys.CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    is_bytes = name in (*keys.ANY_MEMORY, keys.GPU_MEMORY) or name.startswith(keys.HUGEPAGES)
    return format_bytes(amount) if is_bytes else str(amount)


def format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in amounts.items()}


class Quantity(int):
    @classmethod
    def parse(cls, value: object) -> int:
        return parse_quantity(value)


class WholeQuantity(int):
    """A whole number of bytes or I/Os. It rejects "8m", which would be eight thousandths."""

    @classmethod
    def parse(cls, value: object) -> int:
        amount = parse_quantity(value)
        if amount > _LARGEST_WHOLE or (amount <= 1000 and parse_quantity(value, 1000) % 1000):
            raise InputError(f'expected a whole number such as "500" or "8Mi", got {quote(value)}')
        return amount


class Millicores(int):
    @classmethod
    def parse(cls, value: object) -> int:
        return parse_quantity(value, 1000)


class Amounts(dict[str, int]):
    """A resource list. `cpu` is in millicores; everything else is in its own whole units."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if not isinstance(value, dict):
            raise InputError(f"expected a mapping of resources to quantities, got {quote(value)}")
        amounts = cls()
        for key, quantity in value.items():
            try:
                name = _resource_name(str(key).lower())
                amounts[name] = 0 if quantity is None else _parse_amount(name, quantity)
            except InputError as error:
                raise InputError(f"{quote(key)}: {error}") from None
        return amounts


def _resource_name(key: str) -> str:
    if key.startswith(keys.HUGEPAGES):
        return keys.HUGEPAGES + format_bytes(parse_quantity(key.removeprefix(keys.HUGEPAGES)))
    return keys.RESOURCE_ALIASES.get(key, key)


def _parse_amount(name: str, quantity: object) -> int:
    if name in (keys.BATCH_CPU, keys.MID_CPU) and (millis := parse_quantity(quantity, 1000)) % 1000:
        # "500m" would be half a millicore. The API server refuses it too.
        raise InputError(f'expected whole millicores, such as "{millis}", got {quote(quantity)}')
    amount = parse_quantity(quantity, 1000 if name == keys.CPU else 1)
    if name in _COUNTED and not str(quantity).isdecimal() and parse_quantity(quantity, 1000) % 1000:
        raise InputError(f"expected a whole number, got {quote(quantity)}")
    return amount


def divide_up(dividend: int, divisor: int) -> int:
    """Divide and round up. Unlike math.ceil, it stays exact for amounts as large as bytes."""
    return -(-dividend // divisor)
