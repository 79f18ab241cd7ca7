"""Choose NUMA nodes.

Each resource needs a minimum number of nodes on its own, and the largest of those is the
width. Restricted fits everything into one set of that width, SingleNUMANode into one node, and
BestEffort into the narrowest set that there is. Of such sets, one that holds the GPUs that the
pod would get anyway is best, and then the one with the best score.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.device_types import DeviceType
from koordlet.api.placement import NumaPolicy, Scoring
from koordlet.model.device import ANYWHERE
from koordlet.sched import search
from koordlet.sched.cpus import CpuPicker
from koordlet.sched.devices import DevicePicker, nodes_of
from koordlet.sched.free import FreeResources
from koordlet.sched.request import PodRequest
from koordlet.sched.scoring import score

_COMPARED = 24  # sets are scored so many at a time, from the best nodes on: exact up to 6 nodes
_TRIAL_STEPS = 20


@dataclass(frozen=True, slots=True)
class _Resource:
    need: int
    left: Mapping[int, int]  # by NUMA node


class NumaAligner:
    def __init__(
        self,
        request: PodRequest,
        free: FreeResources,
        cpus: CpuPicker | None,
        devices: DevicePicker,
        strategy: Scoring,
    ) -> None:
        self._request = request
        self._free = free
        self._cpus = cpus
        self._devices = devices
        self._strategy = strategy
        self._budget = search.SearchBudget()
        zones = free.zones.values()
        # Memory cannot be aligned on a machine that does not say how much each node has.
        knows_memory = any(keys.MEMORY in zone.capacity for zone in zones)
        self.amounts = {
            name: amount
            for name, amount in request.amounts.items()
            if knows_memory or name in keys.ANY_CPU
        }
        self._charges = dict(self.amounts)
        self._resources = {
            name: _Resource(amount, {zone.id: zone.left(name) for zone in zones})
            for name, amount in self.amounts.items()
        }
        if cpus and request.cpus:
            self._charges[keys.CPU] = free.millis(request.cpus.count)
            units = {zone: len(usable) // cpus.unit for zone, usable in cpus.candidates.items()}
            self._resources[keys.CPU] = _Resource(request.cpus.count // cpus.unit, units)
        self._columns = [*self._resources.values(), *self._device_counts()]
        self._gpu_groups = devices.gpu_groups()
        ranked = sorted(zones, key=lambda zone: (-self._score(CpuSet.of([zone.id])), zone.socket))
        self._order = [zone.id for zone in ranked]

    def _device_counts(self) -> Iterator[_Resource]:
        for request in self._request.devices:
            if not request.every_one:
                nodes = [device.node for device in self._devices.fitting[request.type]]
                counts = {zone: nodes.count(zone) for zone in self._free.zones}
                yield _Resource(request.count - nodes.count(ANYWHERE), counts)

    def choose(self) -> CpuSet | None:
        """Return the best NUMA nodes, or None if the policy cannot be met.

        May raise search.GaveUpError.
        """
        everywhere = CpuSet.of(self._order)
        policy = self._request.policy
        for_one = for_several = everywhere
        if self._request.keeps_apart:
            single, spanned = self._free.tenancy()
            for_one = everywhere - spanned
            for_several = everywhere - single

        if policy is NumaPolicy.SINGLE_NODE or self._width(for_one) == 1:
            found = self._best(1, for_one)
            if found or policy.is_strict:
                return found
        elif (width := self._width(for_several)) and (
            found := self._best(max(width, 2), for_several)
        ):
            return found
        if policy is NumaPolicy.BEST_EFFORT and (width := self._width(everywhere)):
            attempts = (
                self._best(wider, everywhere) for wider in range(width, len(everywhere) + 1)
            )
            return next(filter(None, attempts), None)
        return None

    def split(self, nodes: CpuSet) -> dict[int, dict[str, int]]:
        """Spread each resource over the nodes as evenly as they allow.

        Pinned CPUs are in millicores too.
        """
        shares: dict[int, dict[str, int]] = {}
        for name, resource in self._resources.items():
            scale = 1000 * self._cpus.unit if self._cpus and name == keys.CPU else 1
            lacking = resource.need
            for done, node in enumerate(sorted(nodes, key=resource.left.__getitem__)):
                if share := min(resource.left[node], lacking // (len(nodes) - done)):
                    shares.setdefault(node, {})[name] = share * scale
                    lacking -= share
        return shares

    def _width(self, allowed: CpuSet) -> int | None:
        widths = [search.fewest([r.left[n] for n in allowed], r.need) for r in self._columns]
        if self._gpu_groups is not None:
            widths.append(min((len(g) for g in self._gpu_groups if g <= allowed), default=None))
        known = [width for width in widths if width is not None]
        return max(1, len(self._request.anchors), *known) if len(known) == len(widths) else None

    def _best(self, width: int, allowed: CpuSet) -> CpuSet | None:
        unrestricted = self._devices.within() or {}
        favourite = nodes_of(unrestricted.get(DeviceType.GPU, []))
        for seeds in ([favourite] if favourite else [], self._gpu_groups or [NO_CPUS]):
            starts = dict.fromkeys(seed | self._request.anchors for seed in seeds)
            found = [nodes for start in starts if (nodes := self._complete(start, width, allowed))]
            if found:
                return max(found, key=self._score)
        return None

    def _complete(self, start: CpuSet, width: int, allowed: CpuSet) -> CpuSet | None:
        """Return the best set of `width` nodes that includes `start` and fits the request."""
        if len(start) > width or not start <= allowed:
            return None
        others = [node for node in self._order if node in allowed and node not in start]
        rows = [[resource.left[node] for resource in self._columns] for node in others]
        need = [r.need - sum(r.left[node] for node in start) for r in self._columns]
        covers = search.covers(rows, need, width - len(start), self._budget)
        sets = (start | CpuSet.of(others[index] for index in cover) for cover in covers)
        while batch := list(islice(sets, _COMPARED)):
            for nodes in sorted(batch, key=self._score, reverse=True):
                self._budget.spend(_TRIAL_STEPS)
                if self._devices.within(nodes) is not None:
                    return nodes
        return None

    def _score(self, nodes: CpuSet) -> int:
        zones = [self._free.zones[node] for node in nodes]
        resources = (
            (
                weight,
                sum([zone.used.get(name, 0) for zone in zones]) + self._charges.get(name, 0),
                sum([zone.capacity.get(name, 0) for zone in zones]),
            )
            for name, weight in self._free.node.options.numa_weights.items()
            if name in self._charges or name in (keys.CPU, keys.MEMORY)
        )
        return score(self._strategy, resources)
