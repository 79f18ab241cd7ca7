"""Calls to the API server, as plain JSON."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from urllib3.exceptions import HTTPError, SSLError

from koordlet.api.errors import InputError
from koordlet.control.backoff import RetryableError
from koordlet.control.worker import Worker
from koordlet.kube import transport
from koordlet.kube.resources import Resource

Json = dict[str, Any]

FIELD_MANAGER = "koordlet"  # as the Go koordlet's, so that neither takes the other for an operator
TIMEOUT_S = 15
_UNAUTHORIZED = re.compile(r'User ".*?" cannot ')  # a policy's own message may have the word too
_REJECTED = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
# These refuse with other codes too, 500 among them.
_JUDGES = ("admission webhook", "failed calling webhook", "more than one PodDisruptionBudget")
_LONGEST_WAIT_S = 60
_CALLS_AT_ONCE = 16
_METHODS = {"create": "POST", "patch": "PATCH", "delete": "DELETE"}


class ApiError(RetryableError):
    """A failed call. Its text names the cause, or the permission that is missing."""

    def __init__(
        self,
        text: str,
        status: int = 0,
        wait_s: float = 0,
        lacks_kind: bool = False,
        *,
        is_particular: bool = False,
    ) -> None:
        super().__init__(text)
        self.status = status  # 0 if the server did not answer
        self.wait_s = wait_s
        self.lacks_kind = lacks_kind  # the CRD is not installed
        self.is_particular = is_particular
        self.blocks_readiness = not lacks_kind  # a missing CRD turns off only what needs it
        if lacks_kind:
            self.log_level = logging.INFO
        elif status in (HTTPStatus.CONFLICT, HTTPStatus.GONE):  # the next try reads anew
            self.log_level = logging.DEBUG

    @property
    def is_overtaken(self) -> bool:
        """Whether the object has gone, or has changed since it was read."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT) and not self.lacks_kind

    @property
    def is_gone(self) -> bool:
        """Whether a write that named a UID found no such object. A namesake gives 422."""
        return self.is_overtaken or self.status == HTTPStatus.UNPROCESSABLE_ENTITY


@contextmanager
def unless_overtaken() -> Iterator[None]:
    """Ignore a write's failure if its object has gone or changed. The informer will report that."""
    try:
        yield
    except ApiError as error:
        if not error.is_overtaken:
            raise


class KubeClient:
    def __init__(self, kubeconfig: Path | None) -> None:
        """Without a kubeconfig, it acts as the pod's service account."""
        self._kubeconfig = kubeconfig
        self._transport = transport.connect(kubeconfig)
        self._worker = Worker(at_once=_CALLS_AT_ONCE)
        self._urgent_worker = Worker(at_once=_CALLS_AT_ONCE)
        self.writes = 0

    async def call(
        self,
        verb: str,
        resource: Resource,
        name: str = "",
        body: Json | None = None,
        *,
        namespace: str = "",
        part: str = "",
        query: Mapping[str, object] | None = None,
        timeout_s: float = TIMEOUT_S,
        is_urgent: bool = False,
        precondition: Callable[[], None] | None = None,
    ) -> Json:
        """Make one call, and return the server's answer. Raises ApiError.

        `part` is a subresource. A patch is a JSON merge patch. An urgent call, such as a Lease's
        renewal, does not queue behind the others. `precondition` runs on the call's thread, after
        any wait for one, and raises to keep the call from being sent.
        """

        def send() -> Json:
            if precondition:
                precondition()
            with self.open(verb, resource, name, body, namespace, part, query, timeout_s) as got:
                return msgspec.json.decode(got.read(), type=Json)

        self.writes += verb in _METHODS
        return await (self._urgent_worker if is_urgent else self._worker).run(send)

    async def find(self, resource: Resource, name: str, **options: Any) -> Json | None:
        """Get an object. Return None if there is none."""
        try:
            return await self.call("get", resource, name, **options)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND and not error.lacks_kind:
                return None
            raise

    @contextmanager
    def open(
        self,
        verb: str,
        resource: Resource,
        name: str,
        body: Json | None,
        namespace: str,
        part: str,
        query: Mapping[str, object] | None,
        timeout_s: float,
    ) -> Iterator[Any]:
        """Block, and yield a successful response. A failure while reading it is an ApiError too."""
        what = f"{verb} {resource}/{part}" if part else f"{verb} {resource}"
        if namespace:
            what += f" in {namespace}"
        path = f"{resource.path(namespace, name, part)}?{urlencode(query or {})}".rstrip("?")
        try:
            response = self._send(verb, path, body, timeout_s)
            try:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise _refusal(what, response)
                yield response
            finally:
                response.close()  # one that was read to its end has given its connection back
                response.release_conn()
        except (HTTPError, OSError, msgspec.DecodeError) as error:
            url = self._transport.url
            raise ApiError(f"cannot reach the API server at {url}: {_cause(error)}") from None

    def _send(self, verb: str, path: str, body: Json | None, timeout_s: float) -> Any:
        kind = "application/merge-patch+json" if verb == "patch" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": kind, "User-Agent": FIELD_MANAGER}
        request = _METHODS.get(verb, "GET"), path, headers, body, timeout_s
        # Either side's certificate, or the token, may have been replaced since it was loaded.
        try:
            response = self._transport.send(*request)
        except SSLError:
            self._reload_credentials()
            raise
        if response.status != HTTPStatus.UNAUTHORIZED:
            return response
        response.drain_conn()
        self._reload_credentials()
        return self._transport.send(*request)

    def _reload_credentials(self) -> None:
        with suppress(InputError):
            self._transport = transport.connect(self._kubeconfig)


def _refusal(what: str, response: Any) -> ApiError:
    status = response.status
    text = response.read().decode(errors="replace")
    answer: Json = {}
    with suppress(ValueError, TypeError):
        answer = dict(json.loads(text))
    message = " ".join(str(answer.get("message", text)).split())[:400]
    if status == HTTPStatus.FORBIDDEN and _UNAUTHORIZED.search(message):
        return ApiError(f"missing permission to {what}", status)
    # A missing object is named in the answer. A missing kind has no handler to name anything.
    if status == HTTPStatus.NOT_FOUND and not answer.get("details"):
        return ApiError(f"cannot {what}: its CRD is not installed", status, lacks_kind=True)
    wait = response.headers.get("Retry-After", "")
    wait_s = min(int(wait), _LONGEST_WAIT_S) if wait.isdecimal() else 0
    is_particular = status in _REJECTED or any(words in message for words in _JUDGES)
    return ApiError(
        f"cannot {what}: {status} {message}", status, wait_s, is_particular=is_particular
    )


def _cause(error: BaseException) -> str:
    """urllib3 wraps it in layers that each quote an object's address."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (error.strerror if isinstance(error, OSError) else "") or str(error) or repr(error)
