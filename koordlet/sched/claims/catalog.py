"""A cluster's slices, DeviceClasses and claims, and the devices that are allocated so far."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from koordlet.api.devices import WHOLE
from koordlet.api.errors import RefusedError, suggest
from koordlet.api.quantity import divide_up
from koordlet.api.resource_claims import (
    ClaimAllocation,
    ClaimKey,
    ClaimResult,
    DeviceClassSpec,
    ExactRequest,
    ResourceClaim,
    SliceSpec,
)
from koordlet.model.dra.devices import DeviceKey
from koordlet.sched.claims.search import ClaimSearch, PooledDevice

_EVERY_NODE = ""  # where the devices are that have no node of their own


class ClaimCatalog:
    def __init__(self, classes: Mapping[str, DeviceClassSpec]) -> None:
        self.classes = classes
        self.claims: dict[ClaimKey, ResourceClaim] = {}
        self._devices: dict[str, list[PooledDevice]] = defaultdict(list)  # by node
        self._node_of_pool: dict[tuple[str, str], str] = {}
        self._usage: dict[DeviceKey, Counter[str]] = {}
        self._holders = Counter[DeviceKey]()
        self._verdicts: dict[tuple[str, str, str], bool] = {}

    def set_slices(self, slices: Sequence[SliceSpec]) -> None:
        """Of a pool's slices, only the newest generation counts."""
        newest: dict[tuple[str, str], int] = {}
        for spec in slices:
            pool = spec.driver, spec.pool.name
            newest[pool] = max(newest.get(pool, 0), spec.pool.generation)
            self._node_of_pool[pool] = spec.node_name
        self._devices.clear()
        for spec in slices:
            if spec.pool.generation == newest[spec.driver, spec.pool.name]:
                pooled = (PooledDevice(spec.driver, spec.pool.name, d) for d in spec.devices)
                self._devices[spec.node_name] += pooled

    def devices(self) -> Iterable[PooledDevice]:
        return (device for devices in self._devices.values() for device in devices)

    def devices_on(self, node: str) -> list[PooledDevice]:
        return [*self._devices.get(node, ()), *self._devices.get(_EVERY_NODE, ())]

    def used_percent(self, device: PooledDevice) -> int:
        """Return how much is allocated of the capacity that a device has least left of."""
        if (used := self._usage.get(device.key)) is None:
            return 0
        capacity = device.spec.capacity.items()
        shares = (divide_up(WHOLE * used[name], of.value) for name, of in capacity if used[name])
        return max(shares, default=WHOLE)

    def put(self, claim: ResourceClaim) -> None:
        """Add or replace a claim, with whatever is allocated to it."""
        if old := self.claims.get(claim.key):
            self.count(old.results, -1)
        self.claims[claim.key] = claim
        self.count(claim.results, 1)

    def count(self, results: Iterable[ClaimResult], sign: int) -> None:
        for result in (result for result in results if not result.admin_access):
            key = result.driver, result.pool, result.device
            self._holders[key] += sign
            amounts = {name: sign * amount for name, amount in result.consumed_capacity.items()}
            self._usage.setdefault(key, Counter()).update(amounts)
            if not self._holders[key]:
                del self._usage[key]

    def propose(self, claims: Sequence[ResourceClaim], node: str) -> list[ResourceClaim]:
        """Return a pod's claims as they would be allocated on a node. Raises RefusedError."""
        search = ClaimSearch(self._usage)
        for claim in claims:
            if claim.status.allocation:
                self._check_node(claim, node)
                continue
            for request in claim.spec.devices.requests:
                ways = [(way, self._matching(way, node)) for way in request.alternatives]
                search.add(claim, request.name, ways)
        found = search.run()

        def allocated(claim: ResourceClaim) -> ResourceClaim:
            results = [result for owner, result in found if owner is claim]
            allocation = ClaimAllocation.of(results, claim.spec)
            return replace(claim, status=replace(claim.status, allocation=allocation))

        return [claim if claim.status.allocation else allocated(claim) for claim in claims]

    def _check_node(self, claim: ResourceClaim, node: str) -> None:
        for result in claim.results:
            home = self._node_of_pool.get((result.driver, result.pool), _EVERY_NODE)
            if home not in (node, _EVERY_NODE):
                raise RefusedError(f"claim {claim.metadata.name} is allocated on {home} already")

    def _matching(self, request: ExactRequest, node: str) -> list[PooledDevice]:
        name = request.device_class_name
        if (device_class := self.classes.get(name)) is None:
            raise RefusedError(f"there is no DeviceClass {name}{suggest(name, self.classes, 0.85)}")
        expressions = [one.cel.expression for one in (*device_class.selectors, *request.selectors)]
        return [
            device
            for device in self.devices_on(node)
            if all(self._matches(expression, device) for expression in expressions)
        ]

    def _matches(self, expression: str, device: PooledDevice) -> bool:
        """CEL takes a millisecond. A verdict serves every device that looks the same to it."""
        looks_closer = any(
            word in expression for word in ("attributes", "capacity", "allowMultiple")
        )
        key = expression, device.driver, device.description if looks_closer else ""
        if key not in self._verdicts:
            from koordlet.sched.claims import selectors  # most plans have no claims

            self._verdicts[key] = selectors.matches(expression, device.driver, device.spec)
        return self._verdicts[key]
