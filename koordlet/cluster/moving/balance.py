"""LowNodeLoad: one pass that chooses pods to move from hot nodes to cool ones."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from koordlet.cluster.moving.config import MEASURED, Anomaly, BalanceArgs, Descheduling, Pool
from koordlet.cluster.moving.gauges import Gauge, Survey, calibrate, gauge_of, is_prod, shift
from koordlet.cluster.moving.jobs import Job, Phase, Route
from koordlet.cluster.placing.constraints import UNSCHEDULABLE
from koordlet.cluster.placing.load import Use
from koordlet.cluster.placing.records import Record

_MOST_TRIED = 64  # targets, for one pod; the next pod goes on where it stopped


class Streak(NamedTuple):
    """Passes in a row."""

    hot: int = 0
    calm: int = 0


@dataclass(frozen=True, slots=True)
class Move:
    record: Record
    route: Route


@dataclass(slots=True)
class Outcome:
    moves: list[Move] = field(default_factory=list)
    streaks: dict[str, Streak] = field(default_factory=dict)  # for the next pass
    hot: int = 0
    stale: int = 0  # nodes that were left out


def usage_score(use: Use, excess: Mapping[str, float], weights: Mapping[str, int]) -> float:
    """The highest is that of the smallest pod that cures the node; then, of the largest."""
    total = 0.0
    for name, over in excess.items():
        ratio = use.get(name, 0) / over
        total += weights.get(name, 1) * (1 + 1 / ratio if ratio >= 1 else ratio)
    return total / (sum(weights.get(name, 1) for name in excess) or 1)


def one_pass(
    surveys: Iterable[Survey],
    jobs: Iterable[Job],
    streaks: Mapping[str, Streak],
    config: Descheduling,
    may_move: Callable[[Record], bool],
    now_s: float,
) -> Outcome:
    assert config.balance
    run = _Pass(config, config.balance, may_move, list(jobs))
    pools: list[tuple[Pool, list[Gauge]]] = [(pool, []) for pool in config.balance.pools]
    for survey in surveys:
        site = survey.site
        metric = survey.metric
        gauges = next((own for pool, own in pools if pool.node_selector.matches(site.labels)), None)
        if gauges is None or not config.overall.node_selector.matches(site.labels):
            continue
        is_fresh = (
            metric and now_s < metric.updated_s + config.balance.node_metric_expiration_seconds
        )
        if metric and is_fresh and all(map(site.raw.get, MEASURED)):
            gauges.append(gauge_of(survey, metric, run.unsettled(run.arrivals, survey)))
        else:
            run.outcome.stale += 1
    for pool, gauges in pools:
        calibrate(gauges, pool)
        run.balance(pool, gauges, streaks)
    return run.outcome


class _Pass:
    def __init__(
        self,
        config: Descheduling,
        args: BalanceArgs,
        may_move: Callable[[Record], bool],
        jobs: Sequence[Job],
    ) -> None:
        self._overall = config.overall
        self._args = args
        self._may_move = may_move
        self.outcome = Outcome()
        self._counts = Counter[tuple[str, str]]()
        self._tried = {job.spec.pod_ref.uid for job in jobs if job.phase is not Phase.SUCCEEDED}
        self.arrivals: dict[str, list[Job]] = defaultdict(list)
        self._departures: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            self.arrivals[job.target].append(job)
            self._departures[job.route.source].append(job)

    def unsettled(self, jobs: Mapping[str, list[Job]], survey: Survey) -> list[Route]:
        """A node's use is a mean over minutes, so it tells of a move only long after."""
        assert survey.metric
        since_s = survey.metric.updated_s - survey.metric.span_s
        own = jobs.get(survey.site.name, ())
        return [
            job.route for job in own if not job.phase.is_over or (job.eviction_s or 0) > since_s
        ]

    def balance(self, pool: Pool, gauges: list[Gauge], streaks: Mapping[str, Streak]) -> None:
        weights = pool.resource_weights or self._args.resource_weights
        anomaly = pool.anomaly_condition or self._args.anomaly_condition or Anomaly()

        def heat(gauge: Gauge) -> tuple[float, str]:
            return sum(weights.get(r, 1) * gauge.percent((False, r)) for r in MEASURED), gauge.name

        gauges.sort(key=heat)
        sources = [one for one in reversed(gauges) if self._is_due(one, anomaly, streaks)]
        open_ = [one for one in gauges if UNSCHEDULABLE not in one.survey.site.taints]
        cool = {
            prod: _Targets([one for one in open_ if one.is_cool(prod)]) for prod in (False, True)
        }
        if len({*cool[False].all, *cool[True].all}) <= self._args.number_of_nodes:
            return
        kinds = {source: not source.excess(of_prod=False) for source in sources}
        for source in sorted(sources, key=kinds.__getitem__):
            if not self.unsettled(self._departures, source.survey):
                self._relieve(source, kinds[source], cool[kinds[source]], weights)

    def _is_due(self, gauge: Gauge, anomaly: Anomaly, streaks: Mapping[str, Streak]) -> bool:
        """A spike is no reason to move. Once it is no spike, a lull is no reason to forget."""
        needed = anomaly.consecutive_abnormalities
        needed = needed + 1 if needed > 1 else 1
        last = streaks.get(gauge.name, Streak())
        if gauge.excess(of_prod=False) or gauge.excess(of_prod=True):
            self.outcome.hot += 1
            self.outcome.streaks[gauge.name] = Streak(last.hot + 1)
            return last.hot + 1 >= needed
        if last.hot >= needed and last.calm + 1 < anomaly.consecutive_normalities:
            self.outcome.streaks[gauge.name] = Streak(last.hot, last.calm + 1)
        return False

    def _relieve(
        self, source: Gauge, of_prod: bool, targets: "_Targets", weights: Mapping[str, int]
    ) -> None:
        excess = source.excess(of_prod)
        cause = (
            f"{source.name} uses "
            + " and ".join(
                f"{source.percent((of_prod, name)):.0f}% of its {name}" for name in excess
            )
            + " for Prod pods" * of_prod
        )

        def rank(one: tuple[Record, Use]) -> tuple[tuple[int, ...], float, float, str]:
            record, use = one
            return (
                record.importance,
                -usage_score(use, excess, weights),
                -record.created_s,
                record.uid,
            )

        for record, use in sorted(source.measured, key=rank):
            if not (left := source.excess(of_prod)) or not targets.all:
                break
            prod = is_prod(record)
            helps = any(map(use.get, left)) and (prod or not of_prod)
            if not (helps and self._is_allowed(record)):
                continue
            if target := targets.take(record, use, prod, must_fit=self._args.node_fit):
                shift(source.least, use, prod, -1)
                self._counts.update(self._tallies(record))
                self.outcome.streaks.pop(source.name, None)
                amounts = {name: use.get(name, 0) for name in MEASURED}
                whither = target.name if self._args.node_fit else ""
                route = Route(source.name, target=whither, use=amounts, is_prod=prod, cause=cause)
                self.outcome.moves.append(Move(record, route))

    def _tallies(self, record: Record) -> list[tuple[str, str]]:
        return [("all", ""), ("node", record.pod.node), ("namespace", record.pod.namespace)]

    def _is_allowed(self, record: Record) -> bool:
        overall = self._overall
        args = self._args
        pod = record.pod
        caps = (
            overall.max_no_of_pods_to_evict_total,
            overall.max_no_of_pods_to_evict_per_node,
            overall.max_no_of_pods_to_evict_per_namespace,
        )
        counts = map(self._counts.__getitem__, self._tallies(record))
        return (
            all(cap is None or count < cap for cap, count in zip(caps, counts, strict=True))
            and pod.uid not in self._tried
            and args.evictable_namespaces.allow(pod.namespace)
            and (
                not args.pod_selectors
                or any(s.selector.matches(pod.labels) for s in args.pod_selectors)
            )
            and self._may_move(record)
        )


class _Targets:
    """The cool nodes, the coolest first. They take pods in turn."""

    def __init__(self, gauges: list[Gauge]) -> None:
        self.all = gauges
        self._rings: dict[tuple[bytes, frozenset[str]], _Ring] = {}
        self._start = 0

    def take(self, record: Record, use: Use, prod: bool, *, must_fit: bool) -> Gauge | None:
        """One that would not become hot by it. It is charged with the pod."""
        asked = {**record.pod.demand.requests, "pods": 1} if must_fit else {}
        key = record.where if must_fit else b"", frozenset(asked)
        if key not in self._rings:
            in_turn = self.all[self._start :] + self.all[: self._start]
            self._rings[key] = _Ring(filter(_suits(record, asked) if must_fit else None, in_turn))
        for gauge in self._rings[key].round():
            if gauge.bears(use, prod) and all(gauge.free[name] >= n for name, n in asked.items()):
                shift(gauge.most, use, prod)
                for name, amount in asked.items():
                    gauge.free[name] -= amount
                self._start = (self._start + 1) % len(self.all)
                return gauge
        return None


def _suits(record: Record, asked: Mapping[str, int]) -> Callable[[Gauge], bool]:
    objection = record.constraints.objection

    def suits(gauge: Gauge) -> bool:
        site = gauge.survey.site
        return asked.keys() <= site.allocatable.keys() and not objection(
            site.name, site.labels, site.taints
        )

    return suits


class _Ring:
    """The targets that suit one kind of pod, found only as they are needed."""

    def __init__(self, unseen: Iterator[Gauge]) -> None:
        self._unseen = unseen
        self._seen = deque[Gauge]()

    def round(self) -> Iterator[Gauge]:
        tried = 0
        while tried < _MOST_TRIED:
            if gauge := next(self._unseen, None):
                self._seen.append(gauge)
            elif tried < len(self._seen):
                self._seen.rotate(-1)
            else:
                return
            tried += 1
            yield self._seen[-1]
