"""The leader's informers and controllers. Each leadership starts from the API server alone."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from koordlet.cluster.cache.controller import CacheController
from koordlet.cluster.config import SchedulerConfig
from koordlet.cluster.context import TICK_S, LeaderContext
from koordlet.cluster.descheduler.balance_controller import BalanceController
from koordlet.cluster.descheduler.config import DeschedulerConfig
from koordlet.cluster.descheduler.controller import MigrationController
from koordlet.cluster.descheduler.defragmentation_controller import DefragmentationController
from koordlet.cluster.gang.controller import GangController
from koordlet.cluster.ignored_controller import IgnoredAnnotationsController
from koordlet.cluster.queue.controller import LineController
from koordlet.cluster.quota.claims_controller import ClaimsController
from koordlet.cluster.quota.controller import QuotaController
from koordlet.cluster.quota.eviction_controller import QuotaEvictionController
from koordlet.cluster.reservation.controller import ReservationController
from koordlet.cluster.scheduler.controller import PodRetryController
from koordlet.cluster.scheduler.extender import Extender
from koordlet.cluster.scheduler.preemption_controller import PreemptionController
from koordlet.cluster.state import ClusterState
from koordlet.cluster.victim_evictor import VictimEvictor
from koordlet.cluster.webhook.controller import AmplificationController
from koordlet.cluster.yarn.controller import YarnController, YarnOptions
from koordlet.control.faults import report_fault
from koordlet.control.supervisor import Supervisor
from koordlet.kube.informer import Informer

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LeaderConfig:
    scheduler: SchedulerConfig
    descheduler: DeschedulerConfig | None = None
    yarn: YarnOptions | None = None
    amplification_config_map: str = ""  # empty without the webhooks, which amplification needs


class Leader:
    def __init__(
        self, context: LeaderContext, config: LeaderConfig, is_clock_set: Callable[[], bool]
    ) -> None:
        """`is_clock_set` tells whether the system's time has left `context.clock` behind."""
        self._context = context
        self._config = config
        self._is_clock_set = is_clock_set
        self._must_restart = asyncio.Event()
        self.state = state = ClusterState(config.scheduler, context.clock.now_s())
        state.cache.on_fault = report_fault
        self._informers = CacheController(context, state)
        self._retries = retries = PodRetryController(context, state)
        self._evictor = VictimEvictor(context, state.cache)
        self._gangs = GangController(context, state, retries)
        self._line = LineController(context, state, retries, self._evictor)
        self._quotas = QuotaController(context, state)
        self._claims = ClaimsController(context, state)
        self._reservations = ReservationController(context, state.cache)
        self._migrations = config.descheduler and MigrationController(
            context, state, config.descheduler
        )
        self._yarn = config.yarn and YarnController(context, state, config.yarn)
        self.extender = Extender(context, state, self._informers, retries, self._gangs)
        self._in_reading_order = {
            **self._informers.of_nodes,
            **self._quotas.informers,
            **self._claims.informers,
            **self._gangs.informers,
            **self._line.informers,
            **self._informers.of_pods,
            **self._reservations.informers,
            **(self._migrations.informers if self._migrations else {}),
            **(self._yarn.informers if self._yarn else {}),
        }

    async def read_ahead(self) -> None:
        """Fill the cache before the Lease is won, so that `sync` reads only what has changed."""
        for informer in self._in_reading_order.values():
            await informer.read_ahead()

    async def sync(self, supervisor: Supervisor) -> None:
        """Start the informers, and return once the cache has all that earlier leaders wrote."""
        clock = self._context.clock
        started_s = clock.now_s()
        self.state.advance(started_s)
        for name, informer in self._in_reading_order.items():
            self._start_informer(supervisor, name, informer)
            await informer.synced.wait()  # one by one, so that each node is built once
        await self._advance()
        nodes = len(self.state.cache.names())
        log.info("read %d nodes and what is on them in %.1f s", nodes, clock.now_s() - started_s)

    async def run(self, supervisor: Supervisor) -> None:
        """Start the controllers. Return only if the cache must be built again."""
        context = self._context
        state = self.state
        supervisor.periodic("advance-cache", TICK_S, self._advance)
        self._retries.start(supervisor)
        self._gangs.start(supervisor)
        self._line.start(supervisor)
        self._quotas.start(supervisor)
        self._reservations.start(supervisor)
        PreemptionController(context, state, self._retries, self._evictor).start(supervisor)
        QuotaEvictionController(state, self._retries, self._evictor).start(supervisor)
        IgnoredAnnotationsController(context, state).start(supervisor)
        if self._migrations and (descheduler := self._config.descheduler):
            self._migrations.start(supervisor)
            BalanceController(context, state, descheduler, self._migrations).start(supervisor)
            DefragmentationController(
                context, state, descheduler, self._migrations, self._evictor
            ).start(supervisor)
        if config_map := self._config.amplification_config_map:
            amplification = AmplificationController(context, config_map)
            for name, informer in amplification.informers.items():
                self._start_informer(supervisor, name, informer)
            amplification.start(supervisor)
        try:
            async with self._yarn.running(supervisor) if self._yarn else nullcontext():
                await self._must_restart.wait()
        finally:
            self._gangs.release_binds(everyone=True)
        log.warning("the system's clock has been set; reading the cluster anew")

    def _start_informer(self, supervisor: Supervisor, name: str, informer: Informer[Any]) -> None:
        informer.start(supervisor, name)
        self._context.metrics.leader_informers.append(informer)

    async def _advance(self) -> None:
        """Give the cache the time, and tell the controllers which nodes have changed."""
        if self._is_clock_set():  # every deadline in the cache is wrong against new timestamps
            self._must_restart.set()
        cache = self.state.cache
        self.state.advance(self._context.clock.now_s())
        self._evictor.advance()
        self._gangs.advance()
        changed = cache.changed
        cache.changed = set()
        self._retries.note_changed_nodes(changed)
        self._reservations.note_changed_nodes(changed)
