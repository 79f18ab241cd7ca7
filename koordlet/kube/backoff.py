"""How long to stay away after a failure."""

import random


class Backoff:
    """Jittered, so that 5,000 nodes do not all come back in the same second."""

    def __init__(self, first_s: float = 0.5, longest_s: float = 30) -> None:
        self._first_s = self._next_s = first_s
        self._longest_s = longest_s

    def next_s(self, at_least_s: float = 0) -> float:
        delay_s = self._next_s
        self._next_s = min(self._next_s * 2, self._longest_s)
        return at_least_s + delay_s * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._next_s = self._first_s
