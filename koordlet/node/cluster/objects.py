"""The objects in the API server that make this node's policy, as last heard."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from koordlet.api import keys
from koordlet.api.annotations import read_annotation
from koordlet.api.errors import InputError
from koordlet.api.policy import Policy
from koordlet.api.quantity import Amounts, parse_quantity
from koordlet.kube import fields, slim
from koordlet.kube.client import Json
from koordlet.kube.resources import CONFIG_MAP, DEVICE, NODE, NODE_METRIC, NODE_SLO, Resource
from koordlet.model.cluster import NodeStatus
from koordlet.node.cluster import policy
from koordlet.node.state.events import NodeStatusChanged, PolicyChanged
from koordlet.node.state.store import NodeStore

log = logging.getLogger(__name__)

_TOGETHER = "policy"  # in place of a kind, for problems that come from combining them
_SLIM: dict[Resource, Callable[[Json], Json]] = {
    NODE: slim.node,
    CONFIG_MAP: slim.config_map,
    NODE_SLO: slim.with_spec,
    NODE_METRIC: slim.with_spec,
    DEVICE: slim.device,
}


def _listing(node: Json) -> NodeStatus:
    """Return the Node's capacity and allocatable amounts, without amplification.

    Beside an amplified amount, the kubelet's own reservation would seem to be nothing.
    """

    def amounts(key: str) -> dict[str, int]:
        reported = node["status"].get(key)
        found = {}
        for name, text in reported.items() if isinstance(reported, dict) else ():
            with suppress(InputError):
                found[name] = parse_quantity(text, 1000 if name == "cpu" else 1)
        return found

    notes = node["metadata"].get("annotations", {})
    raw = read_annotation(notes, keys.RAW_ALLOCATABLE, Amounts, []) or Amounts()
    return NodeStatus(amounts("capacity"), {**amounts("allocatable"), **raw})


def _usable(objects: Mapping[str, Json]) -> dict[str, Json]:
    """Check the stored objects. A wrong value costs its key, and a wrong shape its object."""
    usable = {}
    for resource, cut_down in _SLIM.items():
        try:
            if whole := objects.get(kind := resource.kind):
                whole = whole if resource is DEVICE else cut_down(whole)
                good, problems = policy.with_good_keys(kind, whole, None)
                policy.combined({kind: good}, Policy())
                usable[kind] = good
                for problem in problems:
                    log.warning("as it was stored, %s", problem)
        except (InputError, LookupError, TypeError, AttributeError) as error:
            log.warning("the %s that was stored is ignored: %r", resource.kind, error)
    return usable


class NodeObjects:
    """The Node, ConfigMap, NodeSLO, NodeMetric and Device. Their changes go to the node's state."""

    def __init__(self, store: NodeStore, stored: Mapping[str, Json], file: Policy) -> None:
        self._store = store
        self._file = file
        self.good = _usable(stored)  # by kind, with each bad key at its last good value
        self.last_sound = dict(self.good)  # as they were when they last made a policy together
        self.node: Json | None = None  # as it really is, once that has been heard
        self.problems: dict[str, list[str]] = {}  # keys that were rejected, by kind
        self.has_seen_manager = False
        self.pods_listed = asyncio.Event()
        # Until DRA's informer has had an answer, a DRA driver's devices may seem to be ours.
        self.dra_answered = asyncio.Event()
        self.revision = 0  # counts changes
        self.slice_changes = 0  # counts those of the node's ResourceSlices
        self._latest: dict[Resource, Json | None] = {}
        self._changes: Counter[Resource] = Counter()
        self._update_store()

    def all_problems(self) -> list[str]:
        return [problem for problems in self.problems.values() for problem in problems]

    def set_file(self, file: Policy) -> None:
        if file is not self._file:
            self._file = file
            self._update_store()

    async def take_answer(self, resource: Resource, asked: Awaitable[Json | None]) -> None:
        """Take an object from a direct call, unless the informer has reported one meanwhile.

        The informer's may be newer, and it would not report that again.
        """
        before = self._changes[resource]
        whole = await asked
        if self._changes[resource] == before:
            self.set_object(resource, whole)

    def set_object(self, resource: Resource, whole: Json | None) -> None:
        self.has_seen_manager |= bool(whole and fields.is_touched_by_koord_manager(whole))
        cut_down = whole and _SLIM[resource](whole)
        kind = resource.kind
        if resource in self._latest and self._latest[resource] == cut_down:
            return
        self._latest[resource] = cut_down
        self.revision += 1
        self._changes[resource] += 1
        logged = self.problems.pop(kind, [])
        if resource is NODE:
            self.node = cut_down
        if cut_down:
            self.good[kind], self.problems[kind] = policy.with_good_keys(
                kind, cut_down, self.good.get(kind)
            )
            for problem in set(self.problems[kind]) - set(logged):
                log.error("%s", problem)
        elif resource is not NODE:  # pods go on running on a Node that has been deleted
            self.good.pop(kind, None)
        self._update_store()

    def _update_store(self) -> None:
        node = self.good.get(NODE.kind)
        self._store.apply(NodeStatusChanged(_listing(node) if node else NodeStatus()))
        logged = self.problems.pop(_TOGETHER, [])
        try:
            combined = policy.combined(self.good, self._file)
        except InputError as error:  # keys that are each good contradict one another
            problem = f"{error}; the last good policy stays"
            self.problems[_TOGETHER] = [problem]
            if problem not in logged:
                log.error("%s", problem)
        else:
            self.last_sound = dict(self.good)
            self._store.apply(PolicyChanged(combined))
