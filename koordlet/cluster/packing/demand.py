"""What a pod takes of a node, as far as packing is concerned."""

from collections.abc import Mapping
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.devices import WHOLE
from koordlet.api.quantity import divide_up


class Demand(NamedTuple):
    cpu_millis: int = 0
    memory_bytes: int = 0
    cards: int = 0
    share: int = 0  # of each card, in percent
    gpu_bytes: int = 0  # of each card, if the pod asks for its memory by size

    @property
    def percent(self) -> int:
        """Its share of all its cards together."""
        return self.cards * self.share

    def on_cards_of(self, card_bytes: int) -> "Demand":
        """Return the demand with its GPU memory as a share of such a card."""
        if not (self.gpu_bytes and card_bytes):
            return self
        share = max(self.share, divide_up(WHOLE * self.gpu_bytes, card_bytes))
        return self._replace(share=share, gpu_bytes=0)


def demand_of(requests: Mapping[str, int]) -> Demand:
    """In `requests`, `koordinator.sh/gpu` is already split in two."""
    cpu_millis = requests.get(keys.CPU, 0)
    memory_bytes = requests.get(keys.MEMORY, 0)
    percent = max(requests.get(keys.GPU_RATIO, 0), requests.get(keys.GPU_CORE, 0))
    percent += WHOLE * sum(requests.get(name, 0) for name in keys.WHOLE_GPUS)
    gpu_bytes = requests.get(keys.GPU_MEMORY, 0)
    if not (percent or gpu_bytes):
        return Demand(cpu_millis, memory_bytes)
    cards = max(requests.get(keys.GPU_SHARED, 0), divide_up(percent, WHOLE), 1)
    share = max(divide_up(percent, cards), 1)
    return Demand(cpu_millis, memory_bytes, cards, share, gpu_bytes // cards)
