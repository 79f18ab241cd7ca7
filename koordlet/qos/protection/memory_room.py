"""How much memory services need, and how batch work shares what is left. All in bytes.

the node, or a cgroup with a limit
├─ anonymous memory that is not batch work's
├─ the page cache that services are using, up to their requests
├─ a margin, for services to grow into between two readings
└─ the room: batch work's anonymous memory, and the spare for its page cache
"""

from collections.abc import Mapping
from typing import NamedTuple

from koordlet.model.sample import Counters

MIB = 1 << 20
LEAST_LIMIT = 64 * MIB  # a container cannot start in much less
_LEAST_MARGIN = 32 * MIB
_MOST_MARGIN = 4096 * MIB
_MARGIN_SHARE = 0.05
_FLOOR_SHARE = 0.02
# Shares of the room.
_EVICT_ABOVE = 0.95
_EVICT_DOWN_TO = 0.85
_HEADROOM = 16 * MIB  # for a workload's own code, and the kernel's memory for it
_MOST_TAKEN = 1024 * MIB  # in one step, because the write waits while the kernel reclaims
_THRASHING_PAGES_A_SECOND = 256
_REMEMBER_S = 300


class WorkingSet(NamedTuple):
    """The most page cache that a service has lately been seen to use."""

    cache_bytes: float = 0
    seen_s: float = 0


def working_set(
    last: WorkingSet, now: Counters, before: Counters | None, *, inactive_is_unused: bool = True
) -> WorkingSet:
    """Update a service's working set.

    The peak is remembered, so that a cache that batch work has pushed out does not look unneeded.
    """
    used = cache = now.cache_bytes or 0
    if inactive_is_unused:
        used -= now.inactive_cache_bytes or 0
    if before and now.refaulted_pages and before.refaulted_pages is not None:
        refaulted = now.refaulted_pages - before.refaulted_pages
        if refaulted > _THRASHING_PAGES_A_SECOND * (now.at_s - before.at_s):
            used = 1.25 * cache + _HEADROOM  # It reads back what it has lost, and so needs more.
    if used >= last.cache_bytes or now.at_s - last.seen_s > _REMEMBER_S:
        return WorkingSet(used, now.at_s)
    return last


def protected_cache(working_set: WorkingSet, anonymous: float, request: int | None) -> float:
    """Return the page cache that a service keeps. With no cluster, its request may not be known."""
    if request is None:
        return working_set.cache_bytes
    return min(working_set.cache_bytes, max(request - anonymous, 0))


class BatchRoom(NamedTuple):
    capacity: float
    others_anonymous: float
    services_cache: float

    @property
    def margin(self) -> float:
        return min(max(_MARGIN_SHARE * self.capacity, _LEAST_MARGIN), _MOST_MARGIN)

    @property
    def size(self) -> float:
        left = self.capacity - self.others_anonymous - self.services_cache - self.margin
        return max(left, _FLOOR_SHARE * self.capacity)


class Holder(NamedTuple):
    """The memory of one batch pod or host application."""

    anonymous: float
    cache: float
    is_evictable: bool = True


def share_out(room: float, holders: Mapping[str, Holder]) -> dict[str, float]:
    """Return each holder's limit.

    Any of them may grow into all that the others' anonymous memory leaves, because a limit that is
    too near kills on cgroup v1. Only those with the most page cache are held closer, to one level
    at which all of it fits.
    """
    spare = room - sum(holder.anonymous for holder in holders.values())
    level = _cache_level(spare, sorted((holder.cache for holder in holders.values()), reverse=True))
    limits = {}
    for name, holder in holders.items():
        headroom = level if holder.cache >= 0.8 * level else spare
        if not holder.is_evictable:  # Its growth must not be what has the others evicted.
            headroom = min(headroom, spare - (1 - _EVICT_DOWN_TO) * room)
        limits[name] = holder.anonymous + headroom
    return limits


def _cache_level(spare: float, largest_first: list[float]) -> float:
    level = spare
    rest = sum(largest_first)
    for count, cache in enumerate(largest_first, 1):
        if count > 1 and cache < 0.8 * level:
            break
        rest -= cache
        level = (spare - rest) / count
    return level


def next_limit(old: int | None, wanted: float, holder: Holder, *, can_be_passed: bool) -> int:
    """Return a limit that the kernel can meet. A small change is not worth a write.

    A workload can exceed memory.high, and is throttled by how far it does. So that limit must not
    rise with its use.
    """
    if old is not None and can_be_passed:
        holder = holder._replace(anonymous=min(holder.anonymous, old))
    least = holder.anonymous + _HEADROOM
    if old is not None:  # Or the headroom would be given again at each step.
        least = min(least, max(old, holder.anonymous))
    new = max(wanted, least, LEAST_LIMIT)
    if old is not None and abs(new - old) <= max((new - holder.anonymous) / 10, 4 * MIB):
        return old
    new = max(new, holder.anonymous + holder.cache - _MOST_TAKEN)
    return int(-(-new // MIB)) * MIB


def excess(room: float, anonymous: float, coming: float = 0) -> float:
    """Return how much of batch work's memory must be evicted. Page cache is reclaimed instead.

    `coming` is what it will have added before an eviction could stop it. That counts only near the
    end of the room, since a job that starts quickly may be about to level off.
    """
    expected = anonymous + max(coming, 0) if anonymous > _EVICT_DOWN_TO * room else anonymous
    return anonymous - _EVICT_DOWN_TO * room if expected >= _EVICT_ABOVE * room else 0
