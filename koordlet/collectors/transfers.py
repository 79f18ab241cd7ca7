"""Disk I/O and network bytes."""

from koordlet.collectors.collector import CollectorContext
from koordlet.collectors.metric_store import CounterRates
from koordlet.collectors.targets import ScrapeTargets, TargetKind
from koordlet.control.supervisor import Supervisor
from koordlet.host.meters import cgroup_stats, processes
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.sample import NODE, Traffic


class DiskCollector:
    def __init__(self, context: CollectorContext) -> None:
        self._context = context
        self._sweeper = cgroup_stats.disk_io(context.cgroups)
        self._obstacle = cgroup_stats.disk_io_obstacle(context.cgroups)
        self._rates = CounterRates()

    def status(self) -> FeatureStatus:
        mechanism = "io.stat" if self._context.cgroups.version == 2 else "blkio"
        return FeatureStatus("DiskIOCollector", mechanism, *self._obstacle or ())

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("collect-disks", self._context.options.detail_interval_s, self._collect)

    async def _collect(self) -> None:
        context = self._context
        worker = self._context.worker
        targets = await context.targets.current()
        self._obstacle = await worker.run(cgroup_stats.disk_io_obstacle, context.cgroups)
        stacked = await worker.run(context.machine.stacked_disks)
        cgroups = () if self._obstacle else targets.cgroups
        disks = await worker.run(self._sweeper.read, cgroups, stacked.values())
        total = await worker.run(context.machine.disk_io, stacked)
        context.metrics.note_collected("local_storage", total is not None)
        self._rates = self._rates.after(disks, context.clock.now_s())
        context.post(
            context.options.detail_interval_s, disks=disks, node_disks=total, disk_rates=self._rates
        )


class NetworkCollector:
    def __init__(self, context: CollectorContext) -> None:
        self._context = context
        self._rates = CounterRates()

    def status(self) -> FeatureStatus:
        return FeatureStatus("NetworkCollector", "net/dev")

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic(
            "collect-network", self._context.options.detail_interval_s, self._collect
        )

    async def _collect(self) -> None:
        context = self._context
        traffic = await context.worker.run(self._read, await context.targets.current())
        self._rates = self._rates.after(traffic, context.clock.now_s())
        context.post(context.options.detail_interval_s, traffic=traffic, traffic_rates=self._rates)

    def _read(self, targets: ScrapeTargets) -> dict[str, Traffic]:
        """Read the node's and each pod's traffic. A pod on the host's network has no counters."""
        context = self._context
        proc_root = self._context.options.proc_root
        found = {NODE: context.machine.traffic()}
        for target in targets.of(TargetKind.POD):
            sandboxes = target.pod.sandboxes.values() if target.pod else ()
            if sandbox := next((s for s in sandboxes if s.running and s.has_network), None):
                members = filter(None, (sandbox.cgroup, *target.parts))
                found[target.key] = processes.traffic(context.cgroups, proc_root, members)
        return {key: traffic for key, traffic in found.items() if traffic}
