"""How long to wait after a failure, and a table of what is waiting."""

import logging
import random
from collections.abc import Container, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from koordlet.control.clock import Clock

K = TypeVar("K", bound=Hashable)

_MOST_DOUBLINGS = 32  # a float would overflow after about a thousand


class RetryableError(Exception):
    """An expected failure, such as a server that is down. Any other exception is a bug."""

    wait_s: float = 0  # the server asked us to stay away for this long
    is_particular = False  # it concerns one object, and the same call may work for others
    blocks_readiness = False
    log_level = logging.WARNING  # at DEBUG, it does not count against the loop's health either


@dataclass(frozen=True, slots=True)
class Backoff:
    """A delay that doubles with each failure in a row."""

    first_s: float = 0.5
    longest_s: float = 30
    # Up to this share of each delay is left out, so that 5,000 nodes do not retry together.
    jitter: float = 0.5

    def delay_s(self, failures: int) -> float:
        delay_s = min(self.first_s * 2.0 ** min(failures - 1, _MOST_DOUBLINGS), self.longest_s)
        return delay_s * random.uniform(1 - self.jitter, 1)


@dataclass(frozen=True, slots=True)
class Failure:
    count: int  # in a row
    cause: str
    retry_at_s: float
    attempt: str  # what was tried, for a key that can be tried in several ways


class RetryTable(Generic[K]):
    """The keys whose last attempt failed, and when each may be tried again."""

    def __init__(self, backoff: Backoff, clock: Clock) -> None:
        self._backoff = backoff
        self._clock = clock
        self.failures: dict[K, Failure] = {}

    def failed(self, key: K, cause: str = "", *, attempt: str = "") -> bool:
        """Record a failure. Return whether its cause is new, and so is worth logging."""
        last = self.failures.get(key)
        count = last.count + 1 if last else 1
        retry_at_s = self._clock.now_s() + self._backoff.delay_s(count)
        self.failures[key] = Failure(count, cause, retry_at_s, attempt)
        return last is None or last.cause != cause

    def wait_s(self, key: K, *, attempt: str = "") -> float:
        """Return how long the key must still wait. A different attempt need not wait."""
        failure = self.failures.get(key)
        if failure is None or failure.attempt != attempt:
            return 0
        return max(failure.retry_at_s - self._clock.now_s(), 0)

    def forget(self, key: K) -> None:
        self.failures.pop(key, None)

    def keep_only(self, keys: Container[K]) -> None:
        self.failures = {key: failure for key, failure in self.failures.items() if key in keys}
