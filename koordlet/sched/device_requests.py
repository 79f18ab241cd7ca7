"""Turn a pod's resource requests into a number of devices, and an amount of each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from koordlet.api import keys
from koordlet.api.device_types import GENERIC_TYPES, DeviceType
from koordlet.api.devices import WHOLE, DeviceExclusive, Hint, Scope, Strategy
from koordlet.api.errors import RefusedError
from koordlet.api.quantity import format_amounts
from koordlet.model.device import Device
from koordlet.model.pod import ContainerSpec, pod_total

RESOURCES: Mapping[DeviceType, tuple[str, ...]] = {
    DeviceType.GPU: keys.ANY_GPU,
    **{kind: (kind.definition.resource,) for kind in GENERIC_TYPES},
}
_NO_HINT = Hint()
_MOST_SHARING_CONTAINERS = 128
_SCOPES = {Scope.DEVICE: "device", Scope.SWITCH: "PCIe switch", Scope.NUMA_NODE: "NUMA node"}


class InvalidRequestError(RefusedError):
    """A request that no node could meet."""

    def __init__(self, rule: str) -> None:
        super().__init__(f"invalid request: {rule}")


class ContainerRequest(NamedTuple):
    spec: ContainerSpec
    request: "DeviceRequest"


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    """A request for devices of one type."""

    type: DeviceType
    count: int
    each: Mapping[str, int]
    hint: Hint = field(default_factory=Hint)
    every_one: bool = False  # as many as match, and at least `count`
    # For containers that each need their own share of a GPU, in starting order. `count` is then
    # the least that could do, and `each` is empty.
    containers: tuple[ContainerRequest, ...] = ()

    @property
    def is_share(self) -> bool:
        """Return whether it is for part of a GPU."""
        return self.type is DeviceType.GPU and self.each.get(keys.GPU_RATIO, 0) < WHOLE

    def charge(self, device: Device) -> dict[str, int]:
        """Return what it takes of one device.

        A GPU's memory is charged both as bytes and as a ratio.
        """
        charge = dict(self.each)
        if charge and (total := device.resources.get(keys.GPU_MEMORY)):
            if keys.GPU_MEMORY in charge:
                charge[keys.GPU_RATIO] = WHOLE * charge[keys.GPU_MEMORY] // total
            else:
                charge[keys.GPU_MEMORY] = charge[keys.GPU_RATIO] * total // WHOLE
        return charge

    def fits_when_unused(self, device: Device) -> bool:
        """Return whether a device is large enough for its part, or for each container's."""
        parts = [container.request for container in self.containers] or [self]
        return all(
            amount <= device.resources.get(name, 0)
            for part in parts
            for name, amount in part.charge(device).items()
        )

    def __str__(self) -> str:
        count = "every" if self.every_one else self.count
        words = [f"{count} {self.type.upper()}"]
        if self.containers:
            words = [
                " and ".join(f"{request} for {spec.name}" for spec, request in self.containers)
            ]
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
    texts = format_amounts(amounts)
    return ", ".join(f"{name.rpartition('/')[2]} {amount}" for name, amount in texts.items())


def device_request_of(
    kind: DeviceType, requests: Mapping[str, int], specs: Sequence[ContainerSpec], hint: Hint
) -> DeviceRequest | None:
    """Return a pod's request for one type of device, if any. Raises InvalidRequestError.

    `requests` are the pod's totals. A resource that they lack is ignored in `specs` too.
    """
    amounts = {name: requests[name] for name in RESOURCES[kind] if requests.get(name)}
    if not amounts:
        return None
    if kind is DeviceType.GPU:
        containers = _container_requests(specs, amounts.keys())
        return _for_several(containers, hint) if len(containers) > 1 else _gpus(amounts, hint)
    if hint.required_topology_scope is not Scope.MACHINE:
        raise InvalidRequestError(f"requiredTopologyScope is only for gpu, not for {kind}")
    ((name, amount),) = amounts.items()
    _check_percentage(name, amount)
    if amount > WHOLE:
        return DeviceRequest(kind, amount // WHOLE, {name: WHOLE}, hint)
    if hint.allocate_strategy is Strategy.REQUESTS_AS_COUNT:
        return DeviceRequest(kind, amount, {name: WHOLE if hint.exclusive_policy else 1}, hint)
    return DeviceRequest(
        kind, 1, amounts, hint, every_one=hint.allocate_strategy is Strategy.APPLY_FOR_ALL
    )


def _container_requests(
    specs: Sequence[ContainerSpec], resources: Collection[str]
) -> list[ContainerRequest]:
    """Return each container's GPU request.

    Empty if one is valid only as part of the pod's total, which Koordinator allows.
    """
    requests = []
    for spec in specs:
        if amounts := {name: spec.requests[name] for name in resources if spec.requests.get(name)}:
            try:
                requests.append(ContainerRequest(spec, _gpus(amounts, _NO_HINT)))
            except InvalidRequestError:
                return []
    return requests


def _for_several(containers: Sequence[ContainerRequest], hint: Hint) -> DeviceRequest:
    by_name = {spec.name: request for spec, request in containers}
    if any(request.is_share for request in by_name.values()):
        if len(containers) > _MOST_SHARING_CONTAINERS:
            rule = f"at most {_MOST_SHARING_CONTAINERS} containers may ask for shares of GPUs"
            raise InvalidRequestError(f"{rule}, not {len(containers)}")
        count = max(request.count for request in by_name.values())
        _check_scope(count, hint)
        return DeviceRequest(DeviceType.GPU, count, {}, hint, containers=tuple(containers))
    # Whole cards are chosen together, so that they are well connected.
    count = pod_total([spec for spec, _ in containers], lambda spec: by_name[spec.name].count)
    _check_scope(count, hint)
    each = {keys.GPU_RATIO: WHOLE}
    if core := max(request.each.get(keys.GPU_CORE, 0) for request in by_name.values()):
        each[keys.GPU_CORE] = core
    return DeviceRequest(DeviceType.GPU, count, each, hint)


def _gpus(amounts: dict[str, int], hint: Hint) -> DeviceRequest:
    if alone := next((name for name in (*keys.WHOLE_GPUS, keys.GPU) if name in amounts), None):
        if others := sorted(amounts.keys() - {alone}):
            raise InvalidRequestError(f"{alone} cannot be combined with {others[0]}")
        percent = amounts[alone] * (1 if alone == keys.GPU else WHOLE)
        _check_percentage(alone, percent)
        amounts = {keys.GPU_CORE: percent, keys.GPU_RATIO: percent}
    if (keys.GPU_RATIO in amounts) == (keys.GPU_MEMORY in amounts):
        rule = f"a GPU request needs exactly one of {keys.GPU_RATIO} and {keys.GPU_MEMORY}"
        raise InvalidRequestError(rule)

    percentages = {
        name: amounts[name] for name in (keys.GPU_RATIO, keys.GPU_CORE) if name in amounts
    }
    if not (count := amounts.pop(keys.GPU_SHARED, 0)):
        for name, amount in percentages.items():
            _check_percentage(name, amount)
        count = max(next(iter(percentages.values()), 0) // WHOLE, 1)
    for name, amount in percentages.items():
        if amount % count or amount > WHOLE * count:
            cards = f"{count} cards" if count > 1 else "1 card"
            rule = f"must divide evenly over {cards}, at most 100 each"
            raise InvalidRequestError(f"{name} {rule}, and it is {amount}")

    request = DeviceRequest(
        DeviceType.GPU, count, {name: n // count for name, n in amounts.items()}, hint
    )
    _check_scope(count, hint)
    if count > 1 and request.is_share and hint.required_topology_scope is not Scope.MACHINE:
        raise InvalidRequestError("requiredTopologyScope is not for shares of several cards")
    return request


def _check_scope(count: int, hint: Hint) -> None:
    if count > 1 and hint.required_topology_scope is Scope.DEVICE:
        raise InvalidRequestError(f"requiredTopologyScope Device cannot hold {count} cards")


def _check_percentage(name: str, amount: int) -> None:
    if amount > WHOLE and amount % WHOLE:
        raise InvalidRequestError(f"{name} must be at most 100 or a multiple of 100, not {amount}")
