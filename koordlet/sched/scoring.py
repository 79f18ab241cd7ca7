"""Score a NUMA node or a device by how full it would be."""

from collections.abc import Iterable

from koordlet.api.placement import Scoring


def score(strategy: Scoring, resources: Iterable[tuple[int, int, int]]) -> int:
    """Return a score from 0 to 100.

    `resources` has each resource's weight, its use including the new pod, and its capacity.
    """
    total = weights = 0
    for weight, used, capacity in resources:
        if capacity:
            filled = min(used, capacity)
            amount = filled if strategy is Scoring.MOST_ALLOCATED else capacity - filled
            total += weight * (amount * 100 // capacity)
            weights += weight
    return total // weights if weights else 0
