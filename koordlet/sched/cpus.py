"""Choose CPUs. One NUMA node is better than one socket, which is better than several."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice, zip_longest

from koordlet.api import keys
from koordlet.api.cpuset import NO_CPUS, CpuSet
from koordlet.api.placement import BindPolicy, Scoring
from koordlet.sched.free import FreeResources, Zone
from koordlet.sched.request import CpuRequest


class CpuPicker:
    def __init__(self, request: CpuRequest, free: FreeResources, strategy: Scoring) -> None:
        self._topology = topology = free.topology
        self._by_cores = request.bind is BindPolicy.FULL_CORES or topology.threads_per_core == 1
        self._avoided = free.repelled(request.repels)
        self._sign = 1 if strategy is Scoring.MOST_ALLOCATED else -1  # sorts free counts
        # The smallest number of CPUs that the pod may have on a NUMA node.
        self.unit = topology.threads_per_core if request.required and self._by_cores else 1

        # A core with fewer threads, such as an efficiency core, does not count as a whole one.
        threads = topology.threads_per_core
        unheld = free.cpus.mask
        cores = (core.mask for core in topology.cores.values())
        self._full_cores = CpuSet(sum(c for c in cores if (c & unheld).bit_count() == threads))
        usable = free.cpus
        if request.required:
            usable = self._full_cores if self._by_cores else self._one_per_core(usable)
        # What the pod may take on each NUMA node.
        self.candidates = {
            zone.id: self._affordable(usable & zone.cpus, zone, free)
            for zone in free.zones.values()
        }

    def _affordable(self, cpus: CpuSet, zone: Zone, free: FreeResources) -> CpuSet:
        """Limit `cpus`, so that the zone's unpinned pods keep as many CPUs as they requested."""
        most = int(zone.left(keys.CPU) / (1000 * free.node.policy.cpu_amplification) + 1e-6)
        return cpus if len(cpus) <= most else self._lowest(cpus, most - most % self.unit)

    def pick(self, count: int, nodes: Iterable[int]) -> CpuSet | None:
        """Choose `count` CPUs on these NUMA nodes, or return None if they have too few."""
        cpus = CpuSet.union(self.candidates[node] for node in nodes)
        if len(cpus) < count:
            return None
        chosen = self._cores(cpus, count) if self._by_cores else self._spread(cpus, count)
        for rest in (cpus - self._avoided, cpus):
            if missing := count - len(chosen):
                chosen |= self._leftovers(rest - chosen, chosen, missing)
        return chosen

    def _cores(self, cpus: CpuSet, count: int) -> CpuSet:
        full_cores = cpus & self._full_cores
        for groups in (self._topology.nodes, self._topology.sockets):
            for pool in (full_cores - self._avoided, full_cores):
                if group := self._best_group(groups, pool, pool, cpus, count):
                    return self._in_few_l3s(group, count)

        chosen = NO_CPUS
        skipped = []
        parts = [full_cores & socket for socket in self._topology.sockets.values()]
        for part in sorted(parts, key=len, reverse=True):
            if len(chosen) + len(part) <= count:
                chosen |= part
            else:
                skipped.append(part)
        for part in sorted(skipped, key=len):
            missing = count - len(chosen)
            chosen |= self._in_few_l3s(part, missing - missing % self._topology.threads_per_core)
        return chosen

    def _spread(self, cpus: CpuSet, count: int) -> CpuSet:
        preferred = cpus - self._avoided
        one_each = self._one_per_core(preferred)
        for groups in (self._topology.nodes, self._topology.sockets):
            if group := self._best_group(groups, one_each, preferred, cpus, count):
                return self._in_few_l3s(group, count)
            if group := self._best_group(groups, cpus, cpus, cpus, count):
                return _in_turns(self._by_core(group), count)
        return NO_CPUS

    def _best_group(
        self, groups: Mapping[int, CpuSet], pool: CpuSet, counted: CpuSet, free: CpuSet, count: int
    ) -> CpuSet:
        """Return the part of `pool` in the best group that holds enough of it."""

        def order(group: CpuSet) -> tuple[int, int, bool]:
            socket = self._topology.sockets[self._topology.by_id[next(iter(group))].socket]
            straddles = max(map(len, self._by_l3(pool & group))) < count
            return self._sign * len(counted & group), self._sign * len(free & socket), straddles

        roomy = [group for group in groups.values() if len(pool & group) >= count]
        return pool & min(roomy, key=order) if roomy else NO_CPUS

    def _in_few_l3s(self, pool: CpuSet, count: int) -> CpuSet:
        chosen = NO_CPUS
        parts = self._by_l3(pool)
        while parts and (missing := count - len(chosen)):
            if enough := next((part for part in parts if len(part) >= missing), None):
                return chosen | self._lowest(enough, missing)
            parts.remove(largest := max(parts, key=len))
            chosen |= largest
        return chosen

    def _leftovers(self, cpus: CpuSet, chosen: CpuSet, count: int) -> CpuSet:
        """Choose more CPUs near `chosen`, using up partly taken cores before free ones."""
        topology = self._topology

        def order(threads: CpuSet) -> tuple[int, ...]:
            cpu = topology.by_id[next(iter(threads))]
            socket = topology.sockets[cpu.socket]
            room = (self._sign * len(cpus & near) for near in (socket, topology.nodes[cpu.node]))
            return -len(chosen & socket), *room, len(threads), cpu.socket, cpu.id

        return _in_turns(sorted(self._by_core(cpus), key=order), count)

    def _by_l3(self, cpus: CpuSet) -> list[CpuSet]:
        return [cpus & l3 for l3 in self._topology.l3s.values() if cpus.mask & l3.mask]

    def _by_core(self, cpus: CpuSet) -> list[CpuSet]:
        return [cpus & core for core in self._topology.cores.values() if cpus.mask & core.mask]

    def _one_per_core(self, cpus: CpuSet) -> CpuSet:
        parts = (cpus.mask & core.mask for core in self._topology.cores.values())
        return CpuSet(sum(part & -part for part in parts))

    def _lowest(self, cpus: CpuSet, count: int) -> CpuSet:
        return CpuSet.of(islice(chain.from_iterable(self._by_core(cpus)), count))


def _in_turns(cores: list[CpuSet], count: int) -> CpuSet:
    """Take one thread of each core, then a second of each, until there are `count`."""
    turns = chain.from_iterable(zip_longest(*cores))
    return CpuSet.of(islice((cpu for cpu in turns if cpu is not None), count))
