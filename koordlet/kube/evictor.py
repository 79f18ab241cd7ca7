"""The ways to end a pod through the API server. Each raises ApiError."""

from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from koordlet.kube.client import TIMEOUT_S, ApiError, Json, KubeClient
from koordlet.kube.resources import POD
from koordlet.model.manifests.objects import timestamp


class PodRef(NamedTuple):
    """Each call names the UID, so that it cannot hit a later pod of the same name."""

    namespace: str
    name: str
    uid: str


def is_kept_by_budget(error: ApiError) -> bool:
    """Return whether a PodDisruptionBudget has refused an eviction."""
    return error.status == HTTPStatus.TOO_MANY_REQUESTS


class Evictor:
    def __init__(self, client: KubeClient, timeout_s: float = TIMEOUT_S) -> None:
        self._client = client
        self._timeout_s = timeout_s

    async def evict(
        self, pod: PodRef, *, dry_run: bool = False, delete_options: Json | None = None
    ) -> None:
        """Ask the Eviction API, which honours disruption budgets and grace periods."""
        options = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else []}
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": (delete_options or {}) | options,
        }
        await self._call("create", pod, body, "eviction")

    async def delete(self, pod: PodRef, delete_options: Json) -> None:
        """Delete the pod. This ignores disruption budgets, so try a dry-run eviction first."""
        await self._call("delete", pod, delete_options | {"preconditions": {"uid": pod.uid}})

    async def evict_softly(self, pod: PodRef, annotation: str, request: str) -> None:
        """Only annotate the pod, for its own controller to remove it."""
        metadata = {"uid": pod.uid, "annotations": {annotation: request}}
        await self._call("patch", pod, {"metadata": metadata}, "status")

    async def fail(
        self, pod: PodRef, reason: str, message: str, *, annotation: str, is_disruption: bool
    ) -> None:
        """Set the pod's phase to Failed, as the kubelet does when it rejects or evicts a pod.

        Admission can confine this write to the node's own pods, but cannot confine an eviction.
        The kubelet would write its own status back over a change of status alone. With
        `annotation` changed too, it reads the pod anew, sees the phase, and tears the pod down.
        """
        now = timestamp(datetime.now(UTC))
        status: Json = {"phase": "Failed", "reason": reason, "message": message}
        if is_disruption:
            # A Job's podFailurePolicy goes by this, to tell an eviction from the job's own fault.
            disruption = {
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "TerminationByKubelet",
                "message": message,
                "lastTransitionTime": now,
            }
            conditions = (await self._call("get", pod))["status"].get("conditions", [])
            others = [other for other in conditions if other["type"] != disruption["type"]]
            status["conditions"] = [*others, disruption]
        metadata = {"uid": pod.uid, "annotations": {annotation: now}}
        await self._call("patch", pod, {"metadata": metadata, "status": status}, "status")

    async def _call(self, verb: str, pod: PodRef, body: Json | None = None, part: str = "") -> Json:
        return await self._client.call(
            verb, POD, pod.name, body, namespace=pod.namespace, part=part, timeout_s=self._timeout_s
        )
