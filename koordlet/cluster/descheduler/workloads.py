"""Find a pod's workload, and how many replicas that should have."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from koordlet.cluster.cache.pod_records import PodRecord, remove_from_index
from koordlet.model.manifests.objects import Json


class Scale(NamedTuple):
    replicas: int
    deployment: str = ""  # for a ReplicaSet, the UID of its Deployment


def read_scale(obj: Json) -> Scale:
    owners = obj["metadata"].get("ownerReferences") or ()
    above = (
        owner["uid"]
        for owner in owners
        if owner.get("controller") and owner["kind"] == "Deployment"
    )
    return Scale(obj["spec"].get("replicas", 1), next(above, ""))


class WorkloadIndex:
    """Workloads by UID. For a kind that is not watched, the pods that exist are counted."""

    def __init__(
        self, records: Mapping[str, PodRecord], controlled: Mapping[str, Collection[str]]
    ) -> None:
        self._records = records
        self._controlled = controlled
        self._scales: dict[str, Scale] = {}
        self._parts: dict[str, set[str]] = defaultdict(set)  # a Deployment's ReplicaSets

    def set_scale(self, uid: str, scale: Scale | None) -> None:
        if (old := self._scales.get(uid)) and old.deployment:
            remove_from_index(self._parts, old.deployment, uid)
        if not scale:
            self._scales.pop(uid, None)
            return
        self._scales[uid] = scale
        if scale.deployment:
            self._parts[scale.deployment].add(uid)

    def of(self, record: PodRecord) -> str:
        """Return the UID of a pod's workload, or "" for a bare pod."""
        uid: str = record.controller.get("uid", "")
        return ((scale := self._scales.get(uid)) and scale.deployment) or uid

    def pods(self, workload: str) -> list[PodRecord]:
        """Return the pods that are meant to stay.

        Sets are copied, as LowNodeLoad calls from a thread.
        """
        owners = (workload, *self._parts.get(workload, ()))
        uids = [uid for owner in owners for uid in [*self._controlled.get(owner, ())]]
        found = filter(None, map(self._records.get, uids))
        return [record for record in found if not (record.is_finished or record.pod.is_leaving)]

    def replicas(self, workload: str) -> int:
        scale = self._scales.get(workload)
        return scale.replicas if scale else len(self.pods(workload))
