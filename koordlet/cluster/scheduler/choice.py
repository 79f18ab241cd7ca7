"""Choose which nodes the extender's filter hands back to kube-scheduler for a pod.

An extender's score has only ten steps, and the scheduler adds its own. So where the exact node
matters, as it does for packing and for a gang's switches, the others are not handed back at all.
Nodes are filtered in order of merit, and those after the first that pass are never looked at.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, filterfalse

from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.cache.reservations import Reservation
from koordlet.cluster.packing.demand import demand_of
from koordlet.cluster.packing.room import has_gpus
from koordlet.cluster.queue.holds import KEPT
from koordlet.cluster.scheduler import filters, scores
from koordlet.cluster.scheduler.evaluator import (
    LEAST_SHORTLISTED,
    Schedulable,
    Verdict,
    VerdictTable,
    pod_of,
)
from koordlet.cluster.scheduler.filters import Fit, Refusal, RefusalTopic
from koordlet.cluster.scheduler.ranking import NodeRanker
from koordlet.cluster.scheduler.scores import NodeScore
from koordlet.cluster.state import ClusterState

_MOST_COMPARED = 8  # of the nodes that are equally good for a pod's GPUs
CANDIDATES = 25  # of many nodes, for kube-scheduler's own spreading to choose among
_UNPACKED_POINTS = 8  # of 10, so that a pod's own preferences outweigh packing


@dataclass(slots=True)
class NodeChoice:
    table: VerdictTable
    passed: list[str] = field(default_factory=list)
    refusals: dict[str, Refusal] = field(default_factory=dict)  # of all nodes, if none passed
    is_final: bool = False  # only one node passed, and the pod should be assumed there at once
    is_sample: bool = False  # enough nodes had passed before all of their tier were filtered


class NodeChooser:
    def __init__(self, state: ClusterState) -> None:
        self._cache = state.cache
        self._evaluator = state.evaluator
        self._packer = state.packer
        self._line = state.line
        self._gang_cache = state.gang_cache

    def choose(
        self,
        record: PodRecord,
        schedulable: Schedulable,
        names: Sequence[str],
        *,
        is_exact: bool = True,
        ranker: NodeRanker | None = None,
    ) -> NodeChoice:
        """Return the best of these nodes. Unless `is_exact`, packing leaves none out.

        With `is_exact` and a `ranker`, many nodes are filtered best first, until enough pass.
        """
        self._line.hand_out_freed_room()
        choice = NodeChoice(self._evaluator.table(schedulable, ()))
        requirements = pod_of(schedulable).requirements
        is_exact = is_exact and not self._may_use_a_reservation(schedulable, choice.table, names)
        is_packed = is_exact and self._packer.has_work
        may_sample = is_exact and isinstance(schedulable, PodInfo)
        wants_gpus = requirements.needs_devices and demand_of(requirements.requests).cards > 0
        for ring in self._rings(record, names):
            for tier in self._tiers(record, schedulable, ring, wants_gpus) if is_packed else [ring]:
                if ranker and may_sample and len(tier) > LEAST_SHORTLISTED:
                    self._sample(record, schedulable, ranker.best_first(requirements, tier), choice)
                else:
                    self._filter(record, schedulable, tier, choice)
                if choice.passed:
                    return self._narrowed(choice, schedulable, is_packed, wants_gpus)
        outside = Refusal(
            "it is too far from the rest of the gang", "", True, RefusalTopic.TOPOLOGY
        )
        choice.refusals = {name: choice.refusals.get(name, outside) for name in names}
        return choice

    def verdict(self, record: PodRecord, schedulable: Schedulable, name: str) -> Verdict:
        """Judge one node, and choose the pod's card there."""
        self._line.hand_out_freed_room()
        choice = NodeChoice(self._evaluator.table(schedulable, ()))
        self._filter(record, schedulable, [name], choice)
        if not choice.passed:
            return choice.refusals[name]
        node_score = choice.table.node_scores[name]
        fit = self.on_the_best_card(schedulable, name, node_score.fit)
        return NodeScore(fit, node_score.scores, node_score.points)

    def on_the_best_card(self, schedulable: Schedulable, name: str, fit: Fit) -> Fit:
        """Move a share of a GPU to the card where it strands the least."""
        node = self._cache.node_info(name)
        pod = pod_of(schedulable)
        if not (node and fit.allocation and fit.allocation.devices) or fit.reservation_info:
            return fit
        if isinstance(schedulable, Reservation) or pod.requirements.ignores_reservations:
            return fit
        if pod.uid in node.pods:
            node = node.without([pod.uid])
        cards = self._packer.best_cards(pod.requirements, node)
        if not cards or any(grant.id in cards for grant in fit.allocation.devices):
            return fit
        if name in self._line.holds.by_node:  # the fit that was checked against the hold stands
            return fit
        better = filters.on_cards(node, pod.requirements, cards, self._cache.config)
        return better if isinstance(better, Fit) else fit

    def points(self, schedulable: Schedulable, names: Sequence[str]) -> dict[str, int]:
        """Score the nodes that still suit, from 0 to 10."""
        table = self._evaluator.table(schedulable, names)
        requirements = pod_of(schedulable).requirements
        if table.refusals:
            names = list(filter(table.node_scores.__contains__, names))
        # `map` loops in C, and there may be thousands of nodes.
        node_scores = list(map(table.node_scores.__getitem__, names))
        means = scores.totals(node_scores, requirements, self._cache.config)
        best = next(filter(None, self._packer.tiers(requirements, names)), names)
        if len(best) == len(names) or self._may_use_a_reservation(schedulable, table, names):
            return dict(zip(names, map(scores.for_extender(means).__getitem__, means), strict=True))
        means_by_name = dict(zip(names, means, strict=True))
        highest = max(map(means_by_name.__getitem__, best))
        bonuses = {name: 2 if means_by_name[name] == highest else 1 for name in best}
        return {name: _UNPACKED_POINTS + bonuses.get(name, 0) for name in names}

    def _may_use_a_reservation(
        self, schedulable: Schedulable, table: VerdictTable, names: Collection[str]
    ) -> bool:
        """Return whether reservations decide the node, which leaves nothing to pack."""
        if isinstance(schedulable, Reservation):
            return schedulable.is_pre_allocation
        if not table.owned:
            return False
        nodes = set(map(self._cache.node_of, table.owned)).intersection(names)
        self._evaluator.extend(table, schedulable, nodes)
        passed = filter(None, map(table.node_scores.get, nodes))
        return any(node_score.fit.reservation_info for node_score in passed)

    # --- The order of nodes ---

    def _rings(self, record: PodRecord, names: Sequence[str]) -> Iterator[Sequence[str]]:
        """Yield the nodes in groups, by their distance on the network from the pod's gang."""
        line = self._line
        gang = self._gang_cache.of(record)
        if not (gang and (network := line.network_of(group := self._gang_cache.group(gang)))):
            yield names
            return
        attempt = line.attempts.attempt_of(gang)
        places = attempt.places if attempt else {}
        if planned := places.get(record.uid):
            yield [planned] if planned in names else []
            if network.multiple > 1:
                return
        yield from network.nearest(names, list(places.values()) or line.anchors_of(group))

    def _tiers(
        self, record: PodRecord, schedulable: Schedulable, names: Sequence[str], wants_gpus: bool
    ) -> Iterator[Sequence[str]]:
        """Yield the nodes in groups by packing. Those that discourage the pod come last."""
        for part in self._welcoming_first(record, names):
            for tier in self._packer.tiers(pod_of(schedulable).requirements, part):
                size = _MOST_COMPARED if wants_gpus else len(tier) or 1
                yield from (tier[first : first + size] for first in range(0, len(tier), size))

    def _welcoming_first(self, record: PodRecord, names: Sequence[str]) -> list[Sequence[str]]:
        discouraging = {name for name in self._cache.discouraged if self._discourages(name, record)}
        if not discouraging:
            return [names]
        welcoming = list(filterfalse(discouraging.__contains__, names))
        return [welcoming, list(filter(discouraging.__contains__, names))]

    def _discourages(self, name: str, record: PodRecord) -> bool:
        properties = self._cache.properties(name)
        tolerations = record.constraints.tolerations
        return any(
            taint.effect == "PreferNoSchedule" and not any(t.covers(taint) for t in tolerations)
            for taint in (properties.taints if properties else ())
        )

    # --- Filtering ---

    def _sample(
        self, record: PodRecord, schedulable: Schedulable, ranked: Sequence[str], choice: NodeChoice
    ) -> None:
        """Filter nodes in order until enough have passed."""
        names = list(chain(*self._welcoming_first(record, ranked)))
        passed: list[str] = []
        for first in range(0, len(names), CANDIDATES):
            self._filter(record, schedulable, names[first : first + CANDIDATES], choice)
            passed += choice.passed
            if len(passed) >= CANDIDATES:
                choice.is_sample = True
                break
        choice.passed = passed

    def _filter(
        self, record: PodRecord, schedulable: Schedulable, names: Sequence[str], choice: NodeChoice
    ) -> None:
        table = choice.table
        self._evaluator.extend(table, schedulable, names)
        if table.refusals:
            refused = filter(table.refusals.__contains__, names)
            choice.refusals.update((name, table.refusals[name]) for name in refused)
        holds = self._line.holds
        if holds.by_node:
            own_key = self._line.key_of(record)
            applicant = replace(record, pod=pod_of(schedulable))
            for name in filter(holds.by_node.__contains__, names):
                node = self._cache.node_info(name)
                if node and (node_score := table.node_scores.get(name)):
                    ahead = holds.in_the_way_of(applicant, node, node_score.fit, own_key)
                    if ahead:
                        choice.refusals[name] = Refusal(KEPT, ahead.title, True, RefusalTopic.QUEUE)
        choice.passed = list(filterfalse(choice.refusals.__contains__, names))

    def _narrowed(
        self, choice: NodeChoice, schedulable: Schedulable, is_packed: bool, wants_gpus: bool
    ) -> NodeChoice:
        node_scores = choice.table.node_scores
        if isinstance(schedulable, Reservation):
            adopting = [name for name in choice.passed if node_scores[name].fit.adopted]
            free = [name for name in choice.passed if not node_scores[name].fit.is_over_pods]
            choice.passed = adopting or free or choice.passed
        if is_packed and wants_gpus:
            choice.passed = [max(choice.passed, key=lambda name: node_scores[name].points)]
        if is_packed and len(choice.passed) == 1 and isinstance(schedulable, PodInfo):
            properties = self._cache.properties(choice.passed[0])
            choice.is_final = bool(properties and has_gpus(properties))
        return choice
