"""How much of each node of a pool is in use, and how much more it could take."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from koordlet.api.classes import Priority
from koordlet.cluster.cache.node_info import add_up
from koordlet.cluster.cache.node_metric import NodeMetric, ResourceUse
from koordlet.cluster.cache.node_properties import NodeProperties
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.config import LoadArgs
from koordlet.cluster.descheduler.config import MEASURED, NodePool
from koordlet.cluster.descheduler.jobs import MigrationRoute
from koordlet.cluster.scheduler import load

Reading = tuple[bool, str]  # whether it is of Prod pods alone, and the resource
_READINGS = [(is_prod, name) for is_prod in (False, True) for name in MEASURED]
_ESTIMATES = LoadArgs()


@dataclass(frozen=True, slots=True)
class NodeSnapshot:
    properties: NodeProperties
    metric: NodeMetric | None
    pods: Sequence[PodRecord]


def is_prod(record: PodRecord) -> bool:
    return record.pod.requirements.pod.priority is Priority.PROD


@dataclass(eq=False)
class NodeUsage:
    """A node's use, as two bounds, with its thresholds.

    A node is hot by its lower bound and cool by its upper one, so doubt leaves pods where they are.
    """

    snapshot: NodeSnapshot
    lower_bound: dict[Reading, float]  # without the pods that have left since it was measured
    upper_bound: dict[Reading, float]  # with those that have come, or are coming
    measured: list[tuple[PodRecord, ResourceUse]]
    low: dict[Reading, float] = field(default_factory=dict)
    high: dict[Reading, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.snapshot.properties.name

    @cached_property
    def free(self) -> dict[str, int]:
        """The allocatable amounts, less the pods' requests."""
        taken = add_up(record.pod.requirements.requests for record in self.snapshot.pods)
        taken["pods"] = len(self.snapshot.pods)
        return {
            name: n - taken.get(name, 0) for name, n in self.snapshot.properties.allocatable.items()
        }

    def percent(self, reading: Reading) -> float:
        return 100 * self.lower_bound[reading] / self.snapshot.properties.raw[reading[1]]

    def excess(self, of_prod: bool) -> dict[str, float]:
        """Return by how much each resource is above its high threshold."""
        over = (
            (reading, self.lower_bound[reading] - limit) for reading, limit in self.high.items()
        )
        return {name: n for (only_prod, name), n in over if only_prod == of_prod and n > 0}

    def is_cool(self, of_prod: bool) -> bool:
        lows = [(reading, limit) for reading, limit in self.low.items() if reading[0] == of_prod]
        return bool(lows) and all(self.upper_bound[reading] <= limit for reading, limit in lows)

    def can_take(self, use: ResourceUse, prod: bool) -> bool:
        return all(
            self.upper_bound[only_prod, name] + (use.get(name, 0) if prod or not only_prod else 0)
            <= limit
            for (only_prod, name), limit in self.high.items()
        )


def shift(figures: dict[Reading, float], use: ResourceUse, prod: bool, sign: int = 1) -> None:
    """Add a pod's use to a bound, or with a sign of -1 take it away."""
    for name in MEASURED:
        figures[False, name] += sign * use.get(name, 0)
        if prod:
            figures[True, name] += sign * use.get(name, 0)


def usage_of(
    snapshot: NodeSnapshot, metric: NodeMetric, inbound: Iterable[MigrationRoute]
) -> NodeUsage:
    upper_bound = {
        reading: 0.0 if reading[0] else metric.node.get(reading[1], 0) for reading in _READINGS
    }
    unseen = dict.fromkeys(_READINGS, 0.0)
    measured = []
    gone = dict(metric.pods)
    for record in snapshot.pods:
        key = record.pod.namespace, record.pod.name
        if (use := metric.pods.get(key)) is None:
            shift(unseen, load.estimate(record.pod.requirements, _ESTIMATES), is_prod(record))
        elif record.is_staying:
            measured.append((record, use))
            del gone[key]
    for name in MEASURED:
        upper_bound[True, name] = sum(
            use.get(name, 0) for record, use in measured if is_prod(record)
        )
    lower_bound = dict(upper_bound)
    for use in gone.values():
        shift(lower_bound, use, prod=False, sign=-1)
    for route in inbound:
        shift(unseen, route.use, route.is_prod)
    return NodeUsage(
        snapshot,
        lower_bound,
        {reading: upper_bound[reading] + unseen[reading] for reading in _READINGS},
        measured,
    )


def calibrate(usages: Sequence[NodeUsage], pool: NodePool) -> None:
    """Set each node's thresholds, as amounts."""
    thresholds: Mapping[bool, tuple[Mapping[str, float], Mapping[str, float]]] = {
        False: (pool.low_thresholds, pool.high_thresholds),
        True: (pool.prod_low_thresholds, pool.prod_high_thresholds),
    }
    for reading in _READINGS if usages else ():
        lows, highs = thresholds[reading[0]]
        name = reading[1]
        if name in highs:
            low = lows[name]
            high = highs[name]
            if pool.use_deviation_thresholds:
                mean = fmean(usage.percent(reading) for usage in usages)
                low = mean - low
                high = min(mean + high, 100)
            for usage in usages:
                capacity = usage.snapshot.properties.raw[name]
                usage.low[reading] = math.floor(capacity * low / 100)
                usage.high[reading] = math.floor(capacity * high / 100)
