"""A pod as the API server has it. Pure."""

from dataclasses import dataclass, field, replace

import msgspec

from koordlet.api import keys
from koordlet.api.manifest import to_manifest
from koordlet.kube import dra_objects
from koordlet.kube.client import Json
from koordlet.model import workloads
from koordlet.model.pod import FINISHED_PHASES, Pod

Key = tuple[str, str]  # a namespace and a name


@dataclass(frozen=True, slots=True)
class Listed:
    text: bytes  # the cut-down object, which is all that is compared and stored
    pod: Pod = field(compare=False)  # under the UID that the runtime knows it by
    uid: str = field(compare=False)
    is_finished: bool = field(compare=False)
    is_leaving: bool = field(compare=False)
    controller: Json | None = field(compare=False)  # its kind and UID
    results: dict[str, str] = field(compare=False)  # those annotations, and ALLOCATED_BY
    claims: tuple[str, ...] = field(compare=False)  # the names of its ResourceClaims

    @property
    def key(self) -> Key:
        return self.pod.namespace, self.pod.name


def listed(slim: Json) -> Listed:
    meta = slim["metadata"]
    pod = workloads.listed_pod(to_manifest("Pod", slim), ("requests", "limits", "overhead"))
    if by_claim := dra_objects.resources_by_claim(slim):
        pod = replace(pod, resources_by_claim=by_claim)
    notes = meta["annotations"]
    return Listed(
        msgspec.json.encode(slim),
        pod,
        meta["uid"],
        slim["status"].get("phase") in FINISHED_PHASES,
        "deletionTimestamp" in meta,
        next(iter(meta["ownerReferences"]), None),
        {key: notes[key] for key in (*keys.RESULTS, keys.ALLOCATED_BY) if key in notes},
        dra_objects.claims_of(slim),
    )
