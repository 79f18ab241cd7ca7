"""The interface of a collector, and the context that all collectors share."""

from dataclasses import dataclass
from typing import Any, Protocol

from koordlet.collectors.export.daemon_metrics import DaemonMetrics
from koordlet.collectors.metric_store import MetricStore, Snapshot
from koordlet.collectors.options import CollectorOptions
from koordlet.collectors.targets import NodeReader, TargetDiscovery
from koordlet.control.clock import Clock
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters.machine import NodeMeter
from koordlet.model.feature_status import FeatureStatus


@dataclass(frozen=True, slots=True)
class CollectorContext:
    options: CollectorOptions
    source: NodeReader
    cgroups: Cgroups
    machine: NodeMeter
    targets: TargetDiscovery
    samples: MetricStore
    metrics: DaemonMetrics
    clock: Clock
    worker: Worker  # for quick reads; a collector that may take longer has its own

    def snapshot(self) -> Snapshot:
        return self.samples.snapshot(self.clock.now_s())

    def post(self, next_in_s: float, **fields: Any) -> None:
        self.samples.post(self.clock.now_s() + next_in_s, **fields)

    def gate_is_off(self, gate: str) -> FeatureStatus | None:
        if self.source.node.options.gates.allow(gate):
            return None
        return FeatureStatus.off(
            gate, "", f"the {gate} gate is off", f"--feature-gates={gate}=true"
        )


class Collector(Protocol):
    def status(self) -> FeatureStatus:
        """Return what the last attempt found, without any I/O."""

    def start(self, supervisor: Supervisor) -> None:
        """Start its periodic task, unless it has nothing to do."""
