"""Find devices for some claims on one node.

Like kube-scheduler, this takes the first devices that fit, request by request, and backtracks.
Unlike it, this checks after each pick that the later requests can still be met.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from koordlet.api.errors import RefusedError
from koordlet.api.quantity import divide_up
from koordlet.api.resource_claims import (
    MOST_DEVICES_IN_CLAIM,
    AllocationMode,
    ClaimConstraint,
    ClaimResult,
    DeviceCapacity,
    ExactRequest,
    ResourceClaim,
    SliceDevice,
    full_name,
)
from koordlet.model.dra.devices import DeviceKey

_MOST_STEPS = 5000
# What is taken of each device. One that is allocated whole has no amounts.
Usage = Mapping[DeviceKey, Mapping[str, int]]


@dataclass(frozen=True, eq=False)
class PooledDevice:
    driver: str
    pool: str
    spec: SliceDevice

    @cached_property
    def key(self) -> DeviceKey:
        return self.driver, self.pool, self.spec.name

    @cached_property
    def description(self) -> str:
        return repr(self.spec)

    @cached_property
    def attributes(self) -> dict[str, object]:
        named = self.spec.attributes.items()
        return {full_name(self.driver, name): given.value for name, given in named}


class _Option(NamedTuple):
    """One way to meet a request: the request itself, or one of its alternatives."""

    claim: ResourceClaim
    name: str
    request: ExactRequest
    needed: int
    devices: Sequence[tuple[PooledDevice, dict[str, int]]]  # each with what it would take of it
    constraints: tuple[ClaimConstraint, ...]


class _Pick(NamedTuple):
    option: _Option
    device: PooledDevice
    consumed: dict[str, int]


class ClaimSearch:
    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._requests: list[list[_Option]] = []
        self._steps = 0

    def add(
        self,
        claim: ResourceClaim,
        name: str,
        ways: Iterable[tuple[ExactRequest, list[PooledDevice]]],
    ) -> None:
        """Add a request. Each way to meet it comes with the devices that its selectors match."""
        options = []
        for request, matching in ways:
            own_name = f"{name}/{request.name}" if request.name else name
            consumption = ((device, _consumption(request, device.spec)) for device in matching)
            devices = [(device, taken) for device, taken in consumption if taken is not None]
            takes_all = request.allocation_mode is AllocationMode.ALL
            count = max(len(devices) if takes_all else request.count, 1)
            constraints = tuple(
                constraint
                for constraint in claim.spec.devices.constraints
                if constraint.attribute
                if not constraint.requests or {name, own_name}.intersection(constraint.requests)
            )
            options.append(_Option(claim, own_name, request, count, devices, constraints))
        self._requests.append(options)

    def run(self) -> list[tuple[ResourceClaim, ClaimResult]]:
        """Raises RefusedError, with what is lacking."""
        for options in self._requests:
            if not any(self._has_enough(option._replace(constraints=()), ()) for option in options):
                raise RefusedError(self._shortage(options[-1]))
        if (picks := self._from_request(0, ())) is None:
            raise RefusedError(self._misfit())
        return [
            (
                option.claim,
                ClaimResult(option.name, *device.key, option.request.admin_access, taken),
            )
            for option, device, taken in picks
        ]

    def _from_request(self, number: int, picks: tuple[_Pick, ...]) -> tuple[_Pick, ...] | None:
        if number == len(self._requests):
            return picks
        for option in self._requests[number]:
            earlier = sum(pick.option.claim is option.claim for pick in picks)
            is_within_limit = earlier + option.needed <= MOST_DEVICES_IN_CLAIM
            if is_within_limit and (found := self._fill(number, option, picks)):
                return found
        return None

    def _fill(
        self, number: int, rest: _Option, picks: tuple[_Pick, ...]
    ) -> tuple[_Pick, ...] | None:
        """`rest` has the count that is still needed, and the devices that are yet to be tried."""
        if not rest.needed:
            return self._from_request(number + 1, picks)
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise RefusedError("there are too many ways to combine its devices to try them all")
        later = self._requests[number + 1 :]
        if not self._has_enough(rest, picks) or not all(
            any(self._has_enough(option, picks) for option in options) for options in later
        ):
            return None
        usable = [(device, consumed) for device, consumed, _ in self._usable(rest, picks)]
        for place, (device, consumed) in enumerate(usable):
            is_repeatable = consumed and rest.request.allocation_mode is not AllocationMode.ALL
            remaining = usable[place if is_repeatable else place + 1 :]
            smaller = rest._replace(needed=rest.needed - 1, devices=remaining)
            if found := self._fill(number, smaller, (*picks, _Pick(rest, device, consumed))):
                return found
        return None

    def _has_enough(self, option: _Option, picks: tuple[_Pick, ...]) -> bool:
        found = 0
        for _, _, times in self._usable(option, picks):
            found += times
            if found >= option.needed:
                return True
        return False

    def _usable(
        self, option: _Option, picks: tuple[_Pick, ...]
    ) -> Iterator[tuple[PooledDevice, dict[str, int], int]]:
        """Yield each device that could be picked next, what that takes, and how often it fits."""
        picked: dict[DeviceKey, Counter[str]] = {}
        for pick in picks:
            if not pick.option.request.admin_access:
                picked.setdefault(pick.device.key, Counter()).update(pick.consumed)
        values = [(rule, _values(rule, option, picks)) for rule in option.constraints]
        for device, consumed in option.devices:
            uses = [use[device.key] for use in (self._usage, picked) if device.key in use]
            times = 1 if option.request.admin_access else _times(device.spec, consumed, uses)
            if times > 0 and all(_keeps(rule, device, seen) for rule, seen in values):
                yield device, consumed, times

    def _shortage(self, option: _Option) -> str:
        free = len(list(self._usable(option._replace(constraints=()), ())))
        return (
            f"request {option.name} of claim {option.claim.metadata.name} needs {option.needed} of"
            f" {option.request.device_class_name}; matching devices: {len(option.devices)},"
            f" of which free: {free}"
        )

    def _misfit(self) -> str:
        options = [option for options in self._requests for option in options]
        for claim in {option.claim.key: option.claim for option in options}.values():
            own = (some for some in self._requests if some[0].claim is claim)
            if sum(min(option.needed for option in some) for some in own) > MOST_DEVICES_IN_CLAIM:
                limit = f"the {MOST_DEVICES_IN_CLAIM} devices that a claim may have"
                return f"claim {claim.metadata.name} needs more than {limit}"
        rules = dict.fromkeys(
            f"one {rule.match_attribute}"
            if rule.match_attribute
            else f"distinct {rule.distinct_attribute}"
            for option in options
            for rule in option.constraints
        )
        if rules:
            return f"enough devices are free, but not with {' and '.join(rules)}"
        return "too few devices are free for all of its requests together"


def _values(constraint: ClaimConstraint, option: _Option, picks: tuple[_Pick, ...]) -> set[object]:
    """Return the attribute's values on the devices that are already under a constraint."""
    name = constraint.attribute
    return {
        pick.device.attributes[name]
        for pick in picks
        if pick.option.claim is option.claim and constraint in pick.option.constraints
    }


def _keeps(constraint: ClaimConstraint, device: PooledDevice, seen: set[object]) -> bool:
    value = device.attributes.get(constraint.attribute)
    if value is None:
        return False
    return seen <= {value} if constraint.match_attribute else value not in seen


def _times(device: SliceDevice, consumed: Mapping[str, int], uses: list[Mapping[str, int]]) -> int:
    """Return how many more times a device can be allocated for these amounts."""
    if not (consumed and all(uses)):  # one of them is for the whole device
        return 0 if uses else 1
    left = {
        name: device.capacity[name].value - sum(use.get(name, 0) for use in uses)
        for name in consumed
    }
    times = (left[name] // amount for name, amount in consumed.items() if amount)
    return min(times, default=MOST_DEVICES_IN_CLAIM)


def _consumption(request: ExactRequest, device: SliceDevice) -> dict[str, int] | None:
    """Return what a request takes of a device: nothing if it takes it whole, None if it cannot."""
    asked = request.capacity.requests
    if not asked.keys() <= device.capacity.keys():
        return None
    taken = {name: _amount(asked.get(name), given) for name, given in device.capacity.items()}
    for name, given in device.capacity.items():
        policy = given.request_policy
        if taken[name] > (policy.valid_range.max or max(policy.valid_values, default=given.value)):
            return None
    return taken if device.allow_multiple_allocations else {}


def _amount(asked: int | None, capacity: DeviceCapacity) -> int:
    """Round a request up to what the device's policy allows."""
    policy = capacity.request_policy
    if asked is None:
        return capacity.value if policy.default is None else policy.default
    if (least := policy.valid_range.min) is not None:
        step = policy.valid_range.step or 1
        return least + step * divide_up(max(asked - least, 0), step)
    return min((value for value in policy.valid_values if value >= asked), default=asked)
