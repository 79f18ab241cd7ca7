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
from koordlet.cluster.cache.pod_records import PodRecord
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.context import TICK_S, LeaderContext, ref_of
from koordlet.cluster.scheduler.choice import NodeChooser
from koordlet.cluster.scheduler.evaluator import Schedulable
from koordlet.cluster.state import ClusterState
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
    pod: PodInfo
    schedulable: Schedulable  # the pod itself, or the reservation of a reserve pod
    offered: frozenset[str]  # the nodes that passed kube-scheduler's own filters
    since_s: float
    is_blocked: bool  # by its quota or its gang, on every node
    may_preempt: bool = True  # false after a failed try, until one of those nodes changes


class PodRetryController:
    def __init__(self, context: LeaderContext, state: ClusterState) -> None:
        self._client = context.client
        self._state = state
        self._cache = state.cache
        self._chooser = NodeChooser(state)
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
        self,
        pod: PodInfo,
        schedulable: Schedulable,
        names: Sequence[str],
        *,
        is_blocked: bool = False,
    ) -> None:
        self.additions += 1
        if (offered := frozenset(names)) != self._last_offered:  # a job's pods share one set
            self._last_offered = offered
        if pod.uid in self.unschedulable or len(self.unschedulable) < _MOST_PODS:
            self.unschedulable[pod.uid] = UnschedulablePod(
                pod, schedulable, self._last_offered, self._cache.now_s, is_blocked
            )

    def remove(self, uid: str) -> None:
        self.unschedulable.pop(uid, None)

    def activate(self, pod: PodInfo, *, is_urgent: bool = False) -> None:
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
            if self._cache.now_s > entry.since_s + _FORGOTTEN_S:
                self.remove(entry.pod.uid)
            elif not entry.is_blocked and (names := changed & entry.offered):
                with contained(f"retrying {entry.pod.title}"):
                    entry.may_preempt = True
                    if self._fits(entry, sorted(names)):
                        self.activate(entry.pod)
                await asyncio.sleep(0)
        await self._scan_blocked()

    def _fits(self, entry: UnschedulablePod, names: Sequence[str]) -> bool:
        record = self._state.records.get(entry.pod.uid) or PodRecord(entry.pod)
        return bool(self._chooser.choose(record, entry.schedulable, names, is_exact=False).passed)

    async def _scan_blocked(self) -> None:
        """Activate as many of each quota's pods as it has room for, the most important first."""
        state = self._state
        inputs = state.quota_manager.revision, self.additions, int(state.cache.now_s / _RESCAN_S)
        if inputs == self._scanned_inputs:
            return
        blocked = [uid for uid, entry in self.unschedulable.items() if entry.is_blocked]
        records = sorted(
            filter(None, map(state.records.get, blocked)),
            key=lambda record: (-record.pod.priority, record.created_s),
        )
        activated: dict[str, list[PodRecord]] = {}  # by quota
        for record in records:
            with contained(f"retrying {record.pod.title}"):
                others = activated.setdefault(state.quota_manager.charge_for(record).quota, [])
                # The gang controller activates the pods of a gang that has not started.
                is_due = state.gang_attempts.is_free(record) and len(others) < _MOST_ACTIVATED
                if is_due and not state.quota_manager.objection([*others, record]):
                    others.append(record)
                    self.activate(record.pod)
            await asyncio.sleep(0)
        self._scanned_inputs = None if any(activated.values()) else inputs

    async def _reconcile(self, pod: PodRef) -> None:
        if (record := self._state.records.get(pod.uid)) and not record.is_waiting:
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
