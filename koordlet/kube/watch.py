"""Keep up with the objects of one kind that match a selector: list them, then watch."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Protocol

import msgspec

from koordlet.control.faults import report_fault
from koordlet.kube.backoff import Backoff
from koordlet.kube.client import TIMEOUT_S, Api, ApiError, Json, Resource

_PAGE = 500
_WATCH_S = (300, 600)  # a watch is renewed at some time between these
_SILENCE_S = 150  # bookmarks come each minute, so a connection that is quiet for this long is dead
_STEADY_S = 5  # a watch that ends sooner has failed, whatever it says
_READ_BYTES = 1 << 16


class _Page(msgspec.Struct):
    metadata: dict[str, Any]
    items: list[msgspec.Raw] | None = None  # decoded one at a time, so that hooks can come between


class Receiver(Protocol):
    """Called on the watch's thread."""

    def replace(self, resource: Resource, objects: Iterator[Json]) -> None: ...

    def change(self, resource: Resource, whole: Json, *, is_gone: bool) -> None: ...

    def note(self, resource: Resource, error: ApiError | None) -> None:
        """Whether it is being followed."""


@dataclass(frozen=True, slots=True)
class Subscription:
    resource: Resource
    selector: str
    namespace: str = ""
    is_exact: bool = False  # its list must have every write so far, which a cache's may not
    older: tuple[Resource, ...] = ()  # API versions to try, where the server lacks `resource`


class Watch:
    def __init__(self, api: Api, wanted: Subscription, receiver: Receiver) -> None:
        self._api = api
        self._wanted = wanted
        self._receiver = receiver
        self.served = wanted.resource  # the API version that is in use
        self._stopped = threading.Event()
        self._version = ""  # how far we have got; empty if a list is needed
        self._floor = "0"  # no list may be older than this version; empty for the very newest

    @property
    def subscription(self) -> Subscription:
        return self._wanted

    @property
    def resource_version(self) -> str:
        """The last one passed to the receiver. Empty until the list has been read."""
        return self._version

    def start(self) -> Callable[[], None]:
        """Returns what stops it."""
        threading.Thread(target=self._run, name=self._wanted.resource.plural, daemon=True).start()
        return self._stopped.set

    def _run(self) -> None:
        backoff = Backoff()
        resource = self._wanted.resource
        while not self._stopped.is_set():
            started_s = time.monotonic()
            wait_s = 0.0
            try:
                if not self._version:
                    self._list_newest_version()
                self._watch()
            except ApiError as error:
                wait_s = error.wait_s
                if (
                    error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT)
                    or error.lacks_kind
                ):
                    # The server no longer has that point, or never had it.
                    self._start_over(is_floor_sound=error.status == HTTPStatus.GONE)
                if error.lacks_kind:
                    self._receiver.replace(resource, iter(()))
                if error.status != HTTPStatus.GONE:
                    self._receiver.note(resource, error)
            except Exception as error:
                report_fault(f"the watch of {resource}", error)
                self._start_over(is_floor_sound=True)
                self._receiver.note(resource, ApiError(f"cannot follow {resource}: {error!r}"))
            if time.monotonic() > started_s + _STEADY_S:
                backoff.reset()
            self._stopped.wait(backoff.next_s(wait_s))

    def _start_over(self, *, is_floor_sound: bool) -> None:
        """Another API server's cache may be behind what we have seen, and would undo it."""
        if self._version or self._floor != "0":
            self._floor = self._version if is_floor_sound else ""
        self._version = ""

    def _open(self, verb: str, query: Mapping[str, object], timeout_s: float) -> Any:
        wanted = self._wanted
        query = {"fieldSelector": wanted.selector, **query}
        return self._api.open(verb, self.served, "", None, wanted.namespace, "", query, timeout_s)

    def _list_newest_version(self) -> None:
        versions = self._wanted.resource, *self._wanted.older
        for resource in versions:
            self.served = resource
            try:
                self._list()
                break
            except ApiError as error:
                if not error.lacks_kind or resource is versions[-1]:
                    raise

    def _list(self) -> None:
        # With a version, the server's cache answers. Without, it may read all pods in etcd.
        query = {"resourceVersion": self._floor, "resourceVersionMatch": "NotOlderThan"}
        query = query if self._floor and not self._wanted.is_exact else {}
        items = list[msgspec.Raw]()
        while True:
            with self._open("list", {**query, "limit": _PAGE}, TIMEOUT_S) as response:
                page = msgspec.json.decode(response.read(), type=_Page)
            items += page.items or ()
            if not page.metadata.get("continue"):
                break
            query = {"continue": page.metadata["continue"]}
        self._receiver.replace(self._wanted.resource, map(msgspec.json.decode, items))
        self._version = page.metadata["resourceVersion"]

    def _watch(self) -> None:
        resource = self._wanted.resource
        seconds = random.randint(*_WATCH_S)
        query = {"watch": 1, "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        with self._open(
            "watch", {**query, "resourceVersion": self._version}, _SILENCE_S
        ) as response:
            self._receiver.note(resource, None)
            for line in _lines(response):
                if self._stopped.is_set():
                    return
                event = msgspec.json.decode(line)
                whole = event["object"]
                if event["type"] == "ERROR":
                    text = f"cannot watch {resource}: {whole.get('message')}"
                    raise ApiError(text, whole.get("code", 0))
                if event["type"] != "BOOKMARK":
                    self._receiver.change(resource, whole, is_gone=event["type"] == "DELETED")
                self._version = whole["metadata"]["resourceVersion"]


def _lines(response: Any) -> Iterator[bytes]:
    pending = b""
    try:
        for data in response.stream(_READ_BYTES):
            *lines, pending = (pending + data).split(b"\n")
            yield from filter(None, lines)
    except Exception as error:
        if "timed out" not in str(error):  # silence alone is no fault; the next try will tell
            raise
