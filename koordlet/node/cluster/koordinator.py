"""Find out which of Koordinator's components are in the cluster.

Their Leases, and koord-manager's edits of our objects, outlast their outages. Koordinator is never
forgotten. The cluster role, which holds koord-scheduler's Lease, is once that has been deleted.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from koordlet.control.supervisor import Supervisor
from koordlet.kube.client import ApiError
from koordlet.kube.resources import LEASE, MANAGER_LEASE, NODE_METRIC, NODE_SLO, SCHEDULER_LEASE
from koordlet.model.cluster import KoordinatorComponents
from koordlet.node.cluster.context import ClusterContext

log = logging.getLogger(__name__)

_INTERVAL_S = 0.5
# Until the cluster has been asked, nothing is done that one of Koordinator's parts may be doing.
NOT_YET_KNOWN = KoordinatorComponents(manager=False, scheduler=True)


class KoordinatorDetector:
    def __init__(
        self, context: ClusterContext, on_change: Callable[[KoordinatorComponents], None]
    ) -> None:
        self._context = context
        self._on_change = on_change
        self._ask_after_s = 0.0
        self.is_known = asyncio.Event()
        if context.koordinator is not None:
            self.is_known.set()

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("detect-koordinator", _INTERVAL_S, self._step)

    async def _step(self) -> None:
        context = self._context
        known = context.koordinator
        has_new_sign = context.objects.has_seen_manager and not (known and known.manager)
        is_due = has_new_sign or context.clock.now_s() > self._ask_after_s
        if known == KoordinatorComponents(manager=True, scheduler=True) or not is_due:
            return
        seen = await self._look(known)
        self._ask_after_s = context.clock.now_s() + context.options.resync_s
        if seen != known:
            context.koordinator = seen
            for name, is_there in (("manager", seen.manager), ("scheduler", seen.scheduler)):
                if is_there:
                    log.info("koord-%s is in this cluster; what is set to auto is left to it", name)
            self._on_change(seen)
            self.is_known.set()

    async def _look(self, known: KoordinatorComponents | None) -> KoordinatorComponents:
        context = self._context
        has_manager_lease = await self._has_lease(MANAGER_LEASE)
        has_scheduler_lease = await self._has_lease(SCHEDULER_LEASE)
        if known is None:
            known = KoordinatorComponents()
            for resource in (NODE_METRIC, NODE_SLO):
                with suppress(ApiError):  # whatever is wrong, its informer or its report will say
                    asked = context.client.find(resource, context.options.node_name)
                    await context.objects.take_answer(resource, asked)
        manager = has_manager_lease or context.objects.has_seen_manager or known.manager
        # Its chart installs both or neither. So if the manager's Lease is hidden from us, by
        # Koordinator's own RBAC or in another namespace, the scheduler's will be too.
        is_hidden = manager and not has_manager_lease
        scheduler = has_scheduler_lease or is_hidden or (manager and known.scheduler)
        return KoordinatorComponents(manager, scheduler)

    async def _has_lease(self, name: str) -> bool:
        namespace = self._context.options.namespace
        try:
            return bool(await self._context.client.find(LEASE, name, namespace=namespace))
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                return False
            raise
