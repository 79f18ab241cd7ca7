"""The HTTP server, for metrics, health checks, the control socket, the extender and the webhooks.

It runs on the event loop, so a reply also shows that the loop is alive.
aiohttp would add 14 MiB to the daemon on every node, which bench/footprint.py measures.
"""

import asyncio
import ipaddress
import os
import re
import socket
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from koordlet.api.errors import InputError, RefusedError
from koordlet.control import http_wire
from koordlet.control.faults import report_fault
from koordlet.control.health import Health
from koordlet.control.http_wire import MalformedRequestError, RawRequest, RequestParser
from koordlet.control.pacing import SLICE_S

_READ_BYTES = 1 << 16
_CHUNK_BYTES = 48 << 10
_FINISH_S = 5  # for requests that are under way when the server stops
_GZIP = re.compile(rb"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_GZIP_FRAMING = 16 + zlib.MAX_WBITS


@dataclass(frozen=True, slots=True)
class Address:
    flag: str  # the flag that gave it, for error messages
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


@dataclass(frozen=True, slots=True)
class Request:
    query: Mapping[str, str]
    body: bytes


@dataclass(frozen=True, slots=True)
class Response:
    body: bytes | Iterator[str]  # pieces are sent as they are made, and each must be quick to make
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain; charset=utf-8"


Handler = Callable[[Request], Awaitable[Response]]


@dataclass(frozen=True, slots=True)
class ServerLimits:
    """The defaults suit a read-only server that anyone can reach."""

    methods: tuple[bytes, ...] = (b"GET", b"HEAD")
    largest_body: int = 1 << 16
    # Beyond this the oldest client is dropped, so that idle ones cannot use up the descriptors.
    most_clients: int = 64
    timeout_s: float = 15  # from the start of the wait for a request to the end of its reply
    keeps_alive: bool = False  # the timeout then starts again when a request arrives
    backlog: int = 100  # connections that the kernel holds until they are accepted


_READ_ONLY = ServerLimits()


def health_routes(health: Health, unready: Callable[[], str]) -> dict[str, Handler]:
    """Return /healthz and /readyz.

    /healthz answers 200 whatever the loops' state. It is the liveness probe, and a restart would
    mend neither a dead disk nor an API server that is down.
    """

    async def healthz(request: Request) -> Response:
        lines = [*health.checks(), "ok"] if "verbose" in request.query else ["ok"]
        return Response("".join(f"{line}\n" for line in lines).encode())

    async def readyz(request: Request) -> Response:
        if problem := unready():
            return Response(f"{problem}\n".encode(), HTTPStatus.SERVICE_UNAVAILABLE)
        return Response(b"ok\n")

    return {"/healthz": healthz, "/readyz": readyz}


@asynccontextmanager
async def serving(
    where: Address | socket.socket,
    routes: Mapping[str, Handler],
    limits: ServerLimits = _READ_ONLY,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[str]:
    """Serve routes, by path. Yields the server's URL, which shows the port if that was 0."""
    connections = _Connections(routes, limits)
    if isinstance(where, Address):
        server = await _listen(where, connections, limits.backlog, tls)
        host, port, *_ = server.sockets[0].getsockname()
        url = f"{'https' if tls else 'http'}://{host}:{port}"
    else:
        server = await asyncio.start_server(connections.serve, sock=where)
        url = ""
    try:
        yield url
    finally:
        server.close()
        await connections.close()


async def _listen(
    address: Address, connections: "_Connections", backlog: int, tls: ssl.SSLContext | None
) -> asyncio.Server:
    host = address.host or None
    try:
        return await asyncio.start_server(
            connections.serve, host, address.port, ssl=tls, backlog=backlog
        )
    except OSError as error:
        if error.errno is None or error.errno < 0:  # from the resolver
            raise InputError(f"{address}: {error.strerror or error}") from None
        raise RefusedError(f"{address}: {os.strerror(error.errno)}") from None


class _Connections:
    def __init__(self, routes: Mapping[str, Handler], limits: ServerLimits) -> None:
        self._routes = routes
        self._limits = limits
        self._clients: dict[asyncio.StreamWriter, asyncio.Task[Any]] = {}  # oldest first
        self._busy: set[asyncio.StreamWriter] = set()
        self._is_closing = False

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        self._clients[writer] = task
        if len(self._clients) > self._limits.most_clients:
            oldest = next(iter(self._clients))
            del self._clients[oldest]
            oldest.transport.abort()
        parser = RequestParser()
        try:
            while not self._is_closing:
                async with asyncio.timeout(self._limits.timeout_s) as timeout:
                    while not parser.requests:
                        await _read_more(parser, reader)
                    if self._limits.keeps_alive:
                        now_s = asyncio.get_running_loop().time()
                        timeout.reschedule(now_s + self._limits.timeout_s)
                    is_last = await self._answer(parser, reader, writer)
                self._busy.discard(writer)
                if is_last:
                    break
            writer.close()
        except EOFError:
            writer.close()
        except (OSError, MalformedRequestError, asyncio.CancelledError):
            writer.transport.abort()
        except Exception as error:  # a reply that is cut off cannot be taken for a whole one
            report_fault("an HTTP answer", error)
            writer.transport.abort()
        self._busy.discard(writer)
        self._clients.pop(writer, None)

    async def close(self) -> None:
        self._is_closing = True
        for writer in self._clients.keys() - self._busy:
            writer.transport.abort()
        if self._clients:
            _, unfinished = await asyncio.wait(self._clients.values(), timeout=_FINISH_S)
            for task in unfinished:
                task.cancel()

    async def _answer(
        self, parser: RequestParser, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bool:
        """Answer the next request. Return whether it is the connection's last."""
        self._busy.add(writer)
        limits = self._limits
        raw = parser.requests.popleft()
        if not raw.is_whole and raw.headers.get(b"expect", b"").lower() == b"100-continue":
            writer.write(http_wire.CONTINUE)
        while not raw.is_whole and len(raw.body) <= limits.largest_body:
            await _read_more(parser, reader)
        if is_too_large := len(raw.body) > limits.largest_body:
            text = f"the request is larger than {limits.largest_body} bytes\n"
            response = Response(text.encode(), HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            response = await self._route(raw)
        is_last = is_too_large or self._is_closing or not (limits.keeps_alive and raw.keeps_alive)
        for data in _encode(raw, response, is_last=is_last):
            if writer.is_closing():
                raise ConnectionResetError
            if data:
                writer.write(data)
                await writer.drain()
            await asyncio.sleep(0)  # a hook may be waiting
        return is_last

    async def _route(self, raw: RawRequest) -> Response:
        path, _, query = raw.target.decode(errors="replace").partition("?")
        if raw.method not in self._limits.methods:
            text = b"use " + self._limits.methods[0] + b"\n"
            return Response(text, HTTPStatus.METHOD_NOT_ALLOWED)
        if path not in self._routes:
            return Response(f"try {', '.join(self._routes)}\n".encode(), HTTPStatus.NOT_FOUND)
        request = Request(dict(parse_qsl(query, keep_blank_values=True)), bytes(raw.body))
        try:
            return await self._routes[path](request)
        except Exception as error:
            report_fault(path, error)
            return Response(b"internal fault; see the log\n", HTTPStatus.INTERNAL_SERVER_ERROR)


async def _read_more(parser: RequestParser, reader: asyncio.StreamReader) -> None:
    if not (data := await reader.read(_READ_BYTES)):
        raise EOFError
    parser.feed(data)


def _encode(raw: RawRequest, response: Response, *, is_last: bool) -> Iterator[bytes]:
    """Yield the bytes of a reply. One whose body is ready is a single piece."""
    headers: dict[str, object] = {"Content-Type": response.content_type}
    if is_last:
        headers["Connection"] = "close"
    body = b""
    chunks: Iterable[bytes] = ()
    if isinstance(response.body, bytes):
        body = response.body
        headers["Content-Length"] = len(body)
    else:
        chunks = _in_chunks(response.body)
        if _GZIP.search(raw.headers.get(b"accept-encoding", b"")):
            chunks = _compressed(chunks)
            headers["Content-Encoding"] = "gzip"
        if not raw.is_http_1_0:  # there, the body ends with the connection
            chunks = http_wire.chunked(chunks)
            headers["Transfer-Encoding"] = "chunked"
    head = http_wire.response_head(response.status, headers)
    if raw.method == b"HEAD":
        yield head
    else:
        yield head + body
        yield from chunks


def _in_chunks(pieces: Iterator[str]) -> Iterator[bytes]:
    """Join pieces into chunks that are quick to make, compress and send. Some are empty."""
    while True:
        taken = []
        size = 0
        due = time.perf_counter() + SLICE_S
        for piece in pieces:
            taken.append(piece)
            size += len(piece)
            if size > _CHUNK_BYTES or time.perf_counter() > due:
                break
        if not taken:
            return
        yield "".join(taken).encode(errors="replace")


def _compressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(level=1, wbits=_GZIP_FRAMING)  # 9 takes ten times the CPU
    yield from map(packer.compress, chunks)
    yield packer.flush()
