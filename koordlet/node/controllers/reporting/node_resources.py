"""Do koord-manager's work for our own Node: measure, work out the offer, and publish it."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from koordlet.api import keys
from koordlet.control.worker import Worker
from koordlet.kube.client import Json
from koordlet.kube.resources import NODE
from koordlet.model.cluster import UsageReport
from koordlet.model.node import Mode
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.controllers.reporting import node_status
from koordlet.overcommit.offer import (
    BatchBreakdown,
    Offer,
    ProtectionState,
    is_oversold,
    is_worth_writing,
    offer_of,
)
from koordlet.qos.protection import cpu as cpu_protection
from koordlet.qos.protection import scope

# Takes the seconds to average over, and the windows to aggregate by.
Measure = Callable[[float, Sequence[float]], Awaitable[UsageReport | None]]


class UsageMeter:
    """Holds the latest summary of use, and makes a new one at each report interval."""

    def __init__(self, context: ClusterContext, measure: Measure) -> None:
        self._context = context
        self._measure = measure
        self.latest: UsageReport | None = None
        self._at_s = self._context.clock.now_s()

    async def step(self) -> None:
        policy = self._context.colocation
        if self.latest and self.age_s < (policy.metric_report_interval_seconds or 0):
            return
        window_s = policy.metric_aggregate_duration_seconds
        windows_s = policy.metric_aggregate_policy
        if report := await self._measure(window_s or 0, windows_s.durations or ()):
            self.latest = report
            self._at_s = self._context.clock.now_s()

    @property
    def age_s(self) -> float:
        """The age of the latest summary. Before the first, the time since the daemon started."""
        return self._context.clock.now_s() - self._at_s


class NodeResourceController:
    def __init__(self, context: ClusterContext, meter: UsageMeter) -> None:
        self._context = context
        self._meter = meter
        self._worker = Worker()  # going through every pod would hold up a hook
        self.offer: Offer | None = None  # as published; None while that is not for us to say
        self.sums: Sequence[
            BatchBreakdown
        ] = ()  # behind the latest offer, even if that is not worth a write
        self._written_s = self._context.clock.now_s()
        self._inputs: tuple[object, ...] = ()

    async def step(self) -> None:
        context = self._context
        node = self._context.objects.node
        if not (node and context.may_write and context.objects.pods_listed.is_set()):
            return
        if not context.is_manager:
            await self._stop_publishing(node)
            return
        policy = context.colocation
        age_s = self._context.clock.now_s() - self._written_s
        is_stale = self._meter.age_s > 60 * (policy.degrade_time_minutes or 0)
        usage = None if is_stale else self._meter.latest
        if not (usage or is_stale) and policy.enable:
            return  # just started: what the last daemon published holds until we have measured
        local = context.store.node
        terms = ProtectionState(
            scope.is_enforced(cpu_protection.FEATURE, local),
            bool(local.controller_output.batch.starved),
        )
        inputs = context.revision, local, usage, terms
        if inputs == self._inputs:
            return
        pods = [api_pod.pod for api_pod in context.store.api_pods if not api_pod.is_finished]
        caps_sum = context.options.mid_caps_sum
        offer = await self._worker.run(offer_of, local, pods, usage, terms, mid_caps_sum=caps_sum)
        self.sums = offer.sums
        if terms.is_starved:  # what is still on offer would be taken meanwhile
            age_s = math.inf
        published = node_status.published_amounts(node)
        if is_worth_writing(published, offer.resources, age_s, policy) or is_oversold(
            published, node["metadata"]["annotations"], local
        ):
            await self._write(node_status.patch(node, offer))
            self.offer = offer
            self._written_s = self._context.clock.now_s()
        else:
            await self._write_only_metadata(node, offer)
            self.offer = self.offer or offer
        self._inputs = inputs

    async def _write_only_metadata(self, node: Json, offer: Offer) -> None:
        """Write labels and annotations, but hold back the one that must match the amounts."""
        origin = keys.ORIGIN_ALLOCATABLE
        notes = dict(offer.annotations)
        if origin in notes:
            notes[origin] = node["metadata"]["annotations"].get(origin, notes[origin])
        if patch := node_status.metadata_patch(node, replace(offer, annotations=notes)):
            await self._write({"metadata": patch})

    async def _stop_publishing(self, node: Json) -> None:
        """Stop publishing.

        koord-manager takes our values over; with no successor, they are removed.
        """
        context = self._context
        self._inputs = ()
        self.sums = ()
        if keys.PUBLISHED not in node["metadata"]["annotations"]:
            return
        is_succeeded = context.options.local_manager is Mode.AUTO or (
            context.koordinator and context.koordinator.manager
        )
        disowning = {"metadata": {"annotations": {keys.PUBLISHED: None}}}
        await self._write(disowning if is_succeeded else node_status.patch(node, Offer()))
        self.offer = None if is_succeeded else Offer()

    async def _write(self, patch: Json) -> None:
        context = self._context
        asked = context.client.call("patch", NODE, context.options.node_name, patch, part="status")
        await context.objects.take_answer(NODE, asked)  # the watch may be slower than our next step
