"""Record an Event about each annotation of Koordinator's that we do not act on."""

from collections.abc import Iterator

from koordlet.cluster.cache.ignored import explanation, unknown_annotations
from koordlet.cluster.context import LeaderContext, ref_of
from koordlet.cluster.gang.spec import ignored_on
from koordlet.cluster.state import ClusterState
from koordlet.control.supervisor import Supervisor
from koordlet.kube.events import KubeEvent
from koordlet.kube.resources import POD, POD_GROUP, QUOTA, RESERVATION, Resource
from koordlet.model.manifests.objects import Json

REASON = "AnnotationIgnored"
_INTERVAL_S = 3


class IgnoredAnnotationsController:
    def __init__(self, context: LeaderContext, state: ClusterState) -> None:
        self._recorder = context.recorder
        self._state = state
        self._told: set[tuple[str, str]] = set()  # an object's UID, and the message

    def start(self, supervisor: Supervisor) -> None:
        supervisor.periodic("report-ignored-annotations", _INTERVAL_S, self.report)

    async def report(self) -> None:
        found = {(uid, event.message): event for uid, event in self._events()}
        for key in found.keys() - self._told:
            self._recorder.record(found[key])
        self._told = set(found)

    def _events(self) -> Iterator[tuple[str, KubeEvent]]:
        """Yield each Event, with the UID that it is told once for: a pod's is its workload's."""
        state = self._state
        for record in map(state.records.__getitem__, state.with_ignored_annotations):
            for message in ignored_on(record):
                event = KubeEvent(POD.kind, *ref_of(record.pod), REASON, message)
                yield record.controller.get("uid", record.uid), event
        for resource, obj in self._objects():
            metadata = obj["metadata"]
            subject = (
                resource.kind,
                metadata.get("namespace", ""),
                metadata["name"],
                metadata["uid"],
            )
            for message in map(explanation, unknown_annotations(obj)):
                yield metadata["uid"], KubeEvent(*subject, REASON, message, resource.api_version)

    def _objects(self) -> Iterator[tuple[Resource, Json]]:
        state = self._state
        for gang in state.gang_cache.gangs.values():
            if gang.pod_group:
                yield POD_GROUP, gang.pod_group.obj
        for quota in state.quota_manager.directory.quotas.values():
            yield QUOTA, quota.obj
        for reservation in state.cache.reservations.values():
            yield RESERVATION, reservation.obj
