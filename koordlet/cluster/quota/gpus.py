"""GPUs have many resource names. Quotas count them all in one unit: percent of a card.

A pod is charged under every name, so it does not matter which one a quota uses. That includes names
such as nvidia.com/gpu, so these are converted when a quota is read, and back when it is shown.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import WHOLE
from koordlet.api.quantity import Amounts, divide_up, format_amount, parse_quantity
from koordlet.cluster.cache.node_properties import NodeProperties

_PERCENTAGES = (keys.GPU, keys.GPU_CORE, keys.GPU_RATIO)


@dataclass(frozen=True, slots=True)
class GpuKinds:
    """The kinds of GPU that a pod may get. It is charged for the kind that uses most quota."""

    sizes: frozenset[int] = frozenset()  # in bytes; unknown behind a device plugin
    names: frozenset[str] = frozenset()  # of WHOLE_GPUS

    @classmethod
    def of(cls, properties: NodeProperties | None) -> "GpuKinds":
        if not properties:
            return cls()
        cards = properties.hardware.state.inventory.by_type[DeviceType.GPU]
        sizes = frozenset(card.resources.get(keys.GPU_MEMORY, 0) for card in cards) - {0}
        return cls(sizes, frozenset(filter(properties.allocatable.get, keys.WHOLE_GPUS)))

    @classmethod
    def union(cls, kinds: Iterable["GpuKinds"]) -> "GpuKinds":
        merged = cls()
        for kind in kinds:
            merged = cls(merged.sizes | kind.sizes, merged.names | kind.names)
        return merged


def charged(requests: Mapping[str, int], cards: GpuKinds) -> dict[str, int]:
    """Return what a pod is charged. In `requests`, `koordinator.sh/gpu` is already split in two."""
    if requests.keys().isdisjoint(keys.ANY_GPU):
        return dict(requests)
    whole_cards = {name: WHOLE * requests.get(name, 0) for name in keys.WHOLE_GPUS}
    of_whole_cards = sum(whole_cards.values())
    core = requests.get(keys.GPU_CORE, 0)
    ratio = requests.get(keys.GPU_RATIO, 0)
    size = requests.get(keys.GPU_MEMORY, 0)
    if cards.sizes:
        as_bytes = (ratio + of_whole_cards) * max(cards.sizes) // WHOLE
        ratio = ratio + divide_up(WHOLE * size, min(cards.sizes))
        size = size + as_bytes
    share = max(core, ratio)  # of any vendor's cards
    amounts = {
        keys.GPU: share + of_whole_cards,
        keys.GPU_CORE: core + of_whole_cards,
        keys.GPU_RATIO: ratio + of_whole_cards,
        keys.GPU_MEMORY: size,
    }
    touched = divide_up(amounts[keys.GPU], WHOLE)
    amounts[keys.GPU_SHARED] = max(requests.get(keys.GPU_SHARED, 0), touched, 1)
    for name in cards.names or keys.WHOLE_GPUS:
        whole_cards[name] += share
    return {**requests, **amounts, **whole_cards}


def offered(allocatable: Mapping[str, int]) -> dict[str, int]:
    """Return a node's amounts under every GPU name, whichever of them it advertises."""
    amounts = in_percent(allocatable)
    if of_whole_cards := sum(amounts.get(name, 0) for name in keys.WHOLE_GPUS):
        amounts |= {name: amounts.get(name) or of_whole_cards for name in _PERCENTAGES}
    return amounts


def in_percent(amounts: Mapping[str, int]) -> dict[str, int]:
    return {name: amount * unit_of(name) for name, amount in amounts.items()}


def unit_of(name: str) -> int:
    return WHOLE if name in keys.WHOLE_GPUS else 1


def format_figure(name: str, amount: int) -> str:
    """Format an amount as a quantity. Half of one nvidia.com/gpu is "500m"."""
    units, rest = divmod(amount, unit_of(name))
    return f"{amount * 1000 // WHOLE}m" if rest else format_amount(name, units)


def format_figures(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_figure(name, amount) for name, amount in amounts.items()}


class Figures(dict[str, int]):
    """Amounts in the quotas' units, parsed from what `format_figures` writes."""

    @classmethod
    def parse(cls, value: object) -> Self:
        figures = value if isinstance(value, dict) else Amounts.parse(value)
        whole_cards = {
            name: parse_quantity(figures[name], WHOLE) for name in figures if unit_of(name) > 1
        }
        others = Amounts.parse({name: figures[name] for name in figures if name not in whole_cards})
        return cls(in_percent(others) | whole_cards)
