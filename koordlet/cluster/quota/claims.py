"""Count the GPUs and NICs of our DRA drivers as the extended resources that they stand for.

Cores need nothing here, as a pod that claims them requests as much `cpu`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from koordlet.api import dra, keys
from koordlet.api.device_types import DeviceType
from koordlet.api.devices import WHOLE
from koordlet.api.dra import DRIVER_OF, Driver
from koordlet.api.resource_claims import (
    AllocationMode,
    ClaimKey,
    DeviceClassSpec,
    ExactRequest,
    ResourceClaim,
    SliceSpec,
)
from koordlet.cluster.cache.pod_records import PodRecord, remove_from_index
from koordlet.cluster.quota.forest import add_to
from koordlet.cluster.quota.gpus import GpuKinds

_RDMA = DeviceType.RDMA.definition.resource
_COUNTED_DRIVERS = frozenset(DRIVER_OF.values())


class SliceSummary(NamedTuple):
    driver: str
    node: str
    size: int  # how many devices it has
    memory_bytes: Mapping[str, int]  # of each GPU, by its name
    has_shares: bool

    @property
    def amounts(self) -> dict[str, int]:
        if self.driver == Driver.RDMA:
            return {_RDMA: WHOLE * self.size}
        names = (keys.GPU, keys.GPU_CORE, keys.GPU_RATIO, keys.GPU_SHARED, keys.WHOLE_GPUS[0])
        in_bytes = {keys.GPU_MEMORY: sum(self.memory_bytes.values())}
        return dict.fromkeys(names, WHOLE * self.size) | in_bytes

    @property
    def cards(self) -> GpuKinds:
        return GpuKinds(frozenset(self.memory_bytes.values()))


def summarize_slice(spec: SliceSpec) -> SliceSummary | None:
    if spec.driver not in _COUNTED_DRIVERS:
        return None
    sizes = {d.name: d.capacity[dra.MEMORY].value for d in spec.devices if dra.MEMORY in d.capacity}
    has_shares = any(device.allow_multiple_allocations for device in spec.devices)
    return SliceSummary(spec.driver, spec.node_name, len(spec.devices), sizes, has_shares)


def driver_of_class(spec: DeviceClassSpec) -> str | None:
    """Return the driver that a class's selectors name, if quotas count its devices."""
    text = " ".join(selector.cel.expression for selector in spec.selectors)
    return next((driver for driver in sorted(_COUNTED_DRIVERS) if driver in text), None)


class ClaimAccounts:
    """What each pod is charged for its claims. One that pods share is charged to one of them."""

    def __init__(self) -> None:
        self.is_followed = False  # claims can be read, so one that is missing has yet to arrive
        self.classes: dict[str, str] = {}  # their drivers, by name
        self.slices: dict[str, SliceSummary] = {}  # by name
        self._slices_on: dict[str, set[str]] = defaultdict(set)  # by node
        self._claims: dict[ClaimKey, ResourceClaim] = {}
        self._keys: dict[str, ClaimKey] = {}  # by the claim's UID
        self._users: dict[ClaimKey, set[str]] = defaultdict(set)  # pods' UIDs
        self._claims_of: dict[str, tuple[ClaimKey, ...]] = {}  # by the pod's UID
        self._payers: dict[ClaimKey, str] = {}  # the first of a claim's pods to be placed

    # --- Reading ---

    @property
    def pods(self) -> list[str]:
        return list(self._claims_of)

    def missing(self, record: PodRecord) -> str:
        """Return the name of a claim that the pod names and that has not been seen, if any."""
        for named in record.resource_claims if self.is_followed else ():
            if (record.pod.namespace, named.name) not in self._claims:
                return named.name or named.entry
        return ""

    def requests_of(self, record: PodRecord) -> Mapping[str, int]:
        """Return the pod's requests, with its claims added."""
        if not record.resource_claims:
            return record.pod.requirements.requests
        requests = Counter(record.pod.requirements.requests)
        for key in _keys_of(record):
            if (claim := self._claims.get(key)) and self._payers.get(key, record.uid) == record.uid:
                requests.update(self._amounts(claim))
        return requests

    def offered_on(self, node: str) -> Counter[str]:
        amounts = Counter[str]()
        for summary in self._on(node):
            add_to(amounts, summary.amounts, 1)
        return amounts

    def cards_on(self, node: str) -> GpuKinds:
        return GpuKinds.union(summary.cards for summary in self._on(node))

    def _on(self, node: str) -> list[SliceSummary]:
        return [self.slices[name] for name in self._slices_on.get(node, ())]

    def _amounts(self, claim: ResourceClaim) -> Counter[str]:
        amounts = Counter[str]()
        for result in (result for result in claim.results if not result.admin_access):
            sizes = (summary.memory_bytes.get(result.device) for summary in self._on(result.pool))
            size = next(filter(None, sizes), 0)
            amounts.update(_of_device(result.driver, result.consumed_capacity, size))
        for request in claim.spec.devices.requests if not claim.status.allocation else ():
            most = Counter[str]()
            for alternative in request.alternatives:
                most |= self._at_most(alternative)
            amounts.update(most)
        return amounts

    def _at_most(self, request: ExactRequest) -> Counter[str]:
        """Return what a request may come to, before the scheduler has chosen its devices."""
        name = request.device_class_name
        driver = self.classes.get(name, name)
        if driver not in _COUNTED_DRIVERS or request.admin_access:
            return Counter()
        count = max(request.count, 1)
        if request.allocation_mode is AllocationMode.ALL:
            on_nodes = map(self._on, self._slices_on)
            counts = (sum(s.size for s in some if s.driver == driver) for some in on_nodes)
            count = max(counts, default=1)
        asked = request.capacity.requests
        is_shared = asked and any(summary.has_shares for summary in self.slices.values())
        each = _of_device(driver, asked if is_shared else {}, 0)
        return Counter({resource: count * amount for resource, amount in each.items()})

    # --- Updates. Each returns the pods whose charge may have changed. ---

    def set_claim(self, uid: str, claim: ResourceClaim | None) -> Iterable[str]:
        key = claim.key if claim else self._keys.pop(uid, None)
        if claim:
            self._keys[uid] = claim.key
            self._claims[claim.key] = claim
        elif key in self._claims and self._claims[key].metadata.uid == uid:
            del self._claims[key]
        return list(self._users.get(key, ())) if key else []

    def set_slice(self, name: str, summary: SliceSummary | None) -> None:
        if old := self.slices.pop(name, None):
            remove_from_index(self._slices_on, old.node, name)
        if summary:
            self.slices[name] = summary
            self._slices_on[summary.node].add(name)

    def set_pod(self, uid: str, record: PodRecord | None, *, is_placed: bool) -> Iterable[str]:
        old_keys = self._claims_of.pop(uid, ())
        new_keys = _keys_of(record) if record and not record.is_finished else ()
        if new_keys:
            self._claims_of[uid] = new_keys
        others: set[str] = set()
        for key in {*old_keys, *new_keys}:
            self._users[key].add(uid)
            if key not in new_keys:
                remove_from_index(self._users, key, uid)
            payer = self._payers.get(key)
            can_pay = is_placed and key in new_keys
            if payer is None and can_pay:
                self._payers[key] = uid
            elif payer == uid and not can_pay:
                del self._payers[key]
            if self._payers.get(key) != payer:
                others.update(self._users.get(key, ()))
        return sorted(others - {uid})


def _keys_of(record: PodRecord) -> tuple[ClaimKey, ...]:
    """A claim that stands for the pod's extended resources has no entry, and is in its requests."""
    names = {named.name for named in record.resource_claims if named.entry}
    return tuple((record.pod.namespace, name) for name in sorted(names))


def _of_device(driver: str, consumed: Mapping[str, int], size_bytes: int) -> dict[str, int]:
    if driver != Driver.GPU:
        return {_RDMA: WHOLE} if driver == Driver.RDMA else {}
    amounts = {keys.GPU_SHARED: 1, keys.GPU_CORE: consumed.get(dra.CORES, WHOLE)}
    memory_bytes = consumed.get(dra.MEMORY, size_bytes)
    is_all = memory_bytes == size_bytes
    return amounts | ({keys.GPU_RATIO: WHOLE} if is_all else {keys.GPU_MEMORY: memory_bytes})
