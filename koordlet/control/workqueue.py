"""A work queue, as in client-go: the keys of the objects that a controller must reconcile."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from functools import partial
from typing import Generic, TypeVar

from koordlet.control.backoff import Backoff, RetryTable
from koordlet.control.clock import Clock, Timer

K = TypeVar("K", bound=Hashable)

# For an object whose write was refused, as by its namespace's webhook or quota.
_OBJECT_BACKOFF = Backoff(first_s=10, longest_s=10, jitter=0)


class WorkQueue(Generic[K]):
    """Holds each key once, however often it is added. Use it only on the event loop."""

    def __init__(self, clock: Clock, backoff: Backoff = _OBJECT_BACKOFF) -> None:
        self._clock = clock
        self._keys: OrderedDict[K, None] = OrderedDict()
        self._timers: dict[K, Timer] = {}
        self._has_keys = asyncio.Event()
        self._is_idle = asyncio.Event()
        self.retries = RetryTable[K](backoff, clock)

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, *keys: K) -> None:
        if keys:
            self._keys.update(dict.fromkeys(keys))
            self._is_idle.clear()
            self._has_keys.set()

    def add_first(self, *keys: K) -> None:
        """Put urgent keys at the front, in the order given."""
        self.add(*keys)
        self.move_first(*keys)

    def move_first(self, *keys: K) -> None:
        """Move to the front those of these keys that are waiting, in the order given."""
        for key in reversed(keys):
            if key in self._keys:
                self._keys.move_to_end(key, last=False)

    def add_after(self, key: K, delay_s: float) -> None:
        """Add a key after a delay, which replaces any earlier delay for that key."""
        if earlier := self._timers.get(key):
            earlier.cancel()
        self._timers[key] = self._clock.call_later(delay_s, partial(self._add_delayed, key))

    def add_batched(self, key: K, delay_s: float) -> None:
        """Add a key after a delay, unless one is running. A burst of changes then costs one run."""
        if key not in self._timers:
            self.add_after(key, delay_s)

    async def get(self) -> K:
        """Return the next key that is not backing off. The last one is taken to be done."""
        while True:
            while self._keys:
                key, _ = self._keys.popitem(last=False)
                if not (wait_s := self.retries.wait_s(key)):
                    return key
                self.add_after(key, wait_s)
            self._is_idle.set()
            self._has_keys.clear()
            await self._has_keys.wait()

    async def wait_until_idle(self) -> None:
        """Return when every key has been reconciled, apart from those that are delayed."""
        await self._is_idle.wait()

    def cancel_timers(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()

    def _add_delayed(self, key: K) -> None:
        del self._timers[key]
        self.add(key)
