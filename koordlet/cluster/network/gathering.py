"""Choose the switches for a gang's pods."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from koordlet.api.errors import quote, suggest
from koordlet.cluster.cache.scheduler_cache import SchedulerCache
from koordlet.cluster.network.spec import GatherRule, GatherStrategy
from koordlet.cluster.network.topology import KIND, NetworkTopology, SwitchPath

_Counts = dict[SwitchPath, int]  # pods, by node


@dataclass(slots=True)
class _Switch:
    """A switch, or at the bottom of the tree a node."""

    path: SwitchPath
    slots: int = 0  # how many of the gang's pods fit below it
    children: dict[str, "_Switch"] = field(default_factory=dict)


class GangNetwork:
    """A gang's rules, applied to the cluster's topology."""

    def __init__(
        self, rules: Iterable[GatherRule], topology: NetworkTopology, cache: SchedulerCache
    ) -> None:
        self._topology = topology
        self._cache = cache
        self._layers = topology.names
        self._required_depth = 0
        self._steps = [1] * len(self._layers)  # at each depth, a switch gets a multiple of this
        self.problem = ""
        for rule in rules:
            self._add(rule)

    def _add(self, rule: GatherRule) -> None:
        is_required = rule.strategy is GatherStrategy.MUST
        if rule.layer in self._layers:
            depth = self._layers.index(rule.layer)
            if is_required:
                self._required_depth = max(self._required_depth, depth)
            for above in range(depth + 1):
                self._steps[above] = math.lcm(self._steps[above], rule.pod_count_multiple or 1)
        elif is_required or rule.pod_count_multiple > 1:  # a mere preference holds nothing back
            unknown = f"the {KIND} has no layer {quote(rule.layer)}"
            self.problem = self._topology.problem or unknown + suggest(rule.layer, self._layers)

    @property
    def required_layer(self) -> str:
        """The layer of the one switch that all pods must be under, if there is such a rule."""
        return self._layers[self._required_depth] if self._required_depth else ""

    @property
    def multiple(self) -> int:
        """The gang's pods can be placed only so many at a time."""
        return self._steps[0]

    def domains(self, names: Iterable[str]) -> list[list[str]]:
        """Divide nodes into the sets that a gang may span."""
        domains: dict[SwitchPath, list[str]] = {}
        for name in names:
            domains.setdefault(self._path_of(name)[: self._required_depth], []).append(name)
        return list(domains.values())

    def nearest(self, names: Iterable[str], anchors: Collection[str]) -> Iterator[list[str]]:
        """Yield the nodes that may join the anchors, in groups, the nearest first."""
        paths = list(map(self._path_of, set(anchors)))
        above = {path[:depth] for path in paths for depth in range(len(path) + 1)}
        by_depth: dict[int, list[str]] = {}
        for name in names:
            path = self._path_of(name)
            shared = sum(path[:depth] in above for depth in range(1, len(path) + 1))
            if shared >= self._required_depth or not anchors:
                by_depth.setdefault(shared, []).append(name)
        return (by_depth[depth] for depth in sorted(by_depth, reverse=True))

    def distribute(self, count: int, slots: Mapping[str, int]) -> dict[str, int] | None:
        """Return how many pods go on each node, neighbours side by side, or None if they cannot.

        The pods go under the lowest switch that can hold them all, on as few switches as possible.
        """
        if count % self.multiple:
            return None
        roomy = level = [self._tree_of(slots)]
        if roomy[0].slots < count:
            return None
        while level := [c for s in level for c in s.children.values() if c.slots >= count]:
            roomy = level
        if len(roomy[0].path) < self._required_depth:
            return None
        return {path[-1]: pods for path, pods in _under_the_best(roomy, count).items()}

    def _path_of(self, name: str) -> SwitchPath:
        properties = self._cache.properties(name)
        return self._topology.path_of(name, properties.labels if properties else {})

    def _tree_of(self, slots: Mapping[str, int]) -> _Switch:
        root = _Switch(())
        for name in sorted(filter(slots.get, slots)):
            switch = root
            for part in self._path_of(name):
                switch = switch.children.setdefault(part, _Switch((*switch.path, part)))
            switch.slots = slots[name]
        self._add_up_slots(root)
        return root

    def _add_up_slots(self, switch: _Switch) -> int:
        slots = switch.slots + sum(map(self._add_up_slots, switch.children.values()))
        switch.slots = slots - slots % self._steps[len(switch.path)]
        return switch.slots


def _under_the_best(switches: list[_Switch], count: int) -> _Counts:
    """Fill the switch that needs the fewest below it. In a tie, leave the roomier ones free."""
    options = [(_fill(switch, count), switch.slots) for switch in switches]
    return min(options, key=lambda option: (_switches_used(option[0]), option[1]))[0]


def _fill(switch: _Switch, count: int) -> _Counts:
    """Use the roomiest children whole, until one can hold all the remaining pods."""
    if not switch.children:
        return {switch.path: count}
    counts: _Counts = {}
    children = sorted(switch.children.values(), key=lambda child: -child.slots)
    while children[0].slots < count:
        roomiest = children.pop(0)
        counts |= _fill(roomiest, roomiest.slots)
        count -= roomiest.slots
    return counts | _under_the_best([child for child in children if child.slots >= count], count)


def _switches_used(counts: _Counts) -> list[int]:
    height = len(next(iter(counts)))
    return [len({path[:depth] for path in counts}) for depth in range(1, height + 1)]
