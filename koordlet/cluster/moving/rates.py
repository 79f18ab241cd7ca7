"""How often a workload, or a namespace, may lose a pod: token buckets."""

from collections.abc import Iterator
from typing import NamedTuple

from koordlet.cluster.moving.config import MigrationArgs, portion_of
from koordlet.cluster.moving.workloads import Workloads


class _Bucket(NamedTuple):
    kind: str
    key: str
    gap_s: float  # between tokens
    burst: int


class Rates:
    def __init__(self, args: MigrationArgs, workloads: Workloads) -> None:
        self._args = args
        self._workloads = workloads
        self._full_at_s: dict[tuple[str, str], float] = {}

    def objection(self, namespace: str, workload: str, now_s: float) -> str:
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
        if workload and (said := args.object_limiters.workload).duration:
            portion = said.max_migrating or args.max_migrating_per_workload
            count = portion_of(portion, self._workloads.replicas(workload))
            yield _Bucket("workload", workload, said.duration / count, said.burst or 1)
        if (said := args.object_limiters.namespace).duration:
            count = (
                said.max_migrating.amount
                if said.max_migrating
                else args.max_migrating_per_namespace
            )
            yield _Bucket("namespace", namespace, said.duration / (count or 1), said.burst or 1)
