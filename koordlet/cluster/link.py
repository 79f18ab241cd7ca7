"""The API server, from the event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Any, Generic, TypeVar

from koordlet.api.errors import InputError
from koordlet.control.faults import contained, report_fault
from koordlet.control.threads import call_on_loop
from koordlet.kube import fields
from koordlet.kube.client import EVENT, Api, ApiError, Json, Resource
from koordlet.kube.pod_writer import Notice
from koordlet.kube.setbacks import Setbacks
from koordlet.kube.troubles import Troubles
from koordlet.kube.watch import Subscription, Watch

log = logging.getLogger(__name__)
T = TypeVar("T")

CONNECTIONS = 50  # one for each watch, and for each call that may be under way
OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)  # the object has gone, or changed
_CALLS_AT_ONCE = 16


class Link:
    def __init__(self, api: Api, namespace: str, *, calls_at_once: int = _CALLS_AT_ONCE) -> None:
        self.api = api
        self.namespace = namespace
        self.troubles = Troubles()
        self.watches: set[Watch] = set()  # those that are running
        self._setbacks = Setbacks()
        self._threads = ThreadPoolExecutor(calls_at_once, "api")

    async def aside(self, call: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(call))

    async def call(self, *args: Any, **kwargs: Any) -> Json:
        return await self.aside(partial(self.api.call, *args, **kwargs))

    async def find(self, resource: Resource, name: str, **more: Any) -> Json | None:
        return await self.aside(partial(self.api.find, resource, name, **more))

    async def alone(
        self, subject: str, write: Callable[..., Awaitable[object]], *args: Any
    ) -> bool:
        """Make one object's writes. False if they are refused, which holds up no other object."""
        return await self._setbacks.attempt(subject, partial(write, *args))

    async def announce(self, notice: Notice) -> None:
        event = notice.event("", datetime.now(UTC))
        with suppress(ApiError):  # it has been said, or else the log and the condition must do
            await self.call("create", EVENT, body=event, namespace=notice.namespace or "default")

    async def report(self, resource: Resource, whole: Json, status: Json, meta: Json) -> None:
        """Write a status, whether or not that kind's CRD makes it a subresource."""
        name = whole["metadata"]["name"]
        namespace = whole["metadata"].get("namespace", "")
        patch = {"metadata": meta, "status": fields.replacement(whole.get("status") or {}, status)}
        answer = await self.call("patch", resource, name, patch, namespace=namespace)
        if fields.difference(answer.get("status") or {}, patch["status"]):
            del patch["metadata"]
            await self.call("patch", resource, name, patch, namespace=namespace, part="status")


@contextmanager
def unless_overtaken() -> Iterator[None]:
    """For a write to something that may have gone or changed. The watch will tell."""
    try:
        yield
    except ApiError as error:
        if error.status not in OVERTAKEN or error.lacks_kind:
            raise


def put_in(entries: dict[str, T]) -> Callable[[str, T | None], None]:
    """For a feed that only keeps a dictionary."""

    def put(key: str, value: T | None) -> None:
        if value is None:
            entries.pop(key, None)
        else:
            entries[key] = value

    return put


def skip_on_fault(subject: str) -> AbstractContextManager[None]:
    """Report a bug and go on to a loop's next object. An API error still ends the loop."""
    return contained(subject, passing=(ApiError,))


class Feed(Generic[T]):
    """Reads objects on a watch's thread, and hands each to `put` on the loop: None if gone."""

    def __init__(
        self,
        wanted: Subscription,
        read: Callable[[Json], T | None],
        put: Callable[[str, T | None], None],
        *,
        key: str = "name",
        note_list: Callable[[Set[str]], None] | None = None,
    ) -> None:
        """`note_list` is given the keys of each full list, and itself drops what is gone."""
        self._wanted = wanted
        self._read = read
        self._put = put
        self._note_list = note_list
        self._key = key
        self._known: set[str] = set()
        self._malformed: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self.heard = asyncio.Event()
        self.is_served = True  # until its CRD turns out to be missing

    def start(self, link: Link, stack: ExitStack) -> None:
        self._troubles = link.troubles
        stack.callback(link.troubles.note, str(self._wanted), None)
        watch = Watch(link.api, self._wanted, self)
        link.watches.add(watch)
        stack.callback(link.watches.remove, watch)
        stack.callback(watch.start())

    def replace(self, resource: Resource, objects: Iterator[Json]) -> None:
        values = {whole["metadata"][self._key]: self._value(whole) for whole in objects}
        gone = self._known - values.keys()
        self._known = set(values)
        self._wait_for(self._replace(dict.fromkeys(gone) | values))

    def change(self, resource: Resource, whole: Json, *, is_gone: bool) -> None:
        key = whole["metadata"][self._key]
        (self._known.discard if is_gone else self._known.add)(key)
        call_on_loop(self._loop, self._put_one, key, None if is_gone else self._value(whole))

    def note(self, resource: Resource, error: ApiError | None) -> None:
        if not error or error.lacks_kind:
            self.is_served = not error
        call_on_loop(self._loop, self._troubles.note, str(self._wanted), error)

    def _value(self, whole: Json) -> T | None:
        name = whole["metadata"]["name"]
        try:
            value = self._read(whole)
        except InputError as error:
            if name not in self._malformed:
                log.warning("%s %s is ignored: %s", self._wanted.resource.kind, name, error)
            self._malformed.add(name)
            return None
        except Exception as error:  # one object must never keep us from following the rest
            report_fault(f"reading {self._wanted.resource.kind} {name}", error)
            return None
        self._malformed.discard(name)
        return value

    async def _replace(self, values: Mapping[str, T | None]) -> None:
        if self._note_list:
            self._note_list({key for key, value in values.items() if value is not None})
        for key, value in values.items():
            if value is not None or not self._note_list:
                self._put_one(key, value)
            if not self._note_list:  # else no verb may see a part of the list
                await asyncio.sleep(0)  # thousands of nodes take seconds
        self.heard.set()

    def _put_one(self, key: str, value: T | None) -> None:
        with contained(f"taking in {self._wanted.resource.kind} {key}"):
            self._put(key, value)

    def _wait_for(self, job: Coroutine[None, None, None]) -> None:
        if self._loop.is_closed():
            job.close()
        else:
            asyncio.run_coroutine_threadsafe(job, self._loop).result()
