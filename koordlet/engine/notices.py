"""Tell the operator what plans and the ledger have to say, once each."""

import logging
from collections.abc import Callable, Iterable

from koordlet.model.allocation import Allocation, Ledger
from koordlet.model.plan import Plan

log = logging.getLogger(__name__)

# Takes a container's id, its grace period, its pod's title and the reason. It must not block.
Stop = Callable[[str, int, str, str], None]


class Notices:
    def __init__(self, stop: Stop = lambda *_: None) -> None:
        self.stop = stop
        self._warned: dict[str, tuple[str, ...]] = {}
        self._missed: dict[str, dict[str, bool]] = {}  # by owner and container: was it restarted?

    @property
    def missed_containers(self) -> int:
        return sum(map(len, self._missed.values()))

    def take(self, plan: Plan, restarts: Iterable[tuple[str, int]] = ()) -> Plan:
        """`restarts` are the containers that are due one, with their grace periods."""
        before = self._warned.pop(plan.owner, ())
        for warning in plan.warnings:
            if warning not in before:
                log.warning("%s: %s", plan.title, warning)
        if plan.warnings:
            self._warned[plan.owner] = plan.warnings

        dealt_with = self._missed.pop(plan.owner, {})
        grace_s = dict(restarts)
        for container_id in plan.missed:
            is_done = dealt_with.get(container_id, False)
            if container_id in grace_s and not is_done:
                why = "to start again with what it missed"
                self.stop(container_id, grace_s[container_id], plan.title, why)
                is_done = True
            self._missed.setdefault(plan.owner, {})[container_id] = is_done
        return plan

    def log_changes(self, old: Ledger, new: Ledger) -> None:
        for uid in old.keys() - new.keys():
            log.info("%s: released %s", old[uid].title, _summary(old[uid]))
        for uid, allocation in new.items():
            if allocation is not old.get(uid):
                origin = "is allocated" if allocation.local else "has from its scheduler"
                log.info("%s: %s %s", allocation.title, origin, _summary(allocation))


def _summary(allocation: Allocation) -> str:
    parts = [f"CPUs {allocation.cpus}"] if allocation.cpus else []
    parts += (f"a share of NUMA node {node}" for node in sorted(allocation.numa))
    parts += (f"{grant.type.upper()} {grant.minor}" for grant in allocation.devices)
    return ", ".join(parts)
