"""Filter one node for a pod or a reservation, and allocate its CPUs and devices there."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

import msgspec

from koordlet.api import keys
from koordlet.api.device_types import DeviceType
from koordlet.api.errors import RefusedError
from koordlet.api.quantity import format_amount
from koordlet.cluster.cache.node_info import (
    AllocatorCache,
    NodeInfo,
    PlacedPod,
    PlacedReservation,
    ReservationInfo,
)
from koordlet.cluster.cache.pods import PodInfo, PodRequirements
from koordlet.cluster.cache.reservations import AllocatePolicy, Reservation, ReservationPhase
from koordlet.cluster.config import SchedulerConfig
from koordlet.cluster.packing.demand import demand_of
from koordlet.model.allocation import Allocation
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.sched import allocator
from koordlet.sched.device_requests import InvalidRequestError
from koordlet.sched.free import FreeResources

_MOST_NAMED = 3
_MOST_ANSWERS = 16  # for each node


@dataclass(frozen=True, slots=True)
class Fit:
    """What a pod would get on a node."""

    allocation: Allocation | None = None
    reservation_info: ReservationInfo | None = None  # the reservation that it uses
    adopted: str = ""  # for a reservation: the UID of the running pod whose room it takes over
    is_over_pods: bool = False  # for a reservation: it must wait for running pods to end

    def placed(self, pod: PodInfo, now_s: float) -> PlacedPod:
        used = self.reservation_info.reservation.uid if self.reservation_info else ""
        return PlacedPod(replace(pod, reservation=used, scheduled_s=now_s), self.allocation)


_NOTHING_SPECIAL = Fit()


class RefusalTopic(Enum):
    SHORTAGE = auto()
    TOPOLOGY = auto()
    LOAD = auto()
    RESERVATION = auto()
    QUEUE = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a node does not suit."""

    cause: str  # short, and alike on many nodes, since kube-scheduler counts them
    detail: str = ""
    is_unresolvable: bool = False  # evicting pods would not help
    topic: RefusalTopic = RefusalTopic.OTHER  # for `koordlet why`
    resource: str = ""  # that it is short of

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


def filter_pod(
    node: NodeInfo, pod: PodInfo, owned: Collection[str], config: SchedulerConfig
) -> Fit | Refusal:
    """Try a pod on a node. `owned` has the UIDs of the reservations that list it as an owner."""
    requirements = pod.requirements
    if requirements.problem:
        return Refusal("the pod is malformed", requirements.problem, is_unresolvable=True)
    if node.properties.problem:
        return Refusal(node.properties.problem, is_unresolvable=True)
    if requirements.ignores_reservations:
        return _from_node(node, requirements, requirements.requests, (), config)
    if not (owned or requirements.affinity):
        return _from_node(
            node, requirements, requirements.requests, node.active_reservations, config
        )

    objections = []
    may_change = False
    for reservation_info in sorted(
        node.active_reservations,
        key=lambda reservation_info: preference(reservation_info, requirements),
    ):
        if reservation_info.reservation.uid in owned:
            if not (objection := _objection(reservation_info, pod, node)):
                if isinstance(
                    outcome := _from_reservation(node, requirements, reservation_info, config), Fit
                ):
                    return outcome
                objection = f"has no room: {outcome}"
                may_change = True
            objections.append(f"{reservation_info.reservation.name} {objection}")
    if not requirements.affinity:
        return _from_node(
            node, requirements, requirements.requests, node.active_reservations, config
        )
    if not objections:
        return Refusal(
            "no reservation here is for this pod, and it must use one",
            is_unresolvable=True,
            topic=RefusalTopic.RESERVATION,
        )
    detail = "; ".join(objections[:_MOST_NAMED])
    return Refusal(
        "the pod cannot use its reservations here", detail, not may_change, RefusalTopic.RESERVATION
    )


def filter_reservation(
    node: NodeInfo, reservation: Reservation, config: SchedulerConfig
) -> Fit | Refusal:
    properties = node.properties
    requirements = reservation.pod.requirements
    if properties.problem:
        return Refusal(properties.problem, is_unresolvable=True)
    if lacking := unadvertised(reservation.amounts, node):
        return lacking
    is_unset = reservation.policy is AllocatePolicy.UNSET
    for other in (reservation_info.reservation for reservation_info in node.active_reservations):
        if is_unset != (other.policy is AllocatePolicy.UNSET):
            detail = f"{other.name} is here, and only one of the two has an allocatePolicy"
            return Refusal("reservations here have another policy", detail, is_unresolvable=True)
    if reservation.is_pre_allocation and (adoption := _adoption(node, reservation)):
        return adoption
    if reservation.must_adopt:
        return Refusal("no pod that it could adopt runs here", is_unresolvable=True)
    outcome = _from_node(node, requirements, reservation.amounts, node.active_reservations, config)
    if isinstance(outcome, Refusal) and reservation.is_pre_allocation:
        vacated = node.without(node.pods)
        outcome = _from_node(
            vacated, requirements, reservation.amounts, vacated.active_reservations, config
        )
        return replace(outcome, is_over_pods=True) if isinstance(outcome, Fit) else outcome
    return outcome


def _adoption(node: NodeInfo, reservation: Reservation) -> Fit | None:
    """Return the reservation's fit over one of its owners that already runs here, if any."""
    owned = {owner.uid for info in node.reservation_infos.values() for owner in info.owners}
    for uid, placed_pod in sorted(node.pods.items()):
        pod = placed_pod.pod
        is_available = pod.node and not pod.is_leaving and uid not in owned
        if is_available and reservation.is_for(pod) and _covers(reservation, placed_pod):
            vacated = node.without([uid])
            charge = node.charge(reservation.amounts, placed_pod.allocation)
            if not shortage(vacated, charge, vacated.active_reservations):
                return Fit(placed_pod.allocation, adopted=uid)
    return None


def _covers(reservation: Reservation, placed_pod: PlacedPod) -> bool:
    """Return whether a pod fits in a reservation, which takes its CPUs and devices as they are."""
    theirs = placed_pod.pod.requirements
    ours = reservation.pod.requirements
    exact = {*keys.ANY_DEVICE} - {keys.GPU_SHARED}  # the webhook adds that to pods alone
    if theirs.needs_topology or ours.needs_topology:
        exact |= {keys.CPU, keys.MEMORY}
    return (
        theirs.is_pinned == ours.is_pinned
        and demand_of(theirs.requests).cards == demand_of(reservation.amounts).cards
        and all(theirs.requests.get(name, 0) == reservation.amounts.get(name, 0) for name in exact)
        and all(theirs.requests.get(name, 0) <= n for name, n in reservation.amounts.items())
        and not theirs.requests.keys().isdisjoint(reservation.amounts)
    )


def on_cards(
    node: NodeInfo, requirements: PodRequirements, cards: Collection[str], config: SchedulerConfig
) -> Fit | Refusal:
    """Try a pod on a node, with only the GPUs that have these ids."""
    state = _with_only(node.allocator_cache.state, {(DeviceType.GPU, card) for card in cards})
    active = node.active_reservations
    return _from_node(
        node, requirements, requirements.requests, active, config, AllocatorCache(state)
    )


def is_vacated(node: NodeInfo, placed_reservation: PlacedReservation) -> bool:
    """Return whether the resources of a reservation that was placed over pods are free now."""
    reservation = placed_reservation.reservation
    held = placed_reservation.allocation
    if reservation.adopted:
        node = node.without([reservation.adopted])
    before = tuple(
        reservation_info
        for reservation_info in node.active_reservations
        if reservation_info.reservation.phase is ReservationPhase.AVAILABLE
        or (reservation_info.reservation.created_s, reservation_info.reservation.uid)
        < (reservation.created_s, reservation.uid)
    )
    if shortage(node, node.charge(reservation.amounts, held), before):
        return False
    return not held or _is_free(
        held, FreeResources(node.allocator_cache_with(before).state, is_isolated=held.is_isolated)
    )


def _is_free(held: Allocation, free: FreeResources) -> bool:
    devices = [(free.node.inventory.find(g.type, g.id, g.minor), g) for g in held.devices]
    return (
        held.cpus <= free.node.pools.shared
        and all(device and free.has_room(device, grant.resources) for device, grant in devices)
        and all(free.taken_vfs.isdisjoint(grant.vfs) for grant in held.devices)
        and all(
            zone in free.zones and amount <= free.zones[zone].left(name)
            for zone, share in held.numa.items()
            for name, amount in share.items()
        )
    )


def unadvertised(amounts: Mapping[str, int], node: NodeInfo) -> Refusal | None:
    """Refuse a node that lacks a resource altogether.

    For a real pod this is left to kube-scheduler, which may be told to ignore a resource.
    """
    for name in amounts:
        if name not in node.properties.allocatable and name not in keys.ANY_DEVICE:
            return Refusal(f"it has no {name}", is_unresolvable=True)
    return None


def preference(
    reservation_info: ReservationInfo, requirements: PodRequirements
) -> tuple[bool, int, int, str]:
    """Return a sort key for a pod's reservations. The lowest is tried first."""
    order = reservation_info.reservation.order
    return (
        not order,
        order,
        -fullness(reservation_info, requirements),
        reservation_info.reservation.name,
    )


def fullness(reservation_info: ReservationInfo, requirements: PodRequirements) -> int:
    """Return how full a reservation would be with the pod in it, from 0 to 100."""
    amounts = reservation_info.reservation.amounts
    shares = (
        100
        * min(reservation_info.taken.get(name, 0) + requirements.requests.get(name, 0), reserved)
        // reserved
        for name, reserved in amounts.items()
    )
    return sum(shares) // len(amounts) if amounts else 0


def _objection(reservation_info: ReservationInfo, pod: PodInfo, node: NodeInfo) -> str:
    if reservation_info.reservation.phase is not ReservationPhase.AVAILABLE:
        return "is not available yet"
    if reservation_info.reservation.allocates_once and reservation_info.owners:
        return "has gone to another pod"
    if objection := reservation_info.reservation.objection(pod, node.properties.labels):
        return objection
    is_useful = pod.requirements.affinity or any(
        map(reservation_info.left.get, pod.requirements.requests)
    )
    return "" if is_useful else "has nothing left that the pod requests"


def _from_reservation(
    node: NodeInfo,
    requirements: PodRequirements,
    reservation_info: ReservationInfo,
    config: SchedulerConfig,
) -> Fit | Refusal:
    reservation = reservation_info.reservation
    if (
        reservation.restricted
        and (most := reservation.max_owners)
        and len(reservation_info.owners) >= most
    ):
        return Refusal(f"it is for {most} pods at a time")
    for name in sorted(reservation.restricted):
        if (asked := requirements.requests.get(name, 0)) > reservation_info.left[name]:
            return Refusal("it is Restricted", _wanted(name, asked, reservation_info.left[name]))
    others = tuple(other for other in node.active_reservations if other is not reservation_info)
    for state in _states_within(node.allocator_cache_with(others).state, reservation_info):
        if isinstance(
            outcome := _from_node(
                node, requirements, requirements.requests, others, config, AllocatorCache(state)
            ),
            Fit,
        ):
            return replace(outcome, reservation_info=reservation_info)
    return outcome


def _states_within(state: NodeState, reservation_info: ReservationInfo) -> Iterator[NodeState]:
    """Yield the node with only the reserved CPUs and devices, then with more if allowed."""
    if not (held := reservation_info.allocation) or not (held.cpus or held.devices):
        yield state
        return
    restricted = reservation_info.reservation.restricted
    may_leave_cpus = keys.CPU not in restricted
    may_leave_devices = restricted.isdisjoint(keys.ANY_DEVICE)
    on_cpus = _on_cpus(state, held)
    yield _on_devices(on_cpus, held)
    if may_leave_cpus and held.cpus:
        yield _on_devices(state, held)
    if may_leave_devices and held.devices:
        yield on_cpus
    if may_leave_cpus and may_leave_devices and held.cpus and held.devices:
        yield state


def _on_cpus(state: NodeState, held: Allocation) -> NodeState:
    if not held.cpus:
        return state
    pools = replace(state.pools, shared=state.pools.shared & held.cpus)
    return replace(state, pools=pools, options=replace(state.options, min_shared_cpus=0))


def _on_devices(state: NodeState, held: Allocation) -> NodeState:
    return _with_only(state, {(grant.type, grant.id) for grant in held.devices})


def _with_only(state: NodeState, ids: set[tuple[DeviceType, str]]) -> NodeState:
    """Withhold the other devices of these types."""
    kinds = {kind for kind, _ in ids}
    devices = tuple(
        replace(device, withheld="is outside the reservation")
        if device.type in kinds and (device.type, device.id) not in ids
        else device
        for device in state.inventory.devices
    )
    return replace(state, inventory=replace(state.inventory, devices=devices))


def _from_node(
    node: NodeInfo,
    requirements: PodRequirements,
    amounts: Mapping[str, int],
    active: tuple[ReservationInfo, ...],
    config: SchedulerConfig,
    allocator_cache: AllocatorCache | None = None,
) -> Fit | Refusal:
    if refusal := shortage(node, amounts, active):
        return refusal
    hardware = node.properties.hardware
    if not (requirements.needs_topology or requirements.needs_devices or hardware.aligns_all):
        return _NOTHING_SPECIAL
    if hardware.problem:
        return Refusal("its CPUs and devices are unknown", hardware.problem, is_unresolvable=True)
    if (
        requirements.needs_topology or hardware.aligns_all
    ) and not hardware.state.host.topology.cpus:
        detail = "it has no NodeResourceTopology; is its koordlet up?"
        return Refusal("its CPUs and devices are unknown", detail, is_unresolvable=True)
    allocation = _allocate(
        requirements, allocator_cache or node.allocator_cache_with(active), config
    )
    if isinstance(allocation, InvalidRequestError):
        return Refusal(str(allocation), is_unresolvable=True)
    if isinstance(allocation, RefusedError):
        return Refusal(
            "its free CPUs, NUMA nodes or devices do not suit",
            str(allocation),
            topic=RefusalTopic.TOPOLOGY,
        )
    if not allocation or allocation.is_empty:
        return _NOTHING_SPECIAL
    charge = node.charge(amounts, allocation)
    return (charge is not amounts and shortage(node, charge, active)) or Fit(allocation)


def _allocate(
    requirements: PodRequirements, allocator_cache: AllocatorCache, config: SchedulerConfig
) -> Allocation | RefusedError | None:
    if requirements not in allocator_cache.answers:
        if len(allocator_cache.answers) >= _MOST_ANSWERS:
            del allocator_cache.answers[next(iter(allocator_cache.answers))]
        try:
            allocator_cache.answers[requirements] = allocator.admit(
                _with_defaults(requirements.pod, config), allocator_cache.state
            )
        except RefusedError as error:
            allocator_cache.answers[requirements] = error.with_traceback(None)
    return allocator_cache.answers[requirements]


def _with_defaults(pod: Pod, config: SchedulerConfig) -> Pod:
    spec = pod.placement.cpus
    usual = config.numa.default_cpu_bind_policy
    if not usual or spec.preferred_cpu_bind_policy:
        return pod
    spec = msgspec.structs.replace(spec, preferred_cpu_bind_policy=usual)
    return replace(pod, placement=replace(pod.placement, cpus=spec))


def shortage(
    node: NodeInfo, amounts: Mapping[str, int], active: tuple[ReservationInfo, ...]
) -> Refusal | None:
    """Refuse a node that has too little of a resource beside its pods and these reservations."""
    allocatable = node.properties.allocatable
    requested = node.requested
    reserved = node.reserved(active) if active else {}
    for name, asked in amounts.items():
        if name in allocatable or name in keys.WHOLE_GPUS:
            free = allocatable.get(name, 0) - requested.get(name, 0)
            if asked > free:
                is_unresolvable = asked > allocatable.get(name, 0)
                return Refusal(
                    f"too little {name} is free",
                    _wanted(name, asked, free),
                    is_unresolvable,
                    RefusalTopic.SHORTAGE,
                    name,
                )
            if asked > (left := free - reserved.get(name, 0)):
                holders = [
                    reservation_info.reservation.name
                    for reservation_info in active
                    if reservation_info.left.get(name)
                ]
                detail = f"{_wanted(name, asked, left)} beside {', '.join(holders[:_MOST_NAMED])}"
                return Refusal(
                    f"its free {name} is reserved", detail, topic=RefusalTopic.RESERVATION
                )
    return None


def _wanted(name: str, asked: int, left: int) -> str:
    wanted = format_amount(name, asked)
    there = format_amount(name, max(left, 0))
    return f"wanted {name} {wanted}, and {there} is left"
