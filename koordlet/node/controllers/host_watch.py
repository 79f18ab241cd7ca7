"""Look for changes on the host that come with no event.

Services restart, sandboxes end, processes join a container, and systemd resets a quota.
"""

from koordlet.control.health import LoopStatus
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker
from koordlet.model.applications import managed_applications, named_units
from koordlet.model.plan import SUPPRESSION
from koordlet.node.apply.applier import Applier
from koordlet.node.hooks import ended_sandboxes
from koordlet.node.state.events import UnitsChanged
from koordlet.node.state.store import NodeStore

_INTERVAL_S = 1


class HostWatch:
    def __init__(self, store: NodeStore, applier: Applier) -> None:
        self._store = store
        self._applier = applier
        self._worker = Worker()

    def start(self, supervisor: Supervisor) -> LoopStatus:
        return supervisor.periodic("host-watch", _INTERVAL_S, self._step)

    async def _step(self) -> None:
        store = self._store
        writer = self._applier.writer
        queue = self._applier.queue
        await self._find_units()
        await ended_sandboxes.remove(store, writer.kernel, self._worker)
        queue.add(*(application.title for application in managed_applications(store.node)))
        if store.node.controller_output.suppression:
            queue.add(SUPPRESSION)
        if writer.tasks.is_in_use:
            queue.add(*await self._worker.run(writer.tasks.joined))

    async def _find_units(self) -> None:
        wanted = named_units(self._store.node.policy)
        find = self._applier.writer.cgroups.find_units
        running = await self._worker.run(find, wanted) if wanted else {}
        # A unit that has stopped keeps its cgroup, so that its settings are there when it is back.
        known = {**self._store.node.units, **running}
        self._store.apply(UnitsChanged({unit: known[unit] for unit in wanted if unit in known}))
