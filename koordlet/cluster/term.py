"""One term as the leader. It starts from nothing but what the API server has."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web

from koordlet.cluster.balancer import Balancer
from koordlet.cluster.census import Census
from koordlet.cluster.evictions import Evictions
from koordlet.cluster.extender import BindOrder, Extender, Question
from koordlet.cluster.gang_keeper import GangKeeper
from koordlet.cluster.gangs.gang import read_pod_group
from koordlet.cluster.keeper import Keeper
from koordlet.cluster.lease import Lease
from koordlet.cluster.link import Feed, Link, put_in
from koordlet.cluster.metrics import Metrics
from koordlet.cluster.migrator import Migrator
from koordlet.cluster.moving.config import Descheduling
from koordlet.cluster.moving.jobs import read_job
from koordlet.cluster.moving.workloads import read_scale
from koordlet.cluster.placing import load, sites
from koordlet.cluster.placing.config import Config
from koordlet.cluster.placing.records import read_record
from koordlet.cluster.placing.reservations import read_reservation
from koordlet.cluster.placing.stand_ins import read_stand_in
from koordlet.cluster.preemptor import Preemptor
from koordlet.cluster.quota_evictor import QuotaEvictor
from koordlet.cluster.quota_keeper import QuotaKeeper
from koordlet.cluster.quotas.profiles import read_quota_profile
from koordlet.cluster.quotas.quota import read_quota
from koordlet.cluster.serving import route
from koordlet.cluster.waiting import WaitingRoom
from koordlet.cluster.yarn.broker import Broker, YarnOptions
from koordlet.cluster.yarn.shares import read_host
from koordlet.control.clock import SteadyClock
from koordlet.control.faults import report_fault
from koordlet.kube import client as kinds
from koordlet.kube.watch import Subscription

log = logging.getLogger(__name__)

_TICK_S = 0.25


@dataclass(frozen=True, slots=True)
class Policies:
    """What the operator has asked of the leader."""

    scheduling: Config
    descheduling: Descheduling | None = None
    yarn: YarnOptions | None = None


def _all(resource: kinds.Resource, namespace: str = "") -> Subscription:
    return Subscription(resource, "", namespace, is_exact=True)


class Term:
    def __init__(self, policies: Policies, link: Link, lease: Lease, metrics: Metrics) -> None:
        self._policies = policies
        self._link = link
        self._metrics = metrics
        self._clock = SteadyClock()
        self.census = census = Census(policies.scheduling, self._clock.now_s())
        census.books.on_fault = report_fault
        self._waiting = waiting = WaitingRoom(census, link, metrics)
        self._evictions = evictions = Evictions(census.books, link, lease, metrics)
        self._gangs = GangKeeper(census, waiting, link, metrics)
        self._extender = Extender(census, waiting, self._gangs, link, lease, metrics)
        self._preemptor = Preemptor(census, waiting, evictions, link)
        self._keeper = Keeper(census.books, link, metrics)
        self._quotas = QuotaKeeper(census, link, metrics)
        self._quota_evictor = QuotaEvictor(census, waiting, evictions)
        moving = policies.descheduling
        self._migrator = moving and Migrator(moving, census, link, lease, metrics)
        self._broker = policies.yarn and Broker(census, link, metrics, policies.yarn)
        self._pod_groups = Feed(
            _all(kinds.POD_GROUP), read_pod_group, self._gangs.set_pod_group, key="uid"
        )
        self._quota_feed = Feed(_all(kinds.QUOTA), read_quota, census.accounts.set_quota, key="uid")

    async def catch_up(self, stack: ExitStack) -> None:
        """Returns once the books have everything that an earlier leader wrote."""
        started_s = time.monotonic()
        books = self.census.books
        stack.callback(self._metrics.end_term)
        for feed in self._feeds():  # one by one, so that each node is worked out only once
            feed.start(self._link, stack)
            await feed.heard.wait()
        self._advance()
        took_s = time.monotonic() - started_s
        log.info("read %d nodes and what is on them in %.1f s", len(books.names()), took_s)

    def _feeds(self) -> Iterator[Feed[Any]]:
        census = self.census
        books = self.census.books
        for resource in (kinds.TOPOLOGY, kinds.DEVICE, kinds.NODE):
            yield Feed(_all(resource), sites.essence, partial(census.set_object, resource.kind))
        yield Feed(_all(kinds.NODE_METRIC), load.read_metric, books.set_metric)
        yield from (self._quota_feed, self._pod_groups)
        yield Feed(
            _all(kinds.QUOTA_PROFILE), read_quota_profile, put_in(self._quotas.profiles), key="uid"
        )
        yield Feed(
            _all(kinds.POD), read_record, census.set_pod, key="uid", note_list=census.keep_only
        )
        yield Feed(_all(kinds.RESERVATION), read_reservation, books.set_reservation, key="uid")
        yield Feed(_all(kinds.POD, self._link.namespace), read_stand_in, put_in(self._keeper.pods))
        if migrator := self._migrator:
            for resource in kinds.WORKLOADS:
                yield Feed(_all(resource), read_scale, migrator.workloads.set_scale, key="uid")
            yield Feed(_all(kinds.MIGRATION), read_job, migrator.set_job, key="uid")
        if self._broker:
            yield Feed(_all(kinds.NODE), read_host, put_in(self._broker.hosts))

    def routes(self) -> list[web.RouteDef]:
        extender = self._extender
        latency = self._metrics.verbs
        return [
            route("filter", Question, extender.filter, latency),
            route("prioritize", Question, extender.prioritize, latency),
            route("preempt", Question, extender.preempt, latency),
            route("bind", BindOrder, extender.bind, latency),
        ]

    def jobs(self) -> Iterator[Coroutine[None, None, None]]:
        """The term is over when one of these ends."""
        keep = self._link.troubles.keep
        config = self._policies.scheduling
        yield self._tell_time()
        yield self._end_when_the_clock_is_set()
        yield keep("retry pods", self._waiting.step, _TICK_S)
        yield keep("keep reservations", self._keeper.step, _TICK_S)
        yield keep("call gangs", self._gangs.call, _TICK_S)
        yield keep("report on gangs", self._gangs.report, 1)
        yield keep("make quotas", self._make_quotas, 2)
        yield keep("report on quotas", self._quotas.report, 1)
        if config.reservation.enable_preemption:
            yield keep("preempt", self._preemptor.step, _TICK_S)
        if config.quota.enable_preemption:
            yield keep("preempt in quotas", self._quota_evictor.preempt, 1)
        if config.quota.monitor_all_quotas:
            every_s = config.quota.revoke_pod_interval
            yield keep("take loans back", self._quota_evictor.take_loans_back, every_s)
        if (moving := self._policies.descheduling) and (migrator := self._migrator):
            yield keep("migrate", migrator.step, moving.migration.arbitration_args.interval)
            if moving.balance and not moving.balance.paused:
                balancer = Balancer(moving, self.census, migrator, self._link, self._metrics)
                yield keep("balance", balancer.step, moving.overall.descheduling_interval)
        if self._broker:
            yield self._broker.run()

    async def _make_quotas(self) -> None:
        if self._quota_feed.is_served:
            await self._quotas.make()

    async def _tell_time(self) -> None:
        async def tick() -> None:
            self._advance()

        try:
            await self._link.troubles.keep("tell the time", tick, _TICK_S)
        finally:
            self._gangs.wake(everyone=True)

    async def _end_when_the_clock_is_set(self) -> None:
        """Every deadline in the books would be wrong against new timestamps, so they are remade."""
        while not self._clock.is_out_of_step:  # noqa: ASYNC110
            await asyncio.sleep(1)
        log.warning("the system's clock has been set; reading the cluster anew")

    def _advance(self) -> None:
        self.census.advance(self._clock.now_s())
        self.census.roll.has_pod_groups = self._pod_groups.is_served
        self._evictions.advance()
        self._gangs.advance()
