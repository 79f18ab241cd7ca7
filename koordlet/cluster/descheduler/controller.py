"""Reconcile each PodMigrationJob: arbitration, a reservation, the eviction and the new pod."""

import logging
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec.structs import replace

from koordlet.api import keys
from koordlet.cluster.cache import reservations
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.context import LeaderContext, every, ref_of
from koordlet.cluster.descheduler import steps
from koordlet.cluster.descheduler.arbitration import Ruling, arbitrate
from koordlet.cluster.descheduler.config import DeschedulerConfig, EvictionPolicy
from koordlet.cluster.descheduler.jobs import KIND, MigrationJob, MigrationPhase, Move, read_job
from koordlet.cluster.descheduler.rate_limits import EvictionRateLimiter
from koordlet.cluster.descheduler.steps import MigrationAction
from koordlet.cluster.descheduler.workloads import WorkloadIndex, read_scale
from koordlet.cluster.state import ClusterState
from koordlet.control.backoff import Backoff, RetryTable
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.kube import fields
from koordlet.kube.client import ApiError, Json, unless_overtaken
from koordlet.kube.events import KubeEvent
from koordlet.kube.evictor import Evictor, PodRef
from koordlet.kube.informer import Informer
from koordlet.kube.resources import MIGRATION, POD, RESERVATION, WORKLOADS
from koordlet.model.manifests.objects import timestamp

log = logging.getLogger(__name__)

# Arbitration is a key on the jobs' own queue. So it never runs while a job is being started, and
# it comes after the jobs that were queued before it have found their pods.
_ARBITRATION = "arbitration"
_ACTION_BACKOFF = Backoff(first_s=5, longest_s=5, jitter=0)  # as after a disruption budget refuses
_CLEAN_UP_INTERVAL_S = 5  # a job's reservation may show up after the job has ended
_KEPT_S = 3600  # the descheduler's own jobs, which keep it from trying a pod again and again


class MigrationController:
    def __init__(
        self, context: LeaderContext, state: ClusterState, config: DeschedulerConfig
    ) -> None:
        self._context = context
        self._client = client = context.client
        self._clock = context.clock
        self._state = state
        self._args = config.migration
        self._is_dry_run = config.overall.dry_run or config.migration.dry_run
        self._evictor = Evictor(client)
        self._queue = WorkQueue[str](context.clock)  # of jobs' UIDs, as are the keys below
        self.jobs: dict[str, MigrationJob] = {}
        self.workloads = WorkloadIndex(state.records, state.controlled)
        self._rate_limiter = EvictionRateLimiter(self._args, self.workloads)
        self._rulings: dict[str, Ruling] = {}  # of the last arbitration, until carried out
        # The cause of a refused action goes into the status, so the reconcile must go on.
        self._refused_actions = RetryTable[str](_ACTION_BACKOFF, context.clock)
        self._obstacles: dict[str, str] = {}  # what last kept each job's action from being done
        self._evicted: set[str] = set()  # the jobs that have been charged to the rate limits
        self._next_eviction_s = 0.0  # for evictQPS
        self.informers: dict[str, Informer[Any]] = {
            resource.plural: Informer(
                client, every(resource, key="uid"), read_scale, self.workloads.set_scale
            )
            for resource in WORKLOADS
        }
        self.informers[MIGRATION.plural] = Informer(
            client, every(MIGRATION, key="uid"), read_job, self.set_job
        )

    def start(self, supervisor: Supervisor) -> None:
        self._charge_earlier_evictions()
        for phase in MigrationPhase:
            self._context.metrics.migrations.labels(phase).set_function(partial(self._count, phase))
        self._queue.add(_ARBITRATION)
        supervisor.controller("migrations", self._queue, self.reconcile, self._title_of)

    def set_job(self, uid: str, job: MigrationJob | None) -> None:
        """Keep the newest version. The answer to a write can overtake the informer."""
        if not job:
            self.jobs.pop(uid, None)
        elif not (old := self.jobs.get(uid)) or _version(job) >= _version(old):
            self.jobs[uid] = job
        self._queue.add(uid)

    async def create(self, move: Move) -> MigrationJob:
        """Create the job for a move that the descheduler has chosen."""
        pod = move.record.pod
        route = replace(move.route, workload=self.workloads.of(move.record))
        body = {
            "apiVersion": MIGRATION.api_version,
            "kind": MIGRATION.kind,
            "metadata": {
                "generateName": f"{pod.name[:50].rstrip('.-')}-",
                "annotations": {keys.MIGRATION_ROUTE: str(route)},
            },
            "spec": {"podRef": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}},
        }
        job = read_job(await self._client.call("create", MIGRATION, body=body))
        self.set_job(job.uid, job)
        return job

    def _count(self, phase: MigrationPhase) -> int:
        return sum(job.phase is phase for job in self.jobs.values())

    def _title_of(self, key: str) -> str:
        return f"{KIND} {self.jobs[key].name}" if key in self.jobs else key

    def _charge_earlier_evictions(self) -> None:
        """Count an earlier leader's evictions against the rate limits."""
        for job in sorted(self.jobs.values(), key=lambda job: job.eviction_s or 0):
            ref = job.spec.pod_ref
            record = self._state.records.get(ref.uid)
            if job.eviction_s and not (record and record.is_staying):
                self._rate_limiter.spend(ref.namespace, job.route.workload, job.eviction_s)
                self._evicted.add(job.uid)

    async def reconcile(self, key: str) -> float | None:
        interval_s = self._args.arbitration_args.interval
        if key == _ARBITRATION:
            self._arbitrate()
            return interval_s
        if not (job := self.jobs.get(key)):
            self._refused_actions.forget(key)
            self._obstacles.pop(key, None)
            self._evicted.discard(key)
            return None
        with unless_overtaken():
            await self._sync(job)
        # An unfinished job also depends on its pod, its reservation and the time.
        return _CLEAN_UP_INTERVAL_S if job.phase.is_over else interval_s

    async def _sync(self, job: MigrationJob) -> None:
        if job.phase.is_over:
            await self._clean_up(job)
        elif job.problem:
            await self._write(
                job, steps.status_as(job, MigrationPhase.FAILED, "Invalid", job.problem)
            )
        elif self._clock.now_s() >= job.deadline_s(self._args):
            await self._write(job, steps.timed_out(job))
        elif job.spec.paused:
            pass
        elif job.phase is MigrationPhase.RUNNING:
            if not self._is_dry_run:
                await self._take_next_step(job)
        elif not self._pod_of(job):
            await self._resolve_pod(job)
        else:
            if job.uid in self._queue.retries.failures:  # it was left out while it backed off
                self._arbitrate()
            if ruling := self._rulings.pop(job.uid, None):
                await self._carry_out(ruling)

    # --- Pending jobs ---

    def _pod_of(self, job: MigrationJob) -> PodRecord | None:
        """Return the job's pod, if the cache has it under that UID and name and it is staying."""
        ref = job.spec.pod_ref
        record = self._state.records.get(ref.uid)
        if not record or record.pod.is_leaving:
            return None
        return record if ref_of(record.pod) == (ref.namespace, ref.name, ref.uid) else None

    async def _resolve_pod(self, job: MigrationJob) -> None:
        """Fail a job whose pod is missing. Give the others their pod's UID, against namesakes."""
        ref = job.spec.pod_ref
        if (record := self._state.records.get(ref.uid)) and not record.pod.is_leaving:
            problem = f"podRef.uid is not that of {ref.namespace}/{ref.name}"
        else:
            pod = await self._client.find(POD, ref.name, namespace=ref.namespace)
            metadata = pod["metadata"] if pod else {}
            if pod and "deletionTimestamp" not in metadata and ref.uid in ("", metadata["uid"]):
                if not ref.uid:
                    await self._patch(job, {"spec": {"podRef": {"uid": metadata["uid"]}}})
                return
            problem = f"there is no pod {ref.namespace}/{ref.name}, or it is leaving"
        await self._write(job, steps.status_as(job, MigrationPhase.FAILED, "MissingPod", problem))

    def _arbitrate(self) -> None:
        """Rule on every pending job, and queue them to carry the rulings out."""
        args = self._args
        now_s = self._clock.now_s()
        running = []
        pending = []
        for job in self.jobs.values():
            if job.phase.is_over or now_s >= job.deadline_s(args):
                continue  # one whose end cannot be written must not count for ever
            if job.phase is MigrationPhase.RUNNING:
                running.append(job)
            elif not (job.problem or job.spec.paused or self._queue.retries.wait_s(job.uid)) and (
                record := self._pod_of(job)
            ):
                pending.append((job, record))
        rulings = arbitrate(pending, running, args, self.workloads, self._rate_limiter, now_s)
        self._rulings = {ruling.job.uid: ruling for ruling in rulings}
        self._queue.add_first(*self._rulings)

    async def _carry_out(self, ruling: Ruling) -> None:
        job = ruling.job
        pod = ruling.record.pod
        if ruling.refusal:
            status = steps.status_as(
                job, MigrationPhase.FAILED, "ForbiddenMigratePod", ruling.refusal
            )
        elif ruling.delay:
            status = steps.status_as(job, MigrationPhase.PENDING, "Delayed", ruling.delay)
        elif self._is_dry_run:
            self._context.metrics.evictions.labels("Migrated", "true").inc()
            text = f"{pod.title} would be moved from {pod.node}"
            status = steps.status_as(job, MigrationPhase.ABORTED, "DryRun", text)
        else:
            route = replace(job.route, source=pod.node, workload=self.workloads.of(ruling.record))
            if route != job.route:
                annotations = {keys.MIGRATION_ROUTE: str(route)}
                job = await self._patch(job, {"metadata": {"annotations": annotations}})
            status = steps.status_as(job, MigrationPhase.RUNNING)
        await self._write(job, status)

    # --- Running jobs ---

    async def _take_next_step(self, job: MigrationJob) -> None:
        state = self._state
        reservation = state.cache.reservation_named(job.reservation_name)
        obstacle = self._obstacles.get(job.uid, "")
        now_s = self._clock.now_s()
        step = steps.next_step(job, state.records, reservation, self._args, now_s, obstacle)
        job = await self._write(job, step.status)
        if step.action is MigrationAction.NOTHING or self._refused_actions.wait_s(
            job.uid, attempt=step.action.name
        ):
            return
        try:
            obstacle = await (
                self._reserve(job) if step.action is MigrationAction.RESERVE else self._evict(job)
            )
        except ApiError as error:
            obstacle = "" if error.is_overtaken else str(error)
            self._refused_actions.failed(job.uid, attempt=step.action.name)
        self._obstacles[job.uid] = obstacle

    async def _reserve(self, job: MigrationJob) -> str:
        ref = job.spec.pod_ref
        pod = await self._client.call("get", POD, ref.name, namespace=ref.namespace)
        body = steps.reservation_for(job, pod, job.deadline_s(self._args) - self._clock.now_s())
        type_meta = {"apiVersion": RESERVATION.api_version, "kind": RESERVATION.kind}
        await self._client.call("create", RESERVATION, body=type_meta | body)
        return ""

    async def _evict(self, job: MigrationJob) -> str:
        """Evict the job's pod, or return why that must wait."""
        ref = job.spec.pod_ref
        if job.uid in self._evicted:
            return ""
        if delay := self._rate_limiter.objection(
            ref.namespace, job.route.workload, self._clock.now_s()
        ):
            return delay
        await self._wait_for_evict_qps()
        if not self._context.election.is_held:
            return "the Lease is lost"
        pod = PodRef(ref.namespace, ref.name, ref.uid)
        why = job.route.cause or f"the {KIND} {job.name} asks for it"
        await self._apply_eviction_policy(job, pod, why)
        self._evicted.add(job.uid)
        self._rate_limiter.spend(ref.namespace, job.route.workload, self._clock.now_s())
        self._context.metrics.evictions.labels("Migrated", "false").inc()
        log.warning("%s/%s: evicted from %s: %s", ref.namespace, ref.name, job.route.source, why)
        text = f"Evicted from {job.route.source} to be placed elsewhere: {why}"
        self._context.recorder.record(KubeEvent(POD.kind, *pod, "Migrated", text))
        return ""

    async def _apply_eviction_policy(self, job: MigrationJob, pod: PodRef, why: str) -> None:
        policy = self._args.eviction_policy
        options = msgspec.to_builtins(job.spec.delete_options or self._args.default_delete_options)
        # The other policies ask the Eviction API too, because it knows the disruption budgets.
        is_dry_run = policy is not EvictionPolicy.EVICTION
        await self._evictor.evict(pod, dry_run=is_dry_run, delete_options=options)
        if policy is EvictionPolicy.DELETE:
            await self._evictor.delete(pod, options)
        elif policy is EvictionPolicy.SOFT:
            request = {
                "timestamp": timestamp(datetime.now(UTC)),
                "deleteOptions": options,
                "initiator": "koordlet",
                "reason": why,
            }
            text = msgspec.json.encode(request).decode()
            await self._evictor.evict_softly(pod, keys.SOFT_EVICTION, text)

    async def _wait_for_evict_qps(self) -> None:
        if self._args.evict_qps:
            gap_s = 1 / self._args.evict_qps
            now_s = self._clock.now_s()
            wait_s = self._next_eviction_s - now_s - max(self._args.evict_burst - 1, 0) * gap_s
            self._next_eviction_s = max(self._next_eviction_s, now_s) + gap_s
            if wait_s > 0:
                await self._clock.sleep(wait_s)

    # --- Finished jobs, and writes ---

    async def _clean_up(self, job: MigrationJob) -> None:
        """Delete the unused reservation that was made for a job, and our own old jobs."""
        reservation = self._state.cache.reservation_named(job.reservation_name)
        is_ours = not job.spec.reservation_options.reservation_ref
        if (
            reservation
            and is_ours
            and reservation.phase is not reservations.ReservationPhase.SUCCEEDED
        ):
            await self._client.call("delete", RESERVATION, reservation.name)
        if job.route.cause and self._clock.now_s() > job.created_s + _KEPT_S:
            await self._client.call("delete", MIGRATION, job.name)

    async def _write(self, job: MigrationJob, status: Json) -> MigrationJob:
        if status == (old := job.obj.get("status") or {}):
            return job
        new = await self._patch(job, {"status": fields.replacement(old, status)}, part="status")
        if new.phase is not job.phase:
            log.info("%s %s is %s %s", KIND, job.name, new.phase, status.get("message", ""))
        return new

    async def _patch(self, job: MigrationJob, patch: Json, part: str = "") -> MigrationJob:
        metadata = patch.get("metadata", {}) | {"resourceVersion": str(_version(job))}
        try:
            answer = await self._client.call(
                "patch", MIGRATION, job.name, patch | {"metadata": metadata}, part=part
            )
        except ApiError as error:
            # The informer may have reported the deletion before the creation was answered.
            if error.status == HTTPStatus.NOT_FOUND:
                self.set_job(job.uid, None)
            raise
        new = read_job(answer)
        if job.uid in self.jobs and _version(new) > _version(job):  # else deleted, or unchanged
            self.set_job(job.uid, new)
        return new


def _version(job: MigrationJob) -> int:
    return int(job.obj["metadata"]["resourceVersion"])
