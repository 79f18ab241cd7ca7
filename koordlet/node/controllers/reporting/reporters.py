"""All of the loops that report to the API server, and their statuses for `doctor`."""

from collections.abc import Callable

from koordlet.control.action_queue import ActionQueue
from koordlet.control.health import Health
from koordlet.control.supervisor import Supervisor
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.node import Mode
from koordlet.model.node_status import NodeSummary
from koordlet.node.cluster.connection import ClusterConnection
from koordlet.node.controllers.reporting.annotations import AnnotationController
from koordlet.node.controllers.reporting.crds import DeviceReport, MetricReport, TopologyReport
from koordlet.node.controllers.reporting.node_resources import (
    Measure,
    NodeResourceController,
    UsageMeter,
)
from koordlet.node.controllers.reporting.rejection import RejectionController
from koordlet.node.controllers.reporting.warning_events import WarningEvents

_INTERVAL_S = 0.5  # each loop writes only if something has changed
_LOOPS = {
    "NodeMetricReport": "report-node-metric",
    "NodeTopologyReport": "report-topology",
    "DeviceReport": "report-devices",
    "LocalManager": "report-resources",
}


def without_cluster(reason: str = "there is no cluster") -> list[FeatureStatus]:
    remedy = "run the daemon in a pod, or with --kubeconfig"
    return [FeatureStatus(feature, "api", reason, remedy) for feature in _LOOPS]


class Reporters:
    def __init__(
        self, cluster: ClusterConnection, measure: Measure, health: Health, actions: ActionQueue
    ) -> None:
        self._actions = actions
        self._cluster = cluster
        self._context = cluster.context
        self._health = health
        self._meter = UsageMeter(cluster.context, measure)
        self.resources = NodeResourceController(cluster.context, self._meter)

    def start(self, supervisor: Supervisor, summarize: Callable[[], NodeSummary]) -> None:
        context = self._context
        steps = {
            "summarize-usage": self._meter.step,
            _LOOPS["LocalManager"]: self.resources.step,
            _LOOPS["NodeTopologyReport"]: TopologyReport(context, self.resources).step,
            _LOOPS["DeviceReport"]: DeviceReport(context).step,
            "report-warnings": WarningEvents(context).step,
        }
        if context.options.reports_metrics:
            steps[_LOOPS["NodeMetricReport"]] = MetricReport(context, self._meter, summarize).step
        if context.options.ends_refused:
            rejection = RejectionController(context, self._health, self._actions)
            steps["end-refused-pods"] = rejection.step
        for name, step in steps.items():
            supervisor.periodic(name, _INTERVAL_S, step)
        AnnotationController(context).start(supervisor)

    def statuses(self) -> list[FeatureStatus]:
        waiting = ""
        if not self._context.may_write:
            waiting = self._cluster.unready() or "nothing is written just now"
        statuses = []
        for feature, loop in _LOOPS.items():
            if reason := self._why_off(feature):
                statuses.append(FeatureStatus.off(feature, "api", reason))
            else:
                problem = self._health.error_of(loop) or waiting
                statuses.append(FeatureStatus(feature, "api", problem, action="reporting"))
        return statuses

    def _why_off(self, feature: str) -> str:
        context = self._context
        if feature == "NodeMetricReport" and not context.options.reports_metrics:
            return "--enable-node-metric-report is off"
        if feature == "NodeTopologyReport" and not context.store.node.options.gates.allow(feature):
            return "its gate is off"
        if feature == "LocalManager" and context.options.local_manager is Mode.OFF:
            return "--local-manager is off"
        if feature == "LocalManager" and context.koordinator and not context.is_manager:
            return "it is left to koord-manager"
        return ""
