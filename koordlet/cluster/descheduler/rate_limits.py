"""Token buckets that limit how often a workload, or a namespace, may lose a pod."""

from collections.abc import Iterator
from typing import NamedTuple

from koordlet.cluster.descheduler.config import MigrationArgs, portion_of
from koordlet.cluster.descheduler.workloads import WorkloadIndex


class _Bucket(NamedTuple):
    kind: str
    key: str
    gap_s: float  # between tokens
    burst: int


class EvictionRateLimiter:
    def __init__(self, args: MigrationArgs, workloads: WorkloadIndex) -> None:
        self._args = args
        self._workloads = workloads
        self._full_at_s: dict[tuple[str, str], float] = {}

    def objection(self, namespace: str, workload: str, now_s: float) -> str:
        """Return why an eviction must wait, or ""."""
        for bucket in self._buckets(namespace, workload):
            if self._full_at_s.get(bucket[:2], 0) - now_s > (bucket.burst - 1) * bucket.gap_s:
                return f"its {bucket.kind} may lose one pod in {bucket.gap_s:g}s (objectLimiters)"
        return ""

    def spend(self, namespace: str, workload: str, now_s: float) -> None:
        self._full_at_s = {key: at_s for key, at_s in self._full_at_s.items() if at_s > now_s}
        for bucket in self._buckets(namespace, workload):
            self._full_at_s[bucket[:2]] = self._full_at_s.get(bucket[:2], now_s) + bucket.gap_s

    def _buckets(self, namespace: str, workload: str) -> Iterator[_Bucket]:
        args = self._args
        if workload and (limiter := args.object_limiters.workload).duration:
            portion = limiter.max_migrating or args.max_migrating_per_workload
            count = portion_of(portion, self._workloads.replicas(workload))
            yield _Bucket("workload", workload, limiter.duration / count, limiter.burst or 1)
        if (limiter := args.object_limiters.namespace).duration:
            count = (
                limiter.max_migrating.amount
                if limiter.max_migrating
                else args.max_migrating_per_namespace
            )
            yield _Bucket(
                "namespace", namespace, limiter.duration / (count or 1), limiter.burst or 1
            )
