"""All the governors, and the watch on what can change without an event."""

import asyncio
import time
from contextlib import closing

from koordlet.collectors.collectors import Collectors
from koordlet.collectors.pacing import every
from koordlet.engine.engine import Engine
from koordlet.engine.governors.burster import Burster
from koordlet.engine.governors.evictor import Evictor
from koordlet.engine.governors.reclaimer import Reclaimer
from koordlet.engine.governors.suppressor import Suppressor
from koordlet.engine.protection.protector import Protector
from koordlet.host.worker import Worker
from koordlet.model.applications import governed_applications, named_units
from koordlet.model.plan import SUPPRESSION

_WATCH_S = 1


class Governors:
    def __init__(
        self, engine: Engine, collectors: Collectors, evictor: Evictor, protector: Protector
    ) -> None:
        self._engine = engine
        self._context = collectors.context
        self.evictor = evictor
        self.protector = protector
        self.suppressor = Suppressor(engine, collectors.context)
        self.reclaimer = Reclaimer(engine, collectors.context)
        self._burster = Burster(engine)

    async def run(self) -> None:
        with closing(Worker("watch")) as self._worker:
            await self._find_units()  # before the suppressor lets the first plans be made
            await asyncio.gather(
                self.suppressor.run(),
                self.protector.run(),
                self.reclaimer.run(),
                every(0, self._burst),
                every(0, self._evict),
                every(_WATCH_S, self._watch),
            )

    async def _burst(self) -> None:
        tick = await self._context.board.next_tick()
        await self._burster.step(tick, self._context.options.sample_interval_s)

    async def _evict(self) -> None:
        await self._context.board.next_tick()
        roster = await self._context.roster.current()
        await self.evictor.step(roster, self._context.snapshot(), time.monotonic())

    async def _find_units(self) -> None:
        engine = self._engine
        wanted = named_units(self._engine.node.policy)
        found = await self._worker.run(self._context.cgroups.find_units, wanted) if wanted else {}
        # One that has stopped keeps its place, so that its settings are there when it is back.
        engine.learn(units={u: c for u, c in {**engine.node.units, **found}.items() if u in wanted})

    async def _watch(self) -> None:
        """Services restart, pods end, processes join and systemd resets a quota, unannounced."""
        engine = self._engine
        await self._find_units()
        await engine.look_for_silent_ends(self._worker.run)
        engine.reconciler.mark(one.title for one in governed_applications(engine.node))
        engine.reconciler.mark([SUPPRESSION] if engine.node.steering.suppression else [])
        if engine.writer.marks.is_in_use:
            engine.reconciler.mark(await self._worker.run(engine.writer.marks.joined))
