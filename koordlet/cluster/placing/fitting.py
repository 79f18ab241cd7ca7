"""Try a pod, or a reservation, on one node."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import msgspec

from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.api.quantity import format_amount
from koordlet.cluster.placing.config import Config
from koordlet.cluster.placing.occupancy import Claim, Occupancy, Room, Stock
from koordlet.cluster.placing.pods import Demand, Listed
from koordlet.cluster.placing.reservations import AllocatePolicy, Phase, Reservation
from koordlet.model.allocation import Allocation
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.sched import allocator
from koordlet.sched.free import Free
from koordlet.sched.wants import InvalidRequestError

_MOST_NAMED = 3
_MOST_ANSWERS = 16  # for each node


@dataclass(frozen=True, slots=True)
class Fit:
    allocation: Allocation | None = None
    room: Room | None = None  # the reservation that it uses


_NOTHING_SPECIAL = Fit()


@dataclass(frozen=True, slots=True)
class Refusal:
    cause: str  # short, and alike on many nodes, since kube-scheduler counts them
    detail: str = ""
    is_lasting: bool = False  # evicting pods would not help

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


def try_on(node: Occupancy, pod: Listed, own: Collection[str], config: Config) -> Fit | Refusal:
    """`own` has the UIDs of the reservations that list the pod as an owner."""
    demand = pod.demand
    if demand.problem:
        return Refusal("the pod is malformed", demand.problem, is_lasting=True)
    if node.site.problem:
        return Refusal(node.site.problem, is_lasting=True)
    if demand.ignores_reservations:
        return _from_node(node, demand, demand.requests, (), config)
    if not (own or demand.affinity):
        return _from_node(node, demand, demand.requests, node.kept, config)

    objections = []
    may_change = False
    for room in sorted(node.kept, key=lambda room: preference(room, demand)):
        if room.reservation.uid in own:
            if not (objection := _objection(room, pod, node)):
                if isinstance(outcome := _from_room(node, demand, room, config), Fit):
                    return outcome
                objection = f"has no room: {outcome}"
                may_change = True
            objections.append(f"{room.reservation.name} {objection}")
    if not demand.affinity:
        return _from_node(node, demand, demand.requests, node.kept, config)
    if not objections:
        return Refusal("no reservation here is for this pod, and it must use one", is_lasting=True)
    detail = "; ".join(objections[:_MOST_NAMED])
    return Refusal("the pod cannot use its reservations here", detail, not may_change)


def try_reserving(node: Occupancy, reservation: Reservation, config: Config) -> Fit | Refusal:
    site = node.site
    demand = reservation.pod.demand
    if site.problem:
        return Refusal(site.problem, is_lasting=True)
    if lacking := unadvertised(reservation.amounts, node):
        return lacking
    is_unsaid = reservation.policy is AllocatePolicy.UNSAID
    for other in (room.reservation for room in node.kept):
        if is_unsaid != (other.policy is AllocatePolicy.UNSAID):
            detail = f"{other.name} is here, and only one of the two has an allocatePolicy"
            return Refusal("reservations here have another policy", detail, is_lasting=True)
    outcome = _from_node(node, demand, reservation.amounts, node.kept, config)
    if isinstance(outcome, Refusal) and reservation.is_early:
        vacated = node.without(node.tenants)
        return _from_node(vacated, demand, reservation.amounts, vacated.kept, config)
    return outcome


def is_vacated(node: Occupancy, claim: Claim) -> bool:
    """Whether the room of a reservation that was placed over pods is now really free."""
    reservation = claim.reservation
    held = claim.allocation
    before = tuple(
        room
        for room in node.kept
        if room.reservation.phase is Phase.AVAILABLE
        or (room.reservation.created_s, room.reservation.uid)
        < (reservation.created_s, reservation.uid)
    )
    if _shortage(node, node.charge(reservation.amounts, held), before):
        return False
    return not held or _is_free(
        held, Free(node.stock_beside(before).state, is_isolated=held.is_isolated)
    )


def _is_free(held: Allocation, free: Free) -> bool:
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


def unadvertised(amounts: Mapping[str, int], node: Occupancy) -> Refusal | None:
    """For pods this is kube-scheduler's check, since it may be told to overlook a resource."""
    for name in amounts:
        if name not in node.site.allocatable and name not in keys.ANY_DEVICE:
            return Refusal(f"it has no {name}", is_lasting=True)
    return None


def preference(room: Room, demand: Demand) -> tuple[bool, int, int, str]:
    """The lowest comes first."""
    order = room.reservation.order
    return not order, order, -fullness(room, demand), room.reservation.name


def fullness(room: Room, demand: Demand) -> int:
    """Of a reservation with the pod in it, from 0 to 100."""
    amounts = room.reservation.amounts
    shares = (
        100 * min(room.taken.get(name, 0) + demand.requests.get(name, 0), whole) // whole
        for name, whole in amounts.items()
    )
    return sum(shares) // len(amounts) if amounts else 0


def _objection(room: Room, pod: Listed, node: Occupancy) -> str:
    if room.reservation.phase is not Phase.AVAILABLE:
        return "is not available yet"
    if room.reservation.is_once and room.owners:
        return "has gone to another pod"
    if objection := room.reservation.objection(pod, node.site.labels):
        return objection
    is_useful = pod.demand.affinity or any(map(room.left.get, pod.demand.requests))
    return "" if is_useful else "has nothing left that the pod requests"


def _from_room(node: Occupancy, demand: Demand, room: Room, config: Config) -> Fit | Refusal:
    reservation = room.reservation
    if reservation.restricted and (most := reservation.most_owners) and len(room.owners) >= most:
        return Refusal(f"it is for {most} pods at a time")
    for name in sorted(reservation.restricted):
        if (asked := demand.requests.get(name, 0)) > room.left[name]:
            return Refusal("it is Restricted", _wanted(name, asked, room.left[name]))
    others = tuple(one for one in node.kept if one is not room)
    for state in _states_within(node.stock_beside(others).state, room):
        if isinstance(
            outcome := _from_node(node, demand, demand.requests, others, config, Stock(state)), Fit
        ):
            return replace(outcome, room=room)
    return outcome


def _states_within(state: NodeState, room: Room) -> Iterator[NodeState]:
    """The node with only the reserved CPUs and devices; then with more, as far as is allowed."""
    if not (held := room.allocation) or not (held.cpus or held.devices):
        yield state
        return
    restricted = room.reservation.restricted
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
    kinds = {one.type for one in held.devices}
    ids = {(one.type, one.id) for one in held.devices}
    devices = tuple(
        replace(device, withheld="is outside the reservation")
        if device.type in kinds and (device.type, device.id) not in ids
        else device
        for device in state.inventory.devices
    )
    return replace(state, inventory=replace(state.inventory, devices=devices))


def _from_node(
    node: Occupancy,
    demand: Demand,
    amounts: Mapping[str, int],
    kept: tuple[Room, ...],
    config: Config,
    stock: Stock | None = None,
) -> Fit | Refusal:
    if shortage := _shortage(node, amounts, kept):
        return shortage
    machine = node.site.machine
    if not (demand.needs_topology or demand.needs_devices or machine.aligns_all):
        return _NOTHING_SPECIAL
    if machine.problem:
        return Refusal("its CPUs and devices are unknown", machine.problem, is_lasting=True)
    if (demand.needs_topology or machine.aligns_all) and not machine.state.host.topology.cpus:
        detail = "it has no NodeResourceTopology; is its koordlet up?"
        return Refusal("its CPUs and devices are unknown", detail, is_lasting=True)
    allocation = _allocate(demand, stock or node.stock_beside(kept), config)
    if isinstance(allocation, InvalidRequestError):
        return Refusal(str(allocation), is_lasting=True)
    if isinstance(allocation, RefusedError):
        return Refusal("its free CPUs, NUMA nodes or devices do not suit", str(allocation))
    if not allocation or allocation.is_empty:
        return _NOTHING_SPECIAL
    charge = node.charge(amounts, allocation)
    return (charge is not amounts and _shortage(node, charge, kept)) or Fit(allocation)


def _allocate(demand: Demand, stock: Stock, config: Config) -> Allocation | RefusedError | None:
    if demand not in stock.answers:
        if len(stock.answers) >= _MOST_ANSWERS:
            del stock.answers[next(iter(stock.answers))]
        try:
            stock.answers[demand] = allocator.admit(_with_defaults(demand.pod, config), stock.state)
        except RefusedError as error:
            stock.answers[demand] = error.with_traceback(None)
    return stock.answers[demand]


def _with_defaults(pod: Pod, config: Config) -> Pod:
    spec = pod.placement.cpus
    usual = config.numa.default_cpu_bind_policy
    if not usual or spec.preferred_cpu_bind_policy:
        return pod
    spec = msgspec.structs.replace(spec, preferred_cpu_bind_policy=usual)
    return replace(pod, placement=replace(pod.placement, cpus=spec))


def _shortage(
    node: Occupancy, amounts: Mapping[str, int], kept: tuple[Room, ...]
) -> Refusal | None:
    allocatable = node.site.allocatable
    requested = node.requested
    reserved = node.reserved(kept) if kept else {}
    for name, asked in amounts.items():
        if name in allocatable or name in keys.WHOLE_GPUS:
            free = allocatable.get(name, 0) - requested.get(name, 0)
            if asked > free:
                is_lasting = asked > allocatable.get(name, 0)
                return Refusal(f"too little {name} is free", _wanted(name, asked, free), is_lasting)
            if asked > (left := free - reserved.get(name, 0)):
                holders = [room.reservation.name for room in kept if room.left.get(name)]
                detail = f"{_wanted(name, asked, left)} beside {', '.join(holders[:_MOST_NAMED])}"
                return Refusal(f"its free {name} is reserved", detail)
    return None


def _wanted(name: str, asked: int, left: int) -> str:
    wanted = format_amount(name, asked)
    there = format_amount(name, max(left, 0))
    return f"wanted {name} {wanted}, and {there} is left"
