"""kube-scheduler's extender protocol: filter, prioritize, preempt and bind."""

import asyncio
import json
import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from http import HTTPStatus
from itertools import filterfalse
from typing import Any

import msgspec

from koordlet.api import keys
from koordlet.api.errors import InputError
from koordlet.cluster.cache_controller import CacheController
from koordlet.cluster.census import Census
from koordlet.cluster.context import LeaderContext
from koordlet.cluster.gang_keeper import GangController
from koordlet.cluster.gangs.turns import WAITS
from koordlet.cluster.placing import preemption, scores
from koordlet.cluster.placing.books import Applicant, Promise, pod_of
from koordlet.cluster.placing.fitting import Fit, Refusal
from koordlet.cluster.placing.pods import Listed
from koordlet.cluster.placing.records import Record, read_record
from koordlet.cluster.placing.reservations import Reservation
from koordlet.cluster.serving import json_route
from koordlet.cluster.waiting import PodRetryController
from koordlet.control.http import Handler
from koordlet.kube.client import ApiError, Json
from koordlet.kube.resources import POD
from koordlet.model.allocation import result_annotations

log = logging.getLogger(__name__)

_MOST_DETAILED = 3  # kube-scheduler lists every distinct reason in one message
_MOST_REMEMBERED = 10_000
_MOST_AMENDED = 10
_LAG_S = 2
_UNHEARD = Refusal("the cluster role has not yet heard of the pod", is_lasting=True)
_NEEDS_NO_NODE = Refusal("its reservation needs no node", is_lasting=True)
_DOUBT_S = 10  # how long a bind that got no answer may yet land


class _Nodes(msgspec.Struct):
    items: list[Json] | None = None


class _Victims(msgspec.Struct, rename="pascal"):
    pods: list[Json] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")

    @property
    def uids(self) -> list[str]:
        return [pod.get("UID") or pod["metadata"]["uid"] for pod in self.pods or ()]


class Question(msgspec.Struct, rename="pascal"):
    """A scheduler that has been told `nodeCacheCapable` sends names, and else whole objects."""

    pod: Json
    node_names: list[str] | None = None
    nodes: _Nodes | None = None
    node_name_to_meta_victims: dict[str, _Victims] | None = None
    node_name_to_victims: dict[str, _Victims] | None = None

    @property
    def names(self) -> list[str]:
        whole = self.nodes.items if self.nodes else None
        return self.node_names or [node["metadata"]["name"] for node in whole or ()]


class BindOrder(msgspec.Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = msgspec.field(name="PodUID")


class _Priority(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


class _NotBoundError(Exception):
    pass


class Extender:
    def __init__(
        self,
        context: LeaderContext,
        census: Census,
        informers: CacheController,
        retries: PodRetryController,
        gangs: GangController,
    ) -> None:
        self._census = census
        self._books = census.books
        self._retries = retries
        self._gangs = gangs
        self._informers = informers
        self._client = context.client
        self._namespace = context.namespace
        self._election = context.election
        self._metrics = context.metrics
        self._asked: dict[str, Record] = {}  # by UID, the oldest first: a bind gives only the name

    def routes(self) -> dict[str, Handler]:
        latency = self._metrics.verbs
        return {
            **json_route("filter", Question, self.filter, latency),
            **json_route("prioritize", Question, self.prioritize, latency),
            **json_route("preempt", Question, self.preempt, latency),
            **json_route("bind", BindOrder, self.bind, latency),
        }

    async def filter(self, question: Question) -> Json:
        record = self._record_in(question)
        names = question.names
        pod = record.pod
        applicant = self._applicant(record.pod)
        if isinstance(applicant, Refusal):
            return _filtered(question, [], dict.fromkeys(names, applicant))
        await self._wait_for_informer(record)
        if barrier := self._barrier(record):
            self._retries.add(pod, applicant, names, is_blocked=True)
            self._census.turns.refuse(record, barrier.cause)
            return _filtered(question, [], dict.fromkeys(names, barrier))
        table = self._books.table(applicant, names)
        refusals = {name: table.refusals[name] for name in table.refusals.keys() & names}
        if passed := list(filterfalse(refusals.__contains__, names)):
            self._retries.remove(pod.uid)
        else:
            self._retries.add(pod, applicant, names)
            self._census.turns.refuse(record, str(next(iter(refusals.values()), "")))
        return _filtered(question, self._books.shortlist(pod, table, passed), refusals)

    async def prioritize(self, question: Question) -> list[_Priority]:
        applicant = self._applicant(self._record_in(question).pod)
        names = question.names
        if isinstance(applicant, Refusal):
            return []
        table = self._books.table(applicant, names)
        late = list(filter(table.refusals.__contains__, names)) if table.refusals else []
        names = list(filter(table.ratings.__contains__, names)) if late else names
        ratings = list(map(table.ratings.__getitem__, names))  # in C: there may be thousands
        means = scores.totals(ratings, pod_of(applicant).demand, self._books.config)
        points = map(scores.for_extender(means).__getitem__, means)
        return [*map(_Priority, names, points), *(_Priority(name, 0) for name in late)]

    async def preempt(self, question: Question) -> Json:
        """Keep the nodes where the scheduler's victims would do. Failing that, add victims."""
        record = self._record_in(question)
        books = self._books
        accounts = self._census.accounts
        pod = record.pod
        await self._wait_for_informer(record)
        may_preempt = self._applicant(pod) is pod and self._census.turns.may_preempt(record)
        proposed = question.node_name_to_meta_victims or question.node_name_to_victims or {}
        kept = {}
        short = []
        for name, victims in proposed.items() if may_preempt else ():
            if (node := books.occupancy(name)) and all(
                node.tenants[uid].pod.is_preemptible for uid in victims.uids if uid in node.tenants
            ):
                if isinstance(books.attempt(pod, node.without(victims.uids)), Fit):
                    kept[name] = victims.uids
                else:
                    short.append((node, victims.uids))
        for node, uids in () if kept else short[:_MOST_AMENDED]:
            if more := preemption.clear(node, pod.priority, partial(books.attempt, pod), gone=uids):
                kept[more.node] = uids + [victim.uid for victim in more.victims]
            await asyncio.sleep(0)
        answers = {
            name: _Victims([{"UID": uid} for uid in uids], proposed[name].violations)
            for name, uids in kept.items()
            if not accounts.objection([record], uids)  # or they would go in vain
        }
        return {"NodeNameToMetaVictims": answers}

    async def bind(self, order: BindOrder) -> Json:
        try:
            await self._bind(order)
        except (_NotBoundError, ApiError) as error:
            return {"Error": str(error)}
        return {"Error": ""}

    async def _bind(self, order: BindOrder) -> None:
        books = self._books
        record = self._asked.pop(order.pod_uid, None) or await self._fetch(order)
        pod = record.pod
        await self._wait_for_informer(record)
        # Nothing waits from here to the promise, and that is the lock.
        if not self._election.is_held:
            raise _NotBoundError("this replica of the cluster role has lost the Lease")
        earlier = books.promises.get(pod.uid)
        if (home := books.home_of(pod.uid)) and (not earlier or earlier.is_bind):
            raise _NotBoundError(f"the pod is bound to {home}, or may yet be by an earlier try")
        if isinstance(applicant := self._applicant(pod), Refusal):
            raise _NotBoundError(applicant)
        if barrier := self._barrier(record):
            self._metrics.binds.labels("lost").inc()
            raise _NotBoundError(barrier)
        if isinstance(verdict := books.verdicts(applicant, [order.node])[0], Refusal):
            self._metrics.binds.labels("lost").inc()
            raise _NotBoundError(f"{order.node} no longer suits: {verdict}")
        if isinstance(applicant, Reservation):
            books.reserve(applicant, order.node, verdict.fit)
            # Told that it is bound, the scheduler would count it on that node for ever.
            raise _NotBoundError(f"{applicant.name} is placed; its stand-in is not to be bound")
        promise = books.promise(pod, order.node, verdict.fit)
        if turn := self._census.turns.hold(record):
            await self._gangs.hold_bind(turn)
            if books.promises.get(pod.uid) is not promise or not turn.is_over:
                raise _NotBoundError(f"{WAITS}: not enough of the others have a place yet")
            promise.is_bind = True
            promise.until_s = math.inf
        await self._keep(promise, pod, verdict.fit)

    async def _keep(self, promise: Promise, pod: Listed, fit: Fit) -> None:
        try:
            await self._client.call(
                "create",
                POD,
                pod.name,
                binding(pod, promise.node, fit),
                namespace=pod.namespace,
                part="binding",
                timeout_s=self._election.margin_s,
                precondition=self._require_lease,
            )
        except ApiError as error:
            log.warning("%s: not bound to %s: %s", pod.title, promise.node, error)
            self._metrics.binds.labels("failed").inc()
            if HTTPStatus.BAD_REQUEST <= error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                self._books.withdraw(pod.uid, promise)
            else:
                promise.until_s = self._books.now_s + _DOUBT_S
            raise
        self._metrics.binds.labels("bound").inc()

    def _require_lease(self) -> None:
        """Stop a bind if the Lease was lost while the bind waited for a thread."""
        if not self._election.is_held:
            raise ApiError("the Lease was lost before the bind", HTTPStatus.CONFLICT)

    async def _wait_for_informer(self, record: Record) -> None:
        """Wait briefly for the informer to report a pod that has a quota or a gang.

        kube-scheduler's informer may be ahead of ours, and only ours tells when a pod has gone.
        """
        if record.uid not in self._census.records and self._census.is_governed(record):
            await self._informers.wait_for_pod(record.uid, _LAG_S)

    def _applicant(self, pod: Listed) -> Applicant | Refusal:
        """Return what is to be placed: the pod itself, or the reservation of a reserve pod."""
        if pod.namespace != self._namespace or not (uid := pod.labels.get(keys.STANDS_FOR)):
            return pod
        return self._books.unplaced_reservation(uid) or _NEEDS_NO_NODE

    def _barrier(self, record: Record) -> Refusal | None:
        census = self._census
        if record.uid not in census.records:
            return _UNHEARD if census.is_governed(record) else None
        return census.objection(record)

    async def _fetch(self, order: BindOrder) -> Record:
        whole = await self._client.find(POD, order.pod_name, namespace=order.pod_namespace)
        if not whole or whole["metadata"]["uid"] != order.pod_uid:
            raise _NotBoundError("the pod is gone")
        return read_record(whole)

    def _record_in(self, question: Question) -> Record:
        try:
            record = read_record(question.pod)
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"Pod: not as the API server writes one: {error!r}") from None
        self._asked[record.uid] = record
        if len(self._asked) > _MOST_REMEMBERED:
            del self._asked[next(iter(self._asked))]
        return record


def binding(pod: Listed, node: str, fit: Fit) -> Json:
    """Its annotations reach the pod in the same write. A stale one can only be blanked."""
    notes = dict.fromkeys(pod.noted, "{}")
    notes |= {key: text for key, text in result_annotations(fit.allocation).items() if text}
    if fit.room:
        used = {"name": fit.room.reservation.name, "uid": fit.room.reservation.uid}
        notes[keys.RESERVATION_ALLOCATED] = json.dumps(used, separators=(",", ":"))
    meta = {"name": pod.name, "uid": pod.uid, "annotations": notes}
    return {"metadata": meta, "target": {"kind": "Node", "name": node}}


def _filtered(question: Question, passed: Sequence[str], refusals: Mapping[str, Refusal]) -> Json:
    failed: dict[bool, dict[str, str]] = {False: {}, True: {}}
    detailed = 0
    for name in sorted(refusals):  # so that the same plight makes the same message
        refusal = refusals[name]
        is_told = not passed and bool(refusal.detail) and detailed < _MOST_DETAILED
        detailed += is_told
        text = f"{refusal.cause} ({name}: {refusal.detail})" if is_told else refusal.cause
        failed[refusal.is_lasting][name] = text
    survivors: dict[str, Any] = {"NodeNames": passed}
    if question.nodes and not question.node_names:
        whole = dict(zip(question.names, question.nodes.items or (), strict=True))
        survivors = {"Nodes": {"items": [whole[name] for name in passed]}}
    return survivors | {"FailedNodes": failed[False], "FailedAndUnresolvableNodes": failed[True]}
