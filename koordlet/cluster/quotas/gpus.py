"""GPUs have many resource names. Quotas count them all in one unit: percent of a card.

A pod is charged under every name, so it does not matter which one a quota uses. That includes names
such as nvidia.com/gpu, so these are converted when a quota is read, and back when it is shown.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from koordlet.api import keys
from koordlet.api.devices import WHOLE, DeviceType
from koordlet.api.quantity import Amounts, format_amount, parse_quantity
from koordlet.cluster.placing.sites import Site

_PERCENTAGES = (keys.GPU, keys.GPU_CORE, keys.GPU_RATIO)


@dataclass(frozen=True, slots=True)
class Cards:
    """The kinds of GPU that a pod may get. It is charged for the kind that uses most quota."""

    sizes: frozenset[int] = frozenset()  # in bytes; unknown behind a device plugin
    names: frozenset[str] = frozenset()  # of WHOLE_GPUS

    @classmethod
    def of(cls, site: Site | None) -> "Cards":
        if not site:
            return cls()
        cards = site.machine.state.inventory.by_type[DeviceType.GPU]
        sizes = frozenset(card.resources.get(keys.GPU_MEMORY, 0) for card in cards) - {0}
        return cls(sizes, frozenset(filter(site.allocatable.get, keys.WHOLE_GPUS)))

    @classmethod
    def union(cls, kinds: Iterable["Cards"]) -> "Cards":
        whole = cls()
        for kind in kinds:
            whole = cls(whole.sizes | kind.sizes, whole.names | kind.names)
        return whole


def charged(requests: Mapping[str, int], cards: Cards) -> dict[str, int]:
    """A pod's requests, in which `koordinator.sh/gpu` is already spelt as its two parts."""
    if requests.keys().isdisjoint(keys.ANY_GPU):
        return dict(requests)
    whole = {name: WHOLE * requests.get(name, 0) for name in keys.WHOLE_GPUS}
    of_whole_cards = sum(whole.values())
    core = requests.get(keys.GPU_CORE, 0)
    ratio = requests.get(keys.GPU_RATIO, 0)
    size = requests.get(keys.GPU_MEMORY, 0)
    if cards.sizes:
        as_bytes = (ratio + of_whole_cards) * max(cards.sizes) // WHOLE
        ratio = ratio + _rounded_up(WHOLE * size, min(cards.sizes))
        size = size + as_bytes
    share = max(core, ratio)  # of any vendor's cards
    amounts = {
        keys.GPU: share + of_whole_cards,
        keys.GPU_CORE: core + of_whole_cards,
        keys.GPU_RATIO: ratio + of_whole_cards,
        keys.GPU_MEMORY: size,
    }
    touched = _rounded_up(amounts[keys.GPU], WHOLE)
    amounts[keys.GPU_SHARED] = max(requests.get(keys.GPU_SHARED, 0), touched, 1)
    for name in cards.names or keys.WHOLE_GPUS:
        whole[name] += share
    return {**requests, **amounts, **whole}


def offered(allocatable: Mapping[str, int]) -> dict[str, int]:
    """A node's amounts. It may advertise the same cards under several names, or under only one."""
    amounts = in_percent(allocatable)
    if whole := sum(amounts.get(name, 0) for name in keys.WHOLE_GPUS):
        amounts |= {name: amounts.get(name) or whole for name in _PERCENTAGES}
    return amounts


def in_percent(amounts: Mapping[str, int]) -> dict[str, int]:
    return {name: amount * unit_of(name) for name, amount in amounts.items()}


def unit_of(name: str) -> int:
    return WHOLE if name in keys.WHOLE_GPUS else 1


def format_figure(name: str, amount: int) -> str:
    """Half of one nvidia.com/gpu is "500m"."""
    units, rest = divmod(amount, unit_of(name))
    return f"{amount * 1000 // WHOLE}m" if rest else format_amount(name, units)


def format_figures(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_figure(name, amount) for name, amount in amounts.items()}


class Figures(dict[str, int]):
    """Reads what `format_figures` writes."""

    @classmethod
    def parse(cls, value: object) -> Self:
        said = value if isinstance(value, dict) else Amounts.parse(value)
        whole = {name: parse_quantity(said[name], WHOLE) for name in said if unit_of(name) > 1}
        others = Amounts.parse({name: said[name] for name in said if name not in whole})
        return cls(in_percent(others) | whole)


def _rounded_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
