"""Pressure stall information: how long tasks wait for CPU, memory and disks."""

from functools import partial

from koordlet.collectors.collector import CollectorContext
from koordlet.control.supervisor import Supervisor
from koordlet.host.files import read_text
from koordlet.host.meters import cgroup_stats
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.sample import NODE

_GATE = "PSICollector"


class PressureCollector:
    def __init__(self, context: CollectorContext, most_open: int) -> None:
        self._context = context
        self._sweeper = cgroup_stats.pressure(context.cgroups, context.options.proc_root, most_open)
        self._status = context.gate_is_off(_GATE) or self._probe()

    def _probe(self) -> FeatureStatus:
        status = partial(FeatureStatus, _GATE, "psi")
        if not read_text(self._context.options.proc_root / "pressure/cpu"):
            return status("the kernel does not track pressure", "boot it with psi=1")
        if not cgroup_stats.pressure_hierarchy(self._context.cgroups):
            reason = "only the node's is known, because there is no unified cgroup hierarchy"
            return status(reason, "boot with cgroup v2, or with the hybrid layout")
        return status()

    def status(self) -> FeatureStatus:
        return self._status

    def start(self, supervisor: Supervisor) -> None:
        if not self._context.gate_is_off(_GATE):
            supervisor.periodic(
                "collect-pressure", self._context.options.detail_interval_s, self._collect
            )

    async def _collect(self) -> None:
        context = self._context
        keys = NODE, *(await context.targets.current()).cgroups
        pressure = await context.worker.run(self._sweeper.read, keys)
        context.post(context.options.detail_interval_s, pressure=pressure)
