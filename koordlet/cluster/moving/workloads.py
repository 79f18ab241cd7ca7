"""Whose replica a pod is, and how many its owner means to have."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from koordlet.cluster.placing.records import Record, unfile
from koordlet.model.objects import Json


class Scale(NamedTuple):
    replicas: int
    deployment: str = ""  # the UID of a ReplicaSet's


def read_scale(whole: Json) -> Scale:
    owners = whole["metadata"].get("ownerReferences") or ()
    above = (one["uid"] for one in owners if one.get("controller") and one["kind"] == "Deployment")
    return Scale(whole["spec"].get("replicas", 1), next(above, ""))


class Workloads:
    """Each goes by its UID. For a kind that is not watched, the pods that exist are the measure."""

    def __init__(
        self, records: Mapping[str, Record], controlled: Mapping[str, Collection[str]]
    ) -> None:
        self._records = records
        self._controlled = controlled
        self._scales: dict[str, Scale] = {}
        self._parts: dict[str, set[str]] = defaultdict(set)  # a Deployment's ReplicaSets

    def set_scale(self, uid: str, scale: Scale | None) -> None:
        if (old := self._scales.get(uid)) and old.deployment:
            unfile(self._parts, old.deployment, uid)
        if not scale:
            self._scales.pop(uid, None)
            return
        self._scales[uid] = scale
        if scale.deployment:
            self._parts[scale.deployment].add(uid)

    def of(self, record: Record) -> str:
        """Empty for a bare pod."""
        uid: str = record.controller.get("uid", "")
        return ((scale := self._scales.get(uid)) and scale.deployment) or uid

    def pods(self, workload: str) -> list[Record]:
        """Those that are meant to stay. Copies are taken, as a pass reads from another thread."""
        owners = (workload, *self._parts.get(workload, ()))
        uids = [uid for owner in owners for uid in [*self._controlled.get(owner, ())]]
        found = filter(None, map(self._records.get, uids))
        return [one for one in found if not (one.is_finished or one.pod.is_leaving)]

    def replicas(self, workload: str) -> int:
        scale = self._scales.get(workload)
        return scale.replicas if scale else len(self.pods(workload))
