"""How good a place is, from 0 to 100."""

from collections.abc import Iterable

from koordlet.api.placement import Scoring


def score(strategy: Scoring, resources: Iterable[tuple[int, int, int]]) -> int:
    """`resources` has each one's weight, use with the newcomer counted in, and capacity."""
    total = weights = 0
    for weight, used, capacity in resources:
        if capacity:
            filled = min(used, capacity)
            amount = filled if strategy is Scoring.MOST_ALLOCATED else capacity - filled
            total += weight * (amount * 100 // capacity)
            weights += weight
    return total // weights if weights else 0
