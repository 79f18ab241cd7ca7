"""Have kube-scheduler retry the pods that the extender has refused on every node.

kube-scheduler does not watch reservations, devices, load or quotas, and would leave such a pod for
five minutes. So once what held it back has changed, the pod is activated: it gets a new annotation,
and that update makes kube-scheduler try it again.
"""

import asyncio
from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime

from koordlet.api import keys
from koordlet.cluster.census import Census
from koordlet.cluster.context import TICK_S, LeaderContext, ref_of
from koordlet.cluster.placing.books import Applicant
from koordlet.cluster.placing.pods import Listed
from koordlet.cluster.placing.records import Record
from koordlet.cluster.placing.scores import Rating
from koordlet.control.faults import contained
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.kube.client import ApiError
from koordlet.kube.evictor import PodRef
from koordlet.kube.resources import POD

_MOST_PODS = 5000
_MOST_ACTIVATED = 50  # of one quota, in one scan
_RESCAN_S = 5
_FORGOTTEN_S = 600  # by then the scheduler has asked again, unless the pod is gone


@dataclass(slots=True)
class UnschedulablePod:
    pod: Listed
    applicant: Applicant  # the pod itself, or the reservation of a reserve pod
    offered: frozenset[str]  # the nodes that passed kube-scheduler's own filters
    since_s: float
    is_blocked: bool  # by its quota or its gang, on every node
    may_preempt: bool = True  # false after a failed try, until one of those nodes changes


class PodRetryController:
    def __init__(self, context: LeaderContext, census: Census) -> None:
        self._client = context.client
        self._census = census
        self._books = census.books
        self._queue = WorkQueue[PodRef](context.clock)
        self.unschedulable: dict[str, UnschedulablePod] = {}  # by UID
        self.additions = 0  # how often a pod has been added
        self._last_offered = frozenset[str]()
        self._changed_nodes: set[str] = set()
        self._scanned_inputs: object = None  # as of the last scan of the blocked pods
        context.metrics.waiting.set_function(lambda: len(self.unschedulable))

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("scan-unschedulable-pods", TICK_S, self._scan)
        supervisor.controller(
            "activate-pods", self._queue, self._reconcile, lambda pod: f"{pod.namespace}/{pod.name}"
        )

    def add(
        self, pod: Listed, applicant: Applicant, names: Sequence[str], *, is_blocked: bool = False
    ) -> None:
        self.additions += 1
        if (offered := frozenset(names)) != self._last_offered:  # a job's pods share one set
            self._last_offered = offered
        if pod.uid in self.unschedulable or len(self.unschedulable) < _MOST_PODS:
            self.unschedulable[pod.uid] = UnschedulablePod(
                pod, applicant, self._last_offered, self._books.now_s, is_blocked
            )

    def remove(self, uid: str) -> None:
        self.unschedulable.pop(uid, None)

    def activate(self, pod: Listed, *, is_urgent: bool = False) -> None:
        """Have kube-scheduler try a pod again."""
        self.remove(pod.uid)
        if is_urgent:
            self._queue.add_first(ref_of(pod))
        else:
            self._queue.add(ref_of(pod))

    def note_changed_nodes(self, names: Set[str]) -> None:
        self._changed_nodes |= names

    async def _scan(self) -> None:
        changed = self._changed_nodes
        self._changed_nodes = set()
        for entry in list(self.unschedulable.values()):
            if self._books.now_s > entry.since_s + _FORGOTTEN_S:
                self.remove(entry.pod.uid)
            elif not entry.is_blocked and (names := changed & entry.offered):
                with contained(f"retrying {entry.pod.title}"):
                    entry.may_preempt = True
                    verdicts = self._books.verdicts(entry.applicant, names)
                    if any(isinstance(verdict, Rating) for verdict in verdicts):
                        self.activate(entry.pod)
                await asyncio.sleep(0)
        await self._scan_blocked()

    async def _scan_blocked(self) -> None:
        """Activate as many of each quota's pods as it has room for, the most important first."""
        census = self._census
        inputs = census.accounts.revision, self.additions, int(census.books.now_s / _RESCAN_S)
        if inputs == self._scanned_inputs:
            return
        blocked = [uid for uid, entry in self.unschedulable.items() if entry.is_blocked]
        records = sorted(
            filter(None, map(census.records.get, blocked)),
            key=lambda record: (-record.pod.priority, record.created_s),
        )
        activated: dict[str, list[Record]] = {}  # by quota
        for record in records:
            with contained(f"retrying {record.pod.title}"):
                others = activated.setdefault(census.accounts.charge_for(record).quota, [])
                # The gang controller activates the pods of a gang that has not started.
                is_due = census.turns.is_free(record) and len(others) < _MOST_ACTIVATED
                if is_due and not census.accounts.objection([*others, record]):
                    others.append(record)
                    self.activate(record.pod)
            await asyncio.sleep(0)
        self._scanned_inputs = None if any(activated.values()) else inputs

    async def _reconcile(self, pod: PodRef) -> None:
        if (record := self._census.records.get(pod.uid)) and not record.is_waiting:
            return
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        patch = {"metadata": {"uid": pod.uid, "annotations": {keys.RETRY_AT: now}}}
        try:
            await self._client.call(
                "patch", POD, pod.name, patch, namespace=pod.namespace, part="status"
            )
        except ApiError as error:
            if not error.is_gone:
                raise
