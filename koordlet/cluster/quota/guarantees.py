"""A quota's min as a guarantee: who may claim it, and whose pods are on borrowed room."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.cluster.cache.node_info import add_up
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.quota.forest import add_to
from koordlet.cluster.quota.manager import QuotaManager
from koordlet.cluster.quota.quota import BUILT_IN, Quota

_GPUS = frozenset(keys.ANY_GPU)
_NOTHING = Counter[str]()
_ByQuota = Mapping[str, Counter[str]]


@dataclass(frozen=True, slots=True)
class MinClaim:
    """What some pending pods want, all of it within their quota's min."""

    quota: str
    wanted: Mapping[str, int]


def claim_of(
    quota_manager: QuotaManager, records: Sequence[PodRecord], ahead: Iterable[PodRecord] = ()
) -> MinClaim | None:
    """`ahead` are pending pods that have room kept for them, and so have used up some of a min."""
    charges = [quota_manager.charge_for(record) for record in records]
    names = {charge.quota for charge in charges}
    if not quota_manager.args.guarantees_min or len(names) != 1:
        return None
    (name,) = names
    if name in BUILT_IN or quota_manager.forest.problem(name):
        return None
    if any(charge.forbidden for charge in charges):
        return None
    wanted = add_up(charge.amounts for charge in charges)
    quota = quota_manager.forest.lineage(name)[0]
    others = (quota_manager.charge_for(record) for record in ahead)
    kept = add_up(other.amounts for other in others if other.quota == name and not other.is_placed)
    in_all = {resource: amount + kept.get(resource, 0) for resource, amount in wanted.items()}
    return MinClaim(name, wanted) if _is_within_min(quota_manager, quota, in_all) else None


def _is_within_min(quota_manager: QuotaManager, quota: Quota, wanted: Mapping[str, int]) -> bool:
    used = quota_manager.forest.sums(quota.name).used
    guaranteed = {name for name in wanted if quota.min.get(name)} - {keys.PODS}
    if _GPUS & wanted.keys() and not _GPUS & guaranteed:  # a min of CPUs must not win GPUs
        return False
    return bool(guaranteed) and all(used[r] + wanted[r] <= quota.min[r] for r in guaranteed)


class Loans:
    """Tells which running pods are on room that a claim's quota has lent."""

    def __init__(
        self, quota_manager: QuotaManager, claim: MinClaim, leaving: Iterable[str]
    ) -> None:
        """`leaving` are the pods that have been evicted already."""
        self._quota_manager = quota_manager
        self._claim = claim
        self._owners = quota_manager.forest.lineage(claim.quota)
        self._leaving = self._with({}, leaving)

    def can_be_called_in(self, victims: Iterable[Sequence[str]]) -> bool:
        """Return whether each set of pods is still on borrowed room once those before it are gone.

        Of a gang, it is enough that one member is.
        """
        gone = self._leaving
        earlier: Sequence[str] = ()
        for uids in victims:
            gone = self._with(gone, earlier)
            if not any(self._is_borrowed(uid, gone) for uid in uids):
                return False
            earlier = uids
        return True

    def _with(self, gone: _ByQuota, uids: Iterable[str]) -> _ByQuota:
        """Add pods to the amounts that are gone from each quota."""
        gone = dict(gone)
        for charge in filter(None, map(self._quota_manager.charges.get, uids)):
            for quota in self._quota_manager.forest.lineage(charge.quota):
                gone[quota.name] = gone.get(quota.name, _NOTHING) + Counter(charge.amounts)
        return gone

    def _is_borrowed(self, uid: str, gone: _ByQuota) -> bool:
        """Below their common ancestor, its quotas must be over their min, and the owner's not."""
        quota_manager = self._quota_manager
        forest = quota_manager.forest
        charge = quota_manager.charges.get(uid)
        if not charge or charge.quota in (*BUILT_IN, self._claim.quota):
            return False
        if forest.problem(charge.quota):
            return False
        lineage = forest.lineage(charge.quota)
        common = {quota.name for quota in lineage} & {quota.name for quota in self._owners}
        contested = charge.amounts.keys() & self._claim.wanted.keys()
        return (
            bool(common)
            and all(
                _is_over_min(quota, self._used(quota, gone), contested)
                for quota in lineage
                if quota.name not in common
            )
            and all(
                _is_within_min(quota_manager, quota, self._claim.wanted)
                for quota in self._owners
                if quota.name not in common
            )
        )

    def _used(self, quota: Quota, gone: _ByQuota) -> Counter[str]:
        used = self._quota_manager.forest.sums(quota.name).used
        return used - gone[quota.name] if quota.name in gone else used


def is_guaranteed_against(quota_manager: QuotaManager, record: PodRecord, rival: PodRecord) -> bool:
    """Return whether a pod is within its quota's min, where another quota's must leave it."""
    charge = quota_manager.charge_for(record)
    names = {charge.quota, quota_manager.charge_for(rival).quota}
    if not quota_manager.args.guarantees_min or len(names) == 1 or not names.isdisjoint(BUILT_IN):
        return False
    forest = quota_manager.forest
    if forest.problem(charge.quota):
        return False
    used = Counter(forest.sums(charge.quota).used)
    if not charge.is_placed:
        add_to(used, charge.amounts, 1)
    return not _is_over_min(forest.lineage(charge.quota)[0], used, charge.amounts.keys())


def _is_over_min(quota: Quota, used: Counter[str], contested: Iterable[str]) -> bool:
    """Where GPUs are at stake, only they count. A min that names none of these counts as 0."""
    resources = _GPUS.intersection(contested) or set(contested) - {keys.PODS}
    named = resources & quota.min.keys()
    return any(used[name] > quota.min.get(name, 0) for name in named or resources)
