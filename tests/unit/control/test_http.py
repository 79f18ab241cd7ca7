import asyncio
import re
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from http.client import HTTPConnection

import pytest

from koordlet.control import http
from koordlet.control.http_wire import MalformedRequestError, RequestParser
from tests.support.fakes.fake_clock import on_a_loop

POSTS = http.ServerLimits(methods=(b"POST",), largest_body=100, keeps_alive=True)


async def echo(request):
    return http.Response(request.body)


@asynccontextmanager
async def connected(routes, limits):
    async with http.serving(http.Address("addr", "127.0.0.1", 0), routes, limits) as url:
        with closing(HTTPConnection(url.removeprefix("http://"), timeout=30)) as connection:
            yield connection


async def ask(connection, method, path, body=None):
    def send():
        connection.request(method, path, body)
        response = connection.getresponse()
        return response.status, response.read()

    return await asyncio.to_thread(send)


@on_a_loop
async def test_one_connection_serves_many_requests_whatever_their_framing():
    async with connected({"/echo": echo}, POSTS) as connection:
        assert await ask(connection, "POST", "/echo", b"one") == (200, b"one")
        first_socket = connection.sock
        assert await ask(connection, "POST", "/echo", iter([b"t", b"wo"])) == (200, b"two")
        assert await ask(connection, "POST", "/other", b"") == (404, b"try /echo\n")
        assert await ask(connection, "GET", "/echo") == (405, b"use POST\n")
        assert connection.sock is first_socket


@on_a_loop
async def test_a_body_past_the_limit_is_refused():
    async with connected({"/echo": echo}, POSTS) as connection:
        status, text = await ask(connection, "POST", "/echo", b"x" * 101)
    assert status == 413
    assert b"100 bytes" in text


@on_a_loop
async def test_a_request_that_is_under_way_is_answered_before_the_server_stops():
    started = asyncio.Event()

    async def slow(request):
        started.set()
        await asyncio.sleep(0.1)
        return http.Response(b"done")

    address = http.Address("addr", "127.0.0.1", 0)
    async with http.serving(address, {"/slow": slow}, POSTS) as url:
        connection = HTTPConnection(url.removeprefix("http://"), timeout=30)
        answer = asyncio.create_task(ask(connection, "POST", "/slow", b""))
        await started.wait()
    with closing(connection):
        assert await answer == (200, b"done")


@on_a_loop
async def test_the_time_that_a_connection_was_idle_does_not_count_against_its_next_request():
    async def slow(request):
        await asyncio.sleep(1.2)
        return http.Response(b"done")

    routes = {"/echo": echo, "/slow": slow}
    async with connected(routes, replace(POSTS, timeout_s=2)) as connection:
        await ask(connection, "POST", "/echo", b"")
        await asyncio.sleep(1)
        assert await ask(connection, "POST", "/slow", b"") == (200, b"done")


async def pieces(request):
    return http.Response(iter(["one ", "", "two"]))


@asynccontextmanager
async def by_hand(limits=POSTS):
    """A bare connection, for what http.client would not send."""
    routes = {"/echo": echo, "/pieces": pieces}
    async with http.serving(http.Address("addr", "127.0.0.1", 0), routes, limits) as url:
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        with closing(writer):
            async with asyncio.timeout(30):
                yield reader, writer


@pytest.mark.parametrize(
    ("sent", "ending"),
    [
        pytest.param(b"GET /pieces HTTP/1.0\r\n\r\n", b"\r\n\r\none two", id="1.0 has no chunks"),
        pytest.param(b"HEAD /pieces HTTP/1.1\r\n\r\n", b"chunked\r\n\r\n", id="HEAD has no body"),
        pytest.param(
            b"GET /pieces HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
            b"two\r\n0\r\n\r\n",
            id="an offer of HTTP/2 is ignored",
        ),
    ],
)
@on_a_loop
async def test_a_streamed_body_is_framed_as_the_client_can_read_it(sent, ending):
    async with by_hand(http.ServerLimits()) as (reader, writer):
        writer.write(sent)
        answer = await reader.read()
    assert answer.startswith(b"HTTP/1.1 200 OK\r\n")
    assert answer.endswith(ending)


@on_a_loop
async def test_requests_that_come_together_are_answered_in_order():
    async with by_hand() as (reader, writer):
        writer.write(
            b"POST /echo HTTP/1.1\r\nContent-Length: 3\r\n\r\none"
            b"POST /echo HTTP/1.1\r\nContent-Length: 3\r\nConnection: close\r\n\r\ntwo"
        )
        assert re.findall(rb"\r\n\r\n(...)", await reader.read()) == [b"one", b"two"]


@on_a_loop
async def test_a_client_that_waits_for_leave_to_send_its_body_gets_it():
    async with by_hand() as (reader, writer):
        writer.write(b"POST /echo HTTP/1.1\r\nContent-Length: 3\r\nExpect: 100-continue\r\n\r\n")
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(b"one")
        assert (await reader.readuntil(b"\r\n\r\none")).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(b"\x16\x03\x01", id="TLS"),
        pytest.param(b"GET /", id="a path without end"),
        pytest.param(b"GET / HTTP/1.1\r\nA: ", id="a header without end"),
        pytest.param(
            b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nA: ",
            id="a trailer without end",
        ),
    ],
)
def test_what_is_not_a_request_is_refused_before_it_takes_much_memory(start):
    parser = RequestParser()

    def send():
        for data in (start, *[b"a" * 4096] * 17):
            parser.feed(data)

    with pytest.raises(MalformedRequestError):
        send()
