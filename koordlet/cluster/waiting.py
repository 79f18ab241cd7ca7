"""Pods that we have refused everywhere.

kube-scheduler does not watch reservations, devices, load or quotas, and would leave such a pod for
five minutes. So once what held it back has changed, the pod is touched, and is tried again.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from koordlet.api import keys
from koordlet.cluster.census import Census
from koordlet.cluster.link import Link, skip_on_fault
from koordlet.cluster.metrics import Metrics
from koordlet.cluster.placing.books import Applicant
from koordlet.cluster.placing.pods import Listed
from koordlet.cluster.placing.records import Record
from koordlet.cluster.placing.scores import Rating
from koordlet.kube.client import POD, ApiError
from koordlet.kube.pod_writer import GONE

_MOST_WAITING = 5000
_MOST_CALLED = 50  # of one quota, in one step
_RECHECK_S = 5
_FORGOTTEN_S = 600  # by then the scheduler has asked again, unless the pod is gone


@dataclass(slots=True)
class Waiter:
    pod: Listed
    applicant: Applicant  # the pod, or the reservation that it stands in for
    offered: frozenset[str]  # the nodes that passed kube-scheduler's own filters
    since_s: float
    is_barred: bool  # by its quota or its gang, whatever the nodes say
    may_preempt: bool = True  # false after a vain try, until one of those nodes changes


class WaitingRoom:
    def __init__(self, census: Census, link: Link, metrics: Metrics) -> None:
        self._census = census
        self._books = census.books
        self._link = link
        self.entries = 0
        self._inputs: object = None  # when those that are barred were last looked at
        self.waiters: dict[str, Waiter] = {}  # by the pod's UID
        self._last_offered = frozenset[str]()
        metrics.waiting.set_function(lambda: len(self.waiters))

    def enter(
        self, pod: Listed, applicant: Applicant, names: Sequence[str], *, is_barred: bool = False
    ) -> None:
        self.entries += 1
        if (offered := frozenset(names)) != self._last_offered:  # a job's pods share one set
            self._last_offered = offered
        if pod.uid in self.waiters or len(self.waiters) < _MOST_WAITING:
            self.waiters[pod.uid] = Waiter(
                pod, applicant, self._last_offered, self._books.now_s, is_barred
            )

    def leave(self, uid: str) -> None:
        self.waiters.pop(uid, None)

    async def step(self) -> None:
        books = self._books
        changed = books.changed
        books.changed = set()
        try:
            for waiter in list(self.waiters.values()):
                if books.now_s > waiter.since_s + _FORGOTTEN_S:
                    self.leave(waiter.pod.uid)
                elif not waiter.is_barred and (names := changed & waiter.offered):
                    with skip_on_fault(f"retrying {waiter.pod.title}"):
                        await self._retry_if_it_fits(waiter, names)
                    await asyncio.sleep(0)
        except ApiError:
            books.changed |= changed
            raise
        await self._unbar()

    async def _retry_if_it_fits(self, waiter: Waiter, names: set[str]) -> None:
        waiter.may_preempt = True
        if any(isinstance(one, Rating) for one in self._books.verdicts(waiter.applicant, names)):
            await self.touch(waiter.pod)

    async def _unbar(self) -> None:
        """The most important first, and no more of a quota's pods than it has room for."""
        census = self._census
        called = dict[str, list[Record]]()
        inputs = census.accounts.revision, self.entries, int(census.books.now_s / _RECHECK_S)
        if inputs == self._inputs:
            return
        barred = [uid for uid, waiter in self.waiters.items() if waiter.is_barred]
        records = sorted(
            filter(None, map(census.records.get, barred)),
            key=lambda record: (-record.pod.priority, record.created_s),
        )
        for record in records:
            with skip_on_fault(f"retrying {record.pod.title}"):
                others = called.setdefault(census.accounts.charge_for(record).quota, [])
                # A gang's pods are called by its turn.
                is_due = census.turns.is_free(record) and len(others) < _MOST_CALLED
                if is_due and not census.accounts.objection([*others, record]):
                    others.append(record)
                    await self.touch(record.pod)
            await asyncio.sleep(0)
        self._inputs = None if any(called.values()) else inputs

    async def touch(self, pod: Listed) -> None:
        """If that is refused, the pod waits out the scheduler's five minutes."""
        waiter = self.waiters.get(pod.uid)
        await self._link.alone(pod.title, self._stamp, pod)
        if self.waiters.get(pod.uid) is waiter:
            self.leave(pod.uid)

    async def _stamp(self, pod: Listed) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        patch = {"metadata": {"uid": pod.uid, "annotations": {keys.RETRY_AT: now}}}
        try:
            await self._link.call(
                "patch", POD, pod.name, patch, namespace=pod.namespace, part="status"
            )
        except ApiError as error:
            if error.status not in GONE:
                raise
