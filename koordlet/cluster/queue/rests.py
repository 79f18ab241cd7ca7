"""An exponential backoff for each key, such as a pod that had room kept and did not start."""

from collections.abc import Container, Hashable
from typing import NamedTuple

from koordlet.control.backoff import Backoff


class _Rest(NamedTuple):
    failures: int
    until_s: float


class Rests:
    def __init__(self, first_s: float, longest_s: float) -> None:
        self._backoff = Backoff(first_s, longest_s, jitter=0)
        self._rests: dict[Hashable, _Rest] = {}

    def begin(self, key: Hashable, now_s: float) -> None:
        """Start a rest, which is twice as long as the key's last."""
        failures = self._rests.get(key, _Rest(0, 0)).failures + 1
        self._rests[key] = _Rest(failures, now_s + self._backoff.delay_s(failures))

    def is_resting(self, key: Hashable, now_s: float) -> bool:
        return key in self._rests and now_s < self._rests[key].until_s

    def prune(self, now_s: float, keep: Container[Hashable] = ()) -> None:
        """Forget the rests that are over, except that `keep` go on doubling."""
        self._rests = {
            key: rest for key, rest in self._rests.items() if now_s < rest.until_s or key in keep
        }
