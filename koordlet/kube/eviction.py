"""Two ways to evict a pod: the Eviction API, and failing it as the kubelet does under pressure."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

from koordlet.api import keys
from koordlet.api.errors import RefusedError
from koordlet.kube.client import POD, ApiError, Json
from koordlet.kube.context import Context, Thread
from koordlet.kube.pod_writer import Announcer, Notice, request_eviction
from koordlet.kube.pods import Listed
from koordlet.model.objects import timestamp
from koordlet.model.pod import Pod

_TIMEOUT_S = 3  # the node is in trouble, and the next candidate is waiting


class ApiRemover:
    """The Eviction API honours disruption budgets and grace periods."""

    how = "evicted"

    def __init__(self, context: Context, announcer: Announcer, thread: Thread) -> None:
        """It has a thread of its own, because a report may be stuck for many seconds."""
        self._context = context
        self._announcer = announcer
        self._thread = thread

    def _listed(self, pod: Pod) -> Listed | None:
        one = self._context.view.pods.get((pod.namespace, pod.name))
        return one if one and one.pod.uid == pod.uid else None

    def is_leaving(self, pod: Pod) -> bool:
        return bool((one := self._listed(pod)) and one.is_leaving)

    async def remove(self, pod: Pod, reason: str) -> None:
        if pod.is_static or (one := self._listed(pod)) is None:
            raise RefusedError("it is static, or not known to the API server")
        try:
            asked = self._thread.submit(request_eviction, self._context.api, one, _TIMEOUT_S)
            await asyncio.wrap_future(asked)
        except ApiError as error:
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise RefusedError(f"its disruption budget forbids it: {error}") from None
            raise RefusedError(str(error)) from None
        self.announce(pod, "Evicted", reason)

    async def fail(self, pod: Pod, reason: str) -> None:
        """Admission can confine a write to a pod's status to this node, but not an eviction."""
        if pod.is_static or (one := self._listed(pod)) is None:
            raise RefusedError("it is static, or not known to the API server")
        try:
            await asyncio.wrap_future(self._thread.submit(self._write_failure, one, reason))
        except ApiError as error:
            raise RefusedError(str(error)) from None
        self.announce(pod, "Evicted", reason)

    def _write_failure(self, one: Listed, reason: str) -> None:
        """Blocks. Without a changed annotation, the kubelet would write its own status back."""
        api = self._context.api
        namespace, name = one.key
        now = timestamp(datetime.now(UTC))
        where: Json = {"namespace": namespace, "timeout_s": _TIMEOUT_S}
        conditions = api.call("get", POD, name, **where)["status"].get("conditions", [])
        # A Job's podFailurePolicy goes by this, to tell an eviction from a fault of the job's own.
        disruption = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "TerminationByKubelet",
            "message": reason,
            "lastTransitionTime": now,
        }
        others = [own for own in conditions if own["type"] != disruption["type"]]
        status = {"phase": "Failed", "reason": "Evicted", "message": reason}
        patch = {
            "metadata": {"uid": one.uid, "annotations": {keys.EVICTED_AT: now}},
            "status": {**status, "conditions": [*others, disruption]},
        }
        api.call("patch", POD, name, patch, part="status", **where)

    def announce(self, pod: Pod, what: str, reason: str) -> None:
        if one := self._listed(pod):
            self._announcer.pending.append(Notice.about(one, what, reason))


class PressureRemover:
    """Memory cannot wait for a disruption budget, or for a grace period."""

    how = "evicted"

    def __init__(self, api: ApiRemover, kill: Callable[[Pod, str], Awaitable[None]]) -> None:
        self._api = api
        self._kill = kill

    def is_leaving(self, pod: Pod) -> bool:
        return self._api.is_leaving(pod)

    async def remove(self, pod: Pod, reason: str) -> None:
        """It is failed first, so that the kubelet does not start its containers again."""
        await self._api.fail(pod, reason)
        with suppress(RefusedError):  # then the kubelet stops them, within their grace period
            await self._kill(pod, reason)
