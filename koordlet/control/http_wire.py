"""HTTP/1.1 for a server: bytes in, requests out, and no sockets. httptools does the parsing."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

import httptools

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_LARGEST_HEAD = 1 << 16


class MalformedRequestError(Exception):
    """The peer is not speaking HTTP. The connection cannot go on."""


@dataclass(slots=True)
class RawRequest:
    method: bytes = b""  # empty until the headers are all there
    target: bytes = b""
    headers: dict[bytes, bytes] = field(default_factory=dict)  # by their names in lower case
    body: bytearray = field(default_factory=bytearray)
    is_whole: bool = False
    is_http_1_0: bool = False
    keeps_alive: bool = False


class RequestParser:
    """httptools calls the `on_` methods."""

    def __init__(self) -> None:
        self.requests: deque[RawRequest] = deque()  # each is added once it has all its headers
        self._request = RawRequest()  # the one that is arriving
        self._latest = self._request  # the last one that has all its headers
        self._head_bytes = 0  # since the last headers ended, or the last part of a body came
        self._parser = httptools.HttpRequestParser(self)

    def feed(self, data: bytes) -> None:
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:  # an offer of another protocol may be ignored
            self._latest.keeps_alive = False
        except httptools.HttpParserError as error:
            raise MalformedRequestError(error) from None
        if self._head_bytes > _LARGEST_HEAD:  # httptools would keep any amount
            raise MalformedRequestError("the headers are too long")

    def on_url(self, part: bytes) -> None:
        self._request.target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._request.method:  # else it is a trailer
            self._request.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._latest = request = self._request
        request.method = self._parser.get_method()
        request.is_http_1_0 = self._parser.get_http_version() == "1.0"
        request.keeps_alive = self._parser.should_keep_alive() and not request.is_http_1_0
        self.requests.append(request)

    def on_body(self, part: bytes) -> None:
        self._head_bytes = 0
        self._request.body += part

    def on_message_complete(self) -> None:
        self._request.is_whole = True
        self._request = RawRequest()


def response_head(status: HTTPStatus, headers: Mapping[str, object]) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status.value} {status.phrase}\r\n{lines}\r\n".encode()


def chunked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Frame a body of unknown length. An empty piece stays empty, as an empty chunk ends a body."""
    for piece in pieces:
        yield piece and b"%x\r\n%b\r\n" % (len(piece), piece)
    yield b"0\r\n\r\n"
