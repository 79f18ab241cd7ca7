"""LowNodeLoad: one pass that chooses pods to move from hot nodes to cool ones."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from koordlet.cluster.cache.constraints import UNSCHEDULABLE
from koordlet.cluster.cache.node_metric import ResourceUse
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.descheduler.config import (
    MEASURED,
    Anomaly,
    BalanceArgs,
    DeschedulerConfig,
    NodePool,
)
from koordlet.cluster.descheduler.jobs import MigrationJob, MigrationPhase, MigrationRoute, Move
from koordlet.cluster.descheduler.node_usage import (
    NodeSnapshot,
    NodeUsage,
    calibrate,
    is_prod,
    shift,
    usage_of,
)

_MOST_TRIED = 64  # targets, for one pod; the next pod goes on where it stopped


class Streak(NamedTuple):
    """For how many passes in a row a node has been hot, and then calm."""

    hot: int = 0
    calm: int = 0


@dataclass(slots=True)
class BalanceResult:
    moves: list[Move] = field(default_factory=list)
    streaks: dict[str, Streak] = field(default_factory=dict)  # for the next pass
    hot: int = 0
    stale: int = 0  # nodes that were left out


def usage_score(use: ResourceUse, excess: Mapping[str, float], weights: Mapping[str, int]) -> float:
    """Rank a pod as a candidate to move.

    The smallest pod that brings the node below its thresholds scores highest. Of the pods that are
    too small for that, the largest does.
    """
    total = 0.0
    for name, over in excess.items():
        ratio = use.get(name, 0) / over
        total += weights.get(name, 1) * (1 + 1 / ratio if ratio >= 1 else ratio)
    return total / (sum(weights.get(name, 1) for name in excess) or 1)


def one_pass(
    snapshots: Iterable[NodeSnapshot],
    jobs: Iterable[MigrationJob],
    streaks: Mapping[str, Streak],
    config: DeschedulerConfig,
    may_move: Callable[[PodRecord], bool],
    now_s: float,
) -> BalanceResult:
    """Choose the pods to move, and a target for each."""
    assert config.balance
    run = _Pass(config, config.balance, may_move, list(jobs))
    pools: list[tuple[NodePool, list[NodeUsage]]] = [(pool, []) for pool in config.balance.pools]
    for snapshot in snapshots:
        properties = snapshot.properties
        metric = snapshot.metric
        usages = next(
            (members for pool, members in pools if pool.node_selector.matches(properties.labels)),
            None,
        )
        if usages is None or not config.overall.node_selector.matches(properties.labels):
            continue
        is_fresh = (
            metric and now_s < metric.updated_s + config.balance.node_metric_expiration_seconds
        )
        if metric and is_fresh and all(map(properties.raw.get, MEASURED)):
            usages.append(usage_of(snapshot, metric, run.unsettled(run.arrivals, snapshot)))
        else:
            run.outcome.stale += 1
    for pool, usages in pools:
        calibrate(usages, pool)
        run.balance(pool, usages, streaks)
    return run.outcome


class _Pass:
    def __init__(
        self,
        config: DeschedulerConfig,
        args: BalanceArgs,
        may_move: Callable[[PodRecord], bool],
        jobs: Sequence[MigrationJob],
    ) -> None:
        self._overall = config.overall
        self._args = args
        self._may_move = may_move
        self.outcome = BalanceResult()
        self._counts = Counter[tuple[str, str]]()
        self._tried = {
            job.spec.pod_ref.uid for job in jobs if job.phase is not MigrationPhase.SUCCEEDED
        }
        self.arrivals: dict[str, list[MigrationJob]] = defaultdict(list)
        self._departures: dict[str, list[MigrationJob]] = defaultdict(list)
        for job in jobs:
            self.arrivals[job.target].append(job)
            self._departures[job.route.source].append(job)

    def unsettled(
        self, jobs: Mapping[str, list[MigrationJob]], snapshot: NodeSnapshot
    ) -> list[MigrationRoute]:
        """Return the migrations that a node's metric, a mean over minutes, does not show yet."""
        assert snapshot.metric
        since_s = snapshot.metric.updated_s - snapshot.metric.span_s
        on_node = jobs.get(snapshot.properties.name, ())
        return [
            job.route for job in on_node if not job.phase.is_over or (job.eviction_s or 0) > since_s
        ]

    def balance(
        self, pool: NodePool, usages: list[NodeUsage], streaks: Mapping[str, Streak]
    ) -> None:
        weights = pool.resource_weights or self._args.resource_weights
        anomaly = pool.anomaly_condition or self._args.anomaly_condition or Anomaly()

        def heat(usage: NodeUsage) -> tuple[float, str]:
            return sum(weights.get(r, 1) * usage.percent((False, r)) for r in MEASURED), usage.name

        usages.sort(key=heat)
        sources = [usage for usage in reversed(usages) if self._is_due(usage, anomaly, streaks)]
        uncordoned = [
            usage for usage in usages if UNSCHEDULABLE not in usage.snapshot.properties.taints
        ]
        cool = {
            prod: _Targets([usage for usage in uncordoned if usage.is_cool(prod)])
            for prod in (False, True)
        }
        if len({*cool[False].all, *cool[True].all}) <= self._args.number_of_nodes:
            return
        kinds = {source: not source.excess(of_prod=False) for source in sources}
        for source in sorted(sources, key=kinds.__getitem__):
            if not self.unsettled(self._departures, source.snapshot):
                self._relieve(source, kinds[source], cool[kinds[source]], weights)

    def _is_due(self, usage: NodeUsage, anomaly: Anomaly, streaks: Mapping[str, Streak]) -> bool:
        """Update a node's streak, and return whether it has been hot for long enough.

        A short spike moves nothing. Once a node counts as hot, a short lull does not reset it.
        """
        needed = anomaly.consecutive_abnormalities
        needed = needed + 1 if needed > 1 else 1
        last = streaks.get(usage.name, Streak())
        if usage.excess(of_prod=False) or usage.excess(of_prod=True):
            self.outcome.hot += 1
            self.outcome.streaks[usage.name] = Streak(last.hot + 1)
            return last.hot + 1 >= needed
        if last.hot >= needed and last.calm + 1 < anomaly.consecutive_normalities:
            self.outcome.streaks[usage.name] = Streak(last.hot, last.calm + 1)
        return False

    def _relieve(
        self, source: NodeUsage, of_prod: bool, targets: "_Targets", weights: Mapping[str, int]
    ) -> None:
        """Move pods off a node until it is below its thresholds."""
        excess = source.excess(of_prod)
        shares = (f"{source.percent((of_prod, name)):.0f}% of its {name}" for name in excess)
        cause = f"{source.name} uses {' and '.join(shares)}"
        if of_prod:
            cause += " for Prod pods"

        def rank(
            measured: tuple[PodRecord, ResourceUse],
        ) -> tuple[tuple[int, ...], float, float, str]:
            record, use = measured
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
                shift(source.lower_bound, use, prod, -1)
                self._counts.update(self._tallies(record))
                self.outcome.streaks.pop(source.name, None)
                amounts = {name: use.get(name, 0) for name in MEASURED}
                target_name = target.name if self._args.node_fit else ""
                route = MigrationRoute(
                    source.name, target=target_name, use=amounts, is_prod=prod, cause=cause
                )
                self.outcome.moves.append(Move(record, route))

    def _tallies(self, record: PodRecord) -> list[tuple[str, str]]:
        return [("all", ""), ("node", record.pod.node), ("namespace", record.pod.namespace)]

    def _is_allowed(self, record: PodRecord) -> bool:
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
    """The cool nodes, the coolest first. They get pods in rotation."""

    def __init__(self, usages: list[NodeUsage]) -> None:
        self.all = usages
        self._rings: dict[tuple[bytes, frozenset[str]], _Ring] = {}
        self._start = 0

    def take(
        self, record: PodRecord, use: ResourceUse, prod: bool, *, must_fit: bool
    ) -> NodeUsage | None:
        """Return a node that the pod would not make hot, and add the pod's use to it."""
        asked = {**record.pod.requirements.requests, "pods": 1} if must_fit else {}
        key = record.encoded_constraints if must_fit else b"", frozenset(asked)
        if key not in self._rings:
            rotated = self.all[self._start :] + self.all[: self._start]
            self._rings[key] = _Ring(filter(_suits(record, asked) if must_fit else None, rotated))
        for usage in self._rings[key].round():
            if usage.can_take(use, prod) and all(
                usage.free[name] >= n for name, n in asked.items()
            ):
                shift(usage.upper_bound, use, prod)
                for name, amount in asked.items():
                    usage.free[name] -= amount
                self._start = (self._start + 1) % len(self.all)
                return usage
        return None


def _suits(record: PodRecord, asked: Mapping[str, int]) -> Callable[[NodeUsage], bool]:
    objection = record.constraints.objection

    def suits(usage: NodeUsage) -> bool:
        properties = usage.snapshot.properties
        return asked.keys() <= properties.allocatable.keys() and not objection(
            properties.name, properties.labels, properties.taints
        )

    return suits


class _Ring:
    """The targets that suit one kind of pod, found only as they are needed."""

    def __init__(self, unseen: Iterator[NodeUsage]) -> None:
        self._unseen = unseen
        self._seen = deque[NodeUsage]()

    def round(self) -> Iterator[NodeUsage]:
        tried = 0
        while tried < _MOST_TRIED:
            if usage := next(self._unseen, None):
                self._seen.append(usage)
            elif tried < len(self._seen):
                self._seen.rotate(-1)
            else:
                return
            tried += 1
            yield self._seen[-1]
