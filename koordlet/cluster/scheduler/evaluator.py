"""Filter and score nodes for a pod, and cache each verdict until its node changes.

The pods of a workload share their requirements, so one verdict serves them all.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse, islice

from koordlet.cluster.cache.node_info import NodeInfo
from koordlet.cluster.cache.pods import PodInfo, PodRequirements
from koordlet.cluster.cache.reservations import Reservation
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.scheduler import filters
from koordlet.cluster.scheduler.filters import Fit, Refusal, RefusalTopic
from koordlet.cluster.scheduler.load import NodeLoad
from koordlet.cluster.scheduler.scores import NodeScore, NodeScorer, totals

Verdict = NodeScore | Refusal
Schedulable = PodInfo | Reservation

_MOST_TABLES = 128
_UNKNOWN = Refusal("the cluster role has not yet heard of it", is_unresolvable=True)
_USUAL_SHORTLIST = 10  # percent
LEAST_SHORTLISTED = 100  # as in kube-scheduler's own sampling
_WITHOUT_ALLOCATION = Fit()


@dataclass(slots=True)
class VerdictTable:
    """The verdicts on one kind of pod, by node."""

    scorer: NodeScorer
    owned: frozenset[str]  # the UIDs of the placed reservations that such a pod may use
    node_scores: dict[str, NodeScore] = field(default_factory=dict)
    refusals: dict[str, Refusal] = field(default_factory=dict)


class NodeEvaluator:
    def __init__(self, cache: SchedulerCache) -> None:
        self.cache = cache
        self._config = cache.config
        self._nodes: dict[str, tuple[NodeInfo, NodeLoad | None]] = {}  # those evaluated, by name
        # By the pod's requirements and the reservations that it owns, least recently used first.
        self._tables: dict[tuple[PodRequirements, frozenset[str]], VerdictTable] = {}
        cache.node_listeners.append(self._forget_node)

    def verdicts(self, schedulable: Schedulable, names: Collection[str]) -> list[Verdict]:
        table = self.table(schedulable, names)
        return [table.node_scores.get(name) or table.refusals[name] for name in names]

    def table(self, schedulable: Schedulable, names: Iterable[str]) -> VerdictTable:
        """Return verdicts on at least these nodes. They hold until the cache next changes."""
        requirements = pod_of(schedulable).requirements
        owned = self.owned_by(schedulable)
        key = requirements, owned
        is_cacheable = isinstance(schedulable, PodInfo) and not self.cache.node_of(schedulable.uid)
        is_cached = is_cacheable and key in self._tables
        table = (
            self._tables.pop(key)
            if is_cached
            else VerdictTable(NodeScorer(requirements, self._config), owned)
        )
        if is_cacheable:
            self._tables[key] = table
            if len(self._tables) > _MOST_TABLES:
                del self._tables[next(iter(self._tables))]
        self.extend(table, schedulable, names)
        return table

    def extend(self, table: VerdictTable, schedulable: Schedulable, names: Iterable[str]) -> None:
        """Add the verdicts that a table lacks on these nodes."""
        for name in [*filterfalse(table.node_scores.__contains__, names)]:
            if name not in table.refusals:
                try:
                    verdict = self._evaluate(schedulable, table.owned, name, table.scorer)
                except Exception as error:  # a pod on one node must not close all the others
                    self.cache.on_fault(f"judging the node {name}", error)
                    verdict = Refusal("internal fault", repr(error), is_unresolvable=True)
                if isinstance(verdict, NodeScore):
                    table.node_scores[name] = verdict
                else:
                    table.refusals[name] = verdict

    def shortlist(self, pod: PodInfo, table: VerdictTable, passed: list[str]) -> list[str]:
        """Return the best of many nodes, since scoring is what costs kube-scheduler the most.

        The best nodes without a PreferNoSchedule taint are added, as it may prefer those.
        """
        percent = self._config.shortlist_percent or _USUAL_SHORTLIST
        count = max(LEAST_SHORTLISTED, len(passed) * percent // 100)
        if len(passed) <= count or pod.has_preferences:
            return passed
        node_scores = list(map(table.node_scores.__getitem__, passed))
        means = dict(
            zip(passed, totals(node_scores, table.scorer.requirements, self._config), strict=True)
        )
        ranked = sorted(passed, key=means.__getitem__, reverse=True)
        untainted = islice(filterfalse(self.cache.discouraged.__contains__, ranked), count)
        return list(dict.fromkeys([*ranked[:count], *untainted]))

    def rough_points(self, name: str, scorer: NodeScorer) -> int:
        """Score a node without filtering it, and as if the pod got no CPUs or devices there."""
        with suppress(Exception):  # filtering the node reports the fault, and refuses it
            if known := self._node_and_load(name):
                return scorer.score_node(*known, _WITHOUT_ALLOCATION).points
        return 0

    def try_node(self, schedulable: Schedulable, node: NodeInfo) -> Fit | Refusal:
        """Filter a hypothetical node. Load is left out, as evictions do not show there at once."""
        return self._filter(schedulable, self.owned_by(schedulable), node)

    def expire_loads(self) -> None:
        """Drop the verdicts that rest on a metric or an estimate that has run out."""
        now_s = self.cache.now_s
        for name, (_, load) in list(self._nodes.items()):
            if load and load.holds_until_s <= now_s:
                self.cache.invalidate(name)

    def _forget_node(self, name: str) -> None:
        self._nodes.pop(name, None)
        for table in self._tables.values():
            if not table.node_scores.pop(name, None):
                table.refusals.pop(name, None)

    def owned_by(self, schedulable: Schedulable) -> frozenset[str]:
        """Return the UIDs of the placed reservations that list a pod as an owner."""
        cache = self.cache
        if isinstance(schedulable, Reservation) or not cache.reservations:
            return frozenset()
        return frozenset(
            uid
            for uid, reservation in cache.reservations.items()
            if cache.node_of(uid) and reservation.is_for(schedulable)
        )

    def _filter(
        self, schedulable: Schedulable, owned: frozenset[str], node: NodeInfo
    ) -> Fit | Refusal:
        if schedulable.uid in node.pods or schedulable.uid in node.reservations:
            node = node.without([schedulable.uid])
        if isinstance(schedulable, Reservation):
            return filters.filter_reservation(node, schedulable, self._config)
        return filters.filter_pod(node, schedulable, owned, self._config)

    def _evaluate(
        self, schedulable: Schedulable, owned: frozenset[str], name: str, scorer: NodeScorer
    ) -> Verdict:
        if not (known := self._node_and_load(name)):
            return _UNKNOWN
        node, load = known
        if schedulable.uid in node.pods:  # it must not stand in its own way
            node = node.without([schedulable.uid])
            load = self._load(node)
        if isinstance(outcome := self._filter(schedulable, owned, node), Refusal):
            return outcome
        if (
            load
            and self._config.filters_load
            and (objection := load.objection(scorer.requirements, scorer.expected))
        ):
            return Refusal(*objection, is_unresolvable=True, topic=RefusalTopic.LOAD)
        return scorer.score_node(node, load, outcome)

    def _node_and_load(self, name: str) -> tuple[NodeInfo, NodeLoad | None] | None:
        if name not in self._nodes and (node := self.cache.node_info(name)):
            self._nodes[name] = node, self._load(node)
        return self._nodes.get(name)

    def _load(self, node: NodeInfo) -> NodeLoad | None:
        metric = self.cache.metric(node.properties.name)
        return NodeLoad(node, metric, self._config.load, self.cache.now_s) if metric else None


def pod_of(schedulable: Schedulable) -> PodInfo:
    """Return the pod itself, or a reservation's template."""
    return schedulable.pod if isinstance(schedulable, Reservation) else schedulable
