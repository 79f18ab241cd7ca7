"""Keep a cache of the objects of one kind: list them, and then watch them.

The kubernetes package has an informer too. It decodes into the typed models, which for 250 pods
take 66 MiB where this takes 24. It also lists without pages and retries without back-off.
"""

import asyncio
import logging
import random
import threading
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import msgspec

from koordlet.api.errors import InputError
from koordlet.control.faults import contained, report_fault
from koordlet.control.pacing import sliced
from koordlet.control.supervisor import Supervisor
from koordlet.control.worker import Worker, call_on_loop
from koordlet.kube import paging
from koordlet.kube.client import TIMEOUT_S, ApiError, Json, KubeClient
from koordlet.kube.resources import Resource

log = logging.getLogger(__name__)

T = TypeVar("T")

_WATCH_S = (300, 600)  # a watch is renewed at some time between these
_SILENCE_S = 150  # bookmarks come each minute, so a connection that is quiet for this long is dead
_READ_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Subscription:
    """Which objects to follow."""

    resource: Resource
    selector: str = ""  # by field
    namespace: str = ""
    key: str = "name"  # the field of the metadata that the cache is keyed by: name or uid
    is_exact: bool = False  # its list must have every write so far, which a cache's may not
    older: tuple[Resource, ...] = ()  # API versions to try, where the server lacks `resource`
    listed_as: Any = Json  # or a TypedDict of the fields that are read, which is quicker to decode


class Informer(Generic[T]):
    """Reads objects on a thread. The cache changes, and the handlers run, on the event loop."""

    def __init__(
        self,
        client: KubeClient,
        subscription: Subscription,
        read: Callable[[Json], T | None],
        on_change: Callable[[str, T | None], None] | None = None,
        *,
        on_list: Callable[[Set[str]], None] | None = None,
        on_error: Callable[[ApiError | None], None] | None = None,
        is_unseen_until_synced: bool = False,
    ) -> None:
        """
        `read` turns an object into what is cached. It may return None or raise InputError, and
        the object then counts as absent.

        `on_change` is given a key and its value, which is None for an object that has gone.

        `on_list` is given the keys of each full list first, and must itself drop what has gone.
        The list is then taken in one piece, so that nobody sees a part of it.

        `is_unseen_until_synced` says that nobody reads the cache before the first list is all in.
        Other work, such as renewing a Lease, may then run while that list is taken in.

        `on_error` is told whether the kind can be followed. Errors are then not logged, and do
        not block readiness.
        """
        self.subscription = subscription
        self._client = client
        self._read = read
        self._on_change = on_change
        self._on_list = on_list
        self._on_error = on_error
        self._is_unseen_until_synced = is_unseen_until_synced
        self._worker = Worker()
        self._stopped = threading.Event()
        self._malformed: set[str] = set()
        self._oldest_version = "0"  # no list may be older than this; empty for the very newest
        self._read_ahead: dict[str, str] = {}  # objects' versions by key, until the first list
        self.objects: dict[str, T] = {}
        self.synced = asyncio.Event()  # the first list has been taken in
        self.is_served = True  # until its CRD turns out to be missing
        self.served = subscription.resource  # the API version that is in use
        self.resource_version = ""  # how far it has got; empty while a list is needed

    def start(self, supervisor: Supervisor, name: str = "") -> None:
        """`name` is needed only for a second informer of the same kind."""
        self._name = f"watch-{name or self.subscription.resource.plural}"
        self._health = supervisor.health
        supervisor.connection(self._name, self._list_and_watch)

    async def read_ahead(self) -> None:
        """Fill the cache before `start`, whose list then needs to read only what has changed.

        `on_list` must leave alone the objects that are still listed. A failure is left for
        `start` to report.
        """
        versions: dict[str, str] = {}
        try:
            with suppress(ApiError):
                values, _ = await self._worker.run(self._list_newest_api_version, versions)
                await self._replace(values)
                self._read_ahead = versions
        except asyncio.CancelledError:
            self._stopped.set()
            raise

    # --- On the event loop ---

    async def _list_and_watch(self) -> None:
        try:
            if not self.resource_version:
                values, version = await self._worker.run(self._list_newest_api_version)
                await self._replace(values)
                self.synced.set()
                self.resource_version = version
            await self._worker.run(self._watch, asyncio.get_running_loop())
        except ApiError as error:
            await self._recover_from(error)
            if self._on_error is None:
                raise
            if error.status != HTTPStatus.GONE:
                self._on_error(error)
            error.log_level = logging.DEBUG
            raise
        except asyncio.CancelledError:
            self._stopped.set()
            raise
        except Exception as error:
            report_fault(self._name, error)
            self._list_again(keeps_version=True)
            raise ApiError(f"cannot follow {self.subscription.resource}: {error!r}") from None

    async def _recover_from(self, error: ApiError) -> None:
        if error.status == HTTPStatus.GONE:  # the server no longer has our version
            self._list_again(keeps_version=True)
        elif error.status == HTTPStatus.GATEWAY_TIMEOUT or error.lacks_kind:  # or never had it
            self._list_again(keeps_version=False)
        if error.lacks_kind:
            self.is_served = False
            await self._replace({})
            self.synced.set()

    def _list_again(self, *, keeps_version: bool) -> None:
        """Another API server's cache may be behind what we have seen, so a list has a floor."""
        if self.resource_version or self._oldest_version != "0":
            self._oldest_version = self.resource_version if keeps_version else ""
        self.resource_version = ""

    async def _replace(self, values: Mapping[str, T]) -> None:
        gone = self.objects.keys() - values.keys()
        changed = [key for key, value in values.items() if not self._is_read_ahead(key, value)]
        self._read_ahead = {}
        if self._on_list:
            for key in self.objects.keys() & {*gone, *changed}:
                del self.objects[key]
            self._on_list(values.keys())
        is_unseen = self._is_unseen_until_synced and not self.synced.is_set()
        if self._on_list and not is_unseen:
            for key in changed:
                self._put(key, values[key])
        else:
            async for key in sliced((*gone, *changed)):  # thousands of nodes take seconds
                self._put(key, values.get(key))

    def _is_read_ahead(self, key: str, value: T) -> bool:
        return key in self._read_ahead and value is self.objects.get(key)

    def _note_connected(self) -> None:
        self.is_served = True
        if self._on_error:
            self._on_error(None)
        if not self._stopped.is_set():
            self._health.note(self._name, None)

    def _take_event(self, key: str, value: T | None, version: str) -> None:
        if key and not self._stopped.is_set():
            self._put(key, value)
        self.resource_version = version

    def _put(self, key: str, value: T | None) -> None:
        if value is None:
            self.objects.pop(key, None)
        else:
            self.objects[key] = value
        if self._on_change:
            with contained(f"taking in {self.subscription.resource.kind} {key}"):
                self._on_change(key, value)

    # --- On a thread ---

    def _open(self, verb: str, query: Mapping[str, object], timeout_s: float) -> Any:
        query = {"fieldSelector": self.subscription.selector, **query}
        namespace = self.subscription.namespace
        return self._client.open(verb, self.served, "", None, namespace, "", query, timeout_s)

    def _list_newest_api_version(
        self, versions: dict[str, str] | None = None
    ) -> tuple[dict[str, T], str]:
        newest_first = [self.subscription.resource, *self.subscription.older]
        *preferred, last = newest_first
        for resource in preferred:
            try:
                return self._list(resource, versions)
            except ApiError as error:
                if not error.lacks_kind:
                    raise
        return self._list(last, versions)

    def _list(
        self, resource: Resource, versions: dict[str, str] | None
    ) -> tuple[dict[str, T], str]:
        """Return the values by key, and the list's resourceVersion.

        Each object's own version is added to `versions`, if that is given.
        """
        self.served = resource
        values = {}
        decoder = msgspec.json.Decoder(self.subscription.listed_as)
        # No page is kept: the text of 150,000 pods would take 700 MiB.
        for page in paging.pages(self._get_page, self._list_query()):
            for text in page.items or ():
                if key := self._key_if_unchanged(text):
                    values[key] = self.objects[key]
                elif (value := self._value(obj := decoder.decode(text))) is not None:
                    key = obj["metadata"][self.subscription.key]
                    values[key] = value
                    if versions is not None:
                        versions[key] = obj["metadata"]["resourceVersion"]
        return values, page.metadata["resourceVersion"]

    def _key_if_unchanged(self, text: msgspec.Raw) -> str:
        """Return an object's key if it was read ahead at this version, or else ""."""
        if not self._read_ahead:
            return ""
        identity = paging.identity_of(text)
        key = str(getattr(identity, self.subscription.key))
        return key if self._read_ahead.get(key) == identity.resource_version else ""

    def _list_query(self) -> paging.Query:
        # With a version, the server's cache answers. Without, it may read all pods in etcd.
        if self._oldest_version and not self.subscription.is_exact:
            return {"resourceVersion": self._oldest_version, "resourceVersionMatch": "NotOlderThan"}
        return {}

    def _get_page(self, query: paging.Query) -> bytes:
        if self._stopped.is_set():
            raise ApiError(f"the list of {self.subscription.resource} is no longer wanted")
        with self._open("list", query, TIMEOUT_S) as response:
            return bytes(response.read())

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        query = {
            "watch": 1,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": random.randint(*_WATCH_S),
            "resourceVersion": self.resource_version,
        }
        with self._open("watch", query, _SILENCE_S) as response:
            call_on_loop(loop, self._note_connected)
            for line in _lines(response):
                if self._stopped.is_set():
                    return
                event = msgspec.json.decode(line)
                obj = event["object"]
                if event["type"] == "ERROR":
                    text = f"cannot watch {self.subscription.resource}: {obj.get('message')}"
                    raise ApiError(text, obj.get("code", 0))
                metadata = obj["metadata"]
                key = "" if event["type"] == "BOOKMARK" else metadata[self.subscription.key]
                value = self._value(obj) if key and event["type"] != "DELETED" else None
                call_on_loop(loop, self._take_event, key, value, metadata["resourceVersion"])

    def _value(self, obj: Json) -> T | None:
        """Read one object. One that cannot be read must never keep us from following the rest."""
        subject = f"{self.subscription.resource.kind} {obj['metadata']['name']}"
        try:
            value = self._read(obj)
        except InputError as error:
            if subject not in self._malformed:
                log.warning("%s is ignored: %s", subject, error)
            self._malformed.add(subject)
            return None
        except Exception as error:
            report_fault(f"reading {subject}", error)
            return None
        self._malformed.discard(subject)
        return value


def _lines(response: Any) -> Iterator[bytes]:
    pending = b""
    try:
        for data in response.stream(_READ_BYTES):
            *lines, pending = (pending + data).split(b"\n")
            yield from filter(None, lines)
    except Exception as error:
        if "timed out" not in str(error):  # silence alone is no fault; the next try will tell
            raise
