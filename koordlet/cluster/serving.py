"""HTTP for the extender and the webhooks: JSON in, JSON out."""

import ipaddress
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from prometheus_client import Histogram

from koordlet.api.errors import InputError, RefusedError
from koordlet.control.faults import report_fault

T = TypeVar("T")

_LARGEST_BODY = 64 << 20  # without nodeCacheCapable, a filter call has every Node in it
_FINISH_S = 5


@dataclass(frozen=True, slots=True)
class Address:
    flag: str
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"--{self.flag} {self.host}:{self.port}"


def route(
    name: str, kind: type[T], answer: Callable[[T], Awaitable[Any]], latency: Histogram
) -> web.RouteDef:
    decoder = msgspec.json.Decoder(kind)
    observe = latency.labels(name).observe

    async def handle(request: web.Request) -> web.Response:
        body = await request.read()
        started_s = time.perf_counter()
        try:
            reply = await answer(decoder.decode(body))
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
        return web.Response(body=encoded, status=status, content_type="application/json")

    return web.post(f"/{name}", handle)


@asynccontextmanager
async def serving(
    address: Address, routes: Iterable[web.RouteDef], tls: ssl.SSLContext | None = None
) -> AsyncIterator[str]:
    """Gives its URL. Calls that are under way at the end get time to finish."""
    application = web.Application(client_max_size=_LARGEST_BODY)
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=_FINISH_S)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
        except OSError as error:
            if error.errno is None or error.errno < 0:  # from the resolver
                raise InputError(f"{address}: {error.strerror or error}") from None
            raise RefusedError(f"{address}: {os.strerror(error.errno)}") from None
        yield "{}://{}:{}".format("https" if tls else "http", *runner.addresses[0])
    finally:
        await runner.cleanup()
