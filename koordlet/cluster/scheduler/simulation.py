"""Stand in for kube-scheduler, so that pods can be placed with no cluster, as `plan` does."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from koordlet.api import keys
from koordlet.cluster.cache.constraints import Constraints
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.reservations import Reservation, ReservationPhase
from koordlet.cluster.config import RESERVATION
from koordlet.cluster.gang.cache import Gang
from koordlet.cluster.scheduler import scores
from koordlet.cluster.scheduler.choice import NodeChoice, NodeChooser
from koordlet.cluster.scheduler.evaluator import Schedulable, pod_of
from koordlet.cluster.scheduler.filters import Fit, Refusal, is_vacated
from koordlet.cluster.scheduler.stock_filters import stock_refusal
from koordlet.cluster.state import ClusterState

_ALL_EXPLAINED = 100  # nodes; of a larger cluster, only a few are
_FEW = 10


@dataclass(frozen=True, slots=True)
class PlacementResult:
    node: str = ""  # empty if it got none
    fit: Fit = field(default_factory=Fit)
    blocker: str = ""  # its gang or its quota keeps it off every node
    totals: Mapping[str, float] = field(default_factory=dict)  # of the nodes that suit
    scores: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # theirs, by plugin
    stranded: Mapping[str, float] = field(default_factory=dict)  # there, in percent of a GPU
    refusals: Mapping[str, Refusal] = field(default_factory=dict)


class ClaimAllocator(Protocol):
    """kube-scheduler's part in DRA."""

    def refusal(self, record: PodRecord, node: str) -> str: ...

    def allocate(self, record: PodRecord, node: str) -> None: ...

    def release(self, record: PodRecord) -> None: ...


class Simulation:
    def __init__(
        self, state: ClusterState, claims: ClaimAllocator | None = None, *, explains: bool = True
    ) -> None:
        """With `explains`, results say how the other nodes compare."""
        self._claims = claims
        self._explains = explains
        self._state = state
        self._cache = state.cache
        self._chooser = NodeChooser(state)
        self._names = sorted(state.cache.names())
        # The nodes that kube-scheduler's own filters pass and refuse, for each kind of pod.
        self._stock: dict[object, tuple[list[str], dict[str, Refusal]]] = {}

    def place_reservation(
        self, reservation: Reservation, constraints: Constraints
    ) -> PlacementResult:
        cache = self._cache
        offered, refusals = self._stock_filter(constraints, None)
        result = self._choose(PodRecord(reservation.pod), reservation, offered, refusals)
        if result.node:
            cache.reserve(reservation, result.node, result.fit)
            node = cache.node_info(result.node)
            assert node
            if is_vacated(node, node.reservations[reservation.uid]):
                cache.reserve(reservation, result.node, result.fit, ReservationPhase.AVAILABLE)
        return result

    def place_pod(self, record: PodRecord) -> PlacementResult:
        """Bind a pod whose gang, if it has one, has started."""
        result = self._assume(record)
        if result.node:
            self._bind(record.uid)
        return result

    def place_group(self, group: list[Gang]) -> dict[str, PlacementResult]:
        """Give a gang group its attempt. Return the results of its waiting pods, by UID."""
        state = self._state
        attempts = state.gang_attempts
        records = [record for gang in group for record in state.gang_cache.candidates(gang)]
        state.line.serve_alone(group)
        results = {}
        if attempt := attempts.attempt_of(group[0]):
            for record in sorted(records, key=lambda record: record.uid not in attempt.places):
                results[record.uid] = result = self._assume(record)
                if result.node:
                    attempts.hold(record)
                else:
                    refusal = next(iter(result.refusals.values()), result.blocker)
                    attempts.refuse(record, str(refusal))
            if not attempt.is_over:  # it would keep its places until it timed out
                attempts.give_up(attempt)
        state.line.serve_alone([])
        for record in records:
            if self._cache.node_of(record.uid):
                self._bind(record.uid)
                continue
            if self._claims:
                self._claims.release(record)
            if blocker := state.objection(record):
                results[record.uid] = PlacementResult(blocker=blocker.cause)
        return results

    def _assume(self, record: PodRecord) -> PlacementResult:
        if blocker := self._state.objection(record):
            return PlacementResult(blocker=blocker.cause)
        requests = record.pod.requirements.requests
        kind = record.encoded_constraints, frozenset(requests)
        if kind not in self._stock:
            self._stock[kind] = self._stock_filter(record.constraints, requests)
        offered, refusals = self._stock[kind]
        claims = self._claims if record.resource_claims else None
        if claims:
            causes = {name: claims.refusal(record, name) for name in offered}
            refusals = refusals | {name: Refusal(cause) for name, cause in causes.items() if cause}
            offered = [name for name in offered if name not in refusals]
        result = self._choose(record, record.pod, offered, refusals)
        if result.node:
            if claims:
                claims.allocate(record, result.node)
            self._cache.assume(record.pod, result.node, result.fit)
            properties = self._cache.properties(result.node)
            if properties and len(self._cache.pods_on(result.node)) == properties.allocatable.get(
                keys.PODS
            ):
                self._stock.clear()
        return result

    def _bind(self, uid: str) -> None:
        """Do as the informer would, once the Binding is written."""
        name = self._cache.node_of(uid)
        placed_pod = self._cache.pods_on(name)[uid]
        record = self._state.records[uid]
        self._state.set_pod(
            uid,
            replace(record, pod=replace(placed_pod.pod, node=name), gates=()),
            placed_pod.allocation,
        )

    def _stock_filter(
        self, constraints: Constraints, requests: Mapping[str, int] | None
    ) -> tuple[list[str], dict[str, Refusal]]:
        nodes = filter(None, map(self._cache.node_info, self._names))
        verdicts = {n.properties.name: stock_refusal(n, constraints, requests) for n in nodes}
        refusals = {name: refusal for name, refusal in verdicts.items() if refusal}
        return [name for name in self._names if name not in refusals], refusals

    def _choose(
        self,
        record: PodRecord,
        schedulable: Schedulable,
        offered: list[str],
        stock_refusals: Mapping[str, Refusal],
    ) -> PlacementResult:
        choice = self._chooser.choose(record, schedulable, offered)
        best = ""
        fit = Fit()
        if choice.passed:
            node_scores = [choice.table.node_scores[name] for name in choice.passed]
            means = scores.totals(node_scores, pod_of(schedulable).requirements, self._cache.config)
            place = means.index(max(means))
            best = choice.passed[place]
            fit = self._chooser.on_the_best_card(schedulable, best, node_scores[place].fit)
        result = PlacementResult(best, fit)
        if not self._explains:
            return result
        return self._explained(result, schedulable, choice, stock_refusals)

    def _explained(
        self,
        result: PlacementResult,
        schedulable: Schedulable,
        choice: NodeChoice,
        stock_refusals: Mapping[str, Refusal],
    ) -> PlacementResult:
        """Add how the other nodes compare."""
        cache = self._cache
        table = choice.table
        requirements = pod_of(schedulable).requirements
        shown = self._names if len(self._names) <= _ALL_EXPLAINED else self._names[:_FEW]
        shown = list(dict.fromkeys(filter(None, [result.node, *shown])))
        refusals = {}
        for name in shown:
            if not (refusal := stock_refusals.get(name) or choice.refusals.get(name)):
                self._state.evaluator.extend(table, schedulable, [name])
            if refusal := refusal or table.refusals.get(name):
                refusals[name] = refusal
        passed = [name for name in shown if name not in refusals]
        if not passed:
            return replace(result, refusals=refusals)
        node_scores = [table.node_scores[name] for name in passed]
        totals = dict(
            zip(passed, scores.totals(node_scores, requirements, cache.config), strict=True)
        )
        parts = {name: dict(table.node_scores[name].scores) for name in passed}
        if any(reserved := scores.reservation_scores(node_scores, requirements)):
            for by_plugin, points in zip(parts.values(), reserved, strict=True):
                by_plugin[RESERVATION] = points
        nodes = filter(None, map(cache.node_info, passed))
        cost = self._state.packer.cost
        stranded = {node.properties.name: cost(requirements, node).stranded for node in nodes}
        return replace(result, totals=totals, scores=parts, stranded=stranded, refusals=refusals)
