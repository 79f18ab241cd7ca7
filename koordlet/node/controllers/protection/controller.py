"""Run the controllers of the four resources, and put their limits into the node's state."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from koordlet.collectors.collector import CollectorContext
from koordlet.control.faults import contained
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.model.controller_output import BatchLimits
from koordlet.model.plan import BATCH_PARENTS, NODE, PROTECTION
from koordlet.node.apply.writer import Writer
from koordlet.node.controllers import workloads
from koordlet.node.controllers.eviction import EvictionController
from koordlet.node.controllers.protection.cpu import CpuController
from koordlet.node.controllers.protection.disks import DiskController
from koordlet.node.controllers.protection.loop import Decision, ProtectionInputs, ResourceController
from koordlet.node.controllers.protection.memory import MemoryController
from koordlet.node.controllers.protection.network import NetworkController
from koordlet.node.controllers.workloads import Workload, Workloads
from koordlet.node.state.events import BatchLimitsChanged
from koordlet.node.state.store import NodeStore
from koordlet.qos import eviction
from koordlet.qos.protection import cpu, disks, memory, network, scope
from koordlet.qos.tenant import besteffort_cgroup

log = logging.getLogger(__name__)

TICK_S = 0.2
_LOOK_AT_THE_HOST_S = 1
_BATCH_LINGERS_S = 30  # so that short jobs do not have every service's settings come and go
_NO_LIMITS = BatchLimits()


class ProtectionController:
    def __init__(
        self,
        store: NodeStore,
        context: CollectorContext,
        writer: Writer,
        evictions: EvictionController,
        interfaces: Sequence[str],
    ) -> None:
        self._store = store
        self._context = context
        self._evictions = evictions
        self._kernel = writer.kernel
        self._memory = MemoryController(writer.cgroups, context.machine, writer.journal)
        self._network = NetworkController(writer.kernel, interfaces)
        self._controllers: tuple[ResourceController, ...] = (
            self._memory,
            CpuController(writer.kernel),
            DiskController(writer.kernel),
            self._network,
        )
        self._worker = Worker()
        self._decisions: dict[str, Decision] = {}  # of those that are running, by feature
        self._workloads: tuple[object, Workloads] = None, Workloads()
        self._units: tuple[str, ...] = ()
        self._looked_s = 0.0
        self._batch_seen_s = context.clock.now_s() if self._batch.has_batch else None
        self._is_stopping = False

    # --- For the operator ---

    @property
    def actions(self) -> dict[str, list[str]]:
        """Each cut that is in force, with the reading behind it."""
        return {
            name: decision.actions for name, decision in self._decisions.items() if decision.actions
        }

    @property
    def batch(self) -> Sequence[Workload]:
        return self._workloads[1].batch

    @property
    def faults(self) -> dict[str, str]:
        return {self._network.feature.name: self._network.fault}

    # --- Running ---

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("protect", TICK_S, self._step)

    async def stop(self) -> bool:
        """Leave batch work with a share that it can live on, since nobody will raise it.

        Return whether there may be new limits to apply.
        """
        self._is_stopping = True
        if not (self.actions or besteffort_cgroup(self._store.node) in self._batch.memory):
            return False
        for controller in self._controllers:
            # Memory limits outlast a restart, so there can be some before any decision.
            if controller.feature.name in self._decisions or controller is self._memory:
                decision = await self._worker.run(controller.stop, self._inputs())
                self._adopt(controller.feature.name, decision)
        return True

    async def _step(self) -> None:
        if self._is_stopping or not self._store.knows_workloads:
            return
        await self._follow_workloads()
        inputs = self._inputs()
        running = []
        for controller in self._controllers:
            # Memory is followed with no batch work too, so that the first pod starts with a limit.
            has_work = (
                inputs.seen.tick.counters if controller is self._memory else inputs.workloads.batch
            )
            if not scope.is_on(controller.feature, inputs.node) or not (
                has_work or controller is self._memory
            ):
                self._retire(controller)
            elif has_work:
                running.append(controller)
        decisions = await self._worker.run(_step_each, running, inputs) if running else {}
        for feature, decision in decisions.items() if not self._is_stopping else ():
            self._adopt(feature, decision)

        need = self._memory.need
        self._memory.need = None
        if need and eviction.protection_evicts(inputs.node):
            self._evictions.request(need)

    def _inputs(self) -> ProtectionInputs:
        node = self._store.node
        return ProtectionInputs(
            node,
            self._workloads[1],
            self._context.snapshot(),
            self._context.clock.now_s(),
            scope.is_observing(node),
        )

    async def _follow_workloads(self) -> None:
        store = self._store
        now_s = self._context.clock.now_s()
        has_applications = store.node.policy.slo.host_applications
        is_due = now_s - self._looked_s > _LOOK_AT_THE_HOST_S
        if is_due and (
            has_applications or not store.node.host.kubepods or self._batch.batch_parents
        ):
            self._looked_s = now_s
            self._units, parents = await self._worker.run(self._look_at_the_host)
            if parents != self._batch.batch_parents:
                limits = replace(self._batch, batch_parents=parents)
                store.apply(BatchLimitsChanged(limits, [BATCH_PARENTS]))

        node = store.node
        made_from = (
            store.revision,
            node.host.kubepods,
            node.units,
            node.policy,
            node.options,
            self._units,
        )
        if made_from != self._workloads[0]:
            pods = list(store.running_pods())
            found = workloads.workloads_of(node, pods, self._units, self._workloads[1])
            self._workloads = made_from, found
            if (millis := cpu.burstable_millis(pods, node)) != self._batch.burstable_millis:
                store.apply(
                    BatchLimitsChanged(replace(self._batch, burstable_millis=millis), [NODE])
                )

        if self._workloads[1].batch:
            self._batch_seen_s = now_s
        seen_s = self._batch_seen_s
        has_batch = seen_s is not None and now_s - seen_s < _BATCH_LINGERS_S
        if has_batch != self._batch.has_batch:
            services = (service.owner for service in self._workloads[1].services if service.owner)
            limits = replace(self._batch, has_batch=has_batch)
            store.apply(BatchLimitsChanged(limits, [*services, PROTECTION]))

    def _look_at_the_host(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        node = self._store.node
        kernel = self._kernel
        return workloads.unnamed_units(node, kernel), workloads.batch_parents(node, kernel.cgroups)

    # --- Changing the node's state ---

    @property
    def _batch(self) -> BatchLimits:
        return self._store.node.controller_output.batch

    def _retire(self, controller: ResourceController) -> None:
        is_restored = controller is self._memory and self._batch.memory
        if controller.feature.name in self._decisions or is_restored:
            self._adopt(controller.feature.name, controller.reset())
            del self._decisions[controller.feature.name]

    def _adopt(self, feature: str, decision: Decision) -> None:
        last = self._decisions.get(feature)
        self._decisions[feature] = decision
        if decision is last:
            return
        limits = _with_limits_of(feature, decision.limits, self._batch)
        if decision.starved or (last and last.starved):
            limits = replace(limits, starved=self._starved())
        # Equal limits are taken too, because the readings in their reasons are newer.
        if limits != self._batch or decision.limits != _NO_LIMITS:
            self._store.apply(BatchLimitsChanged(limits, list(self._affected_owners(limits))))

    def _affected_owners(self, new: BatchLimits) -> Iterator[str]:
        old = self._batch
        batch = self._workloads[1].batch
        if new.cpus or old.cpus:
            owners = (workload.owner for workload in batch)
            yield from (owner for owner in owners if new.cpus_of(owner) != old.cpus_of(owner))
        besteffort = besteffort_cgroup(self._store.node) or ""
        for now, before in ((new.memory, old.memory), (new.disks, old.disks)):
            if now is before:
                continue
            if now.get(besteffort) != before.get(besteffort):
                yield NODE
            for workload in batch:
                if now.get(workload.cgroup) != before.get(workload.cgroup):
                    yield workload.owner

    def _starved(self) -> dict[str, str]:
        lacks: dict[str, list[str]] = {}
        for feature in (cpu.FEATURE, memory.FEATURE, disks.FEATURE, network.FEATURE):
            if decision := self._decisions.get(feature.name):
                for owner in decision.starved:
                    lacks.setdefault(owner, []).append(feature.resource)
        starved = {owner: " and ".join(dict.fromkeys(names)) for owner, names in lacks.items()}
        if starved and not self._batch.starved:
            log.warning("batch work is starved of %s", ", ".join(sorted(set(starved.values()))))
        return starved


def _with_limits_of(feature: str, batch_limits: BatchLimits, others: BatchLimits) -> BatchLimits:
    if feature == cpu.FEATURE.name:
        return replace(
            others,
            cpus=batch_limits.cpus,
            spared_on_cpus=batch_limits.spared_on_cpus,
            spared_cpus=batch_limits.spared_cpus,
        )
    if feature == memory.FEATURE.name:
        return replace(others, memory=batch_limits.memory)
    if feature == disks.FEATURE.name:
        return replace(others, disks=batch_limits.disks)
    return replace(others, pod_rates=batch_limits.pod_rates, link_rates=batch_limits.link_rates)


def _step_each(
    controllers: Sequence[ResourceController], inputs: ProtectionInputs
) -> dict[str, Decision]:
    decisions = {}
    for controller in controllers:
        with contained(controller.feature.name):
            decisions[controller.feature.name] = controller.step(inputs)
    return decisions
