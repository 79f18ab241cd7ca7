"""From a list of resources to so many devices, with so much of each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.devices import WHOLE, DeviceExclusive, DeviceType, Hint, Scope, Strategy
from koordlet.api.errors import RefusedError
from koordlet.api.quantity import format_amounts
from koordlet.model.device import Device
from koordlet.model.pod import ContainerSpec, pod_total

RESOURCES: Mapping[DeviceType, tuple[str, ...]] = {
    DeviceType.GPU: keys.ANY_GPU,
    DeviceType.RDMA: (keys.RDMA,),
    DeviceType.FPGA: (keys.FPGA,),
}
_NO_HINT = Hint()
_MOST_SHARING_CONTAINERS = 128
_SCOPES = {Scope.DEVICE: "device", Scope.SWITCH: "PCIe switch", Scope.NUMA_NODE: "NUMA node"}


class InvalidRequestError(RefusedError):
    """No node could grant it."""

    def __init__(self, rule: str) -> None:
        super().__init__(f"invalid request: {rule}")


class ContainerWant(NamedTuple):
    spec: ContainerSpec
    want: "Want"


@dataclass(frozen=True, slots=True)
class Want:
    """Devices of one type."""

    type: DeviceType
    count: int
    each: Mapping[str, int]
    hint: Hint = field(default_factory=Hint)
    every_one: bool = False  # as many as match, and at least `count`
    # For containers that each need their own share of a GPU, in starting order. `count` is then
    # the least that could do, and `each` is empty.
    containers: tuple[ContainerWant, ...] = ()

    @property
    def is_share(self) -> bool:
        """Whether it is for part of a GPU."""
        return self.type is DeviceType.GPU and self.each.get(keys.GPU_RATIO, 0) < WHOLE

    def charge(self, device: Device) -> dict[str, int]:
        """What it takes of one device. A GPU's memory is charged both as bytes and as a ratio."""
        charge = dict(self.each)
        if charge and (total := device.resources.get(keys.GPU_MEMORY)):
            if keys.GPU_MEMORY in charge:
                charge[keys.GPU_RATIO] = WHOLE * charge[keys.GPU_MEMORY] // total
            else:
                charge[keys.GPU_MEMORY] = charge[keys.GPU_RATIO] * total // WHOLE
        return charge

    def __str__(self) -> str:
        count = "every" if self.every_one else self.count
        words = [f"{count} {self.type.upper()}"]
        if self.containers:
            words = [" and ".join(f"{want} for {spec.name}" for spec, want in self.containers)]
        if any(amount != WHOLE for amount in self.each.values()):
            words.append(f"with {describe(self.each)} each")
        if self.hint.selector:
            words.append("matching the selector")
        if self.hint.vf_selector:
            words.append("with a VF")
        if self.hint.exclusive_policy is DeviceExclusive.SWITCH:
            words.append("on unused PCIe switches")
        if scope := _SCOPES.get(self.hint.required_topology_scope):
            words.append(f"on one {scope}")
        return " ".join(words)


def describe(amounts: Mapping[str, int]) -> str:
    spelt = format_amounts(amounts)
    return ", ".join(f"{name.rpartition('/')[2]} {amount}" for name, amount in spelt.items())


def want_of(
    kind: DeviceType, requests: Mapping[str, int], specs: Sequence[ContainerSpec], hint: Hint
) -> Want | None:
    """`requests` are the pod's totals. A resource that they lack is ignored in `specs` too."""
    asked = {name: requests[name] for name in RESOURCES[kind] if requests.get(name)}
    if not asked:
        return None
    if kind is DeviceType.GPU:
        containers = _container_wants(specs, asked.keys())
        return _for_several(containers, hint) if len(containers) > 1 else _gpus(asked, hint)
    if hint.required_topology_scope is not Scope.MACHINE:
        raise InvalidRequestError(f"requiredTopologyScope is only for gpu, not for {kind}")
    ((name, amount),) = asked.items()
    _check_percentage(name, amount)
    if amount > WHOLE:
        return Want(kind, amount // WHOLE, {name: WHOLE}, hint)
    if hint.allocate_strategy is Strategy.REQUESTS_AS_COUNT:
        return Want(kind, amount, {name: WHOLE if hint.exclusive_policy else 1}, hint)
    return Want(kind, 1, asked, hint, every_one=hint.allocate_strategy is Strategy.APPLY_FOR_ALL)


def _container_wants(
    specs: Sequence[ContainerSpec], resources: Collection[str]
) -> list[ContainerWant]:
    """Empty if some request makes sense only as part of the pod's total, as Koordinator allows."""
    wants = []
    for spec in specs:
        if asked := {name: spec.requests[name] for name in resources if spec.requests.get(name)}:
            try:
                wants.append(ContainerWant(spec, _gpus(asked, _NO_HINT)))
            except InvalidRequestError:
                return []
    return wants


def _for_several(containers: Sequence[ContainerWant], hint: Hint) -> Want:
    wants = {spec.name: want for spec, want in containers}
    if any(want.is_share for want in wants.values()):
        if len(containers) > _MOST_SHARING_CONTAINERS:
            rule = f"at most {_MOST_SHARING_CONTAINERS} containers may ask for shares of GPUs"
            raise InvalidRequestError(f"{rule}, not {len(containers)}")
        count = max(want.count for want in wants.values())
        _check_scope(count, hint)
        return Want(DeviceType.GPU, count, {}, hint, containers=tuple(containers))
    # Whole cards are chosen together, so that they are well connected.
    count = pod_total([spec for spec, _ in containers], lambda spec: wants[spec.name].count)
    _check_scope(count, hint)
    each = {keys.GPU_RATIO: WHOLE}
    if core := max(want.each.get(keys.GPU_CORE, 0) for want in wants.values()):
        each[keys.GPU_CORE] = core
    return Want(DeviceType.GPU, count, each, hint)


def _gpus(asked: dict[str, int], hint: Hint) -> Want:
    if alone := next((name for name in (*keys.WHOLE_GPUS, keys.GPU) if name in asked), None):
        if others := sorted(asked.keys() - {alone}):
            raise InvalidRequestError(f"{alone} cannot be combined with {others[0]}")
        percent = asked[alone] * (1 if alone == keys.GPU else WHOLE)
        _check_percentage(alone, percent)
        asked = {keys.GPU_CORE: percent, keys.GPU_RATIO: percent}
    if (keys.GPU_RATIO in asked) == (keys.GPU_MEMORY in asked):
        rule = f"a GPU request needs exactly one of {keys.GPU_RATIO} and {keys.GPU_MEMORY}"
        raise InvalidRequestError(rule)

    percentages = {name: asked[name] for name in (keys.GPU_RATIO, keys.GPU_CORE) if name in asked}
    if not (count := asked.pop(keys.GPU_SHARED, 0)):
        for name, amount in percentages.items():
            _check_percentage(name, amount)
        count = max(next(iter(percentages.values()), 0) // WHOLE, 1)
    for name, amount in percentages.items():
        if amount % count or amount > WHOLE * count:
            cards = f"{count} card" + "s" * (count > 1)
            rule = f"must divide evenly over {cards}, at most 100 each"
            raise InvalidRequestError(f"{name} {rule}, and it is {amount}")

    want = Want(DeviceType.GPU, count, {name: n // count for name, n in asked.items()}, hint)
    _check_scope(count, hint)
    if count > 1 and want.is_share and hint.required_topology_scope is not Scope.MACHINE:
        raise InvalidRequestError("requiredTopologyScope is not for shares of several cards")
    return want


def _check_scope(count: int, hint: Hint) -> None:
    if count > 1 and hint.required_topology_scope is Scope.DEVICE:
        raise InvalidRequestError(f"requiredTopologyScope Device cannot hold {count} cards")


def _check_percentage(name: str, amount: int) -> None:
    if amount > WHOLE and amount % WHOLE:
        raise InvalidRequestError(f"{name} must be at most 100 or a multiple of 100, not {amount}")
