"""Nodes with their pods and reservations, including pods that the informer has not reported yet.

              assume            the informer reports the bind
    pending ----------> assumed ----------------------------> bound
       ^                   |
       +-------------------+  forget, or the assumption expires

Nothing here awaits. On one event loop, filtering a node and then assuming a pod on it are one step,
so no lock is needed.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass, field, replace

from koordlet.cluster.cache import node_properties
from koordlet.cluster.cache.node_info import (
    AllocatorCache,
    NodeInfo,
    PlacedPod,
    PlacedReservation,
    allocation_of,
)
from koordlet.cluster.cache.node_metric import NodeMetric
from koordlet.cluster.cache.node_properties import NodeProperties
from koordlet.cluster.cache.pods import PodInfo
from koordlet.cluster.cache.reservations import Reservation, ReservationPhase
from koordlet.cluster.config import SchedulerConfig
from koordlet.cluster.scheduler.filters import Fit
from koordlet.model.allocation import Allocation
from koordlet.model.manifests.objects import TOPOLOGY_KIND, Json

_UNLISTED_S = 60
_NOMINATED_S = 120
_CHOSEN_S = 5  # kube-scheduler binds within milliseconds, unless it must wait for a volume


@dataclass(slots=True)
class _NodeEntry:
    """All that the cache has about one node."""

    objects: dict[str, Json] = field(default_factory=dict)  # from slim_object, by kind
    properties: NodeProperties | None = None
    metric: NodeMetric | None = None
    pods: dict[str, PlacedPod] = field(default_factory=dict)
    reservations: dict[str, PlacedReservation] = field(default_factory=dict)
    info: NodeInfo | None = None  # built when it is first asked for
    allocator_cache: AllocatorCache | None = None  # of the last NodeInfo


@dataclass(slots=True, eq=False)
class Assumption:
    """A pod counts as on this node until the informer reports it bound, or until a deadline."""

    node: str
    until_s: float = math.inf
    is_binding: bool = True  # else the pod waits for its victims to go, or for its gang
    is_tentative: bool = False  # we have chosen the node, and kube-scheduler has yet to bind


class SchedulerCache:
    def __init__(self, config: SchedulerConfig, now_s: float) -> None:
        self.config = config
        self._options = config.options
        self.now_s = now_s
        self.reservations: dict[str, Reservation] = {}  # by UID, as the API server has them
        self._reservation_uids: dict[str, str] = {}  # by name
        # Placed, and their status is yet to say so.
        self.unwritten: dict[str, PlacedReservation] = {}
        self.assumptions: dict[str, Assumption] = {}
        self.discouraged: set[str] = set()  # nodes with a PreferNoSchedule taint
        self.changed: set[str] = set()  # nodes; the leader takes the set at each tick
        self.on_placement_change: Callable[[str], None] = lambda uid: None  # given its UID
        self.freed: set[str] = set()  # nodes that have gained room; the waiting line takes the set
        self.node_listeners: list[Callable[[str], None]] = []  # given a changed node's name
        self.on_fault: Callable[[str, Exception], None] = _raise
        self._entries: dict[str, _NodeEntry] = defaultdict(_NodeEntry)
        self._node_names: dict[str, str] = {}  # of each pod and reservation, by UID

    # --- Reading ---

    def names(self) -> list[str]:
        """Return the names of the nodes that have a Node object."""
        return [name for name, entry in self._entries.items() if entry.properties]

    def node_info(self, name: str) -> NodeInfo | None:
        if not ((entry := self._entries.get(name)) and entry.properties):
            return None
        if not entry.info:
            entry.info = NodeInfo(
                entry.properties, dict(entry.pods), dict(entry.reservations), entry.allocator_cache
            )
        return entry.info

    def properties(self, name: str) -> NodeProperties | None:
        return entry.properties if (entry := self._entries.get(name)) else None

    def metric(self, name: str) -> NodeMetric | None:
        return entry.metric if (entry := self._entries.get(name)) else None

    def pods_on(self, name: str) -> Mapping[str, PlacedPod]:
        return entry.pods if (entry := self._entries.get(name)) else {}

    def reservations_on(self, name: str) -> Collection[str]:
        """Return the UIDs of the reservations that are placed on a node."""
        return entry.reservations.keys() if (entry := self._entries.get(name)) else ()

    def reservation_named(self, name: str) -> Reservation | None:
        return self.reservations.get(self._reservation_uids.get(name, ""))

    def unplaced_reservation(self, uid: str) -> Reservation | None:
        """Return the reservation with this UID, if it is valid and still needs a node."""
        reservation = self.reservations.get(uid)
        if not reservation or reservation.problem or uid in self._node_names:
            return None
        return reservation if reservation.phase is ReservationPhase.PENDING else None

    def node_of(self, uid: str) -> str:
        """Return the node that a pod or a reservation is placed on, or ""."""
        return self._node_names.get(uid, "")

    # --- Assuming ---

    def assume(self, pod: PodInfo, name: str, fit: Fit) -> Assumption:
        """Count a pod as on a node, ahead of its bind."""
        self._place(fit.placed(pod, self.now_s), name)
        assumption = self.assumptions[pod.uid] = Assumption(name)
        return assumption

    def nominate(self, pod: PodInfo, name: str, fit: Fit) -> Assumption:
        """Assume a pod on a node while its victims leave."""
        assumption = self.assume(pod, name, fit)
        assumption.is_binding = False
        assumption.until_s = self.now_s + _NOMINATED_S
        return assumption

    def choose(self, pod: PodInfo, name: str, fit: Fit) -> None:
        """Assume a pod on the only node that kube-scheduler is offered, ahead of its bind.

        Packing sends pods in a row to one card, and the next is filtered before this one is bound.
        """
        assumption = self.nominate(pod, name, fit)
        assumption.is_tentative = True
        assumption.until_s = self.now_s + _CHOSEN_S

    def forget_choice(self, uid: str) -> bool:
        """Undo a tentative assumption. Return whether there was one."""
        if not ((assumption := self.assumptions.get(uid)) and assumption.is_tentative):
            return False
        self.forget(uid, assumption)
        return True

    def forget(self, uid: str, assumption: Assumption) -> None:
        """Undo an assumption, unless the pod has been bound or assumed again since."""
        if self.assumptions.get(uid) is assumption:
            self.set_pod(uid, None)

    def reserve(
        self,
        reservation: Reservation,
        name: str,
        fit: Fit,
        phase: ReservationPhase = ReservationPhase.WAITING,
    ) -> None:
        """Place a reservation on a node.

        No owner can use it until its status is written, because a new leader knows only the status.
        """
        placed_reservation = PlacedReservation(
            replace(reservation, node=name, phase=phase, adopted=fit.adopted), fit.allocation
        )
        self.unwritten[reservation.uid] = placed_reservation
        self._place(placed_reservation, name)

    # --- Updates from the informers ---

    def advance(self, now_s: float) -> None:
        """Set the time, and forget the assumptions that have expired."""
        self.now_s = now_s
        for uid in [
            uid for uid, assumption in self.assumptions.items() if assumption.until_s <= now_s
        ]:
            self.set_pod(uid, None)

    def set_pod(self, uid: str, pod: PodInfo | None, allocation: Allocation | None = None) -> None:
        """Add or update a bound pod. None removes a pod that has gone or finished."""
        self.assumptions.pop(uid, None)
        if not pod:
            self._remove(uid)
            return
        entry = self._entries[pod.node]
        old = entry.pods.get(uid)
        if not old or old.pod != pod:
            is_same = old and old.pod.requirements is pod.requirements and old.pod.node
            held = old.allocation if old and is_same else allocation_of(pod, entry.properties)
            self._place(PlacedPod(pod, allocation or held), pod.node)

    def keep_only(self, listed: Set[str]) -> None:
        """Remove the pods that a full list lacks.

        An assumed pod may be newer than the list, so it only gets a deadline.
        """
        for uid in [
            uid for entry in self._entries.values() for uid in entry.pods if uid not in listed
        ]:
            if assumption := self.assumptions.get(uid):
                assumption.until_s = min(assumption.until_s, self.now_s + _UNLISTED_S)
            else:
                self._remove(uid)

    def set_reservation(self, uid: str, reservation: Reservation | None) -> None:
        old = self.reservations.pop(uid, None)
        if old and self._reservation_uids.get(old.name) == uid:
            del self._reservation_uids[old.name]
        if reservation:
            self.reservations[uid] = reservation
            self._reservation_uids[reservation.name] = uid
            is_unplaced = reservation.phase is ReservationPhase.PENDING and not reservation.node
            if is_unplaced and old and old.obj.get("spec") == reservation.obj.get("spec"):
                return  # a placement that is not written yet still holds
        self.unwritten.pop(uid, None)
        if reservation and reservation.holds_resources:
            properties = self._entries[reservation.node].properties
            self._place(
                PlacedReservation(reservation, allocation_of(reservation.pod, properties)),
                reservation.node,
            )
        else:
            self._remove(uid)

    def set_metric(self, name: str, metric: NodeMetric | None) -> None:
        self._entries[name].metric = metric
        self.invalidate(name)

    def set_object(self, kind: str, name: str, slim: Json | None) -> None:
        """Add, update or remove a Node, a NodeResourceTopology or a Device."""
        entry = self._entries[name]
        old = entry.objects.pop(kind, None)
        if slim:
            entry.objects[kind] = slim
        if slim == old and old:
            return
        if not (node := entry.objects.get("Node")):
            entry.properties = None
        elif entry.properties and kind == "Node" and old and old["metadata"] == node["metadata"]:
            entry.properties = node_properties.properties_of(name, node, entry.properties.hardware)
        else:
            topology = entry.objects.get(TOPOLOGY_KIND)
            device = entry.objects.get("Device")
            hardware = node_properties.hardware_of(
                node["metadata"], topology, device, self._options
            )
            entry.properties = node_properties.properties_of(name, node, hardware)
            self._read_allocations_again(entry, entry.properties)
        self.freed.add(name)
        self.discouraged.discard(name)
        if entry.properties and any(
            taint.effect == "PreferNoSchedule" for taint in entry.properties.taints
        ):
            self.discouraged.add(name)
        self.invalidate(name)

    def _read_allocations_again(self, entry: _NodeEntry, properties: NodeProperties) -> None:
        for uid, placed_pod in entry.pods.items():
            if uid not in self.assumptions:
                entry.pods[uid] = replace(
                    placed_pod, allocation=allocation_of(placed_pod.pod, properties)
                )
        for uid, placed_reservation in entry.reservations.items():
            if uid not in self.unwritten:
                entry.reservations[uid] = replace(
                    placed_reservation,
                    allocation=allocation_of(placed_reservation.reservation.pod, properties),
                )

    def _place(self, placed: PlacedPod | PlacedReservation, name: str) -> None:
        uid = placed.pod.uid if isinstance(placed, PlacedPod) else placed.reservation.uid
        if self.node_of(uid) != name:
            self._remove(uid)
        self._node_names[uid] = name
        if isinstance(placed, PlacedPod):
            self._entries[name].pods[uid] = placed
        else:
            self._entries[name].reservations[uid] = placed
        self.invalidate(name)
        self.on_placement_change(uid)

    def _remove(self, uid: str) -> None:
        if name := self._node_names.pop(uid, ""):
            self._entries[name].pods.pop(uid, None)
            self._entries[name].reservations.pop(uid, None)
            self.freed.add(name)
            self.invalidate(name)
            self.on_placement_change(uid)

    def invalidate(self, name: str) -> None:
        """Drop what was derived from a node, and note that it has changed."""
        entry = self._entries[name]
        if entry.info:
            entry.allocator_cache = entry.info.latest_allocator_cache
        entry.info = None
        self.changed.add(name)
        for listener in self.node_listeners:
            listener(name)
        if not (entry.objects or entry.metric or entry.pods or entry.reservations):
            del self._entries[name]


def _raise(subject: str, error: Exception) -> None:
    raise error
