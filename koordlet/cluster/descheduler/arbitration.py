"""Decide which pending PodMigrationJobs may start."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.descheduler import eligibility
from koordlet.cluster.descheduler.config import MigrationArgs, portion_of
from koordlet.cluster.descheduler.jobs import MigrationJob
from koordlet.cluster.descheduler.rate_limits import EvictionRateLimiter
from koordlet.cluster.descheduler.workloads import WorkloadIndex

PendingJob = tuple[MigrationJob, PodRecord]


@dataclass(frozen=True, slots=True)
class Ruling:
    job: MigrationJob
    record: PodRecord
    refusal: str = ""  # why it fails
    delay: str = ""  # why it waits; with neither, it starts


class _Running:
    def __init__(self) -> None:
        self.pods: set[str] = set()
        self.counts: Counter[tuple[str, str]] = Counter()

    def add(self, uid: str, node: str, namespace: str, workload: str) -> None:
        self.pods.add(uid)
        self.counts.update(
            [("all", ""), ("node", node), ("namespace", namespace), ("workload", workload)]
        )


def arbitrate(
    waiting: Sequence[PendingJob],
    running: Iterable[MigrationJob],
    args: MigrationArgs,
    workloads: WorkloadIndex,
    rates: EvictionRateLimiter,
    now_s: float,
) -> Iterator[Ruling]:
    """Yield a ruling for each pending job. One that starts counts against those after it."""
    migrating_now = _Running()
    for job in running:
        ref = job.spec.pod_ref
        migrating_now.add(ref.uid, job.route.source, ref.namespace, job.route.workload)
    for job, record in _in_order(waiting, migrating_now):
        pod = record.pod
        workload = workloads.of(record)
        if refusal := eligibility.objection(record, job.mode(args), args, workloads):
            yield Ruling(job, record, refusal=refusal)
        elif delay := _delay(record, migrating_now, args, workloads) or rates.objection(
            pod.namespace, workload, now_s
        ):
            yield Ruling(job, record, delay=delay)
        else:
            migrating_now.add(pod.uid, pod.node, pod.namespace, workload)
            yield Ruling(job, record)


def _in_order(waiting: Sequence[PendingJob], migrating_now: _Running) -> list[PendingJob]:
    """Sort the jobs: the least important pod first, and then the newest job.

    The pods of one Kubernetes Job go together, and before all others if some are migrating already.
    """

    def batch(record: PodRecord) -> str:
        return (
            str(record.controller["uid"]) if record.controller.get("kind") == "Job" else record.uid
        )

    ranked = sorted(
        waiting, key=lambda pair: (pair[1].importance, -pair[0].created_s, pair[0].name)
    )
    first: dict[str, int] = {}
    for place, (_, record) in enumerate(ranked):
        first.setdefault(batch(record), place)
    return sorted(
        ranked,
        key=lambda pair: (-migrating_now.counts["workload", batch(pair[1])], first[batch(pair[1])]),
    )


def _delay(
    record: PodRecord, migrating_now: _Running, args: MigrationArgs, workloads: WorkloadIndex
) -> str:
    """Return the limit that keeps a pod from migrating now, or ""."""
    pod = record.pod
    counts = migrating_now.counts
    if pod.uid in migrating_now.pods:
        return "another job is moving its pod"
    if keys.EVICT_ANYWAY in record.annotations:
        return ""
    caps = [
        ("maxMigratingGlobally", args.max_migrating_globally, counts["all", ""]),
        ("maxMigratingPerNode", args.max_migrating_per_node, counts["node", pod.node]),
        (
            "maxMigratingPerNamespace",
            args.max_migrating_per_namespace,
            counts["namespace", pod.namespace],
        ),
    ]
    if workload := workloads.of(record):
        replicas = workloads.replicas(workload)
        pods = workloads.pods(workload)
        serving = sum(
            replica.is_ready and replica.uid not in migrating_now.pods for replica in pods
        )
        out = max(replicas - serving, 0)
        if not record.is_ready:  # moving it makes no further replica unavailable
            out -= 1
        migrating = args.max_migrating_per_workload
        unavailable = args.max_unavailable_per_workload
        caps += [
            (
                "maxMigratingPerWorkload",
                portion_of(migrating, replicas),
                counts["workload", workload],
            ),
            ("maxUnavailablePerWorkload", portion_of(unavailable, replicas), out),
        ]
    return next((f"{name} is {cap}, and is reached" for name, cap, n in caps if 0 < cap <= n), "")
