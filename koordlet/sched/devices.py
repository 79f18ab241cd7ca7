"""Which devices, of all types together."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest

from koordlet.api import keys
from koordlet.api.cpuset import CpuSet
from koordlet.api.devices import DeviceExclusive, DeviceType, Scope
from koordlet.api.placement import Scoring
from koordlet.model.allocation import Grant
from koordlet.model.device import ANYWHERE, Device, Vf
from koordlet.sched import gpus, shares
from koordlet.sched.free import Free
from koordlet.sched.request import Request
from koordlet.sched.scoring import score
from koordlet.sched.wants import Want

Choice = dict[DeviceType, list[Device]]


def nodes_of(devices: Iterable[Device]) -> CpuSet:
    return CpuSet.of(device.node for device in devices if device.node != ANYWHERE)


class DevicePicker:
    def __init__(self, request: Request, free: Free) -> None:
        self._request = request
        self._free = free
        self._wants = {want.type: want for want in request.devices}
        # The devices that could each take their part of the request, the best first.
        self.fitting = {kind: self._fitting(want) for kind, want in self._wants.items()}
        self._homes = nodes_of(chain.from_iterable(self.fitting.values()))
        self._choices: dict[CpuSet, Choice | None] = {}
        self._packed: dict[frozenset[str], list[Grant]] = {}  # by the ids of their cards
        if (want := self._wants.get(DeviceType.GPU)) and want.containers:
            self._packer = shares.SharePacker(want, free.has_room, self._for_container)

    def within(self, nodes: CpuSet | None = None) -> Choice | None:
        """The best choice on these NUMA nodes, or on any. None if there is none."""
        homes = self._homes if nodes is None else self._homes & nodes
        if homes not in self._choices:
            self._choices[homes] = self._choose(homes)
        return self._choices[homes]

    def grants(self, choice: Choice) -> tuple[Grant, ...]:
        grants: list[Grant] = []
        for want in self._request.devices:
            devices = choice[want.type]
            if want.containers:
                own = self._packed[frozenset(device.id for device in devices)]
            else:
                own = [self._grant(want, device) for device in devices]
            grants += sorted(own, key=lambda grant: grant.minor)
        return tuple(grants)

    def gpu_groups(self) -> list[CpuSet] | None:
        """If GPUs come only in certain groups, the NUMA nodes of each group that is free."""
        want = self._wants.get(DeviceType.GPU)
        if want and want.containers:
            cards = self.fitting[want.type]
            attempts = (*gpus.in_scopes(cards, Scope.NUMA_NODE), cards)
            packed = filter(None, (self._pack(want, some) for some in attempts))
            return list(dict.fromkeys(map(nodes_of, packed)))
        if want is None or not (
            gpus.is_bound_to_table(want, self._request.partition, self._free)
            or (want.count > 1 and want.hint.required_topology_scope is not Scope.MACHINE)
        ):
            return None
        pools = chain.from_iterable(self._ranks(want, self.fitting[want.type]))
        return list(dict.fromkeys(map(nodes_of, pools)))

    # --- One device at a time ---

    def _fitting(self, want: Want) -> list[Device]:
        free = self._free
        hint = want.hint
        alone = hint.exclusive_policy is DeviceExclusive.SWITCH
        barred = free.used_switches if alone else free.closed_switches
        matching = [
            device
            for device in free.node.inventory.by_type[want.type]
            if not device.obstacle and (not hint.selector or hint.selector.matches(device.labels))
        ]
        parts = [one.want for one in want.containers] or [want]
        fitting = [
            device
            for device in matching
            if any(free.has_room(device, part.charge(device)) for part in parts)
            and not (device.switch and (device.type, device.switch) in barred)
            and (hint.vf_selector is None or self._vf(want, device))
        ]
        if want.every_one and len(fitting) < len(matching):
            return []
        return sorted(fitting, key=lambda device: self._order(want, device))

    def _order(self, want: Want, device: Device) -> tuple[int, ...]:
        is_gpu = want.type is DeviceType.GPU
        default = Scoring.MOST_ALLOCATED if is_gpu else Scoring.LEAST_ALLOCATED
        left = self._free.left_on(device)
        charge = want.charge(device)
        resources = (
            (1, capacity - left[name] + charge.get(name, 0), capacity)
            for name, capacity in device.resources.items()
            if name != keys.GPU_CORE
        )
        points = score(self._free.node.options.device_scoring or default, resources)
        neighbours = gpus.partly_used(device, self._free) if is_gpu and want.count == 1 else 0
        return -points, -neighbours, device.minor

    def _vf(self, want: Want, device: Device) -> Vf | None:
        selector = want.hint.vf_selector
        taken = self._free.taken_vfs
        matching = (vf for vf in device.vfs if selector and selector.matches(vf.labels))
        return min((v for v in matching if v.bus_id not in taken), key=_address, default=None)

    def _grant(self, want: Want, device: Device) -> Grant:
        vf = self._vf(want, device)
        vfs = {vf.bus_id: vf.minor} if vf else {}
        alone = want.hint.exclusive_policy is DeviceExclusive.SWITCH
        return Grant(want.type, device.id, device.minor, want.charge(device), vfs, alone)

    # --- Together ---

    def _choose(self, homes: CpuSet) -> Choice | None:
        near = {
            kind: [device for device in devices if device.node == ANYWHERE or device.node in homes]
            for kind, devices in self.fitting.items()
        }
        if any(len(near[kind]) < want.count for kind, want in self._wants.items()):
            return None
        choice: Choice = {}
        if self._request.joint:
            if (together := self._jointly(near)) is None:
                return None
            choice = together
        for kind, want in self._wants.items():
            if want.every_one:  # a NUMA policy cannot narrow "all"
                choice[kind] = self.fitting[kind]
            elif kind not in choice:
                if not (devices := self._best(want, near[kind])):
                    return None
                choice[kind] = devices
        return choice

    def _best(self, want: Want, devices: list[Device]) -> list[Device]:
        if want.containers:
            return self._pack(want, devices)
        return next(chain.from_iterable(self._ranks(want, devices)), [])[: want.count]

    def _pack(self, want: Want, cards: list[Device]) -> list[Device]:
        """The cards that hold each container's share. Empty if there are none."""
        for pool in gpus.in_scopes(cards, want.hint.required_topology_scope):
            if grants := self._packer.pack(pool):
                used = frozenset(grant.id for grant in grants)
                self._packed[used] = grants
                return [card for card in pool if card.id in used]
        return []

    def _for_container(self, want: Want, cards: list[Device]) -> Iterable[Sequence[Device]]:
        if want.is_share:
            return shares.any_cards(want, cards)
        return (pool[: want.count] for pool in chain.from_iterable(self._ranks(want, cards)))

    def _ranks(self, want: Want, devices: list[Device]) -> Iterator[gpus.Rank]:
        if want.type is DeviceType.GPU:
            return gpus.ranks(want, self._request.partition, devices, self._free)
        return iter([[devices]])

    def _jointly(self, near: Choice) -> Choice | None:
        """Of equally well connected leaders, take those whose switches can serve the followers."""
        leader, *followers = (self._wants[kind] for kind in self._request.joint)
        served = [Counter(device.switch for device in near[want.type]) for want in followers]
        for leaders in filter(None, self._leaders(leader, near[leader.type], served)):
            choice = {want.type: self._follow(want, leaders, near) for want in followers}
            if all(choice.values()):
                return {leader.type: leaders, **choice}
        return None

    def _leaders(
        self, want: Want, devices: list[Device], served: list[Counter[str]]
    ) -> Iterator[list[Device]]:
        may_be_unaligned = not self._request.same_switch
        if want.containers:
            yield self._pack(want, _on_served_switches(devices, served))
            if may_be_unaligned:
                yield self._pack(want, devices)
            return
        for rank in self._ranks(want, devices):
            for pool in rank:
                yield from _served_picks(pool, want.count, served)
            if may_be_unaligned and rank:
                yield rank[0][: want.count]

    def _follow(self, want: Want, leaders: list[Device], near: Choice) -> list[Device]:
        """One on each of the leaders' switches in turn, then others, the nearest first."""
        switches = sorted({leader.switch for leader in leaders} - {""})
        queues = ([d for d in near[want.type] if d.switch == switch] for switch in switches)
        ordered = [device for turn in zip_longest(*queues) for device in turn if device]
        if not self._request.same_switch:
            homes = {leader.node for leader in leaders}
            others = (device for device in near[want.type] if device.switch not in switches)
            ordered += sorted(others, key=lambda device: device.node not in homes)
        return ordered[: max(want.count, len(switches))] if len(ordered) >= want.count else []


def _on_served_switches(devices: list[Device], served: list[Counter[str]]) -> list[Device]:
    return [d for d in devices if d.switch and all(d.switch in one for one in served)]


def _served_picks(
    pool: list[Device], count: int, served: list[Counter[str]]
) -> Iterator[list[Device]]:
    """Ways to take `count` leaders that all have followers on their own switches."""
    usable = _on_served_switches(pool, served)
    if len(usable) >= count:
        yield usable[:count]
        for followers in served:  # else reach as many followers as can be
            yield _one_per_switch_first(usable, followers)[:count]


def _one_per_switch_first(devices: list[Device], followers: Mapping[str, int]) -> list[Device]:
    firsts = {device.switch: device for device in reversed(devices)}
    return sorted(devices, key=lambda d: (firsts[d.switch] is not d, -followers[d.switch]))


def _address(vf: Vf) -> str:
    return vf.bus_id
