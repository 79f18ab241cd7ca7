"""Carry out what the waiting line decides: have pods tried again, and evict for waiters."""

import asyncio

from koordlet.cluster.cache.budgets import read_budget
from koordlet.cluster.context import TICK_S, Informers, LeaderContext, every, skip_on_fault
from koordlet.cluster.network import topology
from koordlet.cluster.queue.evictions import Eviction, EvictionPlanner
from koordlet.cluster.queue.rests import Rests
from koordlet.cluster.queue.waiters import Waiter
from koordlet.cluster.scheduler.controller import PodRetryController
from koordlet.cluster.state import ClusterState
from koordlet.cluster.victim_evictor import VictimEvictor, are_among
from koordlet.control.supervisor import Supervisor
from koordlet.kube.informer import Informer
from koordlet.kube.resources import BUDGET, NETWORK_TOPOLOGY

_EVICT_INTERVAL_S = 1
_CHECKS_A_SECOND = 75_000  # which is about a quarter of the time
_LONGEST_LEAVING_S = 600  # a victim's grace period is its owner's choice


class LineController:
    def __init__(
        self,
        context: LeaderContext,
        state: ClusterState,
        retries: PodRetryController,
        evictor: VictimEvictor,
    ) -> None:
        self._line = line = state.line
        self._retries = retries
        self._evictor = evictor
        self._fruitless = Rests(2, 16)  # searches that found no victims, by quota and shape
        self.informers: Informers = {
            BUDGET.plural: Informer(
                context.client, every(BUDGET, key="uid"), read_budget, line.budgets.set_budget
            ),
            NETWORK_TOPOLOGY.plural: Informer(
                context.client,
                every(NETWORK_TOPOLOGY),
                topology.read_network_topology,
                self._set_topology,
            ),
        }

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("activate-waiters", TICK_S, self._activate)
        supervisor.periodic("evict-for-waiters", _EVICT_INTERVAL_S, self.evict)

    def _set_topology(self, name: str, network: topology.NetworkTopology | None) -> None:
        if name == topology.NAME:
            self._line.set_topology(network)

    async def _activate(self) -> None:
        line = self._line
        while line.due:  # each goes to the front of the queue, so the last goes first
            record = line.due.pop()
            if not line.cache.node_of(record.uid):
                self._retries.activate(record.pod, is_urgent=True)

    async def evict(self) -> float:
        """Go down the line until the time for searching is spent. Return how long to pause."""
        line = self._line
        planner = EvictionPlanner(line, self._evictor.evicting, self._evictor.spared)
        keyed = [(self._search_key(waiter), waiter) for waiter in line.waiters]
        self._fruitless.prune(line.cache.now_s, {key for key, _ in keyed})
        unentitled = set()
        checks = 0
        for key, waiter in keyed:
            if self._fruitless.is_resting(key, line.cache.now_s) or not line.may_clear_for(waiter):
                continue
            if key in unentitled or not planner.is_entitled(waiter):
                unentitled.add(key)
                continue
            with skip_on_fault(f"making room for {waiter.title}"):
                before = line.effort.checks
                eviction = planner.plan(waiter, line.cache.names())
                checks += line.effort.checks - before
                if not (eviction and await self._carry_out(waiter, eviction)):
                    self._fruitless.begin(key, line.cache.now_s)
            if checks > _CHECKS_A_SECOND:
                break
            await asyncio.sleep(0)
        return max(checks / _CHECKS_A_SECOND, _EVICT_INTERVAL_S)

    def _search_key(self, waiter: Waiter) -> object:
        line = self._line
        is_special = waiter.key in line.preemptors or line.holds.get(waiter.key)
        quota = line.quota_manager.charge_for(waiter.pods[0]).quota
        return quota, waiter.shape, waiter.key if is_special else ""

    async def _carry_out(self, waiter: Waiter, allowed: Eviction) -> bool:
        """Evict the victims, unless the cluster changes during their dry runs."""
        line = self._line
        evictor = self._evictor
        if allowed.is_dry_run:
            evictor.log_dry_run(allowed.clearing.to_evict, allowed.reason, allowed.why)
            return False
        if not await evictor.are_allowed(allowed.clearing.to_evict, allowed.why):
            return False
        planner = EvictionPlanner(line, evictor.evicting, evictor.spared)
        names = set(filter(line.cache.properties, allowed.clearing.places.values()))
        now = planner.plan(waiter, names) if line.may_clear_for(waiter) else None
        if not (now and are_among(now.clearing.to_evict, allowed.clearing.to_evict)):
            return False
        line.clear_for(waiter, now.clearing, _LONGEST_LEAVING_S)
        if not await evictor.evict(now.clearing.to_evict, now.reason, now.why):
            line.release(waiter.key)
            return False
        line.clearing_rests.begin(waiter.uid, line.cache.now_s)
        return True
