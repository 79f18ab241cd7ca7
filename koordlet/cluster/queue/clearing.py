"""Find the cheapest pods whose leaving would let a waiter in.

Gathering, preemption, reclaiming and defragmenting all search this way. Each has its own prices.
"""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from koordlet.cluster.cache.node_info import NodeInfo, add_up
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.queue.holds import Places
from koordlet.cluster.queue.placement import by_kind, find_places
from koordlet.cluster.queue.trial import ClusterTrial
from koordlet.cluster.queue.waiters import Waiter

_MOST_COMPARED = 20  # nodes that are searched exactly for a pod, once one will do
_MOST_TRIED = 200
_MOST_DOMAINS = 8
_ENOUGH_NODES = 100  # with victims, beyond one for each pod; kube-scheduler samples as many
_CHECKS_A_PRICE = 6


class Cost(NamedTuple):
    priority: float = -math.inf  # of the most important victim, which counts before all else
    size: float = 0


@dataclass(frozen=True, slots=True, eq=False)
class Victim:
    """A lone pod, or all the running pods of a gang group."""

    pods: tuple[PodInfo, ...]
    cost: Cost
    is_leaving: bool = False  # it need not be evicted
    is_gang: bool = False

    @property
    def uids(self) -> list[str]:
        return [pod.uid for pod in self.pods]


Price = Callable[[PodInfo], Victim | None]  # None for a pod that must stay
Approval = Callable[[Sequence[Victim]], bool]  # of a whole set of victims


@dataclass(frozen=True, slots=True)
class Clearing:
    victims: Sequence[Victim]
    places: Places  # of the waiter's pods, once those have left

    @property
    def to_evict(self) -> list[PodInfo]:
        return [pod for victim in self.victims if not victim.is_leaving for pod in victim.pods]


def total_cost(victims: Collection[Victim]) -> Cost:
    highest = max((victim.cost.priority for victim in victims), default=-math.inf)
    return Cost(highest, sum(victim.cost.size for victim in victims))


def cheapest_clearing(
    trial: ClusterTrial,
    waiter: Waiter,
    names: Collection[str],
    price: Price,
    approves: Approval = lambda victims: True,
) -> Clearing | None:
    """Return the cheapest victims that let all the waiter's pods in. The trial is left as it is."""
    if not (network := waiter.network):
        return _Search(trial.fork(), price, approves).run(waiter.pods, names)
    allowed = chain.from_iterable(network.nearest(names, waiter.anchors))
    domains = network.domains(allowed)
    survey = _Search(trial, price, approves)
    domains.sort(key=lambda domain: survey.rough_cost(waiter.pods, domain))
    for domain in domains[:_MOST_DOMAINS]:
        if clearing := _Search(trial.fork(), price, approves).run(waiter.pods, domain):
            cleared = trial.fork()
            cleared.remove(uid for victim in clearing.victims for uid in victim.uids)
            if places := find_places(cleared, waiter, domain):
                return Clearing(clearing.victims, places)
    return None


@dataclass(order=True, slots=True)
class _Option:
    """The victims for one pod on one node. At first they are only estimated, from amounts."""

    cost: Cost
    is_estimate: bool
    name: str
    node: NodeInfo = field(compare=False)
    victims: list[Victim] = field(compare=False)


class _Search:
    def __init__(self, trial: ClusterTrial, price: Price, approves: Approval) -> None:
        self._trial = trial
        self._price = price
        self._approves = approves
        self._victims: list[Victim] = []

    def run(self, pods: Sequence[PodRecord], names: Collection[str]) -> Clearing | None:
        """Place the pods one by one, each where that adds the least to the cost."""
        trial = self._trial
        allowed = set(names)
        for alike in by_kind(pods):
            options = self._sample(alike, names)
            for record in alike:
                if not (best := self._cheapest(record, options)):
                    return None
                self._victims += best.victims
                changed = trial.remove(uid for victim in best.victims for uid in victim.uids)
                if not trial.add(record, best.name):
                    return None
                for option in self._estimates(record, changed & allowed | {best.name}):
                    heapq.heappush(options, option)
        return Clearing(self._victims, trial.places)

    def rough_cost(self, pods: Sequence[PodRecord], names: Collection[str]) -> tuple[int, Cost]:
        """Return a sort key for a set of nodes, as if each took one of the largest pods."""
        largest = by_kind(pods)[0]
        cheapest = self._sample(largest, names)[: len(largest)]
        victims = {victim for option in cheapest for victim in option.victims}
        return len(largest) - len(cheapest), total_cost(victims)

    def _sample(self, alike: Sequence[PodRecord], names: Collection[str]) -> list[_Option]:
        """Return estimates in order. Of many nodes, only those that lack the least are priced."""
        requests = alike[0].pod.requirements.requests.items()

        def lack(name: str) -> float:
            free = self._trial.node(name).free
            return sum(max(1 - free[r] / amount, 0) for r, amount in requests if r in free)

        self._trial.effort.checks += len(names)
        wanted = _ENOUGH_NODES + len(alike)
        options = []
        for option in self._estimates(alike[0], sorted(sorted(names), key=lack)):
            options.append(option)
            wanted -= not any(victim.is_gang for victim in option.victims)
            if not wanted:
                break
        return sorted(options)

    def _cheapest(self, record: PodRecord, options: list[_Option]) -> _Option | None:
        """Pop the best option from a heap, and make estimates exact as they come to the top."""
        exact: list[_Option] = []
        for _ in range(_MOST_TRIED):
            while options and options[0].node is not self._trial.node(options[0].name):
                heapq.heappop(options)  # its node has changed, and has a newer option
            is_settled = exact and options and min(exact).cost <= options[0].cost
            if not options or is_settled or len(exact) >= _MOST_COMPARED:
                break
            option = heapq.heappop(options)
            victims = self._exactly(record, option) if option.is_estimate else option.victims
            if victims is not None and self._approves([*self._victims, *victims]):
                exact.append(_Option(total_cost(victims), False, option.name, option.node, victims))
        exact.sort()
        for runner_up in exact[1:]:
            heapq.heappush(options, runner_up)
        return exact[0] if exact else None

    # --- One node ---

    def _removable(self, node: NodeInfo) -> dict[Victim, list[str]]:
        """Return the possible victims on a node, each with its pods that are there."""
        self._trial.effort.checks += _CHECKS_A_PRICE * len(node.pods)
        victims: dict[Victim, list[str]] = {}
        for uid, placed_pod in node.pods.items():
            if uid not in self._trial.places and (victim := self._price(placed_pod.pod)):
                victims.setdefault(victim, []).append(uid)
        return victims

    def _estimates(self, record: PodRecord, names: Iterable[str]) -> Iterable[_Option]:
        requests = record.pod.requirements.requests
        for node in map(self._trial.node, names):
            properties = node.properties
            allocatable = properties.allocatable
            if record.constraints.objection(properties.name, properties.labels, properties.taints):
                continue
            if any(amount > allocatable.get(name, amount) for name, amount in requests.items()):
                continue
            if (victims := self._by_amounts(requests, node)) is not None:
                yield _Option(total_cost(victims), True, properties.name, node, victims)

    def _by_amounts(self, requests: Mapping[str, int], node: NodeInfo) -> list[Victim] | None:
        """Take all victims, and spare each that can be, the dearest first. Or take just one."""
        free = node.free
        short = {name: n - free[name] for name, n in requests.items() if n > free.get(name, n)}
        if not short:
            return []
        gives = {
            victim: add_up(node.pods[uid].pod.requirements.requests for uid in uids)
            for victim, uids in self._removable(node).items()
        }
        in_all = add_up(gives.values())
        spare = {name: in_all.get(name, 0) - amount for name, amount in short.items()}
        if min(spare.values()) < 0:
            return None
        needed = []
        alone = []
        for victim in sorted(gives, key=lambda victim: victim.cost, reverse=True):
            amounts = {name: gives[victim].get(name, 0) for name in short}
            if all(amounts[name] >= short[name] for name in short):
                alone.append([victim])
            if all(amounts[name] <= spare[name] for name in short):
                spare = {name: spare[name] - amounts[name] for name in short}
            else:
                needed.append(victim)
        return min([needed, *alone], key=total_cost)

    def _exactly(self, record: PodRecord, estimate: _Option) -> list[Victim] | None:
        """Return the victims, taking account of particular cards and CPUs."""
        node = estimate.node
        removable = self._removable(node)

        def suffice(victims: Iterable[Victim]) -> bool:
            gone = {uid for victim in victims for uid in removable[victim]}
            return bool(self._trial.fit(record, node.without(gone) if gone else node))

        if suffice(estimate.victims):
            return estimate.victims
        victims = [
            victim
            for victim, uids in removable.items()
            if victim in estimate.victims or any(node.pods[uid].allocation for uid in uids)
        ]
        if not suffice(victims):
            victims = list(removable)
            if not suffice(victims):
                return None
        for victim in _dearest_cards_first(victims, removable, node):
            if suffice(rest := [other for other in victims if other is not victim]):
                victims = rest
        return victims


def _dearest_cards_first(
    victims: list[Victim], removable: Mapping[Victim, list[str]], node: NodeInfo
) -> list[Victim]:
    """Order victims for sparing. A card's stay together, as it may be of use only if emptied."""
    cards = {
        victim: [
            grant.id
            for uid in removable[victim]
            if (allocation := node.pods[uid].allocation)
            for grant in allocation.devices
        ]
        for victim in victims
    }
    holders: dict[str, set[Victim]] = {}
    for victim, ids in cards.items():
        for card in ids:
            holders.setdefault(card, set()).add(victim)

    def dearness(victim: Victim) -> tuple[Cost, str, Cost]:
        by_card = ((total_cost(holders[card]), card) for card in cards[victim])
        return *max(by_card, default=(victim.cost, "")), victim.cost

    return sorted(victims, key=dearness, reverse=True)
