"""Record Kubernetes Events. Callers do not wait, and a failed write is retried."""

import hashlib
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from koordlet.control.clock import Clock
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.kube.client import ApiError, Json, KubeClient
from koordlet.kube.resources import EVENT
from koordlet.model.manifests.objects import timestamp

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class KubeEvent:
    """A Warning about one object."""

    kind: str
    namespace: str
    name: str
    uid: str
    reason: str
    message: str
    api_version: str = "v1"

    def body(self, host: str, now: datetime) -> Json:
        # Named by its content, so that a process that has restarted cannot say it twice.
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:16]
        subject = {
            "apiVersion": self.api_version,
            "kind": self.kind,
            "name": self.name,
            "uid": self.uid,
        }
        if self.namespace:
            subject["namespace"] = self.namespace
        return {
            "metadata": {"name": f"{self.name[:200].rstrip('.-')}.{digest}"},
            "involvedObject": subject,
            "type": "Warning",
            "reason": self.reason,
            "message": self.message[:1000],
            "source": {"component": "koordlet", "host": host},
            "count": 1,
            "firstTimestamp": timestamp(now),
            "lastTimestamp": timestamp(now),
        }


class EventRecorder:
    def __init__(self, client: KubeClient, clock: Clock, host: str = "") -> None:
        self._client = client
        self._host = host
        self._queue = WorkQueue[KubeEvent](clock)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.controller("event-recorder", self._queue, self._send)

    def record(self, event: KubeEvent) -> None:
        self._queue.add(event)

    async def _send(self, event: KubeEvent) -> None:
        body = event.body(self._host, datetime.now(UTC))
        namespace = event.namespace or "default"
        try:
            await self._client.call("create", EVENT, body=body, namespace=namespace)
        except ApiError as error:
            if error.is_particular:  # its namespace is going, or allows no more Events
                log.info("no Event about %s %s: %s", event.kind, event.name, error)
            elif not error.is_gone:  # it has been said already, or its namespace is gone
                raise
