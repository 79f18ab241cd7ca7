"""Answer kube-scheduler's extender calls: filter, prioritize, preempt and bind."""

import logging
import math
from http import HTTPStatus
from itertools import repeat
from typing import TypeVar

from koordlet.api import keys
from koordlet.api.errors import InputError
from koordlet.cluster.cache.controller import CacheController
from koordlet.cluster.cache.pod_records import PodRecord, read_record
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.cache.reservations import Reservation
from koordlet.cluster.cache.scheduler_cache import Assumption
from koordlet.cluster.context import LeaderContext
from koordlet.cluster.gang.attempts import WAITS
from koordlet.cluster.gang.controller import GangController
from koordlet.cluster.queue.evictions import EvictionPlanner
from koordlet.cluster.scheduler.choice import NodeChooser
from koordlet.cluster.scheduler.controller import PodRetryController
from koordlet.cluster.scheduler.evaluator import Schedulable
from koordlet.cluster.scheduler.filters import Fit, Refusal
from koordlet.cluster.scheduler.protocol import (
    BindArgs,
    ExtenderArgs,
    HostPriority,
    Victims,
    binding,
    filter_result,
)
from koordlet.cluster.scheduler.ranking import NodeRanker
from koordlet.cluster.serving import json_route
from koordlet.cluster.state import ClusterState
from koordlet.control.http import Handler
from koordlet.kube.client import ApiError, Json
from koordlet.kube.resources import POD

log = logging.getLogger(__name__)
T = TypeVar("T")

_MOST_REMEMBERED = 10_000
_ALL_NODES = 100  # percent
_LAG_S = 2
_UNHEARD = Refusal("the cluster role has not yet heard of the pod", is_unresolvable=True)
_NEEDS_NO_NODE = Refusal("its reservation needs no node", is_unresolvable=True)
_NO_VICTIMS: Json = {"NodeNameToMetaVictims": {}}
_DOUBT_S = 10  # how long a bind that got no answer may yet land


class _NotBoundError(Exception):
    pass


class Extender:
    def __init__(
        self,
        context: LeaderContext,
        state: ClusterState,
        informers: CacheController,
        retries: PodRetryController,
        gangs: GangController,
    ) -> None:
        self._state = state
        self._cache = state.cache
        self._evaluator = state.evaluator
        self._chooser = NodeChooser(state)
        # An operator who has given a percentage gets the best of all nodes.
        self._ranker = None if state.cache.config.shortlist_percent else NodeRanker(state.evaluator)
        self._retries = retries
        self._gangs = gangs
        self._informers = informers
        self._client = context.client
        self._namespace = context.namespace
        self._election = context.election
        self._metrics = context.metrics
        # By UID, the oldest first: a bind gives only the name.
        self._recent_pods: dict[str, PodRecord] = {}
        self._unbound_choices: dict[str, None] = {}  # pods that were offered one node, or a few

    def routes(self) -> dict[str, Handler]:
        latency = self._metrics.verbs
        return {
            **json_route("filter", ExtenderArgs, self.filter, latency),
            **json_route("prioritize", ExtenderArgs, self.prioritize, latency),
            **json_route("preempt", ExtenderArgs, self.preempt, latency),
            **json_route("bind", BindArgs, self.bind, latency),
        }

    async def filter(self, args: ExtenderArgs) -> Json:
        """Return the nodes that suit the pod, and why each of the others does not."""
        record = self._record_in(args)
        names = args.names
        pod = record.pod
        schedulable = self._schedulable(record.pod)
        if isinstance(schedulable, Refusal):
            return filter_result(args, [], dict.fromkeys(names, schedulable))
        await self._wait_for_informer(record)
        self._cache.forget_choice(pod.uid)
        if blocker := self._blocker(record):
            self._retries.add(pod, schedulable, names, is_blocked=True)
            self._state.gang_attempts.refuse(record, blocker.cause)
            return filter_result(args, [], dict.fromkeys(names, blocker))
        choice = self._chooser.choose(
            record, schedulable, names, is_exact=self._is_exact(pod), ranker=self._ranker
        )
        if not choice.passed:
            self._retries.add(pod, schedulable, names)
            first_refusal = next(iter(choice.refusals.values()), "")
            self._state.gang_attempts.refuse(record, str(first_refusal))
            return filter_result(args, [], choice.refusals)
        self._retries.remove(pod.uid)
        passed = self._evaluator.shortlist(pod, choice.table, choice.passed)
        is_assumed = choice.is_final and not self._cache.node_of(pod.uid)
        if is_assumed:
            (name,) = passed
            fit = self._chooser.on_the_best_card(pod, name, choice.table.node_scores[name].fit)
            self._cache.choose(pod, name, fit)
        if is_assumed or choice.is_sample:
            _remember(self._unbound_choices, pod.uid, None)
        return filter_result(args, passed, choice.refusals)

    def _is_exact(self, pod: PodInfo) -> bool:
        """Return whether kube-scheduler may be left with no say in the pod's node."""
        # If it has not bound the pod to our last choice, another extender may have refused that.
        is_refused_elsewhere = pod.uid in self._unbound_choices
        hands_back_all = self._cache.config.shortlist_percent == _ALL_NODES
        return not (pod.has_preferences or is_refused_elsewhere or hands_back_all)

    async def prioritize(self, args: ExtenderArgs) -> list[HostPriority]:
        """Score each node from 0 to 10."""
        schedulable = self._schedulable(self._record_in(args).pod)
        names = args.names
        if isinstance(schedulable, Refusal):
            return []
        points = self._chooser.points(schedulable, names)
        return list(map(HostPriority, names, map(points.get, names, repeat(0))))

    async def preempt(self, args: ExtenderArgs) -> Json:
        """Answer with the one node whose victims are the cheapest.

        kube-scheduler evicts only on that node. So the waiting line preempts in its place, for a
        gang and where a gang is among the victims.
        """
        record = self._record_in(args)
        state = self._state
        pod = record.pod
        if pod.uid not in state.records:  # the line can take over only a pod that it knows
            await self._informers.wait_for_pod(pod.uid, _LAG_S)
        hold = state.line.holds.get(pod.uid)
        is_alone = self._schedulable(pod) is pod and state.gang_attempts.is_free(record)
        if not is_alone or (hold and hold.is_firm):
            return _NO_VICTIMS
        proposed = args.node_name_to_meta_victims or args.node_name_to_victims or {}
        uids_by_node = {name: victims.uids for name, victims in proposed.items()}
        clearing = EvictionPlanner(state.line).amend(record, uids_by_node)
        if not clearing or any(victim.is_gang for victim in clearing.victims):
            # With none, our cache may lag, and kube-scheduler might not ask again for minutes.
            if pod.uid in state.records and (clearing or not record.has_pod_rules):
                state.line.preemptors.add(pod.uid)
            return _NO_VICTIMS
        uids = [uid for victim in clearing.victims for uid in victim.uids]
        if state.quota_manager.objection([record], uids):  # they would be evicted for nothing
            return _NO_VICTIMS
        name = clearing.places[pod.uid]
        victims = Victims([{"UID": uid} for uid in uids], proposed[name].violations)
        return {"NodeNameToMetaVictims": {name: victims}}

    async def bind(self, args: BindArgs) -> Json:
        """Check the node again, assume the pod, wait for its gang if it has one, and bind it."""
        try:
            await self._bind(args)
        except (_NotBoundError, ApiError) as error:
            self._cache.forget_choice(args.pod_uid)
            return {"Error": str(error)}
        return {"Error": ""}

    async def _bind(self, args: BindArgs) -> None:
        cache = self._cache
        self._unbound_choices.pop(args.pod_uid, None)
        record = self._recent_pods.pop(args.pod_uid, None) or await self._fetch(args)
        pod = record.pod
        await self._wait_for_informer(record)
        # Nothing awaits between here and `assume`, so no other bind can take the same resources.
        if not self._election.is_held:
            raise _NotBoundError("this replica of the cluster role has lost the Lease")
        earlier = cache.assumptions.get(pod.uid)
        if (node := cache.node_of(pod.uid)) and (not earlier or earlier.is_binding):
            raise _NotBoundError(f"the pod is bound to {node}, or may yet be by an earlier try")
        if isinstance(schedulable := self._schedulable(pod), Refusal):
            raise _NotBoundError(schedulable)
        if blocker := self._blocker(record):
            self._metrics.binds.labels("lost").inc()
            raise _NotBoundError(blocker)
        verdict = self._chooser.verdict(record, schedulable, args.node)
        if isinstance(verdict, Refusal):
            self._metrics.binds.labels("lost").inc()
            raise _NotBoundError(f"{args.node} no longer suits: {verdict}")
        if isinstance(schedulable, Reservation):
            cache.reserve(schedulable, args.node, verdict.fit)
            # Report a failure, or the scheduler would count the reserve pod on that node for ever.
            raise _NotBoundError(f"{schedulable.name} is placed; its reserve pod stays unbound")
        assumption = cache.assume(pod, args.node, verdict.fit)
        if attempt := self._state.gang_attempts.hold(record):
            await self._gangs.hold_bind(attempt)
            if cache.assumptions.get(pod.uid) is not assumption or not attempt.is_over:
                raise _NotBoundError(f"{WAITS}: not enough of the others have a place yet")
            assumption.is_binding = True
            assumption.until_s = math.inf
        await self._send_bind(assumption, pod, verdict.fit)

    async def _send_bind(self, assumption: Assumption, pod: PodInfo, fit: Fit) -> None:
        """Write the Binding.

        Forget the pod if that is refused, or later if the result is unknown.
        """
        try:
            await self._client.call(
                "create",
                POD,
                pod.name,
                binding(pod, assumption.node, fit),
                namespace=pod.namespace,
                part="binding",
                timeout_s=self._election.margin_s,
                precondition=self._require_lease,
            )
        except ApiError as error:
            log.warning("%s: not bound to %s: %s", pod.title, assumption.node, error)
            self._metrics.binds.labels("failed").inc()
            if HTTPStatus.BAD_REQUEST <= error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                self._cache.forget(pod.uid, assumption)
            else:
                assumption.until_s = self._cache.now_s + _DOUBT_S
            raise
        self._metrics.binds.labels("bound").inc()

    def _require_lease(self) -> None:
        """Stop a bind if the Lease was lost while the bind waited for a thread."""
        if not self._election.is_held:
            raise ApiError("the Lease was lost before the bind", HTTPStatus.CONFLICT)

    async def _wait_for_informer(self, record: PodRecord) -> None:
        """Wait briefly for the informer to report a pod that has a quota or a gang.

        kube-scheduler's informer may be ahead of ours, and only ours tells when a pod has gone.
        """
        if record.uid not in self._state.records and self._state.has_quota_or_gang(record):
            await self._informers.wait_for_pod(record.uid, _LAG_S)

    def _schedulable(self, pod: PodInfo) -> Schedulable | Refusal:
        """Return what is to be placed: the pod itself, or the reservation of a reserve pod."""
        if pod.namespace != self._namespace or not (uid := pod.labels.get(keys.STANDS_FOR)):
            return pod
        return self._cache.unplaced_reservation(uid) or _NEEDS_NO_NODE

    def _blocker(self, record: PodRecord) -> Refusal | None:
        """Return what keeps a pod off every node: its gang, its quota, or a lagging informer."""
        state = self._state
        if record.uid not in state.records:
            return _UNHEARD if state.has_quota_or_gang(record) else None
        return state.objection(record)

    async def _fetch(self, args: BindArgs) -> PodRecord:
        obj = await self._client.find(POD, args.pod_name, namespace=args.pod_namespace)
        if not obj or obj["metadata"]["uid"] != args.pod_uid:
            raise _NotBoundError("the pod is gone")
        return read_record(obj)

    def _record_in(self, args: ExtenderArgs) -> PodRecord:
        try:
            record = read_record(args.pod)
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"Pod: not as the API server writes one: {error!r}") from None
        _remember(self._recent_pods, record.uid, record)
        return record


def _remember(recent: dict[str, T], uid: str, value: T) -> None:
    recent[uid] = value
    if len(recent) > _MOST_REMEMBERED:
        del recent[next(iter(recent))]
