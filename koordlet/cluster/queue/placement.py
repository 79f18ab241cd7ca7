"""Find a node for each of a waiter's pods, in the room that is free now."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice

from koordlet.api import keys
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.network.gathering import GangNetwork
from koordlet.cluster.packing.demand import demand_of
from koordlet.cluster.queue.holds import Places
from koordlet.cluster.queue.trial import ClusterTrial
from koordlet.cluster.queue.waiters import Waiter


def find_places(trial: ClusterTrial, waiter: Waiter, names: Collection[str]) -> Places | None:
    """Return places for all the waiter's pods, or None. The trial is left as it is."""
    network = waiter.network
    if network and not waiter.anchors:
        return _under_few_switches(trial, waiter.pods, names, network)
    rings = list(network.nearest(names, waiter.anchors)) if network else [list(names)]
    return _first_fit(trial.fork(), waiter.pods, rings)


def by_kind(pods: Iterable[PodRecord]) -> list[list[PodRecord]]:
    """Group pods that are alike. The largest come first, because they are the hardest to place."""
    kinds: dict[object, list[PodRecord]] = {}
    for record in sorted(pods, key=_size, reverse=True):
        kinds.setdefault(record.kind, []).append(record)
    return list(kinds.values())


def _size(record: PodRecord) -> tuple[int, int, int]:
    demand = demand_of(record.pod.requirements.requests)
    return demand.percent, demand.cpu_millis, demand.memory_bytes


def _first_fit(
    trial: ClusterTrial, pods: Iterable[PodRecord], rings: list[list[str]]
) -> Places | None:
    """Fill nodes one after another: ring by ring, and within each as packing would."""
    for alike in by_kind(pods):
        requirements = alike[0].pod.requirements
        tiers = chain.from_iterable(trial.packer.tiers(requirements, ring) for ring in rings)
        for name in chain.from_iterable(tiers):
            while alike and trial.add(alike[0], name):
                alike.pop(0)
            if not alike:
                break
        else:
            return None
    return trial.places


def _under_few_switches(
    trial: ClusterTrial, pods: Sequence[PodRecord], names: Collection[str], network: GangNetwork
) -> Places | None:
    """Place the workers by the tree of switches, and then any others as near as they fit.

    The workers are the pods that want the most GPUs, or all if none wants any.
    """
    largest = max(pods, key=_size)
    workers = sorted((pod for pod in pods if _size(pod)[0] == _size(largest)[0]), key=_rank)
    others = [pod for pod in pods if _size(pod)[0] != _size(largest)[0]]
    if others and not _first_fit(trial.fork(), others, [list(names)]):
        return None
    slots = {
        name: trial.slots(largest, node, len(workers))
        for name in names
        if trial.fit(largest, node := trial.node(name))
    }
    while counts := network.distribute(len(workers), slots):
        trial.effort.checks += len(slots)
        attempt = trial.fork()
        unplaced = iter(workers)
        for name, count in counts.items():
            placed = sum(attempt.add(record, name) for record in islice(unplaced, count))
            if placed < count:  # its amounts promised more than its cards or CPUs hold
                slots[name] = placed
        if len(attempt.places) < len(workers):
            continue
        if places := _first_fit(attempt, others, list(network.nearest(names, counts))):
            return places
        slots[next(iter(counts))] -= 1  # which leaves room for the others, or moves the gang on
    return None


def _rank(record: PodRecord) -> tuple[bool, int, int, str]:
    """Order workers by their index, so that neighbours in a ring share a switch."""
    index = record.annotations.get(keys.GANG_NETWORK_INDEX, "").strip()
    is_numbered = index.isdecimal() and len(index) < 10
    name = record.pod.name
    return not is_numbered, int(index) if is_numbered else 0, len(name), name
