"""Check and apply a scheduler's result annotations. Anyone who can make a pod can write them."""

from collections.abc import Iterator, Mapping, Sequence

from koordlet.api import keys
from koordlet.api.classes import Qos
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import AllocatedDevice
from koordlet.api.quantity import format_amount
from koordlet.model.allocation import Grant
from koordlet.model.device import WHOLE_DEVICE, Device
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.sched.device_requests import DeviceRequest, describe
from koordlet.sched.free import UNLIKE, FreeResources
from koordlet.sched.request import binds_every_pod, joint_types, pins_cpus
from koordlet.sched.shares import HasRoom, SharePacker


def named_cpus(pod: Pod, node: NodeState) -> CpuSet:
    return pod.placement.status.cpuset if pins_cpus(pod, node) else NO_CPUS


def named_shares(pod: Pod) -> dict[int, dict[str, int]]:
    shares: dict[int, dict[str, int]] = {}
    for share in pod.placement.status.numa_node_resources:
        total = shares.setdefault(share.node, {})
        total.update({name: total.get(name, 0) + n for name, n in share.resources.items()})
    return shares


def named_grants(pod: Pod, requests: Sequence[DeviceRequest], node: NodeState) -> tuple[Grant, ...]:
    """Return the devices that the annotation names.

    Each is charged at least what the request comes to, whatever the annotation says.
    """
    grants: list[Grant] = []
    by_type = {request.type: request for request in requests}
    for kind in DeviceType:
        request = by_type.get(kind)
        if (
            request
            and request.containers
            and (packed := _on_named_cards(pod, request, FreeResources(node)))
        ):
            grants += packed
            continue
        for entry in pod.placement.allocated.of(kind):
            device = node.inventory.find(kind, entry.id, entry.minor)
            charge = dict(entry.resources or WHOLE_DEVICE[kind])
            if device and request and not request.containers:
                charge = request.charge(device)
            named = device or entry
            vfs = {vf.bus_id: vf.minor for vf in entry.extension.vfs}
            grants.append(Grant(kind, named.id, named.minor, charge, vfs))
    return tuple(grants)


def _on_named_cards(pod: Pod, request: DeviceRequest, free: FreeResources) -> list[Grant] | None:
    """Place each container's share on the named cards, within the named amounts if possible.

    It is not always possible, because koord-scheduler adds the shares up and divides the sum
    evenly.
    """
    cards = {}
    amounts = {}
    for entry in pod.placement.allocated.of(request.type):
        if card := free.node.inventory.find(request.type, entry.id, entry.minor):
            cards[card.id] = card
            amounts[card.id] = entry.resources

    def is_as_named(card: Device, charge: Mapping[str, int]) -> bool:
        is_within = all(charge.get(name, 0) <= most for name, most in amounts[card.id].items())
        return is_within and free.has_room(card, charge)

    def pack(has_room: HasRoom) -> list[Grant] | None:
        return SharePacker(request, has_room).pack(list(cards.values()))

    return pack(is_as_named) or pack(free.has_room)


def status_objections(pod: Pod, node: NodeState) -> Iterator[str]:
    """Yield what is wrong with the CPUs and NUMA nodes that the pod's annotation names."""
    pools = node.pools
    millis = pod.requests.get(keys.CPU, 0)
    if named := named_cpus(pod, node):
        if pod.qos not in (Qos.LSE, Qos.LSR) and not binds_every_pod(node):
            yield f"only LSE and LSR pods get CPUs of their own, and this one is {pod.qos}"
        if len(named) > -(-millis // 1000):
            yield f"it names {len(named)} CPUs for a request of {format_amount(keys.CPU, millis)}"
        for why, cpus in (
            ("do not exist here", named - node.host.cpus),
            ("are pinned to another pod by the kubelet", pools.kubelet),
            ("are reserved", pools.reserved | pools.kubelet_reserved),
            ("are kept for SYSTEM pods", pools.system - pools.pinnable),
            *((f"are held by {other.title}", other.cpus) for other in node.ledger.values()),
        ):
            if named.mask & cpus.mask:
                yield f"CPUs {named & cpus} {why}"

    shares = named_shares(pod)
    topology = node.host.topology
    if unknown := CpuSet.of(shares.keys() - topology.nodes.keys() - topology.resources.keys()):
        yield f"NUMA nodes {unknown} do not exist here"
    for name in {name: None for share in shares.values() for name in share}:
        total = sum(s.get(name, 0) for s in shares.values())
        requested = pod.requests.get(name, 0)
        # The runtime does not report a memory request, only the pod's limit, if it has one.
        if total > requested and (requested or name != keys.MEMORY):
            request = format_amount(name, requested)
            yield f"it names {describe({name: total})} for a request of {request}"


def device_objections(
    pod: Pod, requests: Sequence[DeviceRequest], node: NodeState
) -> Iterator[str]:
    """Yield what is wrong with the devices that the pod's annotation names."""
    # koord-scheduler puts pods with and without HAMi-core on one card, so beside it we allow that.
    is_isolated = None if node.options.gates.cautious else bool(pod.placement.isolation)
    free = FreeResources(node, is_isolated=is_isolated)
    by_type = {request.type: request for request in requests}
    joint = joint_types(pod, tuple(requests))
    found = {
        kind: [
            node.inventory.find(kind, entry.id, entry.minor)
            for entry in pod.placement.allocated.of(kind)
        ]
        for kind in DeviceType
    }
    for kind, devices in found.items():
        request = by_type.get(kind)
        count = len(devices)
        if devices and request is None and pod.is_unconfirmed:
            yield from _objections_without_request(
                pod.placement.allocated.of(kind), devices, kind, free
            )
        elif devices and request is None:
            yield f"it names {count} {kind.upper()}, and the pod requests none"
        if not devices or request is None:
            continue
        most = count if request.every_one else request.count
        if request.containers:
            most = sum(container.request.count for container in request.containers)
            if not _on_named_cards(pod, request, free):
                room = free.describe_devices(kind)
                yield f"the GPUs that it names cannot hold {request}: {room}"
        if kind in joint[1:]:  # a follower gets one on each of the leaders' switches
            most = max(most, len({leader.switch for leader in found[joint[0]] if leader}))
        if count > most:
            yield f"it names {count} {kind.upper()} for a request of {request}"
        seen = set()
        for entry, device in zip(pod.placement.allocated.of(kind), devices, strict=True):
            if device is None:
                yield f"{kind.upper()} {entry.id or entry.minor} does not exist here"
            elif device.id in seen:
                yield f"it names {device} twice"
            else:
                seen.add(device.id)
                yield from _entry_objections(entry, device, request, free)


def _objections_without_request(
    entries: Sequence[AllocatedDevice],
    devices: Sequence[Device | None],
    kind: DeviceType,
    free: FreeResources,
) -> Iterator[str]:
    """Check only that the named devices have room, until the API server reports the request."""
    for entry, device in zip(entries, devices, strict=True):
        if device is None:
            yield f"{kind.upper()} {entry.id or entry.minor} does not exist here"
        elif device.obstacle or not free.has_room(device, entry.resources or WHOLE_DEVICE[kind]):
            yield f"{device} {device.obstacle or 'has no room'}"


def _entry_objections(
    entry: AllocatedDevice, device: Device, request: DeviceRequest, free: FreeResources
) -> Iterator[str]:
    charge = request.charge(device)
    excess = {name: n for name, n in entry.resources.items() if n > charge.get(name, 0)}
    if excess and not request.containers:
        yield f"it names {describe(excess)} of {device} for a request of {request}"
    if device.obstacle:
        yield f"{device} {device.obstacle}"
    elif device.id in free.unlike_cards:
        yield f"{device} {UNLIKE}"
    elif not free.has_room(device, charge):
        holders = (
            other.title
            for other in free.node.ledger.values()
            if any(free.node.inventory.find(g.type, g.id, g.minor) is device for g in other.devices)
        )
        yield f"{device} has {describe(free.left_on(device))} left" + "".join(
            f", and is held by {title}" for title in holders
        )
    if request.hint.selector and not request.hint.selector.matches(device.labels):
        yield f"{device} does not match the pod's selector"
    if len(entry.extension.vfs) > 1:
        yield f"it names {len(entry.extension.vfs)} VFs of {device}, and a request gets one"
    for vf in entry.extension.vfs:
        if all(vf.bus_id != known.bus_id for known in device.vfs):
            yield f"{device} has no VF {vf.bus_id} to give"
        elif vf.bus_id in free.taken_vfs:
            yield f"VF {vf.bus_id} is held by another pod"
