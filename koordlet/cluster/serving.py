"""JSON over HTTP, for the extender and the webhooks."""

import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
from prometheus_client import Histogram

from koordlet.api.errors import InputError
from koordlet.control import http
from koordlet.control.faults import report_fault

T = TypeVar("T")

LIMITS = http.ServerLimits(
    methods=(b"POST",),
    largest_body=64 << 20,  # without nodeCacheCapable, a filter call has every Node in it
    most_clients=20_000,  # each bind of a gang waits on a connection of its own
    # Go's clients do not retry a POST on a connection that the server has just closed. They close
    # an idle one themselves after 90 s.
    timeout_s=3600,
    keeps_alive=True,
    backlog=1024,
)


def json_route(
    name: str, request_type: type[T], answer: Callable[[T], Awaitable[Any]], latency: Histogram
) -> dict[str, http.Handler]:
    """Return the route /name, which decodes a request, encodes its answer and times both."""
    decoder = msgspec.json.Decoder(request_type)
    observe = latency.labels(name).observe

    async def handle(request: http.Request) -> http.Response:
        started_s = time.perf_counter()
        try:
            reply = await answer(decoder.decode(request.body))
            status = HTTPStatus.OK
        except (msgspec.DecodeError, InputError, RecursionError) as error:
            reply = {"Error": f"malformed {name} request: {error}"}
            status = HTTPStatus.BAD_REQUEST
        except Exception as error:
            report_fault(name, error)
            reply = {"Error": "internal fault; see the cluster role's log"}
            status = HTTPStatus.INTERNAL_SERVER_ERROR
        encoded = msgspec.json.encode(reply)
        observe(time.perf_counter() - started_s)
        return http.Response(encoded, status, "application/json")

    return {f"/{name}": handle}
