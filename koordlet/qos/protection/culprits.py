"""Choose the batch work that a cut spares, so that the culprit is cut first.

A workload is spared if it uses little, or no more than it did while services were well. It loses
that if its use doubles. All lose it if services still suffer with the others held to the floor.
"""

import statistics
from collections import deque
from collections.abc import Mapping

_CALM_SAMPLES = 5
_BETWEEN_SAMPLES_S = 0.9
_STEADY = 1.25  # times its use while services were well
_SMALL = 0.1  # of batch work's use
_MOST_FOR_THE_SMALL = 0.25  # together. Many small floods are one large one.
_ROOM_TO_GROW = 2


class Culprits:
    """Use is a rate, by workload, in the unit of the loop's floor."""

    def __init__(self, floor: float) -> None:
        self._floor = floor
        self._calm_use: deque[Mapping[str, float]] = deque(maxlen=_CALM_SAMPLES)
        self._sampled_s = -float("inf")
        self.spared: Mapping[str, float] = {}  # up to what use

    def note_calm(self, use: Mapping[str, float], now_s: float) -> None:
        """Call this while services use the resource without suffering, and nothing is cut."""
        if now_s - self._sampled_s > _BETWEEN_SAMPLES_S:
            self._calm_use.append(use)
            self._sampled_s = now_s

    def choose(self, use: Mapping[str, float]) -> None:
        """Call this at the first cut. If nobody stands out, nobody is spared."""
        total = sum(use.values())
        spared = {}
        small_use = 0.0
        for name, rate in sorted(use.items(), key=lambda pair: pair[1]):
            usual = statistics.median_low([calm.get(name, 0) for calm in self._calm_use] or [0])
            is_steady = rate <= _STEADY * usual
            is_small = rate <= _SMALL * total and small_use + rate <= _MOST_FOR_THE_SMALL * total
            if is_steady or is_small:
                small_use += 0 if is_steady else rate
                spared[name] = max(_ROOM_TO_GROW * max(rate, usual), self._floor / 4)
        held_use = sum(rate for name, rate in use.items() if name not in spared)
        self.spared = spared if held_use > self._floor else {}

    def revise(self, use: Mapping[str, float]) -> bool:
        """Stop sparing those whose use has grown. Return whether there were any."""
        still = {name: most for name, most in self.spared.items() if use.get(name, 0) <= most}
        has_changed = len(still) < len(self.spared)
        self.spared = still
        return has_changed

    def spare_nobody(self) -> None:
        self.spared = {}

    def spared_use(self, use: Mapping[str, float]) -> float:
        return sum(use.get(name, 0) for name in self.spared)
