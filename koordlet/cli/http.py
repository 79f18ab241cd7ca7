"""A read-only HTTP server on the event loop, so that a reply also proves the loop alive."""

import asyncio
import re
import time
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain
from urllib.parse import parse_qsl

import h11

from koordlet.collectors.pacing import SLICE_S
from koordlet.control.faults import report_fault

_TIMEOUT_S = 15
_MOST_CLIENTS = 64  # idle ones must not use up the descriptors that the writer needs
_CHUNK_BYTES = 48 << 10
_GZIP = re.compile(rb"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_GZIP_FRAMING = 16 + zlib.MAX_WBITS


@dataclass(frozen=True, slots=True)
class Response:
    body: bytes | Iterator[str]  # pieces are sent as they are made, and each must be quick to make
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain; charset=utf-8"


Route = Callable[[Mapping[str, str]], Awaitable[Response]]  # takes the query


class Site:
    """A callback for `asyncio.start_server`. It answers one request a connection."""

    def __init__(self, routes: Mapping[str, Route]) -> None:
        self._routes = routes
        self._clients: dict[asyncio.StreamWriter, None] = {}  # oldest first

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients[writer] = None
        if len(self._clients) > _MOST_CLIENTS:
            oldest = next(iter(self._clients))
            del self._clients[oldest]
            oldest.transport.abort()
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                await self._serve(reader, writer)
            writer.close()
        except (OSError, h11.ProtocolError, asyncio.CancelledError):
            writer.transport.abort()
        except Exception as error:  # in mid-answer; cut off, it cannot be taken for a whole one
            report_fault("an HTTP answer", error)
            writer.transport.abort()
        self._clients.pop(writer, None)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = h11.Connection(h11.SERVER)
        while (request := connection.next_event()) is h11.NEED_DATA:
            connection.receive_data(await reader.read(8192))
        if not isinstance(request, h11.Request):
            return
        response = await self._respond(request)
        headers = [("Content-Type", response.content_type), ("Connection", "close")]
        if isinstance(response.body, bytes):
            chunks: Iterable[bytes] = [response.body]
            headers.append(("Content-Length", str(len(response.body))))
        else:
            chunks = _in_chunks(response.body)
            if any(k == b"accept-encoding" and _GZIP.search(v) for k, v in request.headers):
                chunks = _compressed(chunks)
                headers.append(("Content-Encoding", "gzip"))
        status = response.status
        start = h11.Response(status_code=status, reason=status.phrase, headers=headers)
        data = (h11.Data(chunk) for chunk in chunks) if request.method != b"HEAD" else ()
        for event in chain([start], data, [h11.EndOfMessage()]):
            if writer.is_closing():
                return
            if not isinstance(event, h11.Data) or event.data:
                writer.write(connection.send(event) or b"")
                await writer.drain()
            await asyncio.sleep(0)  # a hook may be waiting

    async def _respond(self, request: h11.Request) -> Response:
        path, _, query = request.target.decode().partition("?")
        if request.method not in (b"GET", b"HEAD"):
            return Response(b"read-only\n", HTTPStatus.METHOD_NOT_ALLOWED)
        if path not in self._routes:
            return Response(f"try {', '.join(self._routes)}\n".encode(), HTTPStatus.NOT_FOUND)
        try:
            return await self._routes[path](dict(parse_qsl(query)))
        except Exception as error:
            report_fault(path, error)
            return Response(b"internal fault; see the log\n", HTTPStatus.INTERNAL_SERVER_ERROR)


def _in_chunks(pieces: Iterator[str]) -> Iterator[bytes]:
    """Each takes little time to make, and to compress and send. Some are empty."""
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
