import asyncio
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from http.client import HTTPConnection

from koordlet.control import http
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
