"""Compute usage from counters. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from koordlet.api.colocation import MemoryPolicy
from koordlet.model.sample import NO_IO, Cold, Counters, DiskIo, MemoryUsage, NumaMemory, Usage

ESTIMATE = "estimate"
Parts = TypeVar("Parts", MemoryUsage, Cold)


def growth(now: float | None, before: float | None) -> float | None:
    """Return a counter's increase, or None if a reading failed or the counter was reset."""
    return None if now is None or before is None or now < before else now - before


def io_growth(now: DiskIo | None, before: DiskIo | None) -> DiskIo:
    """Return the I/O between two readings. A missing one counts as zero."""
    pairs = zip(now or NO_IO, before or NO_IO, strict=True)
    return DiskIo(*(growth(new, old) or 0 for new, old in pairs))


def rate(now: float | None, before: float | None, elapsed_s: float) -> float | None:
    grown = growth(now, before)
    return None if grown is None or elapsed_s <= 0 else grown / elapsed_s


def estimate_cold(now: Counters) -> Cold | None:
    """Estimate cold memory as the inactive page cache.

    Anonymous pages are left out: they start on the inactive list and, without swap, stay there
    however hot.
    """
    return None if now.inactive_cache_bytes is None else Cold(0, now.inactive_cache_bytes)


def usage_of(now: Counters, before: Counters | None, cold: Cold | None) -> Usage:
    cores = throttled_share = None
    if before:
        cores = rate(now.cpu_s, before.cpu_s, now.at_s - before.at_s)
        periods = growth(now.periods, before.periods)
        throttled = growth(now.throttled_periods, before.throttled_periods)
        if periods is not None and throttled is not None:
            throttled_share = min(throttled / periods, 1) if periods else 0
    anonymous = now.anonymous_bytes
    cache = now.cache_bytes
    if anonymous is None or cache is None:
        return Usage(now.cpu_s, cores, throttled_share, None, None)
    if cold:  # some may have been freed since the scan
        cold = Cold(min(cold.anonymous_bytes, anonymous), max(min(cold.cache_bytes, cache), 0))
    hot_cache = cache - cold.cache_bytes if cold else cache
    memory = MemoryUsage(anonymous, anonymous + cache, anonymous + hot_cache)
    return Usage(now.cpu_s, cores, throttled_share, memory, cold)


def combined(parts: Sequence[Usage], before: Usage | None, elapsed_s: float) -> Usage:
    """Sum the containers that could be read, for a pod that has no cgroup of its own."""
    rates = [part.cores for part in parts if part.cores is not None]
    cores = sum(rates) if rates else None
    memory = _total(MemoryUsage, (part.memory for part in parts))
    cold = _total(Cold, (part.cold for part in parts))
    return Usage(_integral(before, cores, elapsed_s), cores, None, memory, cold)


def remainder(
    node: Usage, tenants: Sequence[Usage], before: Usage | None, elapsed_s: float
) -> Usage:
    """Return the system's usage: the node's less its tenants'.

    It is unknown if there are tenants and none of them could be read.
    """
    if not tenants:
        return node._replace(cpu_s=_integral(before, node.cores, elapsed_s))
    taken = combined(tenants, None, 0)
    cores = None
    if node.cores is not None and taken.cores is not None:
        cores = max(node.cores - taken.cores, 0)
    memory = _less(node.memory, taken.memory)
    cold = _less(node.cold, taken.cold)
    return Usage(_integral(before, cores, elapsed_s), cores, None, memory, cold)


def _integral(before: Usage | None, cores: float | None, elapsed_s: float) -> float | None:
    """Accumulate CPU seconds from a rate.

    A sum of cgroups' counters would fall whenever one of them left.
    """
    so_far = before.cpu_s if before else None
    return so_far if cores is None else (so_far or 0) + cores * elapsed_s


def _total(kind: type[Parts], amounts: Iterable[Parts | None]) -> Parts | None:
    known = [amount for amount in amounts if amount]
    return kind._make(map(sum, zip(*known, strict=True))) if known else None


def _less(total: Parts | None, taken: Parts | None) -> Parts | None:
    if not (total and taken):
        return None
    return type(total)(*(max(amount - gone, 0) for amount, gone in zip(total, taken, strict=True)))


def by_numa_node(
    spread: Mapping[int, NumaMemory], total: MemoryUsage | None, policy: MemoryPolicy
) -> dict[int, float]:
    """Return bytes in use by NUMA node. Cold cache is assumed to be spread like all cache."""
    share = 0.0 if policy is MemoryPolicy.WITHOUT_CACHE else 1.0
    if policy is MemoryPolicy.WITH_HOT_CACHE and total and total.with_cache > total.without_cache:
        hot_bytes = total.with_hot_cache - total.without_cache
        share = hot_bytes / (total.with_cache - total.without_cache)
    return {node: part.anonymous_bytes + part.cache_bytes * share for node, part in spread.items()}
