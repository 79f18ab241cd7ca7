"""Sample CPU and memory use, each second."""

from collections.abc import Mapping
from functools import partial

from koordlet.collectors import usage
from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.history import History
from koordlet.collectors.metric_store import Snapshot, Tick
from koordlet.collectors.targets import ScrapeTargets, TargetKind
from koordlet.control.pacing import sliced
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.meters import cgroup_stats
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.sample import NODE, SYSTEM, Counters, Usage

_UNREAD = Usage(None, None, None, None, None)


def numa_key(key: str, node: int) -> str:
    """Return the history key for the node's or the system's use of one NUMA node."""
    return f"{key} on {node}"


def gpu_key(key: str, card: str) -> str:
    """Return the history key for a target's use of one GPU: its busy share and its memory."""
    return f"{key} on GPU {card}"


class Sampler:
    def __init__(self, context: CollectorContext, history: History, most_open: int) -> None:
        self._context = context
        self._worker = Worker()
        self._history = history
        trust_s = context.options.detail_interval_s
        self._sweeper = cgroup_stats.counters(context.cgroups, most_open, trust_s)
        self._last = Tick()
        self._machine: Counters | None = None

    def status(self) -> FeatureStatus:
        cgroups = self._context.cgroups
        status = partial(FeatureStatus, "UsageCollector", f"cgroup v{cgroups.version}")
        if lacking := [name for name in ("cpuacct", "memory") if not cgroups.hierarchy(name)]:
            return status(f"the {lacking[0]} cgroup controller is not mounted", "mount it")
        return status()

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("collect-usage", self._context.options.sample_interval_s, self._sample)

    async def _sample(self) -> None:
        context = self._context
        last = self._last
        targets = await context.targets.current()
        machine, counters = await self._worker.run(self._read, targets.cgroups)
        snapshot = context.snapshot()
        policy = context.options.memory_policy_on(context.source.node)
        tick = Tick(policy, counters, last.counters, snapshot.scan)
        await self._compute_usage(tick, targets, machine)
        if policy is not last.policy:
            self._history.forget_memory()
        self._last = tick
        self._machine = machine
        context.post(context.options.sample_interval_s, tick=tick)
        await self._add_to_history(tick, snapshot)

    def _read(self, cgroups: tuple[str, ...]) -> tuple[Counters, Mapping[str, Counters]]:
        return self._context.machine.counters(), self._sweeper.read(cgroups)

    async def _compute_usage(self, tick: Tick, targets: ScrapeTargets, machine: Counters) -> None:
        done = tick.computed
        before = self._last.computed
        elapsed_s = machine.at_s - self._machine.at_s if self._machine else 0
        done[NODE] = tick.usage_from(NODE, machine, self._machine)
        async for target in sliced(
            targets.of(TargetKind.QOS_CLASS, TargetKind.POD, TargetKind.APPLICATION)
        ):
            if target.has_cgroup:
                done[target.key] = tick.usage(target.key) or _UNREAD
            else:
                parts = [tick.usage(key) or _UNREAD for key in target.parts]
                done[target.key] = usage.combined(parts, before.get(target.key), elapsed_s)
        tenants = [done[key] for key in targets.tenants]
        done[SYSTEM] = usage.remainder(done[NODE], tenants, before.get(SYSTEM), elapsed_s)

    async def _add_to_history(self, tick: Tick, snapshot: Snapshot) -> None:
        history = self._history
        keys = set(tick.computed)
        async for key, used in sliced(tick.computed.items()):
            history.put(key, used.cores, used.memory.under(tick.policy) if used.memory else None)
        for key in (NODE, SYSTEM):
            cores = snapshot.numa_cores.get(key, {})
            sizes = snapshot.numa_bytes.get(key, {})
            for node in self._context.source.node.host.topology.resources:
                history.put(numa_key(key, node), cores.get(node), sizes.get(node))
                keys.add(numa_key(key, node))
        for key in snapshot.gpus.keys() & tick.computed.keys():
            for card, use in snapshot.gpus[key].items():
                history.put(gpu_key(key, card), *use)
                keys.add(gpu_key(key, card))
        history.advance(self._context.clock.now_s(), keys)
