"""Give each node its amplification ratio, and the allocatable amounts that follow from it.

The webhook then keeps the kubelet's reports from undoing that.
"""

from contextlib import ExitStack
from typing import Any

from koordlet.api.errors import InputError
from koordlet.cluster.admission import amplification
from koordlet.cluster.link import Feed, Link, unless_overtaken
from koordlet.kube import fields, slim
from koordlet.kube.client import CONFIG_MAP, NODE, Json
from koordlet.kube.pod_writer import Notice
from koordlet.kube.watch import Subscription


def _essence(whole: Json) -> Json:
    node = slim.node(whole)
    node["metadata"]["resourceVersion"] = whole["metadata"]["resourceVersion"]
    return node


class Amplifier:
    def __init__(self, link: Link, config_map: str) -> None:
        self._link = link
        self._config_map = config_map
        self._config: dict[str, str] = {}
        self._nodes: dict[str, Json] = {}
        self._due: set[str] = set()
        self._problems: dict[str, str] = {}  # by node

    async def run(self) -> None:
        named = Subscription(CONFIG_MAP, f"metadata.name={self._config_map}", self._link.namespace)
        feeds: list[Feed[Any]] = [
            Feed(named, slim.config_map, self._set_config),
            Feed(Subscription(NODE, ""), _essence, self._set_node),
        ]
        with ExitStack() as stack:
            for feed in feeds:
                feed.start(self._link, stack)
                await feed.heard.wait()
            await self._link.troubles.keep("amplify nodes", self._step, 0.5)

    def _set_config(self, name: str, whole: Json | None) -> None:
        self._config = whole["data"] if whole else {}
        self._due.update(self._nodes)

    def _set_node(self, name: str, node: Json | None) -> None:
        if node:
            self._nodes[name] = node
            self._due.add(name)
        else:
            self._nodes.pop(name, None)
            self._problems.pop(name, None)

    async def _step(self) -> None:
        for name in list(self._due):
            self._due.discard(name)
            is_done = False
            try:
                is_done = await self._link.alone(f"amplifying {name}", self._amplify, name)
            finally:
                if not is_done:
                    self._due.add(name)

    async def _amplify(self, name: str) -> None:
        if not (node := self._nodes.get(name)):
            return
        try:
            wanted = amplification.amplified(amplification.with_ratios(node, self._config), node)
        except InputError as error:
            if self._problems.get(name) != (text := f"{error}; its amplification stays as it is"):
                self._problems[name] = text
                await self._link.announce(Notice("Node", "", name, name, "InvalidPolicy", text))
            return
        wanted["metadata"].setdefault("annotations", {})
        if wanted != node:  # the patch has its resourceVersion, so it undoes nobody's write
            patch = fields.replacement(node, wanted)
            with unless_overtaken():
                await self._link.call("patch", NODE, name, patch, part="status")
