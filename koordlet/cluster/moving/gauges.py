"""How hot each node of a pool is, and how much more it could take."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from koordlet.api.classes import Priority
from koordlet.cluster.moving.config import MEASURED, Pool
from koordlet.cluster.moving.jobs import Route
from koordlet.cluster.placing import load
from koordlet.cluster.placing.config import LoadArgs
from koordlet.cluster.placing.load import Metric, Use
from koordlet.cluster.placing.occupancy import add_up
from koordlet.cluster.placing.records import Record
from koordlet.cluster.placing.sites import Site

Reading = tuple[bool, str]  # whether it is of Prod pods alone, and the resource
_READINGS = [(is_prod, name) for is_prod in (False, True) for name in MEASURED]
_ESTIMATES = LoadArgs()


@dataclass(frozen=True, slots=True)
class Survey:
    site: Site
    metric: Metric | None
    pods: Sequence[Record]


def is_prod(record: Record) -> bool:
    return record.pod.demand.pod.priority is Priority.PROD


@dataclass(eq=False)
class Gauge:
    """Both figures err towards leaving pods where they are."""

    survey: Survey
    least: dict[Reading, float]  # without the pods that have left since it was measured
    most: dict[Reading, float]  # with those that have come, or are coming
    measured: list[tuple[Record, Use]]
    low: dict[Reading, float] = field(default_factory=dict)
    high: dict[Reading, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.survey.site.name

    @cached_property
    def free(self) -> dict[str, int]:
        """By requests."""
        taken = add_up(one.pod.demand.requests for one in self.survey.pods)
        taken["pods"] = len(self.survey.pods)
        return {name: n - taken.get(name, 0) for name, n in self.survey.site.allocatable.items()}

    def percent(self, reading: Reading) -> float:
        return 100 * self.least[reading] / self.survey.site.raw[reading[1]]

    def excess(self, of_prod: bool) -> dict[str, float]:
        over = ((one, self.least[one] - most) for one, most in self.high.items())
        return {name: n for (only_prod, name), n in over if only_prod == of_prod and n > 0}

    def is_cool(self, of_prod: bool) -> bool:
        lows = [(one, most) for one, most in self.low.items() if one[0] == of_prod]
        return bool(lows) and all(self.most[one] <= most for one, most in lows)

    def bears(self, use: Use, prod: bool) -> bool:
        return all(
            self.most[one] + use.get(one[1], 0) * (prod or not one[0]) <= most
            for one, most in self.high.items()
        )


def shift(figures: dict[Reading, float], use: Use, prod: bool, sign: int = 1) -> None:
    for name in MEASURED:
        figures[False, name] += sign * use.get(name, 0)
        figures[True, name] += sign * use.get(name, 0) * prod


def gauge_of(survey: Survey, metric: Metric, inbound: Iterable[Route]) -> Gauge:
    most = {one: 0.0 if one[0] else metric.node.get(one[1], 0) for one in _READINGS}
    unseen = dict.fromkeys(_READINGS, 0.0)
    measured = []
    gone = dict(metric.pods)
    for record in survey.pods:
        key = record.pod.namespace, record.pod.name
        if (use := metric.pods.get(key)) is None:
            shift(unseen, load.estimate(record.pod.demand, _ESTIMATES), is_prod(record))
        elif record.is_staying:
            measured.append((record, use))
            del gone[key]
    for name in MEASURED:
        most[True, name] = sum(use.get(name, 0) for record, use in measured if is_prod(record))
    least = dict(most)
    for use in gone.values():
        shift(least, use, prod=False, sign=-1)
    for route in inbound:
        shift(unseen, route.use, route.is_prod)
    return Gauge(survey, least, {one: most[one] + unseen[one] for one in _READINGS}, measured)


def calibrate(gauges: Sequence[Gauge], pool: Pool) -> None:
    said: Mapping[bool, tuple[Mapping[str, float], Mapping[str, float]]] = {
        False: (pool.low_thresholds, pool.high_thresholds),
        True: (pool.prod_low_thresholds, pool.prod_high_thresholds),
    }
    for reading in _READINGS if gauges else ():
        lows, highs = said[reading[0]]
        name = reading[1]
        if name in highs:
            low = lows[name]
            high = highs[name]
            if pool.use_deviation_thresholds:
                mean = fmean(gauge.percent(reading) for gauge in gauges)
                low = mean - low
                high = min(mean + high, 100)
            for gauge in gauges:
                whole = gauge.survey.site.raw[name]
                gauge.low[reading] = math.floor(whole * low / 100)
                gauge.high[reading] = math.floor(whole * high / 100)
