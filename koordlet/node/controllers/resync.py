"""The periodic pass: probe the host, repair drift, and undo what was set for owners that left."""

import asyncio

from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.host.probe import Probe
from koordlet.model.plan import ABOVE_PODS
from koordlet.node.apply.applier import Applier
from koordlet.node.plan import node_plans
from koordlet.node.state import events
from koordlet.node.state.persistence import StatePersistence
from koordlet.node.state.store import Changes, NodeStore

_PASSES_A_ROUND = 30  # in which every pod is planned anew once
_PODS_A_CHECK = 10  # a hook that needs the writer waits for one check to end


class Resync:
    def __init__(
        self, store: NodeStore, applier: Applier, persistence: StatePersistence, probe: Probe
    ) -> None:
        self._store = store
        self._applier = applier
        self._persistence = persistence
        self._probe = probe
        self._worker = Worker()
        self._due = asyncio.Event()
        self._passes = 0
        self.is_caught_up = False  # every pod in the runtime's latest list has been applied
        store.subscribe(self._on_event)

    def start(self, supervisor: Supervisor, interval_s: float) -> None:
        if self._store.is_without_runtime:  # no runtime's list will come to start the first pass
            self._due.set()
        supervisor.periodic(
            "resync", interval_s, self._make_pass, trigger=self._due, start_after_s=interval_s
        )

    def _on_event(self, event: events.NodeEvent, changes: Changes) -> None:
        if isinstance(event, events.RuntimeSynchronized):
            self.is_caught_up = False
        if changes.needs_resync:
            self._due.set()

    async def _make_pass(self) -> None:
        store = self._store
        applier = self._applier
        kubepods = next((pod.kubepods for pod in store.running_pods() if pod.kubepods), None)
        store.apply(events.HostChanged(await self._worker.run(self._probe.look, kubepods)))
        await self._queue_drifted()
        self._persistence.flush()
        if store.knows_pods and not store.node.is_passive:
            live_owners = [*node_plans.owners(store.node), *store.pods.uids()]
            await applier.worker.run(applier.writer.sweep, live_owners)
        await applier.worker.run(applier.writer.journal.tidy)
        await applier.queue.wait_until_idle()
        if not self._due.is_set():
            self.is_caught_up = True

    async def _queue_drifted(self) -> None:
        applier = self._applier
        uids = self._store.pods.uids()
        # In case something has changed a plan without an event, each is made anew now and then.
        applier.queue.add(*ABOVE_PODS, *uids[self._passes % _PASSES_A_ROUND :: _PASSES_A_ROUND])
        self._passes += 1
        for first in range(0, len(uids), _PODS_A_CHECK):
            some = uids[first : first + _PODS_A_CHECK]
            applier.queue.add(*await applier.worker.run(applier.writer.drift.among, some))
