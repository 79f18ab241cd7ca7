"""The limits of the extender's and the webhooks' server."""

import asyncio
from contextlib import closing

from koordlet.cluster.metrics import ClusterMetrics
from koordlet.cluster.serving import LIMITS, json_route
from koordlet.control import http
from koordlet.host.meters.sweep import raise_descriptor_limit
from tests.support.fakes.fake_clock import on_a_loop


async def post(url, body):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    with closing(writer):
        head = b"POST /bind HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
        writer.write(head % len(body) + body)
        return (await reader.read()).partition(b"\r\n\r\n")[2]


def serving(answer):
    routes = json_route("bind", str, answer, ClusterMetrics().verbs)
    return http.serving(http.Address("addr", "127.0.0.1", 0), routes, LIMITS)


@on_a_loop
async def test_a_thousand_binds_can_wait_for_one_another():
    raise_descriptor_limit()
    everyone = asyncio.Barrier(1000)

    async def bind(name):
        await everyone.wait()
        return name

    bodies = [b'"%d"' % n for n in range(1000)]
    async with serving(bind) as url, asyncio.timeout(60):
        assert await asyncio.gather(*(post(url, body) for body in bodies)) == bodies


@on_a_loop
async def test_a_body_of_64_mib_is_taken():
    async def measure(text):
        return len(text)

    length = (64 << 20) - 2
    async with serving(measure) as url:
        assert await post(url, b'"' + b"x" * length + b'"') == b"%d" % length
