"""The Eviction API, which honours disruption budgets and grace periods."""

import asyncio
from http import HTTPStatus

from koordlet.api.errors import RefusedError
from koordlet.kube.client import ApiError
from koordlet.kube.context import Context, Thread
from koordlet.kube.pod_writer import Announcer, Notice, request_eviction
from koordlet.kube.pods import Listed
from koordlet.model.pod import Pod

_TIMEOUT_S = 3  # the node is in trouble, and the next candidate is waiting


class ApiRemover:
    how = "evicted"

    def __init__(self, context: Context, announcer: Announcer, thread: Thread) -> None:
        """It has a thread of its own, because a report may be stuck for many seconds."""
        self._context, self._announcer, self._thread = context, announcer, thread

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

    def announce(self, pod: Pod, what: str, reason: str) -> None:
        if one := self._listed(pod):
            self._announcer.pending.append(Notice.about(one, what, reason))
