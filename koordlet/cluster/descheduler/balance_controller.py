"""Run LowNodeLoad at an interval, and create a PodMigrationJob for each move that it chooses."""

import asyncio
import logging

from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.context import LeaderContext, skip_on_fault
from koordlet.cluster.descheduler import eligibility
from koordlet.cluster.descheduler.config import DeschedulerConfig
from koordlet.cluster.descheduler.controller import MigrationController
from koordlet.cluster.descheduler.jobs import MigrationJob, Move
from koordlet.cluster.descheduler.low_node_load import BalanceResult, Streak, one_pass
from koordlet.cluster.descheduler.node_usage import NodeSnapshot
from koordlet.cluster.descheduler.workloads import WorkloadIndex
from koordlet.cluster.state import ClusterState
from koordlet.control.backoff import Backoff, RetryTable
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.kube.client import ApiError

log = logging.getLogger(__name__)

_CREATE_BACKOFF = Backoff(first_s=10, longest_s=10, jitter=0)
_NODES_A_SLICE = 100


async def decide(
    state: ClusterState,
    workloads: WorkloadIndex,
    jobs: list[MigrationJob],
    streaks: dict[str, Streak],
    config: DeschedulerConfig,
) -> BalanceResult:
    """Run one pass over a snapshot, on a thread, so that the extender goes on answering."""
    cache = state.cache
    records = state.records
    args = config.migration
    snapshots = []
    for name in cache.names():
        if properties := cache.properties(name):
            pods = [records[uid] for uid in cache.pods_on(name) if uid in records]
            snapshots.append(NodeSnapshot(properties, cache.metric(name), pods))
        if not len(snapshots) % _NODES_A_SLICE:
            await asyncio.sleep(0)

    def may_move(record: PodRecord) -> bool:
        return not eligibility.objection(record, args.default_job_mode, args, workloads)

    return await Worker().run(one_pass, snapshots, jobs, streaks, config, may_move, cache.now_s)


class BalanceController:
    def __init__(
        self,
        context: LeaderContext,
        state: ClusterState,
        config: DeschedulerConfig,
        migrations: MigrationController,
    ) -> None:
        self._metrics = context.metrics
        self._state = state
        self._config = config
        self._migrations = migrations
        self._streaks: dict[str, Streak] = {}
        self._stale_nodes = 0
        # By the pod's UID. A refused move is not requeued: only a later pass may choose it again.
        self._refused = RetryTable[str](_CREATE_BACKOFF, context.clock)

    def start(self, supervisor: Supervisor) -> None:
        config = self._config
        if config.balance and not config.balance.paused:
            supervisor.periodic(
                "low-node-load", config.overall.descheduling_interval, self._balance
            )

    async def _balance(self) -> None:
        config = self._config
        assert config.balance
        jobs = list(self._migrations.jobs.values())
        result = await decide(self._state, self._migrations.workloads, jobs, self._streaks, config)
        self._streaks = result.streaks
        self._metrics.balance.labels("hot").set(result.hot)
        self._metrics.balance.labels("stale").set(result.stale)
        if result.stale != self._stale_nodes:
            log.warning("descheduling leaves out %d nodes that have no fresh metrics", result.stale)
            self._stale_nodes = result.stale
        self._refused.keep_only(self._state.records)
        for move in result.moves:
            pod = move.record.pod
            if config.overall.dry_run or config.balance.dry_run:
                target = move.route.target or "another node"
                log.warning("%s: would be moved to %s: %s", pod.title, target, move.route.cause)
                self._metrics.evictions.labels("Migrated", "true").inc()
            elif not self._refused.wait_s(pod.uid):
                with skip_on_fault(f"moving {pod.title}"):
                    await self._create_job(move)

    async def _create_job(self, move: Move) -> None:
        pod = move.record.pod
        try:
            await self._migrations.create(move)
        except ApiError as error:
            if not error.is_particular:
                raise
            if self._refused.failed(pod.uid, str(error)):
                log.warning("moving %s: %s", pod.title, error)
