"""This node's pods as the API server has them. No I/O."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec

from koordlet.api import keys
from koordlet.api.parsing.manifest import to_manifest
from koordlet.kube import dra_objects, slim
from koordlet.kube.client import Json
from koordlet.kube.events import KubeEvent
from koordlet.kube.evictor import PodRef
from koordlet.model.manifests import workloads
from koordlet.model.pod import FINISHED_PHASES, Pod

PodKey = tuple[str, str]  # a namespace and a name

_MOST_DELETED = 256  # more pods than can end while one is being fetched


@dataclass(frozen=True, slots=True)
class ApiPod:
    text: bytes  # the cut-down object, which is all that is compared and stored
    pod: Pod = field(compare=False)  # under the UID that the runtime knows it by
    uid: str = field(compare=False)
    is_finished: bool = field(compare=False)
    is_leaving: bool = field(compare=False)
    controller: Json | None = field(compare=False)  # its kind and UID
    results: dict[str, str] = field(compare=False)  # those annotations, and ALLOCATED_BY

    @property
    def claims(self) -> tuple[str, ...]:
        """Return the names of its ResourceClaims."""
        return tuple(dict.fromkeys(claim.name for claim in self.pod.claims if claim.name))

    @property
    def key(self) -> PodKey:
        return self.pod.namespace, self.pod.name

    @property
    def ref(self) -> PodRef:
        return PodRef(self.pod.namespace, self.pod.name, self.uid)

    @property
    def is_active(self) -> bool:
        return not (self.is_finished or self.is_leaving)

    def event(self, reason: str, message: str) -> KubeEvent:
        return KubeEvent("Pod", *self.ref, reason, message)


def to_api_pod(slim: Json) -> ApiPod:
    meta = slim["metadata"]
    pod = workloads.listed_pod(to_manifest("Pod", slim), ("requests", "limits", "overhead"))
    if by_claim := dra_objects.resources_by_claim(slim):
        pod = replace(pod, resources_by_claim=by_claim)
    notes = meta["annotations"]
    return ApiPod(
        msgspec.json.encode(slim),
        pod,
        meta["uid"],
        slim["status"].get("phase") in FINISHED_PHASES,
        "deletionTimestamp" in meta,
        next(iter(meta["ownerReferences"]), None),
        {key: notes[key] for key in (*keys.RESULTS, keys.ALLOCATED_BY) if key in notes},
    )


def read_api_pod(whole: Json) -> ApiPod:
    return to_api_pod(slim.pod(whole))


class ApiPods:
    """This node's pods in the API server, by namespace and name."""

    def __init__(self) -> None:
        self.revision = 0  # counts changes
        self._pods: dict[PodKey, ApiPod] = {}
        self._deleted: deque[str] = deque(maxlen=_MOST_DELETED)  # UIDs

    def __iter__(self) -> Iterator[ApiPod]:
        return iter(self._pods.values())

    def named(self, namespace: str, name: str) -> ApiPod | None:
        return self._pods.get((namespace, name))

    def find(self, pod: Pod) -> ApiPod | None:
        """Return the API server's copy of a runtime's pod, and never a namesake."""
        found = self.named(pod.namespace, pod.name)
        return found if found and found.pod.uid == pod.uid else None

    def has_seen(self, pod: ApiPod) -> bool:
        """Return whether this pod, or its deletion, has been reported."""
        known = self._pods.get(pod.key)
        return pod.uid in self._deleted or (known is not None and known.uid == pod.uid)

    def put(self, pod: ApiPod) -> bool:
        """Return whether it is a change."""
        if self._pods.get(pod.key) == pod:
            return False
        self._pods[pod.key] = pod
        self.revision += 1
        return True

    def delete(self, uid: str) -> None:
        if known := next((pod for pod in self if pod.uid == uid), None):
            del self._pods[known.key]
            self._deleted.append(uid)
            self.revision += 1
