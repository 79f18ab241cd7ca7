"""Run the four controllers, and hand their limits to the engine."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from koordlet.collectors.collector import Context
from koordlet.collectors.pacing import every
from koordlet.control.faults import contained
from koordlet.engine.engine import Engine
from koordlet.engine.governors.evictor import Evictor
from koordlet.engine.protection import workloads
from koordlet.engine.protection.cpu import CpuController
from koordlet.engine.protection.disks import DiskController
from koordlet.engine.protection.loop import Controller, Decision, Inputs
from koordlet.engine.protection.memory import MemoryController
from koordlet.engine.protection.network import NetworkController
from koordlet.engine.protection.workloads import Workloads
from koordlet.host.worker import Worker
from koordlet.model.feature import Feature
from koordlet.model.plan import BATCH_PARENTS, NODE, PROTECTION
from koordlet.model.steering import BatchLimits
from koordlet.qos import eviction, suppression
from koordlet.qos.eviction import Need
from koordlet.qos.protection import cpu, scope

log = logging.getLogger(__name__)

TICK_S = 0.2
_LOOK_AT_THE_HOST_S = 1
_BATCH_LINGERS_S = 30  # so that short jobs do not have every service's settings come and go
_STOP_WAIT_S = 3
_RESOURCES = {
    Feature.CPU_PROTECTION: "CPU",
    Feature.MEMORY_PROTECTION: "memory",
    Feature.DISK_PROTECTION: "disk I/O",
    Feature.NETWORK_PROTECTION: "network bandwidth",
}


class Protector:
    def __init__(
        self, engine: Engine, context: Context, evictor: Evictor, interfaces: Sequence[str]
    ) -> None:
        self._engine = engine
        self._context = context
        self._evictor = evictor
        self._kernel = kernel = engine.writer.kernel
        self._memory = MemoryController(kernel.cgroups, context.machine, engine.writer.journal)
        self._network = NetworkController(kernel, interfaces)
        self._controllers: tuple[Controller, ...] = (
            self._memory,
            CpuController(kernel),
            DiskController(kernel),
            self._network,
        )
        self._worker = Worker("protection")
        self._decisions: dict[Feature, Decision] = {}  # of those that are running
        self._workloads: tuple[object, Workloads] = None, Workloads()
        self._units: tuple[str, ...] = ()
        self._looked_s = 0.0
        self._need: Need | None = None
        self._must_evict = asyncio.Event()
        self._batch_seen_s = time.monotonic() if engine.node.steering.batch.has_batch else None
        self._is_stopping = False

    # --- For the operator ---

    @property
    def actions(self) -> dict[Feature, list[str]]:
        """Each cut that is in force, with the reading behind it."""
        return {name: one.actions for name, one in self._decisions.items() if one.actions}

    @property
    def faults(self) -> dict[Feature, str]:
        return {self._network.feature: self._network.fault}

    # --- Running ---

    async def run(self) -> None:
        with closing(self._worker):
            await asyncio.gather(every(TICK_S, self._step), every(0, self._evict))

    async def stop(self) -> None:
        """Leave batch work with a share that it can live on, since nobody will raise it."""
        engine = self._engine
        self._is_stopping = True
        if not (self.actions or suppression.tier_of(engine.node) in self._batch.memory):
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_WAIT_S):
                for one in self._controllers:
                    # Memory limits outlast a restart, so there can be some before any decision.
                    if one.feature in self._decisions or one is self._memory:
                        self._adopt(one.feature, await self._worker.run(one.stop, self._inputs()))
                await engine.reconciler.settled()
                engine.network_done.clear()
                engine.network_due.set()
                await engine.network_done.wait()

    def _is_informed(self) -> bool:
        engine = self._engine
        return (engine.knows_pods or engine.is_without_runtime) and not self._is_stopping

    async def _step(self) -> None:
        if not self._is_informed():
            return
        await self._follow_workloads()
        inputs = self._inputs()
        running = []
        for one in self._controllers:
            # Memory is followed with no batch work too, so that the first pod starts with a limit.
            has_work = inputs.seen.tick.counters if one is self._memory else inputs.workloads.batch
            if not scope.is_on(one.feature, inputs.node) or not (has_work or one is self._memory):
                self._retire(one)
            elif has_work:
                running.append(one)
        decisions = await self._worker.run(_step_each, running, inputs) if running else {}
        for feature, decision in decisions.items() if not self._is_stopping else ():
            self._adopt(feature, decision)

        need = self._memory.need
        self._memory.need = None
        if need and eviction.protection_evicts(inputs.node):
            self._need = need
            self._must_evict.set()

    async def _evict(self) -> None:
        """Apart from the loops, because it waits for the API server and the runtime."""
        await self._must_evict.wait()
        try:
            assert self._need
            await self._evictor.relieve(self._need, time.monotonic())
        finally:
            self._must_evict.clear()

    def _inputs(self) -> Inputs:
        node = self._engine.node
        seen = self._context.snapshot()
        return Inputs(node, self._workloads[1], seen, time.monotonic(), scope.is_observing(node))

    async def _follow_workloads(self) -> None:
        engine = self._engine
        now_s = time.monotonic()
        has_applications = engine.node.policy.slo.host_applications
        is_due = now_s - self._looked_s > _LOOK_AT_THE_HOST_S
        if is_due and (
            has_applications or not engine.node.host.kubepods or self._batch.batch_parents
        ):
            self._looked_s = now_s
            self._units, parents = await self._worker.run(self._look_at_the_host)
            if parents != self._batch.batch_parents:
                engine.limit_batch([BATCH_PARENTS], batch_parents=parents)

        node = engine.node
        made_from = (
            engine.revision,
            node.host.kubepods,
            node.units,
            node.policy,
            node.options,
            self._units,
        )
        if made_from != self._workloads[0]:
            pods = list(engine.running_pods())
            self._workloads = made_from, workloads.workloads_of(node, pods, self._units)
            if (millis := cpu.burstable_millis(pods, node)) != self._batch.burstable_millis:
                engine.limit_batch([NODE], burstable_millis=millis)

        if self._workloads[1].batch:
            self._batch_seen_s = now_s
        seen_s = self._batch_seen_s
        has_batch = seen_s is not None and now_s - seen_s < _BATCH_LINGERS_S
        if has_batch != self._batch.has_batch:
            engine.limit_batch([], has_batch=has_batch)
            engine.reconciler.mark(
                [PROTECTION, *(one.owner for one in self._workloads[1].services if one.owner)]
            )

    def _look_at_the_host(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        node = self._engine.node
        kernel = self._kernel
        return workloads.unnamed_units(node, kernel), workloads.batch_parents(node, kernel.cgroups)

    # --- Telling the engine ---

    @property
    def _batch(self) -> BatchLimits:
        return self._engine.node.steering.batch

    def _retire(self, controller: Controller) -> None:
        is_restored = controller is self._memory and self._batch.memory
        if controller.feature in self._decisions or is_restored:
            self._adopt(controller.feature, controller.reset())
            del self._decisions[controller.feature]

    def _adopt(self, feature: Feature, decision: Decision) -> None:
        last = self._decisions.get(feature)
        self._decisions[feature] = decision
        if decision is last:
            return
        changes = dict(decision.limits)
        if decision.starved or (last and last.starved):
            changes["starved"] = self._starved()
        # Limits that are the same are taken too, because the readings behind them are newer.
        if any(changes.values()) or any(getattr(self._batch, name) for name in changes):
            self._engine.limit_batch(list(self._concerned(changes)), **changes)

    def _concerned(self, changes: Mapping[str, Any]) -> Iterator[str]:
        """The owners whose plans change."""
        old = self._batch
        batch = self._workloads[1].batch
        tier = suppression.tier_of(self._engine.node)
        if changes.get("cpus", old.cpus) != old.cpus:
            yield from (one.owner for one in batch)
        for name in changes.keys() & {"memory", "disks"}:
            new = changes[name]
            before = getattr(old, name)
            if new.get(tier) != before.get(tier):
                yield NODE
            yield from (one.owner for one in batch if new.get(one.cgroup) != before.get(one.cgroup))

    def _starved(self) -> dict[str, str]:
        lacks: dict[str, list[str]] = {}
        for feature, name in _RESOURCES.items():
            for owner in self._decisions[feature].starved if feature in self._decisions else ():
                lacks.setdefault(owner, []).append(name)
        starved = {owner: " and ".join(dict.fromkeys(names)) for owner, names in lacks.items()}
        if starved and not self._batch.starved:
            log.warning("batch work is starved of %s", ", ".join(sorted(set(starved.values()))))
        return starved


def _step_each(controllers: Sequence[Controller], inputs: Inputs) -> dict[Feature, Decision]:
    decisions = {}
    for one in controllers:
        with contained(one.feature):
            decisions[one.feature] = one.step(inputs)
    return decisions
