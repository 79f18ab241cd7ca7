"""What every collector is given, and what it must offer."""

import time
from dataclasses import dataclass
from typing import Any, Protocol

from koordlet.collectors.board import Board, Snapshot
from koordlet.collectors.metrics import Metrics
from koordlet.collectors.options import Collecting
from koordlet.collectors.roster import RosterKeeper, Source
from koordlet.host.cgroups import Cgroups
from koordlet.host.meters.machine import Machine
from koordlet.host.worker import Worker
from koordlet.model.feature import FeatureStatus


@dataclass(frozen=True, slots=True)
class Context:
    options: Collecting
    source: Source
    cgroups: Cgroups
    machine: Machine
    roster: RosterKeeper
    board: Board
    metrics: Metrics
    worker: Worker  # for reads that are soon over; whoever may take longer has a thread of its own

    def snapshot(self) -> Snapshot:
        return self.board.snapshot(time.monotonic())

    def post(self, next_in_s: float, **fields: Any) -> None:
        self.board.post(time.monotonic() + next_in_s, **fields)

    def gate_is_off(self, gate: str) -> FeatureStatus | None:
        if self.source.node.options.gates.allow(gate):
            return None
        return FeatureStatus.off(
            gate, "", f"the {gate} gate is off", f"--feature-gates={gate}=true"
        )


class Collector(Protocol):
    def status(self) -> FeatureStatus:
        """Cheap: it tells what the last attempt found."""

    async def run(self) -> None:
        """Collect until cancelled, or return if there is nothing to do."""
