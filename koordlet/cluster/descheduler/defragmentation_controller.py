"""Run GPUDefragmentation at an interval, and create a PodMigrationJob for each move."""

import asyncio
import logging
import math

from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.context import LeaderContext, ref_of, skip_on_fault
from koordlet.cluster.descheduler import eligibility
from koordlet.cluster.descheduler.config import DeschedulerConfig
from koordlet.cluster.descheduler.controller import MigrationController
from koordlet.cluster.descheduler.defragmentation import Defragmentation, Defragmenter
from koordlet.cluster.descheduler.jobs import MigrationPhase
from koordlet.cluster.queue.waiters import Waiter
from koordlet.cluster.state import ClusterState
from koordlet.cluster.victim_evictor import VictimEvictor, are_among
from koordlet.control.supervisor import Supervisor
from koordlet.kube.events import KubeEvent
from koordlet.kube.resources import POD

log = logging.getLogger(__name__)

_MOST_SEARCHES = 8  # in one pass
_WATCH_INTERVAL_S = 1


class DefragmentationController:
    def __init__(
        self,
        context: LeaderContext,
        state: ClusterState,
        config: DeschedulerConfig,
        migrations: MigrationController,
        evictor: VictimEvictor,
    ) -> None:
        self._context = context
        self._state = state
        self._config = config
        self._migrations = migrations
        self._evictor = evictor
        self._jobs: dict[str, list[str]] = {}  # the UIDs of each waiter's, by its key

    def start(self, supervisor: Supervisor) -> None:
        if self._config.defragmentation:
            interval_s = self._config.overall.descheduling_interval
            supervisor.periodic("defragment-gpus", interval_s, self.defragment)
            supervisor.periodic("follow-defragmenting", _WATCH_INTERVAL_S, self._follow_jobs)

    async def defragment(self) -> None:
        most_moves = self._config.overall.max_no_of_pods_to_evict_total
        moves_left = math.inf if most_moves is None else most_moves
        searched: set[object] = set()  # shapes for which nothing could be done
        is_candidate = self._defragmenter().is_for
        for waiter in [waiter for waiter in self._state.line.waiters if is_candidate(waiter)]:
            if waiter.shape in searched or len(searched) >= _MOST_SEARCHES:
                continue
            with skip_on_fault(f"defragmenting for {waiter.title}"):
                plan = self._plan(waiter)
                if plan and len(plan.moves) <= moves_left and await self._carry_out(waiter, plan):
                    moves_left -= len(plan.moves)
                else:
                    searched.add(waiter.shape)
            await asyncio.sleep(0)

    def _defragmenter(self) -> Defragmenter:
        args = self._config.migration
        migrations = self._migrations
        tried = {job.spec.pod_ref.uid for job in migrations.jobs.values()}

        def may_move(record: PodRecord) -> bool:
            return not (
                record.uid in tried
                or record.uid in self._evictor.spared
                or eligibility.objection(record, args.default_job_mode, args, migrations.workloads)
            )

        return Defragmenter(self._state, self._config, may_move)

    def _plan(self, waiter: Waiter) -> Defragmentation | None:
        defragmenter = self._defragmenter()
        return defragmenter.plan(waiter) if defragmenter.is_for(waiter) else None

    async def _carry_out(self, waiter: Waiter, allowed: Defragmentation) -> bool:
        config = self._config
        assert config.defragmentation
        if config.overall.dry_run or config.defragmentation.dry_run or config.migration.dry_run:
            self._say_what_would_be_done(waiter, allowed)
            return False
        victims = allowed.clearing.to_evict
        if not await self._evictor.are_allowed(victims, f"to defragment for {waiter.title}"):
            return False
        plan = self._plan(waiter)
        if not (plan and are_among(plan.clearing.to_evict, victims)):
            return False
        line = self._state.line
        line.clear_for(waiter, plan.clearing, config.migration.default_job_ttl)
        line.clearing_rests.begin(waiter.uid, self._state.cache.now_s)
        self._jobs[waiter.key] = jobs = []
        try:
            for move in plan.moves:
                jobs.append((await self._migrations.create(move)).uid)
        finally:
            if len(jobs) < len(plan.moves):
                line.release(waiter.key)
        return True

    def _say_what_would_be_done(self, waiter: Waiter, plan: Defragmentation) -> None:
        moves = []
        for move in plan.moves:
            title = move.record.pod.title
            log.warning("%s: would be moved to %s: %s", title, move.route.target, move.route.cause)
            self._context.metrics.evictions.labels("Migrated", "true").inc()
            moves.append(f"{title} from {move.route.source} to {move.route.target}")
        text = f"{waiter.title} would fit after moving {', and '.join(moves)}"
        subject = ref_of(waiter.pods[0].pod)
        self._context.recorder.record(KubeEvent(POD.kind, *subject, "WouldDefragment", text))

    async def _follow_jobs(self) -> None:
        """Stop keeping a waiter's room once one of its moves has failed."""
        line = self._state.line
        for key, uids in list(self._jobs.items()):
            hold = line.holds.get(key)
            jobs = map(self._migrations.jobs.get, uids)
            has_failed = any(
                not job or job.phase in (MigrationPhase.FAILED, MigrationPhase.ABORTED)
                for job in jobs
            )
            if has_failed and hold and hold.victims:
                line.release(key)
            if has_failed or not hold:
                del self._jobs[key]
