"""Which of the waiting jobs may start."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from koordlet.api import keys
from koordlet.cluster.moving import eligibility
from koordlet.cluster.moving.config import MigrationArgs, portion_of
from koordlet.cluster.moving.jobs import Job
from koordlet.cluster.moving.rates import Rates
from koordlet.cluster.moving.workloads import Workloads
from koordlet.cluster.placing.records import Record

Plea = tuple[Job, Record]


@dataclass(frozen=True, slots=True)
class Ruling:
    job: Job
    record: Record
    refusal: str = ""  # why it fails
    delay: str = ""  # why it waits; with neither, it starts


class _UnderWay:
    def __init__(self) -> None:
        self.pods: set[str] = set()
        self.counts: Counter[tuple[str, str]] = Counter()

    def add(self, uid: str, node: str, namespace: str, workload: str) -> None:
        self.pods.add(uid)
        self.counts.update(
            [("all", ""), ("node", node), ("namespace", namespace), ("workload", workload)]
        )


def arbitrate(
    waiting: Sequence[Plea],
    running: Iterable[Job],
    args: MigrationArgs,
    workloads: Workloads,
    rates: Rates,
    now_s: float,
) -> Iterator[Ruling]:
    """Each that starts counts against those after it."""
    under_way = _UnderWay()
    for job in running:
        ref = job.spec.pod_ref
        under_way.add(ref.uid, job.route.source, ref.namespace, job.route.workload)
    for job, record in _in_order(waiting, under_way):
        pod = record.pod
        workload = workloads.of(record)
        if refusal := eligibility.objection(record, job.mode(args), args, workloads):
            yield Ruling(job, record, refusal=refusal)
        elif delay := _delay(record, under_way, args, workloads) or rates.objection(
            pod.namespace, workload, now_s
        ):
            yield Ruling(job, record, delay=delay)
        else:
            under_way.add(pod.uid, pod.node, pod.namespace, workload)
            yield Ruling(job, record)


def _in_order(waiting: Sequence[Plea], under_way: _UnderWay) -> list[Plea]:
    """The least important pod first, and then the newest job. But a Kubernetes Job's pods go
    together, and before all others if some of them are moving already."""

    def batch(record: Record) -> str:
        return (
            str(record.controller["uid"]) if record.controller.get("kind") == "Job" else record.uid
        )

    ranked = sorted(
        waiting, key=lambda plea: (plea[1].importance, -plea[0].created_s, plea[0].name)
    )
    first: dict[str, int] = {}
    for place, (_, record) in enumerate(ranked):
        first.setdefault(batch(record), place)
    return sorted(
        ranked,
        key=lambda plea: (-under_way.counts["workload", batch(plea[1])], first[batch(plea[1])]),
    )


def _delay(record: Record, under_way: _UnderWay, args: MigrationArgs, workloads: Workloads) -> str:
    pod = record.pod
    counts = under_way.counts
    if pod.uid in under_way.pods:
        return "another job is moving its pod"
    if keys.EVICT_ANYWAY in record.notes:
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
        serving = sum(one.is_ready and one.uid not in under_way.pods for one in pods)
        out = max(replicas - serving, 0) - (not record.is_ready)  # it is no further loss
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
