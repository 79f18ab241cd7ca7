"""GPUDefragmentation: choose the pods to move, so that scattered free GPUs come together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from koordlet.api import keys
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.descheduler.config import DeschedulerConfig
from koordlet.cluster.descheduler.jobs import MigrationRoute, Move
from koordlet.cluster.packing.demand import demand_of
from koordlet.cluster.packing.room import has_gpus, room_of
from koordlet.cluster.queue import prices
from koordlet.cluster.queue.clearing import Clearing, Victim, cheapest_clearing
from koordlet.cluster.queue.placement import by_kind
from koordlet.cluster.queue.trial import ClusterTrial
from koordlet.cluster.queue.waiters import Waiter
from koordlet.cluster.state import ClusterState

_MOST_TRIES = 8  # each leaves out a pod that had nowhere to go
_HIGHEST_COST = 2**31


@dataclass(frozen=True, slots=True)
class Defragmentation:
    clearing: Clearing
    moves: list[Move]


class Defragmenter:
    def __init__(
        self, state: ClusterState, config: DeschedulerConfig, may_move: Callable[[PodRecord], bool]
    ) -> None:
        """It caches the nodes' free room, so make a new one whenever the cluster has changed."""
        assert config.defragmentation
        self._state = state
        self._args = config.defragmentation
        self._may_move = may_move
        cache = state.cache
        selects = config.overall.node_selector.matches
        nodes = filter(None, map(cache.node_info, sorted(cache.names())))
        selected = [node for node in nodes if selects(node.properties.labels)]
        self._names = [node.properties.name for node in selected]
        self._idle_percent = sum(room_of(n).percent for n in selected if has_gpus(n.properties))
        self._refuges: dict[object, list[str]] = {}  # two nodes with room, for each kind of pod

    def is_for(self, waiter: Waiter) -> bool:
        """Return whether a waiter wants GPUs, and enough of those are idle somewhere."""
        wanted = sum(demand_of(record.pod.requirements.requests).percent for record in waiter.pods)
        has_waited = self._state.cache.now_s >= waiter.since_s + self._args.min_wait
        return (
            0 < wanted <= self._idle_percent
            and has_waited
            and not waiter.obstacle
            and self._state.line.may_clear_for(waiter)
        )

    def plan(self, waiter: Waiter) -> Defragmentation | None:
        """Return the fewest and smallest pods to move, each with a node that has room for it."""
        trial = self._state.line.trial_for(waiter)
        stuck: set[str] = set()

        def effort_of(record: PodRecord) -> float | None:
            if record.uid in stuck or not self._is_movable(record, trial):
                return None
            return 1 + record.cost(keys.EVICTION_COST) / _HIGHEST_COST / 2

        def approves(victims: Sequence[Victim]) -> bool:
            return sum(not victim.is_leaving for victim in victims) <= self._args.max_moves

        for _ in range(_MOST_TRIES):
            price = prices.one_by_one(self._state.records, effort_of)
            clearing = cheapest_clearing(trial, waiter, self._names, price, approves)
            if not (clearing and clearing.to_evict):
                return None
            records = [self._state.records[pod.uid] for pod in clearing.to_evict]
            targets = self._targets(trial.fork(), records, set(clearing.places.values()))
            if homeless := [record for record in records if record.uid not in targets]:
                stuck.add(homeless[0].uid)
                continue
            cause = f"{waiter.title} waits, and the free GPUs are scattered"
            moves = [
                Move(r, MigrationRoute(source=r.pod.node, target=targets[r.uid], cause=cause))
                for r in records
            ]
            return Defragmentation(clearing, moves)
        return None

    def _is_movable(self, record: PodRecord, trial: ClusterTrial) -> bool:
        state = self._state
        pod = record.pod
        is_allowed = (
            record.is_staying
            and bool(record.controller)  # nothing would start a bare pod again
            and not (state.gang_cache.of(record) or pod.requirements.affinity)
            and self._args.evictable_namespaces.allow(pod.namespace)
            and not state.line.budgets.forbids(pod)
            and self._may_move(record)
        )
        if is_allowed and record.kind not in self._refuges:
            # Under another UID, so that the pod's own room does not count as free.
            twin = replace(record, pod=replace(pod, uid=""))
            roomy = (name for name in self._names if trial.fit(twin, trial.node(name)))
            self._refuges[record.kind] = list(islice(roomy, 2))
        return is_allowed and any(name != pod.node for name in self._refuges[record.kind])

    def _targets(
        self, trial: ClusterTrial, records: list[PodRecord], cleared: set[str]
    ) -> dict[str, str]:
        """Place the pods elsewhere. Their room is reserved first, so it must be free already."""
        names = [name for name in self._names if name not in cleared]
        for record in chain.from_iterable(by_kind(records)):
            for name in chain.from_iterable(trial.packer.tiers(record.pod.requirements, names)):
                if name != record.pod.node and trial.add(record, name):
                    break
        return trial.places
