"""What is on a node, and what that leaves."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import msgspec

from koordlet.api import keys
from koordlet.api.cpuset import CpuSet
from koordlet.api.devices import DeviceExclusive
from koordlet.api.errors import RefusedError
from koordlet.cluster.placing.pods import Demand, Listed
from koordlet.cluster.placing.reservations import Reservation
from koordlet.cluster.placing.sites import Site
from koordlet.model.allocation import Allocation, Grant
from koordlet.model.node import NodeState
from koordlet.qos.cpu import pools
from koordlet.sched import allocator
from koordlet.sched.wants import RESOURCES


@dataclass(frozen=True, slots=True)
class Tenant:
    """A pod that is on a node, or for which its place there is kept."""

    pod: Listed
    allocation: Allocation | None = None


@dataclass(frozen=True, slots=True)
class Claim:
    """The same for a reservation."""

    reservation: Reservation
    allocation: Allocation | None = None


@dataclass(frozen=True, slots=True)
class Room:
    """A reservation less what its owners have taken."""

    reservation: Reservation
    owners: tuple[Listed, ...]
    taken: Mapping[str, int]
    left: Mapping[str, int]
    allocation: Allocation | None  # the CPUs and devices that are left

    @property
    def is_spent(self) -> bool:
        """Not while its owner's bind may yet fail."""
        return self.reservation.is_once and any(owner.node for owner in self.owners)


def held_by(pod: Listed, site: Site | None) -> Allocation | None:
    """What its annotations name."""
    if site and (placed := pod.demand.placed):
        with suppress(RefusedError):
            if found := allocator.adopt(placed, site.machine.state):
                grants = tuple(_with_switch(grant, pod.demand) for grant in found.devices)
                return msgspec.structs.replace(found, title=pod.title, devices=grants)
    return None


def _with_switch(grant: Grant, demand: Demand) -> Grant:
    """The result does not tell whether the rest of a switch is kept from others. The hint does."""
    hint = getattr(demand.pod.placement.hints, grant.type)
    alone = hint.exclusive_policy is DeviceExclusive.SWITCH
    return msgspec.structs.replace(grant, whole_switch=alone)


@dataclass(frozen=True, slots=True, eq=False)
class Stock:
    """A node for the allocator, and its answers so far. Both outlast pods that hold nothing."""

    state: NodeState
    answers: dict[Demand, Allocation | RefusedError | None] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Occupancy:
    site: Site
    tenants: Mapping[str, Tenant] = field(default_factory=dict)  # by UID
    claims: Mapping[str, Claim] = field(default_factory=dict)
    earlier: Stock | None = None

    def without(self, uids: Collection[str]) -> "Occupancy":
        tenants = {uid: one for uid, one in self.tenants.items() if uid not in uids}
        claims = {uid: one for uid, one in self.claims.items() if uid not in uids}
        return Occupancy(self.site, tenants, claims, self.latest_stock)

    def charge(self, amounts: Mapping[str, int], held: Allocation | None) -> Mapping[str, int]:
        """Pinned CPUs are real ones, so on an amplified node each costs more."""
        ratio = self.site.machine.state.policy.cpu_amplification
        if held and held.cpus and ratio > 1:
            return {**amounts, keys.CPU: math.ceil(amounts.get(keys.CPU, 0) * ratio)}
        return amounts

    @cached_property
    def requested(self) -> Mapping[str, int]:
        """By pods."""
        tenants = self.tenants.values()
        return add_up(self.charge(one.pod.demand.requests, one.allocation) for one in tenants)

    @cached_property
    def rooms(self) -> dict[str, Room]:
        return {uid: self._room(claim) for uid, claim in self.claims.items()}

    @cached_property
    def kept(self) -> tuple[Room, ...]:
        """Those whose remainder is kept from other pods."""
        return tuple(room for room in self.rooms.values() if not room.is_spent)

    def reserved(self, rooms: Iterable[Room]) -> Mapping[str, int]:
        return add_up(self.charge(room.left, room.allocation) for room in rooms)

    @cached_property
    def scored(self) -> Mapping[str, int]:
        """What pods and reservations count for in a score."""
        tenants = self.tenants.values()
        charges = [self.charge(one.pod.demand.scored, one.allocation) for one in tenants]
        return add_up([*charges, self.reserved(self.kept)])

    @cached_property
    def stock(self) -> Stock:
        """With the pods' CPUs and devices taken, and those that are reserved."""
        return self._stock_beside(self.kept)

    def stock_beside(self, rooms: tuple[Room, ...]) -> Stock:
        """The same, if only these reservations counted."""
        return self.stock if rooms is self.kept else self._stock_beside(rooms)

    def _stock_beside(self, rooms: tuple[Room, ...]) -> Stock:
        ledger = {uid: one.allocation for uid, one in self.tenants.items() if one.allocation}
        ledger |= {room.reservation.uid: room.allocation for room in rooms if room.allocation}
        bare = self.site.machine.state
        old = self.earlier
        if old and old.state.host is bare.host and old.state.ledger == ledger:
            return old
        state = replace(bare, ledger=ledger)
        return Stock(replace(state, pools=pools.divide(state)) if ledger else bare)

    @property
    def latest_stock(self) -> Stock | None:
        """For the node's next Occupancy, without working one out."""
        return vars(self).get("stock") or self.earlier

    def _room(self, claim: Claim) -> Room:
        reservation = claim.reservation
        owners = [one for one in self.tenants.values() if one.pod.reservation == reservation.uid]
        asked = add_up(one.pod.demand.requests for one in owners)
        taken = {name: asked[name] for name in reservation.amounts if name in asked}
        left = {name: max(n - taken.get(name, 0), 0) for name, n in reservation.amounts.items()}
        theirs = [one.allocation for one in owners if one.allocation]
        rest = claim.allocation and _remainder(claim.allocation, theirs, left)
        return Room(reservation, tuple(one.pod for one in owners), taken, left, rest)


def add_up(amounts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for one in amounts:
        for name, amount in one.items():
            total[name] = total.get(name, 0) + amount
    return total


def _less(whole: Mapping[str, int], parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(Counter(whole) - Counter(add_up(parts)))


def _remainder(whole: Allocation, owners: list[Allocation], left: Mapping[str, int]) -> Allocation:
    """An owner that took its share from elsewhere on the node has used it up all the same."""
    unused = whole.cpus - CpuSet.union(one.cpus for one in owners)
    cpus = CpuSet.of(islice(unused, math.ceil(left.get(keys.CPU, 0) / 1000)))
    numa = {
        zone: _less(share, (one.numa.get(zone, {}) for one in owners))
        | ({keys.CPU: 0} if whole.cpus else {})
        for zone, share in whole.numa.items()
    }
    grants = []
    for grant in whole.devices:
        theirs = [
            g for one in owners for g in one.devices if (g.type, g.id) == (grant.type, grant.id)
        ]
        rest = _less(grant.resources, (one.resources for one in theirs))
        if rest and any(map(left.get, RESOURCES[grant.type])):
            vfs = {vf: n for vf, n in grant.vfs.items() if all(vf not in g.vfs for g in theirs)}
            grants.append(msgspec.structs.replace(grant, resources=rest, vfs=vfs))
    return msgspec.structs.replace(whole, cpus=cpus, numa=numa, devices=tuple(grants))
