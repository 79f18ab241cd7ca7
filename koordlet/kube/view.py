"""This node's part of the cluster, as last heard. It passes what matters on to the engine."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from koordlet.api import keys
from koordlet.api.annotations import read_annotation
from koordlet.api.errors import InputError
from koordlet.api.policy import Policy
from koordlet.api.quantity import Amounts, parse_quantity
from koordlet.control.faults import contained
from koordlet.control.threads import call_on_loop
from koordlet.kube import fields, memory, pods, policy, slim
from koordlet.kube.client import (
    CONFIG_MAP,
    DEVICE,
    NODE,
    NODE_METRIC,
    NODE_SLO,
    POD,
    ApiError,
    Json,
    Resource,
)
from koordlet.kube.memory import Memory
from koordlet.kube.pods import Key, Listed
from koordlet.kube.troubles import Troubles
from koordlet.model.cluster import NodeListing
from koordlet.model.node import NodeState
from koordlet.model.pod import Pod

log = logging.getLogger(__name__)

_TOGETHER = "policy"
_MOST_GONE = 256  # more pods than can end while one is being fetched
_SLIM: dict[Resource, Callable[[Json], Json]] = {
    NODE: slim.node,
    CONFIG_MAP: slim.config_map,
    NODE_SLO: slim.with_spec,
    NODE_METRIC: slim.with_spec,
    DEVICE: slim.device,
}


class Local(Protocol):
    """What is needed of the engine."""

    node: NodeState
    knows_pods: bool

    @property
    def turned_away(self) -> Mapping[str, str]:
        """Why a pod's containers are being refused, by UID."""

    def standing_refusal(self, uid: str) -> str:
        """Why they would be refused now too. Empty if they might not be."""

    def running_pods(self) -> Iterator[Pod]: ...

    def learn(self, **news: Any) -> None: ...

    def relist(self, uid: str) -> None: ...


def _listing(node: Json) -> NodeListing:
    """Beside an amplified amount, the kubelet's own reservation would seem to be nothing."""

    def amounts(key: str) -> dict[str, int]:
        said = node["status"].get(key)
        found = {}
        for name, text in said.items() if isinstance(said, dict) else ():
            with suppress(InputError):
                found[name] = parse_quantity(text, 1000 if name == "cpu" else 1)
        return found

    notes = node["metadata"].get("annotations", {})
    raw = read_annotation(notes, keys.RAW_ALLOCATABLE, Amounts, []) or Amounts()
    return NodeListing(amounts("capacity"), {**amounts("allocatable"), **raw})


def read_pod(whole: Json) -> Listed | None:
    """One that we cannot read stays unconfirmed, which gives it nothing."""
    with contained(f"reading pod {whole['metadata'].get('name')}"):
        return pods.listed(slim.pod(whole))
    return None


def _usable(objects: Mapping[str, Json]) -> dict[str, Json]:
    """Of those on disk. A wrong value costs only its key, and a wrong shape only its object."""
    usable = {}
    for resource, cut_down in _SLIM.items():
        try:
            if whole := objects.get(kind := resource.kind):
                whole = whole if resource is DEVICE else cut_down(whole)
                good, problems = policy.vetted(kind, whole, None)
                policy.combined({kind: good}, Policy())
                usable[kind] = good
                for problem in problems:
                    log.warning("as it was stored, %s", problem)
        except (InputError, LookupError, TypeError, AttributeError) as error:
            log.warning("the %s that was stored is ignored: %r", resource.kind, error)
    return usable


class View:
    """Lives on the event loop. The methods of a watch's Receiver hand over to it."""

    def __init__(self, local: Local, remembered: Memory, file: Policy) -> None:
        self.troubles = Troubles()
        self.good = _usable(remembered.objects)  # by kind
        self._sound = dict(self.good)  # as they last were when they made a policy together
        self.node: Json | None = None  # as it really is, once that has been heard
        self.pods: dict[Key, Listed] = {}
        self.problems: dict[str, list[str]] = {}  # keys that were rejected, by kind
        self.heard: set[Resource] = set()
        self.has_seen_manager = False
        self.has_heard_of_dra = False  # until then, a DRA driver's devices may seem to be ours
        self.revision = 0  # counts changes
        self._local = local
        self._file = file
        self._loop = asyncio.get_running_loop()
        self._raw: dict[Resource, Json | None] = {}
        self._changes: Counter[Resource] = Counter()
        self._gone: deque[str] = deque(maxlen=_MOST_GONE)  # UIDs
        for text in remembered.pods:
            # The next list brings back a pod that cannot be read.
            with suppress(LookupError, TypeError, ValueError, AttributeError):
                one = pods.listed(msgspec.json.decode(text))
                self.pods[one.key] = one
        self._tell()

    def to_remember(self) -> Memory:
        texts = [msgspec.Raw(one.text) for one in self.pods.values()]
        return Memory(memory.FORMAT, None, self._sound, texts)

    def find(self, pod: Pod) -> Pod | None:
        one = self.pods.get((pod.namespace, pod.name))
        return one.pod if one and one.pod.uid == pod.uid else None

    def set_file(self, file: Policy) -> None:
        if file is not self._file:
            self._file = file
            self._tell()

    # --- On a watch's thread ---

    def replace(self, resource: Resource, objects: Iterator[Json]) -> None:
        if resource is POD:
            call_on_loop(self._loop, self._set_pods, list(filter(None, map(read_pod, objects))))
        else:
            call_on_loop(self._loop, self.set_object, resource, next(objects, None))

    def change(self, resource: Resource, whole: Json, *, is_gone: bool) -> None:
        if resource is not POD:
            call_on_loop(self._loop, self.set_object, resource, None if is_gone else whole)
        elif one := read_pod(whole):
            call_on_loop(self._loop, self._drop_pod if is_gone else self.set_pod, one)

    def note(self, resource: Resource, error: ApiError | None) -> None:
        call_on_loop(self._loop, self.troubles.note, f"watch {resource}", error)

    # --- On the loop ---

    async def take_answer(self, resource: Resource, asked: Awaitable[Json | None]) -> None:
        """What the watch tells meanwhile may be newer, and it would not tell that again."""
        before = self._changes[resource]
        whole = await asked
        if self._changes[resource] == before:
            self.set_object(resource, whole)

    def take_fetched(self, one: Listed) -> None:
        """The same for a pod. An earlier one of its name gives way."""
        known = self.pods.get(one.key)
        if one.uid not in self._gone and not (known and known.uid == one.uid):
            self.set_pod(one)

    def set_pod(self, one: Listed) -> None:
        if self.pods.get(one.key) != one:
            self.pods[one.key] = one
            self.revision += 1
            self._local.relist(one.pod.uid)

    def _drop_pod(self, one: Listed) -> None:
        """Its containers may outlive it a little, and keep what they were last known to need."""
        if (known := self.pods.get(one.key)) and known.uid == one.uid:
            del self.pods[one.key]
            self._gone.append(one.uid)
            self.revision += 1

    def _set_pods(self, everyone: list[Listed]) -> None:
        for key in self.pods.keys() - {one.key for one in everyone}:
            self._drop_pod(self.pods[key])
        for one in everyone:
            with contained(f"taking in pod {one.pod.title}"):
                self.set_pod(one)
        self.heard.add(POD)

    def set_object(self, resource: Resource, whole: Json | None) -> None:
        self.has_seen_manager |= bool(whole and fields.is_touched_by_koord_manager(whole))
        cut_down = whole and _SLIM[resource](whole)
        kind = resource.kind
        if resource in self.heard and self._raw[resource] == cut_down:
            return
        self.heard.add(resource)
        self._raw[resource] = cut_down
        before = self.problems.pop(kind, [])
        self.revision += 1
        self._changes[resource] += 1
        if resource is NODE:
            self.node = cut_down
        if cut_down:
            self.good[kind], self.problems[kind] = policy.vetted(
                kind, cut_down, self.good.get(kind)
            )
            for problem in set(self.problems[kind]) - set(before):
                log.error("%s", problem)
        elif resource is not NODE:  # pods go on running on a Node that has been deleted
            self.good.pop(kind, None)
        self._tell()

    def _tell(self) -> None:
        listing = _listing(node) if (node := self.good.get(NODE.kind)) else NodeListing()
        before = self.problems.pop(_TOGETHER, [])
        try:
            combined = policy.combined(self.good, self._file)
            self._sound = dict(self.good)
        except InputError as error:  # keys that are each good contradict one another
            self.problems[_TOGETHER] = [problem := f"{error}; the last good policy stays"]
            if problem not in before:
                log.error("%s", problem)
            self._local.learn(listing=listing)
        else:
            self._local.learn(policy=combined, listing=listing)
