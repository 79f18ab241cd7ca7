"""The quota trees, with their sums.

A change is added along one path upwards. Runtimes are computed only when asked for, along one path
downwards. Each parent caches its children's until their bids or its own runtime change.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from koordlet.cluster.quota.quota import BUILT_IN, DEEPEST, DEFAULT, ROOT, SYSTEM, Quota
from koordlet.cluster.quota.sharing import Bid, SharePool

Amounts = Mapping[str, int]


@dataclass(slots=True)
class QuotaSums:
    """Sums over the pods of a quota and of its descendants."""

    used: Counter[str] = field(default_factory=Counter)
    non_preemptible_used: Counter[str] = field(default_factory=Counter)  # by non-preemptible pods
    non_preemptible_requested: Counter[str] = field(default_factory=Counter)

    def add(self, other: "QuotaSums", sign: int) -> None:
        add_to(self.used, other.used, sign)
        add_to(self.non_preemptible_used, other.non_preemptible_used, sign)
        add_to(self.non_preemptible_requested, other.non_preemptible_requested, sign)


def add_to(total: Counter[str], amounts: Amounts, sign: int) -> None:
    for name, amount in amounts.items():
        total[name] += sign * amount


@dataclass(slots=True, eq=False)
class _Branch:
    name: str
    quota: Quota | None = None  # None while it is only named as a parent
    parent: "_Branch | None" = None
    children: int = 0
    sums: QuotaSums = field(default_factory=QuotaSums)
    # Requested by its pods, and in its children's bids.
    requested: Counter[str] = field(default_factory=Counter)
    pools: dict[str, SharePool] = field(default_factory=dict)  # its children's bids, by resource

    def upwards(self) -> Iterator["_Branch"]:
        branch: _Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    def bid(self, resource: str) -> Bid:
        assert self.quota
        quota = self.quota
        most = self.quota.max[resource]
        floor = min(quota.min.get(resource, 0), most)
        request = max(self.requested[resource], 0 if quota.lends else floor)
        return Bid(floor, min(request, most), quota.weights.get(resource, most))


class QuotaForest:
    def __init__(self, *, scales_floors: bool = True) -> None:
        self.capacity: Counter[str] = Counter()  # of all nodes
        self._scales_floors = scales_floors
        self._branches = {name: _Branch(name, _built_in(name)) for name in BUILT_IN}
        self._set_apart: Counter[str] = Counter()  # for the trees of profiles
        self._looped: set[str] = set()  # quotas that would be their own ancestors

    # --- Reading ---

    def quota(self, name: str) -> Quota | None:
        return branch.quota if (branch := self._branches.get(name)) else None

    def lineage(self, name: str) -> list[Quota]:
        return [branch.quota for branch in self._branches[name].upwards() if branch.quota]

    def sums(self, name: str) -> QuotaSums:
        return self._branches[name].sums

    def requested(self, name: str) -> Amounts:
        return self._branches[name].requested

    def problem(self, name: str) -> str:
        """Return why a quota has no runtime, or ""."""
        for depth, branch in enumerate(self._branches[name].upwards()):
            if not branch.quota:
                return f"the quota {branch.name} above it does not exist"
            if branch.quota.problem:
                return f"{branch.name} is malformed: {branch.quota.problem}"
            if branch.name in self._looped:
                return f"{branch.name} is its own ancestor"
            if depth > DEEPEST:
                return f"it is more than {DEEPEST} levels deep"
        return ""

    def runtime(self, name: str) -> dict[str, int]:
        """Return a quota's runtime, for each resource that it limits. It must have no `problem`."""
        branch = self._branches[name]
        assert branch.quota
        names = self.capacity if name == ROOT else branch.quota.max
        return {resource: self._runtime(branch, resource) for resource in names}

    def _runtime(self, branch: _Branch, resource: str) -> int:
        quota = branch.quota
        parent = branch.parent
        assert quota
        if branch.name == ROOT:
            others = sum(self.sums(name).used[resource] for name in (SYSTEM, DEFAULT))
            return max(self.capacity[resource] - self._set_apart[resource] - others, 0)
        if resource not in quota.max:  # only for a child that names more than its parent does
            return branch.requested[resource]
        if not parent:
            most = quota.max[resource]
            return most if quota.total is None else min(quota.total.get(resource, 0), most)
        return parent.pools[resource].share(branch.name, self._runtime(parent, resource))

    # --- Updates ---

    def charge(self, name: str, requested: Amounts, sums: QuotaSums, sign: int) -> None:
        """Add a pod's amounts to a quota, or with a sign of -1 take them away."""
        branch = self._branches[name]
        add_to(branch.requested, requested, sign)
        for ancestor in branch.upwards():
            ancestor.sums.add(sums, sign)
        self._bid_upwards(branch)
        self._prune(branch)

    def set_quota(self, name: str, quota: Quota | None) -> None:
        branch = self._branches.setdefault(name, _Branch(name))
        quota = quota or (_built_in(name) if name in BUILT_IN else None)
        if quota == branch.quota:
            branch.quota = quota
            return
        for version, sign in ((branch.quota, -1), (quota, 1)):
            if version and version.is_set_apart:
                add_to(self._set_apart, version.total or {}, sign)
        self._detach(branch)
        branch.quota = quota
        for waiting in (name, *self._looped):
            self._attach(self._branches[waiting])
        self._prune(branch)

    def _detach(self, branch: _Branch) -> None:
        self._looped.discard(branch.name)
        if not (parent := branch.parent):
            return
        for resource in list(parent.pools):
            self._place_bid(parent, branch.name, resource, None)
        for ancestor in parent.upwards():
            ancestor.sums.add(branch.sums, -1)
        branch.parent = None
        parent.children -= 1
        self._bid_upwards(parent)
        self._prune(parent)

    def _attach(self, branch: _Branch) -> None:
        if not (branch.quota and (name := branch.quota.parent)):
            return
        parent = self._branches.setdefault(name, _Branch(name))
        if branch in parent.upwards():
            self._looped.add(branch.name)
            return
        self._looped.discard(branch.name)
        branch.parent = parent
        parent.children += 1
        for ancestor in parent.upwards():
            ancestor.sums.add(branch.sums, 1)
        self._bid_upwards(branch)

    def _bid_upwards(self, first: _Branch) -> None:
        for branch in first.upwards():
            if not (branch.parent and branch.quota):
                return
            changes = [
                self._place_bid(branch.parent, branch.name, resource, branch.bid(resource))
                for resource in branch.quota.max
            ]
            if not any(changes):
                return

    def _place_bid(self, parent: _Branch, name: str, resource: str, bid: Bid | None) -> bool:
        """Set a child's bid. Return whether that changed it."""
        if resource not in parent.pools:
            parent.pools[resource] = SharePool(scales_floors=self._scales_floors)
        if (old := parent.pools[resource].bids.get(name)) == bid:
            return False
        parent.pools[resource].put(name, bid)
        parent.requested[resource] += (bid.request if bid else 0) - (old.request if old else 0)
        return True

    def _prune(self, branch: _Branch) -> None:
        is_charged = any(branch.requested.values()) or any(branch.sums.used.values())
        if not (branch.quota or branch.children or is_charged):
            self._branches.pop(branch.name, None)


def _built_in(name: str) -> Quota:
    return Quota(name, parent="", is_parent=name == ROOT)
