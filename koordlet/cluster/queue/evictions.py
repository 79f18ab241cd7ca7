"""Choose the pods to evict for a waiter: to reclaim its quota's min, or by priority."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.queue.clearing import Clearing, Victim, cheapest_clearing, total_cost
from koordlet.cluster.queue.holds import HoldKind
from koordlet.cluster.queue.line import WaitingLine
from koordlet.cluster.queue.prices import EvictionPrices
from koordlet.cluster.queue.waiters import Waiter
from koordlet.cluster.quota import guarantees
from koordlet.model.pod import CRITICAL_PRIORITY

_MOST_AMENDED = 10  # nodes
_RECORDS_A_CHECK = 20


@dataclass(frozen=True, slots=True)
class Eviction:
    clearing: Clearing
    reason: str  # of the victims' Events
    why: str
    is_dry_run: bool = False


class EvictionPlanner:
    """`evicting` are pods that have been evicted, and `spared` those that cannot be now."""

    def __init__(
        self, line: WaitingLine, evicting: Collection[str] = (), spared: Collection[str] = ()
    ) -> None:
        self._line = line
        self._cache = line.cache
        self._quota_manager = line.quota_manager
        self._evicting = evicting
        self._spared = spared

    def is_entitled(self, waiter: Waiter) -> bool:
        """Return whether pods might be evicted for a waiter. It is quick, and searches nothing."""
        return bool(self._claim_of(waiter)) or self._may_preempt(waiter)

    def plan(self, waiter: Waiter, names: Collection[str]) -> Eviction | None:
        """Return what to evict from these nodes for a waiter, if anything would let it in."""
        if (claim := self._claim_of(waiter)) and (clearing := self._reclaim(waiter, claim, names)):
            why = f"to give the quota {claim.quota} its min, for {waiter.title}"
            return Eviction(clearing, "LoanTakenBack", why, self._quota_manager.args.dry_run)
        if self._may_preempt(waiter) and (clearing := self._preempt(waiter, names)):
            return Eviction(clearing, "Preempted", f"to make room for {waiter.title}")
        return None

    # --- A quota's min ---

    def _claim_of(self, waiter: Waiter) -> guarantees.MinClaim | None:
        if self._cache.now_s < waiter.since_s + self._quota_manager.args.guarantee_delay_s:
            return None
        return guarantees.claim_of(self._quota_manager, waiter.pods, self._assured_beside(waiter))

    def _assured_beside(self, waiter: Waiter) -> list[PodRecord]:
        return self._line.holds.assured_pods(waiter, self._quota_manager)

    def _reclaim(
        self, waiter: Waiter, claim: guarantees.MinClaim, names: Collection[str]
    ) -> Clearing | None:
        line = self._line
        loans = guarantees.Loans(self._quota_manager, claim, self._evicting)

        def may_go(members: list[PodRecord]) -> bool:
            is_allowed = self._are_below(members, CRITICAL_PRIORITY)
            return is_allowed and loans.can_be_called_in([[member.uid for member in members]])

        def approves(victims: Sequence[Victim]) -> bool:
            smallest_first = sorted(victims, key=lambda victim: victim.cost.size)
            return loans.can_be_called_in(v.uids for v in smallest_first if not v.is_leaving)

        price = self._prices(may_go)
        # What is owed comes before the room that a borrower is gathering.
        trial = line.trial(line.holds.only(lambda hold: hold.kind is not HoldKind.GATHERING))
        if not (clearing := cheapest_clearing(trial, waiter, names, price, approves)):
            return None
        victims = list(clearing.victims)
        for extra in self._over_a_parents_max(waiter, victims, price):
            if not self._quota_objection(waiter, victims):
                break
            if extra not in victims and approves([*victims, extra]):
                victims.append(extra)
        is_held = any(
            hold.waiter.key != waiter.key
            for name in clearing.places.values()
            for hold in line.holds.by_node.get(name, ())
        )
        if self._quota_objection(waiter, victims) or not (victims or is_held):
            return None
        return Clearing(victims, clearing.places)

    def _quota_objection(self, waiter: Waiter, victims: Sequence[Victim]) -> str:
        return self._quota_manager.objection(*self._coming_and_going(waiter, victims))

    def _coming_and_going(
        self, waiter: Waiter, victims: Sequence[Victim]
    ) -> tuple[list[PodRecord], set[str]]:
        """Return the pods that its quotas must hold, and the UIDs of those that will have left."""
        freed = {*self._evicting, *(uid for victim in victims for uid in victim.uids)}
        return [*self._assured_beside(waiter), *waiter.pods], freed

    def _over_a_parents_max(
        self, waiter: Waiter, victims: Sequence[Victim], price: EvictionPrices
    ) -> list[Victim]:
        """Return the borrowers that fill a quota above the waiter's, the cheapest first."""
        quota_manager = self._quota_manager
        coming, freed = self._coming_and_going(waiter, victims)
        excesses = list(quota_manager.excesses(map(quota_manager.charge_for, coming), freed))
        found = set()
        for uid, charge in quota_manager.charges.items() if excesses else ():
            above = {quota.name for quota in quota_manager.forest.lineage(charge.quota)}
            helps = any(e.quota in above and e.resource in charge.amounts for e in excesses)
            if helps and charge.is_placed and (victim := price(self._line.records[uid].pod)):
                found.add(victim)
        return sorted(found, key=lambda victim: (victim.cost, victim.pods[0].title))

    # --- Priority ---

    def _may_preempt(self, waiter: Waiter) -> bool:
        """kube-scheduler preempts for a lone pod, unless a gang must go, or pods that gave way."""
        line = self._line
        if not (line.gang_cache.args.enable_preemption and waiter.may_preempt) or waiter.obstacle:
            return False
        is_ours = waiter.group or waiter.key in line.preemptors or line.holds.get(waiter.key)
        return bool(is_ours) and self._lowest_priority < waiter.priority

    @cached_property
    def _lowest_priority(self) -> float:
        """Usually no pod runs that has a lower priority, and then there is no need to search."""
        records = self._line.records.values()
        self._line.effort.checks += len(records) // _RECORDS_A_CHECK
        return min((r.pod.priority for r in records if r.pod.node), default=math.inf)

    def _preempt(self, waiter: Waiter, names: Collection[str]) -> Clearing | None:
        line = self._line
        hold = line.holds.get(waiter.key)
        is_any_victim = bool(waiter.group or waiter.key in line.preemptors or not hold)
        if not is_any_victim and waiter.pods[0].nominated:
            return None

        def may_go(members: list[PodRecord]) -> bool:
            # Timestamps have whole seconds.
            came_since = hold and members[0].pod.scheduled_s >= int(hold.since_s)
            gave_way = came_since and line.gives_way(members[0], waiter)
            return bool(is_any_victim or gave_way) and self._are_outranked(members, waiter)

        if hold and not is_any_victim:
            names = hold.pods_by_node.keys() & names
        clearing = cheapest_clearing(line.trial_for(waiter), waiter, names, self._prices(may_go))
        if not (clearing and clearing.to_evict) or self._quota_objection(waiter, clearing.victims):
            return None
        return clearing

    def amend(self, record: PodRecord, proposed: Mapping[str, Sequence[str]]) -> Clearing | None:
        """Return the cheapest victims for a lone pod, on the nodes where kube-scheduler found some.

        `proposed` has its victims' UIDs, by node.
        """
        line = self._line
        waiter = line.lone(record)
        takes_gangs = line.gang_cache.args.enable_preemption
        price = self._prices(
            lambda pods: (takes_gangs or len(pods) == 1) and self._are_outranked(pods, waiter)
        )
        trial = line.trial_for(waiter)
        names = sorted(filter(self._cache.properties, proposed))
        if not record.has_pod_rules:
            clearing = cheapest_clearing(trial, waiter, names, price)
            if not clearing or clearing.victims:
                return clearing

        # Its victims may be needed for rules that we do not know, so we can only add to them.
        theirs = {}
        for name in names:
            pods = trial.node(name).pods
            victims = {price(pods[uid].pod) for uid in proposed[name] if uid in pods}
            if victims and None not in victims:
                theirs[name] = list(filter(None, victims))
        options = []
        for name in islice(sorted(theirs, key=lambda n: total_cost(theirs[n])), _MOST_AMENDED):
            cleared = trial.fork()
            cleared.remove(uid for victim in theirs[name] for uid in victim.uids)
            if more := cheapest_clearing(cleared, waiter, [name], price):
                options.append(Clearing([*theirs[name], *more.victims], more.places))
        return min(options, key=lambda option: total_cost(option.victims), default=None)

    def _are_outranked(self, members: list[PodRecord], waiter: Waiter) -> bool:
        rival = waiter.pods[0]
        gang_cache = self._line.gang_cache
        is_own = gang_cache.of(rival) and any(
            gang_cache.of(member) is gang_cache.of(rival) for member in members
        )
        return (
            self._are_below(members, min(waiter.priority, CRITICAL_PRIORITY))
            and not is_own
            and not guarantees.is_guaranteed_against(self._quota_manager, members[0], rival)
        )

    def _are_below(self, members: list[PodRecord], priority: int) -> bool:
        return all(m.pod.priority < priority and m.uid not in self._spared for m in members)

    def _prices(self, may_go: Callable[[list[PodRecord]], bool]) -> EvictionPrices:
        line = self._line
        return EvictionPrices(line.records, line.gang_cache, line.budgets, may_go, self._evicting)
