"""CPU and memory use on each NUMA node."""

from collections.abc import Mapping

from koordlet.collectors import usage
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.metric_store import Tick
from koordlet.collectors.targets import ScrapeTargets, TargetKind
from koordlet.control.pacing import sliced
from koordlet.control.supervisor import Supervisor
from koordlet.host.meters import cgroup_stats
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.sample import NODE, SYSTEM, NumaMemory
from koordlet.model.topology import Topology

Spread = Mapping[str, Mapping[int, NumaMemory]]


class NumaCollector:
    def __init__(self, context: CollectorContext) -> None:
        self._context = context
        self._nodes: list[int] = []
        self._sweeper = cgroup_stats.numa_memory(context.cgroups, self._nodes)
        self._read_at_s = 0.0
        self._cpu_s: Mapping[int, float] = {}

    def status(self) -> FeatureStatus:
        known = self._context.source.node.host.topology.resources
        reason = "" if known else "the kernel was built without NUMA"
        return FeatureStatus("NUMAUsageCollector", "memory.numa_stat", reason)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("collect-numa", self._context.options.detail_interval_s, self._collect)

    async def _collect(self) -> None:
        context = self._context
        targets = await context.targets.current()
        topology = context.source.node.host.topology
        spread, machine, cores = await context.worker.run(self._read, targets, topology)
        context.metrics.note_collected("cpu", bool(self._cpu_s))
        context.metrics.note_collected("numa", bool(machine))
        tick = context.snapshot().tick
        sizes = _in_use(machine, tick, NODE)
        context.post(
            context.options.detail_interval_s,
            numa_spread=spread,
            numa_bytes={NODE: sizes, SYSTEM: await _system_bytes(sizes, spread, targets, tick)},
            numa_cores={NODE: cores, SYSTEM: _system_cores(cores, tick)},
        )

    def _read(
        self, targets: ScrapeTargets, topology: Topology
    ) -> tuple[Spread, dict[int, NumaMemory], dict[int, float]]:
        machine = self._context.machine
        nodes = list(topology.resources)
        if nodes != self._nodes:
            self._nodes = nodes
            self._sweeper = cgroup_stats.numa_memory(self._context.cgroups, nodes)
        before = self._cpu_s
        then_s = self._read_at_s
        self._cpu_s = machine.numa_cpu_s(topology)
        self._read_at_s = self._context.clock.now_s()
        cores = {
            node: rate
            for node, total in self._cpu_s.items()
            if (rate := usage.rate(total, before.get(node), self._read_at_s - then_s)) is not None
        }
        return self._sweeper.read(targets.cgroups), machine.numa_memory(nodes), cores


def _in_use(spread: Mapping[int, NumaMemory], tick: Tick, key: str) -> dict[int, float]:
    used = tick.computed.get(key)
    return usage.by_numa_node(spread, used and used.memory, tick.policy)


async def _system_bytes(
    node_bytes: Mapping[int, float], spread: Spread, targets: ScrapeTargets, tick: Tick
) -> dict[int, float]:
    parts = {pod.key: pod.parts for pod in targets.of(TargetKind.POD) if not pod.has_cgroup}
    taken: dict[int, float] = {}
    async for key in sliced(
        part for tenant in targets.tenants for part in parts.get(tenant, (tenant,))
    ):
        for node, size in _in_use(spread.get(key, {}), tick, key).items():
            taken[node] = taken.get(node, 0) + size
    if targets.tenants and not taken:
        return {}
    return {node: max(size - taken.get(node, 0), 0) for node, size in node_bytes.items()}


def _system_cores(node_cores: Mapping[int, float], tick: Tick) -> dict[int, float]:
    """Estimate the system's CPU use on each NUMA node, in proportion to the node's.

    Cgroup v2 does not say where CPU time was spent.
    """
    node = tick.usage(NODE)
    system = tick.usage(SYSTEM)
    if not (node and system) or node.cores is None or system.cores is None:
        return {}
    share = system.cores / node.cores if node.cores else 0
    return {numa: cores * share for numa, cores in node_cores.items()}
