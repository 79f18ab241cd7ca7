"""Choose devices of all types together."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from operator import attrgetter

from koordlet.api import keys
from koordlet.api.cpuset import CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import DeviceExclusive, Scope
from koordlet.api.placement import Scoring
from koordlet.model.allocation import Grant
from koordlet.model.device import ANYWHERE, Device, Vf
from koordlet.sched import gpus, shares
from koordlet.sched.device_requests import DeviceRequest
from koordlet.sched.free import FreeResources
from koordlet.sched.request import PodRequest
from koordlet.sched.scoring import score

Choice = dict[DeviceType, list[Device]]


def nodes_of(devices: Iterable[Device]) -> CpuSet:
    return CpuSet.of(device.node for device in devices if device.node != ANYWHERE)


class DevicePicker:
    def __init__(self, pod_request: PodRequest, free: FreeResources) -> None:
        self._pod_request = pod_request
        self._free = free
        self._requests = {request.type: request for request in pod_request.devices}
        # The devices that could each take their part of the request, the best first.
        self.fitting = {kind: self._fitting(request) for kind, request in self._requests.items()}
        self._numa_nodes = nodes_of(chain.from_iterable(self.fitting.values()))
        self._choices: dict[CpuSet, Choice | None] = {}
        self._packed: dict[frozenset[str], list[Grant]] = {}  # by the ids of their cards
        if (request := self._requests.get(DeviceType.GPU)) and request.containers:
            self._packer = shares.SharePacker(request, free.has_room, self._for_container)

    def within(self, nodes: CpuSet | None = None) -> Choice | None:
        """Return the best choice on these NUMA nodes, or on any. Return None if there is none."""
        numa_nodes = self._numa_nodes if nodes is None else self._numa_nodes & nodes
        if numa_nodes not in self._choices:
            self._choices[numa_nodes] = self._choose(numa_nodes)
        return self._choices[numa_nodes]

    def grants(self, choice: Choice) -> tuple[Grant, ...]:
        grants: list[Grant] = []
        for request in self._pod_request.devices:
            devices = choice[request.type]
            if request.containers:
                of_type = self._packed[frozenset(device.id for device in devices)]
            else:
                of_type = [self._grant(request, device) for device in devices]
            grants += sorted(of_type, key=lambda grant: grant.minor)
        return tuple(grants)

    def gpu_groups(self) -> list[CpuSet] | None:
        """Return the NUMA nodes of each free group of GPUs, if only certain groups will do."""
        request = self._requests.get(DeviceType.GPU)
        if request and request.containers:
            cards = self.fitting[request.type]
            attempts = (*gpus.in_scopes(cards, Scope.NUMA_NODE), cards)
            packed = filter(None, (self._pack(request, pool) for pool in attempts))
            return list(dict.fromkeys(map(nodes_of, packed)))
        if request is None or not (
            gpus.is_bound_to_table(request, self._pod_request.partition, self._free)
            or (request.count > 1 and request.hint.required_topology_scope is not Scope.MACHINE)
        ):
            return None
        pools = chain.from_iterable(self._ranks(request, self.fitting[request.type]))
        return list(dict.fromkeys(map(nodes_of, pools)))

    # --- One device at a time ---

    def _fitting(self, request: DeviceRequest) -> list[Device]:
        free = self._free
        hint = request.hint
        alone = hint.exclusive_policy is DeviceExclusive.SWITCH
        barred = free.used_switches if alone else free.closed_switches
        matching = [
            device
            for device in free.node.inventory.by_type[request.type]
            if not device.obstacle and (not hint.selector or hint.selector.matches(device.labels))
        ]
        parts = [container.request for container in request.containers] or [request]
        fitting = [
            device
            for device in matching
            if any(free.has_room(device, part.charge(device)) for part in parts)
            and not (device.switch and (device.type, device.switch) in barred)
            and (hint.vf_selector is None or self._vf(request, device))
        ]
        if request.every_one and len(fitting) < len(matching):
            return []
        return sorted(fitting, key=lambda device: self._order(request, device))

    def _order(self, request: DeviceRequest, device: Device) -> tuple[int, ...]:
        is_gpu = request.type is DeviceType.GPU
        default = Scoring.MOST_ALLOCATED if is_gpu else Scoring.LEAST_ALLOCATED
        left = self._free.left_on(device)
        charge = request.charge(device)
        resources = (
            (1, capacity - left[name] + charge.get(name, 0), capacity)
            for name, capacity in device.resources.items()
            if name != keys.GPU_CORE
        )
        points = score(self._free.node.options.device_scoring or default, resources)
        neighbours = gpus.partly_used(device, self._free) if is_gpu and request.count == 1 else 0
        return -points, -neighbours, device.minor

    def _vf(self, request: DeviceRequest, device: Device) -> Vf | None:
        selector = request.hint.vf_selector
        taken = self._free.taken_vfs
        matching = (vf for vf in device.vfs if selector and selector.matches(vf.labels))
        return min(
            (v for v in matching if v.bus_id not in taken), key=attrgetter("bus_id"), default=None
        )

    def _grant(self, request: DeviceRequest, device: Device) -> Grant:
        vf = self._vf(request, device)
        vfs = {vf.bus_id: vf.minor} if vf else {}
        alone = request.hint.exclusive_policy is DeviceExclusive.SWITCH
        return Grant(request.type, device.id, device.minor, request.charge(device), vfs, alone)

    # --- Together ---

    def _choose(self, numa_nodes: CpuSet) -> Choice | None:
        near = {
            kind: [
                device for device in devices if device.node == ANYWHERE or device.node in numa_nodes
            ]
            for kind, devices in self.fitting.items()
        }
        if any(len(near[kind]) < request.count for kind, request in self._requests.items()):
            return None
        choice: Choice = {}
        if self._pod_request.joint:
            if (together := self._jointly(near)) is None:
                return None
            choice = together
        for kind, request in self._requests.items():
            if request.every_one:  # a NUMA policy cannot narrow "all"
                choice[kind] = self.fitting[kind]
            elif kind not in choice:
                if not (devices := self._best(request, near[kind])):
                    return None
                choice[kind] = devices
        return choice

    def _best(self, request: DeviceRequest, devices: list[Device]) -> list[Device]:
        if request.containers:
            return self._pack(request, devices)
        return next(chain.from_iterable(self._ranks(request, devices)), [])[: request.count]

    def _pack(self, request: DeviceRequest, cards: list[Device]) -> list[Device]:
        """Return the cards that hold each container's share. Empty if the shares do not fit."""
        for pool in gpus.in_scopes(cards, request.hint.required_topology_scope):
            if grants := self._packer.pack(pool):
                used = frozenset(grant.id for grant in grants)
                self._packed[used] = grants
                return [card for card in pool if card.id in used]
        return []

    def _for_container(
        self, request: DeviceRequest, cards: list[Device]
    ) -> Iterable[Sequence[Device]]:
        if request.is_share:
            return shares.any_cards(request, cards)
        return (pool[: request.count] for pool in chain.from_iterable(self._ranks(request, cards)))

    def _ranks(self, request: DeviceRequest, devices: list[Device]) -> Iterator[gpus.Rank]:
        if request.type is DeviceType.GPU:
            return gpus.ranks(request, self._pod_request.partition, devices, self._free)
        return iter([[devices]])

    def _jointly(self, near: Choice) -> Choice | None:
        """Choose the joint types together.

        The first type's devices are the leaders, and the other types follow them. Of equally well
        connected leaders, take those whose PCIe switches also have followers.
        """
        leader, *followers = (self._requests[kind] for kind in self._pod_request.joint)
        served = [Counter(device.switch for device in near[request.type]) for request in followers]
        for leaders in filter(None, self._leaders(leader, near[leader.type], served)):
            choice = {request.type: self._follow(request, leaders, near) for request in followers}
            if all(choice.values()):
                return {leader.type: leaders, **choice}
        return None

    def _leaders(
        self, request: DeviceRequest, devices: list[Device], served: list[Counter[str]]
    ) -> Iterator[list[Device]]:
        may_be_unaligned = not self._pod_request.same_switch
        if request.containers:
            yield self._pack(request, _on_served_switches(devices, served))
            if may_be_unaligned:
                yield self._pack(request, devices)
            return
        for rank in self._ranks(request, devices):
            for pool in rank:
                yield from _served_picks(pool, request.count, served)
            if may_be_unaligned and rank:
                yield rank[0][: request.count]

    def _follow(self, request: DeviceRequest, leaders: list[Device], near: Choice) -> list[Device]:
        """Choose one follower on each leader's switch in turn, then others, nearest first."""
        switches = sorted({leader.switch for leader in leaders} - {""})
        queues = ([d for d in near[request.type] if d.switch == switch] for switch in switches)
        ordered = [device for turn in zip_longest(*queues) for device in turn if device]
        if not self._pod_request.same_switch:
            numa_nodes = {leader.node for leader in leaders}
            others = (device for device in near[request.type] if device.switch not in switches)
            ordered += sorted(others, key=lambda device: device.node not in numa_nodes)
        return ordered[: max(request.count, len(switches))] if len(ordered) >= request.count else []


def _on_served_switches(devices: list[Device], served: list[Counter[str]]) -> list[Device]:
    return [d for d in devices if d.switch and all(d.switch in followers for followers in served)]


def _served_picks(
    pool: list[Device], count: int, served: list[Counter[str]]
) -> Iterator[list[Device]]:
    """Yield ways to take `count` leaders that all have followers on their own switches."""
    usable = _on_served_switches(pool, served)
    if len(usable) >= count:
        yield usable[:count]
        for followers in served:  # else reach as many followers as can be
            yield _one_per_switch_first(usable, followers)[:count]


def _one_per_switch_first(devices: list[Device], followers: Mapping[str, int]) -> list[Device]:
    firsts = {device.switch: device for device in reversed(devices)}
    return sorted(devices, key=lambda d: (firsts[d.switch] is not d, -followers[d.switch]))
