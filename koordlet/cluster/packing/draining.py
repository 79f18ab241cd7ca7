"""Keep pods off the nodes that large pods need, so that those nodes drain as pods leave.

Where pods come and go, a stranded slice is soon freed again. But a node becomes idle only if
nothing new is put on it. All amounts are in percent of a card.
"""

from collections.abc import Mapping
from functools import lru_cache

from koordlet.api.devices import WHOLE
from koordlet.cluster.packing.demand import Demand
from koordlet.cluster.packing.room import NodeSize

# Makes free capacity worth a fifth more on an idle node of eight cards than on a full one.
_EMPTIER_LAST = 0.1 / (8 * WHOLE)
_FULL_TURNOVER = 0.2  # from here on, draining has all its weight


class Draining:
    def __init__(
        self, mix: Mapping[Demand, int], sizes: Mapping[NodeSize, int], turnover: float
    ) -> None:
        """`sizes` counts the nodes. `turnover` is how many pods leave for each that comes."""
        self._weight = min(turnover / _FULL_TURNOVER, 1)
        wanted = sum(demand.percent * count for demand, count in mix.items())
        cards = sum(size.cards * count for size, count in sizes.items())
        # For each kind of large pod: its share of the demand, over its nodes' share of the supply.
        self._pressures: dict[Demand, float] = {}
        for demand in (demand for demand in mix if demand.cards > 1):
            if supply := sum(size.cards * n for size, n in sizes.items() if size.holds(demand)):
                self._pressures[demand] = demand.percent * mix[demand] / wanted * cards / supply
        self._pressure_on = lru_cache(maxsize=1 << 10)(self._add_up_pressures)

    def worth(self, size: NodeSize, free: int) -> float:
        """Return what it is worth to leave this much free on such a node."""
        return self._weight * free * (self._pressure_on(size) + _EMPTIER_LAST * free)

    def _add_up_pressures(self, size: NodeSize) -> float:
        return sum(pressure for demand, pressure in self._pressures.items() if size.holds(demand))
