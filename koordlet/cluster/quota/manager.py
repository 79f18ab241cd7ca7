"""Charge each pod to its quota, and decide whether another pod may be admitted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from koordlet.api import keys
from koordlet.cluster.cache.pod_records import PodRecord, remove_from_index
from koordlet.cluster.config import QuotaArgs
from koordlet.cluster.quota.claims import ClaimAccounts
from koordlet.cluster.quota.directory import QuotaDirectory
from koordlet.cluster.quota.forest import QuotaForest, QuotaSums, add_to
from koordlet.cluster.quota.gpus import GpuKinds, charged, format_figure
from koordlet.cluster.quota.quota import Quota


@dataclass(frozen=True, slots=True)
class QuotaCharge:
    label_and_namespace: tuple[str, str]
    quota: str
    amounts: Mapping[str, int]
    is_non_preemptible: bool
    is_placed: bool  # it is bound or assumed
    is_parked: bool = False  # it cannot start now, so it is left out of the request
    forbidden: str = ""  # why it may not name that quota; it is then left out of the request


@dataclass(frozen=True, slots=True)
class QuotaExcess:
    quota: str
    resource: str
    wanted: int
    used: int
    limit: int
    bound: str  # what the limit is called

    def __str__(self) -> str:
        wanted = format_figure(self.resource, self.wanted)
        used = format_figure(self.resource, self.used)
        limit = format_figure(self.resource, self.limit)
        text = f"{self.quota} uses {self.resource} {used} of its {self.bound} {limit}"
        return f"{text}, and {wanted} more is wanted" if self.wanted else text


@dataclass(frozen=True, slots=True, order=True)
class Earmark:
    """Marks a quota that is being freed for a gang. Pods of a lower priority may not use it."""

    priority: int
    gang: str


class QuotaManager:
    def __init__(self, args: QuotaArgs, trusted_namespaces: frozenset[str] = frozenset()) -> None:
        self.args = args
        self.directory = QuotaDirectory(trusted_namespaces)
        self.cards = GpuKinds()  # of the whole cluster
        self.claims = ClaimAccounts()
        self.forest = QuotaForest(scales_floors=args.enable_min_quota_scale)
        self.charges: dict[str, QuotaCharge] = {}  # by the pod's UID
        self.revision = 0
        self._earmarks: Mapping[str, Earmark] = {}  # by quota
        self._members: dict[str, set[str]] = defaultdict(set)  # by quota
        self._pods_by_label: dict[tuple[str, str], set[str]] = defaultdict(set)

    # --- Reading ---

    def members(self, name: str) -> Iterable[str]:
        return self._members.get(name, ())

    def charge_for(self, record: PodRecord) -> QuotaCharge:
        if known := self.charges.get(record.uid):
            return known
        return self._new_charge(record, is_placed=False)

    def is_limited(self, record: PodRecord) -> bool:
        """Return whether a pod's quota could ever hold it back."""
        quota = self.forest.quota((charge := self.charge_for(record)).quota)
        return bool(charge.forbidden or (quota and (quota.max or quota.parent or quota.problem)))

    def limit(self, name: str) -> Mapping[str, int]:
        """Return what a quota may use now."""
        quota = self.forest.lineage(name)[0]
        return self.forest.runtime(name) if self.args.enable_runtime_quota else quota.max

    def cause_of_waiting(self, records: Sequence[PodRecord]) -> str:
        """Return the `objection`, worded for the pods' owner."""
        reasons = (self.charge_for(r).forbidden or self._uncounted(r) for r in records)
        if forbidden := next(filter(None, reasons), ""):
            return forbidden
        excess = self.objection(records)
        return f"its quota is short: {excess}" if excess else ""

    def objection(self, records: Iterable[PodRecord], freed: Iterable[str] = ()) -> str:
        """Return why these pods cannot all be admitted, even with those of `freed` gone, or ""."""
        charges = []
        for record in records:
            charges.append(charge := self.charge_for(record))
            if reason := charge.forbidden or self._uncounted(record):
                return reason
            mark = self._earmarks.get(charge.quota)
            if mark and record.pod.priority < mark.priority and not charge.is_placed:
                return f"{charge.quota} is making room for {mark.gang}"
        for name in {charge.quota for charge in charges}:
            if problem := self.forest.problem(name):
                return f"{name} has no share: {problem}"
            if self.forest.lineage(name)[0].is_parent:
                return f"{name} is a parent, and pods go in its children"
        return str(next(self.excesses(charges, freed), ""))

    def _uncounted(self, record: PodRecord) -> str:
        """The scheduler may hear of a claim before we do. Until then its devices would be free."""
        if (name := self.claims.missing(record)) and self.is_limited(record):
            return f"its quota cannot count the ResourceClaim {name}, which has not been seen yet"
        return ""

    def excesses(
        self, charges: Iterable[QuotaCharge], freed: Iterable[str] = ()
    ) -> Iterator[QuotaExcess]:
        """Yield each limit that the charges would exceed. Only requested resources are checked."""
        wanted: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        gone: dict[str, Counter[str]] = defaultdict(Counter)
        for charge in charges:
            for name, bound in self._bounds(charge):
                add_to(wanted[name, bound], charge.amounts, 0 if charge.is_placed else 1)
        for charge in filter(None, map(self.charges.get, freed)):
            for quota in self.forest.lineage(charge.quota):
                if charge.is_placed:
                    add_to(gone[quota.name], charge.amounts, 1)
        for (name, bound), amounts in wanted.items():
            quota = self.forest.lineage(name)[0]
            sums = self.forest.sums(name)
            limits: Mapping[str, int]
            if bound == "min":
                limits = dict.fromkeys(quota.max, 0) | dict(quota.min)
                used = sums.non_preemptible_used
                bound = "min, which holds non-preemptible pods, of"
            else:
                limits = quota.max if bound == "max" else self.forest.runtime(name)
                used = sums.used - gone[name]
            for resource, limit in limits.items():
                if resource in amounts and used[resource] + amounts[resource] > limit:
                    yield QuotaExcess(
                        name, resource, amounts[resource], used[resource], limit, bound
                    )

    def excess_after_growth(self, before: QuotaCharge, after: QuotaCharge) -> QuotaExcess | None:
        """Return the limit that a resize exceeds, if any, in the resources that grew.

        The pod's new charge must have been set already.
        """
        growth = Counter(after.amounts) - Counter(before.amounts)
        excess = next(self.excesses([replace(after, amounts=growth)]), None)
        if not excess:
            return None
        wanted = growth[excess.resource]
        return replace(excess, wanted=wanted, used=excess.used - wanted)

    def _bounds(self, charge: QuotaCharge) -> Iterator[tuple[str, str]]:
        """Yield each quota and limit that applies to a charge.

        An ancestor's max always applies, even while a sibling has yet to return what it borrowed.
        """
        args = self.args
        for height, quota in enumerate(self.forest.lineage(charge.quota)):
            if quota.max:
                yield quota.name, "max"
                if args.enable_runtime_quota and (not height or args.enable_check_parent_quota):
                    yield quota.name, "runtime"
                if charge.is_non_preemptible and not height and (quota.parent or quota.min):
                    yield quota.name, "min"

    # --- Updates ---

    def set_pod(
        self,
        uid: str,
        record: PodRecord | None,
        *,
        is_placed: bool = False,
        cards: GpuKinds | None = None,
    ) -> None:
        """Charge a pod, or stop charging it. `cards` are those of its node, if it has one."""
        counts = record and not record.is_finished and (is_placed or record.is_waiting)
        new = self._new_charge(record, is_placed, cards) if record and counts else None
        if new and (old := self.charges.get(uid)) and old.is_parked:
            new = replace(new, is_parked=not is_placed)
        self._set_charge(uid, new)

    def park(self, uids: Iterable[str], is_parked: bool) -> None:
        """Leave pending pods out of their quotas' requests, or count them again."""
        for uid in uids:
            if (charge := self.charges.get(uid)) and not charge.is_placed:
                self._set_charge(uid, replace(charge, is_parked=is_parked))

    def set_earmarks(self, earmarks: Mapping[str, Earmark]) -> None:
        if earmarks != self._earmarks:
            self.revision += 1
        self._earmarks = earmarks

    def set_quota(self, uid: str, quota: Quota | None) -> None:
        name = self.directory.put(uid, quota)
        old = self.forest.quota(name)
        new = self.directory.quotas.get(name)
        self.forest.set_quota(name, new)
        self.revision += 1
        if not (old and new and _namespaces_of(old) == _namespaces_of(new)):
            listed = {name}.union(*(version.namespaces for version in (old, new) if version))
            for label, namespace in list(self._pods_by_label):
                if label == name or namespace in listed:
                    self._reassign(label, namespace)

    def add_capacity(self, amounts: Mapping[str, int], sign: int) -> None:
        add_to(self.forest.capacity, amounts, sign)
        self.revision += 1

    def _reassign(self, label: str, namespace: str) -> None:
        name = self.directory.name_for(label, namespace)
        objection = self.directory.objection(label, namespace)
        for uid in list(self._pods_by_label[label, namespace]):
            forbidden = "" if (old := self.charges[uid]).is_placed else objection
            self._set_charge(uid, replace(old, quota=name, forbidden=forbidden))

    def _new_charge(
        self, record: PodRecord, is_placed: bool, cards: GpuKinds | None = None
    ) -> QuotaCharge:
        pod = record.pod
        label_and_namespace = pod.labels.get(keys.QUOTA_NAME, ""), pod.namespace
        requested = charged(self.claims.requests_of(record), cards or self.cards) | {keys.PODS: 1}
        spared = record.overhead if self.args.ignore_pod_overhead else {}
        amounts = {name: n - spared.get(name, 0) for name, n in requested.items() if n}
        name = self.directory.name_for(*label_and_namespace)
        forbidden = "" if is_placed else self.directory.objection(*label_and_namespace)
        return QuotaCharge(
            label_and_namespace,
            name,
            amounts,
            pod.is_non_preemptible,
            is_placed,
            forbidden=forbidden,
        )

    def _set_charge(self, uid: str, new: QuotaCharge | None) -> None:
        if (old := self.charges.get(uid)) == new:
            return
        self.revision += 1
        if old:
            del self.charges[uid]
            remove_from_index(self._members, old.quota, uid)
            remove_from_index(self._pods_by_label, old.label_and_namespace, uid)
            self._add_to_forest(old, -1)
        if new:
            self.charges[uid] = new
            self._members[new.quota].add(uid)
            self._pods_by_label[new.label_and_namespace].add(uid)
            self._add_to_forest(new, 1)

    def _add_to_forest(self, charge: QuotaCharge, sign: int) -> None:
        if charge.is_parked or charge.forbidden:
            return
        nothing = Counter[str]()
        amounts = Counter(charge.amounts)
        used = amounts if charge.is_placed else nothing
        sums = (
            QuotaSums(used, used, amounts)
            if charge.is_non_preemptible
            else QuotaSums(used, nothing, nothing)
        )
        self.forest.charge(charge.quota, amounts, sums, sign)


def _namespaces_of(quota: Quota) -> tuple[object, ...]:
    return quota.namespace, quota.namespaces, quota.allowed_namespaces
