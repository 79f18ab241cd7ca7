"""When the allocator is asked, and what is done with its answers. No I/O."""

import logging
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from koordlet.api.cpuset import CpuSet
from koordlet.api.dra import Driver
from koordlet.api.errors import RefusedError
from koordlet.control.faults import report_fault
from koordlet.model.allocation import Allocation
from koordlet.model.device import NVIDIA_VARIABLE
from koordlet.model.dra.holdings import claim_key
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod
from koordlet.node.state.derived import with_allocation
from koordlet.sched import allocator

log = logging.getLogger(__name__)

_Change = Callable[[Allocation, Pod, NodeState], Allocation]


class Allocations:
    """Calls the allocator, and remembers its refusals.

    Methods return the node with its new ledger.
    """

    def __init__(self) -> None:
        self.refusals: dict[str, str] = {}  # why a pod lacks what it needs, by UID
        self.refused_containers: dict[
            str, str
        ] = {}  # why its last new container was refused, by UID
        self.notes: dict[str, tuple[str, ...]] = {}  # about pods that were admitted with nothing
        self._refused_claims: dict[str, str] = {}  # why each is not prepared, by the ledger's key

    def place(self, pod: Pod, node: NodeState) -> NodeState:
        """Allocate for a pod, unless that has been done. A refusal holds nothing."""
        if pod.uid in node.ledger or pod.is_unread or pod.awaited:
            return node
        self._forget(pod.uid)
        creation_specs = [
            container.creation_spec for container in pod.containers.values() if not container.is_new
        ]
        try:
            if creation_specs:
                has_devices = any(
                    creation_spec.devices or NVIDIA_VARIABLE in creation_spec.env
                    for creation_spec in creation_specs
                )
                allocation = allocator.adopt(pod, node, has_devices=has_devices)
            else:
                allocation = allocator.admit(pod, node)
        except RefusedError as error:
            self.refusals[pod.uid] = str(error)
            return node
        except Exception as error:  # fail open, and spare the other pods
            self._note_fault(pod, error)
            return node
        if allocation is None:
            return node
        if allocation.is_empty:
            self.notes[pod.uid] = allocation.warnings
        return with_allocation(node, pod.uid, allocation)

    def revise(self, pod: Pod, node: NodeState) -> NodeState:
        """Allocate again for a pod whose labels, annotations or requests have changed."""
        held = node.ledger.get(pod.uid)
        if held is None or not pod.containers:
            return self.place(pod, self.release(pod.uid, node) if held else node)
        return self._change(allocator.revise, pod, node)

    def _change(self, verb: _Change, pod: Pod, node: NodeState) -> NodeState:
        """Change a pod's allocation. After a fault, the pod keeps what it has."""
        held = node.ledger[pod.uid]
        try:
            changed = verb(held, pod, with_allocation(node, pod.uid, None))
            return node if changed == held else with_allocation(node, pod.uid, changed)
        except Exception as error:
            self._note_fault(pod, error)
            return node

    def _note_fault(self, pod: Pod, error: Exception) -> None:
        report_fault(f"the allocator, for {pod.title}", error)
        self.notes[pod.uid] = (f"internal fault in the allocator: {error!r}",)

    def release(self, uid: str, node: NodeState) -> NodeState:
        self._forget(uid)
        self.refused_containers.pop(uid, None)
        return with_allocation(node, uid, None) if uid in node.ledger else node

    def retry(self, find: Callable[[str], Pod | None], node: NodeState) -> NodeState:
        """Try again for pods that run without what they need. The kubelet retries refused ones."""
        for pod in map(find, list(self.refusals)):
            if pod and pod.containers:
                node = self.place(pod, node)
        return node

    def repair(self, find: Callable[[str], Pod | None], node: NodeState) -> NodeState:
        """Move pods off CPUs that have gone offline, been set aside, or been given twice."""
        taken = CpuSet.union(held.cpus for held in node.ledger.values() if held.claim).mask
        for uid, allocation in list(node.ledger.items()):
            is_sound = allocation.cpus <= node.pools.pinnable and not allocation.cpus.mask & taken
            if not is_sound and (pod := find(uid)):
                node = self._change(allocator.repair, pod, node)
            taken |= node.ledger[uid].cpus.mask
        return node

    def rebuild(self, pods: Iterable[Pod], node: NodeState) -> NodeState:
        """Make the ledger agree with the runtime's full list of running pods."""
        running = {pod.uid: pod for pod in pods}
        for uid in {
            *(uid for uid, held in node.ledger.items() if not held.claim),  # those outlive pods
            *self.refusals,
            *self.refused_containers,
            *self.notes,
        } - running.keys():
            node = self.release(uid, node)
        for pod in running.values():
            if pod.uid not in node.ledger and (recorded := _from_annotations(pod)):
                log.info("%s: its allocation is recovered from its containers", pod.title)
                node = with_allocation(node, pod.uid, recorded)
            if (held := node.ledger.get(pod.uid)) and not held.is_isolated and _has_hami(pod):
                # 0.1.0 did not store this field.
                node = with_allocation(node, pod.uid, replace(held, is_isolated=True))
        # What pods have already is booked before anything is handed out.
        order = sorted(
            running.values(), key=lambda p: (not p.placement.has_results, not p.containers)
        )
        for pod in order:
            node = self.place(pod, node)
        return self.repair(running.get, node)

    def warnings(self, pod: Pod) -> tuple[str, ...]:
        if refusal := self.refusals.get(pod.uid):
            running = any(not container.is_new for container in pod.containers.values())
            return (f"{'it runs without an allocation' if running else 'refused'}: {refusal}",)
        return self.notes.get(pod.uid, ())

    def note_claim_refusal(self, key: str, reason: str) -> None:
        self._refused_claims.pop(key, None)
        if reason:
            self._refused_claims[key] = reason

    def claim_refusals(self, pod: Pod) -> list[str]:
        """Say why the kubelet cannot start a pod, if that is for one of its claims."""
        return [
            f"its ResourceClaim {named.name} cannot be prepared: {reason}"
            for named in pod.claims
            for driver in Driver
            if (reason := self._refused_claims.get(claim_key(driver, pod.namespace, named.name)))
        ]

    def _forget(self, uid: str) -> None:
        self.refusals.pop(uid, None)
        self.notes.pop(uid, None)


def _has_hami(pod: Pod) -> bool:
    creation_specs = (container.creation_spec for container in pod.containers.values())
    return bool(pod.placement.isolation) and any(
        "LD_PRELOAD" in creation_spec.env for creation_spec in creation_specs
    )


def _from_annotations(pod: Pod) -> Allocation | None:
    return next(
        filter(None, (container.creation_spec.allocation for container in pod.containers.values())),
        None,
    )
