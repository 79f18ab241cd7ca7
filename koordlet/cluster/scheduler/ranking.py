"""Put many nodes in a likely order for a pod, so that only the first few need be filtered.

Filtering and scoring a node takes about 30 µs, and the result can be reused only for pods with
the same requests. A rough score can be reused for all pods whose requests are of a similar size.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import filterfalse

from koordlet.cluster.cache.pods import PodRequirements
from koordlet.cluster.scheduler.evaluator import NodeEvaluator
from koordlet.cluster.scheduler.scores import NodeScorer

_MOST_SHAPES = 64


@dataclass(slots=True)
class _Ranking:
    scorer: NodeScorer  # for the first pod of its shape
    points: dict[str, int] = field(default_factory=dict)  # by node


def _shape_of(requirements: PodRequirements) -> Hashable:
    """Return the same for pods of one priority class whose requests are alike within fourfold."""
    sizes = frozenset((name, size.bit_length() // 2) for name, size in requirements.scored.items())
    return requirements.pod.priority, sizes


class NodeRanker:
    def __init__(self, evaluator: NodeEvaluator) -> None:
        self._evaluator = evaluator
        self._rankings: dict[Hashable, _Ranking] = {}  # by shape, least recently used first
        evaluator.cache.node_listeners.append(self._forget_node)

    def best_first(self, requirements: PodRequirements, names: Iterable[str]) -> list[str]:
        ranking = self._ranking_for(requirements)
        ranked = list(names)
        for name in [*filterfalse(ranking.points.__contains__, ranked)]:
            ranking.points[name] = self._evaluator.rough_points(name, ranking.scorer)
        ranked.sort(key=ranking.points.__getitem__, reverse=True)
        return ranked

    def _ranking_for(self, requirements: PodRequirements) -> _Ranking:
        shape = _shape_of(requirements)
        ranking = self._rankings.pop(shape, None)
        ranking = ranking or _Ranking(NodeScorer(requirements, self._evaluator.cache.config))
        self._rankings[shape] = ranking
        if len(self._rankings) > _MOST_SHAPES:
            del self._rankings[next(iter(self._rankings))]
        return ranking

    def _forget_node(self, name: str) -> None:
        for ranking in self._rankings.values():
            ranking.points.pop(name, None)
