"""Run LowNodeLoad, and make a PodMigrationJob of each move."""

import asyncio
import logging

from msgspec.structs import replace

from koordlet.api import keys
from koordlet.cluster.census import Census
from koordlet.cluster.link import Link
from koordlet.cluster.metrics import Metrics
from koordlet.cluster.migrator import Migrator
from koordlet.cluster.moving import eligibility
from koordlet.cluster.moving.balance import Move, Outcome, Streak, one_pass
from koordlet.cluster.moving.config import Descheduling
from koordlet.cluster.moving.gauges import Survey
from koordlet.cluster.moving.jobs import Job, read_job
from koordlet.cluster.moving.workloads import Workloads
from koordlet.cluster.placing.records import Record
from koordlet.kube.client import MIGRATION

log = logging.getLogger(__name__)


async def decide(
    census: Census,
    workloads: Workloads,
    jobs: list[Job],
    streaks: dict[str, Streak],
    config: Descheduling,
) -> Outcome:
    """On a thread, so that the scheduler's calls are answered meanwhile."""
    books = census.books
    records = census.records
    args = config.migration
    surveys = []
    for name in books.names():
        if site := books.site(name):
            pods = [records[uid] for uid in books.tenants(name) if uid in records]
            surveys.append(Survey(site, books.metric(name), pods))
        if not len(surveys) % 100:
            await asyncio.sleep(0)

    def may_move(record: Record) -> bool:
        return not eligibility.objection(record, args.default_job_mode, args, workloads)

    return await asyncio.to_thread(one_pass, surveys, jobs, streaks, config, may_move, books.now_s)


class Balancer:
    def __init__(
        self, config: Descheduling, census: Census, migrator: Migrator, link: Link, metrics: Metrics
    ) -> None:
        self._config = config
        self._census = census
        self._migrator = migrator
        self._link = link
        self._metrics = metrics
        self._streaks: dict[str, Streak] = {}
        self._stale = 0

    async def step(self) -> None:
        config = self._config
        migrator = self._migrator
        assert config.balance
        jobs = list(migrator.jobs.values())
        outcome = await decide(self._census, migrator.workloads, jobs, self._streaks, config)
        self._streaks = outcome.streaks
        self._metrics.balance.labels("hot").set(outcome.hot)
        self._metrics.balance.labels("stale").set(outcome.stale)
        if outcome.stale != self._stale:
            log.warning(
                "descheduling leaves out %d nodes that have no fresh metrics", outcome.stale
            )
            self._stale = outcome.stale
        for move in outcome.moves:
            if config.overall.dry_run or config.balance.dry_run:
                whither = move.route.target or "another node"
                log.warning(
                    "%s: would be moved to %s: %s", move.record.pod.title, whither, move.route.cause
                )
                self._metrics.evictions.labels("Migrated", "true").inc()
            else:
                await self._link.alone(f"moving {move.record.pod.title}", self._order, move)

    async def _order(self, move: Move) -> None:
        pod = move.record.pod
        route = replace(move.route, workload=self._migrator.workloads.of(move.record))
        body = {
            "apiVersion": MIGRATION.api_version,
            "kind": MIGRATION.kind,
            "metadata": {
                "generateName": f"{pod.name[:50].rstrip('.-')}-",
                "annotations": {keys.MIGRATION_ROUTE: str(route)},
            },
            "spec": {"podRef": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}},
        }
        job = read_job(await self._link.call("create", MIGRATION, body=body))
        self._migrator.set_job(job.uid, job)
