"""The controllers that act on measurements."""

from dataclasses import dataclass

from koordlet.control.supervisor import Supervisor
from koordlet.node.controllers.attribution.controller import AttributionController
from koordlet.node.controllers.burst import BurstController
from koordlet.node.controllers.cut_recorder import CutRecorder
from koordlet.node.controllers.eviction import EvictionController
from koordlet.node.controllers.protection.controller import ProtectionController
from koordlet.node.controllers.reclaim import ReclaimController
from koordlet.node.controllers.suppression import SuppressionController


@dataclass(frozen=True, slots=True)
class QosControllers:
    protection: ProtectionController
    suppression: SuppressionController
    burst: BurstController
    eviction: EvictionController
    reclaim: ReclaimController
    attribution: AttributionController
    cuts: CutRecorder

    def start(self, supervisor: Supervisor) -> None:
        for controller in (
            self.protection,
            self.suppression,
            self.burst,
            self.eviction,
            self.reclaim,
            self.attribution,
            self.cuts,
        ):
            controller.start(supervisor)
