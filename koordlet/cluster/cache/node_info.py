"""A node with its pods and reservations, and the resources that they leave free."""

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
from koordlet.cluster.cache.node_properties import NodeProperties
from koordlet.cluster.cache.pods import PodInfo, PodRequirements
from koordlet.cluster.cache.reservations import Reservation
from koordlet.model.allocation import Allocation, Grant
from koordlet.model.node import NodeState
from koordlet.qos.cpu import pools
from koordlet.sched import allocator
from koordlet.sched.device_requests import RESOURCES


@dataclass(frozen=True, slots=True)
class PlacedPod:
    """A pod that is bound to a node, or assumed on it."""

    pod: PodInfo
    allocation: Allocation | None = None


@dataclass(frozen=True, slots=True)
class PlacedReservation:
    """A reservation that has a node."""

    reservation: Reservation
    allocation: Allocation | None = None


@dataclass(frozen=True, slots=True)
class ReservationInfo:
    """A placed reservation with its owner pods, what they have taken, and what is left."""

    reservation: Reservation
    owners: tuple[PodInfo, ...]
    taken: Mapping[str, int]
    left: Mapping[str, int]
    allocation: Allocation | None  # the CPUs and devices that are left

    @property
    def is_spent(self) -> bool:
        """Whether it is for one pod, and that pod is bound.

        An assumed owner's bind may yet fail. An adopted pod's room is kept for its successor.
        """
        reservation = self.reservation
        return reservation.allocates_once and any(
            owner.node and owner.uid != reservation.adopted for owner in self.owners
        )


def allocation_of(pod: PodInfo, properties: NodeProperties | None) -> Allocation | None:
    """Return the CPUs and devices that a pod's result annotations name."""
    if properties and (placed := pod.requirements.placed):
        with suppress(RefusedError):
            if found := allocator.adopt(placed, properties.hardware.state):
                grants = tuple(_with_switch(grant, pod.requirements) for grant in found.devices)
                return msgspec.structs.replace(found, title=pod.title, devices=grants)
    return None


def _with_switch(grant: Grant, requirements: PodRequirements) -> Grant:
    """Mark a grant that holds its whole PCIe switch, which only the pod's hint tells."""
    hint = requirements.pod.placement.hints.of(grant.type)
    alone = hint.exclusive_policy is DeviceExclusive.SWITCH
    return msgspec.structs.replace(grant, whole_switch=alone)


@dataclass(frozen=True, slots=True, eq=False)
class AllocatorCache:
    """The allocator's view of a node, and its answers so far.

    Both stay valid while pods that have no CPUs or devices of their own come and go.
    """

    state: NodeState
    answers: dict[PodRequirements, Allocation | RefusedError | None] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class NodeInfo:
    """An immutable snapshot of one node. The cache builds a new one after each change."""

    properties: NodeProperties
    pods: Mapping[str, PlacedPod] = field(default_factory=dict)  # by UID
    reservations: Mapping[str, PlacedReservation] = field(default_factory=dict)
    earlier: AllocatorCache | None = None

    def without(self, uids: Collection[str]) -> "NodeInfo":
        """Return this node as it would be without some pods and reservations."""
        pods = {uid: placed_pod for uid, placed_pod in self.pods.items() if uid not in uids}
        reservations = {
            uid: placed_reservation
            for uid, placed_reservation in self.reservations.items()
            if uid not in uids
        }
        return NodeInfo(self.properties, pods, reservations, self.latest_allocator_cache)

    def with_pod(self, placed_pod: PlacedPod) -> "NodeInfo":
        """Return this node as it would be with one more pod."""
        pods = {**self.pods, placed_pod.pod.uid: placed_pod}
        return NodeInfo(self.properties, pods, self.reservations, self.latest_allocator_cache)

    def charge(self, amounts: Mapping[str, int], held: Allocation | None) -> Mapping[str, int]:
        """Return what requests cost here. On an amplified node, a pinned CPU costs the ratio."""
        ratio = self.properties.hardware.state.policy.cpu_amplification
        if held and held.cpus and ratio > 1:
            return {**amounts, keys.CPU: math.ceil(amounts.get(keys.CPU, 0) * ratio)}
        return amounts

    @cached_property
    def requested(self) -> Mapping[str, int]:
        """The sum of the pods' requests."""
        pods = self.pods.values()
        return add_up(
            self.charge(placed_pod.pod.requirements.requests, placed_pod.allocation)
            for placed_pod in pods
        )

    @cached_property
    def free(self) -> Mapping[str, int]:
        """What neither pods nor reservations have taken. It is negative if they overcommit."""
        requested = self.requested
        reserved = self.reserved(self.active_reservations)
        return {
            name: amount - requested.get(name, 0) - reserved.get(name, 0)
            for name, amount in self.properties.allocatable.items()
        }

    @cached_property
    def reservation_infos(self) -> dict[str, ReservationInfo]:
        return {
            uid: self._reservation_info(placed_reservation)
            for uid, placed_reservation in self.reservations.items()
        }

    @cached_property
    def active_reservations(self) -> tuple[ReservationInfo, ...]:
        """The reservations whose remainder is kept from pods that do not own them."""
        return tuple(
            reservation_info
            for reservation_info in self.reservation_infos.values()
            if not reservation_info.is_spent
        )

    def reserved(self, reservation_infos: Iterable[ReservationInfo]) -> Mapping[str, int]:
        """Return the sum of what is left in these reservations."""
        return add_up(
            self.charge(reservation_info.left, reservation_info.allocation)
            for reservation_info in reservation_infos
        )

    @cached_property
    def scored(self) -> Mapping[str, int]:
        """What the pods and reservations count for in a score."""
        pods = self.pods.values()
        charges = [
            self.charge(placed_pod.pod.requirements.scored, placed_pod.allocation)
            for placed_pod in pods
        ]
        return add_up([*charges, self.reserved(self.active_reservations)])

    @cached_property
    def allocator_cache(self) -> AllocatorCache:
        """The allocator's view, with the CPUs and devices of pods and reservations taken."""
        return self._allocator_cache_with(self.active_reservations)

    def allocator_cache_with(
        self, reservation_infos: tuple[ReservationInfo, ...]
    ) -> AllocatorCache:
        """Return the allocator's view if only these reservations held anything."""
        return (
            self.allocator_cache
            if reservation_infos is self.active_reservations
            else self._allocator_cache_with(reservation_infos)
        )

    def _allocator_cache_with(
        self, reservation_infos: tuple[ReservationInfo, ...]
    ) -> AllocatorCache:
        ledger = {
            uid: placed_pod.allocation
            for uid, placed_pod in self.pods.items()
            if placed_pod.allocation
        }
        ledger |= {
            reservation_info.reservation.uid: reservation_info.allocation
            for reservation_info in reservation_infos
            if reservation_info.allocation
        }
        bare = self.properties.hardware.state
        old = self.earlier
        if old and old.state.host is bare.host and old.state.ledger == ledger:
            return old
        state = replace(bare, ledger=ledger)
        return AllocatorCache(replace(state, pools=pools.divide(state)) if ledger else bare)

    @property
    def latest_allocator_cache(self) -> AllocatorCache | None:
        """The last one that was built, if any, for the node's next NodeInfo to reuse."""
        return vars(self).get("allocator_cache") or self.earlier

    def _reservation_info(self, placed_reservation: PlacedReservation) -> ReservationInfo:
        reservation = placed_reservation.reservation
        owners = [
            placed_pod
            for placed_pod in self.pods.values()
            if placed_pod.pod.reservation == reservation.uid
            or placed_pod.pod.uid == reservation.adopted
        ]
        asked = add_up(owner.pod.requirements.requests for owner in owners)
        taken = {name: asked[name] for name in reservation.amounts if name in asked}
        left = {name: max(n - taken.get(name, 0), 0) for name, n in reservation.amounts.items()}
        theirs = [owner.allocation for owner in owners if owner.allocation]
        rest = placed_reservation.allocation and _remainder(
            placed_reservation.allocation, theirs, left
        )
        return ReservationInfo(reservation, tuple(owner.pod for owner in owners), taken, left, rest)


def add_up(amounts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for part in amounts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def _less(total: Mapping[str, int], parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(Counter(total) - Counter(add_up(parts)))


def _remainder(
    reserved: Allocation, owners: list[Allocation], left: Mapping[str, int]
) -> Allocation:
    """Return the CPUs and devices that a reservation's owners have left of it.

    An owner that got its share elsewhere on the node has used up that much all the same.
    """
    unused = reserved.cpus - CpuSet.union(owner.cpus for owner in owners)
    cpus = CpuSet.of(islice(unused, math.ceil(left.get(keys.CPU, 0) / 1000)))
    numa = {
        zone: _less(share, (owner.numa.get(zone, {}) for owner in owners))
        | ({keys.CPU: 0} if reserved.cpus else {})
        for zone, share in reserved.numa.items()
    }
    grants = []
    for grant in reserved.devices:
        theirs = [
            g for owner in owners for g in owner.devices if (g.type, g.id) == (grant.type, grant.id)
        ]
        rest = _less(grant.resources, (used.resources for used in theirs))
        if rest and any(map(left.get, RESOURCES[grant.type])):
            vfs = {vf: n for vf, n in grant.vfs.items() if all(vf not in g.vfs for g in theirs)}
            grants.append(msgspec.structs.replace(grant, resources=rest, vfs=vfs))
    return msgspec.structs.replace(reserved, cpus=cpus, numa=numa, devices=tuple(grants))
