"""What the daemon serves: to anyone on --addr, and to root on the control socket."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from itertools import chain

import msgspec

from koordlet.api.errors import RefusedError
from koordlet.api.policy import Policy
from koordlet.cli.http import Response, Route
from koordlet.collectors.collectors import Collectors
from koordlet.collectors.exposition import CONTENT_TYPE
from koordlet.engine import features, ledger, qos_series, reports, usage_report
from koordlet.engine.actions import actions_of
from koordlet.engine.engine import Engine
from koordlet.engine.governors.governors import Governors
from koordlet.engine.network.shaper import Shaper
from koordlet.host.watch import FollowedFile
from koordlet.kube.cluster import Cluster, without_cluster
from koordlet.model.applications import PREFIX
from koordlet.model.feature import Feature, FeatureStatus
from koordlet.model.plan import CACHES
from koordlet.qos.protection import scope


class Routes:
    def __init__(
        self,
        engine: Engine,
        collectors: Collectors,
        governors: Governors,
        shaper: Shaper,
        problems: Sequence[Callable[[], list[str]]],
        cluster: Cluster | None,
        policy_file: FollowedFile[Policy] | None,
    ) -> None:
        self._engine = engine
        self._collectors = collectors
        self._governors = governors
        self._shaper = shaper
        self._problems = problems
        self._cluster = cluster
        self._policy_file = policy_file

    def _policy_problems(self) -> list[str]:
        of_file = self._policy_file.problem if self._policy_file else ""
        return [*filter(None, [of_file]), *(self._cluster.problems() if self._cluster else ())]

    def _statuses(self) -> list[FeatureStatus]:
        """Of all but the engine's own features."""
        of_cluster = self._cluster.statuses() if self._cluster else without_cluster()
        return [self._governors.suppressor.status(), *self._collectors.statuses(), *of_cluster]

    def _faults(self) -> dict[Feature, str]:
        caches = (Feature.CLASS_CACHE, Feature.OWN_CACHE), self._engine.writer.marks.cache_fault
        unreached = self._engine.link.out_of_reach
        network = {Feature.NETWORK: self._shaper.fault, **self._governors.protector.faults}
        return {**unreached, **dict.fromkeys(*caches), **network}

    def _actions(self) -> dict[str, str]:
        return actions_of(self._engine, self._governors, self._shaper)

    @property
    def public(self) -> dict[str, Route]:
        return {
            "/metrics": _scrape(self._internal, self._external),
            "/internal-metrics": _scrape(self._internal),
            "/external-metrics": _scrape(self._external),
            "/healthz": self._health,
            "/readyz": self._readiness,
        }

    @property
    def control(self) -> dict[str, Route]:
        return {
            "/explain": self._explain,
            "/doctor": self._doctor,
            "/holdings": self._holdings,
            "/top": self._top,
        }

    async def _internal(self) -> Iterator[str]:
        engine = self._engine
        metrics = self._engine.metrics
        metrics.connected.set(not engine.link.problem)
        metrics.policy_valid.set(not self._policy_problems())
        if self._cluster:
            metrics.note_api(not self._cluster.unready(), self._cluster.writes)
        metrics.pods.set(len(engine.pods))
        metrics.allocations.set(len(engine.node.ledger))
        metrics.starved.set(len(engine.node.steering.batch.starved))
        metrics.missed.set(engine.notices.missed_containers)
        statuses = features.statuses(
            engine.node, engine.link.problem, self._faults(), self._actions()
        )
        statuses += self._statuses()
        own = await metrics.render(statuses, engine.node.inventory.devices)
        roster, _ = await self._collectors.look()
        qos = qos_series.render(engine, roster, self._governors.suppressor.figures)
        return chain(own, qos, self._shaper.render(), await self._collectors.render(external=False))

    async def _external(self) -> Iterator[str]:
        return await self._collectors.render(external=True)

    async def _top(self, query: Mapping[str, str]) -> Response:
        return _json(await usage_report.top(self._collectors, self._engine.node))

    async def _health(self, query: Mapping[str, str]) -> Response:
        return Response(b"ok\n")

    async def _readiness(self, query: Mapping[str, str]) -> Response:
        problems = self._engine.unready(), self._cluster.unready() if self._cluster else ""
        if problem := "; ".join(filter(None, problems)):
            return Response(f"{problem}\n".encode(), HTTPStatus.SERVICE_UNAVAILABLE)
        return Response(b"ok\n")

    async def _explain(self, query: Mapping[str, str]) -> Response:
        try:
            report = await reports.explain(self._engine, self._shaper, query.get("pod", ""))
        except RefusedError as error:
            return Response(str(error).encode(), HTTPStatus.NOT_FOUND)
        uid = report.get("uid", "")
        cgroup = report.get("cgroup") or ""
        report["usage"] = await usage_report.of_one(self._collectors, uid, cgroup)
        report["coldReclaim"] = self._governors.reclaimer.report(uid or cgroup)
        report["evictions"] = self._governors.evictor.report(uid)
        starved = self._engine.node.steering.batch.starved
        report["starvedOf"] = starved.get(uid or PREFIX + report["name"], "")
        if report["kind"] == "Host":
            report |= self._about_batch()
        return _json(report)

    def _about_batch(self) -> reports.Json:
        found = features.statuses(
            self._engine.node, self._engine.link.problem, self._faults(), self._actions()
        )
        sums = self._cluster.publisher.sums if self._cluster else ()
        return {
            "protection": [
                reports.status_json(one) for one in found if one.feature in scope.FEATURES
            ],
            "batchOffer": list(map(reports.sum_json, sums)),
        }

    async def _doctor(self, query: Mapping[str, str]) -> Response:
        engine = self._engine
        marks = self._engine.writer.marks
        report = reports.diagnose(
            engine.node, engine.link, self._statuses(), self._faults(), self._actions()
        )
        report["evictions"] = self._governors.evictor.report()
        problems = [
            *await asyncio.to_thread(reports.missing_cgroups, engine.node, engine.writer.cgroups),
            *self._policy_problems(),
            *(problem for listing in self._problems for problem in listing()),
            engine.writer.journal.problem,
            engine.ledger_file.problem,
            *marks.problems.get(CACHES, {}).values(),
            *(f"network: {problem}" for problem in self._shaper.problems),
        ]
        problems += [self._cluster.unready()] if self._cluster else ()
        report["warnings"] += filter(None, problems)
        return _json(report)

    async def _holdings(self, query: Mapping[str, str]) -> Response:
        node = self._engine.node
        held = ledger.encode(node.ledger).decode()
        return _json({"discovered": msgspec.to_builtins(node.discovered), "ledger": held})


def _scrape(*halves: Callable[[], Awaitable[Iterator[str]]]) -> Route:
    async def route(query: Mapping[str, str]) -> Response:
        return Response(chain(*[await half() for half in halves]), content_type=CONTENT_TYPE)

    return route


def _json(report: reports.Json) -> Response:
    return Response(json.dumps(report).encode(), content_type="application/json")
