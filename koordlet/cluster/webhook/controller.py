"""Give each Node its amplification ratio, and the allocatable amounts that follow from it.

The mutate-node webhook then keeps the kubelet's reports from undoing that.
"""

from koordlet.api.errors import InputError
from koordlet.cluster.context import Informers, LeaderContext
from koordlet.cluster.webhook import amplification
from koordlet.control.supervisor import Supervisor
from koordlet.control.workqueue import WorkQueue
from koordlet.kube import fields, slim
from koordlet.kube.client import Json, unless_overtaken
from koordlet.kube.events import KubeEvent
from koordlet.kube.informer import Informer, Subscription
from koordlet.kube.resources import CONFIG_MAP, NODE


class AmplificationController:
    def __init__(self, context: LeaderContext, config_map: str) -> None:
        self._context = context
        self._config_map = config_map
        self._queue = WorkQueue[str](context.clock)  # of nodes' names
        self._problems: dict[str, str] = {}  # the last that was recorded as an Event, by node
        self._nodes = Informer(
            context.client, Subscription(NODE), _read_node, lambda name, _: self._queue.add(name)
        )
        self._config_maps = Informer(
            context.client,
            Subscription(CONFIG_MAP, f"metadata.name={config_map}", context.namespace),
            slim.config_map,
            lambda *_: self._queue.add(*self._nodes.objects),
        )
        self.informers: Informers = {
            CONFIG_MAP.plural: self._config_maps,
            "amplified-nodes": self._nodes,
        }

    def start(self, supervisor: Supervisor) -> None:
        supervisor.controller(
            "amplify-nodes", self._queue, self._reconcile, lambda name: f"amplifying {name}"
        )

    async def _reconcile(self, name: str) -> None:
        await self._config_maps.synced.wait()  # without it, every ratio would be removed
        if not (node := self._nodes.objects.get(name)):
            self._problems.pop(name, None)
            return
        config = self._config_maps.objects.get(self._config_map, {}).get("data", {})
        try:
            wanted = amplification.amplified(amplification.with_ratios(node, config), node)
        except InputError as error:
            text = f"{error}; its amplification stays as it is"
            if self._problems.get(name) != text:
                self._problems[name] = text
                event = KubeEvent(NODE.kind, "", name, name, "InvalidPolicy", text)
                self._context.recorder.record(event)
            return
        wanted["metadata"].setdefault("annotations", {})
        if wanted != node:  # the patch has its resourceVersion, so it undoes nobody's write
            patch = fields.replacement(node, wanted)
            with unless_overtaken():
                await self._context.client.call("patch", NODE, name, patch, part="status")


def _read_node(obj: Json) -> Json:
    node = slim.node(obj)
    node["metadata"]["resourceVersion"] = obj["metadata"]["resourceVersion"]
    return node
