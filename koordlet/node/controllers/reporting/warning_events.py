"""Record an Event for each lasting problem of this node or its pods, once."""

from collections.abc import Iterator

from koordlet.kube.events import KubeEvent
from koordlet.node.cluster.context import ClusterContext

_MOST_EVENTS = 20  # about one pod, whose owner can edit its annotations without end


class WarningEvents:
    def __init__(self, context: ClusterContext) -> None:
        self._context = context
        self._recorded: dict[str, set[KubeEvent]] = {}  # by the UID of what they are about
        self._inputs: object = None

    async def step(self) -> None:
        context = self._context
        store = context.store
        starved = store.node.controller_output.batch.starved
        inputs = context.revision, dict(store.allocations.refused_containers), starved
        if not context.may_write or inputs == self._inputs:
            return
        self._inputs = inputs
        current = list(self._current())
        for event in current:
            recorded = self._recorded.setdefault(event.uid, set())
            if event not in recorded and (len(recorded) < _MOST_EVENTS or event.kind == "Node"):
                context.recorder.record(event)
                recorded.add(event)
        about_node = self._recorded.get(context.options.node_name, set()).intersection(current)
        self._recorded = {
            pod.uid: self._recorded[pod.uid] for pod in store.api_pods if pod.uid in self._recorded
        }
        self._recorded[context.options.node_name] = about_node

    def _current(self) -> Iterator[KubeEvent]:
        store = self._context.store
        starved = store.node.controller_output.batch.starved
        node_name = self._context.options.node_name
        for problem in self._context.objects.all_problems():
            # The kubelet gives the node's name as its UID, and kubectl relies on that.
            yield KubeEvent("Node", "", node_name, node_name, "InvalidPolicy", problem)
        for api_pod in store.api_pods:
            if not api_pod.is_finished:
                yield from (
                    api_pod.event("InvalidAnnotation", text) for text in api_pod.pod.warnings
                )
            if refusal := store.allocations.refused_containers.get(api_pod.pod.uid):
                yield api_pod.event("AllocationRefused", refusal)
            if lack := starved.get(api_pod.pod.uid):
                text = f"Services need this node's {lack}, so batch work gets little of it."
                yield api_pod.event("BatchStarved", f"{text} The node offers no more Batch.")
