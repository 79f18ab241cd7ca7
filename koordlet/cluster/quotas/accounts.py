"""Which pod is charged to which quota, and whether one more may be."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from koordlet.api import keys
from koordlet.cluster.placing.config import QuotaArgs
from koordlet.cluster.placing.records import Record, unfile
from koordlet.cluster.quotas.forest import Forest, Sums, add_to
from koordlet.cluster.quotas.gpus import Cards, charged, format_figure
from koordlet.cluster.quotas.quota import Directory, Quota


@dataclass(frozen=True, slots=True)
class Charge:
    wish: tuple[str, str]  # the pod's label, and its namespace
    quota: str
    amounts: Mapping[str, int]
    is_firm: bool
    is_placed: bool  # it has a node, or the promise of one
    is_parked: bool = False  # it could not use a share now, so it asks for none
    trespass: str = ""  # why it may not name that quota. It then waits, and asks for no share


@dataclass(frozen=True, slots=True)
class Excess:
    quota: str
    resource: str
    wanted: int
    used: int
    limit: int
    bound: str  # what the limit is called

    def __str__(self) -> str:
        wanted, used, limit = (
            format_figure(self.resource, n) for n in (self.wanted, self.used, self.limit)
        )
        return f"{self.quota} uses {self.resource} {used} of its {self.bound} {limit}" + (
            f", and {wanted} more is wanted" * bool(self.wanted)
        )


@dataclass(frozen=True, slots=True, order=True)
class Earmark:
    """A quota's room is being freed for a gang, so pods below its priority may not take it."""

    priority: int
    gang: str


class Accounts:
    def __init__(self, args: QuotaArgs, trusted_namespaces: frozenset[str] = frozenset()) -> None:
        self.args = args
        self.directory = Directory(trusted_namespaces)
        self.cards = Cards()  # of the whole cluster
        self.forest = Forest(scales_floors=args.enable_min_quota_scale)
        self.charges: dict[str, Charge] = {}  # by the pod's UID
        self.revision = 0
        self._earmarks: Mapping[str, Earmark] = {}  # by quota
        self._members: dict[str, set[str]] = defaultdict(set)  # by quota
        self._wishers: dict[tuple[str, str], set[str]] = defaultdict(set)

    # --- Asking ---

    def members(self, name: str) -> Iterable[str]:
        return self._members.get(name, ())

    def charge_for(self, record: Record) -> Charge:
        if known := self.charges.get(record.uid):
            return known
        return self._new_charge(record, is_placed=False)

    def is_limited(self, record: Record) -> bool:
        quota = self.forest.quota((charge := self.charge_for(record)).quota)
        return bool(charge.trespass or (quota and (quota.max or quota.parent or quota.problem)))

    def limit(self, name: str) -> Mapping[str, int]:
        """What it may use now."""
        quota = self.forest.lineage(name)[0]
        return self.forest.runtime(name) if self.args.enable_runtime_quota else quota.max

    def cause_of_waiting(self, records: Sequence[Record]) -> str:
        """As `objection`, in words for the pods' owner."""
        trespasses = (self.charge_for(record).trespass for record in records)
        if trespass := next(filter(None, trespasses), ""):
            return trespass
        return (excess := self.objection(records)) and f"its quota is short: {excess}"

    def objection(self, records: Iterable[Record], freed: Iterable[str] = ()) -> str:
        """Why these pods cannot all be admitted, even with those of `freed` gone."""
        charges = []
        for record in records:
            charges.append(charge := self.charge_for(record))
            if charge.trespass:
                return charge.trespass
            mark = self._earmarks.get(charge.quota)
            if mark and record.pod.priority < mark.priority and not charge.is_placed:
                return f"{charge.quota} is making room for {mark.gang}"
        for name in {charge.quota for charge in charges}:
            if problem := self.forest.problem(name):
                return f"{name} has no share: {problem}"
            if self.forest.lineage(name)[0].is_parent:
                return f"{name} is a parent, and pods go in its children"
        return str(next(self.excesses(charges, freed), ""))

    def excesses(self, charges: Iterable[Charge], freed: Iterable[str] = ()) -> Iterator[Excess]:
        """A pod is held up only by the resources that it asks for."""
        wanted: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        gone: dict[str, Counter[str]] = defaultdict(Counter)
        for charge in charges:
            for name, bound in self._bounds(charge):
                add_to(wanted[name, bound], charge.amounts, not charge.is_placed)
        for charge in filter(None, map(self.charges.get, freed)):
            for quota in self.forest.lineage(charge.quota):
                add_to(gone[quota.name], charge.amounts, charge.is_placed)
        for (name, bound), amounts in wanted.items():
            quota = self.forest.lineage(name)[0]
            sums = self.forest.sums(name)
            limits: Mapping[str, int]
            if bound == "min":
                limits = dict.fromkeys(quota.max, 0) | dict(quota.min)
                used = sums.firm_used
                bound = "min, which holds non-preemptible pods, of"
            else:
                limits = quota.max if bound == "max" else self.forest.runtime(name)
                used = sums.used - gone[name]
            for resource, limit in limits.items():
                if resource in amounts and used[resource] + amounts[resource] > limit:
                    yield Excess(name, resource, amounts[resource], used[resource], limit, bound)

    def excess_after_growth(self, before: Charge, after: Charge) -> Excess | None:
        """For a running pod whose new charge is entered. Only what has grown can be too much."""
        growth = Counter(after.amounts) - Counter(before.amounts)
        excess = next(self.excesses([replace(after, amounts=growth)]), None)
        if not excess:
            return None
        wanted = growth[excess.resource]
        return replace(excess, wanted=wanted, used=excess.used - wanted)

    def _bounds(self, charge: Charge) -> Iterator[tuple[str, str]]:
        """An ancestor's max always holds, though a sibling has yet to give its loan back."""
        args = self.args
        for height, quota in enumerate(self.forest.lineage(charge.quota)):
            if quota.max:
                yield quota.name, "max"
                if args.enable_runtime_quota and (not height or args.enable_check_parent_quota):
                    yield quota.name, "runtime"
                if charge.is_firm and not height and (quota.parent or quota.min):
                    yield quota.name, "min"

    # --- Learning ---

    def set_pod(
        self,
        uid: str,
        record: Record | None,
        *,
        is_placed: bool = False,
        cards: Cards | None = None,
    ) -> None:
        """`cards` are its node's, if it has one."""
        counts = record and not record.is_finished and (is_placed or record.is_waiting)
        new = self._new_charge(record, is_placed, cards) if record and counts else None
        if new and (old := self.charges.get(uid)) and old.is_parked:
            new = replace(new, is_parked=not is_placed)
        self._enter(uid, new)

    def park(self, uids: Iterable[str], is_parked: bool) -> None:
        for uid in uids:
            if (charge := self.charges.get(uid)) and not charge.is_placed:
                self._enter(uid, replace(charge, is_parked=is_parked))

    def set_earmarks(self, earmarks: Mapping[str, Earmark]) -> None:
        self.revision += earmarks != self._earmarks
        self._earmarks = earmarks

    def set_quota(self, uid: str, quota: Quota | None) -> None:
        name = self.directory.put(uid, quota)
        old = self.forest.quota(name)
        new = self.directory.quotas.get(name)
        self.forest.set_quota(name, new)
        self.revision += 1
        if not (old and new and _audience(old) == _audience(new)):
            listed = {name}.union(*(one.namespaces for one in (old, new) if one))
            for label, namespace in list(self._wishers):
                if label == name or namespace in listed:
                    self._rehouse(label, namespace)

    def add_capacity(self, amounts: Mapping[str, int], sign: int) -> None:
        add_to(self.forest.capacity, amounts, sign)
        self.revision += 1

    def _rehouse(self, label: str, namespace: str) -> None:
        name = self.directory.name_for(label, namespace)
        objection = self.directory.objection(label, namespace)
        for uid in list(self._wishers[label, namespace]):
            trespass = "" if (old := self.charges[uid]).is_placed else objection
            self._enter(uid, replace(old, quota=name, trespass=trespass))

    def _new_charge(self, record: Record, is_placed: bool, cards: Cards | None = None) -> Charge:
        pod = record.pod
        wish = pod.labels.get(keys.QUOTA_NAME, ""), pod.namespace
        asked = charged(pod.demand.requests, cards or self.cards) | {keys.PODS: 1}
        spared = record.overhead if self.args.ignore_pod_overhead else {}
        amounts = {name: n - spared.get(name, 0) for name, n in asked.items() if n}
        name = self.directory.name_for(*wish)
        trespass = "" if is_placed else self.directory.objection(*wish)
        return Charge(wish, name, amounts, pod.is_firm, is_placed, trespass=trespass)

    def _enter(self, uid: str, new: Charge | None) -> None:
        if (old := self.charges.get(uid)) == new:
            return
        self.revision += 1
        if old:
            del self.charges[uid]
            unfile(self._members, old.quota, uid)
            unfile(self._wishers, old.wish, uid)
            self._post(old, -1)
        if new:
            self.charges[uid] = new
            self._members[new.quota].add(uid)
            self._wishers[new.wish].add(uid)
            self._post(new, 1)

    def _post(self, charge: Charge, sign: int) -> None:
        if charge.is_parked or charge.trespass:
            return
        nothing = Counter[str]()
        amounts = Counter(charge.amounts)
        used = amounts if charge.is_placed else nothing
        sums = Sums(used, used, amounts) if charge.is_firm else Sums(used, nothing, nothing)
        self.forest.charge(charge.quota, amounts, sums, sign)


def _audience(quota: Quota) -> tuple[object, ...]:
    return quota.namespace, quota.namespaces, quota.allowed_namespaces
