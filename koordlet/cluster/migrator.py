"""See each PodMigrationJob through: arbitration, a reservation, the eviction, the new pod."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec
from msgspec.structs import replace

from koordlet.api import keys
from koordlet.cluster.census import Census
from koordlet.cluster.lease import Lease
from koordlet.cluster.link import OVERTAKEN, Link, unless_overtaken
from koordlet.cluster.metrics import Metrics
from koordlet.cluster.moving import steps
from koordlet.cluster.moving.arbitration import Plea, Ruling, arbitrate
from koordlet.cluster.moving.config import Descheduling, Manner
from koordlet.cluster.moving.jobs import KIND, Job, Phase, read_job
from koordlet.cluster.moving.rates import Rates
from koordlet.cluster.moving.steps import Act
from koordlet.cluster.moving.workloads import Workloads
from koordlet.cluster.placing import reservations
from koordlet.cluster.placing.records import Record
from koordlet.cluster.placing.reservations import Reservation
from koordlet.kube import fields
from koordlet.kube.client import MIGRATION, POD, RESERVATION, ApiError, Json
from koordlet.kube.pod_writer import Notice, eviction_of
from koordlet.model.objects import timestamp

log = logging.getLogger(__name__)

_RETRY_S = 5  # after a refusal, as by a disruption budget
_KEPT_S = 3600  # LowNodeLoad's own jobs, which keep it from trying a pod again and again


class Migrator:
    def __init__(
        self, config: Descheduling, census: Census, link: Link, lease: Lease, metrics: Metrics
    ) -> None:
        self._args = config.migration
        self._is_dry = config.overall.dry_run or config.migration.dry_run
        self._census = census
        self._link = link
        self._lease = lease
        self._metrics = metrics
        self.jobs: dict[str, Job] = {}  # by UID
        self.workloads = Workloads(census.records, census.controlled)
        self._rates = Rates(self._args, self.workloads)
        self._acts: dict[str, tuple[Act, float, str]] = {}  # the last; when again; what hindered it
        self._spent: set[str] | None = None  # the jobs that have had their token
        self._calm_at_s = 0.0  # for evictQPS

    def set_job(self, uid: str, job: Job | None) -> None:
        """The answer to our own write may come before the watch's news of an earlier one."""
        if not job:
            self.jobs.pop(uid, None)
        elif not (old := self.jobs.get(uid)) or _version(job) >= _version(old):
            self.jobs[uid] = job

    async def step(self) -> None:
        self._recall()
        pleas: list[Plea] = []
        rooms = {one.name: one for one in self._census.books.reservations.values()}
        for job in list(self.jobs.values()):
            await self._for(job, self._tend, job, rooms.get(job.reservation_name), pleas)
        args = self._args
        now_s = time.time()
        running = [  # one whose end cannot be written must not count for ever
            job
            for job in self.jobs.values()
            if job.phase is Phase.RUNNING and now_s < job.deadline_s(args)
        ]
        for ruling in list(arbitrate(pleas, running, args, self.workloads, self._rates, now_s)):
            await self._for(ruling.job, self._carry_out, ruling)
        phases = Counter(job.phase for job in self.jobs.values())
        for phase in Phase:
            self._metrics.migrations.labels(phase).set(phases[phase])

    async def _for(self, job: Job, write: Callable[..., Awaitable[None]], *args: object) -> None:
        with unless_overtaken():
            await self._link.alone(f"{KIND} {job.name}", write, *args)

    def _recall(self) -> None:
        """An earlier leader's evictions count against the rates too."""
        if self._spent is None:
            records = self._census.records
            done = [
                job
                for job in self.jobs.values()
                if job.eviction_s
                and not ((record := records.get(job.spec.pod_ref.uid)) and record.is_staying)
            ]
            for job in sorted(done, key=lambda job: job.eviction_s or 0):
                self._rates.spend(
                    job.spec.pod_ref.namespace, job.route.workload, job.eviction_s or 0
                )
            self._spent = {job.uid for job in done}
        self._spent &= self.jobs.keys()
        self._acts = {uid: act for uid, act in self._acts.items() if uid in self.jobs}

    async def _tend(self, job: Job, room: Reservation | None, pleas: list[Plea]) -> None:
        """One that awaits arbitration is added to `pleas`, with its pod."""
        now_s = time.time()
        if job.phase.is_over:
            await self._clear_up(job, room, now_s)
        elif job.problem:
            await self._write(job, steps.status_as(job, Phase.FAILED, "Invalid", job.problem))
        elif now_s >= job.deadline_s(self._args):
            await self._write(job, steps.timed_out(job))
        elif job.spec.paused:
            pass
        elif job.phase is Phase.RUNNING and not self._is_dry:
            await self._advance(job, room, now_s)
        elif job.phase is Phase.PENDING and (record := await self._pod_of(job)):
            pleas.append((self.jobs.get(job.uid, job), record))

    async def _pod_of(self, job: Job) -> Record | None:
        ref = job.spec.pod_ref
        records = self._census.records
        if not (record := records.get(ref.uid)) or record.pod.is_leaving:
            whole = await self._link.find(POD, ref.name, namespace=ref.namespace)
            meta = whole["metadata"] if whole else {}
            if not whole or "deletionTimestamp" in meta or ref.uid not in ("", meta["uid"]):
                text = f"there is no pod {ref.namespace}/{ref.name}, or it is leaving"
                await self._write(job, steps.status_as(job, Phase.FAILED, "MissingPod", text))
                return None
            if not ref.uid:  # so that a namesake is never taken for it
                await self._patch(job, {"spec": {"podRef": {"uid": meta["uid"]}}})
            record = records.get(meta["uid"])
        if record and (record.pod.namespace, record.pod.name) != (ref.namespace, ref.name):
            text = f"podRef.uid is not that of {ref.namespace}/{ref.name}"
            await self._write(job, steps.status_as(job, Phase.FAILED, "MissingPod", text))
            return None
        return record

    async def _carry_out(self, ruling: Ruling) -> None:
        job = ruling.job
        pod = ruling.record.pod
        if ruling.refusal:
            status = steps.status_as(job, Phase.FAILED, "ForbiddenMigratePod", ruling.refusal)
        elif ruling.delay:
            status = steps.status_as(job, Phase.PENDING, "Delayed", ruling.delay)
        elif self._is_dry:
            self._metrics.evictions.labels("Migrated", "true").inc()
            text = f"{pod.title} would be moved from {pod.node}"
            status = steps.status_as(job, Phase.ABORTED, "DryRun", text)
        else:
            route = replace(job.route, source=pod.node, workload=self.workloads.of(ruling.record))
            if route != job.route:
                job = await self._patch(
                    job, {"metadata": {"annotations": {keys.MIGRATION_ROUTE: str(route)}}}
                )
            status = steps.status_as(job, Phase.RUNNING)
        await self._write(job, status)

    async def _advance(self, job: Job, room: Reservation | None, now_s: float) -> None:
        last, again_s, hindrance = self._acts.get(job.uid, (Act.NOTHING, 0, ""))
        step = steps.next_step(job, self._census.records, room, self._args, now_s, hindrance)
        job = await self._write(job, step.status)
        if step.act is Act.NOTHING or (step.act is last and now_s < again_s):
            return
        try:
            hindrance = await (self._reserve(job) if step.act is Act.RESERVE else self._evict(job))
            self._acts[job.uid] = step.act, now_s + _RETRY_S * (not hindrance), hindrance
        except ApiError as error:
            is_done = error.status in OVERTAKEN and not error.lacks_kind
            self._acts[job.uid] = step.act, now_s + _RETRY_S, "" if is_done else str(error)

    async def _reserve(self, job: Job) -> str:
        ref = job.spec.pod_ref
        pod = await self._link.call("get", POD, ref.name, namespace=ref.namespace)
        body = steps.reservation_for(job, pod, job.deadline_s(self._args) - time.time())
        about = {"apiVersion": RESERVATION.api_version, "kind": RESERVATION.kind}
        await self._link.call("create", RESERVATION, body=about | body)
        return ""

    async def _evict(self, job: Job) -> str:
        """Returns why not yet. The UID is a precondition, so no other pod can be hit."""
        assert self._spent is not None
        ref = job.spec.pod_ref
        args = self._args
        if job.uid in self._spent:
            return ""
        if delay := self._rates.objection(ref.namespace, job.route.workload, time.time()):
            return delay
        await self._pace()
        if not self._lease.is_held:
            return "the Lease is lost"
        said = msgspec.to_builtins(job.spec.delete_options or args.default_delete_options)
        # Whatever the manner, the Eviction API is asked, because it knows the disruption budgets.
        body = eviction_of(ref.name, ref.uid, is_trial=args.eviction_policy is not Manner.EVICTION)
        body["deleteOptions"] = said | body["deleteOptions"]
        await self._link.call(
            "create", POD, ref.name, body, namespace=ref.namespace, part="eviction"
        )
        why = job.route.cause or f"the {KIND} {job.name} asks for it"
        if args.eviction_policy is Manner.DELETE:
            options = said | {"preconditions": {"uid": ref.uid}}
            await self._link.call("delete", POD, ref.name, options, namespace=ref.namespace)
        elif args.eviction_policy is Manner.SOFT:
            wish = {"timestamp": timestamp(datetime.now(UTC)), "deleteOptions": said}
            note = msgspec.json.encode(wish | {"initiator": "koordlet", "reason": why}).decode()
            patch = {"metadata": {"uid": ref.uid, "annotations": {keys.SOFT_EVICTION: note}}}
            await self._link.call(
                "patch", POD, ref.name, patch, namespace=ref.namespace, part="status"
            )
        self._spent.add(job.uid)
        self._rates.spend(ref.namespace, job.route.workload, time.time())
        self._metrics.evictions.labels("Migrated", "false").inc()
        log.warning("%s/%s: evicted from %s: %s", ref.namespace, ref.name, job.route.source, why)
        text = f"Evicted from {job.route.source} to be placed elsewhere: {why}"
        await self._link.announce(Notice("Pod", ref.namespace, ref.name, ref.uid, "Migrated", text))
        return ""

    async def _pace(self) -> None:
        if self._args.evict_qps:
            gap_s = 1 / self._args.evict_qps
            now_s = time.monotonic()
            wait_s = self._calm_at_s - now_s - max(self._args.evict_burst - 1, 0) * gap_s
            self._calm_at_s = max(self._calm_at_s, now_s) + gap_s
            await asyncio.sleep(max(wait_s, 0))

    async def _clear_up(self, job: Job, room: Reservation | None, now_s: float) -> None:
        is_ours = not job.spec.reservation_options.reservation_ref
        if room and is_ours and room.phase is not reservations.Phase.SUCCEEDED:
            await self._link.call("delete", RESERVATION, room.name)
        if job.route.cause and now_s > job.created_s + _KEPT_S:
            await self._link.call("delete", MIGRATION, job.name)

    async def _write(self, job: Job, status: Json) -> Job:
        if status == (old := job.whole.get("status") or {}):
            return job
        new = await self._patch(job, {"status": fields.replacement(old, status)}, part="status")
        if new.phase is not job.phase:
            log.info("%s %s is %s %s", KIND, job.name, new.phase, status.get("message", ""))
        return new

    async def _patch(self, job: Job, patch: Json, part: str = "") -> Job:
        meta = patch.get("metadata", {}) | {"resourceVersion": str(_version(job))}
        try:
            whole = await self._link.call(
                "patch", MIGRATION, job.name, patch | {"metadata": meta}, part=part
            )
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:  # the watch may have said so before we had it
                self.set_job(job.uid, None)
            raise
        new = read_job(whole)
        if job.uid in self.jobs:  # else it has been deleted since
            self.set_job(job.uid, new)
        return new


def _version(job: Job) -> int:
    return int(job.whole["metadata"]["resourceVersion"])
