"""Write local allocations back to their pods, as koord-scheduler would have."""

from koordlet.api import keys
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.kube import fields
from koordlet.kube.client import ApiError
from koordlet.kube.resources import POD
from koordlet.model.allocation import result_annotations
from koordlet.model.manifests.objects import Json
from koordlet.node.cluster.context import ClusterContext
from koordlet.node.state import events
from koordlet.node.state.api_pods import ApiPod
from koordlet.node.state.store import Changes

_UNTIL_WRITABLE_S = 0.5


class AnnotationController:
    def __init__(self, context: ClusterContext) -> None:
        self._context = context
        self._queue = WorkQueue[str](context.clock)  # of pods, as namespace/name
        self._sent: dict[str, tuple[ApiPod, Json]] = {}  # until the informer shows it
        context.store.subscribe(self._on_event)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.controller("annotate-pods", self._queue, self._reconcile)

    def _on_event(self, event: events.NodeEvent, changes: Changes) -> None:
        ledger = self._context.store.node.ledger
        uids = changes.owners
        if isinstance(event, events.ApiPodChanged | events.ApiPodFetched):
            uids = [*uids, event.pod.pod.uid]
        elif isinstance(event, events.ApiPodDeleted):
            self._queue.add(*self._sent)  # to forget what was sent for it
        self._queue.add(*(ledger[uid].title for uid in uids if uid in ledger and ledger[uid].local))

    async def _reconcile(self, title: str) -> float | None:
        context = self._context
        last_sent = self._sent.pop(title, None)
        pod = context.store.api_pods.named(*title.split("/", 1))
        allocation = context.store.node.ledger.get(pod.pod.uid) if pod else None
        if not (pod and allocation and allocation.local) or pod.is_leaving:
            return None
        if not (context.may_write and context.store.knows_pods):
            return _UNTIL_WRITABLE_S
        wanted = {**result_annotations(allocation), keys.ALLOCATED_BY: context.options.node_name}
        if difference := fields.difference(pod.results, wanted):
            if last_sent != (pod, difference):
                await self._annotate(pod, difference)
            self._sent[title] = pod, difference
        return None

    async def _annotate(self, pod: ApiPod, annotations: Json) -> None:
        """Patch through the status subresource, which cannot change the pod's images."""
        namespace, name, uid = pod.ref
        patch = {"metadata": {"uid": uid, "annotations": annotations}}
        client = self._context.client
        try:
            await client.call("patch", POD, name, patch, namespace=namespace, part="status")
        except ApiError as error:
            if not error.is_gone:
                raise
