"""What the daemon serves: metrics and health to anyone, and reports to root."""

import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain

import msgspec

from koordlet.api.errors import RefusedError
from koordlet.api.policy import Policy
from koordlet.collectors.collectors import Collectors
from koordlet.collectors.export.exposition import CONTENT_TYPE
from koordlet.control.health import Health
from koordlet.control.http import Handler, Request, Response, health_routes
from koordlet.control.worker import Worker
from koordlet.host.file_watch import FollowedFile
from koordlet.model.applications import PREFIX
from koordlet.model.feature_status import FeatureStatus
from koordlet.model.manifests.objects import Json
from koordlet.model.node_status import NodeSummary
from koordlet.model.plan import CACHES
from koordlet.node.apply.applier import Applier
from koordlet.node.apply.network.applier import NetworkApplier
from koordlet.node.cluster.connection import ClusterConnection
from koordlet.node.controllers.qos_controllers import QosControllers
from koordlet.node.controllers.reporting.reporters import Reporters, without_cluster
from koordlet.node.controllers.resync import Resync
from koordlet.node.history.recorder import HistoryRecorder
from koordlet.node.plan import feature_statuses
from koordlet.node.reports import doctor, node_status, qos_series, usage
from koordlet.node.reports.actions import actions_of
from koordlet.node.reports.explain import Explainer, sum_json
from koordlet.node.reports.history import HistoryReports
from koordlet.node.state import ledger
from koordlet.node.state.store import NodeStore
from koordlet.qos import caches, network
from koordlet.qos.registry import PROTECTIONS


@dataclass(frozen=True, kw_only=True)
class Server:
    store: NodeStore
    applier: Applier
    network_applier: NetworkApplier
    resync: Resync
    controllers: QosControllers
    collectors: Collectors
    cluster: ClusterConnection | None
    reporters: Reporters | None
    health: Health
    history: HistoryRecorder
    policy_file: FollowedFile[Policy] | None
    dra_statuses: Callable[[], Iterable[FeatureStatus]]
    other_problems: Callable[[], Iterable[str]]  # for `doctor`

    @property
    def public_routes(self) -> dict[str, Handler]:
        """For --addr."""
        return {
            "/metrics": _scrape(self._internal_metrics, self._external_metrics),
            "/internal-metrics": _scrape(self._internal_metrics),
            "/external-metrics": _scrape(self._external_metrics),
            "/lean-metrics": _scrape(self._daemon_metrics, self.collectors.render_lean),
            **health_routes(self.health, self._unready),
        }

    @property
    def control_routes(self) -> dict[str, Handler]:
        """For the control socket, which only root can open."""
        controllers = self.controllers
        past = HistoryReports(self.store, self.history, controllers.attribution, controllers.cuts)
        return {
            "/why": _about_the_past(past.why),
            "/log": _about_the_past(past.log),
            "/status": self._status,
            "/explain": self._explain,
            "/doctor": self._doctor,
            "/holdings": self._holdings,
            "/top": self._top,
        }

    # --- Status ---

    def summary(self) -> NodeSummary:
        problems = [
            self._unready() if self.resync.is_caught_up else self.store.runtime.problem,
            *self._policy_problems(),
            *self.other_problems(),
            self.applier.writer.journal.problem,
            *self.health.warnings(),
        ]
        return node_status.summarize(self.controllers.attribution, self.history.gains, problems)

    def _unready(self) -> str:
        store = self.store
        problem = store.node.go_koordlet
        if not (problem or store.is_without_runtime):
            problem = store.runtime.problem
        if not (problem or self.resync.is_caught_up):
            problem = "bringing pods into line"
        return "; ".join(filter(None, (problem, self.cluster.unready() if self.cluster else "")))

    def _policy_problems(self) -> list[str]:
        problems = self.cluster.problems() if self.cluster else []
        if self.policy_file and self.policy_file.problem:
            problems.insert(0, self.policy_file.problem)
        return problems

    def _feature_statuses(self) -> list[FeatureStatus]:
        store = self.store
        writer = self.applier.writer
        faults = {
            **store.runtime.out_of_reach,
            caches.BY_CLASS.name: writer.tasks.cache_fault,
            caches.BY_POD.name: writer.tasks.cache_fault,
            network.TC.name: self.network_applier.fault,
            **self.controllers.protection.faults,
        }
        actions = actions_of(store.node, writer.journal, self.controllers, self.network_applier)
        return [
            *feature_statuses.statuses(store.node, store.runtime.problem, faults, actions),
            self.controllers.suppression.status(),
            *self.collectors.statuses(),
            *self.controllers.attribution.statuses(),
            *(self.reporters.statuses() if self.reporters else without_cluster()),
            *self.dra_statuses(),
        ]

    # --- Metrics ---

    async def _daemon_metrics(self) -> Iterator[str]:
        store = self.store
        metrics = self.collectors.context.metrics
        metrics.connected.set(not store.runtime.problem)
        metrics.policy_valid.set(not self._policy_problems())
        if self.cluster:
            metrics.note_api(not self.cluster.unready(), self.cluster.context.client.writes)
        metrics.pods.set(len(store.pods))
        metrics.allocations.set(len(store.node.ledger))
        metrics.starved.set(len(store.node.controller_output.batch.starved))
        metrics.missed.set(self.applier.restarter.missed_containers)
        metrics.attribution.suffering.set(len(self.controllers.attribution.suffering()))
        return await metrics.render(self._feature_statuses(), store.node.inventory.devices)

    async def _internal_metrics(self) -> Iterator[str]:
        of_daemon = await self._daemon_metrics()
        targets, _ = await self.collectors.look()
        qos = qos_series.render(
            self.store.node.controller_output,
            self.applier.writer.journal,
            self.collectors.context.metrics.node_name,
            targets,
            self.controllers.suppression.usage,
        )
        samples = await self.collectors.render(external=False)
        return chain(of_daemon, qos, self.network_applier.render(), samples)

    async def _external_metrics(self) -> Iterator[str]:
        return await self.collectors.render(external=True)

    # --- Reports ---

    async def _top(self, request: Request) -> Response:
        neighbours = self.controllers.attribution.recent.worst_neighbours()
        return _json(await usage.top(self.collectors, self.store.node, neighbours))

    async def _status(self, request: Request) -> Response:
        offer = self.reporters.resources.offer if self.reporters else None
        name = self.collectors.context.metrics.node_name
        status = node_status.of_this_node(name, self.store, offer, self.summary())
        return _json(msgspec.to_builtins(status))

    async def _explain(self, request: Request) -> Response:
        explainer = Explainer(self.store, self.applier, self.network_applier)
        try:
            report = await explainer.explain(request.query.get("pod", ""))
        except RefusedError as error:
            return Response(str(error).encode(), HTTPStatus.NOT_FOUND)
        uid = report.get("uid", "")
        cgroup = report.get("cgroup") or ""
        starved = self.store.node.controller_output.batch.starved
        report["usage"] = await usage.of_one(self.collectors, uid, cgroup)
        report["coldReclaim"] = self.controllers.reclaim.report(uid or cgroup)
        report["evictions"] = self.controllers.eviction.report(uid)
        report["starvedOf"] = starved.get(uid or PREFIX + report["name"], "")
        if report["kind"] == "Host":
            statuses = (
                status for status in self._feature_statuses() if status.feature in PROTECTIONS
            )
            report["protection"] = list(map(doctor.status_json, statuses))
            sums = self.reporters.resources.sums if self.reporters else ()
            report["batchOffer"] = list(map(sum_json, sums))
        return _json(report)

    async def _doctor(self, request: Request) -> Response:
        node = self.store.node
        writer = self.applier.writer
        report = doctor.diagnose(node, self.store.runtime, self._feature_statuses())
        report["evictions"] = self.controllers.eviction.report()
        problems = [
            *await Worker().run(doctor.missing_cgroups, node, writer.cgroups),
            *self._policy_problems(),
            *self.other_problems(),
            writer.journal.problem,
            *writer.tasks.problems.get(CACHES, {}).values(),
            *(f"network: {problem}" for problem in self.network_applier.problems),
            self.cluster.unready() if self.cluster else "",
            *self.health.warnings(),
        ]
        report["warnings"] += filter(None, problems)
        return _json(report)

    async def _holdings(self, request: Request) -> Response:
        node = self.store.node
        held = ledger.encode(node.ledger).decode()
        return _json({"discovered": msgspec.to_builtins(node.discovered), "ledger": held})


def _scrape(*halves: Callable[[], Awaitable[Iterator[str]]]) -> Handler:
    async def handle(request: Request) -> Response:
        return Response(chain(*[await half() for half in halves]), content_type=CONTENT_TYPE)

    return handle


def _about_the_past(answer: Callable[[str, float], Awaitable[Json]]) -> Handler:
    async def handle(request: Request) -> Response:
        try:
            return _json(await answer(request.query["pod"], float(request.query["seconds"])))
        except RefusedError as error:
            return Response(str(error).encode(), HTTPStatus.NOT_FOUND)

    return handle


def _json(report: Json) -> Response:
    return Response(json.dumps(report).encode(), content_type="application/json")
