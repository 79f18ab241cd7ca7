"""Cache what is parsed from a part of a pod, since a workload's pods are all alike."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

_USUAL_BYTES = 8 << 10


def cached_by_bytes(read: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """Cache a parser's results. Few large inputs are kept, as pods could fill our memory."""
    usual = lru_cache(maxsize=4096)(read)
    large = lru_cache(maxsize=32)(read)
    return lambda encoded: (usual if len(encoded) <= _USUAL_BYTES else large)(encoded)
