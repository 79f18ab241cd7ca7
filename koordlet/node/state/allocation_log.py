"""Say what is allocated, released and refused: in the daemon's log, and for `koordlet log`."""

import asyncio
import logging

from koordlet.control.action_queue import ActionQueue
from koordlet.model.action import ActionKind
from koordlet.model.allocation import Allocation, Ledger
from koordlet.node.state import events
from koordlet.node.state.store import Changes, NodeStore

log = logging.getLogger(__name__)


class AllocationLog:
    def __init__(self, store: NodeStore, actions: ActionQueue) -> None:
        self._store = store
        self._actions = actions
        self._ledger = store.node.ledger
        self._refusals: dict[str, str] = {}  # by UID. The kubelet tries again and again.
        store.subscribe(self._on_event)

    def _on_event(self, event: events.NodeEvent, changes: Changes) -> None:
        store = self._store
        if store.node.ledger is not self._ledger:
            # After the hook's reply.
            asyncio.get_running_loop().call_soon(self._note, self._ledger, store.node.ledger)
            self._ledger = store.node.ledger
        if isinstance(event, events.ContainerRefused) and (pod := store.pods.get(event.uid)):
            refusals = store.allocations.refused_containers
            if refusals[pod.uid] != self._refusals.get(pod.uid):
                what = "its container was refused"
                self._actions.add(ActionKind.REFUSAL, pod.title, what, refusals[pod.uid])
            self._refusals = dict(refusals)

    def _note(self, old: Ledger, new: Ledger) -> None:
        for uid in old.keys() - new.keys():
            is_gone = not ((pod := self._store.pods.get(uid)) and pod.running)
            reason = "the pod has ended" if is_gone else "the pod no longer needs that"
            if claim := old[uid].claim:
                reason = f"the ResourceClaim {claim.name} is no longer prepared"
            self._say(old[uid], "released", reason)
        for uid, allocation in new.items():
            if allocation is old.get(uid):
                continue
            if claim := allocation.claim:
                self._say(allocation, "has by claim", f"the ResourceClaim {claim.name} names that")
            elif allocation.local:
                self._say(allocation, "is allocated", allocation.reason or "the pod requests that")
            else:
                self._say(allocation, "has from its scheduler", "the pod's annotations name that")

    def _say(self, allocation: Allocation, verb: str, reason: str) -> None:
        what = f"{verb} {_summary(allocation)}"
        log.info("%s: %s", allocation.title, what)
        if _summary(allocation):
            self._actions.add(ActionKind.ALLOCATION, allocation.title, what, reason)


def _summary(allocation: Allocation) -> str:
    parts = [f"CPUs {allocation.cpus}"] if allocation.cpus else []
    parts += (f"a share of NUMA node {node}" for node in sorted(allocation.numa))
    parts += (f"{grant.type.upper()} {grant.minor}" for grant in allocation.devices)
    return ", ".join(parts)
